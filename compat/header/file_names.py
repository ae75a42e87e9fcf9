"""llama.cpp's conventions for file names."""

import re
from typing import NamedTuple

_SHARD = re.compile(r"(?P<prefix>.*)-(?P<number>\d{5})-of-(?P<total>\d{5})\.gguf", re.DOTALL)
_BYTE_PIECE = re.compile(r"\.part\d+of\d+$|[-.]split-[a-z]+$|\.gguf\.(?:\d{2,3}|a[a-z])$")
_DRAFT_MARKERS = ("mtp-", "eagle3-", "dflash-", "dspark-")


class ShardName(NamedTuple):
    """The parts of a name such as `model-00002-of-00003.gguf`. Shards are numbered from 1."""

    prefix: str
    number: int
    total: int

    def sibling(self, number: int) -> str:
        """The name of another shard of the same model. Mirrors llama_split_path."""
        return f"{self.prefix}-{number:05}-of-{self.total:05}.gguf"


def shard_name(name: str) -> ShardName | None:
    """Parse a shard's name or path. None if it is not named like a shard."""
    match = _SHARD.fullmatch(name)
    if not match:
        return None
    return ShardName(prefix=match["prefix"], number=int(match["number"]), total=int(match["total"]))


def is_byte_piece(name: str) -> bool:
    """Whether the name is that of a file cut by `split`, as opposed to a shard with its own header."""
    return bool(_BYTE_PIECE.search(name))


def is_companion_name(name: str) -> bool:
    """Whether llama.cpp skips the file when it looks for a model in a repo."""
    return "mmproj" in name or "imatrix" in name or is_draft_name(name)


def is_draft_name(name: str) -> bool:
    """Whether the name is that of a draft model for speculative decoding."""
    return any(marker in name for marker in _DRAFT_MARKERS)
