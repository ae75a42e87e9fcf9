"""The commands of the database: `scan`, `models`, `query` and `db`."""

import sys
from typing import TYPE_CHECKING

import click

from ..util.concurrency import MAX_WORKERS
from ..util.formatting import format_size, plural
from . import console, options

if TYPE_CHECKING:
    from ..database.scan import Scan


@click.command()
@click.argument("refs", metavar="[REF]...", nargs=-1, type=options.PATH)
@click.option(
    "--search",
    metavar="TEXT",
    type=options.TEXT,
    help="Scan the hub's repos whose name contains TEXT, the most downloaded first.",
)
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="At most N repos of a search, or of each owner."
)
@click.option(
    "--local",
    is_flag=True,
    help="Scan what Hugging Face's tools, llama.cpp, Ollama and LM Studio have downloaded.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 64),
    default=MAX_WORKERS,
    metavar="N",
    help=f"How many files to read at once. Default: {MAX_WORKERS}.",
)
@options.exact
@options.offline
@options.db
@options.formats()
@options.verbose
@click.pass_context
def scan(
    context: click.Context,
    refs: tuple[str, ...],
    search: str | None,
    limit: int | None,
    local: bool,
    jobs: int,
    exact: bool,
    offline: bool,
    db: str | None,
) -> None:
    """Read many models into the database.

    Run it again to resume, or to notice changes.

    REF is what `check` takes, or a plan, or hf:OWNER, or a text file with one on each line (- for stdin).

    \b
      ggufcheck scan --local ~/models
      ggufcheck scan hf:OWNER --search qwen --limit 20
    """
    from ..database import scan as scan_api

    if not (refs or search or local):
        if sys.stdin.isatty():
            raise click.UsageError("Name what to scan, or give --search or --local.")
        refs = ("-",)
    with console.progress("Scanning", in_bytes=False) as progress:
        done = scan_api.scan(
            refs,
            options.sqlite(db),
            search=search,
            limit=limit,
            local=local,
            offline=offline,
            exact=exact,
            max_workers=jobs,
            progress=progress,
        )
    _show(done)
    console.print_problems(done.warnings, done.errors)
    if done.errors:
        context.exit(2)


def _show(done: "Scan") -> None:
    from ..report import document

    if console.wants_json():
        replaced = [{"ref": ref, "earlier": earlier} for ref, earlier in done.replaced]
        console.document(
            document.dumps(vars(done) | {"replaced": replaced, "errors": [*map(document.error, done.errors)]})
        )
        return
    with console.page() as page:
        for ref, earlier in done.replaced:
            page.line(f"{ref}; its earlier revision is {earlier}", "changed: ", "yellow", wrap=False)
        for ref in done.retired:
            page.line(ref, "gone: ", "yellow", wrap=False)
        page.line(_summary(done))


def _summary(done: "Scan") -> str:
    files = plural(done.read + done.unchanged, "file")
    sentences = [f"{files}: {done.read:,} new or changed, {done.unchanged:,} unchanged."]
    if done.errors:
        sentences.append(f"{len(done.errors):,} could not be read.")
    sentences.append(f"Read {format_size(done.bytes_read)}.")
    return " ".join(sentences)


