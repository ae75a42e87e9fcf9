"""A pasted log to one message a line, and to its separate starts.

Prefixes of Compose, journald and the like are left on: everything after this looks inside lines.
"""

import re
from itertools import pairwise

_LONGEST_LINE = 2000
_MOST_ATTEMPTS = 200
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|#033|\^\[|␛)\[[\d;?]{0,20}[A-Za-z]")
_STAMP = re.compile(r"(?<![\d.])\d{1,4}\.\d\d\.\d{3}\.\d{3} [DIWE] ")
_SPEAKER = re.compile(
    r" (?=(?:(?:llama|llm|ggml|gguf|common|sched|graph|clip)_\w{1,50}|load\w{0,10}|print_info|main): )"
)
_DOCKER_JSON = re.compile(r'\{"log":"(.*)\\n","stream"')
BUILD = re.compile(
    r"build \d{1,6}, commit \w{7,40}|\b(?:build|version) ?[:=]? {0,9}b?\d{1,6} \(\w{7,40}\)"
    r'|"build":\d{1,6},"commit":"\w{7,40}"|\bbuild=\d{1,6} commit="\w{7,40}"'
    r"|build(?:_info)? {0,9}: b\d{1,6}-\w{7,40}"
    r"|KoboldCpp - Version [\d.]{1,12}"
)
LOADING = re.compile(
    r"loaded meta data with \d{1,9} key-value pairs and \d{1,9} tensors from (.{1,1000}?) \(version"
)
_ENDING = re.compile(
    r"exiting due to|exited with code|main: error: |unable to load model|Main process exited"
)


def lines(pasted: str) -> str:
    text = _STAMP.sub("\n", _COLOUR.sub("", pasted).replace("\0", "").replace("\xa0", " "))
    found: list[str] = []
    for line in text.split("\n"):
        if wrapped := _DOCKER_JSON.match(line):
            line = wrapped[1].replace('\\"', '"').replace("\\u003c", "<").replace("\\u003e", ">")
        run_on = len(line) > 500 or line.count("llama_") > 2
        parts = _SPEAKER.split(line.replace("\\n", " ")) if run_on else [line]
        found += (
            part[start : start + _LONGEST_LINE].strip()
            for part in parts
            for start in range(0, len(part), _LONGEST_LINE)
        )
    return "\n".join(filter(None, found))


def attempts(text: str) -> list[str]:
    """A start begins where the build is printed, or with a load after an ending. Of very many, the last."""
    found = ((match.start(), kind) for kind in (BUILD, LOADING, _ENDING) for match in kind.finditer(text))
    marks = sorted(found, key=lambda mark: mark[0])
    starts, loaded, ended = [0], False, False
    for at, kind in marks:
        if kind is not _ENDING and (ended or (loaded and kind is BUILD and "load" in text[at : at + 20_000])):
            starts.append(text.rfind("\n", 0, at) + 1)
            loaded = ended = False
        loaded, ended = loaded or kind is LOADING, ended or kind is _ENDING
    return [text[start:end] for start, end in pairwise([*starts, len(text)]) if end > start][-_MOST_ATTEMPTS:]
