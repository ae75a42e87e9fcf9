"""ggufcheck as a process: its standard streams, its signals, and how it ends."""

import atexit
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

_SIGNAL_STATUS_BASE = 128  # a shell reports the signal n as 128 + n


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP arrived. It is a KeyboardInterrupt, so that it unwinds exactly as Ctrl-C does."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def signal_status(number: int) -> int:
    """Return the exit status that a shell reports for a process that a signal has ended."""
    return _SIGNAL_STATUS_BASE + number


def interruption_status(interruption: KeyboardInterrupt) -> int:
    """Return the exit status for Ctrl-C or another signal."""
    if isinstance(interruption, Terminated):
        return signal_status(interruption.signal_number)
    return signal_status(signal.SIGINT)


def prepare_streams() -> None:
    """Make the three standard streams safe to use, whatever they are connected to."""
    # The null device takes the descriptor of a closed stream, so that no other file lands on it.
    # Python's files close on exec, so the command that `run` starts finds the stream closed again.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def unwind_on_termination() -> None:
    """Raise `Terminated` on SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    if sys.platform == "win32":
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_terminated)
    # A pool ends its forked workers with SIGTERM, and they should go quietly.
    os.register_at_fork(after_in_child=_restore_termination)


def _raise_terminated(number: int, _frame: FrameType | None) -> None:
    raise Terminated(number)


def _restore_termination() -> None:
    for number in signal.valid_signals():
        if signal.getsignal(number) is _raise_terminated:
            signal.signal(number, signal.SIG_DFL)


def users_environment() -> dict[str, str]:
    """The variables that this process was started with.

    Without a usable locale, Python sets LC_CTYPE for itself (PEP 538). Linux keeps what was there before.
    """
    with suppress(OSError):
        assignments = Path("/proc/self/environ").read_bytes().split(b"\0")
        original = dict(os.fsdecode(item).split("=", 1) for item in reversed(assignments) if b"=" in item)
        unchanged = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
        return unchanged | {name: value for name, value in original.items() if name == "LC_CTYPE"}
    return dict(os.environ)


def replace_with(command: Sequence[str]) -> NoReturn:
    """Replace this process with `command`. Windows cannot, so there wait for it and exit with its status."""
    _flush_streams()
    if sys.platform == "win32":
        import shutil
        import subprocess

        program, *arguments = command
        child = subprocess.Popen([shutil.which(program) or program, *arguments])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the child
        sys.exit(child.wait())
    _restore_termination()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit it
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), users_environment())


def die_by(number: int) -> NoReturn:
    """End the process by a signal, without a core dump that could replace that of a child."""
    _flush_streams()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    exit_now(signal_status(number))  # a container's first process survives its own signals


def exit_now(status: int) -> NoReturn:
    """End the process without freeing every object or waiting for a transfer that was interrupted."""
    _flush_streams()
    if status > _SIGNAL_STATUS_BASE:
        # A signal unwinds only the main thread. The exit handlers remove the others' temporary folders.
        atexit._run_exitfuncs()
    if status >= 1 << 31:
        # Windows reports a crash as an unsigned number such as 0xC0000005, but _exit takes a signed one.
        status -= 1 << 32
    os._exit(status)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
