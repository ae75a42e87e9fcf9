"""Mines one llama.cpp source tree on disk, and caches the result."""

import hashlib
import json
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

from ..table.capabilities import Timeline
from ..table.directory import update_error
from ..table.upstream import SupportTable
from ..util.log import get_logger
from .git import Repository
from .miner import single_build
from .review.reviewed import reviewed
from .review.reviewer import Judge, TreeReviewer
from .tree import PATTERNS, Features, Tree
from .writing import replacing_folder

_log = get_logger(__name__)

_LIBRARIES_OF_THE_MINER = ("gguf", "tree_sitter", "tree_sitter_cpp")


def is_source_tree(folder: Path) -> bool:
    """Whether a folder holds the sources of llama.cpp or of a fork."""
    if not folder.is_dir():
        return False
    tree = Tree.on_disk(folder)
    return bool(tree["main"] or tree["arch"])


def mine_tree(folder: Path, cache: Path, table: SupportTable, judge: Judge) -> Timeline:
    """Mine a source tree into a timeline of one build, numbered 1. `cache` is the folder of past results.

    What is found is held against the closest build in `table`, and against the models that `judge` knows.
    """
    # Read once, so that the result belongs to its key even if the files are edited meanwhile.
    on_disk = Tree.on_disk(folder)
    contents = {path: on_disk.read(file) for path, file in on_disk.files.items()}
    cache_file = cache / f"{_cache_key(contents, table)}.json"

    features = _read_cached(cache_file)
    if features:
        _log.info("using the features mined earlier from the same sources: %s", cache_file)
    else:
        _log.info("mining %s: no result is cached for these sources and this miner", folder)
        tree = Tree({path: path for path in contents}, contents.__getitem__)
        features = TreeReviewer(table, judge).examine(tree)
        if not features.get("architecture"):
            message = f"No architecture can be read from the sources in {folder}."
            raise update_error(message, "Give a built program instead.")
        _write_cached(cache_file, json.dumps(features))
    return single_build(features)


def copy_sources(repository: Repository, target: Path) -> None:
    """Replace `target` with the mined files of a repository's main branch."""
    *_, newest = repository.commits()
    with repository.patched(newest.id, patches=[]) as folder:
        if not is_source_tree(folder):
            raise update_error("That repository is not llama.cpp or a fork of it.", "Check the address.")
        try:
            with replacing_folder(target) as copy:
                shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
        except OSError as error:
            message = f"The sources cannot be copied to {target}: {error.strerror or error}."
            raise update_error(message, "Check the disk's free space and permissions.") from error


def _cache_key(contents: dict[str, bytes], table: SupportTable) -> str:
    """A hash of all that the result depends on: the sources, the table, the miner and its libraries."""
    inputs = [table.builds, reviewed().build, len(reviewed().refusals), PATTERNS]
    digest = hashlib.sha256(json.dumps(inputs).encode())
    for files in (contents, _miner_code()):
        for path, content in sorted(files.items()):
            digest.update(path.encode(errors="replace") + hashlib.sha256(content).digest())
    for library in _LIBRARIES_OF_THE_MINER:
        # The time of installation stands for the version, which is slow to look up.
        spec = find_spec(library)
        if spec and spec.origin:
            digest.update(f"{library}:{Path(spec.origin).stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:32]


def _miner_code() -> dict[str, bytes]:
    package = Path(__file__).parent
    return {file.relative_to(package).as_posix(): file.read_bytes() for file in package.rglob("*.py")}


def _read_cached(cache_file: Path) -> Features:
    """The cached features, or none if the file is missing or damaged."""
    try:
        features = json.loads(cache_file.read_bytes())
    except (OSError, ValueError):
        return {}
    if isinstance(features, dict) and all(isinstance(values, dict) for values in features.values()):
        return features
    return {}


def _write_cached(cache_file: Path, document: str) -> None:
    """Write the file whole or not at all. A cache that cannot be written only costs time."""
    try:
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_file.parent) as work:
            draft = Path(work, cache_file.name)
            draft.write_text(document, "utf-8")
            draft.replace(cache_file)
    except OSError as error:
        _log.info("the mined features are not cached: %s", error)
