"""The least that Python can do with a header: walk its values with struct, and keep nothing."""

import struct
import sys

SIZES = (1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8)
STRING, ARRAY = 8, 9


def walk(data: bytes) -> None:
    number, at = struct.Struct("<Q").unpack_from, 24
    for _ in range(number(data, 16)[0]):
        at += 8 + number(data, at)[0]
        kind, count, at = data[at], 1, at + 4
        if kind == ARRAY:
            kind, count, at = data[at], number(data, at + 4)[0], at + 12
        at += count * SIZES[kind]
        for _ in range(count if kind == STRING else 0):
            at += 8 + number(data, at)[0]


with open(sys.argv[1], "rb") as file:  # noqa: PTH123 (pathlib would be a large part of its time)
    walk(file.read(16 << 20))
