"""Divides a llama-bench command into one command for each cell, and joins what those print."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ..launch import llama
from ..launch.command import Command, ModelArgument
from ..launch.flag_uses import FLAGS, FlagSet, read_uses

_AXES = {name: spec for spec in FLAGS if spec.bench_name for name in (spec.name, spec.bench_name)}
_NAMING_MODELS = [name for name, source in llama.SOURCES.items() if source != "token"]
_LISTS = FlagSet.taking_any_word([*_AXES, *_NAMING_MODELS])


class BenchCell(NamedTuple):
    """One model and launch of a llama-bench command."""

    model: ModelArgument
    launch: int
    """Its place among the command's launches."""
    values: Mapping[str, object]
    """Its value from each list, by the short flag. The model is under -m."""
    words: tuple[str, ...]
    """The arguments that run it alone."""


def cells_of(call: Command) -> list[BenchCell]:
    """List a command's cells. Lists that have no bearing on the verdict, such as that of -t, stay whole."""
    lists: dict[str, list[str]] = {}
    others: list[str] = []
    for use in read_uses(call.bench_words, _LISTS):
        if use.flag is None:
            others += use.words
        elif use.name in _AXES:
            lists.setdefault(_AXES[use.name].bench_name or "", []).extend(use.argument.split(","))
    places = {launch: place for place, launch in enumerate(call.launches)}
    cells = []
    for chosen in product(*(llama.bench_values(_AXES[flag], values) for flag, values in lists.items())):
        values = dict(zip(lists, chosen, strict=True))
        words = [*(word for pair in values.items() for word in pair), *others]
        (launch,) = llama.read_bench(call, words).launches
        if launch not in places:  # a flag lacks its value, and took the next flag for it
            return []
        cells += [
            BenchCell(
                model=model,
                launch=places[launch],
                values={"-m": model, **values},
                words=(*_naming(model), *words),
            )
            for model in call.models
        ]
    return sorted(cells, key=lambda cell: call.models.index(cell.model))


def _naming(model: ModelArgument) -> Sequence[str]:
    if not model.repo:
        return ["-m", model.path or ""]
    words = ["-hf", f"{model.repo}:{model.tag}" if model.tag else model.repo]
    return [*words, "-hff", model.path] if model.path else words


class JoinedOutput:
    """Makes one document of what several runs print: one array of JSON, or CSV with one heading."""

    def __init__(self) -> None:
        self._has_begun = False
        self._is_array = False

    def add(self, output: str) -> str:
        """Return what to print of one run's output."""
        if output.startswith("["):
            self._is_array = True
            objects = output[1 : output.rfind("}") + 1]
            output = objects and ("," if self._has_begun else "[") + objects
        elif output.startswith("build_commit,") and self._has_begun:
            _, _, output = output.partition("\n")
        elif output.startswith("|") and self._has_begun:
            output = f"\n{output}"
        self._has_begun |= bool(output)
        return output

    def end(self) -> str:
        """Return what to print last."""
        if not self._is_array:
            return ""
        return "\n]\n" if self._has_begun else "[]\n"
