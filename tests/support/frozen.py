"""The shipped table, cut back to fixed builds and releases, for tests of its gaps and its end."""

from functools import cache

from ggufcheck.table import current as support_tables
from ggufcheck.table.directory import DataDirectory

HISTORY_END = 10587
SNAPSHOTS = [10809, 11146, 11312, 11669, 12110, 12651]
NEWEST = SNAPSHOTS[-1]
LAST_RELEASES = {
    "llama-cpp-python": ("0.3.38", "2026-08-17"),
    "ollama": ("0.32.15", "2026-08-21"),
    "llamafile": ("0.9.3", "2025-10-31"),
}
"""A runtime's last release, and the date on which its data ends."""

_shipped = DataDirectory.shipped


class FrozenUpstream(DataDirectory):
    def json(self, name):
        content = super().json(name)
        if name == "builds.json":
            return content | {
                "history_end": HISTORY_END,
                "history_date": "2026-08-22",
                "snapshots": SNAPSHOTS,
            }
        if name == "commits.json":
            return content[:HISTORY_END]
        return content

    def load(self, kind):
        """A change between two snapshots is first seen on the later one."""
        history = {}
        for name, changes in super().load(kind).items():
            seen = {_first_seen_on(build): value for build, value in changes if build <= NEWEST}
            if any(value is not None for value in seen.values()):
                history[name] = list(seen.items())
        return history


class FrozenDownstream(DataDirectory):
    def json(self, name):
        content = super().json(name)
        last_version, date = LAST_RELEASES[self.path.name]
        if name == "builds.json":
            return content | {"history_date": date}
        if name == "releases.json":
            return content[: [release["version"] for release in content].index(last_version) + 1]
        return content


def _first_seen_on(build):
    if build <= HISTORY_END:
        return build
    return min(snapshot for snapshot in SNAPSHOTS if snapshot >= build)


@cache
def _folder(name):
    if name == "llama.cpp":
        return FrozenUpstream(_shipped(name).path)
    if name in LAST_RELEASES:
        return FrozenDownstream(_shipped(name).path)
    return _shipped(name)


def in_force(monkeypatch):
    """Use the frozen table in place of the shipped one, until the generator resumes."""
    monkeypatch.setattr(DataDirectory, "shipped", _folder)
    support_tables._load_table.cache_clear()
    yield
    support_tables._load_table.cache_clear()
