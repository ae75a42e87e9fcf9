"""`check --diff` and `--write`: corrects launch files, once at the place where each word is written."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from ..cells.changes import CannotEditError, Change, changes, edits
from ..cells.origins import TRIAL, Launched, Trial, source_of, source_of_entry, written_words
from ..cells.unknown_entries import faults_of_file
from ..errors import InputError
from ..launch.command import Command
from ..launch.conditions import Fault
from ..launch.flag_uses import Use, Words, read_uses
from ..launch.llama import SOURCES
from ..launch.parse import program_name
from ..launch.words import Place, Word
from ..launch_files.drafts import Draft
from ..launch_files.edits import SPELLINGS, Edit, Replacement
from ..launch_files.formats import PLAN, launch_file_format
from ..results import Report
from ..util.files import Territory
from ..util.formatting import command_line, format_list, quote, shown_path
from ..util.secrets import MASK, mask_secrets, masked
from .check import check

MAX_ROUNDS = 8
MAX_TRIALS = 200
_ONLY_PRINT = ("echo", "printf", "logger")
_REFUSALS_OF_FILES = ("invalid-launch-file", "invalid-presets")


class Corrections(NamedTuple):
    """What `correct` has found. Nothing is written yet."""

    report: Report
    """Of the files as they are."""
    drafts: list[Draft]
    diff: str
    left: list[str]
    """Sentences on what fails and was not corrected, and why."""


@dataclass
class _Correction:
    """The edits for one change, and the launches that they change, by their keys."""

    edits: tuple[Edit, ...]
    changes: dict[object, Change] = field(default_factory=dict)
    fault: Fault | None = None
    """The fault of the launch file that it corrects. It then has no `changes`."""
    spelling: int = 0
    """Which of the edits' `spellings` to try."""


def correct(refs: Sequence[str], check_files: Callable[[], Report]) -> Corrections:
    """Correct the launch files among `refs`, which `check_files` checks. Raises InputError without any."""
    files = [ref for ref in refs if launch_file_format(ref) not in (None, PLAN)]
    corrector = _Corrector(Territory(files), check_files)
    report = corrector.report
    if not files and not report.errors:
        message = "--diff and --write correct launch files, and none was given."
        raise InputError("bad-launch-file", message, "Without them, `works with:` has the corrected flags.")
    for _ in range(MAX_ROUNDS):  # One correction may uncover another fault.
        if not corrector.correct_once():
            break
    drafts = [draft for draft in corrector.drafts.values() if draft.new != draft.old]
    diff = "".join(draft.diff(shown_path(draft.path), corrector.secrets) for draft in drafts)
    return Corrections(
        report=report, drafts=drafts, diff=diff, left=masked(list(dict.fromkeys(corrector.left())))
    )


