"""The hub's settings in the environment, as huggingface_hub reads them."""

import os
from pathlib import Path


def hub_endpoint() -> str:
    """The address of the hub, or of a mirror."""
    return (os.environ.get("HF_ENDPOINT", "").strip() or "https://huggingface.co").rstrip("/")


def hub_is_offline() -> bool:
    """Whether the environment forbids requests."""
    return _is_true("HF_HUB_OFFLINE") or _is_true("TRANSFORMERS_OFFLINE")


def home() -> Path:
    """The folder of huggingface_hub's cache and token."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return expand_path(os.environ.get("HF_HOME") or f"{cache}/huggingface")


def ca_bundle() -> str | None:
    """The file of CA certificates that the variables of requests, curl or OpenSSL name."""
    return first_variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def timeout(method: str) -> int | None:
    """The seconds for which a request may be silent, if the environment says."""
    value = os.environ.get(
        "HF_HUB_ETAG_TIMEOUT" if method == "HEAD" else "HF_HUB_DOWNLOAD_TIMEOUT", ""
    ).strip()
    return int(value) if value.isdecimal() and len(value) <= 6 else None


def variable_token() -> str | None:
    """The user's hub token in the environment."""
    if _is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    values = (os.environ.get(name, "").strip() for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"))
    return next(filter(None, values), None)


def login_token() -> str | None:
    """The token that `hf auth login` saved. It may have expired, since only the hub's tools renew it."""
    if _is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    try:
        file = expand_path(os.environ.get("HF_TOKEN_PATH") or home() / "token")
        return file.read_text("utf-8-sig").strip() or None
    except (OSError, RuntimeError, UnicodeError):
        return None


def first_variable(*names: str) -> str | None:
    """The value of the first of these environment variables that is set and not empty."""
    for name in names:
        if os.environ.get(name):
            return os.environ[name]
    return None


def expand_path(path: str | Path) -> Path:
    """Expand `$VARIABLE` and `~`."""
    return Path(os.path.expandvars(path)).expanduser()


def _is_true(name: str) -> bool:
    return os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE")
