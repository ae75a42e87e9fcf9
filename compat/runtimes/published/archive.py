"""A table's archive: JSON files in a tar, compressed with zstd."""

import io
import json
import re
import tarfile
from collections.abc import Mapping

import zstandard

from ...table.directory import update_error
from ...util.formatting import format_size, quote
from .index import MAX_TABLE_BYTES

OF_THE_CODE = ("findings.json", "patterns.json", "reviewed.json")
"""The files of data/ that describe the installed rules and miner. They do not travel."""

_MAX_FILES = 5000
_COMPRESSION_LEVEL = 19
_PLAIN_NAME = re.compile(r"(?:\w[\w.+-]*/){0,3}[\w%~+-][\w.%~+-]*\.json", re.ASCII)


def pack(contents: Mapping[str, bytes]) -> bytes:
    """An archive of files, given by name. It holds no time or owner, so equal files give equal bytes."""
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in sorted(contents.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return zstandard.compress(tar.getvalue(), _COMPRESSION_LEVEL)


def unpack(packed: bytes) -> dict[str, bytes]:
    """An archive's files by name. Raises InputError unless all are regular JSON files with plain names."""
    try:
        tar = zstandard.ZstdDecompressor().stream_reader(packed).read(MAX_TABLE_BYTES + 1)
        if len(tar) > MAX_TABLE_BYTES:
            raise update_error(f"The table's archive unpacks to more than {format_size(MAX_TABLE_BYTES)}.")
        contents = {}
        with tarfile.open(fileobj=io.BytesIO(tar), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                if count > _MAX_FILES:
                    raise update_error(f"The table's archive holds more than {_MAX_FILES:,} files.")
                if not member.isdir():
                    contents[member.name.removeprefix("./")] = _content(archive, member)
        return contents
    except (RecursionError, ValueError, tarfile.TarError, zstandard.ZstdError):
        raise update_error("The table's archive is not a whole tar file under zstd.") from None


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    is_plain = member.isreg() and not member.issparse()
    if not is_plain or not _PLAIN_NAME.fullmatch(member.name.removeprefix("./")):
        raise update_error(f"The table's archive holds {quote(member.name)}, which is not a plain JSON file.")
    file = archive.extractfile(member)
    assert file
    content = file.read()
    try:
        json.loads(content)
    except (RecursionError, ValueError):
        raise update_error(f"In the table's archive, {quote(member.name)} is not JSON.") from None
    return content
