"""Metadata as a build sees it, typed strictly and after `--override-kv`, and commands that repair it.

The commands are those of the `gguf` package. ggufcheck itself never runs them.
"""

import re
from itertools import pairwise
from pathlib import PurePath
from typing import Any

from ..header.facts import Facts
from ..header.file_names import shard_name
from ..header.records import Value
from ..results import Finding
from ..table.capabilities import Capabilities
from ..util.files import read_knowledge
from ..util.formatting import command_line
from .base import RuleContext, printed

RECONVERT = "The file is at fault: get a newer conversion, or convert the model again."
_OVERRIDE_TYPES = {"f32": "float", "f64": "float", "bool": "bool", "str": "str"}
_OVERRIDE_BUFFER = 128  # the bytes that llama_model_kv_override has for a key, and for a text

_OVERRIDE = re.compile(r"(?P<key>[^=]+)=(?P<type>int|float|bool|str):(?P<value>.*)")
_SPECIAL_TOKEN_KEY = re.compile(r"tokenizer\.ggml\.(?P<role>bos|eos|eot|eom|unknown|padding|mask)_token_id")
_TEXT_OPTIONS = {"tokenizer.ggml.pre": "--pre-tokenizer", "general.name": "--general-name"}
# The hub's cache and Ollama's store name a file by its digest, so it must not be changed in place.
_SHARED_STORE = re.compile(r"[/\\](?:blobs|models--[^/\\]+[/\\]snapshots)[/\\]")
# gguf-set-metadata takes any text but the empty one for true.
_BOOLEANS = {"true": "true", "false": ""}


def override_type(value_type: str) -> str:
    """The name that --override-kv has for a GGUF type."""
    return _OVERRIDE_TYPES.get(value_type, "int")


class Keys:
    """Reads a model's keys. Mirrors `llama_model_loader::get_key` and `GKV::set`."""

    def __init__(self, context: RuleContext, build: Capabilities) -> None:
        self._facts = context.facts
        self._metadata = context.facts.header.metadata
        self._overrides = dict(context.launch.overrides)
        self._build = build
        self._comparison = context.comparison

    def find(self, key: str, wanted: str) -> Value | None:
        """The value that a read of type `wanted` meets. An override of another type is ignored."""
        if key in self._overrides:
            given_type, given = self._overrides[key]
            if given_type == override_type(wanted) and self._can_override(wanted):
                return Value(wanted, given)
        return self._metadata.get(key)

    def get(self, key: str, wanted: str) -> Any:
        """The value if it has the wanted type, else None."""
        value = self.find(key, wanted)
        if value is None or value.type != wanted:
            return None
        return value.data

    def override_flags(self, key: str, wanted: str, value: object) -> tuple[str, ...]:
        """The flags that set a key on this build. There are none if --override-kv cannot do it."""
        text = str(value)
        if isinstance(value, bool):
            text = text.lower()
        for part in (key, text):
            if len(part.encode()) >= _OVERRIDE_BUFFER or "," in part or "=" in part:
                return ()
        if wanted.startswith("arr") or not self._can_override(wanted):
            return ()
        return "--override-kv", f"{key}={override_type(wanted)}:{text}"

    cure = override_flags

    def pre_tokenizer_flags(self) -> tuple[str, ...]:
        """The flags that give the source model's pre-tokenizer, under a name that this build knows."""
        for name in self._comparison.pre_tokenizers if self._comparison else ():
            if self._build.has("pre_tokenizer", name):
                return self.override_flags("tokenizer.ggml.pre", "str", name)
        return ()

    def missing(self, key: str, wanted: str = "") -> Finding:
        """The finding for a required key that the file lacks. `wanted` is its type, if it has one value."""
        flags: tuple[str, ...] = ()
        fix = RECONVERT
        if wanted and self.override_flags(key, wanted, 0):
            value = self._value_from_tensors(key) or self._value_from_source(key, wanted)
            if value:
                flags = self.override_flags(key, wanted, value)
            else:
                flag = f"--override-kv {key}={override_type(wanted)}:VALUE"
                fix = f"Pass {flag}, with the value in the model's config.json. Or get a newer conversion."
        return Finding(
            code="missing-key",
            effect="fails",
            message=f"This build needs the key {key}, which the file lacks.",
            subjects=(key,),
            prints=printed(self._build, "missing-key", key),
            fix=fix,
            flags=flags,
        )

    def mistyped(self, key: str, wanted: str) -> Finding:
        """The finding for a key that is stored with another type than the build reads."""
        value = self._metadata[key]
        finding = Finding(
            code="wrong-key-type",
            effect="fails",
            message=f"{key} is stored as {value.type}; this build reads it only as {wanted}.",
            subjects=(key,),
            prints=printed(self._build, "key-type", key, value.type, wanted),
            fix=RECONVERT,
            blame="file",
        )
        if value.type == "arr":
            # Later builds often accept one value for each layer, so the file may be fine.
            message = f"{key} is stored as an array; this build reads it only as {wanted}."
            return finding._replace(message=message, blame="build")
        if _converts_exactly(value, wanted):
            return finding._replace(flags=self.override_flags(key, wanted, value.data))
        return finding

    def _value_from_tensors(self, key: str) -> int | None:
        """The value of a key that the tensors settle: the width of the model, or its number of layers."""
        tensors = self._facts.tensors
        _architecture, _, name = key.partition(".")
        if name == "embedding_length" and "token_embd.weight" in tensors:
            width, *_ = tensors["token_embd.weight"].shape or (None,)
            return width
        if name == "block_count" and self._facts.whole:
            return len({layer for tensor in tensors for layer in re.findall(r"^blk\.(\d+)\.", tensor)})
        return None

    def _value_from_source(self, key: str, wanted: str) -> float | None:
        """The value that the converter would copy from the source model's config.json."""
        if not self._comparison:
            return None
        _architecture, _, name = key.partition(".")
        known = read_knowledge("config_names.json").get(name)
        if not known:
            return None
        from ..sources.source_model import number_at  # a check without --source does not need it

        value = number_at(self._comparison.source.text_config, *known["names"])
        if wanted == "f32" or (isinstance(value, int) and value < 1 << 31):
            return value
        return None

    def _can_override(self, wanted: str) -> bool:
        return self._build.has("override_type", override_type(wanted))


