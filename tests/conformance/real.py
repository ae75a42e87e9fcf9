"""Real llama.cpp builds: getting them from conda-forge, and seeing what they do with a file."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

FOLDER = Path.home() / ".cache" / "ggufcheck" / "builds"
BUILDS = (5649, 6441, 6999, 7423, 7880, 8606, 9222)
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}

# The first pattern that matches any line names the cause. Its codes are the ones that count as right.
CAUSES = [
    (
        r"(unknown|unsupported) model architecture|unknown architecture",
        {"unknown-architecture", "not-a-model"},
    ),
    (r"unknown pre-tokenizer type", {"unknown-pre-tokenizer"}),
    (r"error loading model.*unknown tokenizer", {"unknown-tokenizer"}),
    (r"invalid ggml type|REMOVED", {"unknown-tensor-type"}),
    (r"not within the file bounds", {"truncated-file"}),
    (r"key not found in model|cannot find tokenizer vocab", {"missing-key"}),
    (r"has wrong type|wrong array element type|is not a .* array|std::is_same", {"wrong-key-type"}),
    (r"cannot find tokenizer merges", {"missing-merges"}),
    (r"id_to_token.size\(\) == token_to_id", {"duplicate-token"}),
    (r"vocabulary: unordered_map::at", {"missing-token"}),
    (
        r"missing tensor|tensor '[^']+' not found",
        {"missing-tensor", "mtp-unsupported", "mtp-tensors-missing"},
    ),
    (r"wrong number of tensors", {"unused-tensor", "mtp-unsupported"}),
    (r"has wrong shape", {"tensor-shape", "vocab-size-mismatch", "mtp-unsupported"}),
    (r"not a multiple of block size", {"invalid-container"}),
    (r"chat template parsing error", {"chat-template"}),
    (r"hyperparameters: |GGML_ASSERT.*hparams\.", {"invalid-hyperparameter"}),
    (r"GGML_ASSERT|error loading model|what\(\):|\.cpp:\d+: |failed to", set()),
]
WARNINGS = {
    "missing-pre-tokenizer": r"missing pre-tokenizer type",
    "special-token-out-of-range": r"bad special token",
    "eos-not-eog": r"special_eos_id is not in special_eog_ids",
    "eot-not-eog": r"special_eo[tm]_id is not in special_eog_ids",
    "control-token-type": r"control-looking token",
}


class Observed(NamedTuple):
    loads: bool
    line: str
    causes: set[str]
    warnings: set[str]
    stops: list[int]
    log: str


def from_conda(prefix: Path, package: str, program: str) -> Path:
    """A package's program, fetched if it is not there yet."""
    if not (prefix / "bin" / program).exists():
        if not shutil.which("micromamba"):
            sys.exit("The conformance run needs micromamba on PATH.")
        command = [
            "micromamba",
            "create",
            "-q",
            "-y",
            "-p",
            str(prefix),
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        subprocess.run([*command, package], check=True, stdout=subprocess.DEVNULL)
    return prefix / "bin" / program


def install(folder: Path, build: int) -> Path:
    return from_conda(folder / f"b{build}", f"llama.cpp={build}=cpu*", "llama-server").parent


def named_builds(arguments: Iterable[object], folder: Path = FOLDER) -> dict[int, Path]:
    """The folder of programs for each BUILD[=FOLDER]. A build without a folder is installed."""
    builds = {}
    for argument in arguments:
        number, _, own = str(argument).removeprefix("b").partition("=")
        builds[int(number)] = Path(own).resolve() if own else install(folder, int(number))
    return builds


def _start(command: list[object], work: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        ["timeout", "-k", "2", "30", *map(str, command)],
        cwd=work,
        env={**_ENVIRONMENT, "PATH": os.environ["PATH"], "HOME": work},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def _observed(loads: bool, log: str) -> Observed:
    reasons = (
        (match[0], codes)
        for pattern, codes in CAUSES
        if (match := re.search(rf"(?m)^.*(?:{pattern}).*$", log))
    )
    line, causes = ("", set()) if loads else next(reasons, ("", set()))
    warnings = {code for code, pattern in WARNINGS.items() if re.search(pattern, log)}
    stops = sorted({int(token) for token in re.findall(r"EOG token += (\d+)", log)})
    return Observed(loads, line, causes, warnings, stops, log)


def serve(programs: Path, model: Path, *flags: object) -> Observed:
    """Whether llama-server gets ready, which includes running the model once. It opens no port."""
    command = [
        programs / "llama-server",
        "-m",
        model,
        "-t",
        "1",
        "-c",
        "256",
        "--host",
        "server.sock",
        *flags,
    ]
    with tempfile.TemporaryDirectory() as work, _start(command, work) as process:
        log, ready = "", False
        for line in process.stderr:
            log += line
            if ready := "all slots are idle" in line:
                process.terminate()
                break
        process.communicate()
    return _observed(ready, log)


def load(programs: Path, model: Path) -> tuple[bool, str]:
    """Whether llama-simple produces a token, and its log, from which no line is ever lost."""
    with tempfile.TemporaryDirectory() as work:
        process = _start([programs / "llama-simple", "-m", model, "-n", "1", "hello"], work)
        log = process.communicate()[1]
    return process.returncode == 0, log


def observe(programs: Path, model: Path) -> Observed:
    """llama-simple runs only models that generate text; for the rest the server decides."""
    ran, log = load(programs, model)
    return _observed(ran or ("llama_context" in log and serve(programs, model).loads), log)
