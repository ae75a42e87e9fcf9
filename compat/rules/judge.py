"""Runs the rules on one build for the findings, and on all builds for `loads_on`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..model import Capabilities, Finding, Result, Runtime, Span, Timeline
from .advice import advise
from .base import Case, Unchecked
from .mtp import drafts
from .registry import GATE, RULES, Rule
from .stops import special_tokens

_UPDATE = "Run `ggufcheck runtimes update`."
_ALWAYS_UNCHECKED = "The weights themselves: only the header is read."


@dataclass(frozen=True)
class _Opinion:
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    stop_tokens: tuple[int, ...] | None = None
    mtp_drafting: bool | None = None


class _Blocked(NamedTuple):
    first: int
    without: int | None
    code: str


class Judge:
    """Judges one case. `reported` gives, for a name, a build that users report to run it."""

    def __init__(self, case: Case, timeline: Timeline, reported: Mapping[str, int]) -> None:
        self._case = case
        self._timeline = timeline
        self._reported = reported

    def result(self, runtime: Runtime) -> Result:
        loads_on = self.loads_on  # first, since it takes as long as the template does
        opinion = self._foreign(runtime) if runtime.build is None else self._upstream(runtime.build)
        build = runtime.build or self._timeline.newest
        findings = tuple(replace(finding, fix=self._fix(finding, build)) for finding in opinion.findings)
        unchecked = tuple(dict.fromkeys((*runtime.notes, *opinion.unchecked, _ALWAYS_UNCHECKED)))
        summary = self._case.facts.summary
        return Result(
            summary, runtime, findings, unchecked, loads_on, opinion.stop_tokens, opinion.mtp_drafting
        )

    @cached_property
    def loads_on(self) -> tuple[Span, ...]:
        spans: list[Span] = []
        free = 1
        for first, without, _ in sorted(self._blocked, key=lambda blocked: blocked.first):
            if first > free:
                spans.append(self._timeline.certain((free, first)))
            if without is None:
                return tuple(spans)
            free = max(free, without)
        return (*spans, (free, None))

    @cached_property
    def _blocked(self) -> list[_Blocked]:
        unreadable = list(self._sweep(GATE, 1))
        start = max((blocked.without or self._timeline.newest for blocked in unreadable), default=1)
        return unreadable + [
            blocked for rule in RULES if rule.may_block for blocked in self._sweep(rule, start)
        ]

    def _sweep(self, rule: Rule, start: int | None) -> Iterator[_Blocked]:
        while start is not None:
            build = Capabilities(self._timeline, start)
            items = list(rule.check(self._case, build))
            for code in {item.code for item in items if isinstance(item, Finding) and item.blocks}:
                yield _Blocked(start, build.until, code)
            start = build.until

    def _examined(self, number: int) -> _Opinion:
        build, case = Capabilities(self._timeline, number), self._case
        if unreadable := [item for item in GATE.check(case, build) if isinstance(item, Finding)]:
            return _Opinion(tuple(unreadable))
        items = [item for rule in RULES for item in rule.check(case, build)]
        return _Opinion(
            tuple(item for item in items if isinstance(item, Finding)),
            tuple(item.reason for item in items if isinstance(item, Unchecked)),
            tuple(sorted(special.stops)) if (special := special_tokens(case, build)) else None,
            drafts(case, build) and not any(isinstance(item, Finding) and item.blocks for item in items),
        )

    def _upstream(self, number: int) -> _Opinion:
        below, above = self._timeline.neighbours(number)
        if below == above:
            return self._examined(number)
        return self._beyond(below) if above is None else self._between(below, above)

    def _between(self, below: int, above: int) -> _Opinion:
        """What the examined builds on both sides agree on holds."""
        older, newer = self._examined(below), self._examined(above)
        findings = []
        unchecked = [f"This build was not examined; it is judged by b{below} and b{above}.", *newer.unchecked]
        for own, other, here, there in ((older, newer, below, above), (newer, older, above, below)):
            for finding in own.findings:
                twins = [f for f in other.findings if (f.code, f.effect) == (finding.code, finding.effect)]
                if any(not finding.subjects or set(finding.subjects) & set(twin.subjects) for twin in twins):
                    findings += [finding] if own is newer else []
                elif finding.blocks:
                    doubt = (
                        f"On b{here}: {finding.message} That is not so on b{there}, "
                        "and the builds between were not examined."
                    )
                    findings.append(replace(finding, effect="unknown", message=doubt))
                else:
                    unchecked.append(
                        f"{finding.code} holds on b{here} but not on b{there}: {finding.message}"
                    )
        return _Opinion(
            tuple(findings),
            tuple(unchecked),
            newer.stop_tokens if newer.stop_tokens == older.stop_tokens else None,
            newer.mtp_drafting if newer.mtp_drafting == older.mtp_drafting else None,
        )

    def _beyond(self, newest: int) -> _Opinion:
        """A later build may have gained what the newest lacks; it does not mend a damaged file."""
        opinion = self._examined(newest)
        findings = [
            replace(f, effect="unknown", message=f"On b{newest}, the newest build in the table: {f.message}")
            if f.blocks and f.blame != "file"
            else f
            for f in opinion.findings
        ]
        message = f"The table is older than this build: the verdict rests on b{newest}."
        findings.append(Finding("table-older-than-build", "note", message, fix=_UPDATE))
        return replace(opinion, findings=tuple(findings), mtp_drafting=opinion.mtp_drafting or None)

    def _foreign(self, runtime: Runtime) -> _Opinion:
        """Only damage that stops every upstream build is taken to stop this one."""
        message, fix = " ".join(runtime.notes), f"Give the upstream build that it is based on. Or: {_UPDATE}"
        if claimed := runtime.claimed:
            loads = any(first <= claimed < (without or claimed + 1) for first, without in self.loads_on)
            message += f" Upstream's b{claimed} {'loads' if loads else 'is not known to load'} this file."
        newest = self._examined(self._timeline.newest).findings
        damage = [f for f in newest if f.blocks and f.blame == "file" and not self.loads_on]
        return _Opinion(
            (*damage, Finding("unknown-runtime", "unknown", message, (runtime.version,), None, fix, "fork"))
        )

    def _fix(self, finding: Finding, build: int) -> str | None:
        cured: int | None = self._timeline.neighbours(build)[0]
        for first, without, code in sorted(self._blocked, key=lambda blocked: blocked.first):
            if code == finding.code and cured is not None and first <= cured < (without or cured + 1):
                cured = without
        fix = advise(finding, build, self.loads_on, cured if cured and cured > build else None)
        heard = [self._reported[name] for name in finding.subjects[:1] if name in self._reported]
        if finding.blocks and heard and cured and heard[0] < cured:
            return f"{fix} (b{heard[0]} is reported to run it too, but was not examined.)"
        return fix
