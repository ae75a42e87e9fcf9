"""HTTP requests with retries. Redirects are followed here, so that the token goes only to the hub."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urljoin, urlsplit

import requests
import urllib3
from requests.utils import select_proxy

from ..errors import InputError
from ..util.log import get_logger
from .environment import ca_bundle, timeout
from .references import redact_url

_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")

_log = get_logger(__name__)

TRIES = 5
TIMEOUT = 10
MAX_TIMEOUTS = 3
"""How many times one request, or one file's transfer, may be silent for TIMEOUT seconds."""
_TRIES_OF_A_BUSY_SERVER = 8  # over 13 seconds
_TRIES_WHILE_OTHERS_SUCCEED = 16
_MAX_REDIRECTS = 10
_MAX_JSON_BYTES = 64 << 20
_MAX_CONNECTIONS = 64
_CHUNK_BYTES = 1 << 18
_MIN_BYTES_PER_TIMEOUT = 1 << 15  # a slower transfer counts as silent
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_PRINTABLE_ASCII = re.compile(r"[!-~]+")


def check_usable(url: str, proxies: Mapping[str, str]) -> None:
    """Raise InputError if requests cannot use the proxy that applies to a URL."""
    proxy = _proxy_for(url, proxies)
    if proxy is None:
        return
    if proxy.scheme not in _SCHEMES:
        message = f"The proxy setting starts with {proxy.scheme}://, which is not supported."
        fix = "In HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, write http://, https://, socks5h:// or socks4://."
        raise InputError("network", message, fix)
    if proxy.scheme.startswith("socks") and not find_spec("socks"):
        message = "A SOCKS proxy is set, but the PySocks package is not installed."
        raise InputError("network", message, "Run `pip install PySocks`.")


def describe(url: str, proxies: Mapping[str, str]) -> str | None:
    """The address of the proxy that applies to a URL, without its password. None if there is no proxy."""
    proxy = _proxy_for(url, proxies)
    if proxy is None:
        return None
    return f"{proxy.scheme}://{proxy.hostname}"


def _proxy_for(url: str, proxies: Mapping[str, str]) -> SplitResult | None:
    address = select_proxy(url, proxies)
    if not address:
        return None
    if "://" not in address:
        address = f"http://{address}"
    return urlsplit(address)


class TransferInterrupted(Exception):
    """A response's body ended early. `timed_out` tells a stalled transfer from a broken connection."""

    def __init__(self, timed_out: bool) -> None:
        self.timed_out = timed_out


class JsonResponse(NamedTuple):
    """A response and its parsed body, which is None if the status is an error."""

    response: requests.Response
    body: Any


class _Origin(NamedTuple):
    scheme: str
    host: str | None
    port: int

    @classmethod
    def of(cls, url: str) -> "_Origin":
        parts = urlsplit(url)
        default_port = 443 if parts.scheme == "https" else 80
        return cls(scheme=parts.scheme, host=parts.hostname, port=parts.port or default_port)


class _Quota(NamedTuple):
    """What one rate limit covers. The hub counts downloads and listings separately."""

    origin: _Origin
    is_download: bool


class _Failure(NamedTuple):
    """A try that is worth repeating. `status` is None if no response came."""

    status: int | None = None
    retry_after: int = 0
    timed_out: bool = False


