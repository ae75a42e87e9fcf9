"""From what a log says to why the run failed."""

from .diagnose import diagnose

__all__ = ["diagnose"]
