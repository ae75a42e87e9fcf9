"""Where other programs keep the models that they have downloaded."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import ollama_store, settings
from .references import Reference


def downloaded() -> Iterator[Reference]:
    """References to the Hugging Face cache, llama.cpp's cache, LM Studio's folder and Ollama's models."""
    folders = (_hugging_face(), *_llama_cpp(), _lm_studio() / "models")
    yield from dict.fromkeys(folder for folder in folders if folder.is_dir())
    yield from ollama_store.pulled()


def _variable(*names: str) -> Path | None:
    given = next(filter(None, map(os.environ.get, names)), None)
    return Path(os.path.expandvars(given)).expanduser() if given else None


def _hugging_face() -> Path:
    return _variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or settings.home() / "hub"


def _llama_cpp() -> list[Path]:
    if own := _variable("LLAMA_CACHE"):
        return [own]
    linux = _variable("XDG_CACHE_HOME") or Path.home() / ".cache"
    return [
        base / "llama.cpp"
        for base in (linux, Path.home() / "Library/Caches", _variable("LOCALAPPDATA"))
        if base
    ]


def _lm_studio() -> Path:
    if own := _variable("LMSTUDIO_HOME"):
        return own
    with suppress(OSError, ValueError):
        if pointed := (Path.home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip():
            return Path(pointed)
    older = Path.home() / ".cache/lm-studio"
    return older if older.is_dir() else Path.home() / ".lmstudio"
