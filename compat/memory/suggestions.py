"""Searches for the smallest changes of flags that make a launch fit, and for good flags to start with."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from ..launch.flag_uses import read_uses
from ..launch.flags import with_flags
from ..launch.launch import Launch
from .estimate import Estimator
from .fitting import Fit, allocated, estimate_error, fit_of, fitted, has_margins, largest_fitting
from .settings import cache_type

_CONTEXT_STEP = 1024
_SHORTEST_CONTEXT = 2048
_USUAL_UBATCH = 512
_SMALLER_CACHE = "q8_0"
_MAX_SOLUTIONS = 3
_USUAL_CONTEXT = 16384
_PLACING_FIELDS = frozenset({"gpu_layers", "placements", "tensor_split"})
FRONT_END_FIELDS = frozenset({"context", "gpu_layers"})
"""The fields of a Launch that can be put in the words of a runtime without llama-server's flags."""

Flags = tuple[str, ...]


class _Tradeoff(NamedTuple):
    """Something to give up by degrees: context or speed."""

    amounts: range
    """How much of it may be kept. More needs more memory."""
    flags_for: Callable[[int], Flags]
    """Gives the flags that keep an amount."""
    moves_to_ram: bool = False
    """Whether what is given up goes to RAM, so that keeping less needs more of that."""


def solutions(estimator: Estimator, launch: Launch) -> list[Flags]:
    """Find sets of flags to add, with each of which the launch fits. The first gives up the least."""
    return _Search(estimator, launch).solutions()


def start_flags(estimator: Estimator, launch: Launch, own: Launch) -> Iterator[tuple[Flags, bool]]:
    """Yield flags to add with which a launch runs well, the best first, and whether they cut its context.

    `own` is the launch without a front end's defaults. No flag that it has is overridden.
    """
    return _StartSearch(estimator, launch, own).starts()


def fields_set_by(flags: Sequence[str]) -> set[str]:
    """Name the fields of a Launch that flags set. A flag that sets none stands for itself."""
    return {name for use in read_uses(flags) for name in (use.spec and use.spec.fields) or [use.name]}


class LargestSettings(NamedTuple):
    """Two settings, with either of which alone a launch fits. Each is None if no value of it helps."""

    context: int | None
    gpu_layers: int | None


def largest_settings(estimator: Estimator, launch: Launch) -> LargestSettings:
    """Find the longest context that fits, and the most layers on GPUs."""

    def context_fits(context: int) -> bool:
        return _fits(estimator, fitted(estimator, launch._replace(context=context)))

    def layers_fit_gpus(gpu_layers: int) -> bool:
        return _fits(estimator, launch._replace(gpu_layers=gpu_layers), only_gpus=True)

    gpu_layers = largest_fitting(range(estimator.max_gpu_layers), layers_fit_gpus)
    if gpu_layers is not None and not _fits(estimator, launch._replace(gpu_layers=gpu_layers)):
        gpu_layers = None
    contexts = range(_SHORTEST_CONTEXT, estimator.settings(launch).context, _CONTEXT_STEP)
    return LargestSettings(context=largest_fitting(contexts, context_fits), gpu_layers=gpu_layers)


def _fits(estimator: Estimator, launch: Launch, only_gpus: bool = False) -> bool:
    pools = allocated(estimator, launch).pools
    if only_gpus:
        pools = pools[:-1]
    return all(fit_of(pool) is Fit.FITS for pool in pools)


