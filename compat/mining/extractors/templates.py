"""What a build does with a chat template, with Jinja and without.

Reads the Jinja engine (minja, later common/jinja), `common_chat_templates_init` and
`llm_chat_detect_template`.
"""

import ast
import re
from itertools import chain, product

from ...chat.rendering import CASTS
from .. import cpp
from ..tree import Features, Tree

# The head of a table of functions: func_builtins & value_string_t::get_builtins() const {
_BUILTIN_TABLE = re.compile(
    r"func_builtins & (?:value_(?P<type>\w+)_t::get_builtins|global_builtins)\(\)[^{;]*\{"
)
# {"name", function}. The second group matches if the function only throws "not implemented".
_BUILTIN = re.compile(r'(?m)^ {8}\{"(\w+)",\s*(\w*not_implemented|\[\][^{]*\{[^;]*?throw not_implemented)?')
# A test for a marker in the template's text. The last form tests for a template's name instead.
_MARKER_TEST = re.compile(
    rf"tmpl_contains\((?:u8)?(?P<contained>{cpp.STRING})\)"
    rf"|tmpl\.find\((?P<found>{cpp.STRING})\) != std::string::npos"
    rf"|tmpl(?:\.find\({cpp.STRING}\) == 0| == {cpp.STRING})"
)


def templates(tree: Tree) -> Features:
    """Extract the Jinja engine's features, and what the server does with a template that it cannot run."""
    features = _engine_features(tree)
    if not features:
        return {}
    return {"template_feature": dict.fromkeys(sorted(features), True), "behaviour": _behaviour(tree)}


def _behaviour(tree: Tree) -> dict[str, object]:
    behaviour: dict[str, object] = {"template-engine": True}
    for_server = re.search(r"ex == LLAMA_EXAMPLE_SERVER\)\s*\{\s*params\.use_jinja = true", tree["arguments"])
    if for_server or re.search(r"use_jinja\s*=\s*true", tree["common.h"]):
        behaviour["jinja-by-default"] = True
    refusal = cpp.capture(r'"(?:%s: )?(chat template parsing error: %s)\\n"[^}]*return false', tree["server"])
    if refusal:
        behaviour["template-refused"] = refusal
    elif not tree["minja"] and "failed to initialize chat template" in tree["chat"]:
        behaviour["template-throws"] = "failed to initialize chat template"
    if "defaulting to chatml" in tree["chat"] + tree["common"]:
        behaviour["template-fallback"] = "failed to parse chat template (defaulting to chatml): %s"
    elif _parses_unguarded(tree):
        behaviour["template-throws"] = "terminate called after throwing an instance of 'std::runtime_error'"
    if re.search(r"string_starts_with\([\w.]+, tmpl\.bos_token", tree["chat"]):
        behaviour["strips-bos"] = True
    return behaviour


def _parses_unguarded(tree: Tree) -> bool:
    """Whether the server parses the template at every start, and nothing catches the parser's error."""
    body = cpp.function(tree["common"], "common_chat_templates_from_model")
    return "minja::chat_template" in body and "catch" not in body


def _engine_features(tree: Tree) -> set[str]:
    if tree["minja"]:
        return _minja_features(tree["minja"])
    return _own_engine_features(tree)


def _minja_features(source: str) -> set[str]:
    features = set()
    for name in re.findall(r'globals\.set\("(\w+)"', source):
        features.add(f"filter:{name}")
        if name in CASTS:
            features.update(f"filter:{name}({value_type})" for value_type in CASTS)
    features.update(f"test:{name}" for name in re.findall(r'name == "(\w+)"\) return', source))
    features.update(f"method:{name}" for name in cpp.compared(source, r"method->get_name\(\)"))
    # The tokenizer lists the keywords in a regular expression: (if|else|endif|...)
    for keyword in cpp.capture(r'block_keyword_tok\(R"\(\(([\w|]+)\)', source).split("|"):
        if keyword and not keyword.startswith(("end", "el")):
            features.add(f"statement:{keyword}")
    return features


