"""Checks that a GPU back end can multiply with each weight. Mirrors `weight_buft_supported`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...memory.sized_model import weights_of
from ...model import Capabilities, Finding
from ...model.backends import BACKEND_TITLES, CPU
from ...util.formatting import format_list, plural, quote
from ..base import Findings, RuleContext, Unchecked, render
from ..graph import is_idle_mtp
from ..graph.kernels import EMBEDDING, PRODUCTS, operations_of, tensor_groups
from ..layout import block_of
from .support import Gpu, gpu_of

_OUTPUT = "output.weight"


class _Product(NamedTuple):
    """A kind of matrix product, with the type of its weight."""

    operation: str
    type_id: int
    type_name: str


def refused_tensors(context: RuleContext, build: Capabilities) -> frozenset[str]:
    """The names of the weights that the launch's back end refuses, so that they stay in RAM."""
    gpu = gpu_of(context, build)
    if gpu is None:
        return frozenset()
    products = _products(context, build)
    return frozenset(name for product in products if _refuses(gpu, product) for name in products[product])


def weight_types(gpu: Gpu) -> Findings:
    """Report the weights that the back end aborts on, and those that it leaves to the CPU."""
    aborting: dict[_Product, list[str]] = {}
    refused: dict[_Product, list[str]] = {}
    for product, names in _products(gpu.context, gpu.build).items():
        is_refused = _refuses(gpu, product)
        if is_refused is None:
            yield Unchecked(f"Whether {gpu.title} computes with weights of type {product.type_name}.")
        elif is_refused or gpu.aborts("MUL_MAT", type=product.type_name).refused:
            offloaded = list(_offloaded(names, gpu))
            if offloaded and is_refused:
                refused[product] = offloaded
            elif offloaded:
                aborting[product] = offloaded
    if aborting:
        yield _aborts(gpu, aborting)
    elif refused:
        yield _left_to_cpu(gpu, refused)


def _products(context: RuleContext, build: Capabilities) -> dict[_Product, list[str]]:
    """The names of the weights of matrix products, but for those in F32, which every back end takes."""
    products: dict[_Product, list[str]] = defaultdict(list)
    for group, names in tensor_groups(context.facts).items():
        type_name = build.get("tensor_type", str(group.type_id))
        operations = operations_of(group.family, build)
        if group.family == EMBEDDING and _OUTPUT not in context.facts.tensors:  # it is the output too
            operations = ["MUL_MAT"]
        if type_name and len(operations) == 1 and operations[0] in PRODUCTS:
            products[_Product(operation=operations[0], type_id=group.type_id, type_name=type_name)] += names
    return products


def _refuses(gpu: Gpu, product: _Product) -> bool | None:
    return gpu.refuses(product.operation, type=product.type_name, contiguous=True).refused


def _offloaded(names: list[str], gpu: Gpu) -> Iterator[str]:
    """Those of the tensors that the launch wants on the GPU."""
    layers = gpu.layers()
    output_layer = gpu.context.facts.summary.block_count or 0
    weights = weights_of(gpu.context.facts)
    overrides = [(set(weights.matching(item.pattern)), item.device) for item in gpu.context.launch.placements]
    for name in names:
        layer = block_of(name)
        if layer < 0:
            layer = output_layer
        is_wanted = layer in layers
        for matched, device in reversed(overrides):  # the first that matches applies
            if name in matched:
                is_wanted = device != "CPU"
        if is_wanted and not is_idle_mtp(name, gpu.context):
            yield name


def _aborts(gpu: Gpu, tensors: dict[_Product, list[str]]) -> Finding:
    first, *_ = tensors
    flags = ("--n-gpu-layers", "0")
    if gpu.build.has("arguments/server", "--device"):  # without it, large batches still go to the GPU
        flags = ("--device", "none")
    return Finding(
        code="backend-unsupported",
        effect="fails",
        message=f"This build's {gpu.title} back end accepts weights of type {_types(tensors)}, "
        "but has no kernel for them and aborts on the first token.",
        subjects=_type_names(tensors),
        prints=render(gpu.build, gpu.fact("aborts MUL_MAT")["prints"], first.type_id),
        fix="Take another quant.",
        flags=flags,
    )


def _left_to_cpu(gpu: Gpu, tensors: dict[_Product, list[str]]) -> Finding:
    names = [name for group in tensors.values() for name in group]
    fix = "Take a quant of other types."
    others = [Gpu(backend, gpu.context, gpu.build) for backend in BACKEND_TITLES if backend != CPU]
    able = [other.title for other in others if all(_computes(other, product) for product in tensors)]
    if able:
        fix = f"Take a quant of other types, or a build for {' or '.join(able)}."
    return Finding(
        code="cpu-fallback",
        effect="warns",
        message=f"This build's {gpu.title} back end cannot compute with {_types(tensors)}, so the CPU does "
        f"that for {plural(len(names), 'tensor')}, such as {quote(names[0])}.",
        subjects=_type_names(tensors),
        fix=fix,
    )


def _computes(gpu: Gpu, product: _Product) -> bool:
    return _refuses(gpu, product) is False and not gpu.aborts("MUL_MAT", type=product.type_name).refused


def _type_names(tensors: dict[_Product, list[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(product.type_name for product in tensors))


def _types(tensors: dict[_Product, list[str]]) -> str:
    return format_list(_type_names(tensors))
