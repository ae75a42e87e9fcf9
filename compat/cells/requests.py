"""Reads what --request names: kinds of request, and files with the body of a client's chat request."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..chat.requests import TITLES, Conversation, Json, Request
from ..errors import InputError
from ..sources.choose import side_file
from ..sources.records import File
from ..sources.text_files import read_text
from ..util.formatting import closest_match, quote

_MAX_BYTES = 16 << 20
_MAX_REQUESTS = 100
_SAVE_BODY = "Save the JSON that the client posts to /v1/chat/completions."
# What every build turns into a grammar. Others refuse, or mishandle, escapes such as \d and lookarounds.
_PLAIN_PATTERN = re.compile(r"\^(?:(?!\(\?)[^\\])*\$")
_TELL_A_TYPE = (
    *("type", "$ref", "oneOf", "anyOf", "allOf", "const", "enum"),
    *("properties", "additionalProperties", "items", "prefixItems", "pattern", "format"),
)


def kind_of(word: str) -> str | None:
    """The kind of request that a word names, if it is no file's name."""
    kind = word.strip().lower().replace("_", "-")
    return kind if kind in TITLES else None


def read_requests(words: Iterable[str]) -> tuple[Request, ...]:
    """The requests, each once. A file replaces a kind of its name. Raises InputError for a bad one."""
    words = list(dict.fromkeys(words))
    if len(words) > _MAX_REQUESTS:
        raise InputError("bad-request", f"{len(words):,} requests are over the limit of {_MAX_REQUESTS}.")
    requests = {kind: Request(kind) for kind in filter(None, map(kind_of, words))}
    for word in words:
        if kind_of(word):
            continue
        request = _of_file(word)
        earlier = requests.get(request.name, request)
        if earlier.body not in (None, request.body):
            message = f"Two files of requests are called {quote(request.name)}."
            raise InputError("bad-request", message, "Rename one.", word)
        requests[request.name] = request
    return tuple(requests.values())


def projector_beside(model: File, requests: Iterable[Request]) -> File | None:
    """The projector in a local model's folder, if a request has an image. It is taken as from a repo."""
    has_image = any('"image_url"' in body if body else name == "images" for name, body in requests)
    if not has_image or model.remote or model.bundled or model.repo or not model.beside:
        return None
    names = sorted(path.name for path in Path(model.ref).parent.glob("*mmproj*.gguf"))
    name = side_file(names, model.name)
    return model.beside(name) if name else None


def _of_file(word: str) -> Request:
    if word.lstrip().startswith(("{", "[")):
        raise InputError("bad-request", "--request takes a file's name, not its JSON.", _SAVE_BODY)
    path = os.path.expanduser(word)  # noqa: PTH111 (never raises)
    if re.fullmatch(r"\w[\w-]*", word) and not os.path.lexists(path):
        close = closest_match(word.lower(), TITLES)
        fix = f"Did you mean {close}?" if close else f"The kinds are {', '.join(TITLES)}."
        raise InputError("bad-request", f"{quote(word)} is neither a kind of request nor a file.", fix)
    try:
        body = json.loads(read_text(path, "request", _MAX_BYTES))
        essentials = json.dumps(_essentials(body, word))
    except json.JSONDecodeError as error:
        message = f"The request is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}."
        raise InputError("bad-request", message, _SAVE_BODY, word) from None
    except (RecursionError, ValueError):
        raise InputError(
            "bad-request", "The request's JSON is too deep or too large.", _SAVE_BODY, word
        ) from None
    return Request(name="stdin" if word == "-" else Path(path).stem, body=essentials)


def _essentials(body: Any, path: str) -> Json:
    """What bears on the outcome, with some keys of our own.

    "unusual" says why no outcome is predicted, "doubt" why it may not work, and "untyped" which of its
    schemas have a part without a type.
    """
    messages = body.get("messages") if isinstance(body, dict) else None
    if not isinstance(messages, list) or not messages:
        raise InputError("bad-request", "The request has no list of `messages`.", _SAVE_BODY, path)
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InputError(
                "bad-request", f"Message {number} of the request has no `role`.", _SAVE_BODY, path
            )
    kept = ("messages", "tools", "tool_choice", "stream", "response_format", "chat_template_kwargs")
    essentials = {key: body[key] for key in kept if body.get(key)}
    if body.get("json_schema"):
        essentials["response_format"] = {"type": "json_object", "schema": body["json_schema"]}
    try:
        Conversation(essentials)
        unusual = next(_unusual(body), None)
    except (AttributeError, LookupError, TypeError, ValueError):
        unusual = "a message or tool in it does not have the form of OpenAI's chat API"
    if unusual:
        return {"unusual": unusual}
    if any(map(_may_not_convert, (essentials.get("tools"), essentials.get("response_format")))):
        essentials["doubt"] = (
            "a schema in it has a `pattern` or `$ref` of which the server may make no grammar"
        )
    parameters = [tool["function"].get("parameters") for tool in essentials.get("tools", ())]
    wrapper = essentials.get("response_format", {})
    wrapper = wrapper.get("json_schema") or wrapper
    essentials["untyped"] = {
        "tools": any(map(_has_untyped, parameters)),
        "schema": isinstance(wrapper, dict) and _has_untyped(wrapper.get("schema")),
    }
    return essentials


def _unusual(body: Json) -> Iterator[str]:
    """What builds treat in ways that are not modelled."""
    messages = body["messages"]
    for message in messages:
        content = message.get("content")
        if not isinstance(content, str | list | None) or not message.keys() & {"content", "tool_calls"}:
            yield "a message in it has no content"
        if isinstance(content, list) and any(part["type"] not in ("text", "image_url") for part in content):
            yield "a message in it has a part that is neither text nor an image"
    *earlier, last = messages
    if last["role"] == "assistant" and (
        last.get("tool_calls") or not earlier or earlier[-1]["role"] == "assistant"
    ):
        yield "it ends with the assistant's own turn"
    if any(tool.get("type") != "function" for tool in body.get("tools") or ()):
        yield "a tool in it is not a function"
    if (body.get("response_format") or {}).get("type", "text") not in ("text", "json_object", "json_schema"):
        yield "its `response_format` is of an unknown type"
    if body.get("tool_choice") not in (None, "auto") and not body.get("tools"):
        yield "it has a `tool_choice` but no tools"
    if not isinstance(body.get("chat_template_kwargs") or {}, dict):
        yield "its `chat_template_kwargs` are no object"
    for key in ("system", "functions", "grammar"):
        if body.get(key):
            yield f"it has the field `{key}`"


def _has_untyped(schema: object) -> bool:
    """Whether a schema has a part that says something, but nothing from which its type can be told."""
    if not isinstance(schema, dict) or not schema:
        return False
    parts = [schema.get("items")]
    for key in ("properties", "anyOf", "oneOf"):
        members = schema.get(key)
        if isinstance(members, dict | list):
            parts += members.values() if isinstance(members, dict) else members
    return schema.keys().isdisjoint(_TELL_A_TYPE) or any(map(_has_untyped, parts))


def _may_not_convert(value: object) -> bool:
    """Whether a schema has something that `json_schema_to_grammar` may refuse."""
    if isinstance(value, list):
        return any(map(_may_not_convert, value))
    if not isinstance(value, dict):
        return False
    pattern, reference = value.get("pattern"), value.get("$ref")
    if isinstance(pattern, str) and not _PLAIN_PATTERN.fullmatch(pattern):
        return True
    return (isinstance(reference, str) and not reference.startswith("#/")) or _may_not_convert(
        list(value.values())
    )