class Client:
    """An HTTP client that threads may share. Close it when done.

    `token` is sent only to `hub`. A rate limit longer than `max_rate_limit_wait` seconds is an error.
    With `may_drop_token`, a token that the hub rejects is left out, if the hub answers without it.
    """

    def __init__(
        self, hub: str, token: str | None, max_rate_limit_wait: int, *, may_drop_token: bool = False
    ) -> None:
        if token and not _PRINTABLE_ASCII.fullmatch(token):
            raise InputError("bad-token", "The hub token holds spaces or odd characters.", "Check HF_TOKEN.")
        self.hub = hub
        self.has_token = bool(token)
        self.has_dropped_token = False
        self._token = token
        self._may_drop_token = may_drop_token
        self._max_rate_limit_wait = max_rate_limit_wait
        self._blocked_until: dict[_Quota, float] = {}
        self._send_options: dict[_Origin, Any] = {}
        self._successes = 0
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": "ggufcheck", "Accept-Encoding": "identity"})
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_MAX_CONNECTIONS))

    def close(self) -> None:
        """Close all connections."""
        self._session.close()

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, leave_host: bool = True
    ) -> requests.Response:
        """Follow redirects and return the last response, with its body unread.

        If `leave_host` is false, a redirect to another host is returned and not followed.
        """
        try:
            for _ in range(_MAX_REDIRECTS):
                response = self._send_with_retries(method, url, headers or {})
                if not response.is_redirect:
                    return response
                target = urljoin(url, response.headers["Location"])
                _log.info("redirected to %s", urlsplit(target).hostname)
                if not leave_host and _Origin.of(target) != _Origin.of(url):
                    return response
                close_response(response)
                url = target
        except ValueError:  # includes requests' InvalidURL and InvalidSchema
            fix = "Check it, the proxy settings and HF_ENDPOINT."
            raise InputError("network", "An address is not a valid HTTP URL.", fix) from None
        except OSError:
            fix = "Check REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and SSL_CERT_FILE."
            raise InputError("network", "The CA certificates cannot be read.", fix) from None
        raise network_error(url, "too many redirects")

    def json(self, url: str, headers: Mapping[str, str] | None = None) -> JsonResponse:
        """GET a JSON document."""
        for attempt in range(MAX_TIMEOUTS):
            with self.request("GET", url, headers) as response:
                if not response.ok:
                    return JsonResponse(response=response, body=None)
                try:
                    return JsonResponse(response=response, body=_read_json(response))
                except TransferInterrupted:
                    _log.info("the response from %s was interrupted", redact_url(url))
                    pause(attempt)
                except (ValueError, RecursionError):
                    raise network_error(url, "its answer is not JSON; a proxy may be in the way") from None
        raise network_error(url, "its answers keep getting interrupted")

    def _send_with_retries(self, method: str, url: str, headers: Mapping[str, str]) -> requests.Response:
        quota = _Quota(origin=_Origin.of(url), is_download="/resolve" in url)
        failures_in_a_row = 0
        timeouts = 0
        successes_seen = self._successes
        for _ in range(_TRIES_WHILE_OTHERS_SUCCEED):
            self._wait(self._blocked_until.get(quota, 0) - time.monotonic())
            outcome = self._try_once(method, url, headers, quota)
            if isinstance(outcome, requests.Response):
                self._successes += 1
                return outcome
            failure = outcome
            # Among many parallel requests, one can meet an intermittent fault every time. While the
            # others succeed, the server is up, so start counting again.
            if self._successes > successes_seen:
                failures_in_a_row = 0
            successes_seen = self._successes
            failures_in_a_row += 1
            if failure.timed_out:
                timeouts += 1
            is_limited_again = failures_in_a_row > 1 and failure.retry_after > TIMEOUT
            tries = _TRIES_OF_A_BUSY_SERVER if failure.status and not failure.retry_after else TRIES
            if failures_in_a_row >= tries or timeouts == MAX_TIMEOUTS or is_limited_again:
                break
            if not failure.retry_after:
                pause(failures_in_a_row - 1)

        if failure.status == 429:
            raise _rate_limited(failure.retry_after)
        if failure.status:
            raise network_error(url, f"it keeps answering with HTTP {failure.status}")
        problem = "no answer in time" if timeouts else "no connection"
        proxy = describe(url, self._options_for(url)["proxies"])
        if proxy:
            problem += f" through the proxy {proxy}"
        raise network_error(url, problem)

    def _try_once(
        self, method: str, url: str, headers: Mapping[str, str], quota: _Quota
    ) -> requests.Response | _Failure:
        request_line = f"{method} {redact_url(url)} {headers.get('Range', '')}".rstrip()
        try:
            response = self._send(method, url, headers)
        except requests.exceptions.SSLError:
            _log.info("%s: certificate not accepted", request_line)
            message = f"{urlsplit(url).hostname}: its TLS certificate was not accepted."
            fix = "If a private CA signed it, name that CA's certificate in REQUESTS_CA_BUNDLE."
            raise InputError("network", message, fix) from None
        except (requests.ConnectionError, requests.Timeout) as error:
            # Only the type: the error's text holds the whole URL, which may be signed.
            _log.info("%s: %s", request_line, type(error).__name__)
            return _Failure(timed_out=isinstance(error, requests.Timeout))
        _log.info("%s: HTTP %d", request_line, response.status_code)
        retry_after = _retry_after(response)
        if retry_after:
            self._blocked_until[quota] = time.monotonic() + retry_after
        if response.status_code not in _TRANSIENT_STATUSES:
            return response
        close_response(response)
        return _Failure(status=response.status_code, retry_after=retry_after)

    def _wait(self, seconds: float) -> None:
        if seconds > self._max_rate_limit_wait:
            raise _rate_limited(round(seconds))
        if seconds > 0:
            _log.info("waiting %.1f s for the server's rate limit", seconds)
            time.sleep(seconds)

    def _send(self, method: str, url: str, headers: Mapping[str, str]) -> requests.Response:
        with_token = self.has_token and not self.has_dropped_token and _Origin.of(url) == _Origin.of(self.hub)
        response = self._send_as(method, url, headers, with_token=with_token)
        if response.status_code != 401 or not with_token or not self._may_drop_token:
            return response
        close_response(response)
        anonymous = self._send_as(method, url, headers, with_token=False)
        if anonymous.status_code == 401:  # the token is needed, so its rejection is what the user must know
            close_response(anonymous)
            return response
        self.has_dropped_token = True
        return anonymous

    def _send_as(
        self, method: str, url: str, headers: Mapping[str, str], *, with_token: bool
    ) -> requests.Response:
        request = requests.Request(method, url, headers=dict(headers))
        if with_token:
            request.auth = self._add_token  # as `auth`, so that a .netrc entry does not replace it
        prepared = self._session.prepare_request(request)
        if "?" in url and _PRINTABLE_ASCII.fullmatch(url) and "@" not in urlsplit(url).netloc:
            prepared.url = url  # a signed URL must be sent byte for byte, not quoted again
        # Through the adapter: the session would read a redirect's whole body even when not following it.
        seconds = timeout(method) or TIMEOUT
        return self._session.get_adapter(url).send(prepared, timeout=seconds, **self._options_for(url))

    def _add_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _options_for(self, url: str) -> Any:
        """The environment's proxy and certificate settings for a host, as arguments of `send`."""
        origin = _Origin.of(url)
        if origin not in self._send_options:
            options = self._session.merge_environment_settings(
                url, proxies={}, stream=True, verify=ca_bundle(), cert=None
            )
            check_usable(url, options["proxies"])
            self._send_options[origin] = options
        return self._send_options[origin]


