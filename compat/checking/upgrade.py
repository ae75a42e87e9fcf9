"""Checks each launch on its present runtime and on a new one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from ..cells.checker import Subject
from ..cells.entries import EntryCells, own_runtime
from ..cells.entry_finder import EntryFinder
from ..cells.launches import Options
from ..cells.session import Session
from ..errors import InputError
from ..launch.command import Command
from ..launch_files.formats import PLAN, describes_launches, launch_file_format
from ..runtimes import registry
from ..util.formatting import format_list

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
        self._runtimes = [name for given in runtimes for name in registry.expand(given)]
        self._new, *others = registry.expand(new_runtime)
        if others:
            message = f"An upgrade goes to one runtime, and `{new_runtime}` names several."
            raise InputError("unknown-runtime", message, "Name one of them.")
        for name in self._runtimes:
            session.runtimes.resolve(name)
        self._new_family = _family(session.runtimes.target(self._new).runtime.name)
        session.runtimes.detects_memory = False  # or else a lack of it would show on one side only
        options.validate()
        self._entries = EntryCells(session, options)

    def compare(self, refs: Iterable[str]) -> None:
        """Compare the launches of models, launch files and plans. What cannot be checked is an error."""
        report = self._session.report
        for kind, group in groupby(refs, key=_kind):
            if kind == "models" and not self._options.no_models:
                with report.collecting_errors():
                    self._compare(self._of_models(group))
                continue
            for ref in group:
                with report.collecting_errors(file=ref):
                    self._compare(self._of_plan(ref) if kind == "plan" else self._of_entries(ref))

    def _compare(self, subjects: Iterable[Subject]) -> None:
        session = self._session
        for subject in subjects:
            for present in subject.runtimes:
                with session.report.collecting_errors(subject.file, subject.name):
                    before = session.checker.check(subject.cells(present, present, None))
                    after = session.checker.check(
                        subject.cells(present, self._new, self._kept_backend(present))
                    )
                    if subject.unknown:
                        before, after = [subject.unknown(present)], [subject.unknown(self._new)]
                    session.add_comparisons(before, after)

    def _of_models(self, refs: Iterable[str]) -> Iterator[Subject]:
        runtimes = self._runtimes or self._default_runtimes(kind=self._new_family)
        return self._session.subjects(refs, runtimes, self._flags, self._options, also_on=self._new)

    def _of_plan(self, path: str) -> Iterator[Subject]:
        from ..sweeps.files import read_plan
        from ..sweeps.matrix import Matrix

        options = self._options
        plan = read_plan(path).with_machine(
            ram=options.ram, vram=options.vram, unified=options.unified, backend=options.backend
        )
        if options.mmproj:
            plan = plan._replace(models=[model._replace(mmproj=options.mmproj) for model in plan.models])
        if self._runtimes or not plan.runtimes:
            plan = plan.on_runtimes(self._runtimes or self._default_runtimes(kind="llama.cpp"))
        return Matrix(
            self._session, plan, path, extra_flags=self._flags, requests=options.requests
        ).subjects()

    def _of_entries(self, ref: str) -> list[Subject]:
        entries = self._concerned(EntryFinder(self._session).of_reference(ref, self._flags), ref)
        return self._entries.subjects(entries, self._present_runtimes)

    def _concerned(self, entries: Sequence[Command], ref: str) -> Sequence[Command]:
        """Leave out the entries whose program the new runtime cannot replace, such as Ollama's."""
        if self._runtimes:
            return entries
        new_name = self._session.runtimes.target(self._new).runtime.name
        concerned = [entry for entry in entries if _family(entry.kind) == self._new_family]
        others = [entry.name or ref for entry in entries if _family(entry.kind) != self._new_family]
        if others and not concerned:
            message = f"None of its entries runs on {new_name}, so this upgrade does not concern it."
            fix = "To see what a move to another runtime would change, name the present one with -r."
            raise InputError("no-model", message, fix)
        if others:
            self._session.report.warn(
                f"{ref}: skipped {format_list(others, shown=8)}, not run by {new_name}."
            )
        return concerned

    def _present_runtimes(self, entry: Command) -> list[str]:
        resolver = self._session.runtimes
        if self._runtimes:
            return self._runtimes
        if entry.program:
            return registry.expand(own_runtime(entry, resolver))
        runtimes = self._default_runtimes(kind=_family(entry.kind))
        if any(_family(resolver.target(name).runtime.name) != _family(entry.kind) for name in runtimes):
            raise _no_present_runtime()
        return runtimes

    def _default_runtimes(self, kind: str) -> list[str]:
        """To assume the newest build, as a plain check does, would hide all that an upgrade to it breaks."""
        chosen = self._options.default_runtime
        runtimes = registry.expand(chosen) if chosen else registry.default_runtimes(kind=kind, otherwise=())
        if not runtimes:
            raise _no_present_runtime()
        return runtimes

    def _kept_backend(self, present: str) -> str | None:
        """The present runtime's back end stays, unless the new runtime tells another."""
        target = self._session.runtimes.target
        return None if target(self._new).backend else target(present).backend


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
