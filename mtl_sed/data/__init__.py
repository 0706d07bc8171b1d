"""Turning a corpus's clips into batches."""
