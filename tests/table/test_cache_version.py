"""The cache version depends on contents alone, in a checkout and in an installed wheel."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from base64 import urlsafe_b64encode

import pytest

from ggufcheck import __version__
from ggufcheck.table import cache_version as hashing
from ggufcheck.util import files as paths
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    """A folder with a copy of the package, laid out as in a wheel."""
    for part, name in (("compat", ""), ("data", "data"), ("migrations", "migrations")):
        shutil.copytree(ROOT / part, tmp_path / "site/ggufcheck" / name)
    return tmp_path / "site"


def version_in(site):
    code = "from ggufcheck.table.cache_version import cache_version; print(cache_version())"
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()


def write_record(site):
    """Write RECORD as the specification "Recording installed projects" has it."""
    rows = ["../../../bin/ggufcheck,sha256=other,1"]
    for file in (site / "ggufcheck").rglob("*"):
        name = file.relative_to(site).as_posix()
        if file.suffix == ".pyc":
            rows.append(f"{name},,")
        elif file.is_file():
            digest = urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).rstrip(b"=").decode()
            rows.append(f"{name},sha256={digest},{file.stat().st_size}")
    record = site / f"ggufcheck-{__version__}.dist-info/RECORD"
    record.parent.mkdir(exist_ok=True)
    record.write_text("\r\n".join(rows), newline="")


def test_a_copy_with_other_modes_and_times_has_the_same_version(site):
    (site / "ggufcheck/data/llama.cpp/support.json").chmod(0o600)
    os.utime(site / "ggufcheck/__init__.py", (0, 0))
    assert version_in(site) == hashing.cache_version()


def test_a_wheel_has_the_version_of_its_checkout_and_takes_it_from_its_record(site):
    write_record(site)
    (site / "ggufcheck/data/flag_equivalents.json").write_text("[]")
    assert version_in(site) == hashing.cache_version()
    write_record(site)
    assert version_in(site) != hashing.cache_version()


@pytest.fixture
def table():
    file = paths.updated_tables() / "koboldcpp/support.json"
    file.parent.mkdir(parents=True)
    file.write_text("[1]")
    return file


def test_the_users_table_counts_by_its_contents(table):
    first = hashing.cache_version()
    table.chmod(0o600)
    assert hashing.cache_version() == first
    table.write_text("[22]")
    assert hashing.cache_version() != first
    table.write_text("[1]")
    assert hashing.cache_version() == first


def test_files_are_read_again_only_if_they_were_recent_or_the_note_is_damaged(table, monkeypatch):
    reads, read = [], hashing._hash_of_file
    monkeypatch.setattr(hashing, "_hash_of_file", lambda path: reads.append(path) or read(path))

    def in_new_process():
        hashing._remembered_hash.cache_clear()
        return hashing.updated_tables_hash(), len(reads)

    changed = table.stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: changed)
    expected, _ = in_new_process()
    monkeypatch.setattr(time, "time_ns", lambda: changed + 60 * 10**9)
    assert (in_new_process(), in_new_process()) == ((expected, 2), (expected, 2))
    (note,) = paths.cache_folder().glob("hashes/*")
    note.write_text(note.read_text()[:-5])
    assert in_new_process() == (expected, 3)
