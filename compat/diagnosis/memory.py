"""Finds memory problems in a log: fatal allocations, recovered ones, and runs that end silently.

What the run needed is estimated from the keys and sizes in the log, without the model's file.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..header.facts import Facts, TensorType
from ..header.records import Shard, Tensor
from ..launch.launch import Launch
from ..memory.amounts import PARTS, Memory
from ..memory.estimate import Estimator, SizedCompanions
from ..memory.fitting import Fit, fit_of
from ..memory.placement import SizedModel
from ..memory.settings import CACHE_TYPES, unknown_cache_types, uses_flash
from ..memory.suggestions import solutions
from ..results import Effect, Finding
from ..rules.base import RuleContext
from ..rules.layout import cache_layout
from ..table.capabilities import Capabilities
from ..util.formatting import command_line, format_size
from .logged_run import LoggedRun
from .marks import CARRIED_ON, Marks, line_at, line_span
from .programs import Advice, Step, worded

_ALLOCATION_FAILED = Marks(
    r"out of memory",
    r"ailed to allocate",
    r"unable to allocate",
    r"OutOf(?:Device|Host)?Memory",
    r"OUT_OF_(?:DEVICE_MEMORY|HOST_MEMORY|RESOURCES)",
    r"CUBLAS_STATUS_ALLOC_FAILED",
    r"nsufficient (?:[Mm]emory|system resources)",
    r"std::bad_alloc",
    r"bad allocation",
    r"Cannot allocate memory(?<!bytes\): Cannot allocate memory)",
    r"can't (?:malloc|allocate) \d+ Bytes",  # SYCL
    r"requires more (?:system|gpu) memory",  # Ollama
    r"memory layout cannot be allocated",
    r"paging file is too small",
    r"larger than the maximum number of tokens that can be stored in KV cache",  # vLLM
    r"No available memory for the cache blocks",
    r"on startup is less than desired GPU memory",
)
_LOCK_FAILED = re.compile(r"failed to (?:VirtualLock|mlock)")
_KILLED = Marks(
    r"Killed\b",
    r"code 137",
    r"oom[-_]?[Kk]ill",
    r"status=9/KILL",
    r"signal: killed",
    r"SIGKILL",
    r"zsh: killed",
)
_STOPPED_ON_PURPOSE = Marks(r"cleaning up before exit", r"Stopping", r"stopping", r"shutting down")
_ALLOCATING = re.compile(r": n_ctx +=\s\d|buffer size = ")
_LARGE_CACHE = 4 << 30
_SHORT_CONTEXT = 4096
_MOST_GPUS_TO_BALANCE = 16  # for more, the search for flags takes seconds for each start

_STATE = "recurrent state"
_WEIGHTS = "weights"
# Words that follow a failed allocation in the log, and what they show it was for.
_PURPOSES = {
    "kv cache": "KV cache",
    "rs cache": _STATE,
    "compute buffer": "compute buffers",
    "compute pp buffer": "compute buffers",
    "compute tg buffer": "compute buffers",
    "loading model": _WEIGHTS,
}
_ADVICE: dict[str | None, Advice] = {
    "KV cache": (Step("Use a smaller {}, or a quantised cache.", flags=("--ctx-size",)),),
    "compute buffers": (Step("Use a smaller {} or {}.", flags=("--ubatch-size", "--ctx-size")),),
    _STATE: (
        Step("Each slot has its own state, whatever the context: use fewer with {}.", flags=("--parallel",)),
        Step("A smaller quant leaves more room too."),
    ),
    _WEIGHTS: (Step("Use a smaller quant."),),
    None: (Step("Use a smaller {}, or a smaller quant.", flags=("--ctx-size",)),),
}
_IN_RAM = re.compile(
    r"\bCPU|_cpu_|_Host|HostMemory|HOST_MEMORY|system memory|bad.alloc|Cannot allocate memory|paging file"
    r"|ggml_aligned_malloc|mmap failed"
)
_ON_GPU = re.compile(r"(?i)cuda|rocm|hip|vulkan|vk::|sycl|level_zero|cublas|device|gpu")
_NEARBY = 3000  # characters

_MIB = 1 << 20
_FAILED_REQUEST = re.compile(r"allocating (?P<mib>\d{1,9}\.\d\d) MiB on device (?P<device>\d{1,2})")
_HOST_DEVICE = re.compile(r"^(?:CPU|\w+_Host|AMX)")
_ONE_BYTE_TYPE = {0: TensorType(name="bytes", block=1, block_bytes=1)}


class _Shortage(NamedTuple):
    """A failed allocation, as far as the log describes it."""

    in_ram: bool = False
    on_gpu: bool = False
    """False if it is not known, and for memory that CPU and GPU share."""
    gpu: str | None = None
    size: int | None = None
    purpose: str | None = None

    @property
    def subjects(self) -> tuple[str, ...]:
        """The GPU's name, if it is known."""
        return (self.gpu,) if self.gpu else ()

    @property
    def grows_with_context(self) -> bool:
        """Whether a shorter context may help."""
        return self.purpose not in (_STATE, _WEIGHTS)

    @property
    def message(self) -> str:
        """What happened, in a sentence."""
        device = "A device"
        if self.in_ram:
            device = "The system"
        elif self.on_gpu:
            device = self.gpu or "The GPU"
        message = f"{device} ran out of memory"
        if self.size:
            message += f" while allocating {format_size(self.size)}"
        if self.purpose:
            message += f" for the {self.purpose}"
        return f"{message}."

    @property
    def advice(self) -> Advice:
        """What to change, for a run whose need cannot be estimated."""
        advice = _ADVICE[self.purpose]
        if self.on_gpu:
            return (*advice, Step("Or put fewer layers on the GPU with {}.", flags=("--gpu-layers",)))
        return (*advice, Step("Or close other programs."))


