"""The models that other programs have downloaded to this machine, Ollama's store among them."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..util.formatting import quote
from . import environment, local
from .records import File, Selection
from .references import HubRef, OllamaRef, Reference

_MEDIA_TYPE_PREFIX = "application/vnd.ollama.image."
_DEFAULT_HOST = "registry.ollama.ai"
_HUB_HOSTS = ("hf.co", "huggingface.co")
_FLAG_OF_PARAMETER = {"num_ctx": "-c", "num_batch": "-b", "num_gpu": "-ngl"}
_LARGEST_PARAMETERS = 65_536
_DEFAULT_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")


def pulled_model(ref: OllamaRef) -> Selection | None:
    """Select a pulled model. None if no store has it."""
    for store in _stores():
        for host in _host_names(ref.host):
            manifest = _find_in_any_case(store / "manifests", [host, *ref.name.split("/"), ref.tag])
            digests = _read_manifest(manifest)
            if "model" in digests:
                return select_layers(ref, digests, blob=partial(_blob, store))
    return None


def pulled() -> Iterator[OllamaRef]:
    """The names of all pulled models."""
    for store in _stores():
        for manifest in sorted(store.glob("manifests/*/*/*/*")):
            if "model" not in _read_manifest(manifest):
                continue
            host, owner, name, tag = manifest.relative_to(store / "manifests").parts
            ref = OllamaRef(host=host, name=f"{owner}/{name}", tag=tag)
            if host == _DEFAULT_HOST:
                ref = ref._replace(host=None)
            yield ref


def layer_digests(manifest: object) -> dict[str, list[str]]:
    """The digests of a manifest's layers, by role: "model", "projector", "template" and so on."""
    if not isinstance(manifest, dict) or not isinstance(manifest.get("layers"), list):
        return {}
    digests: dict[str, list[str]] = {}
    layers = list(manifest["layers"])
    config = manifest.get("config")
    if isinstance(config, dict):
        layers.append(config | {"mediaType": "config"})
    for layer in layers:
        if not isinstance(layer, dict):
            continue
        role = str(layer.get("mediaType")).removeprefix(_MEDIA_TYPE_PREFIX)
        digest = str(layer.get("digest"))
        # A digest becomes part of a path or URL, so it must be nothing else.
        if digest.startswith("sha256:") and digest.removeprefix("sha256:").isalnum():
            digests.setdefault(role, []).append(digest)
    return digests


def select_layers(ref: OllamaRef, digests: dict[str, list[str]], blob: Callable[[str], File]) -> Selection:
    """Select the model with all that Ollama loads along with it. `blob` gives the file of a digest."""
    name = ref.short_name

    def layers(role: str) -> list[File]:
        files = []
        for number, digest in enumerate(digests.get(role, []), 1):
            suffix = role if number == 1 else f"{role}{number}"
            files.append(blob(digest)._replace(ref=f"ollama:{name}#{suffix}", name=name, beside=None))
        return files

    model = layers("model")[0]._replace(
        ref=f"ollama:{name}",
        projector=next(iter(layers("projector")), None),
        adapters=tuple(layers("adapter")),
        draft=next(iter(layers("draft")), None),
        flags=tuple(word for layer in layers("params") for word in _flags_of(layer)),
        prompt_format=_prompt_format(layers("config"), has_template="template" in digests),
        bundled=True,
    )
    return Selection(files=(model,))


def _prompt_format(configs: list[File], *, has_template: bool) -> str | None:
    """What a manifest gives Ollama to make prompts with. None if its configuration cannot be read."""
    with suppress(InputError):
        for config in configs:
            renderer = _json_object(config).get("renderer")
            if renderer:
                return f"the renderer {quote(str(renderer))}"
        return "the template in its manifest, and no renderer" if has_template else ""
    return None


def _flags_of(layer: File) -> Iterator[str]:
    """The parameters that bear on loading, as llama-server's flags."""
    parameters = _json_object(layer)
    for parameter, flag in _FLAG_OF_PARAMETER.items():
        value = parameters.get(parameter)
        if type(value) is int and value >= 0:
            yield from (flag, str(value))


