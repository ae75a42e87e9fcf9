"""Small models whose outcome is known, which test freshly mined facts. They exist only in memory."""

import struct
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from ...header.extract import extract
from ...header.facts import Facts, TensorType
from ...header.records import Header, Shard, Strings, Tensor, Value
from ...rules.base import RuleContext
from ...rules.engine.evaluator import Evaluator
from ...table.capabilities import Runtime, Timeline
from ...table.target import Target
from .reviewer import WrongVerdict

Shapes = dict[str, tuple[int, ...]]

ARCHITECTURE = "llama"
_WIDTH = 64
_FEED_FORWARD = 128
_F32_ID = 0
_F32 = TensorType(name="F32", block=1, block_bytes=4)
_TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]


class KnownModel(NamedTuple):
    """A model, and whether llama.cpp loads it."""

    description: str
    loads: bool
    metadata: dict[str, Value]
    shapes: Shapes


def wrong_verdicts(timeline: Timeline) -> list[WrongVerdict]:
    """Check the known models on a timeline of one build. The verdict "unknown" is never wrong."""
    if ARCHITECTURE not in timeline.history("architecture"):
        return []
    runtime = Runtime(name="", version="", build=None, commit=None)
    target = Target(runtime=runtime, timeline=timeline, builds=(1, 1), evidence="source")
    wrong = []
    for model in known_models():
        verdict = Evaluator(RuleContext(facts=_facts(model)), timeline, reported={}).result(target).verdict
        if model.loads and verdict == "fails":
            wrong.append(WrongVerdict(model.description, "fails"))
        elif not model.loads and verdict in ("ok", "warns"):
            wrong.append(WrongVerdict(model.description, "ok"))
    return wrong


def known_models() -> Iterator[KnownModel]:
    """Yield a plain model, two healthy variants of it, and one with each of the usual faults."""
    plain = KnownModel(description="a plain model", loads=True, metadata=_metadata(), shapes=_shapes())
    tied = {name: shape for name, shape in plain.shapes.items() if name != "output.weight"}
    bpe = plain.metadata | {
        "tokenizer.ggml.model": Value("str", "gpt2"),
        "tokenizer.ggml.pre": Value("str", "llama-bpe"),
        "tokenizer.ggml.merges": _strings([b"a b"]),
    }
    yield plain
    yield plain._replace(description="a model with tied embeddings", shapes=tied)
    yield plain._replace(description="a model with a BPE vocabulary", metadata=bpe)

    broken = plain._replace(loads=False)
    incomplete = {name: shape for name, shape in plain.shapes.items() if name != "blk.0.attn_norm.weight"}
    misshapen = plain.shapes | {"blk.0.ffn_up.weight": (_WIDTH, _WIDTH)}
    extended = plain.shapes | {"stray.weight": (_WIDTH,)}
    keyless = {key: value for key, value in plain.metadata.items() if not key.endswith(".context_length")}
    misnamed = bpe | {"tokenizer.ggml.pre": Value("str", "no such name")}
    yield broken._replace(description="a model that lacks a tensor", shapes=incomplete)
    yield broken._replace(description="a model with a misshapen tensor", shapes=misshapen)
    yield broken._replace(description="a model with a stray tensor", shapes=extended)
    yield broken._replace(description="a model that lacks a key", metadata=keyless)
    yield broken._replace(description="a model with an unknown pre-tokenizer", metadata=misnamed)


def _metadata() -> dict[str, Value]:
    return {
        "general.architecture": Value("str", ARCHITECTURE),
        f"{ARCHITECTURE}.block_count": Value("u32", 1),
        f"{ARCHITECTURE}.context_length": Value("u32", 512),
        f"{ARCHITECTURE}.embedding_length": Value("u32", _WIDTH),
        f"{ARCHITECTURE}.feed_forward_length": Value("u32", _FEED_FORWARD),
        f"{ARCHITECTURE}.attention.head_count": Value("u32", 1),
        f"{ARCHITECTURE}.attention.layer_norm_rms_epsilon": Value("f32", 1e-5),
        "tokenizer.ggml.model": Value("str", "llama"),
        "tokenizer.ggml.tokens": _strings(_TOKENS),
    }


def _shapes() -> Shapes:
    return {
        "token_embd.weight": (_WIDTH, len(_TOKENS)),
        "output_norm.weight": (_WIDTH,),
        "output.weight": (_WIDTH, len(_TOKENS)),
        **{f"blk.0.{name}_norm.weight": (_WIDTH,) for name in ("attn", "ffn")},
        **{f"blk.0.attn_{name}.weight": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "output")},
        **{f"blk.0.ffn_{name}.weight": (_WIDTH, _FEED_FORWARD) for name in ("gate", "up")},
        "blk.0.ffn_down.weight": (_FEED_FORWARD, _WIDTH),
    }


def _strings(items: list[bytes]) -> Value:
    encoded = b"".join(struct.pack("<Q", len(item)) + item for item in items)
    return Value("arr", Strings(encoded, len(items)), item_type="str")


def _facts(model: KnownModel) -> Facts:
    tensors = []
    offset = 0
    for name, shape in model.shapes.items():
        tensors.append(Tensor(name=name, shape=shape, type=_F32_ID, offset=offset))
        offset += prod(shape) * _F32.block_bytes
    header = Header(
        version=3,
        big_endian=False,
        metadata=model.metadata,
        repeated_keys=(),
        tensors=tuple(tensors),
        length=0,
    )
    shard = Shard(name="model.gguf", size=None, header=header)
    return extract([shard], types={_F32_ID: _F32}, file_types={}, ref=model.description)
