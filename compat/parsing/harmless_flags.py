"""Chooses the words of a command line that are safe to try on an installed program."""

import re
from collections.abc import Sequence

from ..util.secrets import MASK
from .build_flags import FlagSet
from .flag_uses import Use, read_uses

# In the name of a flag that upstream never had, these suggest that it downloads, connects or writes.
_MAY_ACT = re.compile(r"hf|url|repo|download|pull|default|rpc|connect|log|save|dump|out|write|install|update")
_PATH_OR_ADDRESS = re.compile(r"[/\\~]|:\d|^\.")


def harmless_words(words: Sequence[str], flags: FlagSet) -> list[str]:
    """Leave out each flag that names a model, a file or an address, or whose handler does more than parse."""
    return [word for use in read_uses(words, flags) if _is_harmless(use) for word in use.words]


def _is_harmless(use: Use) -> bool:
    if any("://" in word or MASK in word for word in use.words):
        return False
    if use.flag is None:
        return not _MAY_ACT.search(use.word.lower()) and not any(map(_PATH_OR_ADDRESS.search, use.words))
    if "effect" in use.flag.facts or (use.spec and use.spec.source):
        return False
    # The program runs in an empty folder, where a relative path names nothing.
    return not {"file", "folder"} & set(use.flag.facts.get("takes", ()))
