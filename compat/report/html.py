"""A report as one page that needs no script and fetches nothing."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from .. import __version__
from ..memory.amounts import PARTS, UNIFIED, Device
from ..results import Report, Result, worst
from ..table.capabilities import BuildRange
from ..util.formatting import format_build_ranges, format_list, format_size
from . import causes
from .causes import shown_size
from .findings import describe_fit, is_about_fit
from .fit_table import fit_table, is_in_table
from .terminal import safe

if TYPE_CHECKING:
    from .speed_chart import Chart

_CELLS_IN_FULL = 64
_MOST_COLUMNS = 2
_WORST_FIRST = ("fails", "unknown", "warns", "ok")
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


class _Outcome(NamedTuple):
    """The files that fare alike on one runtime."""

    runtime: str
    verdict: str
    tally: str
    files: str
    codes: str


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
    environment.filters.update(shown_size=shown_size, shares=_shares, describe_fit=describe_fit, worst=_worst)
    template = environment.get_template("page.html")
    fit = None
    found = causes.causes(report)
    if report.axes is None and is_about_fit(report.results):
        fit = fit_table(report)
        found = [cause for cause in found if cause.finding.effect != "note" or not is_in_table(cause.finding)]
    if chart:  # which has the causes of its own
        found = []
    rows = causes.rows(report)
    runtimes = causes.runtimes(report)
    return template.render(
        chart=chart,
        version=__version__,
        today=datetime.now(UTC).date(),
        machines=_machines(report.results),
        fit=fit,
        report=report,
        rows=rows,
        runtimes=runtimes,
        outcomes=_outcomes(rows, runtimes) if len(runtimes) > _MOST_COLUMNS else [],
        timelines=_timelines(rows),
        causes=found,
        axis=_axis(report.results),
        marked={
            result.runtime.build: result.runtime_name for result in report.results if result.runtime.build
        },
        parts=PARTS,
        most=_CELLS_IN_FULL,
    )


def _worst(results: Sequence[Result]) -> str:
    return worst(result.verdict for result in results)


def _shown(value: Any) -> Any:
    if type(value) is str:  # not Markup, which the template itself has made
        return safe(value)
    return value


def _machines(results: Sequence[Result]) -> list[str]:
    """Describe each machine that the results are for: its memory, and the back end."""
    machines = []
    for result in results:
        pools = result.memory.pools if result.memory else ()
        names = {"CPU": "RAM", UNIFIED: "unified memory"}
        parts = [
            f"{format_size(pool.capacity)} {names.get(pool.name, f'on {pool.name}')}"
            for pool in pools
            if pool.capacity
        ]
        if result.backend:
            parts.append(f"the back end {result.backend}")
        machines.append(tuple(parts))
    distinct = dict.fromkeys(machines)
    # A result without an estimate, or without a GPU, tells only a part of the same machine.
    whole = [parts for parts in distinct if parts and not any(set(parts) < set(other) for other in distinct)]
    return [format_list(parts, shown=len(parts)) for parts in whole]


def _outcomes(rows: Sequence[causes.Row], runtimes: Sequence[str]) -> list[_Outcome]:
    """Group the files by how they fare on each runtime, the worst first."""
    names: defaultdict[_Outcome, list[str]] = defaultdict(list)
    for runtime in runtimes:
        for row in rows:
            if cell := row.cells.get(runtime):
                outcome = _Outcome(
                    runtime=runtime,
                    verdict=_worst(cell),
                    tally=causes.tally(cell),
                    files="",
                    codes=", ".join(dict.fromkeys(filter(None, map(causes.main_finding_code, cell)))),
                )
                names[outcome].append(row.name)
    outcomes = [item._replace(files=causes.name_files(files, len(rows))) for item, files in names.items()]
    return sorted(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.verdict))


def _timelines(rows: Sequence[causes.Row]) -> list[tuple[str, tuple[BuildRange, ...]]]:
    """Each distinct set of builds that load a file, with the files that have it."""
    names: defaultdict[tuple[BuildRange, ...], list[str]] = defaultdict(list)
    for row in rows:
        names[row.results[0].loads_on].append(row.name)
    return [(causes.name_files(files, len(rows)), builds) for builds, files in names.items()]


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
