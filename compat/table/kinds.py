"""The kinds of fact that the support table holds about a build, and the shapes of their values.

A fact has a kind, a name and a value, which is True unless its description says otherwise. A new kind needs
a line here and an extractor in mining/extractors/.
"""

from functools import cache
from typing import Literal, NotRequired, TypedDict

from ..util.files import read_knowledge

KINDS = {
    "architecture": "A value of general.architecture that the build can load.",
    "architecture_without_loader": "An architecture whose name the build knows, but which it cannot load.",
    "behaviour": "Something that the build does or checks. A check's value is the message that it prints.",
    "builtin_template": "A chat template that is recognised without Jinja. The value is its marker texts.",
    "default": "A launch setting, such as n_ctx. The value is its default.",
    "end_of_generation": "The text of a token that ends generation.",
    "engine_architecture": "An architecture that a runtime loads with its own engine, not with llama.cpp.",
    "file_type": "A number in general.file_type. The value is the quantisation's name.",
    "key_repair": "An architecture in which a runtime repairs keys. The value tells in which files, and how.",
    "limit": "A limit of the GGUF reader, such as the length of a tensor's name. The value is the number.",
    "mtp_drafting": "An architecture whose multi-token prediction block the build can draft with.",
    "override_type": "A type of value that --override-kv can set: int, float, bool or str.",
    "pre_tokenizer": "A value of tokenizer.ggml.pre. The value has its defaults, such as add_bos.",
    "projector": "A type of multimodal projector that the build can load.",
    "projector_key": "A key from which the build reads a projector's type.",
    "projector_width": "A type of projector. The value is the tensor and axis that give its output width.",
    "speculative_type": "A value that --spec-type accepts.",
    "state_rollback": "An architecture whose recurrent state can be rolled back after a rejected draft.",
    "template_feature": "A filter, test, method or statement that the build's Jinja engine has.",
    "tensor_type": "A tensor type's id. The value is the type's name.",
    "token_role": "A special token's role, such as eot. The value has the texts by which it is found.",
    "tokenizer": "A value of tokenizer.ggml.model. The value has its type and default token ids.",
    "translated_architecture": "An architecture whose files a runtime rewrites before llama.cpp loads them.",
    "type_size": "A tensor type's name. The value is its elements per block and its bytes per block.",
    "unmined": "A family, kind or fact (KIND NAME) that was not mined from this build, but from another. "
    "A failure that rests on it is unknown.",
    "vocabulary_key": "A tokenizer key that the build reads. The value lists the types that it accepts.",
}

FAMILIES = {
    "arguments": "arguments/PROGRAM: a flag that the program accepts. The value says what follows it.",
    "command_line": "command_line/parser: a message or trait of the parser. command_line/removed: a flag "
    "that is declared only to be refused. command_line/presets: a key that only presets have. "
    "command_line/tools: a name that --tools takes. command_line/programs: a line that one program prints.",
    "adapters": "adapters/lora and adapters/control-vector: a check on such a file, or how it is applied.",
    "backends": "backends/cuda, /rocm, /metal, /vulkan and /sycl: when the back end refuses an operation, "
    "and how it names its devices. backends/loader: what llama.cpp does about a refusal.",
    "converter": "What convert_hf_to_gguf.py knows. converter/classes and /projector-classes: a class name "
    "in config.json. converter/hashes: a tokenizer's hash, with its pre-tokenizer. converter/quantisation: "
    "a quant_method. converter/script: how it finds the class, and its messages.",
    "pre_tokenizers": "pre_tokenizers/splitting: a pre-tokenizer, with a digest of how it splits text. "
    "pre_tokenizers/forced-bos: one with which a BOS token is added whatever the file says.",
    "drafting": "drafting/server: what it does with a draft. drafting/layer-readers: a special --spec-type.",
    "projectors": "projectors/loader, projectors/encoders and projectors/types: what a projector must hold.",
    "doubt": "doubt/facts: a fact (KIND NAME) that the miner is unsure of. Under 'or' is its other possible "
    "value. doubt/verdicts: 'ok' or 'fails', if that verdict cannot be trusted. The value says why.",
    "engine": "engine/ARCHITECTURE: the ways in which its text or embedding model fails in Ollama's engine.",
    "graph": "What computing a model takes. graph/operations: a tensor, with the operations that use it. "
    "graph/kernels: an operation, with the line that it prints for a wrong type; or OPERATION TYPE, which "
    "its CPU kernel takes. graph/traits: rope, gating, diffusion or drafter, and an architecture that has "
    "it. graph/checks: a check or limit, with the message that it prints.",
    "template": "template/names: the name of a built-in chat template. "
    "template/checks: how a template is tested at start-up. A check's value is the message that it prints. "
    "template/imports: Ollama's renderers by architecture, the edit distance within which it knows a "
    "template, and whether it runs Jinja. template/known: the digest of one that it knows.",
    "requests": "requests/server: what the server does with a part of a client's request. requests/handlers: "
    "the code that serves one family of Jinja templates. requests/formats: a chat format that is built in.",
    "layout": "layout/ARCHITECTURE: a clause of its loader. layout/_shared has those of all architectures.",
    "memory": "memory/traits: something that changes a build's use of memory, or what its --fit does. "
    "memory/front-end: a default of a runtime that sets up llama.cpp by itself, such as Ollama.",
    "sources": "sources/download: how -hf picks a file. sources/presets: how presets, --models-dir and "
    "config.ini are read. "
    "sources/programs: whether the build lacks the program `llama`.",
    "startup": "startup/context: a clause of the server's start-up. startup/order: where among them a "
    "message comes. startup/images: a projector whose images must fit in a micro-batch.",
}
"""Kinds that are written FAMILY/NAME. Each has a file of its own, which is read only when needed."""

