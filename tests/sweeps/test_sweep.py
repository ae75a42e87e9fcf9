import json

import pytest

import ggufcheck
from ggufcheck.sweeps.plan import MAX_CELLS
from support.outside import rows, stats
from support.samples import PLAN


@pytest.fixture
def plan(write, tmp_path):
    write("models/old.gguf"), write("models/new.gguf", metadata={"general.architecture": "smollm3"})

    def plan(text=PLAN, encoding="utf-8"):
        (path := tmp_path / "plan.toml").write_bytes(text.encode(encoding))
        return path

    return plan


def test_a_model_whose_path_is_masked_stays_one_model(write, plan, run):
    write("api_key=hunter22/m.gguf")
    path = plan('models = ["api_key=hunter22/m.gguf"]\nruntimes = ["b9222"]\nflags.ctx-size = [512, 1024]')
    printed = run("sweep", path, "--json").stdout
    assert [result["model"]["files"] for result in json.loads(printed)["results"]] == [["m.gguf"]] * 2
    assert "hunter22" not in printed
    first, second = ggufcheck.sweep(path).results
    assert first.model is second.model


def test_eight_cells_one_finding_one_read(hub, real_header, plan, run, tmp_path):
    (repo := tmp_path / "hub/o/r").mkdir(parents=True)
    (repo / "x-IQ4_NL.gguf").hardlink_to(real_header("xing4-29b"))
    url = hub()
    done = run(
        "sweep",
        plan(
            'models = ["hf:o/r:IQ4_NL"]\nruntimes = ["0.3.0-dev (build 50, commit fc6545d)"]\n'
            "[flags]\nparallel = [1, 2, 4, 8]\nctx-size = [8192, 32768]"
        ),
    )
    assert (done.exit_code, done.stdout.count("unknown-architecture"), "all 8 cells" in done.stdout) == (
        1,
        1,
        True,
    )
    assert stats(url)["bytes"] < 4 << 20


def test_each_cell_is_what_a_check_gives(plan):
    results = ggufcheck.sweep(plan()).results
    assert (len(results), results[1].flags) == (16, {"parallel": 1, "ctx-size": 1000000, "threads": 3})
    for cell in results:
        (alone,) = ggufcheck.check(cell.model.ref, cell.runtime_name, flags=cell.args, ram="256MiB").results
        assert cell._replace(args=(), flags={}) == alone._replace(args=(), flags={}, start=None)


def test_cells_that_fail_for_one_reason_are_one_cause(plan, run, db):
    document = json.loads(run("sweep", plan(), "--json").stdout)
    assert [(cause["code"], cause["results"]) for cause in document["causes"]] == [
        ("out-of-memory", [1, 3, 5, 7]),
        ("unknown-architecture", [8, 9, 10, 11]),
        ("out-of-memory", [13, 15]),
    ]
    assert "ctx-size = 1000000" in document["causes"][0]["affects"]
    assert rows(db, "SELECT count(*) FROM checks") == [(16,)]


def test_runnable_cells_are_json_lines(plan, run, tmp_path):
    done = run("sweep", plan(), "--runnable")
    cells = [json.loads(line) for line in done.stdout.splitlines()]
    assert (len(cells), "6 of 16 cells will load" in done.stderr) == (6, True)
    assert cells[0] == {
        "model": (model := str(tmp_path / "models/old.gguf")),
        "runtime": "b5649",
        "verdict": "ok",
        "flags": {"parallel": 1, "ctx-size": 1024, "threads": 3},
        "args": ["--parallel", "1", "--ctx-size", "1024", "--threads", "3"],
        "model_args": ["-m", model],
    }


def test_switches_are_spelt_for_each_build(plan):
    text = 'models = "models/old.gguf"\nruntimes = [5649, 9222]\n'
    text += "[flags]\nflash_attn = [true, false]\nmmap = false"
    assert [" ".join(cell.args) for cell in ggufcheck.sweep(plan(text)).results] == [
        "--flash-attn --no-mmap",
        "--no-mmap",
        "--flash-attn on --no-mmap",
        "--flash-attn off --no-mmap",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_plan_saved_by_windows_tools(plan, encoding):
    clean = ggufcheck.sweep(plan())
    saved = "# café\r\n" + PLAN.replace("\n", "\r\n").replace("models/", "models\\\\")
    assert ggufcheck.sweep(plan(saved, encoding)).results == clean.results


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        (
            "ctx-size",
            "ctx-sise",
            "Line 8, flags.ctx-sise: No build has the flag 'ctx-sise'. Did you mean ctx-size?",
        ),
        ("1024,", '"big",', "Line 8, flags.ctx-size: --ctx-size 'big' is malformed."),
        ("[1, 2]", "[]", "Line 7, flags.parallel"),
        ("[1, 2]", "[1 2]", "line 7"),
        ("threads = 3", "threads = inf", "Line 9, flags.threads"),
        ("256MiB", "lots", "Line 5, machine.ram"),
        ("runtimes", "runtime", "Line 3, runtime: There is no such setting. Did you mean runtimes?"),
        ("b9222", "lastest", "Line 3, runtimes"),
        ("models/old", r"models\old", "'single quotes'"),
        ('"256MiB"', "“256MiB”", "curly quotes"),
        ("threads", "hf-token", "Line 9, flags.hf-token: A secret"),
        ("threads = 3", f"threads = {[*range(MAX_CELLS // 15)]}", "over the limit"),
    ],
    ids=lambda text: text[:12],
)
@pytest.mark.slow
def test_a_mistake_is_named_with_its_place(plan, run, right, wrong, said):
    done = run("sweep", plan(PLAN.replace(right, wrong)))
    assert (done.exit_code, done.stderr.count("\n"), done.stdout) == (2, 1, "")
    assert said in done.stderr


def test_a_missing_model_does_not_stop_the_others(plan, run):
    done = run("sweep", path := plan(PLAN.replace("new.gguf", "absent.gguf")), "--runnable")
    assert (done.exit_code, len(done.stdout.splitlines())) == (2, 4)
    with pytest.raises(ggufcheck.InputError, match=r"absent\.gguf"):
        ggufcheck.sweep(path)


def test_every_model_is_told_how_to_fit(plan):
    text = PLAN.replace("[1024, 1000000]", str([*range(1_000_000, 1_000_040)])).replace('"b5649", ', "")
    results = ggufcheck.sweep(plan(text)).results
    assert all(result.findings[0].flags for result in results[::80])
