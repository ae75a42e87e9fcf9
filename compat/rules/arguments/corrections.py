"""Finds the words that a build takes in the place of refused ones, and that ask for the same."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from ...launch import c_values
from ...launch.flag_uses import FLAGS_BY_NAME, FlagSet, Use, Words, accepts, read_uses
from ...launch.flag_values import AS_DIGIT, LOAD_MODES, ON_OFF, LoadMode
from ...launch.flags import parse_flags
from ...table.capabilities import Capabilities
from ...table.kinds import FlagFacts
from ...util.files import read_knowledge
from ...util.formatting import closest_match
from ...util.secrets import MASK

_DASHES = "-\N{EN DASH}\N{EM DASH}"
STATES = {**ON_OFF, "yes": "on", "no": "off"}
_FLAG_LIKENESS = 0.8
_QUALIFIER = re.compile(r"^--no|\b(?:min|max|draft|[a-mo-z])\b")
"""Parts of a name that tell like flags apart, as in --top-k and --top-p. A difference in them is no typo."""
_COMPANION_FIELDS = ("mmproj", "draft", "adapters", "control_vectors")
_LONGEST_MISSPELLING = 200
_MOST_ITEMS = 8


class Corrector:
    """Proposes corrections, and tries each on the build's own flags.

    A correction is the new words. It is empty if the old ones are best dropped, and None if nothing helps.
    """

    def __init__(self, build: Capabilities, program: str, words: Words) -> None:
        """`words` are the whole command line, since the meaning of some flags depends on others."""
        self._timeline = build.timeline
        self._flags = FlagSet.of(build, program)
        self._program = program
        self._words = words

    @property
    def _ever(self) -> FlagSet:
        return FlagSet.of_any_build(self._timeline, self._program)

    def for_unknown_flag(self, use: Use) -> Words | None:
        """Correct a flag that is misspelt, removed or not yet added."""
        if " " in use.word:  # a flag and its value were given as one word
            return self._first_accepted([(*use.word.split(), *use.values)]) or _dropped(use)
        names = list(self._meant_names(use))
        meanings = [self._meaning(name, use.arguments) for name in names]
        loading = next(filter(says_how_to_load, meanings), None)
        if loading and self._program != "bench":
            return self._for_load_mode(use, loading)
        candidates = (words for meaning in meanings if meaning for words in self._same_as(*meaning))
        return self._first_accepted(candidates) or self._for_each_item(use) or _dropped(use)

    def _for_each_item(self, use: Use) -> Words | None:
        """Correct one of llama-bench's lists item by item, since its uses of a flag add up."""
        items = list(dict.fromkeys(use.argument.split(",")))
        if self._program != "bench" or not 1 < len(items) <= _MOST_ITEMS:
            return None
        uses = [self._first_accepted(self._same_as(use.typed_name, item)) for item in items]
        return tuple(word for words in uses for word in words or ()) if all(uses) else None

    def for_stray_word(self, use: Use, previous: Use | None) -> Words | None:
        """Correct a word that no flag takes. The correction includes the use before it, if that is good."""
        if not previous or not previous.is_accepted or not previous.flag:
            return self._first_accepted([(f"--{use.word}", *use.values)]) or _dropped(use)
        state = STATES.get(use.word.lower())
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
        if says_how_to_load(use.words) and self._program != "bench":
            return self._for_load_mode(use, use.words)
        return self._first_accepted(self._other_values(use, item)) or _dropped(use)

    def _first_accepted(self, candidates: Iterable[Words]) -> Words | None:
        return next((words for words in candidates if accepts(self._flags, words)), None)

    def _meant_names(self, use: Use) -> Iterator[str]:
        """The flags that a word may stand for, the likeliest first."""
        word = use.typed_name
        yield word
        bare = "--" + word.lstrip(_DASHES).lower().replace("_", "-")
        # A name that some build has is no misspelling.
        name = next(filter(self._ever.forms, (word, bare, bare[1:])), None) or self._misspelt(bare)
        if name:
            names = self._ever.other_names(name)
            yield from (flag.name for other in names for flag in self._flags.forms(other))
            yield from names
        else:
            yield bare

    def _misspelt(self, word: str) -> str | None:
        qualifiers = set(_QUALIFIER.findall(word))
        names = [name for name in self._ever.names if set(_QUALIFIER.findall(name)) == qualifiers]
        return closest_match(word, names, _FLAG_LIKENESS)

    def _meaning(self, name: str, values: Words) -> Words:
        """Write `--no-flash-attn` or `--jinja=false` as some build takes it. Empty if none has to be told."""
        forms = self._ever.forms(name)
        positive = name.replace("--no-", "--", 1)
        if not forms and not values and _takes_word(self._ever, positive, "off"):
            return positive, "off"
        state = STATES.get(values[0].lower()) if len(values) == 1 else None
        if not state or not forms or any(flag.arity != 0 for flag in forms):
            return name, *values
        if state == "on":
            return (name,)
        return (forms[0].opposite,) if state == "off" and forms[0].opposite else ()

    def _for_load_mode(self, use: Use, meaning: Words) -> Words | None:
        """Correct a flag that says how to load. Such switches add up, but each --load-mode undoes all."""
        uses = read_uses(self._words, self._flags)
        lines = [meaning if other == use else other.words for other in uses]
        asked = _load_mode(lines if use in uses else [*lines, meaning])
        kept = [other.words for other in uses if other.is_accepted and says_how_to_load(other.words)]
        if kept and _load_mode(kept) == asked:
            return ()
        name = next((name for name, mode in LOAD_MODES.items() if mode == asked), None)
        if name is None:
            return None
        return self._first_accepted(self._same_as("--load-mode", name)) or ()

    def _same_as(self, name: str, *values: str) -> Iterator[Words]:
        yield name, *values
        yield from self._equivalents(name, values)
        yield from self._other_forms(name, values)
        successors = [flag.facts.get("replaced_by", ()) for flag in self._flags.forms(name)]
        yield from ((names[0], *values) for names in successors if len(names) == 1)

    def _equivalents(self, name: str, values: Words) -> Iterator[Words]:
        """Other words that ask for the same, for the flag with its values, and for the flag alone."""
        for alias in (name, *self._ever.other_names(name)):
            for_each_method: list[str] = []
            for entry in _equivalent_flags():
                if " ".join((alias, *values)) in entry["same"]:
                    yield from (tuple(words.split()) for words in entry["same"])
                elif alias in entry["same"]:
                    others = [(*words.split(), *values) for words in entry["same"]]
                    if "method" not in entry:
                        yield from others
                    elif entry["method"] in _drafting_methods(self._words):
                        for_each_method += self._first_accepted(others) or ()
            if for_each_method:
                yield tuple(for_each_method)

    def _other_forms(self, name: str, values: Words) -> Iterator[Words]:
        """The flag with as many values as other builds take: -fa and -fa on, PATH SCALE and PATH:SCALE."""
        if not values:
            if _takes_word(self._flags, name, "on"):
                yield name, "on"
            elif any(flag.facts.get("takes") == ["bool"] for flag in self._flags.forms(name)):
                yield name, "1"
            return
        first, *others = values
        if not others and STATES.get(first) == "on":
            yield (name,)
        if len(others) == 1:
            yield name, f"{first}:{others[0]}"
        scaled_paths = [re.fullmatch(r"(.+):([-+.\d]+)", item) for item in c_values.csv_row(first)]
        if not others and all(scaled_paths):
            yield tuple(word for match in scaled_paths if match for word in (name, *match.groups()))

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
        taken = [part for part in use.argument.split(",") if part in facts.get("words", ())]
        if taken:  # the other items of a list
            yield use.word, ",".join(taken)

    def _with_item_respelt(self, use: Use, item: str, facts: FlagFacts) -> Iterator[Words]:
        """Only letter case and hyphens may differ: a value with a like name is another value."""
        replacements = [
            *(words[-1] for words in self._equivalents(use.word, (item,))),
            STATES.get(item.lower()),
            AS_DIGIT.get(STATES.get(item.lower(), "")),
            item.lower(),
            item.upper(),
            *(word for word in facts.get("words", ()) if _letters(word) == _letters(item)),
        ]
        whole_item = re.compile(rf"(?<![^,=]){re.escape(item)}(?![^,])")
        for replacement in filter(None, replacements):
            literal = replacement.replace("\\", r"\\")
            yield use.word, *(whole_item.sub(literal, value) for value in use.values)


