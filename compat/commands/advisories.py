"""The `runtimes advisories` command."""

import click

from . import console, options


@click.command()
@click.argument(
    "name", type=options.TEXT, metavar="[RUNTIME]", required=False, shell_complete=options.complete_runtime
)
@options.formats()
@options.verbose
def advisories(name: str | None) -> None:
    """List the known bugs of all builds, or of one runtime.

    A check reports those that apply to its model and flags.

    \b
      ggufcheck runtimes advisories b7327
      ggufcheck runtimes advisories ollama:0.12.8
    """
    from ..report import advisories as text
    from ..report import document
    from ..runtimes.advisories import list_advisories

    found = list_advisories(name)
    if console.wants_json():
        click.echo(document.dumps({"advisories": [text.as_json(advisory) for advisory in found]}))
        return
    with console.page() as page:
        text.write_list(page, found)
