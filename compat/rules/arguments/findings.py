"""Makes the findings about a command line's words, and finds the words that a build takes in their place."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ...launch import c_values
from ...launch.flag_uses import FlagSet, Use, Words, accepts
from ...launch.flag_values import ON_OFF
from ...results import Finding
from ...table.capabilities import Capabilities
from ...table.kinds import FlagFacts
from ...util.formatting import closest_match, command_line
from ...util.secrets import MASK

MAX_FAULTS = 32

Item = TypeVar("Item")

_EQUIVALENTS = "command_line/equivalents"
_DASHES = "-\N{EN DASH}\N{EM DASH}"
_STATES = {**ON_OFF, "yes": "on", "no": "off"}
_FLAG_LIKENESS = 0.8
_VALUE_LIKENESS = 0.75
_COMPANION_FIELDS = ("mmproj", "draft", "adapters", "control_vectors")
_LONGEST_MISSPELLING = 200


def refused(word: str, message: str, *, prints: str | None = None) -> Finding:
    """The finding for a word at which the build's parser stops."""
    return about_flag(word, message)._replace(prints=prints, of_arguments=True)


def about_flag(word: str, message: str, *, fix: str | None = None) -> Finding:
    """The finding for a flag with which the launch fails."""
    return Finding(
        code="invalid-flags",
        effect="fails",
        message=message,
        subjects=(word,),
        fix=fix,
        blame="launch",
        of_loading=False,
    )


def not_judged(word: str, message: str, *, fix: str | None = None) -> Finding:
    """The finding for a flag with which the launch may or may not work."""
    return about_flag(word, message, fix=fix).doubted()


def with_correction(finding: Finding, faulty: Words, correction: Words | None) -> Finding:
    """Add the words that are to stand in the place of the faulty ones. With None, there is no such cure."""
    if correction is None:
        return finding
    if not correction:
        return finding._replace(fix=f"Drop `{command_line(faulty)}`.", replaces=faulty)
    return finding._replace(fix=f"Write `{command_line(correction)}`.", flags=correction, replaces=faulty)


def first_faults(items: Iterable[Item]) -> Iterator[Item | Finding]:
    """Stop after MAX_FAULTS findings, since each correction is a search among all flags."""
    count = 0
    for item in items:
        if isinstance(item, Finding):
            count += 1
            if count > MAX_FAULTS:
                message = f"The flags have more than {MAX_FAULTS} faults. The others are not judged."
                yield not_judged(item.subjects[0], message, fix="Correct these, and check again.")
                return
        yield item


