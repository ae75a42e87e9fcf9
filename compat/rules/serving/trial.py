"""Evaluates the mined clauses of a build's start-up, for one model and one set of flags.

A value of None is unknown.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ...launch.launch import Launch
from ...memory.amounts import CacheLayout
from ...memory.settings import uses_flash
from ...table.backends import CPU
from ...table.capabilities import Capabilities, Timeline
from ...table.formulas import Counters, formula
from ...util.memo import Memo, memoize
from ..base import RuleContext, shared
from ..layout import Evaluated, cache_layout, outcome_of
from ..layout.clauses import Clause
from ..layout.environment import MAX_LAYERS, HeaderEnvironment
from ..tokens.stops import SpecialTokens, special_tokens

if TYPE_CHECKING:
    from ...launch.flag_uses import Use

Changes = Mapping[str, Any]
"""Values for some settings, in place of a launch's. None restores a setting's default."""

POOLING_TYPES = {"none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}
"""The numbers that stand for the kinds of pooling, in a file's keys as in `llama_pooling_type`."""
CACHE_SETTINGS = frozenset({"cache_k", "cache_v"})

_SAME_AS_FIELD = (
    "context",
    "batch",
    "ubatch",
    "slots",
    "kv_unified",
    "swa_full",
    "cache_k",
    "cache_v",
    "embedding",
    "reranking",
    "split_mode",
    "main_gpu",
)
_FLASH_SETTINGS = ("flash", "flash_is_on")
_SETTINGS = (*_SAME_AS_FIELD, *_FLASH_SETTINGS, "pooling", "gpus")
_NO_FLAGS = Launch()
_NOT_FOR_DRAFT = ("embedding", "pooling", "cache_k", "cache_v")
_FLASH_TYPES = {"on": "enabled", "bare": "enabled", "off": "disabled", "auto": "auto"}

_KIND = "startup/context"
_SETTING = re.compile(r"setting\('(\w+)'")
_NAME = re.compile(r"(?<!')\b\w+")  # not the start of a text

_UINT32 = 1 << 32
_NO_TOKEN = -1
_ANY_LENGTH = object()


class Settings(Mapping[str, Any]):
    """The settings in which a launch differs from one without flags. The others have the build's default.

    A field is read only when its setting is asked for, so launches that differ in other fields share a rule.
    """

    def __init__(self, launch: Launch, build: Capabilities, changes: Changes) -> None:
        self._launch = launch
        self._build = build
        self.changes = changes

    def __getitem__(self, name: str) -> Any:
        value = self.changes[name] if name in self.changes else self._given(name)
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, _SETTINGS)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def among(self, names: Iterable[str]) -> frozenset[str]:
        """Those of some settings that are given."""
        return frozenset(filter(self.__contains__, names))

    def _given(self, name: str) -> Any:
        launch = self._launch
        if name == "embedding" and launch.reranking:  # the flag's handler sets it too
            return True
        if name in _SAME_AS_FIELD:
            value = getattr(launch, name)
            return None if value == getattr(_NO_FLAGS, name) else value
        if name in _FLASH_SETTINGS:
            return self._flash().get(name)
        if name == "pooling":
            return _pooling_of(launch)
        if name == "gpus":
            return gpus_of(launch)
        return None

    def _flash(self) -> Changes:
        launch = self._launch
        if launch.flash in _FLASH_TYPES:
            return flash_settings(launch.flash)
        if launch.program == "bench" and not uses_flash(launch, self._build):  # it has a default of its own
            return flash_settings("off")
        return {}


def _pooling_of(launch: Launch) -> int | None:
    """The handler of --reranking sets the pooling too, so the later of the two flags counts."""
    if launch.pooling in POOLING_TYPES and not _reranking_comes_last(launch):
        return POOLING_TYPES[launch.pooling]
    if launch.reranking:
        return POOLING_TYPES["rank"]
    return None


def gpus_of(launch: Launch) -> int | None:
    """Count the GPUs, as far as the launch tells and the start-up's tests need it."""
    if launch.devices is not None:
        return len(launch.devices)
    if launch.backend is None or uses_of(launch, "--rpc"):
        return None
    if launch.backend == CPU:
        return 0
    if launch.main_gpu <= 0:  # then it makes no difference whether there are more
        return 1
    return None


def flash_settings(flash: str) -> dict[str, Any]:
    """Return the settings for a value of --flash-attn. Builds without "auto" read the second."""
    return {"flash": _FLASH_TYPES[flash], "flash_is_on": flash != "off"}


def draft_settings(launch: Launch, settings: Settings) -> Changes:
    """Return the settings of the draft's context, which has its own cache types and no embeddings."""
    inherited = {name: value for name, value in settings.items() if name not in _NOT_FOR_DRAFT}
    own = {"cache_k": launch.draft_cache_k, "cache_v": launch.draft_cache_v}
    return inherited | {name: value for name, value in own.items() if value != getattr(_NO_FLAGS, name)}


def _reranking_comes_last(launch: Launch) -> bool:
    rivals = uses_of(launch, "--reranking", "--pooling") if launch.reranking else []
    return bool(rivals) and rivals[-1].name != "--pooling"


def uses_of(launch: Launch, *names: str) -> list["Use"]:
    """The launch's uses of some flags, which are given by their first names in data/flags.json."""
    if not launch.flags:  # which spares the import of the flag table
        return []
    from ...launch.flag_uses import read_uses

    return [use for use in read_uses(launch.flags) if use.spec and use.spec.name in names]


class Startup(Memo):
    """What a build refuses while it makes a context, and how it works out the context's sizes."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts
        self.is_opaque = any(name.startswith("opaque ") for name in facts)  # the miner could not follow it
        self.is_mined = bool(facts)

    @cached_property
    def refusals(self) -> list[Clause]:
        """The tests that stop the start-up."""
        return [Clause(name, stated) for name, stated in self._facts.items() if name.startswith("refuse ")]

    def definition(self, name: str) -> str | None:
        """The formula that a name stands for."""
        return self._facts.get(f"define {name}")

    def answer(self, name: str) -> str | None:
        """The error with which the server answers some kind of request, if it has that error."""
        return self._facts.get(f"answer {name}")

    @memoize
    def refusals_reading(self, settings: frozenset[str]) -> tuple[Clause, ...]:
        """The tests whose outcome may depend on any of these settings."""
        return tuple(test for test in self.refusals if self.settings_in(test.when) & settings)

    @memoize
    def settings_in(self, text: str) -> frozenset[str]:
        """The settings that a formula reads, itself or through definitions."""
        settings = set(_SETTING.findall(text))
        for name in set(_NAME.findall(text)):
            definition = self.definition(name)
            if definition:
                settings |= self.settings_in(definition)
        return frozenset(settings)


def startup_of(build: Capabilities) -> Startup:
    """A build's start-up. Builds that state it alike get the same object."""
    return _startup_since(build.timeline, build.unchanged_since(_KIND))


def position_of(test: Clause, build: Capabilities) -> int:
    """Where a test comes in the start-up. One that prints nothing counts as the last."""
    order = build.all("startup/order")
    return int(order.get(test.subject, len(order)))


@memoize
def _startup_since(timeline: Timeline, build: int) -> Startup:
    return Startup(timeline.features_at(_KIND, build).features)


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
