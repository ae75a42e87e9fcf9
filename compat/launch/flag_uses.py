"""The flags of data/flags.json and of a build, and how they divide a command line.

The readers of command lines, llama-bench's arguments, plans and logs all take their lists from here.
Which builds have a flag is not said here, but in the support table.

Whatever needs to know which word is a flag, and which its value, asks `read_uses`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from ..table.capabilities import Capabilities, Changes, Timeline
from ..table.kinds import FlagFacts
from ..util.files import read_knowledge
from ..util.memo import memoize
from ..util.secrets import MASK
from . import flag_values
from .flag_values import Refusal, refusal_of

Source = Literal["path", "url", "repo", "file", "token", "docker"]
"""What a flag says about where a model comes from."""

PARSER = "command_line/parser"
PROGRAMS = "command_line/programs"
_REMOVED = "command_line/removed"
_PRESETS = "command_line/presets"

_LOOKS_LIKE_A_FLAG = re.compile(r"[-\N{EN DASH}\N{EM DASH}]+[A-Za-z]")

Words = tuple[str, ...]

# In the name of a flag that upstream never had, these suggest that it downloads, connects or writes.
_MAY_ACT = re.compile(r"hf|url|repo|download|pull|default|rpc|connect|log|save|dump|out|write|install|update")
_PATH_OR_ADDRESS = re.compile(r"[/\\~]|:\d|^\.")


class FlagSpec(NamedTuple):
    """One flag of llama.cpp's programs. data/schemas/flags.json describes each field."""

    names: tuple[str, ...]
    field: str | tuple[str, ...] | None = None
    parse: Callable[[str], object] | None = None
    constant: object = None
    appends: bool = False
    joins: bool = False
    takes_on_off: bool = False
    if_bare: str | None = None
    syntax: str | None = None
    is_path: bool = False
    parse_file: Callable[[str], object] | None = None
    source: Source | None = None
    opposite: str | None = None
    variables: tuple[str, ...] = ()
    bench_name: str | None = None
    log_pattern: str | None = None
    must_name: Literal["file", "folder"] | None = None
    not_modelled: str | None = None

    @property
    def name(self) -> str:
        """The first of its names."""
        return self.names[0]

    @property
    def takes_value(self) -> bool:
        """Whether an argument follows it."""
        return self.parse is not None

    @property
    def fields(self) -> tuple[str, ...]:
        """All fields of Launch that it sets."""
        if isinstance(self.field, str):
            return (self.field,)
        return self.field or ()


def _spec(entry: Mapping[str, Any]) -> FlagSpec:
    fields = {}
    for key, value in entry.items():
        if key in ("parse", "parse_file", "constant") and isinstance(value, str):
            fields[key] = getattr(flag_values, value)
        elif isinstance(value, list):
            fields[key] = tuple(value)
        else:
            fields[key] = value
    return FlagSpec(**fields)


_KNOWLEDGE = read_knowledge("flags.json")

FLAGS = tuple(_spec(entry) for entries in _KNOWLEDGE["read"].values() for entry in entries)
FLAGS_BY_NAME = {name: spec for spec in FLAGS for name in spec.names}
TAKE_ANY_WORD = frozenset(_KNOWLEDGE["take_any_word"])
"""The flags whose value is the next word, even if that looks like a flag."""


# A build's flags, and how they divide a command line. Mirrors `common_params_parse_ex`.


class Flag(NamedTuple):
    """A flag as one build has it."""

    name: str
    """Its main name, such as --ctx-size."""
    facts: FlagFacts
    is_removed: bool = False
    """Whether the build declares it only to refuse it."""
    presets_only: bool = False
    """Whether it is a key of presets, which no command line may hold. Its name then has no dashes."""

    @property
    def arity(self) -> int | None:
        """How many words follow it. None if the table does not say."""
        if "takes" not in self.facts:
            return None
        return len(self.facts["takes"])

    @property
    def opposite(self) -> str | None:
        """For one of a pair such as --mmap and --no-mmap, the other."""
        return self.facts.get("opposite")

    @property
    def is_negative(self) -> bool:
        """Whether it is the one of such a pair that turns the setting off."""
        return self.facts.get("is_negative", False)

    @property
    def variable(self) -> str | None:
        """The environment variable that sets it."""
        return self.facts.get("variable")


