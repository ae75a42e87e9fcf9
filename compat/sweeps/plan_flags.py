"""The flags of a plan: their values, the mistakes in them, and how a runtime's arguments spell them."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..launch.flag_uses import FLAGS_BY_NAME, FlagSet
from ..launch.flag_values import ON_OFF
from ..launch.flags import normalize_flag, parse_flags
from ..util.formatting import closest_match, quote
from .plan_toml import Table

SERVER, BENCH = "llama-server", "llama-bench"
PROGRAM_KINDS = {SERVER: "server", BENCH: "bench"}
"""The programs that a plan may name, and what the support table calls each."""
MACHINE_KEYS = ("ram", "vram", "unified", "backend")
_SECRETS = ("hf-token", "hft", "api-key")
_MODEL_SOURCES = ("path", "url", "repo", "file")
# What logs, llama-cpp-python and Ollama call a setting, to its flag.
_OTHER_NAMES = {
    "n-ctx": "ctx-size",
    "num-ctx": "ctx-size",
    "n-batch": "batch-size",
    "num-batch": "batch-size",
    "n-ubatch": "ubatch-size",
    "n-parallel": "parallel",
    "n-seq-max": "parallel",
    "n-threads": "threads",
    "num-thread": "threads",
    "num-gpu": "n-gpu-layers",
    "type-k": "cache-type-k",
    "type-v": "cache-type-v",
    "use-mmap": "mmap",
    "use-mlock": "mlock",
}
_MISSPELLING_LIKENESS = 0.8
# Commas separate llama-bench's values, so these flags have another sign where the server has a comma.
_BENCH_SEPARATORS = {"--tensor-split": "/", "--device": "/", "--override-tensor": ";"}
_BENCH_PAIR = "-pg"
_BENCH_LIST_OR_RANGE = r".*,.*|-?\d+-\d+(?:[+*]\d+)?"

Value = bool | int | float | str
Cell = dict[str, Value]
"""One value for each of a plan's flags, by the flag's name without dashes."""
Axes = dict[str, list[Value]]
"""The values of each flag, by its name without dashes."""


class PlanSyntax(NamedTuple):
    """Turns a plan's names and values into a runtime's words."""

    known: FlagSet
    """The flags that the program has on any build."""
    program: str = SERVER

    def name_among(self, name: str, axes: Axes) -> str:
        """Return the name that `axes` have for the same flag, such as ngl for n-gpu-layers; else `name`."""
        if name in axes:
            return name
        main_name = self._main_name(name)
        return next((other for other in axes if self._main_name(other) == main_name), name)

    def _main_name(self, name: str) -> str:
        flag = self.flag(name)
        return next((form.name for form in self.known.forms(flag)), flag)

    def flag(self, name: str) -> str:
        """Add the dashes to a flag's name: one for a short flag such as `ngl`, and otherwise two."""
        if not self.known.forms(f"--{name}") and self.known.forms(f"-{name}"):
            return f"-{name}"
        return f"--{name}"

    def words(self, cell: Mapping[str, Value], bare_flash: bool = False) -> list[str]:
        """Write a cell as arguments. `bare_flash` is for the builds whose --flash-attn takes no value."""
        words = []
        for name, value in cell.items():
            flag = self.flag(name)
            is_on = self._on_or_off(flag, value)
            if self.program == BENCH and not self.is_switch(flag):
                words += [flag, self._bench_value(name, value)]
            elif is_on is None:
                words += [flag, str(value)]
            elif _takes_on_off(flag, bare_flash):
                words += [flag, "on" if is_on else "off"]
            elif is_on:
                words.append(flag)
            else:
                words += self._turning_off(flag)
        return words

    def _bench_value(self, name: str, value: Value) -> str:
        """Only 1 and 0 mean on and off to every build of llama-bench."""
        text = str(int(value) if isinstance(value, bool) else value)
        flag = self._main_name(name)
        if _takes_on_off(flag, bare_flash=False):
            return {"on": "1", "off": "0"}.get(ON_OFF.get(text, ""), text)
        return text.replace(",", _BENCH_SEPARATORS.get(flag, ","))

    def is_switch(self, flag: str) -> bool:
        """Tell whether a flag takes a value on no build."""
        forms = self.known.forms(flag)
        return bool(forms) and all(form.arity == 0 for form in forms)

    def _on_or_off(self, flag: str, value: Value) -> bool | None:
        """Tell whether a value turns a flag on, or off. None if it is the flag's argument instead."""
        if isinstance(value, bool):
            return value
        is_number_for_on_off = isinstance(value, int) and _takes_on_off(flag, bare_flash=False)
        if self.is_switch(flag) or is_number_for_on_off:
            return {"on": True, "off": False}.get(ON_OFF.get(str(value), ""))
        return None

    def _turning_off(self, flag: str) -> list[str]:
        """A switch's negative form, if it has one. Otherwise the flag is just left out."""
        for form in self.known.forms(flag):
            if form.opposite and not form.is_negative:
                return [form.opposite]
        negated = f"--no-{flag.lstrip('-')}"
        return [negated] if self.known.forms(negated) else []


