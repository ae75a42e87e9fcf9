"""The programs around llama.cpp that have settings of their own, as listed in data/log_programs.json.

Advice is kept as steps, whose flags are fields. `worded` makes the text, for one program.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..util.files import read_knowledge

_PROGRAMS = read_knowledge("log_programs.json")
_SETTINGS = {program["name"]: program["settings"] for program in _PROGRAMS}
_NOTHING_TO_SET = "Update the program, or try another file: it has no setting for this."


class Step(NamedTuple):
    """A piece of advice that a program's user can follow either whole or not at all."""

    say: str
    """Whole sentences, with {} in the place of each of `flags`."""
    flags: tuple[str, ...] = ()
    """llama.cpp's flags, each with its value if it has one."""
    only_llama_cpp: bool = False
    """Whether it is about llama.cpp's command line in a way that no other program's setting stands for."""


Advice = tuple[Step, ...]


def program_of(log: str) -> str | None:
    """Name the program that wraps llama.cpp, as --runtime does. None if the log shows none."""
    log += "\n"
    for program in _PROGRAMS:
        if any(mark in log for mark in program["marks"]):
            return str(program["name"])
    return None


def takes_flags(program: str | None) -> bool:
    """Whether a program is started with llama.cpp's own flags."""
    return program not in _SETTINGS


def worded(advice: Iterable[Step], program: str | None) -> str:
    """Write advice in a program's words, without the steps for which it has no setting."""
    if takes_flags(program):
        return " ".join(_filled(step, step.flags) for step in advice)
    texts = []
    for step in advice:
        settings = [_setting(flag, _SETTINGS[program]) for flag in step.flags]
        if all(settings) and not step.only_llama_cpp:
            texts.append(_filled(step, settings))
    return " ".join(texts) or _NOTHING_TO_SET


def _filled(step: Step, settings: Iterable[str]) -> str:
    if not step.flags:
        return step.say
    return step.say.format(*(f"`{setting}`" for setting in settings))


def _setting(flag: str, settings: Mapping[str, str]) -> str:
    """Return the setting that stands for a flag and its value. It is empty if there is none."""
    name, _, value = flag.partition(" ")
    setting = settings.get(flag) or settings.get(name, "")
    return setting.format(value).rstrip(" =")
