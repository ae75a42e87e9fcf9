"""Hands a reference to its source."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..model import InputError
from . import local, ollama_store, references, settings
from .files import Selection

if TYPE_CHECKING:
    from .http import Client


class Locator:
    """Holds the connections that one command's references share. Close it when done."""

    def __init__(self, offline: bool = False) -> None:
        self._offline = offline or settings.offline()
        self._client: Client | None = None

    def locate(self, text: str) -> Selection:
        reference = references.parse(text, settings.endpoint())
        if isinstance(reference, Path):
            return local.select(reference)
        if isinstance(reference, references.OllamaRef) and (pulled := ollama_store.select(reference)):
            return pulled
        if self._offline:
            fix = "Drop --offline and unset HF_HUB_OFFLINE, or name a local file."
            raise InputError("offline", "It is not a local file, and requests are switched off.", fix)
        from . import http, hub, ollama, url  # a local check does not pay for importing requests

        client = self._client = self._client or http.Client(settings.endpoint(), settings.token())
        if isinstance(reference, references.HubRef):
            return hub.Repo(client, reference).select()
        if isinstance(reference, references.OllamaRef):
            return ollama.select(client, reference)
        return Selection((url.file(client, reference.url),))

    def close(self) -> None:
        if self._client:
            self._client.close()
