"""Small chat templates, each with one habit that real ones have."""

VOCABULARY = {
    "size": 1024,
    "tokens": [{"id": 600, "text": "<|im_start|>"}, {"id": 601, "text": "<|im_end|>"}],
}
_TURN = "<|im_start|>{{ m.role }}\n{{ m.content or '' }}CALLS<|im_end|>\n"
_CALLS = "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"
_TOOLS = "{% for t in tools or [] %}{{ t | tojson }}\n{% endfor %}"
_END = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def _template(head="", test="", calls=""):
    return head + "{% for m in messages %}" + test + _TURN.replace("CALLS", calls) + "{% endfor %}" + _END


TEMPLATES = {
    "complete": _template(head=_TOOLS, calls=_CALLS),
    "toolless": _template(),
    "system-first": _template(
        head=_TOOLS,
        test="{% if m.role == 'system' and not loop.first %}{{ raise_exception('Too late.') }}{% endif %}",
        calls=_CALLS,
    ),
    "known-roles": _template(
        head=_TOOLS,
        test="{% if m.role not in ['system', 'user', 'assistant', 'tool'] %}"
        "{{ raise_exception('No role ' + m.role) }}{% endif %}",
        calls=_CALLS,
    ),
    "typed-parameters": _template(
        head=_TOOLS
        + "{% for t in tools or [] %}{% for name, p in t.function.parameters.properties | items %}"
        "{{ {'string': 'str'}[p.type] }}{% endfor %}{% endfor %}",
        calls=_CALLS,
    ),
}
