"""The `ggufcheck` command, and how it ends."""

import io
import os
import sys
from typing import Any

import click

from ..model import InputError
from ..report import document
from . import console, options
from .check import check, inspect
from .explain import explain
from .runtimes import runtimes

_COULD_NOT_CHECK = 2
_INTERRUPTED = 130


class _Root(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = (*self.commands, *ctx.help_option_names, "--version")
        return super().parse_args(ctx, ["check", *args] if args and args[0] not in own else args)

    def invoke(self, ctx: click.Context) -> Any:
        """Click would end these with 1, which here means that a model fails."""
        try:
            return super().invoke(ctx)
        except InputError as error:
            if ctx.meta.get(options.WANTS_JSON):
                click.echo(document.dumps({"results": [], "errors": [document.error(error)]}))
            console.complain(error)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush complains
        except OSError as error:
            console.complain(InputError("system", f"{error.strerror or error}.", ref=error.filename))
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if os.environ.get("GGUFCHECK_DEBUG"):
                raise
            fix = "Please report it; GGUFCHECK_DEBUG=1 shows where it happened."
            console.complain(InputError("internal", f"ggufcheck itself failed: {error!r}.", fix))
        ctx.exit(_COULD_NOT_CHECK)


@click.group(
    cls=_Root,
    commands=[check, inspect, runtimes, explain],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ggufcheck", message="ggufcheck %(version)s")
def cli() -> None:
    """Tell whether a GGUF model will load and behave on a llama.cpp build, from its header alone.

    \b
      ggufcheck hf:OWNER/REPO --runtime b9894
      ggufcheck model.gguf --runtime "$(llama-server --version 2>&1)"
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="ggufcheck")
