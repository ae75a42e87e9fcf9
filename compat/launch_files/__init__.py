"""Launch files to commands: one module for each format, listed in formats.py. Nothing is executed."""
