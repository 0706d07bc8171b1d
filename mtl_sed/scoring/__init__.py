"""From frame scores or detections to metrics. Nothing here needs PyTorch."""
