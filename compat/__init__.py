"""Tell whether a GGUF model will load and behave on a runtime build, from its header alone."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .checking.check import check
    from .checking.inspect import inspect
    from .diagnosis.diagnose import diagnose
    from .errors import InputError
    from .header.facts import Summary, Token, Tokenizer, TypeShare
    from .memory.amounts import Device, Memory
    from .publishing.convertible import convertible
    from .results import Comparison, Finding, Report, Result
    from .sweeps.matrix import sweep
    from .table.capabilities import Runtime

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
_MODULES = {
    "check": "checking.check",
    "convertible": "publishing.convertible",
    "diagnose": "diagnosis.diagnose",
    "inspect": "checking.inspect",
    "sweep": "sweeps.matrix",
    "InputError": "errors",
    "Runtime": "table.capabilities",
    **dict.fromkeys(("Comparison", "Finding", "Report", "Result"), "results"),
    **dict.fromkeys(("Device", "Memory"), "memory.amounts"),
    **dict.fromkeys(("Summary", "Token", "Tokenizer", "TypeShare"), "header.facts"),
}


def __getattr__(name: str) -> object:
    """Import an exported name on first use, since every command starts by importing this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
