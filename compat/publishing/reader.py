"""Finds the source models that `--source` and `convertible` name, and reads their small files."""

import hashlib
import json
import os
import posixpath
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import yaml

from ..chat.rendering import is_plain_text
from ..errors import InputError
from ..header.facts import Facts
from ..sources import local
from ..sources.locate import Locator
from ..sources.records import File
from ..sources.references import HubRef, format_ref
from ..sources.source_model import CONFIG, FILE_NAMES, Comparison, SourceFiles, SourceModel
from ..sources.text_files import decode_leniently
from ..table.capabilities import Capabilities
from ..table.current import current_table
from ..table.kinds import HASHES, SCRIPT, SPLITTING
from ..util.files import cache_folder, write_atomically
from ..util.log import get_logger
from .parse import parse_source

if TYPE_CHECKING:
    from ..chat.renderer import Renderer


CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>.{0,65536}?)\n---", re.DOTALL)
_REPO = re.compile(r"(?:https://huggingface\.co/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)/?", re.ASCII)

MAX_BYTES = 64 << 20
_INDEX = "index"

_log = get_logger(__name__)

AUTO = "auto"


def quantised_from(card: bytes) -> str:
    """Return the reference of the one model that the card's `base_model` names, or raise InputError."""
    metadata = _metadata(decode_leniently(card))
    names = metadata.get("base_model") or []
    if not isinstance(names, list):
        names = [names]
    if len(names) > 1:
        raise _no_source("its card names several base models")
    match = _REPO.fullmatch(names[0]) if names and isinstance(names[0], str) else None
    if not match:
        raise _no_source("no card beside it names a base_model")
    if metadata.get("base_model_relation", "quantized") != "quantized":
        raise _no_source("its card's base_model is a parent, not what was quantised")
    return f"hf:{match['repo']}"


def _metadata(card: str) -> dict[str, object]:
    front_matter = _FRONT_MATTER.match(card)
    if not front_matter:
        return {}
    try:
        metadata = yaml.load(front_matter["yaml"], yaml.BaseLoader)  # makes only texts, lists and mappings
    except (yaml.YAMLError, RecursionError):
        return {}
    if not isinstance(metadata, dict):
        return {}
    return metadata


def _no_source(reason: str) -> InputError:
    fix = "Name the source: --source hf:OWNER/REPO."
    return InputError("no-source", f"Its source model is not known: {reason}.", fix)


class _Kept(NamedTuple):
    """What was last read from a repo."""

    content_ids: dict[str, str | None]
    """Of all its files, by name."""
    contents: dict[str, bytes]


def read_source_files(locator: Locator, ref: str, wanted: Sequence[str] = FILE_NAMES) -> SourceFiles:
    """Read the `wanted` files that a folder or repo has. The reference may also name its config.json."""
    reference = locator.parse(ref)
    try:
        if isinstance(reference, Path):
            return _from_disk(reference, wanted)
        if isinstance(reference, HubRef) and not reference.tag:
            return _from_hub(locator, reference, wanted)
    except InputError as error:
        raise error.about(format_ref(reference)) from None
    fix = "Write hf:OWNER/REPO, or name a folder."
    raise InputError("bad-reference", "It names no source model.", fix, ref=format_ref(reference))


def keep_template(template: str) -> str | None:
    """Write a chat template into the cache folder, so that a flag can name it. Return its path."""
    data = template.encode("utf-8", "replace")
    path = _folder() / f"{hashlib.sha256(data).hexdigest()[:16]}.jinja"
    if not os.path.isfile(path) and not _keep(path, data):  # noqa: PTH113 (Path.is_file can raise)
        return None
    return str(path)


def _from_disk(path: Path, wanted: Sequence[str]) -> SourceFiles:
    if path.suffix.lower() == ".json" and path.name not in FILE_NAMES:  # a config.json under another name
        return SourceFiles(
            ref=format_ref(path), names=(CONFIG,), contents={CONFIG: local.file(path).read(MAX_BYTES)}
        )
    folder = path
    if os.path.isfile(path):  # noqa: PTH113
        if path.name not in FILE_NAMES and path.suffix != ".safetensors":
            fix = f"Name the folder that holds the safetensors model's {CONFIG}."
            raise InputError("bad-reference", "It is not a source model.", fix)
        folder = path.parent
    try:
        names = sorted(entry.name for entry in folder.iterdir() if entry.is_file())
    except FileNotFoundError:
        fix = "Check the path. For a repo on the hub, write hf:OWNER/REPO."
        raise InputError("not-found", "No such file or folder.", fix) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError("unreadable", f"It cannot be read: {reason}.", "Check the path.") from None
    contents = {name: local.file(folder / name).read(MAX_BYTES) for name in wanted if name in names}
    return SourceFiles(ref=format_ref(folder), names=tuple(names), contents=contents)


def _from_hub(locator: Locator, reference: HubRef, wanted: Sequence[str]) -> SourceFiles:
    if reference.path.endswith((".json", ".safetensors")):
        reference = reference._replace(path=posixpath.dirname(reference.path))
    ref = format_ref(reference)
    key = json.dumps([locator.endpoint, ref, list(wanted)])
    archive = _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.zip"
    kept = _load(archive)
    if locator.is_offline and kept.content_ids:
        return SourceFiles(ref=ref, names=tuple(kept.content_ids), contents=kept.contents)

    files = locator.hub_folder(reference)
    contents = {}
    for name in filter(files.__contains__, wanted):
        is_unchanged = files[name].content and files[name].content == kept.content_ids.get(name)
        if is_unchanged and name in kept.contents:
            contents[name] = kept.contents[name]
        else:
            contents[name] = files[name].read(MAX_BYTES)
    current = _Kept(content_ids={name: file.content for name, file in files.items()}, contents=contents)
    if current != kept:
        _keep(archive, _pack(current))
    return SourceFiles(ref=ref, names=tuple(files), contents=contents)


