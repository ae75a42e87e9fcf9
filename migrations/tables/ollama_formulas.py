"""Converts the models of Ollama's engine from the numbered terms of formats 1 and 2 to formulas.

There, a model has `terms`, each an operator with its operands, and "#7" stands for the term at position 7.
"""

from collections import Counter
from typing import Any

_LOOP_VARIABLES = "ijklpqrs"
_INFIX = ("+", "-", "*", "/", "%", "==", "<", "and")
_RENAMED = {"length": "count", "has_key": "has"}
_LONGEST_REPEATED = 120  # a longer formula that occurs several times gets a definition


def convert_entries(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The entries of a file in ollama/engine/, with formulas. An entry without `terms` stays as it is.

    Raises LookupError, TypeError or ValueError for a damaged entry.
    """
    converted = []
    for entry in entries:
        value = entry.get("value")
        if isinstance(value, dict) and "terms" in value:
            converted.append({**entry, "value": _Model(value["terms"], value["failures"]).converted()})
        else:
            converted.append(entry)
    return converted


class _Model:
    """One model's terms, and the formula for each."""

    def __init__(self, terms: list[list[Any]], failures: list[dict[str, Any]]) -> None:
        self._terms = {f"#{number}": term for number, term in enumerate(terms)}
        self._failures = failures
        self._definitions: dict[str, str] = {}
        self._formulas: dict[str, str] = {}
        self._variables: dict[str, set[str]] = {}
        uses = Counter(operand for _, *operands in terms for operand in operands)
        uses.update(operand for failure in failures for operand in _operands_of(failure))
        for reference, (operator, *operands) in self._terms.items():  # each refers only to earlier ones
            self._variables[reference] = self._unbound(operator, operands)
            text = self._write(operator, operands)
            if uses[reference] > 1 and len(text) > _LONGEST_REPEATED and operator != "tensor":
                name = f"term{len(self._definitions) + 1}"
                self._definitions[name] = text
                text = f"{name}({', '.join(sorted(self._variables[reference]))})"
            self._formulas[reference] = text

    def converted(self) -> dict[str, Any]:
        """The model in the form of format 3."""
        turns: dict[str, list[str]] = {}
        failures = []
        for failure in self._failures:
            new = dict(failure)
            for field in failure.keys() & {"fault", "reached"}:
                new[field] = self._formula(failure[field])
            for field in failure.keys() & {"loops", "values"}:
                new[field] = [self._formula(operand) for operand in failure[field]]
            if new.get("loops"):
                telling = turns.setdefault(new["loops"][0], [])
                telling += self._telling_turns_apart(_operands_of(failure))
            failures.append(new)
        return {
            "keys": {term[1]: term[2] for term in self._terms.values() if term[0] == "key"},
            "define": self._definitions,
            "turns": {bound: list(dict.fromkeys(telling)) for bound, telling in turns.items()},
            "failures": failures,
        }

    def _formula(self, operand: Any) -> str:
        if operand in self._terms:
            return self._formulas[operand]
        return repr(int(operand) if isinstance(operand, bool) else operand)

    def _write(self, operator: str, operands: list[Any]) -> str:
        if operator == "variable":
            return _variable(*operands)
        if operator == "unknown":
            return operator
        parts = [self._formula(operand) for operand in operands]
        if operator == "tensor":  # only the arguments that name it, for the terms that ask about it
            return ", ".join(parts).replace("%d", "{}")
        if operator == "has":
            return f"tensor({parts[0]})"
        if operator == "dimension":
            tensor, axis = parts
            return f"extent({axis}, {tensor})"
        if operator == "not":
            return f"(not {parts[0]})"
        if operator == "if":
            condition, then, otherwise = parts
            return f"({then} if {condition} else {otherwise})"
        if operator in _INFIX:
            return "(" + f" {operator} ".join(parts) + ")"
        return f"{_RENAMED.get(operator, operator)}({', '.join(parts)})"

    def _unbound(self, operator: str, operands: list[Any]) -> set[str]:
        """The variables on which a term's value depends."""
        if operator == "variable":
            return {_variable(*operands)}
        used = [self._variables.get(operand, set()) for operand in operands]
        if operator == "first":
            index, count, condition = used
            return count | (condition - index)
        if operator == "fold":
            index, carried, count, initial, step, stop = used
            return count | initial | ((step | stop) - index - carried)
        return set().union(*used)

    def _telling_turns_apart(self, operands: list[Any]) -> list[str]:
        """The formulas through which some operands depend on the outermost loop's turn."""
        found = []
        pending = list(operands)
        for operand in pending:
            if "i" not in self._variables.get(operand, ()):
                continue
            operator, *inner = self._terms[operand]
            takes_turn = self._variables[operand] == {"i"} and any(map(self._is_turn, inner))
            if not takes_turn and operator != "variable":
                pending += [part for part in inner if part not in pending]
            elif operator == "tensor":
                found.append(f"shape({self._formulas[operand]})")
            else:
                found.append(self._formulas[operand])
        return found

    def _is_turn(self, operand: Any) -> bool:
        """Whether an operand is the outermost loop's turn, or that plus or minus something."""
        if self._variables.get(operand) != {"i"}:
            return False
        operator, *inner = self._terms[operand]
        return operator == "variable" or (operator in ("+", "-") and any(map(self._is_turn, inner)))


def _variable(name: int | str) -> str:
    """A variable's name in formulas. That of a loop's turn was the loop's depth."""
    if isinstance(name, int):
        return _LOOP_VARIABLES[name]
    return f"_{name}"


def _operands_of(failure: dict[str, Any]) -> list[Any]:
    listed = [*failure.get("loops", []), *failure.get("values", [])]
    return [failure["fault"], failure.get("reached", True), *listed]
