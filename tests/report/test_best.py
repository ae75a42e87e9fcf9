"""The best quant, and the command that starts it."""

import json
import re
import shlex

import pytest

import ggufcheck

pytestmark = pytest.mark.slow

LAYERS = "blk.{0..39}"
QUANTS = ("iq2_xxs", "q3_k", "q4_k", "q6_k", "q8_0", "bf16")
Q8_CACHE = ["--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]


@pytest.fixture
def quants(write, tmp_path):
    """Write a folder of quants: of a dense model of 13B, or of a mixture of experts of 30B."""

    def quants(experts=0, types=QUANTS):
        width, kv, hidden = (2048, 512, 768) if experts else (5120, 1280, 17920)
        metadata = {
            "llama.block_count": 40,
            "llama.context_length": 2**17,
            "llama.embedding_length": width,
            "llama.feed_forward_length": hidden,
            "llama.attention.head_count": width // 128,
            "llama.attention.head_count_kv": kv // 128,
        }
        plain = {
            "{token_embd,output}.weight": [width, "vocab"],
            "output_norm.weight": [width],
            f"{LAYERS}.{{attn,ffn}}_norm.weight": [width],
        }
        suffix, depth = "", []
        if experts:
            suffix, depth = "_exps", [experts]
            metadata |= {"llama.expert_count": experts, "llama.expert_used_count": 8}
            plain |= {"blk.{0..1}.ffn_{gate,up,down}.weight": None}
            plain |= {f"{LAYERS}.ffn_gate_inp.weight": [width, experts]}
        matrices = {
            f"{LAYERS}.attn_{{q,output}}.weight": [width, width],
            f"{LAYERS}.attn_{{k,v}}.weight": [width, kv],
            f"{LAYERS}.ffn_{{gate,up}}{suffix}.weight": [width, hidden, *depth],
            f"{LAYERS}.ffn_down{suffix}.weight": [hidden, width, *depth],
        }
        for quant in types:
            tensors = plain | {name: {"shape": shape, "type": quant} for name, shape in matrices.items()}
            write(f"my models/{quant}.gguf", metadata=metadata, tensors=tensors)
        return tmp_path / "my models"

    return quants


def answer(run, folder, options, *flags, runtime="b9222"):
    return json.loads(run(folder, "-r", runtime, *options.split(), "--json", "--", *flags).stdout)


@pytest.mark.parametrize(
    ("experts", "options", "best", "added"),
    [
        (0, "--vram 80G", "q8_0", ""),
        (0, "--vram 15G", "q6_k", ""),
        (0, "--vram 11G", "q4_k", " ".join(Q8_CACHE)),
        (0, "--vram 9G", "q3_k", " ".join(Q8_CACHE)),
        (0, "--vram 7G --ram 32G", "q4_k", r".* --gpu-layers \d+"),
        (0, "--ram 7G", "iq2_xxs", ""),
        (160, "--vram 12G --ram 32G", "q4_k", r".* --n-cpu-moe \d+"),
    ],
)
def test_the_choice_and_a_command_that_fits_as_it_stands(quants, run, experts, options, best, added):
    folder = quants(experts)
    found = answer(run, folder, options)
    program, _, model, *flags = found["best_command"]
    assert (program, model, found["best"]) == ("llama-server", str(folder / f"{best}.gguf"), model)
    assert re.fullmatch(f"--ctx-size 16384 ?{added}", " ".join(flags))
    (result,) = answer(run, model, options, *flags, "--fit", "off")["results"]
    assert (result["verdict"], result["memory"]["context"]) == ("ok", 16384)


def test_the_reason_and_the_runner_up_also_from_the_database(quants, run):
    folder = quants(types=("q3_k", "q4_k", "q6_k"))
    fresh, stored = (run(folder, "-r", "b9222", "--vram", "11G").stdout.split("Read ")[0] for _ in range(2))
    assert fresh == stored
    assert "It is the largest that runs all on the GPU, given a q8_0 cache." in fresh
    assert re.search(r"runner-up: +q6_k.gguf has 6 bits, but .* of 41 layers in RAM", " ".join(fresh.split()))


def test_the_users_flags_stay_and_are_safe_to_paste(quants, run):
    file = quants(types=["q4_k"]) / "q4_k.gguf"
    flags = ["-c", "20000", "-ctk", "f16", "--alias", "a; $(b) 'c'", "--api-key"]
    out = run(file, "-r", "b9222", "--vram", "11G", "--", *flags, "not-to-be-shown").stdout
    *command, layers = shlex.split(re.search("start it with: (.*)", out)[1])
    assert command == ["llama-server", "-m", str(file), *flags, "***", "--gpu-layers"]
    assert 20 < int(layers) < 41
    assert "put your own key" in out


def test_an_old_build_gets_its_own_flags(quants, run):
    found = answer(run, quants(types=["q4_k"]), "--vram 11G", runtime="b5649")
    assert found["best_command"][3:] == [
        "--ctx-size",
        "16384",
        "--gpu-layers",
        "41",
        *Q8_CACHE,
        "--flash-attn",
    ]


@pytest.mark.parametrize(
    ("runtime", "settings"),
    [
        ("ollama:0.12.8", ["PARAMETER num_ctx 16384"]),
        ("llama-cpp-python", ["n_ctx=16384", "n_gpu_layers=41"]),
    ],
)
def test_a_front_end_gets_its_own_settings(quants, run, runtime, settings):
    found = answer(run, quants(types=["q4_k"]), "--vram 16G", runtime=runtime)
    assert (found["best_command"], found["best_settings"]) == (None, settings)


def test_only_a_context_that_was_left_open_is_cut(quants, run):
    folder = quants(types=["q4_k"])
    *_, flag, tokens = answer(run, folder, "--ram 8G")["best_command"]
    assert (flag, 2048 <= int(tokens) < 16384) == ("--ctx-size", True)
    assert answer(run, folder, "--ram 8G", "-c", "16384")["best"] is None


def test_no_command_for_a_launch_that_fails(quants):
    report = ggufcheck.check(quants(types=["q4_k"]), "b9222", vram="16G", flags=["--no-such-flag"])
    assert [result.start for result in report.results] == [None]