def _converts_exactly(value: Value, wanted: str) -> bool:
    if str(value.data).startswith("-"):
        return False
    if wanted == "f32" and type(value.data) is int:
        return True
    return override_type(value.type) == override_type(wanted)


def with_repair_commands(finding: Finding, facts: Facts) -> Finding:
    """Add the commands that make a finding's overrides permanent, if the file is at fault."""
    if not finding.flags or finding.repairs or (finding.blocks and finding.blame != "file"):
        return finding
    commands: list[str] = []
    for flag, argument in pairwise(finding.flags):
        override = _OVERRIDE.fullmatch(argument)
        if flag != "--override-kv" or not override:
            continue
        for_override = repair_commands(facts, override["key"], override["type"], override["value"])
        if not for_override:  # half a repair is none
            return finding
        commands += for_override
    return finding._replace(repairs=tuple(commands))


def repair_commands(facts: Facts, key: str, value_type: str, value: str) -> tuple[str, ...]:
    """The command that sets a key, if there is one. Type and value are written as for --override-kv."""
    path = facts.summary.ref
    if not PurePath(path).is_absolute():
        return ()
    stored = facts.header.metadata.get(key)
    is_number_in_file = stored and stored.type not in ("str", "arr")
    if stored and is_number_in_file and override_type(stored.type) == value_type:
        written = _BOOLEANS.get(value, value)
        if str(stored.data).lower() == value:  # it is stored with the wrong width, which no tool changes
            return ()
        if not _SHARED_STORE.search(path):
            return (command_line(["gguf-set-metadata", path, key, written]),)
    special = _SPECIAL_TOKEN_KEY.fullmatch(key)
    if special:
        return copy_command(facts, "--special-token-by-id", special["role"], value)
    if key in _TEXT_OPTIONS:
        return copy_command(facts, _TEXT_OPTIONS[key], value)
    return ()


def copy_command(facts: Facts, *options: str) -> tuple[str, ...]:
    """The command that writes a corrected copy of a local file into the working folder, if there is one."""
    path = PurePath(facts.summary.ref)
    if not path.is_absolute() or shard_name(path.name):  # the other shards would have to be renamed too
        return ()
    return (command_line(["gguf-new-metadata", str(path), f"{path.stem}-fixed.gguf", *options]),)
