"""The table that tells which of several models fits a machine, for the terminal and for HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from ..results import Finding, Report, Result
from ..util.formatting import command_line, format_size
from . import causes
from .causes import best_results, file_name, main_finding_code, shown_size, start_command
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
    best: str
    """The best model that fits, or why there is none."""
    commands: list[str]
    """Those that start the best model."""


def is_in_table(finding: Finding) -> bool:
    """Tell whether the table says all that a finding would."""
    return finding.code == "out-of-memory" and (finding.effect == "note" or bool(finding.flags))


def fit_table(report: Report) -> FitTable:
    """Arrange a check's results. Columns that tell the rows of this report nothing are left out."""
    best = best_results(report.results)
    named = [(row.name, result) for row in causes.rows(report) for result in row.results]
    named.sort(key=lambda pair: pair[1].model.size_bytes or 0)
    all_cells = [_cells(name, result) for name, result in named]
    heading = [column for column in all_cells[0] if _is_telling(column, all_cells)]
    rows = [
        FitRow(
            tone=tone(result),
            cells=[cells[column] for column in heading],
            is_best=any(result is chosen for chosen in best),
        )
        for (_, result), cells in zip(named, all_cells, strict=True)
    ]
    commands = list(dict.fromkeys(filter(None, map(start_command, best))))
    return FitTable(heading=heading, rows=rows, best=_describe_best(best, report.results), commands=commands)


def write(page: Page, report: Report) -> None:
    """Write the table, and below it the best model with its command."""
    table = fit_table(report)
    lines = [[" ", *table.heading], *([page.mark(row.tone), *row.cells] for row in table.rows)]
    page.table(lines, [None, *(COLOURS[row.tone] for row in table.rows)], name_column=1)
    colour = "green" if any(row.is_best for row in table.rows) else "yellow"
    page.line(table.best, "  best that fits: ", colour, keep_whole=map(file_name, report.models))
    for command in table.commands:
        page.line(command, "  start it with:  ", wrap=False)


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


def _describe_best(best: Sequence[Result], results: Sequence[Result]) -> str:
    if best:
        model = best[0].model
        text = f"{file_name(model)} ({shown_size(model)}), on {', '.join(r.runtime_name for r in best)}"
        contexts = [result.memory.context for result in best if result.memory]
        return f"{text}, with a context of {min(contexts):,}"
    running = [result.model for result in results if result.loads and _fits(result) == "partly"]
    if not running:
        return "none"
    smallest = min(running, key=lambda model: model.size_bytes or 0)
    return f"none is all on the GPU; {file_name(smallest)} comes nearest"


def _fits(result: Result) -> str | None:
    return result.memory.fits if result.memory else None
