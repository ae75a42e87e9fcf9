"""The kinds of request that clients send, and a request's body with a marker word in each of its parts."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal, NamedTuple

Status = Literal["works", "ignored", "fails", "unknown"]
Json = dict[str, Any]

TITLES = {
    "chat": "chat",
    "system": "a system message",
    "late-system": "a late system message",
    "developer": "the role `developer`",
    "tools": "tools",
    "tool-results": "tool results",
    "streamed-tools": "streamed tools",
    "json-schema": "a JSON schema",
    "images": "images",
    "embeddings": "embeddings",
    "rerank": "reranking",
    "agent": "a coding agent",
}
"""Every kind of request, and what a sentence calls it."""
OF_ENCODERS = ("embeddings", "rerank")
OF_AGENT = ("chat", "system", "late-system", "developer", "tools", "tool-results", "streamed-tools")
"""The kinds that `agent` stands for, beside a request of its own."""
OF_CHAT = (*OF_AGENT, "json-schema", "images")

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Request(NamedTuple):
    """What the user needs a launch to serve."""

    name: str
    """A kind, or a file's stem."""
    body: str | None = None
    """A file's JSON. It is never stored or shown."""


class Outcome(NamedTuple):
    """What a server does with a request."""

    status: Status
    reason: str = ""
    """Why it does not work, as a clause."""
    prints: str | None = None
    """The server's own error."""
    needs: Literal["build", "template", "flags"] = "build"
    """What must change for it to work. Another build may help with a "template", but not with "flags"."""


WORKS = Outcome("works")


def worst_status(statuses: Iterable[Status]) -> Status:
    """The status of a client that sends all of some requests."""
    return min(statuses, key=("fails", "unknown", "ignored", "works").index)


def describe(statuses: Mapping[str, str]) -> str:
    """Say in a line what is served, such as "chat, tools; not a late system message".

    What goes without saying is left out: a variant that fares as its main kind does, and absent images.
    """
    main_kinds = dict.fromkeys(("system", "late-system", "developer"), "chat")
    main_kinds |= dict.fromkeys(("tool-results", "streamed-tools"), "tools")
    titles: dict[str, list[str]] = {"": [], "not ": [], "perhaps ": []}
    for name, status in statuses.items():
        lead = {"works": "", "unknown": "perhaps "}.get(status, "not ")
        main_status = statuses.get(main_kinds.get(name, ""))
        if main_status in (status, "fails", "ignored") or (name == "images" and lead):
            continue
        title = TITLES.get(name, name)
        titles[lead].append(title if lead else title.removeprefix("a "))
    return "; ".join(
        lead + (" or " if lead == "not " else ", ").join(names) for lead, names in titles.items() if names
    )


def _message(role: str, content: object = "Text", **others: object) -> Json:
    return {"role": role, "content": content, **others}


def _tool(name: str, /, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": "Act.", "parameters": parameters}}


_SYSTEM, _USER = _message("system"), _message("user")
_TEXT = {"type": "string", "description": "A name."}
_TOOLS = [_tool("look_up", name=_TEXT)]
_CALL_ID = "call00001"  # some templates insist on nine letters or digits
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "look_up", "arguments": '{"name": "Oslo"}'}}
_ROUND_TRIP = [
    _USER,
    _message("assistant", None, tool_calls=[_CALL]),
    _message("tool", tool_call_id=_CALL_ID),
]
_OPTIONAL_FIELDS = _tool(
    "edit",
    lines={"type": "array", "items": {"type": "string"}},
    note={"type": ["string", "null"], "description": "A note."},
    limit={"anyOf": [{"type": "integer"}, {"type": "null"}]},
)
BODIES: dict[str, Json] = {
    "chat": {"messages": [_USER]},
    "system": {"messages": [_SYSTEM, _USER]},
    "late-system": {"messages": [_USER, _message("assistant"), _SYSTEM, _USER]},
    "developer": {"messages": [_message("developer"), _USER]},
    "tools": {"messages": [_USER], "tools": _TOOLS},
    "tool-results": {"messages": _ROUND_TRIP, "tools": _TOOLS},
    "streamed-tools": {"messages": [_USER], "tools": _TOOLS, "stream": True},
    "json-schema": {
        "messages": [_USER],
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}},
    },
    "images": {"messages": [_message("user", [{"type": "text", "text": "Text"}, {"type": "image_url"}])]},
    "agent": {"messages": [_SYSTEM, *_ROUND_TRIP], "tools": [*_TOOLS, _OPTIONAL_FIELDS], "stream": True},
}
"""The body that stands for each kind of chat request."""


def _places_of_text(holder: Any) -> Iterator[tuple[Any, Any]]:
    """The object or list, and the key, of each text in it at any depth. Its own come first."""
    members = list(holder.items() if isinstance(holder, dict) else enumerate(holder))
    yield from ((holder, key) for key, value in members if isinstance(value, str))
    for _, value in members:
        if isinstance(value, dict | list):
            yield from _places_of_text(value)


class Conversation:
    """A copy of a request's messages and tools, with a marker word in each part that the model should see.

    It keeps the keys that `common_chat_msgs_parse_oaicompat` and `common_chat_tools_parse_oaicompat` do.
    """

    def __init__(self, body: Json) -> None:
        self.markers: dict[str, str] = {}
        """For each marker word, the part that has it, in words of our own."""
        self.has_images = False
        self.tools = [self._tool(tool["function"]) for tool in body.get("tools") or ()]
        messages = body["messages"]
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages = messages[:-1]  # the server puts it after the prompt, as the start of the answer
        self.messages = [self._message(message, number) for number, message in enumerate(messages, 1)]

    def missing_from(self, prompt: str) -> list[str]:
        """The parts that a prompt lacks."""
        return list(dict.fromkeys(part for marker, part in self.markers.items() if marker not in prompt))

    def _marked(self, text: str, part: str) -> str:
        marker = f"zq{len(self.markers)}qz"
        self.markers[marker] = part
        return f"{text} {marker}"

    def _tool(self, function: Json) -> Json:
        marked = {"name": function["name"], "description": "", "parameters": function.get("parameters", {})}
        key = "description" if function.get("description") else "name"
        marked[key] = self._marked(function[key], "the list of tools")
        return {"type": "function", "function": marked}

    def _message(self, message: Json, number: int) -> Json:
        role = message["role"]
        part = f"message {number}" + (f" ({role})" if role in _ROLES else "")
        content = message.get("content") or ""
        if isinstance(content, list):
            content = [self._part(item, part) for item in content]
        elif content:
            content = self._marked(content, part)
        marked = {"role": role, "content": content}
        marked |= {
            key: message[key] for key in ("reasoning_content", "name", "tool_call_id") if message.get(key)
        }
        if message.get("tool_calls"):
            marked["tool_calls"] = [self._call(call) for call in message["tool_calls"]]
        return marked

    def _part(self, item: Json, part: str) -> Json:
        if item["type"] == "text":
            return {"type": "text", "text": self._marked(item["text"], part)}
        self.has_images = True
        return {"type": "media_marker", "text": self._marked("", "an image")}

    def _call(self, call: Json) -> Json:
        arguments = call["function"]["arguments"]
        arguments = dict(json.loads(arguments if isinstance(arguments, str) else json.dumps(arguments)))
        for holder, key in islice(_places_of_text(arguments), 1):
            holder[key] = self._marked(holder[key], "the arguments of a tool call")
        function = {"name": call["function"]["name"], "arguments": json.dumps(arguments)}
        return {"type": "function", "function": function} | ({"id": call["id"]} if call.get("id") else {})
