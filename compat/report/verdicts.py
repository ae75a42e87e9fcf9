"""The text of `check`, `sweep` and `diagnose`: the verdict, its cause and the fix."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from ..chat.requests import describe
from ..results import Finding, Report, Result
from ..util.formatting import command_line, format_build_ranges, format_list, format_size, plural
from ..util.secrets import FILL_IN_SECRETS, MASK
from . import causes, findings
from .causes import file_name, launch_name, main_finding_code, relevant_ranges, runtime_name, shown_size
from .findings import Occurrence, write_finding, write_grouped, write_unchecked
from .terminal import COLOURS, Page

_PREDICTIONS = {
    "ok": "will load on",
    "warns": "will load, with warnings, on",
    "unknown": "may or may not load on",
    "fails": "will not load on",
}
_OUTCOMES = {
    "ok": "loaded",
    "warns": "loaded, with warnings,",
    "unknown": "may have failed",
    "fails": "failed",
}
_EVIDENCE = {
    "binary": "The runtime itself tried this model's header.",
    "source": "Checked against its source code.",
}
_MOST_RUNTIMES_IN_FULL = 4
_RUNTIME = "  runtime:  "
_LOADS_ON = "  loads on: "
_WORKS_WITH = "  works with: "


def write(page: Page, report: Report) -> None:
    """Write the results of a check: in full if they are few, else as a table."""
    if report.results and not any(result.model.is_read for result in report.results):
        _write_without_models(page, report)
    elif _needs_fit_table(report):
        _write_fit_table(page, report)
    elif _needs_entries_table(report):
        _write_entries(page, report)
    elif len(report.models) > 1:
        _write_models_table(page, report)
    elif len(report.results) > _MOST_RUNTIMES_IN_FULL:
        _write_runtimes_table(page, report.results)
    else:
        for index, result in enumerate(report.results):
            _write_in_full(page, result, earlier=report.results[:index])
        if findings.is_about_fit([r for r in report.results if r.start and not _is_on_detected_memory(r)]):
            from . import fit_table

            fit_table.write_start(page, report)
        findings.write_minor(page, report.results)
        write_footer(page, report)
        return
    _write_served(page, report.results)
    findings.write_minor(page, report.results)
    write_footer(page, report)


def _write_without_models(page: Page, report: Report) -> None:
    """Write the results for flags and launch files whose models were not read."""
    headline = f"No model was read. The flags and settings alone: {causes.tally(report.results)}."
    page.line(headline, f"{page.mark(report.verdict)} ", COLOURS[report.verdict])
    _write_entries(page, report)


def write_diagnosis(page: Page, report: Report) -> None:
    """Write what happened to each run in a log, and why."""
    for result in report.results:
        headline = f"{file_name(result.model)} {_OUTCOMES[result.verdict]}"
        if result.runtime.version == "unknown":
            headline = headline.removesuffix(",")
        else:
            headline += f" on {runtime_name(result.runtime)}"
        _write_headline(page, result, headline)
        _write_runtime_notes(page, result)
        for finding in sorted(result.findings, key=attrgetter("rank")):
            write_finding(page, finding)
        if result.args:
            page.line(command_line(result.args), "  flags:    ", wrap=False)
        if result.memory and _is_short_of_memory(result):
            findings.write_memory(page, result.memory)


def write_footer(page: Page, report: Report) -> None:
    """Write the report's notes, the companions, what was not checked and, if verbose, how much was read."""
    for note in report.notes:
        page.line(note, "Note: ", "yellow", wrap=page.terminal_width is not None)
    write_companions(page, report)
    runtime_notes = {note for result in report.results for note in result.runtime.notes}
    reasons = report.unchecked if page.verbose else report.caveats
    write_unchecked(page, [reason for reason in reasons if reason not in runtime_notes])
    if page.verbose:
        write_traffic(page, report)


def write_companions(page: Page, report: Report) -> None:
    """List the files that were found beside the models but not checked, such as projectors."""
    entries = []
    for model in report.companions:
        kind: str = model.kind
        if kind == "model":  # a whole model is a companion only as a draft for another
            kind = "draft"
        entries.append(f"{file_name(model)} ({kind})")
    if entries:
        page.line(format_list(entries, shown=8), "Companions: ", keep_whole=entries)


def write_traffic(page: Page, report: Report) -> None:
    """Say how much of the files had to be read."""
    models = (*report.models, *report.companions)
    if not models:
        return
    if not report.bytes_read:
        if not report.errors:  # beside an error, it would seem to speak of the input that failed
            page.line("Read nothing: the headers were already in the database.", dim=True)
        return
    total = sum(model.size_bytes or 0 for model in models)
    amount = format_size(report.bytes_read)
    if total >= report.bytes_read:
        amount += f" of {format_size(total)}"
    page.line(f"Read {amount}.", dim=True)


