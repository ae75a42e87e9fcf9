"""`diagnose` on the lines of real builds and of public reports. The reports' causes are model-labelled."""

import json
import re
import textwrap

import pytest
from click.testing import CliRunner

import ggufcheck
from ggufcheck.commands import cli
from support import CASES
from support.recipe import build
from support.results import codes, only

REPORTS = json.loads((CASES / "logs.json").read_text("utf-8"))
LOADED = "main: model loaded\nsrv  update_slots: all slots are idle\n"
OLLAMA = 'time=2026-01-01T12:00:00.000Z level=INFO source=server.go:399 msg="starting runner"\n'
NO_GPU_MEMORY = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 512.00 MiB on device 0: cudaMalloc failed: "
    "out of memory\n"
)
NO_CACHE = "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache\n"
NO_CONTEXT = "common_init_result: failed to create context with model 'm.gguf'\n"


@pytest.fixture
def results(tmp_path):
    def results(log, **options):
        path = tmp_path / "run.log"
        path.write_text(log, "utf-8")
        return ggufcheck.diagnose(path, **options).results

    return results


@pytest.fixture
def cause(results):
    def cause(log, **options):
        (result,) = results(log, **options)
        return result.deciding_finding

    return cause


def cut_at(width):
    return lambda log: re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", log)


def filled_to(width):
    return lambda log: "\n".join(textwrap.fill(line, width) for line in log.splitlines())


def as_docker_json(log):
    lines = [f"0.00.123.456 E {line}\n" for line in log.splitlines()]
    return "\n".join(json.dumps({"log": line, "stream": "stderr"}, separators=",:") for line in lines)


@pytest.mark.parametrize("paste", [str, cut_at(80), cut_at(120), filled_to(80), as_docker_json])
def test_public_reports(results, paste):
    for report in REPORTS:
        result = results(paste(report["log"]))[-1]
        finding = result.deciding_finding
        assert (finding and finding.code) == report["code"], report["id"]


def test_each_line_of_a_real_failure_has_its_own_cause(cause):
    lines = set()
    for name in ("graphs", "companions", "backends"):
        for case in json.loads((CASES / f"{name}.json").read_text("utf-8")):
            lines |= {seen["printed"] for seen in case["results"].values() if not seen["works"]}
    lines = {line for line in lines if not line.startswith(("(", "HTTP"))}
    named = {line for line in lines if cause(line).code not in ("runtime-refused", "cause-not-found")}
    assert len(lines) > 50
    assert len(named) >= 0.9 * len(lines), lines - named


def test_what_check_predicts_is_recognised_with_the_same_code_and_fix(cause, tmp_path):
    compared = 0
    for case in json.loads((CASES / "graphs.json").read_text("utf-8"))[::4]:
        build(case["recipe"], tmp_path / "model.gguf")
        (result,) = ggufcheck.check(tmp_path / "model.gguf", "b9222", flags=case["flags"]).results
        predicted = result.deciding_finding
        if result.verdict == "fails" and predicted.prints and len(predicted.prints) > 20:
            log = f"print_info: arch = {result.model.architecture}\n{predicted.prints}"
            diagnosed = cause(log)
            assert diagnosed.code == predicted.code, case["id"]
            assert diagnosed.blame != "file" or diagnosed.fix in predicted.fix, case["id"]
            compared += 1
    assert compared > 5


@pytest.mark.parametrize(
    ("line", "runtime", "fix"),
    [
        ("error: invalid argument: --no-mmap", None, "Write `--load-mode none`."),
        ("error: invalid argument: --spec-draft-n-max", "b7700", "Write `--draft-max`."),
        ("error: invalid argument: --ctx-sise", None, "Write `--ctx-size`."),
        ("error: invalid argument: --spec-type", None, "Drop `--spec-type` and its value."),
        ('error while handling argument "-fa": expected value for argument', None, "Write `-fa on`."),
        (
            """error while handling argument "-fa": error: unknown value for --flash-attn: '-c'""",
            "b9222",
            "Write `-fa on`.",
        ),
        ('error while handling argument "-c": stoi', None, "Correct its value. It takes a whole number."),
    ],
)
def test_a_refused_flag_gets_its_correction(cause, line, runtime, fix):
    finding = cause(line, runtime=runtime)
    assert (finding.code, finding.prints, finding.fix[: len(fix)]) == ("invalid-flags", line, fix)


def test_an_encoder_that_aborts_in_its_warm_up(cause):
    line = 'GGML_ASSERT(cparams.n_ubatch >= n_tokens && "encoder requires n_ubatch >= n_tokens") failed'
    assert "--ubatch-size" in cause(line).fix


