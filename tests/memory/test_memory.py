import json
import random
import re
import shlex

import pytest

from ggufcheck.errors import InputError
from ggufcheck.launch.flags import parse_flags
from ggufcheck.memory.allocator import Graph, Per
from ggufcheck.memory.machine import machine
from support import CASES
from support.results import codes, only
from support.small_models import hybrid, latent_attention

MIB = 2**20
MEMORY = json.loads((CASES / "memory.json").read_text("utf-8"))
DRAFTING = shlex.split("-ctk q8_0 -ctv q8_0 -fa on -ub 2048 --spec-type draft-mtp --spec-draft-n-max 3")


def mib(memory, part):
    return [round(getattr(device, part) / MIB, 2) for device in memory.devices]


def ways(finding):
    return [shlex.split(flags) for flags in re.findall("`([^`]+)`", finding.fix)]


@pytest.mark.parametrize("case", MEMORY, ids=lambda case: case["id"])
def test_what_a_real_server_printed(case, write, judge):
    ((build, truth),) = case["results"].items()
    result = judge(write(base=None, **case["recipe"]), build, *case["flags"])
    if not truth["loads"]:
        assert only(result, "invalid-flags").prints in truth["printed"][0]
        return
    assert mib(result.memory, "kv") + mib(result.memory, "recurrent") == [
        truth["kv_mib"],
        truth["recurrent_mib"],
    ]
    assert mib(result.memory, "weights") == [pytest.approx(truth["model_mib"], abs=0.02)]
    assert mib(result.memory, "compute") == [pytest.approx(truth["compute_mib"], rel=0.15)]
    assert (result.memory.context, result.memory.slots) == (truth["n_ctx"], truth["n_seq_max"])


def test_four_cards_as_logged_and_the_way_to_fit_them(real_header, judge):
    path, flags = real_header("qwen36-40b-mtp"), [*DRAFTING, "-c", "131072", "-ts", "29,28,24,17"]
    result = judge(path, "b9894", *flags, vram="4x11785MiB")
    assert mib(result.memory, "kv") == [1904, 1904, 1632, 1088, 0]
    assert mib(result.memory, "recurrent") == [1097.25, 1047.38, 897.75, 548.62, 0]
    finding = only(result, "out-of-memory")
    assert (finding.effect, finding.subjects[0], "--parallel 1" in finding.fix) == ("fails", "GPU0", True)
    assert all(judge(path, "b9894", *flags, *way, vram="4x11785MiB").verdict == "ok" for way in ways(finding))


def test_one_slot_and_the_draft_cache(real_header, judge):
    memory = judge(
        real_header("qwen36-40b-mtp"), "b9894", *DRAFTING, "-c", "192000", "--parallel", "1"
    ).memory
    assert [mib(memory, part) for part in ("kv", "recurrent", "draft_kv")] == [[9562.5], [897.75], [750]]


@pytest.mark.slow
def test_locked_weights_must_fit_and_mapped_ones_can_page(real_header, judge):
    path = real_header("smaug-72b")
    finding = only(judge(path, "b2050", "--ctx-size", "16384", "--mlock", ram="64GiB"), "out-of-memory")
    ((flag, context),) = ways(finding)
    assert (finding.effect, flag) == ("fails", "--ctx-size")
    assert "out-of-memory" not in codes(judge(path, "b2050", flag, context, "--mlock", ram="64GiB"))
    assert only(judge(path, "b2050", "--ctx-size", "16384", ram="64GiB"), "out-of-memory").effect == "warns"


def test_fit_shrinks_only_what_the_user_left_unset(real_header, judge):
    path = real_header("qwen36-40b-mtp")
    result = judge(path, "b9894", vram="24G")
    assert (codes(result), result.memory.context) == ({"out-of-memory": "note"}, 4096)
    assert 0 < result.memory.gpu_layers < 98
    assert judge(path, "b9894", "-ngl", "99", vram="24G").verdict == "fails"
    assert judge(path, "b9894", "--fit", "off", vram="24G").verdict == "fails"


def test_where_tensors_go(write, judge, recipes):
    path, experts = write(**recipes["llama-moe"]), 3 * 256 * 512 * 4 * 4

    def on_gpu(*flags, build="b9222"):
        return judge(path, build, *flags, vram="8G").memory.devices[0]

    assert on_gpu().weights - on_gpu("--cpu-moe").weights == 2 * experts
    assert on_gpu().weights - on_gpu("--n-cpu-moe", "1").weights == experts
    assert on_gpu("-ot", "exps=CPU").weights == on_gpu("-cmoe").weights
    assert (on_gpu("-ngl", "0").weights, on_gpu("-nkvo").kv, on_gpu(build="b5649").weights) == (0, 0, 0)
    # The output counts as a layer, and newer builds offload it first.
    assert (on_gpu("-ngl", "1").kv, on_gpu("-ngl", "1", build="b5649").kv) == (0, 2 * MIB)


def test_the_best_quant_that_fits(write, run, tmp_path):
    for quant in ("q4_0", "q8_0", "f32"):
        write(f"models/{quant}.gguf", tensors={"blk.{0..1}.ffn_{up,gate,down}.weight": quant})
    total = json.loads(run(tmp_path / "models/q8_0.gguf", "--json", "--", "-c", "256", "-ub", "16").stdout)[
        "results"
    ][0]["memory"]["total"]
    out = run(
        tmp_path / "models", "--ram", f"{total + MIB}B", "--", "-c", "256", "-ub", "16", "--fit", "off"
    ).stdout
    assert "best that fits: q8_0.gguf" in out


