"""Readers that list a corpus's clips with their labels."""
