"""Reads C++. This module searches plain text for functions, if-else chains, cases, tables and messages.

That is all that most extractors need. The modules beside it parse and interpret:

    syntax.py       parses with tree-sitter
    index.py        looks up the functions, structs and constants of a source tree
    values.py       what an expression can evaluate to
    interpreter.py  runs code on symbols: variables, branches and the demands that the code makes
    expressions.py, statements.py, loops.py, calls.py   its tables of what each kind of syntax does
    clauses.py      writes demands down for the support table

The loader, the start-up and the back ends in extractors/ each give the interpreter a table of modelled calls.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

STRING = r'"(?:[^"\\\n]|\\.)*+"'
"""A pattern for a string literal."""
_CHARACTER = r"'(?:[^'\\\n]|\\.)'"
# The patterns below match literals too, so as to step over the brackets and slashes inside them.
_LITERAL = rf"{STRING}|{_CHARACTER}"
_LITERAL_OR_COMMENT = re.compile(rf"({_LITERAL})|//[^\n]*+|/\*(?s:.*?)\*/")
_CONSTANT_CONDITION = re.compile(r"(?m)#[ \t]*(?:el)?if[ \t(]+(0|1|false|true)[ \t)]*$")
_LITERAL_OR_BRACKET = {"{": re.compile(rf"{_LITERAL}|[{{}}]"), "(": re.compile(rf"{_LITERAL}|[()]")}
_LABEL_OR_BRACE = re.compile(rf"{_LITERAL}|[{{}}]|\bcase\s+(?P<case>\w+)\s*:|\b(?P<default>default)\s*:")
# Adjacent literals, which the compiler joins: "got %" PRId64 " rows"
_JOINED_LITERALS = re.compile(rf"{STRING}(?:\s*(?:{STRING}|PRI\w+))*|{_CHARACTER}")
_BRANCH_HEAD = re.compile(r"\s*(?:else\b)?\s*(?P<if>if\s*(?=\())?")
# What follows the parameters of a definition: perhaps a constructor's initializers, and then the body.
_BEFORE_BODY = re.compile(r"\s*(?:const\s*)?(?:override\s*)?(?P<initializers>:[^;]*?[)}]\s*(?=\{\s*\n))?\{")
# static int owner::name
_SIGNATURE = re.compile(r"(?P<before>.*?)(?:\b(?P<owner>[\w:]+)::)?(?P<name>\w*)\s*", re.DOTALL)
_ELSE = re.compile(r"\s*else\b")
_ENDS_WITH_JUMP = re.compile(r"\b(?:break|return\b[^;]*|throw\b[^;]*|GGML_ABORT\([^;]*);[\s};]*$")


class IfBranch(NamedTuple):
    """One link of an if-else chain. `condition` has its parentheses, and is empty for the last else."""

    condition: str
    body: str


class Function(NamedTuple):
    """A function's source text. `owner` is its class, such as "llama_vocab::impl", or "" if it has none."""

    owner: str
    name: str
    parameters: str
    body: str
    return_type: str = ""


class _Branch(NamedTuple):
    """A branch of an #if. It is settled if it or an earlier one is always taken."""

    is_dead: bool
    is_settled: bool


class FoundFunction(NamedTuple):
    """A function, and where it lies in a text."""

    function: Function
    before: str
    """What stands on its line before its owner and its name."""
    start: int
    end: int


def without_comments(text: str) -> str:
    """Remove comments, in which dead case labels and retired type ids would still match patterns."""
    return _LITERAL_OR_COMMENT.sub(r"\1", text)


def without_dead_code(text: str) -> str:
    """Remove the lines that `#if 0`, or the `#else` of `#if 1`, keeps from every build."""
    if not _CONSTANT_CONDITION.search(text):
        return text
    kept = []
    branches: list[_Branch] = []  # one for each open #if
    for line in text.splitlines(keepends=True):
        directive = capture(r"^\s*#\s*(if|elif|else|endif)", line)
        earlier = branches.pop() if branches and directive in ("elif", "else", "endif") else None
        if not any(branch.is_dead for branch in branches):
            kept.append(line)
        if directive and directive != "endif":
            is_settled = bool(earlier and earlier.is_settled)
            constant = capture(_CONSTANT_CONDITION.pattern, line)
            is_dead = is_settled or constant in ("0", "false")
            branches.append(_Branch(is_dead=is_dead, is_settled=is_settled or constant in ("1", "true")))
    return "".join(kept)


def capture(pattern: str, text: str) -> str:
    """Return the first group of a pattern's first match, or "" if there is no match."""
    match = re.search(pattern, text)
    if not match:
        return ""
    return match.group(1)


# Blocks


