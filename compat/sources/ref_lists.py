"""List files: text files with one model reference on each line."""

import os
import re
from pathlib import Path

from ..model import InputError
from ..util.file_names import is_byte_piece
from ..util.formatting import format_list
from .references import is_path
from .text_files import decode_leniently, read_start, read_text

_MAX_LIST_BYTES = 64 << 20
_LONGEST_PATH = 4096
_SAMPLE_BYTES = 512
_TEXT_SUFFIXES = (".txt", ".list", ".lst")
_QUOTED = re.compile(r"""(?P<quote>["'])(?P<ref>.*?)(?P=quote)\s*+(?:#.*)?""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_LIKE_A_REFERENCE = (
    r"(?i)(?:(?:hf|huggingface|ollama|lmstudio|https?|file):|(?:hf|huggingface)\.co/)\S.*"
    r"|(?:\.{0,2}|~\w*|[a-z]:)[/\\].*|(?!.*(?:\s-|: ))[^=]*(?:\.gguf\S*|[/\\])|[\w.-]++/[\w./@:#-]++"
)
"""An address; a path from some folder; the name of a model's file or of a folder; or OWNER/REPO."""
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x19]")


def is_list(ref: str) -> bool:
    """Tell whether a reference is a text file, or `-`. One that is named like a model never is."""
    name = Path(ref).name.lower()
    if ".gguf" in name and not name.endswith(_TEXT_SUFFIXES):
        return False
    if is_byte_piece(name) or not os.path.isfile(ref):  # noqa: PTH113 (Path.is_file can raise)
        return ref == "-"
    sample = read_start(Path(ref), _SAMPLE_BYTES)
    # No encoding of text has four zero bytes in a row.
    if sample.startswith(b"GGUF") or bytes(4) in sample:
        return False
    return not _CONTROL_CHARACTER.search(decode_leniently(sample))


def read_list(list_file: str) -> tuple[list[str], InputError | None]:
    """Return the distinct references of a list, and an error for its other lines.

    The file may be no list at all, and hold keys. So a line that is no reference is never repeated.
    """
    folder = Path(list_file).parent
    refs = []
    other_lines = []
    for number, line in enumerate(read_text(list_file, "list", _MAX_LIST_BYTES).split("\n"), 1):
        ref = _reference_on(line.strip(), folder)
        if _may_be_reference(ref, folder):
            refs.append(_resolve(ref, folder))
        elif ref:
            other_lines.append(str(number))
    error = None
    if other_lines:
        message = f"No model, folder or repo is named in line {format_list(other_lines)}."
        error = InputError("bad-reference", message, "A list has one reference on each line.", list_file)
    return list(dict.fromkeys(refs)), error


def _may_be_reference(text: str, folder: Path) -> bool:
    return bool(text) and (
        os.path.lexists(folder / text) or re.fullmatch(_LIKE_A_REFERENCE, text) is not None
    )


def _reference_on(line: str, folder: Path) -> str:
    """A line without its quotes and comment."""
    quoted = _QUOTED.fullmatch(line)
    if quoted:
        return quoted["ref"].strip()
    # A file may really be named "take #2.gguf", so try the longest reading first.
    if "#" in line and not line.startswith("#"):
        comment_starts = [match.start() for match in re.finditer(r"\s#", line[:_LONGEST_PATH])]
        for end in [len(line), *reversed(comment_starts)]:
            name = line[:end].rstrip()
            if os.path.lexists(folder / name):
                return name
    return _COMMENT.sub("", line).strip()


def _resolve(ref: str, folder: Path) -> str:
    if ref.startswith("~") or ref.lower().startswith("file://") or folder == Path():
        return ref
    if is_path(ref, folder):
        # Absolute, or a missing "folder/name" would be taken for a repo on the hub.
        return str(folder.absolute() / ref)
    return ref
