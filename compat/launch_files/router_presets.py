"""Reads a presets file as the router that is started with it would."""

from ..launch.parse import parse_command
from .base import LaunchFile, PendingEntry


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the one router, whose models are the file's sections. The file leaves its program open."""
    command = file.surroundings._replace(words=("llama-server", "--models-preset", str(file.path)))
    router = parse_command(command, file.read)._replace(program="")
    return [PendingEntry(name=None, make_command=lambda: router)]
