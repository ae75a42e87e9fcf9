"""The parsers and constants that data/flags.json names. A parser raises ValueError for a malformed value."""

import json
import math
import re
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from ..model.launch import TensorOverride
from . import c_values

ON_OFF = {
    "on": "on",
    "1": "on",
    "true": "on",
    "enabled": "on",
    "off": "off",
    "0": "off",
    "false": "off",
    "disabled": "off",
    "auto": "auto",
    "-1": "auto",
}
"""The words that llama.cpp accepts for on, off and auto."""

_EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
ALL_EXPERTS_ON_CPU = (TensorOverride(pattern=_EXPERT_TENSORS, device="CPU"),)
DRAFT_PLACEMENT = ("a draft model with its own device placement",)
_DENSE_TENSORS = r"\.ffn_(up|down|gate)\."
_ALL_LAYERS = 9999
_MAX_LAYERS = 512
_MORE_LAYERS_THAN_ANY_DRAFT = 99
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_MAX_OVERRIDE_BYTES = 127
_MAX_PATTERN_GROUPS = 128


class LoadMode(NamedTuple):
    """The two settings that --load-mode combines."""

    mmap: bool
    mlock: bool


def any_text(text: str) -> str:
    """Take a value as it is."""
    return text


def count(text: str) -> int:
    """Parse a count, or -1."""
    number = c_values.stoi(text)
    if number < -1:
        raise ValueError(text)
    return number


def on_off_auto(text: str) -> str:
    """Parse any of the words in ON_OFF."""
    if text not in ON_OFF:
        raise ValueError(text)
    return ON_OFF[text]


def is_on(text: str) -> bool:
    """Parse any of the words in ON_OFF, and tell whether it means on."""
    return on_off_auto(text) == "on"


def layer_count(text: str) -> int | None:
    """Parse a number of layers, "all" or "auto". Auto gives None."""
    if text in ("auto", "-1"):
        return None
    if text == "all" or c_values.stoi(text) < -1:
        return _ALL_LAYERS
    return count(text)


def amounts(text: str) -> tuple[float, ...]:
    """Parse one number for each device, as in 3,1 or 3/1."""
    numbers = tuple(c_values.stof(item) for item in c_values.split(text, ",/"))
    if not all(0 <= number < 1e12 for number in numbers):
        raise ValueError(text)
    return numbers


def positive_number(text: str) -> float:
    """Parse a finite number above 0."""
    number = c_values.stof(text)
    if not 0 < number < math.inf:
        raise ValueError(text)
    return number


def positive_number_or_zero(text: str) -> float:
    """Parse a finite number above 0, or the 0 that leaves a setting to the model."""
    return c_values.stof(text) and positive_number(text)


def mirostat_version(text: str) -> int:
    """Parse 0, 1 or 2. `common_sampler_init` aborts on any other number."""
    version = c_values.stoi(text)
    if version not in (0, 1, 2):
        raise ValueError(text)
    return version


def port(text: str) -> int:
    """Parse a TCP port."""
    number = c_values.stoi(text)
    if not 0 <= number < 1 << 16:
        raise ValueError(text)
    return number


def grammar(text: str) -> str:
    """Check that a GBNF grammar has the rule with which it must start. Its other rules are not parsed."""
    if text and not re.search(r"(?m)^[^\S\n]*root\s*::=", text):
        raise ValueError(text)
    return text


def json_object(text: str) -> dict[str, Any]:
    """Parse a JSON object."""
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise ValueError(text) from None
    if not isinstance(parsed, dict):
        raise ValueError(text)
    return parsed


def json_schema(text: str) -> dict[str, Any]:
    """Parse a JSON Schema, and check the type at its top."""
    schema = json_object(text)
    if isinstance(schema.get("type"), str) and schema["type"] not in _JSON_TYPES:
        raise ValueError(text)
    return schema


def speculative_types(text: str) -> str:
    """Parse a list of kinds of drafting, in which none cancels the others."""
    if "none" in text.split(","):
        return "none"
    return text


def paths(text: str) -> list[str]:
    """Parse paths that are separated by commas."""
    return c_values.csv_row(text)


def scaled_paths(text: str) -> list[str]:
    """Parse PATH:SCALE items that are separated by commas, and drop the scales."""
    return [re.sub(r":[-+.\d]+$", "", item) for item in paths(text)]


