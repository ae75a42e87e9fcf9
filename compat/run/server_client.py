"""Measures a llama-server that is starting on a loopback port, with a fixed request."""

import http.client
import json
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from ..store.runs import Measurement
from .speeds import measurement

LOOPBACK = "127.0.0.1"
_PROMPT_TOKENS = 512  # both as in llama-bench
_GENERATED_TOKENS = 128
_REPETITIONS = 3
_TEXT = "The river rose in the night, and by morning the lower fields were under water. " * 64
_POLL_SECONDS = 0.05
_MAX_ANSWER_BYTES = 16 << 20


class RefusedError(Exception):
    """The server answered with an error, or with something else than llama-server would."""


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class ServerClient:
    """Talks to one server. `deadline` is on the monotonic clock.

    Its methods raise TimeoutError after the deadline, and ConnectionError if the server has gone.
    """

    def __init__(self, port: int, deadline: float) -> None:
        self._port = port
        self._deadline = deadline

    def wait_until_ready(self, is_running: Callable[[], bool]) -> None:
        """Return once the model is loaded."""
        while is_running():
            with suppress(ConnectionError, RefusedError):  # it answers 503 while it loads
                self._ask("/health")
                return
            time.sleep(_POLL_SECONDS)
        raise ConnectionError

    def measure(self) -> list[Measurement]:
        """Send the request a few times, and return the mean of the server's own timings."""
        try:
            request = self._request()
            self._ask("/completion", request | {"n_predict": 1})  # the first is slower than the rest
            timings = [self._ask("/completion", request)["timings"] for _ in range(_REPETITIONS)]
            return [
                measurement(int(timings[-1]["prompt_n"]), 0, *_mean_and_spread(timings, "prompt")),
                measurement(0, int(timings[-1]["predicted_n"]), *_mean_and_spread(timings, "predicted")),
            ]
        except (LookupError, TypeError, ValueError):
            raise RefusedError("Its answer has no timings.") from None

    def _request(self) -> dict[str, object]:
        """The prompt is sent as tokens, so that it is as long for every model. A small slot gets less."""
        context = _PROMPT_TOKENS * 2
        with suppress(RefusedError, LookupError):
            context = self._ask("/props")["default_generation_settings"]["n_ctx"] or context
        tokens = self._ask("/tokenize", {"content": _TEXT})["tokens"]
        return {
            "prompt": tokens[: min(_PROMPT_TOKENS, context // 2)],
            "n_predict": min(_GENERATED_TOKENS, context // 4),
            "ignore_eos": True,
            "cache_prompt": False,
            "temperature": 0,
        }

    def _ask(self, route: str, body: object = None) -> Any:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        # Unlike requests, http.client never goes through a proxy.
        with closing(http.client.HTTPConnection(LOOPBACK, self._port, timeout=seconds)) as connection:
            try:
                if body is None:
                    connection.request("GET", route)
                else:
                    connection.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
                response = connection.getresponse()
                text = response.read(_MAX_ANSWER_BYTES).decode("utf-8", "replace")
            except http.client.HTTPException as error:
                raise ConnectionError from error
        if response.status == http.client.OK:
            with suppress(ValueError):
                return json.loads(text)
        raise RefusedError(f"{route}: HTTP {response.status} {text.strip()[:200]}")


def _mean_and_spread(timings: list[dict[str, float]], stage: str) -> tuple[float, float]:
    speeds = [timing[f"{stage}_per_second"] for timing in timings]
    return statistics.fmean(speeds), statistics.stdev(speeds)
