"""Tells a signal that was sent to ggufcheck alone from one that reached its command too.

Neither a handler nor the kernel says whether a signal went to one process, to its process group, or, as
from systemd, to every process of a service. So an idle shell runs beside the command. What reaches that has
reached the command.
"""

import signal
import subprocess
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

_SPREAD_SECONDS = 0.1  # for a sender that goes from process to process
_SAME_SIGNAL_SECONDS = 0.5  # `timeout` signals its child, and then its group
# It prints the number of each signal, and an empty line for each line that it reads.
_LOOP = 'echo; while signalled=; read line && echo || [ "$signalled" ]; do :; done'


class Witness:
    """A process that is in every group of processes that the command is in. It ends when we do."""

    def __init__(self, numbers: Collection[int], command: Sequence[str]) -> None:
        self._last_seen: dict[int, float] = {}
        traps = "".join(f"trap 'signalled=1; echo {number:d}' {number:d}; " for number in numbers)
        self._shell: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # without a shell, every signal is passed on
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", traps + _LOOP, *command],  # so that `pkill -f` takes it for the command
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={},
                bufsize=0,
                preexec_fn=partial(_stop_ignoring, numbers),
            )
            self._read_signals()

    def has_seen(self, number: int, received_at: float) -> bool:
        """Tell whether it got the signal that we received at this time of the monotonic clock."""
        time.sleep(max(received_at + _SPREAD_SECONDS - time.monotonic(), 0))
        if self._shell and self._shell.stdin:
            with suppress(OSError):
                for _ in range(2):  # a shell may answer one line before it runs a pending trap
                    self._shell.stdin.write(b"\n")
                    self._read_signals()
        return self._last_seen.get(number, -float("inf")) > received_at - _SAME_SIGNAL_SECONDS

    def _read_signals(self) -> None:
        assert self._shell and self._shell.stdout
        while number := self._shell.stdout.readline().strip():
            self._last_seen[int(number)] = time.monotonic()


def _stop_ignoring(numbers: Collection[int]) -> None:
    """A shell cannot trap a signal that is ignored when it starts, as under nohup."""
    for number in numbers:
        signal.signal(number, signal.SIG_DFL)
