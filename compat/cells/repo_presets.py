"""Follows -hf into a repo's preset.ini, with which llama-server becomes a router."""

from ..errors import InputError
from ..launch.command import Command
from ..launch_files.base import MAX_FILE_BYTES
from ..sources.records import File
from ..sources.text_files import decode_leniently
from .entry_finder import EntryFinder


def routed_entries(entry: Command, presets: File, finder: EntryFinder) -> list[Command]:
    """The models that the router starts. The file has no say in the program, and no variable is expanded."""
    text = decode_leniently(presets.read(MAX_FILE_BYTES))
    router = entry._replace(
        models=(),
        launches=tuple((*flags, "--models-preset", presets.ref) for flags in entry.launches),
        files=entry.files._replace(downloaded=((presets.ref, text),)),
        file=entry.file or presets.ref,
    )
    entries = finder.of_command(router)
    if not entries:
        raise InputError("no-model", "No section of it names a model.", "Take another repo.", presets.ref)
    return entries