def _own_engine_features(tree: Tree) -> set[str]:
    source = tree["jinja-values"]
    features = set()
    builtins = set()
    for table in _BUILTIN_TABLE.finditer(source):
        value_type = table["type"]
        if value_type in ("none", "undefined"):  # their functions are only placeholders
            continue
        for name, unimplemented in _BUILTIN.findall(cpp.body_after(table)):
            if unimplemented:
                continue
            builtins.add(name)
            if name in CASTS and value_type in CASTS:
                features.add(f"filter:{name}({value_type})")

    for name in builtins:
        if name.startswith("test_is_"):
            features.add(f"test:{name.removeprefix('test_is_')}")
        else:  # filters and methods are the same functions in this engine
            features.update((f"filter:{name}", f"method:{name}"))
    aliases = re.findall(r'filter_id == "(\w+)"\)\s*\{\s*filter_id = "(\w+)"', tree["jinja-runtime"] + source)
    features.update(f"filter:{alias}" for alias, target in aliases if target in builtins)
    keywords = cpp.compared(cpp.function(tree["jinja-parser"], "parse_jinja_statement"), r"\bname")
    features.update(f"statement:{keyword}" for keyword in keywords if not keyword.startswith("end"))
    return features


def builtin_templates(tree: Tree) -> Features:
    """Extract lists of markers. Without Jinja, a template is recognised if it has all markers of one list."""
    body = cpp.function(
        tree["builtin-chat"], "llm_chat_detect_template", "llama_chat_apply_template_internal"
    )
    marker_lists = {}
    for branch in cpp.if_chain(body, r'tmpl_contains\(|tmpl\.find\(|tmpl == "'):
        if branch.condition:
            for markers in _marker_lists(branch.condition):
                marker_lists[" + ".join(markers)] = markers
    return {"builtin_template": marker_lists}


def template_flags(tree: Tree) -> Features:
    """Extract the names that --chat-template knows, and how a template is tested at start-up."""
    source = tree["builtin-chat"]
    names = re.findall(r'\{\s*"([^"]+)",\s*LLM_CHAT_TEMPLATE_', source)
    if not names:  # older builds compare the names one by one
        names = cpp.compared(cpp.function(source, "llama_chat_apply_template_internal"), r"\btmpl")
    checks: dict[str, object] = {}
    for role in ("arguments", "common", "server"):
        refusal = cpp.capture(r'"(error: the supplied chat template is not supported: )', tree[role])
        if refusal:
            checks["flag-refused"] = f"{refusal}%s"
            break
    # The arguments of a log line that is switched off are not evaluated.
    if re.search(r"SRV_(?:TRC|DBG)\([^;]*common_chat_format_example", tree["server"]):
        checks["skips-example"] = True
    return {"template/names": dict.fromkeys(names, True), "template/checks": checks}


def _marker_lists(condition: str) -> list[list[str]]:
    """Turn `a && (b || c)` into [[a, b], [a, c]], by rewriting the condition for Python's parser."""
    markers: dict[str, str] = {}

    def to_placeholder(test: re.Match[str]) -> str:
        placeholder = f"marker_{len(markers)}"
        markers[placeholder] = cpp.unquote(test["contained"] or test["found"] or '""')
        return placeholder

    text = re.sub(rf"LU8\(({cpp.STRING})\)", r"\1", condition)  # a macro around UTF-8 literals
    text = " ".join(_MARKER_TEST.sub(to_placeholder, text).split())
    text = text.replace("&&", " and ").replace("||", " or ").replace("!", "~")
    try:
        expression = ast.parse(text, mode="eval").body
    except SyntaxError:
        return [[]]
    return _expand(expression, markers)


def _expand(expression: ast.expr, markers: dict[str, str]) -> list[list[str]]:
    """Return the alternatives of a condition. What is not understood is taken to hold."""
    if isinstance(expression, ast.BoolOp):
        operands = [_expand(operand, markers) for operand in expression.values]
        if isinstance(expression.op, ast.Or):
            return list(chain.from_iterable(operands))
        return [list(chain.from_iterable(combination)) for combination in product(*operands)]
    if isinstance(expression, ast.Name) and expression.id in markers:
        marker = markers[expression.id]
        if not marker:  # a test for a template's name, which no template's text passes
            return []
        return [[marker]]
    return [[]]
