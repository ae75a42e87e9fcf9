"""Counts the memory of the entries that run together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from ..launch.command import Command
from ..launch.conditions import Company
from ..memory.amounts import Machine
from ..memory.cards import Cards
from ..results import Finding, Result
from ..util.formatting import format_list, format_size

_RAM = "RAM"


class Use(NamedTuple):
    """The memory that an entry takes if it is alone."""

    name: str
    model: str
    sizes: Mapping[str, int]
    """The bytes in each memory: RAM, or a card by its name."""
    mapped: int
    """How much of the RAM is mapped from the model's file, and so is shared and can be paged out."""

    @classmethod
    def of(cls, result: Result, cards: Cards) -> "Use | None":
        """That of a launch which sees these cards. None if it does not load, or has no estimate."""
        if not result.memory or result.verdict == "fails":
            return None
        *gpus, cpu = result.memory.devices
        sizes = {name: gpu.total for name, gpu in zip(cards.names, gpus, strict=False) if gpu.total}
        sizes[_RAM] = result.memory.part("total") if result.memory.unified else cpu.total
        return cls(name=result.entry or "", model=result.model.ref, sizes=sizes, mapped=cpu.mapped)


class Share(NamedTuple):
    """What the company of an entry does to its launch."""

    machine: Machine
    """The machine to check it on."""
    finding: Finding | None = None
    """Says that they do not all fit."""
    only_if_short: bool = False
    """Whether they nearly fit, so that the finding applies only if the launch is short."""

    def findings(self, result: Result) -> list[Finding]:
        """Those to add to the launch's result on `machine`."""
        is_short = any(finding.code == "out-of-memory" for finding in result.findings)
        return [self.finding] if self.finding and (is_short or not self.only_if_short) else []


class Neighbours:
    """Finds what is loaded beside an entry. Entries are known by the order in which they were added."""

    def __init__(self) -> None:
        self._entries: list[Command] = []
        self._members: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
        """For each member of a file, the entries that it starts, and that file's depth among theirs."""

    def add(self, entry: Command) -> None:
        """Add the next entry."""
        for depth, conditions in enumerate(entry.conditions):
            self._members[conditions.member].append((len(self._entries), depth))
        self._entries.append(entry)

    def share(self, place: int, cards: Cards, use_of: Callable[[int], Use | None]) -> Share:
        """Judge an entry with the heaviest company that it may have.

        Which of them is loaded last is not known. The largest is checked on what the others leave, so that
        its fix makes them all fit. The others are checked alone, and get a warning.
        """
        alone = Share(machine=cards.machine)
        if not cards.machine.is_known or not self._heaviest(place, lambda other: 1):
            return alone
        own = use_of(place)
        if not own:
            return alone
        scarce = own.sizes.keys() - {_RAM} or {_RAM}

        @cache
        def weight(other: int) -> int:
            use = use_of(other)
            return sum(use.sizes.get(memory, 0) for memory in scarce) if use else 0

        company = sorted(self._heaviest(place, weight))
        others = [use for use in map(use_of, company) if use]
        capacities = dict(zip(cards.names, cards.machine.vram, strict=True)) | {_RAM: cards.machine.ram or 0}
        needs = _needs([own, *others])
        shared = [memory for memory in own.sizes if capacities[memory] and needs[memory] > own.sizes[memory]]
        if not shared:
            return alone
        fullest = max(shared, key=lambda memory: needs[memory] / capacities[memory])
        finding = _crowded([own, *others], fullest, needs[fullest], capacities[fullest])
        is_over = needs[fullest] > capacities[fullest]
        if all((weight(other), other) < (weight(place), place) for other in company):
            return Share(machine=_left_by(others, cards), finding=finding, only_if_short=not is_over)
        return alone._replace(finding=finding if is_over else None)

    def _heaviest(self, place: int, weight: Callable[[int], int]) -> frozenset[int]:
        def total(places: Iterable[int]) -> int:
            return sum(weight(other) for other in places if other != place)

        def beside(entry: int, first_depth: int) -> frozenset[int]:
            return frozenset().union(
                *(
                    of_part(conditions.company, *conditions.member)
                    for conditions in self._entries[entry].conditions[first_depth:]
                    if conditions.company and conditions.member
                )
            )

        @cache
        def of_part(part: Company | str, file: object, asker: str) -> frozenset[int]:
            if isinstance(part, Company):
                sets = [of_part(inner, file, asker) for inner in part.parts]
                if not part.take_turns:
                    return frozenset().union(*sets)
            else:  # A member may start several entries, as a service with llama-swap does.
                started = self._members.get((file, part), ()) if part != asker else ()
                sets = [beside(entry, depth + 1) | {entry} for entry, depth in started]
            return max(sets, key=total, default=frozenset())

        return beside(place, 0) - {place}


def _needs(uses: Collection[Use]) -> Counter[str]:
    """Add up the bytes in each memory. Launches of one file share the pages that they map."""
    needs: Counter[str] = Counter()
    mapped: Counter[str] = Counter()
    for use in uses:
        needs.update(use.sizes)
        needs[_RAM] -= min(mapped[use.model], use.mapped)
        mapped[use.model] = max(mapped[use.model], use.mapped)
    return needs


def _left_by(others: Collection[Use], cards: Cards) -> Machine:
    """The machine without what others hold. Their mapped weights give way, at the price of paging."""
    taken = _needs(others)
    held = sum(use.sizes[_RAM] - use.mapped for use in others)
    machine = cards.machine
    return machine._replace(
        vram=tuple(max(size - taken[name], 1) for name, size in zip(cards.names, machine.vram, strict=True)),
        ram=machine.ram and max(machine.ram - held, 1),
        unified=machine.unified and max(machine.unified - held, 1),
    )


def _crowded(uses: Iterable[Use], memory: str, need: int, capacity: int) -> Finding:
    names = sorted(use.name for use in uses if memory in use.sizes)
    place = "the RAM" if memory == _RAM else f"GPU {memory}"
    return Finding(
        code="runs-together",
        effect="warns",
        message=f"{format_list(names, shown=8)} run together, and need {format_size(need)} of {place}, "
        f"which has {format_size(capacity)}. The one that is loaded last is short of memory.",
        subjects=tuple(names),
        fix="Let them take turns, put them on different cards, or make one of them smaller.",
        blame="launch",
        of_loading=False,
    )
