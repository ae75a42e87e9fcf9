"""Compares a file's tokens, merges and special tokens with those of its source model."""

import re
import unicodedata
from itertools import zip_longest

from ..chat.rendering import ANSWER, TOOL_CALL, TOOL_RESULT, Rendering
from ..header.facts import Facts, token_type
from ..results import Effect, Finding
from ..rules.base import Findings, RuleContext, Unchecked
from ..rules.file.names import PRE_TOKENIZER, tokenizer_of
from ..rules.keys import Keys
from ..rules.tokens.stops import special_token_keys, special_tokens
from ..sources.source_model import GENERATION_CONFIG, TOKENIZER, Comparison, SourceModel, ids_at, number_at
from ..table.capabilities import Capabilities
from ..table.kinds import FORCED_BOS
from ..util.formatting import decode, format_list, plural, quote
from ..util.memo import memoize

_RECONVERT = "Convert the model again, or check that this is its source."

_TOKENS = "tokenizer.ggml.tokens"
_MERGES = "tokenizer.ggml.merges"
_TOKEN_TYPES = "tokenizer.ggml.token_type"
_PADDING = re.compile(r"\[PAD\d+\]")
_BYTE_TOKEN = re.compile(r"<0x(?P<byte>[0-7][0-9A-F])>")
_SPACES = re.compile(r"[\s▁]")

_ADD_BOS = "tokenizer.ggml.add_bos_token"
_ADD_EOS = "tokenizer.ggml.add_eos_token"
_EOS = "tokenizer.ggml.eos_token_id"


class Pair:
    """What every comparison needs. `special` is None if the build loads no vocabulary from the file."""

    def __init__(self, context: RuleContext, build: Capabilities, comparison: Comparison) -> None:
        self.context = context
        self.facts = context.facts
        self.build = build
        self.keys = Keys(context, build)
        self.tokenizer = tokenizer_of(context, build)
        self.special = special_tokens(context, build)
        self.comparison = comparison
        self.source = comparison.source

    def describe(self, token: int) -> str:
        """Write an id with the file's text for it: 2 ('</s>')."""
        if token >= len(self.facts.tokens):
            return str(token)
        return f"{token} ({quote(decode(self.facts.tokens[token]))})"


def mismatch(
    key: str,
    *,
    in_file: str,
    in_source: str,
    consequence: str = "",
    flags: tuple[str, ...] = (),
    effect: Effect = "warns",
) -> Finding:
    """The finding for one key. `in_file` follows the key's name, and `in_source` follows "the source"."""
    needs_advice = effect != "note" and not flags
    return Finding(
        code="source-mismatch",
        effect=effect,
        message=f"{key} {in_file}, but the source {in_source}. {consequence}".rstrip(),
        subjects=(key,),
        fix=_RECONVERT if needs_advice else None,
        flags=flags,
        blame="file",
    )


def token_texts(pair: Pair) -> Findings:
    """Check that each id has the source's text."""
    if not pair.special:
        yield Unchecked("The tokens, against the source: this build reads no vocabulary from the file.")
        return
    texts = pair.source.tokenizer.texts
    if not pair.source.tokenizer.is_whole:
        yield Unchecked(f"The vocabulary, except for added tokens: the source has no {TOKENIZER} with one.")
    differing = _differing_ids(pair.facts, pair.source)
    if not differing:
        return
    first, *others = differing
    count = len(pair.facts.tokens)
    in_file = f"ends after {plural(count, 'token')}"
    if first < count:
        in_file = f"has {quote(decode(pair.facts.tokens[first]))} at id {first}"
    in_source = f"has no token {first}"
    if first in texts:
        in_source = f"has {quote(texts[first])} at id {first}"
    consequence = ""
    if others:
        consequence = f"In all, {plural(len(differing), 'id')} differ."
    if is_foreign(pair):
        consequence += " It is probably not this file's source."
    yield mismatch(_TOKENS, in_file=in_file, in_source=in_source, consequence=consequence)


