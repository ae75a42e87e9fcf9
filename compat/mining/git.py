"""Reads a repository's history through the git program."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..table.directory import update_error
from ..util.log import get_logger
from .tree import PATHS, Tree

_log = get_logger(__name__)

Blobs = dict[str, str]
"""The id of each file's content (its git blob), by path."""

_DELETED_BLOB = "0" * 40
_MAIN_BRANCHES = ("master", "main", "origin/master", "upstream/master")
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
# Of the tags, only releases: llama.cpp also has one for nearly every build.
_FETCHED_REFS = ("+HEAD:refs/heads/master", "+refs/tags/v*:refs/tags/v*", "+refs/tags/0*:refs/tags/0*")
_URL = re.compile(r"(?P<scheme>\w+://)(?:[^/\s]*@)?(?P<rest>[^?\s']*)[^\s']*")


class Commit(NamedTuple):
    """A commit and its build number, which is the count of its ancestors and itself."""

    build: int
    id: str


class Step(NamedTuple):
    """The mined files at one commit, and the paths that differ from the step before."""

    commit: Commit
    tree: Tree
    changed: set[str]


class Repository:
    """A git repository on disk, bare or not."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def open(cls, source: str, cache: Path) -> "Repository":
        """Use a checkout as it is, or clone a URL into `cache`. File contents are fetched on demand."""
        if not source.strip():
            raise update_error("The repository's path or URL is empty.")
        if Path(source).is_dir():
            return cls(Path(source))
        if "://" not in source and "@" not in source:
            raise update_error(f"{source} is neither a folder nor a git URL.")
        cache.mkdir(parents=True, exist_ok=True)
        clone = cls(cache)
        clone.git("init", "--quiet", "--bare", ".")
        clone.git("symbolic-ref", "HEAD", "refs/heads/master")  # whatever init.defaultBranch says
        clone.git("config", "remote.origin.url", source)
        clone.git("config", "remote.origin.promisor", "true")
        clone.git("config", "remote.origin.partialclonefilter", "blob:none")
        clone.git("fetch", "--quiet", "--no-tags", "--filter=blob:none", "origin", *_FETCHED_REFS)
        return clone

    def git(self, *args: str, stdin: str = "") -> str:
        """Run a git command and return its output. Raises InputError if it fails."""
        command = self._command(args)
        try:
            # Bytes, because in text mode Windows would send each line of `stdin` with CRLF.
            process = subprocess.run(
                command, input=stdin.encode(), capture_output=True, env=os.environ | _ENVIRONMENT
            )
        except FileNotFoundError:
            raise update_error("The git program is not installed.", "Install git and try again.") from None
        if process.returncode:
            subcommand, *_ = args
            raise update_error(f"git {subcommand}: {_redact(_failure_reason(process))}")
        return _decode(process.stdout)

    def commits(self) -> list[Commit]:
        """The main branch's first-parent line, oldest first. A merge skips build numbers."""
        if self.git("rev-parse", "--is-shallow-repository").strip() == "true":
            message = "This is a shallow clone, so its build numbers would be wrong."
            raise update_error(message, "Run `git fetch --unshallow`.")
        history = self.git("rev-list", "--first-parent", "--reverse", "--parents", self.main_branch(), "--")
        commits = []
        build = 0
        for line in history.splitlines():
            commit_id, *parents = line.split()
            build += 1
            if len(parents) > 1:
                build = int(self.git("rev-list", "--count", commit_id))
            commits.append(Commit(build=build, id=commit_id))
        return commits

    def releases(self, commits: list[Commit]) -> dict[str, int]:
        """The build of each `v*` tag that points at one of the commits."""
        build_by_id = {commit.id: commit.build for commit in commits}
        # The third field, the tagged commit, is there only for an annotated tag.
        row_format = "--format=%(refname:short) %(objectname) %(*objectname)"
        releases = {}
        for line in self.git("for-each-ref", row_format, "refs/tags/v*").splitlines():
            tag, *_, commit_id = line.split()
            if commit_id in build_by_id:
                releases[tag] = build_by_id[commit_id]
        return releases

    def tree_ids(self) -> dict[str, str]:
        """The id of the tree of each commit on any branch, by commit id."""
        return dict(line.split() for line in self.git("log", "--all", "--format=%H %T").splitlines())

    def date(self, revision: str | None = None) -> str:
        """The date of a commit, by default the main branch's newest, as YYYY-MM-DD."""
        return self.git("log", "-1", "--format=%cs", revision or self.main_branch(), "--").strip()

    def dates(self, commits: list[Commit]) -> list[tuple[int, str]]:
        """The build and the date of each of the main branch's commits."""
        log = self.git("log", "--first-parent", "--format=%H %cs", commits[-1].id, "--")
        date_by_id = dict(line.split() for line in log.splitlines())
        return [(commit.build, date_by_id[commit.id]) for commit in commits]

    def main_branch(self) -> str:
        """The name of the branch whose history counts."""
        branches = self.git("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes").split()
        return next((name for name in _MAIN_BRANCHES if name in branches), "HEAD")

    def blobs(self, revision: str, *paths: str) -> Blobs:
        """A revision's files: all, or those under `paths`. A submodule's id is its commit."""
        blobs = {}
        for line in self.git("ls-tree", "-r", revision, *paths).splitlines():
            _mode, _type, blob, path = line.split(maxsplit=3)
            blobs[path] = blob
        return blobs

    @contextmanager
    def open_tree(self, blobs: Blobs) -> Iterator[Tree]:
        """A tree of these files, which can be read until the context ends."""
        self._prefetch(set(blobs.values()))
        command = self._command(["cat-file", "--batch"])
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ENVIRONMENT
        ) as process:
            yield Tree(blobs, partial(_read_blob, process))

    @contextmanager
    def patched(self, revision: str, patches: list[str]) -> Iterator[Path]:
        """A temporary folder with the mined files of a revision, after the patches have been applied."""
        blobs = self.blobs(revision, *PATHS)
        with tempfile.TemporaryDirectory(prefix="ggufcheck-") as folder, self.open_tree(blobs) as tree:
            for path, blob in blobs.items():
                file = Path(folder, path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(tree.read(blob))
            checkout = Repository(Path(folder))
            checkout.git("init", "--quiet")
            for patch in patches:
                includes = [
                    f"--include={path}" for path in blobs if path in patch and path != "CMakeLists.txt"
                ]
                if includes:
                    checkout.git("apply", "-C1", "--ignore-whitespace", *includes, stdin=patch)
            yield Path(folder)

    def steps(self, commits: list[Commit]) -> Iterator[Step]:
        """Yield the first commit, then each one that changes a mined file. All share one mutable tree."""
        if not commits:
            return
        first, last = commits[0], commits[-1]
        changes = {first.id: self.blobs(first.id, *PATHS), **self._changes_between(first, last)}
        self._prefetch({blob for changed in changes.values() for blob in changed.values()} - {_DELETED_BLOB})
        with self.open_tree({}) as tree:
            for commit in commits:
                if commit.id not in changes:
                    continue
                blobs = tree.files | changes[commit.id]
                tree.files = {path: blob for path, blob in blobs.items() if blob != _DELETED_BLOB}
                yield Step(commit=commit, tree=tree, changed=set(changes[commit.id]))

    def _command(self, args: Sequence[str]) -> list[str]:
        command = ["git", "-C", str(self.folder), *args]
        _log.info("running %s", shlex.join(_redact(word) for word in command))
        return command

    def _changes_between(self, first: Commit, last: Commit) -> dict[str, Blobs]:
        """The mined files that each commit after `first` changes, by commit id."""
        options = ("--first-parent", "--diff-merges=first-parent", "--raw", "--no-renames", "--no-abbrev")
        log = self.git("log", *options, "--format=%H", f"{first.id}..{last.id}", "--", *PATHS)
        changes: dict[str, Blobs] = {}
        changed: Blobs = {}
        for line in log.splitlines():
            if line.startswith(":"):
                details, path = line.split("\t")
                _old_mode, _new_mode, _old_blob, new_blob, _status = details.split()
                changed[path] = new_blob
            elif line:
                changed = changes.setdefault(line, {})
        return changes

    def _prefetch(self, blob_ids: set[str]) -> None:
        """In a partial clone, fetch all these contents at once. Left alone, git makes a request for each."""
        if not blob_ids or self.git("config", "--default", "", "remote.origin.promisor").strip() != "true":
            return
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin")
        wanted = "".join(f"{blob}\n" for blob in sorted(blob_ids))
        self.git("-c", "fetch.negotiationAlgorithm=noop", "fetch", *options, "origin", stdin=wanted)


def _read_blob(cat_file: subprocess.Popen[bytes], blob: str) -> bytes:
    """Ask a running `git cat-file --batch` for one file's content."""
    assert cat_file.stdin and cat_file.stdout
    cat_file.stdin.write(f"{blob}\n".encode())
    cat_file.stdin.flush()
    header = re.fullmatch(rb"\w+ \w+ (?P<size>\d+)\n", cat_file.stdout.readline())
    if not header:
        raise update_error(f"The repository lacks the content of file {blob}.")
    content = cat_file.stdout.read(int(header["size"]))
    if cat_file.stdout.read(1) != b"\n":
        raise update_error(f"git stopped while it was reading file {blob}.")
    return content


def _decode(output: bytes) -> str:
    return output.decode("utf-8", "replace").replace("\r\n", "\n").replace("\r", "\n")


def _failure_reason(process: subprocess.CompletedProcess[bytes]) -> str:
    """git's first `fatal` line, or else its last line."""
    reason = f"exit {process.returncode}"
    for reason in _decode(process.stderr).strip().splitlines():
        if reason.startswith("fatal"):
            break
    return reason


def _redact(text: str) -> str:
    """Drop the password and query of every URL in the text."""
    return _URL.sub(r"\g<scheme>\g<rest>", text)
