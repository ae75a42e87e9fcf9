"""Tools for the writers of advisories, which `make advisories` and `make candidates` run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import click

from ..errors import InputError
from ..table.advisories import INDEX
from .git import Repository

_RUN_TIME_CODE = re.compile(
    r"(?:src|common|ggml/src|(?:tools|examples)/(?:server|mtmd|llava))/(?!webui/|public|tests/)"
    r".*\.(?:c|cpp|h|hpp|cu|cuh|m|metal|comp|glsl)$"
)
_FIXES = re.compile(r"(?i)fix(?:e[sd]|ing|up)?\b|\brevert")
_ABOUT_COMPILING = re.compile(r"(?i)\b(?:build|compil\w*|cmake|warnings?|typos?)\b")


def index_of(folder: Path) -> str:
    """The text of the index of a folder of advisories: one line for each, so that changes merge well."""
    entries = (json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json")))
    lines = (json.dumps(entry, separators=(",", ":")) for entry in entries)
    return "[\n" + ",\n".join(lines) + "\n]\n"


def candidates(repository: Repository, after: int) -> Iterator[tuple[int, str, str]]:
    """The build, id and subject of each later commit that fixes or reverts run-time code, newest first."""
    commits = repository.commits()
    builds = {commit.id: commit.build for commit in commits if commit.build > after}
    options = ("--first-parent", "--name-only", "--no-renames", "--format=%x00%H %s", f"-{len(builds)}")
    for record in repository.git("log", *options, repository.main_branch(), "--").split("\0")[1:]:
        title, *paths = record.splitlines()
        commit_id, _, subject = title.partition(" ")
        is_fix = _FIXES.search(subject) and not _ABOUT_COMPILING.search(subject)
        if is_fix and any(map(_RUN_TIME_CODE.match, paths)):
            yield builds[commit_id], commit_id[:9], subject


@click.group()
def main() -> None:
    """Tools for the writers of advisories."""


@main.command("index")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def write_index(folder: Path) -> None:
    """Write the index of a folder of advisories beside it."""
    (folder.parent / INDEX).write_text(index_of(folder), "utf-8", newline="\n")


@main.command("candidates")
@click.argument("clone", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--after", type=int, required=True, help="The last build whose commit was read.")
def list_candidates(clone: Path, after: int) -> None:
    """List the commits of a clone of llama.cpp that may deserve an advisory."""
    try:
        for build, commit_id, subject in candidates(Repository(clone), after):
            click.echo(f"b{build} {commit_id} {subject}")
    except InputError as error:
        raise click.ClickException(error.message) from None


if __name__ == "__main__":
    main()
