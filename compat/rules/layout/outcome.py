"""One build's clauses on one header: which keys, constraints and tensors are at fault.

A formula's value is None if it is unknown, so `== 0` means "known to be false".
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from math import prod
from typing import Any, Literal, NamedTuple

from ...table.formulas import MAX_ROUNDS, Counters, formula
from ...util.memo import Memo, memoize
from .clauses import LOOP_COUNTERS, Clause, block_of, family_of
from .environment import HeaderEnvironment, four_axes, tensor_name

BEHAVIOURS = ("bool-arrays", "unsigned-arrays", "checks-extra-dimensions", "checks-skipped-tensors")
"""The loader's behaviours on which the reading of a key, and of a tensor, depends."""
_MAX_INSTANCES = 1 << 16
_KEY_IN_FORMULA = re.compile(r"(?:key|item|count|has|listed)\('([^']+)'")
_COUNTS_TOKENS = re.compile("tokens|vocab")


class KeyFault(NamedTuple):
    """A key that cannot be read. `wanted` is the type that the build reads, or the length that it expects."""

    problem: Literal["missing", "missing-array", "type", "item-type", "length"]
    key: str
    wanted: Any


class FailedAssertion(NamedTuple):
    """A failed test of the loader's: its printf format, the values for that, and the keys it reads."""

    wording: str
    values: tuple[Any, ...]
    keys: tuple[str, ...]


class MissingTensor(NamedTuple):
    """A required tensor that the file lacks. `layer` is -1 for one outside the layers."""

    layer: int
    name: str


class ShapeMismatch(NamedTuple):
    """A tensor of the wrong shape. `by_vocabulary`: only the axis that counts tokens is wrong."""

    layer: int
    name: str
    expected: tuple[int, ...]
    by_vocabulary: bool


class Outcome:
    """What one clause, or all of a loader's, found."""

    def __init__(self) -> None:
        self.faults: list[KeyFault | FailedAssertion] = []
        self.absent: list[MissingTensor] = []
        self.misshapen: list[ShapeMismatch] = []
        self.unused: list[str] = []  # tensors that no clause asks for
        self.skipped_tensors: list[str] = []  # accepted, but never loaded
        self.unmodelled: list[str] = []  # descriptions of what could not be decided
        self.takes_any_tensor = False  # a step that is not modelled may ask for tensors
        self.is_unreliable = False  # a step that is not modelled may change what all others ask for

    @property
    def loads(self) -> bool:
        """Whether nothing is known to be at fault."""
        return not (self.faults or self.absent or self.misshapen or self.unused)

    def add(self, other: "Outcome") -> None:
        """Take in another clause's outcome."""
        self.faults += other.faults
        self.absent += other.absent
        self.misshapen += other.misshapen
        self.skipped_tensors += other.skipped_tensors
        self.unmodelled += other.unmodelled
        self.takes_any_tensor |= other.takes_any_tensor
        self.is_unreliable |= other.is_unreliable


class _Result(NamedTuple):
    """The file's tensors that one clause asks for, and what else it finds, if anything."""

    claimed: frozenset[str] = frozenset()
    outcome: Outcome | None = None


_IDLE = _Result()
"""Of a clause that finds nothing in this file on any build."""


class _Sought(NamedTuple):
    """The tensors that a clause names in its rounds. A name is None if unknown, a shape if there is none."""

    names: list[str | None]
    shapes: list[tuple[int, ...] | None]
    claimed: frozenset[str]
    """Those that the file has, or all of their family if a name is unknown."""


class _Rounds:
    """Passes through a clause's loops, with what is worked out for them. Many clauses have the same ones."""

    def __init__(self, counters: list[Counters | None], certain: list[bool]) -> None:
        self.counters = counters  # None where a loop's bound is unknown
        self.certain = certain  # whether the clause's condition is known to hold
        self.columns: dict[Hashable, tuple[Any, ...]] = {}  # a formula's value in each round
        self.sought: dict[Hashable, _Sought] = {}
        self._narrowed: dict[tuple[Any, ...], _Rounds] = {}

    def __iter__(self) -> Iterator[tuple[Counters | None, bool]]:
        return zip(self.counters, self.certain, strict=True)

    def where(self, applies: tuple[Any, ...]) -> "_Rounds":
        """The rounds in which a condition, whose value in each is given, is not known to be false."""
        if applies not in self._narrowed:
            kept = _Rounds(counters=[], certain=[])
            for counters, holds in zip(self.counters, applies, strict=True):
                if counters is None or holds != 0:
                    kept.counters.append(counters)
                    kept.certain.append(counters is not None and holds is not None)
            self._narrowed[applies] = kept
        return self._narrowed[applies]


