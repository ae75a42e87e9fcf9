"""Makes the prompt of a conversation as llama-server does with Jinja, and looks for each part in it.

Mirrors `common_chat_templates_apply_jinja` in common/chat.cpp, and minja's `chat_template::apply`. Which
steps a build takes is in the support table.
"""

import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..table.formulas import formula
from ..table.kinds import Handler, Step
from ..util.formatting import format_list, quote
from .rendering import Attempt
from .requests import BODIES, WORKS, Conversation, Json, Outcome

Messages = list[Json]
_NEEDLE = "ggufcheck_needle"
_USER = {"role": "user", "content": "Hello"}
# How minja expects a template to write an argument's name: as JSON or Python, and with these traits as XML.
_ARGUMENT_FORMS = (f'"{_NEEDLE}":', f"'{_NEEDLE}':")
_XML_FORMS = {
    "sees-parameter-tags": (f"<parameter={_NEEDLE}>",),
    "sees-xml-arguments": (f">{_NEEDLE}<", f'<parameter name="{_NEEDLE}">'),
}
_NOT_FOLLOWED = Outcome("unknown", "this build prepares the messages in a way that ggufcheck does not follow")


class Template:
    """A chat template on one build. It finds out what the template supports by trying, as the build does.

    `render` runs it on some variables. `server` has the build's facts of the kind requests/server, and
    `features` those of its engine.
    """

    def __init__(
        self,
        source: str,
        render: Callable[[Json], Attempt],
        server: Mapping[str, Any],
        features: Container[str],
    ) -> None:
        self.source = source
        self.server = server
        self.features = features
        self.traits: Sequence[str] = server["engine"]
        self._render = render

    def attempt(self, messages: Messages, /, **variables: Any) -> Attempt:
        """Render some messages as they are."""
        return self._render({"add_generation_prompt": True, **variables, "messages": messages})

    def presented(self, messages: Messages) -> Messages:
        """The messages with each content as text or in parts, whichever the template takes."""
        presented = []
        for message in messages:
            content = message["content"]
            if isinstance(content, list):
                has_media = any(part["type"] != "text" for part in content)
                if has_media or not self._takes_parts:
                    content = "\n".join(part["text"] for part in content)
            if isinstance(content, str) and not self._takes_text and "wraps-text" in self.traits:
                content = [{"type": "text", "text": content}]
            presented.append(message | {"content": content})
        return presented

    def _shows(self, messages: Messages, **variables: Any) -> str:
        attempt = self.attempt(self.presented(messages), **variables)
        if self.server["fills-in"] and self.lacking(attempt):  # minja takes an error for an empty prompt
            return ""
        return attempt.prompt or ""

    def lacking(self, attempt: Attempt) -> list[str]:
        """The features that an attempt reached, and that the build's engine does not have."""
        return [name for name in attempt.features_run if name not in self.features]

    @cached_property
    def _with_text(self) -> Attempt:
        return self.attempt([_USER | {"content": _NEEDLE}])

    @cached_property
    def _with_parts(self) -> Attempt:
        return self.attempt([_USER | {"content": [{"type": "text", "text": _NEEDLE}]}])

    @cached_property
    def _takes_text(self) -> bool:
        return _NEEDLE in (self._with_text.prompt or "") or _NEEDLE not in (self._with_parts.prompt or "")

    @cached_property
    def _takes_parts(self) -> bool:
        """Mirrors `caps_get` in common/jinja/caps.cpp."""
        if not self._takes_text or "keeps-parts" not in self.traits:
            return not self._takes_text
        if self._with_text.reads_parts or "probes-parts" not in self.traits:
            return self._with_text.reads_parts
        return self._with_parts.reads_parts and self._with_parts.prompt is not None

    @cached_property
    def supports_system_role(self) -> bool:
        """Whether it shows a system message."""
        return _NEEDLE in self._shows([{"role": "system", "content": _NEEDLE}, _USER])

    @cached_property
    def supports_tools(self) -> bool:
        """Whether it lists the tools."""
        (tool,) = BODIES["tools"]["tools"]
        return _NEEDLE in self._shows(
            [_USER], tools=[tool | {"function": tool["function"] | {"name": _NEEDLE}}]
        )

    @cached_property
    def supports_object_arguments(self) -> bool:
        """Whether it shows the arguments of a call that are given as an object."""
        result = {"role": "tool", "tool_call_id": "call00001", "content": "Rain"}
        messages = [_USER, _call({"name": _NEEDLE}, content=""), result]
        return _NEEDLE in self._shows(messages, tools=BODIES["tools"]["tools"])

    @cached_property
    def shown_arguments(self) -> object:
        """Arguments in a form that minja sees the template show: text, or else an object; or None."""
        forms = [*_ARGUMENT_FORMS, *(form for trait in self.traits for form in _XML_FORMS.get(trait, ()))]
        for arguments in (json.dumps({_NEEDLE: "Oslo"}), {_NEEDLE: "Oslo"}):
            prompt = self._shows([_USER, self._minjas_call(arguments)])
            if any(form in prompt for form in forms):
                return arguments
        return None

    @cached_property
    def supports_results(self) -> bool:
        """Whether minja sees it show a tool's result."""
        if self.shown_arguments is None:
            return False
        result = {
            "role": "tool",
            "name": "look_up",
            "tool_call_id": "call00001",
            "content": "ggufcheck_result",
        }
        return result["content"] in self._shows([_USER, self._minjas_call(self.shown_arguments), result])

    @cached_property
    def stops_at_example(self) -> bool:
        """Whether minja stops in the conversation that `common_chat_format_example` renders."""
        example = [_USER | {"role": "system"}, _USER, _USER | {"role": "assistant"}, _USER]
        return self.attempt(self.presented(_filled_in(example, (), self))).stops_engine

    def _minjas_call(self, arguments: object) -> Json:
        takes_null = self._shows([_USER, {"role": "assistant", "content": None}] * 2)
        return _call(arguments, content=None if takes_null else "")


