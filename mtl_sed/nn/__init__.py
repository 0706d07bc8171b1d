"""Networks and their layers. Feature maps are laid out (clips, channels, bands, frames)."""