class FlagSet:
    """Flags by each of their names. A name has several forms only in the set of all builds, newest first."""

    def __init__(self, forms: Mapping[str, list[Flag]], *, underscores_are_hyphens: bool = True) -> None:
        self._forms = forms
        self._typed_forms = {name: [flag for flag in forms[name] if not flag.presets_only] for name in forms}
        self._most_values = {name: max(flag.arity or 0 for flag in forms[name]) for name in forms}
        self._underscores_are_hyphens = underscores_are_hyphens

    @staticmethod
    def of(build: Capabilities, program: str = "server") -> "FlagSet":
        """The flags of a program on one build. The set is empty if they are not known."""
        return build.shared(build.timeline, (_flags_of, program), partial(_flags_of, program))

    @staticmethod
    def of_any_build(timeline: Timeline, program: str = "server") -> "FlagSet":
        """Every flag that a program has had, in each of its forms."""
        return _flags_on_any_build(timeline, program)

    @staticmethod
    def taking_any_word(names: Iterable[str]) -> "FlagSet":
        """Flags of which only this is known: the next word is their value, whatever it looks like."""
        return FlagSet({name: [Flag(name=name, facts={"takes": ["text"]})] for name in names})

    def __bool__(self) -> bool:
        return bool(self._forms)

    def normalize(self, word: str) -> str:
        """Write a word as the parser does before it looks it up."""
        if word.startswith("--") and self._underscores_are_hyphens:
            return word.replace("_", "-")
        return word

    def forms(self, word: str) -> list[Flag]:
        """The forms of the flag that a word of a command line names. Empty if it names none."""
        return self._typed_forms.get(self.normalize(word), [])

    def most_values_of(self, word: str) -> int:
        """How many words follow the flag that a word names, in the form that takes the most."""
        return self._most_values.get(self.normalize(word), 0)

    def find(self, key: str) -> Flag | None:
        """The flag with this name, with or without its dashes, or with this environment variable."""
        if key in self._by_variable:
            return self._by_variable[key]
        bare = key.lstrip("-").replace("_", "-")
        for name in (key, f"--{bare}", f"-{bare}", bare):
            if name in self._forms:
                return self._forms[name][0]
        return None

    def of_variable(self, name: str) -> Flag | None:
        """The flag that an environment variable sets."""
        return self._by_variable.get(name)

    @cached_property
    def names(self) -> list[str]:
        """Every name that a command line may hold."""
        return [name for name, (flag, *_) in self._forms.items() if not flag.is_removed and self.forms(name)]

    def other_names(self, word: str) -> list[str]:
        """Every name that has stood for the same flag as this word."""
        main_names = {flag.name for flag in self.forms(word)}
        return [name for name, forms in self._forms.items() if any(flag.name in main_names for flag in forms)]

    @cached_property
    def _by_variable(self) -> dict[str, Flag]:
        return {flag.variable: flag for forms in self._forms.values() for flag in forms if flag.variable}


def _newest_first(changes: Changes) -> list[Any]:
    return [facts for _, facts in reversed(changes) if facts is not None]


def _main_name(name: str, facts: Any) -> str:
    if facts is True:
        return name
    return str(facts.get("same_as", name))


def _flag(name: str, facts_by_name: Mapping[str, Any]) -> Flag:
    main_name = _main_name(name, facts_by_name[name])
    facts = facts_by_name.get(main_name, True)
    if facts is True:  # only the name is known, as in a table that an older release made
        return Flag(name=main_name, facts={})
    return Flag(name=main_name, facts=facts)


def _flags_of(program: str, build: Capabilities) -> FlagSet:
    kinds = (f"arguments/{program}", _REMOVED, _PRESETS, PARSER)
    last_change = max(build.unchanged_since(kind) for kind in kinds)
    return _flags_on_build(build.timeline, last_change, program)


@memoize
def _flags_on_build(timeline: Timeline, number: int, program: str) -> FlagSet:
    build = Capabilities(timeline, number)
    accepted = build.all(f"arguments/{program}")
    forms: dict[str, list[Flag]] = {}
    has_common_parser = program != "bench"
    if accepted and has_common_parser:
        removed = build.all(_REMOVED)
        presets = build.all(_PRESETS)
        forms |= {name: [_flag(name, removed)._replace(is_removed=True)] for name in removed}
        forms |= {name: [_flag(name, presets)._replace(presets_only=True)] for name in presets}
    forms |= {name: [_flag(name, accepted)] for name in accepted}
    keeps_underscores = build.all(PARSER) and not build.has(PARSER, "underscores-are-hyphens")
    return FlagSet(forms, underscores_are_hyphens=not (has_common_parser and keeps_underscores))


@memoize
def _flags_on_any_build(timeline: Timeline, program: str) -> FlagSet:
    history = timeline.history(f"arguments/{program}")
    forms: dict[str, list[Flag]] = {}
    for name, changes in history.items():
        main_names = [_main_name(name, facts) for facts in _newest_first(changes)]
        for main_name in dict.fromkeys(main_names):
            for facts in _newest_first(history[main_name]):
                if _main_name(main_name, facts) == main_name:
                    forms.setdefault(name, []).append(_flag(main_name, {main_name: facts}))
    for name in timeline.history(_PRESETS):
        forms[name] = [Flag(name=name, facts={"takes": ["text"]}, presets_only=True)]
    return FlagSet(forms)


