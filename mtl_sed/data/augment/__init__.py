"""Augmentations, which run on the batch's device."""
