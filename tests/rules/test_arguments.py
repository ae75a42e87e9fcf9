"""Command lines are judged by each build's own flags. The expected lines are those that real builds print."""

import json
import os
import sys
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.launch.flag_uses import FlagSet
from ggufcheck.launch.flags import parse_flags
from ggufcheck.table.capabilities import Capabilities, Timeline
from ggufcheck.util.secrets import mask_secrets
from support import fake_runtime
from support.facts import TABLE


@pytest.fixture
def model(write):
    return write(base="tiny-llama")


def about_flags(result):
    return [finding for finding in result.findings if finding.code == "invalid-flags"]


@pytest.mark.parametrize(
    ("build", "flags", "prints", "working"),
    [
        ("b9222", "--ctx-szie 2048", "error: invalid argument: --ctx-szie", "--ctx-size 2048"),
        (
            "b9222",
            "--ctx-size=2048 --jinja",
            "error: invalid argument: --ctx-size=2048",
            "--ctx-size 2048 --jinja",
        ),
        ("b9222", "--ngl 9", "error: invalid argument: --ngl", "--gpu-layers 9"),
        ("b9222", "--max-model-len 2048", "error: invalid argument: --max-model-len", "--ctx-size 2048"),
        ("b9222", "--mlock true", "error: invalid argument: true", "--mlock"),
        ("b9222", "--jinja false", "error: invalid argument: false", "--no-jinja"),
        ("b9222", "--temp low -t 1", 'error while handling argument "--temp": stof', "-t 1"),
        ("b9222", "-t 1 -c", 'error while handling argument "-c": expected value for argument', "-t 1"),
        ("b9222", "-fa -c 512", "unknown value for --flash-attn: '-c'", "-fa on -c 512"),
        ("b9222", "-fa yes", "unknown value for --flash-attn: 'yes'", "-fa on"),
        ("b5649", "-fa on", "error: invalid argument: on", "-fa"),
        ("b6402", "-ngl all", 'error while handling argument "-ngl": stoi', "-ngl 999"),
        ("b6402", "--reasoning-budget 1024", "invalid value", ""),
        ("b6402", "--temperature 0.5", "error: invalid argument: --temperature", "--temp 0.5"),
        ("b9222", "--draft-min 2", "the argument has been removed", "--spec-draft-n-min 2"),
        ("b8646", "--spec-draft-n-max 2", "error: invalid argument: --spec-draft-n-max", "--draft-max 2"),
        ("b12651", "--no-mmap", "error: invalid argument: --no-mmap", "--load-mode none"),
        ("b9222", "-lm none", "error: invalid argument: -lm", "--no-mmap"),
        ("b9222", "-ctk Q4_0 -ctk f16", "Unsupported cache type: Q4_0", "-ctk q4_0 -ctk f16"),
        ("b9222", "--spec-type ngram_mod", "unknown speculative type: ngram_mod", "--spec-type ngram-mod"),
        ("b9222", "-ot exps=cpu", "unknown buffer type", "-ot exps=CPU"),
        ("b9222", "--device 0", "invalid device: 0", ""),
        (
            "b9222",
            "--override-kv general.name=str:a,b",
            "KV override: b",
            '--override-kv "general.name=str:a,b"',
        ),
        ("b12651", "--tools get_datetime,read_file", 'unknown tool "get_datetime"', "--tools read_file"),
    ],
)
def test_a_refused_word_fails_and_is_corrected(model, judge, build, flags, prints, working):
    result = judge(model, build, *flags.split())
    (finding,) = about_flags(result)
    assert (result.verdict, result.working_flags) == ("fails", tuple(working.split()))
    assert prints in finding.prints


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        ("b9222", "--ctx_size 512 --top_k 4 --seed -1 -ts 3/1 --alias -1 --dry-sequence-breaker none"),
        ("b9222", "-ngl all --device none -ot exps=CPU --chat-template-kwargs {} -l 15-inf"),
        ("b8646", "--spec-type ngram-mod"),
        ("b12651", "--spec-type none,auto"),
        ("b9222", "--spec-type ngram-mod --spec-type ngram-simple"),
        ("b6402", "--override-kv general.name=str:a,b"),
        ("b5649", "-fa --log-colors"),
        ("b3000", "--port 8080 --embedding"),
    ],
)
def test_words_that_a_build_takes(model, judge, build, flags):
    assert about_flags(judge(model, build, *flags.split())) == []


