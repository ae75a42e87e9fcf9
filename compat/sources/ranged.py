"""Reads the start of a file at a URL, in HTTP ranges no larger than the parser needs.

The next range is requested while the current one is still arriving. So the connection stays busy, and yet
no request reaches far into the tensor data.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import requests

from ..errors import InputError
from ..header.records import Stream
from ..util.concurrency import BackgroundTask
from ..util.log import get_logger
from .http import (
    MAX_TIMEOUTS,
    TRIES,
    Client,
    TransferInterrupted,
    chunks,
    close_response,
    network_error,
    pause,
)
from .records import File
from .references import redact_url

_log = get_logger(__name__)

_FIRST_RANGE_BYTES = 640 << 10  # about what arrives in one round trip
_MIN_RANGE_BYTES = 1 << 18
_PREFETCH_DISTANCE = 1 << 21  # the next range is requested this many bytes before the current one ends
_MAX_DRAIN_BYTES = 1 << 16
_URL_RENEWALS = 2
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d{1,19})-(?P<last>\d{1,19})/(?:(?P<size>\d{1,19})|\*)")

ExplainStatus = Callable[[requests.Response], InputError]
"""Makes the error to show for a response with an error status."""

_MAX_SHARDS = 2048  # each one that is missing costs a request


@contextmanager
def open_ranged(
    client: Client,
    resolve_url: Callable[[], str],
    explain_status: ExplainStatus,
    headers: Mapping[str, str] | None = None,
) -> Iterator[Stream]:
    """Open a remote file. `resolve_url` is called again if its URL stops working, as a signed one does."""
    with closing(_RangedStream(client, resolve_url, explain_status, headers or {})) as stream:
        yield stream


def file_changed_error() -> InputError:
    """The error for a file that was replaced or removed between two requests."""
    return InputError("network", "The file changed on the server while it was being read.", "Try again.")


class _Prefetch(NamedTuple):
    """A request for the range that begins at `start`, running in the background."""

    start: int
    response: BackgroundTask[requests.Response]

    def discard(self) -> None:
        with suppress(InputError):
            self.response.result().close()


class _Extent(NamedTuple):
    """The part of the file that a response holds. `end` is None if it holds the whole file."""

    start: int
    end: int | None
    file_size: int | None


class _FileVersion(NamedTuple):
    size: int | None
    etag: str | None


class _RangedStream:
    """A remote file as a `Stream`. An interrupted transfer resumes from the last byte that arrived."""

    def __init__(
        self,
        client: Client,
        resolve_url: Callable[[], str],
        explain_status: ExplainStatus,
        headers: Mapping[str, str],
    ) -> None:
        self._client = client
        self._resolve_url = resolve_url
        self._explain_status = explain_status
        self._headers = headers
        self._url = resolve_url()

        self.size: int | None = None
        self._version: _FileVersion | None = None
        self._position = 0
        self._furthest_wanted = 0
        self._next_range_bytes = _FIRST_RANGE_BYTES  # 0 if no size is planned
        self._timeouts = 0
        self._is_past_end = False
        self._prefetch: _Prefetch | None = None

        self._response: requests.Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._chunk_offset = 0  # where the response's next chunk lies in the file
        self._response_end: int | None = 0  # None if the response is the whole file

    def read(self, count: int) -> bytes:
        requests_made = 0
        while not self._is_past_end and (self.size is None or self._position < self.size):
            self._start_prefetch(count)
            try:
                chunk = self._next_chunk()
            except TransferInterrupted as interruption:
                _log.info("the transfer was interrupted at byte %d", self._position)
                if interruption.timed_out:
                    self._timeouts += 1
                self._drop_response()
            else:
                if chunk:
                    return chunk
                if self._response_end is None and self.size is None:
                    break  # the server sent the whole file, and it has ended
            self._back_off(requests_made)
            requests_made += 1
            self._request_more(count)
        return b""

    def seek(self, position: int, count: int) -> None:
        is_beyond_response = self._response_end is not None and position >= self._response_end
        if position < self._position or is_beyond_response:
            self.close()
        self._position = position
        self._next_range_bytes = count
        self._furthest_wanted = 0

    def close(self) -> None:
        # Draining keeps the connection for the next file, but a server that stalls is not worth the wait.
        if self._response is not None and not self._timeouts:
            close_response(self._response, _MAX_DRAIN_BYTES)
        self._drop_response()
        self._drop_prefetch()

    def _back_off(self, requests_made: int) -> None:
        """Pause, or give up, after this many requests in a row that brought no new byte."""
        if requests_made == TRIES or self._timeouts == MAX_TIMEOUTS:
            if self._timeouts:
                raise network_error(self._url, "the transfer keeps stalling")
            raise network_error(self._url, "the transfer keeps getting interrupted")
        if requests_made > 1:
            pause(requests_made - 2)

    def _drop_response(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None
        self._chunks = iter(())
        self._response_end = 0

    def _drop_prefetch(self) -> None:
        if self._prefetch:
            BackgroundTask(self._prefetch.discard)
        self._prefetch = None

    def _next_chunk(self) -> bytes:
        for chunk in self._chunks:
            self._chunk_offset += len(chunk)
            # A server that ignores Range starts from the beginning, so skip what has been read.
            new_bytes = self._chunk_offset - self._position
            if new_bytes > 0:
                self._position = self._chunk_offset
                return chunk[-new_bytes:]
        return b""

    def _start_prefetch(self, count: int) -> None:
        self._furthest_wanted = max(self._furthest_wanted, self._position + count)
        end = self._response_end
        if not end or self._prefetch:
            return
        wanted = min(self._furthest_wanted, self.size or 0)
        if self._position < end < wanted and end - self._position < _PREFETCH_DISTANCE:
            request = partial(self._get_range, end, max(wanted - end, _MIN_RANGE_BYTES))
            self._prefetch = _Prefetch(start=end, response=BackgroundTask(request))

    def _request_more(self, count: int) -> None:
        self._drop_response()
        range_bytes = max(count, self._next_range_bytes or _MIN_RANGE_BYTES)
        self._next_range_bytes = 0
        prefetch = self._prefetch
        if prefetch and prefetch.start <= self._position:
            self._prefetch = None
            self._accept(prefetch.response.result())
        else:
            self._drop_prefetch()
            self._accept(self._get_range(self._position, range_bytes))

    def _get_range(self, start: int, count: int) -> requests.Response:
        headers = {**self._headers, "Range": f"bytes={start}-{start + count - 1}"}
        for _ in range(_URL_RENEWALS):
            response = self._client.request("GET", self._url, headers)
            if response.status_code != 403:
                return response
            _log.info("the URL may have expired; resolving it again")
            close_response(response)
            self._url = self._resolve_url()
        return self._client.request("GET", self._url, headers)

    def _accept(self, response: requests.Response) -> None:
        self._response = response
        if response.status_code == 416:  # Range Not Satisfiable
            if self.size is not None:
                raise file_changed_error()
            self._is_past_end = True
            return
        if response.status_code not in (200, 206):
            error = self._explain_status(response)
            # In the middle of a file, "not found" must not be taken for a missing shard.
            if self._version and error.code == "not-found":
                raise file_changed_error()
            raise error
        extent = self._extent_of(response)
        version = _FileVersion(size=extent.file_size, etag=response.headers.get("ETag"))
        if self._version not in (None, version):
            raise file_changed_error()
        self._version = version
        self.size = extent.file_size
        self._chunks = chunks(response)
        self._chunk_offset = extent.start
        self._response_end = extent.end
        if extent.end is None:
            self._drop_prefetch()

    def _extent_of(self, response: requests.Response) -> _Extent:
        file_size = None
        if response.status_code == 200:
            length = response.headers.get("Content-Length", "")
            if length.isdecimal() and response.headers.get("Content-Encoding", "identity") == "identity":
                file_size = int(length)
            return _Extent(start=0, end=None, file_size=file_size)
        sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not sent or int(sent["first"]) > self._position:
            raise network_error(self._url, "it answered with a range that was not asked for")
        if sent["size"]:
            file_size = int(sent["size"])
        return _Extent(start=int(sent["first"]), end=int(sent["last"]) + 1, file_size=file_size)


def file_at(client: Client, url: str) -> File:
    """Describe the file at a URL. No request is made until it is opened."""
    parts = urlsplit(url)
    folder, name = posixpath.split(parts.path)

    def beside(other_name: str) -> File:
        path = posixpath.join(folder, quote(other_name))
        return file_at(client, parts._replace(path=path).geturl())

    return File(
        ref=redact_url(url),
        name=unquote(name),
        open=partial(open_ranged, client, lambda: url, explain_status),
        beside=beside,
        max_shards=_MAX_SHARDS,
    )


def explain_status(response: requests.Response) -> InputError:
    """The error to show for an HTTP error status."""
    status = response.status_code
    if status in (404, 410):
        return InputError("not-found", f"The server has no such file (HTTP {status}).", "Check the address.")
    if status in (401, 403):
        fix = "Use an address that needs no login; a signed one may have expired."
        return InputError("no-access", f"The server refuses access (HTTP {status}).", fix)
    return InputError("network", f"The server answered with HTTP {status}.", "Check the address.")
