"""Runs the rules on one build for the findings, and on all builds for `loads_on`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..model import Capabilities, Finding, Span, Timeline
from ..model.memory import Memory
from .advice import advise
from .base import Case, Unchecked
from .fit import memory_of
from .mtp import drafts
from .registry import GATE, RULES, Rule
from .stops import special_tokens


@dataclass(frozen=True)
class Opinion:
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    stop_tokens: tuple[int, ...] | None = None
    mtp_drafting: bool | None = None
    memory: Memory | None = None


class _Blocked(NamedTuple):
    first: int
    without: int | None
    code: str


class Survey:
    """One case on the builds of one timeline."""

    def __init__(self, case: Case, timeline: Timeline) -> None:
        self._case = case
        self.timeline = timeline

    @cached_property
    def loads_on(self) -> tuple[Span, ...]:
        spans: list[Span] = []
        free = self._start
        for first, without, _ in self._blocked:
            if first > free:
                spans.append(self.timeline.certain((free, first)))
            if without is None:
                return tuple(spans)
            free = max(free, without)
        return (*spans, (free, None))

    def advice(self, finding: Finding, build: int) -> str | None:
        cured: int | None = self.timeline.neighbours(build)[0]
        for first, without, code in self._blocked if finding.blocks else ():
            if code == finding.code and cured is not None and first <= cured < (without or cured + 1):
                cured = without
        return advise(
            finding, build, self.loads_on, cured if cured and cured > build else None, self.timeline.label
        )

    def opinion(self, low: int, high: int) -> Opinion:
        """On a build that lies from `low` to `high`."""
        below, above = self.timeline.neighbours(low)[0], self.timeline.neighbours(high)[1]
        if below == above:
            return self._examined(below)
        return self._beyond(below) if above is None else self._between(below, above)

    @property
    def _start(self) -> int:
        return 1 if self.timeline.history_end else self.timeline.snapshots[0]

    @cached_property
    def _blocked(self) -> list[_Blocked]:
        blocked = list(self._sweep(GATE, self._start))
        start = max((stretch.without or self.timeline.newest for stretch in blocked), default=self._start)
        blocked += [stretch for rule in RULES if rule.may_block for stretch in self._sweep(rule, start)]
        return sorted(blocked, key=lambda stretch: stretch.first)

    def _sweep(self, rule: Rule, start: int | None) -> Iterator[_Blocked]:
        while start is not None:
            build = Capabilities(self.timeline, start)
            items = rule.apply(self._case, build)
            for code in {item.code for item in items if isinstance(item, Finding) and item.blocks}:
                yield _Blocked(start, build.until, code)
            start = build.until

    def _examined(self, number: int) -> Opinion:
        build, case = Capabilities(self.timeline, number), self._case
        if unreadable := [item for item in GATE.apply(case, build) if isinstance(item, Finding)]:
            return Opinion(tuple(unreadable))
        items = [item for rule in RULES for item in rule.apply(case, build)]
        return Opinion(
            tuple(item for item in items if isinstance(item, Finding)),
            tuple(item.reason for item in items if isinstance(item, Unchecked)),
            tuple(sorted(special.stops)) if (special := special_tokens(case, build)) else None,
            drafts(case, build) and not any(isinstance(item, Finding) and item.blocks for item in items),
            memory_of(case, build),
        )

    def _between(self, below: int, above: int) -> Opinion:
        """What the examined builds on both sides agree on holds."""
        older, newer = self._examined(below), self._examined(above)
        low, high = self.timeline.label(below), self.timeline.label(above)
        findings = []
        past_history = 0 < self.timeline.history_end <= below
        outdated = (
            f" The table's history ends on {self.timeline.date}; `ggufcheck runtimes update` extends it."
            * past_history
        )
        unchecked = [f"This build was not examined; it is judged by {low} and {high}.", *newer.unchecked]
        for own, other, here, there in ((older, newer, low, high), (newer, older, high, low)):
            for finding in own.findings:
                twins = [f for f in other.findings if (f.code, f.effect) == (finding.code, finding.effect)]
                if any(not finding.subjects or set(finding.subjects) & set(twin.subjects) for twin in twins):
                    findings += [finding] if own is newer else []
                elif finding.blocks:
                    doubt = (
                        f"On {here}: {finding.message} That is not so on {there}, "
                        "and this build lies between them."
                    )
                    findings.append(replace(finding, effect="unknown", message=doubt + outdated))
                else:
                    unchecked.append(f"{finding.code} holds on {here} but not on {there}: {finding.message}")
        return Opinion(
            tuple(findings),
            tuple(unchecked),
            newer.stop_tokens if newer.stop_tokens == older.stop_tokens else None,
            newer.mtp_drafting if newer.mtp_drafting == older.mtp_drafting else None,
            newer.memory if older.memory else None,
        )

    def _beyond(self, newest: int) -> Opinion:
        """A later build may have gained what the newest lacks; it does not mend a damaged file."""
        opinion, label = self._examined(newest), self.timeline.label(newest)
        findings = [
            replace(f, effect="unknown", message=f"On {label}, the newest in the table: {f.message}")
            if f.blocks and f.blame in ("build", "fork")
            else f
            for f in opinion.findings
        ]
        message = (
            f"The table is older than this build: the verdict rests on {label}, "
            f"and its history ends on {self.timeline.date}."
        )
        findings.append(
            Finding("table-older-than-build", "note", message, fix="Run `ggufcheck runtimes update`.")
        )
        return replace(opinion, findings=tuple(findings), mtp_drafting=opinion.mtp_drafting or None)
