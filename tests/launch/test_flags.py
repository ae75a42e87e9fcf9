import json

import pytest

from ggufcheck.errors import InputError
from ggufcheck.launch.command import Command
from ggufcheck.launch.flag_uses import FLAGS, FLAGS_BY_NAME, ON_EVERY_BUILD, FlagSet
from ggufcheck.launch.flags import as_read_with, parse_flags, takes_path
from ggufcheck.launch.launch import Launch
from ggufcheck.launch.parse import parse_command
from ggufcheck.launch.presets import from_preset, from_variables, is_router, models_own_flags
from ggufcheck.table.capabilities import Capabilities
from support.facts import TABLE


def parsed(words, files=None):
    return parse_command(Command(tuple(words), {}), lambda name: files[name])


def test_every_flag_is_one_of_a_real_build():
    real = {*TABLE.flags, *TABLE.timeline.history("arguments/cli")}
    assert set(FLAGS_BY_NAME) - real == {"--nofastforward"}


def test_no_name_belongs_to_two_flags():
    assert len(FLAGS_BY_NAME) == sum(len(spec.names) for spec in FLAGS)


def test_flags_and_launch_fields_match():
    fields = {field for spec in FLAGS for field in spec.fields}
    assert fields == set(Launch._fields) - {
        "variables",
        "flags",
        "program",
        "as_typed",
        "is_program_named",
        "presets",
        "bench_words",
        "prompt_size",
        "unread",
        "paths",
        "pipeline",
        "is_unified_program",
        "has_own_front_end",
        "backend",
        "backend_is_usual",
        "prompt_format",
    }


def test_every_flag_is_fully_described():
    for spec in FLAGS:
        assert not spec.field or spec.takes_value or spec.constant is not None, spec.name
        assert not spec.opposite or FLAGS_BY_NAME[spec.opposite].field == spec.field, spec.name


@pytest.mark.parametrize("flag", ["--chat-template-file", "--chat_template_file", "-mm", "-md", "--lora"])
def test_flags_that_take_a_path(flag):
    assert takes_path(flag)


@pytest.mark.parametrize(
    "flag", ["--chat-template", "--mmproj-url", "--hf-file", "--ctx-size", "--unheard-of"]
)
def test_flags_that_take_no_path(flag):
    assert not takes_path(flag)


def test_arguments_variables_and_llama_bench_give_the_same_launch():
    variables = {"LLAMA_ARG_UBATCH": "64", "LLAMA_ARG_NO_MMAP": "1", "LLAMA_ARG_KV_OFFLOAD": "0"}
    for flags in [
        *parsed(["llama-server", "-ub", "64", "--no-mmap", "-nkvo"]).launches,
        list(from_variables(FlagSet.of(Capabilities(TABLE.timeline, 9222)), variables)),
        *parsed(["llama-bench", "-ub", "64", "-mmp", "0", "-nkvo", "1"]).launches,
    ]:
        launch = parse_flags(flags)
        assert (launch.ubatch, launch.mmap, launch.kv_offload) == (64, False, False)


@pytest.mark.parametrize("file", ["k2.kcpps", "K2.KCPPS", "K2.Kcppt"])
@pytest.mark.parametrize("before", [[], ["--model"], ["--config"], ["--quiet"]])
def test_koboldcpp_settings_in_any_letter_case(before, file):
    files = {file: '{"model_param": "saved.gguf", "mmproj": "eyes.gguf"}'}
    found = parsed(["koboldcpp", *before, file], files)
    assert [model.path for model in found.models] == ["saved.gguf"]
    assert found.launches == (("--mmproj", "eyes.gguf"),)


def test_koboldcpp_settings_without_a_model():
    files = {"k.kcpps": '{"model_param": "", "model": []}'}
    assert parsed(["koboldcpp", "k.kcpps"], files).models == ()


def flags_in_json(run, model, *words):
    (result,) = json.loads(run(model, "-r", "b9222", "--json", "--", *words).stdout)["results"]
    return result["flags"]


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("--ctx-size=512 --jinja", {"ctx-size": 512, "jinja": True}),
        ("--alias --embedding", {"alias": "--embedding"}),
        ("--temp -.5 --seed -1", {"temp": "-.5", "seed": -1}),
        ("--cpu-range - -fa", {"cpu-range": "-", "fa": True}),
    ],
)
def test_the_json_names_each_flag_with_its_value(run, write, words, flags):
    assert flags_in_json(run, write(), *words.split()) == flags


def test_each_flag_that_takes_any_word_does_so_on_every_build():
    programs = [FlagSet.of_any_build(TABLE.timeline, name) for name in ("server", "cli", "multimodal")]
    for name in ON_EVERY_BUILD.names:
        kinds = {tuple(form.facts["takes"]) for flags in programs for form in flags.forms(name)}
        assert kinds, name
        assert kinds <= {("text",), ("not-empty",), ("file",), ("folder",), ("unknown",)}, name


def test_a_flag_that_is_anothers_value_sets_nothing():
    """b9222 starts with each pair, and takes the second word for the first one's value."""
    assert not parse_flags(["--alias", "--embedding"]).embedding
    launch = parse_flags(["--chat-template", "--jinja"])
    assert (launch.template, launch.jinja, launch.unread) == ("--jinja", None, ())


def test_a_flag_is_not_taken_for_a_number():
    launch = parse_flags(["-c", "--jinja", "-b", "--kv_unified"])
    assert (launch.jinja, launch.kv_unified, launch.unread) == (True, True, (("-c", ""), ("-b", "")))


def test_a_build_decides_about_its_own_flags():
    flags = FlagSet.taking_any_word(["--forks-name"])
    launch = parse_flags(["--forks-name", "--embedding"])._replace(slots=1)
    assert launch.embedding
    assert as_read_with(launch, flags) == launch._replace(embedding=False)


def test_a_value_names_no_model_and_no_option():
    call = parsed(["llama-server", "-m", "a.gguf", "--alias", "-m", "--tags", "--offline"])
    assert [model.path for model in call.models] == ["a.gguf"]
    assert (call.launches, call.offline) == ((("--alias", "-m", "--tags", "--offline"),), False)
    assert not is_router(parsed(["llama-server", "--alias", "--models-dir", "--jinja"]))
    assert models_own_flags(["--models-dir", "d", "--alias", "--models-dir", "-fa"]) == (
        "--alias",
        "--models-dir",
        "-fa",
    )


def test_a_value_that_was_left_out_before_the_model_fails(run, write):
    """b9222 takes -m for the alias, and stops at the path: "error: invalid argument"."""
    done = run("run", "--dry-run", "-r", "b9222", "--", "llama-server", "--alias", "-m", write(), "--jinja")
    assert (done.exit_code, "neither a flag" in " ".join(done.output.split())) == (1, True)


def test_a_routers_value_hides_no_key_of_a_preset():
    flags = FlagSet.of(Capabilities(TABLE.timeline, 9222))
    assert list(from_preset(flags, [{"c": "512"}], ["--alias", "-c"])) == ["--ctx-size", "512"]


def test_llama_benchs_ranges_are_not_all_expanded():
    with pytest.raises(InputError, match="combinations"):
        parsed(["llama-bench", "-p", ",".join(["1-999999999"] * 5000)])
