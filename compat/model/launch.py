"""The llama-server flags that bear on loading."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_SWITCHES: dict[str, tuple[str, bool]] = {
    "--mmap": ("mmap", True),
    "--no-mmap": ("mmap", False),
}


@dataclass(frozen=True)
class Launch:
    flags: tuple[str, ...] = ()
    mmap: bool = True

    @classmethod
    def parse(cls, flags: Sequence[str]) -> "Launch":
        """Read pasted flags; those that do not bear on loading are ignored."""
        settings: dict[str, Any] = dict(_SWITCHES[flag] for flag in flags if flag in _SWITCHES)
        return cls(tuple(flags), **settings)
