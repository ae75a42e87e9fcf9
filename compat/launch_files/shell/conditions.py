"""Decides `test`, `[ ]` and `[[ ]]`. The answer is None where only running would tell."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ...launch.words import Word, is_unknown
from .expansion import Expander
from .state import as_array

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists,
    "-r": os.path.exists,
    "-f": os.path.isfile,
    "-d": os.path.isdir,
    "-L": os.path.islink,
    "-h": os.path.islink,
    "-x": lambda path: os.access(path, os.X_OK),
    "-s": lambda path: os.path.exists(path) and Path(path).stat().st_size > 0,  # noqa: PTH110
}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "=~", *_COMPARISONS)
_MAX_REPEATS = 3
_MAX_SUBJECT = 100


def negated(answer: bool | None) -> bool | None:
    """The opposite of an answer."""
    return None if answer is None else not answer


def any_holds(answers: Iterable[bool | None]) -> bool | None:
    """Whether one of some conditions holds."""
    given = set(answers)
    return True if True in given else None if None in given else False


def holds(shell: Expander, words: Sequence[Word], *, is_double: bool) -> bool | None:
    """Decide a condition. Within double brackets, the words are not yet expanded."""
    if len(words) != 3 or words[1] not in _BINARY:
        either, both = ("||", "&&") if is_double else ("-o", "-a")
        if len(groups := _divided(words, either)) > 1:
            return any_holds(holds(shell, group, is_double=is_double) for group in groups)
        if len(groups := _divided(words, both)) > 1:
            return negated(any_holds(negated(holds(shell, group, is_double=is_double)) for group in groups))
        if len(words) > 1 and words[0] == "!":
            return negated(holds(shell, words[1:], is_double=is_double))
        if len(words) > 2 and (words[0], words[-1]) == ("(", ")"):
            return holds(shell, words[1:-1], is_double=is_double)
    values = [shell.text(word) for word in words] if is_double else words
    if len(words) == 3 and words[1] in ("=", "==", "!=") and is_double:
        answer = shell.matches(values[0], shell.pattern(words[2]))
        return negated(answer) if words[1] == "!=" else answer
    known = [shell.known(value) for value in values]
    match [text for text in known if text is not None] if None not in known else None:
        case []:
            return False
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case ["-v", name]:
            items = shell.variable(name)
            return None if "[" in name or any(map(is_unknown, items.values())) else bool(items)
        case [test, path] if test in _FILE_TESTS:
            here = shell.local(path)
            answer = None if here is None else bool(path) and _FILE_TESTS[test](here)
            shell.has_assumed |= not answer and bool(path)
            shell.misses_file |= not answer
            return answer
        case [left, "=" | "==" | "!=" as comparison, right]:
            return (left == right) != (comparison == "!=")
        case [left, "=~", _] if is_double:
            return _search(shell, shell.pattern(words[2], re.escape), left)
        case [left, comparison, right] if comparison in _COMPARISONS:
            if all(re.fullmatch(r"-?\d{1,18}", number) for number in (left, right)):
                return bool(_COMPARISONS[comparison](int(left), int(right)))
    return None


def _divided(words: Sequence[Word], divider: str) -> list[list[Word]]:
    groups: list[list[Word]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word == divider and not depth:
            groups.append([])
        else:
            groups[-1].append(word)
    return groups


def _search(shell: Expander, pattern: str, text: str) -> bool | None:
    """Decide `=~`, unless the pattern might take long or mean something else in Python."""
    repeats = len(re.findall(r"[*+{?|]", pattern))
    is_slow = repeats > _MAX_REPEATS * 3 or len(re.findall(r"[*+{]", pattern)) > _MAX_REPEATS
    if is_slow or len(text) > _MAX_SUBJECT or re.search(r"\)[*+{]|\[\[|\[:|\(\?|\\\w|\d{3}", pattern):
        return None
    shell.file.count(len(text) ** 2)
    try:
        match = re.search(pattern, text)
    except re.error:
        return None
    shell.set("BASH_REMATCH", as_array([match[0], *match.groups("")] if match else []))
    return match is not None
