"""Counts the steps that a regular expression takes, which `re` does not tell and a clock tells badly."""

import re
from contextlib import suppress
from functools import cache
from re import _compiler, _parser

_SINGLE = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")


class _OverBudget(Exception):
    pass


def exceeds(pattern, text, steps):
    """Whether searching a whole text takes more than so many looks at a character."""
    with suppress(_OverBudget):
        _Search(text, steps).all(pattern)
        return False
    return True


def hostile_texts(pattern, length):
    """Texts that get as far as one of a pattern's repeats, and then stay in it or begin again."""
    texts = set()
    for prefix, item in _ways_in(_parsed(pattern), [""]):
        for unit in (prefix, prefix + item):
            texts.add(unit * (length // len(unit)) if unit else "")
        for filler in (item, " "):
            texts.add(prefix + filler * length)
            texts.add((prefix + item) * (length // 2 // len(prefix + item)) + filler * (length // 2))
    return [f"{text}\N{SECTION SIGN}" for text in sorted(texts)]


@cache
def _parsed(pattern):
    tree = _parser.parse(pattern)
    return _nodes(tree, tree.state.flags)


def _nodes(tree, flags):
    """Turn re's tree into pairs of a name and its parts. What needs no backtracking is left to `re`."""
    nodes = []
    for operator, parts in tree:
        name = str(operator)
        if name in (*_SINGLE, "AT"):
            nodes.append(
                (name, _compiler.compile(_parser.SubPattern(_parser.State(), [(operator, parts)]), flags))
            )
        elif name == "SUBPATTERN":
            _, added_flags, _, inner = parts
            nodes += _nodes(inner, flags | added_flags)
        elif name == "BRANCH":
            nodes.append((name, [_nodes(branch, flags) for branch in parts[1]]))
        elif name == "ATOMIC_GROUP":
            nodes.append((name, _nodes(parts, flags)))
        elif name in (*_REPEATS, "ASSERT", "ASSERT_NOT"):
            *numbers, inner = parts
            nodes.append((name, (*numbers, inner.getwidth()[0], _nodes(inner, flags))))
        else:
            assert name == "GROUPREF", name  # taken to match, and to be empty
    return nodes


def _example(nodes):
    text = ""
    for name, parts in nodes:
        if name in _SINGLE:
            text += next(filter(parts.match, ["a", "1", *map(chr, range(32, 127)), "\n"]), "")
        elif name == "BRANCH":
            text += _example(parts[0])
        elif name == "ATOMIC_GROUP":
            text += _example(parts)
        elif name in _REPEATS:
            text += _example(parts[-1]) * max(parts[0], min(parts[1], 1))
    return text


def _ways_in(nodes, prefixes):
    """Yield, for each repeat, a text that leads up to it and one that it repeats."""
    for index, (name, parts) in enumerate(nodes):
        before = [prefix + _example(nodes[:index]) for prefix in prefixes]
        if name == "BRANCH":
            for branch in parts:
                yield from _ways_in(branch, before)
        elif name == "ATOMIC_GROUP":
            yield from _ways_in(parts, before)
        elif name in (*_REPEATS, "ASSERT", "ASSERT_NOT"):
            yield from _ways_in(parts[-1], before)
            if name in _REPEATS and parts[1] > 1:
                yield from ((prefix, _example(parts[-1]) or " ") for prefix in before)


class _Search:
    """A backtracking matcher, as `re` is."""

    def __init__(self, text, steps):
        self.text = text
        self.steps_left = steps

    def all(self, pattern):
        nodes = _parsed(pattern)
        at = 0
        while at <= len(self.text):
            at = max(at + 1, next(self.ends(nodes, at), 0))

    def look(self, part, at):
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _OverBudget
        return part.match(self.text, at)

    def ends(self, nodes, at):
        """Yield each offset at which a match from `at` can end, in the order in which they are tried."""
        for index, (name, parts) in enumerate(nodes):
            if not isinstance(parts, re.Pattern):
                for middle in self.ends_of_group(name, parts, at):
                    yield from self.ends(nodes[index + 1 :], middle)
                return
            match = self.look(parts, at)
            if match is None:
                return
            at = match.end()
        yield at

    def ends_of_group(self, name, parts, at):
        if name == "BRANCH":
            for branch in parts:
                yield from self.ends(branch, at)
        elif name == "ATOMIC_GROUP":
            end = next(self.ends(parts, at), None)
            if end is not None:
                yield end
        elif name in ("ASSERT", "ASSERT_NOT"):
            direction, width, inner = parts
            start = at if direction > 0 else at - width
            holds = start >= 0 and next(self.ends(inner, start), None) is not None
            if holds == (name == "ASSERT"):
                yield at
        elif name == "POSSESSIVE_REPEAT":
            yield from self.ends_of_group("ATOMIC_GROUP", [("MAX_REPEAT", parts)], at)
        else:
            yield from self.ends_of_repeat(parts, at, is_lazy=name == "MIN_REPEAT")

    def ends_of_repeat(self, parts, at, is_lazy):
        least, most, _, inner = parts
        if is_lazy and least == 0:
            yield at
        rounds = [(at, self.ends(inner, at))]
        while rounds:
            start, further = rounds[-1]
            end = next(further, None) if len(rounds) <= most else None
            if end is None:
                rounds.pop()
                if not is_lazy and len(rounds) >= least:
                    yield start
            elif end > start:
                if is_lazy and len(rounds) >= least:
                    yield end
                rounds.append((end, self.ends(inner, end)))
