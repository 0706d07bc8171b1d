"""Hydra configuration, installed as `mtl_sed.conf`."""
