"""The reader for Ollama.

Ollama has used llama.cpp in three ways: as a patched submodule, then as a patched copy beside its own Go
engine, then as a patched llama-server.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

from ...table.downstream import ABSENT
from ...table.kinds import EngineFailure, EngineModel, KeyRepair, Repair
from .. import cpp
from ..extractors.imports import imports
from ..git import Blobs
from ..golang import mine_model
from ..golang.packages import Package, imported_folders
from ..tree import Features
from .base import DownstreamRepo, MinedRelease, ReleaseTag, unflatten
from .front_ends import ollama_defaults

_COPY_PIN_FILES = ("Makefile.sync", "llama/vendoring")
_UPSTREAM_FOLDER_OF = {"llama/llama.cpp/": "", "ml/backend/ggml/ggml/": "ggml/"}
_PATCH_PATHS = r"(?:llm/patches|llama/compat/models)/.*\.(?:diff|patch)"
_MODEL_SOURCE_PATHS = r"llama/compat/models/.*\.cpp"
_COMPATIBILITY_SOURCE = "llama/compat/llama-ollama-compat.cpp"
_GO_GGML_SOURCE = "fs/ggml/ggml.go"

_FOLLOWED_FOLDERS = r"model/models/\w+|ml/nn|ml/nn/pooling"
_REGISTRATION = re.compile(r'model\.Register\("(?P<name>[^"]+)"')
_EMBEDDING_SUFFIX = "_embed"
_UNREGISTERED = EngineModel(
    keys={},
    define={},
    turns={},
    failures=[EngineFailure(stage="construct", cause="error", fault="1", prints="model not supported")],
)

_Folders = tuple[tuple[str, tuple[str, ...]], ...]
"""Packages: each one's folder, and the blobs of its files."""

_TOKEN = re.compile(r'token_at_equals\(meta, (?P<id>\d+), "(?P<text>[^"]+)"\)')
_IN_TEMPLATE = re.compile(r'string_kv_contains\(meta, "tokenizer.chat_template", "([^"]+)"\)')
_SETTER = re.compile(r'gguf_set_val_(?P<type>str|u32)\(meta, "(?P<key>[^"]+)", "?(?P<value>[^")]+)"?\)')


