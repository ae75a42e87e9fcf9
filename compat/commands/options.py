"""Options and argument types that several commands share, and messages for arguments that are misplaced."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import InputError
from ..table.backends import BACKEND_TITLES
from ..util.files import default_database
from .console import FORMAT_KEY, VERBOSE_KEY

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from ..results import Report


# llama-server has these too.
_SHARED_OPTIONS = ("-h", "--help", "--mmproj", "--offline", "--verbose", "-hf", "--hf-repo")
_RUNTIME_NAME = r"b\d+|v\d+\.\d+\.\d+|latest|installed|all|(?:ollama|koboldcpp):.+"
_SEVERAL_FLAGS = r"\s*--?[a-zA-Z][\w-]*\s+\S"
_HINTS = {
    "-m": "Name the model without -m, as in `ggufcheck model.gguf`.",
    "--model": "Name the model without --model, as in `ggufcheck model.gguf`.",
    "--dry-run": "It belongs to `ggufcheck run`. Leave it out here, where nothing is started anyway.",
}

F = TypeVar("F", bound=Callable[..., Any])

# Keys of click's `Context.meta`, which a command shares with its parents.
_FLAGS = "ggufcheck.flags"

REPORT_FORMATS = ("markdown", "junit", "csv", "html", "github")
RUNTIME_HELP = (
    "A llama.cpp build (b9894), commit, release (v0.9.0) or --version line; NAME:VERSION (ollama:0.12.8); "
    "or the path of a program or source tree."
)


def refuse_misplaced(flags: Sequence[str], own_options: Collection[str]) -> None:
    """Raise InputError if the words after `--` hold an option of ours, or several flags as one word."""
    for previous, word in pairwise(["", *flags]):
        name, _, _ = word.partition("=")
        may_be_value = previous.startswith("-")
        if re.match(_SEVERAL_FLAGS, word) and not may_be_value:
            first_flag, *_ = word.split()
            message = f"{first_flag} and what follows it were given as one word."
            raise InputError("invalid-flags", message, 'Remove the quotes: write $FLAGS, not "$FLAGS".')
        if not word.strip() and not may_be_value:
            fix = 'If it comes from a shell variable, write $FLAGS, not "$FLAGS".'
            raise InputError("empty-argument", "A word after -- is empty.", fix)
        if previous == "-r" and re.fullmatch(_RUNTIME_NAME, word):  # Otherwise it is a reverse prompt.
            raise _after_separator("-r")
        if name in own_options and name not in (*_SHARED_OPTIONS, "-r"):
            raise _after_separator(name)


def refuse_runtime_flags(arguments: Sequence[str], own_options: Collection[str]) -> None:
    """Raise InputError if an argument before `--` is no option of ours, but a flag of the runtime."""
    from ..runtimes.questions import is_runtime_flag

    for argument in arguments:
        name, _, _ = argument.partition("=")
        if not name.startswith("-") or name in own_options:
            continue
        if name in _HINTS:
            raise InputError("invalid-flags", f"This command has no option {name}.", _HINTS[name])
        if is_runtime_flag(name):
            fix = f"Put the runtime's flags last, after `--`, as in `ggufcheck model.gguf -- {name} ...`."
            raise InputError("invalid-flags", f"{name} is a flag of llama-server, not of ggufcheck.", fix)


def _after_separator(option: str) -> InputError:
    message = f"{option} is an option of ggufcheck, but what follows `--` goes to the runtime."
    return InputError("invalid-flags", message, "Put it before `--`.")


class NotEmpty(click.types.StringParamType):
    """Text that may not be empty. An empty argument is nearly always a shell variable that was not set."""

    def __init__(self, *, is_path: bool = False) -> None:
        self._is_path = is_path
        if is_path:
            self.name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(value)
        if text.strip():
            return text
        raise InputError(
            "empty-argument",
            f"{_typed_name(param)} is empty.",
            fix="If it comes from a shell variable, check that the variable is set.",
        )

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        if self._is_path:
            return click.Path().shell_complete(ctx, param, incomplete)
        return []


TEXT = NotEmpty()
PATH = NotEmpty(is_path=True)


def _typed_name(parameter: click.Parameter | None) -> str:
    """Name a parameter as the help does: "The value of --db", "The argument REF"."""
    if parameter is None:
        return "An argument"
    if isinstance(parameter, click.Option):
        return f"The value of {max(parameter.opts, key=len)}"
    return f"The argument {parameter.human_readable_name.strip('[].')}"


class WithRuntimeFlags(click.Command):
    """A command that sets aside what follows `--`, which click would mix with the arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_FLAGS] = []
        if "--" in args:
            separator = args.index("--")
            ctx.meta[_FLAGS] = args[separator + 1 :]
            args = args[:separator]
        own_options = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        try:
            remaining = super().parse_args(ctx, list(args))
        except click.NoSuchOption:
            refuse_runtime_flags(args, own_options)
            raise
        if not ctx.resilient_parsing:
            refuse_misplaced(ctx.meta[_FLAGS], own_options)
        return remaining

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- RUNTIME FLAGS]"]


def runtime_flags() -> list[str]:
    """Return what followed `--` in a `WithRuntimeFlags` command."""
    return list(click.get_current_context().meta[_FLAGS])


