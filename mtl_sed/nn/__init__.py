"""Networks and their layers. Feature maps are laid out (clips, bands, frames, channels)."""
