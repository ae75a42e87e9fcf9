"""Whether an estimate fits a machine, and what llama.cpp's --fit changes so that it does."""

from collections.abc import Callable
from enum import IntEnum

from ..launch.launch import Launch, TensorOverride
from ..util.memo import Memo, memoize
from .amounts import Device, Fits, Machine, Memory
from .compute import CPU_ERROR, GPU_ERROR
from .estimate import Estimator, Footprint
from .settings import TRAITS, is_fitting

_CONTEXT_STEP = 256
_MIB = 1 << 20


class Fit(IntEnum):
    """How well a launch fits a device, from best to worst."""

    FITS = 0
    """It fits even if the compute estimate is too low, or the device's size is not known."""
    EDGE = 1
    """Whether it fits depends on the error of the compute estimate."""
    PAGES = 2
    """It fits only if mapped weights are paged in from disk as they are needed."""
    OVER = 3
    """It does not fit even if the compute estimate is too high."""


def estimate_error(device: Device) -> float:
    """Return the bytes by which a device's total may be too high or too low."""
    if device.name == "CPU":
        return device.compute * CPU_ERROR
    return device.compute * GPU_ERROR


def fit_of(device: Device) -> Fit:
    """Compare what a device needs with what it has."""
    if device.capacity is None:
        return Fit.FITS
    total = device.total
    error = estimate_error(device)
    if total + error <= device.capacity:
        return Fit.FITS
    if total - error <= device.capacity:
        return Fit.EDGE
    if total - error - device.mapped <= device.capacity:
        return Fit.PAGES
    return Fit.OVER


def worst_fit(memory: Memory) -> Fit:
    """Return the fit of the memory that is shortest."""
    return max(map(fit_of, memory.pools))


def allocated(estimator: Estimator, launch: Launch) -> Memory:
    """Estimate what a launch ends up with."""
    memory, _ = _allocated(estimator.footprint(launch), launch.context)
    return memory


def _allocated(footprint: Footprint, context: int | None) -> tuple[Memory, Fit]:
    """A build may give up pipeline parallelism for lack of memory."""
    memory = footprint.memory(context)
    fit = worst_fit(memory)
    retry = _without_pipeline(footprint)
    if fit is Fit.FITS or retry is None:
        return memory, fit
    return _allocated(retry, context)


@memoize
def _without_pipeline(footprint: Footprint) -> Footprint | None:
    estimator = footprint.estimator
    if not footprint.is_pipelined or not estimator.build.has(TRAITS, "retries-without-pipeline"):
        return None
    return estimator.footprint(footprint.launch._replace(pipeline=False))


def outcome(estimator: Estimator, asked: Launch, launch: Launch) -> tuple[Memory, Fit]:
    """Estimate what --fit leaves of a launch, with how that fits and the longest context that would."""
    footprint = estimator.footprint(asked)
    memory, fit = _allocated(footprint if launch is asked else estimator.footprint(launch), launch.context)
    if fit is Fit.EDGE and _fitting_applies(estimator, asked) and _may_move_layers(estimator, asked):
        fit = fit_of(memory.pools[-1])  # The runtime fills the GPUs by its own figures, not by our estimate.
    longest = _lengths_of(footprint).longest_up_to(memory.context)
    return memory._replace(fits=_fits(estimator.machine, memory, fit), max_context=longest), fit


def _fits(machine: Machine, memory: Memory, fit: Fit) -> Fits:
    if fit >= Fit.PAGES:
        return "no"
    if not machine.vram:
        return "cpu"
    if memory.is_all_on_gpus:
        return "gpu"
    return "partly"


class _Lengths(Memo):
    """Which lengths of a launch's context fit with every layer on a GPU, where --fit would leave it."""

    def __init__(self, estimator: Estimator, launch: Launch) -> None:
        self._footprint = estimator.footprint(launch._replace(gpu_layers=estimator.max_gpu_layers))
        self._keeps_margins = _fitting_applies(estimator, launch) and _may_move_layers(estimator, launch)
        streams = estimator.settings(launch).streams
        self._trained = estimator.model.trained_context * streams
        self._step = _CONTEXT_STEP * streams

    def longest_up_to(self, asked: int) -> int | None:
        """The longest that fits, up to the trained length or the one asked for, whichever is more."""
        return self._longest(max(self._trained, asked))

    @memoize
    def _longest(self, limit: int) -> int | None:
        if self._fits(limit):
            return limit
        return largest_fitting(range(self._step, limit, self._step), self._fits)

    @memoize
    def _fits(self, context: int) -> bool:
        footprint = self._footprint
        if self._keeps_margins and not has_margins(footprint.memory(context), footprint.launch):
            return False
        _, fit = _allocated(footprint, context)
        return fit is Fit.FITS


