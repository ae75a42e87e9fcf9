"""What the chat template produces: whether the model then stops, and whether a prompt has one BOS."""

from collections.abc import Iterator
from typing import NamedTuple

from ..model import Capabilities, Facts, Finding, Rendering
from ..model.chat import ANSWER, QUESTION
from ..model.facts import token_type
from ..util.formatting import quote
from ..util.memo import memoize
from .base import Findings, RuleContext, Unchecked
from .keys import Keys
from .stops import special_tokens
from .template import uses_jinja
from .tokens import MARKER, describe

_SHORTEST_TOKEN = 3
_LONGEST_TOKEN = 64
_TURN_END = 256  # bytes after an answer in which its end is looked for
_TWO_BOS = (
    "Added a BOS token to the prompt as specified by the model but the prompt also starts with a BOS token."
)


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
        yield Unchecked(f"What the chat template produces: {rendering.problem or 'it cannot be rendered'}.")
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
