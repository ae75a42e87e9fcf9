"""Compares the reading of launch files with that of the programs which they are written for.

Seeded files go to the real router and to `docker-compose config`. The labels of support/file_variants.py are
put to Compose, to `systemd-analyze verify` if it is installed, and to the programs that the options name.

Usage: python -m conformance.launch_files [OPTIONS] [BUILD[=FOLDER]...], from tests/.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from itertools import pairwise
from pathlib import Path
from random import Random
from unittest import mock

import ggufcheck
from ggufcheck.cells.entry_finder import read_settings
from ggufcheck.errors import InputError
from ggufcheck.launch.flag_uses import FlagSet
from ggufcheck.launch_files import compose
from ggufcheck.launch_files.base import LaunchFile
from ggufcheck.table.capabilities import Capabilities
from support import file_variants
from support.facts import TABLE
from support.recipe import build

from . import ollama, real, server
from .score import Measurement, Score

TARGETS = dict.fromkeys(
    ("router starts", "models listed", "arguments equal", "file read", "service equal", "refusal agrees"), 1
)
ROUTER_BUILDS = (7880, 8646, 9222)
MODEL_FILES = ("top.gguf", "pair/m.gguf", "pair/mmproj-F16.gguf", "pair/deeper/no.gguf", "empty/notes.txt")
SECTIONS = ("*", "top", "pair", "own", "own", " spaced ", "with.dot")
SETTINGS = (
    *("c = 512", "ctx-size=1024 ; comment", "LLAMA_ARG_CTX_SIZE\t=\t2048#comment", "ngl = 0", "np = 2"),
    *("fa = on", "flash-attn = off", "temp = 0.5", "chat-template = 'chatml'", "ctk = q8_0", "version = 1"),
    *("swa-full = no", "swa-full = false", "mlock = enabled", "metrics = 0", "embeddings =", "draft-max = 4"),
    *("mmap = off", "no-mmap = true", "no-mmap = 0", "no-mmap = yes", "jinja = yes", "nkvo = 1", "kvo = 1"),
    *("LLAMA_ARG_NO_MMAP = true", "LLAMA_ARG_JINJA = false", "load-on-startup = false", "stop-timeout = 5"),
    *("override-kv = a=int:1", "; comment", "  # indented comment", ""),
)
FAULTS = ("ctx_size = 1", "  c = 512", "--ctx-size = 1", "no-such-flag = 1", "jinja", "C = 1", "[open")
ROUTER_FLAGS = ((), ("-c", "256"), ("--no-jinja", "--override-kv", "b=int:2"))
# The router sets or removes these by itself.
ROUTERS_OWN = ("--host", "--port", "--alias", "--log-colors", "--offline", "--no-models-autoload")
ROUTERS_OWN += ("--models-dir", "--models-preset", "--model")

VALUES = (
    *(
        "plain",
        "${SET}",
        "$SET/x",
        "$$SET",
        "${EMPTY:-d}",
        "${EMPTY-d}",
        "${UNSET:-${FILE:-no}}",
        "on",
        "1.50",
        "True",
        "4_096",
    ),
    *("${SET:+a}${UNSET+b}", "${QUOTED}", "${SINGLE}", "${UNSET}", "${SET:?no}", "a$", "${UNSET:-{x\\}}"),
)
COMMANDS = (
    "-m /models/a.gguf",
    """>\n      -m "/models/a b.gguf"\n      -c ${UNSET:-512} --x '{"a": 1}'""",
    '|\n      -ot "blk\\.1=CPU" ${FILE}\n      -a a\\ b # c',
    '["-c", "${QUOTED}", "a b", "$$x"]',
    "\n      - --ctx-size=1\n      - '2'",
    "[]",
    "-a '' -ot up|down=CPU -c 1",
)
MODEL_VOLUMES = (
    "./models:/models:ro",
    "${UNSET:-.}:/models",
    "{type: volume, source: named, target: /models}",
)
OTHER_VOLUMES = (
    "../up:/up/",
    "~/m:/home",
    "named:/cache",
    "/anonymous",
    "{type: bind, source: a, target: /long}",
)
ENV_FILE = "export FILE=f # comment\nQUOTED=\"a ${SET}\\t\\$b\"\nSINGLE='$SET # x'\nSET=weaker\nCOLON: c\n"
COMPOSE_ENVIRONMENT = {"SET": "s", "EMPTY": "", "HOME": str(Path.home())}


def presets_text(random):
    lines = []
    for section in random.sample(SECTIONS, 4):
        lines += [f"[{section}]", *random.sample(SETTINGS, 4)]
        if section not in ("*", "top", "pair"):
            lines.append(f"{random.choice(('m', 'model', 'LLAMA_ARG_MODEL'))} = models/top.gguf")
    if random.random() < 0.2:
        lines.insert(random.randrange(1, len(lines)), random.choice(FAULTS))
    return random.choice(("\n", "\r\n")).join(lines)


def ask_router(programs, words):
    """The arguments of each model that the router lists, or None if it does not start."""
    Path(server.SOCKET).unlink(missing_ok=True)
    command = [
        programs / "llama-server",
        "--host",
        server.SOCKET,
        "--offline",
        "--no-models-autoload",
        *words,
    ]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    router = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        if not server.becomes_ready(router, Path()):
            return None
        _, body = server.ask(Path(), "/models")
    finally:
        server.stop(router)
    # A heading that is not closed runs over several lines, of which an entry is named by the first.
    return {model["id"].splitlines()[0]: model["status"]["args"] for model in json.loads(body)["data"]}


def options(words, flags):
    """Each flag's main name with its value, whatever the order and the spelling."""
    found = set()
    for word, following in pairwise([*words, ""]):
        for flag in flags.forms(word):
            if flag.name not in ROUTERS_OWN:
                found.add((flag.name, following if flag.arity else None))
    return found


