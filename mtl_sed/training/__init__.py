"""The LightningModule, and what happens around its steps."""