def is_foreign(pair: Pair) -> bool:
    """Tell whether most tokens differ, as between two unrelated models."""
    tokenizer = pair.source.tokenizer
    if not pair.special or not tokenizer.is_whole:
        return False
    return len(_differing_ids(pair.facts, pair.source)) > len(tokenizer.texts) // 2


@memoize
def _differing_ids(facts: Facts, source: SourceModel) -> list[int]:
    tokenizer = source.tokenizer
    differing = []
    for token, stored in enumerate(map(decode, facts.tokens)):
        text = tokenizer.texts.get(token)
        if stored == text:
            continue
        is_padding = _PADDING.fullmatch(stored) or token_type(facts.header, token) == "unused"
        if text is None:
            is_normal = is_padding or not tokenizer.is_whole
        elif is_padding and token in tokenizer.added:  # the converter may read a file that lacks it
            is_normal = tokenizer.has_other_format and not _is_used(source, token)
        else:
            is_normal = _is_respelt(source, token, stored)
        if not is_normal:
            differing.append(token)

    # An added token may lie beyond the embedding's rows, as one that stands for an image does.
    rows = number_at(source.text_config, "vocab_size") or 0
    beyond = [token for token in tokenizer.texts if token >= len(facts.tokens)]
    return differing + sorted(token for token in beyond if token < rows or token not in tokenizer.added)


def _is_used(source: SourceModel, token: int) -> bool:
    """Tell whether the source's template writes a token, or generation stops on it."""
    text = source.tokenizer.texts[token]
    return token in source.stop_ids or any(text in template for template in source.templates)


def _is_respelt(source: SourceModel, token: int, stored: str) -> bool:
    """Tell whether the converter writes the source's token in this other way."""
    tokenizer = source.tokenizer
    text = tokenizer.texts[token]
    if tokenizer.is_wordpiece:
        return stored == (text.removeprefix("##") if text.startswith("##") else f"▁{text}")
    byte = _BYTE_TOKEN.fullmatch(stored)
    if byte:
        return text == chr(int(byte["byte"], 16))
    if "\0" in text:
        return True
    # `get_vocab_base` encodes and decodes an added token, which can also break up its characters.
    is_normalised = _normalised(stored) == _normalised(text) or "\ufffd" in stored
    return token in tokenizer.added and is_normalised


def _normalised(text: str) -> str:
    return _SPACES.sub("", unicodedata.normalize("NFKC", text))


def merges(pair: Pair) -> Findings:
    """Check that a BPE vocabulary has the source's merges, in their order."""
    tokenizer = pair.source.tokenizer
    stored = pair.facts.header.strings(_MERGES)
    # Merges that are worked out from another format may be fewer, and yet give the same ids.
    if not stored or not tokenizer.merges or tokenizer.has_other_format:
        return
    for position, (own, expected) in enumerate(zip_longest(map(decode, stored), tokenizer.merges)):
        if own != expected:
            yield mismatch(
                _MERGES,
                in_file=f"has {_merge_at(position, own, len(stored))}",
                in_source=f"has {_merge_at(position, expected, len(tokenizer.merges))}",
                consequence="Some words are split into other tokens.",
            )
            return


def _merge_at(position: int, merge: str | None, count: int) -> str:
    if merge is None:
        return plural(count, "merge")
    return f"{quote(merge)} at position {position} of {count}"


def token_types(pair: Pair) -> Findings:
    """Check that the source's special tokens are kept whole. Mirrors `tokenizer_st_partition`."""
    if not pair.special:
        return
    present = sorted(token for token in pair.source.tokenizer.special if token < len(pair.facts.tokens))
    as_text = [token for token in present if token_type(pair.facts.header, token) == "normal"]
    split = [token for token in as_text if token not in pair.special.retyped]
    if split:
        yield mismatch(
            _TOKEN_TYPES,
            in_file=f"is 'normal' for {format_list(map(pair.describe, split))}",
            in_source="has 'special'",
            consequence="In a prompt, such a text is split into several tokens.",
        )


