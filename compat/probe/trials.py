"""Gets a runtime's own verdict: on a model, from its real header in a sparse file, and on some flags."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ..header.facts import Facts
from ..launch.launch import Launch
from ..table.target import FlagTrial, Trial
from . import child
from .child import Outcome, run
from .install import Install
from .prober import Probe

_SECONDS = 60
_ATTEMPTS = 8  # the program's logger can lose the last lines
_TEST_SIZE = 64 << 20
_MAX_FILE_NAME = 200
_MAX_MESSAGE = 500
_FSCTL_SET_SPARSE = 0x900C4
_REFUSAL = re.compile(
    r"(?m)^.*(?:gguf_init\w*: (?!failed to read)|error loading model|GGML_ASSERT"
    r"|failed to initialize the context).*$"
)
_FAILURE_WITHOUT_CAUSE = re.compile(r"failed to (?:load model|create llama_context)")
_MAY_DEPEND_ON_THE_MACHINE = re.compile(r"alloc|memory|device|context|failed to load model")
_SUCCESS = re.compile(r"successfully fit params|projected to use|graph nodes")
_TIMESTAMP_OR_SOURCE_LINE = re.compile(r"^[\d.]+ [A-Z] |\S*/[\w.-]+\.(?:c|cpp|h):\d+:? ?")

_PROGRAMS = {
    "server": ("llama-server", "server"),
    "cli": ("llama-cli", "main"),
    "multimodal": ("llama-mtmd-cli",),
    "completion": ("llama-completion",),
    "perplexity": ("llama-perplexity",),
    "embedding": ("llama-embedding",),
    "bench": ("llama-bench",),
}
# A flag that lacks its value takes --version for it. These then stop the parser, so that nothing starts.
_NO_FLAGS = ("--end-of-flags",) * 2
_ERROR = re.compile(r"^.*\b(?:error|invalid|unknown|what\(\)).*", re.MULTILINE | re.IGNORECASE)
_BENCH_ERROR = re.compile(r"^error: invalid parameter for argument: (?P<word>[^\r\n]*)", re.MULTILINE)
_PARSER_ERROR = re.compile(r"^error(?:: | while handling).*", re.MULTILINE)


def try_stand_in(probe: Probe, facts: Facts, launch: Launch) -> Trial:
    """Have llama-fit-params load a stand-in for the model. Any other program would allocate its weights."""
    program = probe.install.programs.get("llama-fit-params")
    if not program:
        return _no_answer("it has no llama-fit-params, which loads a model without its weights")
    record = probe.trial_record(program, _stand_in_bytes(facts, launch))
    cached = record.load(Trial)
    if cached:
        return cached
    runner = child.Runner()
    try:
        (trial,) = runner.map(partial(_try_program, runner, facts, launch), [program])
    except OSError as error:
        return _no_answer(f"the trial could not be started ({error.strerror})")
    if trial.loads is not None and not _MAY_DEPEND_ON_THE_MACHINE.search(trial.message):
        record.save(trial._asdict())
    return trial


def _stand_in_bytes(facts: Facts, launch: Launch) -> Iterator[bytes]:
    """All that the outcome of a trial depends on, besides the program."""
    yield repr(_override_flags(launch)).encode()
    for shard in facts.shards:
        yield repr((shard.name, shard.size)).encode()
        if shard.header:
            yield from shard.header.encoded()


def _try_program(runner: child.Runner, facts: Facts, launch: Launch, program: Path) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        if not _supports_sparse_files(Path(folder)):
            return _no_answer("the temporary folder's file system does not support sparse files")
        paths = []
        for shard in facts.shards:
            if not shard.header and not shard.problem:
                continue  # a missing shard is missing from the stand-in too
            if not shard.header or not shard.size:
                return _no_answer("the size or header of one of the model's files is not known")
            path = Path(folder, re.sub(r"[^\w.-]", "_", shard.name)[-_MAX_FILE_NAME:])
            _write_sparse(path, shard.header.encoded(), shard.size)
            paths.append(path)
        first_shard, *_ = paths
        command: child.Command = [program, "-m", first_shard, "-c", "256", "-v", *_override_flags(launch)]
        return _run_trial(runner, command, folder)


def _override_flags(launch: Launch) -> list[str]:
    flags = []
    for key, (kind, value) in launch.overrides:
        text = str(value)
        if kind == "bool":
            text = text.lower()
        flags += ["--override-kv", f"{key}={kind}:{text}"]
    return flags


def _run_trial(runner: child.Runner, command: child.Command, folder: str) -> Trial:
    """Go by the log: the exit status also reflects this machine's memory, and is 0 for some failures."""
    crashed = False
    for attempt in range(1, _ATTEMPTS + 1):
        outcome = runner.run(command, seconds=_SECONDS)
        if outcome.status is None:
            return _no_answer(f"it gave no answer within {_SECONDS} s")
        log = outcome.log.replace(f"{folder}/", "")
        refusal = _REFUSAL.search(log)
        if not refusal and attempt == _ATTEMPTS:
            refusal = _FAILURE_WITHOUT_CAUSE.search(log)
        if refusal:
            message = _TIMESTAMP_OR_SOURCE_LINE.sub("", refusal.group())
            return Trial(loads=False, message=message[:_MAX_MESSAGE], log=log)
        crashed = outcome.status < 0
        if not crashed and _SUCCESS.search(log):
            return Trial(loads=True, message="")
    if crashed:
        return Trial(loads=None, message="it crashed without saying why", crashed=True)
    return _no_answer("its log gives no answer")


