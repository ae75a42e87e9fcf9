"""Finds out which names an installed runtime supports, from tiny test models, and caches that."""

import errno
import hashlib
import json
import os
import re
import signal
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple, TypeVar

from ..errors import InputError
from ..util.files import write_atomically
from ..util.log import get_logger
from . import child
from .install import DIRECT_LOGGERS, LOAD_FLAGS, Install, contains

T = TypeVar("T")

OLDEST_ARCHITECTURE = "llama"

_Value = str | int | float | list[str]
# GGUF's value types.
_UINT32 = 4
_FLOAT32 = 6
_STRING = 8
_ARRAY = 9
_GGUF_VERSION = 3
_TENSOR_ELEMENTS = 1024
_DATA_SIZE = 1 << 14

_LLAMA_KEYS: dict[str, _Value] = {
    "general.architecture": OLDEST_ARCHITECTURE,
    "llama.context_length": 8,
    "llama.embedding_length": 8,
    "llama.block_count": 1,
    "llama.feed_forward_length": 8,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.tokens": ["a", "b", "ab", *map(str, range(128))],  # enough for every default id
    "tokenizer.ggml.merges": ["a b"],
}
_REFUSALS = {
    "architecture": r"(?:unknown|unsupported) model architecture|CLIP cannot be used",
    "tokenizer": r"unknown tokenizer",
    "pre_tokenizer": r"unknown pre-tokenizer",
    "tensor_type": r"invalid ggml type|invalid type|GGML_TYPE_COUNT|block size \(0\)|REMOVED",
}
# No test model is complete, so a runtime that accepts the name fails on something later.
_LATER_FAILURE = r"error loading model|key not found|GGML_ASSERT|terminate called|what\(\)"
KINDS = tuple(_REFUSALS)

Answers = dict[str, dict[str, bool]]
"""By kind and then by name, whether a runtime accepts the name."""

LIBRARY_PATH_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_COMMIT = re.compile(r"\b[0-9a-f]{7,40}\)")

_ATTEMPTS = 4  # a program's logger can lose the last lines
_CRASHES = (-signal.SIGSEGV, -signal.SIGABRT)
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOSPC)

_log = get_logger(__name__)


class Question(NamedTuple):
    """Does the runtime support this name? `kind` is one of KINDS; a tensor type's name is its id."""

    kind: str
    name: str


def control_question(kind: str) -> Question:
    """A name that no runtime has. A runtime that accepts it does not check this kind."""
    if kind == "tensor_type":
        return Question(kind=kind, name="9999")
    return Question(kind=kind, name="no-such-name")


def tiny_model(question: Question) -> bytes:
    """The GGUF file that asks a question. It is written by hand: the gguf package refuses unknown types."""
    keys: dict[str, _Value]
    tensor_type = 0
    if question.kind == "architecture":
        keys = {"general.architecture": question.name}
    elif question.kind == "tokenizer":
        keys = {**_LLAMA_KEYS, "tokenizer.ggml.model": question.name}
    elif question.kind == "pre_tokenizer":
        keys = {**_LLAMA_KEYS, "tokenizer.ggml.pre": question.name}
    else:
        keys = {"general.architecture": OLDEST_ARCHITECTURE}
        tensor_type = int(question.name)

    tensor_count, dimensions, offset = 1, 1, 0
    start = b"GGUF" + struct.pack("<IQQ", _GGUF_VERSION, tensor_count, len(keys))
    metadata = b"".join(_string(key) + _typed_value(value) for key, value in keys.items())
    tensor = _string("t") + struct.pack("<IQIQ", dimensions, _TENSOR_ELEMENTS, tensor_type, offset)
    return start + metadata + tensor + bytes(_DATA_SIZE)


def is_accepted(kind: str, log: str) -> bool | None:
    """Read from a runtime's log whether it accepted the name; None if the log does not say."""
    if re.search(_REFUSALS[kind], log):
        return False
    if re.search(_LATER_FAILURE, log):
        return True
    return None


def _string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def _typed_value(value: _Value) -> bytes:
    if isinstance(value, list):
        return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + b"".join(map(_string, value))
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _string(value)
    if isinstance(value, float):
        return struct.pack("<If", _FLOAT32, value)
    return struct.pack("<II", _UINT32, value)


class _Cached(NamedTuple):
    """What is cached for one install."""

    version_line: str
    answers: Answers


def cache_key(install: Install, wrapper_version: str) -> str | None:
    """A digest of everything that the answers depend on; None if that cannot be determined.

    A wrapper's files do not tell which build it starts, so its version line must name a commit.
    """
    if install.is_wrapper and not _COMMIT.search(wrapper_version):
        return None
    files = [install.core]
    if install.library:
        files += sorted(install.library.parent.glob("*ggml-base*"))[:1]
    parts: list[object] = [code_version(), wrapper_version, *map(_digest, files)]
    for name, program in install.programs_to_probe.items():
        status = program.stat()
        parts.append((name, status.st_size, status.st_mtime_ns))
    parts += [os.environ.get(name) for name in LIBRARY_PATH_VARIABLES]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def code_version() -> list[str]:
    """Digests of the code that writes the questions and reads the answers."""
    return [_digest(file) for file in sorted(Path(__file__).parent.glob("*.py"))]


