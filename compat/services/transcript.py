"""Keeps as much of a running command's output as a diagnosis needs."""

from collections import defaultdict
from threading import Lock

from ..diagnosis.marks import shows_ready
from ..sources.text_files import decode_leniently

_START_BYTES = 1 << 20  # for the loading of the model
_END_BYTES = 1 << 18  # for whatever ended the run
_LONGEST_LINE = 1 << 16


class Transcript:
    """The start and the end of a command's output, however long that is. Threads may share one."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._unfinished_lines: defaultdict[int, bytes] = defaultdict(bytes)
        self._lock = Lock()
        self.shows_ready = False
        """Whether any of the output has said that the model is loaded."""

    def add(self, stream: int, chunk: bytes) -> None:
        """Add output of the stream with this descriptor. The lines of two streams are never mixed up."""
        with self._lock:
            output = self._unfinished_lines[stream] + chunk
            if not self.shows_ready:
                self.shows_ready = shows_ready(output.decode("utf-8", "replace"))
            lines_end = output.rfind(b"\n") + 1
            if len(output) - lines_end > _LONGEST_LINE:
                lines_end = len(output)
            self._unfinished_lines[stream] = output[lines_end:]
            self._keep(output[:lines_end])

    def text(self) -> str:
        """The output that was kept, as a log."""
        with self._lock:
            return decode_leniently(b"\n".join([self._start + self._end, *self._unfinished_lines.values()]))

    def _keep(self, lines: bytes) -> None:
        if len(self._start) < _START_BYTES:
            self._start += lines
        else:
            self._end += lines
            del self._end[:-_END_BYTES]
