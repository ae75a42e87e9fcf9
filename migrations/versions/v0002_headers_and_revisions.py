"""Whole headers, earlier revisions, the builds that load each model, files that failed, and the table."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CHANGED_VIEWS = {
    "models": """SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at, name,
        expert_count, bits_per_weight, companion, vocabulary_assumed, superseded_at FROM model""",
    "metadata": """SELECT m.ref, k.key, coalesce(k.value, t.value) AS value
        FROM model_key k JOIN model m ON m.id = k.model_id LEFT JOIN shared_text t ON t.digest = k.digest""",
}
_NEW_VIEWS = {
    "model_builds": """SELECT m.ref, s.outcome, s.first_build, s.first_build_without
        FROM model_span s JOIN model m ON m.id = s.model_id""",
    "runtime_support": """SELECT runtime, kind, name, first_build, first_build_without, first_release,
        first_release_without FROM support""",
    "errors": "SELECT ref, code, message, fix, failed_at FROM failure",
}


def _texts(*names: str, nullable: bool = True) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names]


def _key(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, primary_key=True)


def _extend_tables() -> None:
    columns: tuple[sa.Column[Any], ...] = (
        *_texts("name", "origin", "superseded_at", "identity", "seen", "extractor", "surveyor", "shards"),
        sa.Column("expert_count", sa.BigInteger),
        sa.Column("bits_per_weight", sa.Double),
        *(sa.Column(name, sa.Integer) for name in ("companion", "vocabulary_assumed")),
        sa.Column("summary", sa.LargeBinary),
    )
    for column in columns:
        op.add_column("model", column)
    op.execute(
        """UPDATE model SET origin = ref, vocabulary_assumed = 0,
        companion = CASE WHEN kind IN ('projector', 'imatrix', 'adapter', 'vocabulary') THEN 1 ELSE 0 END"""
    )
    op.create_index("model_origin", "model", ["origin"])
    op.add_column("model_key", sa.Column("digest", sa.Text))
    op.add_column("verdict", sa.Column("question", sa.Text))
    op.add_column("verdict", sa.Column("answer", sa.LargeBinary))


def _add_tables() -> None:
    op.create_table("shared_text", _key("digest"), *_texts("value", nullable=False))
    op.create_table("shared_bytes", _key("digest"), sa.Column("data", sa.LargeBinary, nullable=False))
    op.create_table(
        "header",
        _key("digest"),
        *_texts("parts", nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "content",
        _key("name"),
        *_texts("digest", nullable=False),
        sa.Column("size", sa.BigInteger),
        sa.Column("assumed", sa.Integer, nullable=False),
    )
    op.create_table(
        "model_span",
        sa.Column("model_id", sa.Integer, sa.ForeignKey("model.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("first_build", sa.Integer, primary_key=True),
        sa.Column("first_build_without", sa.Integer),
        *_texts("outcome", nullable=False),
    )
    op.create_table(
        "failure",
        _key("ref"),
        *_texts("code", "message", "failed_at", nullable=False),
        *_texts("fix", "seen"),
    )
    op.create_table(
        "support",
        *_texts("runtime", "kind", "name", nullable=False),
        *(sa.Column(name, sa.Integer) for name in ("first_build", "first_build_without")),
        *_texts("first_release", "first_release_without"),
    )
    op.create_table("support_source", _key("runtime"), *_texts("surveyor", nullable=False))


def upgrade() -> None:
    for name in _CHANGED_VIEWS:
        op.execute(f"DROP VIEW {name}")
    _extend_tables()
    _add_tables()
    for name, query in (_CHANGED_VIEWS | _NEW_VIEWS).items():
        op.execute(f"CREATE VIEW {name} AS {query}")
