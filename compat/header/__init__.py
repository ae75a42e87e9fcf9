"""Bytes to header to facts. Opens no file or socket."""

from .extract import extract
from .parser import parse

__all__ = ["extract", "parse"]
