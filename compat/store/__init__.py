"""SQLite: the facts and verdicts of every check."""

from .writer import Store, StoreError

__all__ = ["Store", "StoreError"]
