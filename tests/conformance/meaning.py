"""Checks that corrected flags keep their meaning: `python -m conformance.meaning`, from tests/.

Seeded flags are started on a build that takes them. Where ggufcheck corrects them for another build, that
is started with the correction, and must report the same settings.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import ggufcheck
from support.recipe import build as write_model

from . import real, server
from .score import Measurement, Score

BUILDS = (5649, 8606, 9222)
TARGETS = {"settings kept": 1.0}
NGRAM_MOD = "--spec-type ngram-mod"
# By the settings that they bear on, ways to write some flags. Each is taken by some builds only.
SPELLINGS = {
    ("mmap", "mlock"): [
        "--no-mmap",
        "--mlock",
        "--no-mmap --mlock",
        "--mlock --no-mmap",
        "--no-mmap --no-direct-io",
        "--load-mode none",
        "--load-mode mlock",
        "--load-mode mmap+mlock",
    ],
    ("flash attention",): ["-fa", "-fa on", "-fa off"],
    ("drafting", "n-gram size"): [
        f"{NGRAM_MOD} --spec-ngram-size-n 16 --draft-max 32",
        f"{NGRAM_MOD} --spec-ngram-mod-n-match 20",
        "--spec-type draft-simple,ngram-mod --spec-ngram-mod-n-match 18",
    ],
}


def report(programs, flags, work):
    """Start a server, and return the settings that it reports. None if it does not start."""
    (work / server.SOCKET).unlink(missing_ok=True)
    command = [
        programs / "llama-server",
        "-m",
        "model.gguf",
        "--host",
        server.SOCKET,
        "-t",
        "1",
        "-v",
        *flags,
    ]
    environment = {**server.ENVIRONMENT, "PATH": os.environ["PATH"], "HOME": str(work)}
    with (work / "server.log").open("wb") as output:
        process = subprocess.Popen(command, cwd=work, env=environment, stdout=output, stderr=output)
    try:
        if not server.becomes_ready(process, work):
            return None
        status = Path(f"/proc/{process.pid}/status").read_text()
    finally:
        server.stop(process)
    log = (work / "server.log").read_text(errors="replace")

    def last(pattern):
        return ["", *re.findall(pattern, log)].pop()

    return {
        "mmap": last(r"\((?:mmap|load_mode) = ([\w+]+)") in ("true", "auto", "mmap", "mmap+mlock"),
        "mlock": "failed to mlock" in log or re.search(r"VmLck:\s+[1-9]", status) is not None,
        "flash attention": last(r"flash_attn += (\w+)") in ("1", "enabled"),
        "drafting": last(r"adding (?:speculative )?implementation '?([\w-]+)").replace("_", "-"),
        "n-gram size": last(r"ngram_mod with n=(\d+)") or last(r"n_match=(\d+)"),
    }


def compare(random, builds, work):
    topics = random.sample(list(SPELLINGS), random.choice((1, 2)))
    flags = [word for topic in topics for word in random.choice(SPELLINGS[topic]).split()]
    results = {n: ggufcheck.check(work / "model.gguf", f"b{n}", flags=flags).results[0] for n in builds}
    taking = [number for number, result in results.items() if result.loads]
    corrected = {n: result.working_flags for n, result in results.items() if result.working_flags is not None}
    if not taking or not corrected:
        return
    source = random.choice(taking)
    expected = report(builds[source], flags, work)
    for number, words in corrected.items():
        seen = report(builds[number], words, work)
        names = [name for topic in topics for name in topic]
        if "ngram-mod" not in help_of(builds[number]):  # no correction can give it that method
            names = [name for name in names if name not in ("drafting", "n-gram size")]
        holds = bool(expected and seen) and all(seen[name] == expected[name] for name in names)
        detail = f"{flags} on b{source}: {expected}; {words} on b{number}: {seen}"
        yield Measurement("settings kept", holds, detail)


def help_of(programs):
    return subprocess.run([programs / "llama-server", "--help"], capture_output=True, text=True).stdout


def main():
    parser = argparse.ArgumentParser(description="Compare the settings of corrected flags on real servers.")
    parser.add_argument(
        "builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds a llama-server of your own"
    )
    parser.add_argument("--count", type=int, default=40, help="seeded command lines")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    builds = real.named_builds(options.builds or BUILDS)
    random = Random(options.seed)
    score = Score(TARGETS)
    with tempfile.TemporaryDirectory() as folder:
        write_model({"base": "tiny-llama"}, Path(folder, "model.gguf"))
        for _ in range(options.count):
            score.add_all(compare(random, builds, Path(folder)))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
