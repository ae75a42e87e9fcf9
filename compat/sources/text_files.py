"""Reads the text files that users write or paste: plans, lists, templates and logs."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from ..util.files import is_inherited_stream, open_regular
from ..util.formatting import format_size

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_GZIP_MAGIC = b"\x1f\x8b"
_DOS_END_OF_FILE = "\x1a"


def read_text(path: str | Path, what: str, limit: int) -> str:
    """Read a file that someone typed, in UTF-8, UTF-16, UTF-32 or Windows-1252.

    A path that is given as text is the user's own argument, and may be `-` or another inherited stream.
    A `Path` must be a regular file. `what` names the file in messages ("plan"). `limit` is in bytes.
    """
    import charset_normalizer

    data = _read_bytes(path, what, limit)
    # With no sample to score (chunk_size=0), the first encoding that fits is taken: that of a byte order
    # mark, then UTF-8. Scoring would take some short UTF-8 files for Windows-1252.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, threshold=1.0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise _unreadable(path, f"The {what} is not text in a known encoding.", "Save it as UTF-8.")
    return _normalize(str(match))


def read_log(path: str | Path, limit: int) -> str:
    """Read a runtime's log, which may be gzipped. `limit` applies to the decompressed size too."""
    data = _read_bytes(path, "log", limit)
    if data.startswith(_GZIP_MAGIC):
        data = _decompress(data, path, limit)
        _check_content(data, path, "log", limit)
    return decode_leniently(data)


def read_start(path: Path, size: int) -> bytes:
    """Read the first bytes of a regular file, to tell what it is. Anything else has none."""
    with suppress(OSError, ValueError), open_regular(path) as file:
        return file.read(size) or b""
    return b""


def decode_leniently(data: bytes) -> str:
    """Decode text that may be cut in mid-character, as llama.cpp cuts long values in its log."""
    import webencodings

    text, _encoding = webencodings.decode(data, "utf-8")
    return _normalize(text)


def _normalize(text: str) -> str:
    """Unify line endings, and drop the invisible characters that Windows tools leave in text."""
    text = text.replace("\0", "").replace("\ufeff", "")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip(_DOS_END_OF_FILE)


def _read_bytes(path: str | Path, what: str, limit: int) -> bytes:
    try:
        with _open(path) as file:
            data = file.read(limit + 1) or b""
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise _unreadable(path, f"The {what} cannot be read: {reason}.", "Check the path.") from None
    _check_content(data, path, what, limit)
    return data


@contextmanager
def _open(path: str | Path) -> Iterator[BinaryIO]:
    if isinstance(path, str) and is_inherited_stream(path):
        with Path(path).open("rb") as stream:
            yield stream
    elif path != "-":
        with BufferedReader(open_regular(Path(path))) as file:
            yield file
    elif sys.stdin is None:
        raise ValueError("the standard input is closed")
    else:
        yield sys.stdin.buffer


def _decompress(data: bytes, path: str | Path, limit: int) -> bytes:
    import gzip

    try:
        with gzip.GzipFile(fileobj=BytesIO(data)) as file:
            return file.read(limit + 1)
    except (OSError, EOFError, zlib.error):
        message = "The log is a gzip file that is damaged or incomplete."
        raise _unreadable(path, message, "Copy it again, or give the plain log.") from None


def _check_content(data: bytes, path: str | Path, what: str, limit: int) -> None:
    if data.startswith(b"GGUF") and b"\0" in data[:8]:
        raise _unreadable(path, f"This is a model, not a {what}.", "Use `ggufcheck check`.")
    if len(data) > limit:
        message = f"The {what} is over the limit of {format_size(limit)}."
        raise _unreadable(path, message, "Give the part that matters.")


def _unreadable(path: str | Path, message: str, fix: str) -> InputError:
    return InputError("unreadable", message, fix, ref=str(path))
