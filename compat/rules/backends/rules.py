"""The rules about back ends: the weights that a GPU can multiply with, and the flags that name devices.

The rules about weights mirror `weight_buft_supported`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...launch.flag_uses import PARSER, FlagSet, Use, read_uses
from ...launch.launch import Launch
from ...memory.amounts import Machine
from ...memory.placement import weights_of
from ...results import Finding
from ...table.backends import BACKEND_TITLES, CPU, backend_of_device
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, plural, quote
from ..arguments.findings import first_faults, refused, with_correction
from ..base import Findings, RuleContext, Unchecked, render
from ..graph import is_idle_mtp
from ..layout import block_of
from ..serving.startup import main_gpu
from .attention import attention_findings
from .kernels import EMBEDDING, PRODUCTS, operations_of, tensor_groups
from .support import LOADER, Gpu, gpu_of

_OUTPUT = "output.weight"

_DEVICE_LISTS = {"devices": r"[^,]+", "placement": r"(?<==)[^,=]+(?=,|$)"}
"""By the kind of value that a flag takes, the pattern of a device's name in it."""
GPU_BUILD = "Install a build for your GPU, and check that its --list-devices shows the GPU."
_NUMBER = "%d"
_LAYER_FLAGS = frozenset({"-ngl", "--n-gpu-layers"})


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
            yield Unchecked(
                f"Whether {gpu.title} computes with weights of type {product.type_name}.", is_actionable=False
            )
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
    fix = "Take another quant."
    others = [Gpu(backend, gpu.context, gpu.build) for backend in BACKEND_TITLES if backend != CPU]
    able = [other.title for other in others if all(_computes(other, product) for product in tensors)]
    if able:
        fix = f"Take another quant, or a build for {' or '.join(able)}."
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


def split_mode(gpu: Gpu) -> Iterator[Finding]:
    """Check that the back end can split rows. Mirrors `make_gpu_buft_list`, which ignores --n-gpu-layers."""
    launch = gpu.context.launch
    if launch.split_mode != "row" or launch.devices == () or gpu.fact("splits-rows") is not False:
        return
    refusal = gpu.build.get(LOADER, "no-split-buffers")
    if refusal:
        yield Finding(
            code="invalid-flags",
            effect="fails",
            message=f"This build's {gpu.title} back end cannot split a model by rows.",
            subjects=("--split-mode",),
            prints=render(gpu.build, refusal, gpu.fact("devices").replace(_NUMBER, "0")),
            blame="launch",
            flags=("--split-mode", "layer"),
        )


def layers_without_gpu(launch: Launch, has_gpu_size: bool, build: Capabilities) -> Findings:
    """Check that a build without a GPU is not asked to use one: by the flags, or by --vram."""
    if any(use.name == "--rpc" for use in read_uses(launch.flags)):
        return
    # llama-bench's launches have a count of layers even if the user gave none.
    is_typed = launch.program != "bench" or not _LAYER_FLAGS.isdisjoint(launch.bench_words)
    asks_for_layers = is_typed and (launch.gpu_layers or 0) > 0
    if asks_for_layers or (has_gpu_size and launch.gpu_layers != 0 and launch.devices != ()):
        asked = "Layers are to go on a GPU" if asks_for_layers else "--vram describes a GPU"
        yield Finding(
            code="gpu-not-in-build",
            effect="warns",
            message=f"{asked}, but this build has no back end for one, or finds none. "
            "The whole model runs on the CPU.",
            subjects=("--n-gpu-layers" if asks_for_layers else "--vram",),
            prints=build.get(LOADER, "no-gpu") if asks_for_layers else None,
            fix=GPU_BUILD,
            blame="launch",
        )


def device_names(launch: Launch, backend: str, gpu_count: int | None, build: Capabilities) -> Findings:
    """Check that the named devices exist. Mirrors `parse_device_list` and `parse_tensor_buffer_overrides`."""
    flags = FlagSet.of(build, launch.program)
    template = ""
    if backend != CPU:
        template = build.get(f"backends/{backend}", "devices")
    if not flags or not launch.as_typed or launch.program == "bench" or template is None:
        return
    checks = (
        _NameCheck(use, kind, template, gpu_count)
        for use in read_uses(launch.flags, flags)
        if use.flag and use.is_accepted
        for kind in use.flag.facts.get("takes", ())
        if kind in _DEVICE_LISTS
    )
    yield from first_faults(finding for check in checks for finding in check.findings(backend, flags, build))


