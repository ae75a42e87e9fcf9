"""How much of a Mac's memory its GPU may use."""

from functools import cache
from typing import Any

from ..util.knowledge import read_knowledge

_GIB = 1 << 30


def metal_share(memory: int, macos: int | None = None) -> int:
    """Return the bytes that Metal may use by default, on a release of macOS or else on a recent one."""
    *_, release = (known for known in _releases() if not macos or macos >= known["from_macos"])
    fractions = [share["fraction"] for share in release["shares"] if memory >= share["least_gib"] * _GIB]
    return int(memory * max(fractions))


@cache
def _releases() -> Any:
    return read_knowledge("metal_shares.json")
