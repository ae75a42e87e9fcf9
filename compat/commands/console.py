"""Where output goes: results to stdout, in the format asked for; progress, warnings and errors to stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TextIO

import click

from ..errors import InputError
from ..util.secrets import masked

if TYPE_CHECKING:
    import rich.progress

    from ..report.terminal import Page
    from ..results import Report
    from ..util.concurrency import Progress


FORMAT_KEY = "ggufcheck.format"
"""Where click's `Context.meta` holds the output format."""
VERBOSE_KEY = "ggufcheck.verbose"
"""Where it holds whether --verbose was given."""
_SECONDS_BEFORE_BAR = 0.4  # quicker work is not worth the import of a progress bar
_DEFAULT_COLUMNS = 80


def _colour() -> bool | None:
    """Return False to turn colours off, or None to let click use them on a terminal."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return None


def _terminal_width(stream: TextIO) -> int | None:
    """Return the number of columns, or None if `stream` is not a terminal."""
    if not stream.isatty():
        return None
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal():
        return int(columns) or _DEFAULT_COLUMNS
    try:
        return os.get_terminal_size(stream.fileno()).columns or _DEFAULT_COLUMNS
    except OSError:  # Windows' NUL claims to be a terminal
        return None


@contextmanager
def page(err: bool = False) -> "Iterator[Page]":
    """Give a page to write on, and print it at the end: on stdout, or with `err` on stderr."""
    from ..report.terminal import Page

    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or ""
    context = click.get_current_context(silent=True)
    written = Page(
        terminal_width=_terminal_width(stream),
        unicode="utf" in encoding.lower(),
        verbose=bool(context and context.meta.get(VERBOSE_KEY)),
    )
    yield written
    if written.lines:
        click.echo(str(written), stream, color=_colour())


def document(text: str) -> None:
    """Print output that is meant for another program: in UTF-8, whatever the console's encoding."""
    if text:
        click.echo(text.encode(), nl=False)  # adding the newline would copy a document of any size
        click.echo(b"")


def print_error(error: InputError) -> None:
    """Print an error on one line of stderr."""
    _print_labelled("error:", "red", str(error))


def warn(text: str) -> None:
    """Print a warning on one line of stderr."""
    _print_labelled("warning:", "yellow", text)


def print_log(text: str) -> None:
    """Print one line of the log on stderr."""
    from ..report.terminal import safe

    click.echo(click.style(safe(text), dim=True), sys.stderr, color=_colour())


def print_problems(warnings: Iterable[str], errors: Iterable[InputError] = ()) -> None:
    """Print warnings, then errors."""
    for warning in warnings:
        warn(warning)
    for error in errors:
        print_error(error)


def _print_labelled(label: str, colour: str, text: str) -> None:
    from ..report.terminal import safe

    styled_label = click.style(label, fg=colour, bold=True)
    click.echo(f"{styled_label} {safe(masked(text))}", sys.stderr, color=_colour())


@contextmanager
def progress(label: str, in_bytes: bool = True) -> "Iterator[Progress | None]":
    """Give a callback that draws a bar on a terminal, once the work has taken long enough to notice."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: rich.progress.Progress | None = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < _SECONDS_BEFORE_BAR:
                return
            bar = stack.enter_context(_new_bar(label, in_bytes))
        for task in bar.task_ids:
            bar.update(task, completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def _new_bar(label: str, in_bytes: bool) -> "rich.progress.Progress":
    import rich.console
    import rich.progress

    count: rich.progress.ProgressColumn = rich.progress.MofNCompleteColumn()
    if in_bytes:
        count = rich.progress.DownloadColumn(binary_units=True)
    stderr = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        "{task.description}", rich.progress.BarColumn(), count, console=stderr, transient=True
    )
    bar.add_task(label)
    return bar


def chosen_format() -> str:
    """Return the output format that was asked for."""
    return str(click.get_current_context().meta.get(FORMAT_KEY, "text"))


def wants_json() -> bool:
    """Tell whether the output should be JSON."""
    return chosen_format() == "json"


def show(report: "Report", as_text: "Callable[[Page, Report], None]", strict: bool = False) -> None:
    """Print `report` on stdout. `as_text` writes the text format, which differs between commands."""
    format_name = chosen_format()
    if format_name == "text":
        with page() as written:
            as_text(written, report)
    else:
        document(_render(report, format_name, strict))


def finish(report: "Report", strict: bool = False) -> None:
    """Print the report's warnings and errors, and exit with its status."""
    print_problems(report.warnings, report.errors)
    click.get_current_context().exit(report.exit_code(strict))


def _render(report: "Report", format_name: str, strict: bool) -> str:
    if format_name == "json":
        from ..report import document

        if report.axes is None:
            return document.of_check(report)
        return document.of_sweep(report)
    if report.comparisons and format_name in ("junit", "github"):  # They fail only for what the upgrade does.
        from ..report import upgrade

        report = upgrade.with_reasons_only(report)
    if format_name == "junit":
        from ..report import ci

        return ci.as_junit(report, strict)
    if format_name == "github":
        from ..report import ci

        return ci.as_annotations(report, strict)
    if format_name == "html":
        from ..report import html

        return html.of_report(report)
    if format_name == "csv":
        from ..report import rows

        if report.comparisons:
            return rows.of_upgrade(report)
        return rows.of_report(report)
    from ..report import markdown

    if report.comparisons:
        return markdown.of_upgrade(report)
    return markdown.of_report(report)
