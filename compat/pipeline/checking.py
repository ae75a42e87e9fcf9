"""References and runtimes to a report."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from ..model import Facts, InputError, Launch, Rendering, Report, Result, Summary
from ..model.names import is_draft_name
from ..rules import Case, Judge
from ..runtimes import load_table
from ..sources import File, Locator, Selection, public
from ..store import Store, StoreError
from . import places, targets
from .machine import machine
from .reading import Progress, Reader, side_by_side

_COMPANION_KINDS = ("projector", "imatrix", "adapter", "vocabulary")


def check(
    refs: Sequence[str],
    runtimes: Sequence[str] = ("latest",),
    *,
    mmproj: str | None = None,
    flags: Sequence[str] = (),
    ram: str | None = None,
    vram: str | None = None,
    database: Path | None = None,
    offline: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Judge every model that `refs` name on every runtime. Bad input is reported in `errors`, not raised.

    `flags` are llama-server's; `ram` and `vram` are spelt as on the command line.
    Facts and verdicts are stored in `database`, if one is given.
    """
    with closing(_Run(database, offline, progress)) as run:
        resolved = run.resolve(runtimes)
        try:
            launch, hardware = Launch.parse(flags), machine(ram, vram)
            named = mmproj or launch.mmproj
            projector = run.single(named, "projector") if named and resolved else None
            draft = run.single(launch.draft, "model") if launch.draft and resolved else None
            template = _given_template(launch)
        except InputError as error:
            run.errors.append(error)
            return run.report()

        def judge(file: File, facts: Facts) -> list[Result]:
            picked = run.projector_of(file) if not projector and launch.mmproj_auto else None
            case = Case(
                facts,
                launch,
                projector or picked,
                bool(projector),
                draft,
                hardware,
                _rendering(facts, template),
            )
            judge = Judge(case, run.table.timeline, run.table.reported_to_run, run.table.known_issues)
            return [judge.result(aim(facts, launch)) for aim in resolved]

        for ref in refs if resolved else ():
            run.read(
                ref,
                judge,
                (*(f"--{name}={given}" for name, given in (("ram", ram), ("vram", vram)) if given), *flags),
            )
        return run.report()


def inspect(
    refs: Sequence[str],
    *,
    database: Path | None = None,
    offline: bool = False,
    progress: Progress | None = None,
) -> Report:
    """The facts alone, in the report's `models` and `companions`."""
    with closing(_Run(database, offline, progress)) as run:
        for ref in refs:
            run.read(ref, lambda file, facts: [], ())
        return run.report()


class _Outcome(NamedTuple):
    summary: Summary
    results: list[Result]
    companion: bool


