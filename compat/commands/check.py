"""`check` and `inspect`."""

import os
from pathlib import Path

import click

from .. import pipeline
from ..report import document, facts, verdicts
from . import console, options

_FLAGS = "ggufcheck.flags"


class _WithRuntimeFlags(click.Command):
    """Sets aside what follows `--`, which click would mix with the references."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[_FLAGS] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- RUNTIME FLAGS]"]


@click.command(cls=_WithRuntimeFlags)
@click.option(
    "-r",
    "--runtime",
    "runtimes",
    multiple=True,
    metavar="RUNTIME",
    help="A build (b9894), commit, release (v0.9.0), --version line, NAME:VERSION (ollama:0.12.8), "
    "the path of a program or source tree, `installed` or `all`; may be repeated. "
    "Default: $GGUFCHECK_RUNTIME, or latest.",
)
@click.option("--mmproj", metavar="REF", help="The multimodal projector to load with the model.")
@click.option("--ram", metavar="SIZE", help="System memory to fit into: 64G, or auto.")
@click.option("--vram", metavar="SIZE,...", help="Free memory of each GPU: 24G, 11785MiB, 4x12G, or auto.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@options.reading
@options.output
@click.pass_context
def check(
    context: click.Context,
    refs: tuple[str, ...],
    runtimes: tuple[str, ...],
    mmproj: str | None,
    ram: str | None,
    vram: str | None,
    strict: bool,
    offline: bool,
    db: Path | None,
) -> None:
    """Tell whether models will load on a runtime (the default command).

    REF is a file, a folder, a URL, hf:OWNER/REPO[:QUANT], hf:OWNER/REPO/FILE or ollama:NAME.
    Flags after -- are llama-server's own.

    Exit: 0 all load, 1 one will fail, 2 something could not be checked, 3 one cannot be told.

    \b
      ggufcheck hf:OWNER/REPO:Q4_K_M --runtime b9894
      ggufcheck model.gguf -r b8606 -r latest
      ggufcheck hf:OWNER/REPO --vram 24G -- --ctx-size 32768 -ngl 99
    """
    with console.progress("Reading headers") as progress:
        report = pipeline.check(
            refs,
            runtimes or (os.environ.get("GGUFCHECK_RUNTIME") or "latest",),
            mmproj=mmproj,
            ram=ram,
            vram=vram,
            flags=context.meta[_FLAGS],
            database=db or pipeline.default_database(),
            offline=offline,
            progress=progress,
        )
    if options.wants_json():
        click.echo(document.of_check(report))
    else:
        with console.page() as page:
            verdicts.write(page, report)
    console.trouble(report)
    context.exit(report.exit_code(strict))


@click.command()
@click.option("--template", is_flag=True, help="Print the chat template in full.")
@options.reading
@options.output
@click.pass_context
def inspect(
    context: click.Context, refs: tuple[str, ...], template: bool, offline: bool, db: Path | None
) -> None:
    """Show what the headers of models say.

    \b
      ggufcheck inspect hf:OWNER/REPO:Q4_K_M
      ggufcheck inspect model.gguf --json
    """
    with console.progress("Reading headers") as progress:
        report = pipeline.inspect(
            refs, database=db or pipeline.default_database(), offline=offline, progress=progress
        )
    if options.wants_json():
        click.echo(document.of_inspect(report))
    else:
        with console.page() as page:
            facts.write(page, report, template)
    console.trouble(report)
    context.exit(report.exit_code())
