"""The types and settings that every other layer uses."""
