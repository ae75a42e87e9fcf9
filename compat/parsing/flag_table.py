"""Every flag that ggufcheck reads, as data/flags.json describes it.

The readers of command lines, llama-bench's arguments, plans and logs all take their lists from here.
Which builds have a flag is not said here, but in the support table.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from ..util.knowledge import read_knowledge
from . import flag_values

Source = Literal["path", "url", "repo", "file", "token", "docker"]
"""What a flag says about where a model comes from."""


class FlagSpec(NamedTuple):
    """One flag of llama.cpp's programs. data/schemas/flags.json describes each field."""

    names: tuple[str, ...]
    field: str | tuple[str, ...] | None = None
    parse: Callable[[str], object] | None = None
    constant: object = None
    appends: bool = False
    joins: bool = False
    takes_on_off: bool = False
    if_bare: str | None = None
    syntax: str | None = None
    is_path: bool = False
    parse_file: Callable[[str], object] | None = None
    source: Source | None = None
    opposite: str | None = None
    variables: tuple[str, ...] = ()
    bench_name: str | None = None
    bench_ranges: bool = False
    log_pattern: str | None = None
    must_name: Literal["file", "folder"] | None = None
    not_modelled: str | None = None

    @property
    def name(self) -> str:
        """The first of its names."""
        return self.names[0]

    @property
    def takes_value(self) -> bool:
        """Whether an argument follows it."""
        return self.parse is not None

    @property
    def fields(self) -> tuple[str, ...]:
        """All fields of Launch that it sets."""
        if isinstance(self.field, str):
            return (self.field,)
        return self.field or ()


def _spec(entry: Mapping[str, Any]) -> FlagSpec:
    fields = {}
    for key, value in entry.items():
        if key in ("parse", "parse_file", "constant") and isinstance(value, str):
            fields[key] = getattr(flag_values, value)
        elif isinstance(value, list):
            fields[key] = tuple(value)
        else:
            fields[key] = value
    return FlagSpec(**fields)


_KNOWLEDGE = read_knowledge("flags.json")

FLAGS = tuple(_spec(entry) for entries in _KNOWLEDGE["read"].values() for entry in entries)
FLAGS_BY_NAME = {name: spec for spec in FLAGS for name in spec.names}
TAKE_ANY_WORD = frozenset(_KNOWLEDGE["take_any_word"])
"""The flags whose value is the next word, even if that looks like a flag."""
