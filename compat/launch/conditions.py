"""What a launch file says of an entry besides its command: the file's own faults, and what runs beside it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Fault(NamedTuple):
    """Something wrong in a launch file, whatever the model and the build. It becomes a finding."""

    message: str
    fix: str | None = None
    prints: str | None = None
    """The words of the program that reads the file."""
    effect: Literal["fails", "warns"] = "fails"
    """It "fails" if that program refuses the file."""
    word: str | None = None
    """What is at fault, which may know where it is written."""
    correction: str | None = None
    """What to write in the place of `word`, if that is plain."""


@dataclass(frozen=True, eq=False)
class Company:
    """Entries of one file, by name, that may be loaded at once."""

    parts: "tuple[Company | str, ...]" = ()
    take_turns: bool = False
    """Whether only one of the parts is loaded at a time."""


class Conditions(NamedTuple):
    """How one file has one of its entries started."""

    faults: tuple[Fault, ...] = ()
    member: tuple[object, str] | None = None
    """Any object that stands for the file, and the name by which its companies know the entry."""
    company: Company | None = None
    """What may be in memory when the entry is loaded. It may name the entry itself, which does not count."""
    idle: str | None = None
    """Why the entry is not started with the others, and how to have it started."""
    port: str | None = None
    """The number that llama-swap puts in the place of ${PORT}."""

    @property
    def is_refused(self) -> bool:
        """Whether the file's own program refuses it."""
        return any(fault.effect == "fails" for fault in self.faults)
