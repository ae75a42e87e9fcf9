"""The services that one command uses, wired together."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import filterfalse, groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..launch.path_maps import PathMap
from ..memory.machine import AUTO
from ..results import Comparison, Report, Result
from ..runtimes import registry
from ..runtimes.resolver import RuntimeResolver
from ..sources.locate import HubAccess, Locator
from ..sources.references import Reference
from ..store.cache import Cache, Requires
from ..util.concurrency import Progress
from ..util.formatting import command_line
from .checker import Cell, Checker, Subject
from .history import RunHistory
from .launches import LaunchResolver, LoadConfig, Options
from .models import Located, ModelHandle, ModelLoader
from .report_builder import ReportBuilder

if TYPE_CHECKING:
    from .quants import Quants


def _tells_nothing(result: Result) -> bool:
    """Whether a result says no more than the error about its model does."""
    return result.verdict != "fails" and any(finding.code == "model-not-read" for finding in result.findings)


class Session:
    """A context manager that builds the services of one command, and closes them.

    Without a `database`, nothing is cached or stored. `typed` are the user's own references and flags.
    `maps` apply to the paths in launch files.
    """

    def __init__(
        self,
        database: Path | None,
        *,
        requires: Requires = Requires.NOTHING,
        offline: bool = False,
        exact: bool = True,
        typed: Collection[str] = (),
        progress: Progress | None = None,
        hub: HubAccess | None = None,
        lock_wait: float | None = None,
        maps: tuple[PathMap, ...] = (),
    ) -> None:
        self.maps = maps
        self.report = ReportBuilder()
        self.cache = Cache(database, self.report.warn, requires, lock_wait)
        self.locator = Locator(offline, self.cache.stored_files if database else None, hub)
        self.locator.typed = typed
        self.loader = ModelLoader(self.locator, self.cache, self.report, exact=exact, progress=progress)
        self.runtimes = RuntimeResolver()
        self.launches = LaunchResolver(self.loader, self.report, self.runtimes, typed)
        self.history = RunHistory(self.cache)
        self.checker = Checker(self.runtimes, self.launches, self.cache, self.history, self.report)
        self._quants: Quants | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.checker.close()
            self.locator.close()
        finally:
            self.cache.close()

    def compare_with(self, source: str) -> None:
        """Have each checked model compared with a source model. Raises InputError if that cannot be read."""
        from ..publishing.reader import SourceReader

        self.checker.sources = SourceReader(source, self.locator, self.report.collecting_errors)

    def runtime_names(self, given: Iterable[str], *, validate: bool = True) -> list[str]:
        """The names with `all` and `installed` expanded. One that is no runtime goes into the errors."""
        expanded = []
        for name in given:
            with self.report.collecting_errors():
                expanded += registry.expand(name)
        if not validate:
            return expanded
        valid = []
        for name in expanded:
            with self.report.collecting_errors():
                self.runtimes.resolve(name)
                valid.append(name)
        return valid

    def models(self, refs: Iterable[str | Reference]) -> Iterator[ModelHandle]:
        """The models to check. Files that cannot be read, and companions, go into the report instead."""
        for _, files in groupby(self.loader.open_all(refs), key=attrgetter("ref_index")):
            yield from self._models_of_one_ref(files)

    def subjects(
        self,
        refs: Iterable[str],
        runtimes: Sequence[str],
        flags: Sequence[str],
        options: Options,
        *,
        also_on: str | None = None,
    ) -> Iterator[Subject]:
        """The models that references name, with the same flags. `also_on` is the runtime of an upgrade."""
        asked_for_gpus = [*runtimes, *filter(None, [also_on])]

        @cache
        def config(backend: str | None, local: str | None) -> LoadConfig:
            on = [local] if local and options.vram != AUTO else asked_for_gpus
            resolved = self.launches.resolve(
                flags, options._replace(backend=options.backend or backend), runtimes=on
            )
            # A model card, which is for several runtimes, gives the memory at a usual context.
            is_wanted = resolved.machine.is_known or len(runtimes) > 1
            return resolved._replace(advises_start=is_wanted and not also_on)

        def cells(model: ModelHandle, _present: str, runtime: str, backend: str | None) -> list[Cell]:
            local = runtime if self.runtimes.is_local(runtime) else None
            return [Cell(model=model, runtime=runtime, config=config(backend, local))]

        config(None, None)  # a mistake in the flags should not cost a download
        return (Subject(runtimes=runtimes, cells=partial(cells, model)) for model in self.models(refs))

    def check(self, subjects: Iterable[Subject]) -> None:
        """Add the results of subjects on their present runtimes to the report, or else their errors."""
        for subject in subjects:
            cells: list[Cell] = []
            for runtime in subject.runtimes:
                with self.report.collecting_errors(subject.file, subject.name):
                    cells += subject.cells(runtime, runtime, None)
                    self.report.add_results([subject.unknown(runtime)] if subject.unknown else [])
            for _, of_one_model in groupby(cells, key=attrgetter("model")):
                with self.report.collecting_errors(subject.file, subject.name):
                    self.report.add_results(filterfalse(_tells_nothing, self.checker.check(of_one_model)))

    def add_comparisons(self, before: Sequence[Result], after: Sequence[Result]) -> None:
        """Add the results of the same launches on their present runtime and on a new one to the report."""
        for old, new in zip(before, after, strict=True):
            if not (_tells_nothing(old) and _tells_nothing(new)):
                self.report.add_comparison(Comparison(old, new))

    def note_quant(self, model: ModelHandle) -> None:
        """Have a file of a repo or folder compared with the other quants of its model."""
        from .quants import Quants  # a check of one file does not need it

        self._quants = self._quants or Quants()
        self._quants.add(model)

    def warn_of_odd_quants(self) -> None:
        """Add a warning for the files that disagree with the other quants of their model."""
        for warning in self._quants.warnings() if self._quants else ():
            self.report.warn(warning)

    def build_report(self) -> Report:
        """The command's report. Call it after the session, whose last writes may add warnings."""
        for replaced in self.cache.replaced:
            if replaced.ref.startswith(("hf:", "ollama:")):
                command = command_line(["ggufcheck", "inspect", replaced.earlier, replaced.ref, "--diff"])
                self.report.warn(f"{replaced.ref} has changed since it was last read; `{command}` shows how.")
        self.warn_of_odd_quants()
        return self.report.build(self.loader.bytes_read)

    def _models_of_one_ref(self, files: Iterable[Located]) -> Iterator[ModelHandle]:
        companions: list[ModelHandle] = []
        file_count = 0
        for file in files:
            file_count += 1
            model = self._readable_model(file)
            if model and file.listed and model.is_companion:
                companions.append(model)
            elif model:
                if file.listed:
                    self.note_quant(model)
                yield model
        if len(companions) == file_count:  # the user can only have meant these
            yield from companions
            return
        for companion in companions:
            self.report.add_companion(companion.summary)
            companion.save()

    def _readable_model(self, file: Located) -> ModelHandle | None:
        with self.report.collecting_errors():
            if file.error:
                raise file.error
            if file.model and file.listed:
                file.model.read_unless_stored()  # only its header tells whether it is a companion
            return file.model
        return None
