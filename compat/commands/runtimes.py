"""The `runtimes` command."""

import os
import re
from pathlib import Path

import click

from ..errors import InputError
from . import console, options
from .advisories import advisories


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

    tables = questions.list_runtimes(name)
    if console.wants_json():
        click.echo(document.dumps({"runtimes": tables}))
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
@options.formats()
@options.verbose
@click.pass_context
def update(
    context: click.Context,
    sources: tuple[str, ...],
    snapshots: dict[int, Path],
    rebuild: bool,
    output: str | None,
    summary: str | None,
) -> None:
    """Add new builds and releases to the support table. Needs git.

    Every runtime is updated, or only those named.

    SOURCE is a git URL or a checkout with full history; given alone, it is llama.cpp's.

    \b
      ggufcheck runtimes update
      ggufcheck runtimes update ollama
      ggufcheck runtimes update ~/src/llama.cpp koboldcpp=~/src/koboldcpp
    """
    from ..report import document
    from ..report import runtimes as text
    from ..runtimes.update import update_table

    with console.progress("Analysing builds", in_bytes=False) as progress:
        done, errors = update_table(
            dict(map(_source, sources)),
            snapshots=snapshots,
            output=Path(output) if output else None,
            rebuild=rebuild,
            progress=progress,
            summary=Path(summary) if summary else None,
        )
    if console.wants_json():
        click.echo(document.dumps({"runtimes": done, "errors": [document.error(error) for error in errors]}))
    else:
        with console.page() as page:
            for table in done:
                text.extent(page, table)
    console.print_problems((), errors)
    if errors:
        context.exit(2)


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
