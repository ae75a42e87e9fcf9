"""Collects what one command finds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from itertools import groupby
from pathlib import Path

from ..errors import InputError
from ..header.facts import Summary
from ..results import Comparison, Report, Result
from ..util.formatting import quote
from ..util.secrets import masked
from .this_machine import beyond_this_machine

_DAYS_UNTIL_OLD = 14


class ReportBuilder:
    """The parts of a `Report`, while the command is still running."""

    def __init__(self) -> None:
        self.errors: list[InputError] = []
        self._results: list[Result] = []
        self._comparisons: list[Comparison] = []
        self._models: list[Summary] = []
        self._companions: list[Summary] = []
        self._warnings: list[str] = []

    def add_model(self, model: Summary, results: Iterable[Result] = ()) -> None:
        """Add a model that was read, with any results of it."""
        self._models.append(model)
        self._results += results

    def add_results(self, results: Iterable[Result]) -> None:
        """Add results of models that have been added."""
        self._results += results

    def add_comparison(self, comparison: Comparison) -> None:
        """Add the results of one launch on its present runtime and on a new one."""
        self._comparisons.append(comparison)
        self._results += (comparison.before, comparison.after)

    def add_companion(self, companion: Summary) -> None:
        """Add a projector, draft or other file that was read but not checked."""
        self._companions.append(companion)

    def warn(self, text: str) -> None:
        """Add a warning about the command itself, as opposed to a finding about a model."""
        self._warnings.append(text)

    @contextmanager
    def collecting_errors(self, file: str | None = None, entry: str | None = None) -> Iterator[None]:
        """Add an `InputError` of the block to the report, and go on after the block.

        The error then names the launch file and the entry that it is about, if they are given.
        """
        try:
            yield
        except InputError as error:
            self.errors.append(_about_entry(error, file, entry) if file or entry else error)

    def build(self, bytes_read: int) -> Report:
        """The report, with each error and warning once, and with every secret masked."""
        warnings = [*self._warnings, age_warning(self._results)]
        distinct_errors = {(error.ref, error.message): error for error in self.errors}
        return Report(
            results=tuple(_masked_results(self._results)),
            models=masked(tuple(self._models)),
            companions=masked(tuple(self._companions)),
            errors=tuple(distinct_errors.values()),
            warnings=tuple(dict.fromkeys(map(masked, filter(None, warnings)))),
            notes=masked(tuple(beyond_this_machine(self._results))),
            bytes_read=bytes_read,
            comparisons=masked(tuple(self._comparisons)) or None,
        )


def _masked_results(results: Iterable[Result]) -> Iterator[Result]:
    """Results that share a `Summary` still do once it is masked, since reports group them by it."""
    for _, of_one_model in groupby(results, key=lambda result: id(result.model)):
        first, *others = map(masked, of_one_model)
        yield first
        for other in others:
            yield other if other.model is first.model else other._replace(model=first.model)


def _about_entry(error: InputError, file: str | None, entry: str | None) -> InputError:
    parts = [f"Entry {quote(entry)}" if entry else None, error.ref, error.message]
    message = ": ".join(part for part in parts if part and part != file)
    fix = error.fix
    if entry and error.code == "not-found" and Path(error.ref or "").is_absolute():
        fix = "Check the path. If it is a container's, give the Compose file that starts the container."
    return InputError(error.code, message, fix, ref=file)


def today() -> date:
    """The present date."""
    return datetime.now(UTC).date()


def age_warning(results: Iterable[Result]) -> str | None:
    """A warning if the table is old, and a result lacks a name that none of its builds has."""
    if not any(map(_may_need_newer_table, results)):
        return None
    from ..table.current import current_table

    table_date = current_table().date
    if (today() - date.fromisoformat(table_date)).days < _DAYS_UNTIL_OLD:
        return None
    return f"The support table ends on {table_date}. `ggufcheck runtimes update` adds newer builds."


def _may_need_newer_table(result: Result) -> bool:
    return not result.loads_on and any(finding.lacks_name for finding in result.findings)
