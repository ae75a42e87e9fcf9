"""Reads a presets file as the router that is started with it would."""

from ..launch.parse import parse_command
from ..launch.path_maps import PathMap
from .base import LaunchFile, PendingEntry


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the one router, whose models are the file's sections. The file leaves its program open."""
    path = str(file.path)
    files = file.surroundings.files._replace(maps=(PathMap(source=path, target=path),))  # No map may move it.
    command = file.surroundings._replace(words=("llama-server", "--models-preset", path), files=files)
    router = parse_command(command, file.read)._replace(program="")
    return [PendingEntry(name=None, make_command=lambda: router)]