def pause(attempt: int) -> None:
    """Sleep before a retry, longer after each failed attempt (counted from 0)."""
    seconds = 0.1 * 2 ** min(attempt, 6)
    _log.info("retrying in %.1f s", seconds)
    time.sleep(seconds)


def network_error(url: str, problem: str) -> InputError:
    """An error that names only the host, since the URL may be signed."""
    fix = "Check the network, the proxy settings and HF_ENDPOINT, then try again."
    return InputError("network", f"{urlsplit(url).hostname}: {problem}.", fix)


def chunks(response: requests.Response) -> Iterator[bytes]:
    """Yield the body as it arrives. Raises TransferInterrupted if it ends early, stops or only trickles."""
    seconds_waited = 0.0
    bytes_arrived = 0
    try:
        while True:
            started = time.monotonic()
            chunk = response.raw.read1(_CHUNK_BYTES, decode_content=True)
            if not chunk:
                return
            seconds_waited += time.monotonic() - started
            bytes_arrived += len(chunk)
            yield chunk
            if bytes_arrived >= _MIN_BYTES_PER_TIMEOUT:
                seconds_waited = 0.0
                bytes_arrived = 0
            elif seconds_waited > TIMEOUT:
                raise TransferInterrupted(timed_out=True)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise TransferInterrupted(timed_out=isinstance(error, urllib3.exceptions.TimeoutError)) from None


def close_response(response: requests.Response, max_drain: int = 1 << 14) -> None:
    """Close a response. If at most `max_drain` bytes are unread, read them to keep the connection."""
    unread = response.raw.length_remaining
    if unread is not None and unread <= max_drain and not response.raw.closed:
        with suppress(TransferInterrupted):
            for _ in chunks(response):
                pass
            response.raw.drain_conn()
            response.raw.release_conn()
    response.close()


def _read_json(response: requests.Response) -> Any:
    body = bytearray()
    for chunk in chunks(response):
        body += chunk
        if len(body) > _MAX_JSON_BYTES:
            break
    return json.loads(body)


def _retry_after(response: requests.Response) -> int:
    """Seconds until the server takes requests again, or 0. A success that uses up the quota says it too."""
    match = re.search(r"\br=0;\s*t=(?P<seconds>\d{1,9})", response.headers.get("RateLimit", ""))
    if not match and response.status_code in _TRANSIENT_STATUSES:
        match = re.fullmatch(r"(?P<seconds>\d{1,9})", response.headers.get("Retry-After", ""))
    if not match:
        return 0
    return int(match["seconds"])


def _rate_limited(seconds: int) -> InputError:
    fix = f"Try again in {max(seconds, 1)} s; a token in HF_TOKEN raises the limit."
    return InputError("rate-limited", "The server's rate limit is reached.", fix)
