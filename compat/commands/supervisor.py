"""Runs a command as a child process that behaves as if it had replaced ggufcheck."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from types import FrameType
from typing import NoReturn

from ..model.runs import Ending
from ..util.concurrency import BackgroundTask
from . import process
from .relay import Observer, Relay
from .witness import Witness

_STDIN, _STDOUT, _STDERR = range(3)
_PATIENCE_SECONDS = 2  # for the last output of a command that was stopped, which nobody may be reading
_PR_SET_PDEATHSIG = 1


def _signals(*names: str) -> set[int]:
    """Those of the named signals that this system has."""
    return {member for member in signal.Signals if member.name in names}


_FROM_KEYS = _signals("SIGINT", "SIGQUIT", "SIGBREAK")
_STOPPING = _FROM_KEYS | _signals("SIGTERM", "SIGHUP")
_PASSED_ON = _STOPPING | _signals("SIGUSR1", "SIGUSR2", "SIGALRM")
# How a command ends that someone else has stopped, or whose reader has gone; 124 is that of `timeout`.
_STOPPED_STATUSES = {124, *map(process.signal_status, _STOPPING | _signals("SIGPIPE"))}


class Child:
    """A running command. It gets our input and our signals, and its output becomes ours."""

    def __init__(self, command: Sequence[str], observe: Observer) -> None:
        stdout = Relay(_STDOUT, observe)
        stderr = stdout  # one channel keeps the order of lines that go to one place
        if sys.platform == "win32" or not os.path.sameopenfile(_STDOUT, _STDERR):
            stderr = Relay(_STDERR, observe)
        self._relays = {stdout, stderr}
        self._was_stopped = False
        # The command inherits what is ignored, as under nohup. It still gets those, and may handle them.
        self._stopping = {number for number in _STOPPING if signal.getsignal(number) != signal.SIG_IGN}
        self._received: SimpleQueue[tuple[int, float]] = SimpleQueue()
        self._witness = None if sys.platform == "win32" else Witness(_PASSED_ON, command)
        self._process = subprocess.Popen(
            command,
            executable=shutil.which(command[0]),
            stdout=stdout.child_end,
            stderr=stderr.child_end,
            env=process.users_environment(),
            close_fds=False,  # those that we were given are for the command
            preexec_fn=_die_with_parent(),
        )
        for number in _PASSED_ON:
            signal.signal(number, self._receive)
        Thread(target=self._pass_on_signals, daemon=True).start()
        for relay in self._relays:
            relay.start()

    def wait(self) -> Ending:
        """Wait until the command has ended, and its output has been passed on."""
        # Only this thread runs signal handlers, and a signal does not always wake it from a system call.
        status = BackgroundTask(self._process.wait).result()
        for relay in self._relays:
            relay.child_has_ended()
            while not relay.wait(_PATIENCE_SECONDS) and not self._was_stopped:
                continue
        if status < 0:
            status = process.signal_status(-status)
        return Ending(status=status, was_stopped=self._was_stopped or status in _STOPPED_STATUSES)

    def exit_alike(self) -> NoReturn:
        """End this process as the command ended: with its exit status, or by its signal."""
        status = self._process.returncode
        if status < 0:
            process.die_by(-status)
        process.exit_now(status)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if number in self._stopping:
            self._was_stopped = True
        self._received.put((number, time.monotonic()))

    def _pass_on_signals(self) -> None:
        """A server that gets a stopping signal twice ends at once, without cleaning up."""
        while True:
            number, received_at = self._received.get()
            with suppress(OSError):  # the command has ended
                if not self._has_reached_command(number, received_at):
                    self._process.send_signal(number)

    def _has_reached_command(self, number: int, received_at: float) -> bool:
        if not self._witness:
            return number in _FROM_KEYS  # a console of Windows sends them to all its processes
        is_in_our_group = os.getpgid(self._process.pid) == os.getpgrp()
        return self._witness.has_seen(number, received_at) and is_in_our_group


def _die_with_parent() -> Callable[[], object] | None:
    """Return what makes a new process end when we are killed, which we cannot pass on. Only Linux has it."""
    if sys.platform != "linux":
        return None
    import ctypes

    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
