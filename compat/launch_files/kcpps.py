"""Reads KoboldCpp's saved settings as the KoboldCpp that is started with them would."""

from ..launch.parse import parse_command
from .base import LaunchFile, PendingEntry


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the one launch. The file leaves its program open."""
    command = file.surroundings._replace(words=("koboldcpp", "--config", str(file.path)))
    launch = parse_command(command, file.read)._replace(program="")
    return [PendingEntry(name=file.path.stem, make_command=lambda: launch)]
