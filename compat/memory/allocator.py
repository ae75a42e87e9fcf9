"""The buffers that ggml reserves for a graph, one on each device.

Mirrors `ggml_backend_sched_split_graph`, which copies a tensor to each device that reads it, and
`ggml_gallocr_alloc_graph_impl`, which gives a tensor's memory to later ones once it has been read.

When a tensor gets and gives up its memory does not depend on the context's length. So a graph is turned into
a plan once. Carrying that out gives a buffer's size for all lengths at which each tensor goes into the same
gap, and a plan has only a few such ranges of lengths.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from math import inf
from typing import NamedTuple

from .placement import CPU

_PIPELINE_COPIES = 4  # GGML_SCHED_MAX_COPIES


class Per(IntEnum):
    """What a tensor's size is given for."""

    GRAPH = 0
    """The size is that of the whole tensor."""
    CELL = 1
    WINDOW_CELL = 2
    """It is for each cell of a full-attention layer's cache, or of a sliding-window layer's."""


class Node:
    """A tensor of a graph."""

    def __init__(
        self,
        size: int,
        device: int,
        sources: Sequence["Node"] = (),
        in_place: bool = False,
        per: Per = Per.GRAPH,
    ) -> None:
        self.size = size
        self.per = per
        self.device = device
        self.sources = sources
        self.in_place = in_place
        """Whether it may overwrite its first source."""
        self.readers = 0
        """How many nodes have yet to read it."""
        self.allocation: int | None = None
        """The number of the step that gave it memory on its device. None while it has none there."""


class _Step(NamedTuple):
    """A request to a device's buffer: for memory of some size, or to free what an earlier step got."""

    size: int = 0
    per: Per = Per.GRAPH
    frees: int | None = None


_Bytes = tuple[int, int]
"""A size or an offset: a fixed number of bytes, and a number for each cell."""

_NOTHING: _Bytes = (0, 0)


