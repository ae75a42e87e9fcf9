"""Checks each launch on its present runtime and on a new one."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal

from ..model import InputError, Launch, Target
from ..model.invocation import Entry
from ..parsing.launch_files.formats import PLAN, describes_launches, launch_file_format
from ..util.formatting import format_list
from . import runtime_registry
from .entry_checker import EntryChecker
from .entry_finder import EntryFinder, naming_errors
from .entry_runtime import own_runtime
from .launch_resolver import LoadConfig
from .options import Options
from .session import Session

# Other runtimes take llama-server's command line, so that one may stand in for another.
_WITH_OWN_COMMAND_LINE = ("ollama", "koboldcpp")


class Upgrade:
    """Adds a comparison for each launch to the session's report.

    `runtimes`, if there are any, replace the launches' own. Raises InputError for a bad runtime or option.
    """

    def __init__(
        self,
        session: Session,
        options: Options,
        *,
        flags: Sequence[str],
        runtimes: Sequence[str],
        new_runtime: str,
    ) -> None:
        self._session = session
        self._options = options
        self._flags = flags
        self._runtimes = [name for given in runtimes for name in runtime_registry.expand(given)]
        self._new, *others = runtime_registry.expand(new_runtime)
        if others:
            message = f"An upgrade goes to one runtime, and `{new_runtime}` names several."
            raise InputError("unknown-runtime", message, "Name one of them.")
        for name in (*self._runtimes, self._new):
            session.runtimes.resolve(name)
        options.validate()
        self._entries = EntryChecker(session, options)

    def compare(self, refs: Iterable[str]) -> None:
        """Compare the launches of models, launch files and plans. What cannot be checked is an error."""
        for kind, group in groupby(refs, key=_kind):
            if kind == "models":
                self._compare_models(list(group))
                continue
            for ref in group:
                with naming_errors(self._session.report, ref, name=None):
                    if kind == "plan":
                        self._compare_plan(ref)
                    else:
                        self._compare_entries(ref)

    def _compare_models(self, refs: Sequence[str]) -> None:
        session = self._session
        with session.report.collecting_errors():
            runtimes = self._runtimes or self._default_runtimes()
            config = self._config(self._flags, self._options.backend)
            new_configs = [self._config(self._flags, self._backend_after(name)) for name in runtimes]
            for model in session.models(refs):
                with session.report.collecting_errors():
                    for runtime, new_config in zip(runtimes, new_configs, strict=True):
                        before = session.checker.check(model, [runtime], config)
                        after = session.checker.check(model, [self._new], new_config)
                        session.report.add_comparisons(before, after)
                    session.report.add_model(model.summary)

    def _compare_plan(self, path: str) -> None:
        from .plan_files import read_plan
        from .plan_matrix import Matrix

        options = self._options
        plan = read_plan(path).with_machine(
            ram=options.ram, vram=options.vram, unified=options.unified, backend=options.backend
        )
        if options.mmproj:
            plan = plan._replace(models=[model._replace(mmproj=options.mmproj) for model in plan.models])
        if self._runtimes or not plan.runtimes:
            plan = plan.on_runtimes(self._runtimes or self._default_runtimes())
        matrix = Matrix(self._session, plan, path, extra_flags=self._flags)
        for model, cells in matrix.models():
            upgraded = [
                cell._replace(runtime=self._new, backend=cell.backend or self._backend_after(cell.runtime))
                for cell in cells
            ]
            with self._session.report.collecting_errors():
                self._session.report.add_comparisons(
                    matrix.check(model, cells), matrix.check(model, upgraded)
                )
                self._session.report.add_model(model.summary)

    def _compare_entries(self, ref: str) -> None:
        report = self._session.report
        cells = []
        for entry in self._concerned(EntryFinder(self._session).of_reference(ref, self._flags), ref):
            with naming_errors(report, entry.file, entry.name):
                cells += [(entry, runtime) for runtime in self._present_runtimes(entry)]
        self._entries.read_remote_headers(cells)
        for entry, runtime in cells:
            with naming_errors(report, entry.file, entry.name):
                before = self._entries.check(entry, runtime)
                after = self._entries.check(entry, self._new, backend=self._backend_after(runtime))
                report.add_comparisons(before, after)

    def _concerned(self, entries: Sequence[Entry], ref: str) -> Sequence[Entry]:
        """Leave out the entries whose program the new runtime cannot replace, such as Ollama's."""
        if self._runtimes:
            return entries
        new_name = self._target(self._new).runtime.name
        concerned = [entry for entry in entries if _family(entry.invocation.kind) == _family(new_name)]
        others = [
            entry.name or ref for entry in entries if _family(entry.invocation.kind) != _family(new_name)
        ]
        if others and not concerned:
            message = f"None of its entries runs on {new_name}, so this upgrade does not concern it."
            fix = "To see what a move to another runtime would change, name the present one with -r."
            raise InputError("no-model", message, fix)
        if others:
            self._session.report.warn(
                f"{ref}: skipped {format_list(others, shown=8)}, not run by {new_name}."
            )
        return concerned

    def _present_runtimes(self, entry: Entry) -> list[str]:
        if self._runtimes:
            return self._runtimes
        if entry.invocation.program:
            return runtime_registry.expand(own_runtime(entry, self._session.runtimes))
        runtimes = self._default_runtimes()
        family = _family(entry.invocation.kind)
        if any(_family(self._target(name).runtime.name) != family for name in runtimes):
            raise _no_present_runtime()
        return runtimes

    def _default_runtimes(self) -> list[str]:
        """To assume the newest build, as a plain check does, would hide all that an upgrade to it breaks."""
        if not self._options.default_runtime:
            raise _no_present_runtime()
        return runtime_registry.expand(self._options.default_runtime)

    def _backend_after(self, present: str) -> str | None:
        """The present runtime's back end stays, unless the user or the new runtime tells another."""
        if self._options.backend or self._target(self._new).backend:
            return self._options.backend
        return self._target(present).backend

    def _target(self, runtime: str) -> Target:
        make_target = self._session.runtimes.resolve(runtime)
        return make_target(None, Launch())

    def _config(self, flags: Sequence[str], backend: str | None) -> LoadConfig:
        options = self._options
        return self._session.launches.resolve(
            flags,
            ram=options.ram,
            vram=options.vram,
            unified=options.unified,
            runtimes=[*self._runtimes, self._new],
            backend=backend,
            mmproj=options.mmproj,
        )


def _kind(ref: str) -> Literal["plan", "entries", "models"]:
    if launch_file_format(ref) is PLAN:
        return "plan"
    if describes_launches(ref):
        return "entries"
    return "models"


def _family(name: str) -> str:
    """The command line that a runtime, or an entry's kind of program, has."""
    if name in _WITH_OWN_COMMAND_LINE:
        return name
    return "llama.cpp"


def _no_present_runtime() -> InputError:
    message = "Nothing tells the present runtime, from which the upgrade starts."
    return InputError("unknown-runtime", message, "Name it with -r.")
