"""The models that are measured, and a loopback hub to serve them."""

import json
import os
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from .measure import answer

TESTS = Path(__file__).resolve().parent.parent / "tests"
RECIPES = sorted((TESTS / "cases" / "headers").glob("*.json"))
Recipe = dict[str, Any]


def real(path: Path) -> Recipe:
    return dict(json.loads(path.read_text("utf-8")))


def largest() -> Recipe:
    return max(map(real, RECIPES), key=lambda recipe: recipe["vocab"]["size"])


def write(recipe: Recipe, path: Path) -> Path:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (source := path.with_suffix(".json")).write_text(json.dumps(recipe))
    subprocess.run([sys.executable, TESTS / "support" / "recipe.py", source, path], check=True)
    source.unlink()
    return path


def database_in_use(folder: Path) -> Path:
    """A database in which a small model, which shares nothing with the large ones, has been checked."""
    database = folder / "in-use.sqlite"
    answer(write({"base": "tiny-bpe"}, folder / "small.gguf"), "--db", database)
    return database


class Pattern:
    """A model of which copies with other names and contexts are quickly written."""

    def __init__(self, recipe: Recipe, path: Path) -> None:
        write(recipe | {"metadata": recipe["metadata"] | {"general.name": "#" * 8}}, path)
        self.header_bytes = answer("inspect", path, "--db", path.with_suffix(".db"))["results"][0]["model"][
            "header_bytes"
        ]
        with path.open("rb") as file:
            self._header, self._size = file.read(self.header_bytes), path.stat().st_size

    def copy(self, path: Path, number: int, context: int = 32768) -> None:
        header = bytearray(self._header.replace(b"#" * 8, b"%08d" % number, 1))
        struct.pack_into("<I", header, header.index(key := b".context_length") + len(key) + 4, context)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(header)
        os.truncate(path, self._size)


def with_few_tokens(recipe: Recipe) -> Recipe:
    """Its whole tensor table, but a vocabulary of which ten thousand copies fit on a disk."""
    metadata = {key: 0 if key.endswith("_token_id") else value for key, value in recipe["metadata"].items()}
    return recipe | {"metadata": metadata, "vocab": {"kind": recipe["vocab"]["kind"], "size": 1024}}


@contextmanager
def served(root: Path, latency_ms: int, mbit: int = 0) -> Iterator[str]:
    command = [
        sys.executable,
        str(TESTS / "support" / "hub.py"),
        str(root),
        f"--latency-ms={latency_ms}",
        f"--mbit={mbit}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as hub:
        assert hub.stdout
        url = hub.stdout.readline().strip()
        try:
            with mock.patch.dict(
                os.environ, HF_ENDPOINT=url, HF_HUB_DISABLE_IMPLICIT_TOKEN="1", HF_HUB_OFFLINE=""
            ):
                yield url
        finally:
            hub.terminate()


def traffic(url: str) -> dict[str, int]:
    """Since it was last asked."""
    code = "import requests, sys; print(requests.get(sys.argv[1]).text)"
    return dict(json.loads(subprocess.check_output([sys.executable, "-c", code, f"{url}/_stats?reset=1"])))
