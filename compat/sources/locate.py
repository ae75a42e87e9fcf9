"""Finds the source that has a reference's files."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from ..errors import NETWORK_CODES, InputError
from ..util.files import is_inherited_stream
from . import local, references
from .environment import first_variable, hub_endpoint, hub_is_offline, login_token, variable_token
from .records import File, Selection
from .references import HubRef, OllamaRef, Reference

if TYPE_CHECKING:
    from .http import Client
    from .offline import StoredFileLookup

_STALE_TOKEN = "The hub rejects the token that `hf auth login` saved, so it was asked without. Log in again."

Source = Callable[[Reference], Selection | None]
"""Selects the files that a reference names, or returns None to leave it to the next source."""


class HubAccess(NamedTuple):
    """Settings for the hub that override the environment's."""

    endpoint: str | None = None
    token: str | None = None
    max_rate_limit_wait: int = 60
    """The longest rate limit to wait out, in seconds."""
    offline: bool = False
    uses_saved_token: bool = True
    """Whether, without `token`, the one that the hub's own tools would find is used."""


class Locator:
    """Turns references into files, and holds the connections that they share. Close it when done.

    `recall` looks files up in the database; with `offline` it stands in for every source that is out of
    reach. What only remote files need is imported late: `requests` alone takes longer than a local check.
    """

    def __init__(
        self, offline: bool = False, recall: "StoredFileLookup | None" = None, hub: HubAccess | None = None
    ) -> None:
        self._hub = hub or HubAccess()
        self.is_offline = offline or self._hub.offline or hub_is_offline()
        # Only an explicit --offline: switching the hub off must not turn a mistyped path into a model.
        self._use_stored_paths = offline
        self._stored_files = recall
        self.endpoint = (self._hub.endpoint or hub_endpoint()).rstrip("/")
        self._clients: dict[str, Client] = {}
        self._lock = Lock()
        self.typed: Collection[str] = ()
        """The user's own arguments. Unlike what a file names, they may be pipes, and are always fetched."""
        self.guards: list[Callable[[str], None]] = []
        """Each raises InputError for an address that must not be fetched."""

    def parse(self, reference: str) -> Reference:
        """Parse a reference, or raise InputError."""
        return references.parse(reference, self.endpoint)

    def locate(self, reference: str | Reference) -> Selection:
        """Select the files that a reference names, or raise InputError."""
        is_typed = reference in self.typed
        if isinstance(reference, str):
            if is_typed and is_inherited_stream(reference):
                return Selection(files=(local.stream(Path(reference)),))
            reference = self.parse(reference)
        if not is_typed:
            self._refuse_guarded(reference)
        sources_without_network: list[Source] = [_from_disk, _from_ollama_store, self._from_database]
        if self.is_offline and isinstance(reference, HubRef):
            # The database may know other files of the repo than those which the runtime will find.
            position = 0 if reference.reads_cache else len(sources_without_network)
            sources_without_network.insert(position, _from_download_cache)
        for source in sources_without_network:
            selection = source(reference)
            if selection:
                return selection
        if isinstance(reference, Path):
            return local.select(reference)  # opening its file reports that it is missing
        try:
            return self._from_server(reference)
        except InputError as error:
            falls_back = (
                error.code in NETWORK_CODES and isinstance(reference, HubRef) and reference.reads_cache
            )
            cached = _from_download_cache(reference) if falls_back else None
            if cached is None:
                raise
            return cached._replace(warnings=(f"{error.message} The downloaded file is checked instead.",))

    def hub_folder(self, reference: HubRef) -> dict[str, File]:
        """The files of any kind in one folder of a repo, by name."""
        client = self._connect(reason="It has not been read before")
        from . import hub

        return hub.folder(client, reference)

    def search(self, author: str | None, text: str | None, limit: int | None) -> Iterator[str]:
        """References to the hub's GGUF repos that match, the most downloaded first."""
        client = self._connect(reason="A search needs the hub")
        from . import hub

        return (f"hf:{name}" for name in hub.search(client, author, text, limit))

    def close(self) -> None:
        """Close the connections."""
        for client in self._clients.values():
            client.close()

    def _refuse_guarded(self, reference: Reference) -> None:
        """Only a URL or another registry has a host of its own choosing."""
        for guard in self.guards:
            if isinstance(reference, references.UrlRef):
                guard(reference.url)
            elif isinstance(reference, OllamaRef) and reference.host:
                guard(reference.short_name.removesuffix(":latest"))

    def _from_database(self, reference: Reference) -> Selection | None:
        if not self._stored_files:
            return None
        from . import offline

        is_offline = self.is_offline
        if isinstance(reference, Path):
            is_offline = self._use_stored_paths
        selection = offline.earlier_revision(reference, self._stored_files, is_offline)
        if selection is None and is_offline:
            return offline.select(reference, self._stored_files)
        return selection

    def _from_server(self, reference: HubRef | OllamaRef | references.UrlRef) -> Selection:
        endpoint = None
        if isinstance(reference, HubRef) and reference.as_llama_cpp and not self._hub.endpoint:
            endpoint = first_variable("MODEL_ENDPOINT")  # llama.cpp prefers it to HF_ENDPOINT
        client = self._connect(reason="It is neither a local file nor in the database", endpoint=endpoint)
        from . import hub, ranged

        if isinstance(reference, HubRef):
            selection = hub.from_hub(client, reference)
            if client.has_dropped_token:
                return selection._replace(warnings=(*selection.warnings, _STALE_TOKEN))
            return selection
        if isinstance(reference, OllamaRef):
            return hub.from_ollama(client, reference)
        return Selection(files=(ranged.file_at(client, reference.url),))

    def _connect(self, reason: str, endpoint: str | None = None) -> "Client":
        """The shared client. `reason` starts the error message if requests are forbidden."""
        if self.is_offline:
            fix = "Drop --offline and unset HF_HUB_OFFLINE, or name a local file."
            raise InputError("offline", f"{reason}, and requests are switched off.", fix)
        from .http import Client

        endpoint = (endpoint or self.endpoint).rstrip("/")
        with self._lock:
            if endpoint not in self._clients:
                uses_saved = self._hub.uses_saved_token and endpoint == self.endpoint
                given = self._hub.token or (variable_token() if uses_saved else None)
                self._clients[endpoint] = Client(
                    endpoint,
                    given or (login_token() if uses_saved else None),
                    self._hub.max_rate_limit_wait,
                    may_drop_token=not given,
                )
            return self._clients[endpoint]


def _from_disk(reference: Reference) -> Selection | None:
    if isinstance(reference, Path) and os.path.lexists(reference):
        return local.select(reference)
    return None


def _from_download_cache(reference: Reference) -> Selection | None:
    from . import offline

    return offline.downloaded(reference) if isinstance(reference, HubRef) else None


def _from_ollama_store(reference: Reference) -> Selection | None:
    if isinstance(reference, HubRef) and reference.via_ollama and not reference.path:
        reference = OllamaRef(host="hf.co", name=reference.repo, tag=reference.tag or "latest")
    if not isinstance(reference, OllamaRef):
        return None
    from . import caches

    return caches.pulled_model(reference)
