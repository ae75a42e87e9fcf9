"""The text of a check: what there is to act on, the worst first, and each thing once."""

import json

import pytest

UNKNOWN_NAMES = {"general.architecture": "smollm3", "tokenizer.ggml.pre": "kimi-k2"}


@pytest.fixture
def noisy(write):
    """A healthy model for which b8606 prints a warning, and with which it has a minor bug."""
    tokens = [{"id": 400, "text": "</s>", "type": "normal"}]
    return write(metadata={"tokenizer.ggml.pre": "qwen2"}, vocab={"tokens": tokens})


def labels(text):
    return [line.split(":")[0].strip() for line in text.splitlines()[1:] if not line.startswith("    ")]


def test_a_healthy_answer_is_short(write, run):
    assert labels(run(write(), "-r", "b9222").stdout) == ["loads on", "serves", "memory"]


@pytest.mark.parametrize(
    "runtimes", [["b8606"], ["b8606", "b8646"], ["b8000", "b8224", "b8300", "b8500", "b8606"]]
)
def test_harmless_lines_and_minor_bugs_are_counted_once(noisy, run, runtimes):
    text = run(noisy, *(f"--runtime={name}" for name in runtimes)).stdout
    assert text.count("Not shown: 1 harmless log line and 1 minor known bug;") == 1
    assert not any(words in text for words in ("control-token-type", "known-issue", "Not checked"))


@pytest.mark.parametrize("more", [[], ["-r", "all"]])
def test_verbose_has_all_that_json_has(noisy, run, more):
    document = json.loads(run(noisy, "-r", "b8606", *more, "--json").stdout)
    text = " ".join(run(noisy, "-r", "b8606", *more, "--verbose").stdout.split())
    assert {"control-token-type", "known-issue"} <= {
        item["code"] for item in document["results"][0]["findings"]
    }
    for result in document["results"]:
        assert all(finding["code"] in text for finding in result["findings"])
        assert result["verdict"] == "fails" or all(reason in text for reason in result["unchecked"])
    assert "Not shown" not in text


def test_a_caveat_to_act_on_is_printed_also_from_the_database(write, run):
    model = write()
    for _ in range(2):
        text = run(model, "-r", "b9222", "--", "-ngl", "99", "-fa", "on", "-ctk", "q8_0").stdout
        assert "Not checked: Your kind of GPU" in text
        assert "The weights themselves" not in text


@pytest.mark.parametrize("more", [[], ["-r", "all"]])
def test_the_worst_finding_comes_first(write, run, more):
    model = write(metadata={"general.architecture": "smollm3"})
    text = run(model, "-r", "b5649", *more, "--", "-c", "2k").stdout
    assert text.index("This build has no loader") < text.index("is read as 2")


@pytest.mark.parametrize("more", [[], ["-r", "b5700"], ["-r", "all"]])
def test_a_cause_and_a_shared_fix_stand_once(write, run, more):
    text = run(write(metadata=UNKNOWN_NAMES), "-r", "b5649", *more).stdout
    assert text.count("has no loader for 'smollm3'") == text.count("has no pre-tokenizer 'kimi-k2'") == 1
    assert text.count("Update to b") == 1


def test_weights_that_flags_may_keep_in_ram_are_not_too_large_for_the_gpu(write, run):
    flags = ["--", "-ngl", "99", "-sm", "tensor", "-ot", "ffn=CPU"]
    done = run(write(), "-r", "b9222", "--vram", "2x2MiB", "--json", *flags)
    (result,) = json.loads(done.stdout)["results"]
    codes = {finding["code"] for finding in result["findings"]}
    assert ("memory-unknown" in codes, "out-of-memory" in codes) == (True, False)
