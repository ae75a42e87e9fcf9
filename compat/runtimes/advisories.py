"""Finds the advisories of a runtime."""

from ..errors import InputError
from ..launch.launch import Launch
from ..rules.engine.conditions import is_understood
from ..table.advisories import Advisory
from ..table.current import current_table
from .resolver import resolve_runtime


def list_advisories(name: str | None = None) -> list[Advisory]:
    """The advisories of the build that a runtime is or bundles, or else all. The newest come first."""
    table = current_table()
    found = [each for each in table.advisories if not each.when or is_understood(each.when)]
    if name:
        target = resolve_runtime(name, table)(None, Launch())
        if not target.runtime.build:
            message = f"Nothing tells which build of llama.cpp {name} is, and advisories go by builds."
            raise InputError("unknown-runtime", message, target.fix)
        found = [advisory for advisory in found if advisory.affects(target.runtime)]
    return sorted(found, key=lambda advisory: -advisory.builds[0] if advisory.builds else 0)
