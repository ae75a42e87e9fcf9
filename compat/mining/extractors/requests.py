"""What the server does with a client's request, between the HTTP handler and the chat template.

Reads `oaicompat_chat_params_parse`, `common_chat_templates_apply_jinja` with its handlers, the Jinja engine
and `llm_chat_apply_template`. A condition becomes a formula, in which what is not understood is `unknown`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ...table.kinds import FORMATS, HANDLERS, SERVER, Format, Handler, Step
from .. import cpp
from ..tree import CHAT_PARSERS, Features, Tree

T = TypeVar("T")

_ALWAYS = "1"
_UNKNOWN = "unknown"
_HANDLER = "common_chat_params_init_"
_DISPATCHERS = ("common_chat_templates_apply_jinja", "common_chat_params_init")
_SPECIALISED = ("common_chat_template_detect_params_init", "try_specialized_template")
_OF_REQUEST = r"(?:params|inputs)\."
_NO_TOOL_CHOICE = r'(?:COMMON_CHAT_TOOL_CHOICE_NONE|"none")'
# Each test of C++, and the formula for it. TEXT stands for the literal that it looks for.
_TESTS = {
    rf"\w+\.find\((?P<text>{cpp.STRING})\) != std::string::npos": "contains(TEXT)",
    rf"\w+\.find\((?P<text>{cpp.STRING})\) == std::string::npos": "(not contains(TEXT))",
    rf"tmpl_contains\((?:u8)?(?P<text>{cpp.STRING})\)": "contains(TEXT)",
    rf"tmpl\.find\((?P<text>{cpp.STRING})\) == 0": "starts_with(TEXT)",
    rf"tmpl == (?P<text>{cpp.STRING})": "named(TEXT)",
    rf"{_OF_REQUEST}json_schema\.is_null\(\)": "(not has_schema)",
    rf"{_OF_REQUEST}json_schema\.is_object\(\)": "has_schema",
    rf"{_OF_REQUEST}tools\.is_null\(\)": "(not has_tools)",
    rf"{_OF_REQUEST}tools\.is_array\(\)": "has_tools",
    rf"{_OF_REQUEST}tool_choice == {_NO_TOOL_CHOICE}": "forbids_calls",
    rf"{_OF_REQUEST}tool_choice != {_NO_TOOL_CHOICE}": "(not forbids_calls)",
    r"has_tools": "(has_tools and not forbids_calls)",
    r"inputs\.force_pure_content": "skips_parsing",
    r"(?:tmpl\.original_caps\(\)|caps)\.supports_(?P<text>\w+)": "supports(TEXT)",
}
_OPERATORS = {"&&": "and", "||": "or", "!": "not", "(": "(", ")": ")"}
_READS_SCHEMA = re.compile(
    r"(?:schema(?:_to_grammar)?\([^;]*|schema\s*=\s*|:\s*)(?:inputs|params)\.json_schema\s*[;)}]"
)
# What a handler itself does to the conversation, by the code that shows it.
_OWN_STEPS = {
    "translates": r'"source_lang_code"',
    "content_in_parts": r'\{\s*"type",\s*"thinking"\s*\}',
    "add_system": r"\badd_system\(",
    "empty_content": r'message\["content"\] = "";',
    "tool_grammar_on_demand": r"\breplace_json_schema_marker\(",
    "tools_as_functions": r'\{\s*"functions",',
}


def requests(tree: Tree) -> Features:
    """Extract how the server treats a request. Every build that has a server gets every fact of SERVER."""
    if not tree["server"]:
        return {}
    source = "\n".join([tree["chat"], *tree.folder(CHAT_PARSERS)])
    steps, handlers = _dispatch(source)
    formats = dict(_numbered(_formats(tree["builtin-chat"])))
    server = _refusals(tree) | {
        "steps": steps,
        "handlers": list(handlers),
        "formats": list(formats),
        "fills-in": _polyfills(tree["minja-template"]),
        "engine": sorted(name for name, holds in _engine_traits(tree).items() if holds),
    }
    return {SERVER: server, HANDLERS: handlers, FORMATS: formats}


def _refusals(tree: Tree) -> dict[str, Any]:
    """For each part of a request: the error with which it is refused, or whether it is read at all."""
    server = tree["server-requests"] + tree["server"] + tree["server-main"]

    def message(pattern: str, text: str = server) -> str | bool:
        return cpp.capture(rf'"({pattern}[^"\\]*)', text).rstrip(": ") or False

    refuses_tools = re.search(r'unsupported_params\s*\{[^}]*"tools"', server) and "Unsupported param: tools"
    other_parts = message("Unsupported content part type", server + tree["chat"])
    grammars = tree["schema-grammar"]
    takes_untyped = "schema_type.is_null() && schema.is_object()" in grammars
    return {
        "untyped-schema": not takes_untyped and message("Unrecognized schema", grammars),
        "chat": "/chat/completions" in server,
        "chat-with-embeddings": message("This server does not support completions"),
        "tools-without-jinja": message("tools param requires") or refuses_tools or False,
        "streamed-tools": message("Cannot use tools with stream"),
        "thinking-as-text": cpp.capture(r"\((expected boolean, got string)\)", server) or False,
        "tool-fields": re.findall(
            r'function\.at\("(description|parameters)"\)(?:\.dump\(\))?,', tree["chat"]
        ),
        "json-schema": 'response_type == "json_schema"' in server or message("response_format type must"),
        "images": '"image_url"' in server or other_parts,
        "images-without-projector": message("image input is not supported"),
        "rerank-without-flag": bool(re.search(r"pooling_type != LLAMA_POOLING_TYPE_RANK", server)),
    }


def _polyfills(source: str) -> list[str]:
    """What minja's `chat_template::apply` writes into the messages, if the template would not show it."""
    marks = {
        "system": "pending_system",
        "tools": "needs_tools_in_system|polyfill_tools",
        "calls": r'\{"tool_calls", tool_calls\}',
        "results": '"tool_response"',
    }
    return [name for name, pattern in marks.items() if re.search(pattern, source)]


