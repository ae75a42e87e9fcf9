"""The changes of flags that correct a launch, and the edits of its launch file that make each."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..launch.flag_uses import FlagSet, Use, Words, looks_like_a_flag, read_uses
from ..launch.flags import edit_flags
from ..launch.presets import TRUE_WORDS, flag_for_key, from_preset
from ..launch.words import Place, Word
from ..launch_files.edits import Edit, Insertion, Removal, Replacement
from ..results import Finding
from ..table.current import current_table
from .origins import Launched, Origin, port_of, position_of, settings_of, uses_by_position

_PLAIN_WORD = r"[\w@+=:,./-]*"
"""No format gives these a meaning. A value may come from a stranger's model, so no other is written."""

CorrectFlags = Callable[[int, Words], Words | None]
"""Given a build of llama.cpp and flags that it refuses, returns those that work."""


class CannotEditError(Exception):
    """Why a change cannot be made in the file, as the end of a sentence."""


class Change(NamedTuple):
    """One flag with its values, and what is to stand in its place. Either may be empty."""

    old: Words
    new: Words
    origins: Sequence[Origin] = ()
    is_read: bool = True
    """False for a key or a variable that the build does not have, and that so is not among the flags."""

    @property
    def is_renaming(self) -> bool:
        """Whether only the flag's name changes."""
        return bool(self.old and self.new) and self.old[1:] == self.new[1:]


def changes(launched: Launched, correct: CorrectFlags) -> Iterator[Change]:
    """List what must change for a launch to work."""
    findings = list(filter(_is_to_correct, launched.result.findings))
    if not findings:
        return
    origins = launched.origins()
    added = list(read_uses(_wanted(launched, findings)))
    removed = []
    for start, use in uses_by_position(read_uses(launched.words)).items():
        if use in added:
            added.remove(use)
        else:
            removed.append((use, origins[start : start + len(use.words)]))
    while pairs := [
        (_differences(old, new, findings), i, j)
        for i, (old, _) in enumerate(removed)
        for j, new in enumerate(added)
    ]:
        differences, i, j = min(pairs)
        if all(differences):  # no added flag has anything to do with a removed one
            break
        old, own = removed.pop(i)
        yield Change(old=old.words, new=added.pop(j).words, origins=own)
    yield from (Change(old=use.words, new=(), origins=own) for use, own in removed)
    yield from (Change(old=(), new=use.words) for use in added)
    yield from _of_unread_settings(launched, findings, correct)


def _is_to_correct(finding: Finding) -> bool:
    """A failure, or a word that the build would pass over."""
    is_passed_over = finding.effect == "warns" and finding.code == "invalid-flags"
    is_named = finding.replaces or any(name.startswith("LLAMA_") for name in finding.subjects)
    return finding.effect == "fails" or bool(is_passed_over and is_named)


def _wanted(launched: Launched, findings: Sequence[Finding]) -> Sequence[str]:
    """The flags that are known to work. Failing those, the launch without what the parser refuses."""
    entry, words = launched.entry, launched.words
    if launched.result.working_flags is not None and not entry.bench_words:
        return launched.result.working_flags
    for finding in findings:
        is_refused = finding.code == "invalid-flags" and position_of(finding.replaces, words) is not None
        names = {use.name for use in read_uses(finding.flags)}
        if is_refused or (names and names <= entry.setting_names.keys()):
            words = edit_flags(words, remove=finding.replaces, add=finding.flags)
    return words


def _differences(old: Use, new: Use, findings: Sequence[Finding]) -> tuple[bool, ...]:
    """The signs that a new flag does not replace an old one, the strongest first.

    It is another flag; no finding advises it in the old one's place; they do not share their values.
    """
    is_same = old.name == new.name or (old.spec is not None and old.spec is new.spec)
    is_advised = any(old.word in finding.replaces and new.word in finding.flags for finding in findings)
    return not is_same, not is_advised, not old.arguments or old.arguments != new.arguments


def _of_unread_settings(
    launched: Launched, findings: Sequence[Finding], correct: CorrectFlags
) -> Iterator[Change]:
    """Correct a key or a variable that the build lacks as the flag that it once stood for."""
    any_build = FlagSet.of_any_build(current_table().timeline)
    build = launched.result.runtime.build
    subjects = {name for finding in findings for name in finding.subjects}
    for name, origin in settings_of(launched.entry):
        if not build or name not in subjects or flag_for_key(launched.flags, name):
            continue
        value = str(origin.word)
        old = tuple(from_preset(any_build, [{name: value}], ()))
        if not flag_for_key(any_build, name):
            old = (f"--{name}",) if value == "true" else (f"--{name}", value)
        new = correct(build, old) if old else ()
        if new is not None and len(read_uses(new)) <= 1:
            yield Change(old=old, new=new, origins=[origin], is_read=False)


