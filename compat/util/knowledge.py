"""Reads the hand-kept files of data/, each of which has a schema in data/schemas/."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any


def data_folder() -> Path:
    """The data that is installed with ggufcheck."""
    folder, *_ = import_module("ggufcheck.data").__path__
    return Path(folder)


def read_knowledge(name: str) -> Any:
    """The content of a JSON file in data/."""
    return json.loads((data_folder() / name).read_bytes())
