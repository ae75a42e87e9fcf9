"""Lists the models that llama-server offers when it is given none. Mirrors `server_models::load_models`."""

import os
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..model import InputError
from ..model.invocation import Invocation
from ..model.presets import Preset, PresetsOutline, Settings
from . import llama, presets
from .command import ReadText
from .flag_uses import read_uses
from .local_paths import local_path, read_file

_MODEL = "LLAMA_ARG_MODEL"
_PROJECTOR = "LLAMA_ARG_MMPROJ"
_REPO = "LLAMA_ARG_HF_REPO"
_ROUTER_FLAGS = ("--models-preset", "--models-dir")
_AT_STARTUP = "load-on-startup"
_CACHED_NAME = r"(?a)[\w.-]+/[\w.-]+:[\w.-]+"


class _Found(NamedTuple):
    """A model in --models-dir, with its paths as the router sees them."""

    settings: dict[str, str]
    draft: str | None = None


def is_router(call: Invocation) -> bool:
    """Tell whether a command starts a router whose models are in a presets file or a folder."""
    if call.kind != "server" or call.models:
        return False
    return any(llama.option(call, flag) for flag in _ROUTER_FLAGS)


def models_own_flags(words: Sequence[str]) -> tuple[str, ...] | None:
    """Return a model's flags without those that make a router. None if it has none of those."""
    own = tuple(word for use in read_uses(words) if use.name not in _ROUTER_FLAGS for word in use.words)
    if len(own) == len(words):
        return None
    return own


def children(router: Invocation, read: ReadText, draft_prefixes: Sequence[str]) -> dict[str, Invocation]:
    """Return the server that the router starts for each name: those of the presets, then the folder's."""
    router = _with_variables_as_flags(router)
    found = {}
    folder = llama.option(router, "--models-dir")
    if folder:
        found = dict(_models_in_folder(folder, local_path(router.files, folder), tuple(draft_prefixes)))
    sections: dict[str, dict[str, str]] = {}
    outline = None
    file = llama.option(router, "--models-preset")
    if file:
        ini = presets.parse(read_file(router.files, file, read))
        sections = ini.sections
        outline = ini.outline(Path(file).name)
    shared = sections.pop(presets.SHARED_SECTION, {})

    if outline:
        every_models = [shared | sections.get(name, {}) for name in sections | found]
        outline = _with_startup(outline, router, every_models)

    servers = {}
    for name in sections | found:
        listed = found.get(name) or _in_cache(name)
        own = sections.get(name, {})
        if not llama.models_in(own):
            own = listed.settings | own
        elif _PROJECTOR in listed.settings:
            own = {_PROJECTOR: listed.settings[_PROJECTOR]} | own
        preset = Preset(own=own, shared=shared, draft=listed.draft, outline=outline)
        models = llama.models_in(own) or llama.models_in(shared)
        servers[name] = router._replace(models=models, preset=preset)
    return servers


def _with_variables_as_flags(router: Invocation) -> Invocation:
    """A build without a router ignores its variables and starts no model. As flags, the rules refuse them."""
    (words,) = router.launches
    environment = dict(router.environment)
    for flag in _ROUTER_FLAGS:
        value = environment.pop(llama.variable_of(flag), None)
        if value and all(use.name != flag for use in read_uses(words)):
            words = (flag, value, *words)
    return router._replace(launches=(words,), environment=environment)


def _with_startup(outline: PresetsOutline, router: Invocation, models: Sequence[Settings]) -> PresetsOutline:
    """Add what tells how many models the router loads as it starts, and how many it may."""
    values = tuple(settings[_AT_STARTUP] for settings in models if _AT_STARTUP in settings)
    limit = llama.option(router, "--models-max") or ""
    if re.fullmatch(r"[0-9]{1,9}", limit):
        outline = outline._replace(models_max=int(limit))
    return outline._replace(startup_values=values, is_command_known=bool(router.program))


def _in_cache(name: str) -> _Found:
    """A section that is named OWNER/REPO:TAG amends the model that -hf has downloaded under that name."""
    if re.fullmatch(_CACHED_NAME, name):
        return _Found(settings={_REPO: name})
    return _Found(settings={})


def _models_in_folder(
    folder: str, here: str, draft_prefixes: tuple[str, ...]
) -> Iterator[tuple[str, _Found]]:
    """Mirrors `load_from_models_dir`. `here` is the folder's path on this machine."""
    for item in sorted(_listing(here), key=attrgetter("name")):
        path = f"{folder.rstrip('/')}/{item.name}"
        if item.is_dir():
            found = _model_in_subfolder(path, _listing(item.path), draft_prefixes)
            if _MODEL in found.settings:
                yield item.name, found
        elif _is_gguf(item) and "mmproj" not in item.name and not item.name.startswith(draft_prefixes):
            yield item.name.replace(".gguf", ""), _Found(settings={_MODEL: path})


def _model_in_subfolder(
    folder: str, items: Sequence[os.DirEntry[str]], draft_prefixes: tuple[str, ...]
) -> _Found:
    """Pick among the files in the order in which the system lists them, as the router does."""
    settings = {}
    first_shard = None
    draft = None
    for item in filter(_is_gguf, items):
        path = f"{folder}/{item.name}"
        if "mmproj" in item.name:
            settings[_PROJECTOR] = path
        elif item.name.startswith(draft_prefixes):
            draft = draft or path
        elif "-00001-of-" in item.name:
            first_shard = path
        else:
            settings[_MODEL] = path
    if first_shard:
        settings[_MODEL] = first_shard
    return _Found(settings=settings, draft=draft)


def _is_gguf(item: os.DirEntry[str]) -> bool:
    return item.name.endswith(".gguf") and os.path.isfile(item)  # noqa: PTH113 (Path.is_file can raise)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"The folder of models cannot be read: {reason}."
        raise InputError("unreadable", message, "Check the path of --models-dir.", folder) from None