class _Layout:
    """Carries out one buffer's steps for some number of cells. Mirrors `ggml_dyn_tallocr`.

    Its size holds for all numbers from `fewest` to `most`, since each comparison has the same answer there.
    A sliding window has `window_cells`, or if that is None as many cells as the other caches.
    """

    def __init__(self, steps: Sequence[_Step], cells: int, window_cells: int | None) -> None:
        self.fewest = 0
        self.most = inf
        self._size = _NOTHING
        self._cells = cells
        self._used: list[tuple[_Bytes, _Bytes]] = []  # the start and end of each tensor, in order
        self._allocations: dict[int, tuple[_Bytes, _Bytes]] = {}
        for number, (size, per, frees) in enumerate(steps):
            if frees is not None:
                if frees in self._allocations:  # A request for nothing got nothing.
                    self._used.remove(self._allocations[frees])
            elif per is Per.GRAPH:
                self._allocate(number, (size, 0))
            elif per is Per.WINDOW_CELL and window_cells is not None:
                self._allocate(number, (size * window_cells, 0))
            else:
                self._allocate(number, (0, size))

    def size(self, cells: int) -> int:
        fixed, per_cell = self._size
        return fixed + per_cell * cells

    def _allocate(self, number: int, size: _Bytes) -> None:
        """Give a request the smallest gap that will do, or else the end."""
        if self._is_at_most(size, _NOTHING):
            return
        smallest_gap = offset = None
        position = len(self._used)
        end = _NOTHING
        for index, (start, next_end) in enumerate(self._used):
            if start != end:
                gap = (start[0] - end[0], start[1] - end[1])
                if self._is_at_most(size, gap) and not (smallest_gap and self._is_at_most(smallest_gap, gap)):
                    position, offset, smallest_gap = index, end, gap
            end = next_end
        start = offset or end
        end = (start[0] + size[0], start[1] + size[1])
        self._allocations[number] = (start, end)
        self._used.insert(position, (start, end))
        if offset is None and not self._is_at_most(end, self._size):
            self._size = end

    def _is_at_most(self, one: _Bytes, other: _Bytes) -> bool:
        """Compare two sizes, and narrow the range of cells to that in which the answer is the same."""
        slope = other[1] - one[1]
        if not slope:
            return one[0] <= other[0]
        margin = other[0] - one[0] + slope * self._cells
        answer = margin >= 0
        if not answer:
            margin, slope = -margin - 1, -slope
        if slope > 0:
            self.fewest = max(self.fewest, self._cells - margin // slope)
        else:
            self.most = min(self.most, self._cells + margin // -slope)
        return answer


class _Buffer:
    """The size of the buffer that some steps need, for caches of any length."""

    def __init__(self, steps: Sequence[_Step]) -> None:
        self._steps = steps
        self.has_window = any(step.per is Per.WINDOW_CELL for step in steps)
        self._layouts: defaultdict[int | None, list[_Layout]] = defaultdict(list)  # by the window's cells

    def size(self, cells: int, window_cells: int) -> int:
        window = window_cells if self.has_window and window_cells != cells else None
        for layout in self._layouts[window]:
            if layout.fewest <= cells <= layout.most:
                return layout.size(cells)
        layout = _Layout(self._steps, cells, window)
        self._layouts[window].append(layout)
        return layout.size(cells)


@lru_cache(maxsize=1024)  # GPUs with like layers get the same requests, and so do like launches.
def _buffer_for(steps: tuple[_Step, ...]) -> _Buffer:
    return _Buffer(steps)


class AllocationPlan:
    """The requests that each device's buffer gets, in order."""

    def __init__(self, steps_by_device: dict[int, list[_Step]]) -> None:
        self._buffers = {device: _buffer_for(tuple(steps)) for device, steps in steps_by_device.items()}
        self.has_window = any(buffer.has_window for buffer in self._buffers.values())
        """Whether any tensor's size depends on a sliding window's cells."""

    def buffer_sizes(self, *, cells: int, window_cells: int) -> dict[int, int]:
        """Return the bytes of each device's buffer.

        Each stream of a full-attention layer holds `cells` tokens, and of a sliding one `window_cells`.
        """
        return {device: buffer.size(cells, window_cells) for device, buffer in self._buffers.items()}


class _Split:
    """Consecutive nodes on one device, and the copies that it gets before it computes them."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.copies: list[Node] = []
        self.nodes: list[Node] = []


class Graph:
    """A graph that is built node by node, in the order in which it is computed.

    With `is_pipelined`, several micro-batches are under way at once. Each has its own inputs and copies.
    """

    def __init__(self, is_pipelined: bool) -> None:
        self._is_pipelined = is_pipelined
        self._inputs: list[Node] = []
        self._splits = [_Split(CPU)]
        self._copies: dict[tuple[Node, int], Node] = {}

    def input(self, size: int, per: Per = Per.GRAPH) -> Node:
        """Add a tensor that the CPU fills before the graph is computed."""
        node = Node(size, CPU, per=per)
        self._inputs.append(node)
        return node

    def add(
        self,
        size: int,
        device: int,
        *sources: Node,
        in_place: bool = False,
        weights: int = 0,
        per: Per = Per.GRAPH,
    ) -> Node:
        """Add an operation. `weights` are the bytes of weights that must be copied from RAM for it."""
        split = self._splits[-1]
        if device != split.device or (weights and split.copies):
            split = _Split(device)
            self._splits.append(split)
        if weights:
            sources = (Node(weights, CPU), *sources)
        local_sources = []
        for source in sources:
            local = source if source.device == device else self._copy_for(split, source)
            local.readers += 1
            local_sources.append(local)
        node = Node(size, device, local_sources, in_place, per)
        split.nodes.append(node)
        return node

    def allocation_plan(self) -> AllocationPlan:
        """Work out when each tensor gets and gives up its memory. This can be done once."""
        steps: defaultdict[int, list[_Step]] = defaultdict(list)
        order = list(self._inputs)
        for split in self._splits:
            if self._is_pipelined:
                self._keep_copies(split, steps)
            else:
                order += split.copies
            order += split.nodes
        for node in order:
            _allocate(node, steps)
        return AllocationPlan(steps)

    def _copy_for(self, split: _Split, source: Node) -> Node:
        """Return the copy of a source that is on another device than the split."""
        if (source, split.device) not in self._copies:
            copy = Node(source.size, split.device, [source], per=source.per)
            source.readers += 1
            split.copies.append(copy)
            self._copies[source, split.device] = copy
        return self._copies[source, split.device]

    def _keep_copies(self, split: _Split, steps: dict[int, list[_Step]]) -> None:
        """Reserve a pipeline's copies, which are never freed."""
        for copy in split.copies:
            steps[split.device].append(_Step(size=_PIPELINE_COPIES * copy.size, per=copy.per))
            (source,) = copy.sources
            if source in self._inputs:
                steps[CPU].append(_Step(size=(_PIPELINE_COPIES - 1) * source.size, per=source.per))


def _allocate(node: Node, steps: dict[int, list[_Step]]) -> None:
    """Give a node memory, and free that of the sources which it is the last to read."""
    if node.in_place and _can_overwrite(node.sources[0], node):
        node.allocation = node.sources[0].allocation
        node.sources[0].allocation = None
    elif node.size:
        node.allocation = len(steps[node.device])
        steps[node.device].append(_Step(size=node.size, per=node.per))
    for source in node.sources:
        source.readers -= 1
        if not source.readers and source.allocation is not None:
            steps[source.device].append(_Step(frees=source.allocation))


def _can_overwrite(source: Node, node: Node) -> bool:
    is_same_size = (source.size, source.per) == (node.size, node.per)
    return source.readers == 1 and source.allocation is not None and is_same_size
