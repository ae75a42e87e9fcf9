"""`models` and `query`."""

import csv
import io
import json
import shutil
import subprocess

import pytest

import ggufcheck
from support.outside import dump, rows


@pytest.fixture
def found(write, run, db, recipes, tmp_path):
    write("m/plain.gguf", metadata={"general.file_type": 7, "general.name": "100% Tiny"})
    write("m/new.gguf", metadata={"general.architecture": "smollm3"})
    write("m/mtp.gguf", **recipes["qwen35-mtp"])
    write("m/old.gguf", **recipes["llama-moe-split-experts"])
    write("m/mmproj.gguf", **recipes["arch-clip"])
    run("scan", tmp_path / "m")
    shutil.rmtree(tmp_path / "m")

    def found(words):
        results = json.loads(run("models", "--json", *words.split()).stdout)["results"]
        return " ".join(result["model"]["file"].removesuffix(".gguf") for result in results)

    return found


def test_filters(found):
    expected = {
        "": "mtp new old plain",
        "--all": "mmproj mtp new old plain",
        "--architecture SmolLM3 --arch qwen35": "mtp new",
        "--quant q8_0": "plain",
        "--mtp": "mtp",
        "--no-mtp --max-size 6MiB": "new plain",
        "--min-size 1G": "",
        "0%": "plain",
        "--name NEW.": "new",
        "--loads-on b5649": "plain",
        "--loads-on b2082 --fails-on b9222": "old",
        "--fails-on b5649 --loads-on latest": "mtp new",
        "--loads-on b9222 --loads-on b8606": "new plain",
        "--loads-on ollama:0.6.8 --max-size 6MiB": "plain",
        "--fails-on b99999 --mtp": "",
        "--ram 200MiB --no-mtp -- -c 512": "new plain",
        "--ram 200MiB --no-mtp -- -c 500000": "",
    }
    assert {words: found(words) for words in expected} == expected


def test_a_search_names_bad_input(found, run):
    for words in (("--loads-on", "nonsense"), ("--max-size", "24")):
        done = run("models", *words)
        assert (done.exit_code, done.stderr.count("\n")) == (2, 1)


@pytest.mark.slow
def test_stored_spans_agree_with_verdicts(recipes, write, run, db):
    paths = [write(f"{name}.gguf", **recipe) for name, recipe in recipes.items()]
    run("scan", *paths)
    builds = (1000, 2082, 6441, 9222, 10600, 10809, 12000, 12651, 99999)
    spans = rows(db, "SELECT * FROM model_builds")
    for result in ggufcheck.check(paths, [f"b{build}" for build in builds]).results:
        build = result.runtime.build
        stored = [
            (outcome, code)
            for ref, outcome, first, without, code in spans
            if ref == result.model.ref and first <= build < (without or build + 1)
        ]
        if result.verdict == "fails":
            assert stored == [("fails", result.deciding_finding.code)], result
        else:
            assert stored == [("loads", None)] * result.loads, result


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM model",
        "WITH x AS (SELECT 1) UPDATE model SET name = 'x'",
        "SELECT 1; DROP TABLE model",
        "PRAGMA query_only = OFF",
        "PRAGMA user_version = 3",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "SELEC 1",
    ],
)
def test_a_query_changes_nothing(write, run, db, tmp_path, monkeypatch, sql):
    run(write())
    monkeypatch.chdir(tmp_path)
    before, done = db.read_bytes(), run("query", sql)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert (db.read_bytes(), (tmp_path / "other.db").exists()) == (before, False)


def test_a_query_makes_no_database(run, db):
    assert ("none yet" in run("query", "SELECT 1").stderr, db.exists()) == (True, False)


def test_header_text_stays_text_in_every_format(write, run, db):
    run("scan", write(metadata={"general.name": '=1+1\x1b[2J\r,"x"'}))
    sql = "SELECT name, -1 AS number, NULL AS name, x'00ff' AS raw FROM models"
    table, as_json, as_csv = (run("query", sql, "--format", name).stdout for name in ("text", "json", "csv"))
    assert json.loads(as_json) == [{"name": '=1+1\x1b[2J\r,"x"', "number": -1, "name_2": None, "raw": "00ff"}]
    assert list(csv.reader(io.StringIO(as_csv)))[1] == [r'''\'=1+1\x1b[2J\r,"x"'''[1:], "-1", "", "00ff"]
    assert r"=1+1\x1b[2J\r" in table


def test_a_query_sees_every_runtime_without_storing_it(write, run, db):
    run(write())
    before, done = db.read_bytes(), run("query", "SELECT DISTINCT runtime FROM runtime_support")
    assert ("koboldcpp" in done.stdout, db.read_bytes()) == (True, before)


def test_the_view_of_what_runtimes_support(write, run, db):
    run("scan", write())
    sql = "SELECT * FROM runtime_support WHERE kind = 'architecture' AND name = 'smollm3'"
    support = {row[0]: row[3:] for row in rows(db, sql)}
    assert support["llama.cpp"] == (5847, None, None, None)
    assert support["ollama"][2].startswith("0.")


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_views_work_in_the_plain_shell(write, run, db):
    run(write(metadata={"general.architecture": "acme"}))
    views = dump(db)
    script = "".join(f"SELECT count(*) FROM (SELECT * FROM {view});" for view in views)
    done = subprocess.run(["sqlite3", "-readonly", db, script], capture_output=True, check=True)
    assert [*map(int, done.stdout.split())] == [*map(len, views.values())]