def test_the_reason_is_quoted_even_without_the_word_error(cause):
    reason = "llama_init_from_model: the moon is in the wrong phase"
    finding = cause(f"print_info: n_ctx_train = 4096\n{reason}\n{NO_CONTEXT}")
    assert (finding.code, finding.effect, finding.prints) == ("runtime-refused", "fails", reason)


@pytest.mark.parametrize(
    ("log", "code", "beginning"),
    [
        (
            "llama_adapter_lora_init: failed to apply lora adapter: model arch and LoRA arch mismatch\n"
            "common_init_result: failed to load lora adapter '/m/a.gguf'\n",
            "adapter-mismatch",
            "Adapter a.gguf: ",
        ),
        (
            "srv    load_model: loading draft model 'd.gguf'\n"
            "llama_model_load: error loading model: missing tensor 'output_norm.weight'\n"
            "srv    load_model: failed to load draft model, 'd.gguf'\n",
            "missing-tensor",
            "Draft d.gguf: ",
        ),
        (
            "clip_init: failed to load model 'p.gguf': Key not found: clip.vision.projection_dim\n",
            "missing-key",
            "Projector p.gguf: ",
        ),
    ],
)
def test_the_companion_is_blamed(cause, log, code, beginning):
    finding = cause(f"srv    load_model: loading model 'm.gguf'\n{log}")
    assert (finding.code, finding.message[: len(beginning)]) == (code, beginning)


def test_a_file_that_is_no_language_model(cause):
    log = (
        "loaded meta data with {} key-value pairs and 780 tensors from m.gguf (version 3)\n"
        "llama_model_loader: - kv   0: general.architecture str = flux\n"
        "llama_model_load: error loading model: unknown model architecture: 'flux'\n"
    )
    assert (cause(log.format(1)).code, cause(log.format(30)).code) == ("not-a-model", "unknown-architecture")


def test_a_trial_load_that_failed_is_not_the_cause(cause):
    log = (
        "llama_model_load: error loading model: unknown model architecture: 'controlvector'\n"
        "operator(): failed to measure the memory of the extra model, fitting without it: failed\n"
        "llama_init_from_model: V cache quantization requires flash_attn\n"
    )
    assert cause(log + NO_CONTEXT).code == "invalid-flags"


def test_advice_fits_the_program(cause):
    fix = cause(OLLAMA + NO_GPU_MEMORY + NO_CACHE).fix
    assert ("num_ctx" in fix, "num_gpu" in fix, "--" in fix) == (True, True, False)


def test_advice_fits_the_shortage(cause):
    of_ram = cause(
        "ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size 9\n" + NO_CACHE
    )
    of_state = cause(NO_GPU_MEMORY + NO_CACHE.replace("kv cache", "rs cache"))
    assert ("--ctx-size" in of_ram.fix, "layers" in of_ram.fix) == (True, False)
    assert ("--ctx-size" in of_state.fix, "--parallel" in of_state.fix) == (False, True)


def test_the_build_with_the_kernel_is_named(cause):
    finding = cause("Asserting on type 35", backend="metal")
    assert (finding.subjects, "b10414" in finding.fix) == (("TQ2_0",), True)


def test_a_known_fault_is_not_blamed_on_a_build_that_has_the_fix(cause):
    log = "loading lora adapter from 'a.gguf'\nggml.c:1700: GGML_ASSERT(obj_new) failed\n"
    assert "b7583" in cause(log, runtime="b7404").fix
    assert cause(log, runtime="b7583").code == "runtime-refused"


def test_check_warns_of_the_same_fault(tmp_path):
    keys = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    pair = {"blk.0.attn_q.weight.lora_a": [256, 8], "blk.0.attn_q.weight.lora_b": [8, 256]}
    build({"base": "tiny-llama"}, tmp_path / "model.gguf")
    build({"metadata": keys, "tensors": pair}, tmp_path / "a.gguf")
    flags = ["--lora", str(tmp_path / "a.gguf")] * 2
    old, fixed = ggufcheck.check(tmp_path / "model.gguf", ["b7404", "b7583"], flags=flags).results
    assert (codes(old).get("known-issue"), codes(fixed).get("known-issue")) == ("warns", None)


@pytest.mark.parametrize(
    ("line", "backend"),
    [
        ("llama_model_load_from_file_impl: using device MTL0 (Apple M2) - 10922 MiB free", "metal"),
        ("ggml_cuda_init: found 1 ROCm devices:", "rocm"),
        ("load_tensors:      Vulkan0 model buffer size =  4403.49 MiB", "vulkan"),
        ("warning: no usable GPU found, --gpu-layers option will be ignored", "cpu"),
        ("main: loading model", None),
    ],
)
def test_the_back_end_is_learnt(results, line, backend):
    assert results(f"{line}\n{LOADED}")[0].backend == backend


