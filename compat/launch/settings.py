"""Reduces a launch's flags to what is stored and shown of them: its settings, and its flags by name.

Every check imports this module, but only one with flags needs their reader.
"""

import re
import shlex
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ..util.files import read_knowledge

if TYPE_CHECKING:
    from .flag_uses import Use

# They describe the machine or its clients, and never reach the runtime.
_OWN_OPTIONS = ("--ram", "--vram", "--unified", "--backend", "--request")
_PLAIN_WORDS = r"[\w@%+=:,./ -]*"


@cache
def incidental_flags() -> frozenset[str]:
    """The flags whose values have no bearing on whether a model works."""
    groups = read_knowledge("flags.json")["incidental"]
    return frozenset(name for names in groups.values() for name in names)


@lru_cache(maxsize=4096)  # a sweep has the same flags for each model and runtime
def settings_of(flags: str) -> str:
    """Give each flag its first name, sort them, and leave out those that have no bearing on the outcome.

    That makes one text of all the ways to ask for the same launch. `flags` are quoted as for a shell. A file
    is named without its folder.
    """
    if not flags:
        return ""
    words = flags.split() if re.fullmatch(_PLAIN_WORDS, flags) else shlex.split(flags)  # shlex is slow
    by_setting: dict[str, list[str]] = {}
    for use in _uses_with_their_strays(words):
        spec = use.spec
        if use.name in incidental_flags() or use.name in _OWN_OPTIONS or (spec and spec.source):
            continue
        if spec is None:
            by_setting[use.name] = [use.name, *use.arguments]
            continue
        values = list(use.arguments)
        if spec.is_path:
            values = [re.split(r"[/\\]", path).pop() for path in values]
        if spec.if_bare and not values:
            values = ["on"]
        setting = str(spec.field or spec.name)
        if spec.appends or spec.joins:
            by_setting.setdefault(setting, []).extend([spec.name, *values])
        else:
            by_setting[setting] = [spec.name, *values]
    return shlex.join(word for words in sorted(by_setting.values()) for word in words)


def _uses_with_their_strays(words: Sequence[str]) -> list["Use"]:
    """Give stray words to the flag before them, since a log shows a value with spaces as several words."""
    from .flag_uses import looks_like_a_flag, read_uses

    uses: list[Use] = []
    for use in read_uses(words):
        if not use.is_stray:
            uses.append(use)
        elif uses and not looks_like_a_flag(uses[-1].argument):
            uses[-1] = uses[-1]._replace(arguments=(*uses[-1].arguments, *use.words))
        else:
            uses.append(use._replace(name=use.word, arguments=use.values))
    return uses


def flags_by_name(words: Sequence[str]) -> dict[str, bool | int | str]:
    """Turn a command line into flags by name, as a plan writes them. A flag without a value is True."""
    if not words:
        return {}
    from .flag_uses import read_uses

    named: dict[str, bool | int | str] = {}
    for use in read_uses(words):
        if use.is_stray:
            continue
        name = use.typed_name.lstrip("-")
        if re.fullmatch(r"-?[0-9]{1,18}", use.argument):
            named[name] = int(use.argument)
        else:
            named[name] = use.argument if use.arguments else True
    return named