class Corrector:
    """Proposes corrections, and tries each on the build's own flags.

    A correction is the new words. It is empty if the old ones are best dropped, and None if nothing helps.
    """

    def __init__(self, build: Capabilities, flags: FlagSet, program: str) -> None:
        self._build = build
        self._flags = flags
        self._program = program

    def for_unknown_flag(self, use: Use) -> Words | None:
        """Correct a flag that is misspelt, removed or not yet added."""
        return self._first_accepted(self._respellings(use)) or _dropped(use)

    def for_stray_word(self, use: Use, previous: Use | None) -> Words | None:
        """Correct a word that no flag takes. The correction includes the use before it, if that is good."""
        if not previous or not previous.is_accepted or not previous.flag:
            return self._first_accepted([(f"--{use.word}", *use.values)]) or _dropped(use)
        state = _STATES.get(use.word.lower())
        if state and not previous.values and not use.values:
            if state == "on":
                return previous.words
            if state == "off" and previous.flag.opposite:
                return (previous.flag.opposite,)
            return ()
        # Unless it is a flag without its dashes, it may be a file, or the rest of a value with spaces.
        return self._first_accepted([(*previous.words, f"--{use.word}", *use.values)])

    def for_missing_value(self, use: Use) -> Words | None:
        """Correct a flag that needs more values than it has."""
        return self._first_accepted(self._other_forms(use.word, use.values)) or _dropped(use)

    def for_bad_value(self, use: Use, item: str) -> Words | None:
        """Correct the item of a value that is at fault, or else drop the flag, for its default."""
        return self._first_accepted(self._other_values(use, item)) or _dropped(use)

    def _first_accepted(self, candidates: Iterable[Words]) -> Words | None:
        return next((words for words in candidates if accepts(self._flags, words)), None)

    def _respellings(self, use: Use) -> Iterator[Words]:
        if " " in use.word:  # a flag and its value were given as one word
            yield *use.word.split(), *use.values
        for name in self._meant_names(use):
            yield from self._equivalents(name, use.arguments)
            yield name, *use.arguments
            yield from self._other_forms(name, use.arguments)

    def _meant_names(self, use: Use) -> Iterator[str]:
        """The flags that a word may stand for, the likeliest first."""
        word = use.typed_name
        yield word
        if use.flag:
            for pattern in use.flag.facts.get("replaced_by", ()):
                yield from fnmatch.filter(self._flags.names, pattern)
        ever = FlagSet.of_any_build(self._build.timeline, self._program)
        bare = word.lstrip(_DASHES).lower().replace("_", "-")
        for name in (word, f"--{bare}", f"-{bare}"):
            if ever.forms(name):  # it is no misspelling, but another build's flag
                yield from self._present_names(ever.other_names(name))
                return
        nearest = closest_match(f"--{bare}", ever.names, _FLAG_LIKENESS)
        if nearest:
            yield nearest
            yield from self._present_names(ever.other_names(nearest))

    def _present_names(self, names: list[str]) -> list[str]:
        """This build's main names for any of these flags; or else the names, which may have equivalents."""
        return [flag.name for name in names for flag in self._flags.forms(name)] or names

    def _equivalents(self, name: str, values: Words) -> Iterator[Words]:
        """Other words that ask for the same, for the flag with its values, and for the flag alone."""
        ever = FlagSet.of_any_build(self._build.timeline, self._program)
        for alias in (name, *ever.other_names(name)):
            for words in self._build.get(_EQUIVALENTS, " ".join((alias, *values))) or ():
                yield tuple(words.split())
            for words in self._build.get(_EQUIVALENTS, alias) or ():
                yield (*words.split(), *values)

    def _other_forms(self, name: str, values: Words) -> Iterator[Words]:
        """The flag with as many values as other builds take: -fa and -fa on, PATH SCALE and PATH:SCALE."""
        if not values:
            if self._takes_word(name, "on"):
                yield name, "on"
            return
        first, *others = values
        if not others and _STATES.get(first) == "on":
            yield (name,)
        if len(others) == 1:
            yield name, f"{first}:{others[0]}"
        scaled_paths = [re.fullmatch(r"(.+):([-+.\d]+)", item) for item in c_values.csv_row(first)]
        if not others and all(scaled_paths):
            yield tuple(word for match in scaled_paths if match for word in (name, *match.groups()))

    def _takes_word(self, name: str, word: str) -> bool:
        return any(word in flag.facts.get("words", ()) for flag in self._flags.forms(name))

    def _other_values(self, use: Use, item: str) -> Iterator[Words]:
        facts = use.flag.facts if use.flag else FlagFacts()
        yield from self._other_forms(use.word, use.values)
        if len(item) <= _LONGEST_MISSPELLING:
            yield from self._with_item_respelt(use, item, facts)
        yield from self._equivalents(use.word, use.values)
        if "separator" in facts:
            yield use.word, *map(c_values.csv_field, use.values)  # its commas are part of one item
        elif facts.get("takes") == ["metadata"]:
            yield tuple(word for part in c_values.csv_row(item) for word in (use.word, part))

    def _with_item_respelt(self, use: Use, item: str, facts: FlagFacts) -> Iterator[Words]:
        words = facts.get("words", ())
        replacements = [
            *(equivalent[-1] for equivalent in self._equivalents(use.word, (item,))),
            _STATES.get(item.lower()),
            item.lower(),
            item.upper(),
            closest_match(item.lower(), words, _VALUE_LIKENESS),
        ]
        whole_item = re.compile(rf"(?<![^,=]){re.escape(item)}(?![^,])")
        for replacement in filter(None, replacements):
            literal = replacement.replace("\\", r"\\")
            yield use.word, *(whole_item.sub(literal, value) for value in use.values)


def _dropped(use: Use) -> Words | None:
    """The empty correction, unless the launch would lose a file or its protection by a key."""
    spec = use.spec
    if spec and (spec.source or spec.field in _COMPANION_FIELDS):
        return None
    if any(MASK in word or word.endswith(".gguf") for word in use.words):
        return None
    return ()