UNMINED = "unmined"
DOUBTED_FACTS = "doubt/facts"
DOUBTED_VERDICTS = "doubt/verdicts"

CLASSES = "converter/classes"
PROJECTOR_CLASSES = "converter/projector-classes"
HASHES = "converter/hashes"
QUANTISATION = "converter/quantisation"
SCRIPT = "converter/script"
SPLITTING = "pre_tokenizers/splitting"
FORCED_BOS = "pre_tokenizers/forced-bos"
SERVER = "requests/server"
HANDLERS = "requests/handlers"
FORMATS = "requests/formats"
IMPORTS = "template/imports"
KNOWN_TEMPLATES = "template/known"

ValueKind = Literal[
    "text",
    "not-empty",
    "word",
    "int",
    "unsigned",
    "float",
    "file",
    "folder",
    "json",
    "metadata",
    "placement",
    "devices",
    "scaled-path",
    "cpu-mask",
    "cpu-range",
    "logit-bias",
    "bool",
    "ranges",
    "int-pair",
    "device-lists",
    "placement-lists",
    "unknown",
]
"""How a value is parsed. docs/data.md describes each. It is "unknown" if the miner did not understand."""

LOOP_VARIABLES = "ijklpqrs"
"""The variables that count the turns of nested loops, outermost first."""

Stage = Literal["construct", "validate", "image", "forward", "request"]
Cause = Literal["error", "nil", "zero", "index", "shape", "panic", "doubt"]


def family_of(kind: str) -> str:
    """The FAMILY of FAMILY/NAME. Any other kind is its own family."""
    family, _, _ = kind.partition("/")
    return family


def labels_of(kind: str, name: str) -> tuple[str, str, str]:
    """The names under which a fact can be listed as UNMINED: its family's, its kind's and its own."""
    return family_of(kind), kind, f"{kind} {name}"


class UnknownKindError(Exception):
    """Code asked for a kind of fact that does not exist. This is a bug, not bad input."""


@cache
def require_known_kind(kind: str) -> None:
    """Raise UnknownKindError unless this is a kind of fact, so that a typo does not read as 'unsupported'."""
    family, _, name = kind.partition("/")
    if kind in KINDS or (name and family in FAMILIES):
        return
    raise UnknownKindError(f"{kind!r} is not a kind of fact. The kinds are listed in table/kinds.py.")


class ClassFacts(TypedDict, total=False):
    """What the converter does with a class name from config.json."""

    architectures: list[str]
    """The GGUF architectures that it may write, the usual one first. Absent if the source does not tell."""
    hashed: Literal["always", "sometimes"]
    """Whether the tokenizer must have a known hash. "sometimes": the class has other ways to read one."""
    quantisation: list[str]
    """The quantisation methods that only this class reads."""
    dequantises: bool
    """The class has its own code for quantised weights, which may read further methods."""


