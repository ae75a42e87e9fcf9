"""A command line as it is written, and where the files that it names lie on this machine."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..errors import InputError
from ..header.facts import Summary
from .conditions import Conditions
from .launch import Preset
from .path_maps import HUB_PREFIX, PathMap, mapped

PROGRAMS = "sources/programs"
"""The kind of fact that tells which programs a build has."""


class Mount(NamedTuple):
    """A file or folder that a container is given."""

    source: str | None
    """Its absolute path on this machine. None for a named volume, which only the container engine reads."""
    target: str
    """Its path in the container."""
    text: str | None = None
    """The contents of a file that has no source, since the Compose file itself holds them."""


class FileView(NamedTuple):
    """How a program sees the files of this machine. The default is how ggufcheck itself does."""

    folders: tuple[str, ...] = ()
    """Its working directory as it sees it; or, if that is not known, the likely ones, likeliest first."""
    mounts: tuple[Mount, ...] | None = None
    """None unless it runs in a container."""
    made_at_start: tuple[str, ...] = ()
    """Folders that are made or filled as it starts, so that a file which is absent now may be there then."""
    maps: tuple[PathMap, ...] = ()
    """Where the user says that its files are. A map that fits a path goes before mounts and folders."""
    is_hidden: bool = False
    """Whether no file is to be looked at."""
    is_windows: bool = False
    """Whether its paths are written for Windows, wherever they are checked."""
    downloaded: tuple[tuple[str, str], ...] = ()
    """Files of settings that the program would download itself, such as a repo's presets.

    Each is a pair of the hf: reference that stands for the file's path, and the text that ggufcheck fetched.
    """


class Package(NamedTuple):
    """What the name of a container image or of a release archive tells."""

    name: str
    runtime: str | None = None
    """The runtime in it, such as b9894, latest or ollama:0.12.8. None if the name does not tell."""
    is_floating: bool = False
    """Whether the name is given to each new build in turn. `runtime` is then the newest one."""
    backend: str | None = None
    """One of cpu, cuda, rocm, metal, vulkan and sycl. None for any other, or if the name does not tell."""
    entrypoint: tuple[str, ...] = ()
    """The words that an image puts before its command."""
    default_command: tuple[str, ...] = ()
    """The words that follow the entrypoint if no others are given."""
    folder: str = "/"
    """An image's working directory."""


class ModelArgument(NamedTuple):
    """A model as a command line names it."""

    path: str | None = None
    """A local path or a URL; or, with `repo`, a path in that repo."""
    repo: str | None = None
    """A repo on the hub, as OWNER/NAME."""
    tag: str | None = None
    """The quantisation to pick from the repo, such as Q4_K_M."""
    is_reference: bool = False
    """Whether `path` is a reference as `check` takes it, such as ollama:NAME or a folder."""


class Command(NamedTuple):
    """A command line. No shell is involved: its words reach the program as they are.

    `parse_command` fills in the fields from `kind` on. A file without a command line sets them itself.
    """

    words: tuple[str, ...] = ()
    environment: Mapping[str, str] = {}
    """The environment variables that the program will have."""
    files: FileView = FileView()
    """How the program sees the paths in its words."""
    image: Package | None = None
    """The image of the container in which it runs. It tells the runtime and the back end."""
    name: str | None = None
    """In a launch file, its entry: the model's id, section or service, or else the file's stem."""
    file: str | None = None
    """The launch file that describes it."""
    named_in: tuple[str, ...] = ()
    """The launch files that have a say in its program: that one, and those which led to it."""
    kind: str = ""
    """One of server, cli, multimodal, completion, perplexity, embedding, bench, tool, koboldcpp, ollama and
    llama-swap.

    It is utility for a runtime's command that runs no model, and unknown for any other program.
    """
    program: str = ""
    """The runtime's program as it was typed, without any wrapper such as `nice` before it.

    It is empty if a file leaves the program open, as presets do.
    """
    models: tuple[ModelArgument, ...] = ()
    launches: tuple[tuple[str, ...], ...] = ((),)
    """The flags of each launch. Only llama-bench has more than one launch.

    They are the command's own words, less those that name the model. Those of llama-bench, KoboldCpp and
    Ollama are translated into llama-server's.
    """
    settings: Mapping[str, str] = {}
    """For KoboldCpp's file of settings: the JSON of each value, by its name."""
    setting_names: Mapping[str, str] = {}
    """The name of the setting that each flag is a translation of."""
    token: str | None = None
    """The hub token, if an argument gives one."""
    offline: bool = False
    """Whether the runtime is told to use only what it has already downloaded."""
    unchecked: tuple[str, ...] = ()
    """What the command asks for that cannot be checked, and why."""
    bench_words: tuple[str, ...] = ()
    """llama-bench's own arguments, of which `launches` are the translation."""
    prompt_format: str | None = None
    """What Ollama is given to make prompts with. See `Launch.prompt_format`."""
    preset: Preset | None = None
    """For a model that llama-server's router starts: what the router adds to the flags."""
    conditions: tuple[Conditions, ...] = ()
    """What each of the files that lead to it says besides the command, the outermost first."""
    doubt: InputError | None = None
    """Why it cannot be told what is started, if so. The entry's verdict is then `unknown`."""


