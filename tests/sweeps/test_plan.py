import pytest

from ggufcheck.errors import InputError
from ggufcheck.sweeps.plan import parse
from support.facts import TABLE

MODELS = 'models = ["a.gguf"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models = []", "Line 1, models: The list is empty."),
        ('models = ""', "Line 1, models: A value is empty."),
        ('models = [""]', "Line 1, models: A value is empty."),
        ('models = ["a.gguf", " "]', "Line 1, models: A value is empty."),
        (MODELS + "runtimes = []", "Line 2, runtimes: The list is empty."),
        (MODELS + 'runtimes = [""]', "Line 2, runtimes: A value is empty."),
        (MODELS + 'mmproj = ""', "Line 2, mmproj: A value is empty."),
        (MODELS + "mmproj = []", "Line 2, mmproj: The list is empty."),
        (MODELS + 'machine.ram = ""', "Line 2, machine.ram: A value is empty."),
        (MODELS + "machine.vram = []", "Line 2, machine.vram: The list is empty."),
        (MODELS + "flags.ctx-size = []", "Line 2, flags.ctx-size: The list is empty."),
        (MODELS + 'flags.md = ""', "Line 2, flags.md: A value is empty."),
        (MODELS + "flags.tensor-split = [[]]", "Line 2, flags.tensor-split: A value is empty."),
    ],
)
def test_an_empty_value_is_refused(text, message):
    with pytest.raises(InputError) as raised:
        parse(text, TABLE.timeline)
    assert raised.value.message == message


def words_of(text):
    plan = parse(text, TABLE.timeline)
    return [plan.syntax.words(cell) for model in plan.models for cell in plan.cells(model)]


def test_false_leaves_a_flag_out():
    assert words_of(MODELS + 'flags.model-draft = [false, "draft.gguf"]') == [
        [],
        ["--model-draft", "draft.gguf"],
    ]


def test_an_empty_value_is_passed_on_for_a_flag_that_is_not_read():
    assert words_of(MODELS + 'flags.api-prefix = ""') == [["--api-prefix", ""]]


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("no-mmap = [0, 1]", [[], ["--no-mmap"]]),
        ("mmap = [0, 1]", [["--no-mmap"], ["--mmap"]]),
        ("nkvo = [0, 1]", [[], ["-nkvo"]]),
        ('context-shift = ["off", "on"]', [["--no-context-shift"], ["--context-shift"]]),
        ("metrics = [0, 1]", [[], ["--metrics"]]),
        ("flash-attn = [0, 1]", [["--flash-attn", "off"], ["--flash-attn", "on"]]),
        ("main-gpu = [0, 1]", [["--main-gpu", "0"], ["--main-gpu", "1"]]),
    ],
)
def test_0_and_1_turn_a_switch_off_and_on(line, cells):
    assert words_of(f"{MODELS}[flags]\n{line}") == cells


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("n_ctx = 8192", "Did you mean ctx-size?"),
        ('vram = "24G"', "Move it under [machine]."),
        ("no-mmap = 2", "Write true or false, or 1 or 0."),
    ],
)
def test_what_is_no_flag_is_named(line, fix):
    with pytest.raises(InputError) as raised:
        parse(f"{MODELS}[flags]\n{line}", TABLE.timeline)
    assert (raised.value.message[:14], raised.value.fix) == ("Line 3, flags.", fix)


def test_a_models_own_flags_replace_the_plans_under_any_of_their_names():
    text = """
        models = ["a.gguf", { model = "b.gguf", flags = { ngl = 20, jinja = true } }]
        flags.n-gpu-layers = [0, 99]
    """
    layers = "--n-gpu-layers"
    assert words_of(text) == [[layers, "0"], [layers, "99"], [layers, "20", "--jinja"]]


@pytest.mark.parametrize("group", ['[["ctk", "cache_type_v"]]', '["ctk", "ctv"]'])
def test_flags_of_a_group_take_their_values_in_step(group):
    text = f"""{MODELS}together = {group}
        [flags]
        ctk = ["f16", "q8_0", "q8_0"]
        np = [1, 2]
        ctv = ["f16", "f16", "q8_0"]
    """
    assert [words[1::2] for words in words_of(text)] == [
        [keys, slots, values]
        for keys, values in (("f16", "f16"), ("q8_0", "f16"), ("q8_0", "q8_0"))
        for slots in "12"
    ]


