"""The streaming parser for GGUF versions 2 and 3. Of any other file, it tells what that is.

It reads whatever can be read, including what llama.cpp refuses (unknown tensor types, nested
arrays, big-endian files): the rules decide whether that loads.
The format is specified in ggml's docs/gguf.md, and llama.cpp reads it in gguf_init_from_file_impl.
"""

import struct
import sys
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import ASK_CONVERTIBLE, InputError
from ..util.formatting import decode
from .cursor import Cursor, ListReader, check_limit, damaged
from .file_names import is_byte_piece
from .records import Header, Stream, Tensor, Value

_CONVERT = "Get a GGUF of the model, or make one with llama.cpp's convert_hf_to_gguf.py."
_FETCH = "Fetch the content: `git lfs pull`, or `hf download`."
# The bytes that a file may start with, what it is then, and the fix.
_SIGNATURES: list[tuple[tuple[bytes, ...], str, str]] = [
    ((b"version https://git-lfs",), "a Git LFS pointer", _FETCH),
    ((b"# xet version",), "a Xet pointer", _FETCH),
    ((b"lmgg", b"fmgg", b"tjgg", b"algg"), "in a legacy GGML/GGJT format from before GGUF", _CONVERT),
    ((b"MZqFpD",), "a llamafile, an executable with the GGUF inside", "Extract the GGUF with `unzip`."),
    (
        (b"PK\x03\x04",),
        "a zip archive or a PyTorch checkpoint",
        f"If it is an archive, unpack it. {_CONVERT}",
    ),
    ((b"\x1f\x8b", b"\x28\xb5\x2f\xfd"), "compressed", "Unpack it first."),
]

MAX_ARRAY_ITEMS = 1 << 24
MAX_ITEMS = 1 << 25
MAX_TENSORS = 1 << 20
MAX_KEYS = 1 << 16
MAX_NAME = 65_535
MAX_DIMENSIONS = 8
MAX_NESTING = 8
MAX_INNER_ARRAYS = 1 << 16

# In the order of gguf_type. A string and an array have no struct code.
_TYPES = ("u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "str", "arr", "u64", "i64", "f64")
_STRUCT_CODES = dict(zip(_TYPES, "BbHhIifB..Qqd", strict=True))
_SMALLEST_TENSOR_ENTRY = 24
_SMALLEST_KEY_ENTRY = 13
_USUAL_NAME = 256  # bytes

OnArchitecture = Callable[[str], object]
"""Called with a model's architecture as soon as that is read, usually long before the vocabulary."""


def not_gguf(start: bytes, name: str) -> InputError:
    """Make the error for a file with these first bytes and this name."""
    what, fix = _identify(start, name)
    return InputError("not-gguf", f"Not a GGUF file: it is {what}.", fix)


def _identify(start: bytes, name: str) -> tuple[str, str]:
    """Return what the file is, and the fix."""
    if not start:
        return "empty (0 bytes)", "Download it again."
    if is_byte_piece(name):
        return "a later piece of a byte split", "Join the pieces in order with `cat`."
    if not start.strip(b"\0"):
        return "zeros, as a preallocated download is until its data arrives", "Let the download finish."
    if b"GGUF".startswith(start):
        return "cut short inside the first four bytes", "Download it again."
    for magics, what, fix in _SIGNATURES:
        if start.startswith(magics):
            return what, fix
    if start[8:9] == b"{" and start[5:8] == b"\0\0\0":  # a 64-bit length, then JSON
        return "a safetensors file", f"{_CONVERT} {ASK_CONVERTIBLE}"
    if name.lower() == "config.json":
        return "the configuration of a model that is not converted yet", ASK_CONVERTIBLE
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"<"):
        return "a web page (HTML)", "Download from the /resolve/ address, not /blob/, and log in if needed."
    if text.startswith(b"{"):
        return "JSON, perhaps a server's error reply", "Read it; if it is a refusal, log in and try again."
    return f"something that starts with {start[:4]!r}, not 'GGUF'", "Check that this is the file you meant."


def parse(
    stream: Stream,
    name: str = "",
    lists: ListReader | None = None,
    on_architecture: OnArchitecture | None = None,
) -> Header:
    """Read a header from the start of a stream. `name` helps to say what a file without one is."""
    cursor = Cursor(stream)
    if cursor.peek(4) != b"GGUF":
        raise not_gguf(cursor.peek(64), name)
    cursor.take(4)
    version = _read_version(cursor)
    tensor_count = check_limit(cursor.integer("Q"), MAX_TENSORS, "tensors")
    key_count = check_limit(cursor.integer("Q"), MAX_KEYS, "keys")
    cursor.expect(tensor_count * _SMALLEST_TENSOR_ENTRY + key_count * _SMALLEST_KEY_ENTRY)

    lists = lists or ListReader()
    values = _ValueReader(cursor, lists)
    metadata: dict[str, Value] = {}
    repeated = []
    for _ in range(key_count):
        key = _read_name(cursor, "key")
        value = values.read(key)
        if key in metadata:
            repeated.append(key)  # builds that allow this use the first
        else:
            metadata[key] = value
            if on_architecture and key == "general.architecture" and value.type == "str":
                on_architecture(value.data)
    tensors = _read_tensors(cursor, tensor_count)
    return Header(
        version=version,
        big_endian=cursor.order == ">",
        metadata=metadata,
        repeated_keys=tuple(repeated),
        tensors=tensors,
        length=cursor.position,
        pieces=cursor.pieces(),
        assumed=lists.assumed,
    )


