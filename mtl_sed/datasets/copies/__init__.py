"""Recognising a recording by its sound, whatever its file is called."""
