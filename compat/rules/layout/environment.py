"""What formulas refer to: a header's keys and tensors, and one build's definitions."""

from collections.abc import Container, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import filterfalse
from math import isfinite
from typing import Any, NamedTuple

from ...header.facts import Facts
from ...header.records import Value
from ...table.formulas import Formula, formula
from ..keys import Keys
from .clauses import Clause

MAX_LAYERS = 512  # LLAMA_MAX_LAYERS


class KeyRead(NamedTuple):
    """How a build reads a key. The fields are those of its Clause."""

    type: str | None = None
    form: str | None = None


def key_reads(clauses: Iterable[Clause]) -> dict[str, KeyRead]:
    """How the loader first reads each key."""
    reads = {}
    for clause in clauses:
        if clause.kind == "key" and clause.subject not in reads:
            reads[clause.subject] = KeyRead(clause.type, clause.form)
    return reads


class _Definition(NamedTuple):
    """A defined name's formula, and its values on a header as far as they were asked for."""

    formula: Formula
    varies: bool
    values: dict[Any, Any]
    """By layer. If it does not vary, that of layer 0 stands for all."""
    id: int
    """Definitions that have the same one have the same values."""


class HeaderValues:
    """What is worked out from a header, for all builds that read its keys alike."""

    def __init__(self) -> None:
        self.builtins: dict[tuple[Any, ...], Any] = {}  # by the name and the arguments
        self.definitions: dict[tuple[Any, ...], _Definition] = {}  # by the formula and the ids of its names
        self.ids: dict[Hashable, int] = {}  # likewise, or by the value if that does not vary


