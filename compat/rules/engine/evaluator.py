"""Makes a runtime's Result from the rules' findings, the runtime's own trial if any, and advice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...model import BuildRange, Facts, Finding, Result, Target, Timeline, Trial
from ...model.capabilities import covers
from ...model.known_issue import KnownIssue
from ...model.target import ArchitectureList
from ...util.formatting import format_build_ranges, format_list, quote
from ...util.memo import memoize
from ..base import RuleContext
from ..file.tensor_table import type_ids
from ..keys import with_repair_commands
from ..layout.clauses import SHARED_LAYOUT, compile_clauses
from ..serving.known import known_issues
from .advice import Adviser
from .doubt import on_later_release
from .launch import RuleResults, ranges_of, results_of

_COMMON_KINDS = ("graph/checks", "graph/kernels", "graph/operations", "graph/traits", "startup/context")
_ALWAYS_UNCHECKED = "The weights themselves: only the header is read."
_OWN_SERVER = "The chat template and drafting: this runtime handles them itself, not as llama-server does."
_OWN_FLAGS = "Whether this runtime has these flags: they are read as llama-server's."
_ASSUMED = "The tokens and merges: with --no-exact they are assumed to be those of another file in the repo."
_FAILS_ON_ANY_RUNTIME = ("truncated-file", "missing-shard", "not-a-model")


def load_common_facts(timeline: Timeline) -> None:
    """Load the facts that the rules need for every architecture. Other facts are loaded on first use."""
    compile_clauses(timeline, SHARED_LAYOUT)
    for kind in _COMMON_KINDS:
        timeline.period(kind, timeline.newest)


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
        self._upstream = upstream
        self._reported = reported
        self._issues = issues

    def spans(self) -> tuple[tuple[BuildRange, ...], tuple[BuildRange, ...]]:
        """The upstream builds on which it loads, and those on which it fails."""
        ranges = ranges_of(self._context, self._upstream)
        return ranges.loads_on, ranges.fails_on

    def result(self, target: Target) -> Result:
        """The result on one runtime."""
        return self._on_backend_of(target)._result(target)

    def findings(self, target: Target) -> tuple[Finding, ...]:
        """The findings on one runtime, without advice, which would take a check of every build."""
        context = self._on_backend_of(target)._context_for(target)
        return tuple(self._findings(target, context, self._results(target, context)))

    def _on_backend_of(self, target: Target) -> "Evaluator":
        """This evaluator, with the back end that the user named, or else the runtime's, or the machine's."""
        launch = self._context.launch
        machine = self._context.machine
        backend = launch.backend or target.backend or (machine.backend if machine else None)
        is_usual = target.backend_is_usual and target.is_llama_server
        if backend is None or (backend == launch.backend and is_usual):
            return self
        context = self._context.with_launch(launch._replace(backend=backend, backend_is_usual=is_usual))
        return Evaluator(context, self._upstream, self._reported, self._issues)

    def _result(self, target: Target) -> Result:
        # The walk comes first, to use the time in which the template is rendered.
        upstream = ranges_of(self._context, self._upstream)
        context = self._context_for(target)
        results = self._results(target, context)

        releases = loads_on_releases = None
        if target.timeline and target.timeline.noun != self._upstream.noun:
            releases = ranges_of(context, target.timeline)
            loads_on_releases = format_build_ranges(releases.loads_on, target.timeline.label)
        adviser = Adviser(target, upstream, releases, self._reported)
        findings = []
        for finding in self._findings(target, context, results):
            repairable = with_repair_commands(finding, context.facts)
            findings.append(repairable._replace(fix=adviser.fix(repairable)))
        return Result(
            model=context.facts.summary,
            runtime=target.runtime,
            findings=tuple(findings),
            unchecked=self._unchecked(target, results),
            loads_on=upstream.loads_on,
            stop_tokens=results.stop_tokens,
            mtp_drafting=results.mtp_drafting if target.is_llama_server else None,
            memory=results.memory,
            evidence=target.evidence,
            loads_on_releases=loads_on_releases,
            backend=context.launch.backend,
        )

    def _results(self, target: Target, context: RuleContext) -> RuleResults:
        if not target.builds:
            return self._on_unknown_runtime(target)
        return results_of(context, target.timeline or self._upstream, *target.builds)

    def _findings(self, target: Target, context: RuleContext, results: RuleResults) -> list[Finding]:
        """What the rules find, corrected by the runtime's own trial, with the runtime's known faults."""
        findings = results.findings
        if context.launch.flags:
            from ..arguments.command_line import for_runtime

            findings = for_runtime(findings, context.launch, target, self._upstream)
        if target.trial:
            findings = _reconcile(findings, target.trial, self._upstream)
        if target.is_behind and any(finding.effect == "fails" for finding in findings):
            findings = self._on_later_release(findings, target.timeline or self._upstream)
        if not any(finding.effect == "fails" for finding in findings):
            slots = results.memory.slots if results.memory else context.launch.slots or 1
            findings += known_issues(context, target.runtime, self._issues, slots)
        return [finding.worded() for finding in findings]

    def _on_later_release(self, findings: list[Finding], releases: Timeline) -> list[Finding]:
        release = releases.label(releases.newest)
        on_newest = self._on_newest()
        loads = bool(ranges_of(self._context, self._upstream).loads_on)
        return [
            on_later_release(finding, release, on_newest=on_newest, loads_upstream=loads)
            for finding in findings
        ]

    def _on_newest(self) -> list[Finding]:
        newest = self._upstream.newest
        return results_of(self._context, self._upstream, newest, newest).findings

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
        if target.timeline and target.builds and target.timeline is not self._upstream:
            build, _ = target.builds
            redefined = _redefined_types(context.facts, target.timeline, build)
            if not redefined.isdisjoint(type_ids(context.facts)):
                context = context.with_facts(_without_types(context.facts, redefined))
        if context.launch.flags:
            from ..arguments.command_line import as_read_by  # a launch without flags does not need it

            context = context.with_launch(as_read_by(target, context.launch))
        if not target.is_llama_server:
            context = replace(context, render=None, launch=context.launch._replace(has_own_front_end=True))
            if context.machine and not context.machine.is_known:
                context = replace(context, machine=None)
            if context.launch.program == "server":
                context = context.with_launch(context.launch._replace(program="library"))
        return context

    def _on_unknown_runtime(self, target: Target) -> RuleResults:
        """A runtime of which nothing is known fails only on what no runtime could load."""
        findings = [finding for finding in self._on_newest() if finding.code in _FAILS_ON_ANY_RUNTIME]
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
        if claimed:
            loads_on = ranges_of(self._context, self._upstream).loads_on
            loads = "loads" if any(covers(builds, claimed) for builds in loads_on) else "is not known to load"
            message += f" Upstream's b{claimed} {loads} this file."
        unknown_runtime = Finding(
            code="unknown-runtime",
            effect="unknown",
            message=message,
            subjects=(target.runtime.version,),
            fix=target.fix,
            blame="fork",
        )
        return RuleResults([*findings, unknown_runtime])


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


def _reconcile(findings: Sequence[Finding], trial: Trial, upstream: Timeline) -> list[Finding]:
    """The findings that remain after a trial. A trial settles only those about loading the model."""
    of_loading = [finding for finding in findings if finding.of_loading]
    others = [finding for finding in findings if not finding.of_loading]
    if trial.loads:
        of_loading = [finding for finding in of_loading if not finding.blocks]
    elif trial.loads is not None:
        of_loading = _after_refusal(of_loading, trial, upstream)
    elif trial.crashed and not any(finding.blocks for finding in of_loading):
        message = "The runtime crashed on the model's header without saying why."
        of_loading.append(Finding(code="runtime-refused", effect="unknown", message=message))
    return of_loading + others


def _after_refusal(predicted: Sequence[Finding], trial: Trial, upstream: Timeline) -> list[Finding]:
    """Confirm the findings that the refusal shows, or add one if no rule foresaw it."""
    from ...diagnosis.symptoms import code_of  # it is slow to import, and most checks do not need it

    code = code_of(trial.message, upstream)
    findings = []
    is_explained = False
    for finding in predicted:
        is_shown = finding.prints in trial.log if finding.prints else finding.code == code
        if finding.blocks and is_shown:
            findings.append(finding._replace(effect="fails"))
            is_explained = True
        else:
            findings.append(finding)
            is_explained |= finding.effect == "fails" and finding.code == code
    if is_explained:
        return findings
    message = "The runtime itself refuses this model."
    return [Finding(code=code, effect="fails", message=message, prints=trial.message), *findings]
