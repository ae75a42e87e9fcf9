"""Compares a GGUF file with the source model that it was converted from."""
