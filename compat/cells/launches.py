"""Turns flags and options into everything that is loaded beside a model."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ..chat.requests import Request
from ..errors import CORRUPT_FILE_CODES, MISSING_FILE_CODES, NETWORK_CODES, InputError, refuse_undecodable
from ..launch import command
from ..launch.command import FileView
from ..launch.launch import CompanionRole, Launch, UnreadableCompanion
from ..launch.path_maps import HUB_PREFIX
from ..memory.amounts import Machine
from ..memory.machine import AUTO, machine
from ..runtimes.resolver import RuntimeResolver
from ..sources import local
from ..sources.records import File, draft_types
from ..sources.references import DownloadRules, HubRef, redact_url
from ..sources.text_files import read_text
from ..table.backends import parse_backend
from ..util.files import is_inherited_stream
from ..util.formatting import command_line
from .models import ModelHandle, ModelLoader
from .report_builder import ReportBuilder

MAX_WORDS = 1000
_MAX_TEXT_BYTES = 2 << 20
_ANY_BUILD = DownloadRules()
_OPTIONS_IN_LABEL = ("ram", "vram", "unified", "backend", "mmproj")
_OWN_VIEW = FileView()


class Options(NamedTuple):
    """What applies to every launch. The values are written as on the command line."""

    ram: str | None = None
    vram: str | None = None
    unified: str | None = None
    backend: str | None = None
    mmproj: str | None = None
    requests: tuple[Request, ...] = ()
    default_runtime: str | None = None
    """For a launch that has none of its own."""
    no_models: bool = False
    """Whether to judge launches without reading their models, or any other file that their flags name."""

    def with_requests(self, words: Sequence[str]) -> "Options":
        """The options with the requests that --request names. Raises InputError for a bad one."""
        if not words:
            return self
        from .requests import read_requests

        return self._replace(requests=read_requests(words))

    def validate(self) -> None:
        """Raise InputError for a bad size or back end, which is the fault of no single launch."""
        parse_backend(self.backend)
        stated_vram = None if self.vram == AUTO else self.vram  # Each launch's own runtime may know its GPUs.
        machine(ram=self.ram, vram=stated_vram, unified=self.unified)


_NO_OPTIONS = Options()


class Companions(NamedTuple):
    """The other GGUF files that a launch loads."""

    projector: ModelHandle | None = None
    draft: ModelHandle | None = None
    adapters: tuple[ModelHandle, ...] = ()
    control_vectors: tuple[ModelHandle, ...] = ()
    unreadable: tuple[UnreadableCompanion, ...] = ()
    """The adapters and control vectors that are absent, or are no GGUF files."""

    @property
    def files(self) -> list[ModelHandle | None]:
        """All that could be read. None stands for the projector or draft that the launch does not have."""
        return [self.projector, self.draft, *self.adapters, *self.control_vectors]


class LoadConfig(NamedTuple):
    """How a model is to be loaded: the flags, the machine, and the files that they name."""

    launch: Launch = Launch()
    machine: Machine = Machine()
    companions: Companions = Companions()
    """Those that the user named."""
    template: str | None = None
    """A chat template that replaces the model's own."""
    label: str = ""
    """What the database's `flags` column calls it."""
    program: str = ""
    """The kind of program that the user named, as in `Command.kind`."""
    uses_chat_template: bool = True
    """False for programs such as llama-bench, which never read the template, and if it is out of reach."""
    auto_mmproj: bool = False
    """Whether the program downloads a repo's projector by itself, as it does with -hf."""
    files: FileView = _OWN_VIEW
    """How the program sees the paths in its flags."""
    download_rules: DownloadRules = _ANY_BUILD
    requests: tuple[Request, ...] = ()
    """What the user needs it to serve."""
    advises_start: bool = False
    """Whether to work out `Result.start`."""

    @property
    def is_default(self) -> bool:
        """Whether it is llama-server with nothing but the model."""
        has_extras = (
            self.launch.flags or self.launch.backend or any(self.companions.files) or self.auto_mmproj
        )
        return self.uses_chat_template and not has_extras


def _path_kind(word: str) -> str:
    with suppress(OSError):  # the word may be too long for a path
        if Path(word).is_dir():
            return "folder"
        if Path(word).exists():
            return "file"
    return "nothing"


def _refuse_unreadable(flags: Sequence[str]) -> None:
    if len(flags) > MAX_WORDS:
        message = f"The launch has {len(flags):,} words, over the limit of {MAX_WORDS:,}."
        raise InputError("invalid-flags", message, "Look for a macro or variable that repeats them.")
    for word in flags:
        refuse_undecodable(word)


