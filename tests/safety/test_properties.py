"""Whatever the input, a result or our own error. `make fuzz` runs these for longer."""

import json
import re
from contextlib import suppress

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ggufcheck
from ggufcheck.errors import InputError
from ggufcheck.header.parser import parse
from ggufcheck.launch.command import Command
from ggufcheck.launch.flag_uses import FLAGS_BY_NAME
from ggufcheck.launch.flags import parse_flags
from ggufcheck.launch.parse import parse_command
from ggufcheck.report import ci as junit
from ggufcheck.report import document, markdown
from ggufcheck.sources import references
from support import make_inputs
from support.facts import Chunks
from support.logs import GAVE_UP, LOADED, NO_ROOM, UNKNOWN, opening
from support.samples import PLAN

pytestmark = pytest.mark.slow

TYPE = gguf.GGUFValueType
SCALARS = {
    **{TYPE[f"UINT{bits}"]: st.integers(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{TYPE[f"INT{bits}"]: st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{TYPE[f"FLOAT{bits}"]: st.floats(width=bits, allow_nan=False) for bits in (32, 64)},
    TYPE.BOOL: st.booleans(),
    TYPE.STRING: st.text(),
}
VALUES = st.one_of(st.tuples(st.just(kind), one | st.lists(one, min_size=1)) for kind, one in SCALARS.items())
NUMBERS = st.sampled_from(
    [
        "0",
        "1",
        "-1",
        "3",
        "255",
        "4096",
        "2147483647",
        "999999999",
        "9" * 5000,
        "1e999",
        "nan",
        "0.5",
        "²",
        "",
    ]
)
FLAGS = st.sampled_from(
    sorted({name for name, spec in FLAGS_BY_NAME.items() if spec.field} - {"--chat-template-file"})
)
WORDS = NUMBERS | st.sampled_from(
    ["q8_0", "on", "none", "1,0", "0,0", "draft-mtp", "(=CPU", "a=int:1", "CUDA9", "1-9*0"]
)


def strung(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3) | NUMBERS, max_size=7).map("".join)


@st.composite
def edited(draw, *texts):
    """One of the texts, with some of its numbers, words and signs replaced."""
    parts = re.split(r"(\d+|\W)", draw(st.sampled_from(texts)))
    numbers = [at for at, part in enumerate(parts) if part.isdecimal()]
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.sampled_from(numbers) | st.integers(0, len(parts) - 1))
        parts[at] = draw(NUMBERS | st.sampled_from(parts) | st.text(max_size=2))
    return "".join(parts).encode()


def settled(report):
    """It has an outcome, and every format can tell it."""
    assert report.results or report.errors
    assert json.loads(document.of_check(report), parse_constant=pytest.fail)["schema"]
    assert (junit.as_junit(report, False) + markdown.of_report(report)).encode()


@given(
    st.dictionaries(st.text(min_size=1).map("x.{}".format), VALUES, max_size=6),
    st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=4), max_size=4),
    st.sampled_from(gguf.GGUFEndian),
    st.integers(1, 300),
)
def test_what_the_gguf_package_writes_is_read_back(tmp_path, values, shapes, order, step):
    writer = gguf.GGUFWriter(path := tmp_path / "x.gguf", "llama", endianess=order)
    for key, (kind, value) in values.items():
        writer.add_key_value(key, value, *((TYPE.ARRAY, kind) if isinstance(value, list) else (kind,)))
    for number, shape in enumerate(shapes):
        writer.add_tensor_info(f"t{number}", shape, None, 32, gguf.GGMLQuantizationType.F16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    header = parse(Chunks(data := path.read_bytes(), step))
    for key, (_, value) in values.items():
        _, found, items = header.metadata[key]
        assert ([*map(bytes.decode, found)] if items == "str" else list(found) if items else found) == value
    assert [list(tensor.shape[::-1]) for tensor in header.tensors] == shapes
    assert b"".join(header.encoded()) == data


@given(
    st.lists(st.tuples(st.integers(0, make_inputs.DATA_START - 1), st.integers(0, 255)), max_size=3),
    st.none() | st.integers(0, len(make_inputs.MODEL)),
)
def test_changed_and_cut_files(tmp_path, changes, end):
    data = bytearray(make_inputs.MODEL)
    for position, value in changes:
        data[position] = value
    (path := tmp_path / "x.gguf").write_bytes(data[:end])
    settled(ggufcheck.check(path, ["b2082", "latest"], vram="2x1G", keep_going=True))


@given(
    strung(
        "hf:",
        "ollama:",
        "https://",
        "file://",
        "hf.co/",
        "lmstudio://x?model=",
        "o/r",
        "/blob/main/",
        *"/:@#%[]~?\0",
    )
)
def test_references(text):
    with suppress(InputError):
        assert isinstance(references.format_ref(references.parse(text, "https://hub.test")), str)


@given(
    strung("b", "v", "ollama:", "ik_llama.cpp:", "version: ", "build ", ", commit ", "a8cfdbb9e", *".()-\n")
)
def test_versions(write, tmp_path, text):
    if text.strip() and not re.search(r"[/\\]|^[.~]", text):  # a path would be run
        settled(ggufcheck.check(write(), f"{text} ", keep_going=True))


@given(st.lists(st.tuples(FLAGS, WORDS), max_size=4), st.sampled_from(["b2082", "b6441", "latest"]))
def test_flags(write, pairs, runtime):
    flags = [word for pair in pairs for word in pair]
    settled(ggufcheck.check(write(), runtime, flags=flags, ram="1G", vram="2x4MiB", keep_going=True))


@given(
    st.sampled_from(["llama-bench", "llama-server", "koboldcpp", "env", "docker", "llama", "ollama", "sh"]),
    st.lists(FLAGS | WORDS | st.sampled_from(["-m", "-hf", "-p", "-pg", "-d", "--config", "--model=", "-"])),
)
def test_command_lines(program, words):
    with suppress(InputError):
        launches = parse_command(Command((program, *words), {}), lambda file: file).launches
        assert [parse_flags(flags) for flags in launches[:3]]


@given(edited(PLAN.replace(', "models/new.gguf"', "")))
def test_plans(write, tmp_path, text):
    write("models/old.gguf")
    (path := tmp_path / "plan.toml").write_bytes(text)
    with suppress(InputError):
        settled(ggufcheck.sweep(path, keep_going=True))


CONTEXT = """- CUDA0 : card (12000 MiB, 11000 MiB free)
load_tensors: offloaded 81/81 layers to GPU
load_tensors: CUDA0 model buffer size = 9000.00 MiB
llama_context: n_seq_max = 4
llama_context: n_ctx = 16384
llama_context: n_ubatch = 512
"""


@given(
    edited(UNKNOWN, *(opening() + CONTEXT + end for end in ("", LOADED, f"{NO_ROOM}for kv cache\n{GAVE_UP}")))
)
def test_logs(tmp_path, text):
    (path := tmp_path / "run.log").write_bytes(text)
    settled(ggufcheck.diagnose(path))
