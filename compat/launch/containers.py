"""Containers: what the name of an image or archive tells, and the command that `docker run` starts.

The names are in the runtimes' profiles. llama.cpp's are made by docker.yml and release.yml in its
.github/workflows.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..table.profiles import all_profiles, upstream_profile
from .c_values import csv_row
from .command import Command, FileView, Mount, Package, from_folder, local_path
from .words import Word, assignment

CARDS_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
"""The variable that says which cards a container has."""

_CDI_PREFIX = "nvidia.com/gpu="
_IMAGE = (
    r"(?P<owner>(?:[\w.:-]+/)+)?(?P<repo>[\w.-]+)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]+))?"
)
_FOLDERS = r"(?:.*[/\\])?"
_Image = Mapping[str, Any]
"""The `image` of a profile."""

# The options of `run` that take no value. Every other one does.
_SHORT_SWITCHES = "ditPq"
_LONG_SWITCHES = (
    "detach|disable-content-trust|env-host|help|http-proxy|init|interactive|no-healthcheck|no-hostname"
    "|no-hosts|oom-kill-disable|passwd|privileged|publish-all|quiet|read-only|read-only-tmpfs|replace|rm|rmi"
    "|rootfs|sig-proxy|tls-verify|tty|unsetenv-all|use-api-socket"
)
_LONG_NAMES = {"e": "env", "v": "volume", "w": "workdir"}
# SOURCE:TARGET[:OPTIONS], where the source may start with a Windows drive.
_VOLUME = re.compile(r"(?:(?P<source>(?:[A-Za-z]:[/\\])?[^:]*):)?(?P<target>/[^:]*)(?::[\w,=-]*)?")
_HOST_PATH = re.compile(r"[./\\~]|[A-Za-z]:[/\\]")


def runtime_package(name: str) -> Package | None:
    """Read a name that the user gave as a runtime. None unless it is a known image or archive."""
    archive = re.fullmatch(_FOLDERS + upstream_profile().archive, name.strip())
    if archive:
        return Package(name=name, runtime=archive["version"], backend=_backend(archive["platform"], "cpu"))
    if "/" not in name:
        return None
    package = image_package(name.strip())
    return package if package.entrypoint else None


def image_package(name: str) -> Package:
    """Read an image's name. Of an image that is not known, only the name is filled in."""
    package = Package(name=name)
    match = re.fullmatch(_IMAGE, name)
    if not match:
        return package
    *_, owner = (match["owner"] or "").rstrip("/").lower().split("/")
    for profile in all_profiles().values():
        known = profile.image
        if known.get("repository") != match["repo"].lower():
            continue
        last_build = known.get("former_owners", {}).get(owner)
        is_official = owner in known["owners"] or last_build is not None
        if is_official or known.get("has_copies"):
            package = _tagged(name, known, match["tag"] or "latest", is_official=is_official)
        if last_build and package.is_floating:
            package = package._replace(runtime=last_build)
    if match["digest"] and package.is_floating:  # The digest pins it to a build that the name does not tell.
        return package._replace(runtime=None, is_floating=False)
    return package


def _tagged(name: str, known: _Image, tag: str, *, is_official: bool) -> Package:
    """What a tag tells about a known image."""
    variant = next((variant for variant in known["variants"] if re.fullmatch(variant["tags"], tag)), None)
    if not variant:
        return Package(name=name)
    is_floating = is_official and _is_floating(known, tag)
    version = "latest" if is_floating else _version(known, tag)
    return Package(
        name=name,
        runtime=known.get("runtime_prefix", "") + version if version else None,
        is_floating=is_floating,
        backend=_backend(tag, known.get("usual_backend")),
        entrypoint=tuple(variant["entrypoint"]),
        default_command=tuple(variant.get("default_command", ())),
        folder=variant["folder"],
    )


def _is_floating(known: _Image, tag: str) -> bool:
    any_backend = "|".join(upstream_profile().backend_words)
    pattern = known["floating_tags"].replace("{backend}", f"(?i:{any_backend})")
    return re.fullmatch(pattern, tag) is not None


def _version(known: _Image, tag: str) -> str | None:
    for pattern in known["version_tags"]:
        match = re.search(pattern, tag)
        if match:
            return match["version"]
    return None


def _backend(name: str, usual: str | None) -> str | None:
    for pattern, backend in upstream_profile().backend_words.items():
        if re.search(rf"(?i)\b(?:{pattern})\b", name):
            return backend
    return usual


def container_command(
    image: str,
    *,
    entrypoint: Sequence[str] | None,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    mounts: Iterable[Mount],
    folder: str | None,
    gpus: Sequence[str] | None = None,
) -> Command:
    """Make a container's command. An `entrypoint` or `folder` of None leaves the image's own.

    `gpus` are the numbers or UUIDs of the cards that it is given, or `all`. None if it asks for none.
    """
    package = image_package(image)
    if gpus:  # The engine tells NVIDIA's hook in this way.
        environment = {**environment, CARDS_VARIABLE: "all" if "all" in gpus else ",".join(gpus)}
    if entrypoint is None:
        entrypoint = package.entrypoint
        arguments = arguments or package.default_command
    return Command(
        words=(*entrypoint, *arguments),
        environment=environment,
        files=FileView(folders=(folder or package.folder,), mounts=tuple(mounts)),
        image=package,
    )


