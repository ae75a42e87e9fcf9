"""The logs here are put together from the lines that runtimes print."""

import json
import re

import pytest
from click.testing import CliRunner

import ggufcheck
from ggufcheck.commands import cli
from support import CASES
from support.logs import GAVE_UP, LOADED, NO_ROOM, UNKNOWN, opening
from support.results import codes, only

DEEPER = {
    "unknown-architecture": {"not-a-model"},
    "missing-tensor": {"mtp-unsupported"},
    "tensor-shape": {"invalid-container"},
}


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(log, encoding="utf-8", **options):
        (path := tmp_path / "run.log").write_bytes(log.encode(encoding))
        (result,) = ggufcheck.diagnose(path, **options).results
        return result

    return diagnose


def test_the_lines_of_real_builds(diagnose):
    lines = {
        (seen["printed"], seen["code"])
        for case in json.loads((CASES / "loads.json").read_text("utf-8"))
        for seen in case["results"].values()
        if seen["code"] not in (None, "other")
    }
    assert len(lines) > 40
    for line, code in lines:
        assert diagnose(line).findings[0].code in {code, *DEEPER.get(code, ())}, line


def each_line(prefix):
    return lambda log: re.sub(r"(?m)^(?=.)", prefix, log)


@pytest.mark.parametrize(
    ("paste", "encoding"),
    [
        (str, "utf-8"),
        (each_line("llama-1  | 0.00.123.456 I "), "utf-8"),
        (each_line("Dec 25 10:00:00 box llama-server[812]: "), "utf-8"),
        (lambda log: log.replace("\n", "\x1b[0m\r\n\x1b[31m"), "utf-16"),
        (lambda log: log.replace("\n", " "), "utf-8"),
        (lambda log: log * 8, "utf-8-sig"),
        (
            lambda log: "\n".join(
                json.dumps({"log": f"{line}\n", "stream": "stderr"}, separators=",:")
                for line in log.splitlines()
            ),
            "utf-8",
        ),
    ],
)
def test_however_it_was_pasted(diagnose, paste, encoding):
    result = diagnose(paste(UNKNOWN), encoding)
    finding = only(result, "unknown-architecture")
    assert (result.runtime.build, result.model.block_count, result.loads_on) == (5649, 80, ((5847, None),))
    assert (finding.prints[:17], finding.fix[:15]) == ("llama_model_load:", "Update to b5847")


def test_with_its_start_cut_off(diagnose):
    result = diagnose(UNKNOWN[-180:])
    assert (codes(result), result.runtime.build) == ({"unknown-architecture": "fails"}, None)


def test_an_mtp_block_behind_a_missing_tensor(diagnose):
    log = (
        opening("qwen35", nextn_predict_layers=1)
        + "error loading model: missing tensor 'blk.79.ssm_conv1d.weight'"
    )
    assert "b9180" in only(diagnose(log, runtime="b9000"), "mtp-unsupported").fix


@pytest.mark.parametrize(
    ("tensor", "code"), [("ssm_conv1d", "mtp-unsupported"), ("attn_norm", "mtp-tensors-missing")]
)
def test_an_mtp_block_on_an_unknown_build(diagnose, tensor, code):
    _build_line, keys = opening("qwen35", nextn_predict_layers=1).split("\n", 1)
    log = f"{keys}error loading model: missing tensor 'blk.79.{tensor}.weight'"
    assert codes(diagnose(log)) == {code: "fails"}


def test_out_of_memory_with_the_advice_on_slots(diagnose):
    log = (
        opening()
        + "llama_context: n_seq_max     = 4\nllama_context: n_rs_seq      = 3\n"
        + "llama_memory_recurrent:      CUDA1 RS buffer size =  2048.00 MiB\n"
        + f"{NO_ROOM}graph_reserve: failed to allocate compute buffers\n{GAVE_UP}"
    )
    finding = only(diagnose(log), "out-of-memory")
    assert (finding.effect, finding.subjects) == ("fails", ("GPU1",))
    assert "`--parallel 1` frees 1.5 GiB" in finding.fix


def test_an_allocation_that_was_recovered_from_is_no_failure(diagnose):
    retried = "sched_reserve: compute buffer allocation failed, retrying without pipeline parallelism\n"
    assert codes(diagnose(opening() + NO_ROOM + retried + LOADED)) == {"recovered-error": "note"}


def test_a_silent_end_is_an_inference_and_not_the_warning_before_it(diagnose):
    log = (
        opening()
        + "llm_load_vocab: mismatch in special tokens definition ( 421/152064 vs 214/152064 ).\n"
        + "llama_new_context_with_model: n_ctx      = 16384\n"
    )
    result = diagnose(log, ram="64G")
    assert codes(result) == {"out-of-memory": "fails", "special-token-mismatch": "note"}
    assert ("by inference" in result.findings[0].message, "--ctx-size" in result.findings[0].fix) == (
        True,
        True,
    )
    assert result.memory.part("kv") == 40 << 30
    assert [diagnose(log, **given).verdict for given in ({}, {"ram": "256G"})] == ["unknown"] * 2
    assert only(diagnose(log + "Killed\n"), "out-of-memory").effect == "fails"


@pytest.mark.parametrize(
    "log",
    [
        "init: sequence 0 positions are decreasing (not allowed)\nsrv decode: "
        "failed to process speculative batch",
        "init: the tokens of sequence 0 in the input batch have inconsistent sequence positions:\n"
        "Failed to predict at token position 9! Check your context buffer sizes!",
    ],
)
def test_known_faults_come_with_their_way_out(diagnose, log):
    assert "--" in only(diagnose(log), "known-issue").fix


def test_a_port_in_use(diagnose):
    log = "main: couldn't bind HTTP server socket, hostname: 127.0.0.1, port: 8080"
    assert "--port" in only(diagnose(log), "invalid-flags").message


@pytest.mark.parametrize(
    ("log", "status", "said"),
    [
        (UNKNOWN, 1, "m.gguf failed"),
        (opening() + LOADED, 0, "m.gguf loaded on llama.cpp b9894"),
        (opening() + LOADED + "Segmentation fault\n", 1, "crashed"),
        (opening() + LOADED + "srv  rotate: failed to rotate\n", 3, "Cause not found: the model loaded"),
        ("Dear diary", 3, "Cause not found"),
        ("", 2, "2>&1"),
    ],
    ids=range(6),
)
def test_from_stdin(log, status, said):
    done = CliRunner().invoke(cli, ["diagnose", "-"], input=log)
    assert (done.exit_code, said in done.output) == (status, True)
