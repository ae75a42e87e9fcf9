"""Wording shared by messages and reports."""

import os
from collections.abc import Callable, Iterable


def decode(raw: bytes) -> str:
    """Decode a header's text. It need not be UTF-8: other bytes stay visible as escapes."""
    return raw.decode("utf-8", "backslashreplace")


def format_size(count: int) -> str:
    """Write a number of bytes in binary units, such as '18.7 GiB'."""
    for unit, step in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= step:
            return f"{count / step:.1f} {unit}"
    return plural(count, "byte")


def plural(count: int, noun: str) -> str:
    """Write a count with its noun: '1 file', '2 files'."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def quote(text: str, limit: int = 80) -> str:
    """Put text in quotes for a message, cut after `limit` characters."""
    if len(text) > limit:
        return f"'{text[:limit]}...'"
    return f"'{text}'"


def format_list(items: Iterable[str], shown: int = 3) -> str:
    """Join items in prose: 'a, b, c and 4 more'."""
    listed = list(items)
    if len(listed) > shown + 1:
        return f"{', '.join(listed[:shown])} and {len(listed) - shown:,} more"
    if len(listed) <= 1:
        return "".join(listed)
    *others, last = listed
    return f"{', '.join(others)} and {last}"


def command_line(words: Iterable[str]) -> str:
    """Join words into a command that is safe to paste into a shell."""
    listed = list(words)
    if not listed:
        return ""
    import shlex

    return shlex.join(listed)


def shown_path(path: str) -> str:
    """Write an absolute path as it is from the current folder, if it lies within that."""
    return path.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109


def closest_match(name: str, names: Iterable[str], likeness: float = 0.6) -> str | None:
    """Return the one of `names` that `name` may be a typo of, if any."""
    import difflib

    matches = difflib.get_close_matches(name[:200], list(names), n=1, cutoff=likeness)
    return next(iter(matches), None)


def format_build_ranges(
    spans: Iterable[tuple[int, int | None]], label: Callable[[int], str] = "b{}".format
) -> str:
    """Write build ranges in words: 'b10 to b19, b30 and later'. `label` names a build."""

    parts = []
    for first, first_without in spans:
        if first_without is None:
            parts.append(f"{label(first)} and later")
        elif first_without == first + 1:
            parts.append(label(first))
        else:
            parts.append(f"{label(first)} to {label(first_without - 1)}")
    return ", ".join(parts)
