"""Lines for a terminal. All text passes through here, so that nothing from a header acts on the terminal."""

import re
from collections.abc import Iterable, Sequence

import click

COLOURS = {"ok": "green", "warns": "yellow", "unknown": "magenta", "fails": "red", "note": "cyan"}
_UNICODE_MARKS = {"ok": "✓", "warns": "!", "unknown": "?", "fails": "✗"}
_ASCII_MARKS = {"ok": "+", "warns": "!", "unknown": "?", "fails": "x"}
# Control characters, line separators, changes of writing direction, and what cannot be encoded.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_QUOTED = r"`[^`]*`|(?<!\w)'[^']*'(?!\w)"
_FLAG_WITH_VALUE = r"(?<!\S)--[a-z-]+ \S+"
_GLUE = "\0"  # stands for a space at which no line may end; `safe` text never holds one
_PIPE_WIDTH = 100
_NARROWEST_NAME = 24
_LONGEST_HANGING_LABEL = 23
_COLUMN_GAP = "  "


def safe(text: str) -> str:
    """Replace each character that could act on a terminal with its escape, such as \\x1b."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, _escape, text)


def _escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


class Page:
    """Text that is being put together for a person to read."""

    def __init__(
        self, terminal_width: int | None = None, unicode: bool = True, verbose: bool = False
    ) -> None:
        self.terminal_width = terminal_width
        """None in a pipe or a file, where prose is still wrapped but no name is shortened."""
        self.unicode = unicode
        """Whether the output can show marks such as ✓."""
        self.verbose = verbose
        """Whether the reader wants everything, and not only what there is to act on."""
        self.lines: list[str] = []

    def mark(self, verdict: str) -> str:
        """Return the one-character sign for a verdict."""
        if self.unicode:
            return _UNICODE_MARKS[verdict]
        return _ASCII_MARKS[verdict]

    def line(
        self,
        text: str = "",
        label: str = "",
        colour: str | None = None,
        *,
        dim: bool = False,
        wrap: bool = True,
        keep_whole: Iterable[str] = (),
    ) -> None:
        """Add `text` after a `label` in `colour`.

        Long text is wrapped at spaces, but never inside quotes, backticks or one of `keep_whole`, so that
        commands and paths can be pasted.
        """
        label = safe(label)
        text = safe(text)
        width = self.terminal_width or _PIPE_WIDTH
        if wrap and text and len(label) + len(text) > width:
            text = _wrap(text, label, width, keep_whole)
        if colour:
            label = click.style(label, fg=colour, bold=True)
        line = label + text
        if dim:
            line = click.style(line, dim=True)
        self.lines.append(line)

    def heading(self, text: str) -> None:
        """Add a line that introduces those below it."""
        self.line(label=text, colour="blue")

    def table(
        self,
        rows: Sequence[Sequence[str]],
        colours: Sequence[str | None] = (),
        name_column: int | None = None,
    ) -> None:
        """Add aligned rows. `colours` are for their first cells. `name_column` may be shortened to fit."""
        cells = [[safe(cell) for cell in row] for row in rows]
        if self.terminal_width and name_column is not None:
            _shorten_column(cells, name_column, self.terminal_width)
        widths = _column_widths(cells)
        for row, colour in zip(cells, colours or [None] * len(cells), strict=True):
            first, *others = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            text = _COLUMN_GAP.join(others).rstrip()
            if text:
                self.line(text, first + _COLUMN_GAP, colour, wrap=False)
            else:
                self.line(label=first.rstrip(), colour=colour)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _wrap(text: str, label: str, width: int, keep_whole: Iterable[str]) -> str:
    """Break `text`, which follows `label`, into lines that hang below its start."""
    import textwrap

    for phrase in (*map(safe, keep_whole), *re.findall(f"{_QUOTED}|{_FLAG_WITH_VALUE}", text)):
        if " " in phrase:
            text = text.replace(phrase, phrase.replace(" ", _GLUE))
    indent = len(label)
    if indent > _LONGEST_HANGING_LABEL:
        indent = 4
    filled = textwrap.fill(
        text,
        width,
        initial_indent=label,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return filled.removeprefix(label).replace(_GLUE, " ")


def _column_widths(cells: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*cells, strict=True)]


def _shorten_column(cells: list[list[str]], column: int, line_width: int) -> None:
    """Shorten one column so that the rows fit, unless that would make two of its names equal."""
    widths = _column_widths(cells)
    taken = sum(widths) - widths[column] + len(_COLUMN_GAP) * (len(widths) - 1)
    room = max(line_width - taken, _NARROWEST_NAME)
    names = [_shorten(row[column], room) for row in cells]
    if len(set(names)) == len(names):
        for row, name in zip(cells, names, strict=True):
            row[column] = name


def _shorten(name: str, width: int) -> str:
    """Cut the middle out of a name. Most of what stays is its end, where a file's quant is."""
    if len(name) <= width:
        return name
    start_length = width // 4
    end_length = width - start_length - len("...")
    return f"{name[:start_length]}...{name[-end_length:]}"
