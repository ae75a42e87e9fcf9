"""Where a published table is, and how its files are read."""

import ipaddress
import json
import os
import re
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from ...errors import InputError
from ...sources import http
from ...table.directory import update_error
from ...util.files import open_regular
from .index import INDEX

_RELEASE_TAG = "table"
_GITHUB_REPOSITORY = re.compile(r"\w+://(?:[^/@]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/.*)?")
_MAX_HOSTS = 5
_MAX_RATE_LIMIT_WAIT = 10
_FIX = "Check the address and the network, or mine the table with `ggufcheck runtimes update --mine`."


def default_address() -> str | None:
    """$GGUFCHECK_TABLE_URL, or else a release of the GitHub repository that ggufcheck was installed from."""
    address = os.environ.get("GGUFCHECK_TABLE_URL", "").strip()
    if address:
        return address
    with suppress(KeyError, TypeError, ValueError, metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("ggufcheck").read_text("direct_url.json") or "{}")
        repository = _GITHUB_REPOSITORY.fullmatch(origin["url"])
        if repository:
            return f"https://github.com/{repository[1]}/releases/download/{_RELEASE_TAG}"
    return None


def read_file(address: str, name: str, limit: int) -> bytes:
    """A file of at most `limit` bytes. `address` is the URL or path of the index, or of its folder."""
    try:
        url = urlsplit(address)
    except ValueError:
        raise update_error("The table's address is not a valid URL.", _FIX) from None
    if url.scheme == "file":
        content = _read_from_disk(url2pathname(url.path), name, limit)
    elif "://" in address:
        folder = url.path.removesuffix(f"/{INDEX}").rstrip("/")
        content = _download(url._replace(path=f"{folder}/{name}").geturl(), name, limit)
    else:
        content = _read_from_disk(address, name, limit)
    if len(content) > limit:
        raise update_error(f"The table's {name} is longer than the {limit:,} bytes that it may have.")
    return content


def _read_from_disk(address: str, name: str, limit: int) -> bytes:
    folder = Path(os.path.expanduser(address))  # noqa: PTH111 (never raises)
    if folder.name == INDEX:
        folder = folder.parent
    try:
        with open_regular(folder / name) as file:
            return file.read(limit + 1)
    except OSError as error:
        fix = "Give a folder that `ggufcheck runtimes pack` wrote, or an https:// URL."
        raise update_error(f"{folder / name} cannot be read: {error.strerror}.", fix) from None


def _download(url: str, name: str, limit: int) -> bytes:
    with closing(http.Client(hub="", token=None, max_rate_limit_wait=_MAX_RATE_LIMIT_WAIT)) as client:
        for _ in range(_MAX_HOSTS):
            host = _trusted_host(url)
            try:
                response = client.request("GET", url, leave_host=False)
            except InputError as error:
                is_about_hub = "HF_" in (error.fix or "")
                raise InputError(error.code, error.message, _FIX if is_about_hub else error.fix) from None
            with response:
                if response.is_redirect:
                    url = urljoin(response.url, response.headers["Location"])
                    continue
                if not response.ok:
                    raise update_error(f"{host} answers HTTP {response.status_code} for {name}.", _FIX)
                content = bytearray()
                try:
                    for chunk in http.chunks(response):
                        content += chunk
                        if len(content) > limit:
                            break
                except http.TransferInterrupted as error:
                    problem = "stalled" if error.timed_out else "ended early"
                    raise update_error(f"{host}: the transfer of {name} {problem}.", _FIX) from None
                return bytes(content)
    raise update_error(f"There are too many redirects for {name}.", _FIX)


def _trusted_host(url: str) -> str:
    """The host of a URL. Raises InputError if someone on the way could change what it sends."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(host)):
        return host
    message = f"A table is fetched only over HTTPS, not from {parts.scheme}://{host}."
    raise update_error(message, "Give an https:// address, or copy the files to a folder and give that.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
