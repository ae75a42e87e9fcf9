"""The lines that runtimes print, and the cause that each stands for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..model import Effect

_NAME = r"'([^'\n]{0,200})'"
_ASSERT = r"GGML_ASSERT.{0,300}?"


class Symptom(NamedTuple):
    """`message` has {} for the subject, which is the first group of the pattern that matched."""

    code: str
    pattern: str
    message: str
    effect: Effect = "fails"


class Sighting(NamedTuple):
    symptom: Symptom
    subject: str | None
    line: str
    at: int


# The first that is found names the cause.
FAILURES = [
    Symptom(
        "not-a-model",
        r"CLIP cannot be used as main model|model architecture: 'clip'",
        "The file is a projector, not a language model.",
    ),
    Symptom(
        "unknown-architecture",
        rf"(?:unknown|unsupported) model architecture: {_NAME}",
        "This build has no loader for {}.",
    ),
    Symptom(
        "unknown-pre-tokenizer",
        rf"unknown pre-tokenizer type: {_NAME}",
        "This build has no pre-tokenizer {}.",
    ),
    Symptom(
        "unknown-tokenizer", rf"vocabulary: unknown tokenizer: {_NAME}", "This build has no tokenizer {}."
    ),
    Symptom(
        "unknown-projector", r"unknown projector type: ([\w.-]{1,60})", "This build has no projector type {}."
    ),
    Symptom(
        "unknown-tensor-type",
        r"invalid ggml type (\d{1,10})|of type (\d{1,10}) \(TYPE_\w+ REMOVED|invalid type \((\d{1,10})\)",
        "The file has tensors of type {}, which this build lacks.",
    ),
    Symptom(
        "unknown-tensor-type",
        r"type < GGML_TYPE_COUNT|TYPE_\w{1,20} REMOVED",
        "The file has tensors of a type that this build lacks.",
    ),
    Symptom(
        "missing-shard",
        r"failed to load GGUF split|i(?:llegal|nvalid) split file|corrupted model: \d+ tensors expected",
        "A shard is absent or misnamed, or was given in place of the first.",
    ),
    Symptom(
        "truncated-file",
        r"not within the file bounds|unexpectedly reached end of file",
        "The file is incomplete.",
    ),
    Symptom(
        "missing-key",
        r"key not found in model: ([\w.-]{1,200})",
        "This build needs the key {}, which the file lacks.",
    ),
    Symptom(
        "missing-key",
        r"cannot find tokenizer (?:vocab|scores)|cannot find token type list",
        "The file lacks a part of its vocabulary.",
    ),
    Symptom(
        "wrong-key-type",
        r"key ([\w.-]{1,200}) has wrong (?:array element )?type|invalid gguf type for ([\w.-]{1,200})",
        "The key {} is stored with another type than this build reads.",
    ),
    Symptom(
        "wrong-key-type",
        r"has wrong array element type|is not a [\w/, ]{1,60} array",
        "An array is stored with another type than this build reads.",
    ),
    Symptom("missing-merges", r"cannot find tokenizer merges", "The BPE vocabulary has no merges."),
    Symptom(
        "missing-tensor",
        rf"missing tensor {_NAME}|tensor {_NAME} not found",
        "This build needs the tensor {}, which the file lacks.",
    ),
    Symptom(
        "unused-tensor", r"wrong number of tensors", "The file has tensors that this build has no use for."
    ),
    Symptom(
        "vocab-size-mismatch",
        r"'(token_embd\.weight)' has wrong shape; expected +(\d{1,12}),[ \d,]{1,40}got +\2,",
        "The tokens and the rows of {} differ in number.",
    ),
    Symptom(
        "tensor-shape",
        rf"tensor {_NAME} has wrong shape",
        "The tensor {} has another shape than this build works out from the keys.",
    ),
    Symptom(
        "tensor-shape",
        r"not a multiple of block size",
        "A tensor's rows are no whole blocks of its type.",
    ),
    Symptom(
        "duplicate-token",
        r"id_to_token\.size\(\) == (?:vocab\.)?token_to_id",
        "Two token ids have the same text.",
    ),
    Symptom(
        "missing-token",
        r"(?:vocabulary|loading model|what\(\)): +(?:unordered_map::at|_Map_base::at|invalid unordered_map)",
        "This build looks up a token that the vocabulary lacks.",
    ),
    Symptom(
        "projector-mismatch",
        r"mismatch between text model \(n_embd",
        "The projector belongs to a model of another width.",
    ),
    Symptom(
        "draft-mismatch",
        r"draft model .{0,1000}is not compatible with the target",
        "The draft's vocabulary differs from the model's.",
    ),
    Symptom(
        "invalid-flags",
        r"V cache quantization requires|quantized V cache (?:requires|was requested)",
        "A quantised V cache needs flash attention.",
    ),
    Symptom(
        "invalid-flags",
        r"cache type \w+ with block size \d+ does not divide",
        "This model's heads are no whole blocks of the cache type.",
    ),
    Symptom(
        "invalid-flags",
        r"error: (?:invalid|unknown) argument: (\S{1,100})"
        r"|error while handling argument \"([^\"\n]{1,100})\"",
        "This build refuses the flag {}.",
    ),
    Symptom(
        "chat-template",
        r"chat template parsing error|failed to initialize chat template",
        "This build cannot run the chat template.",
    ),
    Symptom(
        "invalid-hyperparameter",
        r"invalid n_rot|wrong array length|n_expert\w* must be|error loading model hyperparameters"
        rf"|{_ASSERT}(?:hparams\.|n_rot)|only an expansion factor",
        "The loader refuses the file's values.",
    ),
    Symptom("runtime-refused", r"failed to open GGUF file", "The model's file cannot be opened."),
    Symptom(
        "invalid-flags",
        r"couldn't bind (?:HTTP|to) server socket",
        "The server cannot listen on its --host and --port: another program may be using them.",
    ),
    Symptom(
        "unsupported-gguf-version",
        r"GGUFv1 is no longer supported|GGUF file is version \d",
        "This build does not read the file's GGUF version.",
    ),
    Symptom(
        "invalid-container",
        r"invalid magic|gguf_init_from_\w{1,20}: (?!failed to read tensor info)",
        "The file is no GGUF, or its header is damaged.",
    ),
]
UNEXPLAINED = [
    Symptom(
        "runtime-refused",
        r"error loading model|failed to initialize the context: (?!failed to allocate)",
        "The runtime refuses this model.",
    ),
    Symptom(
        "runtime-refused",
        r"GGML_ASSERT|what\(\): +(?!std::bad_alloc)|: fatal error",
        "The runtime stops on a check of its own.",
    ),
]
WARNINGS = [
    Symptom(
        "special-token-mismatch",
        r"[Mm]ismatch in special tokens definition",
        "Some tokens look special but are not typed so. Loading goes on: this is never why a run dies.",
        "note",
    ),
    Symptom(
        "eos-not-eog",
        r"special_eos_id is not in special_eog_ids",
        "The EOS token is not on this build's list, but it stops on it all the same.",
        "note",
    ),
    Symptom(
        "eot-not-eog",
        r"special_eo[tm]_id is not in special_eog_ids",
        "The end-of-turn token is not on this build's list, but it stops on it all the same.",
        "note",
    ),
    Symptom(
        "control-token-type",
        rf"control-looking token: +(?:\d+ )?{_NAME}",
        "The token {} is not typed as a control token, which the build corrects itself.",
        "note",
    ),
    Symptom(
        "special-token-out-of-range",
        r"bad special token: '([\w.]{1,60}(?:bos|eos|eot|eom)_token_id)'",
        "{} is past the end of the vocabulary, so the build uses a default.",
        "warns",
    ),
    Symptom(
        "special-token-out-of-range",
        rf"bad special token: {_NAME}",
        "{} is past the end of the vocabulary, so the build uses a default.",
        "note",
    ),
    Symptom(
        "missing-pre-tokenizer",
        r"missing pre-tokenizer type",
        "The file names no pre-tokenizer, so the build uses a default that may cut text wrongly.",
        "warns",
    ),
    Symptom("double-bos", r"starts with 2 BOS tokens", "Prompts start with two BOS tokens.", "warns"),
    Symptom(
        "chat-template",
        r"defaulting to chatml|falling back to chatml",
        "The build cannot use the chat template, and falls back on ChatML.",
        "warns",
    ),
]


def sightings(symptoms: list[Symptom], log: str) -> Iterator[Sighting]:
    for symptom in symptoms:
        if match := re.search(symptom.pattern, log):
            subject = next((group for group in match.groups() if group is not None), None)
            yield Sighting(symptom, subject, line_at(log, match.start()), match.start())


def line_at(log: str, at: int) -> str:
    """Without the prefixes of Compose and journald, the time stamp, and an assertion's source position."""
    start, end = log.rfind("\n", 0, at) + 1, log.find("\n", at)
    line = log[max(start, at - 300) : at] + log[at : None if end < 0 else end][:400]
    prefix = r"^[\w.-]+ +\| |^.{0,80}?\w\[\d+\]: |^\d{4}-\d\d-\d\dT\S+ |^[\d.]+ [A-Z] |^\.+"
    for _ in range(2):
        line = re.sub(prefix, "", line)
    return re.sub(r"\S*[/\\][\w.-]+\.(?:c|cpp|h|cu):\d+:? ?", "", line).strip()
