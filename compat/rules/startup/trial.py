"""Evaluates a build's start-up for one model and one set of flags. A value of None is unknown."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ...model import Capabilities, Launch
from ...model.memory import CacheLayout
from ..base import RuleContext, shared
from ..layout import Evaluated, cache_layout, outcome_of
from ..layout.clauses import Clause
from ..layout.environment import MAX_LAYERS, HeaderEnvironment
from ..layout.formulas import Counters, formula
from ..stops import SpecialTokens, special_tokens
from .clauses import Startup, startup_of
from .settings import Changes, Settings

_UINT32 = 1 << 32
_NO_TOKEN = -1
_ANY_LENGTH = object()


class Refusal(NamedTuple):
    """A test of the start-up that fails, or that cannot be decided."""

    clause: Clause
    values: tuple[Any, ...]
    """Those of its message."""
    certain: bool


@shared
def caches_by_keys(context: RuleContext, build: Capabilities) -> CacheLayout | None:
    """The model's caches with flash attention, whether or not its tensors are right."""
    return cache_layout(context, build, flash=True, by_keys_alone=True)


class Model:
    """What formulas can ask about a model. Its methods have the names that they use."""

    def __init__(self, context: RuleContext, build: Capabilities) -> None:
        self.context = context
        self._build = build

    @cached_property
    def _evaluated(self) -> Evaluated | None:
        return outcome_of(self.context, self._build)

    @property
    def loads(self) -> bool:
        """Whether the build has a layout for it, and that finds no fault."""
        return self._evaluated is not None and self._evaluated.outcome.loads

    @property
    def _header(self) -> HeaderEnvironment | None:
        if self._evaluated is None:
            return None
        return self._evaluated.evaluation.header

    @cached_property
    def _caches(self) -> CacheLayout | None:
        return caches_by_keys(self.context, self._build)

    @cached_property
    def _special_tokens(self) -> SpecialTokens | None:
        return special_tokens(self.context, self._build)

    def model(self, name: str, layer: int = 0) -> Any:
        """A hyperparameter."""
        if self._header is None or name not in self._header.definitions:
            return None
        return self._header.call(name, layer)

    def has(self, key: str) -> Any:
        """Whether it has a key."""
        return self._header and self._header.call("has", key)

    def tensor(self, name: str) -> Any:
        """Whether it has a tensor."""
        return self._header and self._header.call("tensor", name)

    def has_cache(self) -> bool | None:
        """Whether the build makes any cache for it. It makes none for an encoder."""
        if not self._build.has("behaviour", "cache-per-architecture"):
            return True
        if self._evaluated is None:
            return None
        caches = self._evaluated.evaluation.caches()
        if caches is None:
            return None
        return bool(caches)

    def attends(self, layer: int) -> bool | None:
        """Whether a layer has a KV cache."""
        if self._caches is None or layer >= len(self._caches.layers):
            return None
        return self._caches.layers[layer].k > 0

    def token(self, role: str) -> int | None:
        """The id of a special token, or -1 if it has none."""
        if self._special_tokens is None:
            return None
        return next(iter(self._special_tokens.ids.get(role, ())), _NO_TOKEN)


_ABOUT_MODEL = ("model", "has", "tensor", "has_cache", "attends", "token")


class _OpenTests(NamedTuple):
    """What is left of some tests after all that holds however long the context is."""

    clauses: tuple[Clause, ...]
    known: dict[tuple[Any, ...], Any]
    """The values of the names that do not depend on the length."""


@shared
def _open_tests(
    context: RuleContext,
    build: Capabilities,
    clauses: tuple[Clause, ...],
    changes: tuple[tuple[str, Any], ...],
) -> _OpenTests:
    trial = Trial(context, build, {**dict(changes), "context": _ANY_LENGTH})
    remaining = tuple(clause for clause in clauses if not trial.passes(clause))
    return _OpenTests(remaining, {call: value for call, value in trial.results.items() if value is not None})