def model_args(model: Summary, repo_flag: str = "-hf") -> list[str] | None:
    """Return llama.cpp's arguments for a model, or None where it has none, as for a repo's revision."""
    repo_prefix = f"hf:{model.repo}/"
    if model.repo and model.ref.startswith(repo_prefix):
        return [repo_flag, model.repo, "--hf-file", model.ref.removeprefix(repo_prefix)]
    if model.ref.startswith(("hf:", "ollama:")):
        return None
    if model.ref.startswith(("http://", "https://")):
        return ["-mu", model.ref]
    return ["-m", model.ref]


def is_url(text: str) -> bool:
    """Tell whether a flag's value is a web address rather than a path."""
    return bool(re.match(r"(?i)https?://", text))


def local_path(files: FileView, path: str) -> str:
    """Return the path here of what a program calls `path`. A URL stays as it is.

    Raises InputError if only the running program could see the file, as in a container.
    """
    if is_url(path):
        return path
    if re.fullmatch(r"""(["']).*\1""", path):
        message = "The quotes are part of the path, since no shell reads it."
        raise InputError("not-found", message, "Remove them.", path)
    elsewhere = mapped_path(files, path)
    if files.is_hidden or (elsewhere or "").startswith(HUB_PREFIX):
        raise InputError("not-mounted", "It is not on this machine.", "Map it to a folder.", path)
    if elsewhere:
        return elsewhere
    if files.is_windows and os.name != "nt":
        if re.match(r"[A-Za-z]:|\\\\", path):
            fix = "Check the file on that machine, or the model by its own path or repo."
            raise InputError("not-mounted", "It is on a drive of a Windows machine.", fix, path)
        path = path.replace("\\", "/")
    if files.mounts is not None:
        return _through_mounts(files.mounts, _in_container(files, path))
    candidates = [str(Path(folder, path)) for folder in files.folders] or [path]
    found = next(filter(os.path.lexists, candidates), None)
    if not found and any(map(Path(candidates[0]).is_relative_to, files.made_at_start)):
        message = "It is not there now, and its folder may only be filled when the service starts."
        raise InputError("not-mounted", message, "Check the file by its own path or repo.", path)
    return found or candidates[0]


def mapped_path(files: FileView, path: str) -> str | None:
    """Return the path or hf: reference that a map gives for a path: as it is written, or as it is here."""
    if not files.maps or is_url(path):
        return None
    candidates = [path]
    if files.mounts is None:
        candidates += [from_folder(Path(folder), path) for folder in files.folders or ["."]]
    else:
        candidates.append(_in_container(files, path))
        with suppress(InputError):
            candidates.append(_through_mounts(files.mounts, _in_container(files, path)))
    return mapped(files.maps, *candidates)


def gguf_place(files: FileView, path: str) -> str:
    """Like `local_path`, for a GGUF file, which a map may put into a repo."""
    return mapped_path(files, path) or local_path(files, path)


def read_file(files: FileView, path: str, read: Callable[[str], str]) -> str:
    """Return the text of what a program calls `path`. `read` takes a path on this machine."""
    text = inline_text(files, path)
    if text is None:
        return read(local_path(files, path))
    return text


def inline_text(files: FileView, path: str) -> str | None:
    """Return the text of a file that is downloaded, or that a Compose file spells out."""
    texts = {mount.target: mount.text for mount in files.mounts or ()}
    return dict(files.downloaded).get(path, texts.get(_in_container(files, path)))


def from_folder(folder: Path, path: str) -> str:
    """Return the absolute form of a path that may start at `folder`, or at the home folder with `~`."""
    return os.path.abspath(folder / os.path.expanduser(path))  # noqa: PTH100, PTH111 (these never raise)


def _in_container(files: FileView, path: str) -> str:
    folder = next(iter(files.folders), "/")
    return posixpath.normpath(posixpath.join(folder, path))


def _through_mounts(mounts: Sequence[Mount], path: str) -> str:
    around = [mount for mount in mounts if PurePosixPath(path).is_relative_to(mount.target)]
    if not around:
        message = "It is inside the container, in no folder that is mounted from this machine."
        raise InputError("not-mounted", message, "Compare the path with the container's volumes.", path)
    innermost = max(reversed(around), key=_depth)
    if innermost.source is None:
        message = "It is in a named volume or the like, which only the container engine can read."
        raise InputError("not-mounted", message, "Check the file by its own path or repo.", path)
    return str(Path(innermost.source, PurePosixPath(path).relative_to(innermost.target)))


def _depth(mount: Mount) -> int:
    return len(PurePosixPath(mount.target).parts)
