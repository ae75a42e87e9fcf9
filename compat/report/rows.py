"""Rows of values as a table, as CSV and as JSON."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..results import Report, Result
from ..util.formatting import command_line, format_build_ranges, format_size, plural
from .causes import file_name, main_finding_code, setting
from .findings import Occurrence, write_grouped
from .terminal import Page, safe

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_WIDEST_CELL = 100
_RESULT_COLUMNS = (
    "ref file architecture quant size_bytes runtime flags verdict codes message fix memory_bytes loads_on"
)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return rows as CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        value = _plain(value)
        if not isinstance(value, str):
            return value
        text = "\n".join(map(safe, value.split("\n")))
        if text.lstrip().startswith(_FORMULA_STARTS):
            return f"'{text}"
        return text

    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(map(cell, row) for row in (columns, *rows))
    return written.getvalue().removesuffix("\n")


def as_json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return rows as a JSON array. A column name that repeats gets a number, so that no value is lost."""
    names = []
    uses = Counter[str]()
    for name in columns:
        uses[name] += 1
        if uses[name] == 1:
            names.append(name)
        else:
            names.append(f"{name}_{uses[name]}")
    lines = [json.dumps(dict(zip(names, map(_plain, row), strict=True)), default=str) for row in rows]
    if not lines:
        return "[]"
    return "[\n" + ",\n".join(lines) + "\n]"


def as_table(page: Page, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Write rows as a table. On a terminal, very long values are cut."""

    def cell(value: Any) -> str:
        if value is None:
            return ""
        text = str(_plain(value))
        if page.terminal_width and len(text) > _WIDEST_CELL:
            return f"{text[:_WIDEST_CELL]}..."
        return text

    page.table([columns, *([*map(cell, row)] for row in rows)])


def of_report(report: Report, more: Sequence[Sequence[Mapping[str, object]]] = ()) -> str:
    """Return a report as CSV: a row for each result, with the finding that decided it, then the errors.

    With `more`, a result has one row for each of its mappings there, which add columns or replace values.
    """
    columns = _RESULT_COLUMNS.split()
    if any(result.entry for result in report.results):
        columns.append("entry")
    if more:
        columns = list(dict.fromkeys([*columns, *more[0][0]]))
    axes = list(report.axes or ())
    rows: list[Sequence[object]] = []
    for index, result in enumerate(report.results):
        for added in more[index] if more else [{}]:
            values = {**_result_values(result), **added}
            rows.append([*map(values.get, columns), *map(result.flags.get, axes)])
    for error in report.errors:
        known = _error_values(error)
        rows.append([known.get(column) for column in columns] + [None] * len(axes))
    return as_csv([*columns, *axes], rows)


def of_upgrade(report: Report) -> str:
    """Return an upgrade's report as CSV: a row for each launch, with its result on the new runtime."""
    columns = [
        *_RESULT_COLUMNS.split(),
        "entry",
        "change",
        "runtime_before",
        "verdict_before",
        "working_flags",
    ]
    records = []
    for comparison in report.comparisons or ():
        before, after = comparison
        values = _result_values(after)
        values |= {
            "change": comparison.change,
            "runtime_before": before.runtime_name,
            "verdict_before": before.verdict,
        }
        if after.working_flags is not None:
            values["working_flags"] = command_line(after.working_flags)
        records.append(values)
    records += map(_error_values, report.errors)
    return as_csv(columns, ([values.get(column) for column in columns] for values in records))


def _error_values(error: InputError) -> dict[str, object]:
    return {
        "ref": error.ref,
        "verdict": "error",
        "codes": error.code,
        "message": error.message,
        "fix": error.fix,
    }


def _result_values(result: Result) -> dict[str, object]:
    model = result.model
    values: dict[str, object] = {
        "ref": model.ref,
        "file": file_name(model),
        "entry": result.entry,
        "architecture": model.architecture,
        "quant": model.quant,
        "size_bytes": model.size_bytes,
        "runtime": result.runtime_name,
        "flags": setting(result),
        "verdict": result.verdict,
        "codes": " ".join(dict.fromkeys(finding.code for finding in result.findings)),
        "loads_on": format_build_ranges(result.loads_on),
    }
    cause = result.deciding_finding
    if cause:
        values["message"] = cause.message
        values["fix"] = cause.fix
    if result.memory:
        values["memory_bytes"] = result.memory.part("total")
    return values


def of_models(
    columns: Sequence[str], found: Sequence[Mapping[str, Any]], failures: Mapping[str, Sequence[Result]]
) -> str:
    """Return the rows that `models` found as CSV. If there are `failures`, by ref, a last column has them."""
    if not failures:
        return as_csv(columns, ([*row.values()] for row in found))
    rows = []
    for row in found:
        reasons = [
            f"{result.runtime_name}: {main_finding_code(result)}" for result in failures.get(row["ref"], ())
        ]
        rows.append([*row.values(), "; ".join(reasons)])
    return as_csv([*columns, "reasons"], rows)


def models(page: Page, found: Sequence[Mapping[str, Any]], failures: Mapping[str, Sequence[Result]]) -> None:
    """Write the rows that `models` found, and the causes of the `failures`, which are by ref."""
    rows = [
        [
            row["architecture"] or "-",
            row["quant"] or "-",
            format_size(row["size_bytes"] or 0),
            str(row["mtp_layers"] or "-"),
            row["ref"],
        ]
        for row in found
    ]
    if rows:
        page.table([["architecture", "quant", "size", "MTP", "ref"], *rows])
    if failures:
        _write_failures(page, [result for results in failures.values() for result in results])
    page.line(f"{plural(len(rows), 'model')}.", dim=True)


def _write_failures(page: Page, results: Sequence[Result]) -> None:
    occurrences = [
        Occurrence(finding=finding, file=result.model.ref, runtime=result.runtime_name)
        for result in results
        for finding in result.findings
        if finding.effect == "fails"
    ]
    refs = list(dict.fromkeys(result.model.ref for result in results))
    runtimes = list(dict.fromkeys(result.runtime_name for result in results))
    write_grouped(page, occurrences, files=refs, runtimes=runtimes, noun="models")
