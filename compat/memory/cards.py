"""Which of a machine's GPUs a program sees, given variables such as CUDA_VISIBLE_DEVICES."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..launch.containers import CARDS_VARIABLE
from .amounts import Machine

# For each back end, the variables in the order in which they apply. Each counts among the cards that those
# before it have left. Of the variables in one tuple, only the first that is set applies.
_VARIABLES = {
    "cuda": (("CUDA_VISIBLE_DEVICES",),),
    "rocm": (
        ("ROCR_VISIBLE_DEVICES",),
        ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    "vulkan": (("GGML_VK_VISIBLE_DEVICES",),),
    "sycl": (("ZE_AFFINITY_MASK",), ("ONEAPI_DEVICE_SELECTOR",)),
}
_HIDES_ALL = r"-\d+|none|void|NoDevFiles"
_ONEAPI_CARDS = r"\w+:(?P<cards>\d+(?:,\d+)*)"


class Cards(NamedTuple):
    """The GPUs that a program sees, in its own order."""

    names: tuple[str, ...]
    """Each card's number on the machine, or its UUID."""
    machine: Machine
    """The machine with only these."""
    absent: str | None = None
    """A variable, with its value, that names a card which the machine does not have."""


def visible_cards(
    machine: Machine,
    environment: Mapping[str, str],
    *,
    backend: str | None,
    in_container: bool,
    measured_in: Mapping[str, str] | None,
) -> Cards:
    """Narrow a machine's GPUs. `measured_in` is the environment in which they were measured, if they were.

    Without a back end, the variables that are set tell which one is meant.
    """
    places = {str(place): place for place in range(len(machine.vram))}
    if not places or machine.unified:
        return Cards(names=tuple(places), machine=machine)
    backend = backend or machine.backend
    is_whole = measured_in is not None
    for _, names in _selections(measured_in or {}, backend, in_container=False)[:1]:
        if len(names) >= len(places):  # The measurement has left out the other cards already.
            places = dict(zip(names, places.values(), strict=False))
            is_whole = False
    selections = _selections(environment, backend, in_container=in_container)
    for _, names in selections[:1]:
        if not is_whole and len(names) == len(places) and not places.keys() >= set(names):
            places = dict(zip(names, places.values(), strict=True))  # The sizes are those of its own cards.

    seen = list(places)
    numbered = {name: name for name in seen}
    absent = None
    for setting, names in selections:
        seen = []
        for name in names:
            if name.isdecimal() and name not in numbered:
                absent = setting
                break
            seen.append(numbered.get(name, name))
        numbered = {str(number): name for number, name in enumerate(seen)}
    # A UUID does not tell which size is the card's.
    sizes = tuple(machine.vram[places[name]] if name in places else min(machine.vram) for name in seen)
    return Cards(names=tuple(seen), machine=machine._replace(vram=sizes), absent=absent)


def _selections(
    environment: Mapping[str, str], backend: str | None, *, in_container: bool
) -> list[tuple[str, list[str]]]:
    """Each variable that narrows the cards, as NAME=VALUE, with the cards that it names."""
    candidates = [_VARIABLES.get(backend, ())] if backend else _VARIABLES.values()
    set_ones = [
        [next(filter(environment.__contains__, step)) for step in steps if environment.keys() & step]
        for steps in candidates
    ]
    variables = max(set_ones, key=len)
    if in_container and CARDS_VARIABLE in environment:
        variables.insert(0, CARDS_VARIABLE)
    named = [(variable, _cards_in(variable, environment[variable])) for variable in variables]
    return [(f"{variable}={environment[variable]}", cards) for variable, cards in named if cards is not None]


def _cards_in(variable: str, value: str) -> list[str] | None:
    """The cards that a value names. None if it leaves them all."""
    if variable == "ONEAPI_DEVICE_SELECTOR":
        filters = [re.fullmatch(_ONEAPI_CARDS, part) for part in value.split(";")]
        if not all(filters):  # such as level_zero:gpu
            return None
        value = ",".join(match["cards"] for match in filters if match)
    if value == "all":
        return None
    cards = []
    for name in dict.fromkeys(re.findall(r"[^\s,]+", value)):
        if re.fullmatch(_HIDES_ALL, name):
            break
        cards.append(name)
    return sorted(cards) if variable == CARDS_VARIABLE else cards  # A container has them in the bus's order.
