"""Divides a command line into flags and their values. Mirrors `common_params_parse_ex`.

Whatever needs to know which word is a flag, and which its value, asks `read_uses`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from .build_flags import Flag, FlagSet
from .flag_syntax import Refusal, refusal_of
from .flag_table import FLAGS_BY_NAME, TAKE_ANY_WORD, FlagSpec

ON_EVERY_BUILD = FlagSet.taking_any_word(TAKE_ANY_WORD)
"""Divides a command line whose build is not known. Any other flag gets the words up to the next flag."""

_LOOKS_LIKE_A_FLAG = re.compile(r"[-\N{EN DASH}\N{EM DASH}]+[A-Za-z]")

Words = tuple[str, ...]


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
    readings = [_reading(word, flag, following, flags) for flag in flags.forms(word)]
    accepted = [use for use in readings if use.is_accepted]
    leave_no_stray_word = [use for use in accepted if use.values == plain_words]
    best, *_ = leave_no_stray_word or accepted or readings or [_use(word, plain_words)]
    return best


def _reading(word: str, flag: Flag, following: Words, flags: FlagSet) -> Use:
    if flag.arity is None:
        return _use(word, _plain_words(following), flag)
    values = following[: flag.arity]
    refusal = refusal_of(flag.facts, values)
    if refusal and refusal.is_certain:
        if refusal.item in values and flags.forms(refusal.item):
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