def _call(arguments: object, content: str | None) -> Json:
    call = {"id": "call00001", "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


class Conditions(NamedTuple):
    """What the formulas of handlers, steps and formats ask about."""

    source: str
    template: Template | None = None
    has_tools: bool = False
    has_schema: bool = False
    forbids_calls: bool = False
    skips_parsing: bool = False

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of a name in a formula. One that a later miner has added is unknown."""
        match name, arguments:
            case "contains", [text]:
                return text in self.source
            case "starts_with", [text]:
                return self.source.startswith(text)
            case "named", [text]:
                return self.source == text
            case "supports", [what]:
                return getattr(self.template, f"supports_{what}", None)
        return getattr(self, name) if name in self._fields else None

    def hold(self, when: str) -> bool | None:
        """Whether a formula holds, or None if that is unknown."""
        value = formula(when).evaluate(self, {})
        return None if value is None else bool(value)

    def choose(self, entries: Iterable[Any]) -> Any:
        """The first handler or format whose formula holds. None if none does, or an earlier one may."""
        for entry in entries:
            holds = self.hold(entry["when"])
            if holds is not False:
                return entry if holds else None
        return None


def serve(
    conversation: Conversation, conditions: Conditions, handlers: Iterable[Handler], variables: Json
) -> Outcome:
    """What becomes of a conversation. `variables` are those that the request gives to the template."""
    template = conditions.template
    assert template
    handler: Handler | None = conditions.choose(handlers)
    if handler is None:
        return _NOT_FOLLOWED
    steps = [*template.server["steps"], *handler["steps"]]
    messages = _prepared(conversation.messages, steps, conditions, template)
    if messages is None:
        return _NOT_FOLLOWED
    if conversation.tools:
        variables = variables | {"tools": conversation.tools}
        if any(step["name"] == "tools_as_functions" for step in steps):
            variables["functions"] = json.dumps(conversation.tools)
    if template.server["fills-in"]:
        messages = template.presented(_filled_in(messages, conversation.tools, template))

    attempt = template.attempt(messages, **{"enable_thinking": True} | variables)
    lacking = template.lacking(attempt)
    if lacking:
        kind, _, name = lacking[0].partition(":")
        return Outcome(
            "fails", f"the chat template uses the {kind} {quote(name)}, which this build's engine lacks"
        )
    if attempt.prompt is None:
        return _failure(attempt, template)
    missing = conversation.missing_from(attempt.prompt)
    if missing:
        return Outcome("ignored", f"the prompt lacks {format_list(missing)}", needs="template")
    if conditions.has_schema and not handler["reads_schema"]:
        return Outcome("ignored", "this build's handler for the chat template does not enforce the schema")
    return WORKS


def _failure(attempt: Attempt, template: Template) -> Outcome:
    """An error is quoted only if it is the template's own text, since any other may be the request's."""
    error = attempt.render_error or ""
    if attempt.stops_engine and template.server["fills-in"] and template.stops_at_example:
        return Outcome("unknown", "the server may replace the chat template as it starts", needs="template")
    if attempt.stops_engine:
        return Outcome(
            "fails", f"this build's engine stops in the chat template, where {error}", needs="template"
        )
    if not attempt.raises:
        return Outcome("unknown", "Jinja cannot render it, though this build's engine may", needs="template")
    prints = error if error in template.source else None
    return Outcome("fails", "the chat template raises an error", prints=prints, needs="template")


# The steps of common/chat.cpp, under the names that they have there


def _prepared(
    messages: Messages, steps: Iterable[Step], conditions: Conditions, template: Template
) -> Messages | None:
    """The messages after a build's steps. None if a step that applies is not known."""
    if template.server["fills-in"]:  # minja puts text into parts at the very end
        messages = [message | {"content": _text(message)} for message in messages]
    else:
        messages = template.presented(messages)
    if "null-content" in template.traits:
        messages = [message | {"content": message["content"] or None} for message in messages]
    has_calls = any("tool_calls" in message or message["role"] == "tool" for message in messages)
    for step in steps:
        if step["name"] in _HARMLESS or (step["name"] in _OF_CALLS and not has_calls):
            continue
        holds = conditions.hold(step["when"])
        if holds is None or (holds and step["name"] not in _STEPS):
            return None
        if holds:
            messages = _STEPS[step["name"]](messages, template)
    return messages


def _text(message: Json) -> str:
    content = message["content"] or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content)