class HeaderEnvironment:
    """Gives the names in formulas their values. A formula's `key(...)` is `_builtin_key`, and so on."""

    def __init__(
        self,
        *,
        facts: Facts,
        keys: Keys,
        overridden: Container[str],
        architecture: str,
        clauses: Sequence[Clause],
        definitions: dict[str, str],
        drafting: bool,
        shared: HeaderValues,
    ) -> None:
        self.facts = facts
        self.definitions = definitions
        self._keys = keys
        self._overridden = overridden
        self.architecture = architecture
        self._clauses = clauses
        self._drafting = drafting
        self._shared = shared
        self._layers = min(facts.header.integer(f"{architecture}.block_count") or 0, MAX_LAYERS)
        # Plain dictionaries, not @memoize: these are the innermost loop of a check.
        self._builtins = shared.builtins
        self._defined: dict[str, _Definition] = {}

    @cached_property
    def _reads(self) -> dict[str, KeyRead]:
        return key_reads(self._clauses)

    def take_over(self, other: "HeaderEnvironment") -> set[str]:
        """Take another build's values of the definitions that are the same here, and name the others."""
        changed = {name for name, _ in self.definitions.items() ^ other.definitions.items()}
        for name, definition in list(other._defined.items()):  # each comes after the names that it uses
            if name in changed or not changed.isdisjoint(definition.formula.names):
                changed.add(name)
            else:
                self._defined[name] = definition
        return changed

    def full_name(self, key: str) -> str:
        """A key that starts with a dot belongs to the architecture."""
        if key.startswith("."):
            return self.architecture + key
        return key

    def reads(self, key: str) -> bool:
        """Whether the loader reads a key."""
        return key in self._reads

    def value(self, key: str) -> Value | None:
        """A key's value. Plain reads look at overrides first; the others look for the key in the file."""
        name = self.full_name(key)
        stored = self.facts.header.metadata.get(name)
        read = self._reads.get(key) if name in self._overridden else None
        if not read or not read.type:
            return stored
        is_single_value = stored is not None and stored.type != "arr"
        if not read.form or (read.form in ("each", "unless-array") and is_single_value):
            return self._keys.find(name, read.type)
        return stored

    def by_layer(self, name: str) -> tuple[Any, ...]:
        """A defined name's value on each layer. There are none if this build does not define it."""
        if name not in self.definitions:
            return ()
        definition = self._defined.get(name) or self._define(name)
        if not definition.varies:
            return (definition.values[0],) * self._layers
        layers = range(self._layers)
        for layer in filterfalse(definition.values.__contains__, layers):
            self.call(name, layer)
        return tuple(map(definition.values.__getitem__, layers))

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a built-in, or of a defined name on a layer (by default the first), or None."""
        if name in self.definitions:
            compiled, varies, values, _ = self._defined.get(name) or self._define(name)
            layer = arguments[0] if varies and arguments else 0
            if layer not in values:
                values[layer] = compiled.evaluate(self, {"n": layer})
            return values[layer]
        key = (name, arguments)
        if key not in self._builtins:
            builtin = getattr(self, f"_builtin_{name}", None)
            self._builtins[key] = builtin(*arguments) if builtin else None
        return self._builtins[key]

    def id_of(self, name: str) -> int | None:
        """A number that stands for a defined name's values on all layers. None for a built-in."""
        if name not in self.definitions:
            return None
        return (self._defined.get(name) or self._define(name)).id

    def _define(self, name: str) -> _Definition:
        """Take up a definition, which another build may have with the same values for its names."""
        text = self.definitions[name]
        compiled = formula(text)
        key = (text, *map(self.id_of, compiled.names))
        if key not in self._shared.definitions:
            varies = "n" in compiled.counters
            values = {} if varies else {0: compiled.evaluate(self, {})}
            meaning = key if varies else repr(values[0])
            number = self._shared.ids.setdefault(meaning, len(self._shared.ids))
            self._shared.definitions[key] = _Definition(
                formula=compiled, varies=varies, values=values, id=number
            )
        self._defined[name] = self._shared.definitions[key]
        return self._defined[name]

    def _builtin_has(self, key: str) -> bool:
        return self.value(key) is not None

    def _builtin_listed(self, key: str) -> bool:
        value = self.value(key)
        return value is not None and value.type == "arr"

    def _builtin_key(self, key: str) -> Any:
        value = self.value(key)
        if value is None or value.type == "arr":
            return None
        return value.data

    def _builtin_count(self, key: str) -> int | None:
        value = self.value(key)
        if value is None or value.type != "arr":
            return None
        return len(value.data)

    def _builtin_distinct(self, key: str) -> int | None:
        """The number of different items in an array of integers, without the negative ones."""
        value = self.value(key)
        if value is None or value.item_type not in ("i32", "u32"):
            return None
        return len({item for item in value.data if item >= 0})

    def _builtin_item(self, key: str, position: Any) -> Any:
        """An array's item. A single value stands for all items, as in `get_key_or_arr`."""
        value = self.value(key)
        if value is None:
            return None
        if value.type != "arr":
            return value.data
        is_in_range = isinstance(position, int) and 0 <= position < len(value.data)
        if not is_in_range or value.item_type in ("str", "arr"):
            return None
        return value.data[position]

    def _builtin_tensor(self, pattern: str, *numbers: int) -> bool | None:
        if tensor_name(pattern, numbers) in self.facts.tensors:
            return True
        if self.facts.whole:
            return False
        return None  # it may be in a shard that was not read

    def _builtin_extent(self, axis: int, pattern: str, *numbers: int) -> int | None:
        tensor = self.facts.tensors.get(tensor_name(pattern, numbers))
        if tensor is None:
            return None
        return (*tensor.shape, 1, 1, 1, 1)[axis]

    def _builtin_type(self, pattern: str, *numbers: int) -> str | None:
        """A vector's type. That of a matrix differs between quants, so an outline does not have it."""
        tensor = self.facts.tensors.get(tensor_name(pattern, numbers))
        if tensor is None or len(tensor.shape) > 1 or tensor.type not in self.facts.types:
            return None
        return f"GGML_TYPE_{self.facts.types[tensor.type].name}"

    def _builtin_finite(self, number: Any) -> bool | None:
        if isinstance(number, str):
            return None
        return isfinite(number)

    def _builtin_tokens(self) -> int | None:
        listed = self._builtin_count("tokenizer.ggml.tokens")
        if listed is None:
            return self.facts.header.integer(self.full_name(".vocab_size"))
        return listed

    def _builtin_drafting(self) -> bool:
        return self._drafting


def tensor_name(pattern: str, numbers: tuple[Any, ...]) -> str:
    """Put numbers in the place of each {} in a pattern."""
    for number in numbers:
        pattern = pattern.replace("{}", str(number), 1)
    return pattern


def four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A shape as ggml holds it: with four axes, of which the unused ones are 1."""
    return (*shape, 1, 1, 1, 1)[:4]
