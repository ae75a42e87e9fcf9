"""Runs the registry's rules for one launch, on the builds of one timeline.

Launches share what a rule finds if they agree on the fields that it read.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from ...memory.amounts import Memory
from ...results import Finding
from ...table.capabilities import Capabilities, Timeline
from ...util.memo import Memo, memoize
from ..base import Items, RuleContext, SharedResults, Unchecked
from ..fit import memory_of
from ..registry import RULES, VERSION_RULE
from ..rule import Rule, as_handed_on
from ..serving.speculation import drafts_with_own_block
from ..tokens.stops import special_tokens
from .builds import BlockedRange, BuildRanges, blocked_ranges, bracket_of, first_build, within

T = TypeVar("T")


class RuleResults(NamedTuple):
    """What the rules conclude about one launch on one build."""

    items: Items
    stop_tokens: tuple[int, ...] | None = None
    mtp_drafting: bool | None = None
    memory: Memory | None = None

    @property
    def findings(self) -> list[Finding]:
        """The findings, in the order in which the loader would meet them."""
        return [item for item in self.items if isinstance(item, Finding)]

    @property
    def unchecked(self) -> list[Unchecked]:
        """What they do not cover."""
        return [item for item in self.items if isinstance(item, Unchecked)]


def ranges_of(context: RuleContext, timeline: Timeline) -> BuildRanges:
    """Where on a timeline a launch loads and fails."""
    return _walks(context.peers, timeline).ranges.of(context)


def results_of(context: RuleContext, timeline: Timeline, low: int, high: int) -> RuleResults:
    """The results on a build that is known to lie from `low` to `high`."""
    bracket = below, above = bracket_of(timeline, low, high)
    older = _rules_on(context.peers, timeline, below).results(context)
    if above == below:
        return older
    if above is None:
        date = timeline.newest_date() if timeline.newest_date else timeline.date
        outdated = Finding(
            code="table-older-than-build",
            effect="note",
            message="This build is newer than any that ggufcheck knows, "
            f"so the verdict rests on {timeline.label(below)}, of {date}.",
            fix="Run `ggufcheck runtimes update`.",
        )
        items = within(bracket, timeline, lambda number: older.items)
        return older._replace(items=[*items, outdated], mtp_drafting=older.mtp_drafting or None)

    newer = _rules_on(context.peers, timeline, above).results(context)
    not_analysed = Unchecked(
        "This build was not analysed; "
        f"the verdict rests on {timeline.label(below)} and {timeline.label(above)}.",
        is_actionable=False,
    )
    items = within(bracket, timeline, {below: older.items, above: newer.items}.__getitem__)
    return RuleResults(
        items=[not_analysed, *items],
        stop_tokens=newer.stop_tokens if newer.stop_tokens == older.stop_tokens else None,
        mtp_drafting=newer.mtp_drafting if newer.mtp_drafting == older.mtp_drafting else None,
        memory=newer.memory if older.memory else None,
    )


class _Walks(Memo):
    """Walks the rules that can stop a load over a whole timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.ranges = SharedResults(self._walk_all)

    def _walk_all(self, context: RuleContext) -> BuildRanges:
        timeline = self._timeline
        start = first_build(timeline)
        blocked = list(self._walk(VERSION_RULE, start).of(context))
        # The other rules apply only from the first build that can read the file.
        start = max((unreadable.first_without or timeline.newest for unreadable in blocked), default=start)
        for rule in RULES:
            if rule.may_block:
                blocked += self._walk(rule, start).of(context)
        return BuildRanges(timeline, blocked)

    @memoize
    def _walk(self, rule: Rule, start: int) -> SharedResults[list[BlockedRange]]:
        timeline = self._timeline
        return SharedResults(lambda context: blocked_ranges(partial(rule.apply, context), timeline, start))


@memoize
def _walks(peers: Memo, timeline: Timeline) -> _Walks:
    return _Walks(timeline)


class _RulesOnBuild:
    """Runs all rules on one analysed build."""

    def __init__(self, timeline: Timeline, number: int) -> None:
        def sharing(work: Callable[[RuleContext, Capabilities], T]) -> SharedResults[T]:
            return SharedResults(lambda context: work(context, Capabilities(timeline, number)))

        self._build = Capabilities(timeline, number)
        self._version = sharing(VERSION_RULE.apply)
        # Few launches differ in what the rules of loading read, so those are looked up together.
        self._rules: list[SharedResults[Items]] = []
        for are_of_loading, rules in groupby(RULES, key=_is_of_loading):
            each = [sharing(rule.apply) for rule in rules]
            self._rules += [SharedResults(partial(_items_of, each))] if are_of_loading else each
        self._stop_tokens = sharing(_stop_tokens)
        self._drafts = sharing(drafts_with_own_block)

    def results(self, context: RuleContext) -> RuleResults:
        unreadable = self._version.of(context)
        if unreadable:
            return RuleResults(unreadable)
        items = _items_of(self._rules, context)
        is_blocked = any(isinstance(item, Finding) and item.blocks for item in items)
        return RuleResults(
            items=items,
            stop_tokens=self._stop_tokens.of(context),
            mtp_drafting=self._drafts.of(context) and not is_blocked,
            memory=memory_of(context, self._build),
        )


def _is_of_loading(rule: Rule) -> bool:
    return rule.may_block or rule.stage != "launch"


def _items_of(rules: Iterable[SharedResults[Items]], context: RuleContext) -> Items:
    items: Items = []
    for rule in rules:
        items += rule.of(context)
    return items


@memoize
def _rules_on(peers: Memo, timeline: Timeline, number: int) -> _RulesOnBuild:
    return _RulesOnBuild(timeline, number)


def _stop_tokens(context: RuleContext, build: Capabilities) -> tuple[int, ...] | None:
    special = special_tokens(as_handed_on(context, build), build)
    return tuple(sorted(special.stops)) if special else None
