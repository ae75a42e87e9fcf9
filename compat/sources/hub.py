"""The Hugging Face hub and Ollama's registry: searching them, and listing a repo or a model."""

import os
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import quote as percent_encode
from urllib.parse import urlencode, urljoin

import requests

from ..errors import InputError
from ..util.formatting import quote
from . import choose, ranged
from .caches import layer_digests, select_layers
from .http import Client, JsonResponse, close_response, network_error
from .ranged import ExplainStatus, file_changed_error, open_ranged
from .records import MISSING_FILE, File, Selection
from .references import DEFAULT_REVISION, HubRef, OllamaRef, redact_url

_MAX_PAGES = 1000
_PAGE_SIZE = 1000
_SHA256_DIGITS = 64
_HOW_TO_LOG_IN = "set HF_TOKEN or run `hf auth login`"

_JsonObject = dict[str, Any]

_DEFAULT_REGISTRY = "https://registry.ollama.ai"
_HEADERS = {
    "Accept": "application/vnd.docker.distribution.manifest.v2+json",
    "User-Agent": "ollama/0.0.0 (ggufcheck) Go/0",  # some manifests are refused to other agents
}


def from_hub(client: Client, ref: HubRef) -> Selection:
    """List a repo, and select the files that the reference names."""
    pinned = _PinnedRepo(client, ref)
    return choose.select_in_repo(ref, list(pinned.content_ids), pinned.file)


def folder(client: Client, ref: HubRef) -> dict[str, File]:
    """List the files at the top of a repo, or in the folder that the reference names, by name."""
    pinned = _PinnedRepo(client, ref)
    paths = [path for path in pinned.content_ids if posixpath.dirname(path) == ref.path]
    return {posixpath.basename(path): pinned.file(path) for path in paths}


def search(client: Client, author: str | None, text: str | None, limit: int | None) -> Iterator[str]:
    """The names of GGUF repos, the most downloaded first."""
    parameters = {
        "filter": "gguf",
        "author": author,
        "search": text,
        "sort": "downloads",
        "limit": min(limit or _PAGE_SIZE, _PAGE_SIZE),
    }
    query = urlencode({name: value for name, value in parameters.items() if value})
    repos = _paged_items(client, f"{client.hub}/api/models?{query}", partial(_explain_status, client, None))
    return islice((str(item.get("id")) for item in repos), limit)


class _PinnedRepo:
    """A repo at the commit that its revision named when it was listed."""

    def __init__(self, client: Client, ref: HubRef) -> None:
        self._client = client
        self._ref = ref
        self._api_url = f"{client.hub}/api/models/{ref.repo}"
        self._explain_status = partial(_explain_status, client, ref)
        info = self._fetch_info()
        self._commit = str(info.get("sha") or ref.revision)
        self.content_ids = self._list_files(info)
        """The `File.content` of each path."""

    def file(self, path: str) -> File:
        def beside(name: str) -> File:
            return self.file(posixpath.join(posixpath.dirname(path), name))

        download_url = partial(self._download_url, path)
        return File(
            ref=self._ref.prefix + path,
            name=posixpath.basename(path),
            open=partial(open_ranged, self._client, download_url, self._explain_download_status),
            beside=beside,
            content=self.content_ids.get(path, MISSING_FILE),
            repo=self._ref.repo,
            revision=self._commit,
        )

    def _fetch_info(self) -> _JsonObject:
        address = self._api_url
        if self._ref.revision != DEFAULT_REVISION:
            address += f"/revision/{percent_encode(self._ref.revision, safe='')}"
        info: _JsonObject = _get_json(self._client, f"{address}?blobs=true", dict, self._explain_status).body
        return info

    def _list_files(self, info: _JsonObject) -> dict[str, str | None]:
        files = info.get("siblings")
        if isinstance(files, list) and files and all(_has_details(entry) for entry in files):
            return {
                str(entry.get("rfilename")): _content_id(entry, lfs_key="sha256", git_key="blobId")
                for entry in files
            }
        # A mirror may leave the details out of the repo's info.
        address = f"{self._api_url}/tree/{percent_encode(self._commit, safe='')}?recursive=true"
        return {
            str(entry.get("path")): _content_id(entry, lfs_key="oid", git_key="oid")
            for entry in _paged_items(self._client, address, self._explain_status)
            if entry.get("type") == "file"
        }

    def _download_url(self, path: str) -> str:
        """Ask where a file is served. No Range is sent: the hub would sign it as the only one allowed."""
        if path not in self.content_ids:
            raise InputError("not-found", "The repo has no such file.")
        commit = percent_encode(self._commit, safe="")
        address = f"{self._client.hub}/{self._ref.repo}/resolve/{commit}/{percent_encode(path)}"
        response = self._client.request("HEAD", address, leave_host=False)
        close_response(response)
        served = response.headers.get("X-Linked-Etag", "").strip('"')
        listed = self.content_ids[path] or ""
        if len(served) == _SHA256_DIGITS and listed.startswith("sha256:") and listed != f"sha256:{served}":
            raise file_changed_error()
        if response.is_redirect:
            return urljoin(response.url, response.headers["Location"])
        if not response.ok:
            raise self._explain_download_status(response)
        return response.url

    def _explain_download_status(self, response: requests.Response) -> InputError:
        if response.status_code == 404:  # the file was listed, so it has gone since
            return file_changed_error()
        return self._explain_status(response)


