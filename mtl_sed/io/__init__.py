"""Reading and writing audio, tables and other files."""
