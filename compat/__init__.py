"""Tell whether a GGUF model will load and behave on a runtime build, from its header alone."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api.check import check
    from .api.convertible import convertible
    from .api.diagnose import diagnose
    from .api.inspect import inspect
    from .api.sweep import sweep
    from .model import (
        Comparison,
        Device,
        Finding,
        InputError,
        Memory,
        Report,
        Result,
        Runtime,
        Summary,
        Token,
        Tokenizer,
        TypeShare,
    )

__version__ = "0.3.0"
__all__ = [
    "Comparison",
    "Device",
    "Finding",
    "InputError",
    "Memory",
    "Report",
    "Result",
    "Runtime",
    "Summary",
    "Token",
    "Tokenizer",
    "TypeShare",
    "check",
    "convertible",
    "diagnose",
    "inspect",
    "sweep",
]


def __getattr__(name: str) -> object:
    """Import an exported name on first use, since every command starts by importing this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Each function is in the `api` module of its name, and each class is in `model`.
    module = f".api.{name}" if name.islower() else ".model"
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
