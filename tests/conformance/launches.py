"""Compares verdicts on whole launches with real servers: `python -m conformance.launches`, from tests/.

Each launch is a seeded random combination of a model, flags and companions. Where ggufcheck offers working
flags, they are run too. The log of each launch is given to `diagnose`.
"""

import argparse
import importlib
import pkgutil
import resource
import shutil
import sys
import tempfile
from contextlib import chdir
from itertools import islice
from pathlib import Path
from random import Random

import ggufcheck

from . import launch_kinds, real, server
from .score import Measurement, Score

BUILDS = (6402, 7700, 8646, 9222)
TARGETS = {
    "healthy not failed": 1.0,
    "failures caught": 0.95,
    "failures not passed": 0.98,
    "working flags work": 1.0,
    "healthy log exits 0": 1.0,
    "log's cause named": 0.95,
}
KINDS = [module.name for module in pkgutil.iter_modules(launch_kinds.__path__)]


def check(build, flags):
    """The result for ./model.gguf, or None if ggufcheck refuses the input."""
    try:
        (result,) = ggufcheck.check("model.gguf", f"b{build}", flags=flags).results
    except ggufcheck.InputError:
        return None
    return result


def compare_verdict(name, result, seen):
    verdict = result.verdict if result else "refused"
    codes = [finding.code for finding in result.findings if finding.effect != "note"] if result else []
    detail = f"{name}: {verdict} {codes}; the runtime: {seen['printed'] or 'works'!r}"
    if seen["works"]:
        yield Measurement("healthy not failed", verdict not in ("fails", "refused"), detail)
        yield Measurement("healthy passed", verdict in ("ok", "warns"), detail)
        return
    catches = ["fails", "refused"]
    if seen["stage"] == "first-request":  # another request might have been answered
        catches.append("warns")
    yield Measurement("failures caught", verdict in catches, detail)
    yield Measurement("failures not passed", verdict in (*catches, "unknown"), detail)


def compare_diagnosis(name, log, seen):
    try:
        report = ggufcheck.diagnose(log)
    except ggufcheck.InputError as error:
        report = ggufcheck.Report(errors=(error,))
    codes = [finding.code for result in report.results for finding in result.findings if finding.blocks]
    detail = f"{name}: exit {report.exit_code()} {codes}; the runtime: {seen['printed'] or 'works'!r}"
    if seen["works"]:
        yield Measurement("healthy log exits 0", report.exit_code() == 0, detail)
    elif not seen["printed"].startswith(("HTTP 4", "(")):  # a refused request, or no line at all
        is_named = report.exit_code() == 1 and "runtime-refused" not in codes
        yield Measurement("log's cause named", is_named, detail)


def try_case(case, builds, logs):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        work = Path(folder)
        flags = server.prepare(case, work)
        for build, programs in builds.items():
            name = f"{case['id']} on b{build} with {' '.join(flags)!r}"
            seen = server.observe(programs, flags, case, work)
            result = check(build, flags)
            yield from compare_verdict(name, result, seen)
            yield from compare_diagnosis(name, work / "server.log", seen)
            if logs:
                outcome = "works" if seen["works"] else "fails"
                shutil.copy(work / "server.log", logs / f"{case['number']}-b{build}-{outcome}.log")
            if result and result.working_flags is not None:
                again = server.observe(programs, list(result.working_flags), case, work)
                detail = f"{name}: {' '.join(result.working_flags)!r} gives {again['printed']!r}"
                yield Measurement("working flags work", again["works"], detail)


def cases(kinds, count, seed):
    for kind in kinds:
        module = importlib.import_module(f"{launch_kinds.__name__}.{kind}")
        for index, case in enumerate(islice(module.launches(Random(f"{seed} {kind}")), count)):
            yield {"flags": [], **case, "number": f"{kind}-{seed}-{index}"}


def main():
    parser = argparse.ArgumentParser(description="Compare verdicts on launches with real servers.")
    parser.add_argument(
        "builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds a llama-server of your own"
    )
    parser.add_argument("--kind", action="append", choices=KINDS)
    parser.add_argument("--count", type=int, default=40, help="launches of each kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep the servers' logs here")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    builds = real.named_builds(options.builds or BUILDS)
    logs = options.logs and options.logs.resolve()
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
    score = Score(TARGETS)
    for case in cases(options.kind or KINDS, options.count, options.seed):
        score.add_all(try_case(case, builds, logs))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
