"""Writes a model's failures as the support table stores them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from ...table.kinds import EngineFailure, EngineModel
from ..terms import UNKNOWN, Operation, Term, format_term, negate, operation, simplified
from .trace import Failure
from .values import ELEMENT, TRUE, conjuncts, on_integers, variables_in

_SMALLEST_DEFINED = 12  # a smaller term reads better where it is used


def write_model(recorded: Iterable[Failure]) -> EngineModel:
    """The failures that can decide a file's fate, with all that their formulas need."""
    failures = list(_telling(recorded))
    turns = {}
    for bound in dict.fromkeys(failure.loops[0] for failure in failures if failure.loops):
        inside = [term for failure in failures if failure.loops[:1] == (bound,) for term in _terms(failure)]
        turns[bound] = _telling_turns_apart(inside)
    terms = [term for failure in failures for term in _terms(failure)]
    writer = _Writer(terms)
    entries = [writer.entry(failure) for failure in failures]
    keys = [term.operands for term in _subterms(terms) if term.op == "key"]
    return EngineModel(
        keys={str(name): str(key_type) for name, key_type, _default in keys},
        define=writer.definitions,
        turns={writer.text(bound): list(map(writer.text, telling)) for bound, telling in turns.items()},
        failures=entries,
    )


def _telling(failures: Iterable[Failure]) -> Iterator[Failure]:
    """The failures, without those that an earlier one forestalls or that no file could be known to have."""
    seen: set[tuple[Term, Term, tuple[Term, ...]]] = set()
    for failure in failures:
        fault, reached = _plain(failure.fault), _plain(failure.reached)
        if failure.cause != "doubt" and UNKNOWN in conjuncts(fault):
            continue
        if {(fault, reached, failure.loops), (fault, TRUE, failure.loops)} & seen:
            continue
        if failure.stage != "image" and failure.cause != "doubt":  # past these, a load may go on
            seen.add((fault, reached, failure.loops))
        yield failure._replace(
            fault=fault,
            reached=reached,
            loops=tuple(map(_plain, failure.loops)),
            values=tuple(map(_plain, failure.values)),
        )


@cache
def _plain(term: Term) -> Term:
    """A term in which all unknown conditions are the same one."""
    if not isinstance(term, Operation):
        return term
    if term.op == "unknown":
        return UNKNOWN
    operands = [_plain(operand) for operand in term.operands]
    if term.op in ("*", "/", "%", "=="):
        return on_integers(term.op, *operands)
    if term.op == "!=":
        return negate(on_integers("==", *operands))
    return simplified(term.op, operands)


def _terms(failure: Failure) -> list[Term]:
    return [failure.fault, failure.reached, *failure.loops, *failure.values]


def _subterms(terms: Iterable[Term]) -> list[Operation]:
    """Each operation in some terms once, after its operands."""
    found: dict[Operation, None] = {}

    def visit(term: Term) -> None:
        if isinstance(term, Operation) and term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    for term in terms:
        visit(term)
    return list(found)


def _telling_turns_apart(terms: list[Term]) -> list[Term]:
    """Small terms in the outermost loop's turn. Two turns that agree on them agree on all of `terms`."""
    found: dict[Term, None] = {}
    seen = set()

    def visit(term: Term) -> None:
        if not isinstance(term, Operation) or ELEMENT.name not in term.symbols or term in seen:
            return
        seen.add(term)
        takes_turn = variables_in(term) == {ELEMENT.name} and any(map(_is_turn, term.operands))
        if not takes_turn and term is not ELEMENT:
            for operand in term.operands:
                visit(operand)
        elif term.op == "tensor":
            found[operation("shape", *term.operands)] = None
        elif term.op == "extent":
            found[operation("shape", *term.operands[1:])] = None
        else:
            found[term] = None

    for term in terms:
        visit(term)
    return list(found)


def _is_turn(term: Term) -> bool:
    """Whether a term is the outermost loop's turn, or that plus or minus something."""
    if not isinstance(term, Operation):
        return False
    return term is ELEMENT or (term.op in ("+", "-") and any(map(_is_turn, term.operands)))


class _Writer:
    """Writes terms as formulas. One that is large and occurs several times in `terms` gets a definition."""

    def __init__(self, terms: list[Term]) -> None:
        self.definitions: dict[str, str] = {}
        self._uses = Counter([*terms, *(operand for term in _subterms(terms) for operand in term.operands)])
        self._shortened: dict[Operation, Operation] = {}

    def entry(self, failure: Failure) -> EngineFailure:
        """A failure, without the fields that are empty or have their default."""
        entry = EngineFailure(stage=failure.stage, cause=failure.cause, fault=self.text(failure.fault))
        if failure.reached != TRUE:
            entry["reached"] = self.text(failure.reached)
        if failure.loops:
            entry["loops"] = [self.text(turns) for turns in failure.loops]
        if failure.prints:
            entry["prints"] = failure.prints
        if failure.values:
            entry["values"] = [self.text(value) for value in failure.values]
        return entry

    def text(self, term: Term) -> str:
        """A term's formula."""
        return format_term(self._shorten(term))

    def _shorten(self, term: Term) -> Term:
        if not isinstance(term, Operation):
            return term
        if term not in self._shortened:
            short = operation(term.op, *map(self._shorten, term.operands))
            if self._uses[term] > 1 and short.size >= _SMALLEST_DEFINED:
                name = f"term{len(self.definitions) + 1}"
                self.definitions[name] = format_term(short)
                variables = [operation("variable", variable) for variable in sorted(variables_in(term))]
                short = operation("defined", name, *variables)
            self._shortened[term] = short
        return self._shortened[term]
