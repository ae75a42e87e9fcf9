"""The speeds of a sweep that was run as a table, and the causes of the cells that have none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..results import Finding, Report, Result
from ..rules.explanations import EXPLANATIONS
from ..run.benchmark import CellRun
from ..run.sweep import Outcomes
from ..store.runs import Measurement
from . import causes


class SpeedRow(NamedTuple):
    """One cell that was measured."""

    values: Sequence[str]
    """One for each of the table's axes."""
    speeds: dict[str, Measurement]
    """By the name of the test."""


class SpeedTable(NamedTuple):
    """A row for each cell that was measured."""

    axes: Sequence[str]
    """`model`, `runtime`, and the flags that have several values."""
    tests: Sequence[str]
    """Named as by llama-bench, such as pp512."""
    rows: Sequence[SpeedRow]

    def as_text(self, plus_minus: str = "±") -> list[list[str]]:
        """Return the heading and the rows."""
        lines = [[*self.axes, *(f"{test} t/s" for test in self.tests)]]
        for row in self.rows:
            shown = {test: shown_speed(speed, plus_minus) for test, speed in row.speeds.items()}
            lines.append([*row.values, *(shown.get(test, "") for test in self.tests)])
        return lines


def speed_table(outcomes: Outcomes) -> SpeedTable:
    """Arrange the speeds of a sweep."""
    axes, values = cell_values(outcomes.report)
    rows = [
        SpeedRow(values=of_cell, speeds={name_of_test(speed): speed for speed in run.execution.measurements})
        for of_cell, run in zip(values, outcomes.runs, strict=True)
        if run.execution.measurements
    ]
    tests = {test: speed for row in rows for test, speed in row.speeds.items()}
    in_order = sorted(tests, key=lambda test: (tests[test].generated_tokens, tests[test].prompt_tokens))
    return SpeedTable(axes=axes, tests=in_order, rows=rows)


def cell_values(report: Report) -> tuple[list[str], list[list[str]]]:
    """Return the axes that tell a sweep's cells apart, and each cell's values as they are shown."""
    report = with_short_runtimes(report)
    flags = [
        flag for flag in report.axes or () if len({result.flags.get(flag) for result in report.results}) > 1
    ]
    values = [
        [row.name, result.runtime_name, *(_shown_value(result.flags.get(flag, "")) for flag in flags)]
        for row in causes.rows(report)
        for result in row.results
    ]
    return ["model", "runtime", *flags], values


def _shown_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def with_short_runtimes(report: Report) -> Report:
    """Leave out of the runtimes' paths the folders that all of them start or end with."""
    paths = {name: Path(name).parts for name in causes.runtimes(report) if Path(name).is_absolute()}
    if len(paths) == 1:
        names = {name: str(Path(*parts[-2:])) for name, parts in paths.items()}
    else:
        shortest = min(map(len, paths.values()), default=1)
        start = min(_common_length(paths.values()), shortest - 1)
        end = min(_common_length(parts[::-1] for parts in paths.values()), shortest - start - 1)
        names = {name: str(Path(*parts[start : len(parts) - end])) for name, parts in paths.items()}
    results = (
        result._replace(
            runtime=result.runtime._replace(version=names.get(result.runtime_name, result.runtime_name))
        )
        for result in report.results
    )
    return replace(report, results=tuple(results))


def _common_length(paths: Iterable[Sequence[str]]) -> int:
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def name_of_test(speed: Measurement) -> str:
    """Return pp512, tg128 or pp512+tg128."""
    counts = {"pp": speed.prompt_tokens, "tg": speed.generated_tokens}
    return "+".join(f"{kind}{count}" for kind, count in counts.items() if count)


def shown_speed(speed: Measurement, plus_minus: str = "±") -> str:
    """Return a speed with its spread, and with no more decimals than mean anything."""
    decimals = (speed.tokens_per_second < 1000) + (speed.tokens_per_second < 100)
    mean = f"{speed.tokens_per_second:,.{decimals}f}"
    return f"{mean} {plus_minus} {speed.stddev:,.{decimals}f}" if speed.stddev else mean


def cause_of(result: Result, run: CellRun) -> Finding | None:
    """Return why a cell was skipped or failed. Of a resumed one, only the code is known."""
    observation = run.observation
    if observation.outcome == "skipped":
        return result.deciding_finding
    if observation.outcome != "failed" or run.cause:
        return run.cause
    code = observation.code or "cause-not-found"
    message = f"It ended with exit status {observation.exit_status}."
    fix = None
    if code in EXPLANATIONS and code != "cause-not-found":
        message, fix = EXPLANATIONS[code].what, EXPLANATIONS[code].fix
    if observation.exit_status is None and run.prints:
        message, fix = "The server started, but did not answer the request that measures it.", None
    return Finding(code=code, effect="fails", message=message, prints=run.prints, fix=fix, blame="launch")


def grouped_causes(outcomes: Outcomes, outcome: str) -> list[causes.Cause]:
    """Group the cells with an outcome by their cause; those that worked, by their warnings."""
    results = []
    for result, run in zip(outcomes.report.results, outcomes.runs, strict=True):
        findings = [cause_of(result, run)]
        if outcome == "worked":
            findings = [
                item for item in result.findings if item.effect == "warns" and item.code != "failed-before"
            ]
        is_wanted = run.observation.outcome == outcome
        results.append(result._replace(findings=tuple(filter(None, findings)) if is_wanted else ()))
    return causes.causes(with_short_runtimes(replace(outcomes.report, results=tuple(results))))
