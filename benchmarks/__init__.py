"""Speed and memory measurements, and the textbook implementation that they compare with."""
