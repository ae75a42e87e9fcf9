"""Models' facts and revisions, the builds that load them, and the files that could not be read.

The current revision of a model has the plain ref; a replaced or deleted one has a pinned ref.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..header.facts import Summary
from ..header.records import Shard
from ..table.capabilities import BuildRange
from .access import CURRENT_FORMAT, damaged
from .database import Database, Transaction, storable
from .headers import split_header
from .packing import DECODE_ERRORS, TensorGroup, digest, fingerprint, pack_summary, unpack_summary

LAST_CHARACTER = "\U0010ffff"
"""The texts that start with a prefix sort from the prefix up to the prefix followed by this."""
_HUB_REF = re.compile(r"(?P<repo>hf:[^/]+/[^/@]+)(?:@[^/]+)?(?P<path>/.+)", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:ud[89a-f][0-9a-f]{2}|x00)")
_IDENTITY_DIGITS = 12

_LONGEST_INLINE_TEXT = 200  # a longer value goes to shared_text
_HASHES_OF_FILES = ("sha256:", "git:")  # how the content ids start that come from the bytes themselves
_LONGEST_KEY = 500  # what a PostgreSQL index can hold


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


class StoredShard(NamedTuple):
    """One file of a stored model. `content` is its content id: None if it is absent or has a `problem`."""

    name: str
    content: str | None
    problem: str | None


class StoredFile(NamedTuple):
    """What is needed to find a model's headers without its source."""

    ref: str
    repo: str | None
    revision: str | None
    shards: list[StoredShard]


class StoredModel(NamedTuple):
    """A model's stored facts. A `companion` is a projector, draft or the like."""

    id: int
    summary: Summary
    companion: bool
    has_build_ranges: bool
    identity: str
    vocab_digest: str | None


class NewModel(NamedTuple):
    """What is stored of a model that the database does not have yet."""

    summary: Summary
    shards: Sequence[StoredShard]
    content_key: str | None
    is_companion: bool
    vocab_digest: str | None
    tensors: Sequence[TensorGroup]


class SavedModel(NamedTuple):
    """The id of a model that was just stored, and the pinned ref of the revision that it replaced."""

    id: int
    replaced_ref: str | None


