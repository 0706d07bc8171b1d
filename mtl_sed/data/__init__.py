"""From a corpus's clips to batches."""