def _write_headline(page: Page, result: Result, text: str) -> None:
    tone = findings.tone(result)
    page.line(
        text,
        f"{page.mark(tone)} ",
        COLOURS[tone],
        wrap=page.terminal_width is not None,  # in a pipe, grep should find the file with its verdict
        keep_whole=(file_name(result.model), result.runtime.version),
    )


def _write_in_full(page: Page, result: Result, earlier: Sequence[Result]) -> None:
    """Write one model's result on one runtime, without repeating what the `earlier` ones have said."""
    model = result.model
    subject = f"{file_name(model)} ({shown_size(model)})"
    if result.entry:
        subject = f"{result.entry}: {subject}"
    headline = f"{subject} {_PREDICTIONS[result.verdict]} {runtime_name(result.runtime)}"
    if result.starts and not result.loads:
        serves = "will not" if result.verdict == "fails" else "may not"
        headline = f"{subject} will load on {runtime_name(result.runtime)}, but {serves} serve your requests"
    if result.loads and result.memory and result.memory.fits == "partly":
        headline += ", but not all on the GPU"
    _write_headline(page, result, headline)
    _write_runtime_notes(page, result)
    fit_notes = [finding for finding in result.findings if result.memory and _is_fit_note(finding)]
    shown = [finding for finding in findings.shown(page, result.findings) if finding not in fit_notes]
    for finding in findings.with_each_fix_once([_without_repeats(finding, earlier) for finding in shown]):
        write_finding(page, finding)
    if result.working_flags is not None:
        _write_flags_to_paste(page, result.working_flags)
    loads_on = _describe_loads_on(result)
    if model.kind != "unread" and loads_on not in map(_describe_loads_on, earlier):
        page.line(loads_on, _LOADS_ON)
    _write_served(page, [result])
    if result.memory:
        findings.write_memory(page, result.memory, [finding.message for finding in fit_notes])
    drafts_already = any("draft-mtp" in word for word in result.args)
    if model.mtp_layers and result.mtp_drafting and result.loads and not drafts_already:
        page.line("this build can draft with the model's MTP block (`--spec-type draft-mtp`)", "  drafting: ")


def _write_served(page: Page, results: Sequence[Result]) -> None:
    """Write what the launches that start serve: once for all that serve the same."""
    served: dict[str, list[str]] = {}
    several_launches = len(set(map(launch_name, results))) > 1
    several_runtimes = len({result.runtime_name for result in results}) > 1
    for result in results:
        if result.starts and set(result.requests.values()) - {"unknown"}:
            parts = [launch_name(result)] * several_launches + [result.runtime_name] * several_runtimes
            name = " on ".join(parts) or launch_name(result)
            served.setdefault(describe(result.requests), []).append(name)
    for line, names in served.items():
        page.line(line or "nothing", "  serves:   ")
        if len(names) < sum(result.starts for result in results):
            page.line(format_list(names), "    for:    ", keep_whole=names)


def _is_fit_note(finding: Finding) -> bool:
    """Tell whether a finding only says what the runtime changes so that the model fits."""
    return finding.code == "out-of-memory" and finding.effect == "note"


def _write_flags_to_paste(page: Page, flags: Sequence[str]) -> None:
    words = command_line(flags) or "(no flags)"
    page.line(words, _WORKS_WITH, "green", wrap=False)
    if MASK in words:
        page.line(FILL_IN_SECRETS, " " * len(_WORKS_WITH))


def _write_working_flags(page: Page, results: Iterable[Result]) -> None:
    named = [(f"{launch_name(result)} on {result.runtime_name}", result) for result in results]
    write_working_flags(page, named)


def write_working_flags(page: Page, named_results: Iterable[tuple[str, Result]]) -> None:
    """Write each corrected set of flags once, with the names of the launches that it fixes."""
    fixed: dict[tuple[str, ...], list[str]] = {}
    for launch, result in named_results:
        if result.working_flags is not None:
            fixed.setdefault(result.working_flags, []).append(launch)
    for flags, launches in fixed.items():
        _write_flags_to_paste(page, flags)
        page.line(format_list(launches), "    for:        ", keep_whole=launches)