def _map_developer(messages: Messages, template: Template) -> Messages:
    return [
        message | {"role": "system"} if message["role"] == "developer" else message for message in messages
    ]


def _merge_system(messages: Messages, template: Template) -> Messages:
    first, *others = messages
    if first["role"] != "system" or not others:
        return others if first["role"] == "system" else messages
    return [others[0] | {"content": f"{_text(first)}\n{_text(others[0])}"}, *others[1:]]


def _parse_arguments(messages: Messages, template: Template) -> Messages:
    parsed: Messages = json.loads(json.dumps(messages))
    for message in parsed:
        for call in message.get("tool_calls", ()):
            if isinstance(call["function"]["arguments"], str):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return parsed


def _calls_as_content(messages: Messages, template: Template) -> Messages:
    moved = [dict(message) for message in messages]
    for message in moved:
        if "tool_calls" in message:
            message["content"] = _text(message) + json.dumps(message.pop("tool_calls"))
    return moved


def _empty_content(messages: Messages, template: Template) -> Messages:
    return [message | {"content": message["content"] or ""} for message in messages]


def _content_in_parts(messages: Messages, template: Template) -> Messages:
    return [
        message
        | {"content": [{"type": "text", "text": _text(message)}] if message["content"] is not None else []}
        if message["role"] in ("system", "assistant")
        else message
        for message in messages
    ]


def _with_languages(messages: Messages, template: Template) -> Messages:
    languages = {"source_lang_code": "en-GB", "target_lang_code": "en-GB"}
    return [
        message | {"content": [{"type": "text", "text": _text(message), **languages}]}
        if message["role"] == "user"
        else message
        for message in messages
    ]


def _add_system(messages: Messages, template: Template, text: str = "Respond in JSON format.") -> Messages:
    """minja adds to the client's system message. The engine that followed it puts its own in that place."""
    first, *others = messages
    if not template.server["fills-in"] and not template.supports_system_role:
        return [first | {"content": f"{text}\n\n{_text(first)}"}, *others]
    if first["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    if template.server["fills-in"]:
        text = f"{_text(first)}\n\n{text}"
    return [first | {"content": text}, *others]


_STEPS: dict[str, Callable[[Messages, Template], Messages]] = {
    "map_developer_role_to_system": _map_developer,
    "system_message_not_supported": _merge_system,
    "func_args_not_string": _parse_arguments,
    "move_tool_calls_to_content": _calls_as_content,
    "empty_content": _empty_content,
    "content_in_parts": _content_in_parts,
    "translates": _with_languages,
    "add_system": _add_system,
}
GRAMMAR_ON_DEMAND = "tool_grammar_on_demand"
"""The step of a handler that makes a grammar of the tools only if the system message asks for one."""
_HARMLESS = (
    "requires_non_null_content",
    "trim_all_content",
    "use_generic_schema",
    "tools_as_functions",
    GRAMMAR_ON_DEMAND,
)
_OF_CALLS = ("func_args_not_string", "convert_tool_responses_gemma4")


# What minja fills in


def _filled_in(messages: Messages, tools: Sequence[Json], template: Template) -> Messages:
    """Write into plain messages what the template would not show."""
    fills_in = template.server["fills-in"]
    if tools and "tools" in fills_in and not template.supports_tools:
        messages = _add_system(messages, template, json.dumps(tools))
    if any("tool_calls" in message for message in messages):
        if template.shown_arguments is None and "calls" in fills_in:
            messages = _calls_as_content(messages, template)
        elif isinstance(template.shown_arguments, dict):
            messages = _parse_arguments(messages, template)
    has_results = any(message["role"] == "tool" for message in messages)
    if has_results and "results" in fills_in and not template.supports_results:
        messages = [
            message | {"role": "user"} if message["role"] == "tool" else message for message in messages
        ]
    if "system" in fills_in and not template.supports_system_role:
        messages = _without_system(messages)
    return messages


def _without_system(messages: Messages) -> Messages:
    """Join each system message to the user's next one, or else make it a message of the user's."""
    merged: Messages = []
    pending = ""
    for message in messages:
        if message["role"] == "system":
            pending += f"{_text(message)}\n"
        elif message["content"] is None or not pending:
            merged.append(message)
        elif message["role"] == "user":
            merged.append(message | {"content": pending + _text(message)})
            pending = ""
        else:
            merged += [_USER | {"content": pending}, message]
            pending = ""
    return [*merged, _USER | {"content": pending}] if pending else merged
