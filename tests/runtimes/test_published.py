"""A published table, from `runtimes pack` over a loopback server to the verdicts of `runtimes update`."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import zstandard

from ggufcheck import __version__
from ggufcheck.runtimes import update as mining
from ggufcheck.runtimes.published import address, archive, fetch
from ggufcheck.table import cache_version, fetched
from ggufcheck.table.current import current_table
from ggufcheck.table.directory import FORMAT
from ggufcheck.util import files
from support.facts import TABLE

pytestmark = pytest.mark.slow

NEW_BUILD = TABLE.timeline.newest + 100
NEW_TOKENIZER = "not-yet-invented"
NEW_NOTE = "Something that was learnt later."


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(archive, "_COMPRESSION_LEVEL", 1)
    monkeypatch.setattr(os, "fsync", lambda file: None)


@pytest.fixture(scope="module")
def shipped():
    data = files.shipped_data()
    return {file.relative_to(data).as_posix(): file.read_bytes() for file in data.rglob("*.json")}


def edited(contents, name, change):
    return contents | {name: json.dumps(change(json.loads(contents[name]))).encode()}


def with_build(contents, build):
    return edited(
        contents,
        "llama.cpp/builds.json",
        lambda builds: builds | {"snapshots": [*builds["snapshots"], build]},
    )


def ended(contents, kind, name):
    """The table in which the new build no longer has a fact."""

    def end(entries):
        for entry in entries:
            if (entry["kind"], entry["name"]) == (kind, name) and entry["spans"][-1][1] is None:
                entry["spans"][-1][1] = NEW_BUILD
        return entries

    return edited(contents, "llama.cpp/support.json", end)


@pytest.fixture(scope="module")
def newer(shipped):
    """The shipped data with one more build, a pre-tokenizer that it adds, and more hand-kept knowledge."""
    fact = {
        "kind": "pre_tokenizer",
        "name": NEW_TOKENIZER,
        "spans": [[NEW_BUILD, None]],
        "evidence": "snapshot",
    }
    contents = edited(with_build(shipped, NEW_BUILD), "llama.cpp/support.json", lambda facts: [*facts, fact])
    return edited(contents, "jan/profile.json", lambda profile: profile | {"note": NEW_NOTE})


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        name = self.path.rpartition("/")[2]
        body = self.server.files.get(name)
        fault = self.server.faults.get(name, "")
        if fault == "silence":
            self.server.over.wait()
            return
        is_moved = fault.startswith(("http:", "/")) and self.path != fault
        self.send_response(302 if is_moved else 200 if body else 404)
        if is_moved:
            self.send_header("Location", fault)
        body = b"" if is_moved else body or b""
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault in ("short", "stall") else body)
        if fault == "stall":
            self.server.over.wait()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    """A server at the default address. `publish` gives it a table."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    server.requests, server.files, server.faults, server.over = [], {}, {}, threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"

    def publish(table, **fields):
        packed = table if isinstance(table, bytes) else archive.pack(table)
        listing = {
            "format": FORMAT,
            "reader": fetched.READER,
            "serial": 7,
            "built": "2027-01-01",
            "file": "table.tar.zst",
            "bytes": len(packed),
            "sha256": hashlib.sha256(packed).hexdigest(),
            "miner": __version__,
            "covers": {"llama.cpp": NEW_BUILD},
        }
        index = {"schema": 1, "tables": [listing | fields]}
        server.files = {"table.tar.zst": packed, "index.json": json.dumps(index).encode()}

    server.publish = publish
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("GGUFCHECK_TABLE_URL", f"{server.url}/tables")
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def model(write):
    return write("new.gguf", metadata={"tokenizer.ggml.pre": NEW_TOKENIZER})


@pytest.fixture
def refused(run):
    """Update, and see that it stops with one line and changes nothing."""

    def refused(reason, *arguments):
        before = cache_version.cache_version()
        done = run("runtimes", "update", *arguments)
        assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
        assert reason in done.stderr
        fetched.look_again()
        assert cache_version.cache_version() == before

    return refused