def without_flags(context: RuleContext) -> RuleContext:
    """The same model as the loader reads it, with no flag that the start-up reads."""
    launch = context.launch
    return context.with_launch(
        Launch(overrides=launch.overrides, spec_type=launch.spec_type, program=launch.program)
    )


class Trial:
    """One attempt to start, with a launch's settings and some changes to them.

    A formula's `padded(...)` is `_builtin_padded`, and so on.
    """

    def __init__(self, context: RuleContext, build: Capabilities, changes: Changes | None = None) -> None:
        self.context = context
        self.build = build
        self.settings = Settings(context.launch, build, changes or {})
        self.startup: Startup = startup_of(build)
        self.model = Model(context, build)
        self.results: dict[tuple[Any, ...], Any] = {}
        """The values of the names so far, by the name and its arguments."""

    def with_settings(self, changes: Changes) -> "Trial":
        """The same attempt with further changes."""
        return Trial(self.context, self.build, {**self.settings.changes, **changes})

    def value(self, text: str, counters: Counters | None = None) -> Any:
        """A formula's value."""
        return formula(text).evaluate(self, counters or {})

    def refusals(self, clauses: Sequence[Clause]) -> list[Refusal]:
        """Those of the tests that are not known to pass."""
        # Most tests pass however long the context is, which the cells of a sweep need to find only once.
        changes = tuple(self.settings.changes.items())
        remaining, known = _open_tests(self.context, self.build, tuple(clauses), changes)
        self.results.update(known)
        return list(filter(None, map(self._test, remaining)))

    def given_to(self, clause: Clause) -> frozenset[str]:
        """The settings that the flags give and that a test reads."""
        return self.settings.among(self.startup.settings_in(clause.when))

    def passes(self, clause: Clause) -> bool:
        """Whether a test is known to pass."""
        return self._test(clause) is None

    def _test(self, clause: Clause) -> Refusal | None:
        if self.value(clause.when) == 0:  # on whichever layer
            return None
        doubt = None
        for counters in self._rounds(clause):
            applies = self.value(clause.when, counters)
            if applies:
                values = tuple(self.value(text, counters) for text in clause.values)
                return Refusal(clause=clause, values=values, certain=True)
            if applies is None:
                doubt = Refusal(clause=clause, values=(), certain=False)
        return doubt

    def _rounds(self, clause: Clause) -> list[Counters]:
        """The counter's values in the loop around a test. Without any, what depends on it is unknown."""
        if len(clause.loops) != 1:
            return [{}]
        first, end = (self.value(bound) for bound in clause.loops[0])
        if not isinstance(first, int) or not isinstance(end, int):
            return [{}]
        return [{"i": layer} for layer in range(first, min(end, first + MAX_LAYERS))]

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a built-in or of a defined name."""
        key = (name, *arguments)
        if key not in self.results:
            self.results[key] = self._compute(name, arguments)
        return self.results[key]

    def _compute(self, name: str, arguments: tuple[Any, ...]) -> Any:
        definition = self.startup.definition(name)
        if definition:
            return formula(definition).evaluate(self, {})
        if name in _ABOUT_MODEL:
            return getattr(self.model, name)(*arguments)
        builtin = getattr(self, f"_builtin_{name}", None)
        if builtin is None:
            return None
        return builtin(*arguments)

    def _builtin_setting(self, name: str, default: Any = None) -> Any:
        value = self.settings.get(name, default)
        return None if value is _ANY_LENGTH else value

    def _builtin_gpus(self) -> int | None:
        return self.settings.get("gpus")

    def _builtin_architecture(self) -> str | None:
        return self.context.facts.summary.architecture

    def _builtin_block_size(self, type_name: str) -> int | None:
        """A type that the build lacks counts as unquantised: it is refused before the start-up begins."""
        block_elements, _block_bytes = self.build.get("type_size", type_name.upper()) or (1, None)
        return int(block_elements)

    def _builtin_unsigned(self, number: int) -> int:
        return number % _UINT32

    def _builtin_padded(self, number: int, multiple: int) -> int:
        """Mirrors `GGML_PAD`, which overflows for the largest numbers."""
        return (number + multiple - 1) % _UINT32 // multiple * multiple
