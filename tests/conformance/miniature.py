"""Candidate recipes for a tiny model of any architecture, grown until the table has nothing left to ask.

Which candidate is healthy is for the real build to say.
"""

import copy
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.layout import outcome_of
from ggufcheck.rules.layout.outcome import KeyFault
from ggufcheck.table.capabilities import Capabilities
from support.facts import facts_of

LAYERS = 4
WIDTH = 128
_START = {
    ".context_length": 256,
    ".embedding_length": WIDTH,
    ".block_count": LAYERS,
    ".feed_forward_length": 192,
    ".attention.head_count": 2,
}
# By the end of a key's name; the first that fits counts.
_VALUES = {
    "expert_count": 4,
    "expert_used_count": 2,
    "expert_shared_count": 1,
    "expert_gating_func": 2,
    "feed_forward_length": 96,
    "leading_dense_block_count": 1,
    "dimension_sections": [12, 10, 10, 0],
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 2 * WIDTH,
    "ssm.state_size": 64,
    "ssm.time_step_rank": 4,
    "ssm.group_count": 2,
    "sliding_window": 64,
    "indexer.head_count": 2,
    "top_k": 8,
    "l_cache": 3,
    "token_shift_count": 2,
    "interleave_moe_layer_step": 2,
    "n_deepstack_layers": 0,
    "epsilon": 1e-5,
    "_length": 64,
    "_length_swa": 64,
    "_length_mla": 64,
    "_rank": 32,
    "_size": 64,
    "_dim": 64,
    "": 1,
}
_EXPERTS = {".expert_count": 4, ".expert_used_count": 2, ".expert_feed_forward_length": 96}
_VARIANTS = [
    {".attention.head_count_kv": 1},
    {".attention.head_count_kv": 1, **_EXPERTS},
    {},
    _EXPERTS,
    {
        **_EXPERTS,
        ".expert_shared_feed_forward_length": 96,
        ".expert_shared_count": 1,
        ".expert_gating_func": 2,
    },
    {".attention.head_count_kv": [0, 1, 0, 1]},
    {".attention.head_count_kv": [0, 1, 0, 1], **_EXPERTS},
    {".attention.head_count_kv": [0, 1, 0, 1], ".feed_forward_length": [0, 0, 192, 0]},
    {
        ".attention.head_count_kv": [0, 1, 0, 1],
        ".feed_forward_length": [0, 0, 192, 0],
        **_EXPERTS,
        ".expert_shared_feed_forward_length": 96,
    },
    {".attention.head_count": 0, ".feed_forward_length": 0},
    {".token_shift_count": 2, ".attention.head_count": 0},
    {".token_shift_count": 1},
    {
        ".rope.dimension_count": 32,
        ".attention.key_length": 64,
        ".attention.value_length": 32,
        ".attention.head_count_kv": 2,
    },
    {
        **_EXPERTS,
        ".rope.dimension_count": 32,
        ".attention.key_length": 64,
        ".attention.value_length": 64,
        ".attention.head_count_kv": 1,
        ".attention.key_length_mla": 64,
        ".attention.value_length_mla": 32,
        ".expert_gating_func": 2,
    },
    {".attention.causal": False, "tokenizer.ggml.token_type_count": 2},
    {".attention.causal": False, "tokenizer.ggml.token_type_count": 2, **_EXPERTS, ".moe_every_n_layers": 2},
]
_ALTERNATIVE_TENSORS = re.compile(r"scale$|gate_up_exps|rope_f|nextn|^cls|^dense_|\{\}.*\{\}")


def candidates(architecture: str, build: Capabilities, path: Path) -> Iterator[dict]:
    clauses = build.all(f"layout/{architecture}")
    patterns = {name.split()[1] for name in clauses if name.startswith("tensor ")}
    optional = sorted(pattern for pattern in patterns if not _ALTERNATIVE_TENSORS.search(pattern))
    unfused = [p for p in optional if "attn_qkv" not in p or "blk.{}.attn_q.weight" not in patterns]
    seen = []
    for keys, wanted in itertools.product(_VARIANTS, ([], unfused, optional)):
        recipe = _grown(architecture, {**_START, **keys}, wanted, build, path)
        if recipe and recipe not in seen:
            seen.append(recipe)
            yield copy.deepcopy(recipe)


def _grown(architecture: str, keys: dict, wanted: list[str], build: Capabilities, path: Path) -> dict | None:
    metadata = {
        "general.architecture": architecture,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
    }
    metadata |= {"tokenizer.ggml.bos_token_id": 298, "tokenizer.ggml.eos_token_id": 299}
    metadata |= {architecture + key if key.startswith(".") else key: value for key, value in keys.items()}
    special = [{"id": 298, "text": "<|startoftext|>"}, {"id": 299, "text": "<|endoftext|>"}]
    names = [
        "token_embd.weight",
        *(pattern.replace("{}", str(layer)) for pattern in wanted for layer in range(LAYERS)),
    ]
    tensors = {name: [1] for name in names}
    recipe = {
        "metadata": metadata,
        "vocab": {"kind": "bpe", "size": 300, "tokens": special},
        "tensors": tensors,
    }
    for _ in range(8):
        outcome = outcome_of(RuleContext(facts_of(recipe, path)), build)[1]
        if outcome.loads:
            return recipe if all(0 not in shape for shape in tensors.values()) else None
        if missing := [
            f for f in outcome.faults if isinstance(f, KeyFault) and f.problem.startswith("missing")
        ]:
            metadata |= {fault.key: _value(fault) for fault in missing}
        elif outcome.faults or any(min(tensor.expected) < 0 for tensor in outcome.misshapen):
            return None
        else:
            tensors |= {tensor.name: [1] for tensor in outcome.absent}
            tensors |= {tensor.name: list(tensor.expected) for tensor in outcome.misshapen}
            for name in {*outcome.unused, *(name for name in names if 0 in tensors.get(name, ()))}:
                del tensors[name]
            if not tensors:
                return None
    return None


def _value(fault: KeyFault) -> dict:
    value = next(value for end, value in _VALUES.items() if fault.key.endswith(end))
    if fault.problem == "missing-array" and not isinstance(value, list):
        value = [value] * LAYERS
    kind = "i32" if isinstance(value, list) and fault.wanted != "f32" else fault.wanted or "u32"
    return {"type": kind, "value": "none" if kind == "str" else value}
