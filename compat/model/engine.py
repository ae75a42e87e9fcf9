"""What the support table holds about Ollama's own code: how its engine fails, and which keys it repairs."""

from functools import cache
from typing import Literal, NotRequired, TypedDict

from ..util.knowledge import read_knowledge

LOOP_VARIABLES = "ijklpqrs"
"""The variables that count the turns of nested loops, outermost first."""

Stage = Literal["construct", "validate", "image", "forward", "request"]
Cause = Literal["error", "nil", "zero", "index", "shape", "panic", "doubt"]


@cache
def engine_list(name: str) -> tuple[str, ...]:
    """One of the hand-kept lists about the engine's back end, in data/ollama_engine.json."""
    return tuple(read_knowledge("ollama_engine.json")[name]["items"])


class EngineFailure(TypedDict):
    """One way to fail. Of those that apply to a file, the first is what happens. Its texts are formulas."""

    stage: Stage
    cause: Cause
    """An "error" is returned, and "doubt" marks source that was not understood. The others are crashes."""
    fault: str
    """The condition that is wrong with the file."""
    reached: NotRequired[str]
    """The condition under which the engine gets there."""
    loops: NotRequired[list[str]]
    """How often each loop around it runs."""
    prints: NotRequired[str]
    """A printf format, not a formula."""
    values: NotRequired[list[str]]
    """For the placeholders of `prints`."""


class EngineModel(TypedDict):
    """All the ways in which one of the engine's models fails."""

    keys: dict[str, str]
    """The type as which its formulas read each key that holds one value."""
    define: dict[str, str]
    """The formulas that others share, by name. Each takes its variables in alphabetical order."""
    turns: dict[str, list[str]]
    """For each outermost loop, the formulas in `i` that tell its turns apart. Most layers agree on all."""
    failures: list[EngineFailure]


class KeyRepair(TypedDict):
    """A key that Ollama sets if it is absent, or has one of the values in `replaces`."""

    key: str
    type: str
    value: str | int
    replaces: list[str | int]
    triggers: bool
    """Whether a fault in this key starts the repair. The other keys are only repaired along with it."""


class Repair(TypedDict):
    """Keys that Ollama repairs in a file that has all the `tokens` (texts by id), and one other mark."""

    tokens: dict[str, str]
    any_token: dict[str, str]
    any_in_template: list[str]
    keys: list[KeyRepair]
