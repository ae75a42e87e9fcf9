"""The chart of a sweep's speeds. For each axis, it sets side by side the cells that differ only in that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..store.runs import Measurement
from ..util.formatting import format_list
from .causes import Cause
from .speed_table import SpeedRow, SpeedTable, shown_speed

_MOST_GROUPS = 100


class Bar(NamedTuple):
    """A speed. Its lengths are percentages of the room that it has."""

    text: str
    length: float
    low: float
    high: float
    """The mean less and plus one standard deviation."""


class Line(NamedTuple):
    """A cell: its value on the axis, and a bar for each test that it has."""

    value: str
    colour: int
    bars: Sequence[Bar | None]


class Panel(NamedTuple):
    """The effect of one axis."""

    axis: str
    groups: Mapping[str, Sequence[Line]]
    """By the values of the other axes, in words."""
    left_out: int
    """How many further groups there are."""


class Chart(NamedTuple):
    """All that speed_chart.html shows."""

    summary: str
    common: str
    """The values that all its cells share, in words."""
    table: SpeedTable
    panels: Sequence[Panel]
    sections: Mapping[str, Sequence[Cause]]
    """The causes, under their headings."""


def chart(table: SpeedTable, summary: str, sections: Mapping[str, Sequence[Cause]]) -> Chart:
    """Lay out a panel for each axis that has several values; the flags come first."""
    axes: list[list[int]] = []
    for place in [*range(2, len(table.axes)), 1, 0]:
        count = _count_values(table, place)
        # Flags that are taken in step are one axis.
        in_step = [
            axis
            for axis in axes
            if count == _count_values(table, *axis) == _count_values(table, *axis, place)
        ]
        if in_step:
            in_step[0].append(place)
        elif count > 1:
            axes.append([place])
    panels = [_panel(table, axis, axes) for axis in axes or [[0]]] if table.rows else []
    common = [
        f"{axis} {row.values[place]}"
        for row in table.rows[:1]
        for place, axis in enumerate(table.axes)
        if row.values[place] and _count_values(table, place) == 1
    ]
    return Chart(
        summary=summary,
        common=format_list(common, len(common)),
        table=table,
        panels=panels,
        sections=sections,
    )


def _count_values(table: SpeedTable, *places: int) -> int:
    return len({tuple(row.values[place] for place in places) for row in table.rows})


def _panel(table: SpeedTable, axis: Sequence[int], axes: Sequence[Sequence[int]]) -> Panel:
    """An axis is a list of places among the table's."""

    def value_of(row: SpeedRow) -> str:
        return ", ".join(row.values[place] or "default" for place in axis)

    others = sorted(place for other in axes if other != axis for place in other)
    labels = ["", "", *(f"{flag} " for flag in table.axes[2:])]  # a model and a runtime need none
    grouped: defaultdict[str, list[SpeedRow]] = defaultdict(list)
    for row in table.rows:
        name = " · ".join(labels[place] + row.values[place] for place in others if row.values[place])
        grouped[name].append(row)
    values = list(dict.fromkeys(map(value_of, table.rows)))
    longest = {
        test: max(_top(row.speeds[test]) for row in table.rows if test in row.speeds) for test in table.tests
    }
    groups = {
        name: [
            Line(
                value=value_of(row),
                colour=values.index(value_of(row)),
                bars=[
                    _bar(row.speeds[test], longest[test]) if test in row.speeds else None
                    for test in table.tests
                ],
            )
            for row in rows
        ]
        for name, rows in list(grouped.items())[:_MOST_GROUPS]
    }
    return Panel(
        axis=", ".join(table.axes[place] for place in axis),
        groups=groups,
        left_out=len(grouped) - len(groups),
    )


def _top(speed: Measurement) -> float:
    return speed.tokens_per_second + (speed.stddev or 0)


def _bar(speed: Measurement, longest: float) -> Bar:
    scale = 100 / (longest or 1)
    return Bar(
        text=shown_speed(speed),
        length=round(scale * speed.tokens_per_second, 2),
        low=round(scale * max(speed.tokens_per_second - (speed.stddev or 0), 0), 2),
        high=round(scale * _top(speed), 2),
    )
