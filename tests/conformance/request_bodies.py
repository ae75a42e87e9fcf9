"""Bodies of chat requests. Each word that starts with "zq" should reach the model."""

import json


def say(role, content, **others):
    return {"role": role, "content": content, **others}


def _tool(name, description, properties, **others):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1], **others}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def _call(number, name, **arguments):
    return {
        "id": f"id000000{number}",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


_RULES = say("system", "Follow zqrules.")
TASK = say("user", "Do zqtask.")
READ = _tool("read", "Read zqread.", {"path": {"type": "string", "description": "A path."}})
_SEARCH = _tool(
    "search",
    "Search zqsearch.",
    {
        "query": {"type": "string"},
        "depth": {"type": "integer", "minimum": 1},
        "filter": {"type": "object", "properties": {"hidden": {"type": "boolean"}}},
        "value": {"description": "Anything."},
    },
)
_READS = say("assistant", "", tool_calls=[_call(1, "read", path="zqpath")])
_RESULT = say("tool", "Line zqline", tool_call_id="id0000001")
_SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
BODIES = {
    "long_chat": {"messages": [_RULES, TASK, say("assistant", "Done zqdone."), say("user", "Next zqnext.")]},
    "greeting_first": {"messages": [_RULES, say("assistant", "Welcome zqhello."), TASK]},
    "system_last": {"messages": [TASK, say("system", "Remember zqreminder.")]},
    "developer_and_tools": {"messages": [say("developer", "Follow zqrules."), TASK], "tools": [READ]},
    "parts_everywhere": {
        "messages": [
            say("system", parts("Follow zqrules.", "And zqmore.")),
            say("user", parts("Do zqtask.")),
            say("assistant", parts("Done zqdone.")),
            say("user", parts("See zqfile.", "Next zqnext.")),
        ]
    },
    "untyped_parameter": {"messages": [_RULES, TASK], "tools": [_SEARCH, READ], "tool_choice": "required"},
    "two_calls": {
        "messages": [
            TASK,
            say(
                "assistant",
                None,
                tool_calls=[_call(1, "read", path="zqpath"), _call(2, "read", path="zqother")],
            ),
            _RESULT,
            say("tool", "Row zqrow", tool_call_id="id0000002"),
        ],
        "tools": [READ],
    },
    "after_a_call": {
        "messages": [
            _RULES,
            TASK,
            _READS,
            _RESULT,
            say("assistant", "Done zqdone."),
            say("user", "Next zqnext."),
        ],
        "tools": [READ],
    },
    "text_with_a_call": {
        "messages": [TASK, _READS | {"content": "Looking zqlook."}, _RESULT],
        "tools": [READ],
    },
    "json_object": {
        "messages": [_RULES, TASK],
        "response_format": {"type": "json_object", "schema": _SCHEMA},
    },
}

# As chat pages, editors, agents and libraries send them
_STRICT = {"additionalProperties": False, "$schema": "http://json-schema.org/draft-07/schema#"}
_SHELL = _tool(
    "run_command",
    'Run zqshell.\n\nUsage:\n- Quote paths with "spaces".',
    {
        "command": {"type": "string", "description": "The command."},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "In ms."},
        "background": {"type": "boolean", "default": False, "description": "Whether to return at once."},
    },
    **_STRICT,
)
_TODO = {
    "type": "object",
    "properties": {
        "content": {"type": "string", "minLength": 1},
        "status": {"type": "string", "enum": ["open", "done"]},
    },
    "required": ["content", "status"],
}
_PLAN = _tool(
    "write_todos", "Plan zqplan.", {"todos": {"type": "array", "items": _TODO, "description": "All."}}
)
_CLOCK = _tool("mcp__clock-now", "Tell zqtime.", {})
_WEATHER = _tool(
    "get_weather",
    "Get zqweather.",
    {
        "city": {"title": "City", "type": "string"},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None, "title": "Days"},
    },
    title="Arguments",
)
_LONG_ID = "call_Ab3dEf6hIj9lMn2pQr5tUv8x"
_RUNS = _call(1, "run_command", command="ls zqfolder", timeout=5000)
_PERSON = _SCHEMA | {"required": ["name", "age"], "additionalProperties": False, "title": "Person"}
BODIES |= {
    "chat_page": {
        "messages": [
            TASK,
            say("assistant", "<think>\nHm.\n</think>\n\nDone zqdone."),
            say("user", "Next zqnext."),
        ],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "role_play": {
        "messages": [
            _RULES,
            say("system", "[Start zqstart]"),
            say("assistant", "Welcome zqhello.", name="Guide"),
            TASK | {"name": "Player"},
            say("system", "Stay zqrole."),
        ]
    },
    "editor_with_context": {
        "messages": [
            _RULES,
            say("user", parts("<file>zqfile</file>")),
            say("user", [parts("Do zqtask.")[0] | {"cache_control": {"type": "ephemeral"}}]),
        ]
    },
    "agent_start": {
        "messages": [_RULES, say("user", parts("Do zqtask.", "<env>zqenv</env>"))],
        "tools": [_SHELL, _PLAN, _CLOCK],
        "tool_choice": "auto",
    },
    "agent_loop": {
        "messages": [
            _RULES,
            TASK,
            say("assistant", "", reasoning_content="Let me see.", tool_calls=[_RUNS | {"id": _LONG_ID}]),
            say("tool", "Line zqline", tool_call_id=_LONG_ID),
            say(
                "assistant",
                "",
                tool_calls=[_call(2, "write_todos", todos=[{"content": "zqtodo", "status": "open"}])],
            ),
            say("tool", '{"saved": "zqsaved"}', tool_call_id="id0000002"),
        ],
        "tools": [_SHELL, _PLAN],
    },
    "agent_interrupted": {
        "messages": [
            _RULES,
            TASK,
            {"role": "assistant", "tool_calls": [_RUNS]},
            say("tool", parts("Line zqline"), tool_call_id="id0000001"),
            say("user", "Stop zqstop."),
        ],
        "tools": [_SHELL],
        "parallel_tool_calls": True,
    },
    "call_without_arguments": {
        "messages": [
            TASK,
            say("assistant", None, tool_calls=[_call(1, "mcp__clock-now")]),
            say("tool", "Noon zqnoon", tool_call_id="id0000001", name="mcp__clock-now"),
        ],
        "tools": [_CLOCK, _WEATHER],
    },
    "summary_without_tools": {
        "messages": [
            _RULES,
            TASK,
            _READS,
            _RESULT,
            say("assistant", "Done zqdone."),
            say("user", "Sum zqsum."),
        ]
    },
    "library_tools": {"messages": [TASK], "tools": [_WEATHER], "parallel_tool_calls": False},
    "structured_output": {
        "messages": [say("developer", "Follow zqrules."), TASK],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "Person", "strict": True, "schema": _PERSON},
        },
    },
}
