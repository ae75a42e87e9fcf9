"""Checks that the vocabulary loads, and that it can turn a prompt into tokens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import NamedTuple

from ...header.facts import Facts
from ...header.records import Strings, Value
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import decode, format_list, plural, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, printed
from ..file.names import PRE_TOKENIZER, TOKENIZER, TokenizerSpec, tokenizer_of
from ..file.tensor_table import fails_if_checked
from ..graph import failed_check, loaded_model
from ..keys import RECONVERT, Keys
from .stops import special_token_keys, special_tokens

_TOKENS = "tokenizer.ggml.tokens"
_MERGES = "tokenizer.ggml.merges"
_MODEL_NAME = "general.name"
_PER_TOKEN_ARRAYS = {"tokenizer.ggml.scores": "scores", "tokenizer.ggml.token_type": "token-types"}
"""Arrays with one value per token, and what the support table calls them."""
_NEWLINE_BYTE_TOKEN = b"<0x0A>"
_LOOKUP_ERROR = "unordered_map::at"

# A space is written as another character, and UTF-8 uses no other bytes for text.
_TEXT_BYTES = (*b"\n", *range(0x21, 0x7F), *range(0x80, 0xC0), *range(0xC2, 0xF5))
_ADDS_TOKENS_IF_ASKED = ("SPM", "BPE", "UGM")


def required_keys(context: RuleContext, build: Capabilities) -> Findings:
    """Check the presence and types of the vocabulary's keys. Mirrors `llama_vocab::impl::load`."""
    summary = context.facts.summary
    if not context.has_model_keys:
        return
    if not summary.tokenizer and not summary.block_count:
        return  # not a language model, which another rule reports
    keys = Keys(context, build)
    if not keys.find(TOKENIZER, "str"):
        yield keys.missing(TOKENIZER)
    tokenizer = tokenizer_of(context, build)
    if tokenizer and not tokenizer.has_vocabulary:
        return
    yield from _key_types(keys, tokenizer, build)

    metadata = context.facts.header.metadata
    arrays = _PER_TOKEN_ARRAYS
    # A tokenizer that this build does not know may not need a token list.
    if tokenizer or TOKENIZER not in metadata:
        arrays = {_TOKENS: "tokens", **arrays}
    for key, array_name in arrays.items():
        if key in metadata:
            continue
        line = printed(build, f"missing-{array_name}")
        if line:
            yield keys.missing(key)._replace(prints=line)


def _key_types(keys: Keys, tokenizer: TokenizerSpec | None, build: Capabilities) -> Findings:
    allowed_types = {_TOKENS: ["arr[str]"], **build.all("vocabulary_key")}
    for key, _role in special_token_keys(build):
        allowed_types[key] = ["u32"]
    reads_merges = tokenizer is not None and tokenizer.needs_merges
    for key, allowed in allowed_types.items():
        if key.startswith("general.") or (key == _MERGES and not reads_merges):
            continue
        usual_type = allowed[0]
        value = keys.find(key, usual_type)
        if value is None or _type_name(value) in allowed:
            continue
        if not usual_type.startswith("arr"):
            yield keys.mistyped(key, usual_type)
            continue
        yield Finding(
            code="wrong-key-type",
            effect="fails",
            message=f"{key} is stored as {_type_name(value)}; "
            f"this build reads it only as {' or '.join(allowed)}.",
            subjects=(key,),
            prints=printed(build, "vocabulary-array-type", key),
            fix=RECONVERT,
        )


def _type_name(value: Value) -> str:
    if value.type == "arr":
        return f"arr[{value.item_type}]"
    return value.type


def lists(context: RuleContext, build: Capabilities) -> Findings:
    """Check the merges, scores, token types and token texts. Mirrors `llama_vocab::impl::load`."""
    facts = context.facts
    tokenizer = tokenizer_of(context, build)
    if not tokenizer or not tokenizer.has_vocabulary:
        return
    if tokenizer.needs_merges and _MERGES not in facts.header.metadata:
        pre_tokenizer = Keys(context, build).get(PRE_TOKENIZER, "str")
        if pre_tokenizer not in tokenizer.merges_optional_for:
            yield Finding(
                code="missing-merges",
                effect="fails",
                message="The BPE vocabulary has no merges.",
                subjects=(_MERGES,),
                prints=printed(build, "missing-merges"),
                fix=RECONVERT,
            )
    yield from _short_arrays(facts, build)
    yield from _token_texts(facts.tokens, build)


