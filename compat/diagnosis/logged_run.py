"""Reads the build, the model, the devices and the flags from a runtime's log."""

import re
from itertools import pairwise
from typing import NamedTuple

from ..header.extract import extract
from ..header.facts import Facts, TypeShare
from ..header.records import Header, Shard, Value
from ..launch.flag_uses import FLAGS
from ..launch.flags import with_flags
from ..launch.launch import Launch
from ..memory.amounts import Machine
from ..sources.references import redact_url
from ..table.backends import CPU, backend_named
from ..table.upstream import SupportTable
from .marks import BUILD, HEADER_READ, LOADS_DRAFT, Marks
from .programs import program_of
from .text import texts_of_runs

_NUMBER = r"(?P<number>\d{1,9}(?:\.\d{1,9})?)"
_LISTED_DEVICE = re.compile(r"- (\w{1,20}) {0,9}: .{0,200}?\(\d{1,9} MiB, (\d{1,9}) MiB free\)")
_USED_DEVICE = re.compile(r"using device (\w{1,20}) .{0,200}?- (\d{1,9}) MiB free")
_BUFFER = re.compile(
    rf": +(?P<device>\w{{1,30}}) +(?:(?P<kind>model|KV|RS|compute) )?buffer size = +{_NUMBER} Mi?B"
)
# The kinds of buffer, to the fields of Device. Old builds name no kind for the weights.
_PARTS = {None: "weights", "model": "weights", "KV": "kv", "RS": "recurrent", "compute": "compute"}
_ARGUMENTS = r"(?:\.exe)?\"? +(?P<words>--?[a-z].*)"
_COMMAND_LINE = Marks(
    rf"llama-\w{{1,20}}{_ARGUMENTS}",
    rf"server(?<![^\s/\\\"]server){_ARGUMENTS}",
    rf"main(?<![^\s/\\\"]main){_ARGUMENTS}",
)
_TAKES_PATTERNS = re.compile(r"-otd?\b|--[\w-]{0,20}override[-_]tensor")
_NAMES = r"(?P<backend>CUDA|ROCm|Metal|MTL|Vulkan|SYCL)"
# The surest first. ROCm runs CUDA's code, and so prints many of its lines.
_BACKENDS = (
    Marks(rf"using device {_NAMES}", rf"load_tensors: +{_NAMES}\w* (?:model )?buffer size"),
    Marks(r"library=(?P<backend>(?i:cuda|rocm|metal|vulkan))", rf"allocate {_NAMES}\w* buffer"),
    Marks(rf"found \d+ {_NAMES} devices", rf"- {_NAMES}\d* *: ", r"(?P<backend>ROCm) error"),
    Marks(
        r"ggml[-_](?:backend_)?(?P<backend>cuda|metal|vulkan|sycl)[_:/\\](?!init: failed)",
        rf"device {_NAMES}\d",
    ),
)
_NO_GPU = Marks(r"no usable GPU found", r"not compiled with GPU offload", r"library=cpu", r"- CPU +: ")
_KEY = re.compile(
    r"(?m)- kv +\d{1,9}: +(?P<key>\S{1,200}) +(?P<type>\w{3,4}|[ui]8)"
    r"(?:\[(?P<item_type>\w{2,4}),(?P<length>\d{1,9})\])? += ?(?P<value>.*)$"
)
_MAX_LISTED_ITEMS = 512
_MAX_ARRAYS = 100  # far more than a model has; each short line declares many items
_LONGEST_NUMBER = 40
_MIB = 1 << 20
_SIZE_UNITS = {"MiB": _MIB, "GiB": 1 << 30}
_COUNT_UNITS = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_MAX_GPUS = 64
_USUAL_GGUF_VERSION = 3


class LoggedRun(NamedTuple):
    """One start of a runtime, as parsed from its log."""

    text: str
    """This run's part of the log, with one message on each line."""
    program: str | None
    """The program that wraps llama.cpp, such as ollama, if the log shows one."""
    runtime: str | None
    """The runtime that the log names, if any."""
    file: str | None
    """The model file that was loaded."""
    gguf_version: int
    metadata: dict[str, Value]
    """The printed keys. An array that the log abbreviates has its real length, but None for each item."""
    shows_all_keys: bool
    """False if lines were left out in pasting, or the log's level hides them."""
    tensor_types: dict[str, int]
    """The number of tensors of each type."""
    size_bytes: int | None
    parameters: int
    machine: Machine
    launch: Launch
    slots: int | None
    buffers: dict[str, dict[str, int]]
    """The printed buffer sizes in bytes, by part ("weights", "kv" and so on) and then by device."""

    @property
    def has_own_patterns(self) -> bool:
        """Whether its flags place tensors by regular expressions. A stranger's may never finish."""
        return any(map(_TAKES_PATTERNS.match, self.launch.flags))


