"""What a check concludes, and what an upgrade of the runtime does to that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from .errors import InputError
from .header.facts import Summary
from .memory.amounts import Memory
from .table.capabilities import BuildRange, Runtime

Effect = Literal["fails", "unknown", "warns", "note"]
Blame = Literal["build", "file", "fork", "launch"]

_UNKNOWN_NAME_CODES = (
    "unknown-architecture",
    "unknown-tokenizer",
    "unknown-pre-tokenizer",
    "unknown-tensor-type",
    "unknown-projector",
)
_THE_BUILD = re.compile("[Tt]his build")
"""The words that stand for the build in a rule's message."""

ChangeKind = Literal[
    "breaks",
    "may-break",
    "starts-to-warn",
    "starts-to-work",
    "may-start-to-work",
    "stops-warning",
    "unchanged",
]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)
"""In the order in which they are reported."""


def worst(effects: Iterable[str]) -> str:
    """Return the verdict that a set of effects or verdicts adds up to."""
    present = set(effects)
    for effect in ("fails", "unknown", "warns"):
        if effect in present:
            return effect
    return "ok"


class Source(NamedTuple):
    """A line of a launch file, or of a file that it names."""

    file: str
    line: int


class Finding(NamedTuple):
    """One reason why a model fails, misbehaves or cannot be checked, or a harmless note."""

    code: str
    """Its stable name, such as "unknown-architecture". `ggufcheck explain` lists them."""
    effect: Effect
    """What it does to the verdict. A "note" does nothing."""
    message: str
    """What is wrong, for a person."""
    subjects: tuple[str, ...] = ()
    """The keys, tensors or names that it is about."""
    prints: str | None = None
    """The line that the runtime itself would print. "..." stands for a part that is not known."""
    fix: str | None = None
    """What to do about it, for a person."""
    blame: Blame = "build"
    """Where the fault lies, which decides the advice.

    "build": another build may load the file. "file": the file is damaged, even if some builds tolerate it.
    "fork": it was made for a fork of llama.cpp. "launch": it lies in the flags or the machine.
    """
    flags: tuple[str, ...] = ()
    """Runtime flags that fix it without a new download."""
    of_loading: bool = True
    """False if it concerns something other than reading the model itself, such as its template."""
    replaces: tuple[str, ...] = ()
    """The consecutive words of the launch that `flags` replace. Without any, `flags` are added."""
    repairs: tuple[str, ...] = ()
    """Shell commands that write the fix into a local file, or into a copy of it."""
    of_arguments: bool = False
    """True if the parser of the command line refuses the first subject, which another build may take."""
    caveats: tuple[str, ...] = ()
    """Sentences on why it is not certain. In a result they are part of `message`."""
    seen_on: str | None = None
    """The name of the build on which it was found, if that is not the user's. Likewise part of `message`."""
    source: Source | None = None
    """For a launch file's entry: where the word that it is about is written, or else the entry."""

    @property
    def blocks(self) -> bool:
        """Whether it keeps the model from counting as one that loads."""
        return self.effect in ("fails", "unknown")

    @property
    def rank(self) -> int:
        """Its place when findings are sorted with the worst first."""
        return get_args(Effect).index(self.effect)

    @property
    def lacks_name(self) -> bool:
        """Whether the build does not know a name in the file, such as its architecture."""
        return self.code in _UNKNOWN_NAME_CODES

    @property
    def is_harmless_line(self) -> bool:
        """Whether it only explains a line of the runtime's log that looks alarming."""
        return self.effect == "note" and bool(self.prints)

    @property
    def is_minor_bug(self) -> bool:
        """Whether it is an advisory that leaves the verdict alone."""
        return self.effect == "note" and self.code == "known-issue"

    def has_cause_of(self, other: "Finding") -> bool:
        """Whether another build's finding is about the same thing."""
        if self.code != other.code or self.effect != other.effect:
            return False
        return not self.subjects or not set(self.subjects).isdisjoint(other.subjects)

    def doubted(self, reason: str | None = None, *, seen_on: str | None = None) -> "Finding":
        """The same finding, with the effect `unknown`. It needs no reason if its message gives one."""
        caveats = (*self.caveats, reason) if reason else self.caveats
        return self._replace(effect="unknown", caveats=caveats, seen_on=self.seen_on or seen_on)

    def worded(self) -> "Finding":
        """The finding as a result has it: the message names the build, and ends with the caveats."""
        if not self.caveats and not self.seen_on:
            return self
        message = " ".join((self.message, *self.caveats))
        if self.seen_on:
            parts = _THE_BUILD.split(message)
            message = self.seen_on.join(parts) if parts[1:] else f"On {self.seen_on}: {message}"
        return self._replace(message=message, caveats=(), seen_on=None)