class _Corrector:
    """Keeps only those edits after which the files read as intended, and no launch is worse off."""

    def __init__(self, territory: Territory, check_files: Callable[[], Report]) -> None:
        self._territory = territory
        self._check_files = check_files
        self._trials_left = MAX_TRIALS
        self._refused: dict[object, list[str]] = {}
        self._seen: set[tuple[str, ...]] = set()
        self._tried: set[Fault] = set()
        self.drafts: dict[str, Draft] = {}
        self._trial, self.report = self._try({})
        self.secrets = set(_secrets(self._trial))

    def correct_once(self) -> bool:
        """Make the corrections that the present findings ask for. Returns whether there were any.

        They are tried all together. A batch that fails is halved, and a single one is spelt in other ways.
        """
        self._refused = {}
        accepted: list[_Correction] = []
        outcome = None
        of_faults = self._fault_corrections()
        batches = [of_faults or self._flag_corrections()]
        while batches:
            batch = batches.pop()
            if not batch:
                continue
            if tried := self._outcome([*accepted, *batch]):
                accepted, outcome = [*accepted, *batch], tried
            elif batch[1:]:
                batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            elif batch[0].spelling + 1 < SPELLINGS:
                batch[0].spelling += 1
                batches.append(batch)
            elif self._trials_left:
                self._refuse(
                    batch[0].changes, "the file would then mean something else, or another launch fail"
                )
            else:
                self._refuse(batch[0].changes, f"the limit of {MAX_TRIALS} trials is reached; run it again")
        if outcome:
            self.drafts, self._trial, self.report = outcome
        return outcome is not None or bool(of_faults)

    def left(self) -> Iterator[str]:
        """Say why each launch that still fails was left so."""
        for key, launched in self._trial.launches.items():
            findings = (*faults_of_file(launched.entry), *launched.result.findings)
            codes = dict.fromkeys(finding.code for finding in findings if finding.effect == "fails")
            yield from self._refused.get(key, ())
            if codes and key not in self._refused:
                yield f"{_where(launched.entry)}: no edit corrects {format_list(codes)}. See its advice."

    def _try(self, drafts: Mapping[str, Draft]) -> tuple[Trial, Report]:
        trial = Trial(texts={path: draft.text for path, draft in drafts.items()})
        token = TRIAL.set(trial)
        try:
            report = self._check_files()
        finally:
            TRIAL.reset(token)
        checked = {(launched.entry.file, launched.entry.name) for launched in trial.launches.values()}
        trial.others = [other for other in trial.others if program_name(other.program) not in _ONLY_PRINT]
        trial.entries = [entry for entry in trial.entries if (entry.file, entry.name) not in checked]
        return trial, report

    def _fault_corrections(self) -> list[_Correction]:
        """The corrections of what a file's own program refuses. Each is tried once."""
        corrections = []
        for fault in _faults(self._trial) - self._tried:
            place = Word.of(fault.word or "").place
            if place and fault.correction:
                self._tried.add(fault)
                with suppress(CannotEditError):
                    made = self._within_files((Replacement(place, (fault.correction,)),))
                    corrections.append(_Correction(edits=made, fault=fault))
        return corrections

    def _flag_corrections(self) -> list[_Correction]:
        """The corrections of flags, except those that would harm another command that shares the place."""
        launches = self._trial.launches
        users = _Users(self._trial)
        found: dict[tuple[Edit, ...], _Correction] = {}
        for key, launched in launches.items():
            is_shared = partial(users.has_other_than, launched.entry)
            own: list[tuple[tuple[Edit, ...], Change]] = []
            for change in changes(launched, _working_flags):
                try:
                    own.append((self._within_files(edits(change, launched, is_shared)), change))
                except CannotEditError as error:
                    self._refuse({key: change}, str(error))
                    if not change.old:  # A flag that is taken out may be what it was to replace.
                        own = [pair for pair in own if pair[1].new]
            for made, change in own:
                found.setdefault(made, _Correction(edits=made)).changes[key] = change
        changed = {
            (key, edit.place) for item in found.values() for key in item.changes for edit in item.edits
        }
        kept = []
        for correction in found.values():
            change = next(iter(correction.changes.values()))
            sharing = {key: entry for edit in correction.edits for key, entry in users.of(edit.place).items()}
            others = {key: entry for key, entry in sharing.items() if key not in correction.changes}
            # Another launch can take a new name for the same flag, if it asks for nothing else there.
            can_follow = change.is_renaming and change.is_read and others.keys() <= launches.keys()
            if not others or (
                can_follow and all((key, correction.edits[0].place) not in changed for key in others)
            ):
                correction.changes |= dict.fromkeys(others, change)
                kept.append(correction)
            else:
                names = format_list(
                    dict.fromkeys(quote(entry.name or entry.program) for entry in others.values())
                )
                self._refuse(correction.changes, f"that would also change {names}, which shares the place")
        return kept

    def _within_files(self, made: tuple[Edit, ...]) -> tuple[Edit, ...]:
        for place in (edit.place for edit in made):
            path = os.path.realpath(place.file)
            if path not in self._territory:
                raise CannotEditError("that file is outside the launch file's folder and work tree")
            draft = self.drafts.get(path) or Draft.of(path, place.text)
            if draft is None:
                raise CannotEditError("its encoding cannot be written back byte for byte")
            self.drafts[path] = draft
        return made

    def _refuse(self, changed: Mapping[object, Change], reason: str) -> None:
        for key, change in changed.items():
            old, new = (f"`{command_line(words)}`" for words in (change.old, change.new))
            action = f"change {old} to {new}" if change.old else f"add {new}"
            where = _where(self._trial.launches[key].entry, change)
            sentence = f"{where}: did not {action if change.new else f'remove {old}'}, since {reason}."
            self._refused.setdefault(key, []).append(sentence)

    def _outcome(self, corrections: Sequence[_Correction]) -> tuple[dict[str, Draft], Trial, Report] | None:
        """The files with some corrections, if those do just what they are meant to."""
        drafts = dict(self.drafts)
        spelt = [(edit, correction.spelling) for correction in corrections for edit in correction.edits]
        for edit, spelling in sorted(spelt, key=lambda pair: -pair[0].place.start):  # so that offsets hold
            path = os.path.realpath(edit.place.file)
            *_, splice = edit.spellings(drafts[path].text)[: spelling + 1]
            drafts[path] = drafts[path].spliced(splice)
        contents = tuple(draft.new for draft in drafts.values())
        if not self._trials_left or contents in self._seen or drafts == self.drafts:
            return None
        self._trials_left -= 1
        self._seen.add(contents)
        trial, report = self._try(drafts)
        before = self._trial
        if faults := {correction.fault for correction in corrections} - {None}:
            is_cured = faults.isdisjoint(_faults(trial)) and len(report.errors) <= len(self.report.errors)
            return (drafts, trial, report) if is_cured else None
        is_intended = (
            trial.launches.keys() == before.launches.keys()
            and _words(trial) == _words(before)
            and len(report.errors) <= len(self.report.errors)
            and all(
                _is_as_intended(
                    old, trial.launches[key], [c.changes[key] for c in corrections if key in c.changes]
                )
                for key, old in before.launches.items()
            )
        )
        return (drafts, trial, report) if is_intended else None


