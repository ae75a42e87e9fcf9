"""The vocabulary of advisories' conditions, which docs/advisories.md lists for their writers.

Each public method of `FileTerms` and `LaunchTerms` is one name. None means that it cannot be told.
"""

from collections.abc import Callable, Mapping
from fnmatch import filter as matching
from functools import cache
from typing import Any

from ...header.facts import Facts, token_type
from ...header.records import Tensor, Value
from ...memory.settings import Settings, is_fitting, resolve_settings
from ...table.backends import CPU
from ...table.capabilities import Capabilities, Timeline
from ...table.formulas import calculate, formula
from ...util.memo import memoize
from ..base import RuleContext
from ..serving.trial import POOLING_TYPES
from ..tokens.template import uses_jinja

_COMPANIONS = ("draft", "projector", "adapter")
_RECURRENT_TENSORS = ("*.ssm_*", "*.time_mix_*", "*.shortconv.*")
_RECURRENT_KEYS = (".ssm.state_size", ".wkv.head_size", ".shortconv.l_cache")
_POOLING_NAMES = {number: name for name, number in POOLING_TYPES.items()}


@memoize
def _names_of_flag(timeline: Timeline, name: str) -> frozenset[str]:
    from ...launch.flag_uses import FlagSet

    return frozenset({name, *FlagSet.of_any_build(timeline).other_names(name)})


@memoize
def _tensors_like(facts: Facts, pattern: str) -> list[Tensor]:
    return [facts.tensors[name] for name in matching(facts.tensors, pattern)]


class FileTerms:
    """The names that describe one GGUF file. A log has no tensors, and may lack keys that the file has."""

    def __init__(self, facts: Facts, overrides: Callable[[], Mapping[str, tuple[str, Any]]] = dict) -> None:
        self._facts = facts
        self._overrides = overrides

    def _value(self, key: str) -> Value | None:
        if key.startswith("."):
            key = f"{self.architecture()}{key}"
        override = self._overrides().get(key)
        return Value(*override) if override else self._facts.header.metadata.get(key)

    def _found(self, is_found: object) -> bool | None:
        """Something is absent only if the whole file was read."""
        if is_found:
            return True
        return False if self._facts.header.length and self._facts.whole else None

    def _numbers(self, key: str) -> list[Any]:
        value = self._value(key)
        if value is None or value.item_type in ("str", "arr"):
            return []
        return list(value.data) if value.type == "arr" else [value.data]

    def _type_name(self, tensor: Tensor) -> str | None:
        known = self._facts.types.get(tensor.type)
        return known.name if known else None

    def architecture(self) -> str | None:
        return self._facts.summary.architecture

    def has(self, key: str) -> bool | None:
        if self._value(key) is not None:
            return True
        return False if self._facts.header.length else None

    def key(self, key: str, default: Any = None) -> Any:
        value = self._value(key)
        if value is None:
            return default if self.has(key) is False else None
        return None if value.type == "arr" else value.data

    def listed(self, key: str) -> bool | None:
        value = self._value(key)
        return value.type == "arr" if value else self.has(key)

    def count(self, key: str) -> int | None:
        value = self._value(key)
        return len(value.data) if value and value.type == "arr" else None

    def item(self, key: str, position: int) -> Any:
        if not self.listed(key):
            return self.key(key)
        numbers = self._numbers(key)
        return numbers[position] if self._facts.header.length and 0 <= position < len(numbers) else None

    def most(self, key: str) -> Any:
        return max(self._numbers(key), default=None) if self._facts.header.length else self.key(key)

    def least(self, key: str) -> Any:
        return min(self._numbers(key), default=None) if self._facts.header.length else self.key(key)

    def head_size(self) -> Any:
        if self.has(".attention.key_length") is not False:
            return self.key(".attention.key_length")
        return calculate("/", self.key(".embedding_length"), self.most(".attention.head_count"))

    def recurrent(self) -> bool | None:
        return self._found(any(map(self.has, _RECURRENT_KEYS)) or any(map(self.tensor, _RECURRENT_TENSORS)))

    def tensor(self, pattern: str) -> bool | None:
        return self._found(_tensors_like(self._facts, pattern))

    def type(self, pattern: str) -> str | None:
        return next(map(self._type_name, _tensors_like(self._facts, pattern)), None)

    def extent(self, axis: int, pattern: str) -> int | None:
        return next(((*tensor.shape, 1, 1, 1)[axis] for tensor in _tensors_like(self._facts, pattern)), None)

    def has_type(self, type_name: str, pattern: str = "*") -> bool | None:
        if pattern == "*":
            return self._found(type_name in self._facts.summary.tensor_types)
        return self._found(type_name in map(self._type_name, _tensors_like(self._facts, pattern)))

    def uneven(self, axis: int, multiple: int, type_name: str = "*", pattern: str = "*") -> bool | None:
        matrices = (tensor for tensor in _tensors_like(self._facts, pattern) if len(tensor.shape) > 1)
        chosen = (tensor for tensor in matrices if type_name in ("*", self._type_name(tensor)))
        return self._found(any((*tensor.shape, 1, 1)[axis] % multiple for tensor in chosen))

    def tokenizer(self) -> Any:
        return self.key("tokenizer.ggml.model", "")

    def pre_tokenizer(self) -> Any:
        return self.key("tokenizer.ggml.pre", "")

    def tokens(self) -> int | None:
        return self.count("tokenizer.ggml.tokens")

    def token_id(self, role: str) -> Any:
        return self.key(f"tokenizer.ggml.{role}_token_id", -1)

    def token_type(self, text: str) -> str | None:
        header = self._facts.header
        if not header.length:
            return None
        if text.encode() not in self._facts.tokens:
            return ""
        return token_type(header, self._facts.tokens.position(text.encode()))