def read_runs(pasted: str) -> list[LoggedRun]:
    """Read each start of a runtime that a log shows."""
    texts = texts_of_runs(pasted)
    distinct = dict.fromkeys(texts)  # a service that keeps failing repeats itself
    log = "".join(distinct)
    if any("commit" in version.groupdict() for version in BUILD.all(log)):
        # That command shows no line of llama.cpp's own programs, so it was an earlier try.
        log = log.replace("ollama run ", "")
    program = program_of(log)
    runs = {text: _read_run(text, program) for text in distinct}
    return [runs[text] for text in texts]


def _read_run(text: str, program: str | None) -> LoggedRun:
    file, load = _model_load(text)
    slots = _slots(text, load)
    metadata = _metadata(load)
    tensor_types = re.findall(r"- type +(\w{1,12}): +(\d{1,9}) tensors", load)
    return LoggedRun(
        text=text,
        program=program,
        runtime=_runtime(text, program),
        file=file,
        gguf_version=int(_find(r"\(version GGUF V(\d)", load) or _USUAL_GGUF_VERSION),
        metadata=metadata,
        shows_all_keys=f"with {len(metadata)} key-value pairs" in load,
        tensor_types={name.upper(): int(count) for name, count in tensor_types},
        size_bytes=_quantity(r"(?:file|model) size", _SIZE_UNITS, load),
        parameters=_quantity("model params", _COUNT_UNITS, load) or 0,
        machine=_machine(text),
        launch=_launch(text, load, slots),
        slots=slots,
        buffers=_buffers(load),
    )


def _model_load(text: str) -> tuple[str | None, str]:
    """Return the model's file, and the part of the log that is about loading it.

    A run may read the model several times, to fit it to memory, and then a draft. The model's last
    load is the real one.
    """
    draft = LOADS_DRAFT.first(text)
    if draft:
        text = text[: draft.start()]
    loads = list(HEADER_READ.all(text))
    if not loads:
        return _find(r"(?:load(?:ing)? model,?|with model) '([^'\n]{1,1000})'", text), text
    file = loads[0]["file"]
    start = max(load.start() for load in loads if load["file"] == file)
    end = min((load.start() for load in loads if load.start() > start), default=len(text))
    return file, text[start:end]


def _find(pattern: str, text: str) -> str | None:
    """Return the pattern's only group, from its first match."""
    match = re.search(pattern, text)
    if match is None:
        return None
    return match.group(1)


def _quantity(label: str, units: dict[str, int], text: str) -> int | None:
    """Read a line such as `file size = 4.5 GiB`."""
    match = re.search(rf"{label} +=\s+{_NUMBER} (?P<unit>{'|'.join(units)})", text)
    if match is None:
        return None
    return int(float(match["number"]) * units[match["unit"]])


def _slots(text: str, load: str) -> int | None:
    slots = _find(r": n_seq_max +=\s(\d{1,9})", load) or _find(r"n_parallel = (\d{1,9})", text)
    if slots is None:
        return None
    return int(slots)


def _machine(text: str) -> Machine:
    """Read the free memory of the CPU, and of the GPUs that were used or else of all that are listed."""
    listed = {name: int(free) * _MIB for name, free in _LISTED_DEVICE.findall(text)}
    gpus = {name: int(free) * _MIB for name, free in _USED_DEVICE.findall(text)}
    if not gpus:
        gpus = {name: free for name, free in listed.items() if name not in ("CPU", "BLAS")}
    vram = [free for free in gpus.values() if free]
    return Machine(ram=listed.get("CPU") or None, vram=tuple(vram[:_MAX_GPUS]))


def _launch(text: str, load: str, slots: int | None) -> Launch:
    """Read the command line if it was pasted too, and override it with what the runtime says it used."""
    launch = Launch(as_typed=False)
    command_line = _COMMAND_LINE.first(text)
    if command_line:
        launch = with_flags(launch, command_line["words"].split())

    already_given = set(pairwise(launch.flags))
    words: list[str] = []
    for flag_and_value in _reported_flags(text, load, slots):
        if flag_and_value not in already_given:
            words += flag_and_value
    # The reported values are those after --fit, so it must not be applied again.
    launch = with_flags(launch, words)._replace(fit=False)
    return launch._replace(
        pipeline="retrying without pipeline parallelism" not in text, backend=_backend(text)
    )


