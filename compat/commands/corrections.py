"""The options --diff and --write of `check`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import click

from ..checking.correct import correct
from ..report import verdicts
from ..report.terminal import safe
from ..results import Report
from ..util.formatting import shown_path
from . import console, options


def run(
    refs: Sequence[str],
    check: Callable[[], Report],
    *,
    diff: bool,
    write: bool,
    strict: bool,
    skip_unrelated: bool,
) -> None:
    """Correct the launch files among `refs`, which `check` checks."""
    if diff and write:
        raise click.UsageError("Give --diff or --write, not both.")

    def check_files() -> Report:
        report = check()
        return options.without_unrelated(report) if skip_unrelated else report

    if diff:
        _show_diff(refs, check_files, strict=strict)
    else:
        _write(refs, check_files, strict=strict)


def _show_diff(refs: Sequence[str], check: Callable[[], Report], *, strict: bool) -> None:
    """Print the corrections, and exit with the status of the files as they are."""
    if console.chosen_format() != "text":
        raise click.UsageError("--diff prints a unified diff, and takes no other format.")
    report, _, diff, left = correct(refs, check)
    if sys.stdout.isatty():
        diff = "\n".join(map(safe, diff.splitlines()))
    console.document(diff.removesuffix("\n"))
    console.finish(replace(report, warnings=(*report.warnings, *left)), strict)


def _write(refs: Sequence[str], check: Callable[[], Report], *, strict: bool) -> None:
    """Make the corrections, and show a new check. The status is 0 unless an entry fails, or is an error."""
    report, drafts, _, left = correct(refs, check)
    for draft in drafts:
        draft.write()
        click.echo(f"Corrected {safe(shown_path(draft.path))}.", sys.stderr)
    if drafts:
        report = check()
    results = [comparison.after for comparison in report.comparisons or ()]
    if results:  # The files are for the new runtime now, whatever the old one makes of them.
        report = replace(report, results=tuple(results), comparisons=None)
    console.show(report, verdicts.write, strict)
    console.print_problems((*report.warnings, *left), report.errors)
    status = report.exit_code(strict)
    click.get_current_context().exit(0 if status == 3 else status)