class LaunchTerms:
    """The names that describe a launch. Without a build, its defaults are not known."""

    def __init__(self, context: RuleContext, build: Capabilities | None) -> None:
        self._context = context
        self._launch = context.launch
        self._build = build

    def _defaults(self) -> Capabilities | None:
        """The build, if llama.cpp's own defaults apply."""
        return None if self._build is None or self._launch.has_own_front_end else self._build

    def _settings(self) -> Settings | None:
        build = self._defaults()
        trained = self._context.facts.summary.context_length
        return resolve_settings(self._launch, build, trained or 1) if build else None

    def _given(self, value: Any) -> Any:
        """A setting that a front end leaves as it is. A build of llama.cpp's own may change it."""
        return value if self._launch.has_own_front_end else None

    def backend(self) -> str | None:
        return self._launch.backend

    def program(self) -> str:
        return self._launch.program

    def request(self, kind: str) -> bool:
        return any(request.name == kind for request in self._context.requests)

    def draft(self) -> bool:
        return bool(self._context.draft or self._launch.draft or self._launch.draft_repo)

    def projector(self) -> bool:
        return bool(_companion(self._context, "projector") or self._launch.mmproj)

    def projector_is(self, projector_type: str) -> bool | None:
        projector = _companion(self._context, "projector")
        if projector is None:
            return None if self.projector() else False
        return projector_type in projector.summary.projector_types

    def adapters(self) -> int:
        return len(self._launch.adapters)

    def control_vectors(self) -> int:
        return len(self._launch.control_vectors)

    def template(self) -> str | None:
        if self._launch.template or self._launch.template_file:
            return self._context.render().source if self._context.render else None
        facts = self._context.facts
        return (facts.summary.chat_template or "") if facts.header.length else None

    def _uses(self, name: str) -> list[str] | None:
        """The value of each use of a flag, under any of its names."""
        if not self._launch.flag_words:
            return []
        if self._build is None:
            return None
        from ...launch.flag_uses import read_uses

        names = _names_of_flag(self._build.timeline, name)
        if names.isdisjoint(self._launch.flag_words):  # Reading `flags` keeps cells from sharing the answer.
            return []
        return [use.argument for use in read_uses(self._launch.flags) if use.name in names]

    def flag(self, name: str) -> bool | None:
        uses = self._uses(name)
        return None if uses is None else bool(uses)

    def flag_value(self, name: str, default: Any) -> Any:
        uses = self._uses(name)
        if not uses:
            return None if uses is None else default
        return uses[-1] if isinstance(default, str) else float(uses[-1])

    def slots(self) -> Any:
        settings = self._settings()
        return settings.slots if settings else self._given(self._launch.slots)

    def context(self) -> Any:
        settings = self._settings()
        if settings and (self._launch.context or not (self.fit() and self._launch.backend != CPU)):
            return settings.context
        return self._given(self._launch.context or None)

    def batch(self) -> Any:
        build = self._defaults()
        return self._launch.batch or (build.get("default", "n_batch") if build else None)

    def ubatch(self) -> Any:
        settings = self._settings()
        return settings.ubatch if settings else self._given(self._launch.ubatch)

    def streams(self) -> int | None:
        settings = self._settings()
        return settings.streams if settings else None

    def flash(self) -> bool | None:
        if self._launch.flash:
            return self._launch.flash != "off"
        settings = self._settings()
        return settings.flash if settings else None

    def cache_k(self) -> str:
        return self._launch.cache_k

    def cache_v(self) -> str:
        return self._launch.cache_v

    def swa_full(self) -> bool | None:
        return self._launch.swa_full or (None if self._launch.has_own_front_end else False)

    def mmap(self) -> bool:
        return self._launch.mmap

    def fit(self) -> bool | None:
        build = self._defaults()
        return is_fitting(self._launch, build) if build else self._launch.fit

    def jinja(self) -> bool | None:
        build = self._defaults()
        return uses_jinja(self._context, build) if build else self._launch.jinja

    def speculates(self, kind: str) -> bool:
        return kind in self._launch.spec_types

    def embeddings(self) -> bool:
        return self._launch.embedding or self._launch.reranking

    def pooling(self) -> str | None:
        if self._launch.reranking:
            return "rank"
        return self._launch.pooling or _POOLING_NAMES.get(_model_terms(self._context).key(".pooling_type", 0))

    def gpu_layers(self) -> int | None:
        if self._launch.backend == CPU or self._launch.gpu_layers == 0:
            return 0
        if self._build is None or (self._launch.has_own_front_end and self._launch.gpu_layers is None):
            return None
        from ..backends.support import gpu_of

        gpu = gpu_of(self._context, self._build)
        return len(gpu.layers()) if gpu else None

    def gpus(self) -> int | None:
        if self._launch.backend == CPU:
            return 0
        if self._launch.devices is not None:
            return len(self._launch.devices)
        machine = self._context.machine
        return len(machine.vram if machine and machine.vram else self._launch.tensor_split) or None

    def split_mode(self) -> str:
        return self._launch.split_mode

    def placements(self) -> bool:
        return bool(self._launch.placements)

    def fast_forward(self) -> bool:
        return self._launch.fast_forward