def has_new_knowledge():
    return files.read_knowledge("jan/profile.json").get("note") == NEW_NOTE


def test_an_update_takes_two_requests_and_no_git_or_token(site, newer, model, run, monkeypatch):
    site.publish(newer)
    for name, value in {"PATH": "", "HF_TOKEN": "hf_secret", "HF_ENDPOINT": site.url}.items():
        monkeypatch.setenv(name, value)

    def check():
        document = json.loads(run(model, "-r", f"b{NEW_BUILD}", "--json").stdout)
        return document["results"][0]["verdict"], document["table"]["serial"]

    assert (check(), has_new_knowledge(), site.requests) == (("unknown", None), False, [])
    done = run("runtimes", "update")
    assert done.exit_code == 0
    assert f"1 model that did not load now does, on `latest`:\n  {model}\n" in done.stdout
    assert (check(), has_new_knowledge()) == (("ok", 7), True)
    assert site.requests == [("/tables/index.json", None), ("/tables/table.tar.zst", None)]
    assert run("runtimes", "update").stdout.startswith("Up to date")
    assert run("runtimes", "update", "--check").exit_code == 0
    assert [path for path, _ in site.requests[2:]] == ["/tables/index.json"] * 2


def test_a_model_that_no_longer_loads_is_named(site, newer, write, run):
    path = write(metadata={"tokenizer.ggml.pre": "qwen2"})
    assert run(path).exit_code == 0
    site.publish(ended(newer, "pre_tokenizer", "qwen2"))
    document = json.loads(run("runtimes", "update", "--json").stdout)
    assert document["models"] == {"now_load": [], "no_longer_load": [path]}


def test_check_reads_only_the_index(site, run):
    site.publish(b"anything")
    assert (run("runtimes", "update", "--check").exit_code, len(site.requests)) == (1, 1)
    assert not files.fetched_tables().exists()


@pytest.mark.parametrize("name", ["index.json", "table.tar.zst"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("short", "ended early"),
        ("stall", "stalled"),
        ("silence", "no answer in time"),
        ("absent", "HTTP 404"),
        ("page", "index.json"),
    ],
)
def test_a_fault_of_the_server_changes_nothing(site, refused, monkeypatch, name, fault, reason):
    if fault in ("stall", "silence"):
        monkeypatch.setattr("ggufcheck.sources.http.TIMEOUT", 1)
        monkeypatch.setattr("ggufcheck.sources.http.MAX_TIMEOUTS", 1 if fault == "silence" else 3)
    site.publish(bytes(1000))
    site.faults[name] = fault
    site.files[name] = {"absent": None, "page": b"<html>Log in</html>"}.get(fault, site.files[name])
    refused(reason)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"sha256": "0" * 64}, "SHA-256"),
        ({"bytes": 10}, "longer than"),
        ({"bytes": 1 << 40}, "larger than"),
        ({"reader": fetched.READER + 1}, "later release"),
        ({"format": FORMAT + 1}, "later release"),
        ({"format": FORMAT - 1}, "no table of format"),
        ({"file": "../table.tar.zst"}, "not an index"),
        ({"serial": "7"}, "not an index"),
        ({}, "not a whole tar"),
    ],
)
def test_a_wrong_listing_is_refused(site, refused, fields, reason):
    site.publish(bytes(1000), **fields)
    refused(reason)


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        ({"name": "../x.json"}, "not a plain JSON file"),
        ({"name": "/x.json"}, "not a plain JSON file"),
        ({"name": "a\\..\\..\\x.json"}, "not a plain JSON file"),
        ({"name": "x.py"}, "not a plain JSON file"),
        ({"type": tarfile.SYMTYPE, "linkname": "y.json"}, "not a plain JSON file"),
        ({"type": tarfile.LNKTYPE, "linkname": "y.json"}, "not a plain JSON file"),
        ({"size": 65 << 20}, "unpacks to more than"),
        ({"size": 3}, "is not JSON"),
    ],
)
def test_an_archive_holds_only_plain_json_files(site, refused, member, reason):
    entry = tarfile.TarInfo("x.json")
    for field, value in member.items():
        setattr(entry, field, value)
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as writer:
        writer.addfile(entry, io.BytesIO(bytes(entry.size)))
    site.publish(zstandard.compress(tar.getvalue(), 1))
    refused(reason)
    assert not files.fetched_tables().exists()