def closing(text: str, start: int) -> int:
    """Return the index after the bracket that closes the one at `start`, or the text's end if none does."""
    opening = text[start]
    depth = 0
    for match in _LITERAL_OR_BRACKET[opening].finditer(text, start):
        token = match.group()
        if token == opening:
            depth += 1
        elif token in ("}", ")"):
            depth -= 1
            if depth == 0:
                return match.end()
    return len(text)


def body_after(head: re.Match[str]) -> str:
    """Given a match that ends with an opening bracket, return that bracket, its contents and its end."""
    start = head.end() - 1
    return head.string[start : closing(head.string, start)]


def block(text: str, head: str) -> str:
    """Return the block, with its braces, after the first match of the pattern `head`; or ""."""
    match = re.search(rf"(?:{head})\s*\{{", text)
    if not match:
        return ""
    return body_after(match)


# Functions


def find_functions(text: str, name: str) -> Iterator[FoundFunction]:
    """Yield each definition whose name ends with a match of this pattern, but none inside another."""
    mention = re.compile(rf"(?:{name})\s*\(")
    position = 0
    while head := mention.search(text, position):
        position = head.end()
        parameters_end = closing(text, position - 1)
        opening = _BEFORE_BODY.match(text, parameters_end)
        if not opening:
            continue
        line_start = text.rfind("\n", 0, head.start()) + 1
        signature = _SIGNATURE.fullmatch(text, line_start, position - 1)
        assert signature
        owner = signature["owner"] or ""
        if opening["initializers"] and not owner.endswith(signature["name"]):  # as in `a ? f(b) : g(c)) {`
            continue
        found = Function(
            owner=owner,
            name=signature["name"],
            parameters=text[position : parameters_end - 1],
            body=body_after(opening),
            return_type=capture(r"(\w+)\s*$", signature["before"]),
        )
        position = opening.end() - 1 + len(found.body)
        yield FoundFunction(function=found, before=signature["before"], start=head.start(), end=position)


def function(text: str, *names: str) -> str:
    """Return the body of the first of these functions that the text defines; or "". Names are patterns."""
    for name in names:
        for found in find_functions(text, name):
            return found.function.body
    return ""


# Conditions


def branches_at(text: str, position: int) -> Iterator[IfBranch]:
    """Yield the branches of the if-else chain that starts at a position."""
    while True:
        head = _BRANCH_HEAD.match(text, position)
        if not head or not text.startswith(("(", "{"), head.end()):
            return
        condition_end = head.end()
        if head["if"]:
            condition_end = closing(text, head.end())
        body_start = len(text) - len(text[condition_end:].lstrip())
        position = _end_of_statement(text, body_start)
        yield IfBranch(condition=text[head.end() : condition_end], body=text[body_start:position])
        if not head["if"] or not _ELSE.match(text, position):
            return


def _end_of_statement(text: str, start: int) -> int:
    if text[start] == "{":
        return closing(text, start)
    return text.index(";", start) + 1


def if_chain(text: str, first_condition: str) -> list[IfBranch]:
    """Return the first if-else chain whose first condition starts with a match of this pattern."""
    match = re.search(rf"\bif\s*\(\s*(?:{first_condition})", text)
    if not match:
        return []
    return list(branches_at(text, match.start()))


def ifs(text: str) -> Iterator[IfBranch]:
    """Yield every `if` in a text, nested ones included."""
    for match in re.finditer(r"\bif\s*\(", text):
        yield next(branches_at(text, match.start()))


def ends_with_jump(statements: str) -> bool:
    """Tell whether the statements of a case end by leaving the switch."""
    return bool(_ENDS_WITH_JUMP.search(statements))


def cases(switch: str) -> dict[str, str]:
    """Map each label in a switch's body to the statements that it runs, fall-through included."""
    labels = []
    depth = 0
    for match in _LABEL_OR_BRACE.finditer(switch):
        token = match.group()
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
        elif depth == 1 and match.lastgroup:
            labels.append(match)

    # Work backwards, so that a case that falls through can take over the statements of the next.
    bodies: dict[str, str] = {}
    end = len(switch) - 1
    next_body = ""
    for label in reversed(labels):
        body = switch[label.end() : end].strip()
        if not ends_with_jump(body):
            body = f"{body}\n{next_body}".strip()
        bodies[label["case"] or label["default"]] = body
        next_body = body
        end = label.start()
    return dict(reversed(bodies.items()))


# Strings and tables


def unquote(literal: str) -> str:
    """Return the text of a string literal. Any escape but that of a newline stands for its character."""
    return re.sub(r"\\(?P<character>.)", _unescape, literal[1:-1])


def _unescape(escape: re.Match[str]) -> str:
    if escape["character"] == "n":
        return "\n"
    return escape["character"]


def strings(text: str) -> list[str]:
    """Return the text of every string literal."""
    return [unquote(literal) for literal in re.findall(STRING, text)]