def test_the_back_end_can_be_given():
    given = CliRunner().invoke(cli, ["diagnose", "-", "--backend", "sycl", "--json"], input=LOADED)
    wrong = CliRunner().invoke(cli, ["diagnose", "-", "--backend", "abacus"], input=LOADED)
    assert (json.loads(given.stdout)["results"][0]["backend"], wrong.exit_code) == ("sycl", 2)


def test_runs_without_a_build_line_are_kept_apart(results):
    def run(context):
        return f"load_tensors: offloaded 9/9 layers to GPU\nllama_context: n_ctx = {context}\n"

    failure = NO_GPU_MEMORY + NO_CACHE + NO_CONTEXT
    found = results(run(9000) + failure + run(8000) + failure + run(7000) + LOADED)
    assert [(result.verdict, result.args[1]) for result in found] == [
        ("fails", "9000"),
        ("fails", "8000"),
        ("ok", "7000"),
    ]


def test_what_happens_in_the_middle_of_a_long_log_is_found(results):
    request = "slot print_timing: id  0 | task {} | total time = 12.34 ms / 13 tokens\n"
    requests = "".join(map(request.format, range(6000)))
    refused = "srv  send_error: error: input is too large to process. increase the physical batch size\n"
    (survived,) = results(LOADED + requests + refused + requests)
    (aborted,) = results(LOADED + requests + requests + "CUDA error: out of memory\n")
    assert (codes(survived), codes(aborted)) == ({"invalid-flags": "warns"}, {"out-of-memory": "fails"})


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        (
            f"{LOADED}srv  send_error: task id = 0, error: Prompt contains invalid tokens\n"
            "srv  log_server_r: request: POST /completion 127.0.0.1 400\n",
            "ok",
        ),
        (
            f"{OLLAMA}runner started in 1 seconds\nCUDA error: an illegal memory access was encountered\n"
            '[GIN] 2026/01/01 - 12:00:01 | 200 | 6.1s | 127.0.0.1 | POST     "/api/chat"\n',
            "fails",
        ),
        (f"{NO_GPU_MEMORY}{NO_CONTEXT}INFO:     Application startup complete.\n", "fails"),
    ],
    ids=["a bad request", "a stream that breaks off", "a server without its model"],
)
def test_what_a_later_line_shows_about_an_error(results, log, verdict):
    assert results(log)[0].verdict == verdict


def test_a_server_that_was_stopped_has_not_failed(results):
    stopped = "srv    operator(): operator(): cleaning up before exit...\nllama-1 exited with code 137\n"
    assert results(LOADED + stopped)[0].verdict == "ok"
    assert only(results(LOADED + "Killed\n")[0], "out-of-memory").effect == "fails"


def test_a_prediction_in_the_log_is_not_the_runtimes_line(results):
    assert results(f"{LOADED}    it prints:  missing tensor 'output.weight'\n")[0].verdict == "ok"


def test_a_failed_download_is_not_the_cause_if_the_cache_had_the_file(cause):
    offline = "get_repo_files: failed to resolve commit for owner/repo\n"
    header = (
        "llama_model_loader: loaded meta data with 9 key-value pairs and 9 tensors from m.gguf (version 3)\n"
    )
    assert cause(offline + "main: exiting due to model loading error\n").code == "download-failed"
    assert cause(offline + header + NO_GPU_MEMORY + NO_CACHE + NO_CONTEXT).code == "out-of-memory"


def test_a_drafts_cache_may_be_at_fault_beside_a_plain_one(cause):
    """b7700 ends so with `-ctkd q5_1` for a draft whose heads have 72 dimensions."""
    plain = "llama_kv_cache: size = 4.00 MiB, K (f16): 2.00 MiB, V (f16): 2.00 MiB\n"
    draft = "srv    load_model: loading draft model 'draft.gguf'\n"
    abort = (
        "ggml.c:1687: GGML_ASSERT(view_src == NULL || data_size == 0 || "
        "data_size + view_offs <= ggml_nbytes(view_src)) failed\n"
    )
    assert [cause(log).code for log in (plain + draft + abort, plain + abort)] == [
        "invalid-flags",
        "runtime-refused",
    ]


def test_an_earlier_ollama_command_does_not_change_whose_log_it_is(cause):
    log = "build: 9222 (9a532ae4b) with cc\nV cache quantization requires flash_attn\n"
    assert cause(f"$ ollama run m\n{log}").fix == cause(log).fix


def test_the_first_ollama_with_an_architecture_may_have_it_from_llama_cpp(cause):
    log = "llama_model_load: error loading model: unknown model architecture: 'lfm2moe'\n"
    assert "0.12.6 or later" in cause(log, runtime="ollama:0.12.0").fix
