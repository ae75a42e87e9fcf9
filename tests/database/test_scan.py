import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from sqlite3 import OperationalError

import pytest
from click.testing import CliRunner

from ggufcheck.commands import cli
from support import make_inputs, ollama_store
from support.outside import GGUFCHECK, rows, stats

NEW = {"general.architecture": "smollm3"}


@pytest.fixture
def scan(run, db):
    def scan(*args):
        done = json.loads(run("scan", *args, "--json").stdout)
        return done["read"], done["unchanged"], [error["code"] for error in done["errors"]]

    return scan


def files(db):
    return [file for (file,) in rows(db, "SELECT file FROM models ORDER BY 1")]


def test_a_bad_file_is_recorded_and_nothing_is_read_twice(write, run, scan, db, tmp_path):
    write("m/a.gguf"), write("m/deep/b.gguf", metadata=NEW)
    (bad := tmp_path / "m/bad.gguf").write_text("<html>")
    assert scan(tmp_path / "m") == (2, 0, ["not-gguf"])
    assert rows(db, "SELECT ref, code FROM errors") == [(str(bad), "not-gguf")]
    again = run("scan", tmp_path / "m")
    assert (again.exit_code, "2 unchanged. 1 could not be read. Read 0 bytes." in again.stdout) == (2, True)
    write("m/bad.gguf")
    assert (scan(tmp_path / "m"), rows(db, "SELECT * FROM errors")) == ((1, 2, []), [])


