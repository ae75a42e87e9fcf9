"""Checks of a draft model: that it loads, that its vocabulary and widths suit, and that a build uses it."""

from collections.abc import Sequence

from ...header.facts import Facts
from ...header.records import Strings
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import decode, format_list, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, render
from ..file.names import tokenizer_of
from ..keys import Keys
from ..layout import cache_layout
from ..rule import Rule
from ..serving.speculation import (
    MTP,
    SERVER,
    SIMPLE,
    draft_context,
    drafts_with_own_block,
    is_assistant,
    types_in_effect,
)
from ..tokens.stops import special_tokens
from . import about, file_name, not_analysed

_LAYER_READERS = "drafting/layer-readers"
_PROGRAMS_BUILT_ON_THE_SERVER = ("server", "cli", "unknown")
OWN_DRAFT = "Use a draft that was made for this model."
NOT_BOTH = "Leave out the drafting or the projector."
_CONSEQUENCES = {
    "refused": "This build refuses it.",
    "translated": "This build translates the tokens between them, which costs most of the gain.",
    "dropped": "This build logs an error, and then runs without drafting.",
}

_MAX_SIZE_DIFFERENCE = 128  # SPEC_VOCAB_MAX_SIZE_DIFFERENCE
_FIRST_COMPARED_TOKEN = 5  # SPEC_VOCAB_CHECK_START_TOKEN_ID


def draft_model(context: RuleContext, build: Capabilities, rules: Sequence[Rule]) -> Findings:
    """Check that the draft loads, by the rules for any model. Mirrors `llama_model_load_from_file`."""
    if not context.draft or not context.has_model_keys or build.has(SERVER, "ignores-draft"):
        return
    as_model = draft_context(context, context.draft, build)
    for rule in rules:
        if rule.may_block:
            yield from about("draft", file_name(context.draft), rule.apply(as_model, build))


