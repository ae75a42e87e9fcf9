"""A reference to revision-pinned files and their bytes: disk, the hub, URLs and the Ollama registry."""

from .files import File, Selection
from .locate import Locator
from .references import public

__all__ = ["File", "Locator", "Selection", "public"]
