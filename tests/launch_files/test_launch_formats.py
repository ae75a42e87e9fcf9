"""The syntax of each kind of launch file. The expected values follow its specification or its parser."""

import os
from pathlib import Path

import pytest

from ggufcheck.errors import InputError
from ggufcheck.launch import presets
from ggufcheck.launch.command import FileView, Mount, local_path
from ggufcheck.launch.flag_uses import FlagSet
from ggufcheck.launch_files import compose, llama_swap, modelfile, systemd
from ggufcheck.launch_files.base import LaunchFile
from ggufcheck.launch_files.compose import interpolate, read_env_file, split_command
from ggufcheck.table.capabilities import Capabilities
from support.facts import TABLE


def opened(path="config.yaml"):
    return LaunchFile(Path(path), lambda name: Path(name).read_text())


def holding(text, path="config.yaml"):
    return LaunchFile(Path(path), lambda name: text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("macros: {a: x, b: '${a} y'}\nmodels: {m: {cmd: 'p ${b}'}}", ["p", "x", "y"]),
        ("macros: {a: x, b: '${a}'}\nmodels: {m: {macros: {a: z}, cmd: 'p ${b}'}}", ["p", "z"]),
        ("macros: {f: on, n: True}\nmodels: {m: {cmd: 'p ${f} ${n} ${MODEL_ID}'}}", ["p", "on", "true", "m"]),
        ("startPort: 9000\nmodels: {m: {cmd: 'p ${PORT}'}, a: {cmd: '${PORT}'}}", ["p", "9001"]),
        ("startPort: ${b}\nmacros: {b: 9000}\nmodels: {m: {cmd: 'p ${PORT}'}, a: {proxy: x}}", ["p", "9000"]),
        (
            "macros: {c: 1e4, b: 0x100, o: 017}\nmodels: {m: {cmd: 'p ${c} ${b} ${o}'}}",
            ["p", "10000", "256", "15"],
        ),
        ("models: {m: {cmd: p bob's}}\n---\nmodels: {n: {}}", ["p", "bobs"]),
        ("models: {m: {cmd: 'C:\\p.exe -ot a\\.b=CPU'}}", [f"C:{os.sep}p.exe", "-ot", "a\\.b=CPU"]),
        ("models:\n m:\n  cmd: |\n   p \\\n   # ${unset}\n   'a b' ${env.X} $X\n", ["p", "a b", "1", "$X"]),
        ("---\nmodels:\n m:\n  cmd:\tp a\t\n---\n", ["p", "a"]),
        ("x: &x {cmd: p a}\nmodels: {m: {<<: *x, ttl: 1}}", ["p", "a"]),
    ],
)
def test_llama_swap(text, words, monkeypatch):
    monkeypatch.setenv("X", "1")
    entry, *_ = llama_swap.entries(holding(text))
    call = entry.make_command()
    assert [call.program, *call.launches[0]] == words


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$A ${A} $$A $UNSET. $1", "a a $A . $1"),
        ("${EMPTY:-d} ${EMPTY-d}. ${UNSET-d}", "d . d"),
        ("${A:+x} ${EMPTY:+x}. ${EMPTY+x}", "x . x"),
        ("${UNSET:-${EMPTY:-${A}}}/b ${A:?no}", "a/b a"),
    ],
)
def test_composes_interpolation(text, expanded):
    assert interpolate(opened(), text, {"A": "a", "EMPTY": ""}) == expanded


@pytest.mark.parametrize(
    ("text", "words"),
    [  # As docker-compose config prints them.
        (r"""a\ b '\.' "\." '' # c""", ["a b", r"\.", ".", "", "#", "c"]),
        ("-ot up|down=CPU -c 1", ["-ot", "up"]),
        ("a \\\nb", ["a", "\nb"]),
    ],
)
def test_composes_words(text, words):
    assert split_command(text) == words


def test_composes_env_files(tmp_path):
    text = "# c\nexport A=1 # c\nB='$A #'\nC=\"${A}\\n\"\nD: a#b\nOUTER\nE=$OUTER$A\n"
    (tmp_path / ".env").write_text(text)
    defined = read_env_file(opened(), str(tmp_path / ".env"), {"OUTER": "o"})
    assert defined == {"A": "1", "B": "$A #", "C": "1\n", "D": "a#b", "OUTER": "o", "E": "o1"}


