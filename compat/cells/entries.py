"""Turns each entry into cells: on its own runtime or another, the launch that one build would make of it."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from ..launch import presets
from ..launch.command import Command, FileView, ModelArgument, is_url, local_path
from ..launch.containers import runtime_package
from ..launch.flag_uses import FlagSet
from ..launch.launch import PRESETS, Preset, Settings
from ..launch.parse import is_unified_program
from ..results import Result
from ..runtimes import registry
from ..runtimes.resolver import RuntimeResolver
from ..sources.references import DownloadRules, HubRef, Reference
from ..table.capabilities import Capabilities
from ..table.current import current_table
from ..util.concurrency import MAX_WORKERS, parallel_map
from ..util.secrets import mask_secrets
from .checker import Cell, Subject
from .launches import LoadConfig, Options
from .models import ModelHandle
from .session import Session

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# The kinds of program whose flags the support table lists, and those that read LLAMA_ARG_* variables.
_LISTED_KINDS = ("server", "cli", "multimodal")
_READ_VARIABLES = (*_LISTED_KINDS, "tool", "unknown")
_HAVE_SLOTS = ("server", "unknown", "ollama")

_NAME_IT = "Name the runtime with -r."


class EntryCells:
    """Makes the cells of entries. However many of them name a model, its header is read once."""

    def __init__(self, session: Session, options: Options) -> None:
        self._session = session
        self._options = options
        self._open = cache(self._open_models)

    def subjects(
        self, entries: Sequence[Command], runtimes_of: Callable[[Command], Sequence[str]]
    ) -> list[Subject]:
        """One subject for each model of each entry, so that one which cannot be read hides no other."""
        subjects = []
        pairs = []
        for entry in entries:
            with self._session.report.collecting_errors(entry.file, entry.name):
                runtimes = runtimes_of(entry)
                pairs += [(entry, runtime) for runtime in runtimes]
                for model in entry.models:
                    alone = entry._replace(models=(model,))
                    cells = partial(self._cells, alone)
                    subjects.append(Subject(runtimes=runtimes, cells=cells, file=entry.file, name=entry.name))
        self._read_remote_headers(pairs)
        return subjects

    def check(self, entries: Sequence[Command], runtimes: Sequence[str] | None) -> None:
        """Add each entry's results or errors to the report: on `runtimes`, or with None on its own."""

        def runtimes_of(entry: Command) -> Sequence[str]:
            if runtimes is not None:
                return runtimes
            default = self._options.default_runtime or "latest"
            return registry.expand(own_runtime(entry, self._session.runtimes, default))

        self._session.check(self.subjects(entries, runtimes_of))

    def _cells(self, entry: Command, _present: str, runtime: str, backend: str | None) -> list[Cell]:
        build = self._build(runtime)
        models = [model for reference in _references(entry, build) for model in self._open(reference)]
        backend = self._options.backend or backend or self._backend_of_image(entry, runtime)
        configs = [self._config(entry, flags, build, runtime, backend) for flags in entry.launches]
        annotate = partial(_as_result_of, entry)
        return [
            Cell(model=model, runtime=runtime, config=config, annotate=annotate)
            for model in models
            for config in configs
        ]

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
        selection = loader.locate(reference)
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
            [*self._implied_flags(call, flags, build), *flags],
            self._options._replace(backend=backend),
            runtimes=[runtime],
            files=call.files,
            download_rules=DownloadRules.of(build),
        )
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
        program = call.kind if call.kind in _LISTED_KINDS else "server"
        flags = FlagSet.of(build, program) or FlagSet.of_any_build(current_table().timeline, program)
        if build.has(PRESETS, "reads-config") and not call.image:
            for settings in self._options.read_config():
                yield from presets.from_config(flags, settings)
        yield from presets.from_variables(flags, call.environment)
        if call.preset:
            yield from presets.from_preset(flags, _layers(call.preset, build), typed)


def _as_result_of(entry: Command, result: Result) -> Result:
    """Add what only the entry tells. A router's model is corrected in its preset, and not in the router."""
    result = result._replace(entry=entry.name, unchecked=(*entry.unchecked, *result.unchecked))
    if entry.preset and result.working_flags is not None:
        return result._replace(working_flags=presets.models_own_flags(result.working_flags))
    return result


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
    path = argument.path or ""
    if argument.repo:
        if not re.fullmatch(r"(?a)\w[\w.-]*/\w[\w.-]*", argument.repo):
            message = "It does not name a repo on the hub."
            raise InputError("bad-reference", message, "Write OWNER/REPO.", argument.repo)
        tag = argument.tag or "latest"
        return HubRef(argument.repo, path=path, tag=tag, as_llama_cpp=True, download_rules=rules)
    if argument.is_reference or is_url(path):
        return path
    file = Path(local_path(files, path))
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise InputError("unreadable", "It is a folder.", "Name the model's file.", str(file.absolute()))
    return file


def own_runtime(entry: Command, runtimes: RuntimeResolver, default: str = "latest") -> str:
    """Return the name of an entry's own runtime, or `default` if it leaves that open, as presets do.

    Raises InputError if it has one that cannot be identified.
    """
    if not entry.program:
        return "ollama:latest" if entry.kind == "ollama" else default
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
