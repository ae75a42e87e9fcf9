"""A report's results arranged for display: how they are named, by model and by cause."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..header.facts import Summary
from ..results import Finding, Report, Result, worst
from ..table.capabilities import BuildRange, Runtime
from ..util.formatting import command_line, format_list, format_size

_WORST_FIRST = ("fails", "unknown", "warns", "note")
_MOST_VALUES = 6


def file_name(model: Summary) -> str:
    """Return the name of a model's file, or of its first shard."""
    return model.files[0]


def launch_name(result: Result) -> str:
    """Return the name of a result's entry in a launch file, or else that of its model's file."""
    return result.entry or file_name(result.model)


def shown_size(model: Summary) -> str:
    """Return the size of a model's files, in words."""
    if model.size_bytes is None:
        return "size unknown"
    return format_size(model.size_bytes)


def runtime_name(runtime: Runtime) -> str:
    """Return a runtime's full name: "llama.cpp b9894", or "ollama 0.12.8 (b6840)"."""
    name = f"{runtime.name} {runtime.version}"
    if runtime.build and runtime.version != f"b{runtime.build}":
        return f"{name} (b{runtime.build})"
    return name


def main_finding_code(result: Result) -> str:
    """Return the code of the finding that decided the verdict, or "" if it is `ok`."""
    finding = result.deciding_finding
    if finding is None:
        return ""
    return finding.code


def relevant_ranges(ranges: Sequence[BuildRange], results: Iterable[Result]) -> Sequence[BuildRange]:
    """Leave out the ranges that are only history to someone with the runtimes of `results`.

    What stays is the range that holds the oldest of their builds, or else the nearest one before it,
    and all later ones.
    """
    builds = [result.runtime.build for result in results if result.runtime.build]
    if not builds:
        return ranges[-1:]
    begun = [first for first, _ in ranges if first <= min(builds)]
    return ranges[max(len(begun) - 1, 0) :]


class Cause(NamedTuple):
    """A finding that one or more cells share."""

    finding: Finding
    """As the first of the cells has it."""
    cells: list[int]
    """Indexes into the report's results."""
    scope: str
    """The cells in words: "4 of 8 cells (b8606)"."""


class Row(NamedTuple):
    """The results of one model, or of one entry of a launch file."""

    model: Summary
    name: str
    """Its entry's or its file's name; or its ref if another model's file has the same name."""
    results: list[Result]
    cells: dict[str, list[Result]]
    """The same results, by the runtime's name."""


def causes(report: Report) -> list[Cause]:
    """Group the findings of all results, the worst first."""
    first_findings: dict[Hashable, Finding] = {}
    cells: dict[Hashable, list[int]] = {}
    for index, result in enumerate(report.results):
        for finding in result.findings:
            key = _cause_key(finding, result)
            first_findings.setdefault(key, finding)
            cells.setdefault(key, []).append(index)
    found = []
    for key, finding in first_findings.items():
        results = [report.results[index] for index in cells[key]]
        found.append(Cause(finding=finding, cells=cells[key], scope=_scope(report, results, finding)))
    return sorted(found, key=_severity)


def _cause_key(finding: Finding, result: Result) -> Hashable:
    if finding.code == "out-of-memory":
        # Its figures and its fix differ from cell to cell; the cause does not.
        return finding.code, finding.effect, result.model.ref
    return finding.code, finding.effect, finding.message, finding.fix


def _severity(cause: Cause) -> int:
    return _WORST_FIRST.index(cause.finding.effect)


def rows(report: Report) -> list[Row]:
    """Group the results by model, in the report's order."""
    found: list[Row] = []
    row = None
    for result in report.results:
        if row is None or row.model is not result.model or row.results[0].entry != result.entry:
            row = Row(model=result.model, name=launch_name(result), results=[], cells={})
            found.append(row)
        row.results.append(result)
        row.cells.setdefault(result.runtime_name, []).append(result)
    name_counts = Counter(row.name for row in found)
    for index, row in enumerate(found):
        if name_counts[row.name] > 1 and not row.results[0].entry:
            found[index] = row._replace(name=row.model.ref)
    return found


def runtimes(report: Report) -> list[str]:
    """Return the names of the report's runtimes, each once."""
    return list(dict.fromkeys(result.runtime_name for result in report.results))


def name_files(names: Sequence[str], total: int) -> str:
    """Name some of a report's `total` files or entries, each in full unless they are all."""
    if len(names) == total > 1:
        return f"all {total:,} files"
    return format_list(names, shown=len(names))


def worst_verdict(results: Sequence[Result]) -> str:
    """Return the worst verdict among `results`."""
    return worst(result.verdict for result in results if not result.is_set_aside)


def tally(results: Sequence[Result]) -> str:
    """Count verdicts in words: "6 ok, 2 fails", or just "fails" for a single result."""
    if len(results) == 1:
        return results[0].verdict
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())


def setting(result: Result) -> str:
    """Return a result's runtime flags, quoted for a shell."""
    return command_line(result.args)


def _scope(report: Report, cells: Sequence[Result], finding: Finding) -> str:
    total = len(report.results)
    scope = f"{len(cells):,} of {total:,} cells"
    if len(cells) == total and total > 1:
        scope = f"all {total:,} cells"
    shared = "; ".join(_shared_traits(report, cells))
    if shared:
        scope += f" ({shared})"
    # Without axes to name, only an example shows which flags are meant.
    needs_example = finding.code == "out-of-memory" or (report.axes is None and len(cells) < total)
    example = cells[0]
    if needs_example and example.args:
        scope += f", such as `{setting(example)}`"
    return scope


def _shared_traits(report: Report, cells: Sequence[Result]) -> Iterator[str]:
    """Name the models, runtimes and flag values to which `cells` are confined."""
    files = {cell.model.ref: file_name(cell.model) for cell in cells}
    if any(cell.entry for cell in cells):
        yield format_list(dict.fromkeys(map(launch_name, cells)))
    elif len(files) < len(report.models):
        yield format_list(files.values())
    runtime_names = dict.fromkeys(cell.runtime_name for cell in cells)
    if len(runtime_names) < len(runtimes(report)):
        yield format_list(runtime_names)
    for flag, values in (report.axes or {}).items():
        used = {cell.flags.get(flag) for cell in cells}  # None in the cells of a model without this flag
        if None not in used and len(used) < len(values):
            words = [str(value).lower() for value in values if value in used]
            yield f"{flag} = {format_list(words, shown=_MOST_VALUES)}"