_ANY_SHORTAGE = _Shortage()


class MemoryDiagnosis:
    """The memory findings for one run. `loaded_at` is the offset where the log shows the model loaded."""

    def __init__(self, run: LoggedRun, facts: Facts, build: Capabilities, loaded_at: int | None) -> None:
        self._run = run
        self._log = run.text
        self._has_loaded = loaded_at is not None
        recovered_until = _last_recovery(run.text, loaded_at)
        self._fatal = _ALLOCATION_FAILED.first(run.text, recovered_until)
        self._recovered = _ALLOCATION_FAILED.first(run.text[:recovered_until])

        self._estimator = _estimator_for(run, facts, build)
        self._launch = run.launch
        self.memory: Memory | None = None
        """The estimate for the run, if the log shows enough to make one."""
        if self._estimator:
            self._launch = _inferred_launch(run, self._estimator, allocation_failed=self._fatal is not None)
            self.memory = self._estimator.memory(self._launch)

    def printed(self) -> Finding | None:
        """Return the finding for a fatal allocation failure that the log shows."""
        if not self._fatal:
            return None
        shortage = _shortage_at(self._log, self._fatal.start())
        prints = line_at(self._log, self._fatal.start())
        return self._out_of_memory(effect="fails", message=shortage.message, prints=prints, shortage=shortage)

    def inferred(self, start: int) -> Finding | None:
        """Return the finding for a log that ends without an error, if memory is the likely cause."""
        killed = _KILLED.first(self._log, start)
        if killed and not _STOPPED_ON_PURPOSE.first(self._log, start):
            return self._out_of_memory(
                effect="fails",
                message="Out of memory, by inference: the process was killed, "
                "which is what the system does when memory runs out.",
                prints=line_at(self._log, killed.start()),
                shortage=_Shortage(in_ram=True),
            )
        # The compute buffers are allocated last.
        ends_while_allocating = _ALLOCATING.search(self._log) and "compute" not in self._run.buffers
        if self._has_loaded or not self.memory or not ends_while_allocating:
            return None
        lock_failed = _LOCK_FAILED.search(self._log)
        too_large = any(fit_of(device) >= Fit.PAGES for device in self.memory.devices)
        capacity_known = all(device.capacity for device in self.memory.devices)
        is_suspect = lock_failed is not None or self.memory.part("kv") > _LARGE_CACHE
        if not too_large and (capacity_known or not is_suspect):
            return None
        message = (
            "Out of memory, by inference: the log ends without an error while memory is being allocated."
        )
        if lock_failed:
            return self._out_of_memory(
                effect="fails",
                message=f"{message} Locking the weights in memory had already failed.",
                prints=line_at(self._log, lock_failed.start()),
            )
        # A large cache alone makes it likely, but not certain.
        return self._out_of_memory(effect="fails" if too_large else "unknown", message=message)

    def recovered(self) -> Iterator[Finding]:
        """Yield a note for each memory error that did not stop the run."""
        if self._recovered:
            yield Finding(
                code="recovered-error",
                effect="note",
                message="An allocation failed, but the runtime recovered from it.",
                prints=line_at(self._log, self._recovered.start()),
            )
        lock_failed = _LOCK_FAILED.search(self._log)
        if self._has_loaded and lock_failed:
            yield Finding(
                code="recovered-error",
                effect="note",
                message="Not all weights could be locked in memory, but the runtime continued.",
                prints=line_at(self._log, lock_failed.start()),
            )

    def _out_of_memory(
        self, *, effect: Effect, message: str, prints: str | None = None, shortage: _Shortage = _ANY_SHORTAGE
    ) -> Finding:
        if self.memory:
            message += f" {_describe_need(self.memory)}"
        advice = self._slot_advice() + (self._estimated_advice(shortage) or shortage.advice)
        return Finding(
            code="out-of-memory",
            effect=effect,
            message=message,
            subjects=shortage.subjects,
            prints=prints,
            fix=worded(advice, self._run.program),
            blame="launch",
        )

    def _slot_advice(self) -> Advice:
        slots = self._run.slots or 1
        launch = self._run.launch
        if self.memory:
            state_size = self.memory.part("recurrent")
        else:
            state_size = sum(self._run.buffers.get("recurrent", {}).values())
        draft_depth = launch.draft_depth or 0
        keeps_copies = launch.drafts_with_mtp and draft_depth != 0
        if slots <= 1 or not (state_size or keeps_copies):
            return ()
        reason = f"Each of the {slots:,} slots has its own recurrent state"
        if keeps_copies:
            reason += f", and drafting keeps {draft_depth + 1} copies of each"
        freed = "most of that memory"
        if state_size:
            freed = format_size(state_size - state_size // slots)
        return (Step(f"{reason}: {{}} frees {freed}.", flags=("--parallel 1",)),)

    def _estimated_advice(self, shortage: _Shortage) -> Advice:
        if not self._estimator or not self.memory:
            return ()
        is_too_large = any(fit_of(device) is not Fit.FITS for device in self.memory.devices)
        has_the_flags = self._run.program is None  # other programs lack most of them
        if is_too_large and has_the_flags and len(self._run.machine.vram) <= _MOST_GPUS_TO_BALANCE:
            options = tuple(map(command_line, solutions(self._estimator, self._launch)))
            if options:
                places = ", or with ".join(["{}"] * len(options))
                return (Step(f"It is estimated to fit with {places}.", flags=options),)
        if self.memory.context > _SHORT_CONTEXT and shortage.grows_with_context:
            shorter = self._estimator.memory(self._launch._replace(context=_SHORT_CONTEXT))
            size = format_size(shorter.part("total"))
            flag = f"--ctx-size {_SHORT_CONTEXT}"
            return (Step(f"Use a smaller context: with {{}} it needs {size}.", flags=(flag,)),)
        return ()


def _last_recovery(log: str, loaded_at: int | None) -> int:
    """Return the end of the last line that shows the runtime carrying on. Earlier failures were not fatal."""
    retries = [match.end() for match in CARRIED_ON.all(log)]
    offset = max([loaded_at or 0, *retries])
    if offset == 0:
        return 0
    _, line_end = line_span(log, offset)
    return line_end


def _describe_need(memory: Memory) -> str:
    parts = [f"{format_size(memory.part(part))} {name}" for part, name in PARTS.items() if memory.part(part)]
    total = format_size(memory.part("total"))
    return f"For {memory.context:,} tokens the model needs about {total}: {', '.join(parts)}."


def _shortage_at(log: str, at: int) -> _Shortage:
    """Describe the allocation whose failure is at an offset."""
    line_start, line_end = line_span(log, at)
    line = log[line_start:line_end]
    following = log[line_start : line_end + _NEARBY]
    purpose = next((name for words, name in _PURPOSES.items() if words in following), None)
    if _IN_RAM.search(line):
        return _Shortage(in_ram=True, purpose=purpose)
    request = _FAILED_REQUEST.search(following)
    if request:
        size = int(float(request["mib"]) * _MIB)
        return _Shortage(on_gpu=True, gpu=f"GPU{request['device']}", size=size, purpose=purpose)
    is_metal = "kIOGPU" in line or "metal" in line.lower()
    return _Shortage(on_gpu=bool(_ON_GPU.search(line)) and not is_metal, purpose=purpose)


def _estimator_for(run: LoggedRun, facts: Facts, build: Capabilities) -> Estimator | None:
    """Return an estimator for the run, or None if the log shows too little."""
    launch = run.launch
    if not run.size_bytes or not launch.context:
        return None
    if run.has_own_patterns:  # besides, a log lists no tensors for them to match
        return None
    if unknown_cache_types(launch) or not build.has("default", "n_ctx"):
        return None
    if launch.gpu_layers and not run.machine.vram and _weights_on_gpus(run):
        return None  # it used GPUs whose size the log does not show
    layout = cache_layout(RuleContext(facts=facts), build, uses_flash(launch, build), by_keys_alone=True)
    if not layout:
        return None
    model = SizedModel(facts=_with_even_layers(facts, run, run.size_bytes), layout=layout)
    return Estimator(model=model, companions=SizedCompanions(), build=build, machine=run.machine)


def _with_even_layers(facts: Facts, run: LoggedRun, size: int) -> Facts:
    """Add made-up tensors that spread the model's size evenly over its layers. A log lists no tensors."""
    layers = facts.summary.block_count or 0
    on_gpus = _weights_on_gpus(run)
    embeddings = 0
    if on_gpus and run.launch.gpu_layers == layers + 1:
        # With every layer offloaded, only the token embeddings stay on the host.
        embeddings = max(size - sum(on_gpus), 0)
    per_layer = (size - embeddings) // (layers + 1)
    sizes = {"token_embd.weight": embeddings, "output.weight": per_layer}
    for layer in range(layers):
        sizes[f"blk.{layer}.weight"] = per_layer
    tensors = tuple(Tensor(name=name, shape=(count,), type=0, offset=0) for name, count in sizes.items())
    header = facts.header._replace(tensors=tensors)
    shard = Shard(name="", size=None, header=header)
    return Facts(summary=facts.summary, header=header, shards=(shard,), types=_ONE_BYTE_TYPE)


def _weights_on_gpus(run: LoggedRun) -> list[int]:
    weights = run.buffers.get("weights", {})
    return [size for device, size in weights.items() if not _HOST_DEVICE.match(device)]


def _inferred_launch(run: LoggedRun, estimator: Estimator, *, allocation_failed: bool) -> Launch:
    """Return the run's launch, with the tensor split and cache type that its buffer sizes imply."""
    launch = run.launch
    on_gpus = _weights_on_gpus(run)
    if len(on_gpus) > 1 and len(on_gpus) == len(estimator.machine.vram):
        launch = launch._replace(tensor_split=tuple(on_gpus))
    if not allocation_failed or "--cache-type-k" in launch.flags or "for kv cache" not in run.text:
        return launch
    request = _FAILED_REQUEST.search(run.text)
    if not request:
        return launch
    # With the right cache type, the failed request is the cache of a whole number of layers.
    cached_layers = [layer for layer in estimator.model.layout.layers if layer.k]
    for cache_type in CACHE_TYPES:
        candidate = launch._replace(cache_k=cache_type, cache_v=cache_type)
        mib_per_layer = estimator.memory(candidate).part("kv") / max(len(cached_layers), 1) / _MIB
        if not mib_per_layer:
            continue
        layers = float(request["mib"]) / mib_per_layer
        if abs(layers - round(layers)) < 1e-3:
            return candidate
    return launch