def _load_answers(file: Path) -> _Cached | None:
    """Read an entry; None if the file is missing or damaged."""
    try:
        entry = _Cached(**json.loads(file.read_text("utf-8")))
        values = [value for names in entry.answers.values() for value in names.values()]
    except (OSError, ValueError, TypeError, AttributeError):
        return None
    if isinstance(entry.version_line, str) and all(isinstance(value, bool) for value in values):
        return entry
    return None


def _save(file: Path, entry: Mapping[str, object]) -> None:
    """Write an entry, whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError):
        write_atomically(file, json.dumps(entry).encode())


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class TrialRecord(NamedTuple):
    """The cached answer to one trial. Without a file, nothing is cached."""

    file: Path | None

    def load(self, kind: Callable[..., T]) -> T | None:
        """The answer; None if there is none, or it is damaged."""
        with suppress(OSError, ValueError, TypeError):
            return kind(**json.loads(self.file.read_text("utf-8"))) if self.file else None
        return None

    def save(self, answer: Mapping[str, object]) -> None:
        """Keep the fields of a definite answer."""
        if self.file:
            _save(self.file, answer)


class _Loader(NamedTuple):
    """A command that loads a model, whose path goes between `before` and `after`."""

    before: child.Command
    after: child.Command = ()
    variables: Mapping[str, str] | None = None


class Probe:
    """Asks an install about names. Only definite answers of a runtime that really ran are cached."""

    version_line: str
    """What --version prints, or nothing."""
    can_run: bool
    """False if it cannot be run here, so that only the strings in its file are read."""

    def __init__(self, install: Install, cache_folder: Path) -> None:
        self.install = install
        self._runner = child.Runner()
        self._lock = Lock()
        self._is_wrapper = install.is_wrapper
        self._answers: Answers = {}
        self._asked: set[Question] = set()
        self._cache_file: Path | None = None

        wrapper_version = ""
        if self._is_wrapper:
            wrapper_version = self._ask_version()
        entry = self._read_cache(cache_folder, wrapper_version)
        if entry:
            self.version_line = entry.version_line
            self._answers = entry.answers
            self.can_run = True
        else:
            self.version_line = wrapper_version or self._ask_version()
            self.can_run = self._loader is not None

    def answers(self, wanted: Mapping[str, Iterable[str]], *, recheck: bool = False) -> Answers:
        """Ask about names, by kind, and return all answers so far. A kind that it does not check is absent.

        `recheck`: ask a wrapper again despite the cache, since a rebuild may keep its version line.
        """
        with self._lock:
            self._learn([control_question(kind) for kind in wanted])
            questions = []
            for kind, names in wanted.items():
                if self._checks(kind):
                    questions += [Question(kind=kind, name=name) for name in names]
            self._learn(questions, ignore_cache=recheck and self._is_wrapper)

            answers = {kind: dict(names) for kind, names in self._answers.items() if self._checks(kind)}
            for kind, accepted in answers.items():
                del accepted[control_question(kind).name]
            return answers

    def trial_record(self, program: Path, question: Iterable[bytes]) -> "TrialRecord":
        """Where one program's answer to a trial is cached. A wrapper's is not, as it may start any build."""
        if not self._cache_file or self._is_wrapper:
            return TrialRecord(None)
        digest = hashlib.sha256()
        with suppress(OSError):
            for file in (program, *sorted(self.install.libraries)):
                status = file.stat()
                digest.update(repr((file.name, status.st_size, status.st_mtime_ns)).encode())
            for part in question:
                digest.update(part)
            return TrialRecord(self._cache_file.with_suffix("") / f"{digest.hexdigest()[:32]}.json")
        return TrialRecord(None)

    def _read_cache(self, folder: Path, wrapper_version: str) -> _Cached | None:
        given = self.install.given
        key = cache_key(self.install, wrapper_version)
        if not key:
            _log.info("probing %s without the cache: it is a wrapper, and reports no commit", given)
            return None
        self._cache_file = folder / f"{key}.json"
        entry = _load_answers(self._cache_file)
        if entry:
            _log.info("answers of %s are from %s: its files and ours are unchanged", given, self._cache_file)
        else:
            _log.info("probing %s: the cache has no answers for these files", given)
        return entry

    def _checks(self, kind: str) -> bool:
        """Whether it refuses a name that no runtime has. Otherwise, accepting a name means nothing."""
        return self._cached_answer(control_question(kind)) is False

    def _cached_answer(self, question: Question) -> bool | None:
        return self._answers.get(question.kind, {}).get(question.name)

    def _learn(self, questions: list[Question], *, ignore_cache: bool = False) -> None:
        new = [question for question in dict.fromkeys(questions) if question not in self._asked]
        if not ignore_cache:
            new = [question for question in new if self._cached_answer(question) is None]
        if not new:
            return
        loader = self._loader
        if loader:
            results = self._runner.map(partial(self._ask, loader), new)
        else:
            self._cache_file = None  # what is read from strings is never cached
            results = self._read_strings(new)
        self._asked.update(new)
        for question, accepted in zip(new, results, strict=True):
            if accepted is not None:
                self._answers.setdefault(question.kind, {})[question.name] = accepted
        if self._cache_file:
            _save(self._cache_file, _Cached(version_line=self.version_line, answers=self._answers)._asdict())

    def _read_strings(self, questions: list[Question]) -> list[bool | None]:
        # Linkers store a name as the tail of a longer one, so only its end is anchored.
        texts = [question.name.encode() + b"\0" for question in questions]
        results: list[bool | None] = []
        for question, found in zip(questions, contains(self.install.core, *texts), strict=True):
            if question.kind == "architecture":
                results.append(found)
            else:  # compilers turn comparisons with short texts into numbers, so a miss proves nothing
                results.append(None)
        return results

    def _ask(self, loader: _Loader, question: Question) -> bool | None:
        """Whether the runtime accepts a name; None if it does not say. Runs in a worker thread."""
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "probe.gguf")
            model.write_bytes(tiny_model(question))
            for _ in range(_ATTEMPTS):
                outcome = self._runner.run([*loader.before, model, *loader.after], variables=loader.variables)
                if outcome.status is None:
                    raise self._timeout_error()
                accepted = is_accepted(question.kind, outcome.log)
                if accepted is not None:
                    return accepted
                # Old builds crash while printing an architecture that they lack. Being killed is no answer.
                if question.kind == "architecture" and outcome.status in _CRASHES:
                    return False
        return None

    @cached_property
    def _loader(self) -> _Loader | None:
        """The first command that accepts the oldest architecture; None if there is none."""
        question = Question(kind="architecture", name=OLDEST_ARCHITECTURE)
        for loader in _possible_loaders(self.install):
            try:
                (accepted,) = self._runner.map(partial(self._ask, loader), [question])
            except OSError as error:
                self._cannot_start(error)
                continue
            if accepted:
                return loader
        if not all(contains(self.install.core, b"general.architecture\0", b"%s.block_count\0")):
            message = f"{self.install.given} does not answer as llama.cpp does."
            fix = "Check that it starts on this machine, or give its build number."
            raise InputError("unknown-runtime", message, fix)
        _log.info("%s cannot be run here: reading its strings, which are not cached", self.install.given)
        return None

    def _ask_version(self) -> str:
        programs = self.install.programs_to_probe
        # A neighbour's version says nothing about a wrapper.
        if not self._is_wrapper:
            programs = {**self.install.programs, **programs}
        for name in ("llama-server", "llama-cli", "main", "llama-completion", "server"):
            if name not in programs:
                continue
            try:
                outcome = child.run([programs[name], "--version"])
            except OSError as error:
                self._cannot_start(error)
                continue
            if outcome.status is None:
                raise self._timeout_error()
            if outcome.status < 0 and outcome.status not in _CRASHES:
                self._cache_file = None  # it was killed, and may tell its version next time
            return next((line.strip() for line in outcome.log.splitlines() if "version: " in line), "")
        return ""

    def _cannot_start(self, error: OSError) -> None:
        """Raise if the cause is a passing shortage, and not that the program is for another system."""
        if error.errno in _OUT_OF_RESOURCES:
            message = f"{self.install.given} could not be started: {error.strerror}."
            raise InputError("system", message, "Run the check again.") from None
        _log.info("a program of %s cannot be started: %s", self.install.given, error)

    def _timeout_error(self) -> InputError:
        message = f"{self.install.given} gave no answer within {child.SECONDS} s."
        return InputError("unknown-runtime", message, "Check that it runs, or give its build number.")


def _possible_loaders(install: Install) -> list[_Loader]:
    """Every way to make an install load a model, with those first that lose no lines of their log."""
    reliable = []
    others = []
    for name, program in install.programs_to_probe.items():
        loader = _Loader(before=(program, "-m"), after=LOAD_FLAGS[name])
        if name in DIRECT_LOGGERS:
            reliable.append(loader)
        else:
            others.append(loader)
    if install.library:
        script = Path(__file__).with_name("library.py")
        variables = dict.fromkeys(LIBRARY_PATH_VARIABLES, str(install.library.parent))
        command: child.Command = (sys.executable, "-I", "-S", script, install.library)
        reliable.append(_Loader(before=command, variables=variables))
    return reliable + others
