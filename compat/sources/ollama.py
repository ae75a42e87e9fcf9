"""The Ollama registry."""

import os
import re
from dataclasses import replace
from functools import partial

from ..model import InputError
from . import url
from .files import File, Selection
from .http import Client
from .ranged import open_ranged
from .references import OllamaRef

_LAYER = "application/vnd.ollama.image."
_HEADERS = {
    "Accept": "application/vnd.docker.distribution.manifest.v2+json",
    "User-Agent": "ollama/0.0.0 (ggufcheck) Go/0",  # some manifests are refused to other agents
}


def select(client: Client, ref: OllamaRef) -> Selection:
    base = f"{_registry(ref.host)}/v2/{ref.name}"
    name = f"{ref.name.removeprefix('library/')}:{ref.tag}"
    response, manifest = client.json(f"{base}/manifests/{ref.tag}", _HEADERS)
    if response.status_code == 404:
        raise InputError("not-found", f"The Ollama registry has no {name}.", "Check the name and the tag.")
    if not response.ok:
        raise url.refusal(response)
    layers = manifest.get("layers") if isinstance(manifest, dict) else None

    def layer(role: str) -> File | None:
        for entry in layers if isinstance(layers, list) else ():
            digest = str(entry.get("digest")) if isinstance(entry, dict) else ""
            if re.fullmatch(r"sha256:\w+", digest) and entry.get("mediaType") == _LAYER + role:
                opener = partial(
                    open_ranged, client, partial(str, f"{base}/blobs/{digest}"), url.refusal, _HEADERS
                )
                full = f"{ref.host}/{ref.name}:{ref.tag}" if ref.host else name
                return File(f"ollama:{full}", name, opener, revision=digest)
        return None

    if not (model := layer("model")):
        raise InputError("no-gguf", f"{name} holds no GGUF layer.", "Choose a tag that is a GGUF model.")
    return Selection((replace(model, projector=layer("projector")),))


def _registry(host: str | None) -> str:
    if host is None:
        return (os.environ.get("GGUFCHECK_OLLAMA_REGISTRY") or "https://registry.ollama.ai").rstrip("/")
    return f"{'http' if re.fullmatch(r'(localhost|127[0-9.]+)(:[0-9]+)?', host) else 'https'}://{host}"
