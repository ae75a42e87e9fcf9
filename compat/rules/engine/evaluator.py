"""Makes a runtime's Result from the rules' findings, the runtime's own trial if any, and advice on a fix."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...header.facts import Facts
from ...results import Finding, Result
from ...table.advisories import Advisories
from ...table.builds import with_date
from ...table.capabilities import BuildRange, Timeline, covers
from ...table.target import ArchitectureList, Target, Trial
from ...util.formatting import format_build_ranges, format_list, quote
from ...util.memo import memoize
from ..base import RuleContext, Unchecked
from ..doubt import on_later_release
from ..file.tensor_table import type_ids
from ..fit import Estimate, estimate_of
from ..keys import with_repair_commands
from ..layout.outline import prepare_layouts
from ..requests.outcomes import Builds, statuses
from .advisories import ALL_HAVE_BUGS, KNOWN_ISSUE, KnownBugs, advice_on_bug
from .builds import BuildRanges, bracket_of
from .launch import RuleResults, ranges_of, results_of
from .past_table import past_the_table

Label = Callable[[int], str]

# If an older build loaded such a file, it had the architecture or type, so support was really removed.
_REMOVABLE = ("unknown-architecture", "unknown-tensor-type")

_COMMON_KINDS = (
    *("behaviour", "default", "file_type", "pre_tokenizer", "tensor_type", "type_size"),
    *("graph/checks", "graph/kernels", "graph/operations", "graph/traits", "startup/context"),
)
_ALWAYS_UNCHECKED = "The weights themselves: only the header is read."
_OWN_SERVER = "The chat template and drafting: this runtime handles them itself, not as llama-server does."
_OWN_FLAGS = "Whether a runtime other than llama-server has these flags: they are read as llama-server's."
_ASSUMED = "The vocabulary: with --no-exact it is assumed to be that of another file in the repo."
_NO_ADVISORIES = Advisories()
_FAILS_ON_ANY_RUNTIME = ("truncated-file", "missing-shard", "not-a-model")


class Adviser(NamedTuple):
    """Words the fixes for one launch on one runtime."""

    target: Target
    upstream: BuildRanges
    releases: BuildRanges | None
    """The runtime's own, if it counts releases and not llama.cpp's builds."""
    reported: Mapping[str, int]
    """For a name such as an architecture, an upstream build that users report to run it."""
    bugs: KnownBugs

    def fix(self, finding: Finding) -> str | None:
        """The text of a finding's fix."""
        target = self.target
        if finding.code == KNOWN_ISSUE:
            return advice_on_bug(finding, self._update_from_bug(finding))
        if target.builds and self.releases:
            release, _ = target.builds
            return self._fix_on_release(finding, release, self.releases)
        build = target.runtime.build
        loads_on = self.upstream.loads_on
        fix = _advise(finding, build or self.upstream.timeline.newest, self.upstream, self.bugs)
        if not finding.blocks or not loads_on:
            return fix

        newest_range = loads_on[-1]
        differs_from_upstream = target.evidence != "table" and (not build or covers(newest_range, build))
        if differs_from_upstream and finding.blame in ("build", "fork"):
            return f"The file is fine for upstream's llama.cpp, on {format_build_ranges(loads_on)}."
        first_known, _ = newest_range
        reported = self.reported.get(next(iter(finding.subjects), ""))
        if reported and reported < first_known:
            return f"{fix} (b{reported} is reported to run it too, but was not analysed.)"
        return fix

    def _update_from_bug(self, finding: Finding) -> str | None:
        ranges, build = self.upstream, self.target.runtime.build or 0
        if self.target.builds:
            ranges, (_, build) = self.releases or ranges, self.target.builds
        if not ranges.loads_on:  # nothing tells which builds load it
            ranges = BuildRanges(ranges.timeline, [])
        return self.bugs.update(ranges, finding, build)

    def _fix_on_release(self, finding: Finding, release: int, releases: BuildRanges) -> str | None:
        """Advise a later release of the same runtime if one helps, and otherwise llama.cpp itself."""
        fix = _advise(finding, release, releases, self.bugs)
        on_upstream = self.upstream.loads_on
        if not finding.blocks or not on_upstream or finding.blame in ("file", "launch"):
            return fix
        if any(first > release for first, _ in releases.loads_on):
            return fix
        may_load = finding.code == "not-modelled"
        if not releases.loads_on and not may_load:
            newest = releases.timeline.label(releases.timeline.newest)
            fix = f"No release up to {newest}, the newest that ggufcheck knows, loads it; a later one may."
        return f"{fix} llama.cpp loads the file as it is, on {format_build_ranges(on_upstream)}."


