"""What a build's chat-template engine has, and what the server does with a template that it cannot run."""

import re

from . import cpp
from .tree import Found, Tree

_BUILTINS = re.compile(r"func_builtins & (?:value_(\w+)_t::get_builtins|global_builtins)\(\)[^{;]*\{")
_ENTRY = re.compile(r'(?m)^ {8}\{"(\w+)",\s*(\w*not_implemented|\[\][^{]*\{[^;]*?throw not_implemented)?')


def templates(tree: Tree) -> Found:
    features = _minja(tree["minja"]) if tree["minja"] else _own_engine(tree)
    if not features:
        return {}
    behaviour: dict[str, object] = {"template-engine": True}
    if re.search(r"use_jinja\s*=\s*true", tree["common.h"]):
        behaviour["jinja-by-default"] = True
    if refusal := re.search(
        r'"(?:%s: )?(chat template parsing error: %s)\\n"[^}]*return false', tree["server"]
    ):
        behaviour["template-refused"] = refusal[1]
    if "defaulting to chatml" in tree["chat"] + tree["common"]:
        behaviour["template-fallback"] = "failed to parse chat template (defaulting to chatml): %s"
    if re.search(r"string_starts_with\(result, tmpl\.bos_token", tree["chat"]):
        behaviour["strips-bos"] = True
    return {"template_feature": dict.fromkeys(sorted(features), True), "behaviour": behaviour}


def _minja(source: str) -> set[str]:
    keywords = re.search(r'block_keyword_tok\(R"\(\(([\w|]+)\)', source)
    return {
        *(f"filter:{name}" for name in re.findall(r'globals\.set\("(\w+)"', source)),
        *(f"test:{name}" for name in re.findall(r'name == "(\w+)"\) return', source)),
        *(f"method:{name}" for name in cpp.compared(source, r"method->get_name\(\)")),
        *(
            f"statement:{name}"
            for name in (keywords[1].split("|") if keywords else ())
            if not name.startswith(("end", "el"))
        ),
    }


def _own_engine(tree: Tree) -> set[str]:
    """Filters and methods are the same functions there. Those of undefined values are only placeholders."""
    values, names = tree["jinja-values"], set()
    for table in _BUILTINS.finditer(values):
        if table[1] not in ("none", "undefined"):
            body = values[table.end() - 1 : cpp.closing(values, table.end() - 1)]
            names |= {name for name, absent in _ENTRY.findall(body) if not absent}
    tests = {name for name in names if name.startswith("test_is_")}
    aliases = re.findall(r'filter_id == "(\w+)"\)\s*\{\s*filter_id = "', tree["jinja-runtime"])
    statements = cpp.compared(cpp.function(tree["jinja-parser"], "parse_jinja_statement"), r"\bname")
    return {
        *(f"test:{name.removeprefix('test_is_')}" for name in tests),
        *(f"{kind}:{name}" for name in names - tests for kind in ("filter", "method")),
        *(f"filter:{name}" for name in aliases),
        *(f"statement:{name}" for name in statements if not name.startswith("end")),
    }


def drafting(tree: Tree) -> Found:
    """The names that --spec-type takes."""
    table = cpp.block(tree["speculative"], r"common_speculative_type_from_name_map\s*=")
    return {"speculative_type": dict.fromkeys(re.findall(r'\{\s*"([\w-]+)"\s*,', table), True)}
