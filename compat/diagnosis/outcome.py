"""Turns one logged run into a result: the cause of its failure, and its warnings.

A failure whose cause no symptom names is reported with the line that comes nearest to a reason.
"""

import re
from collections.abc import Iterable, Iterator

from ..header.facts import Facts
from ..results import Finding, Result
from ..rules.explanations import EXPLANATIONS
from ..table.advisories import Advisories
from ..table.capabilities import Timeline
from ..table.target import Target
from . import causes, refused_flags, symptoms
from .advisories import LoggedBugs
from .logged_run import LoggedRun
from .marks import (
    ANSWERED,
    CARRIED_ON,
    GAVE_UP,
    OWN_LINES,
    READY,
    WORKING,
    Marks,
    line_at,
    line_span,
    lines_with,
)
from .memory import MemoryDiagnosis
from .places import traced_to_part
from .symptoms import SYMPTOMS, Finder, Sighting, Symptom

_STOP_TOKEN = re.compile(r"EOG token +=\s(\d{1,9})")
_OF_OTHER_KINDS = ("unknown-architecture", "missing-key")  # what an adapter or an image model fails with
_ONLY_THE_LOG = (
    "Anything that the log does not show. Run `ggufcheck check` on the model to find other problems, "
    "and the builds that load it."
)
_RUN_CHECK = "Read that line. `ggufcheck check MODEL -- FLAGS` may find a build or flags that work."

_ABORT_LINE = Marks(
    r"ggml[\w.-]{0,30}\.(?:c|cpp|cu|m):\d+: ",
    r"(?:llama|clip|mtmd|speculative|server)[\w.-]{0,30}\.cpp:\d+: ",
)  # how `ggml_abort` begins its line
_CRASHED = Marks(
    r"Segmentation fault",
    r"segmentation (?:fault|violation)",
    r"Aborted(?:$|\n| +\(core| +\S*llama)",
    r"Abort trap",
    r"zsh: abort",
    r"Bus error",
    r"Floating point exception",
    r"core dumped",
    r"terminate called",
    r"SIG(?:SEGV|ABRT|BUS|FPE)",
    r"status=\d+/(?:SEGV|ABRT|BUS|FPE)",
    r"signal: abort",
    r"exited with code 13[4-69]",
    r"access violation",
    r"0xc0000(?:005|409)",
    r"322122(?:5477|6505)",  # the same in decimal
)
_ONLY_GIVES_UP = re.compile(
    r"(?i)failed to (?:load|create|init)|cleaning up|exiting|cannot be NULL|^$"
    r"|Traceback|^File \"|^raise |^[\w. =]+\(|^[~^]+$"  # Python's
)
_ERROR_WORDS = re.compile(r"(?i)\berror\b|\bfailed\b|exception|exited with code (?!0|130|137|143)")
_HARMLESS = re.compile(
    # One client's bad request
    r"(?i)exceeds the available context|exceed_context|context size has been exceeded|larger than the max"
    r"|cannot truncate prompt|exceed context window|maximum context length"
    r"|\"code\": ?4\d\d|\| 4\d\d \||invalid_request|unauthorized"
    r"|got exception|parse.error|(?:failed to parse|error parsing) (?:messages|tools|grammar|input)"
    r"|not_supported_error|requires --jinja|input is not supported|jinja exception|does not support tools"
    r"|raise_exception\("  # a chat template, as an error quotes it
    r"|context cancel+ed|connection (?:reset|closed)|broken pipe|client disconnect"
    # Warnings that a server outlives
    r"|failed to (?:mlock|munlock|VirtualLock|set (?:thread|process|affinity))|level=(?:INFO|DEBUG|WARN)"
    r"|failed to find (?:a memory slot|free space)|failed to (?:truncate|restore)|tool call example"
    r"|failed to initialize speculative|failed to find ggml_backend_init|rocblaslt error"
    r"|exception ignored in"
)
_OLLAMAS_REPORT = re.compile(r"terminated|timed out|model failed to load|unexpectedly stopped")
_EXCEPTION = re.compile(r"(?m)\b(?:Value|Runtime|OS|Key|Assertion|NotImplemented)Error(?:: |$)")
_LINES_BEFORE = 20
_WITHOUT_CAUSE = ("runtime-refused", "cause-not-found")
_LAST_WORDS = re.compile(r"(?:[\w.]{0,30}Error|error): ")  # how a client or a parser ends
_NAMED_FILE = re.compile(
    r"(?:load (?:text )?model:|from (?:file|path):|loader: failed to load model from) ++"
    r"(?P<file>[^\"'\n]{0,400}?(?:\.gguf|sha256-\w{64}))"
)


