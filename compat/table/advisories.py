"""Advisories: the known bugs of runtimes' builds, which no mining can find. See docs/advisories.md."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..util.files import read_knowledge
from ..util.memo import Memo, memoize
from .capabilities import BuildRange, Runtime, covers

INDEX = "advisories.json"
"""All files of data/advisories/ in one, so that a check opens only that. `make advisories` writes it."""

_UPSTREAM = "llama.cpp"
_EFFECTS = ("fails", "warns", "note")
_PARTS = ("ggml", "library", "common", "server")


class Advisory(NamedTuple):
    """One bug. data/schemas/advisories.json describes each field."""

    id: str
    summary: str
    effect: Literal["fails", "warns", "note"]
    evidence: Literal["run", "read"]
    part: Literal["ggml", "library", "common", "server"]
    runtime: str = _UPSTREAM
    builds: BuildRange | None = None
    introduced_by: str | None = None
    fixed_by: str | None = None
    source: str | None = None
    when: str | None = None
    prints: str | None = None
    in_logs: Sequence[str] = ()
    log_needs_build: bool = False
    workaround: str | None = None
    flags: Sequence[str] = ()

    def concerns(self, runtime_name: str) -> bool:
        """Whether a runtime may have the bug. Every runtime that bundles llama.cpp may have llama.cpp's."""
        return self.runtime in (_UPSTREAM, runtime_name)

    def affects(self, runtime: Runtime) -> bool:
        """Whether a runtime is known to be, or to bundle, a build with the bug."""
        if not self.builds or not runtime.build:
            return False
        return self.concerns(runtime.name) and covers(self.builds, runtime.build)

    def find_in(self, log: str, runtime: Runtime) -> int | None:
        """The offset of the line at which a log shows the bug. Most do even if the log names no build."""
        is_other_build = self.builds and runtime.build and not covers(self.builds, runtime.build)
        if not self.in_logs or is_other_build or (self.log_needs_build and not self.affects(runtime)):
            return None
        main_pattern, *other_patterns = self.in_logs
        match = re.search(main_pattern, log)
        if match and all(re.search(pattern, log) for pattern in other_patterns):
            return match.start()
        return None


class AdvisoryRow(NamedTuple):
    """A row of the view `advisories`."""

    id: str
    runtime: str
    first_build: int | None
    first_build_without: int | None
    effect: str
    summary: str


class Advisories(Memo):
    """A collection of advisories. Any with an effect or a part that this release does not know is skipped."""

    def __init__(self, entries: Iterable[Mapping[str, Any]] = ()) -> None:
        self._all = [advisory for advisory in map(_advisory, entries) if advisory]

    @classmethod
    def read(cls) -> "Advisories":
        """Read the advisories of the data in use."""
        return cls(read_knowledge(INDEX))

    def __iter__(self) -> Iterator[Advisory]:
        return iter(self._all)

    @memoize
    def of(self, runtime_name: str, build: int | None) -> list[Advisory]:
        """The advisories of a runtime that is, or bundles, a build of llama.cpp."""
        runtime = Runtime(name=runtime_name, version="", build=build, commit=None)
        return [advisory for advisory in self if advisory.affects(runtime)]

    def rows(self) -> list[AdvisoryRow]:
        """The rows of the view `advisories`."""
        return [row_of(advisory) for advisory in self]


def row_of(advisory: Advisory) -> AdvisoryRow:
    """An advisory as the view `advisories` has it."""
    first, first_without = advisory.builds or (None, None)
    return AdvisoryRow(
        id=advisory.id,
        runtime=advisory.runtime,
        first_build=first,
        first_build_without=first_without,
        effect=advisory.effect,
        summary=advisory.summary,
    )


def _advisory(entry: Mapping[str, Any]) -> Advisory | None:
    if entry.get("effect") not in _EFFECTS or entry.get("part") not in _PARTS:
        return None
    fields = {name: value for name, value in entry.items() if name in Advisory._fields}
    if "builds" in fields:
        fields["builds"] = tuple(fields["builds"])
    return Advisory(**fields)