def test_owners_and_searches(hub, write, scan, db):
    for repo in ("ann/cat-1", "ann/cat-2", "ann/dog", "bob/cat"):
        write(f"hub/{repo}/{repo.replace('/', '-')}.gguf")
    write("hub/ann/weights/model.safetensors")
    url = hub(page_size=2)
    assert (scan("--search", "cat", "--limit", "1"), files(db)) == ((1, 0, []), ["ann-cat-1.gguf"])
    assert scan("hf:ann", "--search", "cat") == (1, 1, [])
    assert scan("hf:ann", "hf:bob", "hf:nobody") == (2, 2, ["not-found"])
    stats(url, reset=True)
    assert (scan("hf:ann"), stats(url)["cdn_requests"]) == ((0, 3, []), 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_from_a_file_or_stdin(write, scan, db, tmp_path, encoding):
    listed = f'# mine\r\n{write("a.gguf")}\r\n\r\n"{write("b c.gguf")}" \r\n'.encode(encoding)
    (tmp_path / "list.txt").write_bytes(listed)
    assert scan(tmp_path / "list.txt") == (2, 0, [])
    assert "2 unchanged" in CliRunner().invoke(cli, ["scan", "-"], input=listed).stdout


def test_what_other_programs_have_downloaded(write, scan, db, tmp_path):
    repo = "HF_HOME/hub/models--o--r"
    (snapshot := tmp_path / repo / "snapshots/abc").mkdir(parents=True)
    os.link(write(f"{repo}/blobs/123"), snapshot / "hub.gguf")
    write(f"{repo}/blobs/456.incomplete")
    write("LLAMA_CACHE/llama.gguf"), write("LMSTUDIO_HOME/models/o/r/studio.gguf")
    ollama_store.add(tmp_path / "OLLAMA_MODELS", "tiny", model=write())
    assert scan("--local") == (4, 0, [])
    assert files(db) == ["hub.gguf", "llama.gguf", "studio.gguf", "tiny:latest"]
    assert scan("--local") == (0, 4, [])


def test_a_new_upload_is_noticed_and_the_earlier_one_kept(hub, write, run, db):
    write("hub/o/r/m.gguf", metadata={"tokenizer.ggml.pre": "acme"})
    hub()
    run("hf:o/r")
    write("hub/o/r/m.gguf", tensors={"blk.0.attn_q.weight": "q8_0"})
    (change,) = json.loads(run("scan", "hf:o/r", "--json").stdout)["replaced"]
    earlier, now = change["earlier"], change["ref"]
    assert rows(db, "SELECT ref, pre_tokenizer FROM models ORDER BY superseded_at") == [
        (now, "gpt-2"),
        (earlier, "acme"),
    ]
    assert rows(db, "SELECT ref, verdict FROM checks") == [(earlier, "fails")]
    assert [run(ref).exit_code for ref in (earlier, now)] == [1, 0]
    shown = run("inspect", earlier, now, "--diff").stdout
    assert "tokenizer.ggml.pre: acme -> gpt-2" in shown
    assert "blk.0.attn_q.weight: F32" in shown
    assert "1 model." in run("models").stdout


def test_a_local_file_that_is_only_touched_is_no_new_revision(write, run, db):
    run("scan", model := write())
    os.utime(model, (1, 1))
    assert "changed:" not in run("scan", model).stdout
    write(metadata=NEW)
    assert "changed:" in run("scan", model).stdout
    assert len(files(db)) == 2


def test_what_is_stored_can_be_judged_offline_on_any_runtime(hub, write, run, db, tmp_path):
    write("hub/o/r/m-Q4_0.gguf", metadata=NEW)
    make_inputs.Inputs(tmp_path / "hub/o/r").put_shards("big", make_inputs.shards())
    url, asked = hub(), ("hf:o/r", "-r", "b5649", "-r", "ollama", "--json")
    live = json.loads(run(*asked, "--db", tmp_path / "other.db").stdout)["results"]
    run("scan", "hf:o/r")
    stats(url, reset=True)
    assert json.loads(run(*asked, "--offline").stdout)["results"] == live
    assert [run(f"hf:o/r:{tag}", "--offline").exit_code for tag in ("Q4_0", "Q8_0")] == [0, 2]
    assert stats(url)["requests"] == 0


def test_a_file_that_is_gone_is_judged_only_offline(write, run, db):
    run("scan", model := write())
    Path(model).unlink()
    assert [run(model, *more).exit_code for more in ((), ("--offline",))] == [2, 0]


def test_vocabularies_and_templates_are_stored_once(write, run, db):
    def add(number):
        metadata = {"general.name": str(number), "tokenizer.chat_template": template}
        run("scan", write(f"{number}.gguf", vocab={"size": 20_000}, metadata=metadata))
        return db.stat().st_size

    template = f"{{# {os.urandom(30_000).hex()} #}}"
    first, *_, last = map(add, range(5))
    assert last - first < 4 * 8000
    assert rows(db, "SELECT DISTINCT value FROM metadata WHERE key LIKE '%template'") == [(template,)]


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
@pytest.mark.slow
def test_a_scan_resumes(hub, write, scan, db, tmp_path, name, status):
    for number in range(12):
        shutil.copy(write("hub/o/r/0.gguf", tensors={}), tmp_path / f"hub/o/r/m{number}.gguf")
    hub(latency_ms=100)
    with subprocess.Popen([*GGUFCHECK, "scan", "hf:o/r", "--jobs", "1"], stderr=subprocess.PIPE) as process:
        stored = []
        while not stored and process.poll() is None:
            time.sleep(0.05)
            with suppress(OperationalError):
                stored = files(db) if db.exists() else []
        process.send_signal(getattr(signal, name))
        assert (process.communicate()[1], process.returncode) == (b"", status)
    read, unchanged, errors = scan("hf:o/r")
    assert (read + unchanged, errors) == (13, [])
    assert len(stored) <= unchanged < 13


def listed(run):
    return [row["model"]["file"] for row in json.loads(run("models", "--json").stdout)["results"]]


@pytest.mark.parametrize(("ref", "folder"), [("m", "m"), ("hf:o/r", "hub/o/r")])
def test_a_rescan_retires_what_is_gone(hub, write, run, db, tmp_path, monkeypatch, ref, folder):
    monkeypatch.chdir(tmp_path)
    kept, renamed, deleted = (
        Path(write(f"{folder}/{name}.gguf", metadata={"general.name": name})) for name in "abc"
    )
    (tmp_path / folder / "README.md").write_text("models")
    hub()
    run(ref)
    renamed.rename(renamed.with_name("d.gguf"))
    deleted.unlink()
    assert len(json.loads(run("scan", ref, "--json").stdout)["retired"]) == 2
    assert listed(run) == ["a.gguf", "d.gguf"]
    assert len(json.loads(run(ref, "--offline", "--json").stdout)["results"]) == 2
    assert run(f"{ref}/c.gguf", "--offline").exit_code == 2
    assert ("c.gguf",) in rows(db, "SELECT file FROM checks JOIN models USING (ref)")

    write(f"{folder}/c.gguf", metadata={"general.name": "c"})
    run("scan", ref)
    assert listed(run) == ["a.gguf", "c.gguf", "d.gguf"]
    for file in kept.parent.glob("*.gguf"):
        file.unlink()
    run("scan", ref)
    assert listed(run) == []


def test_a_folder_that_is_not_mounted_retires_nothing(write, run, db, tmp_path):
    write("m/a.gguf"), write("m/disk/b.gguf")
    run("scan", tmp_path / "m")
    (tmp_path / "m/disk/b.gguf").unlink()  # which leaves an empty mount point
    run("scan", tmp_path / "m")
    shutil.rmtree(tmp_path / "m")
    assert run("scan", tmp_path / "m").exit_code == 2
    assert listed(run) == ["a.gguf", "b.gguf"]


def test_an_unreadable_subfolder_is_an_error_and_retires_nothing(write, run, scan, db, tmp_path, monkeypatch):
    write("m/a.gguf"), write("m/private/b.gguf")
    scan(tmp_path / "m")
    scandir = os.scandir

    def refuse_private(path):  # file permissions do not stop root
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr("os.scandir", refuse_private)
    assert scan(tmp_path / "m") == (0, 1, ["unreadable"])
    assert run(tmp_path / "m").exit_code == 2
    assert listed(run) == ["a.gguf", "b.gguf"]


def test_the_suggested_diff_command_is_quoted(hub, write, run, db):
    name = "my model (v2);id.gguf"
    write(f"hub/o/r/{name}")
    hub()
    run("hf:o/r")
    write(f"hub/o/r/{name}", metadata=NEW)
    (warning,) = json.loads(run("hf:o/r", "--json").stdout)["warnings"]
    _, command, _ = warning.split("`")
    _, *arguments = shlex.split(command)
    assert "smollm3" in run(*arguments).stdout
