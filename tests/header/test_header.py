import gguf
import numpy as np
import pytest

from ggufcheck.errors import InputError
from ggufcheck.header.parser import parse
from support import make_inputs
from support.facts import Chunks, read


@pytest.fixture
def written(tmp_path):
    path = tmp_path / "written.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(2)
    writer.add_head_count_kv([2, 1])
    writer.add_int64("x.negative", -5)
    writer.add_float64("x.fraction", 0.1)
    writer.add_bool("x.flag", True)
    writer.add_token_list(["<s>", "é", "x" * 300])
    writer.add_token_types([3, 1, 1])
    writer.add_bos_token_id(0)
    writer.add_tensor("a.weight", np.zeros((3, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("blk.1.nextn.enorm.weight", np.zeros(7, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_architecture_is_told_before_the_header_ends(written):
    data, told = written.read_bytes(), []
    with pytest.raises(InputError, match="incomplete"):
        parse(Chunks(data[: data.index(b"tokenizer.ggml.tokens")], 16), on_architecture=told.append)
    assert told == ["llama"]


def test_agrees_with_the_gguf_package(written):
    theirs, ours = gguf.GGUFReader(written), read(written)
    fields = {name: field.contents() for name, field in theirs.fields.items() if not name.startswith("GGUF.")}
    assert ours.summary.metadata == fields
    assert [
        (t.name, list(t.shape), t.type, ours.header.data_start + t.offset) for t in ours.header.tensors
    ] == [(t.name, t.shape.tolist(), t.tensor_type, t.data_offset) for t in theirs.tensors]
    assert ours.summary.tensor_types == {t.tensor_type.name: (1, t.n_bytes) for t in theirs.tensors}


def test_extracts_facts(written):
    summary = read(written).summary
    assert (summary.quant, summary.parameters, summary.head_count_kv) == ("Q8_0", 103, [2, 1])
    assert (summary.mtp_layers, summary.mtp_layers_present) == (None, 1)
    assert summary.bits_per_weight == round(8 * (102 + 14) / 103, 3)
    bos = summary.tokenizer.special["bos"]
    assert (bos.id, bos.text, bos.type) == (0, "<s>", "control")


@pytest.mark.parametrize("step", [1, 7, 4096])
@pytest.mark.parametrize("sized", [True, False])
def test_any_chunking_gives_the_same_header(step, sized):
    whole, pieces = parse(Chunks(make_inputs.MODEL)), parse(Chunks(make_inputs.MODEL, step, sized))
    assert (pieces.tensors, pieces.length) == (whole.tensors, whole.length)
    assert list(pieces.strings("tokenizer.ggml.tokens")) == make_inputs.TOKENS


@pytest.mark.parametrize("step", [100, 1 << 20])
def test_long_lists_of_strings_of_any_length(step):
    tokens = [
        *make_inputs.TOKENS,
        *(b"\0\n" * (number % 7 if number % 401 else number) for number in range(3000)),
    ]
    header = parse(Chunks(make_inputs.header(*make_inputs.llama(tokens))[0], step))
    assert list(header.strings("tokenizer.ggml.tokens")) == tokens
    assert len(header.tensors) == 11


@pytest.mark.parametrize("sized", [True, False])
def test_every_cut_inside_the_header_is_called_incomplete(sized):
    for end in range(4, parse(Chunks(make_inputs.MODEL)).length, 13):
        with pytest.raises(InputError, match="incomplete"):
            parse(Chunks(make_inputs.MODEL[:end], sized=sized))


def test_a_type_that_nobody_knows_is_counted_but_not_sized(write, judge):
    model = judge(write(tensors={"blk.0.ffn_up.weight": 137})).model
    assert model.tensor_types["type 137"] == (1, None)
    assert model.bits_per_weight is None
