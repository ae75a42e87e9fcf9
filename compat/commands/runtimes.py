"""The `runtimes` command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import console, options
from .advisories import advisories

if TYPE_CHECKING:
    from ..database.changes import ModelChanges
    from ..table.upstream import Extent


@click.group()
@options.verbose
def runtimes() -> None:
    """Show what builds support, or update that knowledge.

    The support table records what each build of llama.cpp, Ollama and others can load.

    \b
      ggufcheck runtimes supports qwen3
    """


runtimes.add_command(advisories)


@runtimes.command("list")
@click.argument("name", type=options.TEXT, required=False)
@options.formats()
@options.verbose
def list_(name: str | None) -> None:
    """List the known runtimes, or the releases of one.

    \b
      ggufcheck runtimes list ollama
    """
    from ..report import document
    from ..report import runtimes as text
    from ..runtimes import questions
    from ..table.fetched import describe_table

    tables = questions.list_runtimes(name)
    if console.wants_json():
        click.echo(document.dumps({"runtimes": tables, "table": describe_table()}))
        return
    with console.page() as page:
        for table in tables:
            text.extent(page, table)
            if name:
                text.releases(page, table)


@runtimes.command()
@click.argument("name", type=options.TEXT, metavar="RUNTIME", shell_complete=options.complete_runtime)
@options.formats()
@options.verbose
def show(name: str) -> None:
    """List the architectures, tokenizers and types that a build supports.

    \b
      ggufcheck runtimes show b9894
    """
    from ..report import document
    from ..report import runtimes as text
    from ..runtimes import questions

    runtime, answer = questions.show_runtime(name)
    if console.wants_json():
        click.echo(document.dumps({"runtime": document.runtime(runtime), **answer}))
        return
    with console.page() as page:
        text.show(page, runtime, answer)


@runtimes.command()
@click.argument("name", type=options.TEXT)
@options.formats()
@options.verbose
def supports(name: str) -> None:
    """Show the builds that support an architecture, tokenizer, tensor type, projector or model class.

    \b
      ggufcheck runtimes supports MXFP4
    """
    from ..report import document
    from ..report import runtimes as text
    from ..runtimes import questions

    found = questions.supports(name)
    if console.wants_json():
        click.echo(document.dumps({"supports": [support._asdict() for support in found]}))
        return
    with console.page() as page:
        text.supports(page, found)


@runtimes.command()
@click.argument("old", type=options.TEXT, metavar="A", shell_complete=options.complete_runtime)
@click.argument("new", type=options.TEXT, metavar="B", shell_complete=options.complete_runtime)
@options.formats()
@options.verbose
def diff(old: str, new: str) -> None:
    """Show what is gained and lost from build A to build B.

    \b
      ggufcheck runtimes diff b8606 b9894
    """
    from ..report import document
    from ..report import runtimes as text
    from ..runtimes import questions

    before, after, changes = questions.diff_runtimes(old, new)
    if console.wants_json():
        click.echo(
            document.dumps({"from": document.runtime(before), "to": document.runtime(after), **changes})
        )
        return
    with console.page() as page:
        text.diff(page, before, after, changes)


def _snapshots(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[int, Path]:
    """The source trees by build number. Of two trees of one build, the later counts."""
    folders = {}
    for item in given:
        build, _, folder = item.removeprefix("b").partition("=")
        if build.isdecimal() and folder:
            folders[int(build)] = Path(folder)
        else:
            folders |= _trees_in(Path(item))
    return folders


def _trees_in(folder: Path) -> dict[int, Path]:
    trees = {}
    for tree in folder.glob("b*/"):
        build = tree.name.removeprefix("b")
        if build.isdecimal():
            trees[int(build)] = tree
    if not trees:
        raise click.BadParameter("write BUILD=FOLDER, or give a folder of trees with names such as b12651")
    return trees


@runtimes.command()
@click.argument("sources", type=options.TEXT, metavar="[RUNTIME[=SOURCE]]...", nargs=-1)
@click.option(
    "--from",
    "address",
    metavar="URL_OR_FOLDER",
    type=options.TEXT,
    help="Where a published table's index.json is. Default: $GGUFCHECK_TABLE_URL, or ggufcheck's repository.",
)
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a newer table is published.")
@click.option("--builds-only", is_flag=True, help="Fetch new builds, but keep the shipped advisories.")
@click.option("--mine", is_flag=True, help="Mine the runtimes' sources, even if a table is published.")
@click.option(
    "--snapshot",
    "snapshots",
    multiple=True,
    metavar="[BUILD=]FOLDER",
    type=options.TEXT,
    callback=_snapshots,
    help="The source tree of a build newer than the history, or a folder of trees named bN; may be repeated.",
)
@click.option("--rebuild", is_flag=True, help="Analyse every build again, not only the new ones.")
@click.option("--output", type=options.PATH, help="Write the support table here, not to your data folder.")
@click.option("--summary", type=options.PATH, help="Write what began and ended to this file, in Markdown.")
@options.db
@options.formats()
@options.verbose
@click.pass_context
def update(
    context: click.Context,
    sources: tuple[str, ...],
    address: str | None,
    check: bool,
    builds_only: bool,
    mine: bool,
    snapshots: dict[int, Path],
    rebuild: bool,
    output: str | None,
    summary: str | None,
    db: str | None,
) -> None:
    """Bring the support table up to date, and say which stored models that changes.

    It fetches the published table. It mines the runtimes' sources instead, which needs git and takes minutes,
    if no address is known, with --mine and the options after it, or if runtimes are named.

    SOURCE is a git URL or a checkout with full history; given alone, it is llama.cpp's.

    \b
      ggufcheck runtimes update
      ggufcheck runtimes update --from /media/stick/table
      ggufcheck runtimes update ~/src/llama.cpp koboldcpp=~/src/koboldcpp
    """
    from ..database.changes import ModelWatch
    from ..runtimes.published.address import default_address
    from ..runtimes.update import update_table

    must_fetch = address or check or builds_only
    must_mine = mine or sources or snapshots or rebuild or output or summary
    if must_fetch and must_mine:
        raise click.UsageError("--from, --check and --builds-only are for a published table, not for mining.")
    address = address or default_address()
    if must_fetch and not address:
        fix = "Give --from URL_OR_FOLDER, or set GGUFCHECK_TABLE_URL."
        raise InputError("update-failed", "No address of a published table is known.", fix)
    database = options.any_database(db)
    watched = database if isinstance(database, Path) and not output else None
    if address and not must_mine:
        context.exit(_fetch(address, watched, check=check, builds_only=builds_only))

    chosen = dict(map(_source, sources))
    watch = ModelWatch(watched)
    with console.progress("Analysing builds", in_bytes=False) as progress:
        done, errors = update_table(
            chosen,
            snapshots=snapshots,
            output=Path(output) if output else None,
            rebuild=rebuild,
            progress=progress,
            summary=Path(summary) if summary else None,
        )
    _show_update(done, watch.changes(), errors=errors)
    if errors:
        context.exit(2)


def _fetch(address: str, database: Path | None, *, check: bool, builds_only: bool) -> int:
    """Take the published table if it is new, or with `check` only look. Return the exit status."""
    from ..database.changes import ModelChanges, ModelWatch
    from ..report.updates import describe
    from ..runtimes.published.fetch import fetch_table, find_offer
    from ..runtimes.questions import list_runtimes

    offer = find_offer(address)
    changes: ModelChanges | None = ModelChanges(now_load=[], no_longer_load=[])
    done = []
    if not offer.is_new:
        headline = f"Up to date: you have {describe(offer.listing)}."
    elif check:
        headline = f"There is a newer {describe(offer.listing)}. `ggufcheck runtimes update` fetches it."
    else:
        watch = ModelWatch(database)
        fetch_table(offer, builds_only=builds_only)
        changes = watch.changes()
        done = list_runtimes()
        headline = f"Fetched {describe(offer.listing)}."
    published = offer.listing._asdict() | {"is_new": offer.is_new}
    _show_update(done, changes, headline=headline, warnings=offer.warnings, published=published)
    return 1 if check and offer.is_new else 0


def _show_update(
    done: "Sequence[Extent]",
    changes: "ModelChanges | None",
    *,
    headline: str | None = None,
    published: dict[str, object] | None = None,
    warnings: Sequence[str] = (),
    errors: Sequence[InputError] = (),
) -> None:
    from ..report import document, updates
    from ..report import runtimes as text
    from ..table.fetched import describe_table

    if not changes:
        warnings = [*warnings, "The stored models were not compared, since the database cannot be read."]
    if console.wants_json():
        body = {
            "runtimes": done,
            "table": describe_table(),
            "published": published,
            "models": changes._asdict() if changes else None,
            "errors": [document.error(error) for error in errors],
            "warnings": warnings,
        }
        click.echo(document.dumps(body))
    else:
        with console.page() as page:
            if headline:
                page.line(headline)
            for table in done:
                text.extent(page, table)
            if changes:
                updates.model_changes(page, changes)
    console.print_problems(warnings, errors)


@runtimes.command()
@click.argument("folder", type=options.PATH)
@options.formats()
@options.verbose
def pack(folder: str) -> None:
    """Write the table in use as index.json and an archive, for `update --from`.

    \b
      ggufcheck runtimes pack /media/stick/table
    """
    from ..report import document, updates
    from ..runtimes.published.pack import pack_table

    listing = pack_table(Path(folder))
    if console.wants_json():
        click.echo(document.dumps({"published": listing._asdict()}))
        return
    with console.page() as page:
        page.line(f"Packed {updates.describe(listing)} into {folder}.")


def _source(given: str) -> tuple[str, str | None]:
    """Split RUNTIME[=SOURCE]. A folder or a URL alone is a source of llama.cpp."""
    name, separator, source = given.partition("=")
    if re.fullmatch(r"[\w.-]+", name):
        if source:
            return name, os.path.expanduser(source)  # noqa: PTH111 (leaves a URL as it is)
        if separator:
            raise InputError("empty-argument", f"The source after {given} is empty.")
        if not Path(name).is_dir():
            return name, None
    return "llama.cpp", given


@runtimes.command()
@click.argument("name", type=options.TEXT)
@click.argument("source", type=options.TEXT, metavar="PATH_OR_GIT_URL")
@options.verbose
def add(name: str, source: str) -> None:
    """Give a fork or an installed runtime a name for --runtime.

    \b
      ggufcheck runtimes add mine ~/src/llama.cpp/build/bin
    """
    from ..runtimes.update import add_runtime

    runtime = add_runtime(name, source)
    with console.page() as page:
        page.line(" ".join([f"Added. Use it with `--runtime {name}`.", *runtime.notes]))


@runtimes.command()
@click.argument("name", type=options.TEXT)
@options.verbose
def remove(name: str) -> None:
    """Remove a name that was given with `add`.

    \b
      ggufcheck runtimes remove mine
    """
    from ..runtimes.update import remove_runtime

    remove_runtime(name)
