"""The table that tells which of several models fits a machine, for the terminal and for HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from ..results import Finding, Report, Result
from ..util.formatting import command_line, format_size
from . import best, causes
from .causes import file_name, main_finding_code, shown_size
from .findings import FITS_WORDS, describe_gpu_layers, tone
from .terminal import COLOURS, Page

_NO_VALUE = "-"


class FitRow(NamedTuple):
    """One model on one runtime."""

    tone: str
    """The verdict whose mark and colour it gets."""
    cells: list[str]
    is_best: bool


class FitTable(NamedTuple):
    """The rows from the smallest model to the largest, and the answer that they come to."""

    heading: list[str]
    rows: list[FitRow]
    answer: list[best.Line]
    """The best model that fits, and how to start it."""


def is_in_table(finding: Finding) -> bool:
    """Tell whether the table says all that a finding would."""
    return finding.code == "out-of-memory" and (finding.effect == "note" or bool(finding.flags))


def fit_table(report: Report) -> FitTable:
    """Arrange a check's results. Columns that tell the rows of this report nothing are left out."""
    choice = best.choose(report.results)
    chosen = choice.options if choice else []
    named = [(row.name, result) for row in causes.rows(report) for result in row.results]
    named.sort(key=lambda pair: pair[1].model.size_bytes or 0)
    all_cells = [_cells(name, result) for name, result in named]
    heading = [column for column in all_cells[0] if _is_telling(column, all_cells)]
    rows = [
        FitRow(
            tone=tone(result),
            cells=[cells[column] for column in heading],
            is_best=any(result is option.result for option in chosen),
        )
        for (_, result), cells in zip(named, all_cells, strict=True)
    ]
    return FitTable(heading=heading, rows=rows, answer=best.describe(choice))


def write(page: Page, report: Report) -> None:
    """Write the table, and below it the best model with its command."""
    table = fit_table(report)
    lines = [[" ", *table.heading], *([page.mark(row.tone), *row.cells] for row in table.rows)]
    page.table(lines, [None, *(COLOURS[row.tone] for row in table.rows)], name_column=1)
    colour = "green" if any(row.is_best for row in table.rows) else "yellow"
    _write_answer(page, table.answer, report, colour)


def write_start(page: Page, report: Report) -> None:
    """Write how to start the one model of a report, on each runtime on which it runs."""
    options = [best.Option(result, result.start) for result in report.results if result.start]
    _write_answer(page, best.how_to_start(options), report, "green")


def _write_answer(page: Page, lines: Sequence[best.Line], report: Report, colour: str) -> None:
    names = [file_name(model) for model in report.models]
    width = max((len(line.label) for line in lines), default=0) + len(": ")
    for line in lines:
        label = f"  {line.label + ':':<{width}}"
        page.line(line.text, label, colour, wrap=not line.is_code, keep_whole=names)


def _cells(name: str, result: Result) -> dict[str, str]:
    return {
        "model": name,
        "quant": result.model.quant or _NO_VALUE,
        "size": shown_size(result.model),
        "runtime": result.runtime_name,
        **_memory_cells(result),
        "": _remark(result),
    }


def _memory_cells(result: Result) -> dict[str, str]:
    memory = result.memory
    cells = dict.fromkeys(("needs", "fits", "GPU layers", "context", "max context"), _NO_VALUE)
    if not memory or not memory.fits:
        return cells | {"fits": "will not load" if result.verdict == "fails" else "not known"}
    cells["needs"] = format_size(memory.part("total"))
    cells["fits"] = FITS_WORDS[memory.fits]
    cells["context"] = f"{memory.context:,}"
    if memory.fits in ("gpu", "partly"):
        cells["GPU layers"] = describe_gpu_layers(memory)
    if memory.max_context:
        cells["max context"] = f"{memory.max_context:,}"
    return cells


def _remark(result: Result) -> str:
    """Name what decides a verdict other than `ok`, or for a lack of memory the flags that help."""
    cause = result.deciding_finding
    if cause and is_in_table(cause):
        surely = "" if _fits(result) == "no" else "surely "
        return f"{surely}fits with {command_line(cause.flags)}"
    return main_finding_code(result)


def _is_telling(column: str, rows: Sequence[dict[str, str]]) -> bool:
    values = {cells[column] for cells in rows}
    if column == "runtime":
        return len(values) > 1
    return column == "max context" or bool(values - {_NO_VALUE, ""})


def _fits(result: Result) -> str | None:
    return result.memory.fits if result.memory else None