def _reported_flags(text: str, load: str, slots: int | None) -> list[tuple[str, ...]]:
    """List the flags, each with its value, that would give the settings that the runtime printed."""
    flags: list[tuple[str, ...]] = []
    for spec in FLAGS:
        if spec.log_pattern:
            value = _find(spec.log_pattern, load)
            if value:
                flags.append((spec.name, value))
    if slots is not None and "n_parallel is set to auto" not in text:
        flags.append(("--parallel", str(slots)))
        if _find(r": kv_unified +=\s(\w+)", load) == "true":
            flags.append(("--kv-unified",))
    # The recurrent state is copied once for each token that multi-token prediction drafts.
    draft_depth = _find(r": n_rs_seq +=\s(\d{1,4})", load)
    if draft_depth and int(draft_depth) > 0:
        flags += [("--spec-type", "draft-mtp"), ("--spec-draft-n-max", draft_depth)]
    if "(mmap = false" in load:
        flags.append(("--no-mmap",))
    return flags


def _buffers(text: str) -> dict[str, dict[str, int]]:
    """Read the first size that is printed for each kind of buffer on each device."""
    buffers: dict[str, dict[str, int]] = {}
    for match in _BUFFER.finditer(text):
        by_device = buffers.setdefault(_PARTS[match["kind"]], {})
        by_device.setdefault(match["device"], int(float(match["number"]) * _MIB))
    return buffers


def _runtime(run: str, program: str | None) -> str | None:
    """Name the runtime as --runtime accepts it. `NAME:` is a program whose version is not shown."""
    versions = [match.groupdict() for match in sorted(BUILD.all(run), key=lambda match: match.start())]
    for version in versions:
        if program in version:
            return f"{program}:{version[program]}"
    builds = [version for version in versions if "commit" in version]
    if builds:
        return f"build {builds[0]['number']}, commit {builds[0]['commit']}"
    return program and f"{program}:"


def _backend(run: str) -> str | None:
    """Name the back end on which a run computes, if its log shows that."""
    for marks in _BACKENDS:
        match = marks.first(run)
        if match:
            return backend_named(match["backend"])
    if _NO_GPU.first(run):
        return CPU
    return None


def _metadata(text: str) -> dict[str, Value]:
    """Read the keys that `llama_model_loader` prints. A line that was damaged in pasting is skipped."""
    metadata = {}
    arrays = 0
    for line in _KEY.finditer(text):
        if line["type"] == "arr":
            arrays += 1
            if arrays > _MAX_ARRAYS:
                continue
        try:
            metadata[line["key"]] = _value(line)
        except ValueError:
            continue
    return metadata


def _value(line: re.Match[str]) -> Value:
    kind = line["type"]
    if kind != "arr":
        return Value(kind, _scalar(kind, line["value"]))

    item_type = line["item_type"]
    length = int(line["length"] or "")
    if length > _MAX_LISTED_ITEMS:
        return Value(kind, range(length), item_type)  # Only its length matters, and a range takes no memory.
    # The log cuts long values short, so the closing bracket may be missing.
    complete = re.match(r"\[(?P<items>[^\]]*)\]", line["value"])
    if not complete or item_type in ("str", "arr"):
        return Value(kind, [None] * length, item_type)
    return Value(kind, [_scalar(item_type, item) for item in complete["items"].split(",")], item_type)


def _scalar(kind: str, text: str) -> str | bool | float | int:
    if kind == "str":
        return text
    word, *_ = text.split()
    word = word[:_LONGEST_NUMBER]
    if kind == "bool":
        return word == "true"
    if kind.startswith("f"):
        return float(word)
    return int(word)


def logged_facts(run: LoggedRun, log_path: str, table: SupportTable) -> Facts:
    """The facts of the model, as far as the loader printed them."""
    if run.file:
        ref = redact_url(run.file)
        name = re.split(r"[/\\]", ref).pop()
    else:
        name = "the model"
        ref = "the model in the log" if log_path == "-" else f"the model in {log_path}"
    header = Header(
        version=run.gguf_version,
        big_endian=False,
        metadata=run.metadata,
        repeated_keys=(),
        tensors=(),
        length=0,
    )
    shard = Shard(name=name, size=run.size_bytes, header=header)
    facts = extract([shard], table.tensor_types, table.file_types, ref)
    tokenizer = facts.summary.tokenizer
    if tokenizer:
        tokenizer = tokenizer._replace(vocab_size=_logged_vocab_size(run))
    kind = facts.summary.kind
    if kind == "vocabulary":  # it only seems one, since a log lists no tensors
        kind = "model"
    summary = facts.summary._replace(
        kind=kind,
        parameters=run.parameters,
        tensor_count=sum(run.tensor_types.values()),
        tensor_types={name: TypeShare(tensors=count, bytes=None) for name, count in run.tensor_types.items()},
        tokenizer=tokenizer,
        chat_template=None,  # the log cuts it short
    )
    return Facts(summary, header, facts.shards, facts.types)


def _logged_vocab_size(run: LoggedRun) -> int | None:
    tokens = run.metadata.get("tokenizer.ggml.tokens")
    if tokens and tokens.item_type:
        return len(tokens.data)
    return None