@pytest.mark.parametrize(
    ("build", "flags", "verdict"),
    [
        ("b9222", "--top-k 2k", "warns"),
        ("b9222", "--alias --jinja", "warns"),
        ("b9222", "--jinja -cnv -st", "warns"),
        ("b12651", "--jinja -cnv -st", "warns"),
        ("b9222", "--jinja -cnv", "fails"),
        ("b9222", "-cnv -st --metrics", "fails"),
        ("b9222", "--version", "fails"),
        ("b9222", "--grammar-file absent.gbnf", "fails"),
        ("b9222", "--slot-save-path absent", "fails"),
        ("b6402", "--slot-save-path absent", "ok"),
        ("b9222", "-ot *exps=CPU", "fails"),
        ("b9222", "--mirostat 3", "unknown"),
        ("b9222", "--gpt-oss-20b-default", "unknown"),
        ("b9222", "--device NewGPU0", "unknown"),
        ("b12651", "--agent --host 0.0.0.0", "fails"),
        ("b12651", "--agent --host 0.0.0.0 --api-key k", "ok"),
        ("b99999", "--flag-of-the-future", "unknown"),
        ("ollama:0.24.0", "--flag-of-a-fork 1", "unknown"),
    ],
)
def test_verdicts_beyond_spelling(model, judge, build, flags, verdict):
    assert judge(model, build, *flags.split()).verdict == verdict


@pytest.mark.parametrize(
    ("flag", "accepted"),
    [("--grammar-file", 'root ::= "a"'), ("-jf", '{"type": "object"}'), ("--ui-config-file", "{}")],
)
def test_a_file_with_which_the_server_stops_is_not_ok(model, tmp_path, flag, accepted):
    """b12651 starts with the accepted text, and stops with the other."""
    file = tmp_path / "setting"
    verdicts = []
    for text in (accepted, "hello"):
        file.write_text(text)
        verdicts.append(
            ggufcheck.check(model, "b12651", flags=[flag, file], database=tmp_path / "db").verdict
        )
    assert verdicts == ["ok", "unknown"]


@pytest.mark.parametrize(
    ("build", "given", "correction"),
    [
        ("b9222", "--lora-scaled a.gguf 0.5", "--lora-scaled a.gguf:0.5"),
        ("b6402", "--lora-scaled a.gguf:0.5", "--lora-scaled a.gguf 0.5"),
        ("b6402", "--lora-scaled a.gguf:0.5 -t 1", "--lora-scaled a.gguf 0.5"),
        ("b6402", "--lora a.gguf,b.gguf", "--lora a.gguf --lora b.gguf"),
        ("b9222", "--spec-type mtp", "--spec-type draft-mtp"),
    ],
)
def test_values_in_another_builds_form(model, judge, build, given, correction):
    (finding,) = about_flags(judge(model, build, *given.split()))
    assert (finding.effect, finding.flags) == ("fails", tuple(correction.split()))


def test_another_programs_flags_fail_where_the_server_is_named(model, run):
    assert (
        run("run", "--dry-run", "-r", "b9222", "--", "llama-server", "-m", model, "-cnv", "-st").exit_code
        == 1
    )


def test_a_flag_and_its_value_as_one_word_are_split(model, judge):
    result = judge(model, "b9222", "-c 512")
    assert (result.verdict, result.working_flags) == ("fails", ("-c", "512"))


