"""Checks that a build can run the chat template, and of the conversation that it renders."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...chat.renderer import SAMPLES
from ...chat.rendering import ANSWER, QUESTION, Rendering
from ...header.facts import Facts, token_type
from ...results import Finding
from ...table.capabilities import Capabilities
from ...table.kinds import SERVER
from ...util.formatting import closest_match, format_list, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, Unchecked, printed, render
from ..keys import Keys
from .special import MARKER, describe
from .stops import special_tokens

_NAMES = "template/names"
_CHECKS = "template/checks"
_LONGEST_NAME = 40
OTHER_TEMPLATE = (
    "Give a template that works with --chat-template-file, or name a built-in one with --chat-template."
)
_FAILS_IN_CHAT = "The server starts, but answers a chat with an error."
_FALLS_BACK = "so the server falls back on ChatML."

Fate = Literal["used", "chatml", "fails", "unknown"]

_SHORTEST_TOKEN = 3
_LONGEST_TOKEN = 64
_TURN_END = 256  # bytes after an answer in which its end is looked for
_TWO_BOS = (
    "Added a BOS token to the prompt as specified by the model but the prompt also starts with a BOS token."
)


def uses_jinja(context: RuleContext, build: Capabilities) -> bool:
    """Whether the build runs the template as Jinja, by a flag or by default."""
    wanted = context.launch.jinja
    if wanted is None:
        wanted = build.has("behaviour", "jinja-by-default")
    return wanted and build.has("behaviour", "template-engine")


def engine(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build can parse and run the chat template.

    Mirrors `common_chat_templates_init` and `common_chat_verify_template` in common/chat.cpp.
    """
    if not context.render or not context.has_model_keys:
        return
    rendering = context.render()
    if rendering.interrupted:
        yield Finding(
            code="chat-template",
            effect="unknown",
            message=f"The chat template could not be checked: {rendering.problem}.",
            fix="Run the check again.",
            blame="launch",
        )
    lacking = _lacking(rendering.features, build)
    parse_failure = _parse_failure(context, rendering, lacking, build)
    if parse_failure:
        yield parse_failure
    elif not uses_jinja(context, build):
        yield from _without_jinja(context, rendering, lacking, build)
    elif rendering.is_plain_text:
        yield from _name_run_as_jinja(context, rendering.source, build)
    elif not rendering.interrupted:
        yield from _with_jinja(context, rendering, build)


def fate(context: RuleContext, build: Capabilities) -> Fate:
    """What becomes of the chat template: it is "used", replaced by "chatml", or each chat "fails"."""
    for finding in engine(context, build):
        if isinstance(finding, Unchecked):
            continue
        if finding.effect == "unknown":
            return "unknown"
        if finding.blocks or finding.message.endswith(_FAILS_IN_CHAT):
            return "fails"
        if finding.message.endswith(_FALLS_BACK):
            return "chatml"
    return "used"


def _lacking(features: tuple[str, ...], build: Capabilities) -> tuple[str, ...]:
    return tuple(name for name in features if not build.has("template_feature", name))


def _flag_refusal(context: RuleContext, build: Capabilities) -> str | None:
    """What the build prints if the template comes from a flag and fails on a single message."""
    if not context.launch.template and not context.launch.template_file:
        return None
    wording = build.get(_CHECKS, "flag-refused")
    if not wording:
        return None
    return render(build, wording)


