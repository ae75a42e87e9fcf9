"""Measures this machine's GPUs, for `--vram auto`."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..model import InputError
from ..model.backends import backend_of_device
from ..model.metal import metal_share
from ..probe.devices import list_devices
from ..probe.install import Install, find_install
from ..util.log import get_logger

_log = get_logger(__name__)

_TOOL_SECONDS = 10
_MIB = 1 << 20


class Gpus(NamedTuple):
    """The free bytes of each GPU, and the back end that uses them if that is known."""

    free: tuple[int, ...]
    backend: str | None


def measure_gpus(installs: Iterable[Install], ram: int) -> Gpus:
    """Ask an installed runtime, else the system, else a llama-server on PATH."""
    listed = filter(None, map(_listed_by, installs))
    gpus = next(listed, None) or _apple_gpu(ram) or _nvidia_gpus() or _listed_on_path()
    if not gpus:
        fix = "Give the size, as in --vram 24G; or name with -r a llama-server that finds the GPU."
        raise InputError("bad-size", "No NVIDIA or Apple GPU was found, and no runtime lists another.", fix)
    return gpus


def is_apple_silicon() -> bool:
    """Tell whether this is a Mac whose CPU and GPU share their memory."""
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def _listed_on_path() -> Gpus | None:
    program = shutil.which("llama-server")
    with suppress(InputError):
        return _listed_by(find_install(Path(program))) if program else None
    return None


def _listed_by(install: Install) -> Gpus | None:
    """The GPUs that an installed llama.cpp prints for --list-devices."""
    devices = list_devices(install)
    if not devices:
        return None
    backends = {backend_of_device(device.name) for device in devices}
    backend = backends.pop() if len(backends) == 1 else None
    return Gpus(free=tuple(max(device.free, 1) for device in devices), backend=backend)


def _apple_gpu(ram: int) -> Gpus | None:
    """The share of RAM that Metal may use: the limit that the user has set, or else the default."""
    if not is_apple_silicon():
        return None
    limit = "".join(_output_of("sysctl", "-n", "iogpu.wired_limit_mb"))
    if limit.isdecimal() and int(limit):
        return Gpus(free=(int(limit) * _MIB,), backend="metal")
    release, _, _ = platform.mac_ver()
    major, _, _ = release.partition(".")
    return Gpus(free=(metal_share(ram, int(major or 0)),), backend="metal")


def _nvidia_gpus() -> Gpus | None:
    """The cards that nvidia-smi reports and that CUDA may see."""
    free = _query_cards("memory.free")
    if not all(mib.isdecimal() for mib in free):  # a card with unified memory reports none
        return None
    cards = _visible_cards(len(free))
    if not cards:
        return None
    return Gpus(free=tuple(max(int(free[card]) * _MIB, 1) for card in cards), backend="cuda")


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
    program = shutil.which(tool)
    if not program:
        return []
    command = [program, *arguments]
    _log.info("Running %s", " ".join(command))
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TOOL_SECONDS, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    return done.stdout.split()