class _Run:
    """One command's connections, database and growing report."""

    def __init__(self, database: Path | None, offline: bool, progress: Progress | None) -> None:
        self.table = load_table(places.updated_tables())
        self.errors: list[InputError] = []
        self._locator = Locator(offline)
        self._reader = Reader(self.table, progress)
        self._store = Store(database) if database else None
        self._outcomes: list[_Outcome] = []
        self._warnings: list[str] = []
        self._projectors: dict[str, Facts] = {}
        self._lock = Lock()

    def close(self) -> None:
        self._locator.close()

    def resolve(self, names: Sequence[str]) -> list[targets.Aim]:
        aims, pending = [], list(names)
        while pending:
            name = pending.pop(0)
            try:
                if (several := targets.expand(name)) != [name]:
                    pending[:0] = several
                else:
                    aims.append(targets.aim(name, self.table))
                    self._reader.keeps_headers |= targets.is_on_disk(name) or os.path.lexists(name)
            except InputError as error:
                self.errors.append(error)
        return aims

    def single(self, ref: str, kind: str) -> Facts:
        """The one file that a reference names; of a repo or folder, the first of this kind."""
        selection = self._locate(ref)
        for file in sorted(selection.files, key=lambda file: "mmproj" not in file.name):
            facts = self._reader.facts(file)
            if not selection.listed or facts.summary.kind == kind:
                return facts
        raise InputError("not-found", f"It holds no {kind}.", "Name the file itself.", public(ref))

    def projector_of(self, file: File) -> Facts | None:
        if not file.projector or file.projector.ref == file.ref:
            return None
        try:
            return self._projector(file.projector)
        except InputError as error:
            if error.code in ("network", "rate-limited"):
                raise
            self._warnings.append(f"The projector {file.projector.name} was left out. {error.message}")
            return None

    def read(self, ref: str, judge: Callable[[File, Facts], list[Result]], flags: Sequence[str]) -> None:
        try:
            selection = self._locate(ref)
        except InputError as error:
            self.errors.append(error)
            return
        self._warnings += selection.warnings
        projectors = {file.projector.ref for file in selection.files if file.projector}

        def one(file: File) -> _Outcome | InputError:
            try:
                facts = self._projector(file) if file.ref in projectors else self._reader.facts(file)
                return _Outcome(
                    facts.summary, judge(file, facts), selection.listed and _is_companion(file, facts)
                )
            except InputError as error:
                return error

        done = list(side_by_side(one, selection.files))
        self.errors += [error for error in done if isinstance(error, InputError)]
        outcomes = [outcome for outcome in done if isinstance(outcome, _Outcome)]
        accompanied = len(outcomes) < len(done) or not all(outcome.companion for outcome in outcomes)
        for summary, results, companion in outcomes:
            outcome = (
                _Outcome(summary, [], True)
                if companion and accompanied
                else _Outcome(summary, results, False)
            )
            self._outcomes.append(outcome)
            self._save(outcome, flags)

    def report(self) -> Report:
        return Report(
            results=tuple(result for outcome in self._outcomes for result in outcome.results),
            models=tuple(outcome.summary for outcome in self._outcomes if not outcome.companion),
            companions=tuple(outcome.summary for outcome in self._outcomes if outcome.companion),
            errors=tuple({(error.ref, error.message): error for error in self.errors}.values()),
            warnings=tuple(dict.fromkeys(self._warnings)),
            bytes_read=self._reader.bytes_read,
        )

    def _locate(self, ref: str) -> Selection:
        try:
            return self._locator.locate(ref)
        except InputError as error:
            raise error.about(public(ref)) from None

    def _projector(self, file: File) -> Facts:
        with self._lock:  # every quant of a repo asks for the same one
            if file.ref not in self._projectors:
                self._projectors[file.ref] = self._reader.facts(file)
            return self._projectors[file.ref]

    def _save(self, outcome: _Outcome, flags: Sequence[str]) -> None:
        if self._store:
            try:
                self._store.save(outcome.summary, outcome.results, flags)
            except StoreError as error:
                self._warnings.append(
                    f"Nothing was stored in the database {self._store.path}: {error}. Name another with --db."
                )
                self._store = None


def _given_template(launch: Launch) -> str | None:
    if not launch.template_file:
        return launch.template
    try:
        with Path(launch.template_file).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(2 << 20)
    except (OSError, ValueError) as error:
        message = f"The template file cannot be read: {getattr(error, 'strerror', error)}."
        raise InputError("unreadable", message, "Check the path.", launch.template_file) from None


def _rendering(facts: Facts, given: str | None) -> Callable[[], Rendering] | None:
    """None also for the name of one of llama.cpp's built-in templates."""
    source, tokenizer = given or facts.summary.chat_template, facts.summary.tokenizer
    if not source or "{" not in source or not tokenizer:
        return None
    from ..chat import start_rendering

    bos, eos = (token.text or "" if (token := tokenizer.special.get(role)) else "" for role in ("bos", "eos"))
    return start_rendering(source, bos, eos)


def _is_companion(file: File, facts: Facts) -> bool:
    """A name alone does not make a draft: whole models with an MTP block are named for it too."""
    summary = facts.summary
    whole_with_mtp = summary.mtp_layers_present and any(name.startswith("blk.0.") for name in facts.tensors)
    return summary.kind in _COMPANION_KINDS or (is_draft_name(file.name) and not whole_with_mtp)
