"""Runs the rules on one build for the findings, and on all builds for `loads_on`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..model import Capabilities, Finding, Result, Span, Target, Timeline
from ..model.text import builds, some
from .advice import advise
from .base import Case, Unchecked
from .mtp import drafts
from .registry import GATE, RULES, Rule
from .stops import special_tokens
from .trial import reconcile

_ALWAYS_UNCHECKED = "The weights themselves: only the header is read."
_OWN_SERVER = "The chat template and drafting: this runtime handles them itself, not as llama-server does."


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
    """Judges one case. `reported` gives, for a name, an upstream build that users report to run it."""

    def __init__(self, case: Case, upstream: Timeline, reported: Mapping[str, int]) -> None:
        self._case = case
        self._upstream = _Survey(case, upstream)
        self._reported = reported

    def result(self, target: Target) -> Result:
        loads_on = self._upstream.loads_on  # first, since it takes as long as the template does
        case = self._case_for(target)
        own = self._upstream if target.timeline in (None, self._upstream.timeline) else None
        survey = own or _Survey(case, target.timeline or self._upstream.timeline)
        opinion = survey.opinion(*target.builds) if target.builds else self._unplaced(target)
        findings = list(opinion.findings)
        unchecked = [
            *target.runtime.notes,
            *opinion.unchecked,
            *[_OWN_SERVER] * (not target.serves),
            _ALWAYS_UNCHECKED,
        ]
        if trial := target.trial:
            findings = [
                *reconcile([f for f in findings if f.of_loading], trial),
                *(f for f in findings if not f.of_loading),
            ]
            if trial.loads is None:
                unchecked.insert(
                    0, f"The runtime was not tried on this model, since {trial.said}; the rules judged it."
                )
        has_releases = survey.timeline.noun != self._upstream.timeline.noun
        return Result(
            model=case.facts.summary,
            runtime=target.runtime,
            findings=tuple(
                replace(f, fix=self._fix(f, target, survey if has_releases else None)) for f in findings
            ),
            unchecked=tuple(dict.fromkeys(unchecked)),
            loads_on=loads_on,
            stop_tokens=opinion.stop_tokens,
            mtp_drafting=opinion.mtp_drafting if target.serves else None,
            evidence=target.evidence,
            loads_on_releases=builds(survey.loads_on, survey.timeline.label) if has_releases else None,
        )

    def _case_for(self, target: Target) -> Case:
        case, facts = self._case, self._case.facts
        if target.timeline and target.builds and target.timeline is not self._upstream.timeline:
            # Where another runtime gives a type id a meaning of its own, upstream's size for it says nothing.
            meanings = target.timeline.state("tensor_type", target.builds[0])[0]
            types = {
                number: kind
                for number, kind in facts.types.items()
                if meanings.get(str(number), kind.name) == kind.name
            }
            differs = any(tensor.type in facts.types.keys() - types for tensor in facts.tensors.values())
            case = replace(case, facts=replace(facts, types=types)) if differs else case
        return case if target.serves else replace(case, render=None)

    def _unplaced(self, target: Target) -> _Opinion:
        """Only what no runtime could load is taken to stop one of which nothing is known."""
        runtime, upstream = target.runtime, self._upstream
        message = " ".join(runtime.notes)
        if claimed := runtime.claimed:
            loads = any(first <= claimed < (without or claimed + 1) for first, without in upstream.loads_on)
            message += f" Upstream's b{claimed} {'loads' if loads else 'is not known to load'} this file."
        newest = upstream.opinion(upstream.timeline.newest, upstream.timeline.newest).findings
        fatal = ("truncated-file", "missing-shard", "not-a-model")
        doubt = Finding(
            "unknown-runtime", "unknown", message, (runtime.version,), None, target.way_out, "fork"
        )
        findings = [finding for finding in newest if finding.code in fatal]
        source, listed = target.only_types or ("", ())
        if listed and (
            lacking := tuple(name for name in self._case.facts.summary.tensor_types if name not in listed)
        ):
            message = f"{source} has no tensor type {some(lacking)}."
            findings.append(
                Finding("unknown-tensor-type", "fails", message, lacking, None, "Take another quant.", "fork")
            )
        return _Opinion((*findings, doubt))

    def _fix(self, finding: Finding, target: Target, releases: "_Survey | None") -> str | None:
        upstream = self._upstream
        if releases and target.builds:
            fix = releases.advice(finding, target.builds[0])
            later = any(first > target.builds[0] for first, _ in releases.loads_on)
            if not finding.blocks or later or not upstream.loads_on or finding.blame == "file":
                return fix
            instead = f"llama.cpp loads the file as it is, on {builds(upstream.loads_on)}."
            newest = releases.timeline.label(releases.timeline.newest)
            return (
                f"{fix} {instead}" if releases.loads_on else f"No release up to {newest} loads it. {instead}"
            )
        if finding.blocks and target.evidence != "table" and finding.blame != "file" and upstream.loads_on:
            at = target.runtime.build or 0
            if not at or upstream.loads_on[-1][0] <= at < (upstream.loads_on[-1][1] or at + 1):
                return f"The file is fine for upstream's llama.cpp, on {builds(upstream.loads_on)}."
        fix = upstream.advice(finding, target.runtime.build or upstream.timeline.newest)
        heard = [self._reported[name] for name in finding.subjects[:1] if name in self._reported]
        if finding.blocks and heard and upstream.loads_on and heard[0] < upstream.loads_on[-1][0]:
            return f"{fix} (b{heard[0]} is reported to run it too, but was not examined.)"
        return fix


class _Survey:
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

    def opinion(self, low: int, high: int) -> _Opinion:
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

    def _examined(self, number: int) -> _Opinion:
        build, case = Capabilities(self.timeline, number), self._case
        if unreadable := [item for item in GATE.apply(case, build) if isinstance(item, Finding)]:
            return _Opinion(tuple(unreadable))
        items = [item for rule in RULES for item in rule.apply(case, build)]
        return _Opinion(
            tuple(item for item in items if isinstance(item, Finding)),
            tuple(item.reason for item in items if isinstance(item, Unchecked)),
            tuple(sorted(special.stops)) if (special := special_tokens(case, build)) else None,
            drafts(case, build) and not any(isinstance(item, Finding) and item.blocks for item in items),
        )

    def _between(self, below: int, above: int) -> _Opinion:
        """What the examined builds on both sides agree on holds."""
        older, newer = self._examined(below), self._examined(above)
        low, high = self.timeline.label(below), self.timeline.label(above)
        findings = []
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
                    findings.append(replace(finding, effect="unknown", message=doubt))
                else:
                    unchecked.append(f"{finding.code} holds on {here} but not on {there}: {finding.message}")
        return _Opinion(
            tuple(findings),
            tuple(unchecked),
            newer.stop_tokens if newer.stop_tokens == older.stop_tokens else None,
            newer.mtp_drafting if newer.mtp_drafting == older.mtp_drafting else None,
        )

    def _beyond(self, newest: int) -> _Opinion:
        """A later build may have gained what the newest lacks; it does not mend a damaged file."""
        opinion, label = self._examined(newest), self.timeline.label(newest)
        findings = [
            replace(f, effect="unknown", message=f"On {label}, the newest in the table: {f.message}")
            if f.blocks and f.blame != "file"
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
