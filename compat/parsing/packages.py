"""Reads the names of container images and release archives, which tell a runtime and its back end.

The names are in the runtimes' profiles. llama.cpp's are made by docker.yml and release.yml in its
.github/workflows.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..model.command import Package
from ..model.profiles import all_profiles, upstream_profile

_IMAGE = (
    r"(?P<owner>(?:[\w.:-]+/)+)?(?P<repo>[\w.-]+)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]+))?"
)
_FOLDERS = r"(?:.*[/\\])?"
_Image = Mapping[str, Any]
"""The `image` of a profile."""


def runtime_package(name: str) -> Package | None:
    """Read a name that the user gave as a runtime. None unless it is a known image or archive."""
    archive = re.fullmatch(_FOLDERS + upstream_profile().archive, name.strip())
    if archive:
        return Package(name=name, runtime=archive["version"], backend=_backend(archive["platform"], "cpu"))
    if "/" not in name:
        return None
    package = image(name.strip())
    return package if package.entrypoint else None


def image(name: str) -> Package:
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
        is_official = owner in known["owners"]
        if is_official or known.get("has_copies"):
            package = _tagged(name, known, match["tag"] or "latest", is_official=is_official)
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