def _takes_on_off(flag: str, bare_flash: bool) -> bool:
    spec = FLAGS_BY_NAME.get(flag)
    if spec is None or (bare_flash and spec.field == "flash"):
        return False
    return spec.takes_on_off


def read_axes(table: Table, syntax: PlanSyntax) -> Axes:
    """Read a table of flags. Raises InputError for a mistake in a name or a value."""
    for key in table.values:
        _check_name(table, key, syntax)
        _check_values(table, key, syntax)
    return {flag_name(key): flag_values(table, key) for key in table.values}


def flag_name(key: str) -> str:
    """Return a flag's name without its leading dashes, and with hyphens for underscores."""
    return key.lstrip("-").replace("_", "-")


def flag_values(table: Table, key: str) -> list[Value]:
    """Return the values that a table lists for a flag."""
    values = []
    for item in table.items(key):
        value = item
        if isinstance(item, list):  # A list inside the list is one value, such as a tensor split.
            value = ",".join(str(part) for part in item)
        if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
            raise table.mistake(key, "It must be a number, a string, true or false, or a list of them.")
        values.append(value)
    return values


def _check_name(table: Table, key: str, syntax: PlanSyntax) -> None:
    name = flag_name(key)
    flag = syntax.flag(name)
    if name in _SECRETS:
        raise table.mistake(key, "A secret would end up in every report.", "Give it in the environment.")
    if flag in FLAGS_BY_NAME and FLAGS_BY_NAME[flag].source in _MODEL_SOURCES:
        raise table.mistake(key, "A plan does not name its models with a flag.", "List them in `models`.")
    if syntax.known.forms(flag):
        return
    if name in MACHINE_KEYS:
        raise table.mistake(key, "It describes the machine, and is no flag.", "Move it under [machine].")
    # A name that is like none of llama.cpp's may be a fork's, and is passed on.
    long_names = (known.removeprefix("--") for known in syntax.known.names if known.startswith("--"))
    close = closest_match(name, long_names, _MISSPELLING_LIKENESS)
    if syntax.known.forms(f"--{_OTHER_NAMES.get(name)}"):
        close = _OTHER_NAMES[name]
    if close:
        raise table.mistake(key, f"No build has the flag {quote(name)}.", f"Did you mean {close}?")


def _check_values(table: Table, key: str, syntax: PlanSyntax) -> None:
    name = flag_name(key)
    for value in flag_values(table, key):
        # A flag that we do not read, such as --api-prefix, may have a use for an empty value.
        if not str(value).strip() and syntax.flag(name) in FLAGS_BY_NAME:
            raise table.mistake(key, "A value is empty.", "Fill it in, or write false to go without it.")
        words = syntax.words({name: value})
        if len(words) > 1 and syntax.is_switch(syntax.flag(name)):
            raise table.mistake(key, "It is a switch, and takes no value.", "Write true or false, or 1 or 0.")
        if syntax.program == BENCH:
            _check_single_value(table, key, words)
            continue
        for flag, text in parse_flags(words).unread:
            form = FLAGS_BY_NAME[normalize_flag(flag)].syntax or "it as llama-server --help shows"
            raise table.mistake(key, f"{flag} {quote(text)} is malformed.", f"Write {form}.")


def _check_single_value(table: Table, key: str, words: list[str]) -> None:
    """A list or range of llama-bench's own would put several launches into one cell."""
    if words[1:] and words[0] != _BENCH_PAIR and re.fullmatch(_BENCH_LIST_OR_RANGE, words[1]):
        raise table.mistake(key, f"{quote(words[1])} is several values.", "List each, as in [256, 512].")
