"""Extracting a model's facts from its headers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..util.formatting import decode, plural
from .facts import Facts, Summary, TensorType, Token, Tokenizer, TypeShare, token_type
from .records import NO_STRINGS, Header, Shard, Strings, Tensor, Value

_ShapeCounts = Counter[tuple[int, ...]]
_MAX_LISTED_ITEMS = 512  # enough for a value per layer; a vocabulary is described, not listed
_SPECIAL_KEY = re.compile(r"tokenizer\.ggml\.(?P<role>\w+)_token_id")
_SHORT_ROLES = {"unknown": "unk", "padding": "pad", "seperator": "sep"}  # sic: the format's spelling
_MTP_TENSOR = re.compile(r"blk\.(?P<layer>\d+)\.nextn\.")
_ONE_EXPERT = re.compile(r"\.ffn_(?:gate|up|down)\.\d+\.")  # as stored before experts were stacked
_PROJECTOR_KEY = re.compile(r"clip\.(?:[\w.]+\.)?projector_type")
# Module names of diffusion transformers and U-Nets, which keep PyTorch's tensor names.
_IMAGE_TENSOR = re.compile(
    r"(?:^|\.)(?:diffusion_model|first_stage_model|(?:double|single|joint|input|output|down|up|transformer)"
    r"_blocks|img_in|x_embedder|t_embedder|time_embed|time_embedding|patch_embedding)\."
)


def extract(
    shards: Sequence[Shard],
    types: Mapping[int, TensorType],
    file_types: Mapping[int, str],
    ref: str,
    repo: str | None = None,
    revision: str | None = None,
) -> Facts:
    """Return a model's facts. Its first shard is the file that the user gave.

    `types` and `file_types` name the ids of ggml_type and llama_ftype.
    """
    header = shards[0].header
    assert header is not None
    headers = [shard.header for shard in shards if shard.header]
    tensors = [tensor for part in headers for tensor in part.tensors]
    architecture = header.text("general.architecture")
    shapes_by_type = _count_shapes(tensors)
    shares = _type_shares(shapes_by_type, types)
    parameters = sum(map(_count_weights, shapes_by_type.values()))

    def hyperparameter(key: str) -> int | None:
        return header.integer(f"{architecture}.{key}")

    summary = Summary(
        ref=ref,
        repo=repo,
        revision=revision,
        files=tuple(shard.name for shard in shards if shard.header or shard.problem),
        kind=_kind(header, tensors),
        name=header.text("general.name"),
        gguf_version=header.version,
        architecture=architecture,
        quant=_quant(header, file_types),
        size_bytes=_total([shard.size for shard in shards if shard.header]),
        header_bytes=sum(part.length for part in headers),
        parameters=parameters,
        bits_per_weight=_bits_per_weight(shares, parameters),
        tensor_count=len(tensors),
        tensor_types=shares,
        block_count=hyperparameter("block_count"),
        context_length=hyperparameter("context_length"),
        embedding_length=hyperparameter("embedding_length"),
        head_count=_per_layer(header, f"{architecture}.attention.head_count"),
        head_count_kv=_per_layer(header, f"{architecture}.attention.head_count_kv"),
        expert_count=hyperparameter("expert_count"),
        expert_used_count=hyperparameter("expert_used_count"),
        mtp_layers=hyperparameter("nextn_predict_layers"),
        mtp_layers_present=_count_mtp_layers(tensors),
        projector_types=_projector_types(header),
        tokenizer=_tokenizer(header),
        chat_template=header.text("tokenizer.chat_template"),
        metadata={key: _json_value(value) for key, value in header.metadata.items()},
        vocabulary_assumed=header.assumed,
        active_parameters=_active_parameters(
            tensors, parameters, hyperparameter("expert_count"), hyperparameter("expert_used_count")
        ),
    )
    return Facts(summary, header, tuple(shards), types)


def _total(parts: list[int | None]) -> int | None:
    """Add up numbers. The total is unknown if one of them is."""
    if None in parts:
        return None
    return sum(filter(None, parts))


def _quant(header: Header, file_types: Mapping[int, str]) -> str | None:
    file_type = header.integer("general.file_type")
    if file_type is None:
        return None
    return file_types.get(file_type, f"type {file_type}")


def _bits_per_weight(shares: Mapping[str, TypeShare], parameters: int) -> float | None:
    weight_bytes = _total([share.bytes for share in shares.values()])
    if not weight_bytes or parameters <= 0:
        return None
    return round(8 * weight_bytes / parameters, 3)


def _active_parameters(
    tensors: list[Tensor], parameters: int, experts: int | None, used: int | None
) -> int | None:
    """Count the weights without those of the experts that a token does not go through."""
    if not experts or experts == 1:
        return parameters
    if not used or used < 0 or experts < 0:
        return None
    idle = unstacked = 0
    for tensor in tensors:
        if "exps." in tensor.name and len(tensor.shape) > 1:  # the last dimension counts the experts
            *of_one_expert, stacked = tensor.shape
            idle += math.prod(of_one_expert) * max(stacked - used, 0)
        elif _ONE_EXPERT.search(tensor.name):
            unstacked += tensor.elements
    return parameters - idle - unstacked * max(experts - used, 0) // experts


def _count_mtp_layers(tensors: list[Tensor]) -> int:
    matches = (_MTP_TENSOR.match(tensor.name) for tensor in tensors if ".nextn." in tensor.name)
    return len({match["layer"] for match in matches if match})


def _count_shapes(tensors: list[Tensor]) -> dict[int, _ShapeCounts]:
    """Count the shapes of each type id. A thousand tensors have only a few dozen."""
    counts: dict[int, _ShapeCounts] = defaultdict(Counter)
    for (type_id, shape), count in Counter(map(attrgetter("type", "shape"), tensors)).items():
        counts[type_id][shape] = count
    return counts


def _count_weights(shapes: _ShapeCounts) -> int:
    return sum(count * math.prod(shape) for shape, count in shapes.items())


def _type_shares(
    shapes_by_type: dict[int, _ShapeCounts], types: Mapping[int, TensorType]
) -> dict[str, TypeShare]:
    shares = {}
    for type_id, shapes in sorted(shapes_by_type.items()):
        known = types.get(type_id)
        if known:
            size = sum(count * known.bytes_of(shape) for shape, count in shapes.items())
            shares[known.name] = TypeShare(tensors=shapes.total(), bytes=size)
        else:
            shares[f"type {type_id}"] = TypeShare(tensors=shapes.total(), bytes=None)
    return shares


def _kind(header: Header, tensors: list[Tensor]) -> str:
    declared = header.text("general.type")
    if declared in ("adapter", "imatrix"):
        return declared
    architecture = header.text("general.architecture")
    if architecture == "clip" or declared == "mmproj":
        return "projector"
    if architecture == "controlvector":
        return "adapter"
    if "tokenizer.ggml.model" not in header.metadata and any(_IMAGE_TENSOR.search(t.name) for t in tensors):
        return "image"
    if not tensors and (header.integer("split.count") or 0) <= 1:
        return "vocabulary"
    return "model"


def _per_layer(header: Header, key: str) -> int | list[int] | None:
    """Read a key that holds either one number for all layers or one for each."""
    value = header.metadata.get(key)
    if value and value.item_type in ("u32", "i32") and len(value.data) <= _MAX_LISTED_ITEMS:
        return list(value.data)
    return header.integer(key)


def _projector_types(header: Header) -> tuple[str, ...]:
    """Return the general projector type or, without one, that of each modality."""
    general = header.text("clip.projector_type")
    if general:
        return (general,)
    names = (header.text(key) for key in header.metadata if _PROJECTOR_KEY.fullmatch(key))
    return tuple(name for name in names if name)


def _tokenizer(header: Header) -> Tokenizer | None:
    model = header.text("tokenizer.ggml.model")
    tokens = header.strings("tokenizer.ggml.tokens")
    vocab_size = None
    if tokens is not NO_STRINGS:
        vocab_size = len(tokens)
    elif model is None:
        return None
    return Tokenizer(
        model=model,
        pre=header.text("tokenizer.ggml.pre"),
        vocab_size=vocab_size,
        special=_special_tokens(header, tokens),
    )


def _special_tokens(header: Header, tokens: Strings) -> dict[str, Token]:
    special = {}
    for key in header.metadata:
        match = _SPECIAL_KEY.fullmatch(key)
        token_id = header.integer(key)
        if not match or token_id is None:
            continue
        role = _SHORT_ROLES.get(match["role"], match["role"])
        if 0 <= token_id < len(tokens):
            text = decode(tokens[token_id])
            special[role] = Token(id=token_id, text=text, type=token_type(header, token_id))
        else:
            special[role] = Token(id=token_id, text=None, type=None)
    return special


def _json_value(value: Value) -> Any:
    """Return a value in a form that JSON can hold. A long or nested array is only described."""
    if value.type != "arr":
        return _json_scalar(value.data)
    if len(value.data) > _MAX_LISTED_ITEMS or value.item_type == "arr":
        return f"[{plural(len(value.data), 'item')} of {value.item_type}]"
    if isinstance(value.data, Strings):
        return [decode(item) for item in value.data]
    if value.item_type == "bool":
        return [bool(item) for item in value.data]
    return [_json_scalar(item) for item in value.data]


def _json_scalar(item: Any) -> Any:
    if isinstance(item, float) and not math.isfinite(item):
        return str(item)  # JSON has no NaN or infinity
    return item
