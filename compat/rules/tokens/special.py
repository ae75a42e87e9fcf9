"""Checks of the special tokens: their ids, their types, and those that end a turn."""

import re
from collections.abc import Iterable

from ...chat.rendering import ANSWER, QUESTION, Rendering
from ...header.facts import Facts, token_type
from ...header.records import Strings
from ...results import Effect, Finding
from ...table.capabilities import Capabilities
from ...util.formatting import decode, format_list, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, Unchecked, printed
from ..file.names import PRE_TOKENIZER, architecture_of, tokenizer_of
from ..keys import RECONVERT, Keys, copy_command
from .stops import SpecialTokens, special_token_keys, special_tokens

MARKER = re.compile("<(?:\\||｜)[^\\s<>\0]{1,60}(?:\\||｜)>|<(?:start|end)_of_[a-z]+>|\\[/?INST\\]".encode())
"""Matches the markers of chat formats, such as <|im_start|>, <end_of_turn> and [INST]."""
_TURN_WORDS = re.compile(rb"(?i)im_|user|assistant|system|header|turn|eot|inst|\|end\|")
_IMPORTANT_ROLES = ("bos", "eos", "eot", "eom")
_NO_TOKEN = 0xFFFFFFFF  # -1 as a u32

EOS_KEY = "tokenizer.ggml.eos_token_id"
_MARKER_IN_TEXT = re.compile(r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>|<(?:start|end)_of_[a-z]+>")
# Some formats write a bare role between such brackets as plain text, and models are trained on that.
_PLAIN_TEXT_ROLE = re.compile(
    r"(?i)<\|(?:system|user|assistant|human|bot|model|prompt|prompter|question|answer|input|output)\|>"
)
_NAMES_AN_END = re.compile(r"(?i)(?:end|eo[sdtm]|stop|sep|finish)(?!.*header)|^</s>$")
_NAMES_A_START = re.compile(r"(?i)start|begin|header|user|assistant|system|^\[INST\]$|^<s>$")
_PLACEHOLDER = re.compile(r"(?i)place.?holder|special|extra|reserved|unused")


def describe(facts: Facts, ids: Iterable[int]) -> tuple[str, ...]:
    """Return the text of each token."""
    return tuple(decode(facts.tokens[token]) for token in ids)


def id_ranges(context: RuleContext, build: Capabilities) -> Findings:
    """Check that special token ids are within the vocabulary. Mirrors `llama_vocab::impl::load`."""
    tokenizer = tokenizer_of(context, build)
    token_count = len(context.facts.tokens)
    if not tokenizer or not tokenizer.has_vocabulary or token_count == 0:
        return
    keys = Keys(context, build)
    for key, role in special_token_keys(build):
        token = keys.get(key, "u32")
        if token is None or token < token_count:
            continue
        default = tokenizer.default_ids.get(role, -1)
        problem = f"{key} is {token}, but the last token id is {token_count - 1}."
        line = printed(build, "special-id-range", key, token, default)
        if line:
            finding = _replaced_by_default(key=key, role=role, default=default, problem=problem, prints=line)
            if role == "eos" and eos_flags(context, build):
                finding = finding._replace(flags=eos_flags(context, build), fix=None)
            yield finding
        elif token != _NO_TOKEN:
            yield Finding(
                code="special-token-out-of-range",
                effect="fails",
                message=f"{problem} This build reads past the end of the vocabulary.",
                subjects=(key,),
                fix=RECONVERT,
            )


def _replaced_by_default(*, key: str, role: str, default: int, problem: str, prints: str) -> Finding:
    consequence = "The build ignores it."
    if default >= 0:
        consequence = f"The build uses token {default} instead."
    effect: Effect = "note"
    fix = None
    if role in _IMPORTANT_ROLES:
        effect = "warns"
        fix = f"Give the correct id with --override-kv {key}=int:ID, or get another conversion."
    return Finding(
        code="special-token-out-of-range",
        effect=effect,
        message=f"{problem} {consequence}",
        subjects=(key,),
        prints=prints,
        fix=fix,
    )


def pre_tokenizer(context: RuleContext, build: Capabilities) -> Findings:
    """Warn if a BPE vocabulary names no pre-tokenizer. Mirrors `llama_vocab::impl::load`."""
    tokenizer = tokenizer_of(context, build)
    if not tokenizer or tokenizer.type != "BPE" or tokenizer.fixed_pre_tokenizer:
        return
    value = Keys(context, build).find(PRE_TOKENIZER, "str")
    if value is not None and value.data != "":
        return
    line = printed(build, "missing-pre-tokenizer")
    if line:
        flags = Keys(context, build).pre_tokenizer_flags()
        fix = f"Pass --override-kv {PRE_TOKENIZER}=str:NAME"
        if not context.comparison:
            fix += "; `--source` finds the name from the original model"
        yield Finding(
            code="missing-pre-tokenizer",
            effect="warns",
            message="The file names no pre-tokenizer, "
            "so this build uses a default that may split text incorrectly.",
            subjects=(PRE_TOKENIZER,),
            prints=line,
            fix=None if flags else f"{fix}. Or get a newer conversion.",
            flags=flags,
        )


def special(context: RuleContext, build: Capabilities) -> Findings:
    """Check the types of special tokens and the list of stop tokens. Mirrors `llama_vocab::impl::load`."""
    facts = context.facts
    tokens = special_tokens(context, build)
    if tokens is None:
        return
    # With an unknown architecture, loading ends before these warnings are printed.
    if architecture_of(context, build):
        yield from _retyped_tokens(facts, tokens, build)
        yield from _added_stops(context, tokens, build)
    if tokens.possible_stops:
        texts = describe(facts, sorted(tokens.possible_stops))
        yield Unchecked(
            f"Whether this build also stops on {format_list(map(quote, texts))}: "
            "it picks one of several candidates, in an unpredictable order.",
            is_actionable=False,
        )
    if build.has("behaviour", "special-token-count"):
        yield from _special_token_count(facts, build)
    else:
        yield from _markers_stored_as_text(facts, tokens)


def _retyped_tokens(facts: Facts, tokens: SpecialTokens, build: Capabilities) -> Findings:
    if not tokens.retyped:
        return
    texts = describe(facts, tokens.retyped)
    line = printed(build, "control-looking-token", texts[0], tokens.retyped[0])
    if line:
        yield Finding(
            code="control-token-type",
            effect="note",
            message=f"The file does not mark these as control tokens: {format_list(map(quote, texts))}. "
            "The build corrects that itself.",
            subjects=texts,
            prints=line,
        )


def _added_stops(context: RuleContext, tokens: SpecialTokens, build: Capabilities) -> Findings:
    lines = {role: printed(build, f"{role}-not-eog") for role in tokens.added_stops}
    harmful = wrong_eos(context, build, tokens)
    if harmful:
        yield harmful._replace(prints=lines.pop("eos", None))
    for role, line in lines.items():
        if not line:
            continue
        texts = describe(context.facts, tokens.ids[role])
        yield Finding(
            code="eos-not-eog" if role == "eos" else "eot-not-eog",
            effect="note",
            message=f"The {role.upper()} token {quote(texts[0])} is not in this build's list of "
            "stop texts, but the build still stops on it.",
            subjects=texts,
            prints=line,
        )


def _special_token_count(facts: Facts, build: Capabilities) -> Findings:
    """Compare tokens that look special with those marked so. Mirrors `llm_load_vocab` of older builds."""
    look_special = _unsplittable_tokens(facts.tokens)
    marked_special = _tokens_marked_special(facts)
    if look_special == marked_special:
        return
    marked_as_text = sorted(look_special - marked_special)
    if marked_as_text:
        texts = describe(facts, marked_as_text)
        mismatch = "Marked as ordinary text"
    else:
        texts = describe(facts, sorted(marked_special - look_special))
        mismatch = "Marked as special, but they look like ordinary words"

    effect: Effect = "note"
    fix = "Loading goes on, so this is not why a run fails."
    if any(_is_chat_marker(facts.tokens[token], facts) for token in marked_as_text):
        effect = "warns"
        fix += " Chat markers may show up in answers; a newer conversion fixes that."
    total = len(facts.tokens)
    yield Finding(
        code="special-token-mismatch",
        effect=effect,
        message=f"{len(look_special)} tokens look special, and {len(marked_special)} are marked as special. "
        f"{mismatch}: {format_list(map(quote, texts))}.",
        subjects=texts,
        prints=printed(build, "special-token-count", len(look_special), total, len(marked_special), total),
        fix=fix,
    )


@memoize
def _tokens_marked_special(facts: Facts) -> set[int]:
    return {token for token in range(len(facts.tokens)) if token_type(facts.header, token) != "normal"}


@memoize
def _unsplittable_tokens(tokens: Strings) -> set[int]:
    """Return the tokens of two or more characters that are not two other tokens joined."""
    ids = {text: token for token, text in enumerate(tokens)}
    unsplittable = set()
    for text, token in ids.items():
        has_several_characters = False
        for offset in range(1, len(text)):
            if text[offset] & 0xC0 == 0x80:
                continue  # inside a UTF-8 character
            has_several_characters = True
            if text[:offset] in ids and text[offset:] in ids:
                break
        else:
            if has_several_characters:
                unsplittable.add(token)
    return unsplittable


def _markers_stored_as_text(facts: Facts, tokens: SpecialTokens) -> Findings:
    """Warn of chat markers that `llama_vocab::impl::tokenizer_st_partition` will not keep whole."""
    ids = [token for token in _chat_markers_of_normal_type(facts) if token not in tokens.retyped]
    if not ids:
        return
    texts = describe(facts, ids)
    yield Finding(
        code="special-token-mismatch",
        effect="warns",
        message="These chat markers are stored as ordinary text, so they will be split into several "
        f"tokens in prompts: {format_list(map(quote, texts))}.",
        subjects=texts,
        fix="Get a newer conversion, or convert the model again.",
    )


@memoize
def _chat_markers_of_normal_type(facts: Facts) -> list[int]:
    tokens = facts.tokens
    template = facts.summary.chat_template
    candidates = set(MARKER.findall(template.encode())) if template else _markers_in_vocabulary(tokens)
    ids = [tokens.position(text) for text in candidates if text in tokens and _is_chat_marker(text, facts)]
    return sorted(token for token in ids if token_type(facts.header, token) == "normal")


@memoize
def _markers_in_vocabulary(tokens: Strings) -> set[bytes]:
    return set(MARKER.findall(tokens.encoded))


def _is_chat_marker(text: bytes, facts: Facts) -> bool:
    """Whether the chat template uses this marker or, without a template, whether it names a turn."""
    if not MARKER.fullmatch(text):
        return False
    template = facts.summary.chat_template
    if template:
        return text in template.encode()
    return _TURN_WORDS.search(text) is not None


def markers(context: RuleContext, build: Capabilities) -> Findings:
    """Warn of turn markers that `llama_vocab::impl::tokenizer_st_partition` finds no token for."""
    facts = context.facts
    if not context.render or not facts.tokens:
        return
    # Only what follows the sample answer is searched, since a system prompt may merely talk about markers.
    _, _, turns = (context.render().prompt or "").partition(ANSWER)
    missing = [text for text in dict.fromkeys(_MARKER_IN_TEXT.findall(turns)) if not _is_token(facts, text)]
    if all(map(_PLAIN_TEXT_ROLE.fullmatch, missing)):
        return
    is_files_own = not context.launch.template and not context.launch.template_file
    yield Finding(
        code="template-token-missing",
        effect="warns",
        message=f"The chat template writes {format_list(map(quote, missing))}, for which the vocabulary has "
        "no token. It is probably another model's template.",
        subjects=tuple(missing),
        fix="Pass the model's own template with --chat-template-file.",
        blame="file" if is_files_own else "launch",
        repairs=copy_command(facts, "--chat-template-file", "chat_template.jinja") if is_files_own else (),
    )


def _is_token(facts: Facts, text: str) -> bool:
    # The converter stores the ▁ of an added token as a space, unless the token is special.
    spellings = (text, text.replace("▁", " "))
    return any(spelling.encode("utf-8", "replace") in facts.tokens for spelling in spellings)


def wrong_eos(context: RuleContext, build: Capabilities, special: SpecialTokens) -> Finding | None:
    """The finding for an EOS token that plainly ends neither a turn nor a text, if the model has one."""
    eos = special.only("eos")
    if eos is None or eos == special.only("bos"):  # some models separate texts with one token
        return None
    text = decode(context.facts.tokens[eos])
    if _NAMES_AN_END.search(text) or build.has("end_of_generation", text):
        return None
    rendering = context.render() if context.render else None
    after_answer = _after_answer(rendering)
    if rendering and after_answer:
        # A template that writes `eos_token` ends its turns with any EOS, so that alone proves nothing.
        is_deliberate = text in rendering.source or _PLACEHOLDER.search(text)
        if after_answer.startswith(text) and is_deliberate:
            return None
    elif _PLACEHOLDER.search(text):
        return None
    elif text in (context.facts.summary.chat_template or "") and not _NAMES_A_START.search(text):
        return None  # the template may end a turn with it, which only a rendering would show
    return Finding(
        code="eos-not-eog",
        effect="warns",
        message=f"The EOS token is {quote(text)} (token {eos}), which ends neither a turn nor a text. "
        "The build cuts an answer short wherever the model writes it.",
        subjects=(text,),
        fix=None if eos_flags(context, build) else f"Give the right id with --override-kv {EOS_KEY}=int:ID.",
        flags=eos_flags(context, build),
        blame="file",
    )


def eos_flags(context: RuleContext, build: Capabilities) -> tuple[str, ...]:
    """The override that makes the template's end of turn the EOS token; or else the only stop token."""
    tokens = context.facts.tokens
    after_answer = _after_answer(context.render() if context.render else None)
    ends = [text for text in (*build.all("end_of_generation"), "</s>") if text.encode() in tokens]
    candidates = [text for text in ends if after_answer.startswith(text)] or list(dict.fromkeys(ends))
    if len(candidates) != 1:
        return ()
    (text,) = candidates
    return Keys(context, build).override_flags(EOS_KEY, "u32", tokens.position(text.encode()))


def _after_answer(rendering: Rendering | None) -> str:
    """What the template writes between an answer and the next question."""
    if not rendering or not rendering.prompt:
        return ""
    _, _, rest = rendering.prompt.partition(ANSWER)
    between, _, _ = rest.partition(QUESTION)
    return between.lstrip()
