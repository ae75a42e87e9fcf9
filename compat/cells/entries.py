"""Turns each entry into cells: on its own runtime or another, the launch that one build would make of it."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..errors import InputError
from ..launch import presets
from ..launch.command import Command, FileView, ModelArgument, is_url, local_path, mapped_path
from ..launch.containers import runtime_package
from ..launch.flag_uses import FlagSet
from ..launch.launch import PRESETS, Preset, Settings
from ..launch.llama import models_in
from ..launch.parse import is_unified_program
from ..launch.path_maps import HUB_PREFIX
from ..memory.cards import Cards, visible_cards
from ..memory.machine import AUTO
from ..results import Finding, Result
from ..runtimes import registry
from ..runtimes.resolver import RuntimeResolver
from ..sources.records import File, PresetsError
from ..sources.references import DownloadRules, HubRef, Reference
from ..table.capabilities import Capabilities
from ..table.current import current_table
from ..util.concurrency import MAX_WORKERS, parallel_map
from ..util.formatting import plural
from ..util.secrets import mask_secrets
from .checker import Cell, Subject
from .entry_finder import EntryFinder, read_settings
from .launches import LoadConfig, Options, refuse_bad_repo
from .models import ModelHandle
from .origins import TRIAL, Launched, with_sources
from .repo_presets import routed_entries
from .session import Session
from .together import Neighbours, Share, Use
from .unknown_entries import faults_of_file, unknown_subject

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# The kinds of program whose flags the support table lists, and those that read LLAMA_ARG_* variables.
_LISTED_KINDS = ("server", "cli", "multimodal", "completion", "perplexity", "embedding")
_READ_VARIABLES = (*_LISTED_KINDS, "tool", "unknown")
_HAVE_SLOTS = ("server", "unknown", "ollama")

_NAME_IT = "Name the runtime with -r."
_NO_MODEL = (ModelArgument(),)
"""The models of an entry whose file is refused, and whose command cannot be read."""


class _Started(NamedTuple):
    """One model of an entry, and the runtimes that it runs on at present."""

    entry: Command
    runtimes: Sequence[str]


class EntryCells:
    """Makes the cells of entries. However many of them name a model, its header is read once."""

    def __init__(self, session: Session, options: Options) -> None:
        self._session = session
        self._options = options
        self._open = cache(self._open_models)
        self.repo_presets: dict[str | Reference, File] = {}
        """By reference, the preset.ini that -hf was found to download from a repo instead of a model."""
        self._unread: dict[tuple[ModelArgument, ...], ModelHandle] = {}

    def subjects(
        self, entries: Sequence[Command], runtimes_of: Callable[[Command], Sequence[str]]
    ) -> list[Subject]:
        """One subject for each model of each entry, so that one which cannot be read hides no other.

        Reading the headers may show that -hf downloads a repo's preset.ini. That entry is then replaced by
        the models that the file lists, and the subjects are made again.
        """
        started: list[_Started] = []
        neighbours = Neighbours()

        @cache
        def use_of(turn: int, new_runtime: str | None, new_backend: str | None, place: int) -> Use | None:
            entry, runtimes = started[place]
            return self._use(entry, new_runtime or runtimes[turn % len(runtimes)], new_backend)

        def cells(place: int, present: str, runtime: str, backend: str | None) -> list[Cell]:
            entry, runtimes = started[place]
            uses = partial(use_of, runtimes.index(present), None if runtime == present else runtime, backend)
            made = self._cells(entry, runtime, backend, partial(neighbours.share, place, use_of=uses))
            return [self._traced(cell, entry, (entry.file, place, present, n)) for n, cell in enumerate(made)]

        subjects = []
        for entry in self._without_idle(entries):
            with self._session.report.collecting_errors(entry.file, entry.name):
                runtimes = self._runtimes(entry, runtimes_of)
                if entry.doubt:
                    subjects.append(unknown_subject(entry, entry.doubt, runtimes, self._session.runtimes))
                for model in entry.models:
                    own = partial(cells, len(started))
                    subjects.append(Subject(runtimes=runtimes, cells=own, file=entry.file, name=entry.name))
                    started.append(_Started(entry=entry._replace(models=(model,)), runtimes=runtimes))
                    neighbours.add(entry)
        if not self._options.no_models:
            self._read_remote_headers((entry, name) for entry, runtimes in started for name in runtimes)
        preset_files = [self._repo_preset_file(entry, runtimes_of) for entry in entries]
        if not any(preset_files):
            return subjects
        finder = EntryFinder(self._session)
        followed: list[Command] = []
        for entry, file in zip(entries, preset_files, strict=True):
            with self._session.report.collecting_errors(entry.file, entry.name):
                followed += routed_entries(entry, file, finder) if file else [entry]
        return self.subjects(followed, runtimes_of)

    def _repo_preset_file(
        self, entry: Command, runtimes_of: Callable[[Command], Sequence[str]]
    ) -> File | None:
        """The preset.ini that an entry's -hf downloads, if it does so on every one of the entry's runtimes.

        llama-server then becomes a router. A model that a router starts never becomes one itself.
        """
        if self.repo_presets and entry.kind == "server" and not entry.preset:
            with suppress(InputError):
                files = [
                    self.repo_presets.get(reference)
                    for runtime in runtimes_of(entry)
                    for reference in _references(entry, self._build(runtime))
                ]
                return files[0] if files and all(files) else None
        return None

    def check(self, entries: Sequence[Command], runtimes: Sequence[str] | None) -> None:
        """Add each entry's results or errors to the report: on `runtimes`, or with None on its own."""

        def runtimes_of(entry: Command) -> Sequence[str]:
            if runtimes is not None:
                return runtimes
            if entry.program:
                return registry.expand(own_runtime(entry, self._session.runtimes))
            if entry.kind == "koboldcpp":
                return ["koboldcpp:latest"]
            if entry.kind == "ollama":
                return registry.default_runtimes(kind="ollama", otherwise=["ollama:latest"])
            return registry.default_runtimes(self._options.default_runtime, kind="llama.cpp")

        self._session.check(self.subjects(entries, runtimes_of))

    def configs(self, entry: Command, runtime: str) -> list[LoadConfig]:
        """Resolve each launch of an entry, for a caller that opens the models itself."""
        return [config for config, _ in self._launches(entry, runtime, backend=None)]

    def _traced(self, cell: Cell, entry: Command, key: object) -> Cell:
        """Make a cell's result name its lines in the launch file. A trial also records it under `key`."""

        def annotate(result: Result) -> Result:
            flags = _flags_of(entry, self._build(cell.runtime))
            launched = Launched(entry=entry, flags=flags, result=result)
            if trial := TRIAL.get():
                trial.launches[key] = launched
            return with_sources(cell.annotate(result) if cell.annotate else result, launched)

        return cell._replace(annotate=annotate) if entry.file else cell

    def _without_idle(self, entries: Sequence[Command]) -> Iterator[Command]:
        """Leave out the entries that are not started. If a file has no others, they are what was meant."""
        in_use = {entry.named_in[:1] for entry in entries if not _why_idle(entry)}
        for entry in entries:
            reason = _why_idle(entry)
            is_skipped = entry.named_in[:1] in in_use
            if reason:
                done = "skipped" if is_skipped else "checked"
                self._session.report.warn(f"{entry.file}: {done} {entry.name}, which {reason}")
            if not (reason and is_skipped):
                yield entry

    def _runtimes(self, entry: Command, runtimes_of: Callable[[Command], Sequence[str]]) -> Sequence[str]:
        try:
            return runtimes_of(entry)
        except InputError:
            if not _is_refused(entry):
                raise
            return ["latest"]  # It fails on any.

    def _cells(
        self, entry: Command, runtime: str, backend: str | None, share: Callable[[Cards], Share]
    ) -> list[Cell]:
        """An entry's cells. If its files cannot be read, that is an error, and its flags are still judged."""
        if not self._options.no_models and entry.models != _NO_MODEL:
            with self._session.report.collecting_errors(entry.file, entry.name):
                return self._cells_with_models(entry, runtime, backend, share)
        return self._cells_without_models(entry, runtime, backend)

    def _cells_with_models(
        self, entry: Command, runtime: str, backend: str | None, share: Callable[[Cards], Share]
    ) -> list[Cell]:
        references = _references(entry, self._build(runtime))
        models = [model for reference in references for model in self._open(reference)]
        for model in models:
            model.read_unless_stored()
        launches = []
        for config, cards in self._launches(entry, runtime, backend):
            part = share(cards)
            launches.append(
                (config._replace(machine=part.machine), partial(_as_result_of, entry, cards, part))
            )
        return [
            Cell(model=model, runtime=runtime, config=config, annotate=annotate)
            for model in models
            for config, annotate in launches
        ]

    def _cells_without_models(self, entry: Command, runtime: str, backend: str | None) -> list[Cell]:
        from .unread import UnreadModel, without_model

        hidden = entry._replace(files=FileView(is_hidden=True))
        was_wanted = not self._options.no_models
        if not was_wanted and not _is_refused(entry):
            _refuse_bad_names(hidden, self._build(runtime))

        def annotate(cards: Cards, result: Result) -> Result:
            result = _as_result_of(entry, cards, Share(machine=cards.machine), result)
            return without_model(result, was_wanted=was_wanted)

        model = self._unread.setdefault(entry.models, UnreadModel(*entry.models))
        return [
            Cell(model=model, runtime=runtime, config=config, annotate=partial(annotate, cards))
            for config, cards in self._launches(hidden, runtime, backend)
        ]

    def _launches(self, entry: Command, runtime: str, backend: str | None) -> list[tuple[LoadConfig, Cards]]:
        """Each launch of an entry, with the cards that it sees."""
        build = self._build(runtime)
        backend = self._options.backend or backend or self._backend_of_image(entry, runtime)
        is_measured = self._options.vram in (None, AUTO)
        launches = []
        for flags in entry.launches:
            config = self._config(entry, flags, build, runtime, backend)
            cards = visible_cards(
                config.machine,
                entry.environment,
                backend=config.launch.backend or self._session.runtimes.target(runtime).backend,
                in_container=entry.image is not None,
                measured_in=os.environ if is_measured else None,
            )
            launches.append((config._replace(machine=cards.machine), cards))
        return launches

    def _use(self, entry: Command, runtime: str, backend: str | None) -> Use | None:
        """The memory that an entry takes if it is alone. Errors are left for its own check to meet."""
        with suppress(InputError):
            (reference,) = _references(entry, self._build(runtime))
            model, *_ = self._open(reference)
            (config, cards), *_ = self._launches(entry, runtime, backend)
            result = self._session.checker.preview(Cell(model=model, runtime=runtime, config=config))
            return Use.of(result._replace(entry=entry.name), cards)
        return None

    def with_configured_model(self, call: Command, runtime: str) -> list[Command]:
        """The entry of a command that names no model, if the runtime finds one in config.ini."""
        sections = _config_sections(call, self._build(runtime)) if call.kind in _LISTED_KINDS else []
        models = models_in({key: value for settings in sections for key, value in settings.items()})
        return [call._replace(models=models)] if models else []

    def references(self, entries: Iterable[Command]) -> list[str | Reference]:
        """The distinct models of some entries, as the newest build would choose them."""
        references = []
        for entry in entries:
            with self._session.report.collecting_errors(entry.file, entry.name):
                references += _references(entry, self._build("latest"))
        return list(dict.fromkeys(references))

    def _build(self, runtime: str) -> Capabilities:
        """The build by whose rules variables, presets and -hf are read. Of an unknown runtime, the newest."""
        target = self._session.runtimes.target(runtime)
        if target.timeline and target.builds and target.is_llama_server:
            oldest, _ = target.builds
            return Capabilities(target.timeline, oldest)
        upstream = current_table().timeline
        return Capabilities(upstream, upstream.newest)

    def _backend_of_image(self, call: Command, runtime: str) -> str | None:
        """The image's back end, where a mere build replaces its runtime."""
        if not call.image or registry.is_on_disk(runtime) or runtime_package(runtime):
            return None
        return call.image.backend

    def _open_models(self, reference: str | Reference) -> list[ModelHandle]:
        loader = self._session.loader
        try:
            selection = loader.locate(reference)
        except PresetsError as error:
            self.repo_presets[reference] = error.file
            raise
        models = [loader.open_shared(file) for file in selection.files]
        if selection.listed:
            return [model for model in models if not model.is_companion] or models
        return models

    def _read_remote_headers(self, cells: Iterable[tuple[Command, str]]) -> None:
        """Read ahead, in parallel. Errors are left for the check of each entry to meet."""
        references = []
        for entry, runtime in cells:
            with suppress(InputError):
                references += _references(entry, self._build(runtime))
        remote = dict.fromkeys(reference for reference in references if not isinstance(reference, Path))
        opened = parallel_map(partial(_unless_error, self._open), remote, MAX_WORKERS)
        models = dict.fromkeys(model for models in opened for model in models or ())
        list(parallel_map(partial(_unless_error, ModelHandle.read_unless_stored), models, MAX_WORKERS))

    def _config(
        self, call: Command, flags: Sequence[str], build: Capabilities, runtime: str, backend: str | None
    ) -> LoadConfig:
        """Resolve one launch, and adapt llama-server's configuration to the program that is started."""
        config = self._session.launches.resolve(
            [*map(str, self._implied_flags(call, flags, build)), *flags],
            self._options._replace(backend=backend),
            runtimes=[runtime],
            files=call.files,
            download_rules=DownloadRules.of(build),
        )
        config = config._replace(advises_start=config.machine.is_known and not (call.file or call.program))
        if call.kind == "server" and all(model.is_reference for model in call.models):
            return config
        takes_projector = _takes_projector(call.kind, build)
        launch = config.launch._replace(
            program="server" if call.kind == "ollama" else call.kind,
            mmproj_auto=config.launch.mmproj_auto and takes_projector,
            as_typed=call.kind in _LISTED_KINDS,
            is_program_named=True,
            prompt_format=call.prompt_format,
            is_unified_program=is_unified_program(call.program),
            bench_words=tuple(mask_secrets(call.bench_words)),
            variables=presets.own_variables(call) if call.kind in _LISTED_KINDS else (),
            presets=call.preset.outline if call.preset else None,
        )
        if call.kind not in _HAVE_SLOTS and launch.slots is None:
            launch = launch._replace(slots=1, kv_unified=True)
        return config._replace(
            launch=launch,
            program=call.kind,
            uses_chat_template=config.uses_chat_template and call.kind in (*_HAVE_SLOTS, "cli"),
            auto_mmproj=takes_projector,
        )

    def _implied_flags(self, call: Command, typed: Sequence[str], build: Capabilities) -> Iterator[str]:
        """The flags that config.ini, the variables and the preset stand for, the weakest first."""
        if call.kind not in _READ_VARIABLES:
            return
        flags = _flags_of(call, build)
        for settings in _config_sections(call, build):
            yield from presets.from_config(flags, settings)
        yield from presets.from_variables(flags, call.environment)
        if call.preset:
            yield from presets.from_preset(flags, _layers(call.preset, build), typed)