@memoize
def _lengths_of(footprint: Footprint) -> _Lengths:
    return _Lengths(footprint.estimator, footprint.launch)


def fitted(estimator: Estimator, launch: Launch) -> Launch:
    """Return the launch as --fit leaves it. Mirrors `common_params_fit_impl` in common/fit.cpp.

    It shortens the context, then moves experts to RAM, and then whole layers. It changes nothing that the
    user has set.
    """
    if not _may_shorten_context(estimator, launch) and not _may_move_layers(estimator, launch):
        return launch
    if not _fitting_applies(estimator, launch) or _leaves_margins(estimator, launch):
        return launch
    if _may_shorten_context(estimator, launch):
        launch = launch._replace(context=_fitted_context(estimator, launch))
    if not _may_move_layers(estimator, launch) or _leaves_margins(estimator, launch):
        return launch
    if estimator.model.has_experts and launch.program != "library":
        launch = launch._replace(placements=_fitted_experts(estimator, launch))
    return launch._replace(gpu_layers=_fitted_gpu_layers(estimator, launch))


def _fitting_applies(estimator: Estimator, launch: Launch) -> bool:
    """Tell whether the runtime will try to fit the launch to this machine."""
    if not is_fitting(launch, estimator.build):
        return False
    if estimator.machine.vram:
        return True
    return bool(estimator.machine.ram) and estimator.build.has("behaviour", "fits-host-memory")


def _may_shorten_context(estimator: Estimator, launch: Launch) -> bool:
    if launch.context == 0 and estimator.build.has(TRAITS, "fit-keeps-context-0"):
        return False
    return not launch.context and not launch.slot_context


def _may_move_layers(estimator: Estimator, launch: Launch) -> bool:
    placed_by_user = launch.gpu_layers not in (None, -1) or launch.tensor_split or launch.placements
    return bool(estimator.machine.vram) and not placed_by_user


def _leaves_margins(estimator: Estimator, launch: Launch) -> bool:
    return has_margins(estimator.memory(launch), launch)


def has_margins(memory: Memory, launch: Launch) -> bool:
    """Tell whether each GPU, or the CPU if there is none, keeps the margin of --fit-target free."""
    *gpus, cpu = memory.devices
    last_margin = len(launch.fit_margins) - 1
    for index, device in enumerate(gpus or [cpu]):
        margin = int(launch.fit_margins[min(index, last_margin)]) * _MIB
        if device.capacity is not None and device.total + margin > device.capacity:
            return False
    return True


def _fitted_context(estimator: Estimator, launch: Launch) -> int:
    def fits(context: int) -> bool:
        return _leaves_margins(estimator, launch._replace(context=context))

    settings = estimator.settings(launch)
    shortest: int = (
        launch.fit_context or estimator.build.get("default", "fit_params_min_ctx") or settings.context
    )
    if estimator.build.has(TRAITS, "fit-context-per-stream"):
        shortest *= settings.streams
    shortest = min(shortest, settings.context)
    candidates = range(shortest - shortest % _CONTEXT_STEP, settings.context + 1, _CONTEXT_STEP)
    return largest_fitting(candidates, fits) or shortest


def _fitted_experts(estimator: Estimator, launch: Launch) -> tuple[TensorOverride, ...]:
    """Move as few layers' experts to RAM as will do. They are spread evenly, which relieves every GPU."""
    layer_count = len(estimator.model.layout.layers)

    def overrides(layers_kept: int) -> tuple[TensorOverride, ...]:
        count = layer_count - layers_kept
        numbers = "|".join(str(index * layer_count // count) for index in range(count))
        return (TensorOverride(pattern=rf"^blk\.(?:{numbers})\.ffn_\w+_(?:ch)?exps", device="CPU"),)

    def fits(layers_kept: int) -> bool:
        return _leaves_margins(estimator, launch._replace(placements=overrides(layers_kept)))

    return overrides(largest_fitting(range(layer_count), fits) or 0)


def _fitted_gpu_layers(estimator: Estimator, launch: Launch) -> int:
    def fits(gpu_layers: int) -> bool:
        return _leaves_margins(estimator, launch._replace(gpu_layers=gpu_layers))

    if fits(estimator.max_gpu_layers):
        return estimator.max_gpu_layers
    return largest_fitting(range(estimator.max_gpu_layers), fits) or 0


def largest_fitting(candidates: range, fits: Callable[[int], bool]) -> int | None:
    """Find the largest candidate that fits, assuming that all smaller ones then do. None if none fits."""
    if not candidates or not fits(candidates.start):
        return None
    low = 0
    high = len(candidates) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if fits(candidates[middle]):
            low = middle
        else:
            high = middle - 1
    return candidates[low]
