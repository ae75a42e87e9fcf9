"""Knows the lines that mark the stages of a run, and finds the line around a place in a log.

Each mark begins with plain text, which makes it quick to find in a long log. None is anchored at the start
of a line, where Docker Compose, journald and the like put their prefixes.
"""

import re
from collections.abc import Iterator

_LINE_PREFIX = re.compile(
    r"^[\w.-]+ +\|(?: |$)"  # Docker Compose
    r"|^.{0,80}?\w\[\d+\]:(?: |$)"  # journald
    r"|^\d{4}-\d\d-\d\dT\S+(?: |$)"  # an ISO time stamp
    r"|^[\d.]+ [A-Z](?: |$)"  # llama.cpp's time stamp and level
    r"|^\.+"  # progress dots
)
_SOURCE_POSITION = re.compile(r"(?<!\S)\S*[/\\][\w.-]+\.(?:c|cpp|h|cu|m):\d+:? ?")
_MAX_BEFORE = 300  # characters of a long line that are kept around a match
_MAX_AFTER = 400


class Marks:
    """The lines that mark one stage of a run."""

    def __init__(self, *patterns: str) -> None:
        self.patterns = patterns

    def all(self, text: str) -> Iterator[re.Match[str]]:
        """Find every such line, in no particular order."""
        for pattern in self.patterns:
            yield from re.finditer(pattern, text)

    def first(self, text: str, start: int = 0) -> re.Match[str] | None:
        """Find the first such line from an offset on."""
        matches = (re.compile(pattern).search(text, start) for pattern in self.patterns)
        return min(filter(None, matches), key=re.Match.start, default=None)

    def last(self, text: str) -> re.Match[str] | None:
        """Find the last such line."""
        return max(self.all(text), key=re.Match.start, default=None)


_COMMIT = r"(?P<commit>\w{7,40})"
_NUMBER = r"(?P<number>\d{1,6})"
BUILD = Marks(
    rf"build {_NUMBER}, commit {_COMMIT}",
    rf"build ?[:=]? {{0,9}}b?{_NUMBER} \({_COMMIT}\)",
    rf"version ?[:=]? {{0,9}}b?{_NUMBER} \({_COMMIT}\)",
    rf'build(?:":|=){_NUMBER}(?:,"commit":| commit=)"{_COMMIT}"',
    rf"build(?:_info)? {{0,9}}: b{_NUMBER}-{_COMMIT}",
    r"KoboldCpp - Version (?P<koboldcpp>\d(?:\.?\d){1,8})",
    r"Listening on \S{1,60} \(version (?P<ollama>\d(?:\.?\d){1,8})[\w.-]{0,20}\)",
)
"""The ways in which runtimes have printed their version."""
HEADER_READ = Marks(
    r"loaded meta data with \d{1,9} key-value pairs and \d{1,9} tensors "
    r"from ++(?P<file>.{1,1000}?) \(version"
)
"""What `llama_model_loader` prints when it has read a file's header."""
WORKING = Marks(
    r"server is listening on(?<!HTTP server is listening on)",
    r"model loaded(?<![Nn]o model loaded)",
    r"initializing(?:,| slots,) n_slots",
    r"chat template, example_format",
    r"print_timing",
    r"llama_perf_",
    r"generate: n_ctx",
    r"main: decoded \d+ tokens",
    r"\| +(?:pp|tg) ?\d+ +\|",  # llama-bench
    r"Load Text Model OK: True",  # KoboldCpp
    r"CtxLimit: ?\d",
    r"runner started",  # Ollama
    r"llama-server started in",
    r"Application startup complete",  # llama-cpp-python and vLLM
    r"Uvicorn running on",
)
"""Lines that show that the model has loaded, or that it has finished a request."""
READY = Marks(*WORKING.patterns, r"all slots are idle", r"Processing Prompt")
"""Lines that show that the model has loaded, even if a request has just failed."""
ANSWERED = Marks(
    r"POST /(?:v1/|chat/|completion|embedding|rerank)\S* \S+ (?:200|4\d\d)",
    r'\| 200 \|.{1,80}POST +"/(?:api/(?:generate|chat|embed)|v1/)',
)
"""Requests that were served, or refused as the client's fault. A stream that breaks off has 200 too."""
LOADS_DRAFT = Marks(r"loading draft model(?: '(?P<file>[^'\n]{1,1000})')?", r"Attempting to load draft model")
"""Lines after which the log is about a draft."""
CARRIED_ON = Marks(
    r"retrying without pipeline parallelism",
    r"pinned memory",
    r"while trying to fit params",
    r"failed to measure the memory",
    r"failed to get memory usage",
    r"Speculative Decoding will not be used",
)
"""Lines with which a runtime goes on after an error."""
GAVE_UP = Marks(
    r"exiting due to",
    r"main: error: ",
    r"unable to load model",
    r"failed to (?:load model,?|create[ _]context with model) '",
    r"Load Text Model OK: False",  # KoboldCpp
    r"Could not load text model",
    r"process has terminated: ",  # Ollama
    r'llama runner terminated" error="exit',
    r"timed out waiting for llama",
    r"model failed to load, this may be",
    r"model runner has unexpectedly stopped",
    r"Failed to (?:load model from file|create llama_context)",  # llama-cpp-python
)
"""Lines with which a runtime ends a start that has failed. They seldom give the reason."""
OWN_LINES = Marks(
    r"llama_model_load(?!er: failed to load model from)",
    r"load_(?:tensors|backend|model): ",
    r"print_(?:info|meta): ",
    r"llama_(?:context|init_from_model|new_context_with_model): ",
    r"error loading model(?: \w{1,20})?: (?!llama_model_loader)\w",
    r"GGML_ASSERT",
    r"\.(?:c|cpp|cu|m):\d+: ",
    r"what\(\): ",
    r"panic: ",
    r"source=(?:runner|ggml)\.go",  # Ollama's runner
)
"""Lines that come from the runtime itself, and not from a front end around it."""


def line_span(log: str, at: int) -> tuple[int, int]:
    """Return the start and the end of the line around an offset."""
    end = log.find("\n", at)
    if end < 0:
        end = len(log)
    return log.rfind("\n", 0, at) + 1, end


def line_at(log: str, at: int) -> str:
    """Return the line around an offset, without log prefixes or an assertion's source position."""
    start, end = line_span(log, at)
    line = log[max(start, at - _MAX_BEFORE) : min(end, at + _MAX_AFTER)]
    for _ in range(2):  # a service manager's prefix may precede the runtime's own
        line = _LINE_PREFIX.sub("", line)
    return _SOURCE_POSITION.sub("", line).strip()


def lines_with(pattern: re.Pattern[str], log: str, start: int = 0) -> Iterator[str]:
    """Yield each line that has a match from an offset on, as `line_at` gives it."""
    while match := pattern.search(log, start):
        yield line_at(log, match.start())
        _, line_end = line_span(log, match.start())
        start = min(line_end, match.start() + _MAX_AFTER)  # further matches in what was yielded add nothing


def shows_ready(text: str) -> bool:
    """Tell whether a piece of a log shows that the model has loaded."""
    return READY.first(text) is not None
