"""Parses a sweep's plan: the models, the runtimes, the values to try for each flag, and the exclusions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from ..errors import InputError
from ..launch.flag_uses import FlagSet
from ..table.backends import parse_backend
from ..table.capabilities import Timeline
from ..util.formatting import closest_match, format_list, quote
from .plan_flags import (
    BENCH,
    MACHINE_KEYS,
    PROGRAM_KINDS,
    SERVER,
    Axes,
    Cell,
    PlanSyntax,
    Value,
    flag_name,
    flag_values,
    read_axes,
)
from .plan_toml import Table, load_toml

_OWN_KEYS = ("model", "runtime")

MAX_CELLS = 200_000
MAX_TABLES = 1000
"""The most tables in `models`, and in `exclude`."""
DEFAULT_TIME_LIMIT = 600
_LONGEST_TIME_LIMIT = 1_000_000
_EASILY_MISPLACED = ("program", "models", "runtimes", "requests", "together", "time-limit")
_TOP_LEVEL_KEYS = (*_EASILY_MISPLACED, "mmproj", "machine", "flags", "exclude")
_MODEL_KEYS = ("model", "mmproj", "flags")


class Exclusion(NamedTuple):
    """Leaves out the cells that match all of its conditions. An empty one matches every cell."""

    table: Table
    """Kept to find the line of a mistake."""
    models: list[str]
    """Names or globs."""
    runtimes: list[str]
    flags: Axes

    def covers_model(self, names: Iterable[str]) -> bool:
        """Tell whether it applies to the model that goes by these names. Case and slashes do not matter."""
        if not self.models:
            return True
        return any(_matches(name, pattern) for name in names for pattern in self.models)

    def covers_cell(self, runtime: str, cell: Cell) -> bool:
        """Tell whether it applies to these flags on this runtime."""
        if self.runtimes and runtime not in self.runtimes:
            return False
        return all(cell.get(name) in values for name, values in self.flags.items())


def _matches(name: str, pattern: str) -> bool:
    name, pattern = (text.lower().replace("\\", "/").removeprefix("./") for text in (name, pattern))
    return name == pattern or fnmatchcase(name, pattern)


def read_runtimes(table: Table, key: str) -> list[str]:
    """Return a key's runtimes, each once. A build may be written as a number, without quotes."""
    if key not in table.values:
        return []
    names = [str(item) if type(item) is int else item for item in table.items(key)]
    return list(dict.fromkeys(table.string(key, name) for name in names))


def read_exclusions(toml: Table, axes: Axes, syntax: PlanSyntax) -> list[Exclusion]:
    """Read `exclude`. `axes` are all of the plan's flags. Raises InputError for a flag that is in no cell."""
    if "exclude" not in toml.values:
        return []
    exclusions = []
    for index in range(len(toml.items("exclude"))):
        table = toml.listed_table("exclude", index)
        if not table.values:
            raise toml.mistake("exclude", "A table is empty.", "Name a model, a runtime or a flag's value.")
        exclusions.append(
            Exclusion(
                table=table,
                models=table.strings("model"),
                runtimes=read_runtimes(table, "runtime"),
                flags=_read_flags(table, axes, syntax),
            )
        )
    return exclusions


def _read_flags(table: Table, axes: Axes, syntax: PlanSyntax) -> Axes:
    flags: Axes = {}
    for key in table.values:
        if key in _OWN_KEYS:
            continue
        name = syntax.name_among(flag_name(key), axes)
        if name not in axes:
            fix = "Write `model`, `runtime`, or the name of one of the plan's flags."
            close = closest_match(name, [*_OWN_KEYS, *axes])
            if close:
                fix = f"Did you mean {close}?"
            raise table.mistake(key, "The plan has no such flag.", fix)
        flags[name] = []
        for value in flag_values(table, key):
            # A number may be in quotes in one place, and not in the other.
            same = [planned for planned in axes[name] if planned == value or str(planned) == str(value)]
            flags[name] += same
            if not same:
                fix = f"Its values are {format_list(map(_as_written, axes[name]), shown=8)}."
                raise table.mistake(key, f"The plan never gives it the value {_as_written(value)}.", fix)
    return flags


def _as_written(value: Value) -> str:
    if isinstance(value, str):
        return quote(value)
    return str(value).lower()


class PlanModel(NamedTuple):
    """One item of a plan's `models`, with the settings that apply to it."""

    ref: str
    """A reference or a glob, as it was written."""
    mmproj: str | None
    axes: Axes
    """The plan's flags, with its own in their place or after them."""