def _parse_failure(
    context: RuleContext, rendering: Rendering, lacking: tuple[str, ...], build: Capabilities
) -> Finding | None:
    """The finding for a template that the build tries to parse, and cannot."""
    unparsed = tuple(feature for feature in lacking if feature.startswith("statement:"))
    stops_at_call = rendering.has_member_of_call and "no-member-of-call" in (
        build.get(SERVER, "engine") or ()
    )
    if not rendering.syntax_error and not unparsed and not stops_at_call:
        return None
    # Builds that stop at such a template parse it even when told not to use it.
    refusal = printed(build, "template-refused") or printed(build, "template-throws")
    if not uses_jinja(context, build):
        if not refusal:
            return None
    elif refusal:
        refusal = _flag_refusal(context, build) or refusal
    error = rendering.syntax_error or ""
    if context.launch.template_file:  # Jinja quotes the text, and a flag may name any file
        error, _, _ = error.partition(":")
    cause = f"does not parse ({error})"
    if unparsed:
        cause = _describe_lacking(unparsed)
    elif not error:
        cause = "has the form `f(x).y`, which this build's engine cannot parse"
    return _unusable(cause, features=unparsed, refusal=refusal, fallback=printed(build, "template-fallback"))


def _with_jinja(context: RuleContext, rendering: Rendering, build: Capabilities) -> Findings:
    """What happens when the build runs a template that parses."""
    reached = _lacking(rendering.features_run, build)
    if reached and context.renderer and "system" in (build.get(SERVER, "fills-in") or ()):
        # minja gives no system message to a template that fails on one.
        plain = context.renderer().attempt(rendering.source, "", "", (), SAMPLES["a second turn"])
        reached = reached if plain.prompt is None else _lacking(plain.features_run, build)
    if reached:
        at_once = bool(_lacking(rendering.features_run_on_one_message, build))
        cause = _describe_lacking(reached)
        finding = _failure_to_run(cause, context, build, on_one_message=at_once, features=reached)
        if finding.blocks and build.has("behaviour", "template-fallback"):
            # Its engine may not parse so new a template at all, and the build then goes on with ChatML.
            finding = finding.doubted()
        yield finding
    elif rendering.render_error:
        cause = "fails on a plain conversation"
        if rendering.raises or not context.launch.template_file:
            cause += f" ({rendering.render_error})"
        finding = _failure_to_run(cause, context, build, on_one_message=rendering.fails_on_one_message)
        if finding.blocks and not rendering.raises:
            # The runtime's engine is more lenient than Jinja about undefined values, so this is no proof.
            finding = finding.doubted()
        yield finding
    elif rendering.problem:
        message = f"The server runs the chat template at start-up, and may not finish: {rendering.problem}."
        yield Finding(
            code="chat-template", effect="unknown", message=message, fix=OTHER_TEMPLATE, blame="file"
        )


def _failure_to_run(
    cause: str,
    context: RuleContext,
    build: Capabilities,
    *,
    on_one_message: bool,
    features: tuple[str, ...] = (),
) -> Finding:
    """The finding for a template that parses, but fails on a conversation and perhaps on a single message."""
    refusal = printed(build, "template-refused")
    if on_one_message:
        refusal = _flag_refusal(context, build) or refusal
    elif build.has(_CHECKS, "skips-example"):
        return _fails_in_chat(cause, features)
    return _unusable(cause, features=features, refusal=refusal)


def _fails_in_chat(cause: str, features: tuple[str, ...] = ()) -> Finding:
    return Finding(
        code="chat-template",
        effect="warns",
        message=f"The chat template {cause}. {_FAILS_IN_CHAT}",
        subjects=features,
        fix=OTHER_TEMPLATE,
    )


def _name_run_as_jinja(context: RuleContext, name: str, build: Capabilities) -> Findings:
    """With Jinja only "chatml" is looked up. Any other name is a template that prints itself."""
    if name == "chatml":
        return
    finding = Finding(
        code="chat-template",
        effect="warns",
        message=f"With Jinja, {_shown(context, name)} is not looked up as a name: "
        "that text becomes the whole prompt of every chat.",
        fix="Give a Jinja template with --chat-template-file.",
        blame="launch",
    )
    if build.has(_NAMES, name) and build.has("behaviour", "jinja-by-default"):
        finding = finding._replace(flags=("--no-jinja",), fix=None)
    if build.has(_NAMES, name) and context.launch.jinja:
        finding = finding._replace(replaces=("--jinja",), fix="Leave out --jinja.")
    yield finding


