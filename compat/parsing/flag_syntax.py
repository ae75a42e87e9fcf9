"""Tells whether a build's handler for a flag takes a value. Mirrors the handlers in common/arg.cpp."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model.flags import FlagFacts, ValueKind
from ..util.formatting import format_list
from . import c_values
from .flag_values import metadata_override

_MAX_THREADS = 512
_MAX_WORDS_SHOWN = 16
# The names that ggml's back ends give their devices. Whether a machine has the device is another matter.
_NUMBERED_GPU = r"(?:CUDA|ROCm|MUSA|Vulkan|SYCL|CANN|MTL|HTP|OPENVINO|Kompute|RPC)\d+(?:\[.*\]|:\d+)?"
_GPU = rf"{_NUMBERED_GPU}|Metal|BLAS|RPC\[.*\]"
# Neither a device's name nor that of any other back end: CPU, auto, 0, cuda, cuda:0, GPU0.
_NO_GPU = (
    r"(?is)|[^a-z].*|.*[\s;=].*|(?:cpu|gpu|ram|vram|none|auto|all)\d*|(?:cuda|rocm|vulkan|sycl)(?:\D.*)?"
)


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
        if kind == "not-empty" and not "".join(c_values.split(value, facts.get("separator"))).strip():
            return Refusal(expected="a value that is not empty", item=value, error=facts.get("error"))
        for item in c_values.split(value, facts.get("separator")):
            refusal = _item(kind, item, facts)
            if refusal:
                return refusal
            if kind == "word" and item == "none":  # `common_speculative_types_from_names` stops there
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
