"""Finds the first of a Go model's mined failures that applies to a file, and puts it into words."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ...header.facts import Facts
from ...header.records import Tensor
from ...results import Finding
from ...table.capabilities import Capabilities
from ...table.formulas import MAX_ROUNDS, Counters, deciding_calls, formula
from ...table.kinds import LOOP_VARIABLES, EngineFailure, EngineModel, engine_list
from ...util.formatting import format_list, quote
from ...util.memo import memoize
from ..base import render
from ..layout.environment import four_axes, tensor_name

CRASH_LINES = {
    "nil": "runtime error: invalid memory address or nil pointer dereference",
    "zero": "runtime error: integer divide by zero",
}
CONVERT_AGAIN = "Take the model from Ollama's library, or get another conversion."
_OUTERMOST = LOOP_VARIABLES[0]


class Hit(NamedTuple):
    """A failure that applies to a file, with the turns of its loops, and what its fault rests on."""

    failure: EngineFailure
    is_certain: bool
    keys: list[str]
    tensors: list[str]
    values: list[str | int]


class _File:
    """A file as Ollama's engine reads it. A formula's `key(...)` is `_builtin_key`, and so on."""

    def __init__(self, facts: Facts) -> None:
        self._metadata = facts.header.metadata
        self._tensors = facts.tensors
        self._results: dict[tuple[Any, ...], Any] = {}

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a built-in, or None."""
        key = (name, *arguments)
        if key not in self._results:
            builtin = getattr(self, f"_builtin_{name}", None)
            self._results[key] = builtin(*arguments) if builtin else None
        return self._results[key]

    def name_of(self, patterns: str, *numbers: int) -> str:
        """The first of a tensor's names under which the engine finds it, or else its usual name."""
        names = [tensor_name(pattern, numbers) for pattern in patterns.split("|")]
        return next(filter(self._tensor, names), names[0])

    def _tensor(self, name: str) -> Tensor | None:
        """Mirrors the back end's `New`, which supplies a tied output, and RoPE factors to each layer."""
        if name in self._tensors:
            return self._tensors[name]
        if name == "output.weight" and "output.bias" not in self._tensors:
            return self._tensors.get("token_embd.weight")
        if name.startswith("blk.") and name.endswith(engine_list("shared_by_layers")):
            return self._tensors.get(name.split(".", 2)[2])
        return None

    def _builtin_shape(self, patterns: str, *numbers: int) -> tuple[int, ...] | None:
        tensor = self._tensor(self.name_of(patterns, *numbers))
        return four_axes(tensor.shape) if tensor else None

    def _builtin_tensor(self, patterns: str, *numbers: int) -> bool:
        return self.call("shape", patterns, *numbers) is not None

    def _builtin_extent(self, axis: int, patterns: str, *numbers: int) -> int | None:
        shape = self.call("shape", patterns, *numbers)
        return int(shape[axis]) if shape else None

    def _builtin_has(self, key: str) -> bool:
        return key in self._metadata

    def _builtin_key(self, key: str, wanted_type: str, default: Any) -> Any:
        """Mirrors Ollama's `keyValue`, for which a key of another type is absent."""
        stored = self._metadata.get(key)
        return stored.data if stored and stored.type == wanted_type else default

    def _builtin_count(self, key: str, wanted_type: str) -> int:
        stored = self._metadata.get(key)
        return len(stored.data) if stored and stored.item_type == wanted_type else 0

    def _builtin_item(self, key: str, position: int) -> Any:
        stored = self._metadata.get(key)
        if stored and stored.item_type and 0 <= position < len(stored.data):
            return stored.data[position]
        return None

    def _builtin_per_layer(self, key: str, default: int, layer: int) -> Any:
        """A layer's value of a key that holds one number, or an array of them."""
        stored = self._metadata.get(key)
        if stored and stored.type == "u32":
            return stored.data
        if not stored or stored.item_type not in ("u32", "i32"):
            return default
        if len(stored.data) == 1:
            return stored.data[0]
        return stored.data[layer] if 0 <= layer < len(stored.data) else default


@memoize
def _file_of(facts: Facts) -> _File:
    return _File(facts)