def _config_sections(call: Command, build: Capabilities) -> list[Settings]:
    if call.image or not call.environment or not build.has(PRESETS, "reads-config"):
        return []
    return presets.read_config(call.environment, read_settings)


def _flags_of(entry: Command, build: Capabilities) -> FlagSet:
    program = entry.kind if entry.kind in _LISTED_KINDS else "server"
    return FlagSet.of(build, program) or FlagSet.of_any_build(current_table().timeline, program)


def _is_refused(entry: Command) -> bool:
    return any(conditions.is_refused for conditions in entry.conditions)


def _why_idle(entry: Command) -> str | None:
    return next((conditions.idle for conditions in entry.conditions if conditions.idle), None)


def _refuse_bad_names(entry: Command, build: Capabilities) -> None:
    """Raise InputError if a model's name is wrong on any machine, as one with quotes in it is."""
    try:
        _references(entry, build)
    except InputError as error:
        if error.code != "not-mounted":
            raise


def _as_result_of(entry: Command, cards: Cards, share: Share, result: Result) -> Result:
    """Add what only the entry tells. A router's model is corrected in its preset, and not in the router."""
    findings = (*faults_of_file(entry), *_absent_cards(cards), *share.findings(result), *result.findings)
    result = result._replace(
        entry=entry.name and str(entry.name),
        findings=findings,
        unchecked=(*entry.unchecked, *result.unchecked),
    )
    if _is_refused(entry):
        return result._replace(working_flags=None)
    if entry.preset and result.working_flags is not None:
        return result._replace(working_flags=presets.models_own_flags(result.working_flags))
    return result


