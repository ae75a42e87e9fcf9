"""The cache of mined source trees, and how git is run."""

import logging
import re
import shutil
import subprocess
import tempfile

import pytest

from ggufcheck.errors import InputError
from ggufcheck.mining import Repository, copy_sources, mine_tree, sourcetree
from ggufcheck.mining.miner import Miner
from ggufcheck.mining.review.known_models import wrong_verdicts
from ggufcheck.mining.tree import PATTERNS, Tree
from support.facts import TABLE
from support.runtime_tree import PLAIN, commit, git, write_tree


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


@pytest.fixture
def sources(tmp_path):
    return write_tree(tmp_path / "sources", {"alpha": PLAIN})


@pytest.fixture
def mine(sources, tmp_path, caplog):
    """Mine the sources, and tell whether the result came from the cache."""

    def mine():
        caplog.clear()
        with caplog.at_level(logging.INFO, "ggufcheck"):
            timeline = mine_tree(sources, tmp_path / "cache", TABLE, wrong_verdicts)
        assert list(timeline.history("architecture")) == ["alpha"]
        return "cached" if "mined earlier" in caplog.text else "mined"

    return mine


def test_a_result_is_reused_until_the_sources_or_the_miner_change(mine, sources, monkeypatch):
    assert [mine(), mine()] == ["mined", "cached"]
    with (sources / "llama.cpp").open("a") as file:
        file.write("// edited\n")
    assert [mine(), mine()] == ["mined", "cached"]
    code = sourcetree._miner_code()
    assert "extractors/loader.py" in code
    monkeypatch.setattr(sourcetree, "_miner_code", lambda: code | {"extractors/loader.py": b""})
    assert mine() == "mined"


def test_a_damaged_result_is_mined_again(mine, tmp_path):
    mine()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    assert [mine(), mine()] == ["mined", "cached"]


@pytest.mark.parametrize("step", [(Miner, "examine"), (sourcetree.Path, "replace")])
def test_an_interruption_leaves_nothing_in_the_cache(mine, tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, interrupt)
        mine()
    assert not list(tmp_path.glob("cache/*"))
    assert mine() == "mined"


def test_an_interrupted_copy_keeps_the_old_one_and_no_temporary_folder(sources, tmp_path, monkeypatch):
    commit(sources)
    target = tmp_path / "forks/mine"
    copy_sources(Repository(sources), target)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(shutil, "copytree", interrupt)
    with pytest.raises(KeyboardInterrupt):
        copy_sources(Repository(sources), target)
    assert sourcetree.is_source_tree(target)
    assert [*temporary.iterdir(), *target.parent.iterdir()] == [target]


def test_git_gets_its_input_as_bytes(tmp_path, monkeypatch):
    """In text mode, Windows would turn each LF into CRLF."""
    git(tmp_path, "init")
    run, inputs = subprocess.run, []

    def recording(command, **options):
        inputs.append(options["input"])
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", recording)
    assert Repository(tmp_path).git("stripspace", stdin="é\nb\n") == "é\nb\n"
    assert inputs == ["é\nb\n".encode()]


def test_git_commands_are_logged_without_a_urls_secrets(tmp_path, caplog):
    git(tmp_path, "init")
    with caplog.at_level(logging.INFO, "ggufcheck"):
        Repository(tmp_path).git("config", "remote.origin.url", "https://me:sesame@git.test/r?key=sesame")
    assert caplog.text.rstrip().endswith("config remote.origin.url https://git.test/r")


def test_the_patterns_are_well_formed_and_name_only_known_roles():
    for table in (*PATTERNS["markers"].values(), *PATTERNS["checks"].values()):
        for name, entry in table.items():
            assert re.compile(entry["pattern"])
            assert set(entry["roles"]) <= PATTERNS["roles"].keys(), name


def test_an_empty_source_is_not_the_working_directory(tmp_path):
    with pytest.raises(InputError, match="empty"):
        Repository.open("", tmp_path)


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("#if 0|a|#ifdef X|b|#else|c|#endif|d|#else|e|#endif|f", "ef"),
        ("#if 1|a|#elif X|b|#else|c|#endif", "a"),
        ("#ifdef X|a|# if (0)|b|#elif Y|c|#endif|#else|d|#endif", "acd"),
    ],
)
def test_code_that_no_build_has_is_not_mined(source, kept):
    tree = Tree({"llama.cpp": "id"}, lambda _: source.replace("|", "\n").encode())
    assert "".join(line for line in tree["main"].splitlines() if not line.startswith("#")) == kept
