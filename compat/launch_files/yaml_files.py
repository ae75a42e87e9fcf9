"""Reads a YAML file as llama-swap's configuration or as a Compose file, whichever it is."""

from . import compose, llama_swap, yaml_values
from .base import LaunchFile, PendingEntry, mistake


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the file's services or models."""
    body = yaml_values.load(file.text)
    if "services" in body or "include" in body:
        return compose.entries(file, body)
    if "models" in body:
        return llama_swap.entries(file, body, file.surroundings)
    raise mistake("It is YAML, but has neither llama-swap's `models` nor Compose's `services`.")
