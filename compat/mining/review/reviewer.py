"""Mines trees that nobody has reviewed, and says what is in doubt about each."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...table.capabilities import Timeline
from ...table.directory import DataDirectory, update_error
from ...table.kinds import DOUBTED_FACTS, DOUBTED_VERDICTS, family_of
from ...table.upstream import UPSTREAM, SupportTable
from ...util.formatting import format_list
from ..extractors.layouts import Layouts
from ..miner import MISREAD_FIX, Miner, check_plausible, recorded_features, single_build
from ..tree import Features, Tree
from .loading_path import suspects
from .reviewed import reviewed

_NAME_KINDS = ("architecture", "architecture_without_loader", "tokenizer")


class WrongVerdict(NamedTuple):
    """A model whose right verdict is known, and the one that it got instead: "ok" or "fails"."""

    model: str
    verdict: str


Judge = Callable[[Timeline], list[WrongVerdict]]
"""Checks some models of known outcome on a timeline of one build."""


class BuildMiner:
    """Mines upstream's builds in order, for an update of the table `base`. It doubts the unreviewed ones."""

    def __init__(self, base: SupportTable | None) -> None:
        self._base = base
        self._trusting = Miner()
        self._doubting = _doubting_miner()
        self._first_doubted = reviewed().build + 1
        if base:
            self._first_doubted = min(self._first_doubted, base.timeline.newest)

    def examine(self, build: int, tree: Tree, changed: set[str] | None, previous: Features) -> Features:
        """Return a build's features. `changed` is as for a Miner, and `previous` are the last build's."""
        if build < self._first_doubted:
            return self._trusting.examine(tree, changed)
        if self._base and build == self._base.timeline.newest:  # another tree is given for that build
            previous = recorded_features(self._base.timeline, self._base.folder.kinds(), build)
        mined = self._doubting.examine(tree, changed)
        check_plausible(f"b{build}", previous, mined)
        return with_lost_facts(mined, previous, tree)


def _doubting_miner(*, tolerant: bool = False) -> Miner:
    """Return a miner whose layouts also have a clause for each refusal that no reviewed build has."""
    return Miner(Layouts(partial(suspects, reviewed=reviewed().refusals)), tolerant=tolerant)


class TreeReviewer:
    """Mines trees of unknown age. What would stop an update puts a tree's verdicts in doubt instead."""

    def __init__(self, table: SupportTable, judge: Judge) -> None:
        self._table = table
        self._judge = judge
        self._miner = _doubting_miner(tolerant=True)

    def examine(self, tree: Tree) -> Features:
        """Return a tree's features; none if it does not look like llama.cpp."""
        self._miner.failures.clear()
        mined = json.loads(json.dumps(self._miner.examine(tree)))  # as in a table, with lists for tuples
        if not any(mined.get(kind) for kind in _NAME_KINDS):
            return {}
        earlier = closest_features(self._table, mined)
        features = with_lost_facts(mined, earlier, tree)
        doubts = {wrong.verdict: _describe([wrong]) for wrong in _newly_wrong(self._judge, features, earlier)}
        for failure in self._miner.failures:
            doubts = dict.fromkeys(("ok", "fails"), failure)
        return features | {DOUBTED_VERDICTS: doubts}


def check_verdicts(build_name: str, features: Features, judge: Judge) -> None:
    """Raise InputError if a build's facts give wrong verdicts that the closest shipped build's do not."""
    if not judge(single_build(features)):
        return
    shipped = SupportTable(DataDirectory.shipped(UPSTREAM))
    wrong = _newly_wrong(judge, features, closest_features(shipped, features))
    if wrong:
        raise update_error(
            f"At {build_name}: {_describe(wrong)} Either it changed, or the miner misreads it.",
            MISREAD_FIX,
        )


def _newly_wrong(judge: Judge, features: Features, earlier: Features) -> list[WrongVerdict]:
    """An old build may rightly differ from today's, so only what the earlier build gets right counts."""
    wrong_earlier = judge(single_build(earlier))
    return [wrong for wrong in judge(single_build(features)) if wrong not in wrong_earlier]


