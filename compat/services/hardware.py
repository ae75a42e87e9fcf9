"""The memory that a launch may use: as the user gives it, or measured on this machine."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..model import InputError
from ..model.memory import Machine
from ..parsing.sizes import parse_size, parse_sizes

if TYPE_CHECKING:
    from ..probe import Install

AUTO = "auto"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine(
    ram: str | None, vram: str | None, unified: str | None = None, installs: "Iterable[Install]" = ()
) -> Machine:
    """The machine that `--ram`, `--vram` and `--unified` describe.

    For `--vram auto`, the `installs` are asked for their devices first.
    """
    if ram is not None and unified is not None:
        raise InputError(
            "bad-size", "--unified is the RAM too, so --ram has no place beside it.", "Drop --ram."
        )
    described = Machine(ram=_size(ram))
    pool = _size(unified)
    if vram == AUTO:
        from .gpus import is_apple_silicon, measure_gpus

        gpus = measure_gpus(installs, _installed_ram())
        described = described._replace(vram=gpus.free, backend=gpus.backend)
        if is_apple_silicon() and not pool:
            pool = described.ram or _installed_ram()
    elif vram is not None:
        described = described._replace(vram=parse_sizes(vram))
    if not pool:
        return described
    if len(described.vram) > 1:
        raise InputError("bad-size", "With --unified, --vram is the share of the one GPU.", "Give one size.")
    return described._replace(ram=pool, vram=(min((pool, *described.vram)),), unified=pool)


def _size(text: str | None) -> int | None:
    if text is None:
        return None
    if text == AUTO:
        return _installed_ram()
    return parse_size(text)


def _installed_ram() -> int:
    """This machine's RAM, or its container's limit if that is lower."""
    if sys.platform == "win32":
        import ctypes

        kib = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kib))
        return kib.value << 10
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # without a limit, the file says "max"
            limits.append(int(Path(file).read_text()))
    return min(limits)
