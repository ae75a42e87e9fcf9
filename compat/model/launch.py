"""The llama-server flags that bear on loading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .errors import InputError
from .text import quote

_SWITCHES: dict[str, tuple[str, bool]] = {
    "--mmap": ("mmap", True),
    "--no-mmap": ("mmap", False),
    "--mmproj-auto": ("mmproj_auto", True),
    "--no-mmproj": ("mmproj_auto", False),
    "--no-mmproj-auto": ("mmproj_auto", False),
    "--jinja": ("jinja", True),
    "--no-jinja": ("jinja", False),
}
_OPTIONS = {
    "--mmproj": "mmproj",
    "-mm": "mmproj",
    "--chat-template": "template",
    "--chat-template-file": "template_file",
    "--model-draft": "draft",
    "--spec-draft-model": "draft",
    "-md": "draft",
    "--spec-type": "spec_type",
    "--override-kv": "overrides",
}
_CONVERTERS: dict[str, Any] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": {"true": True, "false": False}.__getitem__,
}


@dataclass(frozen=True)
class Launch:
    """`jinja` is None for the build's default. `overrides` maps a key to (int|float|bool|str, value)."""

    flags: tuple[str, ...] = ()
    mmap: bool = True
    mmproj: str | None = None
    mmproj_auto: bool = True
    jinja: bool | None = None
    template: str | None = None
    template_file: str | None = None
    draft: str | None = None
    spec_type: str | None = None
    overrides: dict[str, tuple[str, Any]] = field(default_factory=dict)

    @property
    def drafts_with_mtp(self) -> bool:
        return "draft-mtp" in (self.spec_type or "").split(",")

    @classmethod
    def parse(cls, flags: Sequence[str]) -> "Launch":
        """Read pasted flags; those that do not bear on loading are ignored."""
        settings: dict[str, Any] = {"overrides": {}}
        words = iter(flags)
        for word in words:
            flag, attached, value = word.partition("=")
            flag = flag.replace("_", "-") if flag.startswith("--") else flag  # as llama.cpp does
            if flag in _SWITCHES:
                settings.update([_SWITCHES[flag]])
            elif flag in _OPTIONS:
                if (given := value if attached else next(words, None)) is None:
                    raise InputError("invalid-flags", f"{flag} needs a value.", "Give one after it.")
                if flag == "--override-kv":
                    settings["overrides"].update(_overrides(given))
                else:
                    settings[_OPTIONS[flag]] = given
        return cls(tuple(flags), **settings)


def _overrides(text: str) -> Iterator[tuple[str, tuple[str, Any]]]:
    for item in text.split(","):
        key, _, typed = item.partition("=")
        kind, _, value = typed.partition(":")
        try:
            yield key, (kind, _CONVERTERS[kind](value))
        except (KeyError, ValueError):
            fix = "Write KEY=TYPE:VALUE, with the type int, float, bool or str."
            raise InputError("invalid-flags", f"--override-kv {quote(item)} is malformed.", fix) from None
