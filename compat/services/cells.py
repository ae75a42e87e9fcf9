"""What every command turns its input into: cells, each of which gets one result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model import Result
from .launch_resolver import LoadConfig
from .model_loader import ModelHandle


class Cell(NamedTuple):
    """One model on one runtime, with one launch."""

    model: ModelHandle
    runtime: str
    config: LoadConfig
    annotate: Callable[[Result], Result] | None = None
    """Adds to the result what only its launch file or plan tells, such as the entry's name."""


class Subject(NamedTuple):
    """One thing that the user asks about: a model with their flags, an entry, or a model of a plan."""

    runtimes: Sequence[str]
    """Those that it runs on at present."""
    cells: Callable[[str, str, str | None], Sequence[Cell]]
    """Makes the cells that it has on a present runtime. The second argument is the runtime to put them on,
    which differs in an upgrade. The third is the back end to assume there if the user named none."""
    file: str | None = None
    name: str | None = None
    """The launch file and the entry, for an error's message."""
