"""Works out the special token ids and stop tokens that a build uses. Mirrors `llama_vocab::impl::load`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...header.facts import Facts, token_type
from ...table.capabilities import Capabilities
from ..base import RuleContext, shared
from ..file.names import PRE_TOKENIZER, TokenizerSpec, tokenizer_of
from ..keys import Keys

_ROLES_WITH_A_WARNING = ("eos", "eot", "eom")
"""The build prints a warning when it has to add one of these to the stop tokens."""


@dataclass
class SpecialTokens:
    """The special tokens of one model on one build."""

    ids: dict[str, list[int]] = field(default_factory=dict)
    """The candidates for each role ("bos", "eos" and so on).

    A role has several if the build takes whichever comes first in an unordered map.
    """
    stops: set[int] = field(default_factory=set)
    """The tokens that end generation."""
    possible_stops: set[int] = field(default_factory=set)
    """The tokens that end generation only if the build happens to pick them for a role."""
    retyped: list[int] = field(default_factory=list)
    """The tokens that the build turns into control tokens, with a warning."""
    added_stops: list[str] = field(default_factory=list)
    """The roles whose token was not in the build's list of stop texts."""
    adds_bos: bool = False

    def only(self, role: str) -> int | None:
        """Return the token id for a role, if there is exactly one candidate."""
        candidates = self.ids.get(role, [])
        if len(candidates) != 1:
            return None
        return candidates[0]


class _PreTokenizerEffects(NamedTuple):
    """What the choice of a BPE pre-tokenizer changes about special tokens."""

    adds_bos: bool = False
    stop_texts: Sequence[str] = ()
    stops_on_eos: bool = False


def special_token_keys(build: Capabilities) -> Sequence[tuple[str, str]]:
    """Return (key, role) for each header key from which this build reads a special token's id."""
    return build.get("behaviour", "special-keys") or ()


@shared
def special_tokens(context: RuleContext, build: Capabilities) -> SpecialTokens | None:
    """Return the model's special tokens on this build, or None if it loads no vocabulary."""
    facts = context.facts
    tokenizer = tokenizer_of(context, build)
    if not tokenizer or not tokenizer.has_vocabulary or not facts.tokens:
        return None
    keys = Keys(context, build)
    pre_tokenizer = _pre_tokenizer_effects(tokenizer, keys, build)
    adds_bos = keys.get("tokenizer.ggml.add_bos_token", "bool")
    if adds_bos is None:
        adds_bos = tokenizer.adds_bos or pre_tokenizer.adds_bos

    special = SpecialTokens(ids=_declared_ids(facts, tokenizer, keys, build), adds_bos=adds_bos)
    _find_roles_by_text(special, facts, build)
    _add_stops_by_text(special, facts, [*build.all("end_of_generation"), *pre_tokenizer.stop_texts])
    if pre_tokenizer.stops_on_eos:
        special.stops.update(special.ids.get("eos", ()))
    _add_stops_by_role(special, build)
    _drop_exempt_stops(special, facts, build)
    special.possible_stops -= special.stops
    return special


def _pre_tokenizer_effects(tokenizer: TokenizerSpec, keys: Keys, build: Capabilities) -> _PreTokenizerEffects:
    if tokenizer.type != "BPE":
        return _PreTokenizerEffects()
    name = tokenizer.fixed_pre_tokenizer or keys.get(PRE_TOKENIZER, "str") or ""
    entry = build.get("pre_tokenizer", name)
    if not isinstance(entry, dict):
        return _PreTokenizerEffects()
    return _PreTokenizerEffects(
        adds_bos=bool(entry.get("add_bos")),
        stop_texts=entry.get("stops", ()),
        stops_on_eos=bool(entry.get("eos_stops")),
    )


def _declared_ids(
    facts: Facts, tokenizer: TokenizerSpec, keys: Keys, build: Capabilities
) -> dict[str, list[int]]:
    """Return the ids that the header gives, or else the tokenizer's defaults."""
    token_count = len(facts.tokens)
    ids = {role: [token] for role, token in tokenizer.default_ids.items() if token < token_count}
    for key, role in special_token_keys(build):
        token = keys.get(key, "u32")
        if token is not None and 0 <= token < token_count:
            ids[role] = [token]
    return ids


def _find_roles_by_text(special: SpecialTokens, facts: Facts, build: Capabilities) -> None:
    """Fill each undeclared role with the tokens that have one of its usual texts."""
    for role, search in build.all("token_role").items():
        if role in special.ids:
            continue
        candidates = _ids_of(facts, search["texts"])
        if not candidates:
            continue
        special.ids[role] = candidates
        # With several candidates, the warning is certain only if none is a control token.
        if search["warns"] and _not_control(facts, candidates) == candidates:
            special.retyped += candidates


def _add_stops_by_text(special: SpecialTokens, facts: Facts, stop_texts: Iterable[str]) -> None:
    stops = _ids_of(facts, stop_texts)
    special.stops.update(stops)
    retyped = special.retyped + _not_control(facts, stops)
    special.retyped = list(dict.fromkeys(retyped))


def _add_stops_by_role(special: SpecialTokens, build: Capabilities) -> None:
    for role in build.get("behaviour", "stop-roles") or ():
        candidates = special.ids.get(role)
        if not candidates:
            continue
        if role in _ROLES_WITH_A_WARNING and special.stops.isdisjoint(candidates):
            special.added_stops.append(role)
        if len(candidates) == 1:
            special.stops.update(candidates)
        else:
            special.possible_stops.update(candidates)


def _drop_exempt_stops(special: SpecialTokens, facts: Facts, build: Capabilities) -> None:
    """Remove the stop tokens that the build exempts when certain others are present."""
    for exemption in build.get("behaviour", "dropped-stops") or ():
        if all(special.stops.intersection(_ids_of(facts, texts)) for texts in exemption["if"]):
            dropped = _ids_of(facts, exemption["drop"])
            special.stops.difference_update(dropped)
            special.possible_stops.difference_update(dropped)


def _ids_of(facts: Facts, texts: Iterable[str]) -> list[int]:
    tokens = facts.tokens
    return [tokens.position(text) for text in map(str.encode, texts) if text in tokens]


def _not_control(facts: Facts, ids: list[int]) -> list[int]:
    return [token for token in ids if token_type(facts.header, token) != "control"]
