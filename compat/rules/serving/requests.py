"""Rules for a sound model that the program cannot serve, or whose requests it cannot answer."""

from typing import Any

from ...header.facts import Facts
from ...launch.command import PROGRAMS
from ...memory.settings import resolve_settings
from ...results import Effect, Finding
from ...table.capabilities import Capabilities
from ...util.formatting import quote
from ..base import Findings, RuleContext, render
from ..file.names import architecture_of
from ..graph import CHECKS, TRAITS, failed_check, loaded_model
from .trial import POOLING_TYPES, Trial

AS_DRAFT = "Give the model that it drafts for to -m, and this file to -md."
DIFFUSION_PROGRAM = "Run it with llama-diffusion-cli."
_POSITION_BIAS = "dec.blk.0.attn_rel_b.weight"
_SHARED_WITH_TARGET = ("token_embd.weight", "output.weight")

_SHORTEST_USEFUL_CONTEXT = 32  # tokens; a chat template alone takes about as many
_MODEST_CONTEXT = 512
_CLASSIFIER_OUTPUT = "cls.output.weight"
_PROJECTOR_TYPE_KEYS = ("clip.vision.projector_type", "clip.projector_type")
_IMAGE_ASSERTION = "non-causal attention requires n_ubatch >= n_tokens"


