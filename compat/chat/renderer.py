"""Runs chat templates in a child process, since Jinja's sandbox limits neither time nor memory."""

import json
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from threading import Lock, Timer
from typing import TYPE_CHECKING, Any, NamedTuple

from ..util.concurrency import BackgroundTask
from ..util.log import get_logger
from .rendering import ANSWER, CASTS, QUESTION, TOOL_CALL, TOOL_RESULT, Attempt, Rendering

if TYPE_CHECKING:
    from .sandbox import Job, Reply


_SYSTEM = {"role": "system", "content": "Be brief."}
_HELLO = {"role": "user", "content": "Hello"}
_ANSWER = {"role": "assistant", "content": ANSWER}
_QUESTION = {"role": "user", "content": QUESTION}
_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "The city."}},
            "required": ["city"],
        },
    },
}
_CALL_ID = "call00001"  # some templates insist on nine letters or digits
_CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {
            "id": _CALL_ID,
            "type": "function",
            "function": {"name": "get_weather", "arguments": {"city": "Oslo"}},
        }
    ],
}
_RESULT = {"role": "tool", "name": "get_weather", "tool_call_id": _CALL_ID, "content": "Rain"}

SAMPLES: dict[str, dict[str, Any]] = {
    "one message": {"messages": [_HELLO], "add_generation_prompt": True},
    "a system message": {"messages": [_SYSTEM, _HELLO], "add_generation_prompt": True},
    "a second turn": {"messages": [_HELLO, _ANSWER, _QUESTION], "add_generation_prompt": True},
    "a list of tools": {"messages": [_HELLO], "tools": [_TOOL], "add_generation_prompt": True},
    TOOL_CALL: {"messages": [_HELLO, _CALL], "tools": [_TOOL], "add_generation_prompt": False},
    TOOL_RESULT: {
        "messages": [_HELLO, _CALL, _RESULT],
        "tools": [_TOOL],
        "add_generation_prompt": True,
    },
}
"""A template's variables, by a name that a message can use."""

MAX_TEMPLATE = 1 << 20
SECONDS = 4
"""The processor time that a template may use. A busy or suspended machine does not use it up."""
_WALL_SECONDS = 30
_ATTEMPTS = 2
_CACHE_SIZE = 256
# The sandbox is imported as a top-level module: importing this package would double the child's start-up.
_START = "import sys; sys.path[:] = sys.argv[1:]; import sandbox; sandbox.serve()"


# The child's exit status when a template has used up its processor time.
if sys.platform == "win32":
    _OUT_OF_TIME = 124
else:
    _OUT_OF_TIME = -signal.SIGPROF

_log = get_logger(__name__)


class _Template(NamedTuple):
    source: str
    bos: str
    eos: str
    with_samples: bool


