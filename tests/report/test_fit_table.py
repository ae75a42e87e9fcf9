"""Which of several quants fits: the table, the best one, and the same in JSON and HTML."""

import json
import re
import shlex

import pytest

HIDDEN = 2**18
FEW_TOKENS = ("-b", "16", "-ub", "16")


@pytest.fixture
def quants(write, tmp_path):
    """A folder of files with 0.2, 0.4 and 1.5 GiB, whose names are not in that order."""
    for quant in ("q4_0", "q8_0", "f32"):
        tensors = {
            "blk.{0..1}.ffn_{gate,up}.weight": {"shape": [256, HIDDEN], "type": quant},
            "blk.{0..1}.ffn_down.weight": {"shape": [HIDDEN, 256], "type": quant},
        }
        metadata = {"llama.feed_forward_length": HIDDEN, "llama.context_length": 2**20}
        write(f"models/{quant}.gguf", metadata=metadata, tensors=tensors)
    return tmp_path / "models"


def document(run, *args):
    return json.loads(run("check", "-r", "b9222", "--json", *args).stdout)


def fits_by_file(found):
    return {result["model"]["files"][0]: result["memory"]["fits"] for result in found["results"]}


def test_one_table_by_size_and_a_command_that_fits(quants, run):
    out = run(quants, "-r", "b9222", "--vram", "2G", "--", "-c", "8192", *FEW_TOKENS).stdout
    rows = re.findall(r"(?m)^(\S) +(\w+)\.gguf .* (all on GPU|partly) +(\d)/3", out)
    assert rows == [
        ("✓", "q4_0", "all on GPU", "3"),
        ("✓", "q8_0", "all on GPU", "3"),
        ("!", "f32", "partly", "2"),
    ]
    assert "out-of-memory" not in out
    assert "best that fits: q8_0.gguf" in out
    command = shlex.split(re.search(r"start it with: (.*)", out)[1])
    assert command == ["llama-server", "-m", str(quants / "q8_0.gguf"), "-c", "8192", *FEW_TOKENS]


def test_the_best_is_named_without_a_context_too(quants, run):
    found = document(run, quants, "--vram", "2G", "--", *FEW_TOKENS)
    assert found["best"] == str(quants / "q8_0.gguf")
    assert "--ctx-size" in run(quants, "-r", "b9222", "--vram", "2G", "--", *FEW_TOKENS).stdout


@pytest.mark.parametrize(
    ("options", "flags", "fits", "best"),
    [
        ("", "", [None, None, None], None),
        ("--vram 1G", "-ngl 99", ["no", "gpu", "gpu"], "q8_0.gguf"),
        ("--vram 100M", "-ngl 99", ["no", "no", "no"], None),
        ("--vram 1G", "-ngl 2", ["partly", "partly", "partly"], "q4_0.gguf"),
        ("--ram 1G", "", ["no", "cpu", "cpu"], "q8_0.gguf"),
    ],
)
def test_fits_and_best_in_json(quants, run, options, flags, fits, best):
    found = document(run, quants, *options.split(), "--", "-c", "256", *FEW_TOKENS, *flags.split())
    assert fits_by_file(found) == dict(zip(("f32.gguf", "q4_0.gguf", "q8_0.gguf"), fits, strict=True))
    assert found["best"] == (best and str(quants / best))


@pytest.mark.parametrize("flags", [(), ("-ngl", "99")])
def test_the_largest_context_fits_and_a_larger_one_does_not(quants, judge, flags):
    def with_context(context):
        return judge(quants / "q8_0.gguf", "b9222", "-c", str(context), *FEW_TOKENS, *flags, vram="1500M")

    largest = with_context(256).memory.max_context
    assert with_context(largest).memory.fits == "gpu"
    assert with_context(largest).fits
    assert not with_context(largest + 256).fits


def test_no_tick_stands_above_a_shortage(quants, run):
    out = run(quants / "f32.gguf", "-r", "b9222", "--vram", "2G", "--", *FEW_TOKENS).stdout
    assert re.match(r"! f32\.gguf .* but not all on the GPU", out)
    assert "out-of-memory" not in out
    assert "Partly; layers on the GPU: 2/3" in out


def test_html_has_the_same_table(quants, run):
    page = run(
        quants, "-r", "b9222", "--vram", "2G", "--format", "html", "--", "-c", "256", *FEW_TOKENS
    ).stdout
    assert re.findall(r'<tr( class="best")?><th>(\w+)\.gguf</th>', page) == [
        ("", "q4_0"),
        (' class="best"', "q8_0"),
        ("", "f32"),
    ]
    assert f"llama-server -m {quants / 'q8_0.gguf'}" in page
