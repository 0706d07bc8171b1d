"""A user's own folder of audio and tables."""
