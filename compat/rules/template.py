"""The chat template: whether the build can run it, and whether the model then stops."""

from collections.abc import Iterator

from ..model import Capabilities, Facts, Finding, Rendering
from ..model.chat import ANSWER, QUESTION
from ..model.facts import token_type
from ..model.text import quote, some
from .base import Case, Explanation, Findings, Unchecked, printed
from .keys import Keys
from .stops import special_tokens
from .tokens import MARKER, describe

_LONGEST_TOKEN = 64
_TURN_END = 256  # bytes after an answer in which its end is looked for
_OTHER_TEMPLATE = (
    "Give a template that works with --chat-template-file, or name a built-in one with --chat-template."
)
_TWO_BOS = (
    "Added a BOS token to the prompt as specified by the model but the prompt also starts with a BOS token."
)

EXPLANATIONS = [
    Explanation(
        "chat-template",
        "The chat template does not parse, or uses a filter, test, method or tag that the build's engine lacks.",
        "Newer servers refuse to start. Older ones fall back on ChatML, a format that the model may not know. "
        "What only tool calls reach fails on those requests alone.",
        "Update, or pass --chat-template-file or --chat-template.",
    ),
    Explanation(
        "stop-token-mismatch",
        "The chat template ends an answer with a token on which this build does not stop.",
        "No runtime prints anything: the model runs on into the next turn until the context is full.",
        "Use the --override-kv flag that the finding gives.",
    ),
    Explanation(
        "double-bos",
        "Prompts really start with two BOS tokens, after the build has removed the one that it expects.",
        "Answers get worse without any error.",
        "Use the flag that the finding gives, or a template with one BOS.",
    ),
]


def _uses_jinja(case: Case, build: Capabilities) -> bool:
    wanted = build.has("behaviour", "jinja-by-default") if case.launch.jinja is None else case.launch.jinja
    return wanted and build.has("behaviour", "template-engine")


def engine(case: Case, build: Capabilities) -> Findings:
    rendering = case.rendering
    if not rendering or not case.has_model_keys:
        return
    in_use, refuses = _uses_jinja(case, build), build.has("behaviour", "template-refused")
    if not in_use:
        yield Unchecked(
            "Whether this build recognises the chat template: without --jinja it only looks for known markers in it."
        )
    if not build.has("behaviour", "template-engine") or not (in_use or refuses):
        return
    lacking = tuple(feature for feature in rendering.features if not build.has("template_feature", feature))
    unparsed = tuple(feature for feature in lacking if feature.startswith("statement:"))
    reached = tuple(feature for feature in lacking if feature in rendering.features_run and in_use)
    if rendering.syntax_error or unparsed or reached:
        cause = (
            f"does not parse ({rendering.syntax_error})"
            if rendering.syntax_error
            else _lacks(unparsed + reached)
        )
        if refuses:
            line = printed(build, "template-refused")
            yield Finding(
                "chat-template",
                "fails",
                f"The chat template {cause}.",
                unparsed + reached,
                line,
                _OTHER_TEMPLATE,
            )
        else:
            line = None if reached and not unparsed else printed(build, "template-fallback")
            message = f"The chat template {cause}, so the server falls back on ChatML or fails chat requests."
            yield Finding("chat-template", "warns", message, unparsed + reached, line, _OTHER_TEMPLATE)
    elif lacking and in_use:
        message = f"The chat template {_lacks(lacking)}. Plain chat does not reach that; other requests, such as tool calls, may."
        yield Finding("chat-template", "note", message, lacking, None, None)


def _lacks(features: tuple[str, ...]) -> str:
    named = (
        f"the {kind} {quote(name)}" for kind, _, name in (feature.partition(":") for feature in features)
    )
    return f"uses {some(named)}, which this build's engine lacks"


def conversation(case: Case, build: Capabilities) -> Findings:
    rendering, special = case.rendering, special_tokens(case, build)
    if not rendering or not special:
        return
    if rendering.prompt is None:
        yield Unchecked(f"What the chat template produces: {rendering.problem or 'it does not parse'}.")
        return
    facts, keys = case.facts, Keys(case, build)
    ends = facts.once(("turn ends", rendering.source), lambda: _turn_ends(facts, rendering))
    if ends and not (special.stops | special.possible_stops).intersection(ends):
        (text,) = describe(facts, ends[:1])
        role = "eot" if "eot" in build.get("behaviour", "stop-roles") and "eot" not in special.ids else "eos"
        key = f"tokenizer.ggml.{role}_token_id"
        message = f"The chat template ends an answer with {quote(text)} (token {ends[0]}), on which this build does not stop."
        flags = keys.cure(key, "u32", ends[0])
        fix = None if flags else f"Pass {quote(text)} as a stop string in each request."
        yield Finding("stop-token-mismatch", "warns", message, (text,), None, fix, flags=flags)

    if (bos := special.only("bos")) is None or not _uses_jinja(case, build):
        return
    (text,) = describe(facts, [bos])
    written = next((count for count in (2, 1) if text and rendering.prompt.startswith(text * count)), 0)
    added = special.adds_bos and not (written and build.has("behaviour", "strips-bos"))
    if written + added > 1:
        flags = keys.cure("tokenizer.ggml.add_bos_token", "bool", False) if written == 1 else ()
        message = f"Prompts start with two BOS tokens: the chat template writes {quote(text)} {'twice' if written > 1 else 'and the build adds another'}."
        fix = None if flags else "Pass --chat-template-file with a template that writes it once."
        yield Finding(
            "double-bos", "warns", message, (text,), _TWO_BOS if special.adds_bos else None, fix, flags=flags
        )


def _turn_ends(facts: Facts, rendering: Rendering) -> list[int]:
    """The special tokens after an answer; none if it ends in plain text, where the model falls back on EOS."""
    finished, going_on = (
        (text or "").partition(ANSWER)[2].partition(QUESTION)[0]
        for text in (rendering.finished, rendering.prompt)
    )
    ends: list[int] = []
    for text in (finished.lstrip(), going_on):
        found = list(_special_in(facts, text.encode("utf-8", "replace")[:_TURN_END]))
        if ends or (found and found[0][0] == 0):
            ends += [token for _, token in found]
    return ends


def _special_in(facts: Facts, text: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        pieces = (text[start:end] for end in range(min(len(text), start + _LONGEST_TOKEN), start + 2, -1))
        special = (
            piece
            for piece in pieces
            if piece in facts.token_ids
            and piece.strip()
            and (token_type(facts.header, facts.token_ids[piece]) != "normal" or MARKER.fullmatch(piece))
        )
        if piece := next(special, b""):
            yield start, facts.token_ids[piece]
        start += len(piece) or 1
