"""The command line: parses, calls the pipeline, prints."""

from .root import cli, main

__all__ = ["cli", "main"]