def formats(*others: str) -> Callable[[F], F]:
    """Add --json, and --format with text, JSON and `others`. Read the choice with `console.chosen_format`."""
    names = ["text", "json", *others]
    # Both are eager, so that an error in another argument is already printed in the right format.
    format_option = click.option(
        "--format",
        type=click.Choice(names),
        metavar="FORMAT",
        help=f"The output format: {', '.join(names)}.",
        is_eager=True,
        expose_value=False,
        callback=_remember_format,
    )
    json_option = click.option(
        "--json",
        is_flag=True,
        help="Short for --format json.",
        is_eager=True,
        expose_value=False,
        callback=_remember_json,
    )

    def decorate(command: F) -> F:
        return json_option(format_option(command))

    return decorate


def _remember_format(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name:
        context.meta[FORMAT_KEY] = name


def _remember_json(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        context.meta[FORMAT_KEY] = "json"


def _start_logging(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if not asked or context.resilient_parsing or context.meta.get(VERBOSE_KEY):
        return
    from .verbose import log_to_stderr

    context.meta[VERBOSE_KEY] = True
    context.find_root().with_resource(log_to_stderr())


def parse_database(given: str) -> Path | str:
    """Return the path of an SQLite file, or a PostgreSQL URL as it is."""
    if re.match(r"postgres(?:ql)?(?:\+\w+)?://", given):
        return given
    if re.match(r"\w{2,}[\w+]*://", given):
        raise InputError(
            "database", "A database must be a file's path or a postgresql:// URL.", fix="Check the address."
        )
    return Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)


def any_database(given: str | None) -> Path | str:
    """Return the database to use: that of --db, else that of $GGUFCHECK_DB, else the default one."""
    name = given or os.environ.get("GGUFCHECK_DB")
    if name:
        return parse_database(name)
    return default_database()


def sqlite(given: str | None) -> Path:
    """Return `any_database`, for a command that cannot work on PostgreSQL."""
    database = any_database(given)
    if not isinstance(database, Path):
        raise InputError(
            "database",
            "Only `query` and `db merge` take a PostgreSQL URL.",
            fix="Work on a file, and use `ggufcheck db merge` in either direction.",
        )
    return database


def without_unrelated(report: "Report") -> "Report":
    """Turn the errors about files that start no model into warnings."""
    from dataclasses import replace

    unrelated = [error for error in report.errors if error.code == "no-model"]
    return replace(
        report,
        errors=tuple(error for error in report.errors if error not in unrelated),
        warnings=(*report.warnings, *(f"{error.ref}: skipped. {error.message}" for error in unrelated)),
    )


def complete_runtime(context: click.Context, _: click.Parameter, start: str) -> "list[CompletionItem]":
    """Offer a shell the runtime names, or the files, that begin with `start`."""
    from click.shell_completion import CompletionItem

    from ..runtimes.questions import runtime_names

    if start.startswith((".", "/", "~")):
        return [CompletionItem(start, type="file")]
    return [CompletionItem(name) for name in runtime_names(start) if name.startswith(start)]


runtime = partial(click.option, metavar="RUNTIME", type=TEXT, shell_complete=complete_runtime)
db = click.option("--db", type=PATH, help="The database. Default: $GGUFCHECK_DB, or one in your data folder.")
offline = click.option("--offline", is_flag=True, help="Do not use the network; use the database instead.")
exact = click.option(
    "--exact/--no-exact",
    default=True,
    help="With --no-exact, a repo's files share one reading of the vocabulary, which may miss a fault.",
)
ram = click.option("--ram", metavar="SIZE", type=TEXT, help="System memory to fit into: 64G, or auto.")
vram = click.option(
    "--vram", metavar="SIZE,...", type=TEXT, help="Free memory of each GPU: 24G, 11785MiB, 4x12G, or auto."
)
unified = click.option(
    "--unified", metavar="SIZE", type=TEXT, help="Memory that CPU and GPU share, as on a Mac: 32G, or auto."
)
backend = click.option(
    "--backend",
    metavar="NAME",
    type=TEXT,
    help=f"The build's back end: {', '.join(BACKEND_TITLES)}. Default: what a program or an image tells.",
)
ignore = click.option(
    "--ignore", metavar="ID", type=TEXT, multiple=True, help="Leave out an advisory; may be repeated."
)
no_models = click.option(
    "--no-models", is_flag=True, help="Judge launch files, their flags and variables; read no model."
)
maps = click.option(
    "--map",
    "maps",
    metavar="FROM=TO",
    multiple=True,
    type=TEXT,
    help="Read a launch file's paths under FROM from TO, a folder or hf:OWNER/REPO. May be repeated.",
)
skip_unrelated = click.option(
    "--skip-unrelated", is_flag=True, help="Only warn of a file that starts no model, as a hook needs."
)
request = click.option(
    "--request",
    "requests",
    metavar="KIND_OR_FILE",
    multiple=True,
    type=PATH,
    help="What it must serve: tools, json-schema, images, embeddings, agent and other kinds, or a JSON file "
    "with a client's request. May be repeated.",
)
verbose = click.option(
    "--verbose",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_start_logging,
    help="Show every note and caveat. Log requests, cache use and programs run, on stderr.",
)