def ollama(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """Read Ollama's releases."""
    for tag in repo.new_tags():
        pin = (
            tag.blobs.get("llm/llama.cpp")
            or tag.blobs.get("llm/llama.cpp/gguf")
            or repo.text(tag.blobs, "LLAMA_CPP_VERSION").strip()
        )
        if pin:
            build = repo.build_of(pin)
            features = _mine_pinned(repo, tag, build)
        else:
            copied_from = re.search(
                r"(?:FETCH_HEAD|BASE_COMMIT)=(?P<pin>\w+)", repo.text(tag.blobs, *_COPY_PIN_FILES)
            )
            if not copied_from:
                continue
            build = repo.build_of(copied_from["pin"])
            features = repo.mine_copy(_copied_sources(tag.blobs))
        # A build after the mined history has no sources to patch, and is taken as it is.
        if build and (features or build > len(repo.table.commits)):
            overrides = _overrides(repo, tag.blobs)
            yield MinedRelease(
                version=tag.version, build=build, features=features or None, overrides=overrides
            )


def _mine_pinned(repo: DownstreamRepo, tag: ReleaseTag, build: int | None) -> Features:
    if not build or build > len(repo.table.commits):
        return {}
    patches = _texts_by_name(repo, tag.blobs, _PATCH_PATHS)
    model_sources = _texts_by_name(repo, tag.blobs, _MODEL_SOURCE_PATHS)
    return repo.mine_patched(build, list(patches.values()), model_sources)


def _texts_by_name(repo: DownstreamRepo, blobs: Blobs, path_pattern: str) -> dict[str, str]:
    paths = [path for path in sorted(blobs) if re.fullmatch(path_pattern, path)]
    return {posixpath.basename(path): repo.text(blobs, path) for path in paths}


def _copied_sources(blobs: Blobs) -> Blobs:
    """Ollama's copy of llama.cpp, under upstream's paths."""
    sources = {}
    for own_folder, upstream_folder in _UPSTREAM_FOLDER_OF.items():
        for path, blob in blobs.items():
            if path.startswith(own_folder):
                sources[upstream_folder + path.removeprefix(own_folder)] = blob
    return sources or unflatten(blobs, "llama")


def _overrides(repo: DownstreamRepo, blobs: Blobs) -> Features:
    """The features that come from Ollama's own code."""
    overrides = ollama_defaults(repo, blobs) | imports(partial(repo.text, blobs))
    # Ollama stores a model as one blob, so it takes shards only if `ollama create` joins them.
    if "split.count" in repo.text(blobs, "server/create.go"):
        overrides["behaviour"] = {"merges-shards": True}
    else:
        overrides["behaviour"] = {"first-shard": ABSENT}
    if _COMPATIBILITY_SOURCE in blobs:
        overrides |= compatibility_features(repo.text(blobs, _COMPATIBILITY_SOURCE))
    elif _GO_GGML_SOURCE in blobs:
        for kind, facts in engine_features(repo, blobs).items():
            overrides[kind] = overrides.get(kind, {}) | facts
        reused_id = re.search(
            r"case (?P<id>\d+), TensorType(?P<name>\w+):", repo.text(blobs, "fs/ggml/type.go")
        )
        if reused_id:
            overrides["tensor_type"] = {reused_id["id"]: reused_id["name"]}
    return overrides


def engine_features(repo: DownstreamRepo, blobs: Blobs) -> Features:
    """The facts of one release's engine. It runs what is registered and listed in OllamaEngineRequired."""
    required = cpp.strings(cpp.block(repo.text(blobs, _GO_GGML_SOURCE), r"OllamaEngineRequired\(\) bool"))
    if not required:
        return {}
    runner = repo.text(blobs, "runner/ollamarunner/runner.go")
    encodes_image = "EncodeMultimodal" in cpp.block(runner, r"func \(s \*Server\) reserveWorstCaseGraph\(.*")
    has_embedding_models = f'"{_EMBEDDING_SUFFIX}"' in repo.text(blobs, "model/model.go")
    folders = _followed_folders(blobs)
    registered = {
        found["name"]: folder
        for folder, files in folders.items()
        for blob in files
        for found in _REGISTRATION.finditer(_source(repo, blob))
    }

    def mine(name: str, architecture: str) -> EngineModel:
        if name not in registered:
            return _UNREGISTERED
        return _mine(repo, _with_imports(repo, folders, registered[name]), name, architecture, encodes_image)

    architectures = [name for name in required if name in registered]
    features: Features = {
        "engine_architecture": dict.fromkeys(architectures, True),
        "behaviour": _behaviours(repo, blobs, runner),
    }
    for name in architectures:
        models = {"text": mine(name, name)}
        if has_embedding_models:
            models["embedding"] = mine(name + _EMBEDDING_SUFFIX, name)
        features[f"engine/{name}"] = models
    return features


def _behaviours(repo: DownstreamRepo, blobs: Blobs, runner: str) -> dict[str, bool | str]:
    behaviours: dict[str, bool | str] = {}
    if "len(projectors) == 0" not in repo.text(blobs, "llm/server.go"):
        behaviours["engine-ignores-projector"] = True
    refusal = re.search(r'"(?P<message>loras are not[^"]*)"', runner)
    if refusal:
        behaviours["engine-refuses-adapters"] = refusal["message"]
    if "layers[layerIndex]" in repo.text(blobs, "ml/backend/ggml/ggml.go"):
        behaviours["engine-layer-number"] = "runtime error: index out of range [%d] with length %d"
    if "return val.(T)" in repo.text(blobs, _GO_GGML_SOURCE):
        behaviours["engine-key-type"] = "interface conversion: interface {} is ..."
    return behaviours


def _followed_folders(blobs: Blobs) -> dict[str, tuple[str, ...]]:
    files = defaultdict(list)
    for path, blob in sorted(blobs.items()):
        folder = posixpath.dirname(path)
        if path.endswith(".go") and not path.endswith("_test.go") and re.fullmatch(_FOLLOWED_FOLDERS, folder):
            files[folder].append(blob)
    return {folder: tuple(found) for folder, found in files.items()}


def _with_imports(repo: DownstreamRepo, folders: dict[str, tuple[str, ...]], first: str) -> _Folders:
    """A package, followed by those that it needs. Releases that share these share the result of mining."""
    needed = [first]
    for folder in needed:
        for blob in folders[folder]:
            imported = _imports(repo, blob)
            needed += [other for other in imported if other in folders and other not in needed]
    return tuple((folder, folders[folder]) for folder in needed)


@cache
def _source(repo: DownstreamRepo, blob: str) -> str:
    return repo.repository.git("cat-file", "blob", blob)


@cache
def _imports(repo: DownstreamRepo, blob: str) -> list[str]:
    return list(imported_folders(_source(repo, blob)).values())


@cache
def _mine(
    repo: DownstreamRepo, folders: _Folders, name: str, architecture: str, encodes_image: bool
) -> EngineModel:
    packages: dict[str, Package] = {}
    for folder, files in folders:
        packages[folder] = Package([_source(repo, blob) for blob in files], find=packages.get)
    return mine_model(next(iter(packages.values())), name, architecture, encodes_image)


def compatibility_features(source: str) -> Features:
    """The architectures that `translate_metadata` converts, and those in which it only repairs keys."""
    source = cpp.without_comments(source)
    features: Features = {"translated_architecture": {}, "key_repair": {}}
    for condition, action in cpp.ifs(cpp.function(source, "translate_metadata")):
        handler = cpp.capture(r"(\w+_metadata)\(", action)
        repair = _repair(source, handler) if handler else None
        for architecture in cpp.compared(condition, "arch_name"):
            if repair:
                features["key_repair"][architecture] = repair
            else:
                features["translated_architecture"][architecture] = True
    return features


def _repair(source: str, handler: str) -> Repair | None:
    """What a handler sets, and the marks by which it knows a file. None if it is of another form."""
    body = cpp.function(source, handler)
    detector = cpp.capture(r"if \(!(detect\w+)\(", body)
    if not detector:
        return None
    detection = cpp.function(source, detector)
    demanded = " ".join(condition for condition, action in cpp.ifs(detection) if "return false" in action)
    tokens = dict(_TOKEN.findall(demanded))
    keys = []
    for condition, action in cpp.ifs(body):
        setter = _SETTER.search(action)
        if setter:
            keys.append(_key_repair(source, setter, condition, detection))
    if not tokens or not keys:
        return None
    return Repair(
        tokens=tokens,
        any_token={number: text for number, text in _TOKEN.findall(detection) if number not in tokens},
        any_in_template=_IN_TEMPLATE.findall(detection),
        keys=keys,
    )


def _key_repair(source: str, setter: re.Match[str], condition: str, detection: str) -> KeyRepair:
    value: str | int = setter["value"]
    replaces: list[str | int] = []
    if setter["type"] == "str":
        replaces += cpp.strings(cpp.function(source, cpp.capture(r"(\w+)\(", condition)))
    else:
        value = int(value)
        replaces += map(int, re.findall(r"== (\d+)", condition))
    return KeyRepair(
        key=setter["key"],
        type=setter["type"],
        value=value,
        replaces=replaces,
        triggers=f'"{setter["key"]}"' in detection,
    )
