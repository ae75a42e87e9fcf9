"""Compares verdicts on llama-bench and its siblings with the real ones: `python -m conformance.programs`.

Each command is a seeded random choice of flags, among them slips and other programs' flags. Where ggufcheck
offers working flags, they are run too.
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
from random import Random

from click.testing import CliRunner

from ggufcheck.commands import cli
from support import recipe

from . import real, server
from .score import Measurement, Score

BUILDS = (5649, 7327, 8224, 9222)
TARGETS = {
    "healthy not failed": 1.0,
    "failures caught": 0.95,
    "working flags work": 1.0,
    "flash attention as asked, or a warning": 1.0,
}
SECONDS = 60
OUTPUT_BYTES = 1 << 20  # llama-cli prints its prompt without end when its input is closed
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
MODEL = {
    "base": "tiny-llama",
    "metadata": {"llama.context_length": 2048, "tokenizer.chat_template": TEMPLATE},
}
TEXTS = {"long.txt": "The quick brown fox jumps over the lazy dog. " * 100, "short.txt": "A few words."}

_COMMON = (
    "-fa | -fa on | -fa off | -fa 1 | -ctk q8_0 | -ctv q8_0 | -ctv q4_0 -fa on | -ctk q6_k | -ngl 0"
    " | -ngl all | --no-mmap | --mlock | -b 256 | -ub 64 | -b big | --jinja | --port 8080 | -np 2 | -s 1"
    " | --temp 0.5 | --no-warmup | -cmoe | -ncmoe 2 | -r 1 | --color | --chunks 1 | --pooling mean"
    " | -fit off | -mmp 0 | --ctx_size 256 | --batch-size=256 | --no-kv-offload | --swa-full | -kvu"
    " | --metrics | --top-k 5"
)
# For each program: the words that keep it short, and the choices.
PROGRAMS = {
    "llama-bench": (
        "-r 1 -p 8 -n 2",
        "-fa | -fa on | -fa off | -fa auto | -fa 1 | -fa 0,1 | -fa on,off | -fa true | -ctk q8_0"
        " | -ctk f32 | -ctv q8_0 | -ctv f16,q4_0 | -ctk Q8_0 | -ngl 0,99 | -ngl all | -ngl -1"
        " | -ngl 0-20+10 | -ub 16-64*2 | -ub 0-64*2 | -b 1k | -b 64, | -d 0,16 | -d 8-4 | -pg 8,2 | -pg 8"
        " | -mmp 0 | -mmp off | --no-mmap | --mlock | -lm none | -dio 1 | -nkvo | -nkvo 0,1 | -nopo 1"
        " | -sm layer | -sm both | -ts 1/1 | -ts x | -o json | -o yaml | -oe csv | -c 512 | --jinja"
        " | -cmoe | -ncmoe 0,2 | -fitt 512 | --no-warmup | -dev none | -dev CPU | -dev auto"
        " | -ot ffn_up=CPU;ffn_down=CPU | -ot ffn_up | -ot exps=cpu | -C 0x1 | -C zz | --poll 0,50"
        " | --delay 0 | --progress | -v | --n_gen 1 | --n-gen=1 | -embd 1 | --numa x",
    ),
    "llama-cli": (
        "-c 256 -p Hello -n 2 -st",
        f"{_COMMON} | -no-cnv | -cnv | -sys Hi | -ins | --no-display-prompt | --color on | -i",
    ),
    "llama-perplexity": (
        "-c 128 -f long.txt --chunks 1",
        f"{_COMMON} | -f short.txt | -f absent.txt | -c 0 | -c 8192 | --ppl-output-type 1 | -st | -sys Hi",
    ),
    "llama-embedding": (
        "-c 256 -p Hello --pooling last",
        f"{_COMMON} | --embd-normalize 2 | --embd-output-format json | --attention causal | --pooling max"
        " | --embeddings | --reranking | -f short.txt"
        " | -f long.txt -b 256",
    ),
}


def commands(count, seed):
    for program, (always, choices) in PROGRAMS.items():
        random = Random(f"{seed} {program}")
        for _ in range(count * (3 if program == "llama-bench" else 1)):
            chosen = random.sample(choices.split(" | "), random.randint(1, 3))
            yield program, " ".join(["-t 1", always, *chosen]).split()


def observe(program, flags):
    """Run a real program. Returns whether it did its work, and what it printed."""
    with Path("run.log").open("wb") as log:
        try:
            status = subprocess.run(
                [program, "-m", "model.gguf", *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**server.ENVIRONMENT, "PATH": os.environ["PATH"], "HOME": str(Path.cwd())},
                timeout=SECONDS,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (OUTPUT_BYTES, OUTPUT_BYTES)),
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
    printed = Path("run.log").read_text("utf-8", "replace")
    has_no_score = program.name == "llama-perplexity" and not re.search(
        r"seconds per pass|standard deviation|Final estimate", printed
    )
    return status == 0 and not has_no_score, printed


def check(build, program, flags):
    """Whether `run` would stop the command, and its results."""
    words = ["run", "--dry-run", "--json", "-r", f"b{build}", "--", program, "-m", "model.gguf", *flags]
    done = CliRunner().invoke(cli, words, env={"GGUFCHECK_DB": "checks.db"}, catch_exceptions=False)
    return done.exit_code in (1, 2), json.loads(done.stdout)["results"]


def measured_flash_attention(program, flags):
    _, printed = observe(program, [*flags, "-o", "jsonl"])
    return {value in ("true", "1") for value in re.findall(r'"flash_attn": ([\w-]+)', printed)}


def compare(build, program, flags):
    works, printed = observe(program, flags)
    is_stopped, results = check(build, program.name, flags)
    verdicts = {result["verdict"] for result in results}
    name = f"{program.name} {' '.join(flags)} on b{build}"
    reason = server.first(server.REASONS, printed.splitlines()[:5000])
    detail = f"{name}: {verdicts}; the program: {'works' if works else reason[:200]!r}"
    if works:
        yield Measurement("healthy not failed", not is_stopped, detail)
        yield Measurement("healthy passed", verdicts <= {"ok", "warns"} and not is_stopped, detail)
    else:
        yield Measurement("failures caught", is_stopped, detail)
    if works and program.name == "llama-bench" and re.search(r"-fa (on|true)", " ".join(flags)):
        holds = True in measured_flash_attention(program, flags) or verdicts == {"warns"}
        yield Measurement("flash attention as asked, or a warning", holds, detail)
    offered = {tuple(result["working_flags"]) for result in results if result["working_flags"] is not None}
    if is_stopped:
        yield Measurement("working flags offered", bool(offered), detail)
    for corrected in offered:
        works, _ = observe(program, corrected)
        yield Measurement("working flags work", works, f"{name}: {' '.join(corrected)}")


def main():
    parser = argparse.ArgumentParser(
        description="Compare verdicts with the real llama-bench and its siblings."
    )
    parser.add_argument(
        "builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds programs of your own"
    )
    parser.add_argument(
        "--count", type=int, default=20, help="commands of each; llama-bench gets thrice that"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    builds = real.named_builds(options.builds or BUILDS)
    score = Score(TARGETS)
    with tempfile.TemporaryDirectory() as work, chdir(work):
        recipe.build(MODEL, "model.gguf")
        for name, text in TEXTS.items():
            Path(name).write_text(text, "utf-8")
        for program, flags in commands(options.count, options.seed):
            for build, folder in builds.items():
                if (folder / program).is_file():
                    score.add_all(compare(build, folder / program, flags))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
