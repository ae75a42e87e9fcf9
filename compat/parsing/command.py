"""Finds the runtime in a command line, and hands its arguments to the reader for that program."""

import re
from collections.abc import Callable, Mapping, Sequence

from ..model.invocation import Invocation
from . import bench, koboldcpp, llama

_KINDS = {
    r"koboldcpp.*": "koboldcpp",
    r"llama-bench.*": "bench",
    r"llama-server.*|server": "server",
    r"llama-cli.*": "cli",
    r"llama-mtmd-cli.*": "multimodal",
    r"llama-(?:completion|perplexity|embedding|batched-bench|imatrix|speculative).*|main": "tool",
}
# These run what follows on the same files. A container does not: its paths mean nothing here.
_WRAPPERS = r"env|nice|ionice|chrt|taskset|numactl|time|timeout|nohup|stdbuf|caffeinate|python[\d.]*|py"
_NO_LOAD = ("-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash", "--cache-list")


def _name(word: str) -> str:
    return re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")


def _kind(word: str) -> str | None:
    return next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, _name(word))), None)


def loads_nothing(command: Sequence[str]) -> bool:
    return any(word in _NO_LOAD for word in command[1:])


def invocation(
    command: Sequence[str], environment: Mapping[str, str], read: Callable[[str], str]
) -> Invocation:
    """`read` gives the text of a settings file that the command names."""
    wrapped = re.fullmatch(_WRAPPERS, _name(command[0]))
    start = (
        next((at for at, word in enumerate(command) if "=" not in word and _kind(word)), 0) if wrapped else 0
    )
    assigned = dict(word.split("=", 1) for word in command[:start] if re.match(r"\w+=", word))
    program, words, kind = command[start], command[start + 1 :], _kind(command[start]) or "unknown"
    found = Invocation(program, kind, (), ((),), {**environment, **assigned})
    if kind == "koboldcpp":
        return koboldcpp.read(found, words, read)
    return bench.read(found, words) if kind == "bench" else llama.read(found, words)