def test_empty_values(model, judge):
    assert judge(model, "b12651", "--host", "").working_flags == ()
    assert judge(model, "b9222", "--slot-save-path", "").verdict == "fails"


def test_an_older_build_reads_only_the_first_of_a_list_of_overrides(write, judge):
    path = write(metadata={"tokenizer.ggml.pre": "unheard-of"})
    flags = ("--override-kv", "a.b=int:1,tokenizer.ggml.pre=str:llama3")
    assert judge(path, "b9222", *flags).verdict != "fails"
    older = judge(path, "b6402", *flags)
    assert "unknown-pre-tokenizer" in [finding.code for finding in older.findings]


def test_numbers_and_repeats_are_read_as_the_runtime_does():
    launch = parse_flags(["-c", "2k", "--spec-type", "draft-mtp", "--spec-type", "ngram-mod", "-b", "x"])
    assert (launch.context, launch.spec_type, launch.unread) == (2, "draft-mtp,ngram-mod", (("-b", "x"),))


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "SECRET"],
        ["--api_key", "one", "SECRET"],
        ["--api-key=SECRET"],
        ["--apikey", "SECRET"],
        ["-hft", "SECRET"],
        ["--model-url", "https://user:SECRET@example.org/m.gguf?token=SECRET"],
    ],
)
def test_no_secret_is_shown_or_stored(model, run, tmp_path, words):
    database = tmp_path / "results.db"
    done = run(model, "-r", "b9222", "--json", "--db", database, "--", *words, "--unheard-of")
    (result,) = json.loads(done.stdout)["results"]
    assert len(result["args"]) == len(words) + 1
    assert "SECRET" not in done.output
    assert all(b"SECRET" not in file.read_bytes() for file in tmp_path.glob("results.db*"))


def test_masking_leaves_other_words_alone():
    words = ["--api-key-file", "keys.txt", "--image-max-tokens", "9", "--api-key", "k", "-c", "512"]
    assert mask_secrets(words) == [*words[:5], "***", "-c", "512"]
    assert mask_secrets(["-c 512 --api-key k"]) == ["-c 512 --api-key ***"]


def test_a_flag_is_found_by_any_of_its_names():
    flags = FlagSet.of(Capabilities(TABLE.timeline, 9222))
    found = {flags.find(key).name for key in ("c", "-c", "ctx-size", "--ctx_size", "LLAMA_ARG_CTX_SIZE")}
    assert found == {"--ctx-size"}
    assert (flags.find("no-mmap").arity, flags.find("no-mmap").opposite) == (0, "--mmap")
    assert flags.find("LLAMA_ARG_DRAFT_MAX").is_removed
    assert flags.find("load-on-startup").presets_only
    assert flags.find("LLAMA_ARG_LOAD_MODE") is None


def test_a_table_with_names_alone_gives_flags_of_unknown_arity():
    facts = {"arguments/server": {"-c": [(1, True)]}}
    timeline = Timeline(lambda kind: facts.get(kind, {}), history_end=5, snapshots=())
    assert FlagSet.of(Capabilities(timeline, 5)).find("c").arity is None


def test_a_difference_between_builds_lists_flags(run):
    changes = json.loads(run("runtimes", "diff", "b9222", "b12651", "--json").stdout)
    assert "--load-mode" in changes["added"]["flag"]
    assert "--no-mmap" in changes["removed"]["flag"]
    assert "flag" not in json.loads(run("runtimes", "diff", "b9222", "ollama", "--json").stdout)["removed"]


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")
@pytest.mark.slow
def test_an_installed_program_is_asked_about_harmless_flags_only(model, tmp_path):
    names, _ = TABLE.timeline.features_at("architecture", 5649)
    program = fake_runtime.install(tmp_path / "bin", {"architecture": list(names)})
    fake_runtime.behave(tmp_path / "bin", lacks_flag="--metrics")

    def check(flags):
        (result,) = ggufcheck.check(model, program, flags=flags.split()).results
        return [(finding.effect, finding.prints) for finding in about_flags(result)]

    assert check("--flag-of-a-fork 1") == []
    assert check("-t 1 --metrics") == [("fails", "error: invalid argument: --metrics")]
    risky = "-hf a/b -mu https://example.org/m --log-file x --fim-qwen-3b-default --fork-fetch /tmp/x"
    assert {effect for effect, _ in check(f"{risky} --top-k 7")} == {"unknown"}
    assert Path(tmp_path, "bin/parsed").read_text().splitlines()[-1].startswith("--top-k 7 --version")


