"""A source model: the safetensors model that a GGUF file is, or will be, converted from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..chat.rendering import Rendering

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
TEMPLATE = "chat_template.jinja"
PROCESSOR_TEMPLATE = "chat_template.json"
FILE_NAMES = (
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    TEMPLATE,
    PROCESSOR_TEMPLATE,
)
"""The only files of a source model that are read."""

JsonObject = Mapping[str, Any]

_FLOAT32_LIMIT = 1e38


class SourceFiles(NamedTuple):
    """A folder or repo, with the contents of its small files."""

    ref: str
    names: tuple[str, ...]
    """Of all its files."""
    contents: Mapping[str, bytes]

    @property
    def has_weights(self) -> bool:
        """Whether it holds a model that the converter could read."""
        weights = [name for name in self.names if name.endswith((".safetensors", ".bin"))]
        return CONFIG in self.names and bool(weights)


@dataclass(frozen=True, kw_only=True)
class SourceTokenizer:
    """What a source model's tokenizer files say."""

    texts: Mapping[int, str] = field(default_factory=dict)
    """The tokens, by id. Only the added ones unless `is_whole`."""
    is_whole: bool = False
    added: frozenset[int] = frozenset()
    special: frozenset[int] = frozenset()
    merges: Sequence[str] = ()
    """Written as in a GGUF file."""
    is_wordpiece: bool = False
    is_byte_level: bool = False
    has_other_format: bool = False
    """Whether a SentencePiece or tiktoken file is there too, which the converter may read instead."""
    role_ids: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each role, such as "bos", the ids that the tokenizer's files give it. The first is the usual."""
    adds: Mapping[str, bool] = field(default_factory=dict)
    """Whether it adds "bos" and "eos" to a text. A role is absent if the files do not settle that."""


class TokenizerHashes(NamedTuple):
    """What the converter's test text hashes to. There are two values if the files disagree about BOS."""

    values: tuple[str, ...] = ()
    problem: str | None = None
    """Why there are none."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceModel:
    """What a source model's configuration and tokenizer files say."""

    ref: str
    digest: str
    """It changes whenever anything else here does."""
    config: JsonObject
    text_config: JsonObject
    """The language model's settings: those of `config`, overridden by the ones nested in it."""
    tokenizer: SourceTokenizer
    hashes: TokenizerHashes
    stop_ids: tuple[int, ...] = ()
    """Those of generation_config.json."""
    templates: tuple[str, ...] = ()
    """The chat template, and after it any other that a converter might have taken."""
    template_tokens: Mapping[str, str]
    """The texts of "bos" and "eos" that its template is given."""


class Comparison(NamedTuple):
    """A source model, made ready for comparing with one GGUF file."""

    source: SourceModel
    pre_tokenizers: tuple[str, ...] = ()
    """The name that the converter gives its pre-tokenizer, then the names that split text alike."""
    renderings: tuple[Callable[[], Rendering], ...] = ()
    """Each waits for the sample prompts of one of the source's templates."""
    own_rendering: Callable[[], Rendering] | None = None
    """The same for the template that the launch would use."""
    template_file: str | None = None
    """A file that holds the source's template."""
    chosen_because: str | None = None
    """Why this source was taken, if the user did not name it."""


def object_at(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Return the object under a key, or an empty one."""
    value = parent.get(key)
    if isinstance(value, dict):
        return value
    return {}


def list_at(parent: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under a key, or an empty one."""
    value = parent.get(key)
    if isinstance(value, list):
        return value
    return []


def objects_at(parent: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the objects in the list under a key."""
    return [item for item in list_at(parent, key) if isinstance(item, dict)]


def text_at(parent: Mapping[str, Any], key: str) -> str:
    """Return the text under a key, or ""."""
    value = parent.get(key)
    if isinstance(value, str):
        return value
    return ""


def number_at(parent: Mapping[str, Any], *keys: str) -> float | None:
    """Return the first positive number under one of the keys that a 32-bit float can hold."""
    for key in keys:
        value = parent.get(key)
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < _FLOAT32_LIMIT:
            return value
    return None


def ids_at(parent: Mapping[str, Any], key: str) -> list[int]:
    """Return the token ids under a key, which holds one or a list."""
    values = list_at(parent, key) or [parent.get(key)]
    return [value for value in values if type(value) is int and value >= 0]
