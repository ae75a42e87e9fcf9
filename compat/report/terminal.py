"""Lines for a terminal. All text passes through here, so that nothing from a header acts on the terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import click

_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_MARKS = {"ok": ("✓", "+"), "warns": ("!", "!"), "unknown": ("?", "?"), "fails": ("✗", "x")}
_NARROWEST = 24
COLOURS = {"ok": "green", "warns": "yellow", "unknown": "magenta", "fails": "red", "note": "cyan"}


def safe(text: str) -> str:
    return text if text.isprintable() else re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


def _shortened(name: str, width: int) -> str:
    """Mostly its end, where a file's quant is."""
    start = width // 4
    return name if len(name) <= width else f"{name[:start]}...{name[start + 3 - width :]}"


@dataclass
class Page:
    """`width` is None where lines should stay whole, as in a pipe."""

    width: int | None = None
    unicode: bool = True
    lines: list[str] = field(default_factory=list)

    def mark(self, verdict: str) -> str:
        return _MARKS[verdict][not self.unicode]

    def line(
        self, text: str = "", label: str = "", colour: str | None = None, dim: bool = False, wrap: bool = True
    ) -> None:
        """`text` after a coloured `label`, wrapped to hang below itself."""
        label, text = safe(label), safe(text)
        hang = " " * (len(label) if len(label) < 24 else 4)
        if self.width and wrap and text:
            import textwrap

            filled = textwrap.fill(
                text,
                self.width,
                initial_indent=label,
                subsequent_indent=hang,
                break_long_words=False,
                break_on_hyphens=False,
            )
            text = filled[len(label) :]
        start = click.style(label, fg=colour, bold=True) if colour else label
        self.lines.append(click.style(start + text, dim=True) if dim else start + text)

    def table(
        self, rows: Sequence[Sequence[str]], colours: Sequence[str | None] = (), names: int | None = None
    ) -> None:
        """The first cell of each row is in that row's colour. The column `names` may be shortened to fit."""
        cells = [[safe(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        if self.width and names is not None:
            room = max(self.width - sum(widths) - 2 * (len(widths) - 1) + widths[names], _NARROWEST)
            short = [_shortened(row[names], room) for row in cells]
            if len(set(short)) == len(short):
                widths[names] = min(widths[names], room)
                cells = [
                    [*row[:names], name, *row[names + 1 :]] for row, name in zip(cells, short, strict=True)
                ]
        for index, row in enumerate(cells):
            first, *rest = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            text = "  ".join(rest).rstrip()
            self.line(text, f"{first}  " if text else row[0], colours[index] if colours else None, wrap=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)