@click.command(cls=options.WithRuntimeFlags)
@click.argument("text", required=False)
@click.option("--name", metavar="TEXT", help="The same as TEXT.")
@click.option(
    "--architecture",
    "--arch",
    "architectures",
    multiple=True,
    metavar="NAME",
    type=options.TEXT,
    help="Such as qwen3; may be repeated.",
)
@click.option(
    "--quant",
    "quants",
    multiple=True,
    metavar="NAME",
    type=options.TEXT,
    help="As declared, such as Q4_K_M; may be repeated.",
)
@click.option(
    "--mtp/--no-mtp", default=None, help="Only models with, or without, multi-token prediction layers."
)
@click.option(
    "--min-size", metavar="SIZE", type=options.TEXT, help="The smallest total size of a model's files."
)
@click.option("--max-size", metavar="SIZE", type=options.TEXT, help="The largest total size, such as 24GiB.")
@options.runtime("--loads-on", multiple=True, help="Only models that load on this runtime; may be repeated.")
@options.runtime("--fails-on", multiple=True, help="Only models that fail on this runtime; may be repeated.")
@options.request
@options.ram
@options.vram
@options.unified
@click.option("--all", "everything", is_flag=True, help="Also list projectors, drafts and earlier revisions.")
@click.option("--offline", is_flag=True, hidden=True, expose_value=False)  # it always is
@options.db
@options.formats("csv")
@options.verbose
def models(
    text: str | None,
    name: str | None,
    architectures: tuple[str, ...],
    quants: tuple[str, ...],
    mtp: bool | None,
    min_size: str | None,
    max_size: str | None,
    loads_on: tuple[str, ...],
    fails_on: tuple[str, ...],
    requests: tuple[str, ...],
    ram: str | None,
    vram: str | None,
    unified: str | None,
    everything: bool,
    db: str | None,
) -> None:
    """Search the database. It never uses the network.

    TEXT is a part of a model's ref or name.
    With --ram, --vram or --unified, only models that fit with the flags after --.
    With --request, only models that serve it in full.
    With both --loads-on and --fails-on, it tells why each model fails.

    \b
      ggufcheck models --loads-on b8606 --fails-on b9894
      ggufcheck models --mtp --loads-on b9894 --max-size 24GiB
      ggufcheck models --request tools --loads-on b9222
      ggufcheck models qwen --vram 24G -- --ctx-size 32768
    """
    from ..database import search
    from ..report import document, rows

    filters = search.Filters(
        architectures, quants, text or name, mtp, _size(min_size), _size(max_size), everything
    )
    with console.progress("Checking", in_bytes=False) as progress:
        found, warnings, failures = search.find_models(
            options.sqlite(db),
            filters,
            loads_on,
            fails_on,
            flags=options.runtime_flags(),
            requests=requests,
            ram=ram,
            vram=vram,
            unified=unified,
            progress=progress,
        )
    if console.wants_json():
        console.document(document.of_models(found, warnings, failures))
    elif console.chosen_format() == "csv":
        console.document(rows.of_models(search.COLUMNS, found, failures))
    else:
        with console.page() as page:
            rows.models(page, found, failures)
    console.print_problems(warnings)


def _size(given: str | None) -> int | None:
    from ..memory import machine

    if given is None:
        return None
    return machine.parse_size(given)


@click.command(context_settings={"ignore_unknown_options": True})  # SQL may start with a -- comment
@click.argument("sql", type=options.TEXT)
@options.db
@options.formats("csv")
@options.verbose
def query(sql: str, db: str | None) -> None:
    """Run a read-only SQL query on the database.

    The views are models, tensors, tensor_types, metadata, checks, findings, runs, measurements, model_builds,
    builds, runtime_support, advisories and errors. --db may be a PostgreSQL URL.

    \b
      ggufcheck query "SELECT architecture, count(*) FROM models GROUP BY 1"
    """
    from ..database import query as query_api
    from ..report import rows

    columns, found = query_api.query(options.any_database(db), sql)
    if console.wants_json():
        console.document(rows.as_json(columns, found))
    elif console.chosen_format() == "csv":
        console.document(rows.as_csv(columns, found))
    elif columns:
        with console.page() as page:
            rows.as_table(page, columns, found)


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
    from ..database import merge as db_api  # not for --help, since it brings SQLAlchemy
    from ..report import document

    with console.progress("Merging", in_bytes=False) as progress:
        added, replaced = db_api.merge(
            [*map(options.parse_database, sources)], options.parse_database(target), progress
        )
    for ref, earlier in replaced:
        console.warn(f"Two different models are stored as {ref}. The earlier is now its revision {earlier}.")
    if console.wants_json():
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
    from ..database import merge as db_api

    click.echo(f"Removed {plural(db_api.forget(options.sqlite(db), refs), 'model')}.")