def _no_answer(reason: str) -> Trial:
    return Trial(loads=None, message=reason)


def _write_sparse(path: Path, start: Iterable[bytes], size: int) -> None:
    """Write a file of `size` bytes, of which only `start` takes up space."""
    with path.open("wb") as file:
        _mark_sparse(file)
        file.writelines(start)
        if file.tell() < size:
            # On Windows, growing a file with truncate() would write every zero.
            file.seek(size - 1)
            file.write(b"\0")
        else:
            file.truncate(size)


def _mark_sparse(file: BinaryIO) -> None:
    """Windows needs this mark. If it cannot be set, `_supports_sparse_files` notices."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes import wintypes

        handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
        bytes_returned = wintypes.DWORD()
        ctypes.windll.kernel32.DeviceIoControl(
            handle, _FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(bytes_returned), None
        )


def _supports_sparse_files(folder: Path) -> bool:
    free_before = shutil.disk_usage(folder).free
    test_file = folder / "sparse"
    _write_sparse(test_file, (), _TEST_SIZE)
    blocks: int | None = getattr(test_file.stat(), "st_blocks", None)
    used = free_before - shutil.disk_usage(folder).free
    if blocks is not None:  # more exact, but Windows lacks it
        used = blocks * 512
    test_file.unlink()
    return used < _TEST_SIZE // 4


def try_flags(install: Install, program_kind: str, words: Sequence[str]) -> FlagTrial | None:
    """Run the program's parser on the words. None if there is no such program, or it gives no answer.

    The caller must leave out any flag whose handler writes a file or opens a connection.
    """
    names = [name for name in _PROGRAMS.get(program_kind, ()) if name in install.programs]
    if not names or not words:
        return None
    program = install.programs[names[0]]
    try:
        if program_kind == "bench":
            return _try_bench(program, words)
        outcome = _parse(program, words)
        if outcome.status == 0:
            return FlagTrial(words=tuple(words), refusal=None)
        if outcome.status is None or _parse(program, ()).status != 0:
            return None
    except (OSError, ValueError):  # ValueError: a word holds a NUL
        return None
    error = _PARSER_ERROR.search(outcome.log) or _ERROR.search(outcome.log)
    if not error:
        return None
    refusal = error.group().strip()
    mentioned = refusal.replace('"', " ").replace("_", "-").split()
    lacks_value = "--version" in refusal or _NO_FLAGS[0] in refusal
    culprit = next((word for word in words if word.replace("_", "-") in mentioned), "")
    if lacks_value:
        culprit = next((word for word in reversed(words) if word.startswith("-")), "")
    return FlagTrial(words=tuple(words), refusal=refusal, culprit=culprit, lacks_value=lacks_value)


def _try_bench(program: Path, words: Sequence[str]) -> FlagTrial | None:
    """llama-bench has no --version. It runs in an empty folder, and stops when it does not find its model."""
    log = run([program, "-m", "absent.gguf", *words]).log
    if refusal := _BENCH_ERROR.search(log):
        culprit = next((word for word in words if word.replace("_", "-") == refusal["word"]), refusal["word"])
        return FlagTrial(words=tuple(words), refusal=refusal.group(), culprit=culprit)
    if "failed to load model" in log:
        return FlagTrial(words=tuple(words), refusal=None)
    return None


def _parse(program: Path, words: Sequence[str]) -> Outcome:
    return run([program, *words, "--version", *_NO_FLAGS])
