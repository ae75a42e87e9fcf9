"""The command line: each command parses its arguments, calls what does the job, and prints the answer."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .root import cli

__all__ = ["cli", "main"]

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # imports and headers make many objects and little garbage


def main() -> None:
    """Run the command line and end the process."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from .root import run_and_exit

    run_and_exit()


def __getattr__(name: str) -> object:
    """Import `cli` on first use, so that `main` can set up the process before any import."""
    if name != "cli":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".root", __name__).cli
