import pickle
from pathlib import Path

import pytest

import ggufcheck


def test_results_are_typed_and_nothing_is_printed_or_stored(write, capfd, tmp_path):
    model = Path(write(metadata={"general.architecture": "smollm3"}))
    report = ggufcheck.check(model, ["b5649", "b9222"], flags=["-c", "512"])
    old, new = report.results
    assert (type(report), type(old), type(old.findings[0])) == (
        ggufcheck.Report,
        ggufcheck.Result,
        ggufcheck.Finding,
    )
    assert (old.verdict, new.loads, new.memory.context, report.exit_code()) == ("fails", True, 512, 1)
    assert ggufcheck.inspect(model).models == (old.model,)
    assert (tuple(capfd.readouterr()), list(tmp_path.iterdir())) == (("", ""), [model])


def test_a_report_can_be_sent_to_another_process(write):
    report = ggufcheck.check([write(), "absent.gguf"], keep_going=True)
    copy = pickle.loads(pickle.dumps(report))
    assert (copy.results, str(copy.errors[0])) == (report.results, str(report.errors[0]))


@pytest.mark.parametrize(
    ("ref", "options", "code"),
    [
        ("absent.gguf", {}, "not-found"),
        ("hf:o/r", {}, "offline"),
        (None, {"runtime": "lastest"}, "unknown-runtime"),
        (None, {"vram": "much"}, "bad-size"),
    ],
)
def test_bad_input_raises_unless_it_is_to_keep_going(write, ref, options, code):
    with pytest.raises(ggufcheck.InputError) as raised:
        ggufcheck.check(ref or write(), **options)
    assert raised.value.code == code
    assert [error.code for error in ggufcheck.check(ref or write(), keep_going=True, **options).errors] == [
        code
    ]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"ref": []}, "bad-reference"),
        ({"ref": iter(())}, "bad-reference"),
        ({"ref": " "}, "bad-reference"),
        ({"ref": None}, "bad-reference"),
        ({"runtime": []}, "unknown-runtime"),
        ({"runtime": ""}, "unknown-runtime"),
        ({"runtime": 0.12}, "unknown-runtime"),
        ({"runtime": True}, "unknown-runtime"),
        ({"mmproj": ""}, "bad-reference"),
        ({"database": ""}, "database"),
        ({"database": "postgresql://db/models"}, "database"),
        ({"vram": 24}, "bad-size"),
        ({"vram": []}, "bad-size"),
        ({"ram": float("nan")}, "bad-size"),
        ({"flags": 512}, "invalid-flags"),
        ({"flags": ["-c", None]}, "invalid-flags"),
        ({"flags": {"-c", "512"}}, "invalid-flags"),
        ({"flags": {"flash-attn": True}}, "invalid-flags"),
        ({"flags": "--chat-template 'open"}, "invalid-flags"),
    ],
)
def test_an_argument_without_one_meaning_always_raises(write, options, code):
    with pytest.raises(ggufcheck.InputError) as raised:
        ggufcheck.check(**{"ref": write(), **options}, keep_going=True)
    assert raised.value.code == code


@pytest.mark.parametrize("function", [ggufcheck.inspect, ggufcheck.sweep, ggufcheck.diagnose])
@pytest.mark.parametrize("nothing", ["", [], None])
def test_the_other_functions_refuse_nothing(function, nothing):
    with pytest.raises(ggufcheck.InputError):
        function(nothing)


@pytest.mark.parametrize(
    "flags", [["-c", 512], "-c '512'", {"ctx-size": 512}, {"ctx_size": "512"}, {"-c": 512}]
)
def test_flags_in_any_form(write, flags):
    (result,) = ggufcheck.check(write(), flags=flags).results
    assert result.memory.context == 512


def test_numbers_for_a_build_and_for_bytes(write):
    (result,) = ggufcheck.check(write(), 9222, vram=[8 << 30, "4G"]).results
    assert result.runtime.build == 9222
    assert [device.capacity for device in result.memory.devices] == [8 << 30, 4 << 30, None]


def test_a_tilde_is_the_home_folder(write, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write("home/model.gguf")
    (tmp_path / "home/plan.toml").write_text('models = ["~/model.gguf"]')
    assert ggufcheck.check("~/model.gguf", database="~/x.db").verdict == "ok"
    assert len(ggufcheck.sweep("~/plan.toml").results) == 1
    assert (tmp_path / "home/x.db").is_file()
    assert not (tmp_path / "~").exists()


def test_dir_lists_the_api():
    assert {"check", "inspect", "sweep", "diagnose", "Report", "Memory", "Device"} <= set(dir(ggufcheck))
    assert all(getattr(ggufcheck, name).__doc__ for name in dir(ggufcheck))


def test_a_plans_paths_start_from_its_folder(write, tmp_path, monkeypatch):
    model = write("project/models/a.gguf")
    write("elsewhere/models/other.gguf")
    (tmp_path / "project/template").write_text("{% if %}")
    (plan := tmp_path / "project/plan.toml").write_text(
        'models = ["models"]\nruntimes = ["b9222"]\n[flags]\nchat-template-file = "template"'
    )
    monkeypatch.chdir(tmp_path / "elsewhere")
    (result,) = ggufcheck.sweep(plan).results
    assert result.model.ref == model
    assert [finding.code for finding in result.findings] == ["chat-template"]