def test_a_bar_for_each_device(write, run):
    assert re.search(
        r"GPU1 +\[[WKc]*\.+\] .* of 64.0 MiB", run(write(), "--vram", "2x64M", "--", "--fit", "off").stdout
    )


@pytest.mark.parametrize(
    ("build", "flags"),
    [("b9222", "-fa"), ("b5649", "-fa on"), ("b2050", "-fa"), ("b5649", "-ctv q8_0"), ("b9222", "-ctk q3_k")],
)
def test_flags_that_a_build_refuses(write, judge, build, flags):
    assert codes(judge(write(), build, *flags.split())) == {"invalid-flags": "fails"}


@pytest.mark.parametrize("flags", ["-c many", "-ts a,b", "-ot (=CPU", "-ot x", "--fit maybe", "-ngl"])
def test_malformed_flags(flags):
    assert [flag for flag, _ in parse_flags(flags.split()).unread] == flags.split()[:1]


def test_sizes():
    assert machine("1.5G", "2x12GiB, 11785MiB").vram == (12 << 30, 12 << 30, 11785 << 20)
    assert machine("1.5gb", None).ram == 3 << 29
    assert machine("auto", None).ram > 1 << 26
    for bad in ("24", "0G", "lots", "-1G"):
        with pytest.raises(InputError, match="not a size"):
            machine(None, bad)


def test_vram_auto_reads_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="No NVIDIA"):
        machine(None, "auto")
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 11785; echo 24000\n")
    tool.chmod(0o755)
    assert machine(None, "auto").vram == (11785 << 20, 24000 << 20)


def test_a_known_fault_holds_only_on_its_builds(write, judge):
    path = write(
        metadata={
            "general.architecture": "minicpm",
            **{f"minicpm.{key}_scale": 1.0 for key in ("embedding", "residual", "logit")},
        }
    )
    assert [codes(judge(path, f"b{build}")) for build in (5867, 5868, 5978)] == [
        {},
        {"known-issue": "warns"},
        {},
    ]
    assert "b5978" in only(judge(path, "b5900"), "known-issue").fix


def test_koboldcpp_cannot_rewind_a_hybrid_models_state(write, judge, recipes):
    assert "nofastforward" in only(judge(write(**hybrid()), "koboldcpp:1.99"), "known-issue").fix
    # Its commit 3b30f12ca, in 1.100, asks llama.cpp whether a model is recurrent or hybrid.
    assert "known-issue" not in codes(judge(write(**recipes["qwen35"]), "koboldcpp:1.110"))
    assert "known-issue" not in codes(judge(write(**recipes["mamba"]), "koboldcpp:1.76"))
    assert "known-issue" not in codes(judge(write(**recipes["qwen35"]), "b9222"))


@pytest.mark.parametrize("flags", ["--rpc box:50052", "--moe-cache-mib 512", "-ngld 0", "-cmoed"])
def test_a_flag_that_moves_memory_unseen_is_no_failure(write, judge, flags):
    tight = (write(**latent_attention()), "latest", "-ngl", "99", "-c", "4096")
    assert judge(*tight, "-ngld", "99", vram="1MiB").verdict == "fails"
    result = judge(*tight, *flags.split(), vram="1MiB")
    assert result.verdict == ("unknown" if "--rpc" in flags else "warns")  # it needs a build with RPC
    assert result.memory is None
    assert any(reason.startswith("Memory:") for reason in result.unchecked)


def test_dense_layers_on_the_cpu_and_a_context_for_each_slot(write, judge):
    flags = "-ngl 99 --n-cpu-ffn 1 --parallel 3 --kv-unified-per-slot 512"
    plain, result = (
        judge(write(), "latest", *words, vram="24G") for words in (["-ngl", "99"], flags.split())
    )
    assert plain.memory.devices[0].weights - result.memory.devices[0].weights == 3 * 256 * 512 * 4
    assert result.memory.context == 1536


def planned(seed, sized):
    """A random graph's plan. `sized` gives a tensor's size, and what that is for."""
    choose = random.Random(seed)
    graph = Graph(is_pipelined=False)
    nodes = [graph.input(64)]
    for _ in range(40):
        size, per = sized(choose.randint(1, 9), choose.choice(list(Per)))
        sources = choose.sample(nodes[-4:], min(len(nodes), 2))
        nodes.append(graph.add(size, choose.choice([0, 0, 0, 1]), *sources, per=per))
    return graph.allocation_plan()


@pytest.mark.parametrize("seed", range(5))
def test_one_plan_gives_each_length_the_buffers_of_a_graph_that_was_made_for_it(seed):
    plan = planned(seed, lambda size, per: (size * 40 if per is Per.GRAPH else size, per))
    for cells in random.Random(seed).sample(range(1, 160), 100):
        counts = {Per.GRAPH: 40, Per.CELL: cells, Per.WINDOW_CELL: min(cells, 50)}
        exact = planned(seed, lambda size, per, counts=counts: (size * counts[per], Per.GRAPH))
        sizes = plan.buffer_sizes(cells=cells, window_cells=counts[Per.WINDOW_CELL])
        assert sizes == exact.buffer_sizes(cells=1, window_cells=1)
