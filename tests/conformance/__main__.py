"""Usage: python -m conformance [OPTIONS] [BUILD...], from tests/."""

import argparse
import json
import re
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import ggufcheck
from ggufcheck.table.capabilities import Capabilities
from support import recipe as recipes
from support.facts import TABLE

from . import real
from .damage import damaged
from .miniature import candidates
from .score import Score

TARGETS = {
    "names agree": 1.0,
    "verdict by path right": 0.97,
    "healthy passed": 1.0,
    "failures caught": 0.97,
    "cause named": 0.95,
    "warnings exact": 0.97,
}


def _write(recipe, path):
    recipes.build(recipe, path)
    return path


def compare(name, build, path, seen):
    """(measure, holds, detail) for one file."""
    (result,) = ggufcheck.check([str(path)], [f"b{build}"]).results
    fatal = [finding for finding in result.findings if finding.effect == "fails"]
    detail = (
        f"{name} on b{build}: {result.verdict} {[f.code for f in fatal]}; the runtime: {seen.line[-200:]!r}"
    )
    if seen.loads and any(finding.code == "not-servable" for finding in fatal):
        return  # No request is sent here. conformance.upstream_models asks such servers for an answer.
    if seen.loads:
        yield "healthy passed", result.verdict in ("ok", "warns"), detail
        warned = {finding.code for finding in result.findings if finding.prints} & real.WARNINGS.keys()
        yield (
            "warnings exact",
            warned == seen.warnings,
            f"{name} on b{build}: {warned}; the runtime: {seen.warnings}",
        )
        yield (
            "stop tokens exact",
            list(result.stop_tokens or ()) == seen.stops,
            f"{name} on b{build}: {result.stop_tokens}; {seen.stops}",
        )
        if name.endswith(" healthy"):
            partial = [finding.message for finding in result.findings if finding.code == "not-modelled"]
            yield "layout checked in full", not partial, f"{name} on b{build}: {partial}"
        return
    yield "failures caught", result.verdict == "fails", detail
    if seen.causes:
        yield "cause named", bool(seen.causes & {finding.code for finding in fatal}), detail
    if fatal:
        lines = [finding.prints for finding in fatal if finding.prints]
        yield "line quoted", any(line in seen.log for line in lines), f"{detail}; ours: {lines[:1]}"


def examine(job):
    architecture, build, programs, seed = job
    with tempfile.TemporaryDirectory() as work:
        path = Path(work, "model.gguf")
        for recipe in candidates(architecture, Capabilities(TABLE.timeline, build), path):
            if (seen := real.observe(programs, _write(recipe, path))).loads:
                break
        else:
            return [("miniature built", False, f"{architecture} on b{build}")]
        rows = [
            ("miniature built", True, architecture),
            *compare(f"{architecture} healthy", build, path, seen),
        ]
        for name, changed in damaged(recipe, f"{seed} {architecture} {build}"):
            rows += compare(
                f"{architecture} {name}", build, path, real.observe(programs, _write(changed, path))
            )
    return rows


def names(job):
    """Every name that any build has, asked of this one."""
    build, programs = job
    capabilities, rows = Capabilities(TABLE.timeline, build), []
    with tempfile.TemporaryDirectory() as work:
        for kind, key in (("architecture", "general.architecture"), ("pre_tokenizer", "tokenizer.ggml.pre")):
            for name in sorted(
                {*TABLE.timeline.history(kind), *TABLE.timeline.history(f"{kind}_without_loader")}
            ):
                path = _write({"base": "tiny-bpe", "metadata": {key: name}}, Path(work, "model.gguf"))
                log = real.load(programs, path)[1]
                refused = re.search(
                    r"(unknown|unsupported) (model )?(architecture|pre-tokenizer)|CLIP cannot", log
                )
                # A name without a loader may trip over a key before the build notices.
                has_no_loader = kind == "architecture" and capabilities.has(f"{kind}_without_loader", name)
                excused = has_no_loader and "error loading model" in log
                rows.append(
                    (
                        "names agree",
                        excused or capabilities.has(kind, name) != bool(refused),
                        f"{name} on b{build}",
                    )
                )
    return rows


def by_path(job):
    """The recorded cases, with the build given by its path instead of its number."""
    build, programs = job
    rows = []
    with tempfile.TemporaryDirectory() as work:
        for case in json.loads((Path(__file__).parent.parent / "cases" / "loads.json").read_text("utf-8")):
            path = _write(case["recipe"], Path(work, "model.gguf"))
            (result,) = ggufcheck.check([str(path)], [str(programs)]).results
            loads = real.observe(programs, path).loads
            right = result.verdict in (("ok", "warns") if loads else ("fails",))
            rows.append(("verdict by path right", right, f"{case['id']} on b{build}: {result.verdict}"))
    return rows


def template(job):
    """One chat template on the tiny model, against the server."""
    file, build, programs = job
    with tempfile.TemporaryDirectory() as work:
        recipe = {"base": "tiny-bpe", "metadata": {"tokenizer.chat_template": file.read_text("utf-8")}}
        path = _write(recipe, Path(work, "model.gguf"))
        starts = real.serve(programs, path).loads
        verdict = ggufcheck.check([str(path)], [f"b{build}"]).results[0].verdict
    detail = f"{file.stem} on b{build}: {verdict}; the server {'starts' if starts else 'stops'}"
    rows = [("template settled", verdict != "unknown", detail)]
    if verdict != "unknown":
        rows.append(("template verdict right", starts == (verdict != "fails"), detail))
    return rows


def main():
    parser = argparse.ArgumentParser(description="Compare verdicts with real llama.cpp builds.")
    parser.add_argument("builds", nargs="*", type=int, default=real.BUILDS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=real.FOLDER)
    parser.add_argument("--only", default="", metavar="REGEX", help="architectures to try")
    parser.add_argument("--templates", type=Path, metavar="DIR", help="also try the .jinja files here")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    programs = {build: real.install(options.folder, build) for build in options.builds}
    jobs = [
        (name, build, folder, options.seed)
        for build, folder in programs.items()
        for name in Capabilities(TABLE.timeline, build).all("architecture")
        if re.search(options.only, name)
    ]
    templates = sorted(options.templates.glob("*.jinja")) if options.templates else []
    score = Score(TARGETS)
    built = set()
    with ProcessPoolExecutor() as pool:
        batches = (
            pool.map(names, () if options.only else programs.items()),
            pool.map(by_path, () if options.only else programs.items()),
            pool.map(template, [(file, *build) for file in templates for build in programs.items()]),
            pool.map(examine, jobs),
        )
        for rows in chain.from_iterable(batches):
            score.add_all(rows)
            built.update(detail for measure, holds, detail in rows if holds and measure == "miniature built")
    print(f"\n{len(built)} architectures on {len(programs)} builds, seed {options.seed}")
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
