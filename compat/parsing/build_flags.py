"""The flags of one program on one build, as the support table describes them."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..model import Capabilities, Timeline
from ..model.capabilities import Changes
from ..model.flags import FlagFacts
from ..util.memo import memoize

PARSER = "command_line/parser"
_REMOVED = "command_line/removed"
_PRESETS = "command_line/presets"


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
    if accepted and program != "bench":  # llama-bench has a parser of its own
        removed = build.all(_REMOVED)
        presets = build.all(_PRESETS)
        forms |= {name: [_flag(name, removed)._replace(is_removed=True)] for name in removed}
        forms |= {name: [_flag(name, presets)._replace(presets_only=True)] for name in presets}
    forms |= {name: [_flag(name, accepted)] for name in accepted}
    keeps_underscores = build.all(PARSER) and not build.has(PARSER, "underscores-are-hyphens")
    return FlagSet(forms, underscores_are_hyphens=not keeps_underscores)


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