def compared(text: str, variable: str) -> list[str]:
    """Return every S in `variable == "S"`. The variable is a pattern."""
    return [unquote(literal) for literal in re.findall(rf"(?:{variable})\s*==\s*({STRING})", text)]


@lru_cache(maxsize=64)
def name_pairs(table: str) -> dict[str, str]:
    """Read entries of the form `{ CONSTANT, "name" }`."""
    return {constant: unquote(name) for constant, name in re.findall(rf"\{{\s*(\w+)\s*,\s*({STRING})", table)}


@lru_cache(maxsize=16)
def name_table(text: str, variable: str) -> dict[str, str]:
    """Read `variable = { { CONSTANT, "name" }, ... }`."""
    return name_pairs(block(text, rf"{variable}\s*="))


def enumerators(body: str) -> dict[str, int]:
    """Return the members of an enum's body whose values are implicit or plain numbers."""
    members = {}
    value = -1
    for name, explicit in re.findall(r"(\w+)\s*(?:=\s*([^,}]+))?[,}]", body):
        if not explicit:
            value += 1
        elif re.fullmatch(r"-?\d+", explicit.strip()):
            value = int(explicit)
        else:
            continue
        members[name] = value
    return members


# Messages


@lru_cache(maxsize=256)
def _messages(text: str) -> tuple[str, ...]:
    """Return what the code can print: formats without the function-name prefix, and "assert: CONDITION"."""
    messages = []
    for literals in _JOINED_LITERALS.findall(text):
        joined = ""
        for piece in re.findall(rf"{STRING}|PRI\w+", literals):
            if piece.startswith("PRI"):
                joined += "d"
            else:
                joined += unquote(piece)
        messages.append(joined.removeprefix("%s: ").strip())
    for head in re.finditer(r"GGML_ASSERT\(", text):
        condition = body_after(head)[1:-1]
        messages.append("assert: " + " ".join(condition.split()))
    return tuple(messages)


def find_message(text: str, pattern: str) -> str | None:
    """Return the first message that the code can print in which the pattern matches."""
    for message in _messages(text):
        if re.search(pattern, message):
            return message
    return None


def find_messages(text: str, patterns: dict[str, str]) -> dict[str, str]:
    """Look for a message for each named pattern, and return those that are found."""
    found = {}
    for name, pattern in patterns.items():
        message = find_message(text, pattern)
        if message:
            found[name] = message
    return found


# Single statements

_THROW = re.compile(r"throw std::\w+\(")
_FORMAT_CALL = re.compile(rf"\w*format\(\s*(?P<literals>(?:{STRING}\s*)+)")
_CONTROL = re.compile(
    rf"{STRING}|\b(?P<keyword>if|for|while|switch)\s*\(|(?P<lambda>\[&?\])\s*\(|\b(?P<else>else)\b(?!\s*if\b)"
)
_JUMP = re.compile(r"\b(?:break|continue|return)\b")


def thrown_messages(code: str) -> list[str]:
    """Return the text of every exception that the code throws, as a printf format."""
    return [_as_format(body_after(head)[1:-1]) for head in _THROW.finditer(code)]


def _as_format(argument: str) -> str:
    """Turn `format("got %d", n)` or `"got " + name` into a format."""
    call = _FORMAT_CALL.match(argument.strip())
    if call:
        return "".join(strings(call["literals"])).removeprefix("%s: ").strip()
    text = ""
    for piece in re.split(rf"({STRING})", argument):
        if piece.startswith('"'):
            text += unquote(piece)
        elif piece.strip():
            text += "%s"
    return text.strip()


def unconditional(code: str, true_conditions: Collection[str] = ()) -> str:
    """Return the statements that always run: those outside branches, loops and lambdas.

    The body of an `if` is kept if its condition is one of `true_conditions`. The result ends at the first
    branch that may jump past what follows it.
    """
    kept = ""
    position = 0
    while control := _CONTROL.search(code, position):
        if not control.lastgroup:  # a string literal
            kept += code[position : control.end()]
            position = control.end()
            continue
        kept += code[position : control.start()]
        body_start = control.end()
        if not control["else"]:
            body_start = closing(code, control.end() - 1)
        condition = code[control.end() : body_start - 1].strip()
        position = _end_of_body(code, body_start)
        body = code[body_start:position]
        is_branch = control["keyword"] == "if" or control["else"]
        if is_branch and condition in true_conditions:
            kept += unconditional(body, true_conditions)
        elif is_branch and _JUMP.search(body):
            return kept
    return kept + code[position:]


def _end_of_body(code: str, start: int) -> int:
    """Return the index after the block, or the single statement, that follows a control's head."""
    first = re.compile(r"[{;]|\Z").search(code, start)
    if first and first.group() == "{":
        return closing(code, first.start())
    return first.end() if first else len(code)