def _short_arrays(facts: Facts, build: Capabilities) -> Findings:
    token_count = len(facts.tokens)
    for key, array_name in _PER_TOKEN_ARRAYS.items():
        value = facts.header.metadata.get(key)
        if value is None or value.type != "arr" or len(value.data) >= token_count:
            continue
        length = len(value.data)
        message = f"{key} has {plural(length, 'value')} for {plural(token_count, 'token')}."
        line = printed(build, f"short-{array_name}")
        if line:
            line += f"{length} < {token_count})"  # upstream appends the numbers to a fixed prefix
        else:
            message += " This build reads past the end of the array."
        yield Finding(
            code="invalid-hyperparameter",
            effect=fails_if_checked(line),
            message=message,
            subjects=(key,),
            prints=line,
            fix=RECONVERT,
            blame="file",
        )


def _token_texts(tokens: Strings, build: Capabilities) -> Findings:
    # Newer builds give each empty token a unique text, so it is neither empty nor a duplicate.
    renames_empty = build.has("behaviour", "empty-token-renamed")
    if b"" in tokens and not renames_empty:
        line = printed(build, "empty-token")
        if line:
            yield Finding(
                code="missing-token",
                effect="fails",
                message=f"Token {tokens.position(b'')} has no text.",
                prints=line,
                fix=RECONVERT,
            )
    duplicates = tuple(decode(text) for text in _duplicate_texts(tokens) if text or not renames_empty)
    if not duplicates:
        return
    line = printed(build, "duplicate-token")
    if line:
        yield Finding(
            code="duplicate-token",
            effect="fails",
            message=f"Several token ids have the same text: {format_list(map(quote, duplicates))}.",
            subjects=duplicates,
            prints=line,
            fix=RECONVERT,
            blame="file",
        )


@memoize
def _duplicate_texts(tokens: Strings) -> list[bytes]:
    if not tokens.has_repeats:
        return []
    return [text for text, count in Counter(tokens).items() if count > 1]


class _Trigger(NamedTuple):
    """A word in a key's value that makes the build look up certain tokens."""

    key: str
    word: str


def needed_tokens(context: RuleContext, build: Capabilities) -> Findings:
    """Check for the tokens that the build looks up by their text. Mirrors `llama_vocab::impl::load`."""
    facts = context.facts
    tokenizer = tokenizer_of(context, build)
    if not tokenizer or not tokenizer.has_vocabulary:
        return
    token_list = facts.header.metadata.get(_TOKENS)
    if token_list is None or not isinstance(token_list.data, Strings):
        return
    lacks_newline = tokenizer.type == "SPM" and _NEWLINE_BYTE_TOKEN not in facts.tokens
    if lacks_newline and not build.has("behaviour", "newline-optional"):
        yield Finding(
            code="missing-token",
            effect="fails",
            message="This build reads the vocabulary as SentencePiece, and needs the byte token "
            "for a newline, which is missing.",
            subjects=(decode(_NEWLINE_BYTE_TOKEN),),
            prints=_LOOKUP_ERROR,
            fix=RECONVERT,
        )

    keys = Keys(context, build)
    for lookup in build.get("behaviour", "needed-tokens") or ():
        trigger = _find_trigger(lookup["if"], keys)
        if trigger is None:
            continue
        missing = tuple(text for text in lookup["tokens"] if text.encode() not in facts.tokens)
        if missing:
            yield _failed_lookup(missing, trigger, keys, warning=lookup.get("warning"))
        break  # upstream's lookups are one if/else-if chain


def _find_trigger(words_by_key: Mapping[str, Sequence[str]], keys: Keys) -> _Trigger | None:
    for key, words in words_by_key.items():
        text = keys.get(key, "str") or ""
        if key == _MODEL_NAME:
            text = text.lower()
        for word in words:
            if word in text:
                return _Trigger(key=key, word=word)
    return None


def _failed_lookup(
    missing: tuple[str, ...], trigger: _Trigger, keys: Keys, *, warning: str | None
) -> Finding:
    message = (
        f"Because {trigger.key} contains {quote(trigger.word)}, this build looks up "
        f"{format_list(map(quote, missing))}, which the vocabulary lacks."
    )
    if warning:
        return Finding(
            code="missing-token",
            effect="warns",
            message=message,
            subjects=missing,
            prints=warning,
            fix="Convert the model again if you need that token.",
        )
    rename_model: tuple[str, ...] = ()
    if trigger.key == _MODEL_NAME:
        rename_model = keys.override_flags(_MODEL_NAME, "str", "model")
    return Finding(
        code="missing-token",
        effect="fails",
        message=message,
        subjects=missing,
        prints=_LOOKUP_ERROR,
        fix=RECONVERT,
        flags=rename_model,
    )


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
        line = failed_check(build, "lists-tokens") or failed_check(build, "needs-tokenizer")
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
        line = failed_check(build, f"needs-{role}")
        if line and special and role not in special.ids and role not in tokenizer.default_ids:
            message = f"{key} is set, but the vocabulary has no {role.upper()} token."
            finding = _cannot_tokenize(message, subjects=(key,), prints=line)
            yield finding._replace(flags=keys.override_flags(key, "bool", False))
