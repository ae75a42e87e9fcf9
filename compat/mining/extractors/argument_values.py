"""What a flag's handler demands of its values. Reads common/arg.cpp and the parsers before it.

Every place at which a handler refuses a value must be accounted for. If one is not, the kind is "unknown".
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ...table.kinds import FlagFacts, ValueKind
from .. import cpp


class Handler(NamedTuple):
    """The code that runs for one flag."""

    body: str
    """In it the flag's values are called `value` and `second_value`."""
    arity: int
    is_integer: bool = False
    """Whether the parser converts the value with `std::stoi` before the handler gets it."""


class NameList(NamedTuple):
    """A function, and the names that it knows."""

    function: str
    names: tuple[str, ...]
    error: str = ""
    """What it throws for any other name."""


class Definitions(NamedTuple):
    """What handlers use that is defined elsewhere."""

    name_lists: tuple[NameList, ...]
    """Functions that turn a name into a constant."""
    constants: tuple[tuple[str, int], ...]
    word_tests: tuple[NameList, ...]
    """Functions such as `is_truthy`, and the words for which each is true."""
    read_file: str
    """The body of the function of that name."""


class _Syntax(NamedTuple):
    """Code by which a kind of value is recognised."""

    kind: ValueKind
    pattern: str
    refusals: int
    """How many of the handler's refusals belong to the syntax, at most."""


_SYNTAXES = (
    _Syntax("metadata", r"parse_kv_override\(|LLAMA_KV_OVERRIDE_", refusals=4),
    _Syntax("placement", r'parse_tensor_buffer_overrides\(|"unknown buffer type"', refusals=2),
    _Syntax("devices", r"parse_device_list\(", refusals=1),
    _Syntax("cpu-mask", r"parse_cpu_mask\(", refusals=1),
    _Syntax("cpu-range", r"parse_cpu_range\(", refusals=1),
    _Syntax("logit-bias", r"sign == '\+'", refusals=2),
    _Syntax("scaled-path", r"parts\.size\(\) != 2\b.*stof\(parts\[1\]\)", refusals=1),
    _Syntax("file", r"\bread_file\(|std::ifstream", refusals=1),
    _Syntax("folder", r"fs_is_directory\(", refusals=1),
    _Syntax("json", r"json::parse\(value\)", refusals=0),
    _Syntax("text", r"verify_(?:custom_)?template\(", refusals=1),  # the rules for templates judge it
    _Syntax("not-empty", r"if \([\w.]+\.empty\(\)\) \{ throw", refusals=1),
)
_CONVERSIONS: dict[str, ValueKind] = {
    "stoi": "int",
    "stoul": "unsigned",
    "stoull": "unsigned",
    "stof": "float",
}
_SEPARATORS = {
    "csv": r"parse_csv_row\(value\)",
    ",": r"string_split(?:<std::string>)?\(value, ','\)|\bc : value\).*\bc == ','",
    ",/": r'R"\(\[,/\]\+\)"',
}
_REFUSAL = re.compile(r"\bthrow\b|\binvalid_param = true|\bexit\(1\)")
_ONLY_FOR_A_BACK_END = re.compile(r"#ifdef GGML_USE_\w+ (?:(?!#).)*exit\(1\); #endif")
_COPY_OF_VALUE = re.compile(r"std::string (?P<name>\w+)(?: = value|\(value\));")
_CALL_WITH_VALUE = re.compile(r"(?<![\w.>:])(?P<function>\w+)\(value\b")
_NEVER_THROWS = re.compile(
    r"if|json|GGML_UNUSED|is_(?:truthy|falsey|autoy)|string_(?:split|strip)|split|parse_csv_row"
    r"|\w*sampl\w+|parse_samplers_input|log_\w+"
)
_COMPARISON = re.compile(r"(?P<name>\w+) (?P<operator>[<>]=?|[=!]=) (?P<bound>-?[\w.]+)")
_NOT_FINITE = re.compile(r"!std::isfinite\([\w./]+\)")


@lru_cache(maxsize=2048)
def describe(handler: Handler, definitions: Definitions) -> FlagFacts:
    """Return the facts about a flag's values. The result is shared, and must not be changed."""
    body = _ONLY_FOR_A_BACK_END.sub("", handler.body)
    for copy in _COPY_OF_VALUE.finditer(body):
        body = re.sub(rf"\b{copy['name']}\b", "value", body.replace(copy.group(), ""))
    body = re.sub(rf"std::strcmp\(value, ({cpp.STRING})\) == 0", r"value == \1", body)
    if handler.arity == 0:
        return {"takes": []}
    if handler.arity > 1:
        return _describe_pair(body, handler.arity)

    facts = _describe_one(body, handler.is_integer, definitions)
    for separator, pattern in _SEPARATORS.items():
        if re.search(pattern, body):
            facts["separator"] = separator
    return facts


