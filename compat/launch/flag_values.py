"""The values of flags: what a launch makes of them, and whether a build's handler takes them.

data/flags.json names the parsers and constants. A parser raises ValueError for a malformed value.
`refusal_of` mirrors the handlers in common/arg.cpp.
"""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from ..table.kinds import FlagFacts, ValueKind
from ..util.formatting import format_list
from . import c_values
from .launch import TensorOverride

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
AS_DIGIT = {"on": "1", "off": "0"}
"""How every build of llama-bench takes on and off."""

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

_MAX_THREADS = 512
_MAX_WORDS_SHOWN = 16
# The names that ggml's back ends give their devices. Whether a machine has the device is another matter.
_NUMBERED_GPU = r"(?:CUDA|ROCm|MUSA|Vulkan|SYCL|CANN|MTL|HTP|OPENVINO|Kompute|RPC)\d+(?:\[.*\]|:\d+)?"
_GPU = rf"{_NUMBERED_GPU}|Metal|BLAS|RPC\[.*\]"
# Neither a device's name nor that of any other back end: CPU, auto, 0, cuda, cuda:0, GPU0.
_NO_GPU = (
    r"(?is)|[^a-z].*|.*[\s;=].*|(?:cpu|gpu|ram|vram|none|auto|all)\d*|(?:cuda|rocm|vulkan|sycl)(?:\D.*)?"
)


class LoadMode(NamedTuple):
    """The settings that --load-mode combines."""

    mmap: bool = False
    mlock: bool = False
    direct_io: bool = False


LOAD_MODES = {
    "none": LoadMode(),
    "mmap": LoadMode(mmap=True),
    "auto": LoadMode(mmap=True),
    "mlock": LoadMode(mlock=True),
    "mmap+mlock": LoadMode(mmap=True, mlock=True),
    "dio": LoadMode(direct_io=True),
}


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


def json_members(text: str) -> list[tuple[str, str]]:
    """Parse a JSON object into its names, each with the JSON of its value."""
    return [(name, json.dumps(value)) for name, value in json_object(text).items()]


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
    if text not in LOAD_MODES:
        raise ValueError(text)
    return LOAD_MODES[text]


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


class Refusal(NamedTuple):
    """Why a value is not taken."""

    expected: str
    """What the flag takes, such as "a whole number"."""
    item: str
    """The value, or the item of a list, that is at fault."""
    error: str | None = None
    """What the handler says, as a printf format."""
    is_certain: bool = True


class _Number(NamedTuple):
    parse: Callable[[str], float]
    noun: str


_NUMBERS = {
    "int": _Number(c_values.stoi, noun="a whole number"),
    "unsigned": _Number(c_values.stoul, noun="a whole number"),
    "float": _Number(c_values.stof, noun="a number"),
}


def refusal_of(facts: FlagFacts, values: Sequence[str]) -> Refusal | None:
    """Check the values that follow a flag. Whether the files that they name exist is not checked here."""
    for kind, value in zip(facts.get("takes", ()), values, strict=False):
        if kind == "devices":
            return _devices(value)
        if kind in _BENCH_LISTS:
            return next(filter(None, _BENCH_LISTS[kind](value, facts)), None)
        if facts.get("is_lenient"):
            return None
        if kind == "not-empty" and not "".join(c_values.split(value, facts.get("separator"))).strip():
            return Refusal(expected="a value that is not empty", item=value, error=facts.get("error"))
        for item in c_values.split(value, facts.get("separator")):
            refusal = _item(kind, item, facts)
            if refusal:
                return refusal
            # `common_speculative_types_from_names` stops at none.
            if item == "none" and "ngram-mod" in facts.get("words", ()):
                break
    return None


def _item(kind: ValueKind, item: str, facts: FlagFacts) -> Refusal | None:
    if item in facts.get("words", ()):
        return None
    if kind == "unknown":
        return Refusal(expected="a value whose check is not modelled", item=item, is_certain=False)
    if kind == "word":
        words = format_list(filter(None, facts["words"]), _MAX_WORDS_SHOWN)
        return Refusal(expected=f"one of {words}", item=item, error=facts.get("error"))
    if kind == "placement":
        return _placements(item)
    if kind in _NUMBERS:
        return _number(_NUMBERS[kind], item, facts)
    if kind not in _FORMS:
        return None
    form = _FORMS[kind]
    try:
        form.parse(item)
    except c_values.ConversionError as error:
        return Refusal(expected=form.description, item=item, error=str(error))
    except ValueError:
        return Refusal(expected=form.description, item=item, error=facts.get("error"))
    except RecursionError:  # the runtime's parser of JSON does not recurse, and may take it
        return Refusal(expected=form.description, item=item, is_certain=False)
    return None


def _number(form: _Number, item: str, facts: FlagFacts) -> Refusal | None:
    try:
        number = form.parse(item)
    except c_values.ConversionError as error:
        alternatives = " or ".join([form.noun, *facts.get("words", ())])
        return Refusal(expected=alternatives, item=item, error=str(error))
    expected = _broken_limit(number, facts)
    if expected:
        return Refusal(expected=expected, item=item, error=facts.get("error"))
    return None