class Step(TypedDict):
    """One way in which the server rewrites a request's messages, and the formula for when it does."""

    name: str
    when: str


class Handler(TypedDict):
    """The code that serves a request with Jinja. The first whose formula holds is chosen."""

    when: str
    reads_schema: bool | None
    """Whether it makes a grammar of the request's JSON schema. None if its code was not found."""
    steps: list[Step]


class Format(TypedDict):
    """A chat format that serves a request without Jinja. The first whose formula holds is chosen."""

    when: str
    drops: list[str] | None
    """The roles whose messages it leaves out, and "late-system". None if that is not known."""


class KnownTemplate(TypedDict):
    """A Jinja template for which Ollama has one of its own, as much of it as bounds an edit distance."""

    gets: str
    """The name of Ollama's template."""
    characters: dict[str, int]
    """How often each character occurs."""
    pieces: list[str]
    """For each piece that starts with a tag, CHECKSUM:LENGTH."""


class FlagFacts(TypedDict, total=False):
    """The value of a fact of the kind arguments/PROGRAM. Another name for a flag has only `same_as`."""

    same_as: str
    """The flag's main name, under which the other facts stand."""
    takes: list[ValueKind]
    """The kind of each word that follows it. Absent if their number is not known."""
    words: list[str]
    """The words that it accepts as its value, besides any numbers."""
    separator: str
    """If its value is a list: "csv" for commas with quoting, or else the characters that separate items."""
    least: float
    most: float
    never: list[float]
    """Numbers that it refuses, though they are within its limits."""
    only: list[float]
    """The only numbers that it accepts."""
    finite: bool
    is_lenient: bool
    """Whether it refuses no item: one that does not start with a number is read as 0."""
    error: str
    """What it prints about a value that it refuses, as a printf format."""
    variable: str
    """The environment variable that sets it."""
    opposite: str
    """For one of a pair such as --mmap and --no-mmap, the other."""
    is_negative: bool
    """Whether it is the one of such a pair that turns the setting off."""
    effect: Literal["exits", "chooses-model", "acts"]
    """It "exits" without loading a model, "chooses-model" from a hub, or "acts" on files or the network."""
    replaced_by: list[str]
    """For a removed flag, those that its error names instead."""


@cache
def engine_list(name: str) -> tuple[str, ...]:
    """One of the hand-kept lists about the engine's back end, in data/ollama_engine.json."""
    return tuple(read_knowledge("ollama_engine.json")[name]["items"])


class EngineFailure(TypedDict):
    """One way to fail. Of those that apply to a file, the first is what happens. Its texts are formulas."""

    stage: Stage
    cause: Cause
    """An "error" is returned, and "doubt" marks source that was not understood. The others are crashes."""
    fault: str
    """The condition that is wrong with the file."""
    reached: NotRequired[str]
    """The condition under which the engine gets there."""
    loops: NotRequired[list[str]]
    """How often each loop around it runs."""
    prints: NotRequired[str]
    """A printf format, not a formula."""
    values: NotRequired[list[str]]
    """For the placeholders of `prints`."""


class EngineModel(TypedDict):
    """All the ways in which one of the engine's models fails."""

    keys: dict[str, str]
    """The type as which its formulas read each key that holds one value."""
    define: dict[str, str]
    """The formulas that others share, by name. Each takes its variables in alphabetical order."""
    turns: dict[str, list[str]]
    """For each outermost loop, the formulas in `i` that tell its turns apart. Most layers agree on all."""
    failures: list[EngineFailure]


class KeyRepair(TypedDict):
    """A key that Ollama sets if it is absent, or has one of the values in `replaces`."""

    key: str
    type: str
    value: str | int
    replaces: list[str | int]
    triggers: bool
    """Whether a fault in this key starts the repair. The other keys are only repaired along with it."""


class Repair(TypedDict):
    """Keys that Ollama repairs in a file that has all the `tokens` (texts by id), and one other mark."""

    tokens: dict[str, str]
    any_token: dict[str, str]
    any_in_template: list[str]
    keys: list[KeyRepair]