def _unusable(
    cause: str, *, refusal: str | None, features: tuple[str, ...] = (), fallback: str | None = None
) -> Finding:
    """The finding for a template that the build cannot use.

    A build either stops and prints `refusal`, or goes on with ChatML and prints `fallback`.
    """
    if not refusal:
        return Finding(
            code="chat-template",
            effect="warns",
            message=f"The chat template {cause}, {_FALLS_BACK}",
            subjects=features,
            prints=fallback,
            fix=OTHER_TEMPLATE,
        )
    return Finding(
        code="chat-template",
        effect="fails",
        message=f"The chat template {cause}.",
        subjects=features,
        prints=refusal,
        fix=OTHER_TEMPLATE,
        blame="build" if features else "file",
    )


def _without_jinja(
    context: RuleContext, rendering: Rendering, lacking: tuple[str, ...], build: Capabilities
) -> Findings:
    """Without Jinja, a build looks for a name, then for marker texts. Mirrors `llm_chat_detect_template`."""
    source = rendering.source
    built_in = build.all("builtin_template")
    if not built_in:
        return  # this build does not read templates
    if rendering.is_plain_text and build.has(_NAMES, source):
        return
    for markers in built_in.values():
        if all(marker in source for marker in markers):
            return

    if rendering.is_plain_text:
        yield _unknown_name(context, source, build)
        return
    finding = _unrecognised("is not one that this build recognises without Jinja", context, build)
    if build.has("behaviour", "template-engine") and rendering.prompt and not lacking:
        finding = finding._replace(flags=("--jinja",), fix=None)
    yield finding


def _unrecognised(cause: str, context: RuleContext, build: Capabilities) -> Finding:
    refusal = _flag_refusal(context, build)
    if not refusal and build.has(_CHECKS, "skips-example"):
        return _fails_in_chat(cause)
    return _unusable(cause, refusal=refusal or printed(build, "template-refused"))


def _unknown_name(context: RuleContext, name: str, build: Capabilities) -> Finding:
    if context.launch.template_file:
        return _unrecognised("is plain text, and no name that is built into this build", context, build)
    finding = _unrecognised(f"{_shown(context, name)} is not built into this build", context, build)
    finding = finding._replace(subjects=(name[:_LONGEST_NAME],))
    if not context.launch.template:
        return finding
    fix = "Leave out --chat-template, so that the model's own is used."
    similar = closest_match(name[:_LONGEST_NAME].lower(), build.all(_NAMES), 0.8)
    if similar:
        fix += f" The closest name is {quote(similar)}."
    return finding._replace(fix=fix, replaces=("--chat-template", name), blame="launch")


def _shown(context: RuleContext, name: str) -> str:
    """A template of plain text, for a message. A flag may name any file, so a file's text is not shown."""
    if context.launch.template_file:
        return f"the text of {quote(context.launch.template_file)}"
    return quote(name[:_LONGEST_NAME])


def _describe_lacking(features: tuple[str, ...]) -> str:
    described = []
    for feature in features:
        kind, _, name = feature.partition(":")
        described.append(f"the {kind} {quote(name)}")
    return f"uses {format_list(described)}, which this build's engine lacks"


class _SpecialToken(NamedTuple):
    offset: int
    id: int


