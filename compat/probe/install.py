"""Finds the runtimes that are installed on this machine, and the parts of each, starting from any one."""

import importlib.util
import json
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..util.files import open_regular

_MAX_SIZE = 1 << 20
_BUILD_OR_COMMIT = re.compile(r"llama\.cpp\b.{0,40}?\b(?P<name>b\d{4,5}|[0-9a-f]{7,40})\b", re.IGNORECASE)

_SERVER_FLAGS = ("--host", "probe.sock")  # a Unix socket, so that no port is opened
_ONE_TOKEN_FLAGS = ("-n", "1", "-p", "a")
LOAD_FLAGS = {
    "llama-bench": ("-v", "-p", "1", "-n", "0", "-r", "1"),
    "llama-simple": ("-n", "1", "a"),
    "llama-completion": _ONE_TOKEN_FLAGS,
    "main": _ONE_TOKEN_FLAGS,
    "llama-cli": _ONE_TOKEN_FLAGS,
    "llama-server": _SERVER_FLAGS,
    "server": _SERVER_FLAGS,
}
"""The programs that can be probed, best first, and the flags with which each loads a model."""
DIRECT_LOGGERS = ("llama-bench", "llama-simple")
"""The other programs log from a thread, which can lose the last lines."""

_LIBRARY = re.compile(r"(?:lib)?llama(?:\.[\w.]+)?\.(?:so[\d.]*|dylib|dll)")
_PROGRAM = re.compile(r"llama(?:-[\w.-]+)?|main|server")
_UPSTREAM_PROGRAM = re.compile(
    r"main|server|llama|llama-(?:batched|batched-bench|bench|cli|completion|cvector-generator|debug"
    r"|diffusion-cli|embedding|eval-callback|export-lora|finetune|fit-params|gguf-split|imatrix|llava-cli"
    r"|lookahead|lookup|mtmd-cli|parallel|passkey|perplexity|quantize|retrieval|run|server|simple"
    r"|simple-chat|speculative|speculative-simple|tokenize|tts)"
)
_BUILD_IN_NAME = re.compile(r"(?<![a-z\d])(b\d{3,5}|v\d+\.\d+\.\d+)(?!\d)")
_SUBFOLDERS = ("bin", "build/bin", "build/bin/Release", "lib", "bins/*", "Library/bin")
_LOADER_TEXT = b"general.architecture"


def engine_version(folder: Path) -> str | None:
    """The engine's version in backend-manifest.json, if it is an engine of llama.cpp."""
    manifest = _read_json(folder / "backend-manifest.json")
    if not isinstance(manifest, dict) or manifest.get("engine", "llama.cpp") != "llama.cpp":
        return None
    version = manifest.get("version")
    if isinstance(version, str) and re.fullmatch(r"\d{1,4}(\.\d{1,4})+", version):
        return version
    return None


def stated_build(folder: Path) -> str | None:
    """The build or commit that display-data.json names in the release notes of this engine's version."""
    version = engine_version(folder)
    notes = list(_release_notes(_read_json(folder / "display-data.json")))
    own_notes = [note for note in notes if note.get("version") == version]
    for note in (own_notes or notes)[:1]:
        match = _BUILD_OR_COMMIT.search(note["releaseNotes"])
        if match:
            return match["name"]
    return None


def _release_notes(value: Any, depth: int = 6) -> Iterator[dict[str, Any]]:
    """The objects with a text as `releaseNotes`. The format is not documented, so they may be anywhere."""
    if isinstance(value, dict):
        if isinstance(value.get("releaseNotes"), str):
            yield value
        value = list(value.values())
    if isinstance(value, list) and depth:
        for item in value:
            yield from _release_notes(item, depth - 1)


def _read_json(file: Path) -> Any:
    """A file's content, or None if it is missing or damaged: the engine can be probed without it."""
    try:
        if not file.is_file() or file.stat().st_size > _MAX_SIZE:
            return None
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None


@dataclass(frozen=True)
class Install:
    """The files of one installed llama.cpp."""

    given: Path
    """The file or folder that the user named, with links resolved."""
    programs: dict[str, Path]
    """By upstream's name for each, such as 'llama-server'."""
    library: Path | None = None

    @property
    def programs_to_probe(self) -> dict[str, Path]:
        """The programs that can be probed, best first.

        Programs that share no library may be different builds, so only the one that was named counts then.
        """
        usable = {name: self.programs[name] for name in LOAD_FLAGS if name in self.programs}
        if not self.library and self.given in usable.values():
            return {name: file for name, file in usable.items() if file == self.given}
        return usable

    @property
    def core(self) -> Path:
        """The file that holds the model loader, or else the program that leads to it."""
        if self.library:
            return self.library
        if self.given.is_file():
            return self.given
        best, *_ = (self.programs_to_probe or self.programs).values()
        return best

    @property
    def libraries(self) -> list[Path]:
        """Its libllama, and the libraries of ggml that lie beside that or beside a program."""
        own = [self.library] if self.library else []
        folders = {file.parent for file in (*own, *self.programs.values())}
        return [*own, *(file for folder in folders for file in folder.glob("*ggml*"))]

    @property
    def is_wrapper(self) -> bool:
        """Whether the loader is in a file that was not found, which can change while these files do not."""
        if any(map(is_script, self.programs_to_probe.values())):
            return True
        return not self.library and not all(contains(self.core, _LOADER_TEXT))

    def version_hints(self) -> Iterator[str]:
        """The versions that its package, its file name and its folders' names suggest."""
        folder = self.core.parent
        stated = stated_build(folder)
        if stated:
            yield stated
        for record in folder.parent.glob("conda-meta/llama.cpp-*.json"):
            _package, version, *_ = record.name.split("-")
            yield version
        for name in (self.core.name, *reversed(folder.parts[-4:])):
            yield from _BUILD_IN_NAME.findall(name)


