"""Reproduces advisories on real servers: `python -m conformance.advisories [ID]...`, from tests/.

Each case of tests/cases/advisories/ that has `shows` is run on the builds on both sides of each end of its
advisory's range. docs/advisories.md describes a case.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import ggufcheck
from ggufcheck.table.capabilities import covers
from ggufcheck.table.current import current_table
from support import ROOT

from . import real, server
from .score import Measurement, Score

CASES = ROOT / "tests" / "cases" / "advisories"
BUILDS = (5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222)
TARGETS = dict.fromkeys(("shows inside", "not outside", "works after the fix", "predicted"), 1.0)


def read_case(advisory_id):
    """The case of an advisory, in which {"repeat": [TEXT, COUNT]} stands for a long text."""

    def expanded(value):
        return value["repeat"][0] * value["repeat"][1] if value.keys() == {"repeat"} else value

    return json.loads((CASES / f"{advisory_id}.json").read_bytes(), object_hook=expanded)


def is_reported(advisory, case, flags, build):
    """Whether ggufcheck reports an advisory for ./model.gguf. `options` are arguments of `check`."""
    (result,) = ggufcheck.check("model.gguf", f"b{build}", flags=flags, **case.get("options", {})).results
    return any(finding.subjects == (advisory.id,) for finding in result.findings)


def builds_for(advisory, case):
    """The case's own builds, or else those of BUILDS on both sides of each end of the range."""
    if "builds" in case:
        return case["builds"]
    first, _ = advisory.builds
    inside = [build for build in BUILDS if covers(advisory.builds, build)]
    before = [build for build in BUILDS if build < first]
    after = [build for build in BUILDS if build > first and build not in inside]
    return sorted({*before[-1:], *inside[:1], *inside[-1:], *after[:1]})


def observe(programs, flags, case, work):
    """Whether the server answered every request; and its log, its answers and how it ended, as one text."""
    (work / server.SOCKET).unlink(missing_ok=True)
    command = [programs / "llama-server", "-m", "model.gguf", "--host", server.SOCKET, "--offline", "-t", "1"]
    environment = {**server.ENVIRONMENT, "PATH": os.environ["PATH"], "HOME": str(work)}
    with (work / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [*command, *flags], cwd=work, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        is_ready = server.becomes_ready(process, work)
        requests = case.get("requests", [server.REQUESTS["completion"]])
        answers = [server.ask(work, route, body) for route, body in requests if is_ready]
        works = is_ready and all(status == 200 for status, _ in answers)
        ending = "" if works else server.ending(process)
    finally:
        server.stop(process)
    lines = [*server.read_log(work / "server.log"), *(f"HTTP {status}: {body}" for status, body in answers)]
    return works, "\n".join([*lines, ending])


def measure(advisory, case, *, verbose):
    first, _ = advisory.builds
    builds = builds_for(advisory, case)
    if not any(covers(advisory.builds, build) for build in builds):
        yield Measurement("shows inside", False, f"{advisory.id}: none of {builds} is in its range")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flags = server.prepare(case, Path(folder))
        for build in builds:
            works, text = observe(real.install(real.FOLDER, build), flags, case, Path(folder))
            shows = re.search(case["shows"], text) is not None
            is_inside = covers(advisory.builds, build)
            detail = f"{advisory.id} on b{build}: {text[-400:]!r}"
            if verbose:
                print(f"--- {advisory.id} on b{build}\n{text}")
            yield Measurement("shows inside" if is_inside else "not outside", shows == is_inside, detail)
            if build > first and not is_inside:
                yield Measurement("works after the fix", works, detail)
            yield Measurement("predicted", is_reported(advisory, case, flags, build) == shows, detail)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these advisories")
    parser.add_argument("--verbose", action="store_true", help="print each server's log and answers")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    advisories = {advisory.id: advisory for advisory in current_table().advisories}
    score = Score(TARGETS)
    for advisory_id in options.ids or sorted(file.stem for file in CASES.glob("*.json")):
        case = read_case(advisory_id)
        if "shows" in case:
            score.add_all(measure(advisories[advisory_id], case, verbose=options.verbose))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