def _json_object(layer: File) -> dict[str, object]:
    content = b""
    with layer.open() as stream:
        while len(content) <= _LARGEST_PARAMETERS:
            piece = stream.read(_LARGEST_PARAMETERS)
            if not piece:
                break
            content += piece
    try:
        parameters = json.loads(content)
    except (ValueError, RecursionError):
        parameters = None
    if not isinstance(parameters, dict):
        raise InputError(
            "unreadable", f"{layer.ref} is not a JSON object.", "Pull or create the model again."
        )
    return parameters


def _host_names(host: str | None) -> list[str]:
    """The folders in which a host's models may be. The hub has two names."""
    if host is None:
        return [_DEFAULT_HOST]
    if host.lower() in _HUB_HOSTS:
        return [host, *_HUB_HOSTS]
    return [host]


def _find_in_any_case(folder: Path, names: list[str]) -> Path:
    """The path under a folder that has these names. Like Ollama, take another letter case if need be."""
    if os.path.lexists(folder.joinpath(*names)):
        return folder.joinpath(*names)
    wanted = [name.lower() for name in names]
    for path in sorted(folder.glob("/".join("*" * len(names)))):
        if [part.lower() for part in path.relative_to(folder).parts] == wanted:
            return path
    return folder.joinpath(*names)


def _blob(store: Path, digest: str) -> File:
    return local.file(store / "blobs" / digest.replace(":", "-"))._replace(revision=digest)


def _stores() -> list[Path]:
    configured = os.environ.get("OLLAMA_MODELS")
    if configured:
        return [Path(configured).expanduser()]
    return [Path(folder).expanduser() for folder in _DEFAULT_STORES]


def _read_manifest(manifest: Path) -> dict[str, list[str]]:
    try:
        return layer_digests(json.loads(manifest.read_bytes()))
    except (OSError, ValueError):
        return {}


def downloaded() -> Iterator[Reference]:
    """References to the Hugging Face cache, llama.cpp's cache, LM Studio's folder and Ollama's models."""
    folders = [_hugging_face_cache(), *_llama_cpp_caches(), _lm_studio_home() / "models"]
    yield from dict.fromkeys(folder for folder in folders if folder.is_dir())
    yield from pulled()


def snapshot(ref: HubRef) -> dict[str, File]:
    """The downloaded files of a repo, by their refs on the hub. Mirrors llama.cpp's `get_cached_files`."""
    for cache in filter(None, (_folder_from_environment("LLAMA_CACHE"), _hugging_face_cache())):
        repo = cache / f"models--{ref.repo.replace('/', '--')}"
        commit = ref.revision
        with suppress(OSError, ValueError):
            commit = (repo / "refs" / ref.revision).read_text("ascii").strip()
        if not re.fullmatch(r"[0-9a-f]{40}", commit):
            continue
        folder = repo / "snapshots" / commit
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        if paths:
            return {ref.prefix + path.relative_to(folder).as_posix(): local.file(path) for path in paths}
    return {}


def has_repo(repo: str) -> bool:
    """Whether llama.cpp may find files of a repo in a cache, in the hub's layout or its older flat one."""
    owner, _, name = repo.partition("/")
    starts = (f"models--{owner}--{name}", f"{owner}_{name}_")
    for folder in (_hugging_face_cache(), *_llama_cpp_caches()):
        with suppress(OSError):
            if any(item.name.startswith(starts) for item in folder.iterdir()):
                return True
    return False


def _folder_from_environment(*names: str) -> Path | None:
    value = environment.first_variable(*names)
    if not value:
        return None
    return environment.expand_path(value)


def _hugging_face_cache() -> Path:
    return _folder_from_environment("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or environment.home() / "hub"


def _llama_cpp_caches() -> list[Path]:
    """Mirrors llama.cpp's fs_get_cache_directory, for all systems at once."""
    configured = _folder_from_environment("LLAMA_CACHE")
    if configured:
        return [configured]
    linux = _folder_from_environment("XDG_CACHE_HOME") or Path.home() / ".cache"
    macos = Path.home() / "Library/Caches"
    windows = _folder_from_environment("LOCALAPPDATA")
    return [base / "llama.cpp" for base in (linux, macos, windows) if base]


def _lm_studio_home() -> Path:
    configured = _folder_from_environment("LMSTUDIO_HOME")
    if configured:
        return configured
    with suppress(OSError, ValueError):
        pointer = (Path.home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip()
        if pointer:
            return Path(pointer)
    legacy_home = Path.home() / ".cache/lm-studio"
    if legacy_home.is_dir():
        return legacy_home
    return Path.home() / ".lmstudio"
