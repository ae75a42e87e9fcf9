"""A sweep that was run, in each format: its speeds, and the cells without any by cause."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from ..results import Report, Result
from ..run.benchmark import CellRun
from ..run.sweep import Outcomes
from ..store.runs import Measurement
from ..util.formatting import command_line, plural
from . import ci, document, markdown, rows
from .causes import Cause
from .findings import write_finding
from .speed_table import (
    cause_of,
    cell_values,
    grouped_causes,
    name_of_test,
    shown_speed,
    speed_table,
    with_short_runtimes,
)
from .terminal import Page

_HEADINGS = {"skipped": "Skipped", "failed": "Failed", "worked": "Ran with a warning"}
_OUTCOMES = {"worked": "worked", "failed": "failed", "skipped": "skipped", "unknown": "not finished"}


def cell_names(report: Report) -> list[str]:
    """Name each cell of a sweep by what sets it apart."""
    (_, _, *flags), cells = cell_values(report)
    return [
        ", ".join(
            [
                f"{model} on {runtime}",
                *(f"{flag} {value}" for flag, value in zip(flags, values, strict=True) if value),
            ]
        )
        for model, runtime, *values in cells
    ]


def in_brief(run: CellRun) -> str:
    """Say in a few words what became of a cell."""
    told = [
        f"{name_of_test(speed)} {shown_speed(speed._replace(stddev=None))} t/s"
        for speed in run.execution.measurements
    ]
    if run.observation.outcome != "worked" or not told:
        told = [_OUTCOMES[run.observation.outcome], *filter(None, [run.observation.code])]
    return f"{', '.join(told)} ({run.execution.seconds:.1f} s)"


def write(page: Page, outcomes: Outcomes) -> None:
    """Write the table of speeds, then each cause once."""
    table = speed_table(outcomes)
    if table.rows:
        lines = table.as_text("±" if page.unicode else "+-")
        for column in range(len(table.axes), len(lines[0])):
            width = max(len(line[column]) for line in lines)
            for line in lines:
                line[column] = line[column].rjust(width)
        page.table(lines, name_column=0)
    for heading, found in _sections(outcomes).items():
        page.heading(heading)
        for cause in found:
            write_finding(page, cause.finding, affects=cause.scope)
    page.line(_summary(outcomes))


def as_document(outcomes: Outcomes, format_name: str, strict: bool) -> str:
    """Return any format but text."""
    report = outcomes.report
    cells = list(zip(report.results, outcomes.runs, strict=True))
    if format_name == "json":
        return _as_json(outcomes)
    if format_name == "csv":
        return rows.of_report(report, more=[_csv_rows(*cell) for cell in cells])
    if format_name == "markdown":
        return markdown.of_speeds(report, speed_table(outcomes), _sections(outcomes), _summary(outcomes))
    if format_name == "html":
        from . import html, speed_chart

        chart = speed_chart.chart(speed_table(outcomes), _summary(outcomes), _sections(outcomes))
        return html.of_report(with_short_runtimes(report), chart)
    report = replace(report, results=tuple(_with_failure(*cell) for cell in cells))
    return ci.as_junit(report, strict) if format_name == "junit" else ci.as_annotations(report, strict)


def _sections(outcomes: Outcomes) -> dict[str, list[Cause]]:
    sections = {heading: grouped_causes(outcomes, outcome) for outcome, heading in _HEADINGS.items()}
    return {heading: found for heading, found in sections.items() if found}


def _summary(outcomes: Outcomes) -> str:
    counts = Counter[str](run.observation.outcome for run in outcomes.runs)
    parts = [f"{counts[outcome]:,} {words}" for outcome, words in _OUTCOMES.items() if counts[outcome]]
    return f"{plural(len(outcomes.runs), 'cell')}: {', '.join(parts) or 'none was run'}."


def _with_failure(result: Result, run: CellRun) -> Result:
    cause = cause_of(result, run)
    if cause and run.observation.outcome == "failed":
        return result._replace(findings=(cause, *result.findings))
    return result


def _run_fields(run: CellRun) -> dict[str, Any]:
    return {
        "outcome": run.observation.outcome,
        "code": run.observation.code,
        "exit_status": run.observation.exit_status,
        "seconds": run.execution.seconds,
    }


def _as_json(outcomes: Outcomes) -> str:
    body = json.loads(document.of_sweep(outcomes.report))
    for result, run in zip(body["results"], outcomes.runs, strict=True):
        measurements = [speed._asdict() for speed in run.execution.measurements]
        result["run"] = _run_fields(run) | {"command": run.execution.command, "measurements": measurements}
    for outcome in ("skipped", "failed"):
        body[outcome] = [
            document.finding(cause.finding) | {"affects": cause.scope, "results": cause.cells}
            for cause in grouped_causes(outcomes, outcome)
        ]
    return document.dumps(body | {"sweep": outcomes.name})


def _csv_rows(result: Result, run: CellRun) -> list[dict[str, object]]:
    """One row for each measurement, or one without any."""
    fields = _run_fields(run) | dict.fromkeys(Measurement._fields)
    fields["command"] = command_line(run.execution.command)
    cause = cause_of(result, run)
    if cause:
        fields |= {"message": cause.message, "fix": cause.fix}
    return [fields | speed._asdict() for speed in run.execution.measurements] or [fields]