def drafting(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the server can draft as asked. Mirrors its `load_model`, and `common_speculative_init`."""
    if not (context.draft or context.launch.spec_type) or not context.has_model_keys:
        return
    if context.launch.program not in _PROGRAMS_BUILT_ON_THE_SERVER:
        return
    yield from _with_projector(context, build)
    if not context.draft:
        yield from _without_draft(context, build)
    elif build.has(SERVER, "ignores-draft"):
        yield _unused("This build's server ignores the draft.", fix="Update the runtime.")
    elif not build.has(SERVER, "other-vocabulary"):
        yield not_analysed("a draft")
    else:
        draft = draft_context(context, context.draft, build)
        yield from _for_recurrent_model(context, build)
        yield from _each_type(context, draft, build)


def _unused(message: str, *, fix: str | None = None, flags: tuple[str, ...] = ()) -> Finding:
    return Finding(code="draft-unused", effect="warns", message=message, fix=fix, flags=flags, blame="launch")


def _with_projector(context: RuleContext, build: Capabilities) -> Findings:
    if not context.projector or context.projector_role == "listed":
        return
    refusal = build.get(SERVER, "refuses-projector")
    if not refusal or not (context.draft or set(context.launch.spec_types) - {"none"}):
        return
    if not context.draft and build.has(SERVER, "projector-turns-types-off"):
        yield _unused("This build turns drafting off when it loads a projector.", fix="Update the runtime.")
        return
    if build.get(SERVER, "recurrent-model") == "turned-off" and _is_recurrent(context, build):
        return
    finding = Finding(
        code="draft-unsupported",
        effect="fails",
        message=f"This build cannot draft together with the projector {file_name(context.projector)}.",
        prints=refusal,
        fix=NOT_BOTH,
    )
    if context.projector_role == "fetched":
        finding = finding._replace(flags=("--no-mmproj",))
    yield finding


def _without_draft(context: RuleContext, build: Capabilities) -> Findings:
    needing = [name for name in context.launch.spec_types if name.startswith("draft-") and name != MTP]
    if needing and MTP not in context.launch.spec_types:
        yield _unused(
            f"--spec-type {format_list(needing)} needs a draft model, so the server runs without it.",
            fix="Give the draft with --model-draft.",
        )


def _is_recurrent(context: RuleContext, build: Capabilities) -> bool:
    layout = cache_layout(context, build, flash=True)
    return layout is not None and any(layer.state for layer in layout.kinds)


def _for_recurrent_model(context: RuleContext, build: Capabilities) -> Findings:
    outcome = build.get(SERVER, "recurrent-model")
    if outcome == "drafts" or not _is_recurrent(context, build):
        return
    cause = "This build cannot undo a wrongly drafted token in a recurrent model"
    if outcome == "turned-off":
        yield _unused(f"{cause}, so it runs without drafting.", fix="Update the runtime.")
    else:
        yield Finding(
            code="draft-unsupported",
            effect="warns",
            message=f"{cause}, so a request fails once the model rejects a drafted token.",
            prints="Invalid input batch.",
            fix="Update the runtime.",
        )


def _each_type(context: RuleContext, draft: RuleContext, build: Capabilities) -> Findings:
    name = file_name(draft.facts)
    own_type = _suitable_type(draft.facts, build)
    types = [kind for kind in types_in_effect(context, build) if kind.startswith("draft-")]
    if not types:
        message = f"This build loads the draft {name}, but uses it only if --spec-type says how."
        yield _unused(message, flags=("--spec-type", own_type))
    for spec_type in dict.fromkeys(types):
        if spec_type == SIMPLE and own_type != SIMPLE:
            yield _special_as_simple(context, draft.facts, own_type)
        elif spec_type == SIMPLE:
            yield from about("draft", name, _simple(context, draft, build))
        elif spec_type == MTP:
            yield from _mtp(context, draft, build)
        elif build.has(_LAYER_READERS, spec_type):
            yield from about("draft", name, _layer_reader(spec_type, context, draft, build))


def _suitable_type(draft: Facts, build: Capabilities) -> str:
    """The --spec-type that a draft was made for."""
    own_type = f"draft-{draft.summary.architecture}"
    if build.has(_LAYER_READERS, own_type):
        return own_type
    if is_assistant(draft) or _is_only_a_block(draft):
        return MTP
    return SIMPLE


def _is_only_a_block(draft: Facts) -> bool:
    """Whether a file holds a model's MTP block without the model's other layers."""
    has_first_layer = any(name.startswith("blk.0.") for name in draft.tensors)
    return bool(draft.summary.mtp_layers) and draft.whole and not has_first_layer


def _mismatch(message: str, *, prints: str | None = None, is_fatal: bool = True) -> Finding:
    return Finding(
        code="draft-mismatch",
        effect="fails" if is_fatal else "warns",
        message=message,
        prints=prints,
        fix=OWN_DRAFT,
        blame="file",
    )


def _simple(context: RuleContext, draft: RuleContext, build: Capabilities) -> Findings:
    difference = vocabulary_difference(context, draft, build)
    if difference:
        check = build.get(SERVER, "other-vocabulary")
        yield _mismatch(
            f"Its vocabulary does not match the model's: {difference}. {_CONSEQUENCES[check['outcome']]}",
            prints=render(build, check["prints"], file_name(draft.facts), file_name(context.facts)),
            is_fatal=check["outcome"] == "refused",
        )


def _special_as_simple(context: RuleContext, draft: Facts, own_type: str) -> Finding:
    """The finding for a draft that is run as an ordinary model, although it is none."""
    name = file_name(draft)
    finding = Finding(
        code="draft-mismatch",
        effect="fails",
        message=f"The draft {name} is made for --spec-type {own_type}, but is run as {SIMPLE}.",
        subjects=(name,),
        flags=("--spec-type", own_type),
        blame="launch",
    )
    if SIMPLE in context.launch.spec_types:
        finding = finding._replace(replaces=("--spec-type", SIMPLE))
    if _is_only_a_block(draft):
        return finding  # the runtime crashes on the layers that are not there
    if is_assistant(draft):
        return finding.doubted()
    return finding._replace(effect="warns")


def _mtp(context: RuleContext, draft: RuleContext, build: Capabilities) -> Findings:
    """Check a draft that holds an MTP block. Mirrors `llama_init_from_model`."""
    name = file_name(draft.facts)
    if not draft.facts.summary.mtp_layers:
        yield Finding(
            code="mtp-not-in-model",
            effect="fails",
            message=f"MTP drafting is requested, but the draft {name} has no MTP block.",
            subjects=(name,),
            prints=build.get(SERVER, "no-mtp-block"),
            flags=("--spec-type", SIMPLE),
            replaces=("--spec-type", MTP),
            blame="launch",
        )
        return
    width = _output_width(draft.facts)
    model_width = _output_width(context.facts)
    if draft.facts.summary.architecture == context.facts.summary.architecture:
        # Its loader may derive the output's width, whatever the two files state.
        width = draft.facts.summary.embedding_length
        model_width = context.facts.summary.embedding_length
    if width and model_width and width != model_width:
        check = build.get(SERVER, "mtp-width")
        message = f"Its MTP block has the width {width}, but the model's is {model_width}."
        finding = _mismatch(message, prints=check and render(build, check), is_fatal=bool(check))
        yield from about("draft", name, [finding])
    elif not drafts_with_own_block(draft, build) and not is_assistant(draft.facts):
        architecture = quote(draft.facts.summary.architecture or "")
        yield from about("draft", name, [not_analysed(f"an MTP block of the architecture {architecture}")])


def _output_width(facts: Facts) -> int | None:
    """The width of the hidden state that a model hands on. Mirrors `llama_hparams::n_embd_out`."""
    summary = facts.summary
    return facts.header.integer(f"{summary.architecture}.embedding_length_out") or summary.embedding_length


def _layer_reader(spec_type: str, context: RuleContext, draft: RuleContext, build: Capabilities) -> Findings:
    """Check a draft that reads hidden layers of the model, as those of EAGLE-3 and DFlash do."""
    header = draft.facts.header
    architecture = draft.facts.summary.architecture
    layers = header.metadata.get(f"{architecture}.target_layers")
    check = build.get(_LAYER_READERS, spec_type)
    # The types that one implementation serves have the same check.
    is_of_the_family = build.get(_LAYER_READERS, f"draft-{architecture}") == check
    if not is_of_the_family or not layers or layers.item_type not in ("u32", "i32"):
        yield _mismatch(
            f"It is not a draft for --spec-type {spec_type}. {_CONSEQUENCES[check['outcome']]}",
            prints=render(build, check["prints"], spec_type),
            is_fatal=check["outcome"] == "refused",
        )
        return
    model = context.facts.summary
    highest_layer = max(layers.data, default=0)
    if model.block_count and highest_layer > model.block_count:
        yield _mismatch(f"It reads layer {highest_layer} of a model that has {model.block_count}.")
    width = header.integer(f"{architecture}.target_hidden_size")
    if width and model.embedding_length and width != model.embedding_length:
        yield _mismatch(f"It is for a model of the width {width}, not {model.embedding_length}.")


def vocabulary_difference(model: RuleContext, draft: RuleContext, build: Capabilities) -> str | None:
    """Describe the first difference that makes the build call the two vocabularies incompatible."""
    model_tokenizer = tokenizer_of(model, build)
    draft_tokenizer = tokenizer_of(draft, build)
    model_tokens = model.facts.tokens
    draft_tokens = draft.facts.tokens
    if not model_tokenizer or not draft_tokenizer or not model_tokens or not draft_tokens:
        return None
    if model_tokenizer.type != draft_tokenizer.type and build.has(SERVER, "compares-tokenizers"):
        return f"its tokenizer is {draft_tokenizer.type}, not {model_tokenizer.type}"
    if abs(len(model_tokens) - len(draft_tokens)) > _MAX_SIZE_DIFFERENCE:
        return f"it has {len(draft_tokens):,} tokens, not {len(model_tokens):,}"
    return _token_difference(model.facts, draft_tokens) or _special_token_difference(model, draft, build)


@memoize
def _token_difference(model: Facts, draft_tokens: Strings) -> str | None:
    for token, (expected, actual) in enumerate(zip(model.tokens, draft_tokens, strict=False)):
        if expected != actual and token >= _FIRST_COMPARED_TOKEN:
            return f"token {token} is {quote(decode(actual))}, not {quote(decode(expected))}"
    return None


def _special_token_difference(model: RuleContext, draft: RuleContext, build: Capabilities) -> str | None:
    model_special = special_tokens(model, build)
    draft_special = special_tokens(draft, build)
    if not model_special or not draft_special:
        return None
    is_added = {
        "bos": (model_special.adds_bos, draft_special.adds_bos),
        "eos": (_adds_eos(model, build), _adds_eos(draft, build)),
    }
    for role, (by_model, by_draft) in is_added.items():
        if by_model != by_draft:
            return f"only one of the two adds the {role.upper()} token to a prompt"
        expected = model_special.only(role)
        actual = draft_special.only(role)
        if expected != actual and (by_model or build.has(SERVER, "compares-unused-tokens")):
            return f"its {role.upper()} token is {actual}, not {expected}"
    return None


def _adds_eos(context: RuleContext, build: Capabilities) -> bool:
    return bool(Keys(context, build).get("tokenizer.ggml.add_eos_token", "bool"))