def parse_volume(text: str, folder: Path) -> Mount | None:
    """Parse [SOURCE:]TARGET[:OPTIONS]. A relative source starts at `folder`. None if it is malformed."""
    match = _VOLUME.fullmatch(text)
    if not match:
        return None
    if _HOST_PATH.match(match["source"] or ""):
        return Mount(source=from_folder(folder, match["source"]), target=match["target"])
    return Mount(source=None, target=match["target"])


def variables(assignments: Iterable[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Parse NAME=VALUE items. A NAME alone takes its value from `inherited`, if it has one."""
    environment: dict[str, str] = {}
    for text in assignments:
        name, value = assignment(text)
        if "=" in text:
            environment[name] = value
        elif name in inherited:
            environment[name] = inherited[name]
    return environment


def started_by(command: Command, read: Callable[[str], str]) -> Command | None:
    """Return the container's command, or None if the engine is asked for anything but `run`."""
    words = deque(command.words[1:])
    if words and words[0] == "container":
        words.popleft()
    if not words or words.popleft() != "run":
        return None
    options = _take_options(words)
    if not words:
        return None
    if command.environment.get("DOCKER_HOST", "").startswith(("ssh:", "tcp:")):
        message = "DOCKER_HOST names another machine, whose files cannot be read."
        raise InputError("not-mounted", message, "Check the command on that machine.")

    assignments: list[str] = []
    for file in options["env-file"]:
        lines = Word.of(read(local_path(command.files, file))).matches(r"\S.*")
        assignments += [line for line in lines if not line.startswith("#")]
    folder = Path(next(iter(command.files.folders), "."))
    mounts = [parse_volume(volume, folder) for volume in options["volume"]]
    mounts += [_parse_mount(mount, folder) for mount in options["mount"]]
    entrypoint = None
    if options["entrypoint"]:
        entrypoint = list(filter(None, options["entrypoint"][-1:]))
    image, *arguments = words
    return container_command(
        image,
        entrypoint=entrypoint,
        arguments=arguments,
        environment=variables([*assignments, *options["env"]], command.environment),
        mounts=filter(None, mounts),
        folder=next(reversed(options["workdir"]), None),
        gpus=[*chain.from_iterable(map(_parse_gpus, options["gpus"])), *named_gpus(options["device"])],
    )


def named_gpus(devices: Iterable[str]) -> list[str]:
    """Return the cards among devices that are named as the Container Device Interface does."""
    return [device.removeprefix(_CDI_PREFIX) for device in devices if device.startswith(_CDI_PREFIX)]


def first_gpus(count: str) -> list[str]:
    """Return the cards of a request for a number of them, or for all."""
    if re.fullmatch(r"[1-9][0-9]?", count):
        return [str(number) for number in range(int(count))]
    return ["all"]


def _parse_gpus(text: str) -> list[str]:
    """Parse the value of --gpus, such as all, 2, or "device=0,1". It is a row of CSV."""
    cards = ["all"]
    for field in csv_row(text):
        key, _, value = field.rpartition("=")
        if key == "device":
            return value.split(",")
        if key in ("", "count"):
            cards = first_gpus(value)
    return cards


def _take_options(words: deque[str]) -> defaultdict[str, list[str]]:
    """Remove the options before the image, and return their values by their names without dashes."""
    options = defaultdict(list)
    while words and words[0].startswith("-"):
        word = words.popleft()
        if word == "--":
            break
        if word.startswith("--"):
            name, has_value, value = word.removeprefix("--").partition("=")
            if re.fullmatch(_LONG_SWITCHES, name):
                continue
        else:  # Short options may be run together, as in -itv/models:/models.
            rest = word.removeprefix("-").lstrip(_SHORT_SWITCHES)
            if not rest or rest.startswith("="):
                continue
            name, has_value = _LONG_NAMES.get(rest[0], rest[0]), rest[1:]
            value = has_value.removeprefix("=")
        value = words.popleft() if words and not has_value else Word.of(word).cut(len(word) - len(value))
        options[name].append(value)
    return options


def _parse_mount(text: str, folder: Path) -> Mount | None:
    """Parse the value of --mount, such as type=bind,source=/a,target=/b."""
    fields = variables(text.split(","), inherited={})
    source = fields.get("source") or fields.get("src")
    target = fields.get("target") or fields.get("destination") or fields.get("dst")
    if not target:
        return None
    if source and fields.get("type") == "bind":
        return Mount(source=from_folder(folder, source), target=target)
    return Mount(source=None, target=target)
