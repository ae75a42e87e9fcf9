"""The cells of a plan: its paths, runtimes and flags resolved, and its exclusions applied."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..model import InputError, Launch, Result
from ..parsing.flags import takes_path
from ..parsing.plan import Plan, PlanModel
from ..parsing.plan_exclusions import Exclusion
from ..parsing.plan_flags import Cell, Value
from ..util.formatting import format_list, quote
from . import runtime_registry
from .launch_resolver import LoadConfig
from .model_loader import ModelHandle
from .plan_files import PlannedRef, planned_refs, resolve_path
from .session import Session


class PlanCell(NamedTuple):
    """One launch of a model, as its plan describes it."""

    runtime: str
    flags: Cell
    mmproj: str | None
    backend: str | None


class _CellLaunch(NamedTuple):
    """A cell's flags as a runtime's words, and resolved."""

    words: tuple[str, ...]
    config: LoadConfig


class Matrix:
    """A plan's cells. A mistake in the plan raises InputError at once, before any model is read.

    `path` is the plan's. `extra_flags` are added to every cell.
    """

    def __init__(self, session: Session, plan: Plan, path: str, extra_flags: Sequence[str] = ()) -> None:
        self._session = session
        self._plan = plan
        self._path = path
        self._folder = Path(path).parent
        self._extra_flags = extra_flags
        self._takes_bare_flash = cache(self._look_up_bare_flash)
        self._resolved = cache(self._resolve)
        self._runtimes = [name for given in plan.runtimes for name in self._runtime_names(given)]
        self._validate_machine()
        self._exclusions = [self._with_runtimes_resolved(exclusion) for exclusion in plan.exclusions]
        self._refs = planned_refs(plan, self._folder)
        plan.check_size([planned.model for planned in self._refs], runtime_count=len(plan.runtimes))
        self._validate_launches()

    def models(self) -> Iterator[tuple[ModelHandle, list[PlanCell]]]:
        """Generate each model that has cells, with them: by runtime, then flags."""
        unmatched = [exclusion for exclusion in self._exclusions if exclusion.models]
        has_cells = False
        for model, planned in self._open_models():
            names = self._names(model, planned.model)
            unmatched = [exclusion for exclusion in unmatched if not exclusion.covers_model(names)]
            exclusions = [exclusion for exclusion in self._exclusions if exclusion.covers_model(names)]
            cells = self._cells(planned.model, exclusions)
            if cells and self._is_to_be_run(model, planned):
                has_cells = True
                yield model, cells
        report = self._session.report
        for exclusion in unmatched:
            report.warn(exclusion.table.mistake("model", "It matches none of the models read.").message)
        if not has_cells and not report.errors:
            fix = "Its exclusions leave none, or its globs find only companions."
            raise InputError("bad-plan", "It has no cell to check.", fix)

    def check(self, model: ModelHandle, cells: Sequence[PlanCell]) -> list[Result]:
        """Return the result of each of a model's cells."""
        launches = [self._launch(cell) for cell in cells]
        configs = [(cell.runtime, launch.config) for cell, launch in zip(cells, launches, strict=True)]
        results = self._session.checker.check_cells(model, configs)
        return [
            result._replace(args=launch.words, flags=cell.flags)
            for result, cell, launch in zip(results, cells, launches, strict=True)
        ]

    def _open_models(self) -> Iterator[tuple[ModelHandle, PlannedRef]]:
        """Neighbours with the same settings are opened together, so that they are read in parallel."""
        for _, neighbours in groupby(self._refs, key=self._settings):
            group = list(neighbours)
            for model in self._session.models(planned.ref for planned in group):
                yield model, group[0]

    def _settings(self, planned: PlannedRef) -> object:
        """All in which the plan may treat two references differently."""
        excluded = [exclusion.covers_model([planned.model.ref]) for exclusion in self._exclusions]
        return planned.model.mmproj, planned.model.axes, planned.is_globbed, excluded

    def _is_to_be_run(self, model: ModelHandle, planned: PlannedRef) -> bool:
        """As in a folder, a projector or draft that a glob finds is only listed."""
        with self._session.report.collecting_errors():
            if not planned.is_globbed or not model.is_companion:
                return True
            self._session.report.add_companion(model.summary)
        return False

    def _names(self, model: ModelHandle, planned: PlanModel) -> list[str]:
        """What an exclusion may call a model."""
        ref = model.file.ref
        names = [ref, model.file.name]
        for folder in (self._folder.absolute(), Path.cwd()):
            if Path(ref).is_relative_to(folder):
                names.append(str(Path(ref).relative_to(folder)))
        return [*names, planned.ref]

    def _cells(self, model: PlanModel, exclusions: Sequence[Exclusion]) -> list[PlanCell]:
        combinations = list(self._plan.cells(model))
        return [
            PlanCell(runtime=runtime, flags=flags, mmproj=model.mmproj, backend=self._plan.backend)
            for runtime in self._runtimes
            for flags in combinations
            if not any(exclusion.covers_cell(runtime, flags) for exclusion in exclusions)
        ]

    def _validate_machine(self) -> None:
        """Add one size after the other, so that a mistake is laid to the right key."""
        plan = self._plan
        key = "ram"
        try:
            self._session.launches.resolve(ram=plan.ram)
            key = "unified"
            self._session.launches.resolve(ram=plan.ram, unified=plan.unified)
            key = "vram"
            self._session.launches.resolve(
                ram=plan.ram, unified=plan.unified, vram=plan.vram, runtimes=self._runtimes
            )
        except InputError as error:
            raise plan.toml.table("machine").mistake(key, error.message, error.fix) from None

    def _validate_launches(self) -> None:
        for _, neighbours in groupby(self._refs, key=self._settings):
            for cell in self._cells(next(neighbours).model, exclusions=()):
                self._launch(cell)

    def _runtime_names(self, given: str) -> list[str]:
        try:
            # A bare word, such as a build, is no path even if a folder has that name.
            name = resolve_path(self._folder, given) if re.search(r"[./\\]", given) else given
            names = runtime_registry.expand(name)
            for name in names:
                self._session.runtimes.restrict(name, [self._path], runs_scripts=True)
                self._session.runtimes.resolve(name)
        except InputError as error:
            raise self._plan.toml.mistake("runtimes", error.message, error.fix, about=given) from None
        return names

    def _with_runtimes_resolved(self, exclusion: Exclusion) -> Exclusion:
        names = []
        for given in exclusion.runtimes:
            if given in self._plan.runtimes:
                names += self._runtime_names(given)
            elif given in self._runtimes:
                names.append(given)
            else:
                fix = f"It has {format_list(self._plan.runtimes, shown=8)}."
                raise exclusion.table.mistake("runtime", f"The plan has no runtime {quote(given)}.", fix)
        return exclusion._replace(runtimes=names)

    def _look_up_bare_flash(self, runtime: str) -> bool:
        """Whether the runtime's --flash-attn takes no value."""
        make_target = self._session.runtimes.resolve(runtime)
        target = make_target(None, Launch())
        if not target.timeline or not target.builds:
            return False
        oldest_build, _ = target.builds
        defaults, _ = target.timeline.features_at("default", oldest_build)
        return defaults.get("flash_attn") != "auto"

    def _launch(self, cell: PlanCell) -> _CellLaunch:
        bare_flash = self._takes_bare_flash(cell.runtime)
        return self._resolved(tuple(cell.flags.items()), cell.mmproj, cell.backend, bare_flash)

    def _resolve(
        self, flags: tuple[tuple[str, Value], ...], mmproj: str | None, backend: str | None, bare_flash: bool
    ) -> _CellLaunch:
        plan = self._plan
        resolved = dict(flags)
        for name, value in flags:
            if isinstance(value, str) and _is_path(plan.syntax.flag(name), value):
                resolved[name] = resolve_path(self._folder, value)
        words = [*plan.syntax.words(resolved, bare_flash), *self._extra_flags]
        if mmproj:
            words = ["--mmproj", resolve_path(self._folder, mmproj), *words]
        config = self._session.launches.resolve(
            words,
            ram=plan.ram,
            vram=plan.vram,
            unified=plan.unified,
            runtimes=self._runtimes,
            backend=backend,
        )
        return _CellLaunch(words=tuple(words), config=config)


def _is_path(flag: str, value: str) -> bool:
    """Whether a flag's value is a file. For a fork's flag, only the value's ending can tell."""
    return takes_path(flag) or value.lower().endswith((".gguf", ".jinja"))
