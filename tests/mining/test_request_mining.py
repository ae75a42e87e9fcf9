"""The facts on requests, from made-up sources that have the forms of the real ones."""

import json
from collections import Counter

from ggufcheck.chat.likeness import greatest_distance, least_distance
from ggufcheck.mining.extractors.imports import imports
from ggufcheck.mining.extractors.requests import requests
from ggufcheck.mining.tree import Tree

CHAT = """
static bool is_acme(const std::string & src) { return src.find("<a  b>") != std::string::npos; }
static common_chat_params common_chat_params_init_plain(const T & tmpl, const P & inputs) { return {}; }
static common_chat_params common_chat_templates_apply_jinja(const T * tmpls, const I & inputs) {
    if (!caps.supports_system_role) { workaround::fold(params.messages); }
    if (is_acme(src) && params.json_schema.is_null()) {
        workaround::flatten(params.messages);
        return common_chat_params_init_acme(tmpl, params);
    }
    if (weather_is_fine()) { return common_chat_params_init_absent(tmpl, params); }
    return common_chat_params_init_plain(tmpl, params);
}
"""
PARSER = """
common_chat_params common_chat_params_init_acme(const T & tmpl, const P & inputs) {
    data.grammar = json_schema_to_grammar(inputs.json_schema);
}
"""
FORMATS = """
llm_chat_template llm_chat_detect_template(const std::string & tmpl) {
    if (tmpl_contains("<x>")) {
        if (tmpl_contains("<y>")) { return LLM_CHAT_TEMPLATE_PICKY; }
        return LLM_CHAT_TEMPLATE_OPEN;
    }
}
int32_t llm_chat_apply_template(llm_chat_template tmpl) {
    if (tmpl == LLM_CHAT_TEMPLATE_OPEN) { ss << role << message->content; }
    else if (tmpl == LLM_CHAT_TEMPLATE_PICKY) {
        if (role == "system") { ss << message->content; } else if (role == "user") { ss << message->content; }
    }
}
"""


def mined():
    files = {
        "tools/server/server.cpp": 'throw std::runtime_error("Cannot use tools with stream");',
        "common/chat.cpp": CHAT,
        "common/parsers/acme.cpp": PARSER,
        "src/llama-chat.cpp": FORMATS,
    }
    return requests(Tree(files, str.encode))


def test_handlers_keep_their_order_and_what_is_not_understood_is_unknown():
    facts = mined()
    assert facts["requests/server"]["handlers"] == ["acme", "unknown", "plain"]
    assert facts["requests/server"]["steps"] == [{"name": "fold", "when": "(not supports('system_role'))"}]
    assert facts["requests/server"]["streamed-tools"] == "Cannot use tools with stream"
    handlers = facts["requests/handlers"]
    assert handlers["acme"] == {
        "when": "contains('<a  b>') and (not has_schema)",
        "reads_schema": True,
        "steps": [{"name": "flatten", "when": "1"}],
    }
    assert (handlers["unknown"]["when"], handlers["plain"]["reads_schema"]) == ("unknown", False)


def test_a_format_drops_the_roles_that_it_does_not_name():
    assert mined()["requests/formats"] == {
        "picky": {"when": "contains('<x>') and contains('<y>')", "drops": ["developer", "tool"]},
        "open": {"when": "contains('<x>')", "drops": []},
    }


def test_ollamas_known_templates_bound_the_distance_without_their_text():
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    files = {
        "template/index.json": json.dumps([{"template": template, "name": "acme"}]),
        "template/template.go": "if score < 100 {",
        "server/create.go": 'case "a", "b":\n config.Renderer = cmp.Or(config.Renderer, "r")',
    }
    facts = imports(lambda *paths: "".join(files.get(path, "") for path in paths))
    assert facts["template/imports"] == {
        "distance": 100,
        "renderers": {"a": "r", "b": "r"},
        "runs-jinja": False,
    }
    (known,) = facts["template/known"].values()
    assert "messages" not in json.dumps(known)
    longer = template + "{{ eos }}"  # nine insertions
    assert (least_distance(Counter(longer), known), greatest_distance(longer, known)) == (9, 9)
