"""The property that every cache must keep: with the database, a check gives what it gives without."""

import os
import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ggufcheck
from ggufcheck.database.scan import scan
from ggufcheck.database.search import Filters, find_models
from ggufcheck.util import files as paths
from support import ROOT
from support.outside import rows
from support.recipe import build

pytestmark = pytest.mark.slow

BUILD = 6441
VARIANTS = {
    "healthy": {},
    "unknown architecture": {"general.architecture": "acme"},
    "broken template": {"tokenizer.chat_template": "{% if %}"},
    "good template": {"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"},
}
NAMES = st.sampled_from(["a.gguf", "b.gguf"])
FLAGS = st.sampled_from([(), ("--jinja",), ("-ctv", "q8_0")])
STEPS = st.one_of(
    st.tuples(st.just("write"), NAMES, st.sampled_from(sorted(VARIANTS))),
    st.tuples(st.just("corrupt"), NAMES),
    st.tuples(st.just("delete"), NAMES),
    st.tuples(st.just("swap")),
    st.tuples(st.just("edit_table")),
    st.tuples(st.just("check_during_fault"), FLAGS),
    st.tuples(st.just("scan_during_fault")),
    st.tuples(st.just("compare"), FLAGS),
)


def toggle_llama(table):
    """Take the architecture `llama` from every build of a table, or give it back."""
    file = table / "support.json"
    text = file.read_text("utf-8")
    present, absent = '"kind":"architecture","name":"llama",', '"kind":"architecture","name":"LLAMA",'
    assert present in text or absent in text
    file.write_text(
        text.replace(present, absent) if present in text else text.replace(absent, present), "utf-8"
    )


def no_child_processes():
    return patch("subprocess.Popen", side_effect=OSError(24, "Too many open files"))


class Desk:
    """A folder of models and a database, and the things that happen to them."""

    def __init__(self, root):
        self.folder = root / "models"
        self.folder.mkdir()
        self.database = root / "models.db"
        self.write("always.gguf", "broken template")

    def write(self, name, variant):
        build({"base": "tiny-bpe", "metadata": VARIANTS[variant]}, self.folder / name)

    def corrupt(self, name):
        (self.folder / name).write_text("<html>")

    def delete(self, name):
        (self.folder / name).unlink(missing_ok=True)

    def swap(self):
        for old, new in (("a.gguf", "moving"), ("b.gguf", "a.gguf"), ("moving", "b.gguf")):
            if (self.folder / old).exists():
                (self.folder / old).rename(self.folder / new)

    def edit_table(self):
        toggle_llama(paths.updated_tables() / "llama.cpp")

    def check(self, flags, database):
        report = ggufcheck.check(self.folder, BUILD, flags=flags, database=database, keep_going=True)
        return report.results, [str(error) for error in report.errors]

    def check_during_fault(self, flags):
        with no_child_processes():
            self.check(flags, self.database)

    def scan_during_fault(self):
        with no_child_processes():
            scan([str(self.folder)], self.database)

    def compare(self, flags):
        assert self.check(flags, self.database) == self.check(flags, None)

    def compare_search(self):
        scan([str(self.folder)], self.database)
        for runtime in (BUILD, 9222):
            fresh = ggufcheck.check(self.folder, runtime, keep_going=True).results
            found = find_models(self.database, Filters(), loads_on=[f"b{runtime}"])
            assert [row["ref"] for row in found.rows] == [
                result.model.ref for result in fresh if result.loads
            ]


@settings(max_examples=10, phases=[Phase.generate])  # shrinking would take minutes
@given(steps=st.lists(STEPS, min_size=4, max_size=8))
def test_after_any_changes_and_faults(tmp_path_factory, steps):
    table = paths.updated_tables() / "llama.cpp"
    if not table.exists():
        shutil.copytree(ROOT / "data/llama.cpp", table)
    shutil.copy(ROOT / "data/llama.cpp/support.json", table)
    desk = Desk(tmp_path_factory.mktemp("desk"))
    for name, *arguments in steps:
        getattr(desk, name)(*arguments)
    desk.compare(("--jinja",))
    desk.compare_search()


def test_an_interrupted_check_is_unknown_and_is_not_stored(write, db):
    model = write(metadata=VARIANTS["broken template"])
    with no_child_processes():
        report = ggufcheck.check(model, "b9222", database=db)
    assert report.verdict == "unknown"
    assert rows(db, "SELECT * FROM checks") == rows(db, "SELECT * FROM model_builds") == []
    assert ggufcheck.check(model, "b9222", database=db).verdict == "fails"


@pytest.fixture
def installed(tmp_path):
    """A copy of the package whose files may be edited, and a function that runs Python with it."""
    package = tmp_path / "site/ggufcheck"
    shutil.copytree(ROOT / "compat", package)
    for part in ("data", "migrations"):
        shutil.copytree(ROOT / part, package / part)

    def python(code):
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
        return done.stdout.decode().strip()

    return package, python


def test_an_edit_to_the_shipped_table_changes_the_stored_verdict(installed, write, db):
    package, python = installed
    check = f"import ggufcheck; print(ggufcheck.check({write()!r}, database={str(db)!r}).verdict)"
    assert python(check) == "ok"
    toggle_llama(package / "data/llama.cpp")
    assert python(check) == "fails"


def test_every_kind_of_file_is_part_of_the_cache_version(installed):
    package, python = installed
    version = "from ggufcheck.table.cache_version import cache_version; print(cache_version())"
    versions = [python(version)]
    assert python(version) in versions
    for pattern in ("data/llama.cpp/layout/*", "data/*/arguments/*", "data/*/commits.json", "launch/*.py"):
        with next(package.glob(pattern)).open("a") as file:
            file.write("\n")
        versions.append(python(version))
    assert len(set(versions)) == len(versions)