def result_of(
    run: LoggedRun, facts: Facts, target: Target, upstream: Timeline, advisories: Advisories
) -> Result:
    """Find out why a run failed. `facts` has the keys that the log prints, and no tensors."""
    bugs = LoggedBugs(run, facts, target, upstream, advisories)
    diagnosis = _Diagnosis(run, facts, target, upstream, bugs)
    cause = bugs.cause() or diagnosis.cause()
    findings = list(diagnosis.warnings(cause))
    if cause:
        findings.insert(0, cause)
    else:
        findings += bugs.warnings()
    stop_tokens = {int(token) for token in _STOP_TOKEN.findall(run.text)}
    return Result(
        model=facts.summary,
        runtime=target.runtime,
        findings=tuple(findings),
        unchecked=(*target.runtime.notes, _ONLY_THE_LOG),
        loads_on=causes.builds_with(cause, upstream) if cause else (),
        stop_tokens=tuple(sorted(stop_tokens)) or None,
        mtp_drafting=run.launch.drafts_with_mtp or None,
        memory=diagnosis.memory.memory,
        evidence="log",
        args=run.launch.flags,
        backend=run.launch.backend,
    )


class _Diagnosis:
    """Looks for symptoms in the log of one run."""

    def __init__(
        self, run: LoggedRun, facts: Facts, target: Target, upstream: Timeline, bugs: LoggedBugs
    ) -> None:
        self._run = run
        self._log = run.text
        self._facts = facts
        self._upstream = upstream
        timeline = target.timeline or upstream
        number = target.builds[0] if target.builds else None
        self._build = causes.LoggedBuild(
            timeline=timeline, number=number, program=run.program, update=bugs.update
        )
        self._finder = Finder(list(dict.fromkeys((upstream, timeline))))
        gave_up = GAVE_UP.first(self._log)
        alive = self._log
        if gave_up:  # a program around the runtime may go on, and seem ready
            alive = self._log[: gave_up.start()]
        ready = READY.first(alive)
        self._has_loaded = ready is not None
        self.memory = MemoryDiagnosis(run, facts, self._build.nearest, ready and ready.start())

        went_on = filter(None, (WORKING.last(alive), CARRIED_ON.last(alive)))
        self._survived = max((line_span(self._log, mark.start())[1] for mark in went_on), default=0)
        """The offset up to which the runtime has survived whatever the log shows."""
        if ready:
            self._survived = max(self._survived, ready.end())

    def cause(self) -> Finding | None:
        """Find why the run failed, if it did."""
        cause = next(filter(None, self._possible_causes()), None) or self._unsettled()
        if cause is None or cause.code not in _WITHOUT_CAUSE:
            return cause
        if self._has_loaded and cause.effect == "unknown":  # a server outlives most errors of its parts
            return cause
        relayed = self._relayed()
        in_part = traced_to_part(cause, self._log, self._run.program)
        if in_part and (relayed or _LAST_WORDS.match(in_part.prints or "")):
            return in_part._replace(effect="fails")
        return in_part or relayed or cause

    def _relayed(self) -> Finding | None:
        """Report a front end's message, if the log has nothing that the runtime itself printed."""
        sighting = self._finder.first(SYMPTOMS["front_ends"], self._log, self._survived)
        if sighting is None or OWN_LINES.first(self._log):
            return None
        file = _NAMED_FILE.search(self._log, self._survived)
        return sighting.finding(self._run.program)._replace(subjects=(file["file"],) if file else ())

    def _unsettled(self) -> Finding | None:
        """Report that no cause was found, unless the run went well."""
        answered = ANSWERED.last(self._log)
        if answered:
            start = max(answered.end(), self._survived)
            return _cause_not_found(self._log, start, has_loaded=True)
        if self._has_loaded:
            return _cause_not_found(self._log, self._survived, has_loaded=True)
        return _cause_not_found(self._log, 0, has_loaded=False)

    def _possible_causes(self) -> Iterator[Finding | None]:
        """Try the most specific kinds of evidence first."""
        log = self._log
        start = self._survived
        failures = symptoms.fatal(self._upstream)
        yield self._first(failures, start)
        yield self.memory.printed()
        yield self._first(SYMPTOMS["installation"], start)
        refusal = self._first(SYMPTOMS["refusals"], start)
        abort = None if refusal else self._first(SYMPTOMS["aborts"], start) or _abort(log, start)
        reason = refusal or abort or _giving_up(log, start)
        if reason:
            yield self._first(self._tests_of_loaders(), start)
        if not self._has_loaded:
            yield self._first(symptoms.of_groups("drafts", "control_vectors"), start, abort=abort)
            # The runtime may have lost its last lines, but a trial load has met the same fault.
            yield self._first(failures, start=0, abort=abort)
        if reason and "signal: killed" in (reason.prints or ""):  # all that Ollama knows of its runner's end
            yield self.memory.inferred(start)
        yield reason
        yield self.memory.inferred(start)
        yield _crash(log, start)
        if not self._has_loaded:
            yield _exception(log)

    def _tests_of_loaders(self) -> Iterator[Symptom]:
        if self._run.program == "ollama":
            yield from symptoms.of_own_engine(self._build.timeline)
        architecture = None
        if causes.draft_start(self._log) is None:
            architecture = self._facts.summary.architecture
        yield symptoms.of_loaders(self._upstream, architecture)

    def _first(self, wanted: Iterable[Symptom], start: int, abort: Finding | None = None) -> Finding | None:
        """Report the first of some symptoms, unless the run has ended in an `abort` on another line."""
        sighting = self._finder.first(wanted, self._log, start)
        if sighting is None or (abort and abort.prints != sighting.line):
            return None
        return self._explained(sighting)

    def _explained(self, sighting: Sighting) -> Finding:
        computed = sighting.symptom.computed
        if computed in ("unknown-flag", "bad-value"):
            return refused_flags.corrected(sighting, self._run.launch, self._build)
        if computed == "missing-kernel":
            return causes.without_kernel(sighting, self._facts, self._run, self._upstream, self._build)
        finding = causes.explained(sighting.finding(self._run.program), self._facts, self._build)
        other_kind = None
        if finding.code in _OF_OTHER_KINDS and self._run.shows_all_keys:
            other_kind = causes.other_kind_of_file(self._facts, self._build)
        if other_kind:
            return other_kind._replace(prints=sighting.line)
        return causes.blaming_companion(finding, self._log, sighting.at)

    def warnings(self, cause: Finding | None) -> Iterator[Finding]:
        """Yield the first warning of each code, and the errors that the runtime recovered from."""
        sightings = self._finder.all(SYMPTOMS["warnings"], self._log)
        findings = [sighting.finding(self._run.program) for sighting in sightings]
        if self._has_loaded:
            findings = [*self._dropped(), *findings]
        shown = {cause.code, cause.prints} if cause else set()
        for finding in findings:
            if finding.code not in shown and finding.prints not in shown:
                shown |= {finding.code, finding.prints}
                yield finding
        yield from self.memory.recovered()

    def _dropped(self) -> Iterator[Finding]:
        """Report the companions and requests that a runtime has failed on, and gone on without."""
        survivable = symptoms.of_groups("drafts", "control_vectors", "requests")
        for sighting in self._finder.all(survivable, self._log):
            yield self._explained(sighting)._replace(effect="warns")
        draft_at = causes.draft_start(self._log)
        if draft_at is not None:
            finding = self._first(SYMPTOMS["loading"], draft_at)
            if finding:
                yield finding._replace(
                    effect="warns", message=f"{finding.message} The model runs without it."
                )


