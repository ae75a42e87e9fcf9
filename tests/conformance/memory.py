"""Memory against the buffer sizes that real servers print. Usage: python -m conformance.memory [BUILD...]."""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

import ggufcheck
from ggufcheck.table.capabilities import Capabilities
from support import recipe as recipes
from support.facts import TABLE

from . import real
from .miniature import candidates

BUILDS = (5649, 6999, 7880, 9222)
# Our part: the runtime's name for it, and the share by which it may differ beyond the log's rounding.
PARTS = {"weights": ("model", 0.01), "kv": ("KV", 0), "recurrent": ("RS", 0), "compute": ("compute", 0.15)}


def flags_for(build, random):
    flash = random.random() < 0.7
    takes_value = build.get("default", "flash_attn") == "auto"
    flags = ["-fa", "on" if flash else "off"] if takes_value else ["-fa"] * flash
    flags += ["-c", random.choice([2048, 5000, 8192, 20000]), "-ub", random.choice([128, 512, 1024])]
    flags += random.choice([[], ["-np", 1], ["-np", 2], ["-np", 3]])
    flags += random.choice([[], [], ["-ctk", "q8_0"], ["-ctk", "q4_0", "-ctv", "q4_0"]])
    flags += ["--swa-full"] * (random.random() < 0.2) + ["--fit", "off"] * build.has("default", "fit_params")
    return [str(flag) for flag in flags]


def compare(job):
    name, recipe, number, programs, seed = job
    build = Capabilities(TABLE.timeline, number)
    flags = flags_for(build, Random(f"{seed} {name} {number}"))
    with tempfile.TemporaryDirectory() as work:
        path = Path(work, "model.gguf")
        for candidate in [recipe] if recipe else candidates(name, build, path):
            recipes.build(candidate, path)
            if recipe or real.load(programs, path)[0]:
                break
        else:
            return []
        seen = real.serve(programs, path, "--no-warmup", "-v", *flags)
        (result,) = ggufcheck.check([str(path)], [f"b{number}"], flags=flags).results
    where = f"{name} on b{number} with {' '.join(flags)}"
    if not seen.loads:
        return [("refusal predicted", result.verdict == "fails", f"{where}: {seen.line[-120:]}")] * bool(
            recipe
        )
    rows = [("modelled", bool(result.memory), where)]
    log = seen.log.rpartition("load_tensors: loading model tensors")[2]
    for part, (label, share) in PARTS.items() if result.memory else ():
        sizes = [float(size) for size in re.findall(rf" {label} buffer size = +([\d.]+) MiB", log)]
        printed, ours = sum(sizes[-1:] if part == "compute" else sizes), result.memory.part(part) / 2**20
        if part == "kv" and number < 5700:  # which calls the recurrent state KV too
            ours += result.memory.part("recurrent") / 2**20
        # The compute buffer of a miniature says little about that of a model.
        if (recipe or part != "compute") and not (part == "recurrent" and number < 5700):
            rows.append(
                (
                    part,
                    abs(ours - printed) <= 0.02 + share * printed,
                    f"{where}: {ours:.2f} MiB; the runtime: {printed:.2f}",
                )
            )
    return rows


def main():
    parser = argparse.ArgumentParser(description="Compare memory figures with real llama.cpp builds.")
    parser.add_argument("builds", nargs="*", type=int, default=BUILDS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--miniatures", type=int, default=12, help="architectures to draw for each build")
    parser.add_argument("--folder", type=Path, default=real.FOLDER)
    options = parser.parse_args()
    cases = json.loads((Path(__file__).parent.parent / "cases" / "memory.json").read_text("utf-8"))
    jobs = []
    for number in options.builds:
        programs, names = (
            real.install(options.folder, number),
            Capabilities(TABLE.timeline, number).all("architecture"),
        )
        drawn = Random(options.seed + number).sample(sorted(names), options.miniatures)
        models = [*((case["id"], case["recipe"]) for case in cases), *((name, None) for name in drawn)]
        jobs += [(*model, number, programs, options.seed) for model in models]
    right, total = Counter(), Counter()
    with ProcessPoolExecutor() as pool:
        for measure, holds, detail in (row for rows in pool.map(compare, jobs) for row in rows):
            total[measure] += 1
            right[measure] += holds
            if not holds:
                print(f"{measure}: {detail}", flush=True)
    for measure, count in total.items():
        print(f"{measure:24}{right[measure]:6} / {count:<6}{right[measure] / count:7.1%}")


if __name__ == "__main__":
    sys.exit(main())
