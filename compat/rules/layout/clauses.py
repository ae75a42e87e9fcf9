"""The steps of an architecture's loader, as the support table states them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from ...table.capabilities import Timeline
from ...util.memo import memoize

SHARED_LAYOUT = "layout/_shared"
"""The kind of fact that holds the clauses of all architectures."""
LOOP_COUNTERS = "ijk"
_NUMBER = re.compile("[0-9]+")
_BLOCK = re.compile(r"blk\.(?P<number>\d{1,9})\.")
_WORD = re.compile(r"\w+")
_DEFINITION = "define "
_REPETITION = re.compile(r" #\d+$")


def family_of(tensor: str) -> str:
    """A tensor's name or pattern without its numbers, which is the same for every layer."""
    return _NUMBER.sub("#", tensor.replace("{}", "#"))


def families_of(tensors: Iterable[str]) -> frozenset[str]:
    """The families of many tensors. One search of all names is several times as fast as one for each."""
    return frozenset(family_of("\n".join(tensors)).split("\n"))


def block_of(tensor: str) -> int:
    """The number of a tensor's layer, or -1 if it is outside the layers."""
    match = _BLOCK.match(tensor)
    if not match:
        return -1
    return int(match["number"])


class Clause:
    """One step of a loader, made from a fact named "KIND SUBJECT", with " #N" added if that repeats.

    The kind is "key" (it reads a key), "tensor" (it asks for a tensor), "refuse" (it tests a condition)
    or "cache" (it makes a cache). Any other is a step that is not modelled.
    The fields are formulas, unless they say otherwise. A clause is equal only to itself.
    """

    def __init__(self, name: str, stated: Any) -> None:
        self.kind, _, self.subject = _REPETITION.sub("", name).partition(" ")
        details: dict[str, Any] = stated if isinstance(stated, dict) else {}
        self.when: str = details.get("when", "1")
        self.loops: list[list[str]] = details.get("over", [])  # the first and end values of i, j and k
        self.required: str = details.get("required", "1")
        # Of a key:
        self.type: str | None = details.get("type")  # a GGUF type, not a formula
        self.form: str | None = details.get("form")  # "array", "each", "length" or "unless-array"
        self.length: str | None = details.get("length")
        # Of a tensor:
        usual_numbers = LOOP_COUNTERS[: self.subject.count("{}")]
        self.numbers: tuple[str, ...] = tuple(details.get("numbers") or usual_numbers)  # one for each {}
        self.shape: tuple[str, ...] = tuple(details.get("shape", ()))
        self.skipped: str = details.get("skipped", "0")
        self.reshaped: str = details.get("reshaped", "0")
        # Of a refusal, the values in its message:
        self.values: list[str] = details.get("values", [])
        # Of a cache, the layers that each of its parts takes:
        self.filters: list[str] = details.get("filters", [])
        # Of a step that is not modelled:
        self.takes_any_tensor: bool = details.get("tensors", False)
        self.may_do_anything: bool = details.get("anything", False)

    @cached_property
    def family(self) -> str:
        """The family of the tensors that it asks for."""
        return family_of(self.subject)

    @cached_property
    def condition(self) -> tuple[str, ...]:
        """The formulas that decide when, and how often, it applies."""
        return self.when, *(bound for loop in self.loops for bound in loop)

    @property
    def formulas(self) -> list[str]:
        """All its formulas."""
        texts = [*self.condition, self.required, self.skipped, self.reshaped]
        texts += [*self.numbers, *self.shape, *self.values]
        if self.length:
            texts.append(self.length)
        return texts

    @cached_property
    def words(self) -> frozenset[str]:
        """The words in its formulas, which include all names that they use, and are found without parsing."""
        return frozenset(_WORD.findall(" ".join(self.formulas)))


class Layout(NamedTuple):
    """A layout's clauses and definitions on one build, by name. False cancels the shared one of that name."""

    clauses: dict[str, Any]
    definitions: dict[str, Any]


def layout_at(timeline: Timeline, kind: str, build: int) -> Layout:
    """A layout on one build. Builds that state a clause alike get the same object, and share its outcome."""
    return _layouts(timeline, kind)[timeline.period(kind, build).first]


@memoize
def _layouts(timeline: Timeline, kind: str) -> dict[int, Layout]:
    """Each version of a layout, by the first build that has it."""
    history = timeline.history(kind)
    changes_by_build = defaultdict(list)
    for name, changes in history.items():
        for build, stated in changes:
            changes_by_build[build].append((name, stated))

    clauses: dict[str, Any] = dict.fromkeys(name for name in history if not name.startswith(_DEFINITION))
    definitions: dict[str, Any] = {}
    layouts = {0: Layout(clauses={}, definitions={})}
    for build in sorted(changes_by_build):
        for name, stated in changes_by_build[build]:
            if name in clauses:
                clauses[name] = stated if stated is None or stated is False else Clause(name, stated)
            elif stated is None:
                definitions.pop(name.removeprefix(_DEFINITION), None)
            else:
                definitions[name.removeprefix(_DEFINITION)] = stated
        present = {name: clause for name, clause in clauses.items() if clause is not None}
        layouts[build] = Layout(clauses=present, definitions=dict(definitions))
    return layouts
