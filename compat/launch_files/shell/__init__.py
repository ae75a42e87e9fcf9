"""Reads shell scripts as Bash would, but runs nothing."""

import re
from collections.abc import Sequence

from ...launch.command import Command
from ...launch.words import Word
from ..base import LaunchFile, PendingEntry, mistake


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the script itself, which is followed like one that another file starts."""
    return [file.started_with("bash")]


def commands(file: LaunchFile, script: Word, arguments: Sequence[str], parent: Command) -> list[Command]:
    """List the programs that a script starts. `arguments` begin with its own name."""
    from .statements import Shell

    shell = Shell(file, parent, arguments[0], arguments[1:])
    shell.is_zsh = arguments[0].endswith("zsh") or re.match("#!.*zsh", script) is not None
    try:
        shell.read(script)
    except RecursionError:
        raise mistake("Its statements and words nest deeper than the limit.") from None
    return shell.started
