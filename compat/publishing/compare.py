"""The rule that compares a GGUF file with its source model, and its checks of rope and the chat template."""

import math
import struct
from os.path import commonprefix
from typing import NamedTuple

from ..chat.rendering import Rendering
from ..results import Finding
from ..rules.base import Findings, RuleContext, Unchecked
from ..rules.keys import copy_command
from ..rules.tokens.template import uses_jinja
from ..sources.source_model import JsonObject, number_at, object_at, text_at
from ..table.capabilities import Capabilities
from ..util.formatting import quote
from . import vocabulary
from .vocabulary import Pair, adds_bos, mismatch

_DEFAULT_BASE = 10_000.0
_BASE_NAMES = ("global_rope_theta", "rope_global_theta", "rope_theta", "rotary_emb_base")
_SLIDING_BASE_NAMES = ("local_rope_theta", "rope_local_theta", "swa_rope_theta", "rope_local_base_freq")
_TYPES_IN_KEYS = ("linear", "yarn")  # llama3's and LongRoPE's factors are tensors

_TEMPLATE_KEY = "tokenizer.chat_template"
_TEMPLATE_FLAG = "--chat-template-file"
_SHOWN_BEFORE = 15
_SHOWN = 60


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
    yield from vocabulary.token_texts(pair)
    if vocabulary.is_foreign(pair):  # all else would differ as well, and its cures would do harm
        return
    yield from vocabulary.merges(pair)
    yield from vocabulary.token_types(pair)
    yield from vocabulary.pre_tokenizer(pair)
    yield from vocabulary.special_ids(pair)
    yield from vocabulary.added_tokens(pair)
    yield from vocabulary.stop_tokens(pair)
    yield from _rope_base(pair)
    yield from _rope_scaling(pair)
    yield from _prompts(pair)


class _Scaling(NamedTuple):
    """A type of rope scaling, with its factor."""

    type: str
    factor: float

    @property
    def scales(self) -> bool:
        return self.type in _TYPES_IN_KEYS and self.factor != 1

    def __str__(self) -> str:
        if not self.scales:
            return "no scaling"
        return f"{self.type} scaling by {self.factor:g}"


def _parameters(pair: Pair, layers: str = "full_attention") -> JsonObject:
    """Return the source's rope settings for one kind of layer."""
    config = pair.source.text_config
    parameters = object_at(config, "rope_parameters") or object_at(config, "rope_scaling")
    if "full_attention" in parameters or layers != "full_attention":
        return object_at(parameters, layers)
    return parameters


def _scaling_type(parameters: JsonObject) -> str:
    return text_at(parameters, "rope_type") or text_at(parameters, "type") or "default"


def _key(pair: Pair, name: str) -> str:
    return f"{pair.facts.summary.architecture}.rope.{name}"


def _rope_base(pair: Pair) -> Findings:
    """Check the base frequency, and that of sliding-window layers if the file has one."""
    config = pair.source.text_config
    # A bare vocabulary has no use for it, and the converter works dynamic scaling into the base.
    if not pair.facts.summary.block_count or _scaling_type(_parameters(pair)) == "dynamic":
        return
    expected = number_at(_parameters(pair), "rope_theta") or number_at(config, *_BASE_NAMES)
    yield from _number(pair, "freq_base", expected, default=_DEFAULT_BASE)
    sliding = number_at(_parameters(pair, "sliding_attention"), "rope_theta")
    yield from _number(pair, "freq_base_swa", sliding or number_at(config, *_SLIDING_BASE_NAMES))


def _rope_scaling(pair: Pair) -> Findings:
    """Check linear and YaRN scaling."""
    if not pair.facts.summary.block_count or not pair.source.config:
        return
    parameters = _parameters(pair)
    expected = _Scaling(type=_scaling_type(parameters), factor=number_at(parameters, "factor") or 1)
    if expected.type not in (*_TYPES_IN_KEYS, "default"):
        return
    stored = _stored_scaling(pair)
    if _is_longer_with_yarn(pair, stored, expected):
        yield mismatch(
            _key(pair, "scaling.factor"),
            in_file=f"gives {stored}",
            in_source=f"has {expected}",
            consequence="Publishers do that for a longer context.",
            effect="note",
        )
        return
    overrides = _overrides(pair, stored, expected)
    if overrides:
        first_key, *_ = overrides
        flags = tuple(word for override in overrides.values() for word in override)
        finding = mismatch(first_key, in_file=f"gives {stored}", in_source=f"has {expected}", flags=flags)
        yield finding._replace(subjects=tuple(overrides))
    if expected.scales and expected.type == "yarn":
        original = number_at(parameters, "original_max_position_embeddings")
        trained = pair.facts.summary.context_length
        yield from _number(pair, "scaling.original_context_length", original, default=trained, wanted="u32")


def _stored_scaling(pair: Pair) -> _Scaling:
    """Return the scaling that the build reads. Mirrors `llama_model::load_hparams`."""
    factors = (pair.keys.get(_key(pair, name), "f32") for name in ("scaling.factor", "scale_linear"))
    return _Scaling(
        type=pair.keys.get(_key(pair, "scaling.type"), "str") or "linear",
        factor=next(filter(None, factors), 1),
    )


