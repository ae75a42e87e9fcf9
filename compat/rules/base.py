"""What every rule takes and gives, and how launches share what a rule finds."""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, NamedTuple, ParamSpec, TypeVar, cast

from ..chat.rendering import Rendering
from ..chat.requests import Request
from ..header.facts import Facts
from ..launch.launch import Launch, UnreadableCompanion
from ..memory.amounts import Machine
from ..results import Finding
from ..table.capabilities import Capabilities, Timeline
from ..util.memo import Memo, memoize

if TYPE_CHECKING:
    from ..chat.renderer import Renderer
    from ..sources.source_model import Comparison

T = TypeVar("T")
P = ParamSpec("P")

ProjectorRole = Literal["named", "fetched", "listed"]
"""The projector was "named" by the user, will be "fetched" by -hf, or is merely "listed" in the repo."""


@dataclass(frozen=True)
class RuleContext(Memo):
    """What would be loaded, and how."""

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
    renderer: "Callable[[], Renderer] | None" = None
    """Gives what renders other conversations and templates."""
    requests: tuple[Request, ...] = ()
    """Those that the user named."""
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

    @cached_property
    def peers(self) -> Memo:
        """One object for all contexts that differ only in their launch, which keeps what they share."""
        return _peers(self.facts, _surroundings_of(self))

    def with_launch(self, launch: Launch) -> "RuleContext":
        """The same files on the same machine, with another launch."""
        peer = object.__new__(RuleContext)  # `replace` is several times slower, and forgets the peers
        vars(peer).update(vars(self), launch=launch, _memo={})
        return peer

    def with_facts(self, facts: Facts) -> "RuleContext":
        """The same launch, of another model."""
        if facts is self.facts:
            return self
        return replace(self, facts=facts)


_surroundings_of = attrgetter(
    *(member.name for member in fields(RuleContext) if member.name not in ("facts", "launch"))
)


@memoize
def _peers(facts: Facts, surroundings: Hashable) -> Memo:
    return Memo()


class Unchecked(NamedTuple):
    """Something that the verdict does not cover, and why."""

    reason: str
    is_actionable: bool = True
    """False if it holds for any such launch, or the user can do nothing about it. Text then leaves it out."""


Findings = Iterator[Finding | Unchecked]
Items = list[Finding | Unchecked]
Check = Callable[[RuleContext, Capabilities], Findings]


class _RecordingLaunch:
    """Stands in for a Launch, and notes which of its fields and properties are read."""

    def __init__(self, launch: Launch) -> None:
        self.recorded = launch
        self.names_read: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.recorded, name)
        if callable(value):
            return getattr(self._whole(), name)
        self.names_read.add(name)
        setattr(self, name, value)
        return value

    def __eq__(self, other: object) -> bool:
        return self._whole() == other

    def __hash__(self) -> int:
        return hash(self._whole())

    def _whole(self) -> Launch:
        """The launch itself, for a method that may read any field."""
        self.names_read.update(Launch._fields)
        return self.recorded


class SharedResults(Generic[T]):
    """Does some work once for each distinct set of values that it reads from a launch.

    It serves contexts that differ only in their launch, so it is kept on their `peers`.
    """

    def __init__(self, work: Callable[[RuleContext], T]) -> None:
        self._work = work
        self._names: set[str] = set()  # all that the work has read from any launch
        self._values_in: Callable[[Launch], Hashable] = lambda launch: None
        self._results: dict[Hashable, T] = {}
        self._reads_command_line = False

    def of(self, context: RuleContext) -> T:
        """The work's result for a context."""
        if self._reads_command_line:  # which no two cells of a sweep have in common
            return self._work(context)
        launch: Launch | _RecordingLaunch = context.launch
        if isinstance(launch, _RecordingLaunch):  # this work is part of other work, which reads what it reads
            result = self._look_up(context, launch.recorded)
            launch.names_read |= self._names
            return result
        return self._look_up(context, launch)

    def _look_up(self, context: RuleContext, launch: Launch) -> T:
        try:
            return self._results[self._values_in(launch)]
        except KeyError:
            pass
        recording = _RecordingLaunch(launch)
        result = self._work(context.with_launch(cast(Launch, recording)))
        if not recording.names_read <= self._names:
            self._names |= recording.names_read
            self._values_in = attrgetter(*self._names)
            self._results.clear()
            self._reads_command_line = "flags" in self._names
        if not self._reads_command_line:
            self._results[self._values_in(launch)] = result
        return result


def shared(
    work: Callable[Concatenate[RuleContext, Capabilities, P], T],
) -> Callable[Concatenate[RuleContext, Capabilities, P], T]:
    """Run a part of a rule once for each build and each distinct set of values that it reads from a launch.

    Further arguments must be positional and hashable. The result must not keep the context.
    """

    @wraps(work)
    def sharing(context: RuleContext, build: Capabilities, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T
        result, consulted = _shared_work(context.peers, work, build.timeline, build.build, args).of(context)
        build.include(consulted)
        return result

    return sharing


@memoize
def _shared_work(
    peers: Memo, work: Callable[..., Any], timeline: Timeline, number: int, args: tuple[Any, ...]
) -> SharedResults[tuple[Any, Capabilities]]:
    def run(context: RuleContext) -> tuple[Any, Capabilities]:
        build = Capabilities(timeline, number)
        return work(context, build, *args), build

    return SharedResults(run)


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
