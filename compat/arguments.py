"""Normalises the arguments of the public functions.

Whatever has one meaning is accepted. Anything else raises `InputError`, even with `keep_going`: it is a
mistake in the calling program, and an empty report would pass for "ok".
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from .errors import InputError, refuse_undecodable

PathArgument = str | os.PathLike[str]
RuntimeArgument = PathArgument | int
"""A number is a build of llama.cpp."""
FlagValue = PathArgument | int | float
FlagsArgument = str | Iterable[FlagValue] | Mapping[str, FlagValue]
SizeArgument = str | int
"""A number counts bytes."""

_LEAST_BYTES = 1 << 24  # a smaller number was probably meant as GiB or MiB


def path_text(value: object, name: str, code: str = "bad-reference") -> str:
    """One path or reference, as text."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise InputError(code, f"`{name}` must be text or a path, not {type(value).__name__}.")
    text = os.fsdecode(value)
    if not text.strip():
        raise InputError(code, f"`{name}` is empty.")
    refuse_undecodable(text)
    return text


def file_path(value: object, name: str) -> str:
    """The path of a local file, with `~` expanded."""
    return os.path.expanduser(path_text(value, name))  # noqa: PTH111 (Path.expanduser can raise)


def references(value: object) -> list[str]:
    """One or more references to models."""
    return [path_text(item, "ref") for item in _one_or_more(value, "ref", "bad-reference")]


def runtime_name(value: object) -> str:
    """One runtime's name or path."""
    if type(value) is int:
        return f"b{value}"
    return path_text(value, "runtime", "unknown-runtime")


def runtime_names(value: object) -> list[str]:
    """One or more runtimes."""
    return [runtime_name(item) for item in _one_or_more(value, "runtime", "unknown-runtime")]


def advisory_ids(value: object) -> list[str]:
    """Any number of advisories' ids. One text may hold several, between commas."""
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    texts = [path_text(item, "ignore", "empty-argument") for item in items if item is not None]
    return [name for text in texts for name in text.lower().replace(",", " ").split()]


def request_words(value: object) -> tuple[str, ...]:
    """Kinds of request, and paths of files with a request's body. There may be none."""
    if value is None or (isinstance(value, list | tuple | set) and not value):
        return ()
    if isinstance(value, Mapping):
        raise InputError("bad-request", "`requests` takes kinds and paths, not a body.", "Save it in a file.")
    return tuple(
        path_text(item, "requests", "bad-request") for item in _one_or_more(value, "requests", "bad-request")
    )


def database_path(value: object) -> Path | None:
    """The SQLite file to use, if any."""
    if value is None:
        return None
    text = path_text(value, "database", "database")
    if re.match(r"\w{2,}[\w+]*://", text):
        raise InputError("database", "`database` must be the path of an SQLite file, not a URL.")
    return Path(file_path(text, "database"))


def size_text(value: object, name: str) -> str | None:
    """One size of memory, or a list with one for each GPU, as the command line takes it."""
    if value is None:
        return None
    sizes = []
    for item in _one_or_more(value, name, "bad-size"):
        if isinstance(item, str):
            sizes.append(item)
        elif isinstance(item, int | float) and _LEAST_BYTES <= item < float("inf"):
            sizes.append(f"{int(item)}B")
        else:
            raise InputError("bad-size", f"`{name}={item!r}` has no unit.", 'Write it as "24G", or in bytes.')
    return ",".join(sizes)


def flag_words(value: object) -> list[str]:
    """A runtime's flags as words: from a list of words, one string, or a mapping of names to values."""
    if value is None:
        return []
    if isinstance(value, str):
        return _split_words(value)
    if isinstance(value, Mapping):
        return [word for name, setting in value.items() for word in _named_flag(name, setting)]
    if isinstance(value, bytes | set | frozenset) or not isinstance(value, Iterable):
        raise _bad_flags(f"`flags` must be a list of words, not {type(value).__name__}.")
    return [_flag_word(word) for word in value]


def _one_or_more(value: object, name: str, code: str) -> list[object]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [value]
    items = list(value)
    if not items:
        raise InputError(code, f"`{name}` is an empty list, so there is nothing to check.")
    return items


def _split_words(text: str) -> list[str]:
    """Split as a shell does, except that a backslash stays, for the sake of Windows paths."""
    import shlex

    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:
        raise _bad_flags("`flags` has a quote that is not closed.") from None


def _named_flag(name: object, setting: object) -> list[str]:
    if not isinstance(name, str) or not name.strip("- "):
        raise _bad_flags(f"`flags` has the key {name!r}, which is not the name of a flag.")
    if isinstance(setting, bool):
        # Some builds want `--flash-attn`, and others `--flash-attn on`.
        raise _bad_flags(f"`flags` sets {name} to {setting}, which builds write in different ways.")
    if not name.startswith("-"):
        name = "--" + name.replace("_", "-")
    return [name, _flag_word(setting)]


def _flag_word(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    raise _bad_flags(f"`flags` holds {value!r}, which is neither text, a number nor a path.")


def _bad_flags(message: str) -> InputError:
    return InputError(
        "invalid-flags", message, 'Give a list of words, such as ["--ctx-size", "8192", "--jinja"].'
    )
