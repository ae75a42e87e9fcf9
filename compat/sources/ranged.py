"""The one HTTP reader: a remote file's first bytes, in ranges no larger than the reader expects to need."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

import requests

from ..model import InputError, Stream
from .files import STEP
from .http import TRIES, Client, network_error, pause, release

_CHUNK = 1 << 16
Refusal = Callable[[requests.Response], InputError]


@contextmanager
def open_ranged(
    client: Client, address: Callable[[], str], refusal: Refusal, headers: Mapping[str, str] | None = None
) -> Iterator[Stream]:
    """`address` is asked again if the address it gave stops working, as signed ones do."""
    with closing(_Ranged(client, address, refusal, headers or {})) as stream:
        yield stream


class _Ranged:
    def __init__(
        self, client: Client, address: Callable[[], str], refusal: Refusal, headers: Mapping[str, str]
    ) -> None:
        self._client = client
        self._address = address
        self._refusal = refusal
        self._headers = headers
        self._url = address()
        self._identity: tuple[int | None, str | None] | None = None
        self._response: requests.Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._position = 0
        self._received = 0  # where the current answer's next chunk lies in the file
        self._ended = False
        self.size: int | None = None

    def read(self, count: int) -> bytes:
        failures = 0
        while not self._ended and (self.size is None or self._position < self.size):
            try:
                if chunk := self._next():
                    return chunk
                if self._response is not None and self._response.status_code == 200 and self.size is None:
                    break  # the whole file came, and has ended
            except requests.RequestException:
                pass  # resumed below, from the last byte that arrived
            if failures == TRIES:
                raise network_error(self._url, "the transfer keeps breaking off")
            if failures:
                pause(failures - 1)
            failures += 1
            self._request(max(count, STEP))
        return b""

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response, self._chunks = None, iter(())

    def _next(self) -> bytes:
        for chunk in self._chunks:
            self._received += len(chunk)
            if (fresh := self._received - self._position) > 0:  # a server that ignores Range starts over
                self._position = self._received
                return chunk[-fresh:]
        return b""

    def _request(self, count: int) -> None:
        self.close()
        headers = {**self._headers, "Range": f"bytes={self._position}-{self._position + count - 1}"}
        response = self._client.request("GET", self._url, headers)
        if response.status_code == 403:
            release(response)
            self._url = self._address()
            response = self._client.request("GET", self._url, headers)
        self._response = response
        if response.status_code == 416:
            if self.size is not None:
                raise _changed()
            self._ended = True
            return
        if response.status_code not in (200, 206):
            raise self._refusal(response)
        self._received, self.size = self._extent(response)
        identity = self.size, response.headers.get("ETag")
        if self._identity not in (None, identity):
            raise _changed()
        self._identity = identity
        self._chunks = response.iter_content(_CHUNK)

    def _extent(self, response: requests.Response) -> tuple[int, int | None]:
        """Where the answer starts, and the file's size."""
        if response.status_code == 200:
            length = response.headers.get("Content-Length", "")
            plain = length.isdecimal() and response.headers.get("Content-Encoding", "identity") == "identity"
            return 0, int(length) if plain else None
        span = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
        if not span or int(span[1]) > self._position:
            raise network_error(self._url, "it answered with a range that was not asked for")
        return int(span[1]), int(span[2]) if span[2] else None


def _changed() -> InputError:
    return InputError("network", "The file changed on the server while it was being read.", "Try again.")
