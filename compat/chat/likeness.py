"""Bounds the edit distance between a chat template and one of which only a sketch is kept."""

import re
import zlib
from collections import Counter
from difflib import SequenceMatcher

from ..table.kinds import KnownTemplate


def sketch(template: str, gets: str) -> KnownTemplate:
    """What the support table keeps of a template, from which its text cannot be told."""
    return KnownTemplate(
        gets=gets, characters=dict(sorted(Counter(template).items())), pieces=_pieces(template)
    )


def _pieces(template: str) -> list[str]:
    pieces = filter(None, re.split(r"(?=\{[{%])", template))
    return [f"{zlib.crc32(piece.encode(errors='replace')):x}:{len(piece)}" for piece in pieces]


def least_distance(characters: Counter[str], known: KnownTemplate) -> int:
    """A lower bound: an edit takes away at most one character, and adds at most one."""
    others = Counter(known["characters"])
    return max((characters - others).total(), (others - characters).total())


def greatest_distance(template: str, known: KnownTemplate) -> int:
    """An upper bound: the cost of writing anew each run of pieces that differs."""
    own, others = _pieces(template), known["pieces"]
    return sum(
        max(_length(own[start:end]), _length(others[other_start:other_end]))
        for tag, start, end, other_start, other_end in SequenceMatcher(None, own, others, False).get_opcodes()
        if tag != "equal"
    )


def _length(pieces: list[str]) -> int:
    return sum(int(piece.partition(":")[2]) for piece in pieces)
