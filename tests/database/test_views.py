import json
import re

import gguf
import pytest
import requests

from ggufcheck.database.views import VIEWS
from support import ROOT
from support.outside import dump, rows


def test_the_help_the_errors_and_the_manual_list_every_view_and_column(write, run, db):
    run("scan", write())
    assert sorted(VIEWS) == sorted(dump(db))
    assert set(VIEWS) <= set(re.findall(r"\w+", run("query", "--help").stdout))
    manual = (ROOT / "docs/database.md").read_text("utf-8")
    for view in VIEWS:
        columns = [name for (name,) in rows(db, f"SELECT name FROM pragma_table_info('{view}')")]
        assert f"| `{view}` | {', '.join(columns)} |" in manual
        done = run("query", f"SELECT absent FROM {view.upper()}")
        assert (done.exit_code, set(columns) <= set(re.findall(r"\w+", done.stderr))) == (2, True)


def test_tensors_are_those_that_the_formats_own_reader_finds(write, run, db):
    odd = {
        "blk.{0,61..64,125,126,1000}.extra.weight": {"shape": [256, 2], "type": "q4_k"},
        "blk.{1,62}.extra.weight": {"shape": [256, 2], "type": "q8_0"},
        "blk.007.padded": [4],
        "blk.1.ffn_up.3.weight": [4],
        "v.blk.99999999999999999999.x": [4],
        "ends.in.5": [4],
    }
    run("scan", path := write(tensors=odd))
    expected = [
        (tensor.name, tensor.tensor_type.name, json.dumps(tensor.shape.tolist()), tensor.n_bytes)
        for tensor in gguf.GGUFReader(path).tensors
    ]
    assert rows(db, "SELECT name, type, shape, bytes FROM tensors ORDER BY 1") == sorted(expected)


def test_digests_tell_which_files_share_a_vocabulary_or_a_template(write, run, db, tmp_path):
    template = {"tokenizer.chat_template": "{{ messages[0].content }}"}
    write("m/a.gguf")
    write("m/b.gguf", metadata=template, tensors={"output.weight": "q8_0"})
    write("m/c.gguf", metadata=template, vocab={"tokens": [{"id": 400, "text": "<x>"}]})
    write("m/d.gguf", vocab={"tokens": [{"id": 400, "text": "<x>", "type": "user_defined"}]})
    write("m/e.gguf", vocab={"merges": 10})
    run("scan", tmp_path / "m")
    for column, sharing in (("vocab_digest", "a.gguf b.gguf"), ("template_digest", "b.gguf c.gguf")):
        sql = (
            f"SELECT a.file || ' ' || b.file FROM models a JOIN models b USING ({column}) WHERE a.ref < b.ref"
        )
        assert sharing in [pair for (pair,) in rows(db, sql)]
    assert rows(db, "SELECT count(DISTINCT vocab_digest), count(DISTINCT sha256) FROM models") == [(4, 0)]


def test_sha256_is_the_hubs(hub, write, run, db):
    write("hub/o/r/m.gguf")
    [listed] = requests.get(f"{hub()}/api/models/o/r/tree/main", timeout=5).json()
    run("scan", "hf:o/r")
    assert rows(db, "SELECT sha256 FROM models") == [(listed["lfs"]["oid"],)]


@pytest.mark.parametrize(
    ("used", "experts", "idle"),
    [
        (2, {"blk.0.ffn_up_exps.weight": [256, 32, 8], "blk.0.ffn_up_exps.bias": [32, 8]}, 6 * 257 * 32),
        (2, {"blk.0.ffn_up.{0..7}.weight": [256, 32]}, 6 * 256 * 32),
        (2, {"blk.0.ffn_up_shexp.weight": [256, 32], "blk.0.ffn_norm_exps.weight": [256]}, 0),
        (None, {"blk.0.ffn_up_exps.weight": [256, 32, 8]}, None),
    ],
)
def test_active_parameters_leave_out_the_idle_experts(write, run, db, used, experts, idle):
    counts = {"llama.expert_count": 8} | ({"llama.expert_used_count": used} if used else {})
    run("scan", write("dense.gguf"), write("sparse.gguf", metadata=counts, tensors=experts))
    assert rows(db, "SELECT parameters - active_parameters FROM models ORDER BY file") == [(0,), (idle,)]


def test_builds_and_advisories_are_there_for_a_query_and_after_a_scan(write, run, db):
    run(model := write())
    queries = ("SELECT * FROM builds WHERE build = 5649", "SELECT * FROM advisories")
    asked = [json.loads(run("query", sql, "--json").stdout) for sql in queries]
    assert (asked[0][0]["date"], bool(asked[1])) == ("2025-06-13", True)
    for _ in range(2):
        run("scan", model)
        assert [rows(db, sql) for sql in queries] == [
            [tuple(row.values()) for row in found] for found in asked
        ]
