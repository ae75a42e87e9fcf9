"""How runs were started and how fast they were; tensors, digests and causes; builds and advisories."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_CHANGED_VIEWS = {
    "runs": """SELECT coalesce(
            (SELECT min(m.ref) FROM model m WHERE m.origin = r.origin AND m.identity = r.identity), r.origin
        ) AS ref, r.runtime, r.flags, r.predicted, r.outcome, r.code, r.exit_status, r.recorded_at, r.build,
        r.backend, r.program, r.settings, r.incidental, r.digest AS id, r.command, r.host, r.sweep, r.seconds
        FROM run r""",
    "models": """SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at, name,
        expert_count, bits_per_weight, companion, vocabulary_assumed, superseded_at, sha256, vocab_digest,
        template_digest, active_parameters FROM model""",
    "model_builds": """SELECT m.ref, s.outcome, s.first_build, s.first_build_without, s.code
        FROM model_span s JOIN model m ON m.id = s.model_id""",
}
_NEW_VIEWS = {
    "measurements": """SELECT run, test, prompt_tokens, generated_tokens, tokens_per_second, stddev
        FROM measurement""",
    "tensors": """WITH RECURSIVE place(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM place WHERE n < 62)
        SELECT m.ref, t.prefix || coalesce(CAST(t.first_layer + p.n AS TEXT), '') || t.suffix AS name,
        t.type, t.shape, t.bytes FROM model m JOIN model_tensor t ON t.model_id = m.id
        JOIN place p ON ((t.layers >> p.n) & 1) = 1""",
    "builds": "SELECT build, commit_id, date, release FROM build",
    "advisories": "SELECT id, runtime, first_build, first_build_without, effect, summary FROM advisory",
}


def _texts(*names: str, nullable: bool = True) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names]


def _extend_runs() -> None:
    for column in _texts("command", "host", "sweep"):
        op.add_column("run", column)
    op.add_column("run", sa.Column("seconds", sa.Double))
    op.create_table(
        "measurement",
        sa.Column("run", sa.Text, sa.ForeignKey("run.digest", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("test", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger) for name in ("prompt_tokens", "generated_tokens")),
        *(sa.Column(name, sa.Double) for name in ("tokens_per_second", "stddev")),
    )


def _extend_models() -> None:
    for column in _texts("sha256", "vocab_digest", "template_digest"):
        op.add_column("model", column)
    op.add_column("model", sa.Column("active_parameters", sa.BigInteger))
    op.add_column("model_span", sa.Column("code", sa.Text))
    op.create_table(
        "model_tensor",
        sa.Column("model_id", sa.Integer, sa.ForeignKey("model.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *_texts("prefix", "suffix", "type", "shape", nullable=False),
        sa.Column("first_layer", sa.Integer),
        sa.Column("layers", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger),
        sqlite_with_rowid=False,
    )


def _add_knowledge() -> None:
    op.create_table(
        "build",
        sa.Column("build", sa.Integer, primary_key=True, autoincrement=False),
        *_texts("commit_id", "date", "release"),
    )
    op.create_table(
        "advisory",
        *_texts("id", "runtime", "effect", "summary", nullable=False),
        *(sa.Column(name, sa.Integer) for name in ("first_build", "first_build_without")),
    )


def upgrade() -> None:
    for name in _CHANGED_VIEWS:
        op.execute(f"DROP VIEW {name}")
    _extend_runs()
    _extend_models()
    _add_knowledge()
    for name, query in (_CHANGED_VIEWS | _NEW_VIEWS).items():
        op.execute(f"CREATE VIEW {name} AS {query}")
