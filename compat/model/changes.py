"""A difference between two models."""

from typing import Any, NamedTuple


class Change(NamedTuple):
    """`topic` is fact, key, tensor or token. None stands for absent."""

    topic: str
    name: str
    old: Any
    new: Any
