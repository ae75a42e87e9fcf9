"""The `ggufcheck` command: it finds the subcommand, and turns errors into exit codes."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import dropwhile
from typing import Any

import click

from .. import __version__
from ..errors import InputError, refuse_undecodable
from ..util import process
from ..util.formatting import closest_match
from ..util.secrets import masked
from . import console, options

_COMMANDS = {
    **dict.fromkeys(("check", "inspect", "convertible"), "checks"),
    "runtimes": "runtimes",
    **dict.fromkeys(("scan", "models", "query", "db"), "database"),
    "run": "run",
    **dict.fromkeys(("sweep", "diagnose", "explain"), "checks"),
}
"""The module of each subcommand, in the order of the help. A subcommand imports its job only when it runs."""
_COULD_NOT_CHECK = 2
_SWITCH_SECONDS = 0.0005  # threads that wait on the network or the disk need the interpreter only for moments


class _Root(click.Group):
    """Loads subcommands on demand, and runs `check` when none is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f".{_COMMANDS[cmd_name]}", __package__), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = _first_word(args)
        with _without_traceback(ctx):
            if first != "run":  # whose command gets its arguments as they are
                for argument in args:
                    refuse_undecodable(argument.split("=", 1)[-1] if argument.startswith("--") else argument)
            if first is None or first in (*_COMMANDS, *ctx.help_option_names, "--version"):
                return super().parse_args(ctx, args)
            if not ctx.resilient_parsing:
                _refuse_mistyped_command(first)
            return super().parse_args(ctx, ["check", *args])

    def invoke(self, ctx: click.Context) -> Any:
        with _without_traceback(ctx):
            try:
                return super().invoke(ctx)
            except InputError as error:
                if console.wants_json():
                    from ..report import document

                    click.echo(document.dumps({"results": [], "errors": [document.error(error)]}))
                raise


def _first_word(args: Sequence[str]) -> str | None:
    """Return the argument that stands where a subcommand's name would."""
    return next(dropwhile("--verbose".__eq__, args), None)


def _refuse_mistyped_command(word: str) -> None:
    if not word.isalpha() or os.path.lexists(word):
        return
    suggestion = closest_match(word, _COMMANDS, likeness=0.7)
    if suggestion:
        raise InputError("not-found", "No such command or file.", fix=f"Did you mean {suggestion}?", ref=word)


@contextmanager
def _without_traceback(context: click.Context) -> Iterator[None]:
    """Print an error as one line and exit with 2. Click would exit with 1, which here means "fails"."""
    try:
        yield
        return
    except InputError as error:
        _print_if_possible(error)
    except KeyboardInterrupt as interruption:
        context.exit(process.interruption_status(interruption))
    except BrokenPipeError:
        pass
    except OSError as error:
        _print_if_possible(InputError("system", f"{error.strerror or error}.", ref=error.filename))
    except click.UsageError as error:
        message = error.format_message()
        if masked(message) != message:
            raise click.UsageError(masked(message), error.ctx) from None
        raise
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except Exception as error:
        if os.environ.get("GGUFCHECK_DEBUG"):
            raise
        fix = "Please report it; GGUFCHECK_DEBUG=1 shows where it happened."
        _print_if_possible(InputError("internal", f"ggufcheck itself failed: {error!r}.", fix))
    context.exit(_COULD_NOT_CHECK)


def _print_if_possible(error: InputError) -> None:
    with suppress(OSError):
        console.print_error(error)


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from ..table.current import current_table

        timeline = current_table().timeline
        table = f"newest build b{timeline.newest}; every build to b{timeline.history_end}, {timeline.date}"
        click.echo(f"ggufcheck {__version__} (table: {table})")
        context.exit()


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version, and the newest llama.cpp build that it knows.",
)
@options.verbose
def cli() -> None:
    """Tell whether a GGUF model will load and behave on a llama.cpp build, from its header alone.

    A build is named as in llama.cpp's releases, such as b9894. Without a command, `check` is run.

    \b
      ggufcheck hf:OWNER/REPO --runtime b9894
      ggufcheck model.gguf --runtime "$(llama-server --version 2>&1)"
    """


def run_and_exit() -> None:
    """Run the command line and end the process."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    process.prepare_streams()
    process.unwind_on_termination()
    starts_a_command = _first_word(sys.argv[1:]) == "run"  # whose arguments must arrive as they were typed
    try:
        cli(prog_name="ggufcheck", windows_expand_args=not starts_a_command)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            process.exit_now(ending.code)
        process.exit_now(_COULD_NOT_CHECK)