class Models:
    """The stored models. Whatever was computed under another `cache_version` is ignored.

    A `content_key` is a hash of the names and content ids of a model's files.
    """

    def __init__(self, database: Database, cache_version: str) -> None:
        self._database = database
        self._cache_version = cache_version

    def find(self, ref: str, content_key: str) -> StoredModel | None:
        """Return a model's facts, unless its files have changed or the row is damaged."""
        if not self._database.has_format(CURRENT_FORMAT):  # an older one holds nothing of this cache version
            return None
        query = """SELECT id, summary, companion, surveyor, identity, vocab_digest FROM model
            WHERE ref = ? AND seen = ? AND extractor = ?"""
        found = self._database.rows(query, ref, content_key, self._cache_version)
        for model_id, packed, companion, ranges_version, identity, vocab_digest in found:
            try:
                summary = unpack_summary(packed, self._shared_text)
            except DECODE_ERRORS:
                return None
            return StoredModel(
                id=model_id,
                summary=summary,
                companion=bool(companion),
                has_build_ranges=ranges_version == self._cache_version,
                identity=identity,
                vocab_digest=vocab_digest,
            )
        return None

    def files(self, prefix: str) -> list[StoredFile]:
        """Return the models with stored headers whose refs start with `prefix`, pinned refs included."""
        query = "SELECT ref, repo, revision, shards FROM model WHERE ref >= ? AND ref < ? AND shards NOT NULL"
        files = []
        for ref, repo, revision, shards_json in self._database.rows(query, prefix, prefix + LAST_CHARACTER):
            try:
                shards = [StoredShard(*shard) for shard in json.loads(shards_json)]
            except DECODE_ERRORS:
                raise damaged(self._database.path) from None
            files.append(StoredFile(ref=ref, repo=repo, revision=revision, shards=shards))
        return files

    def save(self, transaction: Transaction, model: NewModel) -> SavedModel:
        """Store a model's facts, as a new revision if its headers differ from those under its ref."""
        summary, shards = model.summary, model.shards
        identity = fingerprint([_shard_identity(transaction, shard) for shard in shards])
        saved = _find_or_add_row(transaction, summary.ref, identity)
        for table in ("model_type", "model_tensor", "model_key", "model_span"):
            transaction.run(f"DELETE FROM {table} WHERE model_id = ?", saved.id)
        _save_tensor_types(transaction, saved.id, summary)
        _save_tensors(transaction, saved.id, model.tensors)
        shared_digests = _save_metadata(transaction, saved.id, summary)

        # A column that is named after a field of Summary is filled from it.
        facts = summary._asdict()
        row = {name: facts[name] for name in transaction.columns("model") if name in facts}
        if summary.tokenizer:
            row["tokenizer_model"] = summary.tokenizer.model
            row["pre_tokenizer"] = summary.tokenizer.pre
            row["vocab_size"] = summary.tokenizer.vocab_size
        else:
            row |= dict.fromkeys(("tokenizer_model", "pre_tokenizer", "vocab_size"))
        row |= {
            "file": summary.files[0],
            "companion": model.is_companion,
            "sha256": _sha256(shards),
            "vocab_digest": model.vocab_digest,
            "template_digest": fingerprint(summary.chat_template) if summary.chat_template else None,
            "identity": identity,
            "seen": model.content_key,
            "extractor": self._cache_version,
            "surveyor": None,
            "shards": json.dumps(shards),
            "summary": pack_summary(summary, shared_digests),
        }
        transaction.update("model", saved.id, row)
        return saved

    def confirm(self, transaction: Transaction, model_id: int, ref: str, revision: str | None) -> None:
        """Record that a model's source still has it, at this revision."""
        transaction.update("model", model_id, {"read_at": transaction.now, "revision": revision})
        transaction.run("DELETE FROM failure WHERE ref = ?", ref)

    def save_build_ranges(
        self,
        transaction: Transaction,
        model_id: int,
        loads: Sequence[BuildRange],
        fails: Mapping[BuildRange, str],
    ) -> None:
        """Store the ranges of upstream builds that load a model, and those that fail to, with the cause."""
        transaction.run("DELETE FROM model_span WHERE model_id = ?", model_id)
        rows = [
            {
                "model_id": model_id,
                "outcome": "fails" if code else "loads",
                "first_build": first,
                "first_build_without": end,
                "code": code,
            }
            for (first, end), code in {**dict.fromkeys(loads), **fails}.items()
        ]
        transaction.insert_all("model_span", rows)
        transaction.update("model", model_id, {"surveyor": self._cache_version})

    def find_failure(self, ref: str, content_key: str) -> InputError | None:
        """Return the error that these very files gave before."""
        query = "SELECT code, message, fix FROM failure WHERE ref = ? AND seen = ?"
        for code, message, fix in self._database.rows(query, ref, self._failure_key(content_key)):
            return InputError(code, message, fix, ref)
        return None

    def save_failure(self, transaction: Transaction, error: InputError, content_key: str | None) -> None:
        """Record why a ref could not be read.

        Give `content_key` only if the file itself is at fault. It is then not read again until it changes,
        and the model that was stored under its ref becomes an earlier revision.
        """
        row = {
            "ref": error.ref,
            "code": error.code,
            "message": error.message,
            "fix": error.fix,
            "failed_at": transaction.now,
        }
        if content_key and error.ref:
            row["seen"] = self._failure_key(content_key)
            supersede(transaction, error.ref)
        transaction.insert("failure", row, on_conflict="REPLACE")

    def _failure_key(self, content_key: str) -> str:
        return fingerprint(content_key, self._cache_version)

    def _shared_text(self, text_digest: str) -> str:
        [(text,)] = self._database.rows("SELECT value FROM shared_text WHERE digest = ?", text_digest)
        return str(text)


def forget(transaction: Transaction, ref: str) -> int | None:
    """Delete the model with this ref, or all in this folder or repo, with their checks and runs.

    Return how many models went, or None if there was neither a model nor a run. The headers stay, so that
    reading one again costs nothing.
    """
    folder = ref.rstrip("/\\")
    condition = "{column} = ? OR substr({column}, 1, ?) IN (?, ?)"
    values = (ref, len(storable(folder)) + 1, f"{folder}/", f"{folder}\\")
    transaction.run(f"DELETE FROM failure WHERE {condition.format(column='ref')}", *values)
    pinned = "(origin, identity) IN (SELECT origin, identity FROM model WHERE ref = ?)"
    transaction.run(f"DELETE FROM run WHERE {pinned} OR {condition.format(column='origin')}", ref, *values)
    [(run_count,)] = transaction.run("SELECT changes()")
    transaction.run(f"DELETE FROM model WHERE ref = ? OR {condition.format(column='origin')}", ref, *values)
    [(model_count,)] = transaction.run("SELECT changes()")
    if not model_count and not run_count:
        return None
    return int(model_count)


