"""What a model gets wrong, as a page to look at and listen to."""