class _NameCheck:
    """The names of devices in one flag's value. `template` is how the back end writes one, or empty."""

    def __init__(self, use: Use, kind: str, template: str, gpu_count: int | None) -> None:
        self._use = use
        self._value = use.values[0]
        self._pattern = _DEVICE_LISTS[kind]
        self._is_placement = kind == "placement"
        self._template = template
        self._gpu_count = gpu_count

    def findings(self, backend: str, flags: FlagSet, build: Capabilities) -> Iterator[Finding]:
        """Report the first name that is wrong."""
        absent = [name for name in re.findall(self._pattern, self._value) if self._is_absent(name)]
        if not absent:
            return
        word = self._use.word
        error = f"invalid device: {absent[0]}"
        if self._is_placement:
            error = "unknown buffer type"
        wording = build.get(PARSER, "bad-value")
        prints = wording and render(build, wording, flags.normalize(word), error)
        message = f"{word} names the device {quote(absent[0])}, but {self._devices_in_words(backend)}."
        finding = refused(word, message, prints=prints)._replace(subjects=(word, absent[0]))
        yield with_correction(finding, self._use.words, self._correction())

    def _is_absent(self, name: str) -> bool:
        """Whether a GPU of one of the known back ends is not among this one's. Other names are not judged."""
        if backend_of_device(name) in (None, CPU):
            return False
        if self._is_placement:
            return name != self._nearest(name)
        return name.lower() != self._nearest(name).lower()

    def _nearest(self, name: str) -> str:
        """The back end's own device that a name stands for."""
        number = int(re.sub(r"\D", "", name)[:3] or 0)
        if self._gpu_count:
            number = min(number, self._gpu_count - 1)
        return self._template.replace(_NUMBER, str(number))

    def _devices_in_words(self, backend: str) -> str:
        if backend == CPU:
            return "this build has no GPU"
        first = self._template.replace(_NUMBER, "0")
        words = f"the {BACKEND_TITLES[backend]} back end calls its first device {first}"
        if self._gpu_count:
            return f"{words}, and the machine has {plural(self._gpu_count, 'GPU')}"
        return words

    def _correction(self) -> tuple[str, ...]:
        """The flag with the back end's own devices; without a GPU, nothing."""
        if not self._template:
            return ()
        value = re.sub(self._pattern, self._corrected_name, self._value)
        if not self._is_placement:
            value = ",".join(dict.fromkeys(value.split(",")))
        return self._use.word, value

    def _corrected_name(self, name: re.Match[str]) -> str:
        if self._is_absent(name.group()):
            return self._nearest(name.group())
        return name.group()


def computing(context: RuleContext, build: Capabilities) -> Findings:
    """Check what the launch's GPU back end has to compute. Mirrors its `device_supports_op`."""
    gpu = gpu_of(context, build)
    if gpu and context.facts.summary.kind == "model":
        yield from _computing_on(gpu)


def _computing_on(gpu: Gpu) -> Findings:
    yield from split_mode(gpu)
    if gpu.layers_asked_for == 0:
        return
    if not gpu.is_mined:
        yield Unchecked(
            f"What this build's {gpu.title} back end can compute: ggufcheck has no record of that.",
            is_actionable=False,
        )
        return
    yield from weight_types(gpu)
    yield from attention_findings(gpu)
    if gpu.context.draft:
        yield Unchecked(f"What the {gpu.title} back end can compute of the draft model.", is_actionable=False)


def named_devices(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the devices which the flags ask for are the machine's and the back end's."""
    launch = context.launch
    gpu_count = _gpu_count(context)
    if gpu_count:
        yield from main_gpu(context, build, gpu_count)
    if launch.backend and launch.flags:
        yield from device_names(launch, launch.backend, gpu_count, build)
    if launch.backend == CPU:
        machine = context.machine or Machine()
        has_gpu_size = bool(machine.vram) and not machine.unified and not machine.detected.is_unasked
        yield from layers_without_gpu(launch, has_gpu_size, build)


def _gpu_count(context: RuleContext) -> int | None:
    if context.machine and context.machine.vram:
        return len(context.machine.vram)
    return None


def any_backend(context: RuleContext, build: Capabilities) -> Findings:
    """Where nothing tells the back end, name those on which the launch fails or falls back to the CPU.

    That is a warning on a machine with a GPU. Where only the flags speak of one, it is left unchecked.
    """
    launch = context.launch
    has_gpu = _gpu_count(context) is not None
    if launch.backend or context.facts.summary.kind != "model" or not (has_gpu or launch.gpu_layers):
        return
    for first, backends in _findings_by_backend(context, build):
        titles = format_list(backends, shown=len(backends))
        outcome = "fails" if first.effect == "fails" else "leaves work to the CPU"
        if has_gpu:
            message = (
                f"On {titles} this launch {outcome}. {first.message} Name your kind of GPU with --backend."
            )
            yield first._replace(effect="warns", message=message, blame="launch")
        else:
            yield Unchecked(
                f"Your kind of GPU: on {titles} this launch {outcome}. Name yours with --backend."
            )


def _findings_by_backend(context: RuleContext, build: Capabilities) -> list[tuple[Finding, list[str]]]:
    """Each sure finding of some back end, with the titles of all that have it."""
    findings: dict[object, Finding] = {}
    backends = defaultdict(list)
    for backend in BACKEND_TITLES:
        if backend == CPU:
            continue
        gpu = Gpu(backend, context, build)
        for finding in _computing_on(gpu):
            if isinstance(finding, Finding) and finding.effect != "unknown":
                cause = (finding.code, finding.effect, finding.subjects)
                findings.setdefault(cause, finding)
                backends[cause].append(gpu.title)
    return [(findings[cause], titles) for cause, titles in backends.items()]