class Use(NamedTuple):
    """A flag with its values; or a word that is no flag of the build, with the values that seem to follow."""

    word: str
    values: Words
    name: str
    """The flag that is meant: the word with hyphens for underscores, and without any =VALUE."""
    arguments: Words
    """The values that are meant: that after an = sign, which no build takes, and then `values`."""
    spec: FlagSpec | None
    """What ggufcheck makes of the flag that is meant. None if it does not read that flag."""
    flag: Flag | None
    """The flag as the build has it. None if the word is none of the build's."""
    refusal: Refusal | None
    lacks_value: bool
    """Whether the command line ends, or the next flag comes, before all its values."""
    is_accepted: bool
    """Whether the build's parser surely gets past it."""

    @property
    def words(self) -> Words:
        """The words of the command line that it covers."""
        return self.word, *self.values

    @property
    def typed_name(self) -> str:
        """The flag as it was spelt, without any =VALUE."""
        name, _, _ = self.word.partition("=")
        return name

    @property
    def argument(self) -> str:
        """The first of its arguments. It is empty if there is none."""
        return self.arguments[0] if self.arguments else ""

    @property
    def is_stray(self) -> bool:
        """Whether it starts with a word that is neither a flag nor the value of one."""
        return self.flag is None and not looks_like_a_flag(self.word)


ON_EVERY_BUILD = FlagSet.taking_any_word(TAKE_ANY_WORD)
"""Divides a command line whose build is not known. Any other flag gets the words up to the next flag."""


def looks_like_a_flag(word: str) -> bool:
    """Tell a flag from a value, such as -1."""
    return _LOOKS_LIKE_A_FLAG.match(word) is not None


def read_uses(words: Sequence[str], flags: FlagSet = ON_EVERY_BUILD) -> Sequence[Use]:
    """Read a command line. Unlike a build, go on after a fault, so that all faults are found."""
    return _read_uses(tuple(words), flags)


def accepts(flags: FlagSet, words: Sequence[str]) -> bool:
    """Tell whether a build surely takes all these words."""
    return all(use.is_accepted for use in read_uses(words, flags))


@lru_cache(maxsize=8192)  # several rules read the same launch, and in a sweep for each model
def _read_uses(words: Words, flags: FlagSet) -> tuple[Use, ...]:
    uses = []
    position = 0
    while position < len(words):
        # It may take as many words as its flag needs, and beyond those all up to the next flag.
        end = position + 1 + flags.most_values_of(words[position])
        while end < len(words) and not _LOOKS_LIKE_A_FLAG.match(words[end]):
            end += 1
        use = _use_of(words[position], words[position + 1 : end], flags)
        uses.append(use)
        position += 1 + len(use.values)
    return tuple(uses)


@lru_cache(maxsize=8192)  # the cells of a sweep combine few uses in many ways
def _use_of(word: str, following: Words, flags: FlagSet) -> Use:
    """Read a word in each form that its flag has, and take the reading that suits the following words."""
    plain_words = _plain_words(following)
    readings = [_reading(word, flag, following) for flag in flags.forms(word)]
    accepted = [use for use in readings if use.is_accepted]
    leave_no_stray_word = [use for use in accepted if use.values == plain_words]
    best, *_ = leave_no_stray_word or accepted or readings or [_use(word, plain_words)]
    return best


def _reading(word: str, flag: Flag, following: Words) -> Use:
    if flag.arity is None:
        return _use(word, _plain_words(following), flag)
    values = following[: flag.arity]
    refusal = refusal_of(flag.facts, values)
    if refusal and refusal.is_certain:
        if refusal.item in values and looks_like_a_flag(refusal.item):
            values = values[: values.index(refusal.item)]  # it is the next flag, and the value was left out
        else:
            values += _plain_words(following[flag.arity :])  # another build's form may have more values
    return _use(word, values, flag, refusal)


def _use(word: str, values: Words, flag: Flag | None = None, refusal: Refusal | None = None) -> Use:
    typed_name, *attached = word.split("=", maxsplit=1)
    name = ON_EVERY_BUILD.normalize(typed_name)
    spec = FLAGS_BY_NAME.get(name)
    if flag and not spec:  # a build may have given it a further name
        spec = FLAGS_BY_NAME.get(flag.name)
    lacks_value = flag is not None and len(values) < (flag.arity or 0)
    return Use(
        word=word,
        values=values,
        name=name,
        arguments=(*attached, *values),
        spec=spec,
        flag=flag,
        refusal=refusal,
        lacks_value=lacks_value,
        is_accepted=flag is not None and not (flag.is_removed or refusal or lacks_value),
    )


def _plain_words(words: Words) -> Words:
    return tuple(takewhile(lambda word: not looks_like_a_flag(word), words))


def harmless_words(words: Sequence[str], flags: FlagSet) -> list[str]:
    """The words that are safe to try on an installed program.

    Left out is each flag that names a model, a file or an address, or whose handler does more than parse.
    """
    return [word for use in read_uses(words, flags) if _is_harmless(use) for word in use.words]


def _is_harmless(use: Use) -> bool:
    if any("://" in word or MASK in word for word in use.words):
        return False
    if use.flag is None:
        return not _MAY_ACT.search(use.word.lower()) and not any(map(_PATH_OR_ADDRESS.search, use.words))
    if "effect" in use.flag.facts or (use.spec and use.spec.source):
        return False
    # The program runs in an empty folder, where a relative path names nothing.
    return not {"file", "folder"} & set(use.flag.facts.get("takes", ()))
