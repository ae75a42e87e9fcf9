"""Runtimes' profiles: what is kept by hand in data/RUNTIME/profile.json.

data/schemas/profile.json describes each field. A profile is read when it is first needed.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..util.files import data_folder, read_knowledge

PROFILE_FILE = "profile.json"
HAND_KEPT_FILES = frozenset({PROFILE_FILE, "reported.json"})
"""The files in a runtime's folder that are not mined."""


class Profile(NamedTuple):
    """How a runtime is named, published, versioned and started."""

    aliases: Sequence[str] = ()
    source: str = ""
    downstreams: Sequence[str] = ()
    is_llama_server: bool = False
    by_commit: bool = False
    patches_upstream: bool = False
    setting_forms: Mapping[str, str] = {}
    note: str = ""
    fix: str = ""
    archive: str = ""
    backend_words: Mapping[str, str | None] = {}
    image: Mapping[str, Any] = {}
    command_line: Mapping[str, Any] = {}


@cache
def profile_of(name: str) -> Profile:
    """The profile of one runtime."""
    return Profile(**read_knowledge(f"{name}/{PROFILE_FILE}"))


@cache
def all_profiles() -> dict[str, Profile]:
    """Every profile, by its runtime's name."""
    names = sorted(file.parent.name for file in data_folder().glob(f"*/{PROFILE_FILE}"))
    return {name: profile_of(name) for name in names if name != "schemas"}


def upstream_profile() -> Profile:
    """llama.cpp's profile."""
    return profile_of("llama.cpp")


def downstream_names() -> Sequence[str]:
    """The mined runtimes that are based on llama.cpp, in the order in which they are listed."""
    return upstream_profile().downstreams
