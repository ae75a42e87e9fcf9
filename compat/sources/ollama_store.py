"""Models that Ollama has already pulled."""

import json
import os
from dataclasses import replace
from pathlib import Path

from . import local
from .files import File, Selection
from .references import OllamaRef

LAYER = "application/vnd.ollama.image."


def digests(manifest: object) -> dict[str, str]:
    """A manifest's first layer of each role."""
    layers = manifest.get("layers") if isinstance(manifest, dict) else None
    entries = [entry for entry in layers if isinstance(entry, dict)] if isinstance(layers, list) else []
    pairs = (
        (str(entry.get("mediaType")).removeprefix(LAYER), str(entry.get("digest")))
        for entry in reversed(entries)
    )
    return {role: digest for role, digest in pairs if digest.startswith("sha256:") and digest[7:].isalnum()}


def select(ref: OllamaRef) -> Selection | None:
    stores = (os.environ.get("OLLAMA_MODELS"), "~/.ollama/models", "/usr/share/ollama/.ollama/models")
    for store in (Path(place).expanduser() for place in stores[: 1 if stores[0] else None] if place):
        try:
            manifest = store / "manifests" / (ref.host or "registry.ollama.ai") / ref.name / ref.tag
            layers = digests(json.loads(manifest.read_bytes()))
        except (OSError, ValueError):
            continue
        files: dict[str, File] = {
            role: replace(
                local.file(store / "blobs" / digest.replace(":", "-")),
                name=ref.shown,
                revision=digest,
                beside=None,
            )
            for role, digest in layers.items()
        }
        if "model" in files:
            return Selection(
                (replace(files["model"], ref=f"ollama:{ref.shown}", projector=files.get("projector")),)
            )
    return None