def _without_repeats(finding: Finding, earlier: Iterable[Result]) -> Finding:
    """Refer to the first of the `earlier` results that has the finding, and keep only what differs."""
    for result in earlier:
        for said in result.findings:
            if (said.code, said.effect, said.message) == (finding.code, finding.effect, finding.message):
                return finding._replace(
                    message=f"The same as on {result.runtime_name}.",
                    prints=None if finding.prints == said.prints else finding.prints,
                    fix=None if finding.fix == said.fix else finding.fix,
                    repairs=() if finding.repairs == said.repairs else finding.repairs,
                )
    return finding


def _describe_loads_on(result: Result) -> str:
    upstream = _upstream_ranges([result])
    if result.loads_on_releases:
        return f"{result.loads_on_releases}; {upstream}"
    return upstream


def _upstream_ranges(results: Sequence[Result]) -> str:
    """Name the llama.cpp builds that load the one model of `results`."""
    ranges = relevant_ranges(results[0].loads_on, results)
    return format_build_ranges(ranges) or "no known llama.cpp build"


def _runtime_notes(result: Result) -> list[str]:
    notes = list(result.runtime.notes)
    if any(finding.code == "unknown-runtime" for finding in result.findings):
        notes = []  # the finding says the same
    if result.evidence in _EVIDENCE:
        notes.append(_EVIDENCE[result.evidence])
    return notes


def _write_runtime_notes(page: Page, result: Result) -> None:
    notes = _runtime_notes(result)
    if notes:
        page.line(" ".join(notes), _RUNTIME, keep_whole=[result.runtime.version])


def _write_runtimes_table(page: Page, results: Sequence[Result]) -> None:
    """Write one model on many runtimes: a row for each, then the findings that are more than notes."""
    model = results[0].model
    name = file_name(model)
    page.line(f" ({shown_size(model)})", name, "blue", wrap=False)
    rows = [
        [
            page.mark(result.verdict),
            runtime_name(result.runtime),
            result.verdict,
            main_finding_code(result),
            _fit(result),
        ]
        for result in results
    ]
    page.table(rows, [COLOURS[result.verdict] for result in results])
    occurrences = [
        Occurrence(finding=finding, file=name, runtime=result.runtime_name)
        for result in results
        for finding in result.findings
        if page.verbose or (finding.effect != "note" and not result.is_set_aside)
    ]
    for result in results if page.verbose else ():
        _write_runtime_summary(page, [result])
    write_grouped(page, occurrences, files=[name], runtimes=[result.runtime_name for result in results])
    _write_working_flags(page, results)
    page.line(_upstream_ranges(results), _LOADS_ON)


def _write_models_table(page: Page, report: Report) -> None:
    """Write many models: a row for each, then notes on the runtimes, then the findings."""
    rows = causes.rows(report)
    if not rows:
        return
    runtimes = causes.runtimes(report)
    ranges = [_upstream_ranges(row.results) for row in rows]
    ranges_differ = len(set(ranges)) > 1

    heading = [" ", "file", "quant", "size", *(result.runtime_name for result in rows[0].results)]
    if ranges_differ:
        heading.append("loads on")
    table = [heading]
    colours: list[str | None] = [None]
    for row, loads_on in zip(rows, ranges, strict=True):
        verdicts = [result.verdict for result in row.results]
        cells = [
            page.mark(causes.worst_verdict(row.results)),
            row.name,
            row.model.quant or "-",
            shown_size(row.model),
            *verdicts,
        ]
        if ranges_differ:
            cells.append(loads_on)
        table.append(cells)
        colours.append(COLOURS[causes.worst_verdict(row.results)])
    page.table(table, colours, name_column=1)

    for runtime in runtimes:
        _write_runtime_summary(page, [result for row in rows for result in row.cells.get(runtime, [])])
    write_grouped(page, _occurrences(page, rows), files=[row.name for row in rows], runtimes=runtimes)
    _write_working_flags(page, report.results)
    if not ranges_differ:
        page.line(ranges[0], _LOADS_ON)


def _write_fit_table(page: Page, report: Report) -> None:
    """Write many models on a machine: how each fits, then notes on the runtimes, then the other findings."""
    from . import fit_table

    rows = causes.rows(report)
    runtimes = causes.runtimes(report)
    fit_table.write(page, report)
    for runtime in runtimes:
        _write_runtime_summary(page, [result for row in rows for result in row.cells.get(runtime, [])])
    others = [item for item in _occurrences(page, rows) if not fit_table.is_in_table(item.finding)]
    write_grouped(page, others, files=[row.name for row in rows], runtimes=runtimes)
    _write_working_flags(page, [r for r in report.results if main_finding_code(r) != "out-of-memory"])
    ranges = {_upstream_ranges(row.results) for row in rows}
    if len(ranges) == 1:
        page.line(ranges.pop(), _LOADS_ON)


