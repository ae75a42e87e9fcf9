"""Requests with retries, and redirects followed by hand so that the token stays on the hub's host."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from ..model import InputError

TRIES = 5
TIMEOUT = 10
_LONGEST_WAIT = 60
_MAX_REDIRECTS = 10
_MAX_JSON = 64 << 20
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_BAD_ADDRESS = (ValueError, requests.exceptions.InvalidSchema)


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def pause(attempt: int) -> None:
    time.sleep(0.1 * 2**attempt)


def network_error(url: str, what: str) -> InputError:
    """Names the host alone, since an address may be signed."""
    fix = "Check the network, the proxy settings and HF_ENDPOINT, then try again."
    return InputError("network", f"{urlsplit(url).hostname}: {what}.", fix)


class Client:
    def __init__(self, hub: str, token: str | None) -> None:
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("bad-token", "The hub token holds spaces or odd characters.", "Check HF_TOKEN.")
        self.hub = hub
        self.has_token = bool(token)
        self._token = token
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": "ggufcheck", "Accept-Encoding": "identity"})

    def close(self) -> None:
        self._session.close()

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, leave_host: bool = True
    ) -> requests.Response:
        """The final answer, its body unread. Without `leave_host`, a redirect elsewhere is the answer."""
        try:
            for _ in range(_MAX_REDIRECTS):
                response = self._retried(method, url, headers or {})
                if not response.is_redirect:
                    return response
                target = urljoin(url, response.headers["Location"])
                if not leave_host and origin(target) != origin(url):
                    return response
                release(response)
                url = target
        except _BAD_ADDRESS:
            raise InputError(
                "network", "An address is not valid HTTP.", "Check it, and HF_ENDPOINT."
            ) from None
        raise network_error(url, "too many redirects")

    def _retried(self, method: str, url: str, headers: Mapping[str, str]) -> requests.Response:
        attempt = timeouts = 0
        while True:
            attempt += 1
            try:
                response = self._send(method, url, headers)
            except requests.exceptions.SSLError:
                raise network_error(url, "its TLS certificate was not accepted") from None
            except (requests.ConnectionError, requests.Timeout) as error:
                timeouts += isinstance(error, requests.Timeout)
                if attempt == TRIES or timeouts == 2:
                    raise network_error(url, "no answer in time" if timeouts else "no connection") from None
                pause(attempt - 1)
                continue
            if response.status_code not in _TRANSIENT:
                return response
            release(response)
            wait = _wait(response)
            if attempt == TRIES or wait > _LONGEST_WAIT:
                if response.status_code != 429:
                    raise network_error(url, f"it keeps answering with HTTP {response.status_code}")
                fix = f"Try again in {max(wait, 1)} s; a token in HF_TOKEN raises the limit."
                raise InputError("rate-limited", "The server's rate limit is reached.", fix)
            time.sleep(wait) if wait else pause(attempt - 1)

    def _send(self, method: str, url: str, headers: Mapping[str, str]) -> requests.Response:
        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        on_hub = self._token and origin(url) == origin(self.hub)
        prepared = self._session.prepare_request(
            requests.Request(method, url, headers=dict(headers), auth=authorise if on_hub else None)
        )
        if "?" in url and re.fullmatch(r"[!-~]+", url) and "@" not in urlsplit(url).netloc:
            prepared.url = url  # a signed address must go byte for byte, not requoted
        options: Any = self._session.merge_environment_settings(url, {}, True, None, None)
        # The adapter, since the session would read a redirect's whole body even when not following it.
        return self._session.get_adapter(url).send(prepared, timeout=TIMEOUT, **options)

    def json(self, url: str, headers: Mapping[str, str] | None = None) -> tuple[requests.Response, Any]:
        """The answer and its JSON, which is None for a refusal."""
        for attempt in range(TRIES):
            with self.request("GET", url, headers) as response:
                if not response.ok:
                    return response, None
                body = bytearray()
                try:
                    for chunk in response.iter_content(1 << 16):
                        body += chunk
                        if len(body) > _MAX_JSON:
                            break
                    return response, json.loads(body)
                except requests.RequestException:
                    pause(attempt)
                except (ValueError, RecursionError):
                    raise network_error(url, "its answer is not JSON; a proxy may be in the way") from None
        raise network_error(url, "its answers keep breaking off")


def release(response: requests.Response) -> None:
    """Keep the connection for the next request if the body is known to be small."""
    length = response.headers.get("Content-Length", "")
    if response.request.method == "HEAD" or (length.isdecimal() and int(length) < 1 << 14):
        response.raw.drain_conn()
        response.raw.release_conn()
    else:
        response.close()


def _wait(response: requests.Response) -> int:
    """Seconds that the server asks for, or 0."""
    asked = re.search(r"\br=0;\s*t=(\d{1,9})", response.headers.get("RateLimit", ""))
    asked = asked or re.fullmatch(r"(\d{1,9})", response.headers.get("Retry-After", ""))
    return int(asked[1]) if asked else 0