class _Search:
    def __init__(self, estimator: Estimator, launch: Launch) -> None:
        self._estimator = estimator
        self._launch = launch
        self._settings = estimator.settings(launch)
        self._one_slot = self._one_slot_flags()
        changes = (self._one_slot, self._smaller_ubatch_flags(), self._smaller_cache_flags())
        # These keep both the context and the speed of generation.
        self._cheap_changes = [flags for flags in changes if flags]

    def solutions(self) -> list[Flags]:
        found = [self._fewest_cheap_changes()]
        # Slots that the user never asked for go before any context or speed does.
        preferred = self._one_slot if self._launch.slots is None else ()
        if not (preferred and self._solution_with(preferred)):
            all_cheap_changes = tuple(chain.from_iterable(self._cheap_changes))
            for tradeoff in self._tradeoffs():
                flags = self._best_tradeoff(tradeoff, preferred)
                if not flags and all_cheap_changes != preferred:
                    flags = self._best_tradeoff(tradeoff, all_cheap_changes)
                found.append(flags)
        return [flags for flags in found if flags][:_MAX_SOLUTIONS]

    def _fewest_cheap_changes(self) -> Flags | None:
        for count in range(len(self._cheap_changes) + 1):
            for changes in combinations(self._cheap_changes, count):
                flags = self._solution_with(tuple(chain.from_iterable(changes)))
                if flags:
                    return flags
        return None

    def _best_tradeoff(self, tradeoff: _Tradeoff, base: Flags) -> Flags | None:
        """Add to `base` the flags that keep as much as fits."""

        def fits(amount: int) -> bool:
            flags = (*base, *tradeoff.flags_for(amount))
            return self._solution_with(flags, only_gpus=tradeoff.moves_to_ram) is not None

        best = largest_fitting(tradeoff.amounts, fits)
        if best is None:
            return None
        return self._solution_with((*base, *tradeoff.flags_for(best)))

    def _solution_with(self, flags: Flags, only_gpus: bool = False) -> Flags | None:
        """Return the flags if the launch fits with them, plus a tensor split if it needs one."""
        launch = with_flags(self._launch, flags)
        if self._accepts(flags, only_gpus):
            return flags
        split = _balanced_split(self._estimator, launch)
        if split and self._accepts((*flags, *split), only_gpus):
            return (*flags, *split)
        return None

    def _accepts(self, flags: Flags, only_gpus: bool) -> bool:
        return _fits(self._estimator, with_flags(self._launch, flags), only_gpus)

    def _tradeoffs(self) -> Iterator[_Tradeoff]:
        estimator = self._estimator
        layer_count = len(estimator.model.layout.layers)

        def context(tokens: int) -> Flags:
            return ("--ctx-size", str(tokens))

        def experts_on_gpus(layers: int) -> Flags:
            return ("--n-cpu-moe", str(layer_count - layers))

        def layers_on_gpus(layers: int) -> Flags:
            return ("--gpu-layers", str(layers))

        longest = self._settings.context - _CONTEXT_STEP
        yield _Tradeoff(amounts=range(_SHORTEST_CONTEXT, longest + 1, _CONTEXT_STEP), flags_for=context)
        if not estimator.machine.vram:
            return
        if estimator.model.has_experts and estimator.build.has("arguments/server", "--n-cpu-moe"):
            yield _Tradeoff(amounts=range(layer_count), flags_for=experts_on_gpus, moves_to_ram=True)
        yield _Tradeoff(amounts=range(estimator.max_gpu_layers), flags_for=layers_on_gpus, moves_to_ram=True)

    def _one_slot_flags(self) -> Flags:
        """Only recurrent state and sliding windows grow with the number of slots."""
        grows = any(layer.state or layer.windowed for layer in self._estimator.model.layout.kinds)
        if self._settings.slots == 1 or not grows:
            return ()
        flags = ("--parallel", "1")
        if self._estimator.settings(with_flags(self._launch, flags)).slots == 1:
            return flags
        return (*flags, "--kv-unified")  # Without this, some builds take 1 to mean that they may choose.

    def _smaller_ubatch_flags(self) -> Flags:
        if self._settings.ubatch > _USUAL_UBATCH and self._estimator.build.has("default", "n_ubatch"):
            return ("--ubatch-size", str(_USUAL_UBATCH))
        return ()

    def _smaller_cache_flags(self) -> Flags:
        flash_default = self._estimator.build.get("default", "flash_attn")
        is_f16 = self._launch.cache_k == self._launch.cache_v == "f16"
        head_width = self._estimator.model.layout.head_width
        block = cache_type(self._estimator.build.timeline, _SMALLER_CACHE).block_elements
        if not is_f16 or flash_default is None or head_width % block:
            return ()
        flags = ("--cache-type-k", _SMALLER_CACHE, "--cache-type-v", _SMALLER_CACHE)
        # A quantised V cache needs flash attention.
        if self._settings.flash:
            return flags
        if flash_default == "auto":
            return (*flags, "--flash-attn", "on")
        return (*flags, "--flash-attn")