def _folder() -> Path:
    return cache_folder() / "sources"


def _pack(kept: _Kept) -> bytes:
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(_INDEX, json.dumps(kept.content_ids))
        for name, content in kept.contents.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _load(path: Path) -> _Kept:
    """Return what an archive holds; nothing if it is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            contents = {name: archive.read(name) for name in archive.namelist()}
        return _Kept(content_ids=json.loads(contents.pop(_INDEX)), contents=contents)
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile):
        return _Kept(content_ids={}, contents={})


def _keep(path: Path, data: bytes) -> bool:
    """Write a file whole or not at all, and tell which. A check goes on without its cache."""
    try:
        write_atomically(path, data)
    except OSError as error:
        _log.info("%s cannot be written: %s", path, error.strerror)
        return False
    return True


class _Choice(NamedTuple):
    """A source model, and why it was taken if the user did not name it."""

    source: SourceModel
    reason: str | None = None


def read_source(locator: Locator, ref: str) -> SourceModel:
    """Read a source model from a folder or repo, or raise InputError."""
    files = read_source_files(locator, ref)
    if not files.contents:
        fix = "Name the repo or folder of the safetensors model."
        if "adapter_config.json" in files.names:
            fix = "It is a LoRA adapter, which convert_lora_to_gguf.py converts."
        raise InputError("no-source", f"It holds no {CONFIG} and no tokenizer.", fix, files.ref)
    script = _newest_build().all(SCRIPT)
    return parse_source(
        files, hashed_text=script.get("hashed-text", ""), inner_configs=script.get("inner-configs", [])
    )


class SourceReader:
    """Gives each model the source model to compare it with. However many share one, it is read once.

    `ref` is a folder, a repo or AUTO. One that the user named is read at once, and may raise InputError.
    """

    def __init__(
        self, ref: str, locator: Locator, collecting_errors: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._locator = locator
        self._collecting_errors = collecting_errors
        self._read = cache(self._read_source)
        self._choose = cache(self._choose_for_folder)
        self._named = None if ref == AUTO else _Choice(self._read(ref))

    def key(self, file: File) -> object:
        """What a stored result of this model depends on, besides the model and the launch."""
        choice = self._choice(file)
        if not choice:
            return None
        return choice.source.digest, choice.reason, _template_file(choice.source)

    def comparison(
        self, file: File, facts: Facts, template: str | None, renderer: "Renderer"
    ) -> Comparison | None:
        """Start to render both sides' templates. `template` is one that replaces the model's own."""
        choice = self._choice(file)
        if not choice:
            return None
        source = choice.source
        bos, eos = source.template_tokens["bos"], source.template_tokens["eos"]
        own_template = template or facts.summary.chat_template
        own_rendering = None
        if own_template and source.templates and not is_plain_text(own_template):
            own_rendering = renderer.start(own_template, bos, eos, with_samples=True)
        return Comparison(
            source=source,
            pre_tokenizers=_pre_tokenizers(source),
            renderings=tuple(renderer.start(text, bos, eos, with_samples=True) for text in source.templates),
            own_rendering=own_rendering,
            template_file=_template_file(source),
            chosen_because=choice.reason,
        )

    def _read_source(self, ref: str) -> SourceModel:
        return read_source(self._locator, ref)

    def _choice(self, file: File) -> _Choice | None:
        if self._named:
            return self._named
        if file.ref.startswith("hf:"):
            owner, repo, *_ = file.ref.split("/")
            return self._choose(posixpath.join(owner, repo))
        if os.path.isabs(file.ref):  # noqa: PTH117
            return self._choose(os.path.dirname(file.ref))  # noqa: PTH120
        return self._choose(file.ref)

    def _choose_for_folder(self, ref: str) -> _Choice | None:
        """Find the source of the GGUF files in a folder or repo. If there is none, report an error."""

        with self._collecting_errors():
            beside = read_source_files(self._locator, ref, wanted=[CARD])
            if beside.has_weights:  # then the card is the source's own, and names the source's parent
                return _Choice(self._read(ref), "it holds the safetensors model beside the GGUF file")
            try:
                named = quantised_from(beside.contents.get(CARD, b""))
            except InputError as error:
                raise error.about(ref) from None
            return _Choice(self._read(named), f"the card of {ref} names it as base_model")
        return None


def _newest_build() -> Capabilities:
    timeline = current_table().timeline
    return Capabilities(timeline, timeline.newest)


def _template_file(source: SourceModel) -> str | None:
    if not source.templates:
        return None
    return keep_template(source.templates[0])


def _pre_tokenizers(source: SourceModel) -> tuple[str, ...]:
    """Return every name that a converter has given this tokenizer, newest first, and those that are alike."""
    newest = _newest_build()
    names = []
    for value in source.hashes.values:
        changes = newest.timeline.history(HASHES).get(value, [])
        names += [name for _build, name in reversed(changes) if name]
    digests = newest.all(SPLITTING)
    own_digests = {digests[name] for name in names if name in digests}
    alike = [name for name, digest in digests.items() if digest in own_digests]
    return tuple(dict.fromkeys([*names, *alike]))
