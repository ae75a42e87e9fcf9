"""For an error that matches no symptom, finds the part of the runtime that prints it.

data/messages.json has the mined messages of each part, and data/message_places.json what a part stands for.
"""

import re
from functools import cache
from typing import NamedTuple

from ..results import Finding
from ..util.files import read_knowledge
from .marks import line_at, line_span
from .programs import worded
from .symptoms import Symptom, read_symptom

_LINES_BEFORE = 3
_SOURCE_POSITION = re.compile(r"(?P<file>(?<![\w.-])[\w.-]{1,40}+(?<=\w))(?::\d{1,6}: |, line \d)")
_SOURCE_SUFFIXES = (".c", ".cpp", ".h", ".cu", ".cuh", ".m")
_LONGEST_FOLDER = 40


class _Part(NamedTuple):
    """A part of a runtime. `places` matches its files, and `messages` has the file of each error."""

    symptom: Symptom
    places: str
    messages: dict[str, str]


@cache
def _parts() -> list[_Part]:
    mined = read_knowledge("messages.json")
    parts = []
    for entry in read_knowledge("message_places.json")["parts"]:
        files = mined.get(entry.pop("name"), {})
        places = entry.pop("places")
        messages = {text: file for file, texts in files.items() for text in texts}
        parts.append(_Part(symptom=read_symptom(entry | {"lines": ()}), places=places, messages=messages))
    return parts


def traced_to_part(finding: Finding, log: str, program: str | None) -> Finding | None:
    """Name the part that printed a failure's line, or one just before it. None if no part is known to."""
    at = log.rfind(finding.prints) if finding.prints else len(log)
    for _ in range(1 + _LINES_BEFORE):
        if at < 0:
            break
        start, end = line_span(log, at)
        place = _by_position(log[start:end]) or _by_message(log[start:end])
        if place:
            symptom, file = place
            return finding._replace(
                code=symptom.code,
                message=f"{symptom.message} That is judged only by where the line comes from: {file}.",
                prints=finding.prints if at > start else line_at(log, start),
                fix=worded(symptom.fix, program),
                blame=symptom.blame,
            )
        at = log.rfind("\n", 0, start - 1) + 1 if start else -1
    return None


def _by_message(line: str) -> tuple[Symptom, str] | None:
    """Find the message that ends last in a line: those before it only pass it on."""
    found = [
        (line.rindex(text) + len(text), len(text), file, position)
        for position, part in enumerate(_parts())
        for text, file in part.messages.items()
        if text in line
    ]
    if not found:
        return None
    _, _, file, position = max(found)
    return _parts()[position].symptom, file


def _by_position(line: str) -> tuple[Symptom, str] | None:
    """Read the source file that an abort names. This also works for builds that were not mined."""
    position = _SOURCE_POSITION.search(line)
    if position is None or not position["file"].endswith(_SOURCE_SUFFIXES):
        return None
    path = line[max(0, position.start() - _LONGEST_FOLDER) : position.end("file")].replace("\\", "/")
    place = f"{path} {line[position.end() :]}"
    return next(
        ((part.symptom, position["file"]) for part in _parts() if re.search(part.places, place)), None
    )
