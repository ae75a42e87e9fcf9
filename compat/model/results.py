"""What a check concludes."""

from dataclasses import dataclass
from typing import Literal

from .capabilities import Runtime, Span
from .errors import InputError
from .facts import Summary
from .memory import Memory

Effect = Literal["fails", "unknown", "warns", "note"]
Blame = Literal["build", "file", "fork", "launch"]


@dataclass(frozen=True)
class Finding:
    """One cause.

    `blame` steers the advice: "build" if another build may be the answer, "file" if the file is
    damaged whatever some builds tolerate, "fork" if it was made for something other than upstream,
    "launch" if it lies in the flags or the machine.
    `flags` are runtime flags that cure it without a new download.
    """

    code: str
    effect: Effect
    message: str
    subjects: tuple[str, ...] = ()
    prints: str | None = None
    fix: str | None = None
    blame: Blame = "build"
    flags: tuple[str, ...] = ()
    of_loading: bool = True
    """False if it concerns something other than reading the model itself, such as its template."""

    @property
    def blocks(self) -> bool:
        return self.effect in ("fails", "unknown")


@dataclass(frozen=True)
class Result:
    model: Summary
    runtime: Runtime
    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...]
    loads_on: tuple[Span, ...]
    stop_tokens: tuple[int, ...] | None
    mtp_drafting: bool | None
    memory: Memory | None = None
    evidence: str = "table"
    """table, source (a mined tree), binary (it tried this model), probes (it tried miniatures) or strings."""
    loads_on_releases: str | None = None
    """For a downstream, its own releases that load the file, in words."""

    @property
    def verdict(self) -> str:
        effects = {finding.effect for finding in self.findings}
        return next((effect for effect in ("fails", "unknown", "warns") if effect in effects), "ok")


@dataclass(frozen=True)
class Report:
    """Everything that one command found. `models` are those read; `companions` were not judged."""

    results: tuple[Result, ...] = ()
    models: tuple[Summary, ...] = ()
    companions: tuple[Summary, ...] = ()
    errors: tuple[InputError, ...] = ()
    warnings: tuple[str, ...] = ()
    bytes_read: int = 0

    def exit_code(self, strict: bool = False) -> int:
        verdicts = {result.verdict for result in self.results}
        if self.errors:
            return 2
        if "fails" in verdicts or (strict and "warns" in verdicts):
            return 1
        return 3 if "unknown" in verdicts else 0
