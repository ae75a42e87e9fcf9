"""A report as one page that needs no script and fetches nothing."""

from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from ..memory.amounts import PARTS, Device
from ..results import Report, Result
from ..util.formatting import format_build_ranges, format_size
from . import causes
from .causes import shown_size
from .findings import describe_fit, is_about_fit
from .fit_table import fit_table, is_in_table
from .terminal import safe

if TYPE_CHECKING:
    from .speed_chart import Chart

_CELLS_IN_FULL = 64
_MARGIN = 0.08
_TICKS = 6


class _Axis(NamedTuple):
    """Builds from left to right."""

    first: int
    last: int

    def at(self, build: int | None) -> float:
        """Return how far along the axis a build lies, in percent. None is the open end."""
        if build is None:
            return 100
        return round(100 * max(build - self.first, 0) / (self.last - self.first), 2)

    def ticks(self) -> range:
        """Return the round build numbers that label the axis."""
        step = next(
            step
            for step in (100, 200, 500, 1000, 2000, 5000, self.last)
            if step * _TICKS >= self.last - self.first
        )
        first_multiple = self.first + -self.first % step
        return range(first_multiple or step, self.last - step // 3, step)


def of_report(report: Report, chart: "Chart | None" = None) -> str:
    """Return the report as an HTML page. A sweep that was run has a `chart`."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (resources.files(__package__) / name).read_text("utf-8")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
    )
    environment.filters.update(
        size=format_size, builds=format_build_ranges, tally=causes.tally, setting=causes.setting
    )
    environment.filters.update(
        shown_size=shown_size, shares=_shares, describe_fit=describe_fit, worst=causes.worst_verdict
    )
    template = environment.get_template("page.html")
    fit = None
    found = causes.causes(report)
    if report.axes is None and is_about_fit(report.results):
        fit = fit_table(report)
        found = [cause for cause in found if cause.finding.effect != "note" or not is_in_table(cause.finding)]
    if chart:  # which has the causes of its own
        found = []
    return template.render(
        chart=chart,
        fit=fit,
        report=report,
        rows=causes.rows(report),
        runtimes=causes.runtimes(report),
        causes=found,
        axis=_axis(report.results),
        marked={
            result.runtime.build: result.runtime_name for result in report.results if result.runtime.build
        },
        parts=PARTS,
        most=_CELLS_IN_FULL,
    )


def _shown(value: Any) -> Any:
    if type(value) is str:  # not Markup, which the template itself has made
        return safe(value)
    return value


def _axis(results: tuple[Result, ...]) -> _Axis:
    builds = []
    for result in results:
        builds.append(result.runtime.build)
        for build_range in result.loads_on:
            builds.extend(build_range)
    edges = [build for build in builds if build]
    low, high = min(edges, default=0), max(edges, default=0)
    margin = max(int((high - low) * _MARGIN), 200)
    return _Axis(max(low - margin, 0), high + margin)


def _shares(device: Device) -> dict[str, float]:
    """Each part's percentage of the bar, and where the capacity lies on it."""
    whole = max(device.total, device.capacity or 0, 1)
    return {part: round(100 * (getattr(device, part) or 0) / whole, 2) for part in (*PARTS, "capacity")}