def _absent_cards(cards: Cards) -> Iterator[Finding]:
    if cards.absent:
        seen = plural(len(cards.names), "GPU") if cards.names else "no GPU"
        yield Finding(
            code="memory-unknown",
            effect="warns",
            message=f"{cards.absent} names a card that the machine does not have, so the launch sees {seen}.",
            fix="Count the cards from 0, and give --vram the size of each.",
            blame="launch",
        )


def _unless_error(work: Callable[[Item], Outcome], item: Item) -> Outcome | None:
    with suppress(InputError):
        return work(item)
    return None


def _layers(preset: Preset, build: Capabilities) -> Iterator[Settings]:
    if build.has(PRESETS, "shared-section"):
        yield preset.shared
    if preset.draft and build.has(PRESETS, "draft-prefixes"):
        yield {"model-draft": preset.draft}
    yield preset.own


def _takes_projector(kind: str, build: Capabilities) -> bool:
    if kind == "cli":
        return build.has("behaviour", "cli-takes-projector")
    return kind in (*_HAVE_SLOTS, "multimodal")


def _references(call: Command, build: Capabilities) -> list[str | Reference]:
    return [_reference(argument, call.files, DownloadRules.of(build)) for argument in call.models]


def _reference(argument: ModelArgument, files: FileView, rules: DownloadRules) -> str | Reference:
    """The reference for the file that the program would take."""
    if (argument,) == _NO_MODEL:
        raise InputError("bad-launch-file", "Its command cannot be read.", "`ggufcheck check` tells why.")
    path = str(argument.path or "")
    if argument.repo:
        refuse_bad_repo(argument.repo, shown=argument.repo)
        tag = argument.tag or "latest"
        return HubRef(argument.repo, path=path, tag=tag, as_llama_cpp=True, download_rules=rules)
    elsewhere = mapped_path(files, path)
    if elsewhere and elsewhere.startswith(HUB_PREFIX):
        return elsewhere
    if argument.is_reference or is_url(path):
        return elsewhere or path
    file = Path(local_path(files, path))
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise InputError("unreadable", "It is a folder.", "Name the model's file.", str(file.absolute()))
    return file


def own_runtime(entry: Command, runtimes: RuntimeResolver) -> str:
    """Return the name of the runtime that an entry's program is. Raises InputError if that is not known."""
    if entry.image:
        if not entry.image.runtime:
            image = entry.image.name or "that it builds"
            raise InputError("unknown-runtime", f"The name of the image {image} tells no build.", _NAME_IT)
        runtimes.add_image(entry.image)
        return entry.image.name

    program = str(_program(entry))
    if entry.named_in:
        runtimes.restrict(program, entry.named_in)
    return program


def _program(call: Command) -> Path:
    path = local_path(call.files, call.program)
    if not re.search(r"[/\\]", call.program):
        path = shutil.which(call.program, path=call.environment.get("PATH")) or path
    path = shutil.which(path) or path  # On Windows this adds the extension.
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
        raise InputError("unknown-runtime", f"The program {call.program} is not on this machine.", _NAME_IT)
    return Path(path).absolute()
