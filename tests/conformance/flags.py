"""Compares verdicts on flags with real parsers: `python -m conformance.flags`, from tests/.

Each build is asked `llama-server FLAGS --version` about every flag that any build has had, with a value of
the flag's kind; and about its own flags with seeded values, good and bad. Each correction is tried too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from random import Random

from ggufcheck.launch.flag_uses import FlagSet
from ggufcheck.launch.flags import edit_flags, parse_flags
from ggufcheck.results import Finding
from ggufcheck.rules.arguments.command_line import check_command_line
from ggufcheck.table.capabilities import Capabilities
from support.facts import TABLE

from . import real
from .score import Measurement, Score

TARGETS = {"accepted not failed": 1.0, "refusals caught": 0.95, "refusals not passed": 1.0}
TARGETS |= {"line quoted": 0.98, "correction accepted": 1.0}
PATHS = (("data.json", "file"), (".", "folder"), ("absent", "nothing"), ("x", "nothing"), ("a,b", "nothing"))
NUMBERS = [
    "1",
    "0",
    "-1",
    "-2",
    "4",
    "2000",
    "2k",
    "0.5",
    "+3",
    " 7",
    "1e3",
    "k2",
    "99999999999",
    "nan",
    "1e60",
]
VALUES = {
    "text": ["x", "", "a,b"],
    "not-empty": ["x", "", ","],
    "word": ["yes", "true", "On", "mtp", "q6_k", "none,auto"],
    "int": NUMBERS,
    "unsigned": NUMBERS,
    "float": [*NUMBERS, "3,1", "3/1/", ",1", ".5"],
    "file": ["data.json", "absent"],
    "folder": [".", "absent", "data.json"],
    "json": ["{}", '{"type":"object"}', "{type:object}", "{'a':1}", ""],
    "metadata": [
        "a=int:1",
        "a=int:x",
        "a=bool:1",
        "a=1",
        "a=str:x,y",
        "a=int:1,b=bool:true",
        "a=bool:true,b=int:1",
    ],
    "placement": ["a=CPU", "a=cpu", "a", "a=CPU,b=CPU", "a=GPU", "a=CPU;b=CPU"],
    "devices": ["none", "CPU", "0", "cuda", "", "none,none"],
    "scaled-path": ["a:0.5", "a", "a:b", "a:1,b:2", "C:/a:1"],
    "cpu-mask": ["0x1", "ff", "0-3", "g"],
    "cpu-range": ["0-1", "-", "1", "0-999", "a-b"],
    "logit-bias": ["15+1", "15-inf", "15", "15=1", "x+1"],
    "unknown": ["x"],
}


def command_lines(build, every_flag, count, random):
    """Yield lists of words. Flags whose handlers exit, write or connect are left out."""
    names = [
        name
        for name in every_flag.names
        if not any("effect" in form.facts for form in every_flag.forms(name))
    ]
    for name in names:
        facts = random.choice(every_flag.forms(name)).facts
        yield [name, *(facts.get("words", VALUES[kind])[0] for kind in facts["takes"])]

    own = FlagSet.of(build)
    by_kind = {}
    for name in names:
        for flag in own.forms(name):
            by_kind.setdefault(tuple(flag.facts["takes"]), []).append(name)
    for _ in range(count):
        name = random.choice(random.choice(list(by_kind.values())))
        facts = random.choice(every_flag.forms(name)).facts
        values = [random.choice([*VALUES[kind], *facts.get("words", ())]) for kind in facts["takes"]]
        miswritten = [
            ["=".join([name, *values])],
            [name.replace("-", "_").replace("__", "--", 1), *values],
            [name[:-2] + name[-1], *values],
            [name, *values, "true"],
            [name, *values[:-1], "-t", "1"],
        ]
        words = [name, *values]
        if random.random() < 0.25:
            words = random.choice(miswritten)
        if words[0] in names or not every_flag.forms(words[0]):
            yield words


def ask(programs, words):
    """Return whether the build takes the words, and what it prints."""
    command = [programs / "llama-server", *words, "--version", "--no-such-flag", "--no-such-flag"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", timeout=60
    )
    return done.returncode == 0, done.stderr


def is_handlers(finding):
    """Whether a flag's handler is what fails, as it does for a file that is absent."""
    return (finding.prints or "").startswith("error while handling")


def compare(build, programs, words):
    launch = parse_flags(words)._replace(paths=PATHS)
    findings = [item for item in check_command_line(launch, build) if isinstance(item, Finding)]
    # The other findings are about what happens after the parser.
    faults = [finding for finding in findings if finding.of_arguments or is_handlers(finding)]
    failures = [finding for finding in faults if finding.effect == "fails"]
    is_accepted, log = ask(programs, words)
    messages = [finding.message for finding in faults]
    detail = f"{words} on b{build.build}: {messages}; the runtime: {log[:160]!r}"
    if is_accepted:
        yield Measurement("accepted not failed", not failures, detail)
        yield Measurement("accepted passed", not faults, detail)
        return
    yield Measurement("refusals caught", bool(failures), detail)
    yield Measurement("refusals not passed", bool(faults), detail)
    if not failures:
        return
    lines = [finding.prints for finding in failures if finding.prints]
    if lines and "expected value" not in lines[0]:  # here --version follows, and is taken for the value
        is_quoted = any(all(piece in log for piece in line.split("...")) for line in lines)
        yield Measurement("line quoted", is_quoted, f"{detail}; ours: {lines}")
    failure, *others = failures
    if failure.flags and not others:
        corrected = edit_flags(launch.flags, remove=failure.replaces, add=failure.flags)
        is_accepted, log = ask(programs, corrected)
        lacks_file = "failed to open" in log or "not a directory" in log
        yield Measurement("correction accepted", is_accepted or lacks_file, f"{detail}; ours: {corrected}")


def main():
    parser = argparse.ArgumentParser(description="Compare verdicts on flags with real parsers.")
    parser.add_argument(
        "builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds a llama-server of your own"
    )
    parser.add_argument("--count", type=int, default=400, help="seeded values for each build")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    every_flag = FlagSet.of_any_build(TABLE.timeline)
    score = Score(TARGETS)
    for number, programs in real.named_builds(options.builds or real.BUILDS).items():
        build = Capabilities(TABLE.timeline, number)
        with tempfile.TemporaryDirectory() as work, chdir(work):
            Path("data.json").write_text("{}")
            for words in command_lines(build, every_flag, options.count, Random(f"{options.seed} {number}")):
                score.add_all(compare(build, programs, words))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
