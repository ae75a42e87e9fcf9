"""Parses the arguments of `ollama run`. Mirrors `runCmd` in Ollama's cmd/cmd.go."""

import re
from collections.abc import Sequence

from ..model.command import Command, ModelArgument
from ..model.profiles import profile_of


def named_model(name: str) -> ModelArgument:
    """Make the model that Ollama means by a name, such as qwen3:8b or hf.co/OWNER/REPO."""
    *_, last_part = name.split("/")
    if ":" not in last_part:
        name += ":" + profile_of("ollama").command_line["default_tag"]
    return ModelArgument(path=f"ollama:{name}", is_reference=True)


def read(command: Command, words: Sequence[str]) -> Command:
    """Fill in the command's model. No other subcommand loads one that is known beforehand."""
    flags_with_value = profile_of("ollama").command_line["flags_with_value"]
    remaining = iter(words)
    if next(remaining, None) == "run":
        for word in remaining:
            if re.search(flags_with_value, word):
                next(remaining, None)
            elif not word.startswith("-"):
                return command._replace(models=(named_model(word),), launches=((),))
    return command._replace(kind="utility")