class _Load:
    """One model's attempt to load one file. It is the environment of that model's formulas."""

    def __init__(self, model: EngineModel, facts: Facts) -> None:
        self._definitions = model["define"]
        self._turns = model["turns"]
        self._file = _file_of(facts)
        self._results: dict[tuple[Any, ...], Any] = {}

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a built-in or of a defined name."""
        if name not in self._definitions:
            return self._file.call(name, *arguments)
        key = (name, *arguments)
        if key not in self._results:
            self._results[key] = self._value(*self._definition(name, arguments))
        return self._results[key]

    def hits(self, failures: list[EngineFailure], counters: Counters) -> Iterator[Hit]:
        """The failures that apply, in the engine's order: all of one turn of a loop come before the next."""
        depth = len(counters)
        for loop, group in groupby(failures, key=lambda failure: failure.get("loops", [])[depth : depth + 1]):
            if loop:
                yield from self._hits_in_loop(list(group), loop[0], counters)
            else:
                yield from filter(None, (self._hit(failure, counters) for failure in group))

    def _hits_in_loop(self, failures: list[EngineFailure], bound: str, counters: Counters) -> Iterator[Hit]:
        variable = LOOP_VARIABLES[len(counters)]
        count = self._value(bound, counters)
        if count is None:
            hits = self.hits(failures, {**counters, variable: 0})
            yield from (hit._replace(is_certain=False) for hit in hits)
            return
        turns = range(min(count, MAX_ROUNDS))
        for turn in turns if counters else self._distinct_turns(bound, turns):
            yield from self.hits(failures, {**counters, variable: turn})

    def _distinct_turns(self, bound: str, turns: range) -> Iterator[int]:
        """The turns of an outermost loop, without those in which all goes as in an earlier one."""
        telling = [formula(text).evaluate for text in self._turns[bound]]
        seen = set()
        for turn in turns:
            counters = {_OUTERMOST: turn}
            values = tuple(evaluate(self, counters) for evaluate in telling)
            if values not in seen:
                seen.add(values)
                yield turn

    def _hit(self, failure: EngineFailure, counters: Counters) -> Hit | None:
        is_doubt = failure["cause"] == "doubt"
        fault = self._value(failure["fault"], counters)
        if not fault and not (is_doubt and fault is None):
            return None
        reached = self._value(failure.get("reached", "1"), counters)
        if reached == 0:
            return None
        keys = []
        tensors = []
        for name, *arguments in self._reads(failure["fault"], counters, seen=set()):
            if name in ("key", "count", "item", "per_layer"):
                keys.append(arguments[0])
            elif name == "tensor":
                tensors.append(self._file.name_of(*arguments))
            elif name == "extent":
                _axis, *tensor = arguments
                tensors.append(self._file.name_of(*tensor))
        values = [self._value(text, counters) for text in failure.get("values", [])]
        return Hit(
            failure=failure,
            is_certain=bool(reached) and not is_doubt,
            keys=list(dict.fromkeys(keys)),
            tensors=list(dict.fromkeys(tensors)),
            values=[_printable(value) for value in values],
        )

    def _reads(self, text: str, counters: Counters, seen: set[str]) -> Iterator[tuple[Any, ...]]:
        """The built-ins on which a formula's value rests, through the definitions that are not yet `seen`."""
        for name, *arguments in deciding_calls(text, self, counters):
            if name not in self._definitions:
                yield name, *arguments
            elif name not in seen:
                seen.add(name)
                yield from self._reads(*self._definition(name, arguments), seen)

    def _definition(self, name: str, arguments: Sequence[Any]) -> tuple[str, Counters]:
        """A defined name's formula, and the values that some arguments give its variables."""
        text = self._definitions[name]
        return text, dict(zip(sorted(formula(text).counters), arguments, strict=True))

    def _value(self, text: str, counters: Counters) -> Any:
        return formula(text).evaluate(self, counters)


def _printable(value: Any) -> str | int:
    """A formula's value for a message. A condition counts as 1 or 0."""
    if value is None:
        return "..."
    return value if isinstance(value, str) else int(value)


