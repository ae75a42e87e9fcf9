"""What the program that reads a launch file refuses it for. Each of the file's entries then fails."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..errors import InputError
from ..launch.command import Command, ModelArgument
from ..launch.conditions import Conditions, Fault
from .base import PendingEntry

_MOST_FAULTS = 10


class RefusedError(InputError):
    """A mistake for which the file's own program refuses it. The arguments are those of `Fault`."""

    def __init__(
        self,
        message: str,
        fix: str | None = None,
        prints: str | None = None,
        *,
        word: str | None = None,
        correction: str | None = None,
    ) -> None:
        super().__init__("bad-launch-file", message, fix)
        self.fault = Fault(message=message, fix=fix, prints=prints, word=word, correction=correction)


class Refusals:
    """Collects the reasons for which `program` refuses one file, and makes the file's entries."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._faults: dict[str, Fault] = {}

    def add(
        self, message: str, fix: str | None = None, prints: str | None = None, *, word: str | None = None
    ) -> None:
        """Add a reason."""
        self.add_faults([Fault(message=message, fix=fix, prints=prints, word=word)])

    def add_faults(self, faults: Iterable[Fault]) -> None:
        """Add reasons. Of those with the same message, the first stands for all."""
        for fault in faults:
            message = f"{self._program} refuses the whole file. {fault.message}"
            if len(self._faults) < _MOST_FAULTS:
                self._faults.setdefault(message, fault._replace(message=message))

    @contextmanager
    def collecting(self, word: str | None = None) -> Iterator[None]:
        """Add the block's `RefusedError` as a reason, and go on after the block, which is about `word`."""
        try:
            yield
        except RefusedError as error:
            self.add_faults([error.fault._replace(word=error.fault.word or word)])

    def entry(
        self, name: str, make_command: Callable[[], Command], conditions: Conditions | None = None
    ) -> PendingEntry:
        """Make an entry, once all reasons are known. That of a refused file needs no readable command."""
        conditions = conditions or Conditions()
        conditions = conditions._replace(faults=(*self._faults.values(), *conditions.faults))

        def command() -> Command:
            try:
                return make_command()
            except InputError:
                if not conditions.is_refused:
                    raise
                return Command(kind="server", models=(ModelArgument(),))

        return PendingEntry(name=name, make_command=command, conditions=conditions)