def test_an_absent_folder_of_static_files_is_unknown(model, judge, tmp_path):
    """b6999 and b12651 stop; b7423 and b9222 answer, and so does b12651 with --no-webui."""
    assert judge(model, "b9222", "--path", str(tmp_path / "absent")).verdict == "unknown"


def test_a_flag_that_is_a_value_asks_for_no_remote_device(model, judge):
    result = judge(model, "b9222", "-ngl", "9", "--alias", "--rpc", backend="cpu")
    assert "gpu-not-in-build" in [finding.code for finding in result.findings]


def test_a_value_that_looks_like_a_flag_is_still_judged(model, judge):
    assert judge(model, "b9222", "--rope-scale", "-inf").verdict == "unknown"


@pytest.mark.parametrize(("runtime", "verdict"), [("b9222", "fails"), ("ollama:0.24.0", "unknown")])
def test_only_the_first_of_many_faults_are_corrected(model, judge, runtime, verdict):
    result = judge(model, runtime, *(f"--zq{number}" for number in range(900)))
    *corrected, last = about_flags(result)
    assert (result.verdict, len(corrected), last.effect) == (verdict, 32, "unknown")


def test_a_fault_after_many_warnings_does_not_pass(model, judge):
    assert judge(model, "b9222", *["--top-k", "2x"] * 40, "--version").verdict == "unknown"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("-ot", "(" * 5000 + ")" * 5000 + "=CPU"),
        ("-ot", "a{99999999999999999999}=CPU"),
        ("-ot", "(?a)(?u)=CPU"),
        ("-ot", "(?i)" + "[ -\uffff]" * 10_000 + "=CPU"),
        ("-ot", "(?i)" + r"[ -\uffff]" * 5000 + "=CPU"),
        ("--chat-template-kwargs", '{"a":' + "[" * 30_000 + "]" * 30_000 + "}"),
        ("--ui-config", "[" * 65_000),
        ("--grammar", "\n" * 65_000),
    ],
    ids=range(8),
)
def test_a_value_that_is_too_much_to_compile_is_unknown(model, judge, flag, value):
    assert judge(model, "b9222", flag, value).verdict == "unknown"


@pytest.mark.filterwarnings("error")
def test_a_pattern_in_another_dialect_prints_no_warning(model, judge):
    assert judge(model, "b9222", "-ot", r"blk\.[[:digit:]]\.ffn=CPU").verdict == "ok"


@pytest.mark.parametrize(
    "flag", ["--chat-template-file", "--grammar-file", "-jf", "--ui-config-file", "--api-key-file", "-f"]
)
def test_the_text_of_a_named_file_is_not_shown(model, run, tmp_path, flag):
    (file := tmp_path / "private").write_text("SECRET")
    assert "SECRET" not in run(model, "-r", "b9222", "--json", "--", flag, file).output


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such pipes")
@pytest.mark.parametrize("flag", ["--grammar-file", "-jf", "--api-key-file"])
def test_a_pipe_is_not_read(model, judge, tmp_path, flag):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert any("The contents of" in reason for reason in judge(model, "b9222", flag, str(pipe)).unchecked)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such pipes")
def test_a_pipe_is_no_template(model, run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert run(model, "-r", "b9222", "--", "--chat-template-file", pipe).exit_code == 2
