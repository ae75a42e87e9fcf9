"""Which cells a plan has, once its globs and exclusions meet real files."""

import csv
import io

import pytest

import ggufcheck

PROJECTOR = {"general.architecture": "clip", "general.type": "mmproj"}


@pytest.fixture
def plan(write, tmp_path):
    for name in ("models/big.gguf", "models/small.gguf", "models/old/tiny.gguf"):
        write(name)
    (tmp_path / "models/README.md").write_text("Not a model.")

    def save(text):
        (tmp_path / "plan.toml").write_text(text)
        return tmp_path / "plan.toml"

    return save


def cells(path):
    results = ggufcheck.sweep(path).results
    return [" ".join((result.model.files[0].removesuffix(".gguf"), *result.args)) for result in results]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("models/*.gguf", ["big", "small"]),
        ("models/*", ["big", "small"]),
        (r"models\s*.gguf", ["small"]),
        ("./**/*i*.gguf", ["big", "tiny"]),
    ],
)
def test_a_glob_starts_from_the_plans_folder(plan, pattern, expected):
    assert cells(plan(f"models = ['{pattern}']")) == expected


def test_a_file_whose_name_looks_like_a_glob_is_that_file(plan, write):
    write("models/[b]ig.gguf")
    assert cells(plan('models = ["models/[b]ig.gguf"]')) == ["[b]ig"]


def test_a_glob_lists_a_projector_without_checking_it(plan, write):
    write("models/eyes.gguf", metadata=PROJECTOR)
    report = ggufcheck.sweep(plan('models = ["models/*.gguf"]'))
    assert (len(report.results), [model.files[0] for model in report.companions]) == (2, ["eyes.gguf"])


def test_a_glob_leaves_a_model_to_its_own_table(plan, run):
    path = plan('models = ["models/*.gguf", { model = "./models/big.gguf", flags = { ngl = 1 } }]')
    assert cells(path) == ["small", "big -ngl 1"]
    rows = csv.DictReader(io.StringIO(run("sweep", path, "--format", "csv").stdout))
    assert [row["ngl"] for row in rows] == ["", "1"]


def test_an_exclusion_leaves_out_the_cells_that_match_all_of_it(plan):
    path = plan("""
        models = ["models/*.gguf"]
        runtimes = ["b8606", "b9222"]
        flags.c = [512, 1024]
        exclude = [{ model = "BIG*", ctx-size = "1024" }, { runtime = "b8606", c = [512] }]
    """)
    results = ggufcheck.sweep(path).results
    found = [(result.model.files[0], result.runtime_name, result.flags["c"]) for result in results]
    assert found == [
        ("big.gguf", "b9222", 512),
        ("small.gguf", "b8606", 1024),
        ("small.gguf", "b9222", 512),
        ("small.gguf", "b9222", 1024),
    ]


def test_the_table_has_a_gap_where_a_model_is_excluded_from_a_runtime(plan, run):
    text = 'models = "models/*"\nruntimes = [8606, 9222]\n[[exclude]]\nmodel = "big.gguf"\nruntime = 9222'
    assert "3 of 3 cells will load." in run("sweep", plan(text)).stdout


def test_an_excluded_file_is_not_read(plan, tmp_path):
    (tmp_path / "models/broken.gguf").write_text("<html>")
    assert cells(plan('models = "models/*"\nexclude = { model = "models/b*" }')) == ["small"]


def test_an_exclusion_that_matches_no_model_gets_a_warning(plan):
    report = ggufcheck.sweep(plan('models = "models/*"\n[[exclude]]\nmodel = "huge*"'))
    assert "Line 3, exclude[1].model: It matches none of the models read." in report.warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('models = [\n"models/*",\n"modles/*"]', "Line 3, models: No .gguf file matches 'modles/*'."),
        ('models = "models/*"\nexclude = { model = "*" }', "It has no cell to check."),
        (
            'models = "models/*"\nexclude = { runtime = "b1" }',
            "Line 2, exclude[1].runtime: The plan has no runtime 'b1'.",
        ),
    ],
)
def test_a_plan_that_would_check_less_than_it_says_is_refused(plan, text, message):
    with pytest.raises(ggufcheck.InputError) as raised:
        ggufcheck.sweep(plan(text), keep_going=True)
    assert raised.value.message == message
