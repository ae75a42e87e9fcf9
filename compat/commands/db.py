"""The `db` command."""

import click

from ..report import document
from ..util.formatting import plural
from . import console, options


@click.group()
@options.verbose
def db() -> None:
    """Merge databases, or remove models from one.

    \b
      ggufcheck db merge laptop.db server.db --into team.db
    """


@db.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--into",
    "target",
    required=True,
    metavar="TARGET",
    type=options.PATH,
    help="Created if it does not exist.",
)
@options.formats()
@options.verbose
def merge(sources: tuple[str, ...], target: str) -> None:
    """Combine databases without duplicates. Each is a file or a PostgreSQL URL.

    \b
      ggufcheck db merge node*.db --into postgresql://bench@db/models
    """
    from ..api import db as db_api  # not for --help, since it brings SQLAlchemy

    with console.progress("Merging", in_bytes=False) as progress:
        added, replaced = db_api.merge(
            [*map(options.parse_database, sources)], options.parse_database(target), progress
        )
    for ref, earlier in replaced:
        console.warn(f"Two different models are stored as {ref}. The earlier is now its revision {earlier}.")
    if options.wants_json():
        console.document(document.dumps({"added": added, "replaced": [item._asdict() for item in replaced]}))
        return
    models = plural(added["models"], "model")
    checks = plural(added["checks"], "check")
    if added["runs"]:
        click.echo(f"Added {models}, {checks} and {plural(added['runs'], 'run')}.")
    else:
        click.echo(f"Added {models} and {checks}.")


@db.command()
@click.argument("refs", metavar="REF...", nargs=-1, required=True, type=options.PATH)
@options.db
@options.verbose
def forget(refs: tuple[str, ...], db: str | None) -> None:
    """Remove a model, or all models in a folder or repo, with their revisions, checks and runs.

    \b
      ggufcheck db forget ~/models/old hf:OWNER/REPO
    """
    from ..api import db as db_api

    click.echo(f"Removed {plural(db_api.forget(options.sqlite(db), refs), 'model')}.")