def test_a_single_value_holds_for_a_whole_group():
    text = 'together = ["b", "ub"]\nflags = {b = [64, 128], ub = [32, 64]}\n'
    text += '[[models]]\nmodel = "a.gguf"\nflags.ub = 16'
    assert words_of(text) == [["-b", "64", "-ub", "16"], ["-b", "128", "-ub", "16"]]


def test_a_repeated_value_makes_no_second_cell():
    assert words_of(MODELS + "flags.c = [512, 512]") == [["-c", "512"]]


AXES = "[flags]\nctx-size = [1, 2]\nparallel = [1, 2, 3]\n"


@pytest.mark.parametrize(
    ("text", "start", "fix"),
    [
        ('models = [\n{model = "a"},\n{modle = "b"}]', "Line 3, models[2].modle: There is no such", "model?"),
        ('[[models]]\nmodel = "a"\nngl = 9', "Line 3, models[1].ngl: It is a flag.", "flags = { ngl"),
        ('[[models]]\nmodel = "a"\nruntimes = [1]', "Line 3, models[1].runtimes: It is inside", "Move"),
        ("[[models]]\nflags.ngl = 9", "models[1].model: It is missing.", "Name the model"),
        (
            '[[models]]\nmodel = "a"\nflags.c = 1\n[[models]]\nmodel = "b"\nflags.c = "big"',
            "Line 6, models[2].flags.c: -c 'big' is malformed.",
            "Write",
        ),
        ('models = [{model = "a", flags = {c = 1}}]\n[flags]\nc = []', "Line 3, flags.c: The list", "Give"),
        (MODELS + AXES + 'together = ["c", "np"]', "Line 5, flags.together: It is inside [flags].", "Move"),
        (MODELS + 'together = ["c", "b"]\n' + AXES, "Line 2, together: The plan has no flag 'b'.", "Add"),
        (MODELS + 'together = [["c"]]\n' + AXES, "Line 2, together: A group must list", "Write"),
        (
            MODELS + 'together = ["c", "ctx-size"]\n' + AXES,
            "Line 2, together: It names 'ctx-size' twice",
            "one",
        ),
        (MODELS + 'together = ["c", "np"]\n' + AXES, "Line 2, together: For 'a.gguf', the flags", "same"),
        (MODELS + AXES + "[[exclude]]\nparalel = 1", "Line 6, exclude[1].paralel: The plan has", "parallel?"),
        (
            MODELS + AXES + "[[exclude]]\nc = 1\n[[exclude]]\nc = 3",
            "Line 8, exclude[2].c: The plan",
            "1 and 2",
        ),
        (f"```toml\n{MODELS}```", "It is not valid TOML", "Remove the ```"),
        (MODELS + AXES + "[[exclude]]", "Line 5, exclude: A table is empty.", "Name"),
        (MODELS + 'exclude = ["a.gguf"]', "Line 2, exclude: A value is not a table.", "[[exclude]]"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, start, fix):
    with pytest.raises(InputError) as raised:
        parse(text, TABLE.timeline)
    assert raised.value.message.startswith(start)
    assert fix in raised.value.fix


BENCH = f'program = "llama-bench"\n{MODELS}'


def test_a_plan_for_llama_bench_is_written_in_its_words():
    flags = 'fa = "on"\nmmap = false\nno-warmup = true\nprogress = false\nts = [[3, 1]]\npg = [[512, 128]]'
    plan = parse(f"{BENCH}[flags]\n{flags}", TABLE.timeline)
    (cell,) = plan.cells(plan.models[0])
    assert " ".join(plan.syntax.words(cell)) == "-fa 1 --mmap 0 --no-warmup -ts 3/1 -pg 512,128"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'program = "llama-cli"\n{MODELS}', "A plan cannot run 'llama-cli'"),
        (f'{MODELS}[flags]\nprogram = "llama-bench"', "It is inside"),
        (f'{MODELS}time-limit = "5m"', "a number of seconds"),
        (f"{MODELS}time-limit = nan", "a number of seconds"),
        (f'{BENCH}mmproj = "p.gguf"', "loads no projector"),
        (f'{BENCH}[flags]\nthreads = "1,2"', "is several values"),
        (f'{BENCH}[flags]\nubatch-size = "64-512*2"', "is several values"),
        (f"{BENCH}[flags]\nn-promt = 8", "No build has the flag"),
    ],
)
def test_mistakes_about_running(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, TABLE.timeline)
