"""Checks that the vocabulary can turn a prompt into tokens."""

from string import ascii_lowercase

from ...model import Capabilities, Finding, Strings
from ...util.formatting import format_list
from ...util.memo import memoize
from ..base import Findings, RuleContext
from ..keys import RECONVERT, Keys
from ..names import TOKENIZER, TokenizerSpec, tokenizer_of
from ..stops import special_tokens
from .base import loaded_model, refusal

# A space is written as another character, and UTF-8 uses no other bytes for text.
_TEXT_BYTES = (*b"\n", *range(0x21, 0x7F), *range(0x80, 0xC0), *range(0xC2, 0xF5))
_ADDS_TOKENS_IF_ASKED = ("SPM", "BPE", "UGM")


def prompt(context: RuleContext, build: Capabilities) -> Findings:
    """Check that a prompt can be tokenized. Mirrors `llama_vocab::impl::tokenize`."""
    tokenizer = tokenizer_of(context, build)
    if not tokenizer or context.launch.program == "bench":  # llama-bench makes up its tokens
        return
    findings = list(_faults(tokenizer, context, build))
    if findings and loaded_model(context, build):
        yield from findings


def _faults(tokenizer: TokenizerSpec, context: RuleContext, build: Capabilities) -> Findings:
    if not tokenizer.has_vocabulary:
        line = refusal(build, "lists-tokens") or refusal(build, "needs-tokenizer")
        yield _cannot_tokenize("The model has no vocabulary.", subjects=(TOKENIZER,), prints=line)
    if tokenizer.type == "SPM" and context.facts.tokens:
        yield from _byte_tokens(context.facts.tokens)
    if tokenizer.type in _ADDS_TOKENS_IF_ASKED:
        yield from _added_tokens(tokenizer, context, build)


def _cannot_tokenize(message: str, *, subjects: tuple[str, ...], prints: str | None) -> Finding:
    return Finding(
        code="cannot-tokenize",
        effect="fails",
        message=message,
        subjects=subjects,
        prints=prints,
        fix=RECONVERT,
        blame="file",
        of_loading=False,
    )


def _byte_tokens(tokens: Strings) -> Findings:
    """SentencePiece spells out in bytes what it has no token for. Mirrors `llama_vocab::byte_to_token`."""
    missing = _bytes_without_token(tokens)
    if not missing:
        return
    names = tuple(f"<0x{byte:02X}>" for byte in missing)
    lacks = f"The vocabulary lacks the byte tokens {format_list(names, 2)}"
    finding = _cannot_tokenize(
        f"{lacks}, so it cannot spell a word.", subjects=names, prints="unordered_map::at"
    )
    if not set(ascii_lowercase.encode()) <= set(missing):
        message = f"{lacks}, so a prompt with a character that needs them is refused."
        finding = finding._replace(effect="warns", message=message)
    yield finding


@memoize
def _bytes_without_token(tokens: Strings) -> list[int]:
    return [byte for byte in _TEXT_BYTES if b"<0x%02X>" % byte not in tokens and bytes([byte]) not in tokens]


def _added_tokens(tokenizer: TokenizerSpec, context: RuleContext, build: Capabilities) -> Findings:
    """A token that is put before or after every prompt must have an id."""
    keys = Keys(context, build)
    for role in ("bos", "eos"):
        key = f"tokenizer.ggml.add_{role}_token"
        token = keys.get(f"tokenizer.ggml.{role}_token_id", "u32")
        has_valid_id = token is not None and token < len(context.facts.tokens)
        if has_valid_id or not keys.get(key, "bool"):
            continue
        special = special_tokens(context, build)
        line = refusal(build, f"needs-{role}")
        if line and special and role not in special.ids and role not in tokenizer.default_ids:
            message = f"{key} is set, but the vocabulary has no {role.upper()} token."
            finding = _cannot_tokenize(message, subjects=(key,), prints=line)
            yield finding._replace(flags=keys.override_flags(key, "bool", False))
