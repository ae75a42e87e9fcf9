"""Makes a runtime's Result from the rules' findings, the runtime's own trial if any, and advice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...model import BuildRange, Facts, Finding, Result, Target, Timeline
from ...model.capabilities import covers
from ...model.known_issue import KnownIssue
from ...model.target import ArchitectureList
from ...util.formatting import format_build_ranges, format_list, quote
from ...util.memo import memoize
from ..base import RuleContext
from ..known import known_issues
from ..names import type_ids
from ..repairs import with_repair_commands
from .old_release import on_later_release
from .per_build import BuildEvaluator, RuleResults
from .reconcile import reconcile

_ALWAYS_UNCHECKED = "The weights themselves: only the header is read."
_OWN_SERVER = "The chat template and drafting: this runtime handles them itself, not as llama-server does."
_OWN_FLAGS = "Whether this runtime has these flags: they are read as llama-server's."
_ASSUMED = (
    "The tokens and merges: they are assumed to be those of another file in the repo, which has as many, "
    "as long, and the same first and last ones. --exact reads them."
)
_FAILS_ON_ANY_RUNTIME = ("truncated-file", "missing-shard", "not-a-model")


class Evaluator:
    """Checks one model and launch on any number of runtimes.

    `upstream` is llama.cpp's timeline. `reported` gives, for a name such as an architecture, an upstream
    build that users report to run it. `issues` are the runtimes' known faults.
    """

    def __init__(
        self,
        context: RuleContext,
        upstream: Timeline,
        reported: Mapping[str, int],
        issues: Sequence[KnownIssue] = (),
    ) -> None:
        self._context = context
        self._upstream = BuildEvaluator(context, upstream)
        self._reported = reported
        self._issues = issues

    def spans(self) -> tuple[tuple[BuildRange, ...], tuple[BuildRange, ...]]:
        """The upstream builds on which it loads, and those on which it fails."""
        return self._upstream.ranges.loads_on, self._upstream.ranges.fails_on

    def result(self, target: Target) -> Result:
        """The result on one runtime."""
        return self._on_backend_of(target)._result(target)

    def _on_backend_of(self, target: Target) -> "Evaluator":
        """This evaluator, with the back end that the user named, or else the runtime's, or the machine's."""
        launch = self._context.launch
        machine = self._context.machine
        backend = launch.backend or target.backend or (machine.backend if machine else None)
        is_usual = target.backend_is_usual and target.is_llama_server
        if backend is None or (backend == launch.backend and is_usual):
            return self
        context = replace(self._context, launch=launch._replace(backend=backend, backend_is_usual=is_usual))
        return Evaluator(context, self._upstream.timeline, self._reported, self._issues)

    def _result(self, target: Target) -> Result:
        loads_on = self._upstream.ranges.loads_on  # first, to use the time in which the template is rendered
        context = self._context_for(target)
        builds = BuildEvaluator(context, target.timeline or self._upstream.timeline)
        results = self._results(target, context, builds)
        findings = [with_repair_commands(finding, context.facts) for finding in results.findings]

        loads_on_releases = None
        if self._has_releases(builds):
            loads_on_releases = format_build_ranges(builds.ranges.loads_on, builds.timeline.label)
        return Result(
            model=context.facts.summary,
            runtime=target.runtime,
            findings=tuple(finding._replace(fix=self._fix(finding, target, builds)) for finding in findings),
            unchecked=self._unchecked(target, results),
            loads_on=loads_on,
            stop_tokens=results.stop_tokens,
            mtp_drafting=results.mtp_drafting if target.is_llama_server else None,
            memory=results.memory,
            evidence=target.evidence,
            loads_on_releases=loads_on_releases,
            backend=context.launch.backend,
        )

    def findings(self, target: Target) -> tuple[Finding, ...]:
        """The findings on one runtime, without advice, which would take a check of every build."""
        context = self._on_backend_of(target)._context_for(target)
        builds = BuildEvaluator(context, target.timeline or self._upstream.timeline)
        return self._results(target, context, builds).findings

    def _results(self, target: Target, context: RuleContext, builds: BuildEvaluator) -> RuleResults:
        """What the rules find, corrected by the runtime's own trial, with the runtime's known faults."""
        results = builds.evaluate(*target.builds) if target.builds else self._on_unknown_runtime(target)
        findings = list(results.findings)
        if context.launch.flags:
            from ..arguments.command_line import for_runtime

            findings = for_runtime(findings, context.launch, target, self._upstream.timeline)
        if target.trial:
            findings = reconcile(findings, target.trial, self._upstream.timeline)
        if target.is_behind:
            release = builds.timeline.label(builds.timeline.newest)
            findings = [on_later_release(finding, release, self._upstream) for finding in findings]
        if not any(finding.effect == "fails" for finding in findings):
            slots = results.memory.slots if results.memory else context.launch.slots or 1
            findings += known_issues(context, target.runtime, self._issues, slots)
        return results._replace(findings=tuple(findings))

    def _has_releases(self, builds: BuildEvaluator) -> bool:
        """Whether the timeline counts another runtime's releases, not llama.cpp's builds."""
        return builds.timeline.noun != self._upstream.timeline.noun

    def _unchecked(self, target: Target, results: RuleResults) -> tuple[str, ...]:
        reasons = []
        if target.trial and target.trial.loads is None:
            reasons.append(
                f"The runtime was not tried on this model, since {target.trial.message}; "
                "the verdict comes from the rules alone."
            )
        reasons += target.runtime.notes
        reasons += results.unchecked
        if not target.is_llama_server:
            reasons.append(_OWN_SERVER)
            if self._context.launch.flags and self._context.launch.as_typed:
                reasons.append(_OWN_FLAGS)
        if self._context.facts.header.assumed:
            reasons.append(_ASSUMED)
        reasons.append(_ALWAYS_UNCHECKED)
        return tuple(dict.fromkeys(reasons))

    def _context_for(self, target: Target) -> RuleContext:
        """The context without what holds only for upstream's llama-server."""
        context = self._context
        if target.timeline and target.builds and target.timeline is not self._upstream.timeline:
            build, _ = target.builds
            redefined = _redefined_types(context.facts, target.timeline, build)
            if not redefined.isdisjoint(type_ids(context.facts)):
                context = replace(context, facts=_without_types(context.facts, redefined))
        if context.launch.flags:
            from ..arguments.command_line import as_read_by  # a launch without flags does not need it

            context = replace(context, launch=as_read_by(target, context.launch))
        if not target.is_llama_server:
            context = replace(context, render=None, launch=context.launch._replace(has_own_front_end=True))
            if context.machine and not context.machine.is_known:
                context = replace(context, machine=None)
            if context.launch.program == "server":
                context = replace(context, launch=context.launch._replace(program="library"))
        return context

    def _on_unknown_runtime(self, target: Target) -> RuleResults:
        """A runtime of which nothing is known fails only on what no runtime could load."""
        newest = self._upstream.timeline.newest
        on_newest = self._upstream.evaluate(newest, newest).findings
        findings = [finding for finding in on_newest if finding.code in _FAILS_ON_ANY_RUNTIME]
        source, listed = target.only_types or ("", ())
        lacking = tuple(name for name in self._context.facts.summary.tensor_types if name not in listed)
        if listed and lacking:
            unknown_types = Finding(
                code="unknown-tensor-type",
                effect="fails",
                message=f"{source} has no tensor type {format_list(lacking)}.",
                subjects=lacking,
                fix="Take another quant.",
                blame="fork",
            )
            findings.append(unknown_types)
        if target.only_architectures:
            findings += _unlisted_architecture(self._context, target.only_architectures)

        message = " ".join(target.runtime.notes)
        claimed = target.runtime.claimed
        if claimed and any(covers(builds, claimed) for builds in self._upstream.ranges.loads_on):
            message += f" Upstream's b{claimed} loads this file."
        elif claimed:
            message += f" Upstream's b{claimed} is not known to load this file."
        unknown_runtime = Finding(
            code="unknown-runtime",
            effect="unknown",
            message=message,
            subjects=(target.runtime.version,),
            fix=target.fix,
            blame="fork",
        )
        return RuleResults(findings=(*findings, unknown_runtime))

    def _fix(self, finding: Finding, target: Target, builds: BuildEvaluator) -> str | None:
        if target.builds and self._has_releases(builds):
            release, _ = target.builds
            return self._fix_on_release(finding, release, builds)
        build = target.runtime.build
        loads_on = self._upstream.ranges.loads_on
        fix = self._upstream.advice(finding, build or self._upstream.timeline.newest)
        if not finding.blocks or not loads_on:
            return fix

        newest_range = loads_on[-1]
        differs_from_upstream = target.evidence != "table" and (not build or covers(newest_range, build))
        if differs_from_upstream and finding.blame in ("build", "fork"):
            return f"The file is fine for upstream's llama.cpp, on {format_build_ranges(loads_on)}."
        first_known, _ = newest_range
        reported = self._reported.get(next(iter(finding.subjects), ""))
        if reported and reported < first_known:
            return f"{fix} (b{reported} is reported to run it too, but was not analysed.)"
        return fix

    def _fix_on_release(self, finding: Finding, release: int, releases: BuildEvaluator) -> str | None:
        """Advise a later release of the same runtime if one helps, and otherwise llama.cpp itself."""
        fix = releases.advice(finding, release)
        on_upstream = self._upstream.ranges.loads_on
        if not finding.blocks or not on_upstream or finding.blame in ("file", "launch"):
            return fix
        if any(first > release for first, _ in releases.ranges.loads_on):
            return fix
        may_load = finding.code == "not-modelled"
        if not releases.ranges.loads_on and not may_load:
            newest = releases.timeline.label(releases.timeline.newest)
            fix = f"No release up to {newest}, the newest in the support table, loads it; a later one may."
        return f"{fix} llama.cpp loads the file as it is, on {format_build_ranges(on_upstream)}."


