"""Cleans up a pasted log, and cuts it into one text of a limited size for each start of the runtime."""

import json
import re
from bisect import bisect, bisect_left
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from string import digits

from .marks import BUILD, GAVE_UP, HEADER_READ, READY, Marks

_ESCAPES = ("\x1b", r"\u001b", r"\x1b", r"\033", "#033", "^[", "␛")
_COLOUR = r"\[[\d;?]{0,20}[A-Za-z]"
_TIMESTAMP = re.compile(r"\.\d\d\.\d{3}\.\d{3} [DIWE] ")  # all but its minutes, which are slow to look for
# llama.cpp starts each message with the name of the function that prints it.
_MESSAGE_START = re.compile(
    r" (?=(?:(?:llama|llm|ggml|gguf|common|sched|graph|clip)_\w{1,50}|load\w{0,10}|print_info|main): )"
)
_PREDICTION = re.compile(r"it prints: .*")  # in the report that `ggufcheck run` writes before it starts
_COMPOSE_PREFIX_ALONE = re.compile(r"\n[\w.-]++ ++\| (?=\n)")
_DOCKER_RECORD = '{"log":'

_LONGEST_MESSAGE = 500
_LONGEST_LINE = 2000  # Longer lines are broken up, so that no pattern is slow on one.

_USUAL_WIDTHS = (80, 100, 120)
_NARROWEST = 60
_WIDEST = 300
_LONG_WORD = 12
_NEW_MESSAGE = re.compile(
    r"^(?:(?:llama|llm|ggml|gguf|common|sched|graph|clip|mtmd|load|print|system)_\w+: |(?:main|load|build): "
    r"|(?:srv|slot) +\w+: |\d+\.\d\d\.\d{3}\.\d{3} [DIWE] |time=\d|\[GIN\]|[\w.-]+ +\| \d+\.\d\d\."
    r"|(?:/|[A-Z]:)\S+\.(?:c|cpp|cu|m):\d+: |- (?:the |[A-Z])|\{\"(?:timestamp|tid))"
)
_ENDS_IN_HYPHEN = re.compile(r"\w-$")

_EXIT = Marks(
    r"exited with code",
    r"Main process exited",
    r"error(?:: invalid argument| while handling argument)",
    r"GGML_ASSERT",
    r"Segmentation fault",
)
_LOAD_BEGINS = Marks(
    r"load_model: loading model '",
    r"load_tensors: offloaded",
    r'msg="starting (?:runner|llama.server)"',
)
_MAX_RUNS = 200
_LOOKAHEAD = 200  # lines

_END_SIZE = 1 << 17
_MOST_TELLING = 2000
_TELLING = re.compile(
    rb"err|fail|assert|abort|fault|memory|kill|panic|unable|invalid|unknown|support"
    rb"|load|llama_|buffer size|listening|started|print_timing|post "
)


def texts_of_runs(pasted: str) -> list[str]:
    """Return the text of each start that a log shows, with one message on each line."""
    return [_shortened(run) for run in _split_runs(_one_message_per_line(pasted))]


def without_digits(text: str) -> bytes:
    """Return what is the same in texts that differ only in their times, counts and sizes."""
    return text.encode(errors="replace").translate(None, digits.encode())


def _one_message_per_line(pasted: str) -> str:
    """Remove colours and timestamps, and undo what pasting has done to the line breaks."""
    text = pasted
    if _DOCKER_RECORD in text:
        text = "".join(map(_docker_message, text.split("\n")))
    for escape in _ESCAPES:
        if escape in text:
            text = re.sub(re.escape(escape) + _COLOUR, "", text)
    text = _unwrapped(text.replace("\0", "").replace("\xa0", " "))
    text = _PREDICTION.sub("", text)
    text = text.replace('\\"', '"')  # Ollama and others quote the runtime's line
    *before_timestamps, rest = _TIMESTAMP.split(text)
    text = "\n".join([*(part.rstrip(digits) for part in before_timestamps), rest])
    lines = _COMPOSE_PREFIX_ALONE.sub("", text).split("\n")
    for position, line in enumerate(lines):
        if len(line) > _LONGEST_MESSAGE or line.count("llama_") > 2:
            lines[position] = "\n".join(filter(None, map(str.strip, _messages(line))))
    return "\n".join(filter(None, map(str.strip, lines)))


def _docker_message(line: str) -> str:
    """Take the output out of a record of Docker's json-file driver. Any other line stays as it is."""
    if _DOCKER_RECORD not in line:
        return f"{line}\n"
    try:
        message = str(json.loads(line[line.index(_DOCKER_RECORD) :])["log"])
    except (ValueError, RecursionError):
        return f"{line}\n"
    return message.encode(errors="replace").decode()  # JSON can spell half a character, which nothing prints


def _messages(line: str) -> Iterator[str]:
    for message in _MESSAGE_START.split(line.replace("\\n", " ")):
        for start in range(0, len(message), _LONGEST_LINE):
            yield message[start : start + _LONGEST_LINE]


