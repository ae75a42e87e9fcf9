"""Real Ollama servers, on loopback, against the table. Usage: python -m conformance.ollama [VERSION...]."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

import ggufcheck
from support import ollama_store, recipe

from . import real

VERSIONS = ("0.6.8", "0.12.8", "0.24.0")


@contextmanager
def server(program, home):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        "OLLAMA_HOST": address,
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "HOME": str(home),
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [program, "serve"], env={"PATH": os.environ["PATH"], **settings}, **quiet
    ) as process:
        try:
            for _ in range(100):
                with suppress(requests.ConnectionError):
                    requests.get(f"http://{address}", timeout=5)
                    break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            process.terminate()


def generates(url, name):
    job = {"model": name, "prompt": "hello", "raw": True, "stream": False, "keep_alive": 0}
    job["options"] = {"num_predict": 1, "num_ctx": 256, "num_thread": 1}
    try:
        return requests.post(f"{url}/api/generate", json=job, timeout=60).json().get("error")
    except requests.RequestException as error:
        return repr(error)


def main():
    parser = argparse.ArgumentParser(description="Compare verdicts with real Ollama servers.")
    parser.add_argument("versions", nargs="*", default=VERSIONS)
    parser.add_argument("--folder", type=Path, default=real.FOLDER)
    options = parser.parse_args()
    cases = json.loads((Path(__file__).parent.parent / "cases" / "loads.json").read_text("utf-8"))
    for version in options.versions:
        program = real.from_conda(options.folder / f"ollama-{version}", f"ollama={version}=cpu*", "ollama")
        right = 0
        with tempfile.TemporaryDirectory() as work:
            home = Path(work)
            os.environ["OLLAMA_MODELS"] = str(home / "models")
            for number, case in enumerate(cases):
                recipe.build(case["recipe"], home / "model.gguf")
                ollama_store.add(home / "models", f"case{number}", model=home / "model.gguf")
                with server(program, home) as url:  # one each, since some files bring it down
                    error = generates(url, f"case{number}")
                (result,) = ggufcheck.check(
                    [f"ollama:case{number}"], [f"ollama:{version}"], offline=True
                ).results
                if result.verdict in (("fails",) if error else ("ok", "warns")):
                    right += 1
                else:
                    print(
                        f"{case['id']} on {version}: {result.verdict} {[f.code for f in result.findings]}; "
                        f"the server: {str(error)[:160]!r}"
                    )
        print(f"ollama {version}: {right} / {len(cases)}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