def _advise(finding: Finding, build: int, ranges: BuildRanges, bugs: KnownBugs) -> str | None:
    """Advise the finding's flags first, and then another build or file."""
    advice = finding.fix
    if finding.blocks and finding.blame not in ("fork", "launch"):
        advice = _advise_build(finding, build, ranges, bugs)
    if not finding.flags:
        return advice
    flags = f"`{shlex.join(finding.flags)}`"
    if not advice:
        return f"Run with {flags}."
    if flags in advice:
        return advice
    if finding.blocks:
        return f"Run with {flags}. Or: {advice}"
    return f"Run with {flags}. {advice}"


def _advise_build(finding: Finding, build: int, ranges: BuildRanges, bugs: KnownBugs) -> str | None:
    loads_on = ranges.loads_on
    label = ranges.timeline.label
    later = [(first, without) for first, without in loads_on if first > build]
    earlier = [(first, without) for first, without in loads_on if first <= build]
    if finding.blame == "file":
        if not loads_on:
            return finding.fix
        return _sentences(finding.fix, f"It does load on {format_build_ranges(later or earlier, label)}.")
    if later:
        update = bugs.update(ranges, finding, build) or ALL_HAVE_BUGS
        return f"{update} The file is fine: no new download is needed."
    # Older builds do not run such a chat template either: they ignore it.
    if earlier and finding.code != "chat-template":
        return _advise_older_build(finding, earlier[-1], label)
    fixed_from = ranges.fixed_from(finding, build)
    if fixed_from:
        name = label(fixed_from)
        fix = f"{name} fixes this, but no build loads the file as it is: see `--runtime {name}` for the rest."
        return with_date(fix, fixed_from, ranges.timeline)
    return finding.fix


def _advise_older_build(finding: Finding, newest_range: BuildRange, label: Label) -> str:
    builds = format_build_ranges([newest_range], label)
    _, first_without = newest_range
    if first_without is None:
        return _sentences(finding.fix, f"It does load on {builds}.")
    if finding.code not in _REMOVABLE:
        # Those builds merely did not look at what is wrong, so a better file comes first.
        return _sentences(
            finding.fix, f"The last build known to load it as it is: {label(first_without - 1)}."
        )
    go_back = f"Go back to {builds}: support for this file was removed after that."
    if finding.fix:
        return f"{go_back} Or: {finding.fix}"
    return go_back


def _sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def load_facts(timeline: Timeline, architecture: str) -> None:
    """Load the facts that the rules need for any model of an architecture. Others are loaded on first use."""
    for kind in _COMMON_KINDS:
        timeline.period(kind, timeline.newest)
    if architecture in timeline.history("architecture"):
        prepare_layouts(timeline, architecture)


