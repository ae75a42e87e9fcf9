"""Finds out on which devices an installed llama.cpp computes, and measures this machine's GPUs."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..table.backends import CPU, Gpus, backend_named, backend_of_device, metal_share
from ..util.log import get_logger
from .child import run
from .install import Install, find_install, on_path

_LISTING_PROGRAMS = ("llama-server", "llama-cli", "llama-completion")
_HEADING = "Available devices:"
# CUDA0: NVIDIA GeForce RTX 4090 (24080 MiB, 23672 MiB free)
_DEVICE_LINE = re.compile(
    r"^\s+(?P<name>\S+): (?P<description>.*) \((?P<total>\d+) MiB, (?P<free>\d+) MiB free\)", re.MULTILINE
)
_BACKEND_LIBRARY = re.compile(r"(?:lib)?ggml-(?P<name>[a-z]+)[\w.-]*\.(?:so[\d.]*|dylib|dll)")
_NO_GPU = ("base", "blas", "rpc")
_GPU_DEVICE_FILES = ("/dev/dri", "/dev/kfd", "/dev/nvidiactl", "/dev/dxg")

_log = get_logger(__name__)

_TOOL_SECONDS = 10
_MIB = 1 << 20


class ListedDevice(NamedTuple):
    """A GPU as --list-devices prints it. Sizes are in bytes."""

    name: str
    description: str
    total: int
    free: int


def list_devices(install: Install) -> list[ListedDevice] | None:
    """The GPUs that an install finds on this machine. None if it does not say."""
    programs = [install.programs[name] for name in _LISTING_PROGRAMS if name in install.programs]
    if not programs:
        return None
    try:
        outcome = run([programs[0], "--list-devices"])
    except OSError:
        return None
    _, heading, listing = outcome.log.partition(_HEADING)
    if outcome.status != 0 or not heading:
        return None
    return [
        ListedDevice(
            name=line["name"],
            description=line["description"],
            total=int(line["total"]) << 20,
            free=int(line["free"]) << 20,
        )
        for line in _DEVICE_LINE.finditer(listing)
        if line["name"].lower() not in _NO_GPU
    ]


class InstalledBackend(NamedTuple):
    """The back end on which an install computes."""

    name: str | None
    """None if it cannot be told, or if there are several."""
    is_usual: bool = False
    """As `Launch.backend_is_usual`."""


def installed_backend(install: Install, devices: Sequence[ListedDevice] | None) -> InstalledBackend:
    """Tell an install's back end by the devices that it lists, or else by its libraries.

    One that finds no GPU computes on the CPU, whatever it was compiled for.
    """
    if devices is None:
        libraries = _backend_libraries(install)
        return InstalledBackend(name=_only(libraries - {CPU} or libraries))
    if not devices:
        return InstalledBackend(name=CPU)
    backend = _only({backend_of_device(device.name) for device in devices})
    # CUDA and ROCm have compile options that bear on support. On Vulkan, NVIDIA's cards can do more.
    has_nvidia_card = any("NVIDIA" in device.description for device in devices)
    return InstalledBackend(name=backend, is_usual=backend in ("metal", "vulkan") and not has_nvidia_card)


def _backend_libraries(install: Install) -> set[str | None]:
    """The back ends that have a library beside libllama or a program. None stands for any that we lack."""
    if not install.library:
        return set()
    folders = {file.parent for file in (install.library, *install.programs.values())}
    backends = set()
    for folder in folders:
        for file in folder.glob("*ggml-*"):
            library = _BACKEND_LIBRARY.fullmatch(file.name)
            if library and library["name"] not in _NO_GPU:
                backends.add(backend_named(library["name"]))
    return backends


def _only(backends: set[str | None]) -> str | None:
    if len(backends) != 1:
        return None
    (backend,) = backends
    return backend


def measure_gpus(installs: Iterable[Install], ram: int) -> Gpus:
    """Ask an installed runtime, else the system, else a llama-server on PATH."""
    listed = filter(None, map(_listed_by, installs))
    gpus = next(listed, None) or system_gpus(ram) or _listed_on_path()
    if not gpus:
        fix = "Give the size, as in --vram 24G; or name with -r a llama-server that finds the GPU."
        raise InputError("bad-size", "No NVIDIA or Apple GPU was found, and no runtime lists another.", fix)
    return gpus


def system_gpus(ram: int) -> Gpus | None:
    """The GPUs that the system's own tools report: Apple's, or NVIDIA's."""
    return _apple_gpu(ram) or _nvidia_gpus()