def first_hit(model: EngineModel, facts: Facts) -> Hit | None:
    """The failure that the engine meets first. If none is certain, the first that it may meet."""
    load = _Load(model, facts)
    in_order = sorted(model["failures"], key=lambda failure: failure["stage"] == "request")
    possible = None
    for stage, failures in groupby(in_order, key=lambda failure: failure["stage"]):
        for hit in load.hits(list(failures), {}):
            is_skipped_image = stage == "image" and hit.failure["cause"] == "error"
            if is_skipped_image and hit.is_certain:
                break  # the runner goes on without an image
            if hit.is_certain:
                return hit
            if not is_skipped_image:
                possible = possible or hit
    return possible


def next_missing_tensor(first: Hit, model: EngineModel, facts: Facts) -> Hit | None:
    """Return the missing tensor that would stop the engine in the same stage once `first` is fixed."""
    if not first.is_certain or first.failure["cause"] == "nil":
        return None
    same_stage = [failure for failure in model["failures"] if failure["stage"] == first.failure["stage"]]
    for hit in _Load(model, facts).hits(same_stage, {}):
        lacks_tensor = any(name not in facts.tensors for name in hit.tensors)
        if hit.is_certain and hit.failure["cause"] == "nil" and lacks_tensor:
            return hit
    return None


def describe(hit: Hit, facts: Facts, build: Capabilities) -> Finding:
    """The finding for a failure."""
    cause = hit.failure["cause"]
    if cause == "doubt":
        return needs_not_known(facts)
    absent_tensors = [name for name in hit.tensors if name not in facts.tensors]
    absent_keys = [name for name in hit.keys if name not in facts.header.metadata]
    if absent_tensors and cause != "shape":
        code = "missing-tensor"
        subjects = absent_tensors[:1]
        problem = f"needs the tensor {quote(subjects[0])}, which the file lacks"
    elif hit.tensors and cause == "shape":
        code = "missing-key" if absent_keys else "tensor-shape"
        subjects = absent_keys + hit.tensors
        problem = f"finds that these do not fit together: {_with_values(hit, facts)}"
    elif absent_keys:
        code = "missing-key"
        subjects = absent_keys
        problem = f"cannot run this model without {format_list(subjects)}"
    else:
        code = "invalid-hyperparameter"
        subjects = hit.keys + hit.tensors
        problem = f"cannot run this model with {_with_values(hit, facts) or 'its settings'}"
    message = f"The runtime's own engine {problem}."
    if hit.failure["stage"] == "image":
        message += " It expects the vision encoder in the model's own file, and tries it while loading."
    if not hit.is_certain:
        message += " Whether it gets that far with this file is not known."
    return Finding(
        code=code,
        effect="fails" if hit.is_certain else "unknown",
        message=message,
        subjects=tuple(subjects),
        prints=printed_line(hit, build),
        fix=CONVERT_AGAIN,
    )


def printed_line(hit: Hit, build: Capabilities) -> str | None:
    """What the engine prints for a failure."""
    wording = hit.failure.get("prints") or CRASH_LINES.get(hit.failure["cause"])
    if not wording:
        return None
    return render(build, wording.replace("%v", "%d").replace("%q", '"%s"'), *hit.values)


def needs_not_known(facts: Facts) -> Finding:
    """The finding for a model whose source was not mined, or not understood."""
    architecture = facts.summary.architecture or ""
    return Finding(
        code="engine-needs-unknown",
        effect="unknown",
        message=f"The runtime loads {quote(architecture)} with its own engine, "
        "and ggufcheck does not know which keys and tensors that needs.",
        subjects=(architecture,),
        fix="Try the file on the runtime.",
    )


def _with_values(hit: Hit, facts: Facts) -> str:
    described = [f"{name} {list(facts.tensors[name].shape)}" for name in hit.tensors if name in facts.tensors]
    for name in hit.keys:
        stored = facts.header.metadata.get(name)
        if stored is None:
            described.append(f"{name} (absent)")
        elif stored.item_type:
            described.append(f"{name} ({len(stored.data)} of {stored.item_type})")
        elif stored.type == "str":
            described.append(f"{name} = {quote(stored.data)}")
        else:
            described.append(f"{name} = {stored.data} ({stored.type})")
    return ", ".join(described)