class Start(NamedTuple):
    """How best to start a model on a machine. That launch has been checked."""

    memory: Memory
    """What it then needs."""
    program: tuple[str, ...] = ()
    """The words before the model. Empty if no command can say it all."""
    flags: tuple[str, ...] = ()
    """The user's flags, and those that were added."""
    settings: tuple[str, ...] = ()
    """The same for a runtime that takes no flags, in its own words."""
    has_smaller_cache: bool = False
    """Whether a quantised KV cache was added."""
    is_last_resort: bool = False
    """Whether the context had to be cut, or it may not fit."""


class Result(NamedTuple):
    """The outcome of checking one model on one runtime with one set of flags."""

    model: Summary
    """What the model's header says."""
    runtime: Runtime
    """The runtime that it was checked on."""
    findings: tuple[Finding, ...]
    """Everything found, in the order in which the loader would meet it."""
    unchecked: tuple[str, ...]
    """What the verdict does not cover, and why, in sentences."""
    loads_on: tuple[BuildRange, ...]
    """The llama.cpp builds known to load the model, as ranges (first, first_without)."""
    stop_tokens: tuple[int, ...] | None
    """The ids on which this build stops generating, or None if they are not known."""
    mtp_drafting: bool | None
    """Whether this build can draft with the file's multi-token prediction block; None if not known."""
    memory: Memory | None = None
    """The memory needed, or None if it cannot be estimated for this model."""
    evidence: str = "table"
    """What the verdict rests on.

    "table": the support table. "source": an analysed source tree. "binary": the runtime tried this model.
    "probes": it tried tiny test models. "strings": the names found in its binary.
    """
    loads_on_releases: str | None = None
    """For a llama.cpp-based runtime such as Ollama, its own releases that load the file, in words."""
    args: tuple[str, ...] = ()
    """The runtime flags that it was checked with; for a sweep, all of the cell's."""
    flags: Mapping[str, object] = {}
    """For a sweep, the cell's flags under the plan's names."""
    working_flags: tuple[str, ...] | None = None
    """For a launch that fails: all its flags, corrected so that it works. None if flags cannot fix it."""
    entry: str | None = None
    """A launch file's name for the launch: a model's id, a section, a service, or the file's own name."""
    backend: str | None = None
    """One of cpu, cuda, rocm, metal, vulkan and sycl, or None if nothing told the back end."""
    is_set_aside: bool = False
    """True for a runtime of `all` that could not be judged, which the report's verdict leaves out."""
    requests: Mapping[str, str] = {}
    """For each kind of request, and each file under its stem: "works", "ignored", "fails" or "unknown"."""
    start: Start | None = None
    """How best to start it. None if it cannot run, and for a plan's cell or a launch file's entry."""
    fine_print: tuple[str, ...] = ()
    """Those of `unchecked` that hold for any such launch, or that the user can do nothing about."""
    source: Source | None = None
    """For a launch file's entry: that of its deciding finding, or else the entry's own line."""

    @property
    def verdict(self) -> str:
        """The worst effect among its findings: `fails`, `unknown`, `warns`, or else `ok`."""
        return worst(finding.effect for finding in self.findings)

    @property
    def runtime_name(self) -> str:
        """The runtime's short name, which is the same however the user named it."""
        runtime = self.runtime
        if runtime.name != "llama.cpp":
            return f"{runtime.name}:{runtime.version}"
        if runtime.build and self.evidence == "table":
            return f"b{runtime.build}"
        return runtime.version

    @property
    def deciding_finding(self) -> Finding | None:
        """The first finding whose effect is the verdict; None if the verdict is "ok"."""
        verdict = self.verdict
        return next((finding for finding in self.findings if finding.effect == verdict), None)

    @property
    def starts(self) -> bool:
        """Whether the model is known to load, whatever becomes of the requests that the user named."""
        return not any(item.blocks and not item.code.startswith("request-") for item in self.findings)

    @property
    def loads(self) -> bool:
        """Whether the model is known to load, with or without warnings."""
        return self.verdict in ("ok", "warns")

    @property
    def fits(self) -> bool:
        """Whether it loads in the memory given, without paging and with no layer pushed off the GPUs."""
        if not self.loads or not self.memory:
            return False
        shortages = [finding for finding in self.findings if finding.code == "out-of-memory"]
        return all(finding.subjects == ("context",) for finding in shortages)