def gpus_of_program(devices: Sequence[ListedDevice] | None, backend: str | None, ram: int) -> Gpus | None:
    """The GPUs that a program will use, given any that it lists. None if they cannot be measured."""
    if devices is not None:
        return _as_gpus(devices)
    if backend == CPU:
        return Gpus()
    gpus = system_gpus(ram)
    if gpus:
        return gpus if backend in (None, gpus.backend) else None
    return None if _may_have_gpu() else Gpus()


def _may_have_gpu() -> bool:
    return platform.system() != "Linux" or any(Path(file).exists() for file in _GPU_DEVICE_FILES)


def is_apple_silicon() -> bool:
    """Tell whether this is a Mac whose CPU and GPU share their memory."""
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def _listed_on_path() -> Gpus | None:
    program = on_path("llama-server")
    with suppress(InputError):
        return _listed_by(find_install(program)) if program else None
    return None


def _listed_by(install: Install) -> Gpus | None:
    """The GPUs that an installed llama.cpp prints for --list-devices."""
    devices = list_devices(install)
    return _as_gpus(devices) if devices else None


def _as_gpus(devices: Sequence[ListedDevice]) -> Gpus:
    return Gpus(
        free=tuple(max(device.free, 1) for device in devices),
        total=tuple(device.total for device in devices),
        backend=_only({backend_of_device(device.name) for device in devices}),
    )


def _apple_gpu(ram: int) -> Gpus | None:
    """The share of RAM that Metal may use: the limit that the user has set, or else the default."""
    if not is_apple_silicon():
        return None
    limit = "".join(_output_of("sysctl", "-n", "iogpu.wired_limit_mb"))
    if limit.isdecimal() and int(limit):
        share = int(limit) * _MIB
    else:
        release, _, _ = platform.mac_ver()
        major, _, _ = release.partition(".")
        share = metal_share(ram, int(major or 0))
    return Gpus(free=(share,), total=(share,), backend="metal")


def _nvidia_gpus() -> Gpus | None:
    """The cards that nvidia-smi reports and that CUDA may see."""
    free = _query_cards("memory.free")
    total = _query_cards("memory.total") if free else []
    if len(total) != len(free):
        total = free
    if not all(mib.isdecimal() for mib in (*free, *total)):  # a card with unified memory reports none
        return None
    cards = _visible_cards(len(free))
    if not cards:
        return None
    return Gpus(
        free=tuple(max(int(free[card]) * _MIB, 1) for card in cards),
        total=tuple(int(total[card]) * _MIB for card in cards),
        backend="cuda",
    )


def _visible_cards(count: int) -> list[int]:
    """Read CUDA_VISIBLE_DEVICES: numbers, or the starts of UUIDs, up to the first that names no card."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(range(count))
    cards = []
    for name in map(str.strip, visible.split(",")):
        if name.startswith("GPU-"):
            named = [card for card, uuid in enumerate(_query_cards("uuid")) if uuid.startswith(name)]
        else:
            named = [card for card in range(count) if str(card) == name]
        if len(named) != 1 or named[0] in cards:
            break
        cards += named
    return cards


def _query_cards(field: str) -> list[str]:
    return _output_of("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits")


def _output_of(tool: str, *arguments: str) -> list[str]:
    """The words that a tool prints. There are none if it is missing or fails."""
    program = on_path(tool)
    if not program:
        return []
    command = [str(program), *arguments]
    _log.info("Running %s", " ".join(command))
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TOOL_SECONDS, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    return done.stdout.split()