def compare_presets(number, programs, random):
    text = presets_text(random)
    Path("presets.ini").write_bytes(text.encode())
    words = ["--models-preset", "presets.ini", "--models-dir", "models", *random.choice(ROUTER_FLAGS)]
    Path("router.service").write_text(
        f"[Service]\nWorkingDirectory=%Y\nExecStart=llama-server {' '.join(words)}"
    )
    results = {result.entry: result for result in ggufcheck.check("router.service", number).results}
    listed = ask_router(programs, words)
    is_refused = any(
        item.code == "invalid-presets" for result in results.values() for item in result.findings
    )
    detail = f"b{number}, {text!r}"
    yield Measurement("router starts", is_refused == (listed is None), f"{detail}: refused is {is_refused}")
    if listed is None:
        return
    with_models = {name for name, arguments in listed.items() if "--model" in arguments}
    yield Measurement("models listed", with_models == results.keys(), f"{detail}: {with_models}")
    flags = FlagSet.of(Capabilities(TABLE.timeline, number))
    for name in with_models & results.keys():
        difference = options(listed[name], flags) ^ options(results[name].args, flags)
        model = listed[name][listed[name].index("--model") + 1]
        is_equal = not difference and Path(model).samefile(results[name].model.ref)
        yield Measurement("arguments equal", is_equal, f"{detail}: [{name}] {difference}")


def service_text(name, random, extends=""):
    values = [random.choice(VALUES) for _ in range(2)]
    environment = random.choice(("\n      A: {}\n      FILE: {}\n      SET:", "\n      - A={}\n      - B={}"))
    volumes = [random.choice(MODEL_VOLUMES), *random.sample(OTHER_VOLUMES, 2)]
    attributes = [
        f"command: {random.choice(COMMANDS)}",
        f"entrypoint: {random.choice(COMMANDS)}",
        f"environment:{environment.format(*values)}",
        "env_file: " + random.choice((".env", "[{path: absent, required: false}, .env]")),
        "volumes:" + "".join(f"\n      - {volume}" for volume in volumes),
        f"working_dir: /{random.choice(VALUES)}",
    ]
    lines = ["image: a:${SET}", *random.sample(attributes, 4), extends]
    return f"  {name}:\n" + "".join(f"    {line}\n" for line in lines)


def write_project(random):
    volumes = "volumes: {named: {}}\n"
    extends = random.choice(("", "extends: one", "extends: {file: base/base.yaml, service: base}"))
    main = service_text("one", random) + service_text("two", random, extends)
    override = service_text("one", random).replace(
        "volumes:", random.choice(("volumes:", "volumes: !override"))
    )
    Path("base").mkdir(exist_ok=True)
    for folder in (Path(), Path("base")):
        (folder / ".env").write_text(ENV_FILE)
    Path("base/base.yaml").write_text("services:\n" + service_text("base", random) + volumes)
    Path("compose.yaml").write_text("services:\n" + main + volumes)
    Path("compose.override.yaml").write_text("services:\n" + override)