def _engine_traits(tree: Tree) -> dict[str, object]:
    """Where the engine differs from Jinja, and how it is given a message's content. docs/data.md has each."""
    chat = tree["chat"]
    if tree["minja"]:
        minja = tree["minja"]
        return {
            "null-content": 'jmsg["content"] = ""' not in chat,
            "null-is-undefined": re.search(r'"defined"\) return !l\.is_null', minja),
            "no-member-of-null": "Trying to access property" in minja,
            "no-list-as-key": re.search("Un?hashable type|Unashable type", minja),
            "no-list-as-text": True,
            "no-member-of-call": 'peekSymbols({ "[", ".", "(" })' not in minja,
            "no-split-limit": 'expectArgs("split method", {1, 1}' in minja,
            "no-json-options": 'simple_function("tojson"' in minja,
            "no-ensure-ascii": '"ensure_ascii"' not in minja,
            "wraps-text": "requires_typed_content" in tree["minja-template"],
            "sees-parameter-tags": "<parameter=argument_needle>" in tree["minja-template"],
            "sees-xml-arguments": ">argument_needle<" in tree["minja-template"],
        }
    runtime = tree["jinja-runtime"]
    caps = tree["jinja-caps"]
    checks_key = "ensure_key_type_allowed(property)" in runtime
    return {
        "null-content": 'jmsg["content"] = json()' in chat,
        "no-list-as-key": checks_key,
        "no-undefined-key": checks_key and "property->is_undefined()" not in runtime,
        "no-undefined-operand": "on undefined values" in runtime,
        "no-null-operand": "on null values" in runtime and "!is_val<value_none>(right_val) &&" not in runtime,
        "prints-no-objects": runtime,
        "no-loop-over-text": "Expected iterable or object type in for loop" in runtime,
        "no-list-as-text": runtime and 'filter_id == "upper"' not in runtime + tree["jinja-values"],
        "no-repeated-text": runtime and not re.search(r'== "\*" &&\s*\(*is_val<value_string>', runtime),
        "keeps-parts": "supports_typed_content" in caps or "requires_typed_content" in caps,
        "wraps-text": "only_typed" in chat,
        "probes-parts": "checks_for_string" in caps,
    }