def drafter(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the model does not need another model. Mirrors the constructor of `llama_context`."""
    architecture = architecture_of(context, build)
    if not architecture:
        return
    needs_target = build.get(TRAITS, f"drafter {architecture}")
    if not needs_target:
        return
    finding = Finding(
        code="not-servable",
        effect="fails",
        message=f"A model of the architecture {quote(architecture)} only drafts for another model.",
        subjects=(architecture,),
        prints=render(build, needs_target["message"], architecture),
        fix=AS_DRAFT,
        blame="launch",
    )
    has_own_tensors = all(name in context.facts.tensors for name in _SHARED_WITH_TARGET)
    if has_own_tensors and not needs_target["always"]:
        # It gets a context, but its graph expects the other model's hidden states.
        finding = finding._replace(prints=None).doubted()
    yield finding


def diffusion(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the server is not to complete text with a diffusion model. Mirrors `update_slots`."""
    launch = context.launch
    architecture = architecture_of(context, build)
    if launch.program != "server" or launch.embedding or launch.reranking:
        return
    if not build.has(TRAITS, f"diffusion {architecture}"):
        return
    line = failed_check(build, "needs-cache")
    finding = Finding(
        code="not-servable",
        effect="fails",
        message="This is a diffusion model, with which the server cannot complete text.",
        subjects=(str(architecture),),
        prints=line,
        fix=DIFFUSION_PROGRAM,
        blame="launch",
    )
    if not line:  # the server tries, token by token
        finding = finding.doubted()
    yield finding


def position_bias(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the cache suits a decoder whose attention has a bias for relative positions.

    Mirrors `llama_kv_cache::set_input_pos_bucket` and `llm_graph_context::build_attn_mha`.
    """
    launch = context.launch
    if _POSITION_BIAS not in context.facts.tensors or not loaded_model(context, build):
        return
    settings = resolve_settings(launch, build, trained_context=context.facts.summary.context_length or 1)
    is_unified = launch.kv_unified or (launch.program == "server" and settings.streams < settings.slots)
    if settings.streams > 1 and build.has(CHECKS, "position-bias-needs-one-stream"):
        yield Finding(
            code="invalid-flags",
            effect="fails",
            message="The model's attention has a position bias, which needs one KV cache for all slots.",
            subjects=("--parallel",),
            prints=render(build, "assert: ggml_can_repeat(b, a)"),  # the bias is added before it is filled
            flags=("--kv-unified",),
            blame="launch",
        )
    elif settings.flash and is_unified and build.has(CHECKS, "cache-rows-need-flash"):
        yield Finding(
            code="invalid-flags",
            effect="fails",
            message="The model's attention has a position bias, which this build cannot combine with "
            "flash attention and a unified KV cache.",
            subjects=("--flash-attn",),
            prints=failed_check(build, "cache-rows-need-flash"),
            flags=("--flash-attn", "off"),
            blame="launch",
        )


def unified_program(context: RuleContext, build: Capabilities) -> Findings:
    """Warn of `llama COMMAND` on a build from before app/llama.cpp."""
    if context.launch.is_unified_program and build.has(PROGRAMS, "only-separate"):
        yield Finding(
            code="program-missing",
            effect="warns",
            message="This build has no program called `llama`, so the command must start another.",
            subjects=("llama",),
            fix="Start the separate program with the same flags: `llama-server` for `llama serve`.",
            blame="launch",
            of_loading=False,
        )


def _server_trial(context: RuleContext, build: Capabilities) -> Trial | None:
    if context.launch.program != "server" or context.facts.summary.kind != "model":
        return None
    return Trial(context, build)


def embeddings(context: RuleContext, build: Capabilities) -> Findings:
    """Check what embeddings need. Mirrors `handle_embeddings_impl` and `server_slot::can_split`."""
    trial = _server_trial(context, build)
    if trial is None or not trial.model.loads:
        return
    serves_embeddings = trial.value("embeddings")
    if serves_embeddings:
        yield from _pooling(trial)
        yield from _classifier(trial)
        yield from _input_size(trial)
    elif serves_embeddings is not None:
        yield from _encoder_without_embeddings(trial)


def is_encoder(trial: Trial) -> bool:
    """Whether the model makes embeddings, and no text."""
    if not trial.model.loads or trial.build.has(
        TRAITS, f"diffusion {trial.context.facts.summary.architecture}"
    ):
        return False
    return trial.model.has_cache() is False or trial.model.model("causal_attn") == 0


def encoder_flags(trial: Trial) -> tuple[str, ...]:
    """The flags with which /v1/embeddings answers."""
    if trial.value("pooling_type") != POOLING_TYPES["none"]:
        return ("--embeddings",)
    return ("--embeddings", "--pooling", _suitable_pooling(trial))


def _suitable_pooling(trial: Trial) -> str:
    """In a causal model, only the last token has seen the whole text."""
    return "last" if trial.model.model("causal_attn") and not is_encoder(trial) else "mean"


def _encoder_without_embeddings(trial: Trial) -> Findings:
    error = trial.startup.answer("no-embeddings")
    if not is_encoder(trial) or not error:
        return
    flags = encoder_flags(trial)
    pooling = trial.value("pooling_type")
    is_classifier = trial.model.tensor(_CLASSIFIER_OUTPUT) and pooling == POOLING_TYPES["none"]
    if pooling == POOLING_TYPES["rank"] or is_classifier:
        flags = ("--reranking",)
    yield _advice(
        "This model makes embeddings and no text, but the server is not told to serve them.",
        subject="--embeddings",
        flags=flags,
        prints=error,
    )


def _pooling(trial: Trial) -> Findings:
    error = trial.startup.answer("no-pooling")
    if not error or trial.context.launch.reranking or trial.value("pooling_type") != POOLING_TYPES["none"]:
        return
    yield _advice(
        "No pooling is set to make one vector of a text, so /v1/embeddings refuses every request. "
        "Only /embeddings answers, with a vector for each token.",
        subject="--pooling",
        flags=("--pooling", _suitable_pooling(trial)),
        prints=error,
    )


def _classifier(trial: Trial) -> Findings:
    """Without a head, `build_pooling` gives a part of the embedding as the score. Some builds refuse that."""
    if trial.value("pooling_type") != POOLING_TYPES["rank"] or not trial.context.facts.whole:
        return
    is_tested_at_startup = any(_CLASSIFIER_OUTPUT in test.when for test in trial.startup.refusals)
    if is_tested_at_startup or any(map(trial.model.tensor, (_CLASSIFIER_OUTPUT, "cls.weight"))):
        return
    yield Finding(
        code="missing-tensor",
        effect="warns",
        message="The model has no classifier head, so the scores with which it ranks mean nothing.",
        subjects=(_CLASSIFIER_OUTPUT,),
        fix="Get a reranker that was converted with its head, by llama.cpp's own converter.",
        blame="file",
        of_loading=False,
    )


def _input_size(trial: Trial) -> Findings:
    """An input must fit in one micro-batch, unless a cache lets the model read it in parts."""
    error = trial.startup.answer("input-too-large")
    ubatch = trial.value("n_ubatch")
    sizes = (trial.value("n_ctx"), trial.model.model("n_ctx_train"))
    if not error or not ubatch or not all(sizes):
        return
    longest_input = min(sizes)
    reads_in_parts = trial.model.has_cache() and trial.value("pooling_type") == POOLING_TYPES["last"]
    if ubatch >= longest_input or reads_in_parts:
        return
    # The default is enough for the short passages that are usually embedded.
    effect: Effect = "note"
    if ubatch < (trial.build.get("default", "n_ubatch") or 0):
        effect = "warns"
    yield _advice(
        f"An input must fit in one micro-batch, so those of more than {ubatch} tokens are refused.",
        subject="--ubatch-size",
        flags=("--batch-size", str(longest_input), "--ubatch-size", str(longest_input)),
        prints=render(trial.build, error.replace("%d tokens", "... tokens"), ubatch),
        effect=effect,
    )


def slot_size(context: RuleContext, build: Capabilities) -> Findings:
    """Check that a slot can hold a request. Builds that pad each slot's share give it at least 256 tokens."""
    launch = context.launch
    trial = _server_trial(context, build)
    if trial is None:
        return
    if launch.slot_context and 0 < launch.slot_context < _SHORTEST_USEFUL_CONTEXT:
        yield _tiny_slots(launch.slot_context, flags=("--kv-unified-per-slot", str(_MODEST_CONTEXT)))
    if not launch.context or launch.context < 0 or build.has("behaviour", "context-per-slot"):
        return
    sizes = resolve_settings(launch, build, trained_context=0)
    tokens = launch.context
    if trial.model.has_cache() and trial.model.attends(0) is not False:  # a KV cache rounds it up
        tokens = sizes.context
    if tokens // sizes.slots < _SHORTEST_USEFUL_CONTEXT:
        yield _tiny_slots(tokens // sizes.slots, flags=("--ctx-size", str(sizes.slots * _MODEST_CONTEXT)))


def _tiny_slots(tokens: int, flags: tuple[str, str]) -> Finding:
    flag, _value = flags
    message = f"Each slot gets {tokens} tokens of the context, which hardly any request fits in."
    return _advice(message, subject=flag, flags=flags)


def images(context: RuleContext, build: Capabilities) -> Findings:
    """Check that an image fits in a micro-batch where it must. Mirrors `mtmd_helper_decode_image_chunk`."""
    projector = context.projector
    if projector is None or context.projector_role == "listed":
        return
    trial = _server_trial(context, build)
    if trial is None:
        return
    projector_type = next(filter(None, map(projector.header.text, _PROJECTOR_TYPE_KEYS)), "")
    image = build.get("startup/images", projector_type)
    if image is None or trial.model.model("n_embd") in image["except_widths"]:
        return
    tokens = _image_tokens(projector, image, context.launch.image_max_tokens)
    batch = trial.value("n_batch")
    ubatch = trial.value("n_ubatch")
    if batch and ubatch and min(tokens, batch) > ubatch:
        flags: tuple[str, ...] = ("--ubatch-size", str(tokens))
        if batch < tokens:
            flags += ("--batch-size", str(tokens))
        yield _advice(
            f"An image has up to {tokens} tokens, which must fit in one micro-batch. "
            f"The server dies on one of more than {ubatch}.",
            subject="--ubatch-size",
            flags=flags,
            prints=_IMAGE_ASSERTION,
        )


def _image_tokens(projector: Facts, image: dict[str, Any], limit: int | None) -> int:
    """Count the tokens of the largest image. Some projectors scale every image to one size."""
    if image["max_tokens"]:
        if limit and limit > 0:
            return limit
        return int(image["max_tokens"])
    header = projector.header
    image_size = header.integer("clip.vision.image_size") or 0
    patch_size = header.integer("clip.vision.patch_size") or 1
    merged_patches = header.integer("clip.vision.projector.scale_factor") or image["merged_patches"]
    return int((image_size // patch_size // merged_patches) ** 2)


def _advice(
    message: str, *, subject: str, flags: tuple[str, ...], prints: str | None = None, effect: Effect = "warns"
) -> Finding:
    return Finding(
        code="invalid-flags",
        effect=effect,
        message=message,
        subjects=(subject,),
        prints=prints,
        blame="launch",
        flags=flags,
    )
