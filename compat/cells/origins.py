"""Where the words of a launch are written in its launch file, and so the line that each finding is about."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Literal, NamedTuple

from ..launch.command import Command
from ..launch.flag_uses import FlagSet, Use, Words, read_uses
from ..launch.presets import flag_for_key
from ..launch.words import Word
from ..results import Finding, Result, Source
from ..util.formatting import command_line

Form = Literal["word", "variable", "key", "setting"]
"""A word of a command, a variable, a key of presets, or a setting of a .kcpps file."""


class Origin(NamedTuple):
    """Where a word of a launch comes from. A variable, key or setting gives both a flag and its value."""

    form: Form
    word: Word
    """The command's word. For the other forms it is the value, whose `key` is the name."""


class Launched(NamedTuple):
    """One launch of an entry on one runtime."""

    entry: Command
    flags: FlagSet
    """Those of the build."""
    result: Result
    """As the rules gave it, without what only the launch file tells."""

    @property
    def words(self) -> Sequence[str]:
        """The words of which the findings speak. Secrets are masked."""
        return self.entry.bench_words or self.result.args

    def origins(self) -> list[Origin]:
        """The origin of each of `words`. One that is not known has no place."""
        entry = self.entry
        typed = entry.bench_words or entry.launches[0]
        implied = self.words[: len(self.words) - len(typed)]
        if entry.settings:
            named = {
                flag: [Origin("setting", Word.of(entry.settings[name]))]
                for flag, name in entry.setting_names.items()
                if name in entry.settings
            }
            return _of_settings(self.words, named, self.flags)
        return [*_of_settings(implied, self._named(), self.flags), *_of_typed(typed, entry.words)]

    def _named(self) -> dict[str, list[Origin]]:
        """The variable and the key that stand for each flag."""
        by_form: dict[tuple[str, Form], Origin] = {}
        for name, origin in settings_of(self.entry):
            if flag := flag_for_key(self.flags, name):
                by_form |= {(word, origin.form): origin for word in (flag.name, flag.opposite) if word}
        named = defaultdict(list)
        for (word, _), origin in by_form.items():
            named[word].append(origin)
        return named


@dataclass
class Trial:
    """A check of launch files as they would be with other texts, and all that they would start."""

    texts: Mapping[str, str]
    """By the file's real path."""
    entries: list[Command] = field(default_factory=list)
    others: list[Command] = field(default_factory=list)
    """The commands that start no model."""
    launches: dict[object, Launched] = field(default_factory=dict)
    """Of an upgrade, those on the new runtime. A launch has the same key in each trial."""


TRIAL: ContextVar[Trial | None] = ContextVar("trial", default=None)
"""While it is set, checks read its texts and fill it in."""


def settings_of(entry: Command) -> Iterator[tuple[str, Origin]]:
    """An entry's variables and keys by their names, the weakest first."""
    for name, value in entry.environment.items():
        if name.startswith("LLAMA_"):
            yield name, Origin("variable", Word.of(value))
    if entry.preset:
        for name, value in chain(sorted(entry.preset.shared.items()), sorted(entry.preset.own.items())):
            yield name, Origin("key", Word.of(value))


def written_words(entry: Command) -> Iterator[Word]:
    """All words, names and values that have a say in an entry."""
    yield from map(Word.of, entry.words)
    settings = {(name, origin.form): origin.word for name, origin in settings_of(entry)}
    for value in (*settings.values(), *map(Word.of, entry.settings.values())):
        yield from (value, value.key or Word())


def _of_settings(words: Sequence[str], named: Mapping[str, list[Origin]], flags: FlagSet) -> list[Origin]:
    origins: list[Origin] = []
    for use in reversed(read_uses(words, flags)):
        origin = named[use.word].pop() if named.get(use.word) else Origin("variable", Word())
        origins += [origin] * len(use.words)
    return origins[::-1]


def _of_typed(typed: Sequence[str], written: Sequence[str]) -> Iterator[Origin]:
    """The flags are those of the command's words that do not name the model, and then the user's own."""
    position = 1 if written[:1] != typed[:1] else 0
    for word in typed:
        is_written = word in written[position:]
        position = written.index(word, position) + 1 if is_written else position
        yield Origin("word", Word.of(written[position - 1]) if is_written else Word())


