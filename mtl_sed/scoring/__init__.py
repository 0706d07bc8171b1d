"""Metrics computed from frame scores or detections. Nothing here needs PyTorch."""
