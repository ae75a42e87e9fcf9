"""The `scan` command."""

import sys

import click

from ..api import scan as scan_api
from ..api.scan import DEFAULT_WORKERS
from ..model.scan import Scan
from ..report import document
from ..util.formatting import format_size, plural
from . import console, options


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
    default=DEFAULT_WORKERS,
    metavar="N",
    help=f"How many files to read at once. Default: {DEFAULT_WORKERS}.",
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


def _show(done: Scan) -> None:
    if options.wants_json():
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


def _summary(done: Scan) -> str:
    files = plural(done.read + done.unchanged, "file")
    sentences = [f"{files}: {done.read:,} new or changed, {done.unchanged:,} unchanged."]
    if done.errors:
        sentences.append(f"{len(done.errors):,} could not be read.")
    sentences.append(f"Read {format_size(done.bytes_read)}.")
    return " ".join(sentences)
