"""`--write` on seeded files of every format.

Each file is written twice in one layout: with faulty flags, and with their corrections. `--write` must make
the second of the first, byte for byte.
"""

import json
import os
import random

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="the files name POSIX paths")]

# Flags that b9222 refuses, and what it takes in their place.
FAULTS = [
    (["--draft-max", "16"], ["--spec-draft-n-max", "16"]),
    (["--draft-min", "2"], ["--spec-draft-n-min", "2"]),
    (["--ctx-size=4096"], ["--ctx-size", "4096"]),
    (["--zzqq", "7"], []),
    (["--yyww"], []),
    (["--metrics", "true"], ["--metrics"]),
]
SETTINGS = [FAULTS[0], FAULTS[1], (["--cache-type-k", "Q8_0"], ["--cache-type-k", "q8_0"])]
SOUND = [["--threads", "2"], ["--jinja"], ["--temp", "0.5"], ["--api-key", "s3cr3t-k3y"], ["--alias", "café"]]
COMMENT = "--draft-max 16 was fine – once"
ENCODINGS = [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("cp1252", "")]
IMAGE = "ghcr.io/ggml-org/llama.cpp:server-b9222"


def inline(groups, quote="", separator=" "):
    return separator.join(f"{quote}{word}{quote}" for group in groups for word in group)


def in_lines(groups, separator, quote="", within=" "):
    return separator.join(inline([group], quote, within) for group in groups if group)


def continued(groups, separator):
    return separator.lstrip(" ") + in_lines(groups, separator)


def as_items(groups, indent):
    words = (word if word.startswith("-") else f'"{word}"' for group in groups for word in group)
    return "".join(f"{indent}- {word}\n" for word in words)


def as_variables(groups, template):
    names = {"--draft-max": "DRAFT_MAX", "--draft-min": "DRAFT_MIN"}
    return "".join(
        template.format(f"LLAMA_ARG_{names.get(flag) or flag[2:].upper().replace('-', '_')}", value)
        for flag, value in groups
    )


def llama_swap(own, shared, settings, choose):
    macro = choose(
        [f'"{inline(shared)}"', f"'{inline(shared)}'", f">\n    {in_lines(shared, chr(10) + '    ')}"]
    )
    command = choose([inline(own), in_lines(own, "\n      "), in_lines(own, " \\\n      ")])
    variables = as_variables(settings, choose(["      - {}={}\n", '      - "{}={}"\n']))
    return {
        "config.yaml": f"# {COMMENT}\nmacros:\n  more: {macro}\nmodels:\n  a:\n    cmd: |  # {COMMENT}\n"
        f"      # {COMMENT}\n      llama-server --port ${{PORT}} ${{more}}\n      {command}\n"
        f"    env:\n{variables}"
        "      - A=1\n  b:\n    cmd: llama-server -m b.gguf ${more} --port ${PORT}\n"
    }


def compose(own, shared, settings, choose):
    row = inline(own, '"', ", ")
    lines = in_lines(own, ",\n      ", '"', ", ")
    text = f" {inline(own)} ${{MORE}}\n"
    command = choose([text, f" [{row}]\n", f" [\n      {lines}\n    ]\n", "\n" + as_items(own, "      ")])
    quote = choose(["", '"', "'"])
    variables = as_variables(settings, choose(['      {}: "{}"\n', '      {}: "${{UNSET:-{}}}"\n']))
    files = {
        "compose.yaml": f"services:  # {COMMENT}\n  a:\n    image: {IMAGE}\n    command:{command}"
        f"    environment:\n      A: b\n{variables}"
    }
    return files | (
        {".env": f"# {COMMENT}\nMORE={quote}{inline(shared)}{quote}\n"} if command == text else {}
    )


def systemd(own, shared, settings, choose):
    command = choose([inline(own), inline(own, '"'), continued(own, " \\\n  ")])
    start = f"ExecStart=/opt/llama-server $MORE {command}\n"
    variables = as_variables(settings, choose(["Environment={}={}\n", 'Environment="{}={}"\n']))
    unit = f"[Service]\n# {COMMENT}\nEnvironmentFile=%Y/a.env\n{variables}"
    more = {"a.env": f'MORE="{inline(shared)}"\n'}
    drop_in = {
        "a.service": f"{unit}ExecStart=/bin/true\n",
        "a.service.d/b.conf": f"[Service]\nExecStart=\n{start}",
    }
    return choose([{"a.service": unit + start}, drop_in]) | more


def shell(own, shared, settings, choose):
    lines = in_lines(shared, "\n  ", choose(["", '"']))
    more, use = choose([(f'"{inline(shared)}"', "$MORE"), (f"(\n  {lines}\n)", '"${MORE[@]}"')])
    command = choose([inline(own), inline(own, "'"), continued(own, " \\\n  ")])
    variables = as_variables(settings, choose(["export {}={}\n", 'export {}="${{UNSET:-{}}}"\n']))
    start = f'{variables}echo "{use}"\nexec llama-server {use} {command}{choose(["", " >log", " # end"])}\n'
    sourced = {"a.sh": f". ./more.sh\n{start}", "more.sh": f"MORE={more}\n"}
    return choose([{"a.sh": f"# {COMMENT}\nMORE={more}\n{start}"}, sourced])


