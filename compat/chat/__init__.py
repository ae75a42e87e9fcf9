"""Renders a chat template, which is a stranger's program, within bounds on time and size."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import lru_cache
from threading import Thread

from ..model import Rendering

MAX_TEMPLATE = 1 << 20
SECONDS = 4


@lru_cache(maxsize=16)
def start_rendering(source: str, bos: str, eos: str) -> Callable[[], Rendering]:
    """Render in the background; the function returned waits for the result."""
    done: list[Rendering] = []
    thread = Thread(target=lambda: done.append(render(source, bos, eos)))
    thread.start()

    def wait() -> Rendering:
        thread.join()
        return done[0]

    return wait


def render(source: str, bos: str, eos: str) -> Rendering:
    """In a child process, because Jinja's sandbox limits what a template reaches but not what it consumes."""
    if len(source) > MAX_TEMPLATE:
        return Rendering(source, problem="it is larger than 1 MiB")
    request = json.dumps(
        {"source": source, "bos": bos, "eos": eos, "path": [entry for entry in sys.path if entry]}
    )
    start = (
        "import json, sys; job = json.load(sys.stdin); sys.path[:] = job['path']; "
        f"import {__name__}.sandbox as s; s.main(job)"
    )
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-c", start], input=request.encode(), capture_output=True, timeout=SECONDS
        )
        answer = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        return Rendering(source, problem=f"it does not finish within {SECONDS} s")
    except (OSError, ValueError):
        return Rendering(source, problem="the process that renders it gave no answer")
    features = {name: tuple(answer.get(name, ())) for name in ("features", "features_run")}
    return Rendering(source, **(answer | features))
