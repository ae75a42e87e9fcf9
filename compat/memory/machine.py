"""The memory that a launch may use: as the user writes it, or measured on this machine.

G, GB and GiB all mean 2^30 bytes, as they do on a memory module's box.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..table.backends import CPU, Gpus
from .amounts import Machine

if TYPE_CHECKING:
    from ..probe.install import Install


_SIZE = r"""(?ix)
    (?: (?P<count>\d{1,2}) \s* [x×*] \s* )?   # 4x, for several equal GPUs
    (?P<number> \d{1,15} (?:\.\d+)? ) \s*
    (?: (?P<prefix>[kmgt]) (?:i?b)? | b )
"""
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SMALLEST_NUMBER = 0.001

AUTO = "auto"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parse_size(text: str) -> int:
    """The bytes in one size, such as `64G`."""
    first, *others = parse_sizes(text)
    if others:
        raise InputError(
            "bad-size", f"'{text}' is several sizes, but only one is allowed.", "Write it as 64G."
        )
    return first


def parse_sizes(text: str) -> tuple[int, ...]:
    """The bytes in each of several sizes, such as `24G,8G` or `4x12G`."""
    sizes: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(_SIZE, part.strip())
        if not match:
            raise _not_a_size(part)
        count = int(match["count"] or 1)
        number = float(match["number"])
        if count == 0 or number < _SMALLEST_NUMBER:
            raise _not_a_size(part)
        prefix = match["prefix"] or ""
        size = max(int(number * _UNITS[prefix.lower()]), 1)
        sizes += [size] * count
    return tuple(sizes)


def _not_a_size(text: str) -> InputError:
    return InputError("bad-size", f"'{text}' is not a size.", "Write 24G, 11785MiB, 4x12G or auto.")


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
    if AUTO in (ram, unified):
        described = _with_ram_in_use(described)
    if vram == AUTO:
        from ..probe.devices import measure_gpus

        return _with_gpus(described, measure_gpus(installs, installed_ram()), pool)
    if vram is not None:
        described = described._replace(vram=parse_sizes(vram))
    return _sharing(described, pool)


def with_detected(given: Machine, find_gpus: Callable[[], Gpus | None], backend: str | None) -> Machine:
    """Fill in what the user left open with this machine's sizes, for a program that runs here.

    Nothing is filled in if its GPUs cannot be measured, or are not those of the `backend` that was named:
    the RAM alone would pass for a machine without any.
    """
    if given.unified or (given.ram and given.vram):
        return given
    gpus = Gpus() if given.vram or backend == CPU else find_gpus()
    if gpus is None or (backend not in (None, CPU, gpus.backend) and not given.vram):
        return given
    found = given._replace(detected=given.detected._replace(is_unasked=not given.is_known))
    if not given.ram:
        found = _with_ram_in_use(found._replace(ram=installed_ram()))
    return found if given.vram else _with_gpus(found, gpus, pool=None)


def _with_gpus(described: Machine, gpus: Gpus, pool: int | None) -> Machine:
    from ..probe.devices import is_apple_silicon

    in_use = max((0, *(total - free for total, free in zip(gpus.total, gpus.free, strict=True))))
    detected = described.detected._replace(vram_in_use=in_use)
    if is_apple_silicon() and len(gpus.free) == 1 and not pool:
        pool = described.ram or installed_ram()
    return _sharing(described._replace(vram=gpus.free, backend=gpus.backend, detected=detected), pool)


def _sharing(described: Machine, pool: int | None) -> Machine:
    """The machine whose CPU and GPU share a `pool`, if there is one."""
    if not pool:
        return described
    if len(described.vram) > 1:
        raise InputError("bad-size", "With --unified, --vram is the share of the one GPU.", "Give one size.")
    return described._replace(ram=pool, vram=(min((pool, *described.vram)),), unified=pool)


def _with_ram_in_use(described: Machine) -> Machine:
    """Add how much RAM is taken now, and the swap space. Only Linux tells them."""
    sizes = _memory_info()
    in_use = max(installed_ram() - sizes.get("MemAvailable", installed_ram()), 0)
    detected = described.detected._replace(ram_in_use=in_use, swap=sizes.get("SwapTotal", 0))
    return described._replace(detected=detected)


def _memory_info() -> dict[str, int]:
    with suppress(OSError):
        lines = re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text())
        return {name: int(kib) << 10 for name, kib in lines}
    return {}


def _size(text: str | None) -> int | None:
    if text is None:
        return None
    if text == AUTO:
        return installed_ram()
    return parse_size(text)


def installed_ram() -> int:
    """This machine's RAM, or its container's limit if that is lower."""
    limits = [_physical_ram()]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # without a limit, the file says "max"
            limits.append(int(Path(file).read_text()))
    return min(limits)


def _physical_ram() -> int:
    if sys.platform == "win32":
        import ctypes

        kib = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kib))
        return kib.value << 10
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
