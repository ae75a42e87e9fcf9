"""Plans, templates, logs and lists, as people save them."""

import gzip

import pytest

from ggufcheck.database.scan import is_list, read_list
from ggufcheck.errors import InputError
from ggufcheck.sources.text_files import read_log, read_text

LIMIT = 1000


def expand_lists(refs):
    return [found for ref in refs for found in (read_list(ref)[0] if is_list(ref) else [ref])]


@pytest.fixture
def save(tmp_path):
    def save(data, name="saved.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return str(path)

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["", "ab", "€½.gguf\n", "\n\n½.gguf\n", "ÃƒÂ©", "hf:o/ÉéÉ→\n", "模型▁😀", "# coding: cp1252\né"]
)
def test_unicode_is_never_taken_for_another_encoding(save, text, encoding):
    assert read_text(save(text.encode(encoding)), "plan", LIMIT) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_typed_text_without_a_byte_order_mark(save, encoding):
    assert read_text(save("größe\r\nb\r\n\x1a".encode(encoding)), "plan", LIMIT) == "größe\nb\n"


def test_an_unknown_encoding_is_named_as_the_cause(save):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(save("、模型".encode("shift_jis")), "plan", LIMIT)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_value_cut_in_mid_character_spoils_nothing_else(save, pack):
    log = "modèle.gguf\r\n".encode() + "▁".encode()[:2] + b"...\n"
    assert read_log(save(pack(log)), LIMIT) == "modèle.gguf\n\ufffd...\n"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (gzip.compress(b"line\n" * 1000), "over the limit"),
        (gzip.compress(b"line\n")[:-6], "damaged or incomplete"),
        (gzip.compress(b"line\n")[:10] + b"\xff" * 20, "damaged or incomplete"),
        (gzip.compress(b"GGUF\3\0\0\0"), "a model, not a log"),
    ],
    ids=["too long", "cut", "garbled", "model"],
)
def test_a_bad_gzipped_log(save, data, said):
    with pytest.raises(InputError, match=said):
        read_log(save(data), LIMIT)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_a_lists_paths_start_from_its_folder(save, tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    save(b"", "lists/take #2.gguf")
    save(b"", "lists/sub/folder/x.gguf")
    lines = {
        "é.gguf  # a comment": "é.gguf",
        '"b #1.gguf" # quoted': "b #1.gguf",
        "take #2.gguf # it exists": "take #2.gguf",
        "sub/folder": "sub/folder",
        "sub/mistyped": "sub/mistyped",
    }
    remote = ["hf:o/r/x.gguf#dev", "o/r:Q8_0", "o/r", "hf:o", "ollama:tiny", "https://files.test/a.gguf"]
    text = "\r\n".join(["# title", *lines, "", *(f"{ref}\t# why" for ref in remote)])
    save(text.encode(encoding), "lists/all.gguf.txt")
    paths = [str(tmp_path / "lists" / name) for name in lines.values()]
    assert list(expand_lists(["lists/all.gguf.txt"])) == [*paths, *remote]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.gguf", b"<html>"),
        ("a.gguf.part1of2", b"text"),
        ("blob", b"GGUF\3"),
        ("a.safetensors", b'PA\0\0\0\0\0\0{"a": 1}'),
        ("a.zip", b"PK\3\4"),
    ],
)
def test_what_is_not_a_list(save, name, data):
    path = save(data, name)
    assert list(expand_lists([path])) == [path]
