"""`explain`: what a finding's code means."""

import difflib

import click

from ..model import InputError
from ..model.text import quote
from ..pipeline import EXPLANATIONS
from ..report import document
from . import console, options


@click.command()
@click.argument("code", required=False)
@options.output
def explain(code: str | None) -> None:
    """Explain a finding's code; without one, list them all.

    \b
      ggufcheck explain unknown-architecture
    """
    name = code and code.lower().replace("_", "-")
    if name and name not in EXPLANATIONS:
        close = difflib.get_close_matches(name, EXPLANATIONS, n=1)
        fix = f"Did you mean {close[0]}?" if close else "`ggufcheck explain` lists them."
        raise InputError("unknown-code", f"No finding has the code {quote(name)}.", fix)
    chosen = [EXPLANATIONS[name]] if name else list(EXPLANATIONS.values())
    if options.wants_json():
        click.echo(document.dumps({"codes": [explanation._asdict() for explanation in chosen]}))
        return
    with console.page() as page:
        for explanation in chosen:
            page.line(explanation.what, f"{explanation.code}  ", "blue")
            if name:
                page.line(explanation.why, "  why it matters:  ")
                page.line(explanation.fix, "  what to do:      ")
