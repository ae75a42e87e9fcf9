"""What builds support, as facts that change from build to build. kinds.py lists the kinds of fact."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..util.memo import Memo, memoize
from .kinds import require_known_kind

T = TypeVar("T")

BuildRange = tuple[int, int | None]
"""(first, first_without): the builds from the first up to, but not including, the second.

The second is None if the range has not ended.
"""

Changes = list[tuple[int, Any]]
"""A fact's history: (build, value from that build on), ascending. The value None means 'absent'."""

_Asked = frozenset[tuple[str, str | None]]
_Work = tuple[Any, _Asked, int | None]
"""A result, with the `asked` and `until` of the work that gave it."""


def covers(build_range: Sequence[Any], build: int) -> bool:
    """Whether a build lies in a range."""
    first, first_without = build_range
    if build < first:
        return False
    return first_without is None or bool(build < first_without)


class Features(NamedTuple):
    """All facts of one kind on a build, and the next build on which any of them differs."""

    features: dict[str, Any]
    next_change: int | None


class Period(NamedTuple):
    """Consecutive builds on which all facts of one kind are the same."""

    first: int
    next_change: int | None


class Bracket(NamedTuple):
    """The nearest analysed builds on each side of a build. Both are that build if it was analysed."""

    below: int
    above: int | None


class Timeline(Memo):
    """Every fact's changes over the analysed builds, loaded one kind of fact at a time.

    All builds up to `history_end` were analysed, and after it only the `snapshots`, which ascend. For a
    llama.cpp-based runtime a "build" is a release's position, and `label` and `noun` say what to call it.
    `date` is that of the build `history_end`, and `newest_date` gives that of the newest, if it is later.
    `pins` are the llama.cpp builds that the releases bundle.
    """

    def __init__(
        self,
        load: Callable[[str], dict[str, Changes]],
        history_end: int,
        snapshots: tuple[int, ...],
        label: Callable[[int], str] = "b{}".format,
        noun: str = "upstream build",
        date: str | None = None,
        newest_date: Callable[[], str] | None = None,
        pins: Sequence[int] = (),
    ) -> None:
        self.pins = pins
        self.newest_date = newest_date
        self.label = label
        self.noun = noun
        self.date = date
        self.history_end = history_end
        self.snapshots = snapshots
        self._load = load
        self._histories: dict[str, dict[str, Changes]] = {}

    @property
    def newest(self) -> int:
        """The newest analysed build."""
        return max((self.history_end, *self.snapshots[-1:]))

    def history(self, kind: str) -> dict[str, Changes]:
        """The changes of every fact of a kind, by the fact's name."""
        if kind not in self._histories:
            self._histories[kind] = self._load(kind)
        return self._histories[kind]

    def period(self, kind: str, build: int) -> Period:
        """The builds around this one that have the same facts of a kind. The first period starts at 0."""
        starts = self._period_starts(kind)
        following = bisect_right(starts, build)
        if following == len(starts):
            return Period(starts[following - 1], None)
        return Period(starts[following - 1], starts[following])

    def features_at(self, kind: str, build: int) -> Features:
        """All facts of a kind on one build. The dictionary is shared, and must not be changed."""
        return self._features_in(kind, self.period(kind, build))

    @memoize
    def _period_starts(self, kind: str) -> list[int]:
        starts = {build for changes in self.history(kind).values() for build, _ in changes}
        return sorted({0, *starts})

    @memoize
    def _features_in(self, kind: str, period: Period) -> Features:
        features = {}
        for name, changes in self.history(kind).items():
            value, _ = value_at(changes, period.first)
            if value is not None:
                features[name] = value
        return Features(features, period.next_change)

    def bracketing_builds(self, build: int) -> Bracket:
        """The analysed builds at or below, and at or above, this one."""
        if build <= self.history_end:
            return Bracket(build, build)
        following = bisect_left(self.snapshots, build)
        above = min(self.snapshots[following : following + 1], default=None)
        if above == build:
            return Bracket(build, build)
        if following == 0:
            return Bracket(below=self.history_end, above=above)
        return Bracket(below=self.snapshots[following - 1], above=above)

    def clamp_to_known(self, build_range: BuildRange) -> BuildRange:
        """End a range after the last analysed build in it, since the builds that follow may differ."""
        first, first_without = build_range
        if first_without is None:
            return build_range
        return first, self.bracketing_builds(first_without - 1).below + 1

    def spans(self, kind: str, name: str, wanted: Any = None) -> list[BuildRange]:
        """The build ranges known to have a fact: with the wanted value, or with any."""
        ranges = []
        first = None
        for build, value in self.history(kind).get(name, []):
            holds = value is not None and wanted in (None, value)
            if holds and first is None:
                first = build
            elif not holds and first is not None:
                ranges.append(self.clamp_to_known((first, build)))
                first = None
        if first is not None:
            ranges.append((first, None))
        return ranges