def _read_version(cursor: Cursor) -> int:
    """Read the format's version, which also tells the cursor the byte order."""
    raw = cursor.take(4)
    if raw.startswith(b"\0\0"):  # a small number, written big-endian
        cursor.order = ">"
    (version,) = struct.unpack(cursor.order + "I", raw)
    if version == 0:
        raise damaged("its version is zero, as in an unfinished download")
    if version not in (2, 3):
        fix = "If the file is intact, update ggufcheck."
        if version == 1:
            fix = "Get a newer conversion."
        message = f"This is GGUF version {version}; ggufcheck and current llama.cpp read versions 2 and 3."
        raise InputError("unsupported-gguf-version", message, fix)
    return int(version)


def _read_name(cursor: Cursor, owner: str) -> str:
    name = cursor.string(MAX_NAME, f"bytes in a {owner}'s name")
    if not name:
        raise damaged(f"a {owner} has no name, as when the rest of an unfinished download is zeros")
    return decode(name)


def _read_tensors(cursor: Cursor, count: int) -> tuple[Tensor, ...]:
    """Read the tensor table: in bulk as far as it has arrived and is valid, and the next entry with care."""
    tensors: list[Tensor] = []
    while len(tensors) < count:
        tensors.append(_read_tensor(cursor))
        with cursor.arrived() as data:
            length = _unpack_tensors(data, cursor.order, tensors, count)
        cursor.advance(length)
    return tuple(tensors)


def _unpack_tensors(data: memoryview, order: str, tensors: list[Tensor], count: int) -> int:
    """Add ordinary entries to `tensors` until there are `count`, and return the bytes that they take."""
    read_length = struct.Struct(f"{order}Q").unpack_from
    read_rank = struct.Struct(f"{order}I").unpack_from
    layouts = [struct.Struct(f"{order}{rank}qIQ") for rank in range(MAX_DIMENSIONS + 1)]
    start = 0
    with suppress(struct.error):  # the data ends within an entry
        for _ in range(count - len(tensors)):
            (name_length,) = read_length(data, start)
            if not 0 < name_length < _USUAL_NAME:
                break
            name_end = start + 8 + name_length
            (rank,) = read_rank(data, name_end)
            if rank > MAX_DIMENSIONS:
                break
            numbers = layouts[rank].unpack_from(data, name_end + 4)
            name = decode(data[start + 8 : name_end].tobytes())
            tensors.append(Tensor(name, shape=numbers[:rank], type=numbers[rank], offset=numbers[rank + 1]))
            start = name_end + 4 + layouts[rank].size
    return start


def _read_tensor(cursor: Cursor) -> Tensor:
    name = _read_name(cursor, "tensor")
    rank = check_limit(cursor.integer("I"), MAX_DIMENSIONS, "dimensions in a tensor")
    *shape, type_id, offset = cursor.numbers(f"{rank}qIQ")
    return Tensor(name=name, shape=tuple(shape), type=type_id, offset=offset)


class _ValueReader:
    """Reads values, keeping count of the items in all arrays together."""

    def __init__(self, cursor: Cursor, lists: ListReader) -> None:
        self._cursor = cursor
        self._lists = lists
        self._items = 0
        self._inner_arrays = 0

    def read(self, key: str) -> Value:
        """Read the type and the value that follow a key."""
        kind = self._read_type()
        if kind == "arr":
            return self._read_array(key, depth=1)
        if kind == "str":
            return Value(kind, decode(self._cursor.string()))
        (number,) = self._cursor.numbers(_STRUCT_CODES[kind])
        if kind == "bool":
            return Value(kind, bool(number))
        return Value(kind, number)

    def _read_type(self) -> str:
        type_id = self._cursor.integer("I")
        if type_id >= len(_TYPES):
            raise damaged(f"a value has type {type_id}, which GGUF does not define")
        return _TYPES[type_id]

    def _read_array(self, key: str, depth: int) -> Value:
        cursor = self._cursor
        check_limit(depth, MAX_NESTING, "levels of nested arrays")
        kind = self._read_type()
        count = check_limit(cursor.integer("Q"), MAX_ARRAY_ITEMS, "items in one array")
        self._items = check_limit(self._items + count, MAX_ITEMS, "array items in all")
        items: Any
        if kind == "str":
            items = self._lists.read(cursor, key, count)
        elif kind == "arr":
            self._inner_arrays = check_limit(self._inner_arrays + count, MAX_INNER_ARRAYS, "nested arrays")
            items = [self._read_array("", depth + 1) for _ in range(count)]
        else:
            items = array(_STRUCT_CODES[kind])
            items.frombytes(cursor.take(count * items.itemsize))
            if (cursor.order == ">") != (sys.byteorder == "big"):
                items.byteswap()
        return Value("arr", items, kind)
