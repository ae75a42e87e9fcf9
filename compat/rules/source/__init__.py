"""Compares a GGUF file with the source model that it was converted from. Each module takes one topic."""

from ...model import Capabilities, Finding
from ..base import Findings, RuleContext
from . import rope, special_tokens, template, vocabulary
from .pair import Pair


def compare(context: RuleContext, build: Capabilities) -> Findings:
    """Name what differs from the source model. Mirrors what `SpecialVocab` and `TextModel` would write."""
    comparison = context.comparison
    if not comparison or not context.has_model_keys:
        return
    if comparison.chosen_because:
        yield Finding(
            code="source-chosen",
            effect="note",
            message=f"It was compared with {comparison.source.ref}, since {comparison.chosen_because}.",
            subjects=(comparison.source.ref,),
        )
    pair = Pair(context, build, comparison)
    yield from vocabulary.tokens(pair)
    if vocabulary.is_foreign(pair):  # all else would differ as well, and its cures would do harm
        return
    yield from vocabulary.merges(pair)
    yield from vocabulary.token_types(pair)
    yield from vocabulary.pre_tokenizer(pair)
    yield from special_tokens.ids(pair)
    yield from special_tokens.added_tokens(pair)
    yield from special_tokens.stops(pair)
    yield from rope.base(pair)
    yield from rope.scaling(pair)
    yield from template.prompts(pair)
