"""The commands that take Hydra's overrides, and advice when one is refused."""