def error_text(code: str) -> str:
    """Return the first line of the first exception that the code throws, as a printf format; or ""."""
    thrown = re.search(rf"\bthrow [^;\"]*(?P<text>{cpp.STRING})(?P<appended>\s*\+)?", code)
    if not thrown:
        return ""
    first_line, *_ = cpp.unquote(thrown["text"]).split("\n")
    if thrown["appended"]:
        return f"{first_line}%s"
    return first_line


def _describe_pair(body: str, arity: int) -> FlagFacts:
    if arity > 2 or _REFUSAL.search(body):
        return {"takes": ["unknown"] * arity}
    return {"takes": [_conversion(body, "value"), _conversion(body, "second_value")]}


def _conversion(body: str, argument: str) -> ValueKind:
    """Return the kind of number to which the code converts an argument, which is a pattern; or "text"."""
    function = cpp.capture(rf"std::(sto\w+)\({argument}", body)
    if not function:
        return "text"
    return _CONVERSIONS.get(function, "unknown")


def _describe_one(body: str, is_integer: bool, definitions: Definitions) -> FlagFacts:
    refusals = len(_REFUSAL.findall(body))
    for syntax in _SYNTAXES:
        if re.search(syntax.pattern, body) and refusals <= syntax.refusals:
            return _with_error({"takes": [syntax.kind]}, body.replace("read_file(", definitions.read_file))
    for name_list in definitions.name_lists:
        if f"{name_list.function}(" in body and not refusals:
            return {"takes": ["word"], "words": list(name_list.names), "error": name_list.error}

    if is_integer:
        return _describe_number(body, "int", definitions)
    if not all(_NEVER_THROWS.fullmatch(function) for function in _CALL_WITH_VALUE.findall(body)):
        return {"takes": ["unknown"]}
    kind = _conversion(body, "")
    if kind != "text":
        return _describe_number(body, kind, definitions)
    if not refusals:
        return {"takes": ["text"]}
    words = compared_words(body, definitions)
    if words and refusals == 1 and re.search(r"else \{ (?:throw|invalid_param)", body):
        return _with_error({"takes": ["word"], "words": words}, body)
    return {"takes": ["unknown"]}


def compared_words(body: str, definitions: Definitions) -> list[str]:
    """List the words with which a handler compares its value."""
    words = cpp.compared(body, r"\bvalue")
    for test in definitions.word_tests:
        if f"{test.function}(value)" in body:
            words += test.names
    return list(dict.fromkeys(words))


def _with_error(facts: FlagFacts, code: str) -> FlagFacts:
    error = error_text(code)
    if error:
        facts["error"] = error
    return facts


def _describe_number(body: str, kind: ValueKind, definitions: Definitions) -> FlagFacts:
    facts: FlagFacts = {"takes": [kind]}
    words = compared_words(body, definitions)
    if words:
        facts["words"] = words
    understood = 0
    for branch in cpp.ifs(body):
        if not _REFUSAL.search(branch.body):
            continue
        condition = branch.condition[1:-1]
        # No machine has as many devices as llama.cpp allows.
        if "max_devices" in condition.lower():
            understood += 1
        elif _add_limits(facts, condition, body, definitions):
            _with_error(facts, branch.body)
            understood += 1
    if understood != len(_REFUSAL.findall(body)):
        return {"takes": ["unknown"]}
    return facts


def _add_limits(facts: FlagFacts, condition: str, body: str, definitions: Definitions) -> bool:
    """Record the numbers that a condition refuses. Returns whether it was understood."""
    names = ["value", *re.findall(r"(\w+) = std::sto\w+\(value\);", body)]
    constants = dict(definitions.constants)
    is_conjunction = " && " in condition
    if is_conjunction and " || " in condition:
        return False
    for clause in re.split(r" \|\| | && ", condition):
        comparison = _COMPARISON.fullmatch(clause)
        if _NOT_FINITE.fullmatch(clause) and not is_conjunction:
            facts["finite"] = True
            continue
        if not comparison or comparison["name"] not in names:
            return False
        operator = comparison["operator"]
        bound = _number(comparison["bound"], constants)
        if bound is None or is_conjunction != (operator == "!="):
            return False
        if operator == "!=":
            facts.setdefault("only", []).append(bound)
        if operator.startswith("<"):
            facts["least"] = bound
        if operator.startswith(">"):
            facts["most"] = bound
        if operator in ("==", "<=", ">="):
            facts.setdefault("never", []).append(bound)
    return True


def _number(text: str, constants: dict[str, int]) -> float | None:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"-?\d+\.\d*f?", text):
        return float(text.removesuffix("f"))
    return constants.get(text)
