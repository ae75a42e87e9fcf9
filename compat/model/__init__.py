"""The types that every other part shares. Imports nothing from the rest of the package."""

from .capabilities import BuildRange, Capabilities, Runtime, Timeline
from .chat import Rendering
from .errors import InputError
from .facts import Facts, Summary, TensorType, Token, Tokenizer, TypeShare
from .header import Header, Shard, Stream, Tensor, Value
from .launch import Launch
from .memory import Device, Memory
from .results import Comparison, Effect, Finding, Report, Result
from .strings import Strings
from .support import Support
from .target import Target, Trial

__all__ = [
    "BuildRange",
    "Capabilities",
    "Comparison",
    "Device",
    "Effect",
    "Facts",
    "Finding",
    "Header",
    "InputError",
    "Launch",
    "Memory",
    "Rendering",
    "Report",
    "Result",
    "Runtime",
    "Shard",
    "Stream",
    "Strings",
    "Summary",
    "Support",
    "Target",
    "Tensor",
    "TensorType",
    "Timeline",
    "Token",
    "Tokenizer",
    "Trial",
    "TypeShare",
    "Value",
]
