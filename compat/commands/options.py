"""Options and argument types that several commands share."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..model import InputError
from ..model.backends import BACKEND_TITLES
from ..util.paths import default_database
from . import near_misses

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])

# Keys of click's `Context.meta`, which a command shares with its parents.
_FORMAT = "ggufcheck.format"
_FLAGS = "ggufcheck.flags"
_VERBOSE = "ggufcheck.verbose"

REPORT_FORMATS = ("markdown", "junit", "csv", "html", "github")
RUNTIME_HELP = (
    "A llama.cpp build (b9894), commit, release (v0.9.0) or --version line; NAME:VERSION (ollama:0.12.8); "
    "or the path of a program or source tree."
)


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
            near_misses.refuse_runtime_flags(args, own_options)
            raise
        if not ctx.resilient_parsing:
            near_misses.refuse_misplaced(ctx.meta[_FLAGS], own_options)
        return remaining

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- RUNTIME FLAGS]"]


def runtime_flags() -> list[str]:
    """Return what followed `--` in a `WithRuntimeFlags` command."""
    return list(click.get_current_context().meta[_FLAGS])


def chosen_format() -> str:
    """Return the output format that was asked for."""
    return str(click.get_current_context().meta.get(_FORMAT, "text"))


def wants_json() -> bool:
    """Tell whether the output should be JSON."""
    return chosen_format() == "json"


def formats(*others: str) -> Callable[[F], F]:
    """Add --json, and --format with text, JSON and `others`. Read the choice with `chosen_format`."""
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
        context.meta[_FORMAT] = name


def _remember_json(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        context.meta[_FORMAT] = "json"


def _start_logging(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if not asked or context.resilient_parsing or context.meta.get(_VERBOSE):
        return
    from .verbose import log_to_stderr

    context.meta[_VERBOSE] = True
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


def complete_runtime(context: click.Context, _: click.Parameter, start: str) -> "list[CompletionItem]":
    """Offer a shell the runtime names, or the files, that begin with `start`."""
    from click.shell_completion import CompletionItem

    from ..api.runtimes import runtime_names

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
verbose = click.option(
    "--verbose",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_start_logging,
    help="Log requests, cache use and programs run, on stderr.",
)