class Plan(NamedTuple):
    """A sweep's plan. Every combination of model, runtime and flag values is checked, unless excluded."""

    toml: Table
    """Kept to find the line of a mistake."""
    syntax: PlanSyntax
    models: list[PlanModel]
    runtimes: list[str]
    """Empty if it names none."""
    ram: str | None
    """As --ram takes it."""
    vram: str | None
    """As --vram takes it."""
    unified: str | None
    """As --unified takes it."""
    backend: str | None
    together: list[list[str]]
    """The groups of flags whose values are taken in step."""
    exclusions: list[Exclusion]
    requests: list[str]
    """As --request takes them."""
    time_limit: float
    """The most seconds for which a cell may run."""

    @property
    def program(self) -> str:
        """llama-server or llama-bench."""
        return self.syntax.program

    def cells(self, model: PlanModel) -> Iterator[Cell]:
        """Generate every combination of the values of a model's flags."""
        for parts in product(*self._dimensions(model.axes)):
            values = {name: value for part in parts for name, value in part.items()}
            yield {name: values[name] for name in model.axes}

    def with_machine(
        self,
        *,
        ram: str | None = None,
        vram: str | None = None,
        unified: str | None = None,
        backend: str | None = None,
    ) -> "Plan":
        """Return the plan with options in place of its [machine]. Any size replaces all of its sizes."""
        plan = self._replace(backend=backend or self.backend)
        if ram or vram or unified:
            return plan._replace(ram=ram, vram=vram, unified=unified)
        return plan

    def on_runtimes(self, runtimes: Sequence[str]) -> "Plan":
        """Return the plan with other runtimes, and without the exclusions that only its own had."""
        exclusions = []
        for exclusion in self.exclusions:
            kept = [name for name in exclusion.runtimes if name in runtimes]
            if kept or not exclusion.runtimes:
                exclusions.append(exclusion._replace(runtimes=kept))
        return self._replace(runtimes=list(runtimes), exclusions=exclusions)

    def check_size(self, models: Sequence[PlanModel], runtime_count: int) -> None:
        """Refuse more combinations than the limit."""
        count = runtime_count * sum(math.prod(map(len, self._dimensions(model.axes))) for model in models)
        if count > MAX_CELLS:
            message = f"It has {count:,} combinations, over the limit of {MAX_CELLS:,}."
            raise InputError("bad-plan", message, "Split it into several plans.")

    def _dimensions(self, axes: Axes) -> list[list[Cell]]:
        """The choices that are made independently: one for each group, and one for each other flag."""
        groups = {name: tuple(group) for group in self.together for name in group}
        independent = dict.fromkeys(groups.get(name, (name,)) for name in axes)
        return [_in_step({name: axes[name] for name in group if name in axes}) for group in independent]


