"""Tables and plots that summarise many run folders. Nothing here needs PyTorch."""
