"""Checks for tensors that a layer needs, but that the loader finds optional, as where they may be fused."""

from typing import NamedTuple

from ...model import Capabilities, Facts, Finding
from ...util.formatting import format_list, quote
from ...util.knowledge import read_knowledge
from ...util.memo import memoize
from ..base import Findings, RuleContext
from ..keys import RECONVERT
from ..layout import Evaluated, block_of
from .base import is_run, loaded_model

_LAYER_PARTS = read_knowledge("layer_parts.json")
_STAGE_BY_SIGN = {f"{stage['sign']}.weight": stage for stage in _LAYER_PARTS["stages"]}


class _Incomplete(NamedTuple):
    """A stage of one layer of which the file has no complete form. The fields are tensors' full names."""

    sign: str
    forms: list[list[str]]


def projections(context: RuleContext, build: Capabilities) -> Findings:
    """Check that each part of a layer has all its tensors.

    Mirrors `build_qkv`, `build_moe_ffn` and `build_mamba2_layer`.
    """
    if not context.facts.whole:
        return
    evaluated = loaded_model(context, build)
    if not evaluated:
        return
    lacking = _lacking_indexer(evaluated, context.facts)
    for stage in _incomplete_stages(context.facts):
        if is_run(stage.sign, evaluated, context):
            lacking += _lacking(stage, evaluated, context.facts)
    if lacking:
        yield Finding(
            code="missing-tensor",
            effect="fails",
            message=f"The file lacks {format_list(map(quote, lacking), 2)}. "
            "This build loads it all the same, and crashes when it builds the graph.",
            subjects=tuple(lacking),
            fix=RECONVERT,
            blame="file",
            of_loading=False,
        )


def _lacking_indexer(evaluated: Evaluated, facts: Facts) -> list[str]:
    """Return the indexer tensors that sparse attention needs on the first layer, and that the file lacks.

    A later layer may reuse the tokens that an earlier one selected, so it needs no indexer of its own.
    """
    evaluation = evaluated.evaluation
    indexer = _LAYER_PARTS["first_indexer"]
    if not any(cache.subject == indexer["cache"] for cache in evaluation.caches() or ()):
        return []
    return [name for name in indexer["tensors"] if name not in facts.tensors and evaluation.asks_for(name)]


@memoize
def _incomplete_stages(facts: Facts) -> list[_Incomplete]:
    incomplete = []
    for name in facts.tensors:
        stage = _STAGE_BY_SIGN.get(name.split(".", 2)[-1])
        if stage is None:
            continue
        layer = block_of(name)
        forms = [[f"blk.{layer}.{stem}.{stage['suffix']}" for stem in form] for form in stage["forms"]]
        if not any(facts.tensors.keys() >= set(form) for form in forms):
            incomplete.append(_Incomplete(sign=name, forms=forms))
    return incomplete


def _lacking(stage: _Incomplete, evaluated: Evaluated, facts: Facts) -> list[str]:
    """The tensors that would complete the form which is nearest to being whole."""
    evaluation = evaluated.evaluation
    if any(evaluation.requires(name) for form in stage.forms for name in form):
        return []  # the loader knows what this layer needs, as where it shares the keys of another
    absent_by_form = []
    for form in stage.forms:
        if all(map(evaluation.asks_for, form)):
            absent_by_form.append([name for name in form if name not in facts.tensors])
    return min(absent_by_form, key=len, default=[])
