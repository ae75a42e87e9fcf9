"""The back ends: the parts of ggml that compute on one kind of device."""

from functools import cache
from typing import Any, NamedTuple

from ..errors import InputError
from ..util.files import read_knowledge

CPU = "cpu"
BACKEND_TITLES = {
    CPU: "CPU",
    "cuda": "CUDA",
    "rocm": "ROCm",
    "metal": "Metal",
    "vulkan": "Vulkan",
    "sycl": "SYCL",
}
"""Each back end's name as --backend takes it, and as its makers write it."""

_OTHER_NAMES = {"hip": "rocm", "mtl": "metal"}

_GIB = 1 << 30


class Gpus(NamedTuple):
    """The free and the total bytes of each GPU, and the back end that uses them if that is known."""

    free: tuple[int, ...] = ()
    total: tuple[int, ...] = ()
    backend: str | None = None


def backend_named(text: str) -> str | None:
    """The back end that a word names, in any letter case. None if it names none."""
    name = text.strip().lower()
    name = _OTHER_NAMES.get(name, name)
    if name in BACKEND_TITLES:
        return name
    return None


def backend_of_device(device: str) -> str | None:
    """The back end to which a device such as CUDA0 or MTL0 belongs. None for any other, such as RPC0."""
    return backend_named(device.rstrip("0123456789"))


def parse_backend(text: str | None) -> str | None:
    """Read the value of --backend, if one was given. Raises InputError unless it names a back end."""
    if text is None:
        return None
    backend = backend_named(str(text))
    if backend is None:
        fix = f"Give one of {', '.join(BACKEND_TITLES)}."
        raise InputError("bad-backend", f"There is no back end {text!r}.", fix)
    return backend


def metal_share(memory: int, macos: int | None = None) -> int:
    """Return the bytes that Metal may use by default, on a release of macOS or else on a recent one."""
    *_, release = (known for known in _macos_releases() if not macos or macos >= known["from_macos"])
    fractions = [share["fraction"] for share in release["shares"] if memory >= share["least_gib"] * _GIB]
    return int(memory * max(fractions))


@cache
def _macos_releases() -> Any:
    return read_knowledge("metal_shares.json")
