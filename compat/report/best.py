"""The best of several quants for a machine: which it is and why, its runner-up, and how to start it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..header.facts import Summary
from ..launch.command import model_args
from ..results import Result, Start
from ..util.formatting import command_line, format_size, plural
from ..util.secrets import FILL_IN_SECRETS, MASK
from .causes import file_name, shown_size

_GOOD_BITS = 4
_FEWEST_BITS_OF_DENSE = 3
_MOST_BITS = 8
_USUAL_QUANT = "Q4_K_M"
_UNQUANTISED = ("F16", "BF16", "F32")


class _Tier(IntEnum):
    """What a file gives up on a machine, from the least to the most."""

    WHOLE = 0
    """It has 4 bits or more, and is all on the GPU, or in RAM if there is no GPU."""
    EXPERTS_IN_RAM = 1
    THREE_BITS = 2
    """It is a dense model, and all on the GPU."""
    LAYERS_IN_RAM = 3
    FEW_BITS = 4


class Option(NamedTuple):
    """One file on one runtime, as it would be started."""

    result: Result
    start: Start

    @property
    def command(self) -> list[str] | None:
        """The words that start it. None if the runtime has no command for this file."""
        arguments = _model_words(self.result)
        if not self.start.program or not arguments:
            return None
        return [*self.start.program, *arguments, *self.start.flags]


class Choice(NamedTuple):
    """The best file, and a runner-up: if possible, one that has more bits or is faster."""

    options: list[Option]
    """The best file on each runtime."""
    runner_up: Option | None

    @property
    def model(self) -> Summary:
        """The best file."""
        return self.options[0].result.model


class Line(NamedTuple):
    """One line of the answer."""

    label: str
    text: str
    is_code: bool = False


def choose(results: Sequence[Result]) -> Choice | None:
    """Pick the best of the files that run on every runtime. None if there is none, or no machine."""
    judged = [result for result in results if not result.is_set_aside]
    runtimes: defaultdict[str, set[str]] = defaultdict(set)
    for result in judged:
        runtimes[result.model.ref].add(result.runtime_name)
    files: defaultdict[str, dict[str, Option]] = defaultdict(dict)
    for option in _options(judged):
        options = files[option.result.model.ref]
        runtime = option.result.runtime_name
        options[runtime] = min(options.get(runtime, option), option, key=_rank)
    candidates = [list(options.values()) for ref, options in files.items() if options.keys() == runtimes[ref]]
    if not candidates:
        return None
    best, *others = sorted(candidates, key=lambda options: _rank(_worst(options)))
    return Choice(options=best, runner_up=_runner_up(_worst(best), list(map(_worst, others))))


def as_json(results: Sequence[Result]) -> dict[str, object]:
    """Return the fields `best`, `best_command` and `best_settings`."""
    choice = choose(results)
    if choice is None:
        return {"best": None, "best_command": None, "best_settings": []}
    option = next((option for option in choice.options if option.command), choice.options[0])
    return {"best": choice.model.ref, "best_command": option.command, "best_settings": option.start.settings}


def describe(choice: Choice | None) -> list[Line]:
    """Say which file is best and why, what the runner-up costs, and how to start the best."""
    if choice is None:
        return [Line("best that fits", "none")]
    best = _worst(choice.options)
    runtimes = ", ".join(option.result.runtime_name for option in choice.options)
    where = f"on {runtimes}, with a context of {best.start.memory.context:,}"
    lines = [
        Line("best that fits", f"{file_name(choice.model)} ({shown_size(choice.model)}), {where}"),
        Line("why", _reason(best) + (f" (On {best.result.runtime_name}.)" if choice.options[1:] else "")),
    ]
    if choice.runner_up:
        lines.append(Line("runner-up", _trade_off(choice.runner_up, best)))
    return lines + how_to_start(choice.options)


def how_to_start(options: Iterable[Option]) -> list[Line]:
    """Give each command, and the settings that go elsewhere. Name the runtimes if they differ."""
    runtimes: defaultdict[tuple[Line, ...], list[str]] = defaultdict(list)
    for option in options:
        runtimes[tuple(_start_lines(option))].append(option.result.runtime_name)
    lines = []
    for steps, names in runtimes.items():
        if steps and len(runtimes) > 1:
            lines.append(Line("on", ", ".join(names)))
        lines += steps
    if any(MASK in line.text for line in lines):
        lines.append(Line("note", FILL_IN_SECRETS))
    return lines


def _start_lines(option: Option) -> Iterable[Line]:
    for setting in option.start.settings:
        yield Line("set", setting, is_code=True)
    if option.command:
        yield Line("start it with", command_line(option.command), is_code=True)
    elif option.start.flags:
        yield Line("flags", command_line(option.start.flags), is_code=True)


def _model_words(result: Result) -> list[str] | None:
    model = result.model
    if result.runtime.name != "ollama":
        return model_args(model, repo_flag="--hf-repo")  # Older builds lack -hf.
    if model.ref.startswith("ollama:"):
        return [model.ref.removeprefix("ollama:")]
    if model.ref.startswith(f"hf:{model.repo}/") and len(model.files) == 1:
        return [f"hf.co/{model.repo}:{file_name(model)}"]
    return None


def _options(results: Sequence[Result]) -> list[Option]:
    """The cells of a plan or a launch file have no `start`, and count as they are."""
    if any(result.start for result in results):
        starts = [(result, result.start) for result in results]
    else:
        starts = [
            (result, Start(memory=result.memory, is_last_resort=result.verdict != "ok" and not result.fits))
            for result in results
            if result.memory and result.memory.fits and result.loads
        ]
    return [
        Option(result, start) for result, start in starts if start and start.memory.fits not in (None, "no")
    ]


def nominal_bits(model: Summary) -> int:
    """Return the bits that a quant is named for: the most that two thirds of its weights have at least.

    The name of a file may be wrong, and the average misleads: Q3_K_L has as many bits as IQ4_XS.
    """
    weights: defaultdict[int, float] = defaultdict(float)
    for name, share in model.tensor_types.items():
        digits = re.search(r"[1-9]\d*", name)
        if digits and share.bytes:
            weights[int(digits[0])] += share.bytes / int(digits[0])
    with_fewer = 0.0
    for bits in sorted(weights):
        with_fewer += weights[bits]
        if with_fewer > sum(weights.values()) / 3:
            return bits
    return _MOST_BITS


def _is_whole(option: Option) -> bool:
    return option.start.memory.fits != "partly"


def _tier(option: Option, bits: int) -> _Tier:
    memory = option.start.memory
    if bits < _GOOD_BITS:
        is_dense = not option.result.model.expert_count
        if is_dense and bits >= _FEWEST_BITS_OF_DENSE and memory.fits == "gpu":
            return _Tier.THREE_BITS
        return _Tier.FEW_BITS
    if _is_whole(option):
        return _Tier.WHOLE
    if memory.cpu_expert_layers and memory.gpu_layers == memory.layers:
        return _Tier.EXPERTS_IN_RAM
    return _Tier.LAYERS_IN_RAM


def _rank(option: Option) -> tuple[int, ...]:
    """Order options, the best first."""
    model = option.result.model
    size = model.size_bytes or 0
    bits = nominal_bits(model)
    tier = _tier(option, bits)
    if tier in (_Tier.EXPERTS_IN_RAM, _Tier.LAYERS_IN_RAM):  # Each further byte slows it down.
        precision = (bits, model.quant != _USUAL_QUANT, size)
    else:
        precision = (-bits * model.parameters, False, size if bits >= _MOST_BITS else -size)
    is_above_q8 = (bits > _MOST_BITS, model.quant in _UNQUANTISED)
    return (*is_above_q8, option.start.is_last_resort, tier, *precision)


def _worst(options: Iterable[Option]) -> Option:
    """A file counts as it fares on the runtime that suits it least."""
    return max(options, key=_rank)


def _runner_up(best: Option, others: Sequence[Option]) -> Option | None:
    """The first of the others that has more bits or is faster, or else just the first."""
    bits = nominal_bits(best.result.model)
    worthwhile = [other for other in others if nominal_bits(other.result.model) <= _MOST_BITS]
    for other in worthwhile:
        has_more_bits = nominal_bits(other.result.model) > bits
        if has_more_bits or (_is_whole(other) and not _is_whole(best)):
            return other
    return next(iter(worthwhile), None)


def _placement(start: Start) -> str:
    memory = start.memory
    if memory.fits != "partly":
        return "all on the GPU" if memory.fits == "gpu" else "in RAM"
    if memory.gpu_layers < memory.layers:
        return f"with {memory.layers - memory.gpu_layers} of {memory.layers} layers in RAM"
    if memory.cpu_expert_layers:
        return f"with the experts of {plural(memory.cpu_expert_layers, 'layer')} in RAM"
    return "with some weights in RAM"


def _reason(best: Option) -> str:
    bits = nominal_bits(best.result.model)
    runs = f"runs {_placement(best.start)}"
    if best.start.has_smaller_cache:
        runs += ", given a q8_0 cache"
    if best.start.is_last_resort:
        return f"No file fits with room to spare and a longer context. This one {runs}."
    if bits > _MOST_BITS:
        return f"No smaller quant of it was found to fit. It {runs}."
    tier = _tier(best, bits)
    if tier is _Tier.WHOLE and bits == _MOST_BITS:
        return f"It {runs}. More than 8 bits would gain nothing that you could notice."
    reasons = {
        _Tier.WHOLE: f"It is the largest that {runs}.",
        _Tier.THREE_BITS: f"No file of 4 bits or more fits the GPU. This is the largest that {runs}.",
        _Tier.FEW_BITS: f"No file of 4 bits or more fits at this context. The largest that does {runs}.",
    }
    return reasons.get(tier, f"It {runs}. More bits would be slower, and fewer than 4 cost too much quality.")


def _trade_off(other: Option, best: Option) -> str:
    """Say what a file gains over the best, and what it gives up."""
    model = other.result.model
    bits = nominal_bits(model)
    saved = (best.result.model.size_bytes or 0) - (model.size_bytes or 0)
    runs = f"runs {_placement(other.start)}"
    if other.start.memory.context < best.start.memory.context:
        runs += f", with a context of {other.start.memory.context:,}"
    if saved > 0:
        return f"{file_name(model)} saves {format_size(saved)} and {runs}, but is less precise ({bits} bits)."
    return f"{file_name(model)} has {bits} bits, but takes {format_size(-saved)} more and {runs}."