def _in_step(axes: Axes) -> list[Cell]:
    """Take the flags' first values, then their second ones, and so on. A single value holds throughout."""
    length = max(map(len, axes.values()))
    columns = [values * (length // len(values)) for values in axes.values()]
    distinct_rows = dict.fromkeys(zip(*columns, strict=True))
    return [dict(zip(axes, row, strict=True)) for row in distinct_rows]


def all_axes(models: Sequence[PlanModel]) -> Axes:
    """Return every flag that any of the models has, with each of its values once."""
    axes: Axes = {}
    for model in models:
        for name, values in model.axes.items():
            axes[name] = list(dict.fromkeys([*axes.get(name, []), *values]))
    return axes


def parse(text: str, timeline: Timeline) -> Plan:
    """Parse a plan. `timeline` tells which flags there are. Raises InputError for any mistake."""
    toml = load_toml(text)
    _check_layout(toml)
    program = _read_program(toml)
    syntax = PlanSyntax(known=FlagSet.of_any_build(timeline, PROGRAM_KINDS[program]), program=program)
    machine = toml.table("machine")
    models = _read_models(toml, syntax)
    axes = all_axes(models)
    plan = Plan(
        toml=toml,
        syntax=syntax,
        models=models,
        runtimes=read_runtimes(toml, "runtimes"),
        ram=machine.optional_string("ram"),
        vram=",".join(machine.strings("vram")) or None,
        unified=machine.optional_string("unified"),
        backend=_read_backend(machine),
        together=_read_groups(toml, axes, syntax),
        exclusions=read_exclusions(toml, axes, syntax),
        requests=toml.strings("requests"),
        time_limit=_read_time_limit(toml),
    )
    _check_group_lengths(plan)
    plan.check_size(models, runtime_count=len(plan.runtimes) or 1)
    return plan


def _check_layout(toml: Table) -> None:
    toml.allow_only(_TOP_LEVEL_KEYS)
    for name in ("machine", "flags"):
        table = toml.table(name)
        for key in _EASILY_MISPLACED:
            if key in table.values:
                raise table.mistake(key, f"It is inside [{name}].", "Move it above the first table.")
    toml.table("machine").allow_only(MACHINE_KEYS)
    if "models" not in toml.values:
        raise InputError("bad-plan", "It names no models.", 'Add a line such as models = ["model.gguf"].')
    for key in toml.values.keys() & {"models", "exclude"}:
        if sum(isinstance(item, dict) for item in toml.items(key)) > MAX_TABLES:
            raise toml.mistake(key, f"It has more than the limit of {MAX_TABLES:,} tables.", "Use globs.")


def _read_program(toml: Table) -> str:
    program = (toml.optional_string("program") or SERVER).strip().lower()
    if program not in PROGRAM_KINDS:
        fix = f"Write {quote(SERVER)} or {quote(BENCH)}. The folder that holds it goes into `runtimes`."
        raise toml.mistake("program", f"A plan cannot run {quote(program)}.", fix)
    return program


def _read_time_limit(toml: Table) -> float:
    seconds = toml.values.get("time-limit", DEFAULT_TIME_LIMIT)
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 < seconds <= _LONGEST_TIME_LIMIT
    ):
        message = f"It must be a number of seconds, above 0 and up to {_LONGEST_TIME_LIMIT:,}."
        raise toml.mistake("time-limit", message, "Write it without a unit, as in time-limit = 900.")
    return seconds


def _read_mmproj(table: Table, syntax: PlanSyntax) -> str | None:
    if syntax.program == BENCH and "mmproj" in table.values:
        raise table.mistake("mmproj", f"{BENCH} loads no projector.", "Remove it.")
    return table.optional_string("mmproj")


def _read_backend(machine: Table) -> str | None:
    name = machine.optional_string("backend")
    try:
        return parse_backend(name)
    except InputError as error:
        raise machine.mistake("backend", error.message, error.fix) from None


def _read_models(toml: Table, syntax: PlanSyntax) -> list[PlanModel]:
    shared = PlanModel(ref="", mmproj=_read_mmproj(toml, syntax), axes=read_axes(toml.table("flags"), syntax))
    models = []
    plain_refs = set()
    for index, item in enumerate(toml.items("models")):
        if isinstance(item, dict):
            models.append(_read_model(toml.listed_table("models", index), shared, syntax))
            continue
        ref = toml.string("models", item)
        if ref not in plain_refs:
            plain_refs.add(ref)
            models.append(shared._replace(ref=ref))
    return models


def _read_model(table: Table, shared: PlanModel, syntax: PlanSyntax) -> PlanModel:
    for key in table.values:
        if key in _EASILY_MISPLACED:
            raise table.mistake(key, "It is inside a model's table.", "Move it above the first table.")
        if key not in _MODEL_KEYS and syntax.known.forms(syntax.flag(flag_name(key))):
            raise table.mistake(key, "It is a flag.", f"Write flags = {{ {key} = VALUE }}.")
    table.allow_only(_MODEL_KEYS)
    ref = table.optional_string("model")
    if not ref:
        raise table.mistake("model", "It is missing.", 'Name the model, as in model = "model.gguf".')
    axes = dict(shared.axes)
    for name, values in read_axes(table.table("flags"), syntax).items():
        axes[syntax.name_among(name, axes)] = values
    return PlanModel(ref=ref, mmproj=_read_mmproj(table, syntax) or shared.mmproj, axes=axes)


def _read_groups(toml: Table, axes: Axes, syntax: PlanSyntax) -> list[list[str]]:
    if "together" not in toml.values:
        return []
    items = toml.items("together")
    if all(isinstance(item, str) for item in items):  # A single group may go without its own brackets.
        items = [items]
    groups = []
    grouped = set()
    for item in items:
        if not isinstance(item, list) or len(item) < 2:
            fix = 'Write it as together = [["cache-type-k", "cache-type-v"]], with the values under [flags].'
            raise toml.mistake("together", "A group must list the names of two flags or more.", fix)
        group = [syntax.name_among(flag_name(toml.string("together", name)), axes) for name in item]
        for name in group:
            if name not in axes:
                raise toml.mistake("together", f"The plan has no flag {quote(name)}.", "Add it to [flags].")
            if name in grouped:
                raise toml.mistake("together", f"It names {quote(name)} twice.", "Put it in one group only.")
            grouped.add(name)
        groups.append(group)
    return groups


def _check_group_lengths(plan: Plan) -> None:
    for group, model in product(plan.together, plan.models):
        lengths = {name: len(model.axes[name]) for name in group if name in model.axes}
        if len(set(lengths.values()) - {1}) > 1:
            counts = format_list([f"{name} has {length}" for name, length in lengths.items()], len(lengths))
            message = f"For {quote(model.ref)}, the flags differ in their number of values: {counts}."
            raise plan.toml.mistake("together", message, "Give each the same number, or a single value.")
