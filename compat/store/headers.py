"""Headers, byte for byte, so that any later extractor or table can judge them without their source.

A header is its small runs, compressed together, and the digests of its large values, each stored once.
"""

import json
from functools import lru_cache
from typing import NamedTuple

from ..model import Header, Strings
from ..model.header import Piece
from .database import Database
from .packing import Damage, compress, digest, expand

_KEPT_VALUES = 16


class StoredHeader(NamedTuple):
    pieces: list[bytes]
    size: int | None
    assumed: bool


class Headers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._value = lru_cache(_KEPT_VALUES)(self._read_value)
        self._met_damage = False

    def find(self, content: str) -> StoredHeader | None:
        """None also if it is damaged, so that it is read anew."""
        query = "SELECT parts, data, size, assumed FROM content JOIN header USING (digest) WHERE name = ?"
        for parts, data, size, assumed in self._database.rows(query, content):
            try:
                small, pieces, start = expand(data), [], 0
                for length, name in json.loads(parts):
                    pieces += [small[start : start + length], self._value(name)]
                    start += length
                return StoredHeader([*pieces, small[start:]], size, bool(assumed))
            except Damage:
                self._met_damage = True
                return None
        return None

    def keep(self, content: str | None, size: int | None, header: Header) -> str:
        """Returns `content`, or a name made of the header itself if its source gave none."""
        encoded, names = header.encoded(), [_digest(piece) for piece in header.pieces[1::2]]
        small, parts = b"".join(encoded[::2]), json.dumps([*zip(map(len, encoded[::2]), names, strict=False)])
        whole = digest(parts.encode() + small)
        values = [
            {"digest": name, "data": compress(value)}
            for name, value in dict(zip(names, encoded[1::2], strict=True)).items()
            if self._met_damage
            or not self._database.rows("SELECT 1 FROM shared_bytes WHERE digest = ?", name)
        ]
        row = {
            "name": content or f"header:{whole}:{size}",
            "digest": whole,
            "size": size,
            "assumed": header.assumed,
        }
        with self._database.transaction() as writing:
            writing.insert_all("shared_bytes", values, "REPLACE")
            writing.insert("header", {"digest": whole, "parts": parts, "data": compress(small)}, "REPLACE")
            writing.insert("content", row, "IGNORE" if header.assumed else "REPLACE")
        return str(row["name"])

    def _read_value(self, name: str) -> bytes:
        return expand(self._database.rows("SELECT data FROM shared_bytes WHERE digest = ?", name)[0][0])


def _digest(piece: Piece) -> str:
    return (
        piece.once("digest", lambda: digest(piece.encoded)) if isinstance(piece, Strings) else digest(piece)
    )
