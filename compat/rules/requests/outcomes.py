"""Predicts the outcome of each request. Mirrors `oaicompat_chat_params_parse` and the server's handlers."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from ...chat import prompts
from ...chat.rendering import Attempt, is_plain_text
from ...chat.requests import (
    BODIES,
    OF_AGENT,
    OF_CHAT,
    OF_ENCODERS,
    WORKS,
    Conversation,
    Json,
    Outcome,
    Request,
    Status,
    worst_status,
)
from ...memory.settings import resolve_settings
from ...results import Finding
from ...table.capabilities import Bracket, Capabilities, Timeline
from ...table.kinds import DOUBTED_FACTS, FORMATS, HANDLERS, SERVER, UNMINED, Format, family_of
from ...util.formatting import format_list
from ..base import RuleContext, shared
from ..serving.requests import is_encoder
from ..serving.trial import POOLING_TYPES, Trial
from ..tokens.template import fate, uses_jinja

Outcomes = dict[Request, Outcome]

_TOOL_TEMPLATE = "tokenizer.chat_template.tool_use"
_CHATML = "chatml"
_CHARACTERS_PER_TOKEN = 3  # code and JSON have about as many, and prose more
_SERVERS = ("server", "unknown")
_NO_FACTS = Outcome("unknown", "ggufcheck does not know how this build handles requests")
_OF_TEMPLATE = {
    "unknown": Outcome("unknown", "it is not known whether this build runs the chat template"),
    "fails": Outcome("fails", "this build cannot use the chat template", needs="template"),
}
NO_PROJECTOR = "the server has no projector that reads images"


class Builds(NamedTuple):
    """Where a runtime lies among the analysed builds."""

    timeline: Timeline
    bracket: Bracket | None
    """None unless it runs a llama-server that is on the timeline."""


def statuses(context: RuleContext, builds: Builds, findings: Sequence[Finding]) -> dict[str, Status]:
    """The status of the requests that suit the model, and of those that the user named."""
    is_other_program = builds.bracket and context.launch.program not in _SERVERS
    if context.facts.summary.kind != "model" or is_other_program:
        kinds: tuple[str, ...] = ()
    else:
        number = builds.bracket.below if builds.bracket else builds.timeline.newest
        kinds = _own_kinds(context, Capabilities(builds.timeline, number))
    requests = {kind: Request(kind) for kind in kinds} | {request.name: request for request in named(context)}
    effects = {finding.effect for finding in findings if not finding.code.startswith("request-")}
    if "fails" in effects:
        return dict.fromkeys(requests, "fails")
    outcomes = on_runtime(context, builds, tuple(requests.values()))
    found = {request.name: outcome.status for request, outcome in outcomes.items()}
    if Request("agent") in outcomes:
        found["agent"] = worst_status(found[name] for name in ("agent", *OF_AGENT))
    if "unknown" in effects:  # the server may not start
        return {name: "fails" if status == "fails" else "unknown" for name, status in found.items()}
    return found


def named(context: RuleContext) -> tuple[Request, ...]:
    """The requests that the user named, with those that `agent` stands for."""
    kinds = OF_AGENT if Request("agent") in context.requests else ()
    return tuple({request.name: request for request in (*map(Request, kinds), *context.requests)}.values())


def on_runtime(context: RuleContext, builds: Builds, requests: tuple[Request, ...]) -> Outcomes:
    """The outcomes on a runtime. Between two analysed builds, only what both agree on holds."""
    timeline, bracket = builds
    if not bracket:
        return dict.fromkeys(
            requests, Outcome("unknown", "only llama-server's handling of requests is known")
        )
    if context.launch.program not in _SERVERS:
        return dict.fromkeys(requests, Outcome("unknown", "the program is not llama-server", needs="flags"))
    below, above = bracket
    older = on_build(context, Capabilities(timeline, below), requests)
    if above == below:
        return older
    if above is None:
        later = Outcome("unknown", f"it does not work on {timeline.label(below)}, and your build is newer")
        return {
            request: outcome if outcome.status in ("works", "unknown") or outcome.needs == "flags" else later
            for request, outcome in older.items()
        }
    newer = on_build(context, Capabilities(timeline, above), requests)
    both = f"{timeline.label(below)} and {timeline.label(above)}"
    differs = Outcome("unknown", f"your build lies between {both}, which treat it differently")
    return {
        request: new if new.status == older[request].status else differs for request, new in newer.items()
    }


@shared
def on_build(context: RuleContext, build: Capabilities, requests: tuple[Request, ...]) -> Outcomes:
    """The outcomes on one analysed build, provided that the server starts."""
    doubts = [*build.all(UNMINED), *(label for label in build.all(DOUBTED_FACTS) if label.startswith(SERVER))]
    if not build.all(SERVER) or any(family_of(label) == family_of(SERVER) for label in doubts):
        return dict.fromkeys(requests, _NO_FACTS)
    server = _Server(context, build)
    return {request: server.outcome(request) for request in requests}


@shared
def _own_kinds(context: RuleContext, build: Capabilities) -> tuple[str, ...]:
    """The kinds of request that a model is made or started for."""
    launch = context.launch
    pooling = context.facts.header.integer(f"{context.facts.summary.architecture}.pooling_type") or 0
    is_classifier = "cls.output.weight" in context.facts.tensors
    if launch.reranking or launch.pooling == "rank" or pooling == POOLING_TYPES["rank"] or is_classifier:
        return ("rerank",)
    if launch.embedding or pooling > 0 or is_encoder(Trial(context, build)):
        return ("embeddings",)
    return OF_CHAT


class _Server:
    """One launch of llama-server on one build."""

    def __init__(self, context: RuleContext, build: Capabilities) -> None:
        self._context = context
        self._build = build
        self._facts: Mapping[str, Any] = build.all(SERVER)
        self._trial = Trial(context, build)
        self._uses_jinja = uses_jinja(context, build)
        self._templates: dict[str, prompts.Template] = {}

    def outcome(self, request: Request) -> Outcome:
        if request.body is None and request.name in OF_ENCODERS:
            return self._of_encoder(request.name)
        body: Json = json.loads(request.body) if request.body else BODIES[request.name]
        if "unusual" in body:
            return Outcome("unknown", body["unusual"], needs="flags")
        conversation = Conversation(body)
        outcome = self._refusal(body, conversation) or self._in_prompt(body, conversation)
        if outcome.status in ("works", "ignored") and self._facts["untyped-schema"]:
            outcome = self._with_untyped(body, conversation, outcome)
        if outcome.status == "works" and "doubt" in body:
            return Outcome("unknown", body["doubt"], needs="flags")
        if outcome.status == "works" and request.body:
            return self._within_context(conversation)
        return outcome

    def _within_context(self, conversation: Conversation) -> Outcome:
        """A prompt that is longer than a slot is refused or cut. Its tokens can only be guessed."""
        trained = self._context.facts.summary.context_length or 1
        slot = resolve_settings(self._context.launch, self._build, trained_context=trained).cells
        characters = len(json.dumps([conversation.messages, conversation.tools], ensure_ascii=False))
        if characters > slot * _CHARACTERS_PER_TOKEN:
            return Outcome("unknown", f"it may not fit in a slot's {slot:,} tokens of context", needs="flags")
        return WORKS

    def _with_untyped(self, body: Json, conversation: Conversation, outcome: Outcome) -> Outcome:
        """Older builds make no grammar of a part without a type. Mirrors `SchemaConverter::visit`."""
        untyped = body.get("untyped", {})
        in_tools = untyped.get("tools") and self._uses_jinja and body.get("tool_choice") != "none"
        if not in_tools and not (untyped.get("schema") and outcome.status == "works"):
            return outcome
        reason = "this build makes no grammar of a schema that has a part without a `type`"
        if in_tools and isinstance(self._source, str):
            conditions = self._conditions(self._source, body, conversation)
            handler = conditions.choose(self._in_order("handlers", HANDLERS))
            if handler and any(step["name"] == prompts.GRAMMAR_ON_DEMAND for step in handler["steps"]):
                return Outcome("unknown", f"{reason}, and the system message may ask for one")
        return Outcome("fails", reason, self._facts["untyped-schema"])

    def _of_encoder(self, kind: str) -> Outcome:
        launch = self._context.launch
        prints: str | None
        pooling = self._trial.value("pooling_type")
        ranks = pooling == POOLING_TYPES["rank"]
        if kind == "rerank":
            if launch.reranking or (launch.embedding and ranks and self._facts["rerank-without-flag"]):
                return WORKS
            prints = "This server does not support reranking."
            return Outcome("fails", "the server is not started for reranking", prints=prints, needs="flags")
        if not launch.embedding and not launch.reranking:
            prints = self._trial.startup.answer("no-embeddings")
            status: Status = "fails" if prints else "unknown"
            return Outcome(status, "the server is not started for embeddings", prints=prints, needs="flags")
        if pooling is None or ranks:
            return Outcome(
                "unknown",
                "it is not known whether the model has pooling, which makes one vector of a text",
                needs="flags",
            )
        prints = self._trial.startup.answer("no-pooling")
        if pooling == POOLING_TYPES["none"] and prints:
            return Outcome(
                "fails",
                "the model has no pooling, which makes one vector of a text",
                prints=prints,
                needs="flags",
            )
        return WORKS

    def _refusal(self, body: Json, conversation: Conversation) -> Outcome | None:
        """What the server does with a chat request before it looks at the template."""
        facts = self._facts
        launch = self._context.launch
        if self._is_encoder:
            return Outcome("fails", "the model makes no text", needs="flags")
        if not facts["chat"]:
            return Outcome("fails", "this build's server has no chat")
        if (launch.embedding or launch.reranking) and facts["chat-with-embeddings"]:
            return Outcome(
                "fails", "this build serves either chat or embeddings", facts["chat-with-embeddings"]
            )
        if conversation.tools and not self._uses_jinja:
            return _refused_or_ignored(facts["tools-without-jinja"], "it takes tools only with Jinja")
        if conversation.tools and body.get("stream") and facts["streamed-tools"]:
            return Outcome("fails", "this build does not stream with tools", facts["streamed-tools"])
        lacking = [
            key
            for key in facts["tool-fields"]
            for tool in body.get("tools") or ()
            if key not in tool["function"]
        ]
        if lacking:
            return Outcome("fails", f"this build needs each tool's `{lacking[0]}`", "Failed to parse tools")
        if body.get("response_format", {}).get("type") == "json_schema" and facts["json-schema"] is not True:
            return _refused_or_ignored(facts["json-schema"], "this build's server takes no JSON schema")
        if isinstance(self._variables(body).get("enable_thinking"), str) and facts["thinking-as-text"]:
            reason = "`enable_thinking` is text, and must be true or false without quotes"
            return Outcome("fails", reason, facts["thinking-as-text"], needs="flags")
        if conversation.has_images and facts["images"] is not True:
            return _refused_or_ignored(facts["images"], "this build's server takes no images")
        if conversation.has_images and not self._sees_images():
            return Outcome("fails", NO_PROJECTOR, facts["images-without-projector"] or None, needs="flags")
        return None

    @cached_property
    def _is_encoder(self) -> bool:
        return is_encoder(self._trial)

    def _sees_images(self) -> bool:
        return self._context.projector_role != "listed" and reads_images(self._context)

    @cached_property
    def _source(self) -> str | Outcome:
        """The chat template that the server ends up with, or else what becomes of every chat."""
        context = self._context
        if not context.render:
            if context.launch.template_file or context.launch.template or context.facts.summary.chat_template:
                return Outcome("unknown", "the chat template could not be read", needs="flags")
            return _CHATML
        used = fate(context, self._build)
        if used == "fails" and self._uses_jinja and context.render().raises:
            used = "used"  # a handler may give the template what a plain conversation lacks
        return _OF_TEMPLATE.get(used) or (_CHATML if used == "chatml" else context.render().source)

    def _in_prompt(self, body: Json, conversation: Conversation) -> Outcome:
        source = self._source
        if isinstance(source, Outcome):
            return source
        if not self._uses_jinja:
            return self._in_built_in_format(source, conversation)
        conditions = self._conditions(source, body, conversation)
        handlers = self._in_order("handlers", HANDLERS)
        return prompts.serve(conversation, conditions, handlers, self._variables(body))

    def _conditions(self, source: str, body: Json, conversation: Conversation) -> prompts.Conditions:
        launch = self._context.launch
        if (conversation.tools or source == _CHATML) and not launch.template and not launch.template_file:
            source = self._context.facts.header.text(_TOOL_TEMPLATE) or source
        return prompts.Conditions(
            source=source,
            template=self._template(source),
            has_tools=bool(conversation.tools),
            has_schema=body.get("response_format", {}).get("type", "text") != "text",
            forbids_calls=body.get("tool_choice") == "none",
            skips_parsing=launch.skips_chat_parsing,
        )

    def _variables(self, body: Json) -> Json:
        """What the template is given: by --chat-template-kwargs, and over that by the request."""
        by_flag = {name: json.loads(value) for name, value in self._context.launch.template_variables}
        return by_flag | dict(body.get("chat_template_kwargs", {}))

    def _in_order(self, name: str, kind: str) -> list[Any]:
        entries = self._build.all(kind)
        return [entries.get(entry, {"when": "unknown"}) for entry in self._facts[name]]

    def _template(self, source: str) -> prompts.Template:
        if source not in self._templates:
            context = self._context
            render = partial(_as_plain_text, source)
            if context.renderer and not is_plain_text(source):
                render = partial(
                    context.renderer().attempt, source, *end_tokens(context), tuple(self._facts["engine"])
                )
            features = self._build.all("template_feature")
            self._templates[source] = prompts.Template(source, render, self._facts, features)
        return self._templates[source]

    def _in_built_in_format(self, source: str, conversation: Conversation) -> Outcome:
        """Mirrors `common_chat_templates_apply_legacy`, which passes on only each message's role and text."""
        formats = self._in_order("formats", FORMATS)
        drops: Iterable[str] | None = ()
        if formats:  # or else the build knows only ChatML
            chosen: Format | None = prompts.Conditions(source=source).choose(formats)
            if chosen:
                drops = chosen["drops"]
            elif not is_plain_text(source):  # only the names of formats that drop something are listed
                drops = None
        if drops is None:
            return Outcome(
                "unknown", "it is not known which built-in format this build takes the template for"
            )
        shown = [
            message["content"]
            for index, message in enumerate(conversation.messages)
            if message["role"] not in drops
            and not (index and message["role"] == "system" and "late-system" in drops)
        ]
        missing = conversation.missing_from(json.dumps(shown))
        if missing:
            return Outcome(
                "ignored", f"the built-in chat format leaves out {format_list(missing)}", needs="template"
            )
        return WORKS


def _refused_or_ignored(error: str | bool, reason: str) -> Outcome:
    if isinstance(error, str):
        return Outcome("fails", reason, prints=error)
    return Outcome("ignored", reason)


def _as_plain_text(source: str, variables: Json) -> Attempt:
    """The server's own ChatML shows the text of every message. Any other plain text shows only itself."""
    if source == _CHATML:
        return Attempt(prompt=json.dumps([message["content"] for message in variables["messages"]]))
    return Attempt(prompt=source)


def reads_images(context: RuleContext) -> bool:
    """Whether the launch's projector, or else the repo's, has an encoder for images."""
    return context.projector is not None and any(name.startswith("v.") for name in context.projector.tensors)


def end_tokens(context: RuleContext) -> tuple[str, str]:
    """The texts of BOS and EOS, which a template is given."""
    tokenizer = context.facts.summary.tokenizer
    special = tokenizer.special if tokenizer else {}
    bos, eos = ((special[role].text or "") if role in special else "" for role in ("bos", "eos"))
    return bos, eos