def _broken_limit(number: float, facts: FlagFacts) -> str | None:
    if number < facts.get("least", -math.inf):
        return f"no number below {facts['least']:g}"
    if number > facts.get("most", math.inf):
        return f"no number above {facts['most']:g}"
    if number in facts.get("never", ()):
        return f"a number other than {number:g}"
    if number not in facts.get("only", (number,)):
        return "only " + " or ".join(f"{allowed:g}" for allowed in facts["only"])
    if facts.get("finite") and not math.isfinite(number):
        return "a finite number"
    return None


def _devices(value: str) -> Refusal | None:
    """Mirrors `parse_device_list`, which takes a name in any letter case."""
    if value == "none":
        return None
    for name in value.split(","):
        if not re.fullmatch(_GPU, name, re.IGNORECASE):
            return Refusal(
                expected="none, or names of GPUs such as CUDA0,CUDA1",
                item=name,
                error="invalid device: %s",
                is_certain=not _may_be_of_unknown_backend(name),
            )
    return None


def _placements(value: str) -> Refusal | None:
    """Mirrors `parse_tensor_buffer_overrides`."""
    for item in value.split(","):
        _, equals_sign, buffer_type = item.partition("=")
        if not equals_sign:
            return Refusal(expected="PATTERN=DEVICE", item=item, error="invalid value")
        if buffer_type != "CPU" and not re.fullmatch(_GPU, buffer_type):
            return Refusal(
                expected="a device such as CPU or CUDA0 after each =",
                item=buffer_type,
                error="unknown buffer type",
                is_certain=not _may_be_of_unknown_backend(buffer_type),
            )
    return None


def listed_numbers(value: str) -> list[str]:
    """Split one of llama-bench's lists of numbers, which may end with a comma."""
    return value.removesuffix(",").split(",") if value else []


def _ranges(value: str, facts: FlagFacts) -> Iterator[Refusal | None]:
    for item in listed_numbers(value):
        try:
            c_values.int_range(item)
        except ValueError:
            yield Refusal(expected="numbers, or rising ranges such as 1-16*2", item=item)
        else:
            yield _number(_NUMBERS["int"], item, facts)


def _bools(value: str, facts: FlagFacts) -> Iterator[Refusal | None]:
    for item in listed_numbers(value):
        if not facts.get("is_lenient") and not re.match(r"\s*\+?0*[01](?![0-9])", item):
            yield Refusal(expected="0 or 1", item=item)


def _int_pair(value: str, facts: FlagFacts) -> Iterator[Refusal | None]:
    if value.count(",") != 1:
        yield Refusal(expected="two numbers, such as 512,128", item=value)
    yield from (_number(_NUMBERS["int"], item, facts) for item in value.split(","))


def _device_lists(value: str, _facts: FlagFacts) -> Iterator[Refusal | None]:
    """Mirrors `parse_devices_arg`."""
    for names in value.split(","):
        if names.strip() != "auto":
            refusal = _devices(",".join(name.strip() for name in names.split("/")))
            yield refusal and refusal._replace(expected="auto, none, or names of GPUs such as CUDA0/CUDA1")


def _placement_lists(value: str, _facts: FlagFacts) -> Iterator[Refusal | None]:
    for group in value.split(","):
        yield from map(_placements, takewhile(bool, group.split(";")))


_BENCH_LISTS: dict[ValueKind, Callable[[str, FlagFacts], Iterator[Refusal | None]]] = {
    "ranges": _ranges,
    "bool": _bools,
    "int-pair": _int_pair,
    "device-lists": _device_lists,
    "placement-lists": _placement_lists,
}


def _may_be_of_unknown_backend(device: str) -> bool:
    return not re.fullmatch(_GPU, device, re.IGNORECASE) and not re.fullmatch(_NO_GPU, device)


def _scaled_path(item: str) -> None:
    _path, scale = item.split(":")
    c_values.stof(scale)


def _cpu_mask(item: str) -> None:
    """Mirrors `parse_cpu_mask`."""
    if not re.fullmatch(r"[0-9a-fA-F]*", item.removeprefix("0x")[:128]):
        raise ValueError(item)


def _cpu_range(item: str) -> None:
    """Mirrors `parse_cpu_range`."""
    first, last = item.split("-", 1)
    for end in filter(None, (first, last)):
        if not 0 <= c_values.stoul(end) < _MAX_THREADS:
            raise ValueError(item)


def _logit_bias(item: str) -> None:
    match = re.fullmatch(r"\s*[-+]?\d+\s*[-+](?P<bias>.+)", item)
    if not match:
        raise ValueError(item)
    try:
        c_values.stof(match["bias"])
    except c_values.ConversionError:
        raise ValueError(item) from None  # the handler catches it, and throws its own


def _json(item: str) -> None:
    # Python would take NaN and Infinity, which are not JSON. `int` refuses them.
    json.loads(item, parse_constant=int)


class _Form(NamedTuple):
    parse: Callable[[str], object]
    """Raises ValueError if the item does not have the form."""
    description: str


_FORMS: dict[ValueKind, _Form] = {
    "metadata": _Form(metadata_override, "KEY=TYPE:VALUE, with the type int, float, bool or str"),
    "scaled-path": _Form(_scaled_path, "PATH:SCALE, with no colon in the path"),
    "cpu-mask": _Form(_cpu_mask, "a hexadecimal mask"),
    "cpu-range": _Form(_cpu_range, "a range such as 0-7"),
    "logit-bias": _Form(_logit_bias, "TOKEN+BIAS or TOKEN-BIAS"),
    "json": _Form(_json, "JSON"),
}
