"""Writes the interpreter's demands as clauses, in the format that docs/data.md describes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ..terms import LOOP_COUNTERS, Bounds, Operation, Term, format_term

Clauses: TypeAlias = dict[str, object]
"""Each clause's name, such as "key .block_count", with its fields as JSON values."""

_DEFAULT_FIELDS = {"required": "1", "skipped": "0", "again": "0", "reshaped": "0", "when": "1"}
_PLAIN_FIELDS = ("form", "type", "tensors", "anything")  # all others hold formulas


@dataclass
class Demand:
    """What the code asks of a file or a launch. Each becomes a clause; docs/data.md lists the kinds."""

    kind: str
    subject: str
    condition: Term
    loops: tuple[Bounds, ...]  # those around it, outermost first
    details: dict[str, object]


def write_clauses(
    demands: list[Demand], definitions: dict[str, Term], always_defined: Iterable[str]
) -> Clauses:
    """Return a clause for each demand, in order, and then one for each definition that is needed."""
    used = set(always_defined)
    clauses: Clauses = {}
    occurrences: Counter[str] = Counter()
    for demand in demands:
        name = f"{demand.kind} {demand.subject}"
        occurrences[name] += 1
        if occurrences[name] > 1:
            name = f"{name} #{occurrences[name]}"
        clauses[name] = _fields(demand, used) or True

    # Writing a definition may bring further ones into use.
    written: set[str] = set()
    while pending := (used & definitions.keys()) - written:
        for name in sorted(pending):
            clauses[f"define {name}"] = _format(definitions[name], used)
        written |= pending
    return clauses


def _fields(demand: Demand, used: set[str]) -> dict[str, object]:
    """Return the fields of a demand's clause, without those that are empty or have their default."""
    details = {"over": demand.loops, "when": demand.condition, **demand.details}
    # By default, the numbers in a tensor's name are the loops' counters in order.
    if details.get("numbers") == LOOP_COUNTERS[: demand.subject.count("{}")]:
        del details["numbers"]
    fields = {}
    for name, value in details.items():
        if value in (None, (), []):
            continue
        if name not in _PLAIN_FIELDS:
            value = _format(value, used)
        if value != _DEFAULT_FIELDS.get(name):
            fields[name] = value
    return fields


def _format(value: object, used: set[str]) -> object:
    """Write a term or nested lists of terms, and add the names in them to `used`."""
    if isinstance(value, list | tuple):
        return [_format(item, used) for item in value]
    assert isinstance(value, Operation | int | float | str)
    if isinstance(value, Operation):
        used.update(value.symbols)
    return format_term(value)