def pre_tokenizer(pair: Pair) -> Findings:
    """Check the pre-tokenizer against the name that `get_vocab_base_pre` gives the source's hash."""
    tokenizer = pair.tokenizer
    if not tokenizer or tokenizer.type != "BPE" or tokenizer.fixed_pre_tokenizer:
        return
    names = pair.comparison.pre_tokenizers
    if not names:
        reason = pair.source.hashes.problem or "no build's converter knows the source tokenizer's hash"
        yield Unchecked(f"The pre-tokenizer, against the source: {reason}.")
        return
    stored = pair.keys.get(PRE_TOKENIZER, "str")
    if stored in names:
        return
    yield mismatch(
        PRE_TOKENIZER,
        in_file=f"is {quote(stored)}" if stored else "is absent",
        in_source=f"needs {quote(names[0])}",
        consequence="Some text is split into other tokens.",
        flags=pair.keys.pre_tokenizer_flags(),
    )


def special_ids(pair: Pair) -> Findings:
    """Check each special id, except the padding token's, which publishers change on purpose."""
    if not pair.special:
        return
    for key, role in special_token_keys(pair.build):
        accepted = _source_ids(pair, role)
        token = pair.special.only(role)
        if not accepted or token in accepted:
            continue
        declared = pair.keys.get(key, "u32")
        if declared is not None:
            in_file = f"is {pair.describe(declared)}"
        elif _is_needed(pair, role):
            in_file = (
                "is absent" if token is None else f"is absent, so the build takes {pair.describe(token)}"
            )
        else:
            continue
        is_harmless = role == "mask" or (role == "eos" and token is not None and _ends_an_answer(pair, token))
        yield mismatch(
            key,
            in_file=in_file,
            in_source=f"has {pair.describe(accepted[0])}",
            flags=() if is_harmless else pair.keys.override_flags(key, "u32", accepted[0]),
            effect="note" if is_harmless else "warns",
        )


def _is_needed(pair: Pair, role: str) -> bool:
    """Tell whether a role's absence matters. WordPiece ends a text with SEP, and has no use for EOS."""
    if role == "bos":
        return adds_bos(pair)
    return role == "eos" and not pair.source.tokenizer.is_wordpiece


def _source_ids(pair: Pair, role: str) -> list[int]:
    """Return every id that one of the source's files gives a role. The converter takes the first."""
    source = pair.source
    if role not in source.tokenizer.role_ids:
        return []
    found = [*source.tokenizer.role_ids[role]]
    for config in (source.config, source.text_config):
        found += ids_at(config, f"{role}_token_id")
    if role == "eos":
        found += source.stop_ids
    return [token for token in found if token < len(pair.facts.tokens)]


def adds_bos(pair: Pair) -> bool:
    """Tell whether the build puts a BOS token before a text. Mirrors `llama_vocab::impl::tokenize`."""
    if not pair.tokenizer or not pair.special:
        return False
    return pair.special.adds_bos or _must_add_bos(pair)


def _must_add_bos(pair: Pair) -> bool:
    assert pair.tokenizer
    name = pair.tokenizer.fixed_pre_tokenizer or pair.keys.get(PRE_TOKENIZER, "str") or ""
    return pair.tokenizer.type == "WPM" or (pair.tokenizer.type == "BPE" and pair.build.has(FORCED_BOS, name))