class Renderer:
    """Renders all of a command's templates in one child process, which is replaced if it dies."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._one_at_a_time = Lock()
        self._renderings: dict[_Template, Callable[[], Rendering]] = {}
        self._interrupted: set[_Template] = set()
        self._seconds_used: defaultdict[str, float] = defaultdict(float)
        self._attempts = lru_cache(maxsize=4 * _CACHE_SIZE)(self._attempt)
        self.lost_attempt = False
        """Whether a passing fault has stopped an `attempt`. Cache nothing that may depend on it."""

    def prepare(self) -> None:
        """Start the child early, so that it imports Jinja while a header is read."""
        with suppress(OSError):  # rendering tries again, and reports the error
            self._running_child()

    def start(
        self, source: str, bos: str, eos: str, *, with_samples: bool = False
    ) -> Callable[[], Rendering]:
        """Render a template in the background, and return a function that waits for the result.

        The result is shared with later calls for the same template, unless it was interrupted.
        """
        template = _Template(source=source, bos=bos, eos=eos, with_samples=with_samples)
        if template in self._interrupted:
            self._interrupted.discard(template)
            self._renderings.pop(template, None)
        if template not in self._renderings:
            if len(self._renderings) == _CACHE_SIZE:
                oldest = next(iter(self._renderings))
                del self._renderings[oldest]
            self._renderings[template] = BackgroundTask(partial(self._render, template)).result
        return self._renderings[template]

    def attempt(
        self, source: str, bos: str, eos: str, traits: tuple[str, ...], variables: dict[str, Any]
    ) -> Attempt:
        """Render one conversation, once, as an engine with these traits would.

        All of a template's conversations share one limit of processor time.
        """
        template = _Template(source=source, bos=bos, eos=eos, with_samples=False)
        with self._one_at_a_time:
            for _ in range(_ATTEMPTS):
                with suppress(OSError):
                    return self._attempts(template, traits, json.dumps(variables))
        self.lost_attempt = True
        return Attempt(render_error="the process that renders it ended without an answer")

    def _attempt(self, template: _Template, traits: tuple[str, ...], variables: str) -> Attempt:
        if self._seconds_used[template.source] >= SECONDS:
            return Attempt(render_error=f"it does not finish within {SECONDS} s")
        reply = self._ask_child(
            {**_job(template), "traits": list(traits), "variables": json.loads(variables)}
        )
        self._seconds_used[template.source] += SECONDS if "problem" in reply else reply.get("seconds", 0)
        return Attempt(
            prompt=reply.get("prompt"),
            render_error=reply.get("render_error") or reply.get("problem") or reply.get("syntax_error"),
            raises=reply.get("raises", False),
            features_run=tuple(reply.get("features_run", ())),
            stops_engine=reply.get("stops_engine", False),
            reads_parts=reply.get("reads_parts", False),
        )

    def close(self) -> None:
        """End the child process."""
        self._closed = True
        self._stop_child()

    def _render(self, template: _Template) -> Rendering:
        if len(template.source) > MAX_TEMPLATE:
            return Rendering(source=template.source, problem="it is larger than 1 MiB")
        fault = "the check was stopped"
        with self._one_at_a_time:
            for _ in range(_ATTEMPTS):
                if self._closed:
                    break
                try:
                    return _rendering(template.source, self._ask_child(_job(template)))
                except OSError as error:
                    fault = error.strerror or str(error)
                    _log.info("rendering the chat template was interrupted: %s", fault)
        self._interrupted.add(template)
        return Rendering(source=template.source, problem=fault, interrupted=True)

    def _ask_child(self, job: "Job") -> "Reply":
        """Raises OSError for a fault that the template did not cause."""
        child = self._running_child()
        assert child.stdin
        assert child.stdout
        watchdog = Timer(_WALL_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            child.stdin.write(json.dumps(job).encode() + b"\n")
            child.stdin.flush()
            reply: Reply = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            self._stop_child()
            if child.returncode == _OUT_OF_TIME:
                return {"problem": f"it does not finish within {SECONDS} s"}
            raise ChildProcessError("the process that renders it ended without an answer") from None
        finally:
            watchdog.cancel()
        return reply

    def _running_child(self) -> "subprocess.Popen[bytes]":
        if not self._child:
            search_path = [*import_module(__package__).__path__, *filter(None, sys.path)]
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, *search_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return self._child

    def _stop_child(self) -> None:
        child = self._child
        self._child = None
        if child:
            with suppress(OSError), child:  # leaving the block closes its pipes and waits for it
                child.kill()


def _job(template: _Template) -> "Job":
    return {
        "source": template.source,
        "bos": template.bos,
        "eos": template.eos,
        "answer": ANSWER,
        "question": QUESTION,
        "samples": SAMPLES if template.with_samples else {},
        "casts": list(CASTS),
        "cpu_seconds": SECONDS,
        "out_of_time_status": _OUT_OF_TIME,
    }


def _rendering(source: str, reply: "Reply") -> Rendering:
    return Rendering(
        source=source,
        syntax_error=reply.get("syntax_error"),
        render_error=reply.get("render_error"),
        problem=reply.get("problem"),
        prompt=reply.get("prompt"),
        finished=reply.get("finished"),
        features=tuple(reply.get("features", ())),
        features_run=tuple(reply.get("features_run", ())),
        has_member_of_call=reply.get("has_member_of_call", False),
        samples=tuple(reply.get("samples", {}).items()),
        raises=reply.get("raises", False),
        fails_on_one_message=reply.get("fails_on_one_message", False),
        features_run_on_one_message=tuple(reply.get("features_run_on_one_message", ())),
    )
