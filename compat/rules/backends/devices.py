"""Checks the flags that name devices, or that ask for a GPU, against a back end."""

import re
from collections.abc import Iterator

from ...model import Capabilities, Finding, Launch
from ...model.backends import BACKEND_TITLES, CPU, backend_of_device
from ...parsing.flag_uses import PARSER, FlagSet, Use, read_uses
from ...util.formatting import plural, quote
from ..arguments.findings import first_faults, refused, with_correction
from ..base import Findings, render
from .support import LOADER, Gpu

_DEVICE_LISTS = {"devices": r"[^,]+", "placement": r"(?<==)[^,=]+(?=,|$)"}
"""By the kind of value that a flag takes, the pattern of a device's name in it."""
GPU_BUILD = "Install a build for your GPU, and check that its --list-devices shows the GPU."
_NUMBER = "%d"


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


def layers_without_gpu(launch: Launch, build: Capabilities) -> Findings:
    """Check that a build without a GPU is not asked to use one."""
    has_remote_devices = any(use.name == "--rpc" for use in read_uses(launch.flags))
    if launch.gpu_layers and launch.gpu_layers > 0 and not has_remote_devices:
        yield Finding(
            code="gpu-not-in-build",
            effect="warns",
            message="Layers are to go on a GPU, but this build has no back end for one, or finds none. "
            "The whole model runs on the CPU.",
            subjects=("--n-gpu-layers",),
            prints=build.get(LOADER, "no-gpu"),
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
            return f"{words}, and --vram describes {plural(self._gpu_count, 'GPU')}"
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
