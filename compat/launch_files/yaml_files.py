"""Reads a YAML file as llama-swap's configuration or as a Compose file, whichever it is."""

from ..errors import InputError
from . import compose, llama_swap, yaml_values
from .base import LaunchFile, PendingEntry


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the file's services or models."""
    # Until llama-swap has filled in its variables, its file need not be valid YAML.
    documents = yaml_values.load_all(llama_swap.VARIABLE.sub("x", file.text))
    if any("services" in body or "include" in body for body in documents):
        return compose.entries(file)
    models = documents[0].get("models")
    if isinstance(models, dict) and any(
        isinstance(model, dict) and "cmd" in model for model in models.values()
    ):
        return llama_swap.entries(file)
    message = "It is YAML, but has neither llama-swap's `models` with a `cmd` nor Compose's `services`."
    raise InputError("no-model", message, "Check the spelling and the indentation.")