def _describe(wrong: list[WrongVerdict]) -> str:
    models = format_list([f"'{verdict}' for {model}" for model, verdict in wrong], 2)
    return f"The facts mined from this source give {models}."


# Lost facts: one that an earlier build has, and that is not found, has not thereby ended

# A layout says for itself what was not followed, and the rest are no facts of the source.
_NOT_COMPARED = ("layout", "architecture_without_loader", "doubt", "unmined")
_MAX_FLAGS_REMOVED = 6  # more at once have rather moved to a file that is not read
# Every build has these, and so one that is not found is merely kept.
_NEVER_ABSENT = ("limit", "default", "type_size")


def with_lost_facts(mined: Features, earlier: Features, tree: Tree) -> Features:
    """Return the mined facts with the earlier ones that were not found, and a list of what is in doubt.

    The list gives each doubted fact the other value that it may have, which is None for "absent".
    """
    features = dict(mined)
    alternatives = _lasting_alternatives(mined, earlier)
    for kind, earlier_values in earlier.items():
        values = mined.get(kind, {})
        if family_of(kind) in _NOT_COMPARED or values == earlier_values:
            continue
        lost = {name: value for name, value in earlier_values.items() if name not in values}
        if values and _may_have_ended(kind, len(lost)):
            lost = {name: value for name, value in lost.items() if tree.holds(f'"{name}"')}
        if lost:
            features[kind] = values | lost
        if kind not in _NEVER_ABSENT:
            alternatives |= {f"{kind} {name}": None for name in lost}
        for name in values.keys() & earlier_values.keys():
            if "/" not in kind and _lacks_part_of(values[name], earlier_values[name]):
                alternatives[f"{kind} {name}"] = earlier_values[name]

    # A new architecture may have a loader that is written in a new way.
    named_earlier = earlier.get("architecture_without_loader", {}) | earlier.get("architecture", {})
    for name in mined.get("architecture_without_loader", {}).keys() - named_earlier.keys():
        alternatives[f"architecture {name}"] = True
    if alternatives:
        features[DOUBTED_FACTS] = {label: {"or": alternatives[label]} for label in sorted(alternatives)}
    return features


def _may_have_ended(kind: str, count: int) -> bool:
    """Tell whether so many lost names have ended, if the source no longer spells them out."""
    if family_of(kind) == "arguments":
        return count <= _MAX_FLAGS_REMOVED
    return kind == "architecture"


def _lasting_alternatives(mined: Features, earlier: Features) -> dict[str, Any]:
    """The earlier build's alternatives for facts that are found just as they were found then."""
    lasting = {}
    for label, doubt in earlier.get(DOUBTED_FACTS, {}).items():
        kind, _, name = label.partition(" ")
        if doubt["or"] is not None and mined.get(kind, {}).get(name) == earlier.get(kind, {}).get(name):
            lasting[label] = doubt["or"]
    return lasting


def _lacks_part_of(value: Any, earlier: Any) -> bool:
    """Tell whether a value has lost a field or an item."""
    if isinstance(earlier, dict):
        if not isinstance(value, dict):
            return True
        return any(name not in value or _lacks_part_of(value[name], part) for name, part in earlier.items())
    return isinstance(earlier, list) and isinstance(value, list) and len(value) < len(earlier)


def closest_features(table: SupportTable, mined: Features) -> Features:
    """Return the facts of the analysed build that agrees with the mined ones most. Of equals, the newest."""
    kinds = table.folder.kinds()
    # A fact that a build shares with the tree outweighs any number that only the build has.
    shared_from: Counter[int] = Counter()
    other_from: Counter[int] = Counter()
    for kind in kinds:
        values = mined.get(kind, {})
        for name, changes in table.timeline.history(kind).items():
            counted = None
            for build, value in changes:
                if counted is not None:
                    counted[build] -= 1
                counted = None
                if value is not None:
                    counted = shared_from if value == values.get(name) else other_from
                    counted[build] += 1

    shared = other = 0
    ranks = []
    for build in sorted(shared_from.keys() | other_from.keys()):
        shared += shared_from[build]
        other += other_from[build]
        ranks.append((shared, -other, build))
    *_, closest = max(ranks)
    return recorded_features(table.timeline, kinds, closest)
