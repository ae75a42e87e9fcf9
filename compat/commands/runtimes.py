"""`runtimes`: the table, asked without a model."""

from dataclasses import asdict
from pathlib import Path

import click

from .. import pipeline
from ..report import document
from ..report import runtimes as text
from . import console, options


@click.group()
def runtimes() -> None:
    """Ask what builds support, or update the table.

    \b
      ggufcheck runtimes supports qwen3
    """


@runtimes.command("list")
@options.output
def list_() -> None:
    """Show which builds and releases the table covers.

    \b
      ggufcheck runtimes list
    """
    tables = pipeline.list_runtimes()
    if options.wants_json():
        click.echo(document.dumps({"runtimes": tables}))
        return
    with console.page() as page:
        for table in tables:
            text.extent(page, table)
            text.releases(page, table)


@runtimes.command()
@click.argument("name", metavar="RUNTIME")
@options.output
def show(name: str) -> None:
    """Show every name that a build supports.

    \b
      ggufcheck runtimes show b9894
    """
    runtime, answer = pipeline.show_runtime(name)
    if options.wants_json():
        click.echo(document.dumps({"runtime": document.runtime(runtime), **answer}))
        return
    with console.page() as page:
        text.show(page, runtime, answer)


@runtimes.command()
@click.argument("name")
@options.output
def supports(name: str) -> None:
    """Show the builds that support an architecture, tokenizer, tensor type or projector.

    \b
      ggufcheck runtimes supports MXFP4
    """
    found = pipeline.supports(name)
    if options.wants_json():
        click.echo(document.dumps({"supports": [asdict(support) for support in found]}))
        return
    with console.page() as page:
        text.supports(page, found)


@runtimes.command()
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@options.output
def diff(old: str, new: str) -> None:
    """Show what is gained and lost from build A to build B.

    \b
      ggufcheck runtimes diff b8606 b9894
    """
    before, after, changes = pipeline.diff_runtimes(old, new)
    if options.wants_json():
        click.echo(
            document.dumps({"from": document.runtime(before), "to": document.runtime(after), **changes})
        )
        return
    with console.page() as page:
        text.diff(page, before, after, changes)


def _snapshots(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[int, Path]:
    pairs = [item.removeprefix("b").partition("=") for item in given]
    if not all(build.isdecimal() and folder for build, _, folder in pairs):
        raise click.BadParameter("write BUILD=FOLDER, such as b12651=llama.cpp")
    return {int(build): Path(folder) for build, _, folder in pairs}


@runtimes.command()
@click.argument("source", required=False)
@click.option(
    "--snapshot",
    "snapshots",
    multiple=True,
    metavar="BUILD=FOLDER",
    callback=_snapshots,
    help="The source tree of a build newer than the history; may be repeated.",
)
@click.option(
    "--rebuild", is_flag=True, help="Mine the whole history, not only the builds that the table lacks."
)
@click.option(
    "--output", type=click.Path(path_type=Path), help="Write the table here, not to your data folder."
)
@options.output
def update(source: str | None, snapshots: dict[int, Path], rebuild: bool, output: Path | None) -> None:
    """Mine new builds from llama.cpp's history. Needs git.

    SOURCE is a git URL or a checkout with full history; by default, upstream.

    \b
      ggufcheck runtimes update
      ggufcheck runtimes update ~/src/llama.cpp
    """
    with console.progress("Mining builds", in_bytes=False) as progress:
        table = pipeline.update_table(
            source, snapshots=snapshots, output=output, rebuild=rebuild, progress=progress
        )
    if options.wants_json():
        click.echo(document.dumps({"runtimes": [table]}))
        return
    with console.page() as page:
        text.extent(page, table)
        unused = (
            ""
            if table["in_use"] or output
            else " The shipped table reaches further, so checks keep using that."
        )
        page.line(f"Written to {table['folder']}.{unused}")
