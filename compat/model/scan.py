"""What a scan did."""

from dataclasses import dataclass, field

from ..store.revisions import Replaced
from .errors import InputError


@dataclass
class Scan:
    """The counts and problems of one scan."""

    read: int = 0
    """The number of models that were new or had changed."""
    unchanged: int = 0
    replaced: list[Replaced] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    warnings: tuple[str, ...] = ()
    bytes_read: int = 0
    retired: list[str] = field(default_factory=list)
    """The refs of stored models that their folder or repo no longer holds."""
