"""Weights, caches and states, each on the device where llama.cpp puts its layer."""

import re
from bisect import bisect_right
from collections import Counter
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..model import Capabilities, Facts, Launch
from ..model.memory import PARTS, Anatomy, Device, Layer, Machine, Memory
from .compute import compute_bytes
from .settings import Settings, cache_bytes

CPU = -1
_BLOCK = re.compile(r"(?:\w+\.)?blk\.(\d{1,9})\.")
_INPUT = re.compile(r"(?:per_layer_)?token_embd\.|position_embd\.|token_types\.")
Usage = dict[int, Counter[str]]


class Part(NamedTuple):
    facts: Facts
    anatomy: Anatomy


class Estimator:
    """One model on one build and machine, for any flags."""

    def __init__(
        self, model: Part, draft: Part | None, projector: Facts | None, build: Capabilities, machine: Machine
    ) -> None:
        self.model = model
        self._draft = draft
        self._projector = projector
        self.build = build
        self.machine = machine

    @cached_property
    def places(self) -> int:
        """The layers, and the output as one more."""
        return len(self.model.anatomy.layers) + 1

    def settings(self, launch: Launch) -> Settings:
        return Settings.of(launch, self.build, self.model.facts.summary.context_length or 1)

    def memory(self, launch: Launch) -> Memory:
        settings = self.settings(launch)
        usage: Usage = {device: Counter() for device in (*range(len(self.machine.vram)), CPU)}
        homes = self._add(usage, self.model, launch, settings, "kv", (launch.cache_k, launch.cache_v))
        draft_types = launch.draft_cache_k, launch.draft_cache_v
        if self._draft:
            self._add(usage, self._draft, Launch(mmap=launch.mmap), settings, "draft_kv", draft_types)
        elif launch.drafts_with_mtp and (block := self.model.anatomy.mtp):
            home = homes[-2]
            usage[home if launch.kv_offload else CPU]["draft_kv"] += sum(
                self._kv(layer, settings.cells, settings, draft_types) for layer in block
            )
            # Its graph is one layer deep, with an unquantised cache.
            usage[home]["compute"] += self._compute(self.model, settings, Launch(), home, has_output=False)
        if self._projector:
            offloaded = self.machine.vram and launch.mmproj_offload
            usage[0 if offloaded else CPU]["weights"] += sum(_sizes(self._projector).values())
        pageable = launch.mmap and not launch.mlock
        devices = (
            Device(
                "CPU" if device == CPU else f"GPU{device}",
                self.machine.ram if device == CPU else self.machine.vram[device],
                **{part: used[part] for part in PARTS},
                mapped=used["weights"] if device == CPU and pageable else 0,
            )
            for device, used in usage.items()
        )
        return Memory(
            tuple(devices),
            settings.cells * settings.streams,
            settings.slots,
            sum(home != CPU for home in homes),
        )

    def _homes(self, layers: int, launch: Launch) -> list[int]:
        """The device of each layer, and last that of the output."""
        gpus, default = len(self.machine.vram), self.build.get("default", "n_gpu_layers")
        wanted = (
            launch.gpu_layers
            if launch.gpu_layers is not None
            else layers + 1
            if default == -1
            else default or 0
        )
        offloaded = min(wanted, layers + 1) if gpus else 0
        first = max(layers + self.build.has("behaviour", "output-offloaded-first") - wanted, 0)
        shares = [*launch.tensor_split, *[0] * gpus][:gpus]
        if launch.split_mode == "none":
            shares = [device == min(launch.main_gpu, gpus - 1) for device in range(gpus)]
        ends = list(accumulate(map(Fraction, shares if any(shares) else self.machine.vram)))
        return [
            bisect_right(ends, ends[-1] * Fraction(place - first, offloaded))
            if 0 <= place - first < offloaded
            else CPU
            for place in range(layers + 1)
        ]

    def _add(
        self, usage: Usage, part: Part, launch: Launch, settings: Settings, cache: str, types: tuple[str, str]
    ) -> list[int]:
        facts, anatomy = part
        homes = self._homes(len(anatomy.layers), launch)
        for (place, forced), size in self._weights(part, launch.placements).items():
            home = CPU if place is None else homes[place]
            usage[home if forced is None or forced not in usage else forced]["weights"] += size
        if "output.weight" not in facts.tensors and homes[-1] != CPU:  # a tied output is a second copy there
            usage[homes[-1]]["weights"] += _sizes(facts).get("token_embd.weight", 0)
        window = settings.window_cells(anatomy.window, launch, self.build)
        # Some builds give each slot of a hybrid model the whole context.
        undivided = any(layer.state for layer in anatomy.layers) and self.build.has(
            "behaviour", "hybrid-cache-undivided"
        )
        cells = settings.cells * settings.streams if undivided else settings.cells
        copies = settings.slots * (1 + settings.draft_depth * anatomy.rolls_back)
        for layer, home in zip(anatomy.layers, homes, strict=False):
            used = usage[home if launch.kv_offload else CPU]
            used[cache] += self._kv(layer, window if layer.windowed else cells, settings, types)
            used["recurrent"] += 4 * layer.state * copies
        for device in {*homes, CPU}:
            idle = device == CPU and CPU not in homes
            usage[device]["compute"] += self._compute(
                part, settings, launch, None if idle else device, device == homes[-1]
            )
        return homes

    def _compute(
        self, part: Part, settings: Settings, launch: Launch, device: int | None, has_output: bool
    ) -> int:
        where = "host" if device is None else "CPU" if device == CPU else "GPU"
        return compute_bytes(*part, settings, launch, self.build, where, has_output)

    @staticmethod
    def _kv(layer: Layer, cells: int, settings: Settings, types: tuple[str, str]) -> int:
        return (cache_bytes(layer.k, types[0]) + cache_bytes(layer.v, types[1])) * cells * settings.streams

    @staticmethod
    def _weights(
        part: Part, placements: tuple[tuple[str, str], ...]
    ) -> Counter[tuple[int | None, int | None]]:
        """Bytes by (place, the device that a flag forces). The input's place is None: it stays on the CPU."""
        facts, anatomy = part

        def work() -> Counter[tuple[int | None, int | None]]:
            sizes: Counter[tuple[int | None, int | None]] = Counter()
            for name, size in _sizes(facts).items():
                if name not in anatomy.idle_tensors:
                    block, last = _BLOCK.match(name), len(anatomy.layers)
                    place = min(int(block[1]), last) if block else None if _INPUT.match(name) else last
                    target = next(
                        (device for pattern, device in placements if re.search(pattern, name)), None
                    )
                    number = target and re.fullmatch(r"\D+(\d+)", target)
                    sizes[place, None if target is None else int(number[1]) if number else CPU] += size
            return sizes

        return facts.once(("weights", placements, anatomy.idle_tensors), work)


def _sizes(facts: Facts) -> dict[str, int]:
    return facts.once(
        "tensor sizes",
        lambda: {
            n: facts.types[t.type].bytes_of(t) for n, t in facts.tensors.items() if t.type in facts.types
        },
    )