def as_compose_resolves(service):
    """A service in Compose's own output, which doubles every dollar sign."""
    service = json.loads(json.dumps(service).replace("$$", "$"))
    sources = {
        volume["target"]: volume["source"] if volume["type"] == "bind" else None
        for volume in service.get("volumes", ())
    }
    return {
        "words": [*(service.get("entrypoint") or ()), *(service.get("command") or ())],
        "environment": {
            name: value for name, value in service.get("environment", {}).items() if value is not None
        },
        "mounts": {target.rstrip("/"): source for target, source in sources.items()},
        "folder": service.get("working_dir", "/"),
    }


def as_we_resolve(command):
    return {
        "words": list(command.words),
        "environment": command.environment,
        "mounts": {mount.target.rstrip("/"): mount.source for mount in command.files.mounts},
        "folder": command.files.folders[0],
    }


def compare_compose(program, random):
    write_project(random)
    command = [program, "-p", "test", "config", "--format", "json"]
    done = subprocess.run(command, env=COMPOSE_ENVIRONMENT, capture_output=True, text=True, timeout=60)
    file = Path("compose.yaml").absolute()
    try:
        with mock.patch.dict(os.environ, COMPOSE_ENVIRONMENT, clear=True):
            entries = compose.entries(LaunchFile(file, read_settings))
            ours = {entry.name: as_we_resolve(entry.make_command()) for entry in entries}
            for fault in entries[0].conditions.faults:
                raise InputError("bad-launch-file", fault.message)
    except InputError as error:
        yield Measurement("file read", done.returncode != 0, str(error))
        return
    yield Measurement("file read", done.returncode == 0, done.stderr[-300:])
    for name, service in json.loads(done.stdout or "{}").get("services", {}).items():
        theirs = as_compose_resolves(service)
        differences = {
            key: (ours[name][key], value) for key, value in theirs.items() if ours[name][key] != value
        }
        yield Measurement("service equal", not differences, f"{name}: (ours, Compose's) {differences}")


def compare_variants(kind, command, environment=()):
    """Ask a real program about each variant of one kind. `command` is followed by the file's path."""
    for variant in file_variants.VARIANTS:
        if variant.kind != kind:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = file_variants.save(variant, Path(folder), program="/bin/true")
            settings = {
                "PATH": os.environ["PATH"],
                "HOME": folder,
                **file_variants.ENVIRONMENT,
                **dict(environment),
            }
            words = command if kind == "compose" else [*command, path]
            done = subprocess.run(words, cwd=folder, env=settings, capture_output=True, text=True, timeout=60)
        said = (done.stdout + done.stderr)[-200:]
        yield Measurement(
            "refusal agrees", variant.is_refused == (done.returncode != 0), f"{variant}: {said}"
        )


def compare_all_variants(compose_program, arguments):
    yield from compare_variants("compose", [compose_program, "config", "--quiet"])
    if shutil.which("systemd-analyze"):
        yield from compare_variants("systemd", ["systemd-analyze", "verify"])
    if arguments.llama_swap:
        yield from compare_variants("llama-swap", [arguments.llama_swap])
    if arguments.ollama:
        with closing(ollama.Server(arguments.ollama, Path.cwd())) as running:
            host = {"OLLAMA_HOST": running.url()}
            yield from compare_variants("modelfile", [arguments.ollama, "create", "variant", "-f"], host)


def main():
    parser = argparse.ArgumentParser(description="Compare launch files with the programs that read them.")
    parser.add_argument("builds", nargs="*", metavar="BUILD[=FOLDER]", help="FOLDER holds a llama-server")
    parser.add_argument("--count", type=int, default=50, help="files for each build, and for Compose")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--compose", help="the path of docker-compose")
    parser.add_argument("--ollama", help="the path of ollama")
    parser.add_argument("--llama-swap", help="a program that exits with 1 if llama-swap refuses a file")
    arguments = parser.parse_args()

    score = Score(TARGETS)
    random = Random(arguments.seed)
    compose_program = arguments.compose or real.from_conda(
        real.FOLDER / "docker-compose", "docker-compose", "docker-compose"
    )
    routers = real.named_builds(arguments.builds or ROUTER_BUILDS)
    with tempfile.TemporaryDirectory() as work, chdir(work):
        for name in MODEL_FILES:
            Path("models", name).parent.mkdir(parents=True, exist_ok=True)
            build({"base": "tiny-bpe"}, Path("models", name))
        score.add_all(compare_all_variants(compose_program, arguments))
        for _ in range(arguments.count):
            score.add_all(compare_compose(compose_program, random))
            for number, programs in routers.items():
                score.add_all(compare_presets(number, programs, random))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