def load_mode(text: str) -> LoadMode:
    """Parse the value of --load-mode."""
    if text not in ("auto", "none", "mmap", "mlock", "mmap+mlock", "dio"):
        raise ValueError(text)
    return LoadMode(mmap=text == "auto" or "mmap" in text, mlock="mlock" in text)


def device_numbers(text: str) -> tuple[int, ...] | None:
    """Parse names such as CUDA0,CUDA2 into their numbers. Mirrors `parse_device_list`.

    If a name has no number, the result is None, which stands for all devices.
    """
    if text == "none":
        return ()
    numbers = []
    for name in re.split(r"[,/]", text):
        match = re.fullmatch(r"\D+(?P<number>\d{1,3})", name)
        if not match:
            return None
        numbers.append(int(match["number"]))
    return tuple(numbers)


def metadata_overrides(text: str) -> list[tuple[str, tuple[str, Any]]]:
    """Parse a list of KEY=TYPE:VALUE, or one whose value has commas, which older builds take."""
    try:
        return [metadata_override(item) for item in c_values.csv_row(text)]
    except ValueError:
        return [metadata_override(text)]


def metadata_override(text: str) -> tuple[str, tuple[str, Any]]:
    """Parse KEY=TYPE:VALUE. Mirrors `string_parse_kv_override`."""
    key, typed_value = text.split("=", 1)
    kind, value = typed_value.split(":", 1)
    if not _fits_in_override(key):
        raise ValueError(text)
    return key, (kind, _metadata_value(kind, value))


def _metadata_value(kind: str, text: str) -> int | float | bool | str:
    if kind == "int":
        return c_values.atol(text)
    if kind == "float":
        return c_values.atof(text)
    if kind == "bool" and text in ("true", "false"):
        return text == "true"
    if kind == "str" and _fits_in_override(text):
        return text
    raise ValueError(text)


def _fits_in_override(text: str) -> bool:
    return len(text.encode("utf-8", "replace")) <= _MAX_OVERRIDE_BYTES


def tensor_overrides(text: str) -> list[TensorOverride]:
    """Parse a list of PATTERN=DEVICE. Mirrors `parse_tensor_buffer_overrides`."""
    overrides = []
    for item in text.split(","):
        pattern, device = item.split("=", 1)
        try:
            compile_pattern(pattern)
        except re.error as error:
            raise ValueError(pattern) from error
        overrides.append(TensorOverride(pattern=pattern, device=device))
    return overrides


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a user's regular expression. Raises re.error if it is malformed, and ValueError if not tried.

    Python recurses into groups, and visits each character of a range. So a pattern is tried only if it has
    few groups, and no range beyond a byte.
    """
    has_wide_characters = not pattern.isascii() or re.search(r"\\[uUN]", pattern)
    if has_wide_characters or pattern.count("(") > _MAX_PATTERN_GROUPS:
        raise ValueError(pattern)
    with warnings.catch_warnings(action="ignore"):  # about what a later Python makes of [[ and the like
        try:
            return re.compile(pattern)
        except OverflowError as error:
            raise ValueError(pattern) from error


def experts_on_cpu(text: str) -> list[TensorOverride]:
    """Parse N into an override that keeps the experts of the first N layers on the CPU."""
    return [_first_layers_on_cpu(_EXPERT_TENSORS, count(text))]


def dense_layers_on_cpu(text: str) -> list[TensorOverride]:
    """Parse N into an override that keeps the feed-forward weights of the first N layers on the CPU."""
    return [_first_layers_on_cpu(_DENSE_TENSORS, count(text))]


def _first_layers_on_cpu(tensors: str, layers: int) -> TensorOverride:
    numbers = "|".join(str(layer) for layer in range(min(layers, _MAX_LAYERS)))
    return TensorOverride(pattern=rf"blk\.({numbers}){tensors}", device="CPU")


def draft_layers(text: str) -> tuple[str, ...]:
    """Parse the draft's GPU layers into `Launch.unmodelled`: only a fully offloaded draft is modelled."""
    layers = layer_count(text)
    if layers is None or layers >= _MORE_LAYERS_THAN_ANY_DRAFT:
        return ()
    return DRAFT_PLACEMENT
