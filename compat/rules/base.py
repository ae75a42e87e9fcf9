"""What every rule takes and gives."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..model import Capabilities, Facts, Finding, Launch, Rendering
from ..model.companions import UnreadableCompanion
from ..model.memory import Machine
from ..util.memo import Memo

if TYPE_CHECKING:
    from ..model.source import Comparison

ProjectorRole = Literal["named", "fetched", "listed"]
"""The projector was "named" by the user, will be "fetched" by -hf, or is merely "listed" in the repo."""


@dataclass(frozen=True)
class RuleContext(Memo):
    """What would be loaded, and how. A rule sees `machine` and a flag only if its Rule declares them."""

    facts: Facts
    launch: Launch = field(default_factory=Launch)
    projector: Facts | None = None
    projector_role: ProjectorRole = "listed"
    draft: Facts | None = None
    adapters: tuple[Facts, ...] = ()
    control_vectors: tuple[Facts, ...] = ()
    unreadable_companions: tuple[UnreadableCompanion, ...] = ()
    machine: Machine | None = None
    """None where memory is not estimated."""
    render: Callable[[], Rendering] | None = None
    """Waits for the chat template, which is rendered while the other rules run."""
    comparison: "Comparison | None" = None
    """The source model, with --source."""
    suggest_flags: bool = True
    """Whether to search for flags that make it fit, which takes a hundred estimates."""

    @cached_property
    def has_model_keys(self) -> bool:
        """Whether the file should have a language model's keys. Only a model's first shard has them."""
        header = self.facts.header
        is_later_shard = header.integer("split.no") and (header.integer("split.count") or 0) > 1
        return not is_later_shard and self.facts.summary.kind in ("model", "vocabulary")


class Unchecked(NamedTuple):
    """Something that the verdict does not cover, and why."""

    reason: str


Findings = Iterator[Finding | Unchecked]
Check = Callable[[RuleContext, Capabilities], Findings]


_PLACEHOLDER = re.compile(r"%(?P<width>\d*)(?:\.\d+)?(?:z|ll?)?(?P<conversion>[sdufgi])")
_ASSERTION = "assert: "


def printed(build: Capabilities, behaviour: str, *values: str | int) -> str | None:
    """The line that a build prints when a check fails, or None if it has no such check."""
    wording = build.get("behaviour", behaviour)
    if not isinstance(wording, str):
        return None
    return render(build, wording, *values)


def render(build: Capabilities, wording: str, *values: str | float) -> str:
    """Fill in one of a build's printf formats.

    Builds differ in what a message mentions. So each %s takes the next text among the values, and each
    other placeholder takes the next number.
    """
    if wording.startswith(_ASSERTION):
        values = (wording.removeprefix(_ASSERTION),)
        wording = build.get("behaviour", "assertion") or "GGML_ASSERT: %s"
    texts = (value for value in values if isinstance(value, str))
    numbers = (value for value in values if not isinstance(value, str))

    def fill(placeholder: re.Match[str]) -> str:
        width = int(placeholder["width"] or 0)
        if placeholder["conversion"] == "s":
            return next(texts, "...").rjust(width)
        return str(next(numbers, "...")).rjust(width)

    return _PLACEHOLDER.sub(fill, wording)