def _has_details(entry: object) -> bool:
    return isinstance(entry, dict) and "size" in entry


def _content_id(entry: _JsonObject, lfs_key: str, git_key: str) -> str | None:
    """A listed file's digest. None for a gated file, whose digest the hub masks."""
    lfs = entry.get("lfs")
    if isinstance(lfs, dict):
        kind, digest = "sha256", lfs.get(lfs_key)
    else:
        kind, digest = "git", entry.get(git_key)
    if not re.fullmatch(r"[0-9a-f]{40,64}", str(digest)):
        return None
    return f"{kind}:{digest}"


def _paged_items(client: Client, address: str, explain_status: ExplainStatus) -> Iterator[_JsonObject]:
    for _ in range(_MAX_PAGES):
        page = _get_json(client, address, list, explain_status)
        yield from (item for item in page.body if isinstance(item, dict))
        next_page = page.response.links.get("next", {}).get("url")
        if not next_page:
            return
        address = urljoin(page.response.url, next_page)
    raise network_error(client.hub, "its listing does not end")


def _get_json(client: Client, address: str, expected: type, explain_status: ExplainStatus) -> JsonResponse:
    reply = client.json(address)
    if not reply.response.ok:
        raise explain_status(reply.response)
    if not isinstance(reply.body, expected):
        raise network_error(address, "its answer is not in the hub's format")
    return reply


def _explain_status(client: Client, ref: HubRef | None, response: requests.Response) -> InputError:
    """Explain an error by the hub's own headers, which say more than the status does."""
    code = response.headers.get("X-Error-Code")
    hub_message = response.headers.get("X-Error-Message", "")
    is_unauthorised = response.status_code == 401 and not code and "Authorization" in response.request.headers
    if is_unauthorised or ("Invalid credentials" in hub_message and code != "GatedRepo"):
        fix = f"Make a new one, and {_HOW_TO_LOG_IN}."
        return InputError("bad-token", "The hub rejects your token.", fix)
    if ref is None:
        return ranged.explain_status(response)
    if code == "GatedRepo":
        return _gated(client, ref.repo)
    if code == "RevisionNotFound":
        message = f"The repo has no revision {quote(ref.revision)}."
        return InputError("not-found", message, "Name a branch, tag or commit that it has.")
    if code == "RepoNotFound" or (response.status_code == 401 and not code):
        return _repo_not_found(client, ref.repo)
    if code == "EgressLimitReached":
        message = f"The hub refuses {ref.repo}: its download limit is reached."
        return InputError("no-access", message, "Try another repo.")
    if "disabled" in hub_message:
        return InputError("no-access", f"The hub refuses {ref.repo}: it is disabled.", "Try another repo.")
    return ranged.explain_status(response)


def _gated(client: Client, name: str) -> InputError:
    fix = f"Accept its terms at {redact_url(client.hub)}/{name}, "
    if client.has_token:
        fix += "with the account that your token belongs to."
    else:
        fix += f"then {_HOW_TO_LOG_IN}."
    return InputError("gated", f"{name} is gated, and you have no access yet.", fix, ref=f"hf:{name}")


def _repo_not_found(client: Client, name: str) -> InputError:
    fix = f"Check the spelling; if it is private, {_HOW_TO_LOG_IN}."
    if client.has_token:
        fix = "Check the spelling and your token's access."
    return InputError("not-found", f"{name} was not found on the hub: it is missing or private.", fix)


def from_ollama(client: Client, ref: OllamaRef) -> Selection:
    """Fetch a model's manifest, and select its GGUF layer with its companions."""
    base_url = f"{_registry_url(ref.host)}/v2/{ref.name}"
    response, manifest = client.json(f"{base_url}/manifests/{ref.tag}", _HEADERS)
    if response.status_code == 404:
        message = f"The Ollama registry has no {ref.short_name}."
        raise InputError("not-found", message, "Check the name and the tag.")
    if not response.ok:
        raise ranged.explain_status(response)
    digests = layer_digests(manifest)
    if "model" not in digests:
        message = f"{ref.short_name} holds no GGUF layer."
        raise InputError("no-gguf", message, "Choose a tag that is a GGUF model.")
    return select_layers(ref, digests, blob=partial(_blob, client, base_url))


def _blob(client: Client, base_url: str, digest: str) -> File:
    def blob_url() -> str:
        return f"{base_url}/blobs/{digest}"

    return File(
        ref=digest,
        name=digest,
        open=partial(open_ranged, client, blob_url, ranged.explain_status, _HEADERS),
        content=digest,
        revision=digest,
    )


def _registry_url(host: str | None) -> str:
    if host is None:
        return (os.environ.get("GGUFCHECK_OLLAMA_REGISTRY") or _DEFAULT_REGISTRY).rstrip("/")
    if re.fullmatch(r"(localhost|127[0-9.]+)(:[0-9]+)?", host):
        return f"http://{host}"
    return f"https://{host}"