def edits(change: Change, launched: Launched, is_shared: Callable[[Place], bool]) -> tuple[Edit, ...]:
    """The edits that make a change. Raises CannotEditError."""
    if not change.new and any(use.spec and use.spec.is_path for use in read_uses(change.old)):
        raise CannotEditError("the launch would then go without a file that it names")
    if not change.old and not change.origins:
        found = [_addition(change.new, launched, is_shared)]
    elif change.origins[0].form == "word":
        found = list(_of_words(change))
    else:
        found = list(_of_setting(change, launched))
    written = [word.strip('"') for edit in found if isinstance(edit, Replacement) for word in edit.words]
    if not all(re.fullmatch(_PLAIN_WORD, word) and word != port_of(launched.entry) for word in written):
        raise CannotEditError("a new word is a secret, or needs quotes")
    return tuple(found)


def _place(word: Word | None) -> Place:
    if word is None or word.place is None:
        raise CannotEditError("it is not spelt out in one place of the file")
    return word.place


def _of_words(change: Change) -> Iterator[Edit]:
    """Touch only the words that differ, so that a variable or a secret among the others stays."""
    old, new = change.old, change.new
    words = [origin.word for origin in change.origins]
    name, equals_sign, value = old[0].partition("=")
    if equals_sign and new[1:] == (value, *old[1:]):
        if words[0].place and re.fullmatch(_PLAIN_WORD, value):
            yield Replacement(words[0].place, new[:2])
        else:
            yield Replacement(_place(words[0].cut(0, len(name) + 1)), (new[0], ""))
        return
    for index, (before, after) in enumerate(zip_longest(old, new[: len(old)])):
        following = new[len(old) :] if index == len(old) - 1 else ()
        if after is None:
            yield Removal.of(_place(words[index]), words[index + 1 :])
            return
        if before != after or following:
            yield Replacement(_place(words[index]), (after, *following))


def _of_setting(change: Change, launched: Launched) -> Iterator[Edit]:
    form, value = change.origins[0]
    if form == "setting":
        yield Replacement(_place(value), (_as_json(change.new),))
    elif not change.new:
        yield Removal.of(_place(value.key), [value], is_setting=True)
    else:
        flag, *values = change.new
        if flag != change.old[0] or not change.is_read:
            known = launched.flags.find(flag)
            name = flag.lstrip("-") if form == "key" else known and known.variable
            if not name:
                raise CannotEditError(f"{flag} cannot be written in that form")
            yield Replacement(_place(value.key), (name,))
        if tuple(values) != change.old[1:] if values else value not in TRUE_WORDS:
            yield Replacement(_place(value), tuple(values) or ("true",))


def _as_json(words: Words) -> str:
    return json.dumps(words[1] if words[1:] else bool(words) or None)


def _addition(new: Words, launched: Launched, is_shared: Callable[[Place], bool]) -> Edit:
    """Add a flag to what is the entry's own, rather than to a macro."""
    entry = launched.entry
    if not all(re.fullmatch(_PLAIN_WORD, word) for word in new):
        raise CannotEditError("a new word needs quotes")
    value = " ".join(new[1:])
    name = entry.setting_names.get(new[0], "")
    if entry.preset:
        return Insertion(_place(Word.of(entry.name or "")), f"{new[0].lstrip('-')} = {value or 'true'}")
    if name in entry.settings:
        return Replacement(_place(Word.of(entry.settings[name])), (_as_json(new),))
    if name and entry.settings:
        first, *_ = map(Word.of, entry.settings.values())
        return Insertion(_place(first.key), f'"{name}": {_as_json(new)},')
    written = list(map(Word.of, entry.words))
    starts = uses_by_position(read_uses(list(map(str, written))))
    flags = [written[start] for start in starts if looks_like_a_flag(written[start])]
    placed = [(flag, flag.place) for flag in flags if flag.place and re.fullmatch(_PLAIN_WORD, flag)]
    if not placed or entry.setting_names:
        raise CannotEditError("its command has no flag beside which to add one")
    flag, place = max(reversed(placed), key=lambda pair: not is_shared(pair[1]))
    return Replacement(place, (*new, str(flag)))