def conversation(context: RuleContext, build: Capabilities) -> Findings:
    """Check the rendered conversation: generation stops after an answer, and a prompt has one BOS.

    Mirrors `llama_vocab_is_eog`, and `check_double_bos_eos` in `llama_vocab::impl::tokenize`.
    """
    if not context.render:
        return
    special = special_tokens(context, build)
    if not special:
        return
    rendering = context.render()
    if rendering.prompt is None:
        yield Unchecked(
            f"What the chat template produces: {rendering.problem or 'it cannot be rendered'}.",
            is_actionable=False,
        )
        return
    turn_ends = _turn_ends(context.facts, rendering)
    if turn_ends and (special.stops | special.possible_stops).isdisjoint(turn_ends):
        first_end, *_ = turn_ends
        yield _does_not_stop(context, build, first_end)
    bos = special.only("bos")
    if bos is not None and uses_jinja(context, build):
        yield from _double_bos(context, build, rendering.prompt, bos, build_adds_bos=special.adds_bos)


def _does_not_stop(context: RuleContext, build: Capabilities, token: int) -> Finding:
    keys = Keys(context, build)
    # An unused stop role is the better one to override, since EOS then keeps working.
    key = "tokenizer.ggml.eos_token_id"
    for role in ("eot", "eom"):
        role_key = f"tokenizer.ggml.{role}_token_id"
        if role in build.get("behaviour", "stop-roles") and not keys.find(role_key, "u32"):
            key = role_key
            break
    (text,) = describe(context.facts, [token])
    flags = keys.cure(key, "u32", token)
    fix = None
    if not flags:
        fix = f"Pass {quote(text)} as a stop string in each request."
    return Finding(
        code="stop-token-mismatch",
        effect="warns",
        message=f"The chat template ends an answer with {quote(text)} (token {token}), "
        "on which this build does not stop.",
        subjects=(text,),
        fix=fix,
        flags=flags,
    )


def _double_bos(
    context: RuleContext, build: Capabilities, prompt: str, bos: int, *, build_adds_bos: bool
) -> Findings:
    (text,) = describe(context.facts, [bos])
    if not text or not prompt.startswith(text):
        return
    flags: tuple[str, ...] = ()
    if prompt.startswith(text * 2):
        how = "twice"
    elif build_adds_bos and not build.has("behaviour", "strips-bos"):
        how = "and the build adds another"
        flags = Keys(context, build).cure("tokenizer.ggml.add_bos_token", "bool", False)
    else:
        return
    fix = None
    if not flags:
        fix = "Pass --chat-template-file with a template that writes it once."
    yield Finding(
        code="double-bos",
        effect="warns",
        message=f"Prompts start with two BOS tokens: the chat template writes {quote(text)} {how}.",
        subjects=(text,),
        prints=_TWO_BOS if build_adds_bos else None,
        fix=fix,
        flags=flags,
    )


@memoize
def _turn_ends(facts: Facts, rendering: Rendering) -> list[int]:
    """The special tokens that follow an answer. There are none if plain text follows, so that EOS ends it."""
    ends: list[int] = []
    for text in (_after_answer(rendering.finished).lstrip(), _after_answer(rendering.prompt)):
        tokens = list(_special_tokens_in(facts, text.encode("utf-8", "replace")[:_TURN_END]))
        if ends or any(token.offset == 0 for token in tokens):
            ends += [token.id for token in tokens]
    return ends


def _after_answer(conversation: str | None) -> str:
    _, _, rest = (conversation or "").partition(ANSWER)
    between, _, _ = rest.partition(QUESTION)
    return between


def _special_tokens_in(facts: Facts, text: bytes) -> Iterator[_SpecialToken]:
    """Find special tokens from left to right, taking the longest at each offset."""
    start = 0
    while start < len(text):
        longest_end = min(len(text), start + _LONGEST_TOKEN)
        for end in reversed(range(start + _SHORTEST_TOKEN, longest_end + 1)):
            piece = text[start:end]
            if _is_special(facts, piece):
                yield _SpecialToken(offset=start, id=facts.tokens.position(piece))
                start = end
                break
        else:
            start += 1


def _is_special(facts: Facts, piece: bytes) -> bool:
    if piece not in facts.tokens or not piece.strip():
        return False
    return token_type(facts.header, facts.tokens.position(piece)) != "normal" or bool(MARKER.fullmatch(piece))
