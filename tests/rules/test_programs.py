"""llama-bench and its siblings are judged by their own parsers. The outcomes are those of real builds."""

import json
import sys

import pytest

from ggufcheck.launch.flag_uses import FlagSet
from ggufcheck.probe.install import Install
from ggufcheck.probe.trials import try_flags
from ggufcheck.rules.arguments.programs import of_bench


@pytest.fixture
def judged(run, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write()
    (tmp_path / "long.txt").write_text("word " * 1000)
    (tmp_path / "short.txt").write_text("word")

    def judged(command, build):
        program, *flags = command.split()
        done = run("run", "--dry-run", "--json", "-r", f"b{build}", "--", program, "-m", "model.gguf", *flags)
        return json.loads(done.stdout)["results"]

    return judged


@pytest.mark.parametrize(
    ("command", "build"),
    [
        ("llama-bench -fa 0,1 -ub 16-64*2 -b 64, -pg 8,2 -o jsonl --n_gen 1", 9222),
        ("llama-bench -dev auto,none -ot a=CPU;b=CPU, -ts 1/1 -d 8-4", 9222),
        ("llama-bench -fa on,off -ngl -1 -lm none,mmap", 12651),
        ("llama-bench -fa off -mmp false", 9222),
        ("llama-embedding -f long.txt -c 8192", 9222),
        ("llama-cli -no-cnv", 7327),
        ("llama-completion -no-cnv", 9222),
        ("llama-perplexity -f long.txt --chunks 1", 9222),
        ("llama-embedding -p a --embd-output-format json", 9222),
    ],
)
def test_what_the_program_takes_passes(judged, command, build):
    assert {result["verdict"] for result in judged(command, build)} == {"ok"}


@pytest.mark.parametrize(
    ("command", "build", "working"),
    [
        ("llama-bench --no-mmap", 9222, "-mmp 0"),
        ("llama-bench --no-mmap", 12651, "--load-mode none"),
        ("llama-bench -mmp 0,1", 12651, "--load-mode none --load-mode mmap"),
        ("llama-bench -fa", 9222, "-fa 1"),
        ("llama-bench -fa -t 1", 9222, "-fa 1 -t 1"),
        ("llama-bench -fa -t 1", 12651, "-fa on -t 1"),
        ("llama-bench -nkvo on", 12651, "-nkvo 1"),
        ("llama-bench -ngl all", 9222, "-ngl 999"),
        ("llama-bench -ngl -1 -t 1", 9222, "-t 1"),
        ("llama-bench --cpu-moe", 9222, "--n-cpu-moe 999"),
        ("llama-bench -ctk f32,f16", 9222, "-ctk f16"),
        ("llama-bench -sm none,both", 9222, "-sm none"),
        ("llama-bench -ub 0-64*2 -pg 8 -o yaml -dev CPU -ot a -t 1", 9222, "-t 1"),
        ("llama-bench -ctv q8_0", 9222, "-ctv q8_0 -fa 1"),
        ("llama-bench -fa on -ctv q8_0", 9222, "-fa 1 -ctv q8_0"),
        ("llama-bench -fa 0,1 -ctv f16,q8_0 -ub 16-32*2", 9222, "-fa 1 -ctv f16,q8_0 -ub 16-32*2"),
        ("llama-cli -no-cnv -p a", 8224, "--single-turn -p a"),
        ("llama-perplexity -f long.txt --jinja", 9222, "-f long.txt"),
        ("llama-perplexity -f long.txt -c 0", 9222, "-f long.txt"),
        ("llama-perplexity -f short.txt", 9222, None),
        ("llama-perplexity", 9222, None),
        ("llama-embedding -f long.txt -c 512 -b 512", 9222, None),
        ("llama-embedding -p a --port 80", 9222, "-p a"),
    ],
)
def test_a_refused_command_gets_flags_in_its_own_spelling(judged, command, build, working):
    failing = [result for result in judged(command, build) if result["verdict"] == "fails"]
    assert {result["working_flags"] and " ".join(result["working_flags"]) for result in failing} == {working}


def test_a_word_for_flash_attention_warns_where_it_is_read_as_off(judged):
    (result,) = judged("llama-bench -fa on", 9222)
    (finding,) = result["findings"]
    assert (result["verdict"], finding["fix"]) == ("warns", "Write `-fa 1`.")
    assert "with flash attention off" in finding["message"]


def test_a_fault_that_a_later_format_of_output_overwrites_does_not_fail(judged):
    assert [result["verdict"] for result in judged("llama-bench -o yaml -o json", 9222)] == ["unknown"]


def test_a_fix_does_not_advise_lengthening_a_list(judged):
    failing, _ = judged("llama-bench -fa 0,1 -ctv q8_0", 9222)
    assert failing["findings"][0]["fix"].startswith("Change the flags to have `-fa 1`.")


def test_another_programs_flags_are_not_offered_to_the_server(run, write):
    (result,) = json.loads(run(write(), "-r", "b8224", "--json", "--", "--color", "-cnv").stdout)["results"]
    assert result["working_flags"] is None
    assert "llama-cli's" in result["findings"][0]["message"] + result["findings"][1]["message"]


def test_a_table_that_does_not_describe_the_values_settles_nothing():
    (finding,) = of_bench(["-ngl", "all"], FlagSet.taking_any_word(["--n-prompt", "-ngl"]), [])
    assert finding.effect == "unknown"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_an_installed_llama_bench_is_asked_itself(tmp_path):
    program = tmp_path / "llama-bench"
    program.write_text(
        '#!/bin/sh\nif [ "$3" = -c ]; then echo "error: invalid parameter for argument: -c"\n'
        "else echo \"main: error: failed to load model '$2'\"; fi >&2\nexit 1\n"
    )
    program.chmod(0o755)
    install = Install(given=program, programs={"llama-bench": program})
    assert try_flags(install, "bench", ["-c", "512"]).culprit == "-c"
    assert try_flags(install, "bench", ["-t", "1"]).refusal is None