def without(contents, prefix):
    return {name: content for name, content in contents.items() if not name.startswith(prefix)}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda table: {f"{number}.json": b"0" for number in range(5001)}, "more than 5,000 files"),
        (lambda table: ended(table, "tokenizer", "llama"), "fails the known models"),
        (lambda table: ended(table, "architecture", "llama"), "the known models"),
        (lambda table: edited(table, "llama.cpp/commits.json", lambda ids: ids[1:]), "commit ids"),
        (lambda table: table | {"ollama/support.json": b"[1]"}, "cannot be read"),
        (lambda table: table | {"symptoms.json": b"7"}, "cannot read the published table"),
        (lambda table: without(table, "ollama/"), "ollama"),
        (lambda table: without(table, "symptoms"), "lacks symptoms.json"),
    ],
)
def test_an_unsound_table_is_refused(site, newer, refused, spoil, reason):
    site.publish(spoil(newer))
    refused(reason)


def test_a_lower_serial_is_refused(site, newer, run, refused):
    site.publish(newer)
    run("runtimes", "update")
    site.publish(b"earlier", serial=6)
    refused("is older than")


def test_the_table_that_this_release_reads_is_taken_and_a_later_one_is_mentioned(site):
    site.publish(b"anything")
    index = json.loads(site.files["index.json"])
    index["tables"].append(index["tables"][0] | {"serial": 8, "reader": fetched.READER + 1, "new field": 1})
    site.files["index.json"] = json.dumps(index).encode()
    offer = fetch.find_offer(site.url)
    assert (offer.listing.serial, len(offer.warnings)) == (7, 1)


def test_redirects_are_followed_but_not_off_https(site, refused, monkeypatch):
    site.publish(b"anything")
    site.faults["index.json"] = "/moved/index.json"
    assert fetch.find_offer(f"{site.url}/tables/index.json").is_new
    monkeypatch.setattr(address, "_is_loopback", lambda host: host == "127.0.0.1")
    elsewhere = f"http://localhost:{site.server_port}/index.json"
    site.faults["index.json"] = elsewhere
    refused("only over HTTPS")
    refused("only over HTTPS", "--from", elsewhere)
    assert "/index.json" not in [path for path, _ in site.requests]