# The handlers


def _dispatch(source: str) -> tuple[list[Step], dict[str, Handler]]:
    """The steps that every request passes, and the handlers in the order in which they are tried."""
    dispatcher = cpp.function(source, *_DISPATCHERS)
    steps: list[Step] = []
    handlers = []
    for when, body in _statements(dispatcher, source):
        if body.count(f"return {_HANDLER}") > 1:
            branches = [branch for branch in _statements(body, source) if _HANDLER in branch[1]]
            handlers += [_handler(_both(when, inner), code, source) for inner, code in branches]
        elif re.search(r"\breturn\b", body):
            handlers.append(_handler(when, body, source))
        else:
            steps += _steps(when, body, source)
    return steps, dict(_numbered(handlers))


def _statements(block: str, source: str) -> Iterator[tuple[str, str]]:
    """Cut a block into its `if` statements and the code between them, each with its condition."""
    code = block.strip()
    if code.startswith("{"):
        code = code[1:-1]
    position = 0
    while head := re.compile(r"\bif\s*\(|\{").search(code, position):
        if head[0] == "{":  # a loop, a try block or an initialiser
            end = cpp.closing(code, head.start())
            yield _ALWAYS, code[position:end]
            position = end
            continue
        yield _ALWAYS, code[position : head.start()]
        position = head.start()
        for index, (condition, body) in enumerate(cpp.branches_at(code, head.start())):
            position = code.index(body, position + len(condition)) + len(body)
            if "try_specialized_template" in condition:
                yield from _statements(cpp.function(source, *_SPECIALISED), source)
            else:
                yield _UNKNOWN if index else _formula(condition, source), body
    if not re.fullmatch(r"\s*(?:return (?:nullptr|std::nullopt);)?\s*", code[position:]):
        yield _ALWAYS, code[position:]


def _steps(when: str, code: str, source: str) -> Iterator[Step]:
    """The calls that rewrite the messages, each with the condition under which it is made."""
    if "workaround::" not in code:
        return
    for inner, body in _statements(code, source):
        for name in re.findall(r"workaround::(\w+)\(", body):
            yield Step(name=name, when=_both(when, inner))


def _both(outer: str, inner: str) -> str:
    return " and ".join(f"({part})" for part in (outer, inner) if part != _ALWAYS) or _ALWAYS


def _handler(when: str, branch: str, source: str) -> tuple[str, Handler]:
    name = cpp.capture(rf"return {_HANDLER}(\w+)", branch)
    code = cpp.function(source, _HANDLER + name) if name else branch
    for called in set(re.findall(rf"{_HANDLER}\w+", code)):
        code += cpp.function(source, called)
    steps = list(_steps(_ALWAYS, branch, source))
    if name:
        steps += _steps(_ALWAYS, cpp.function(source, _HANDLER + name), source)
    steps += [Step(name=step, when=_ALWAYS) for step, mark in _OWN_STEPS.items() if re.search(mark, code)]
    reads_schema: bool | None = bool(_READS_SCHEMA.search(code))
    if "generate_parser(" in code:
        name = "automatic"
        reads_schema = True
    elif not name and "COMMON_CHAT_FORMAT_" in code:
        name = "content_only"
    elif not name or not code:
        name = _UNKNOWN
        reads_schema = None
        steps = [Step(name=_UNKNOWN, when=_ALWAYS)]
    return name, Handler(when=when, reads_schema=reads_schema, steps=steps)


