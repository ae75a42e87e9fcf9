import json

import pytest

from support.outside import rows


def renamed(run, ref, *words):
    changes = json.loads(run("inspect", ref, "--diff", "--json", *words).stdout)["changes"]
    return [(change["old"], change["new"]) for change in changes if change["name"] == "general.name"]


@pytest.mark.parametrize("on_hub", [False, True])
def test_one_reference_is_compared_with_its_earlier_revision(hub, write, run, db, on_hub):
    path = write("hub/o/r/m-Q8_0.gguf", metadata={"general.name": "first"})
    hub()
    ref = "hf:o/r:Q8_0" if on_hub else path
    done = run("inspect", ref, "--diff")
    assert (done.exit_code, "no earlier revision" in done.stderr) == (2, True)
    for old, new in (("first", "second"), ("second", "the third")):
        write("hub/o/r/m-Q8_0.gguf", metadata={"general.name": new})
        assert renamed(run, ref) == renamed(run, ref) == renamed(run, ref, "--offline") == [(old, new)]
    [(pinned,)] = rows(db, "SELECT ref FROM models WHERE name = 'second'")
    assert renamed(run, pinned, "--offline") == [("first", "second")]


def test_a_read_only_database_gives_the_earlier_revision(write, run, db):
    run("scan", write(metadata={"general.name": "first"}))
    data = bytearray(db.read_bytes())
    data[18] = 3  # SQLite only reads a file with a later write version, even as root
    db.write_bytes(data)
    assert renamed(run, write(metadata={"general.name": "second"})) == [("first", "second")]
