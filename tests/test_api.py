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
        (None, {"flags": ["-c", "x"]}, "invalid-flags"),
    ],
)
def test_bad_input_raises_unless_it_is_to_keep_going(write, ref, options, code):
    with pytest.raises(ggufcheck.InputError) as raised:
        ggufcheck.check(ref or write(), **options)
    assert raised.value.code == code
    assert [error.code for error in ggufcheck.check(ref or write(), keep_going=True, **options).errors] == [
        code
    ]
