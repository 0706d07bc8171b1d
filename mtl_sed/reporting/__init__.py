"""From many run folders to tables. Nothing here needs PyTorch."""
