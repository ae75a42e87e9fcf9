"""Hides keys, tokens and passwords, so that text can be shown and stored.

Each pattern reads a stretch of text once, so that masking takes linear time whatever it is given.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "***"
FILL_IN_SECRETS = f"Before you paste this, put your own key or token in the place of {MASK}."

# The patterns are compiled on first use: every command imports this module, and few texts hold a secret.
# This also matches other programs' flags and misspelt ones, whose values are as secret.
_SECRET_FLAG = (
    r"(?i)-hft|-++(?:[\w-]{0,64}(?:keys?|token|secret|password|connect.code|servers.json)|api.?k\w*|hf.?t\w*)"
)
_SECRET_VARIABLE = (
    r"(?!.*_(?:PATH|FILE|DIR|DIRECTORY|FOLDER|SOCK)$)(?:.*_)?(?:[A-Z]*(?:KEYS?|TOKEN|SECRETS?|PASSW(?:OR)?D|PASSPHRASE)"
    r"|PASS|PAT|AUTH|CREDENTIALS?|COOKIE|DSN|WEBHOOK)(?:_.*)?"
)
_SECRET_SETTING = (
    r"(?i).*(?:(?:api|access|secret|private).?keys?|secret|passw(?:or)?d|authorization"
    r"|(?:access|auth|api|bearer|refresh|session|hf).?token)"
)
_FLAG = r"(?s)-[a-zA-Z-]{1,10}|--[a-z][a-z_.\d-]*+(?:=.*)?"
_NAME = r"(?<![\w.-])[\w.-]++(?=\\*+[\"']?[ \t]*+[:=])|(?<![\w.-])-[\w.-]++"
_VALUE = r"""(?P<quote>\\*+["'])(?:(?!(?P=quote)).)*+(?P=quote)?|[^\s"'`]++"""
_AFTER_FLAG = rf"""(?:=|["'], ?(?=["'][^-])|[ \t]++(?!-))(?P<value>{_VALUE})"""
_AFTER_NAME = rf"""\\*+["']?[ \t]*+[:=][ \t]*+(?:(?i:bearer|basic) )?(?P<value>{_VALUE})"""
_BEARER_OR_HUB_TOKEN = r"""(?<=\bBearer )[^\s"'`\\]++|\bhf_[A-Za-z0-9]{20,}+"""
# A URL that was taken for a path has lost one slash.
_URL = r"""(?P<start>://|(?<=https):/|(?<=http):/)(?:[^\s/?#"]*@)?+(?P<rest>(?:[^\s",]|,(?!\w{1,16}://))*+)"""
_PASSWORD_FOR_A_PORT = r"[^\[:/?#]*+:(?!\d*+(?:[/?#\\'`),;:]|\.(?!\w)|$)|[$%{])"
_CLOSING_PUNCTUATION = "`'.,:;)\\"
_PROSE = r"(?i)a|the|and|or|is|in|it|to|as|has|needs|takes|with|was|for"
"""Words that follow a flag or a variable in a sentence, and are not its value."""
_LONGEST_NAME = 100
_SHORTEST_KEY = 8


def masked(value: T) -> T:
    """Return a value with the secrets in all its texts masked. Whatever is shown or stored passes here.

    Records are followed field by field. Of a record with `masked_fields`, the other fields hold nothing that
    a user wrote, and stay whole.
    """
    return cast(T, _masked(value))


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return _mask_text(value)
    if not value or isinstance(value, int):
        return value
    if hasattr(value, "_replace"):
        return _masked_record(value)
    if isinstance(value, tuple | list):
        if isinstance(value[0], str) and all(map(isinstance, value, repeat(str))):
            return type(value)(_masked_words(tuple(value)))
        return type(value)(map(_masked, value))
    if isinstance(value, Mapping):
        return {name: _masked_setting(name, setting) for name, setting in value.items()}
    return value


def _masked_record(record: Any) -> Any:
    """Mask a named tuple. One without a secret is returned itself."""
    changes = {}
    for name in getattr(record, "masked_fields", record._fields):
        field = getattr(record, name)
        if field and (shown := _masked(field)) != field:
            changes[name] = shown
    return record._replace(**changes) if changes else record


@lru_cache(maxsize=4096)  # the cells of a sweep have few command lines, and fewer lists of sentences
def _masked_words(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(mask_secrets(words))


def mask_secrets(words: Iterable[str]) -> list[str]:
    """Mask the words of a command line, where a flag tells that the next is secret. None is left out."""
    shown = []
    is_secret = False
    for word in words:
        if is_secret and not re.fullmatch(_FLAG, word):
            shown.append(MASK)
        else:
            shown.append(_mask_text(word))
            is_secret = _is_secret_flag(word)
    return shown


def is_secret_variable(name: str, value: str) -> bool:
    """Tell by its name whether a variable holds a key or the like. A path or a short word is none."""
    if len(value) < _SHORTEST_KEY or len(name) > _LONGEST_NAME or os.path.lexists(value):
        return False
    return re.fullmatch(_SECRET_VARIABLE, name.upper()) is not None


@lru_cache(maxsize=1024)
def _is_secret_flag(word: str) -> bool:
    return word.startswith("-") and re.fullmatch(_SECRET_FLAG, word) is not None


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    is_variable = name != "KEY" and name.isupper() and re.fullmatch(_SECRET_VARIABLE, name)
    return bool(is_variable or re.fullmatch(_SECRET_SETTING, name))


def _masked_setting(name: str, setting: object) -> object:
    """Mask what a plan gives for the flag of this name: one value, or the values of an axis."""
    if not _is_secret_flag(f"--{name}"):
        return _masked(setting)
    if isinstance(setting, tuple | list):
        return [MASK] * len(setting)
    return MASK


@lru_cache(maxsize=16384)
def _mask_text(text: str) -> str:
    """Replace keys and tokens by MASK, and drop the credentials and queries of URLs."""
    if not any(sign in text for sign in (":", "=", "-", "Bearer ", "hf_")):
        return text
    text = re.sub(_URL, _without_credentials, text)
    return re.sub(_BEARER_OR_HUB_TOKEN, MASK, _mask_named_values(text))


def _mask_named_values(text: str) -> str:
    """Mask the values of the flags, variables and JSON fields whose names tell that they are secret."""
    pieces = []
    copied = 0
    for name in re.finditer(_NAME, text):
        found = _secret_after(name) if name.start() >= copied else None
        if found:
            quote = found["quote"] or ""
            pieces += [text[copied : found.start("value")], quote, MASK, quote]
            copied = found.end()
    return "".join([*pieces, text[copied:]])


def _secret_after(match: re.Match[str]) -> re.Match[str] | None:
    name = match.group()[-_LONGEST_NAME:]
    is_field = name.lower() in ("key", "token") and match.string.startswith(('"', '\\"'), match.end())
    found = None
    if _is_secret_flag(name):
        found = re.compile(_AFTER_FLAG).match(match.string, match.end())
    elif is_field or _is_secret_name(name):
        found = re.compile(_AFTER_NAME).match(match.string, match.end())
    return found if found and not re.fullmatch(_PROSE, found["value"]) else None


def _without_credentials(url: re.Match[str]) -> str:
    rest = url["rest"]
    is_web = url.string.endswith(("http", "https"), 0, url.start())
    if is_web and re.match(_PASSWORD_FOR_A_PORT, rest):  # it holds a slash, or its host was cut off
        rest = rest.rpartition("@")[2] if "@" in rest else MASK
    address, *query = re.split(r"[?#]", rest, maxsplit=1)
    address = re.sub(r"://[^/]*@", "://", address)  # of a URL within the URL, as for a proxy
    punctuation = "".join(text.removeprefix(text.rstrip(_CLOSING_PUNCTUATION)) for text in query)
    return f"{url['start']}{address}{punctuation}"