def earlier_revision(database: Database, ref: str, identity: str) -> str | None:
    """Return the ref of the stored revision before the one with this ref and identity, stored or not."""
    query = """SELECT ref, identity FROM model
        WHERE origin = coalesce((SELECT origin FROM model WHERE ref = ?), ?) AND shards NOT NULL
        ORDER BY superseded_at IS NULL, superseded_at, read_at, id"""
    earlier = None
    for stored_ref, stored_identity in database.rows(query, ref, ref):
        if stored_identity != identity:
            earlier = stored_ref
        elif stored_ref == ref:
            break
    return earlier


def identity_of(shards: Iterable[tuple[Shard, str | None]]) -> str:
    """Return the identity that `Models.save` gives the model with these shards, each with its content id."""
    identities: list[object] = []
    for shard, content in shards:
        if not shard.header:
            identities.append(None)
        elif content and content.startswith(_HASHES_OF_FILES):
            identities.append(content)
        else:
            identities.append([(split_header(shard.header).digest, shard.size)])
    return fingerprint(identities)


def _shard_identity(transaction: Transaction, shard: StoredShard) -> object:
    """Return what tells a shard's revisions apart: the hub's hash of the file, else its header and size.

    A local file's content id will not do, since it changes when the file is touched or copied back.
    """
    if not shard.content or shard.content.startswith(_HASHES_OF_FILES):
        return shard.content
    return transaction.run("SELECT digest, size FROM content WHERE name = ?", shard.content)


def _find_or_add_row(transaction: Transaction, ref: str, identity: str) -> SavedModel:
    """Give `ref` to the row of this revision, superseding any other that has it."""
    # A row from format 0001 has no identity, and is taken over.
    query = "SELECT id FROM model WHERE ref = ? AND (identity IS NULL OR identity = ?)"
    for (model_id,) in transaction.run(query, ref, identity):
        return SavedModel(id=model_id, replaced_ref=None)
    replaced_ref = supersede(transaction, ref)
    for (model_id,) in transaction.run(
        "SELECT id FROM model WHERE origin = ? AND identity = ?", ref, identity
    ):
        transaction.update("model", model_id, {"ref": ref, "superseded_at": None})
        return SavedModel(id=model_id, replaced_ref=replaced_ref)
    model_id = transaction.insert("model", {"ref": ref, "origin": ref, "read_at": transaction.now})
    return SavedModel(id=model_id, replaced_ref=replaced_ref)


def _save_tensor_types(transaction: Transaction, model_id: int, summary: Summary) -> None:
    rows = [
        {"model_id": model_id, "type": name, "tensors": share.tensors, "bytes": share.bytes}
        for name, share in summary.tensor_types.items()
    ]
    transaction.insert_all("model_type", rows)


def _save_tensors(transaction: Transaction, model_id: int, groups: Sequence[TensorGroup]) -> None:
    rows = [
        {"model_id": model_id, "position": position} | group._asdict()
        for position, group in enumerate(groups)
    ]
    transaction.insert_all("model_tensor", rows)


def _sha256(shards: Sequence[StoredShard]) -> str | None:
    """Return the SHA-256 of a model's first file, if its source gave that."""
    content = shards[0].content if shards else None
    algorithm, _, value = (content or "").partition(":")
    return value if algorithm == "sha256" else None


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _save_metadata(transaction: Transaction, model_id: int, summary: Summary) -> dict[str, str]:
    """Store a model's keys. Return the digest of each key whose value is now in shared_text unchanged."""
    rows = []
    shared_digests = {}
    for key, value in summary.metadata.items():
        text = storable(_as_text(value))
        row = {"model_id": model_id, "key": key[:_LONGEST_KEY], "value": text, "digest": None}
        if len(text) > _LONGEST_INLINE_TEXT:
            text_digest = digest(text.encode())
            transaction.insert("shared_text", {"digest": text_digest, "value": text}, on_conflict="IGNORE")
            row |= {"value": None, "digest": text_digest}
            if text == value:
                shared_digests[key] = text_digest
        rows.append(row)
    transaction.insert_all("model_key", rows, on_conflict="IGNORE")
    return shared_digests
