"""Whether the vocabulary and its EOS token suit the chat template. No runtime prints a word about either."""

import re

from ..model import Capabilities, Facts, Finding, Rendering
from ..model.chat import ANSWER, QUESTION
from ..util.formatting import decode, format_list, quote
from .base import Findings, RuleContext
from .keys import Keys
from .repairs import copy_command
from .stops import SpecialTokens

EOS_KEY = "tokenizer.ggml.eos_token_id"
_MARKER = re.compile(r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>|<(?:start|end)_of_[a-z]+>")
# Some formats write a bare role between such brackets as plain text, and models are trained on that.
_PLAIN_TEXT_ROLE = re.compile(
    r"(?i)<\|(?:system|user|assistant|human|bot|model|prompt|prompter|question|answer|input|output)\|>"
)
_NAMES_AN_END = re.compile(r"(?i)(?:end|eo[sdtm]|stop|sep|finish)(?!.*header)|^</s>$")
_PLACEHOLDER = re.compile(r"(?i)place.?holder|special|extra|reserved|unused")


def markers(context: RuleContext, build: Capabilities) -> Findings:
    """Warn of turn markers that `llama_vocab::impl::tokenizer_st_partition` finds no token for."""
    facts = context.facts
    if not context.render or not facts.tokens:
        return
    # Only what follows the sample answer is searched, since a system prompt may merely talk about markers.
    _, _, turns = (context.render().prompt or "").partition(ANSWER)
    missing = [text for text in dict.fromkeys(_MARKER.findall(turns)) if not _is_token(facts, text)]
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
