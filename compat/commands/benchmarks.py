"""What `sweep --run` and `run --skip-failing` print while they run their cells, and afterwards."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from ..report import speeds
from ..report.terminal import safe
from ..run.check import CheckedCommand
from ..run.good_cells import GoodCells, require_bench
from ..run.sweep import SweepRun
from ..util.formatting import command_line, plural
from ..util.secrets import masked
from . import console


def run_plan(sweep: SweepRun, *, resume: bool, strict: bool) -> NoReturn:
    """Run a checked plan, and print its speeds. After Ctrl-C too, it prints those that it has."""
    console.print_problems(sweep.report.warnings, sweep.report.errors)
    if resume and not sweep.is_resumed:
        console.warn("The database has no run of this plan to resume, so it starts from the beginning.")
    try:
        _run_waiting(sweep)
    except KeyboardInterrupt:
        _say("\nStopped. To go on, add --resume.")
        raise
    finally:
        console.print_problems(sweep.save())
        _show(sweep, strict)
    click.get_current_context().exit(sweep.outcomes.exit_code())


def _run_waiting(sweep: SweepRun) -> None:
    names = speeds.cell_names(sweep.report)
    waiting = sweep.waiting()
    _say(f"Running {len(waiting):,} of {plural(len(names), 'cell')}.")
    warned: list[str] = []
    for number, index in enumerate(waiting, start=1):
        click.echo(safe(f"[{number}/{len(waiting)}] {names[index]}: "), nl=False, err=True)
        run = sweep.run(index)
        warnings = sweep.save()
        _say(speeds.in_brief(run))
        console.print_problems(warning for warning in warnings if warning not in warned)
        warned = warnings


def _show(sweep: SweepRun, strict: bool) -> None:
    format_name = console.chosen_format()
    if format_name == "text":
        with console.page() as page:
            speeds.write(page, sweep.outcomes)
    else:
        console.document(speeds.as_document(sweep.outcomes, format_name, strict))


def require_cells(command: Sequence[str], *, force: bool) -> None:
    """Raise an error unless --skip-failing suits the command and the other options."""
    if force:
        raise click.UsageError("--skip-failing does not go with --force.")
    require_bench(command)


def run_good_cells(
    command: Sequence[str], runtime: str | None, checked: CheckedCommand, database: Path, *, strict: bool
) -> None:
    """Run the cells that are not expected to fail, and exit with the status of the first that does fail.

    If all cells or none are to be skipped, it does nothing and returns.
    """
    cells = GoodCells(command, runtime, checked, database, strict=strict)
    if not cells.skipped or not cells.commands:
        return
    console.print_problems(checked.report.warnings, checked.report.errors)
    _say(f"Skipping {cells.skipped:,} of {plural(cells.skipped + len(cells.commands), 'cell')}.")
    status = 0
    try:
        for index, words in enumerate(cells.commands):
            _say(safe(f"[{index + 1}/{len(cells.commands)}] {command_line(masked(words))}"))
            run, output = cells.run(index)
            click.echo(output.encode(), nl=False)
            status = status or run.observation.exit_status or 0
    finally:
        output, warnings = cells.finish()
        click.echo(output, nl=False)
        console.print_problems(warnings)
    click.get_current_context().exit(status)


def _say(text: str) -> None:
    click.echo(text, err=True)
