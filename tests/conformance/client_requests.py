"""Sends real servers what clients send, and tries each fix. Usage: python -m conformance.client_requests.

A request "fails" unless the answer is HTTP 200. It is "ignored" if one of its words that start with "zq" is
not in the prompt, or if its schema is in no grammar. The model's weights are zero, so its one token is
nonsense: if the server only fails to parse that, the request counts as answered.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import requests

import ggufcheck
from support import companions, recipe, small_models
from support.templates import TEMPLATES, VOCABULARY

from . import ollama, real, server
from .request_bodies import BODIES, READ, TASK, parts, say
from .score import Measurement, Score

BUILDS = (5649, 7327, 7700, 8224, 8606, 9222)
TARGETS = {"working passed": 0.99, "trouble named": 0.9, "fix works": 1.0, "import right": 1.0}
OLLAMA = "0.24.0"
_NOT_PARSED = r"Failed to parse input at pos|does not match the expected"
_PIXELS = "data:image/gif;base64,R0lGODdhAgACAIAAAAAAAP///ywAAAAAAgACAAACAoRRADs="  # some builds need 2 by 2
_IMAGE = say("user", [*parts("See."), {"type": "image_url", "image_url": {"url": _PIXELS}}])
_CHAT = "/v1/chat/completions"


def with_template(template):
    metadata = {"llama.context_length": 16384, "tokenizer.chat_template": template}
    return {"base": "tiny-bpe", "vocab": VOCABULARY, "metadata": metadata}


_COMPLETE = with_template(TEMPLATES["complete"])
KINDS = [
    ("tools", _COMPLETE, _CHAT, {"messages": [TASK], "tools": [READ]}),
    ("streamed-tools", _COMPLETE, _CHAT, {"messages": [TASK], "tools": [READ], "stream": True}),
    ("images", _COMPLETE, _CHAT, {"messages": [_IMAGE]}),
    ("embeddings", _COMPLETE, *server.REQUESTS["embedding"]),
    ("embeddings", small_models.encoder(), *server.REQUESTS["embedding"]),
    ("rerank", small_models.encoder(classifier=True), *server.REQUESTS["rerank"]),
]
"""Kinds that need flags, each with a model, and the route and body of a request."""
OF_KINDS = {
    "tools": {"messages": [TASK], "tools": [READ]},
    "late-system": {"messages": [TASK, say("assistant", "Done."), say("system", "Stay zqrole."), TASK]},
    "developer": {"messages": [say("developer", "Follow zqrules."), TASK]},
}
OF_TEMPLATES = [
    ("system-first", ["--jinja"], ["late-system", "tools"]),
    ("known-roles", ["--jinja"], ["developer", "tools"]),
]
"""Launches whose fix may add --chat-template, each with its template, flags and kinds."""


@contextmanager
def serving(programs, flags, work):
    """A server on work/model.gguf. With -v, an answer holds its grammar."""
    (work / server.SOCKET).unlink(missing_ok=True)
    command = [programs / "llama-server", "-m", "model.gguf", "--host", server.SOCKET, "--offline"]
    with (work / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [*command, "-t", "1", "-c", "16384", "-v", *flags],
            cwd=work,
            env={**server.ENVIRONMENT, "PATH": os.environ["PATH"], "HOME": str(work)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        server.becomes_ready(process, work)
        yield
    finally:
        server.stop(process)


def observe(body, work):
    """What the running server does with a body."""
    logged = (work / "server.log").stat().st_size
    status, text = server.ask(work, "/v1/chat/completions", {**body, "max_tokens": 1, "temperature": 0})
    if status != 200 and not re.search(_NOT_PARSED, text):
        return "fails"
    _, prompt = server.ask(work, "/apply-template", body)
    if any(word not in prompt for word in re.findall(r"zq[a-z]+", json.dumps(body))):
        return "ignored"
    if "response_format" in body and "name-kv ::=" not in text:
        time.sleep(0.3)  # the logger runs in a thread
        if b"name-kv ::=" not in (work / "server.log").read_bytes()[logged:]:
            return "ignored"
    return "works"


def compare(name, template, build, programs, work):
    """Send each body with Jinja, and then each that has a fix of flags with those."""
    model = work / "model.gguf"
    recipe.build(with_template(template), model)
    with serving(programs, ["--jinja"], work):
        seen = {stem: observe(body, work) for stem, body in BODIES.items()}
    fixed = {}
    for stem, truth in seen.items():
        file = work / f"{stem}.json"
        file.write_text(json.dumps(BODIES[stem]), "utf-8")
        (result,) = ggufcheck.check(model, build, flags=["--jinja"], requests=file).results
        detail = f"{name} on b{build}, {stem}: {result.requests[stem]}; the server: {truth}"
        measure = "working passed" if truth == "works" else "trouble named"
        yield Measurement(measure, result.requests[stem] == truth, detail)
        if result.working_flags is not None:
            fixed.setdefault(result.working_flags, []).append(stem)
    for flags, stems in fixed.items():
        with serving(programs, flags, work):
            for stem in stems:
                truth = observe(BODIES[stem], work)
                yield Measurement(
                    "fix works", truth == "works", f"{name} on b{build}, {stem}, {flags}: {truth}"
                )


def compare_kinds(build, programs, work):
    """Send each kind without flags, and then with those of the fix."""
    model = work / "model.gguf"
    recipe.build(companions.projector(), work / "mmproj.gguf")
    for kind, file_recipe, route, body in KINDS:
        recipe.build(file_recipe, model)
        flags = ()
        for measure in (None, "fix works"):
            (result,) = ggufcheck.check(model, build, flags=flags, requests=kind).results
            with serving(programs, flags, work):
                status, text = server.ask(work, route, body | {"max_tokens": 1, "temperature": 0})
            truth = "works" if status == 200 or re.search(_NOT_PARSED, text) else "fails"
            detail = (
                f"{kind} on b{build}, {flags}: {result.requests[kind]}; the server: {status} {text[:150]}"
            )
            if measure:
                yield Measurement(measure, truth == result.requests[kind] == "works", detail)
                break
            yield Measurement(
                "working passed" if truth == "works" else "trouble named",
                result.requests[kind] == truth,
                detail,
            )
            if truth == "works":
                break
            flags = result.working_flags or ()


def compare_template_flags(build, programs, work):
    """Name kinds that need another template, and send them with the fix."""
    model = work / "model.gguf"
    for template, flags, kinds in OF_TEMPLATES:
        recipe.build(with_template(TEMPLATES[template]), model)
        (result,) = ggufcheck.check(model, build, flags=flags, requests=kinds).results
        fixed = result.working_flags
        if fixed is not None:
            with serving(programs, fixed, work):
                truths = [observe(OF_KINDS[kind], work) for kind in kinds]
            detail = f"{template} on b{build}, {fixed}: {truths}"
            yield Measurement("fix works", set(truths) == {"works"}, detail)


def compare_nearest(builds, work):
    """Send a kind to the build that a fix names, or else to the next of `builds` in that direction."""
    model = work / "model.gguf"
    for (name, template), kind in product(TEMPLATES.items(), OF_KINDS):
        recipe.build(with_template(template), model)
        results = ggufcheck.check(model, list(builds), requests=kind).results
        fixes = " ".join(finding.fix or "" for result in results for finding in result.findings)
        tried = set()
        for way, number in re.findall(r"(Update|Go back) to b(\d+), the nearest", fixes):
            beyond = [
                build for build in builds if (build - int(number)) * (1 if way == "Update" else -1) >= 0
            ]
            tried.update(sorted(beyond, reverse=way != "Update")[:1])
        for build in tried:
            with serving(builds[build], (), work):
                truth = observe(OF_KINDS[kind], work)
            yield Measurement("fix works", truth == "works", f"{name} on b{build}, {kind}: {truth}")


def compare_imports(templates, program, work):
    """Import a model with each template into Ollama, and see which template it gets."""
    (work / "Modelfile").write_text("FROM ./model.gguf\n")
    with closing(ollama.Server(program, work)) as running:
        url = running.url()
        for name, template in templates.items():
            recipe.build(with_template(template), work / "model.gguf")
            settings = {"OLLAMA_HOST": url, "HOME": str(work)}
            subprocess.run([program, "create", "m"], cwd=work, env=settings, capture_output=True, check=True)
            gets = requests.post(f"{url}/api/show", json={"model": "m"}, timeout=60).json()["template"]
            (result,) = ggufcheck.check(work / "Modelfile", f"ollama:{OLLAMA}").results
            (finding,) = (finding for finding in result.findings if finding.code == "ollama-template")
            is_settled = "or else" not in finding.message
            yield Measurement("import settled", is_settled, name)
            if is_settled:
                is_right = (gets == "{{ .Prompt }}") == (finding.effect == "warns")
                yield Measurement("import right", is_right, f"{name}: {finding.message}")


def main():
    parser = argparse.ArgumentParser(description="Compare predicted requests with real servers.")
    parser.add_argument(
        "builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds a llama-server of your own"
    )
    parser.add_argument("--folder", type=Path, default=real.FOLDER)
    parser.add_argument("--templates", type=Path, metavar="DIR", help="also try the .jinja files here")
    parser.add_argument("--only", default="", metavar="REGEX", help="templates to try")
    options = parser.parse_args()
    files = sorted(options.templates.glob("*.jinja")) if options.templates else []
    templates = TEMPLATES | {file.stem: file.read_text("utf-8") for file in files}
    templates = {name: template for name, template in templates.items() if re.search(options.only, name)}
    builds = real.named_builds(options.builds or BUILDS, options.folder)
    score = Score(TARGETS)
    with tempfile.TemporaryDirectory() as work:
        score.add_all(compare_nearest(builds, Path(work)))
        for build, programs in builds.items():
            score.add_all(compare_template_flags(build, programs, Path(work)))
            score.add_all(compare_kinds(build, programs, Path(work)))
            for name, template in templates.items():
                score.add_all(compare(name, template, build, programs, Path(work)))
        program = real.from_conda(options.folder / f"ollama-{OLLAMA}", f"ollama={OLLAMA}=cpu*", "ollama")
        score.add_all(compare_imports(templates, program, Path(work)))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
