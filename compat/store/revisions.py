"""Revisions of a model. The current one has the plain ref; a replaced or deleted one has a pinned ref."""

import re
from collections.abc import Callable
from typing import NamedTuple

from .database import Transaction

LAST_CHARACTER = "\U0010ffff"
"""The texts that start with a prefix sort from the prefix up to the prefix followed by this."""
_HUB_REF = re.compile(r"(?P<repo>hf:[^/]+/[^/@]+)(?:@[^/]+)?(?P<path>/.+)", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:ud[89a-f][0-9a-f]{2}|x00)")
_IDENTITY_DIGITS = 12


class Replaced(NamedTuple):
    """A model that has changed since it was last stored."""

    ref: str
    earlier: str
    """The ref under which its earlier revision is kept."""


def pinned_refs(origin: str, revision: str | None, identity: str | None, model_id: int) -> list[str]:
    """Return refs for a revision that is no longer current, the best first. The hub can resolve its own."""
    refs = []
    on_hub = _HUB_REF.fullmatch(origin)
    if on_hub and revision:
        refs.append(f"{on_hub['repo']}@{revision}{on_hub['path']}")
    digits = identity or "0" * _IDENTITY_DIGITS
    refs.append(f"{origin}@{digits[:_IDENTITY_DIGITS]}")
    refs.append(f"{origin}@{model_id}")
    return refs


def supersede(transaction: Transaction, ref: str) -> str | None:
    """Move the model with this ref to a pinned ref, and return that. Its checks stay with it."""
    query = "SELECT id, revision, identity FROM model WHERE ref = ?"
    for model_id, revision, identity in transaction.run(query, ref):
        for pinned in pinned_refs(ref, revision, identity, model_id):
            if not transaction.run("SELECT 1 FROM model WHERE ref = ?", pinned):
                transaction.update("model", model_id, {"ref": pinned, "superseded_at": transaction.now})
                return pinned
    return None


def retire(transaction: Transaction, ref: str) -> str | None:
    """Record that a file is gone from its source. Return its model's pinned ref, if it had a model.

    The model is current again if the same file is stored later.
    """
    transaction.run("DELETE FROM failure WHERE ref = ?", ref)
    if transaction.run("SELECT 1 FROM model WHERE ref = ? AND superseded_at IS NULL", ref):
        return supersede(transaction, ref)
    return None


def retire_missing(transaction: Transaction, prefix: str, is_gone: Callable[[str], bool]) -> list[str]:
    """Retire the files of a folder or repo whose ref `is_gone`, and return the retired models' refs.

    `prefix` ends with its separator, as in "/models/" or "hf:OWNER/REPO/".
    """
    query = """SELECT ref FROM model WHERE ref >= ? AND ref < ? AND superseded_at IS NULL
        UNION SELECT ref FROM failure WHERE ref > ? AND ref < ?"""
    end = prefix + LAST_CHARACTER
    stored = {ref for (ref,) in transaction.run(query, prefix, end, prefix, end)}
    retired = []
    for ref in sorted(stored):
        # A backslash in a stored ref may be the name's own, or an escape. Both readings must be gone.
        if is_gone(ref) and is_gone(_unescape(ref)) and retire(transaction, ref):
            retired.append(ref)
    return retired


def _unescape(ref: str) -> str:
    """Undo what `storable` does to a name that is not valid Unicode."""

    def character(escape: re.Match[str]) -> str:
        return escape.group().encode().decode("unicode_escape")

    return _ESCAPE.sub(character, ref)