def added_tokens(pair: Pair) -> Findings:
    """Check that the build adds BOS and EOS to a text where the source's tokenizer does."""
    if not pair.special or _must_add_bos(pair):
        return
    expected = pair.source.tokenizer.adds
    if "bos" not in expected:
        yield Unchecked("Whether a BOS token should be added: the source's tokenizer files do not settle it.")
    elif expected["bos"] != pair.special.adds_bos:
        declared = pair.keys.get(_ADD_BOS, "bool")
        default = "" if declared is not None else "absent, which this build takes as "
        yield mismatch(
            _ADD_BOS,
            in_file=f"is {default}{_written(pair.special.adds_bos)}",
            in_source=f"has {_written(expected['bos'])}",
            consequence="Prompts start otherwise.",
            flags=pair.keys.override_flags(_ADD_BOS, "bool", expected["bos"]),
        )
    adds_eos = pair.keys.get(_ADD_EOS, "bool")
    if adds_eos is not None and adds_eos != expected.get("eos", adds_eos):
        yield mismatch(
            _ADD_EOS,
            in_file=f"is {_written(adds_eos)}",
            in_source=f"has {_written(expected['eos'])}",
            consequence="Prompts end otherwise.",
            flags=pair.keys.override_flags(_ADD_EOS, "bool", expected["eos"]),
        )


def _written(value: bool) -> str:
    return str(value).lower()


def stop_tokens(pair: Pair) -> Findings:
    """Check that the build stops on each id of generation_config.json. Mirrors `llama_vocab_is_eog`."""
    special = pair.special
    if not special:
        return
    stopping = special.stops | special.possible_stops
    eos_ids = _source_ids(pair, "eos")
    if eos_ids and special.only("eos") not in eos_ids:
        stopping.add(eos_ids[0])  # the finding about the EOS token names it
    roles = [role for role in ("eot", "eom") if role in pair.build.get("behaviour", "stop-roles")]
    stop_keys = [f"tokenizer.ggml.{role}_token_id" for role in roles]
    free_keys = [key for key in stop_keys if not pair.keys.find(key, "u32")]

    for token in dict.fromkeys(pair.source.stop_ids):
        if token in stopping or token >= len(pair.facts.tokens):
            continue
        in_file = f"and the other stop tokens give {sorted(special.stops)} on this build"
        in_source = f"also stops on {pair.describe(token)}, by its {GENERATION_CONFIG}"
        if not _ends_an_answer(pair, token) and not _ends_a_tool_call(pair, token):
            consequence = "Its chat template ends no turn with that."
            yield mismatch(_EOS, in_file=in_file, in_source=in_source, consequence=consequence, effect="note")
            continue
        flags = pair.keys.override_flags(free_keys.pop(0), "u32", token) if free_keys else ()
        consequence = "The model ends a turn or a tool call with it, and will run on."
        finding = mismatch(_EOS, in_file=in_file, in_source=in_source, consequence=consequence, flags=flags)
        yield finding if flags else finding._replace(fix="Pass its text as a stop string in each request.")


def _ends_an_answer(pair: Pair, token: int) -> bool:
    """Tell whether the source's template writes a token right after an answer."""
    rendering = _source_rendering(pair)
    text = _source_text(pair, token)
    for conversation in (rendering.prompt, rendering.finished):
        _, _, after_answer = (conversation or "").partition(ANSWER)
        if text and after_answer.lstrip().startswith(text):
            return True
    return False


def _ends_a_tool_call(pair: Pair, token: int) -> bool:
    """Tell whether the source's template ends a tool call with a token, or begins the result with it."""
    samples = dict(_source_rendering(pair).samples)
    text = _source_text(pair, token)
    call = samples.get(TOOL_CALL)
    if not text or not call:
        return False
    return call.rstrip().endswith(text) or samples.get(TOOL_RESULT, "").startswith(call + text)


def _source_text(pair: Pair, token: int) -> str:
    return pair.source.tokenizer.texts.get(token) or decode(pair.facts.tokens[token])


def _source_rendering(pair: Pair) -> Rendering:
    if not pair.comparison.renderings:
        return Rendering(source="")
    return pair.comparison.renderings[0]()