def _numbered(entries: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Tell apart the entries that have one name."""
    seen: list[str] = []
    for name, value in entries:
        seen.append(name)
        yield name if seen.count(name) == 1 else f"{name} #{seen.count(name)}", value


def _formula(condition: str, source: str) -> str:
    """Translate a condition. A function that only tests the template's text is written out in its place."""

    def write_out(call: re.Match[str]) -> str:
        returned = re.fullmatch(r"\{\s*return ([^{}]*);\s*\}", cpp.function(source, call[1]))
        return f"({returned[1]})" if returned else call[0]

    rest = re.sub(r"\b(\w+)\(src\)", write_out, condition)
    rest = re.sub(rf"LU8\(({cpp.STRING})\)", r"\1", rest)  # a macro around UTF-8 literals
    rest = re.sub(rf"({cpp.STRING})|\s+", lambda match: match[1] or " ", rest).strip()
    words = []
    while rest:
        word, length = _first_term(rest)
        if not length:
            return _UNKNOWN
        words.append(word)
        rest = rest[length:].lstrip()
    try:
        return ast.unparse(ast.parse(" ".join(words), mode="eval"))
    except SyntaxError:
        return _UNKNOWN


def _first_term(text: str) -> tuple[str, int]:
    """The formula for the test or operator that a text starts with, and its length there; 0 if none."""
    for pattern, formula in _TESTS.items():
        test = re.match(pattern, text)
        if test:
            literal = test.groupdict().get("text", "")
            if literal.startswith('"'):
                literal = cpp.unquote(literal)
            return formula.replace("TEXT", repr(literal)), test.end()
    for operator, word in _OPERATORS.items():
        if text.startswith(operator):
            return word, len(operator)
    return _UNKNOWN, 0


# The formats that are built in


def _formats(source: str) -> Iterator[tuple[str, Format]]:
    """The formats that a template is taken for without Jinja, in the order in which they are tried."""
    applying = cpp.function(source, "llm_chat_apply_template", "llama_chat_apply_template_internal")
    branches = cpp.if_chain(applying, r"tmpl\b|tmpl_contains")
    detecting = cpp.function(source, "llm_chat_detect_template", "llama_chat_detect_template")
    if not detecting:  # older builds test the text in the chain that applies the formats
        for condition, body in branches:
            if condition:
                name = cpp.capture(r'"([^"]+)"', condition)
                yield name, Format(when=_formula(condition, source), drops=_dropped(body))
        return
    drops = {
        constant: _dropped(body)
        for condition, body in branches
        for constant in re.findall(r"LLM_CHAT_TEMPLATE_(\w+)", condition)
    }
    for name, constant in re.findall(r'\{\s*"([^"]+)",\s*LLM_CHAT_TEMPLATE_(\w+)', source):
        if drops.get(constant) != []:
            yield name, Format(when=f"named({name!r})", drops=drops.get(constant))
    for condition, body in cpp.if_chain(detecting, r"tmpl_contains\(|tmpl\.find\("):
        if condition:
            yield from _detected(condition, body, drops)


def _detected(condition: str, body: str, drops: dict[str, list[str]]) -> Iterator[tuple[str, Format]]:
    """The formats of one branch. The tests inside it are followed only if its formats differ."""
    constants = re.findall(r"LLM_CHAT_TEMPLATE_(\w+)", body)
    dropped = [drops.get(constant) for constant in constants]
    if not constants:
        return
    agree = all(roles == dropped[0] for roles in dropped)
    inner = next(cpp.ifs(body), None)
    if inner and not agree:
        yield from _detected(f"{condition} && {inner.condition}", inner.body, drops)
        yield from _detected(condition, body.partition(inner.body)[2], drops)
    else:
        yield constants[-1].lower(), Format(when=_formula(condition, ""), drops=dropped[0] if agree else None)


def _dropped(body: str) -> list[str]:
    """The roles whose messages a format leaves out. "late-system" is a system message that is not first."""
    unconditional = body
    for test in re.finditer(r'(?<!else )\bif \([^{;]*(?:role == "|has_system)', body):
        chain = list(cpp.branches_at(body, test.start()))
        if all(branch.condition for branch in chain):
            for branch in chain:
                unconditional = unconditional.replace(branch.body, "", 1)
    if re.search(r"<<[^;]*(?<!chat\[0\]->)\bcontent\b", unconditional):
        return []
    shown = set(re.findall(r'role\)? == "(\w+)"', body))
    dropped = [role for role in ("system", "developer", "tool") if role not in shown]
    if re.search(r'i == 0\b[^;]*role == "system"|has_system', body):
        dropped.append("late-system")
    return dropped
