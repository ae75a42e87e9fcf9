"""Checks the sizes of a projector's vision transformer. The loader takes any, but the graph aborts."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from ...header.facts import Facts
from ...results import Finding
from ...table.formulas import formula
from ...util.files import read_knowledge
from ...util.formatting import format_list, quote
from ...util.memo import memoize
from ..file.tensor_table import extent
from ..keys import RECONVERT

_PATCHES = "v.patch_embd.weight"
_POSITIONS = "v.position_embd.weight"
_DIVISORS = ("clip.vision.patch_size", "clip.vision.attention.head_count")
_OF_THE_WIDTH = re.compile(r"v\.(?:(?:blk\.\d+\.ln[12]|pre_ln)\.(?:weight|bias)|patch_embd\.bias)")
_LAST_NORM = "v.post_ln.weight"
_COLOURS = 3
_SIZE_KEYS = {"width": "clip.vision.embedding_length", "scale": "clip.vision.projector.scale_factor"}

_Test = tuple[str, bool]
"""A tensor's name, and whether its shape suits."""


class _Sizes(NamedTuple):
    """What a formula of projector_sizes.json asks about."""

    projector: Facts
    subject: str

    def call(self, name: str, *arguments: Any) -> int | None:
        """The value of a name, or None if the file does not tell it."""
        key = self.projector.header.integer
        if name == "extent":
            tensor = self.projector.tensors.get(self.subject)
            return extent(tensor, *arguments) if tensor else None
        if name == "side":
            image, patch = key("clip.vision.image_size"), key("clip.vision.patch_size")
            return image // patch if image is not None and patch else None
        return key(_SIZE_KEYS[name])


@memoize
def size_findings(projector: Facts, kind: str) -> list[Finding]:
    """Find the sizes with which no graph is built. Mirrors `clip_graph::build_vit`."""
    header = projector.header
    width = header.integer("clip.vision.embedding_length")
    if not width or _PATCHES not in projector.tensors or "v.blk.0.attn_out.weight" not in projector.tensors:
        return []
    zero = tuple(key for key in _DIVISORS if header.integer(key) == 0)
    if zero:
        return [_fault("invalid-hyperparameter", f"{zero[0]} is 0, and the runtime divides by it.", zero)]
    needs = [need for need in read_knowledge("projector_sizes.json") if kind in need["types"]]
    unmet = [
        need["of"]
        for need in needs
        if formula(need["holds"]).evaluate(_Sizes(projector=projector, subject=need["of"]), {}) == 0
    ]
    if unmet and unmet[0] not in projector.tensors:
        key = unmet[0]
        return [_fault("invalid-hyperparameter", f"{key} leaves no room for one patch.", (key,))]
    layers = range(min(header.integer("clip.vision.block_count") or 0, len(projector.tensors)))
    tests = [*_input(projector, width), *((name, False) for name in unmet)]
    tests += chain.from_iterable(_layer(projector, n, width, may_fuse=not needs) for n in layers)
    wrong = tuple(dict.fromkeys(name for name, suits in tests if not suits))
    if not wrong:
        return []
    message = f"The shape of {format_list(map(quote, wrong), 2)} does not suit the encoder's other sizes."
    finding = _fault("tensor-shape", message, wrong)
    if len(wrong) > len(tests) // 4:
        return [
            finding.doubted(
                "But so many shapes differ that it may be a design which ggufcheck does not know."
            )
        ]
    return [finding]


def _input(projector: Facts, width: int) -> Iterator[_Test]:
    tensors = projector.tensors
    shape = tensors[_PATCHES].shape
    yield _PATCHES, width in shape
    patch_size = projector.header.integer("clip.vision.patch_size")
    if len(shape) == 4 and patch_size:  # the kernel of a convolution
        columns, rows, channels, _ = shape
        yield _PATCHES, max(columns, rows) <= patch_size and _divides(_COLOURS, channels)
    for name, tensor in tensors.items():
        length = extent(tensor, 0)
        if name == _POSITIONS or _OF_THE_WIDTH.fullmatch(name):
            yield name, _divides(length, width)
        elif name == _LAST_NORM:  # it may follow the merging of patches
            yield name, _divides(length, width) or _divides(width, length)


def _divides(part: int, whole: int) -> bool:
    """Whether a length can be repeated to make another. Mirrors `ggml_can_repeat`."""
    return part > 0 and whole % part == 0


def _layer(projector: Facts, layer: int, width: int, *, may_fuse: bool) -> Iterator[_Test]:
    prefix = f"v.blk.{layer}"
    inputs = {}
    outputs = {}
    for part in ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_out", "ffn_up", "ffn_gate", "ffn_down"):
        weight = projector.tensors.get(f"{prefix}.{part}.weight")
        if weight:
            inputs[part], outputs[part] = extent(weight, 0), extent(weight, 1)
    # Older converters swapped the names of these two, which the loader puts right.
    is_swapped = inputs.get("ffn_down") == width and inputs.get("ffn_up") != width
    for part in inputs:
        if part == ("ffn_up" if is_swapped else "ffn_down"):
            yield f"{prefix}.{part}.weight", _divides(outputs[part], width)
        else:
            yield f"{prefix}.{part}.weight", (outputs if part == "attn_out" else inputs)[part] == width
        bias = projector.tensors.get(f"{prefix}.{part}.bias")
        if bias:
            yield bias.name, _divides(extent(bias, 0), outputs[part])
    for first, second in (("attn_q", "attn_out"), ("ffn_up", "ffn_down"), ("ffn_gate", "ffn_down")):
        if first in inputs and second in inputs and not (is_swapped and second == "ffn_down"):
            may_hold_gate = may_fuse and first == "ffn_up" and "ffn_gate" not in inputs
            factors = (1, 2) if may_hold_gate else (1,)
            yield f"{prefix}.{first}.weight", any(outputs[first] == n * inputs[second] for n in factors)
    heads = projector.header.integer("clip.vision.attention.head_count")
    if heads and "attn_out" in inputs:
        yield f"{prefix}.attn_out.weight", _divides(heads, inputs["attn_out"])
    if {"attn_q", "attn_k", "attn_v"} <= inputs.keys():  # several heads may share a key and a value
        yield f"{prefix}.attn_k.weight", _divides(outputs["attn_k"], outputs["attn_q"])
        yield f"{prefix}.attn_v.weight", outputs["attn_v"] == outputs["attn_k"]


def _fault(code: str, message: str, subjects: tuple[str, ...]) -> Finding:
    return Finding(code=code, effect="fails", message=message, subjects=subjects, fix=RECONVERT, blame="file")
