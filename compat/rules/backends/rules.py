"""The rules about back ends."""

from collections import defaultdict

from ...model import Capabilities, Finding
from ...model.backends import BACKEND_TITLES, CPU
from ...util.formatting import format_list
from ..base import Findings, RuleContext, Unchecked
from ..serving.startup import main_gpu
from .attention import attention_findings
from .devices import device_names, layers_without_gpu, split_mode
from .support import Gpu, gpu_of
from .weights import weight_types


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
        yield Unchecked(f"What this build's {gpu.title} back end can compute: the support table lacks that.")
        return
    yield from weight_types(gpu)
    yield from attention_findings(gpu)
    if gpu.context.draft:
        yield Unchecked(f"What the {gpu.title} back end can compute of the draft model.")


def named_devices(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the devices which the flags ask for are the machine's and the back end's."""
    launch = context.launch
    gpu_count = _gpu_count(context)
    if gpu_count:
        yield from main_gpu(context, build, gpu_count)
    if not launch.backend or not launch.flags:
        return
    yield from device_names(launch, launch.backend, gpu_count, build)
    if launch.backend == CPU:
        yield from layers_without_gpu(launch, build)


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
            message = f"On {titles} this launch {outcome}; --backend says which you have. {first.message}"
            yield first._replace(effect="warns", message=message, blame="launch")
        else:
            yield Unchecked(f"The back end, which --backend names: on {titles} this launch {outcome}.")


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
