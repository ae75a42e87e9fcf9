"""Bytes to facts: parses a GGUF header from a stream, and extracts what it says about a model."""
