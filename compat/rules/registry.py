"""Every rule, in the order in which the loader meets what it checks. rule.py describes the fields.

A rule about something that most launches lack is `deferred`, so that they do not import it.
"""

from functools import partial

from ..table.capabilities import Capabilities
from . import doubt, fit, layout
from .backends import kernels
from .base import RuleContext
from .file import container, names, quant_label, tensor_table
from .graph import hyperparameters
from .rule import Rule, deferred, is_ollama
from .serving import requests, speculation, startup
from .tokens import special, template, tokenizer


def _has_flags(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.launch.flags or context.launch.bench_words) or context.launch.program == "perplexity"


def _has_presets(context: RuleContext, build: Capabilities) -> bool:
    return context.launch.presets is not None


def _has_variables(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.launch.variables)


def _has_backend_or_gpu(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.launch.backend or (context.machine and context.machine.vram))


def _has_backend(context: RuleContext, build: Capabilities) -> bool:
    return context.launch.backend is not None


def _may_use_gpu(context: RuleContext, build: Capabilities) -> bool:
    return _has_backend_or_gpu(context, build) or bool(context.launch.gpu_layers)


def _has_adapters(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.adapters or context.control_vectors or context.unreadable_companions)


def _drafts(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.draft or context.launch.spec_type)


def _has_projector(context: RuleContext, build: Capabilities) -> bool:
    return context.projector is not None


def _has_source(context: RuleContext, build: Capabilities) -> bool:
    return context.comparison is not None


def _on_ollama(context: RuleContext, build: Capabilities) -> bool:
    return is_ollama(build.timeline)


_of_flags = partial(Rule, stage="launch", may_block=False, needs_model=False)

VERSION_RULE = Rule(container.version, stage="file")
"""If this finds anything, the build cannot read the file and no other rule applies."""

_OF_LOADING = [
    Rule(container.structure, stage="file"),
    Rule(tensor_table.tensor_types, stage="file"),
    Rule(container.bounds, stage="file"),
    Rule(container.shards, stage="file"),
    Rule(names.file_kind, stage="file"),
    Rule(deferred("rules.ollama.engine.own_engine", _on_ollama), stage="file"),
    Rule(doubt.misread_source),
    Rule(deferred("rules.ollama.engine.translation", _on_ollama), stage="file"),
    Rule(names.architecture),
    Rule(layout.hyperparameters),
    Rule(hyperparameters.layer_count),
    Rule(tokenizer.required_keys),
    Rule(names.tokenizer),
    Rule(special.pre_tokenizer, may_block=False),
    Rule(tokenizer.lists),
    Rule(special.id_ranges),
    Rule(special.special, may_block=False),
    Rule(tokenizer.needed_tokens),
    Rule(layout.tensors),
    Rule(kernels.projections),
    Rule(kernels.kernel_types),
    Rule(hyperparameters.epsilon),
    Rule(hyperparameters.rope),
    Rule(hyperparameters.attention),
    Rule(hyperparameters.gating),
    Rule(tokenizer.prompt),
]
"""The rules for any model that is loaded, a draft included."""

RULES = [
    _of_flags(requests.unified_program),
    _of_flags(deferred("rules.arguments.presets.presets", _has_presets)),
    _of_flags(deferred("rules.arguments.presets.variables", _has_variables)),
    # With the flag written another way, the file may still load.
    _of_flags(deferred("rules.arguments.command_line.spelling", _has_flags)),
    _of_flags(deferred("rules.backends.rules.named_devices", _has_backend_or_gpu)),
    *_OF_LOADING,
    # These say nothing about which builds load the file.
    Rule(requests.drafter, stage="launch", may_block=False),
    Rule(speculation.mtp_alone, stage="launch", may_block=False),
    Rule(requests.diffusion, stage="launch", may_block=False),
    Rule(requests.position_bias, stage="launch", may_block=False),
    Rule(container.mapping, stage="launch"),
    Rule(speculation.mtp_asked, stage="launch"),
    Rule(speculation.mtp_idle, may_block=False),
    Rule(deferred("rules.companions.adapters.lora_adapters", _has_adapters), stage="launch"),
    Rule(deferred("rules.companions.adapters.control_vectors", _has_adapters), stage="launch"),
    Rule(deferred("rules.companions.drafts.draft_model", _drafts, rules=_OF_LOADING), stage="launch"),
    Rule(deferred("rules.companions.drafts.drafting", _drafts), stage="launch"),
    Rule(deferred("rules.companions.projector.projector", _has_projector), stage="launch"),
    # With other flags, the file may still load.
    Rule(startup.cache_types, stage="launch", may_block=False),
    Rule(startup.other_settings, stage="launch", may_block=False),
    Rule(startup.reranking, stage="launch", may_block=False),
    Rule(startup.expert_cache, stage="launch", may_block=False),
    Rule(requests.embeddings, stage="launch", may_block=False),
    Rule(requests.slot_size, stage="launch", may_block=False),
    Rule(requests.images, stage="launch", may_block=False),
    Rule(deferred("rules.backends.rules.computing", _has_backend), stage="launch"),
    Rule(deferred("rules.backends.rules.any_backend", _may_use_gpu), stage="launch", may_block=False),
    # A full GPU says nothing about which builds load the file.
    Rule(fit.memory, stage="launch", may_block=False, needs_llama_cpp=False),
    Rule(template.engine, stage="launch"),
    Rule(
        deferred("rules.requests.ollama.prompt_format", _on_ollama),
        stage="launch",
        may_block=False,
        needs_llama_cpp=False,
    ),
    Rule(template.conversation, stage="launch", may_block=False),
    Rule(special.markers, stage="launch", may_block=False),
    Rule(deferred("publishing.compare.compare", _has_source), stage="launch", may_block=False),
    Rule(quant_label.label, stage="file", may_block=False),
]
