"""The reader of each downstream but Ollama.

Some bundle a llama.cpp build unchanged, and record which (they "pin" it). The others have sources of
their own.
"""

import json
import re
import shutil
import subprocess
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from ...table.directory import update_error
from ...table.downstream import version_key
from ...util.log import get_logger
from ..git import Blobs
from .base import DownstreamRepo, MinedRelease, ReleaseTag, unflatten
from .front_ends import python_defaults

_log = get_logger(__name__)

_COMMIT_DIGITS = 9
_KOBOLDCPP_PROGRAM = "koboldcpp.py"
_KOBOLDCPP_VERSION = r'KcppVersion = "(?P<version>\d+(?:\.\d+)+)"'
_NODE_PIN_FILE = "package/llama/binariesGithubRelease.json"
_LEMONADE_PIN_FILE = "src/cpp/resources/backend_versions.json"
_LEMONADE_PYTHON_FILES = ("src/lemonade/tools/llamacpp/utils.py", "src/lemonade/tools/server/llamacpp.py")


def llama_cpp_python(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """llama-cpp-python has llama.cpp as a submodule."""
    for tag in repo.new_tags():
        build = repo.build_of(tag.blobs.get("vendor/llama.cpp"))
        if build:
            yield MinedRelease(version=tag.version, build=build, overrides=python_defaults(repo, tag.blobs))


def docker_model_runner(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """Docker Model Runner pins one build for its image, and has another as a submodule."""
    for tag in repo.new_tags():
        submodule_build = repo.build_of(tag.blobs.get("llamacpp/native/vendor/llama.cpp"))
        image_build = None
        image_pin = re.search(r"(?m)^LLAMA_SERVER_VERSION=(?P<pin>b\d+)", repo.text(tag.blobs, ".versions"))
        if image_pin:
            image_build = repo.build_of(image_pin["pin"])
        build = image_build or submodule_build
        if not build:
            continue
        note = None
        if submodule_build not in (None, build):
            note = f"Built from source, it has b{submodule_build} instead."
        yield MinedRelease(version=tag.version, build=build, note=note)


def lemonade(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """Lemonade pins a build for each backend. Vulkan's is taken, and the others are noted."""
    for tag in repo.new_tags():
        builds = _lemonade_builds(repo, tag.blobs)
        build = builds.get("vulkan") or next(iter(builds.values()), None)
        if not build:
            continue
        others = ", ".join(f"{backend} has b{other}" for backend, other in builds.items() if other != build)
        note = f"This is its Vulkan backend's build; {others or 'ROCm may differ'}."
        yield MinedRelease(version=tag.version, build=build, note=note)


def node_llama_cpp(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """node-llama-cpp's repository says only "latest", but each published package names its build."""
    tarballs = _node_tarballs()
    for version in sorted(tarballs, key=version_key):
        if version in repo.known_versions:
            continue
        build = repo.build_of(_node_pin(version, tarballs[version]))
        if build:
            yield MinedRelease(version=version, build=build)


def _lemonade_builds(repo: DownstreamRepo, blobs: Blobs) -> dict[str, int]:
    """The build of each backend."""
    builds = {}
    pins = repo.text(blobs, _LEMONADE_PIN_FILE)
    if pins:
        for backend, pin in json.loads(pins).get("llamacpp", {}).items():
            build = repo.build_of(str(pin))
            # The ROCm builds come from another project, with numbers of its own.
            if build and "rocm" not in backend:
                builds[backend] = build
        return builds
    source = repo.text(blobs, *_LEMONADE_PYTHON_FILES)
    constant = re.search(r'LLAMA_VERSION(?:_VULKAN)? = "b(?P<build>\d+)"', source)
    if constant:
        builds["vulkan"] = int(constant["build"])
    return builds


def _node_tarballs() -> dict[str, str]:
    """The URL of each published package, by version."""
    npm = shutil.which("npm")
    if not npm:
        raise update_error("node-llama-cpp's releases are read through npm, which is not installed.")
    command = [npm, "view", "node-llama-cpp@>=2", "version", "dist.tarball", "--json"]
    _log.info("running %s", " ".join(command))
    process = subprocess.run(command, capture_output=True)
    if process.returncode:
        raise update_error("npm cannot list node-llama-cpp's releases.")
    return {package["version"]: package["dist.tarball"] for package in json.loads(process.stdout)}


def _node_pin(version: str, tarball_url: str) -> str | None:
    import requests

    _log.info("GET the package of node-llama-cpp %s", version)
    try:
        with (
            requests.get(tarball_url, stream=True, timeout=60) as response,
            tarfile.open(fileobj=response.raw, mode="r|gz") as archive,
        ):
            for member in archive:
                if member.name != _NODE_PIN_FILE:
                    continue
                file = archive.extractfile(member)
                if file:
                    return str(json.load(file)["release"])
    except (requests.RequestException, tarfile.TarError) as error:
        raise update_error(f"A package of node-llama-cpp cannot be read: {type(error).__name__}.") from None
    return None


def koboldcpp(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """KoboldCpp merges upstream, so a release's base is the newest upstream commit among its ancestors."""
    build_by_id = {commit_id: build for build, commit_id in enumerate(repo.table.commits, 1)}
    digits = max(len(commit_id) for commit_id in build_by_id)
    tagged = repo.tag_names()
    for tag in chain(repo.new_tags(), _untagged_koboldcpp_releases(repo)):
        ancestors = repo.repository.git("rev-list", tag.name, "--").split()
        build = max(build_by_id.get(commit_id[:digits], 0) for commit_id in ancestors)
        if not build:
            continue
        features = repo.mine_copy(tag.blobs)
        if features:
            approximate = tag.version not in tagged
            yield MinedRelease(version=tag.version, build=build, features=features, approximate=approximate)


def _untagged_koboldcpp_releases(repo: DownstreamRepo) -> Iterator[ReleaseTag]:
    """The versions after the newest tag, each at the last commit that states it.

    The first commit would not do: a version is often raised weeks before its release.
    """
    tags = repo.tag_names()
    if not tags:
        return
    *_, newest_tagged = tags
    branch = repo.repository.main_branch()
    untagged = f"{tags[newest_tagged]}..{branch}"
    options = ("--first-parent", "--diff-merges=first-parent", "--reverse", "--unified=0", "--patch")
    log = repo.repository.git(
        "log", *options, "-G^KcppVersion", "--format=commit %H", untagged, "--", _KOBOLDCPP_PROGRAM
    )
    last_commits = {}
    for change in re.split(r"(?m)^commit ", log):
        replaced = re.search(f"(?m)^-{_KOBOLDCPP_VERSION}", change)
        if replaced:
            commit_id, _ = change.split(maxsplit=1)
            last_commits[replaced["version"]] = f"{commit_id}^"
    program = repo.text(repo.repository.blobs(branch, _KOBOLDCPP_PROGRAM), _KOBOLDCPP_PROGRAM)
    present = re.search(f"(?m)^{_KOBOLDCPP_VERSION}", program)
    if present:
        last_commits[present["version"]] = branch

    for version in sorted(last_commits, key=version_key):
        if version_key(version) > version_key(newest_tagged) and version not in repo.known_versions:
            revision = last_commits[version]
            yield ReleaseTag(name=revision, version=version, blobs=repo.repository.blobs(revision))


def llamafile(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """llamafile has llama.cpp as a submodule; earlier, as a copy whose README names its commit."""
    for tag in repo.new_tags():
        submodule_build = repo.build_of(tag.blobs.get("llama.cpp"))
        if submodule_build:
            note = "Its own patches to llama.cpp are not examined."
            yield MinedRelease(version=tag.version, build=submodule_build, note=note)
            continue
        origin = re.search(r"\b[0-9a-f]{40}\b", repo.text(tag.blobs, "llama.cpp/README.llamafile"))
        if not origin:
            continue
        build = repo.build_of(origin.group())
        if not build:
            continue
        sources = unflatten(tag.blobs, "llama.cpp/llava") | unflatten(tag.blobs, "llama.cpp")
        features = repo.mine_copy(sources)
        if features:
            yield MinedRelease(version=tag.version, build=build, features=features)


def diverged_fork(repo: DownstreamRepo) -> Iterator[MinedRelease]:
    """A fork without releases: each commit since it left upstream counts as one, based on where it left.

    Commits are matched by their trees, since a fork may rewrite its history. The ids that a commit had
    before are kept as aliases, for as long as some branch still holds them.
    """
    commits = repo.repository.commits()
    own_trees = repo.repository.tree_ids()
    upstream_trees = repo.upstream.tree_ids()
    build_by_tree = {upstream_trees[commit.id]: commit.build for commit in repo.upstream.commits()}
    shared = [commit for commit in commits if own_trees[commit.id] in build_by_tree]
    if not shared:
        return
    fork_point = shared[-1]
    base_build = build_by_tree[own_trees[fork_point.id]]

    ids_by_tree = defaultdict(list)
    for commit_id, tree_id in own_trees.items():
        ids_by_tree[tree_id].append(commit_id[:_COMMIT_DIGITS])

    new_commits = [
        commit
        for commit in commits
        if commit.build > fork_point.build and commit.id[:_COMMIT_DIGITS] not in repo.known_versions
    ]
    steps = repo.repository.steps(new_commits)
    step = next(steps, None)
    features = None
    for commit in new_commits:
        # A commit without a step changes no mined file, and keeps the features of the one before.
        if step and step.commit == commit:
            features = repo.miner.examine(step.tree, step.changed)
            step = next(steps, None)
        version = commit.id[:_COMMIT_DIGITS]
        aliases = tuple(other for other in ids_by_tree[own_trees[commit.id]] if other != version)
        yield MinedRelease(version=version, build=base_build, features=features, aliases=aliases)
