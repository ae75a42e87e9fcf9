"""The llama-server flags that bear on loading and on memory, in their present and former spellings."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import InputError
from .text import quote

_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_ALL_LAYERS = 9999
_CONVERTERS: dict[str, Any] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": {"true": True, "false": False}.__getitem__,
}
_ON_OFF = {
    "on": "on",
    "1": "on",
    "true": "on",
    "enabled": "on",
    "off": "off",
    "0": "off",
    "false": "off",
    "disabled": "off",
    "auto": "auto",
}


def _count(text: str) -> int:
    if not -1 <= (number := int(text)) < 1 << 31:
        raise ValueError(text)
    return number


def _layers(text: str) -> int | None:
    return None if text in ("auto", "-1") else _ALL_LAYERS if text in ("all", "-2") else _count(text)


def _shares(text: str) -> tuple[float, ...]:
    shares = tuple(float(part) for part in re.split(r"[,/]", text))
    if not all(0 <= share < 1e12 for share in shares):
        raise ValueError(text)
    return shares


def _overrides(text: str) -> Iterator[tuple[str, tuple[str, Any]]]:
    for item in text.split(","):
        key, _, typed = item.partition("=")
        kind, _, value = typed.partition(":")
        yield key, (kind, _CONVERTERS[kind](value))


def _placements(text: str) -> list[tuple[str, str]]:
    pairs = [item.rsplit("=", 1) for item in text.split(",")]
    return [(re.compile(pattern).pattern, device) for pattern, device in pairs]


def _experts_of_first(text: str) -> list[tuple[str, str]]:
    layers = "|".join(map(str, range(min(_count(text), 512))))
    return [(rf"blk\.({layers}){_EXPERTS}", "CPU")]


def _table(rows: dict[str, Any]) -> dict[str, Any]:
    return {flag: meaning for flags, meaning in rows.items() for flag in flags.split()}


_SWITCHES: dict[str, tuple[str, Any]] = _table(
    {
        "--mmap": ("mmap", True),
        "--no-mmap": ("mmap", False),
        "--mlock": ("mlock", True),
        "--mmproj-auto": ("mmproj_auto", True),
        "--no-mmproj --no-mmproj-auto": ("mmproj_auto", False),
        "--no-mmproj-offload": ("mmproj_offload", False),
        "--jinja": ("jinja", True),
        "--no-jinja": ("jinja", False),
        "-kvu --kv-unified": ("kv_unified", True),
        "-no-kvu --no-kv-unified": ("kv_unified", False),
        "-nkvo --no-kv-offload": ("kv_offload", False),
        "--swa-full": ("swa_full", True),
        "-cmoe --cpu-moe": ("placements", [(_EXPERTS, "CPU")]),
    }
)
_OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = _table(
    {
        "-mm --mmproj": ("mmproj", str),
        "--chat-template": ("template", str),
        "--chat-template-file": ("template_file", str),
        "-md --model-draft --spec-draft-model": ("draft", str),
        "--spec-type": ("spec_type", str),
        "--spec-draft-n-max --draft-max --draft-n --draft": ("draft_depth", _count),
        "-ctkd --cache-type-k-draft --spec-draft-type-k": ("draft_cache_k", str),
        "-ctvd --cache-type-v-draft --spec-draft-type-v": ("draft_cache_v", str),
        "--override-kv": ("overrides", lambda text: list(_overrides(text))),
        "-c --ctx-size": ("context", _count),
        "-b --batch-size": ("batch", _count),
        "-ub --ubatch-size": ("ubatch", _count),
        "-np --parallel": ("slots", _count),
        "-ctk --cache-type-k": ("cache_k", str),
        "-ctv --cache-type-v": ("cache_v", str),
        "-ngl --gpu-layers --n-gpu-layers": ("gpu_layers", _layers),
        "-ts --tensor-split": ("tensor_split", _shares),
        "-sm --split-mode": ("split_mode", str),
        "-mg --main-gpu": ("main_gpu", _count),
        "-ot --override-tensor": ("placements", _placements),
        "-ncmoe --n-cpu-moe": ("placements", _experts_of_first),
        "-fit --fit": ("fit", lambda text: _ON_OFF[text] == "on"),
        "-fitc --fit-ctx": ("fit_context", _count),
        "-fitt --fit-target": ("fit_margins", _shares),
    }
)


@dataclass(frozen=True)
class Launch:
    """None stands for the build's default.

    `overrides` maps a key to (int|float|bool|str, value); `placements` pair a pattern of tensor names
    with a device; `flash` is on, off, auto, or "bare" for the flag without a value.
    """

    flags: tuple[str, ...] = ()
    mmap: bool = True
    mlock: bool = False
    mmproj: str | None = None
    mmproj_auto: bool = True
    mmproj_offload: bool = True
    jinja: bool | None = None
    template: str | None = None
    template_file: str | None = None
    draft: str | None = None
    spec_type: str | None = None
    draft_depth: int | None = None
    draft_cache_k: str = "f16"
    draft_cache_v: str = "f16"
    overrides: dict[str, tuple[str, Any]] = field(default_factory=dict)
    context: int | None = None
    batch: int | None = None
    ubatch: int | None = None
    slots: int | None = None
    kv_unified: bool | None = None
    kv_offload: bool = True
    cache_k: str = "f16"
    cache_v: str = "f16"
    flash: str | None = None
    swa_full: bool = False
    gpu_layers: int | None = None
    tensor_split: tuple[float, ...] = ()
    split_mode: str = "layer"
    main_gpu: int = 0
    placements: tuple[tuple[str, str], ...] = ()
    fit: bool | None = None
    fit_context: int | None = None
    fit_margins: tuple[float, ...] = (1024,)

    @property
    def drafts_with_mtp(self) -> bool:
        return "draft-mtp" in (self.spec_type or "").split(",")

    @classmethod
    def parse(cls, flags: Sequence[str]) -> "Launch":
        """Read pasted flags; the later of two counts, and those without bearing are ignored."""
        settings: dict[str, Any] = {"overrides": [], "placements": []}
        words = list(flags)
        while words:
            flag, attached, value = words.pop(0).partition("=")
            flag = flag.replace("_", "-") if flag.startswith("--") else flag  # as llama.cpp does
            words[:0] = [value] if attached and flag in (*_OPTIONS, "-fa", "--flash-attn") else []
            if flag in ("-fa", "--flash-attn"):
                name, setting = "flash", _ON_OFF[words.pop(0)] if words and words[0] in _ON_OFF else "bare"
            elif flag in _OPTIONS:
                name, setting = _OPTIONS[flag][0], _read(flag, words.pop(0) if words else None)
            elif flag in _SWITCHES:
                name, setting = _SWITCHES[flag]
            else:
                continue
            settings[name] = settings[name] + setting if isinstance(setting, list) else setting
        settings |= {"overrides": dict(settings["overrides"]), "placements": tuple(settings["placements"])}
        return cls(tuple(flags), **settings)


def _read(flag: str, given: str | None) -> Any:
    if given is None:
        raise InputError("invalid-flags", f"{flag} needs a value.", "Give one after it.")
    try:
        return _OPTIONS[flag][1](given)
    except (KeyError, ValueError, re.error):
        forms = {
            "overrides": "KEY=TYPE:VALUE, with the type int, float, bool or str",
            "placements": "PATTERN=DEVICE",
        }
        fix = f"Write {forms.get(_OPTIONS[flag][0], 'it as llama-server --help shows')}."
        raise InputError("invalid-flags", f"{flag} {quote(given)} is malformed.", fix) from None
