"""The options of a command that apply to each of its launches."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model.backends import parse_backend
from ..model.presets import Settings
from .hardware import AUTO, machine


class Options(NamedTuple):
    """What applies to every launch. The values are written as on the command line."""

    ram: str | None = None
    vram: str | None = None
    unified: str | None = None
    backend: str | None = None
    mmproj: str | None = None
    default_runtime: str | None = None
    """For a launch that has none of its own."""
    read_config: Callable[[], Sequence[Settings]] = tuple
    """Returns the sections of this machine's config.ini files that apply, the weakest first."""

    def validate(self) -> None:
        """Raise InputError for a bad size or back end, which is the fault of no single launch."""
        parse_backend(self.backend)
        stated_vram = None if self.vram == AUTO else self.vram  # Each launch's own runtime may know its GPUs.
        machine(ram=self.ram, vram=stated_vram, unified=self.unified)
