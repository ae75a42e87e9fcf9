"""The Hugging Face hub: listing a repo at one commit, and reading its files."""

import difflib
import posixpath
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote, urljoin

import requests

from ..model import InputError
from ..model.text import quote as quoted
from ..model.text import some
from . import choose, url
from .files import File, Selection
from .http import Client, network_error, release
from .ranged import open_ranged
from .references import HubRef, public

_MAX_PAGES = 1000
_LISTED = 30
_LOG_IN = "set HF_TOKEN or run `hf auth login`"


class Repo:
    """A repo pinned to the commit that its revision named when it was listed."""

    def __init__(self, client: Client, ref: HubRef) -> None:
        self._client = client
        self._ref = ref
        self._api = f"{client.hub}/api/models/{ref.repo}"
        revision = "" if ref.revision == "main" else f"/revision/{quote(ref.revision, safe='')}"
        info = self._json(self._api + revision, dict)[1]
        self.commit = str(info.get("sha") or ref.revision)
        self.paths = self._list()

    def select(self) -> Selection:
        ref = self._ref
        if ref.path in self.paths:
            return Selection((self._model(ref.path),))
        inside = [path for path in self.paths if path.startswith(f"{ref.path}/" if ref.path else "")]
        if ref.path and not inside:
            close = difflib.get_close_matches(ref.path, choose.ggufs(self.paths), n=1)
            fix = f"Did you mean {close[0]}?" if close else f"Check hf:{ref.repo} for the files that it has."
            raise InputError("not-found", f"The repo has no file or folder {quoted(ref.path)}.", fix)
        if not (ggufs := choose.ggufs(inside)):
            raise self._no_gguf(inside)
        if ref.tag is None:
            return Selection(tuple(map(self._model, ggufs)), listed=True)
        return self._tagged(ref.tag)

    def _tagged(self, tag: str) -> Selection:
        ours, theirs = choose.by_tag(self.paths, tag)
        ours = ours or (choose.default(self.paths) if tag.lower() == "latest" else None)
        if not ours:
            labels = dict.fromkeys(map(choose.label, choose.models(self.paths) or choose.ggufs(self.paths)))
            raise InputError(
                "no-such-quant", f"The repo has no {quoted(tag)}.", f"It has {some(labels, _LISTED)}."
            )
        differs = (
            f"For :{tag}, llama.cpp's -hf would take {theirs}, not {ours}; name the file with --hf-file."
        )
        return Selection((self._model(ours),), warnings=(differs,) if theirs not in (None, ours) else ())

    def _no_gguf(self, paths: list[str]) -> InputError:
        if any(".gguf" in path for path in paths):
            message = "The repo's GGUF is cut into byte pieces, which no runtime loads as they are."
            return InputError("no-gguf", message, "Download the pieces and join them with `cat`.")
        weights = any(path.endswith(".safetensors") for path in paths)
        name = self._ref.repo.partition("/")[2]
        return InputError(
            "no-gguf",
            f"The {'folder' if self._ref.path else 'repo'} holds no GGUF "
            f"file{', only safetensors' * weights}.",
            f"Search the hub for {name}-GGUF, or convert it with llama.cpp's convert_hf_to_gguf.py.",
        )

    def _model(self, path: str) -> File:
        projector = choose.projector(self.paths, path)
        return replace(self._file(path), projector=self._file(projector) if projector else None)

    def _file(self, path: str) -> File:
        ref = self._ref
        revision = "" if ref.revision == "main" else f"@{quote(ref.revision, safe='')}"
        return File(
            ref=f"hf:{ref.repo}{revision}/{path}",
            name=posixpath.basename(path),
            open=partial(open_ranged, self._client, partial(self._address, path), self._refusal),
            beside=lambda name: self._file(posixpath.join(posixpath.dirname(path), name)),
            repo=ref.repo,
            revision=self.commit,
        )

    def _address(self, path: str) -> str:
        """Resolved without a Range, which the hub would sign into the address as the only one allowed."""
        if path not in self.paths:
            raise InputError("not-found", "The repo has no such file.")
        address = f"{self._client.hub}/{self._ref.repo}/resolve/{quote(self.commit, safe='')}/{quote(path)}"
        response = self._client.request("HEAD", address, leave_host=False)
        release(response)
        if response.is_redirect:
            return urljoin(response.url, response.headers["Location"])
        if not response.ok:
            raise self._refusal(response)
        return response.url

    def _list(self) -> list[str]:
        page: str | None = f"{self._api}/tree/{quote(self.commit, safe='')}?recursive=true"
        paths: list[str] = []
        for _ in range(_MAX_PAGES):
            if not page:
                return paths
            response, items = self._json(page, list)
            paths += [str(i.get("path")) for i in items if isinstance(i, dict) and i.get("type") == "file"]
            following = response.links.get("next", {}).get("url")
            page = following and urljoin(response.url, following)
        raise network_error(self._api, "the repo's listing does not end")

    def _json(self, address: str, expected: type) -> tuple[requests.Response, Any]:
        response, value = self._client.json(address)
        if not response.ok:
            raise self._refusal(response)
        if not isinstance(value, expected):
            raise network_error(address, "it does not answer as the hub does")
        return response, value

    def _refusal(self, response: requests.Response) -> InputError:
        """The hub's error headers say more than its status."""
        repo, token = self._ref.repo, self._client.has_token
        code, said = response.headers.get("X-Error-Code"), response.headers.get("X-Error-Message", "")
        if code == "GatedRepo":
            step = "with the account that your token belongs to" if token else f"then {_LOG_IN}"
            fix = f"Accept its terms at {public(self._client.hub)}/{repo}, {step}."
            return InputError("gated", f"{repo} is gated, and you have no access yet.", fix, f"hf:{repo}")
        if code == "RevisionNotFound":
            message = f"The repo has no revision {quoted(self._ref.revision)}."
            return InputError("not-found", message, "Name a branch, tag or commit that it has.")
        if "Invalid credentials" in said:
            return InputError("bad-token", "The hub rejects your token.", f"Make a new one, and {_LOG_IN}.")
        if code == "RepoNotFound" or (response.status_code == 401 and not code):
            fix = "Check the spelling" + (
                " and your token's access." if token else f"; if it is private, {_LOG_IN}."
            )
            return InputError("not-found", f"{repo} was not found on the hub: it is missing or private.", fix)
        if code == "EgressLimitReached" or "disabled" in said:
            return InputError(
                "no-access", f"The hub refuses {repo}: {quoted(said or str(code), 200)}.", "Try another repo."
            )
        return url.refusal(response)