class _Users:
    """Tells who takes a word from a place: launches by their keys, and anything else that is started."""

    def __init__(self, trial: Trial) -> None:
        self._commands: dict[object, Command] = {
            key: launched.entry for key, launched in trial.launches.items()
        }
        self._commands |= {id(entry): entry for entry in trial.entries}
        self._commands |= {id(other): other._replace(environment={}) for other in trial.others}
        self._keys: dict[Place, set[object]] = {}
        for key, command in self._commands.items():
            for place in (place for word in written_words(command) for place in word.places):
                self._keys.setdefault(place, set()).add(key)

    def of(self, place: Place) -> dict[object, Command]:
        keys = {key for other, keys in self._keys.items() if other.overlaps(place) for key in keys}
        return {key: command for key, command in self._commands.items() if key in keys}

    def has_other_than(self, entry: Command, place: Place) -> bool:
        return any(user.name != entry.name for user in self.of(place).values())


def _secrets(trial: Trial) -> Iterator[str]:
    """The keys and tokens among the commands' words, as the files spell them."""
    for command in (*trial.entries, *trial.others, *(launched.entry for launched in trial.launches.values())):
        for word, shown in zip(command.words, mask_secrets(command.words), strict=True):
            if MASK in shown:
                secret = Word.of(word).cut(shown.index(MASK))
                yield from (place.text[place.start : place.end] for place in secret.places)


def _faults(trial: Trial) -> set[Fault]:
    entries = (launched.entry for launched in trial.launches.values())
    return {fault for entry in entries for conditions in entry.conditions for fault in conditions.faults}


def _words(trial: Trial) -> list[Words]:
    """The words of all that is started but not checked."""
    return [command.words for command in (*trial.entries, *trial.others)]


def _is_as_intended(before: Launched, after: Launched, made: Iterable[Change]) -> bool:
    expected = Counter(before.words)
    for change in made:
        expected.subtract(change.old if change.is_read else ())
        expected.update(word for use in read_uses(change.new) if _is_kept(use, before) for word in use.words)
    return (
        Counter(after.words) == expected
        and (after.entry.program, after.entry.models) == (before.entry.program, before.entry.models)
        and _other_variables(after) == _other_variables(before)
        and (after.result.loads or not before.result.loads)
        and _refusals(after) <= _refusals(before)
    )


def _is_kept(use: Use, launched: Launched) -> bool:
    """Whether a flag is among a launch's words. Those that name the model are not."""
    return use.word not in SOURCES or bool(launched.entry.bench_words)


def _other_variables(launched: Launched) -> set[str]:
    return {name for name in launched.entry.environment if not name.startswith("LLAMA_")}


def _refusals(launched: Launched) -> int:
    findings = (*faults_of_file(launched.entry), *launched.result.findings)
    return sum(finding.code in _REFUSALS_OF_FILES for finding in findings)


@cache
def _working_flags(build: int, flags: Words) -> Words | None:
    """It takes a build's number, since a program that a launch file names must not be run."""
    report = check("model.gguf", f"b{build}", flags=flags, no_models=True, keep_going=True)
    return next((flags if result.loads else result.working_flags for result in report.results), None)


def _where(entry: Command, change: Change | None = None) -> str:
    words = [origin.word for origin in change.origins] if change else []
    source = source_of(words) or source_of_entry(entry)
    line = f"{shown_path(source.file)}:{source.line}: " if source else ""
    return f"{line}{entry.name or 'the model'}"
