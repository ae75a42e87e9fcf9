"""The memory that a launch may use: as the user writes it, or measured on this machine.

G, GB and GiB all mean 2^30 bytes, as they do on a memory module's box.
"""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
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
    if vram == AUTO:
        from ..probe.devices import is_apple_silicon, measure_gpus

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
