"""Runs a command as a child process that behaves as if it had replaced ggufcheck: in output and in signals.

A benchmark's cell is `Contained` instead: it is ours to stop, and leaves no process behind.

Neither a handler nor the kernel says whether a signal went to one process, to its process group, or, as
from systemd, to every process of a service. So an idle shell runs beside the command. What reaches that has
reached the command.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from types import FrameType
from typing import NoReturn, Self

from ..store.runs import Ending
from ..util import process
from ..util.concurrency import BackgroundTask

Observer = Callable[[int, bytes], None]
"""Is given a stream's descriptor, and each piece of its output."""
_CHUNK_BYTES = 1 << 16

_SPREAD_SECONDS = 0.1  # for a sender that goes from process to process
_SAME_SIGNAL_SECONDS = 0.5  # `timeout` signals its child, and then its group
# It prints the number of each signal, and an empty line for each line that it reads.
_LOOP = 'echo; while signalled=; read line && echo || [ "$signalled" ]; do :; done'

_STDIN, _STDOUT, _STDERR = range(3)
_PATIENCE_SECONDS = 2  # for the last output of a command that was stopped, which nobody may be reading
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_STOP = 5
# It kills its process group when its input ends, which it does however we end.
_WATCHDOG = "trap '' TERM; echo; read line; kill -KILL 0"


class Relay:
    """Copies what a child writes to `child_end` to our own descriptor `stream`, or only observes it."""

    def __init__(self, stream: int, observe: Observer, *, is_shown: bool = True) -> None:
        self._is_shown = is_shown
        self._stream = stream
        self._observe = observe
        self._our_end, self.child_end = _channel_like(stream) if is_shown else os.pipe()
        self._child_ended, self._tell_child_ended = os.pipe()
        self._thread = Thread(target=self._copy, daemon=True)

    def start(self) -> None:
        """Start to copy. Call it once the child has its end."""
        os.close(self.child_end)
        self._thread.start()

    def child_has_ended(self) -> None:
        """Copy only what is there already, since a process that the child left behind may keep its end."""
        os.close(self._tell_child_ended)

    def wait(self, seconds: float) -> bool:
        """Wait for all output to be copied, and tell whether it is."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _copy(self) -> None:
        for chunk in iter(self._read, b""):
            try:
                if self._is_shown:
                    _write_all(self._stream, chunk)
            except BrokenPipeError:
                break  # the child finds its own pipe broken, as it would without us
            except OSError:
                pass  # a full disk or a closed terminal is no reason to end a server
            finally:
                self._observe(self._stream, chunk)
        os.close(self._our_end)
        os.close(self._child_ended)

    def _read(self) -> bytes:
        if sys.platform != "win32":  # which cannot select a pipe
            readable, _, _ = select.select([self._our_end, self._child_ended], [], [])
            if self._our_end not in readable:
                return b""
        with suppress(OSError):  # it is how a terminal ends
            return os.read(self._our_end, _CHUNK_BYTES)
        return b""


def _channel_like(stream: int) -> tuple[int, int]:
    """Make a pipe; or for a terminal, another terminal, so that the child keeps its colours and prompts."""
    if sys.platform == "win32" or not os.isatty(stream):
        return os.pipe()
    import termios
    import tty

    our_end, child_end = os.openpty()
    tty.setraw(child_end)  # the real terminal translates the line endings
    termios.tcsetwinsize(child_end, termios.tcgetwinsize(stream))
    return our_end, child_end


def _write_all(stream: int, data: bytes) -> None:
    while data:
        try:
            written = os.write(stream, data)
        except BlockingIOError:  # whoever shares the stream has made it non-blocking
            select.select([], [stream], [])
        else:
            data = data[written:]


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
        return _ending(status, was_stopped=self._was_stopped)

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


class Contained:
    """A context manager that runs a command in a process group of its own, and ends that whole group.

    It gets no input and none of our signals. Its output is only observed, unless `shows_log` shows stderr.
    """

    ending: Ending
    """How the command ended, once the block has."""

    def __init__(
        self,
        command: Sequence[str],
        observe: Observer,
        environment: Mapping[str, str],
        *,
        shows_log: bool = False,
    ) -> None:
        self._watchdog = _start_watchdog()
        stdout = Relay(_STDOUT, observe, is_shown=False)
        stderr = Relay(_STDERR, observe, is_shown=shows_log)
        self._relays = (stdout, stderr)
        try:
            self._process = subprocess.Popen(
                command,
                executable=shutil.which(command[0]),
                stdin=subprocess.DEVNULL,
                stdout=stdout.child_end,
                stderr=stderr.child_end,
                env=environment,
                process_group=self._watchdog.pid if self._watchdog else None,
            )
        except BaseException:
            self._release()
            raise
        finally:
            for relay in self._relays:
                relay.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._terminate()
            self.wait(_SECONDS_TO_STOP)
        finally:  # a second Ctrl-C does not wait
            self._process.kill()
            self.ending = _ending(self._process.wait())
            self._release()
        for relay in self._relays:
            relay.wait(_PATIENCE_SECONDS)

    def is_running(self) -> bool:
        """Tell whether the command has not ended yet."""
        return self._process.poll() is None

    def wait(self, seconds: float | None) -> Ending | None:
        """Wait for the command to end. None if it still runs after so many seconds."""
        with suppress(subprocess.TimeoutExpired):
            return _ending(self._process.wait(seconds))
        return None

    def _terminate(self) -> None:
        if not self._watchdog:
            self._process.terminate()
            return
        groups = {self._watchdog.pid}
        with suppress(OSError):
            if self.is_running():  # a wrapper such as `timeout` makes a group of its own
                groups.add(os.getpgid(self._process.pid))
            for group in groups - {os.getpgrp()}:
                os.killpg(group, signal.SIGTERM)

    def _release(self) -> None:
        if self._watchdog:
            with self._watchdog, suppress(OSError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
        for relay in self._relays:
            relay.child_has_ended()


def _start_watchdog() -> "subprocess.Popen[bytes] | None":
    """Start a process group that ends when we do, even if we are killed. None where there is no shell."""
    if sys.platform == "win32" or not shutil.which("/bin/sh"):
        return None
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, process_group=0
    )
    assert shell.stdout
    shell.stdout.readline()  # its trap is set
    return shell


def _ending(returncode: int, *, was_stopped: bool = False) -> Ending:
    status = process.signal_status(-returncode) if returncode < 0 else returncode
    return Ending(status=status, was_stopped=was_stopped or status in _STOPPED_STATUSES)


def _die_with_parent() -> Callable[[], object] | None:
    """Return what makes a new process end when we are killed, which we cannot pass on. Only Linux has it."""
    if sys.platform != "linux":
        return None
    import ctypes

    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
