"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
WANTS_JSON = "ggufcheck.json"


def _note_json(context: click.Context, _: click.Parameter, value: object) -> None:
    if value in (True, "json"):
        context.meta[WANTS_JSON] = True


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(WANTS_JSON))


def output(command: F) -> F:
    """--json and --format; `wants_json` tells which was chosen."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _note_json}
    command = click.option("--format", type=click.Choice(["text", "json"]), help="How to print.", **shared)(
        command
    )
    return click.option("--json", is_flag=True, help="Short for --format json.", **shared)(command)


def reading(command: F) -> F:
    database = "The database. Default: $GGUFCHECK_DB, or one in your data folder."
    command = click.option("--db", type=click.Path(path_type=Path, readable=False), help=database)(command)
    command = click.option("--offline", is_flag=True, help="Make no network request.")(command)
    return click.argument("refs", metavar="REF...", nargs=-1, required=True)(command)