class ClauseResults:
    """What the evaluations of several builds on one header share."""

    def __init__(self) -> None:
        self.unused: dict[frozenset[frozenset[str]], list[str]] = {}  # by what each clause claims
        self.rounds: dict[Hashable, _Rounds] = {}  # by the loops' bounds


class Evaluation(Memo):
    """Applies a loader's clauses to a header. `families` are those of the file's tensors."""

    def __init__(
        self,
        header: HeaderEnvironment,
        families: frozenset[str],
        clauses: Sequence[Clause],
        behaviours: frozenset[str],
        results: ClauseResults,
    ) -> None:
        self.header = header
        self._tensors = header.facts.tensors
        self._families = families
        self._clauses = clauses
        self._behaviours = behaviours
        self._results = results
        self._constants: dict[str, Any] = {}  # the values of formulas without a counter
        self._by_clause: dict[Clause, _Result] = {}

    @memoize
    def knows(self, fragment: str) -> bool:
        """Whether any clause's subject holds this text."""
        return any(fragment in clause.subject for clause in self._clauses)

    def asks_for(self, tensor: str) -> bool:
        """Whether the loader is known to look for a tensor, be it optional or not."""
        return bool(self._clauses_for(tensor))

    def requires(self, tensor: str) -> bool:
        """Whether the loader is known to refuse a file without this tensor."""
        counters = {"i": block_of(tensor)}
        return any(self.value(clause.required, counters) for clause in self._clauses_for(tensor))

    def _clauses_for(self, tensor: str) -> list[Clause]:
        return self._clauses_by_layer(family_of(tensor)).get(block_of(tensor), [])

    @memoize
    def _clauses_by_layer(self, family: str) -> dict[int, list[Clause]]:
        """The clauses that are known to ask for a family of tensors. Layer -1 is outside the layers."""
        by_layer: dict[int, list[Clause]] = {}
        for clause in self._clauses:
            if clause.kind != "tensor" or clause.family != family:
                continue
            for counters, certain in self._rounds(clause):
                if certain and counters is not None:
                    name = tensor_name(clause.subject, self._values(clause.numbers, counters))
                    by_layer.setdefault(block_of(name), []).append(clause)
        return by_layer

    @memoize
    def caches(self) -> list[Clause] | None:
        """The clauses of the caches that the build makes for this model. None if that is unknown."""
        made = []
        for clause in self._clauses:
            if clause.kind != "cache":
                continue
            applies = self.value(clause.when, {})
            if applies is None:
                return None
            if applies != 0:
                made.append(clause)
        return made

    def value(self, text: str, counters: Counters) -> Any:
        """A formula's value, or None if it is unknown."""
        if text in self._constants:
            return self._constants[text]
        if text in counters:
            return counters[text]
        compiled = formula(text)
        value = compiled.evaluate(self.header, counters)
        if not compiled.counters:
            self._constants[text] = value
        return value

    def _values(self, texts: tuple[str, ...], counters: Counters) -> tuple[Any, ...]:
        """The values of several formulas, such as a shape's."""
        return tuple([self.value(text, counters) for text in texts])

    def outcome(self, earlier: "Evaluation | None") -> Outcome:
        """What all clauses find. `earlier` is that of another build, with the same ClauseResults."""
        known = self._still_valid(earlier) if earlier else {}
        results = [known.get(clause) or self._evaluate(clause) for clause in self._clauses]
        self._by_clause = dict(zip(self._clauses, results, strict=True))
        total = Outcome()
        for _, outcome in results:
            if outcome:
                total.add(outcome)
        if total.is_unreliable:
            total.faults, total.absent, total.misshapen = [], [], []
        elif not total.takes_any_tensor:
            total.unused = self._unused(frozenset([claimed for claimed, _ in results]))
        if not self.header.facts.whole:  # the rule on shards says what is absent
            total.absent = []
        return total

    def _still_valid(self, earlier: "Evaluation") -> dict[Clause, _Result]:
        """The results of another build that hold here too. From one version to the next, few change."""
        changed = self.header.take_over(earlier.header)
        if earlier._behaviours != self._behaviours:
            return {}
        if not changed:
            return earlier._by_clause
        results = earlier._by_clause.items()
        return {
            clause: result
            for clause, result in results
            if result is _IDLE or changed.isdisjoint(clause.words)
        }

    def _unused(self, claims: frozenset[frozenset[str]]) -> list[str]:
        if claims not in self._results.unused:
            claimed = frozenset().union(*claims)
            self._results.unused[claims] = [name for name in self._tensors if name not in claimed]
        return self._results.unused[claims]

    def _is_idle(self, clause: Clause) -> bool:
        """Whether a clause finds nothing, whatever its formulas say."""
        if clause.kind == "tensor":
            return clause.required == "0" and clause.family not in self._families
        return clause.kind == "cache"

    def _evaluate(self, clause: Clause) -> _Result:
        if self._is_idle(clause):
            return _IDLE
        if self.value(clause.when, {}) == 0:  # whatever the counters are
            return _Result()
        outcome = Outcome()
        claimed: frozenset[str] = frozenset()
        if clause.kind == "tensor":
            claimed = self._check_tensors(clause, outcome)
        else:
            self._check_step(clause, outcome)
        return _Result(claimed, outcome if any(vars(outcome).values()) else None)

    def _check_step(self, clause: Clause, outcome: Outcome) -> None:
        """Apply a clause that is not about a tensor."""
        for counters, certain in self._rounds(clause):
            if clause.kind == "key":
                self._check_key(clause, counters or {}, certain, outcome)
            elif clause.kind == "refuse" and certain:
                values = tuple(self.value(text, counters or {}) for text in clause.values)
                outcome.faults.append(FailedAssertion(clause.subject, values, self._keys_in(clause.when)))
                break
            elif clause.kind == "refuse":
                outcome.unmodelled.append(f"the check '{clause.subject or '...'}'")
                break
            else:
                outcome.unmodelled.append(clause.subject)
                outcome.takes_any_tensor = clause.takes_any_tensor
                outcome.is_unreliable = clause.may_do_anything
                break

    def _rounds(self, clause: Clause) -> _Rounds:
        """The passes through a clause's loops in which its condition is not known to be false."""
        bounds = tuple([self._meaning(bound) for loop in clause.loops for bound in loop])
        if bounds not in self._results.rounds:
            counters = list(islice(self._instances(clause.loops, {}), _MAX_INSTANCES))
            self._results.rounds[bounds] = _Rounds(counters, certain=[True] * len(counters))
        rounds = self._results.rounds[bounds]
        return rounds.where(self._column(clause.when, rounds))

    def _meaning(self, text: str) -> Hashable:
        """A key that formulas share, even on different builds, only if they have the same values."""
        compiled = formula(text)
        if compiled.counters:
            return text, *map(self.header.id_of, compiled.names)
        return repr(self.value(text, {}))

    def _column(self, text: str, rounds: _Rounds) -> tuple[Any, ...]:
        """A formula's value in each round."""
        compiled = formula(text)
        if not compiled.counters:
            return (self.value(text, {}),) * len(rounds.counters)
        meaning = self._meaning(text)
        if meaning not in rounds.columns:
            values = [compiled.evaluate(self.header, counters or {}) for counters in rounds.counters]
            rounds.columns[meaning] = tuple(values)
        return rounds.columns[meaning]

    def _rows(self, texts: tuple[str, ...], rounds: _Rounds) -> list[tuple[Any, ...]]:
        """The values of several formulas, such as a shape's, in each round."""
        if not texts:
            return [()] * len(rounds.counters)
        return list(zip(*[self._column(text, rounds) for text in texts], strict=True))

    def _instances(self, loops: list[list[str]], counters: Counters) -> Iterator[Counters | None]:
        """Every combination of the loops' counters; None where a bound is unknown."""
        if not loops:
            yield counters
            return
        outer, *inner = loops
        first, end = (self.value(bound, counters) for bound in outer)
        if not isinstance(first, int) or not isinstance(end, int):
            yield None
            return
        counter = LOOP_COUNTERS[len(counters)]
        for number in range(first, min(end, first + MAX_ROUNDS)):
            yield from self._instances(inner, {**counters, counter: number})

    def _keys_in(self, text: str) -> tuple[str, ...]:
        """The keys that a formula reads, itself or through definitions."""
        keys = [self.header.full_name(key) for key in _KEY_IN_FORMULA.findall(text)]
        for name in sorted(formula(text).names & self.header.definitions.keys()):
            keys += self._keys_in(self.header.definitions[name])
        return tuple(dict.fromkeys(keys))

    def _check_key(self, clause: Clause, counters: Counters, certain: bool, outcome: Outcome) -> None:
        fault = self._key_fault(clause, counters)
        if fault is None:
            return
        if fault.problem.startswith("missing") and self.value(clause.required, counters) is None:
            certain = False
        if certain:
            outcome.faults.append(fault)
        else:
            outcome.unmodelled.append(f"the key {fault.key}")

    def _key_fault(self, clause: Clause, counters: Counters) -> KeyFault | None:
        """Mirrors `llama_model_loader::get_key`, `get_arr`, `get_arr_n` and `get_key_or_arr`."""
        key = self.header.full_name(clause.subject)
        value = self.header.value(clause.subject)
        wanted, form = clause.type, clause.form
        required = self.value(clause.required, counters)
        if value is None or (form == "array" and value.type != "arr"):
            if required == 0:
                return None
            return KeyFault("missing-array" if form == "array" else "missing", key, wanted)
        if value.type != "arr":
            if form == "length":
                wanted = "arr"
            if wanted in (None, value.type):
                return None
            return KeyFault("type", key, wanted)
        if not form or (form == "unless-array" and required):
            return KeyFault("type", key, wanted or "a single value")
        if form == "each" and clause.length:
            length = self.value(clause.length, counters)
            if length not in (None, len(value.data)):
                return KeyFault("length", key, length)
        if form in ("each", "array") and wanted and value.item_type not in self._item_types(wanted):
            return KeyFault("item-type", key, wanted)
        return None

    def _item_types(self, wanted: str) -> set[str]:
        """The types of item that the build accepts in an array that it reads as `wanted`."""
        if wanted not in ("u32", "i32", "bool"):
            return {wanted}
        accepted = {"i32"}
        if "unsigned-arrays" in self._behaviours:
            accepted.add("u32")
        if "bool-arrays" in self._behaviours:
            accepted.add("bool")
        return accepted

    def _check_tensors(self, clause: Clause, outcome: Outcome) -> frozenset[str]:
        """Check a clause's tensors, and return those that it claims. Only odd ones get a closer look."""
        rounds = self._rounds(clause)
        sought = self._sought(clause, rounds)
        expected = self._rows(clause.shape, rounds)
        may_skip = self.value(clause.skipped, {}) != 0
        if expected == sought.shapes and not may_skip:
            return sought.claimed
        is_optional = self.value(clause.required, {}) == 0
        for (counters, certain), name, shape, wanted in zip(
            rounds, sought.names, sought.shapes, expected, strict=True
        ):
            if name is None or counters is None:
                outcome.unmodelled.append(f"the tensors {clause.subject.replace('{}', 'N')}")
            elif shape is None and is_optional:
                continue
            elif shape != wanted or may_skip:
                self._check_tensor(clause, counters, certain, outcome)
        return sought.claimed

    def _sought(self, clause: Clause, rounds: _Rounds) -> _Sought:
        key = (clause.subject, *map(self._meaning, clause.numbers))
        if key not in rounds.sought:
            rows = zip(rounds.counters, self._rows(clause.numbers, rounds), strict=True)
            names = [
                None if counters is None or None in numbers else tensor_name(clause.subject, numbers)
                for counters, numbers in rows
            ]
            tensors = [None if name is None else self._tensors.get(name) for name in names]
            claimed = {tensor.name for tensor in tensors if tensor}
            if None in names:
                claimed.update(name for name in self._tensors if family_of(name) == clause.family)
            shapes = [tensor.shape if tensor else None for tensor in tensors]
            rounds.sought[key] = _Sought(names=names, shapes=shapes, claimed=frozenset(claimed))
        return rounds.sought[key]

    def _check_tensor(self, clause: Clause, counters: Counters, certain: bool, outcome: Outcome) -> None:
        """Mirrors `llama_model_loader::create_tensor` and `check_tensor_dims`."""
        numbers = self._values(clause.numbers, counters)
        name = tensor_name(clause.subject, numbers)
        tensor = self._tensors.get(name)
        if tensor is None:
            required = self.value(clause.required, counters)
            if required and certain:
                outcome.absent.append(MissingTensor(_layer_in(numbers), name))
            elif required != 0:
                outcome.unmodelled.append(f"the tensor {name}")
            return

        skipped = self.value(clause.skipped, counters)
        if skipped:
            outcome.skipped_tensors.append(name)
        if "checks-skipped-tensors" not in self._behaviours:
            if skipped:
                return
            if skipped is None:
                certain = False

        expected = self._values(clause.shape, counters)
        if expected == tensor.shape:
            return
        if not all(isinstance(extent, int) for extent in expected):
            outcome.unmodelled.append(f"the shape of {name}")
            return
        wrong = self._wrong_axes(expected, tensor.shape, self.value(clause.reshaped, counters))
        if wrong and certain:
            token_axes = {axis for axis, text in enumerate(clause.shape) if _COUNTS_TOKENS.search(text)}
            layer = _layer_in(numbers)
            outcome.misshapen.append(ShapeMismatch(layer, name, expected, by_vocabulary=wrong <= token_axes))
        elif wrong:
            outcome.unmodelled.append(f"the shape of {name}")

    def _wrong_axes(self, expected: tuple[int, ...], shape: tuple[int, ...], reshaped: Any) -> set[int]:
        if reshaped != 0 and prod(expected) == prod(shape):
            return set()
        if "checks-extra-dimensions" in self._behaviours:
            expected = four_axes(expected)
        pairs = zip(expected, (*shape, 1, 1, 1, 1), strict=False)
        return {axis for axis, (wanted, found) in enumerate(pairs) if wanted != found}


def _layer_in(numbers: tuple[int, ...]) -> int:
    """The layer of the tensor whose name has these numbers, or -1 if it is outside the layers."""
    return next(iter(numbers), -1)