@dataclass(frozen=True)
class Report:
    """Everything that one command found."""

    results: tuple[Result, ...] = ()
    """One for each model, runtime and set of flags, ordered by model."""
    models: tuple[Summary, ...] = ()
    """The models that were read."""
    companions: tuple[Summary, ...] = ()
    """Files found beside the models and listed but not checked, such as projectors."""
    errors: tuple[InputError, ...] = ()
    """The inputs that could not be checked."""
    warnings: tuple[str, ...] = ()
    """Problems that change no verdict, such as a database that cannot be written."""
    bytes_read: int = 0
    """How much was read from files and the network."""
    axes: Mapping[str, Sequence[object]] | None = None
    """For a sweep, each flag's values; otherwise None."""
    comparisons: "tuple[Comparison, ...] | None" = None
    """For an upgrade, each launch's two results, which are in `results` too; otherwise None."""
    notes: tuple[str, ...] = ()
    """Remarks on the results as a whole, such as that a model is too large for this machine."""

    @property
    def verdict(self) -> str:
        """The worst verdict among its results."""
        return worst(result.verdict for result in self.results if not result.is_set_aside)

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What its verdicts do not cover, each once. A failure stands whatever was left out."""
        open_results = (result for result in self.results if result.verdict != "fails")
        return tuple(dict.fromkeys(reason for result in open_results for reason in result.unchecked))

    @property
    def caveats(self) -> tuple[str, ...]:
        """Those of `unchecked` that the user can act on."""
        fine_print = {reason for result in self.results for reason in result.fine_print}
        return tuple(reason for reason in self.unchecked if reason not in fine_print)

    def settled(self, keep_going: bool) -> "Report":
        """Raise the first error, unless `keep_going`; otherwise return this report."""
        if self.errors and not keep_going:
            raise self.errors[0]
        return self

    def exit_code(self, strict: bool = False) -> int:
        """Return the exit status: 2 for an error, else 1 for `fails`, else 3 for `unknown`, else 0.

        With `strict`, `warns` counts as `fails`. Of an upgrade, only what it may break counts.
        """
        verdicts = {result.verdict for result in self.results if not result.is_set_aside}
        if self.errors:
            return 2
        if self.comparisons is not None:
            return upgrade_exit_code(self.comparisons, strict)
        if "fails" in verdicts or (strict and "warns" in verdicts):
            return 1
        if "unknown" in verdicts:
            return 3
        return 0


class Comparison(NamedTuple):
    """One launch on its present runtime and on the new one."""

    before: Result
    after: Result

    @property
    def change(self) -> ChangeKind:
        """How the two verdicts differ. With `unknown` on either side, nothing is said to break."""
        before, after = self
        if before.loads and after.loads:
            return self._change_of_warnings()
        if before.verdict == after.verdict:
            return "unchanged"
        if after.loads:
            return "starts-to-work"
        if before.verdict == "fails":
            return "may-start-to-work"
        if before.loads and after.verdict == "fails":
            return "breaks"
        return "may-break"

    @property
    def reasons(self) -> list[Finding]:
        """The findings on the new runtime that the change brings with it."""
        if self.change == "unchanged":
            return []
        if self.after.loads:
            return _warnings_only_of(self.after, other=self.before)
        return [finding for finding in self.after.findings if finding.effect == self.after.verdict]

    def _change_of_warnings(self) -> ChangeKind:
        if _warnings_only_of(self.after, other=self.before):
            return "starts-to-warn"
        if self.before.verdict != self.after.verdict:
            return "stops-warning"
        return "unchanged"


def upgrade_exit_code(comparisons: Iterable[Comparison], strict: bool) -> int:
    """Return 1 if a launch breaks, else 3 if that cannot be ruled out, else 0.

    With `strict`, one that starts to warn counts as breaking.
    """
    code = 0
    for comparison in comparisons:
        change = comparison.change
        if change == "breaks" or (strict and change == "starts-to-warn"):
            return 1
        if comparison.before.verdict != "fails" and not comparison.after.loads:
            code = 3
    return code


def _warnings_only_of(result: Result, other: Result) -> list[Finding]:
    """Warnings are compared by code and subjects, since their wording may name a build."""
    known = {key for finding in other.findings for key in _warning_keys(finding)}
    return [finding for finding in result.findings if _warning_keys(finding) - known]


def _warning_keys(finding: Finding) -> set[tuple[str, str]]:
    if finding.effect != "warns":
        return set()
    return {(finding.code, subject) for subject in ("", *finding.subjects)}