def refuse_bad_repo(repo: str, shown: str) -> None:
    """Raise InputError, about `shown`, unless the repo of a flag such as -hf has the form OWNER/REPO."""
    if not re.fullmatch(r"(?a)\w[\w.-]*/\w[\w.-]*", repo):
        raise InputError("bad-reference", "It does not name a repo on the hub.", "Write OWNER/REPO.", shown)


def _read_setting(path: str) -> str:
    return read_text(Path(path), "file", _MAX_TEXT_BYTES)


class LaunchResolver:
    """Makes `LoadConfig`s. However many of them name a file, it is read once."""

    def __init__(
        self,
        loader: ModelLoader,
        report: ReportBuilder,
        runtimes: RuntimeResolver,
        typed: Collection[str],
    ) -> None:
        self._runtimes = runtimes
        self._typed = typed
        self._loader = loader
        self._report = report
        self._named: dict[tuple[str, str], ModelHandle] = {}
        self._listed: dict[str, ModelHandle | None] = {}
        self._read: dict[str, ModelHandle] = {}
        self._locate = cache(loader.locate)
        self._machine = cache(self._measure)
        self._read_template = cache(self._read_template_file)
        self._read_setting = cache(_read_setting)
        self._path_kind = cache(_path_kind)

    def resolve(
        self,
        flags: Sequence[str] = (),
        options: Options = _NO_OPTIONS,
        *,
        runtimes: Sequence[str] = (),
        files: FileView = _OWN_VIEW,
        download_rules: DownloadRules = _ANY_BUILD,
    ) -> LoadConfig:
        """Parse llama-server's flags and ggufcheck's options, and read the files that they name.

        `runtimes` are those that it will be checked on, which `--vram auto` asks for their devices.
        `files` say where the paths in the flags, which may be a container's, lie on this machine.
        `download_rules` say which file the build takes from a draft's repo.
        """
        local_path = partial(command.gguf_place, files)
        backend = parse_backend(options.backend)
        launch = self._parse(flags, files)._replace(backend=backend)
        asked = tuple(runtimes) if options.vram == AUTO else ()
        hardware = self._machine(options.ram, options.vram, options.unified, asked)
        if files.is_hidden:
            return LoadConfig(launch=launch, machine=hardware, uses_chat_template=False, files=files)
        hardware = self._runtimes.with_detected_memory(hardware, runtimes, backend)
        projector = options.mmproj or (launch.mmproj and local_path(launch.mmproj))
        adapters, bad_adapters = self._read_all(launch.adapters, "adapter", local_path)
        control_vectors, bad_vectors = self._read_all(launch.control_vectors, "control vector", local_path)
        companions = Companions(
            projector=self._named_companion(projector, "projector"),
            draft=self._draft(launch, local_path, download_rules),
            adapters=adapters,
            control_vectors=control_vectors,
            unreadable=(*bad_vectors, *bad_adapters),
        )
        if companions.draft and download_rules.infers_draft_type and not (launch.draft or launch.spec_type):
            launch = launch._replace(spec_type=next(iter(draft_types(companions.draft.file.name)), None))
        template = launch.template
        if launch.template_file:
            template = self._template(launch.template_file, files)
        stated = options._replace(backend=backend)._asdict()
        words = [f"--{name}={redact_url(stated[name])}" for name in _OPTIONS_IN_LABEL if stated[name]]
        words += [f"--request={request.name}" for request in options.requests]
        words += launch.flags
        return LoadConfig(
            launch=launch,
            machine=hardware,
            companions=companions,
            template=template,
            uses_chat_template=template is not None or not launch.template_file,
            label=command_line(words),
            files=files,
            download_rules=download_rules,
            requests=options.requests,
        )

    def _measure(
        self, ram: str | None, vram: str | None, unified: str | None, runtimes: Sequence[str]
    ) -> Machine:
        return machine(ram, vram, unified, installs=filter(None, map(self._runtimes.install, runtimes)))

    def _read_template_file(self, path: str) -> str:
        is_pipe = path in self._typed and is_inherited_stream(path)
        return read_text(path if is_pipe else Path(path), "template", _MAX_TEXT_BYTES)

    def _template(self, path: str, files: FileView) -> str | None:
        """The text of a template's file. None if only the running program can see it, as in a container."""
        try:
            return command.read_file(files, path, self._read_template)
        except InputError as error:
            if error.code == "not-mounted":
                return None
            raise

    def _parse(self, flags: Sequence[str], files: FileView) -> Launch:
        """Parse flags, and look up each value on disk. Which of them must exist depends on the build."""
        if not flags:  # which spares the import of the flag table
            return Launch()
        from ..launch.flags import parse_flags, with_files_checked

        _refuse_unreadable(flags)
        launch = with_files_checked(parse_flags(flags), partial(self._text_if_readable, files))
        kinds = []
        for word in launch.flags:
            if not word.startswith("-"):
                with suppress(InputError):  # it is a container's path, which we cannot see
                    kinds.append((word, self._path_kind(command.local_path(files, word))))
        return launch._replace(paths=tuple(kinds))

    def _text_if_readable(self, files: FileView, path: str) -> str | None:
        with suppress(InputError):  # the rules report a file that is absent or out of reach
            return command.read_file(files, path, self._read_setting)
        return None

    def companions(self, model: ModelHandle, config: LoadConfig) -> Companions:
        """The companions that the user named, or else those that the runtime takes from the model's repo."""
        projector = config.companions.projector
        draft = config.companions.draft
        if not projector and config.launch.mmproj_auto:
            projector = self._listed_companion(model.file.projector, model)
        if not projector and config.requests and not config.auto_mmproj:
            from .requests import projector_beside

            projector = self._listed_companion(projector_beside(model.file, config.requests), model)
        if not draft:
            types = set(config.launch.spec_types)
            asked = (file for file in model.file.side_drafts if types.intersection(draft_types(file.name)))
            draft = self._listed_companion(next(asked, None), model)
        return config.companions._replace(projector=projector, draft=draft)

    def with_bundle(self, model: ModelHandle, config: LoadConfig) -> LoadConfig:
        """Add the other layers of a model's Ollama manifest, as if named. What the user gave comes first."""
        from ..launch.flags import parse_flags

        file = model.file
        named = config.companions
        companions = named._replace(
            projector=named.projector or (file.projector and self._read_once(file.projector)),
            draft=named.draft or (file.draft and self._read_once(file.draft)),
            adapters=(*map(self._read_once, file.adapters), *named.adapters),
        )
        parameters = parse_flags(file.flags)._replace(prompt_format=file.prompt_format)._asdict()
        unset = {name: value for name, value in parameters.items() if getattr(config.launch, name) is None}
        return config._replace(launch=config.launch._replace(**unset), companions=companions)

    def _draft(
        self, launch: Launch, local_path: Callable[[str], str], download_rules: DownloadRules
    ) -> ModelHandle | None:
        """Read the draft of -md, or the file that the build would download for -hfd."""
        if not launch.draft_repo:
            return self._named_companion(launch.draft and local_path(launch.draft), "model")
        repo, _, tag = launch.draft_repo.partition(":")
        refuse_bad_repo(repo, shown=redact_url(launch.draft_repo))
        reference = HubRef(
            repo,
            path=launch.draft or "",
            tag=tag or "latest",
            as_llama_cpp=True,
            download_rules=download_rules,
            draft_types=launch.spec_types,
        )
        file, *_ = self._locate(reference).files
        return self._read_once(file)

    def _read_all(
        self, paths: Sequence[str], role: CompanionRole, local_path: Callable[[str], str]
    ) -> tuple[tuple[ModelHandle, ...], tuple[UnreadableCompanion, ...]]:
        """Read adapters or control vectors. Returns those that could be read, and then the others.

        The runtime takes each only as a file on disk, not as a folder, repo or URL.
        """
        readable = []
        unreadable = []
        for path in paths:
            try:
                place = local_path(path)
                is_mapped = place != path and place.startswith(HUB_PREFIX)
                file = self._locate(place).files[0] if is_mapped else local.file(Path(place))
                readable.append(self._read_once(file))
            except InputError as error:
                if error.code not in CORRUPT_FILE_CODES | MISSING_FILE_CODES:
                    raise
                unreadable.append(
                    UnreadableCompanion(
                        role=role, name=redact_url(path), code=error.code, reason=error.message, fix=error.fix
                    )
                )
        return tuple(readable), tuple(unreadable)

    def _read_once(self, file: File) -> ModelHandle:
        if file.ref not in self._read:
            companion = self._loader.open(file)
            companion.read_unless_stored()
            companion.save()
            self._read[file.ref] = companion
        return self._read[file.ref]

    def _named_companion(self, ref: str | None, kind: str) -> ModelHandle | None:
        if not ref:
            return None
        if (ref, kind) not in self._named:
            companion = self._loader.open_one(ref, kind)
            companion.save()
            self._named[ref, kind] = companion
        return self._named[ref, kind]

    def _listed_companion(self, file: File | None, model: ModelHandle) -> ModelHandle | None:
        if not file or file.ref == model.file.ref:
            return None
        if file.ref not in self._listed:
            self._listed[file.ref] = self._read_if_valid(file)
        return self._listed[file.ref]

    def _read_if_valid(self, file: File) -> ModelHandle | None:
        """Read a file that the user did not ask for. If it is bad, that costs only a warning."""
        try:
            return self._read_once(file)
        except InputError as error:
            if error.code in NETWORK_CODES:
                raise
            self._report.warn(f"{file.name} was left out. {error.message}")
            return None