def test_an_update_that_is_killed_leaves_the_table_and_the_next_one_works(site, newer, run):
    site.publish(newer)
    code = """if True:
        import os, pathlib, ggufcheck.commands
        os.fsync = lambda file: None
        pathlib.Path.rename = lambda *paths: os._exit(9)
        ggufcheck.commands.cli(["runtimes", "update"])"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    fetched.look_again()
    assert current_table().timeline.newest == TABLE.timeline.newest
    (left,) = files.fetched_tables().iterdir()
    os.utime(left, (0, 0))
    assert run("runtimes", "update").exit_code == 0
    assert (current_table().timeline.newest, left.exists()) == (NEW_BUILD, False)


def test_a_check_that_has_begun_keeps_its_table(site, newer, run, model, judge, monkeypatch):
    site.publish(newer)
    run("runtimes", "update")
    version = cache_version.cache_version()
    os.utime(files.data_folder(), (0, 0))
    site.publish(with_build(newer, NEW_BUILD + 1), serial=8)
    with monkeypatch.context() as another_process:
        another_process.setattr(fetched, "look_again", lambda: None)
        run("runtimes", "update")
    assert (judge(model, "latest").runtime.build, cache_version.cache_version()) == (NEW_BUILD, version)
    fetched.look_again()
    assert judge(model, "latest").runtime.build == NEW_BUILD + 1
    assert cache_version.cache_version() != version


@pytest.mark.parametrize("how", ["upgraded", "earlier release", "builds only"])
def test_a_table_that_may_be_older_than_the_shipped_data_only_adds_builds(
    site, newer, run, model, judge, monkeypatch, how
):
    outdated = {"kind": "pre_tokenizer", "name": "mistaken", "spans": [[5000, 6000]], "evidence": "history"}
    table = edited(newer, "llama.cpp/support.json", lambda facts: [*facts, outdated])
    site.publish(table, miner="0.0.1" if how == "earlier release" else __version__)
    assert run("runtimes", "update", *["--builds-only"] * (how == "builds only")).exit_code == 0
    if how == "upgraded":
        assert has_new_knowledge()
        monkeypatch.setattr(cache_version, "installed_hash", lambda: "another")
        monkeypatch.setattr("ggufcheck.table.current._load_table", lambda *key: mining.load_table(None))
        assert run("runtimes", "update").stdout.startswith("Up to date")
    assert not has_new_knowledge()
    assert "mistaken" not in current_table().timeline.history("pre_tokenizer")
    assert judge(model, f"b{NEW_BUILD}").loads


def test_what_the_user_has_mined_further_is_kept_and_packed(site, newer, run, tmp_path, monkeypatch):
    for name, content in with_build(newer, NEW_BUILD + 1).items():
        if name.startswith("llama.cpp/"):
            (files.updated_tables() / name).parent.mkdir(parents=True, exist_ok=True)
            (files.updated_tables() / name).write_bytes(content)
    site.publish(newer)
    run("runtimes", "update")
    listing = json.loads(run("runtimes", "pack", tmp_path / "stick", "--json").stdout)["published"]
    assert (listing["serial"], listing["covers"]["llama.cpp"]) == (8, NEW_BUILD + 1)

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    assert run("runtimes", "update", "--from", tmp_path / "stick").exit_code == 0
    assert (current_table().timeline.newest, has_new_knowledge()) == (NEW_BUILD + 1, True)


def test_packing_twice_gives_equal_bytes_and_keeps_the_tables_of_other_releases(run, tmp_path):
    for folder in ("one", "one", "two"):
        assert run("runtimes", "pack", tmp_path / folder).exit_code == 0
    (one,), (two,) = (list((tmp_path / folder).glob("*.zst")) for folder in ("one", "two"))
    assert (one.name, one.read_bytes()) == (two.name, two.read_bytes())
    index = tmp_path / "one/index.json"
    (listing,) = json.loads(index.read_bytes())["tables"]
    index.write_text(json.dumps({"schema": 1, "tables": [listing | {"reader": 0, "sha256": "0" * 64}]}))
    run("runtimes", "pack", tmp_path / "one")
    assert [table["serial"] for table in json.loads(index.read_bytes())["tables"]] == [1, 2]


@pytest.mark.parametrize(
    ("origin", "has_address"),
    [
        ("https://github.com/owner/gguf.check.git", True),
        ("ssh://git@github.com/owner/gguf.check", True),
        ("https://user:token@github.com/owner/gguf.check/archive/main.zip", True),
        ("https://example.com/github.com/owner/gguf.check", False),
        ("file:///src/ggufcheck", False),
        (None, False),
    ],
)
def test_the_default_address_is_a_release_of_the_repository_of_origin(monkeypatch, origin, has_address):
    package = SimpleNamespace(read_text=lambda name: origin and json.dumps({"url": origin}))
    monkeypatch.setattr(address.metadata, "distribution", lambda name: package)
    release = "https://github.com/owner/gguf.check/releases/download/table"
    assert address.default_address() == (release if has_address else None)


def test_it_mines_if_asked_to_or_if_no_address_is_known(site, run, refused, monkeypatch):
    mined = []
    monkeypatch.setattr(mining, "update_table", lambda sources, **options: mined.append(sources) or ([], []))
    run("runtimes", "update", "--mine")
    run("runtimes", "update", "ollama")
    assert run("runtimes", "update", "--mine", "--check").exit_code == 2
    monkeypatch.setattr(address, "default_address", lambda: None)
    run("runtimes", "update")
    refused("No address", "--check")
    assert (mined, site.requests) == ([{}, {"ollama": None}, {}], [])
