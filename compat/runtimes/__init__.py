"""Reads the support table, which records what each build of each runtime supports."""

from .support_table import SupportTable, resolve

__all__ = ["SupportTable", "resolve"]