def _abort(log: str, start: int) -> Finding | None:
    """Report a run that has aborted after an offset."""
    aborted = _ABORT_LINE.first(log, start)
    if aborted is None:
        return None
    return _refused("The runtime aborted on an internal check.", prints=line_at(log, aborted.start()))


def _giving_up(log: str, start: int) -> Finding | None:
    """Report a run that has given up after an offset."""
    gave_up = GAVE_UP.first(log, start)
    if gave_up is None:
        return None
    return _refused("The runtime refuses this launch.", prints=_reason_before(log, gave_up.start()))


def _crash(log: str, start: int) -> Finding | None:
    """Report a run that a signal has ended after an offset."""
    crashed = _CRASHED.first(log, start)
    if crashed is None:
        return None
    finding = _refused("The runtime crashed without giving a reason.", prints=line_at(log, crashed.start()))
    return finding._replace(fix="`ggufcheck check MODEL -- FLAGS` may find the cause.")


def _exception(log: str) -> Finding | None:
    """Report a Python program whose start has ended in an exception."""
    for line in lines_with(_EXCEPTION, log):
        if not _HARMLESS.search(line):
            return _refused("The program stopped with an exception.", prints=line)
    return None


def _refused(message: str, *, prints: str) -> Finding:
    return Finding(code="runtime-refused", effect="fails", message=message, prints=prints, fix=_RUN_CHECK)


def _reason_before(log: str, at: int) -> str:
    """Return the line before those that only pass a failure on. A runtime gives its reason first."""
    last_words = line_at(log, at)
    if _OLLAMAS_REPORT.search(last_words):  # it repeats its runner's reason, if it has one
        return last_words
    for _ in range(_LINES_BEFORE):
        line_start, _ = line_span(log, at)
        if line_start == 0:
            break
        at = line_start - 1
        previous_start, _ = line_span(log, at)
        line = line_at(log, previous_start)
        if not _ONLY_GIVES_UP.search(line):
            return line
    return last_words


def _cause_not_found(log: str, start: int, *, has_loaded: bool) -> Finding | None:
    """Report that the cause was not found. Returns None if the model loaded and no error followed."""
    errors = lines_with(_ERROR_WORDS, log, start)
    prints = next((line for line in errors if not _HARMLESS.search(line)), None)
    if prints and has_loaded:
        reason = "the model loaded, but then the log has an error that ggufcheck does not recognize"
    elif prints:
        reason = "the log has an error that ggufcheck does not recognize"
    elif has_loaded:
        return None
    else:
        reason = "the log shows neither an error nor a loaded model"
    return Finding(
        code="cause-not-found",
        effect="unknown",
        message=f"Cause not found: {reason}.",
        prints=prints,
        fix=EXPLANATIONS["cause-not-found"].fix,
    )
