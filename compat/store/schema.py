"""The tables. Users query the views that the migrations create, so that these can change."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _owner(table: str) -> Column[int]:
    return Column(f"{table}_id", Integer, ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)


def _key(name: str) -> Column[str]:
    return Column(name, Text, primary_key=True)


def _columns(kind: Any, names: str, nullable: bool = True) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


# One revision of a model. An earlier one has a pinned `ref`, and keeps the name it was read by in `origin`.
# `identity` tells revisions apart; `seen` stands for its files' names and contents when last read.
# `extractor` and `surveyor` are the editions of ggufcheck that made its facts and its spans.
model = Table(
    "model",
    metadata,
    Column("id", Integer, primary_key=True),
    *_columns(Text, "ref read_at", nullable=False),
    *_columns(Text, "repo file revision kind name architecture quant tokenizer_model pre_tokenizer"),
    *_columns(
        BigInteger, "size_bytes parameters block_count context_length mtp_layers vocab_size expert_count"
    ),
    Column("bits_per_weight", Double),
    *_columns(Integer, "companion vocabulary_assumed"),
    *_columns(Text, "origin superseded_at identity seen extractor surveyor shards"),
    Column("summary", LargeBinary),
    UniqueConstraint("ref", name="model_ref"),
    Index("model_origin", "origin"),
)
model_type = Table(
    "model_type",
    metadata,
    _owner("model"),
    _key("type"),
    Column("tensors", BigInteger, nullable=False),
    Column("bytes", BigInteger),
)
# A long value is in shared_text, under `digest`.
model_key = Table("model_key", metadata, _owner("model"), _key("key"), *_columns(Text, "value digest"))
model_span = Table(
    "model_span",
    metadata,
    _owner("model"),
    Column("first_build", Integer, primary_key=True),
    Column("first_build_without", Integer),
    Column("outcome", Text, nullable=False),
)
# `answer` is the whole result, given again while all that `question` stands for is the same.
verdict = Table(
    "verdict",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", Integer, ForeignKey("model.id", ondelete="CASCADE"), nullable=False),
    *_columns(Text, "runtime flags verdict checked_at", nullable=False),
    *_columns(Text, "revision question"),
    Column("build", Integer),
    Column("answer", LargeBinary),
    UniqueConstraint("model_id", "runtime", "flags", name="verdict_launch"),
)
verdict_finding = Table(
    "verdict_finding",
    metadata,
    _owner("verdict"),
    Column("position", Integer, primary_key=True),
    *_columns(Text, "code effect message", nullable=False),
    *_columns(Text, "prints fix"),
)

# What a source calls a file's bytes leads to its header, whose large values are in shared_bytes.
content = Table(
    "content",
    metadata,
    _key("name"),
    Column("digest", Text, nullable=False),
    Column("size", BigInteger),
    Column("assumed", Integer, nullable=False),
)
header = Table(
    "header",
    metadata,
    _key("digest"),
    Column("parts", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
shared_bytes = Table("shared_bytes", metadata, _key("digest"), Column("data", LargeBinary, nullable=False))
shared_text = Table("shared_text", metadata, _key("digest"), Column("value", Text, nullable=False))

failure = Table(
    "failure",
    metadata,
    _key("ref"),
    *_columns(Text, "code message failed_at", nullable=False),
    *_columns(Text, "fix seen"),
)
support = Table(
    "support",
    metadata,
    *_columns(Text, "runtime kind name", nullable=False),
    *_columns(Integer, "first_build first_build_without"),
    *_columns(Text, "first_release first_release_without"),
)
support_source = Table("support_source", metadata, _key("runtime"), Column("surveyor", Text, nullable=False))