def _model_terms(context: RuleContext) -> FileTerms:
    return FileTerms(context.facts, lambda: dict(context.launch.overrides))


def _companion(context: RuleContext, role: str) -> Facts | None:
    if role == "adapter":
        return next(iter(context.adapters), None)
    if role == "draft":
        return context.draft
    return None if context.projector_role == "listed" else context.projector


def _names_of(terms: type) -> frozenset[str]:
    return frozenset(name for name in vars(terms) if not name.startswith("_"))


FILE_NAMES = _names_of(FileTerms)
LAUNCH_NAMES = _names_of(LaunchTerms)
_NAMES = FILE_NAMES | LAUNCH_NAMES | {f"{role}_{name}" for role in _COMPANIONS for name in FILE_NAMES}


@cache
def is_understood(condition: str) -> bool:
    """Whether this release knows a condition's syntax, and every name in it."""
    try:
        compiled = formula(condition)
    except (SyntaxError, ValueError):
        return False
    return compiled.names <= _NAMES and not compiled.counters


class Conditions:
    """Settles conditions for one launch. Unless it `knows_launch`, only the back end is taken from that."""

    def __init__(
        self, context: RuleContext, build: Capabilities | None, *, knows_launch: bool = True
    ) -> None:
        self._context = context
        self._model = _model_terms(context)
        self._launch = LaunchTerms(context, build)
        self._knows_launch = knows_launch

    def hold(self, condition: str) -> bool | None:
        """Whether a condition holds. None if that cannot be told; False if it is not understood."""
        if not is_understood(condition):
            return False
        try:
            value = formula(condition).evaluate(self, {})
        except (ArithmeticError, LookupError, TypeError, ValueError):  # a key or a flag holds something odd
            return None
        return None if value is None else bool(value)

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a name."""
        if name in FILE_NAMES:
            return getattr(self._model, name)(*arguments)
        if name in LAUNCH_NAMES:
            is_known = self._knows_launch or name == "backend"
            return getattr(self._launch, name)(*arguments) if is_known else None
        role, _, name = name.partition("_")
        companion = _companion(self._context, role)
        return getattr(FileTerms(companion), name)(*arguments) if companion else None
