"""Collects what one command finds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..model import Comparison, InputError, Report, Result, Summary
from ..util.secrets import masked
from .table_age import age_warning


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
        """Add a model that was read, and the results of checking it."""
        self._models.append(model)
        self._results += results

    def add_results(self, results: Iterable[Result]) -> None:
        """Add more results of models that have been added."""
        self._results += results

    def add_comparisons(self, before: Sequence[Result], after: Sequence[Result]) -> None:
        """Add the results of the same launches on their present runtime and on a new one."""
        for pair in zip(before, after, strict=True):
            self._comparisons.append(Comparison(*pair))
            self._results += pair

    def add_companion(self, companion: Summary) -> None:
        """Add a projector, draft or other file that was read but not checked."""
        self._companions.append(companion)

    def warn(self, text: str) -> None:
        """Add a warning about the command itself, as opposed to a finding about a model."""
        self._warnings.append(text)

    @contextmanager
    def collecting_errors(self) -> Iterator[None]:
        """Add an `InputError` of the block to the report, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.errors.append(error)

    def build(self, bytes_read: int) -> Report:
        """The report, with each error and warning once, and with every secret masked."""
        warnings = [*self._warnings, age_warning(self._results)]
        distinct_errors = {(error.ref, error.message): error for error in self.errors}
        return Report(
            results=masked(tuple(self._results)),
            models=masked(tuple(self._models)),
            companions=masked(tuple(self._companions)),
            errors=tuple(distinct_errors.values()),
            warnings=tuple(dict.fromkeys(map(masked, filter(None, warnings)))),
            bytes_read=bytes_read,
            comparisons=masked(tuple(self._comparisons)) or None,
        )
