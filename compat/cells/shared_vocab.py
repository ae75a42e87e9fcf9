"""Lets the quants in a repo share one download of their vocabulary, which is most of a header.

This is a shortcut, and can be wrong: `header.ListReader` takes two vocabularies for equal if they have the
same length and the same first and last bytes. Only `--no-exact` takes it, and results say so.
"""

from threading import Event

from ..header.records import Header


class VocabShare:
    """One file's place in the chain of a repo's files, each of which is read in its own thread.

    The first file with a given number of tokens is the *reference* for that number, and is read in full.
    Later files with the same number wait for its header. Each file announces its number only after the file
    before it has, so the choice of references follows the repo's order and not the threads' speed.
    """

    def __init__(self, previous: "VocabShare | None") -> None:
        self.is_first = previous is None
        self._previous = previous
        self._references: dict[int, VocabShare] = {}
        self._header: Header | None = None
        self._announced = Event()
        self._finished = Event()

    def reference_header(self, token_count: int) -> Header | None:
        """Wait for the header of the earlier file with as many tokens. None if there is no such file."""
        self._inherit_references()
        reference = self._references.setdefault(token_count, self)
        self._announced.set()
        if reference is self:
            return None
        reference._finished.wait()
        return reference._header

    def finish(self, header: Header | None) -> None:
        """Let the later files go on. Call it even if the read failed, or they wait for ever."""
        if self._finished.is_set():
            return
        self._inherit_references()
        self._announced.set()
        if self in self._references.values():
            self._header = header
        self._finished.set()

    def _inherit_references(self) -> None:
        if self._previous:
            self._previous._announced.wait()
            self._references = dict(self._previous._references)
            self._previous = None  # or the chain would keep every file's share alive
