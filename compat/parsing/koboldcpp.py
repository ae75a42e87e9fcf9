"""Parses KoboldCpp's arguments, or the .kcpps file that replaces them. Mirrors `main` in koboldcpp.py."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..model import InputError
from ..model.command import Command, ModelArgument
from ..model.profiles import profile_of
from .local_paths import local_path

_Settings = dict[str, object]
"""Values, named as in KoboldCpp's own argument parser."""


def read(command: Command, words: Sequence[str], read_text: Callable[[str], str]) -> Command:
    """Fill in the command's model and flags. `read_text` returns the text of a settings file."""
    syntax = profile_of("koboldcpp").command_line
    settings = _parse_arguments(words, syntax)
    if settings.get("config"):
        settings = _read_settings(local_path(command.files, str(settings["config"])), read_text)
    elif _model(settings).lower().endswith(tuple(syntax["settings_extensions"])):
        settings = _read_settings(local_path(command.files, _model(settings)), read_text)

    flags = []
    for name, flag in syntax["settings"].items():
        if settings.get(name):
            flags += [flag, str(settings[name])]
    flags += [flag for name, flag in syntax["switches"].items() if settings.get(name)]
    command = command._replace(launches=(tuple(flags),))
    model = _model(settings)
    if model:
        return command._replace(models=(ModelArgument(path=model),))
    return command


def _model(settings: _Settings) -> str:
    """The model's path, which is empty if none is given."""
    model = settings.get("model_param") or settings.get("model")
    if isinstance(model, list):
        model = next(iter(model), None)
    return str(model or "")


def _parse_arguments(arguments: Sequence[str], syntax: Mapping[str, Any]) -> _Settings:
    words = []
    for argument in arguments:
        if argument.startswith("--"):
            words += argument.split("=", 1)
        else:
            words.append(argument)

    values: _Settings = {}
    for previous, word in pairwise(["", *words]):
        looks_like_model = word.lower().endswith((".gguf", *syntax["settings_extensions"]))
        takes_word = re.search(syntax["flags_with_file"], previous) or not looks_like_model
        if word.startswith("-"):
            if _setting_name(word) in syntax["switches"]:
                values[_setting_name(word)] = True
        elif previous.startswith("-") and takes_word:
            values[_setting_name(previous)] = word
        elif looks_like_model or not previous:
            values.setdefault("model_param", word)
    return values


def _setting_name(flag: str) -> str:
    if flag == "-m":
        return "model"
    return flag.lstrip("-")


def _read_settings(file: str, read_text: Callable[[str], str]) -> _Settings:
    try:
        return dict(json.loads(read_text(file)))
    except (TypeError, ValueError, RecursionError):
        message = "It is not a KoboldCpp settings file."
        raise InputError("unreadable", message, "Save the settings again from KoboldCpp.", file) from None
