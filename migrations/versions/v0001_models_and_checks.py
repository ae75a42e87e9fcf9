"""Models, their checks and findings, and the views over them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_VIEWS = {
    "models": """SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at FROM model""",
    "tensor_types": """SELECT m.ref, t.type, t.tensors, t.bytes
        FROM model_type t JOIN model m ON m.id = t.model_id""",
    "metadata": "SELECT m.ref, k.key, k.value FROM model_key k JOIN model m ON m.id = k.model_id",
    "checks": """SELECT m.ref, v.runtime, v.verdict, v.checked_at, v.build, v.flags, v.revision
        FROM verdict v JOIN model m ON m.id = v.model_id""",
    "findings": """SELECT m.ref, v.runtime, f.code, f.effect, f.message, f.prints, f.fix, v.flags, f.position
        FROM verdict_finding f JOIN verdict v ON v.id = f.verdict_id JOIN model m ON m.id = v.model_id""",
}


def _owner(table: str, primary_key: bool = True) -> sa.Column[int]:
    owner = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(f"{table}_id", sa.Integer, owner, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    counts = ("size_bytes", "parameters", "block_count", "context_length", "mtp_layers", "vocab_size")
    texts = ("repo", "file", "revision", "kind", "architecture", "quant", "tokenizer_model", "pre_tokenizer")
    op.create_table(
        "model",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("ref", "read_at")),
        *(sa.Column(name, sa.Text) for name in texts),
        *(sa.Column(name, sa.BigInteger) for name in counts),
        sa.UniqueConstraint("ref", name="model_ref"),
    )
    op.create_table(
        "model_type",
        _owner("model"),
        sa.Column("type", sa.Text, primary_key=True),
        sa.Column("tensors", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger),
    )
    op.create_table(
        "model_key", _owner("model"), sa.Column("key", sa.Text, primary_key=True), sa.Column("value", sa.Text)
    )
    op.create_table(
        "verdict",
        sa.Column("id", sa.Integer, primary_key=True),
        _owner("model", primary_key=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("runtime", "flags", "verdict", "checked_at")),
        sa.Column("revision", sa.Text),
        sa.Column("build", sa.Integer),
        sa.UniqueConstraint("model_id", "runtime", "flags", name="verdict_launch"),
    )
    op.create_table(
        "verdict_finding",
        _owner("verdict"),
        sa.Column("position", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("code", "effect", "message")),
        *(sa.Column(name, sa.Text) for name in ("prints", "fix")),
    )
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
