"""What a listed folder or repo tells about files that have gone, and entries that cannot be read."""

import os
from contextlib import closing
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.errors import InputError
from ggufcheck.sources.locate import Locator
from ggufcheck.sources.records import NoGgufError
from support import make_inputs

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and links")


def locate(ref, **options):
    with closing(Locator(**options)) as locator:
        try:
            return locator.locate(str(ref))
        except NoGgufError as error:
            return error.selection


@pytest.fixture
def lock_folder(monkeypatch):
    """Make folders of this name unreadable, even for root."""
    scandir = os.scandir

    def guarded(path):
        if not isinstance(path, int) and Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)


@posix_only
def test_only_what_is_certainly_missing_from_a_folder_is_gone(write, tmp_path, lock_folder):
    folder = tmp_path / "models"
    kept = ["a.gguf", "a.bin", "sub/b.gguf", ".hidden/c.gguf", "locked/d.gguf"]
    for name in kept:
        write(f"models/{name}")
    (folder / "mount").mkdir()
    (folder / "drive").symlink_to(tmp_path / "unplugged")
    (folder / "loop").symlink_to(folder)
    unknown = ["mount/e.gguf", "drive/f.gguf", "loop/a.gguf", "../models2/a.gguf"]
    gone = ["old.gguf", "sub/old.gguf", "removed/old.gguf", "mount2/old.gguf"]

    selection = locate(folder)
    is_gone = selection.listing.is_gone
    assert [name for name in kept + unknown + gone if is_gone(os.path.normpath(folder / name))] == gone
    assert [file.name for file in selection.files] == ["a.gguf", "b.gguf"]
    assert [(error.code, error.ref) for error in selection.errors] == [("unreadable", str(folder / "locked"))]


def test_a_folder_without_models_is_listed_unless_it_is_empty(tmp_path):
    (folder := tmp_path / "models").mkdir()
    assert locate(folder).listing is None
    assert locate(tmp_path / "missing").listing is None
    (folder / "README").touch()
    assert locate(folder).listing.is_gone(str(folder / "a.gguf"))


def test_an_unreadable_folder_is_not_called_empty(write, tmp_path, lock_folder):
    write("locked/a.gguf")
    with pytest.raises(InputError, match="cannot be read: Permission denied"):
        locate(tmp_path / "locked")


def test_a_repo_is_listed_only_whole_and_on_its_main_branch(hub, write):
    write("hub/o/r/q/m-Q8_0.gguf")
    write("hub/o/none/model.safetensors")
    hub()
    refs = ["hf:o/r/q/m-Q8_0.gguf", "hf:o/r/q/old.gguf", "hf:o/r/old.gguf", "hf:o/r2/old.gguf"]
    assert list(filter(locate("hf:o/r").listing.is_gone, refs)) == refs[1:3]
    assert list(filter(locate("hf:o/r/q").listing.is_gone, refs)) == refs[1:2]
    assert locate("hf:o/none").listing.is_gone("hf:o/none/old.gguf")
    for ref in ("hf:o/r:Q8_0", "hf:o/r/q/m-Q8_0.gguf", "hf:o/r@refs/pr/1", "hf:o/none:Q8_0"):
        assert locate(ref).listing is None

    stored = {file.ref: file for file in locate("hf:o/r").files}
    offline = locate("hf:o/r", offline=True, recall=lambda prefix: stored)
    assert (len(offline.files), offline.listing) == (1, None)


@posix_only
@pytest.mark.parametrize("given_as", ["folder", "file", "shard"])
def test_a_named_pipe_is_refused_without_waiting(tmp_path, given_as):
    first = tmp_path / "m" / make_inputs.Inputs(tmp_path / "m").put_shards("big", make_inputs.shards())
    pipe = first.with_name(first.name.replace("00001-of", "00002-of"))
    pipe.unlink()
    os.mkfifo(pipe)
    ref = {"folder": tmp_path / "m", "file": pipe, "shard": first}[given_as]
    (error,) = ggufcheck.check([str(ref)], keep_going=True).errors
    assert "pipe, socket or device" in error.message


@pytest.mark.parametrize("ref", ["", " ", "\r\n"])
def test_a_blank_reference_is_refused(ref):
    with pytest.raises(InputError, match="empty"):
        locate(ref)