@cache
def _equivalent_flags() -> list[dict[str, Any]]:
    return list(read_knowledge("flag_equivalents.json"))


def _takes_word(flags: FlagSet, name: str, word: str) -> bool:
    return any(word in flag.facts.get("words", ()) for flag in flags.forms(name))


def _letters(word: str) -> str:
    return re.sub(r"(?<=\w)[-_]", "", word.lower())


def says_how_to_load(words: Words) -> bool:
    """Whether the words are one well-formed use of --load-mode, or of a switch that it replaces."""
    spec = FLAGS_BY_NAME.get(words[0]) if words else None
    if not spec or set(LoadMode._fields).isdisjoint(spec.fields):
        return False
    return len(words) == 1 + spec.takes_value and not parse_flags(words).unread


def _load_mode(uses: Sequence[Words]) -> LoadMode:
    launch = parse_flags([word for words in filter(says_how_to_load, uses) for word in words])
    return LoadMode(mmap=launch.mmap and not launch.direct_io, mlock=launch.mlock, direct_io=launch.direct_io)


def _drafting_methods(words: Words) -> set[str]:
    """The n-gram methods that a command line asks for, and "draft" unless it asks for those alone."""
    launch = parse_flags(words)
    types = set(launch.spec_types)
    if any(use.name == "--spec-default" for use in read_uses(words)):
        types.add("ngram-mod")
    ngrams = {name for name in types if name.startswith("ngram-")}
    if ngrams and ngrams == types and not (launch.draft or launch.draft_repo):
        return ngrams
    return {*ngrams, "draft"}


def _dropped(use: Use) -> Words | None:
    """The empty correction, unless the launch would lose a file or its protection by a key."""
    spec = use.spec
    if spec and (spec.source or spec.field in _COMPANION_FIELDS):
        return None
    if any(MASK in word or word.endswith(".gguf") for word in use.words):
        return None
    return ()
