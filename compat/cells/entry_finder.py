"""Lists what a launch file or a command starts, following it into the files that it names."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..launch import presets
from ..launch.command import Command, ModelArgument, inline_text, local_path, read_file
from ..launch.launch import PRESETS
from ..launch.parse import parse_command
from ..launch_files import scripts
from ..launch_files.base import MAX_FILE_BYTES, LaunchFile, PendingEntry, mistake
from ..launch_files.formats import HF_FLAG, Format, launch_file_format
from ..sources.text_files import read_start, read_text
from ..table.capabilities import Capabilities
from ..table.current import current_table
from ..util.formatting import format_list
from .origins import TRIAL
from .session import Session

MAX_ENTRIES = 1000
MAX_WORDS_IN_ALL = 100_000
_MAX_SETTINGS_BYTES = 4 << 20
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NO_RUNTIME = ("unknown", "utility")


class EntryFinder:
    """Finds entries. What is wrong with one goes into the report's errors, and the others are still found."""

    def __init__(self, session: Session) -> None:
        self._report = session.report
        self._locator = session.locator
        self._maps = session.maps
        self._skipped: list[str] = []
        self._entry_count = 0
        self._word_count = 0

    def of_reference(self, ref: str, flags: Sequence[str] = ()) -> list[Command]:
        """The entries of a launch file, in its order. Any other reference is one entry, without a name.

        `flags` are added after each entry's own. If the first is no flag, they are a script's arguments.
        """
        if ref.startswith(HF_FLAG):
            words = ("llama-server", "-hf", ref.removeprefix(HF_FLAG).strip(), *flags)
            return [parse_command(Command(words=words), read_settings)._replace(program="")]
        file_format = launch_file_format(ref)
        if file_format and file_format.is_script and flags and not flags[0].startswith("-"):
            return self._of_launch_file(ref, file_format, arguments=flags)
        if file_format:
            return [_with_flags(entry, flags) for entry in self._of_launch_file(ref, file_format)]
        model = ModelArgument(path=ref, is_reference=True)
        return [Command(kind="server", models=(model,), launches=(tuple(flags),))]

    def of_command(self, call: Command) -> list[Command]:
        """The entries of a command: itself, or the models of the router or llama-swap that it starts."""
        if call.kind == "llama-swap" or presets.is_router(call):
            return list(self._started_by(call, None))
        return [call] if call.models else []

    def _of_launch_file(self, ref: str, file_format: Format, arguments: Sequence[str] = ()) -> list[Command]:
        entries = []
        self._skipped = []
        self._entry_count = self._word_count = 0
        errors_before = len(self._report.errors)
        with self._report.collecting_errors(ref):
            file = self._open(ref)
            file.arguments = arguments
            entries = list(self._of_pending(file, file_format.entries(file), shown=ref, named_in=(ref,)))
            if trial := TRIAL.get():
                trial.entries += entries
                trial.others += file.commands
            if not entries and len(self._report.errors) == errors_before:
                message = "No entry starts a model on a runtime that ggufcheck knows."
                raise InputError("no-model", message, file_format.no_model_fix)
        if entries and self._skipped:
            skipped = format_list(self._skipped, shown=8)
            self._report.warn(f"{ref}: skipped {skipped}, where no known runtime is given a model.")
        return entries

    def _open(self, path: str) -> LaunchFile:
        file = LaunchFile(Path(path).absolute(), _read_launch_file, self._maps)
        self._locator.guards.append(file.refuse_private)
        return file

    def _of_pending(
        self, file: LaunchFile, pending: Iterable[PendingEntry], *, shown: str, named_in: tuple[str, ...]
    ) -> Iterator[Command]:
        """`file` is the one that the user named. `shown` is the one that holds the entries."""
        for name, make_command, conditions in pending:
            file.count(0)  # past its limit, every further entry would give the same error
            self._count(entries=bool(name))
            started: list[Command] = []
            with self._report.collecting_errors(shown, name):
                command = make_command()
                files = command.files._replace(maps=(*self._maps, *command.files.maps))
                calls = scripts.launches(command._replace(named_in=named_in, files=files), file)
                self._count(entries=len(calls[1:]))
                self._skipped += [name] if name and not calls else []
                for number, call in enumerate(calls, start=1):
                    own_name = f"{name}:{number}" if calls[1:] else name
                    named = call._replace(name=own_name, file=shown, named_in=(*named_in, *call.named_in))
                    started += self._started_by(named, file)
            self._count(words=sum(len(flags) for entry in started for flags in entry.launches))
            yield from (entry._replace(conditions=(conditions, *entry.conditions)) for entry in started)

    def _started_by(self, entry: Command, file: LaunchFile | None) -> Iterator[Command]:
        if entry.doubt:
            yield entry
        elif entry.kind == "llama-swap":
            yield from self._of_llama_swap(entry, file)
        elif presets.is_router(entry):
            children = presets.router_children(entry, partial(self._read_presets, file), _draft_prefixes())
            self._count(entries=len(children))
            for name, child in children.items():
                yield from self._if_it_has_a_model(child._replace(name=name))
        elif not entry.models and re.search("llama|kobold", entry.program.lower()):
            message = "It starts a runtime, but names no model that ggufcheck can read."
            fix = "Name the model with -m, -hf or a URL, and look for a lost backslash."
            yield scripts.doubted(entry, InputError("no-model", message, fix))
        else:
            yield from self._if_it_has_a_model(entry)

    def _if_it_has_a_model(self, entry: Command) -> Iterator[Command]:
        if entry.models and entry.kind not in _NO_RUNTIME:
            yield entry
        elif entry.name:
            self._skipped.append(entry.name)

    def _of_llama_swap(self, entry: Command, outer: LaunchFile | None) -> Iterator[Command]:
        from ..launch_files import llama_swap

        parent = Command(environment=entry.environment, files=entry.files, image=entry.image)
        configs = []
        for path in llama_swap.config_files(entry):
            is_inline = inline_text(entry.files, path) is not None
            shown = path if is_inline else local_path(entry.files, path)
            file = outer or self._open(shown)
            with self._report.collecting_errors(shown):
                configs.append((file, shown, read_file(entry.files, path, file.read)))
        named_in = (*entry.named_in, *(shown for _, shown, _ in configs))
        if any(shown in entry.named_in for _, shown, _ in configs):
            raise mistake("It starts another llama-swap, with the same file.")
        if not configs:
            return
        file, *_ = configs[0]
        by_file = llama_swap.entries_by_file(file, {shown: text for _, shown, text in configs}, parent)
        for shown, pending in by_file.items():
            yield from self._of_pending(file, pending, shown=shown, named_in=named_in)

    def _read_presets(self, file: LaunchFile | None, path: str) -> str:
        text = file.read(path) if file else _read_launch_file(path)
        if read_start(Path(path), 4).startswith(_BYTE_ORDER_MARKS):
            self._report.warn(
                f"{path} starts with a byte order mark, which llama-server cannot parse. "
                "Save it as plain UTF-8; the results are for the file without the mark."
            )
        return text

    def _count(self, *, entries: int = 0, words: int = 0) -> None:
        self._entry_count += entries
        self._word_count += words
        if self._entry_count > MAX_ENTRIES:
            raise mistake(f"There are more than the limit of {MAX_ENTRIES:,} entries.", "Split the file.")
        if self._word_count > MAX_WORDS_IN_ALL:
            message = f"Its commands have more than the limit of {MAX_WORDS_IN_ALL:,} words."
            raise mistake(message, "Split the file.")


def _with_flags(entry: Command, words: Sequence[str]) -> Command:
    """Return the entry with more flags after its own."""
    launches = tuple((*flags, *words) for flags in entry.launches)
    return entry._replace(launches=launches)


def read_settings(path: str, limit: int = _MAX_SETTINGS_BYTES) -> str:
    """Read a file of settings that a command or a launch file names."""
    return read_text(Path(path), "file", limit)


def _read_launch_file(path: str) -> str:
    trial = TRIAL.get()
    if trial and os.path.realpath(path) in trial.texts:
        return trial.texts[os.path.realpath(path)]
    return read_settings(path, MAX_FILE_BYTES)


def _draft_prefixes() -> list[str]:
    """How the names of drafts in --models-dir start, on the newest build."""
    timeline = current_table().timeline
    return Capabilities(timeline, timeline.newest).get(PRESETS, "draft-prefixes") or []
