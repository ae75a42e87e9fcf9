"""What the program that reads a launch file refuses it for. Each of the file's entries then fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import InputError
from ..launch.command import Command, ModelArgument
from ..launch.conditions import Conditions, Fault
from .base import PendingEntry

_MOST_FAULTS = 10


class RefusedError(InputError):
    """A mistake for which the file's own program refuses it. `prints` are that program's words."""

    def __init__(self, message: str, fix: str | None = None, prints: str | None = None) -> None:
        super().__init__("bad-launch-file", message, fix)
        self.prints = prints


class Refusals:
    """Collects the reasons for which `program` refuses one file, and makes the file's entries."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._faults: dict[Fault, None] = {}

    def add(self, message: str, fix: str | None = None, prints: str | None = None) -> None:
        """Add a reason."""
        if len(self._faults) < _MOST_FAULTS:
            message = f"{self._program} refuses the whole file. {message}"
            self._faults[Fault(message=message, fix=fix, prints=prints)] = None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Add the block's `RefusedError` as a reason, and go on after the block."""
        try:
            yield
        except RefusedError as error:
            self.add(error.message, error.fix, error.prints)

    def entry(
        self, name: str, make_command: Callable[[], Command], conditions: Conditions | None = None
    ) -> PendingEntry:
        """Make an entry, once all reasons are known. That of a refused file needs no readable command."""
        conditions = conditions or Conditions()
        conditions = conditions._replace(faults=(*self._faults, *conditions.faults))

        def command() -> Command:
            try:
                return make_command()
            except InputError:
                if not conditions.is_refused:
                    raise
                return Command(kind="server", models=(ModelArgument(),))

        return PendingEntry(name=name, make_command=command, conditions=conditions)