class Evaluator:
    """Checks one model and launch on any number of runtimes.

    `upstream` is llama.cpp's timeline. `reported` gives, for a name such as an architecture, an upstream
    build that users report to run it. `ignored` are the ids of the advisories to leave out.
    """

    def __init__(
        self,
        context: RuleContext,
        upstream: Timeline,
        reported: Mapping[str, int],
        advisories: Advisories = _NO_ADVISORIES,
        ignored: Collection[str] = (),
    ) -> None:
        self._context = context
        self._upstream = upstream
        self._reported = reported
        self._advisories = advisories
        self._ignored = ignored

    def spans(self) -> tuple[tuple[BuildRange, ...], dict[BuildRange, str]]:
        """The upstream builds on which it loads, and those on which it fails, each range with its cause."""
        ranges = KnownBugs(self._context, self._advisories).ranges(ranges_of(self._context, self._upstream))
        return ranges.loads_on, ranges.failures

    def result(self, target: Target) -> Result:
        """The result on one runtime."""
        return self._on_backend_of(target)._result(target)

    def findings(self, target: Target) -> tuple[Finding, ...]:
        """The findings on one runtime, without advice, which would take a check of every build."""
        context = self._on_backend_of(target)._context_for(target)
        return tuple(self._findings(target, context, self._results(target, context)))

    def estimate(self, target: Target) -> Estimate | None:
        """The memory on one runtime, with what it was worked out with. None if it is not modelled."""
        if not target.builds:
            return None
        timeline = target.timeline or self._upstream
        context = self._on_backend_of(target)._context_for(target)
        return estimate_of(context, timeline, bracket_of(timeline, *target.builds).below)

    def _on_backend_of(self, target: Target) -> "Evaluator":
        """This evaluator, with the back end that the user named, or else the runtime's, or the machine's."""
        launch = self._context.launch
        machine = self._context.machine
        backend = launch.backend or target.backend or (machine.backend if machine else None)
        is_usual = target.backend_is_usual and target.is_llama_server
        if backend is None or (backend == launch.backend and is_usual):
            return self
        context = self._context.with_launch(launch._replace(backend=backend, backend_is_usual=is_usual))
        return Evaluator(context, self._upstream, self._reported, self._advisories, self._ignored)

    def _result(self, target: Target) -> Result:
        # The walk comes first, to use the time in which the template is rendered.
        upstream = ranges_of(self._context, self._upstream)
        upstream = KnownBugs(self._context, self._advisories, ignored=self._ignored).ranges(upstream)
        context = self._context_for(target)
        results = self._results(target, context)
        bugs = KnownBugs(context, self._advisories, target.runtime.name, self._ignored)

        releases = loads_on_releases = None
        if target.timeline and target.timeline.noun != self._upstream.noun:
            releases = ranges_of(context, target.timeline)
            if target.timeline.pins:
                releases = bugs.ranges(releases)
            loads_on_releases = format_build_ranges(releases.loads_on, target.timeline.label)
        adviser = Adviser(target, upstream, releases, self._reported, bugs)
        findings = []
        for finding in self._findings(target, context, results):
            repairable = with_repair_commands(finding, context.facts)
            findings.append(repairable._replace(fix=adviser.fix(repairable)))
        unchecked = dict.fromkeys(self._unchecked(target, results))
        return Result(
            model=context.facts.summary,
            runtime=target.runtime,
            findings=tuple(findings),
            unchecked=tuple(item.reason for item in unchecked),
            fine_print=tuple(item.reason for item in unchecked if not item.is_actionable),
            loads_on=upstream.loads_on,
            stop_tokens=results.stop_tokens,
            mtp_drafting=results.mtp_drafting if target.is_llama_server else None,
            memory=results.memory,
            evidence=target.evidence,
            loads_on_releases=loads_on_releases,
            backend=context.launch.backend,
            requests=statuses(context, self._builds(target), findings),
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
        findings = past_the_table(findings, context, target, self._upstream)
        if target.trial:
            findings = _reconcile(findings, target.trial, self._upstream)
        if target.is_behind and any(finding.effect == "fails" for finding in findings):
            findings = self._on_later_release(findings, target.timeline or self._upstream)
        if not any(finding.effect == "fails" for finding in findings):
            bugs = KnownBugs(context, self._advisories, target.runtime.name, self._ignored)
            findings += bugs.findings(target, self._upstream)
            if context.requests:
                from ..requests.findings import findings as of_requests

                builds = self._builds(target)
                loads_on = ranges_of(context, builds.timeline).loads_on if builds.bracket else ()
                findings += of_requests(context, builds, loads_on)
        return [finding.worded() for finding in findings]

    def _builds(self, target: Target) -> Builds:
        timeline = target.timeline or self._upstream
        if target.is_llama_server and target.builds:
            return Builds(timeline=timeline, bracket=bracket_of(timeline, *target.builds))
        return Builds(timeline=self._upstream, bracket=None)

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

    def _unchecked(self, target: Target, results: RuleResults) -> Iterator[Unchecked]:
        if target.trial and target.trial.loads is None:
            yield Unchecked(
                f"The runtime was not tried on this model, since {target.trial.message}; "
                "the verdict is a prediction.",
                is_actionable=False,
            )
        yield from map(Unchecked, target.runtime.notes)
        yield from results.unchecked
        if not target.is_llama_server:
            yield Unchecked(_OWN_SERVER, is_actionable=False)
            if self._context.launch.flags and self._context.launch.as_typed:
                yield Unchecked(_OWN_FLAGS)
        if self._context.facts.header.assumed:
            yield Unchecked(_ASSUMED)
        yield Unchecked(_ALWAYS_UNCHECKED, is_actionable=False)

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
