"""The hub's environment variables, read as huggingface_hub reads them."""

import os
from pathlib import Path


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT", "").strip() or "https://huggingface.co").rstrip("/")


def offline() -> bool:
    return _is_set("HF_HUB_OFFLINE") or _is_set("TRANSFORMERS_OFFLINE")


def token() -> str | None:
    if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if given := os.environ.get(name, "").strip():
            return given
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    file = os.path.expandvars(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")
    try:
        return Path(file).expanduser().read_text("utf-8-sig").strip() or None
    except (OSError, RuntimeError, UnicodeError):
        return None


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE")
