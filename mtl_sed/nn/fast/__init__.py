"""Faster forms of the plain layers, which `swap.use_fast_forms` puts in their place."""