def _unlisted_architecture(context: RuleContext, listed: ArchitectureList) -> list[Finding]:
    architecture = context.facts.summary.architecture
    if not architecture or architecture in listed.names:
        return []
    fix = "Use the model's original weights, or serve the file with llama.cpp."
    if listed.config_flag:
        if any(word.startswith(listed.config_flag) for word in context.launch.flags):
            return []
        fix = f"The file alone is not enough: try {listed.config_flag} with the original repo. Or: {fix}"
    finding = Finding(
        code="unknown-architecture",
        effect="unknown",
        message=f"{listed.source} cannot read the architecture {quote(architecture)} from a GGUF file.",
        subjects=(architecture,),
        fix=fix,
        blame="fork",
    )
    if listed.refusal:
        return [finding._replace(effect="fails", prints=listed.refusal % architecture)]
    return [finding]


def _redefined_types(facts: Facts, timeline: Timeline, build: int) -> frozenset[int]:
    """The type ids that another runtime gives a meaning of its own, so that upstream's sizes do not apply."""
    names = timeline.features_at("tensor_type", build).features
    return frozenset(
        type_id for type_id, known in facts.types.items() if names.get(str(type_id), known.name) != known.name
    )


@memoize
def _without_types(facts: Facts, removed: frozenset[int]) -> Facts:
    types = {type_id: known for type_id, known in facts.types.items() if type_id not in removed}
    return Facts(facts.summary, facts.header, facts.shards, types)
