"""`sweep`: the cells of a plan, with its paths, runtimes and flags resolved and its exclusions applied."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from .. import arguments
from ..arguments import PathArgument
from ..cells.checker import Cell, Subject
from ..cells.entries import EntryCells
from ..cells.launches import LoadConfig, Options
from ..cells.models import ModelHandle
from ..cells.requests import kind_of, read_requests
from ..cells.session import Session
from ..chat.requests import Request
from ..errors import InputError
from ..launch import llama
from ..launch.command import Command, model_args
from ..launch.flags import takes_path
from ..memory.machine import machine
from ..results import Report, Result
from ..runtimes import registry
from ..table.backends import parse_backend
from ..util.concurrency import Progress
from ..util.formatting import format_list, quote
from ..util.secrets import masked
from .files import PlannedRef, planned_refs, read_plan, resolve_path
from .plan import Exclusion, Plan, PlanModel, all_axes
from .plan_flags import BENCH, Value
from .plan_flags import Cell as Flags


class _CellLaunch(NamedTuple):
    """A cell's flags as a runtime's words, and resolved."""

    words: tuple[str, ...]
    config: LoadConfig


class Matrix:
    """A plan's cells. A mistake in the plan raises InputError at once, before any model is read.

    `path` is the plan's. `extra_flags` and `requests` are added to every cell. With `is_trusted`, the user
    has agreed to run the plan's programs, wherever they lie.
    """

    def __init__(
        self,
        session: Session,
        plan: Plan,
        path: str,
        extra_flags: Sequence[str] = (),
        requests: Sequence[Request] = (),
        *,
        is_trusted: bool = False,
    ) -> None:
        self._is_trusted = is_trusted
        self._session = session
        self._plan = plan
        self._path = path
        self._folder = Path(path).parent
        self._extra_flags = extra_flags
        self._requests = (*self._read_requests(), *requests)
        self._takes_bare_flash = cache(self._look_up_bare_flash)
        self._resolved = cache(self._resolve)
        self._runtimes = [name for given in plan.runtimes for name in self._runtime_names(given)]
        self._validate_machine()
        self._exclusions = [self._with_runtimes_resolved(exclusion) for exclusion in plan.exclusions]
        self._refs = planned_refs(plan, self._folder)
        plan.check_size([planned.model for planned in self._refs], runtime_count=len(plan.runtimes))
        self._validate_launches()

    def subjects(self) -> Iterator[Subject]:
        """Generate each model that has cells."""
        unmatched = [exclusion for exclusion in self._exclusions if exclusion.models]
        has_cells = False
        for model, planned in self._open_models():
            names = self._names(model, planned.model)
            unmatched = [exclusion for exclusion in unmatched if not exclusion.covers_model(names)]
            exclusions = [exclusion for exclusion in self._exclusions if exclusion.covers_model(names)]
            combinations = self._combinations(planned.model, exclusions)
            if any(combinations.values()) and self._is_to_be_run(model, planned):
                has_cells = True
                cells = partial(self._cells, model, planned.model.mmproj, combinations)
                yield Subject(runtimes=self._runtimes, cells=cells)
        report = self._session.report
        for exclusion in unmatched:
            report.warn(exclusion.table.mistake("model", "It matches none of the models read.").message)
        if not has_cells and not report.errors:
            fix = "Its exclusions leave none, or its globs find only companions."
            raise InputError("bad-plan", "It has no cell to check.", fix)

    def programs(self) -> dict[str, Path]:
        """Find the plan's program in each runtime. Raises InputError for a runtime that does not have it."""
        plan = self._plan
        programs = {}
        for given in plan.runtimes:
            for name in self._runtime_names(given):
                install = self._session.runtimes.install(name)
                if not install or plan.program not in install.programs:
                    message = f"{quote(name)} has no {plan.program} to run."
                    if not registry.is_on_disk(name):
                        message = f"{quote(name)} only names a build, and --run needs a program."
                    fix = f'List the folder that holds {plan.program}, as in runtimes = ["./build/bin"].'
                    raise plan.toml.mistake("runtimes", message, fix, about=given)
                programs[name] = install.programs[plan.program]
        return programs

    def _cells(
        self,
        model: ModelHandle,
        mmproj: str | None,
        combinations: Mapping[str, Sequence[Flags]],
        present: str,
        runtime: str,
        backend: str | None,
    ) -> list[Cell]:
        cells = []
        for flags in combinations[present]:
            launch = self._launch(runtime, flags, mmproj, backend, model)
            annotate = partial(Result._replace, args=launch.words, flags=flags)
            cells.append(Cell(model=model, runtime=runtime, config=launch.config, annotate=annotate))
        return cells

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

    def _combinations(self, model: PlanModel, exclusions: Sequence[Exclusion]) -> dict[str, list[Flags]]:
        """By runtime, the values of the flags that are not excluded."""
        every = list(self._plan.cells(model))
        return {
            runtime: [
                flags for flags in every if not any(item.covers_cell(runtime, flags) for item in exclusions)
            ]
            for runtime in self._runtimes
        }

    def _validate_machine(self) -> None:
        """Add one size after the other, so that a mistake is laid to the right key."""
        plan = self._plan
        options = Options()
        for key in ("ram", "unified", "vram"):
            options = options._replace(**{key: getattr(plan, key)})
            try:
                self._session.launches.resolve((), options, runtimes=self._runtimes)
            except InputError as error:
                raise plan.toml.table("machine").mistake(key, error.message, error.fix) from None

    def _read_requests(self) -> tuple[Request, ...]:
        words = [word if kind_of(word) else resolve_path(self._folder, word) for word in self._plan.requests]
        try:
            return read_requests(words)
        except InputError as error:
            raise self._plan.toml.mistake(
                "requests", f"{error.ref or ''} {error.message}".strip(), error.fix
            ) from None

    def _validate_launches(self) -> None:
        for _, neighbours in groupby(self._refs, key=self._settings):
            model = next(neighbours).model
            for runtime, combinations in self._combinations(model, exclusions=()).items():
                for flags in combinations:
                    self._launch(runtime, flags, model.mmproj, backend=None)

    def _runtime_names(self, given: str) -> list[str]:
        try:
            # A bare word, such as a build, is no path even if a folder has that name.
            name = resolve_path(self._folder, given) if re.search(r"[./\\]", given) else given
            names = registry.expand(name)
            for name in names:
                if not self._is_trusted:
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
        target = self._session.runtimes.target(runtime)
        if not target.timeline or not target.builds:
            return False
        oldest_build, _ = target.builds
        defaults, _ = target.timeline.features_at("default", oldest_build)
        return defaults.get("flash_attn") != "auto"

    def _launch(
        self,
        runtime: str,
        flags: Flags,
        mmproj: str | None,
        backend: str | None,
        model: ModelHandle | None = None,
    ) -> _CellLaunch:
        backend = self._plan.backend or backend
        if self._plan.program == BENCH:
            return self._bench_launch(runtime, flags, backend, model)
        return self._resolved(tuple(flags.items()), mmproj, backend, self._takes_bare_flash(runtime))

    def _bench_launch(
        self, runtime: str, flags: Flags, backend: str | None, model: ModelHandle | None
    ) -> _CellLaunch:
        """Read a cell as `run` reads a command. The model is part of it, since older builds have no -hf."""
        words = (*self._plan.syntax.words(flags), *self._extra_flags)
        naming_model = model_args(model.summary) if model else None
        command = llama.read_bench(Command(program=BENCH, kind="bench"), [*(naming_model or ()), *words])
        config, *others = EntryCells(self._session, self._options(backend)).configs(command, runtime)
        if others:
            raise InputError("invalid-flags", "A flag has several values.", "List them in the plan.")
        return _CellLaunch(words=words, config=config)

    def _options(self, backend: str | None) -> Options:
        plan = self._plan
        return Options(
            ram=plan.ram, vram=plan.vram, unified=plan.unified, backend=backend, requests=self._requests
        )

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
        config = self._session.launches.resolve(words, self._options(backend), runtimes=self._runtimes)
        return _CellLaunch(words=tuple(words), config=config)


