"""Lines for a terminal. All text passes through here, so that nothing from a header acts on the terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import click

_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_MARKS = {"ok": ("✓", "+"), "warns": ("!", "!"), "unknown": ("?", "?"), "fails": ("✗", "x")}
COLOURS = {"ok": "green", "warns": "yellow", "unknown": "magenta", "fails": "red", "note": "cyan"}


def safe(text: str) -> str:
    return text if text.isprintable() else re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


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

    def table(self, rows: Sequence[Sequence[str]], colours: Sequence[str | None] = ()) -> None:
        """Columns, the first of each row in that row's colour."""
        cells = [[safe(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for index, row in enumerate(cells):
            first, *rest = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            self.line("  ".join(rest).rstrip(), f"{first}  ", colours[index] if colours else None, wrap=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)
