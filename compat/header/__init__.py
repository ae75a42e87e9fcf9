"""Bytes to header to facts. Opens no file or socket."""

from .extract import extract
from .lists import Lists, Recent
from .parser import parse

__all__ = ["Lists", "Recent", "extract", "parse"]