def _unwrapped(text: str) -> str:
    """Join each line that is full with the next, unless that begins a message."""
    lines = text.split("\n")
    width = _width(lines)
    if width is None:
        return text
    continued = [
        position
        for position, (line, following) in enumerate(pairwise(lines))
        if _is_continued(line, following, width)
    ]
    # A terminal cuts at the last column, even in a word. An editor cuts between words.
    full_lines = sum(len(lines[position]) >= width - 1 for position in continued)
    cuts_words = full_lines >= 0.75 * len(continued)
    breaks = ["\n"] * len(lines)
    for position in continued:
        if cuts_words:
            breaks[position] = " " * (width - len(lines[position]))  # copying drops the spaces at the end
        else:
            breaks[position] = _lost_between_words(lines[position], lines[position + 1], width)
    return "".join(map(str.__add__, lines, breaks))


def _width(lines: list[str]) -> int | None:
    """Return the width at which the lines may have been wrapped, or None if they were not."""
    lengths = list(map(len, lines))
    longest = max(lengths)
    if not _NARROWEST <= longest <= _WIDEST:
        return None
    if longest in _USUAL_WIDTHS or lengths.count(longest) > max(2, len(lines) // 5):
        return longest
    return next((width for width in _USUAL_WIDTHS if 0 < width - longest < _LONG_WORD), None)


def _is_continued(line: str, following: str, width: int) -> bool:
    if following.lstrip().startswith("= "):  # it was cut in the padding before a value, which is often lost
        return True
    next_word, _, _ = following.partition(" ")
    if not line or not following or len(line) + 1 + len(next_word) < width:
        return False
    return not _NEW_MESSAGE.match(following)


def _lost_between_words(line: str, following: str, width: int) -> str:
    _, _, last_word = line.rpartition(" ")
    next_word, _, _ = following.partition(" ")
    is_word_cut = len(line) == width and len(last_word + next_word) > width
    if is_word_cut or line.endswith(" ") or _ENDS_IN_HYPHEN.search(line):
        return ""
    return " "


def _split_runs(text: str) -> list[str]:
    """Split a log into one text for each start of the runtime. Of very many, only the last are returned.

    A run begins with a version or a load, after the one before it has become ready or has ended.
    """
    lines = text.split("\n")
    shapes = without_digits(text).split(b"\n")
    stage_of = _stages(dict(zip(shapes, lines, strict=True)))
    loading = [position for position, line in enumerate(lines) if "load" in line]
    starts = [0]
    seen: set[Marks] = set()
    for position, stage in enumerate(map(stage_of.get, shapes)):
        if stage is None:
            continue
        if _begins_run(stage, seen, position, loading):
            starts.append(position)
            seen.clear()
        seen.add(stage)
    runs = ["\n".join(lines[start:end]) for start, end in pairwise([*starts[-_MAX_RUNS:], len(lines)])]
    return list(filter(None, runs))


def _stages(examples: dict[bytes, str]) -> dict[bytes, Marks]:
    """Find the stages that lines mark. Of lines that differ only in their numbers, one is enough."""
    shapes = list(examples)
    text = "\n".join(examples.values())
    line_ends = list(accumulate(len(line) + 1 for line in examples.values()))
    stages = (BUILD, HEADER_READ, _LOAD_BEGINS, READY, GAVE_UP, _EXIT)
    return {shapes[bisect(line_ends, match.start())]: stage for stage in stages for match in stage.all(text)}


def _begins_run(stage: Marks, seen: set[Marks], position: int, loading: list[int]) -> bool:
    """Whether a line begins a run. `loading` has the positions of the lines that speak of loading."""
    has_ended = GAVE_UP in seen or _EXIT in seen
    if stage is BUILD:
        # Some programs print their version after they have loaded the model.
        has_begun = HEADER_READ in seen or READY in seen
        loads_soon = bisect_left(loading, position) < bisect_left(loading, position + _LOOKAHEAD)
        return has_ended or (has_begun and loads_soon)
    return stage in (HEADER_READ, _LOAD_BEGINS) and (has_ended or READY in seen)


def _shortened(run: str) -> str:
    """Drop what tells nothing from the log of one long run, so that it can be searched many times.

    Its two ends stay whole. Between them, only the lines that may speak of trouble or of the load stay,
    and of those that differ only in their numbers, the first and the last.
    """
    if len(run) <= 4 * _END_SIZE:
        return run
    start = run.index("\n", _END_SIZE)
    end = run.rindex("\n", 0, -_END_SIZE)
    middle = run[start:end]
    shapes = without_digits(middle).lower().split(b"\n")
    first = dict(zip(reversed(shapes), reversed(range(len(shapes))), strict=True))
    last = dict(zip(shapes, range(len(shapes)), strict=True))
    telling = islice(filter(_TELLING.search, reversed(last)), _MOST_TELLING)
    kept = sorted({position for shape in telling for position in (first[shape], last[shape])})
    lines = middle.split("\n")
    return "\n".join([run[:start], *(lines[position] for position in kept)]) + run[end:]