def _is_longer_with_yarn(pair: Pair, stored: _Scaling, expected: _Scaling) -> bool:
    """Tell whether the file adds YaRN, or has a larger factor together with a longer context."""
    if not stored.scales or stored.type != "yarn":
        return False
    if not expected.scales:
        return True
    source_context = number_at(pair.source.text_config, "max_position_embeddings") or math.inf
    is_longer = (pair.facts.summary.context_length or 0) > source_context
    return is_longer and expected.type == "yarn" and stored.factor > expected.factor


def _overrides(pair: Pair, stored: _Scaling, expected: _Scaling) -> dict[str, tuple[str, ...]]:
    """Return each key that is wrong, with the flags that correct it."""
    factor_key = _key(pair, "scaling.factor")
    type_key = _key(pair, "scaling.type")
    overrides = {}
    if expected.scales:
        if not _same(stored.factor, expected.factor):
            overrides[factor_key] = pair.keys.override_flags(factor_key, "f32", expected.factor)
        if stored.type != expected.type:
            overrides[type_key] = pair.keys.override_flags(type_key, "str", expected.type)
    elif stored.scales:
        overrides[factor_key] = pair.keys.override_flags(factor_key, "f32", 1.0)
    return overrides


def _number(
    pair: Pair, name: str, expected: float | None, *, default: float | None = None, wanted: str = "f32"
) -> Findings:
    """Compare one number. `default` is what the build takes if the key is absent."""
    key = _key(pair, name)
    stored = pair.keys.get(key, wanted)
    used = default if stored is None else stored
    if expected is None or used is None or _same(used, expected):
        return
    yield mismatch(
        key,
        in_file=f"is {used:.10g}" if stored is not None else f"is absent, so the build takes {used:.10g}",
        in_source=f"has {expected:.10g}",
        consequence="Positions are encoded otherwise than in training.",
        flags=pair.keys.override_flags(key, wanted, int(expected) if wanted == "u32" else expected),
    )


def _same(stored: float, expected: float) -> bool:
    """Compare as 32-bit floats, which is all that a key holds."""
    (rounded,) = struct.unpack("f", struct.pack("f", expected))
    return stored in (expected, rounded)


class _Difference(NamedTuple):
    """The first sample on which two templates differ. `own` is None if the file's template fails on it."""

    sample: str
    own: str | None
    expected: str


def _prompts(pair: Pair) -> Findings:
    """Check that there is a template, and that it renders the sample conversations as the source's does."""
    comparison = pair.comparison
    if not comparison.renderings:
        return
    if not comparison.own_rendering:
        if not pair.facts.summary.chat_template and not _is_replaced(pair):
            consequence = "The build falls back on a format of its own."
            yield _with_cure(
                pair,
                mismatch(_TEMPLATE_KEY, in_file="is absent", in_source="has one", consequence=consequence),
            )
        else:
            yield Unchecked("The chat template, against the source: a built-in one is not rendered.")
        return
    own = comparison.own_rendering()
    if own.source in pair.source.templates:
        return
    expected = [render() for render in comparison.renderings]
    problem = own.problem or expected[0].problem
    if problem or not expected[0].samples:
        yield Unchecked(f"The chat template, against the source: {problem or 'that cannot be rendered'}.")
        return
    differences = [_first_difference(pair, own, rendering) for rendering in expected if rendering.samples]
    if differences[0] and all(differences):
        yield _with_cure(pair, _other_prompt(differences[0]))


def _first_difference(pair: Pair, own: Rendering, expected: Rendering) -> _Difference | None:
    # Where the build adds a BOS token, it makes no difference whether the template writes one.
    bos = pair.source.template_tokens["bos"] if adds_bos(pair) else ""
    for sample, prompt in expected.samples:
        own_prompt = dict(own.samples).get(sample)
        if own_prompt is None:
            return _Difference(sample=sample, own=None, expected=prompt)
        if own_prompt.removeprefix(bos) != prompt.removeprefix(bos):
            return _Difference(sample=sample, own=own_prompt, expected=prompt)
    return None


def _other_prompt(difference: _Difference) -> Finding:
    shared = commonprefix([difference.own or "", difference.expected])  # noqa: RUF071 (they are no paths)
    start = max(0, len(shared) - _SHOWN_BEFORE)
    in_file = f"fails on {difference.sample}"
    if difference.own is not None:
        in_file = f"renders {difference.sample} with {_excerpt(difference.own, start)}"
    return mismatch(
        _TEMPLATE_KEY,
        in_file=in_file,
        in_source=f"gives {_excerpt(difference.expected, start)}",
        consequence="A publisher may have changed it on purpose.",
    )


def _excerpt(prompt: str, start: int) -> str:
    return quote(prompt[start : start + _SHOWN].replace("\n", "\\n"))


def _is_replaced(pair: Pair) -> bool:
    return bool(pair.context.launch.template or pair.context.launch.template_file)


def _with_cure(pair: Pair, finding: Finding) -> Finding:
    """Add the flag and the command that put the source's template in place."""
    path = pair.comparison.template_file
    if not path:
        return finding._replace(fix=f"Pass the source's template with {_TEMPLATE_FLAG}.")
    if _is_replaced(pair):
        return finding._replace(fix=f"The source's template is in {path}.", blame="launch")
    finding = finding._replace(repairs=copy_command(pair.facts, _TEMPLATE_FLAG, path))
    if pair.context.launch.program == "library" or not pair.build.has("behaviour", "template-engine"):
        return finding._replace(fix=f"The source's template is in {path}.")
    jinja = () if uses_jinja(pair.context, pair.build) else ("--jinja",)
    return finding._replace(fix=None, flags=(*jinja, _TEMPLATE_FLAG, path))