def value_at(changes: Changes, build: int) -> tuple[Any, int | None]:
    """A fact's value on a build, and the build of its next change."""
    value = None
    for changed_on, new_value in changes:
        if changed_on > build:
            return value, changed_on
        value = new_value
    return value, None


class Capabilities:
    """One build's facts. Asking for a kind of fact that does not exist raises UnknownKindError.

    `until` is the first later build on which any fact consulted so far differs. A rule gives the
    same answer up to there, so checking a model on every build takes a few dozen runs, not thousands.
    """

    def __init__(self, timeline: Timeline, build: int) -> None:
        self.timeline = timeline
        self.build = build
        self.until: int | None = None
        self.asked: set[tuple[str, str | None]] = set()
        """The kind and name of each fact consulted. The name is None for all facts of a kind."""

    def get(self, kind: str, name: str) -> Any:
        """A fact's value, or None if this build does not have the fact."""
        history = self.timeline.history(kind)
        if not history:
            require_known_kind(kind)
        self.asked.add((kind, name))
        if name not in history:
            return None
        value, next_change = value_at(history[name], self.build)
        self._consulted(next_change)
        return value

    def has(self, kind: str, name: str) -> bool:
        """Whether this build has a fact."""
        return self.get(kind, name) is not None

    def all(self, kind: str) -> dict[str, Any]:
        """The values of all this build's facts of a kind, by name."""
        return self.timeline.features_at(kind, self.unchanged_since(kind)).features

    def unchanged_since(self, kind: str) -> int:
        """The build since which no fact of a kind has changed. In a cache key it stands for all of them."""
        require_known_kind(kind)
        self.asked.add((kind, None))
        period = self.timeline.period(kind, self.build)
        self._consulted(period.next_change)
        return period.first

    def shared(self, owner: Memo, key: Hashable, work: Callable[["Capabilities"], T]) -> T:
        """Do some work on this build only once, and count the facts that it consulted as consulted each time.

        The result is kept on `owner`. `key` stands for the work and for all else that it depends on.
        """
        done = _work_done(owner, self.timeline, self.build)
        if key not in done:
            separate = Capabilities(self.timeline, self.build)
            value = work(separate)
            done[key] = (value, _interned(self.timeline, frozenset(separate.asked)), separate.until)
        result: T
        result, asked, until = done[key]
        self.asked |= asked
        self._consulted(until)
        return result

    def include(self, other: "Capabilities") -> None:
        """Count the facts that other work on this build consulted as consulted here."""
        self.asked |= other.asked
        self._consulted(other.until)

    def _consulted(self, next_change: int | None) -> None:
        if next_change is not None and (self.until is None or next_change < self.until):
            self.until = next_change


@memoize
def _work_done(owner: Memo, timeline: Timeline, build: int) -> dict[Hashable, _Work]:
    return {}


@memoize
def _interned(timeline: Timeline, asked: _Asked) -> _Asked:
    """One object for all equal sets, of which a sweep would otherwise keep thousands."""
    return asked


class Runtime(NamedTuple):
    """A resolved runtime. `build` is None if it is no known upstream build; `claimed` is then its number."""

    name: str
    version: str
    build: int | None
    commit: str | None
    notes: tuple[str, ...] = ()
    claimed: int | None = None