def batch(own, shared, settings, choose):
    more = choose(["MORE={}", '"MORE={}"']).format(inline(shared))
    command = choose([inline(own), continued(own, " ^\n  ")])
    variables = as_variables(settings, "set {}={}\n")
    return {"a.bat": f"rem {COMMENT}\nset {more}\n{variables}llama-server.exe %MORE% {command}\npause"}


def powershell(own, shared, settings, choose):
    quote = choose(["'", '"'])
    more = choose([inline(shared, quote, ", "), "\n  " + in_lines(shared, ",\n  ", quote, ", ") + "\n"])
    command = choose([inline(own), continued(own, " `\n  ")])
    variables = as_variables(settings, '$env:{} = "{}"\n')
    return {"a.ps1": f"# {COMMENT}\n$more = @({more})\n{variables}& .\\llama-server.exe @more {command}\n"}


def presets(own, shared, settings, choose):
    line = choose(["{} = {}\n", "{}={}  ; so\n"])
    keys = [line.format(flag[2:], value) for flag, value in settings]
    unknown = "".join(f"{group[0][2:]} = 7\n" for group in own if group[:1] == ["--zzqq"])
    section = f"[a]\nm = a.gguf\n{unknown}{''.join(keys[1:])}"
    return {"a.ini": f"; {COMMENT}\n[*]\n{keys[0]}{section}[b]\nm = b"}


def seeded(layout, seed):
    """The files with faults, and the same files corrected."""
    rng = random.Random(seed)
    settings = rng.sample(SETTINGS, rng.randint(1, 2))
    faults = [fault for fault in rng.sample(FAULTS, 4) if fault not in settings]
    sound = [(group, group) for group in rng.sample(SOUND, 4)]
    own = [*faults[1:], *sound[2:], (["-m", "a.gguf"],) * 2]
    shared = [*faults[:1], *sound[:2]]
    rng.shuffle(own), rng.shuffle(shared)
    encoding, mark = rng.choice(ENCODINGS[:1] if layout is presets else ENCODINGS)
    line_end = rng.choice(["\n", "\r\n"])
    for side in (0, 1):
        groups = ([pair[side] for pair in pairs] for pairs in (own, shared, settings))
        files = layout(*groups, random.Random(seed).choice)
        yield {name: (mark + text.replace("\n", line_end)).encode(encoding) for name, text in files.items()}


def assert_corrects(run, folder, faulty, corrected, *options):
    def contents():
        files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".gguf")
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    for name, data in faulty.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    arguments = [folder / next(iter(faulty)), *options]
    diff = run(*arguments, "--diff")
    assert (diff.exit_code, contents()) == (1, faulty), diff.output
    assert diff.stdout.startswith("--- ")
    assert "s3cr3t" not in diff.output
    written = run(*arguments, "--write")
    assert (written.exit_code, contents()) == (0, corrected), written.output
    assert run(*arguments, "--diff").stdout == ""


@pytest.mark.parametrize("seed", range(int(os.environ.get("GGUFCHECK_TEST_SEEDS", "6"))))
@pytest.mark.parametrize("layout", [llama_swap, compose, systemd, shell, batch, powershell, presets])
def test_write_makes_the_file_that_a_person_would(layout, seed, run, tmp_path):
    assert_corrects(run, tmp_path / "files", *seeded(layout, seed), "-r", "b9222", "--no-models")


@pytest.mark.parametrize("seed", range(6))
def test_a_kcpps_file_gets_the_override_that_its_model_needs(seed, run, write, tmp_path):
    rng = random.Random(seed)
    write("files/a.gguf", metadata={"llama.context_length": {"type": "u64", "value": 512}})
    indent, old = rng.choice([None, 2]), rng.choice([{}, {"overridekv": None}, {"overridekv": ""}])
    new = {"overridekv": "llama.context_length=int:512"}
    texts = (json.dumps(keys | {"model_param": "a.gguf", "port": 1}, indent=indent) for keys in (old, new))
    assert_corrects(run, tmp_path / "files", *({"a.kcpps": text.encode()} for text in texts), "-r", "b9222")


@pytest.mark.parametrize("seed", range(6))
def test_a_modelfile_gets_the_names_and_values_that_ollama_takes(seed, run, tmp_path):
    rng = random.Random(seed)
    pairs = [
        ("NUM_CTX 512", "num_ctx 512"),
        ("use_mmap no", "use_mmap false"),
        ("temprature 1", "temperature 1"),
    ]
    lines = rng.sample([*pairs, ("stop NUM_CTX",) * 2], 3)
    (encoding, mark), line_end = rng.choice(ENCODINGS), rng.choice(["\n", "\r\n"])
    texts = (
        [f"{mark}# {COMMENT}", "FROM ./a.gguf", *(f"PARAMETER {line[side]}" for line in lines)]
        for side in (0, 1)
    )
    files = ({"Modelfile": line_end.join(text).encode(encoding)} for text in texts)
    assert_corrects(run, tmp_path / "files", *files, "--no-models")
