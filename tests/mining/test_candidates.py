"""The commits that may deserve an advisory."""

import subprocess

import pytest

from ggufcheck.mining.advisories import candidates
from ggufcheck.mining.git import Repository

HISTORY = [
    ("src/a.cpp", "llama : fix what was read already"),
    ("src/a.cpp", "llama : fix the rotation"),
    ("src/a.cpp", "llama : add a model"),
    ("src/a.cpp", "llama : fix the build"),
    ("docs/a.md", "docs : fix a link"),
    ("ggml/src/a.cu", 'Revert "cuda : be quicker"'),
]


@pytest.mark.slow
def test_candidates_are_later_fixes_of_run_time_code(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q", "-b", "master"], check=True)
    for path, subject in HISTORY:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(subject)
        subprocess.run([*git, "add", path], check=True)
        subprocess.run([*git, "commit", "-q", "-m", subject], check=True)
    found = [(build, subject) for build, _, subject in candidates(Repository(tmp_path), after=1)]
    assert found == [(6, HISTORY[5][1]), (2, HISTORY[1][1])]
