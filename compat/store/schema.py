"""The tables. Users query the views that the migrations create, so that these can change."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, MetaData, Table, Text, UniqueConstraint

metadata = MetaData()


def _owner(table: str) -> Column[int]:
    return Column(f"{table}_id", Integer, ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)


model = Table(
    "model",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ref", Text, nullable=False),
    *(Column(name, Text) for name in ("repo", "file", "revision", "kind", "architecture", "quant")),
    *(
        Column(name, BigInteger)
        for name in ("size_bytes", "parameters", "block_count", "context_length", "mtp_layers")
    ),
    Column("tokenizer_model", Text),
    Column("pre_tokenizer", Text),
    Column("vocab_size", BigInteger),
    Column("read_at", Text, nullable=False),
    UniqueConstraint("ref", name="model_ref"),
)
model_type = Table(
    "model_type",
    metadata,
    _owner("model"),
    Column("type", Text, primary_key=True),
    Column("tensors", BigInteger, nullable=False),
    Column("bytes", BigInteger),
)
model_key = Table(
    "model_key", metadata, _owner("model"), Column("key", Text, primary_key=True), Column("value", Text)
)
verdict = Table(
    "verdict",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", Integer, ForeignKey("model.id", ondelete="CASCADE"), nullable=False),
    *(Column(name, Text, nullable=False) for name in ("runtime", "flags", "verdict", "checked_at")),
    Column("revision", Text),
    Column("build", Integer),
    UniqueConstraint("model_id", "runtime", "flags", name="verdict_launch"),
)
verdict_finding = Table(
    "verdict_finding",
    metadata,
    _owner("verdict"),
    Column("position", Integer, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("code", "effect", "message")),
    Column("prints", Text),
    Column("fix", Text),
)
