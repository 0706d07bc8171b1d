"""The runs and tables of docs/evidence.md."""
