"""Where output goes: results to stdout; progress, warnings and errors to stderr."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from ..model import InputError, Report
from ..report.terminal import Page, safe

_PATIENCE = 0.4  # seconds of work before a progress bar is worth its import


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else None


@contextmanager
def page() -> Iterator[Page]:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    written = Page(width, unicode="utf" in (sys.stdout.encoding or "").lower())
    yield written
    if written.lines:
        click.echo(str(written), color=_colour())


def complain(error: InputError) -> None:
    parts = (f"{error.ref}:" if error.ref else None, error.message, error.fix)
    _to_stderr("error", "red", " ".join(filter(None, parts)))


def trouble(report: Report) -> None:
    for warning in report.warnings:
        _to_stderr("warning", "yellow", warning)
    for error in report.errors:
        complain(error)


def _to_stderr(label: str, colour: str, text: str) -> None:
    click.echo(f"{click.style(f'{label}:', fg=colour, bold=True)} {safe(text)}", err=True, color=_colour())


@contextmanager
def progress(label: str, in_bytes: bool = True) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on a terminal, once the work has taken long enough to notice."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: Any = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < _PATIENCE:
                return
            bar = stack.enter_context(_bar(in_bytes))
            bar.add_task(label)
        bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def _bar(in_bytes: bool) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress

    count = DownloadColumn(binary_units=True) if in_bytes else MofNCompleteColumn()
    return Progress("{task.description}", BarColumn(), count, console=Console(stderr=True), transient=True)