def contains(file: Path, *texts: bytes) -> list[bool]:
    """For each text, whether a file contains it. An unreadable file contains none."""
    with (
        suppress(OSError, ValueError),
        open_regular(file) as content,
        mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return [data.find(text) >= 0 for text in texts]
    return [False] * len(texts)


def find_install(given: Path) -> Install:
    """Find the install that a program, library or folder belongs to.

    Its programs will be run, so a file counts only if its name or its contents are llama.cpp's.
    """
    path = given.resolve()
    if path.is_dir():
        install = _from_folder(path)
    elif _LIBRARY.fullmatch(path.name):
        install = Install(given=path, programs=_programs_in(path.parent), library=path)
    else:
        install = _from_program(path)
    if not install:
        fix = "Give a llama.cpp program, a libllama, an install folder or a source tree."
        raise InputError("unknown-runtime", f"{given} is not a llama.cpp runtime.", fix)
    return install


def _from_folder(path: Path) -> Install | None:
    folders = [path]
    for pattern in _SUBFOLDERS:
        folders += path.glob(pattern)
    for folder in folders:
        programs = _programs_in(folder)
        library = _library_near(folder)
        if programs or library:
            return Install(given=path, programs=programs, library=library)
    return None


def _from_program(path: Path) -> Install | None:
    if not path.is_file():
        return None
    name = _program_name(path)
    has_loader = os.access(path, os.X_OK) and all(contains(path, _LOADER_TEXT, b"llama_model_loader"))
    if not _PROGRAM.fullmatch(name) and not has_loader:
        return None

    programs = _programs_in(path.parent)
    if path not in programs.values():
        # A renamed program is usually another build than its neighbours.
        return Install(given=path, programs=dict.fromkeys(_likely_names(name), path))
    if is_script(path):
        scripts = {name: file for name, file in programs.items() if is_script(file)}
        return Install(given=path, programs=scripts)
    if all(contains(path, _LOADER_TEXT, b"unknown model architecture")):
        # It is linked statically, so a library nearby is another install's.
        return Install(given=path, programs=programs)
    return Install(given=path, programs=programs, library=_library_near(path.parent))


def _likely_names(name: str) -> list[str]:
    """Which of upstream's programs a file with this name may be."""
    return [upstream for upstream in LOAD_FLAGS if name.startswith(upstream)] or ["llama-server", "main"]


def _programs_in(folder: Path) -> dict[str, Path]:
    programs = {}
    for file in sorted(folder.glob("*")):
        name = _program_name(file)
        if not _UPSTREAM_PROGRAM.fullmatch(name) or not file.is_file() or not os.access(file, os.X_OK):
            continue
        # Any project may have a `main` or a `server`.
        if name.startswith("llama") or any(contains(file, _LOADER_TEXT, b"llama_")):
            programs[name] = file
    return programs


def _library_near(folder: Path) -> Path | None:
    for place in (folder, folder / "../lib", folder / "../lib64"):
        for file in sorted(place.glob("*llama*")):
            if _LIBRARY.fullmatch(file.name) and file.is_file():
                return file.resolve()
    return None


def _program_name(file: Path) -> str:
    return file.name.removesuffix(".exe")


def is_script(file: Path) -> bool:
    """Tell whether an interpreter runs a file."""
    with suppress(OSError), open_regular(file) as content:
        return content.read(2) == b"#!" or file.suffix.lower() in (".bat", ".cmd")
    return False


def installed(kind: str | None = None) -> list[Path]:
    """Find llama.cpp and Ollama on PATH, and the engines of apps that bundle llama.cpp.

    With a `kind`, "llama.cpp" or "ollama", find only that.
    """
    found = []
    if kind in (None, "llama.cpp"):
        found.append(on_path("llama-server") or on_path("llama-cli"))
        for folder in _engine_folders():
            with suppress(InputError):
                found.append(find_install(folder).core)
    if kind in (None, "ollama"):
        found.insert(1, on_path("ollama"))
    return list(dict.fromkeys(filter(None, found)))


def on_path(name: str) -> Path | None:
    """Find a program on PATH, but not by way of the working directory, which may be a stranger's."""
    folders = (Path(folder) for folder in os.get_exec_path())
    file_name = f"{name}.exe" if os.name == "nt" else name
    programs = (folder / file_name for folder in folders if folder.is_absolute())
    return next((file for file in programs if os.access(file, os.X_OK) and file.is_file()), None)


def _engine_folders() -> Iterator[Path]:
    """Where LM Studio, an older Jan, Unsloth Studio and llama-cpp-python keep their llama.cpp."""
    home = Path.home()
    lm_studio_homes = [os.environ.get("LMSTUDIO_HOME"), home / ".cache/lm-studio", home / ".lmstudio"]
    with suppress(OSError, ValueError):
        lm_studio_homes.append((home / ".lmstudio-home-pointer").read_text("utf-8").strip())
    for base in lm_studio_homes:
        yield from _matches(base, "extensions/backends/llama.cpp-*")

    data_folders = (
        os.environ.get("XDG_DATA_HOME"),
        home / ".local/share",
        home / "Library/Application Support",
        os.environ.get("APPDATA"),
    )
    for base in data_folders:
        yield from _matches(base, "Jan/data/llamacpp/backends/*/*")

    yield from _matches(home, ".unsloth/llama.cpp")

    binding = importlib.util.find_spec("llama_cpp")
    if binding and binding.origin:
        yield from _matches(Path(binding.origin).parent, "lib")


def _matches(base: str | Path | None, pattern: str) -> list[Path]:
    if not base:
        return []
    return sorted(Path(base).glob(pattern))