class _StartSearch(_Search):
    """Gives up the precision of the cache first, then experts, then layers, and the context last."""

    def __init__(self, estimator: Estimator, launch: Launch, own: Launch) -> None:
        set_by_user = fields_set_by(own.flags)
        self._fixed = set(set_by_user)
        if own.context is not None or own.slot_context:
            self._fixed.add("context")
        if launch.has_own_front_end:
            self._fixed |= set(Launch._fields) - FRONT_END_FIELDS
        self._context: Flags = ()
        if "context" not in self._fixed:
            tokens = min(_USUAL_CONTEXT, estimator.model.trained_context)
            self._context = ("--ctx-size", str(tokens))
        super().__init__(estimator, with_flags(launch, self._context))
        self._is_placed_by_user = not set_by_user.isdisjoint(_PLACING_FIELDS)

    def starts(self) -> Iterator[tuple[Flags, bool]]:
        if self._launch.has_own_front_end and self._launch.fit:  # It places the layers by itself.
            yield self._context, False
            return
        on_gpus = self._unless_fixed(self._all_layers_flags())
        one_slot = self._unless_fixed(self._one_slot)
        savings = dict.fromkeys([(*one_slot, *self._unless_fixed(self._smaller_cache_flags())), one_slot])
        for saving in dict.fromkeys([(), *reversed(savings)]):
            flags = self._solution_with((*on_gpus, *saving))
            if flags is not None:
                yield (*self._context, *flags), False
        shorter_context, *spills = self._tradeoffs()
        for tradeoff in (*spills, shorter_context):
            is_shorter = tradeoff is shorter_context
            base = () if "gpu_layers" in fields_set_by(tradeoff.flags_for(0)) else on_gpus
            for saving in savings:
                flags = self._best_tradeoff(tradeoff, (*base, *saving))
                if flags:
                    yield (flags if is_shorter else (*self._context, *flags)), is_shorter

    def _accepts(self, flags: Flags, only_gpus: bool) -> bool:
        """Like --fit, leave room on each GPU for its driver, unless the user chose what goes there."""
        if flags != self._unless_fixed(flags) or not super()._accepts(flags, only_gpus):
            return False
        launch = with_flags(self._launch, flags)
        is_users_choice = self._is_placed_by_user and fields_set_by(flags).isdisjoint(_PLACING_FIELDS)
        if is_users_choice or not self._estimator.machine.vram:
            return True
        return has_margins(allocated(self._estimator, launch), launch)

    def _unless_fixed(self, flags: Flags) -> Flags:
        """Return the flags, or none if one of them would change a setting that must stay."""
        return flags if self._fixed.isdisjoint(fields_set_by(flags)) else ()

    def _all_layers_flags(self) -> Flags:
        memory = self._estimator.memory(self._launch)
        if self._estimator.machine.vram and memory.gpu_layers < memory.layers:
            return ("--gpu-layers", str(memory.layers))
        return ()


def _balanced_split(estimator: Estimator, launch: Launch) -> Flags:
    """Find a --tensor-split: move a layer from the fullest GPU to the emptiest, for as long as that helps."""
    vram = estimator.machine.vram
    if len(vram) < 2 or launch.split_mode != "layer":
        return ()
    offloaded = estimator.memory(launch).gpu_layers
    if offloaded < len(vram):
        return ()

    def free_bytes(layer_counts: list[int]) -> list[float]:
        *gpus, _ = estimator.memory(launch._replace(tensor_split=tuple(layer_counts), pipeline=False)).devices
        return [size - gpu.total - estimate_error(gpu) for size, gpu in zip(vram, gpus, strict=True)]

    counts = [offloaded * size // sum(vram) for size in vram]
    counts[0] += offloaded - sum(counts)
    free = free_bytes(counts)
    for _ in range(offloaded):
        moved = list(counts)
        moved[free.index(min(free))] -= 1
        moved[free.index(max(free))] += 1
        if min(moved) < 1:
            break
        free_after_move = free_bytes(moved)
        if min(free_after_move) <= min(free):
            break
        counts = moved
        free = free_after_move
    return ("--tensor-split", ",".join(str(count) for count in counts))
