"""The steps from each format of the support table to the next."""

import shutil
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ggufcheck.table.directory import BUILDS, FORMAT, DataDirectory, write_builds, write_list

from .ollama_formulas import convert_entries

FIRST_COMPLETE_FORMAT = 2
"""An earlier miner recorded fewer kinds of fact, so its table needs the shipped one whatever it covers."""

_Entries = list[Any]
_Conversion = Callable[[_Entries], _Entries]

_DEEPSTACK = "'.deepstack_mapping'"
_UNKNOWN_COUNT = f"unknown if listed({_DEEPSTACK}) else 0"
_UNKNOWN_TEST = {"over": [["0", _UNKNOWN_COUNT]], "when": "unknown"}
_COUNT = f"distinct({_DEEPSTACK}) if listed({_DEEPSTACK}) else 0"
_ITEM = f"item({_DEEPSTACK}, i)"
_TEST = {
    "over": [["0", f"count({_DEEPSTACK}) if listed({_DEEPSTACK}) else 0"]],
    "when": f"{_ITEM} >= 0 and {_ITEM} > ({_COUNT})",
}


def _dropped(entries: _Entries) -> _Entries:
    """No entries, for facts that say too little to be converted. The shipped ones stand in for them."""
    return []


def _provisional(releases: _Entries) -> _Entries:
    """Releases that the next update mines again."""
    return [release | {"provisional": True} for release in releases]


def _with_deepstack(clauses: _Entries) -> _Entries:
    """A layout's clauses, with the count and the test of the layers that take an image's features.

    The loader puts a key's items in a `std::unordered_set`, which format 2 has as unknown.
    """
    converted = []
    for clause in clauses:
        if clause.get("value") == _UNKNOWN_COUNT:
            converted.append(clause | {"value": _COUNT})
        elif clause.get("value") == _UNKNOWN_TEST:
            converted.append(clause | {"value": _TEST})
        else:
            converted.append(clause)
    return converted


_STEPS: dict[int, list[tuple[str, _Conversion]]] = {
    2: [
        ("arguments/*.json", _dropped),
        ("releases.json", _provisional),
    ],
    3: [
        ("layout/*.json", _with_deepstack),
        ("engine/*.json", convert_entries),
    ],
}
"""For each format, what leads to it from the one before: a pattern of files, and a function from the parsed
entries of such a file to its new ones. A file that a function leaves without entries is dropped."""


def convert(own: DataDirectory, output: Path) -> None:
    """Write a table in the present format to a new folder. Raises InputError if a file of it is damaged."""
    steps = [step for later in range(own.format + 1, FORMAT + 1) for step in _STEPS[later]]
    output.mkdir()
    for name in own.files():
        if name == BUILDS:
            continue
        stored = entries = own.json(name)
        for pattern, conversion in steps:
            if fnmatchcase(name, pattern):
                try:
                    entries = conversion(entries)
                except (AttributeError, LookupError, TypeError, ValueError) as error:
                    raise own.damaged(name, error) from error
        if entries is stored:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(own.path / name, output / name)
        elif entries or not stored:
            write_list(output / name, entries)
    builds = own.json(BUILDS)
    del builds["format"]
    write_builds(output, builds)
