"""The `run` command."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import click

from ..errors import InputError
from ..report.terminal import Page
from ..util import process
from . import console, options

if TYPE_CHECKING:
    from ..results import Report
    from ..run.record import RunRecorder

_WILL_FAIL = 1


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@options.runtime("-r", "--runtime", help=f"{options.RUNTIME_HELP} Default: the command's own program.")
@options.request
@options.ram
@options.vram
@options.unified
@options.backend
@options.ignore
@click.option("--strict", is_flag=True, help="Also stop on warnings, and when the verdict is unknown.")
@click.option("--dry-run", is_flag=True, help="Print the result as `check` does, and start nothing.")
@click.option("--force", is_flag=True, help="Start the command whatever the check says.")
@click.option("--record", is_flag=True, help="Stay as the command's parent, and store its outcome.")
@click.option(
    "--skip-failing", is_flag=True, help="Run only the cells of llama-bench that do not fail, and record all."
)
@options.offline
@options.db
@options.formats(*options.REPORT_FORMATS)
@options.verbose
@click.pass_context
def run(
    context: click.Context,
    command: tuple[str, ...],
    runtime: str | None,
    requests: tuple[str, ...],
    ram: str | None,
    vram: str | None,
    unified: str | None,
    backend: str | None,
    ignore: tuple[str, ...],
    strict: bool,
    dry_run: bool,
    force: bool,
    record: bool,
    skip_failing: bool,
    offline: bool,
    db: str | None,
) -> None:
    """Check a command's model, then run the command.

    COMMAND is llama-server, llama-cli, llama-bench, another llama.cpp program, koboldcpp, `ollama run`, or
    `docker run` with one of those. If the model will not load, the command is not started: the reason is on
    stderr, and the exit status is 1.

    \b
      ggufcheck run -- llama-server -hf OWNER/REPO:Q4_K_M -c 32768
      ggufcheck run --record -- llama-server -m model.gguf
      ggufcheck run --vram auto -- llama-bench -m a.gguf,b.gguf -ngl 99
    """
    from ..run import check

    _require_program(command[0], dry_run=dry_run, has_runtime=bool(runtime))
    if check.loads_nothing(command) and not dry_run:
        process.replace_with(command)
    if skip_failing:
        from . import benchmarks

        benchmarks.require_cells(command, force=force)
    database = options.sqlite(db)
    with console.progress("Reading headers") as progress:
        checked = check.check_command(
            command,
            runtime,
            requests=requests,
            ram=ram,
            vram=vram,
            unified=unified,
            backend=backend,
            ignore=ignore,
            database=database,
            offline=offline,
            progress=progress,
        )
    report = checked.report
    status = report.exit_code(strict)
    will_fail = check.will_fail(report)
    if will_fail:
        status = _WILL_FAIL
    if dry_run:
        console.show(report, _write, strict)
        console.print_problems(report.warnings, report.errors)
        context.exit(status)

    if report.verdict != "ok":
        with console.page(err=True) as page:
            _write(page, report)
    if skip_failing:
        benchmarks.run_good_cells(command, runtime, checked, database, strict=strict)
    recorder = None
    if record or skip_failing:
        from ..run import record as run_record  # only now, since it brings all that diagnoses a log

        recorder = run_record.RunRecorder(command, runtime, checked, database)
    is_refused = will_fail or (strict and status != 0)
    if is_refused and not force:
        console.print_problems(report.warnings, report.errors)
        if recorder:
            console.print_problems(recorder.skip())
        click.echo("The command was not started.", err=True)
        context.exit(status)

    # A check that could not be finished must not keep a good command from starting.
    console.print_problems((*report.warnings, *map(str, report.errors)))
    if is_refused:
        console.warn("Starting the command anyway, because of --force.")
    elif status == _WILL_FAIL:
        console.warn("Some of its models will not load. Starting the command anyway.")
    elif status != 0 and not report.errors and all(result.starts for result in report.results):
        console.warn("It is not known whether it will serve your requests. Starting the command anyway.")
    elif status != 0:
        console.warn("It is not known whether the model will load. Starting the command anyway.")
    if recorder:
        _run_recorded(command, recorder)
    process.replace_with(command)


def _run_recorded(command: Sequence[str], recorder: "RunRecorder") -> NoReturn:
    from ..run.supervisor import Child

    child = Child(command, recorder.add_output)
    ending = child.wait()
    with suppress(OSError):  # nobody may be reading stderr any more
        try:
            console.print_problems(recorder.finish(ending))
        except Exception as error:  # a bug of ours must not change the command's exit status
            console.warn(f"The outcome was not recorded: ggufcheck itself failed: {error!r}.")
    child.exit_alike()


def _require_program(program: str, *, dry_run: bool, has_runtime: bool) -> None:
    """Raise InputError unless the command starts with a program that is there, or need not be."""
    from ..launch import parse

    if program.startswith("-"):
        fix = f"Write `ggufcheck run -- llama-server {program} ...`."
        raise InputError("not-found", "The command must start with its program.", fix, ref=program)
    if shutil.which(program):
        return
    if re.search(r"\s-", program):
        fix = 'Remove the quotes: write $COMMAND, not "$COMMAND".'
        raise InputError("not-found", "The whole command was given as one word.", fix)
    if dry_run and (has_runtime or parse.is_container_engine(program)):
        return
    fix = "Check the path."
    if dry_run:
        fix = "Check the path, or name a build with -r, which needs no program."
    raise InputError("not-found", "There is no such program, or it cannot be run.", fix, ref=program)


def _write(page: Page, report: "Report") -> None:
    from ..report import verdicts

    has_entries = any(result.entry for result in report.results)
    if len(report.results) > len(report.models) and not has_entries:  # llama-bench, with lists of values
        verdicts.write_matrix(page, report)
    else:
        verdicts.write(page, report)