def position_of(wanted: Sequence[str], words: Sequence[str]) -> int | None:
    """Where some words first follow each other."""
    starts = (start for start, word in enumerate(words) if wanted and word == wanted[0])
    return next((start for start in starts if tuple(words[start : start + len(wanted)]) == wanted), None)


def uses_by_position(uses: Sequence[Use]) -> dict[int, Use]:
    """Each flag with its values, by the position of its first word among the words of them all."""
    positions = accumulate((len(use.words) for use in uses), initial=0)
    return dict(zip(positions, uses, strict=False))


def source_of(words: Iterable[str | None]) -> Source | None:
    """The line of the first of some words that is written in a file."""
    place = next((place for word in words if isinstance(word, Word) for place in word.places), None)
    return place and Source(file=os.path.abspath(place.file), line=place.line)  # noqa: PTH100


def source_of_entry(entry: Command) -> Source | None:
    """The line of an entry's name, or else of its command."""
    flags = (word for word in entry.words if word.startswith("-"))
    start = entry.file and Source(file=os.path.abspath(entry.file), line=1)  # noqa: PTH100
    return source_of(chain([entry.name], flags, written_words(entry))) or start or None


def with_sources(result: Result, launched: Launched) -> Result:
    """Point each finding at its word, or else at the model's name or the entry."""
    entry = launched.entry
    own = source_of_entry(entry)
    if not result.findings:
        return result._replace(source=own)
    origins = launched.origins()
    names = {name for model in entry.models for name in (model.path, model.repo) if name}
    model = source_of(word for word in written_words(entry) if {word.strip('"'), word.split(":")[0]} & names)
    findings = []
    for finding in result.findings:
        source = finding.source or source_of(_words_of(finding, launched, origins))
        findings.append(finding._replace(source=source or (finding.blame != "launch" and model) or own))
    result = result._replace(findings=tuple(findings))
    cause = result.deciding_finding
    return _with_port(result._replace(source=cause.source if cause else own), launched, origins)


def _words_of(finding: Finding, launched: Launched, origins: Sequence[Origin]) -> Iterator[Word | None]:
    """The words that a finding may be about, the likeliest first."""
    named = (*finding.subjects, *finding.flags)
    specs = {use.spec for use in read_uses(named) if use.spec}
    by_start = uses_by_position(read_uses(launched.words, launched.flags))
    replaced = position_of(finding.replaces, launched.words)
    starts = [start for start, use in by_start.items() if use.typed_name in named or use.spec in specs]
    for start in starts if replaced is None else [replaced]:
        if start in by_start and by_start[start].refusal and by_start[start].values:
            yield origins[start + 1].word
        yield _name(origins[start])
    if finding.blame == "launch":
        yield from (origin.word.key for name, origin in settings_of(launched.entry) if name in named)


def _name(origin: Origin) -> Word:
    return origin.word if origin.form == "word" else origin.word.key or origin.word


def port_of(entry: Command) -> str | None:
    """The number that ${PORT} stands for in an entry."""
    return next((conditions.port for conditions in entry.conditions if conditions.port), None)


def _with_port(result: Result, launched: Launched, origins: Sequence[Origin]) -> Result:
    """Put ${PORT} back into the corrected flags. llama-swap refuses a file that has the number instead."""
    port = port_of(launched.entry)
    if not port:
        return result
    is_typed = iter([origin.word.place is not None for origin in origins])
    expanded = {
        use.name
        for use in read_uses(launched.words)
        for word in use.words
        if not next(is_typed) and port in word
    }

    def restored(flags: Words) -> Words:
        uses = read_uses(flags)
        return tuple(
            word.replace(port, "${PORT}") if use.name in expanded else word
            for use in uses
            for word in use.words
        )

    def advised(finding: Finding) -> Finding:
        flags = restored(finding.flags)
        fix = finding.fix and finding.fix.replace(command_line(finding.flags), command_line(flags))
        return finding._replace(flags=flags, fix=fix)

    working = result.working_flags and restored(result.working_flags)
    return result._replace(findings=tuple(map(advised, result.findings)), working_flags=working)
