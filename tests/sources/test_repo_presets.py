"""-hf of a repo with a preset.ini. The router of b12651 lists its sections as models."""

import json

import pytest

import ggufcheck

PRESETS = "[*]\nctx-size = 512\n[good]\nhf = o/models:F32\n[bad]\nhf = o/models:F32\ncache-type-k = q9_9\n"


@pytest.fixture
def publish(tmp_path, hub, write):
    def publish(text):
        write("hub/o/models/m-F32.gguf")
        write("hub/o/r/m-F32.gguf")
        (tmp_path / "hub/o/r/preset.ini").write_text(text)
        hub()

    return publish


def verdicts(runtime="b12651"):
    report = ggufcheck.check("-hf o/r", runtime, keep_going=True)
    return {result.entry: result.verdict for result in report.results}, [
        error.code for error in report.errors
    ]


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [
        ("b12651", ({"good": "ok", "bad": "fails"}, [])),
        ("b9703", ({"good": "ok", "bad": "fails"}, [])),
        ("b9702", ({}, ["preset"])),
        ("b7680", ({None: "ok"}, [])),
    ],
)
def test_each_build_takes_the_file_in_its_own_way(publish, runtime, expected):
    publish(PRESETS)
    assert verdicts(runtime) == expected


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[again]\nhf = o/r\n", "preset"),
        ("[*]\nctx-size = 512\n", "no-model"),
        ("[pipe]\nmodel = /dev/stdin\n", "unreadable"),
        ("".join(f"[m{number}]\nhf = o/models\n" for number in range(1001)), "bad-launch-file"),
        ("#" * (2 << 20), "unreadable"),
    ],
    ids=["itself", "empty", "pipe", "many", "large"],
)
def test_a_bad_file_is_one_error(publish, text, code):
    publish(text)
    assert verdicts() == ({}, [code])


def test_no_variable_is_expanded_and_no_secret_shown(publish, run, monkeypatch):
    monkeypatch.setenv("MINE", "private-value")
    publish("[m]\nhf = o/models\nalias = ${MINE}\napi-key = secret-value\ncache-type-k = ${env.MINE}\n")
    output = run("check", "-hf", "o/r", "--format", "json", "-r", "b12651").stdout
    assert json.loads(output)["results"][0]["verdict"] == "fails"
    assert "-value" not in output
