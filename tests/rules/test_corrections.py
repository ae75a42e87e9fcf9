"""A correction asks for the same as the words that it replaces. The pairs follow from the builds' source."""

import json

import pytest


@pytest.fixture
def model(write):
    return write(base="tiny-llama")


@pytest.mark.parametrize(
    ("build", "flags", "working"),
    [
        ("b12651", "--no-mmap --mlock", "--load-mode mlock"),
        ("b12651", "--mlock -c 512 --no-mmap", "--load-mode mlock -c 512"),
        ("b12651", "--mlock", "--load-mode mmap+mlock"),
        ("b12651", "--mlock true --no-mmap", "--load-mode mlock"),
        ("b12651", "--nommap", "--load-mode none"),
        ("b12651", "--mmap false", "--load-mode none"),
        ("b12651", "--no-mmap --mlock false", "--load-mode none"),
        ("b12651", "-dio --no-mmap", "--load-mode dio"),
        ("b12651", "--no-mmap --no-direct-io", "--load-mode none"),
        ("b12651", "-dio --mlock", None),
        ("b12651", "-fa --no-mmap", "-fa on --load-mode none"),
        ("b9222", "--load-mode mlock", "--no-mmap --mlock"),
        ("b9222", "--load-mode mmap+mlock", "--mlock"),
        ("b10110", "--load-mode mmap+mlock", "--mlock"),
        (
            "b9222",
            "--spec-type ngram-mod --spec-ngram-size-n 16 --draft-max 32",
            "--spec-type ngram-mod --spec-ngram-mod-n-match 16 --spec-ngram-mod-n-max 32",
        ),
        (
            "b9222",
            "--spec-ngram-size-m 9 --spec-type ngram-map-k4v",
            "--spec-ngram-map-k4v-size-m 9 --spec-type ngram-map-k4v",
        ),
        ("b9222", "--spec-ngram-size-n 16", ""),
        (
            "b8224",
            "--spec-type ngram-mod --spec-ngram-mod-n-match 16 --spec-draft-n-max 3",
            "--spec-type ngram-mod --spec-ngram-size-n 16",
        ),
        ("b8224", "--spec-type draft-simple", ""),
        ("b8224", "--spec-type draft-simple,ngram-mod", "--spec-type ngram-mod"),
        ("b9222", "-ctk q4_k", ""),
        ("b9222", "--no-flash-attn", "--flash-attn off"),
        ("b9222", "--no-mlock", ""),
        ("b9222", "--top-a 1", ""),
        ("b9222", "--jinja=false", "--no-jinja"),
    ],
)
def test_the_corrected_flags_ask_for_the_same(model, judge, build, flags, working):
    result = judge(model, build, *flags.split())
    assert result.verdict == "fails"
    assert result.working_flags == (None if working is None else tuple(working.split()))


def test_a_limit_for_two_methods_is_given_to_each(model, judge):
    result = judge(model, "b9222", "--draft-max", "8", "--spec-type", "ngram-mod", "-md", model)
    assert result.working_flags[:4] == ("--spec-draft-n-max", "8", "--spec-ngram-mod-n-max", "8")


@pytest.mark.parametrize(
    ("overrides", "working"),
    [
        (["llama.block_count=int:3"], []),
        (["tokenizer.ggml.model=str:unheard-of", "general.name=str:x"], ["general.name=str:x"]),
        (["general.name=str:x,llama.embedding_length=int:64"], ["general.name=str:x"]),
    ],
)
def test_a_bad_override_is_blamed_and_dropped(model, judge, overrides, working):
    result = judge(model, "b9222", *(word for item in overrides for word in ("--override-kv", item)))
    assert (result.deciding_finding.blame, list(result.working_flags[1::2])) == ("launch", working)
    assert "--override-kv" in result.deciding_finding.fix


def test_an_override_is_not_blamed_for_a_fault_of_the_file(write, judge):
    model = write(metadata={"tokenizer.ggml.pre": "unheard-of"})
    for override in ("general.name=str:x", "tokenizer.ggml.pre=str:nor-this"):
        assert judge(model, "b9222", "--override-kv", override).deciding_finding.blame != "launch"


def test_the_first_override_of_a_key_counts(model, judge):
    good, bad = (("--override-kv", f"llama.block_count=int:{count}") for count in (2, 3))
    assert judge(model, "b9222", *good, *bad).verdict == "ok"
    assert judge(model, "b9222", *bad, *good).verdict == "fails"


@pytest.mark.parametrize("pooling", ["none", "mean"])
def test_a_pooling_that_undoes_reranking_is_dropped(model, judge, pooling):
    result = judge(model, "b9222", "--reranking", "--pooling", pooling)
    (finding,) = (finding for finding in result.findings if finding.subjects == ("--pooling",))
    assert (finding.flags, finding.replaces) == ((), ("--pooling", pooling))


def test_a_value_that_is_named_like_a_flag_is_no_flag(model, judge):
    result = judge(model, "b9222", "--reranking", "--pooling", "none", "--alias", "--reranking")
    assert any(finding.subjects == ("--pooling",) for finding in result.findings)


@pytest.mark.parametrize(
    ("build", "lines", "fix"),
    [
        ("b12651", "no-mmap = true", "Write `load-mode = none` in its place."),
        ("b12651", "mmap = false\nmlock = 1", "Write `load-mode = mlock` in its place."),
        ("b12651", "mlock = false", "Remove it."),
        ("b9222", "load-mode = mlock", "Write `no-mmap = true` and `mlock = true` in its place."),
        ("b9222", "ctx-szie = 512", "Write `ctx-size = 512` in its place."),
    ],
)
def test_a_preset_is_corrected_in_its_own_words(model, run, tmp_path, build, lines, fix):
    (file := tmp_path / "models.ini").write_text(f"[a]\nmodel = {model}\n{lines}\n")
    (result,) = json.loads(run(file, "-r", build, "--json").stdout)["results"]
    assert {finding["fix"] for finding in result["findings"]} == {fix}


@pytest.mark.parametrize(
    ("build", "variables", "verdict", "text"),
    [
        ("b12651", "LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_MLOCK=1", "warns", "set `LLAMA_ARG_LOAD_MODE=mlock`"),
        ("b12651", "LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_LOAD_MODE=none", "ok", ""),
        ("b9222", "LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_MLOCK=1 LLAMA_UNHEARD_OF=1", "ok", ""),
        ("b12651", "LLAMA_LOG_COLORS=on", "warns", "set `LLAMA_ARG_LOG_COLORS=on`"),
        ("b9222", "LLAMA_LOG_COLORS=yes", "fails", "--log-colors"),
        ("b9222", "LLAMA_LOG_VERBOSITY=debug", "fails", "debug"),
        ("b9222", "LLAMA_CHAT_TEMPLATE_KWARGS={enable_thinking:false}", "fails", "JSON"),
    ],
)
def test_variables_are_read_as_the_build_reads_them(model, run, tmp_path, build, variables, verdict, text):
    entry = {"cmd": f"llama-server --port ${{PORT}} -m {model}", "env": variables.split()}
    (file := tmp_path / "config.yaml").write_text(json.dumps({"models": {"a": entry}}))
    output = run(file, "-r", build, "--json").stdout
    assert json.loads(output)["results"][0]["verdict"] == verdict
    assert text in output
