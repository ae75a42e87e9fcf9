"""The `explain` command."""

from collections.abc import Iterable

import click

from ..model import InputError
from ..report import document, markdown
from ..rules.explanations import EXPLANATIONS
from ..util.formatting import closest_match, quote
from . import console, options


def _complete_code(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [code for code in EXPLANATIONS if code.startswith(start)]


def _unknown_code(name: str, known: Iterable[str]) -> InputError:
    fix = "`ggufcheck explain` lists them."
    suggestion = closest_match(name, known)
    if suggestion:
        fix = f"Did you mean {suggestion}?"
    return InputError("unknown-code", f"No finding has the code {quote(name)}.", fix)


@click.command()
@click.argument("code", type=options.TEXT, required=False, shell_complete=_complete_code)
@options.formats("markdown")
@options.verbose
def explain(code: str | None) -> None:
    """Explain a finding's code; without one, list them all.

    \b
      ggufcheck explain unknown-architecture
    """
    known = EXPLANATIONS
    chosen = list(known.values())
    if code:
        name = code.lower().replace("_", "-")
        if name not in known:
            raise _unknown_code(name, known)
        chosen = [known[name]]
    if options.wants_json():
        click.echo(document.dumps({"codes": [explanation._asdict() for explanation in chosen]}))
        return
    if options.chosen_format() == "markdown":
        console.document(markdown.of_explanations(chosen))
        return
    with console.page() as page:
        for explanation in chosen:
            page.heading(explanation.code)
            page.line(explanation.what, "  ")
            if code:
                page.line(explanation.why, "  why it matters:  ")
                page.line(explanation.fix, "  what to do:      ")