def _needs_fit_table(report: Report) -> bool:
    """Tell whether several models are to fit a machine. Of entries, only a size that was given asks that."""
    asking = [result for result in report.results if not (result.entry and _is_on_detected_memory(result))]
    return len(causes.rows(report)) > 1 and findings.is_about_fit(asking)


def _is_on_detected_memory(result: Result) -> bool:
    return bool(result.memory and result.memory.is_detected)


def _needs_entries_table(report: Report) -> bool:
    """Tell whether there are several entries, or models that were not all checked on the same runtimes."""
    rows = causes.rows(report)
    has_entries = any(result.entry for result in report.results)
    return len(rows) > 1 and (has_entries or len({tuple(row.cells) for row in rows}) > 1)


def _write_entries(page: Page, report: Report) -> None:
    """Write a launch file's entries: a row for each, then notes on the runtimes, then the findings."""
    rows = causes.rows(report)
    _write_entries_table(page, rows)
    for note in dict.fromkeys(note for result in report.results for note in _runtime_notes(result)):
        page.line(note, _RUNTIME)
    names = [row.name for row in rows]
    write_grouped(
        page, _occurrences(page, rows), files=names, runtimes=causes.runtimes(report), noun="entries"
    )
    _write_working_flags(page, report.results)


def _occurrences(page: Page, rows: Iterable[causes.Row]) -> Iterator[Occurrence]:
    for row in rows:
        for result in row.results:
            if result.is_set_aside and not page.verbose:
                continue
            for finding in findings.shown(page, result.findings):
                yield Occurrence(finding=finding, file=row.name, runtime=result.runtime_name)


def _write_runtime_summary(page: Page, results: Sequence[Result]) -> None:
    """Write the notes on the one runtime of `results`."""
    runtime = runtime_name(results[0].runtime)
    notes = _runtime_notes(results[0])
    if notes:
        page.line(f"{runtime}: {' '.join(notes)}", _RUNTIME, keep_whole=[runtime])


def _is_short_of_memory(result: Result) -> bool:
    return any(finding.code == "out-of-memory" for finding in result.findings)


def _fit(result: Result) -> str:
    if not result.memory or not result.memory.fits:
        return ""
    return f"fits: {findings.FITS_WORDS[result.memory.fits]}"


def _write_entries_table(page: Page, rows: Sequence[causes.Row]) -> None:
    """Write a row for each entry. If all have the same runtimes, each of those has a column."""
    runtimes = list(rows[0].cells)
    share_runtimes = all(list(row.cells) == runtimes for row in rows)
    middle = runtimes if share_runtimes else ["runtime", "verdict"]
    table = [[" ", "entry", "model", *middle, ""]]
    colours: list[str | None] = [None]
    for row in rows:
        tallies = [causes.tally(cell) for cell in row.cells.values()]
        if not share_runtimes:
            tallies = [", ".join(row.cells), ", ".join(tallies)]
        codes = dict.fromkeys(filter(None, map(main_finding_code, row.results)))
        verdict = causes.worst_verdict(row.results)
        table.append([page.mark(verdict), row.name, file_name(row.model), *tallies, ", ".join(codes)])
        colours.append(COLOURS[verdict])
    if not any(row.results[0].entry for row in rows):  # Models that -hf picks for different builds.
        table = [[mark, *rest] for mark, _entry, *rest in table]
    page.table(table, colours, name_column=table[0].index("model"))


def write_matrix(page: Page, report: Report) -> None:
    """Write results that may hold many sets of flags for each model and runtime."""
    if not report.results:
        return
    runtimes = causes.runtimes(report)
    rows = causes.rows(report)
    table = [[" ", "model", *runtimes]]
    colours: list[str | None] = [None]
    for row in rows:
        verdict = causes.worst_verdict(row.results)
        tallies = [causes.tally(row.cells.get(runtime, [])) for runtime in runtimes]
        table.append([page.mark(verdict), row.name, *tallies])
        colours.append(COLOURS[verdict])
    page.table(table, colours, name_column=1)

    for note in dict.fromkeys(note for result in report.results for note in result.runtime.notes):
        page.line(note, _RUNTIME)
    names = [row.name for row in rows]
    for cause in causes.causes(report):
        if findings.shown(page, [cause.finding]):
            write_finding(page, cause.finding, affects=cause.scope, names=names)
    findings.write_minor(page, report.results)
    loading = [result for result in report.results if result.loads]
    page.line(f"{len(loading):,} of {plural(len(report.results), 'cell')} will load.")
    write_footer(page, report)
