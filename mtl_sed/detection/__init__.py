"""From audio of any length to its events: streams, windows, stitching, decoding and output."""
