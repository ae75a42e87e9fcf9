"""Headers, stored byte for byte, so that a later ggufcheck can check a model without its source.

A header's pieces alternate between runs of small values and single large values (see `Header.pieces`).
The runs are compressed together in `header.data`. Each large value, such as a vocabulary, is stored once in
`shared_bytes`. `header.parts` lists each run's length with the digest of the large value that follows it.
"""

import json
from functools import lru_cache
from typing import NamedTuple

from ..header.records import NO_STRINGS, Header, Piece, Strings
from ..util.memo import memoize
from .database import Database, OnConflict
from .packing import DECODE_ERRORS, compress, decompress, digest, fingerprint

_CACHED_VALUES = 16


class StoredHeader(NamedTuple):
    """A header's bytes, the size of its file, and whether its vocabulary was copied from another file."""

    pieces: list[bytes]
    size: int | None
    assumed: bool


class SplitHeader(NamedTuple):
    """A header in the form in which it is stored. `large_values` are keyed by their digests."""

    digest: str
    parts: str
    small_bytes: bytes
    large_values: dict[str, bytes]


def split_header(header: Header) -> SplitHeader:
    """Take a header's large values out of it, and name it by a digest."""
    encoded = header.encoded()
    small_runs = encoded[::2]
    digests = [_piece_digest(piece) for piece in header.pieces[1::2]]
    # The last run has no large value after it, and so no entry.
    parts = json.dumps(list(zip(map(len, small_runs), digests, strict=False)))
    small_bytes = b"".join(small_runs)
    return SplitHeader(
        digest=digest(parts.encode() + small_bytes),
        parts=parts,
        small_bytes=small_bytes,
        large_values=dict(zip(digests, encoded[1::2], strict=True)),
    )


def vocab_digest(header: Header) -> str | None:
    """Return a hash of the tokens, their types, and their merges or else their scores.

    It is None if there are no tokens, or if they were copied from another file.
    """
    tokens = header.strings("tokenizer.ggml.tokens")
    if tokens is NO_STRINGS or header.assumed:
        return None
    merges = header.strings("tokenizer.ggml.merges")
    ranking = _strings_digest(merges) if merges else _numbers_digest(header, "tokenizer.ggml.scores")
    return fingerprint(_strings_digest(tokens), _numbers_digest(header, "tokenizer.ggml.token_type"), ranking)


def _numbers_digest(header: Header, key: str) -> str | None:
    value = header.metadata.get(key)
    if not value or value.item_type in (None, "str", "arr"):
        return None
    return digest(bytes(value.data))


class Headers:
    """The stored headers, by content id: what a source calls a file's bytes, such as their SHA-256."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._large_value = lru_cache(_CACHED_VALUES)(self._read_large_value)
        self._found_damage = False

    def find(self, content_id: str) -> StoredHeader | None:
        """Return a stored header. A damaged one counts as missing, so that it is read and stored again."""
        query = "SELECT parts, data, size, assumed FROM content JOIN header USING (digest) WHERE name = ?"
        for parts, data, size, assumed in self._database.rows(query, content_id):
            try:
                return StoredHeader(pieces=self._pieces(parts, data), size=size, assumed=bool(assumed))
            except DECODE_ERRORS:
                self._found_damage = True
        return None

    def save(self, content_id: str | None, size: int | None, header: Header) -> str:
        """Store a header and return its content id, which is made from the header if the source gave none."""
        header_digest, parts, small_bytes, large_values = split_header(header)
        content_id = content_id or f"header:{header_digest}:{size}"

        # Compress before the transaction, to hold the lock briefly.
        shared_rows = []
        for value_digest, value in large_values.items():
            if self._found_damage or not self._has_large_value(value_digest):
                shared_rows.append({"digest": value_digest, "data": compress(value)})
        header_row = {"digest": header_digest, "parts": parts, "data": compress(small_bytes)}
        content_row = {"name": content_id, "digest": header_digest, "size": size, "assumed": header.assumed}
        on_conflict: OnConflict = "REPLACE"
        if header.assumed:
            on_conflict = "IGNORE"  # never replace a header that was read in full
        with self._database.transaction() as transaction:
            transaction.insert_all("shared_bytes", shared_rows, on_conflict="REPLACE")
            transaction.insert("header", header_row, on_conflict="REPLACE")
            transaction.insert("content", content_row, on_conflict=on_conflict)
        return content_id

    def _pieces(self, parts: str, data: bytes) -> list[bytes]:
        small_bytes = decompress(data)
        pieces = []
        start = 0
        for length, value_digest in json.loads(parts):
            pieces.append(small_bytes[start : start + length])
            pieces.append(self._large_value(value_digest))
            start += length
        pieces.append(small_bytes[start:])
        return pieces

    def _has_large_value(self, value_digest: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM shared_bytes WHERE digest = ?", value_digest))

    def _read_large_value(self, value_digest: str) -> bytes:
        [(data,)] = self._database.rows("SELECT data FROM shared_bytes WHERE digest = ?", value_digest)
        return decompress(data)


def _piece_digest(piece: Piece) -> str:
    if isinstance(piece, Strings):
        return _strings_digest(piece)
    return digest(piece)


@memoize
def _strings_digest(strings: Strings) -> str:
    return digest(strings.encoded)
