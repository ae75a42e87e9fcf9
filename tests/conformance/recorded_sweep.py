"""Runs sweeps on two real builds, with `run --record` and `sweep --run`, and compares the record with them.

Usage: python -m conformance.recorded_sweep, from tests/.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from support.outside import GGUFCHECK, queries_of, rows
from support.recipe import build as write_model

from . import real, server
from .score import Measurement, Score

OLD, NEW = 5649, 9222
MODELS = {"plain.gguf": {}, "newer.gguf": {"general.architecture": "smollm3"}}
"""Only the new build has a loader for the second."""
PLAN = f"""
models = {json.dumps(list(MODELS))}
runtimes = ["b{OLD}", "b{NEW}"]
[flags]
ctx-size = [256, 512]
"""
BENCHMARK_FLAGS = {"llama-server": "ctx-size = 256", "llama-bench": "n-prompt = 128\nn-gen = 64"}
MEASURES = (
    "outcome recorded",
    "cause recorded",
    "failure remembered",
    "log recorded",
    "queries right",
    "speeds recorded",
)


class Bench:
    """A folder with the models, the plan and the database."""

    def __init__(self, work):
        self.work = work
        self.database = work / "runs.db"
        self._environment = os.environ | server.ENVIRONMENT | {"GGUFCHECK_DB": str(self.database)}
        for name, metadata in MODELS.items():
            write_model({"base": "tiny-bpe", "metadata": metadata}, work / name)
        (work / "plan.toml").write_text(PLAN)

    def start(self, *words, **streams):
        return subprocess.Popen([*GGUFCHECK, *words], cwd=self.work, env=self._environment, **streams)

    def ask(self, *words):
        """Return what a command prints on stdout."""
        out, _ = self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).communicate()
        return out

    def serve(self, build, words, *options):
        """Start a server under `run --record`, and stop it once it has answered. Tell whether it did."""
        (self.work / server.SOCKET).unlink(missing_ok=True)
        program = real.install(real.FOLDER, build) / "llama-server"
        command = [program, *words, "-t", "1", "--host", server.SOCKET]
        with (self.work / "server.log").open("wb") as log:
            process = self.start("run", "--record", *options, "--", *command, stdout=log, stderr=log)
        try:
            is_ready = server.becomes_ready(process, self.work)
            return is_ready and server.ask(self.work, *server.REQUESTS["completion"])[0] == 200
        finally:
            process.terminate()
            process.wait()

    def last_run(self, columns):
        return rows(self.database, f"SELECT {columns} FROM runs ORDER BY recorded_at DESC")[0]


def try_cell(bench, build, model, flags):
    """Run a cell as an operator would; and if the check stops it, once more by force."""
    words = ["-m", model, *flags]
    answered = bench.serve(build, words)
    recorded = bench.last_run("build, outcome")
    expected = (build, "worked" if answered else "skipped")
    yield Measurement("outcome recorded", recorded == expected, f"{words}: {recorded}, not {expected}")
    if answered:
        return

    answered = bench.serve(build, words, "--force")
    recorded = bench.last_run("predicted, outcome, code")
    is_right = not answered and recorded == ("fails", "failed", "unknown-architecture")
    yield Measurement("cause recorded", is_right, f"{words} on b{build}: {recorded}")
    said = bench.ask(model, "-r", f"b{build}", "--", *flags)
    yield Measurement("failure remembered", b"failed-before" in said, f"{words} on b{build}: {said}")
    bench.ask("diagnose", "--record", "server.log", "-r", f"b{build}")  # a repackaged build prints another
    from_log = rows(bench.database, "SELECT DISTINCT predicted, outcome, code FROM runs WHERE program = ''")
    yield Measurement("log recorded", from_log == [recorded], f"{words} on b{build}: {from_log}")


def try_sweep(bench):
    """Run the old build's cells, ask what to run again, and run the new build's."""
    wrong_predictions, to_run_again = queries_of("sweeps.md")
    bench.ask("sweep", "plan.toml")
    cells = [(model, ["-c", context]) for model in MODELS for context in ("256", "512")]
    for cell in cells:
        yield from try_cell(bench, OLD, *cell)
    again = sorted((Path(ref).name, flags) for ref, flags in rows(bench.database, to_run_again))
    expected = [("newer.gguf", "--ctx-size 256"), ("newer.gguf", "--ctx-size 512")]
    yield Measurement("queries right", again == expected, f"to run again: {again}")
    for cell in cells:
        yield from try_cell(bench, NEW, *cell)
    for query in (wrong_predictions, to_run_again):
        left = rows(bench.database, query)
        yield Measurement("queries right", not left, f"{query}: {left}")


def try_benchmarks(bench):
    """Run a plan with each program, and llama-bench's own lists in each of its formats."""
    folders = [str(real.install(real.FOLDER, build)) for build in (OLD, NEW)]
    tests = "FROM runs LEFT JOIN measurements ON run = id AND tokens_per_second > 0"
    for program, flags in BENCHMARK_FLAGS.items():
        plan = f"program = '{program}'\nmodels = {list(MODELS)}\nruntimes = {folders}\n[flags]\nthreads = 1\n"
        (bench.work / "run.toml").write_text(plan + flags)
        bench.ask("sweep", "run.toml", "--run")
        query = f"""SELECT outcome, code, sum(prompt_tokens), sum(generated_tokens) {tests}
            WHERE sweep = (SELECT max(sweep) FROM runs) GROUP BY id ORDER BY outcome"""
        found = rows(bench.database, query)
        expected = [("skipped", "unknown-architecture", None, None), *[("worked", None, 128, 64)] * 3]
        yield Measurement("speeds recorded", found == expected, f"{program}: {found}")
    for folder, output in product(folders, ("md", "json", "jsonl", "csv", "sql")):
        command = f"{folder}/llama-bench -m plain.gguf -ngl 0,1 -fa 0,1 -p 8 -n 2 -r 2 -t 1 -o {output}"
        bench.ask("run", "--record", "--", *command.split())
        found = rows(bench.database, f"SELECT count(test) {tests} WHERE command = '{command}' GROUP BY id")
        yield Measurement("speeds recorded", found == [(2,)] * 4, f"{command}: {found}")


def main():
    score = Score(dict.fromkeys(MEASURES, 1.0))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        score.add_all(try_sweep(bench))
        score.add_all(try_benchmarks(bench))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
