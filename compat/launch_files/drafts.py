"""A launch file with changes that are yet to be written. Every other byte stays as it is."""

import codecs
import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..sources.text_files import read_start
from ..util.secrets import MASK, masked
from .base import MAX_FILE_BYTES
from .edits import Splice

_ENCODINGS = {
    codecs.BOM_UTF32_LE: ["utf_32_le"],
    codecs.BOM_UTF32_BE: ["utf_32_be"],
    b"": ["utf_8", "utf_16_le", "utf_16_be", "cp1252"],
}
_NOT_READ = re.compile("[\0\ufeff]|\r(?=\n)")
"""The characters that are left out of the text which the readers get."""
_MAY_HOLD_SECRETS = r"(?i)api.?key|[_-](?:key|token)\b|secret|passw|-hft\b"


class Draft(NamedTuple):
    """The old and the new content of one file, with its own line ends and byte order mark."""

    path: str
    encoding: str
    old: str
    new: str

    @classmethod
    def of(cls, path: str, text: str) -> "Draft | None":
        """Start from the file in which `text` was read. None if its bytes cannot be made again."""
        data = read_start(Path(path), MAX_FILE_BYTES + 1)
        for encoding in next(names for mark, names in _ENCODINGS.items() if data.startswith(mark)):
            with suppress(UnicodeError):
                content = data.decode(encoding)
                draft = cls(path=path, encoding=encoding, old=content, new=content)
                if draft.text == text and content.encode(encoding) == data:
                    return draft
        return None

    @property
    def text(self) -> str:
        """The new content as the readers get it."""
        return _NOT_READ.sub("", self.new).replace("\r", "\n").rstrip("\x1a")

    def spliced(self, splice: Splice) -> "Draft":
        """Make a change whose offsets are those of `text`. A new line ends as the one before it does."""
        start, end = splice.start, splice.end
        for skipped in _NOT_READ.finditer(self.new):
            is_mark = skipped[0] != "\r"
            start += skipped.start() < start + is_mark
            end += skipped.start() < end
        ends = re.findall(r"\r\n?|\n", self.new[:start])[-1:] or re.findall(r"\r\n?|\n", self.new) or ["\n"]
        text = splice.text.replace("\n", ends[0])
        return self._replace(new=Splice(start, max(start, end), text).applied_to(self.new))

    def diff(self, name: str, secrets: Collection[str]) -> str:
        """A unified diff. If the file may hold a secret, it shows only the lines that change, masked."""
        has_secrets = secrets or re.search(_MAY_HOLD_SECRETS, self.old) or masked(self.old) != self.old
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", content) for content in (self.old, self.new))
        lines = difflib.unified_diff(old, new, name, name, n=0 if has_secrets else 3)
        known = "|".join(
            rf"(?<!\w){re.escape(text)}(?!\w)" for text in sorted(secrets, key=len, reverse=True)
        )
        lines = (re.sub(known, MASK, line) if secrets and line[0] != "@" else line for line in lines)
        return "".join(
            line[0] + masked(line[1:]) + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
            for line in lines
        )

    def write(self) -> None:
        """Replace the file at once, with its mode and owner. Raises InputError if it is left as it was."""
        path = Path(self.path)
        try:
            if path.read_bytes() != self.old.encode(self.encoding):
                raise OSError(0, "it was changed meanwhile")
            if not os.access(path, os.W_OK):
                raise OSError(0, "it is read-only")
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ggufcheck-") as folder:
                unfinished = Path(folder, path.name)
                with unfinished.open("wb") as file:
                    file.write(self.new.encode(self.encoding))
                    file.flush()
                    os.fsync(file.fileno())
                if hasattr(os, "chown"):
                    os.chown(unfinished, path.stat().st_uid, path.stat().st_gid)
                shutil.copystat(path, unfinished)
                os.utime(unfinished)
                unfinished.replace(path)
        except OSError as error:
            message = f"It cannot be written: {error.strerror}."
            raise InputError("unwritable", message, "--diff shows the changes to make.", self.path) from None