def test_a_service_is_merged_from_all_its_files(tmp_path, monkeypatch):
    (tmp_path / "base").mkdir()
    files = {
        ".env": "TAG=b9222\nSIZE=1",
        "vars.env": "A=file\nB=file",
        "base/common.yaml": "services: {b: {image: 'o/llama.cpp:server-${TAG}', volumes: ['.:/a', 'x:/b']}}",
        "compose.override.yaml": "services: {s: {command: [-c, '${SIZE}'], configs: !reset []}}",
        "compose.yaml": """
            services:
              s:
                extends: {file: base/common.yaml, service: b}
                command: --replaced
                env_file: [vars.env, {path: absent.env, required: false}]
                environment: {B: own, SIZE: null, UNSET: null}
                volumes: [{type: bind, source: ./m, target: /a/m}]
                configs: [c]
                secrets: [key]
            volumes: {x: {driver_opts: {o: bind, device: /srv}}}
            secrets: {key: {file: key.txt}}
            """,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("SIZE", "2")
    (entry,) = compose.entries(opened(tmp_path / "compose.yaml"))
    command = entry.make_command()
    assert (command.words, command.image.runtime) == (("/app/llama-server", "-c", "2"), "b9222")
    assert command.environment == {"A": "file", "B": "own", "SIZE": "2"}
    paths = ["/a/f", "../a/m/f", "/b/f", "/run/secrets/key"]
    expected = [tmp_path / "base/f", tmp_path / "m/f", Path("/srv/f").absolute(), tmp_path / "key.txt"]
    assert [Path(local_path(command.files, path)) for path in paths] == expected


@pytest.mark.parametrize("path", ["/models2/a.gguf", "/models/../etc/a.gguf", "/models/named/a.gguf"])
def test_a_path_that_no_folder_here_backs(path):
    files = FileView(mounts=(Mount("/srv", "/models"), Mount(None, "/models/named")))
    with pytest.raises(InputError) as raised:
        local_path(files, path)
    assert raised.value.code == "not-mounted"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        # The first two are the examples of systemd.service(5).
        (
            "Environment=\"ONE=one\" 'TWO=two two'\nExecStart=p $ONE $TWO ${TWO}",
            ["one", "two", "two", "two two"],
        ),
        (
            "Environment=ONE='one' \"TWO='two two' too\" THREE=\nExecStart=p $ONE $TWO $THREE ${THREE}",
            ["one", "two two", "too", ""],
        ),
        ("ExecStart=p a \\\n# comment\n; too\n  b", ["a", "b"]),
        (r"ExecStart=-p 'a b' \x41\s \; $$A 5%% >x blk\.1", ["a b", "A ", ";", "$A", "5%", ">x", r"blk\.1"]),
        ("Environment=A=1\nExecStart=:@p name $A", ["$A"]),
        ("ExecStart=old\nExecStart=\nExecStart = p %i %p", ["big", "llama"]),
        ("EnvironmentFile=%Y/env\nEnvironment=A=0\nEnvironmentFile=-/absent\nExecStart=p $A", ["-c", "1"]),
        ("EnvironmentFile=-%Y/e*\nEnvironmentFile=relative\nExecStart=p $A %j", ["-c", "1", "llama"]),
        ("Environment=A=1 B=2 C=3 D=%z\nUnsetEnvironment=A B=2 C=0\nExecStart=p $A $B $C $D", ["3"]),
        ("ExecStart=p a \\ \n  b", ["a", "\\"]),
    ],
)
def test_systemd(tmp_path, lines, words):
    (tmp_path / "env").write_text('# A=2\nA="-c \\\n1"\n')
    (unit := tmp_path / "llama@big.service").write_text(f"[Unit]\nExecStart=no\n[Service]\n{lines}\n")
    (entry,) = systemd.entries(opened(unit))
    assert (entry.name, entry.make_command().words) == ("llama@big", ("p", *words))


@pytest.mark.parametrize("folder", ["a-b@c.service.d", "a-b@.service.d", "a-.service.d", "service.d"])
def test_a_drop_in_amends_its_unit(tmp_path, folder):
    (unit := tmp_path / "a-b@c.service").write_text("[Service]\nExecStart=old\n")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "override.conf").write_text("[Service]\nExecStart=\nExecStart=new\n")
    assert [entry.make_command().words for entry in systemd.entries(opened(unit))] == [("new",)]


@pytest.mark.parametrize(
    ("shared", "own", "router", "words"),
    [
        ("c = 1", "LLAMA_ARG_CTX_SIZE = 2 ; comment", "", "--ctx-size 2"),
        ("", "ctx-size = 1\nc = 2", "", "--ctx-size 1"),
        ("", "override-kv = a\nalias = 'b'#c", "--override-kv c", "--alias 'b'"),
        ("", "swa-full = no\nmlock = off", "", "--swa-full"),
        ("mmap = true", "no-mmap = true\njinja = 0", "", "--no-mmap --no-jinja"),
        ("", "no-mmap = false\nversion = 1\nstop-timeout = 5", "", "--mmap"),
        ("", "c = 1\n[open\nc = 2\n[b]", "", "--ctx-size 1"),
        ("", "c = 1\n[a]\nnp = 2", "", "--parallel 2"),
    ],
)
def test_presets(shared, own, router, words):
    sections = presets.parse(f"[*]\n{shared}\n[a]\n{own}\n").sections
    flags = FlagSet.of(Capabilities(TABLE.timeline, 9222))
    assert " ".join(presets.from_preset(flags, sections.values(), router.split())) == words


def read_modelfile(text, folder):
    (entry,) = modelfile.entries(holding(text, folder / "Modelfile"))
    return entry.make_command()


def test_a_modelfile(tmp_path):
    text = (
        'from mmproj-F16.gguf\n  # FROM no\nFROM "./a b.gguf"\nTEMPLATE """{{ "x" }}\nFROM no\n"""\n'
        'SYSTEM "one\ntwo"\nMESSAGE user Is # a comment?\nPARAMETER num_ctx 1\nparameter\tnum_ctx 2\n'
        'PARAMETER stop "<a>"\nPARAMETER num_gpu -1\nPARAMETER use_mmap false\nADAPTER lora.gguf'
    )
    call = read_modelfile(text, tmp_path)
    assert [model.path for model in call.models] == [str(tmp_path / "a b.gguf")]
    projector, adapter = str(tmp_path / "mmproj-F16.gguf"), str(tmp_path / "lora.gguf")
    assert call.launches == (("--ctx-size", "2", "--no-mmap", "--mmproj", projector, "--lora", adapter),)


@pytest.mark.parametrize(
    ("name", "ref"),
    [
        ("qwen3:8b", "ollama:qwen3:8b"),
        ("o/m", "ollama:o/m:latest"),
        ("hf.co/o/r:a.gguf", "ollama:hf.co/o/r:a.gguf"),
    ],
)
def test_from_is_a_name_where_there_is_no_file(tmp_path, name, ref):
    assert read_modelfile(f"FROM {name}", tmp_path).models[0].path == ref