def _is_path(flag: str, value: str) -> bool:
    """Whether a flag's value is a file. For a fork's flag, only the value's ending can tell."""
    return takes_path(flag) or value.lower().endswith((".gguf", ".jinja"))


def open_plan(path: str, *, unified: str | None, backend: str | None) -> Plan:
    """Read a plan, with these options in place of its own, and the default runtime if it names no runtime."""
    backend = parse_backend(backend)
    machine(ram=None, vram=None, unified=unified)  # A bad size is not the plan's fault.
    try:
        plan = read_plan(path).with_machine(unified=unified, backend=backend)
    except InputError as error:
        raise error.about(path) from None
    return plan._replace(runtimes=plan.runtimes or registry.default_runtimes(kind="llama.cpp"))


def sweep(
    plan: PathArgument,
    *,
    unified: str | None = None,
    backend: str | None = None,
    ignore: str | Iterable[str] = (),
    database: PathArgument | None = None,
    offline: bool = False,
    exact: bool = True,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check every cell of the TOML plan in a file: by model, then runtime, then flags.

    A mistake in the plan always raises InputError. `unified` and `backend` replace the plan's.
    The other arguments are those of `check`.
    """
    path = arguments.file_path(plan, "plan")
    parsed = open_plan(path, unified=unified, backend=backend)
    with Session(
        arguments.database_path(database), offline=offline, exact=exact, progress=progress
    ) as session:
        session.checker.ignore(arguments.advisory_ids(ignore))
        try:
            session.check(Matrix(session, parsed, path).subjects())
        except InputError as error:
            raise error.about(path) from None
    return replace(session.build_report(), axes=masked(all_axes(parsed.models))).settled(keep_going)
