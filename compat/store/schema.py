"""The tables. Users query the views that the migrations create, so that the tables are free to change."""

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


def _parent_key(table: str) -> Column[int]:
    """Make the part of a primary key that names a row of `table`, and is deleted with that row."""
    return Column(f"{table}_id", Integer, ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)


# One revision of a model. A column that is named after a field of `Summary` is filled from that field.
model = Table(
    "model",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("ref", Text, nullable=False),  # pinned once the revision is superseded
    Column("origin", Text),  # the ref that it was read by
    Column("identity", Text),  # a hash that tells the revisions of one origin apart
    Column("read_at", Text, nullable=False),
    Column("superseded_at", Text),  # when it was found replaced or gone
    Column("repo", Text),
    Column("file", Text),
    Column("revision", Text),
    Column("kind", Text),
    Column("name", Text),
    Column("architecture", Text),
    Column("quant", Text),
    Column("tokenizer_model", Text),
    Column("pre_tokenizer", Text),
    Column("size_bytes", BigInteger),
    Column("parameters", BigInteger),
    Column("block_count", BigInteger),
    Column("context_length", BigInteger),
    Column("mtp_layers", BigInteger),
    Column("vocab_size", BigInteger),
    Column("expert_count", BigInteger),
    Column("bits_per_weight", Double),
    Column("companion", Integer),
    Column("vocabulary_assumed", Integer),
    Column("seen", Text),  # the content key when it was last read
    Column("extractor", Text),  # the cache version of its facts
    Column("surveyor", Text),  # the cache version of its build ranges
    Column("shards", Text),  # JSON: a list of StoredShard
    Column("summary", LargeBinary),  # see packing.py
    Column("sha256", Text),
    Column("vocab_digest", Text),
    Column("template_digest", Text),
    Column("active_parameters", BigInteger),
    UniqueConstraint("ref", name="model_ref"),
    Index("model_origin", "origin"),
)
# How much of a model is of each tensor type.
model_type = Table(
    "model_type",
    metadata,
    _parent_key("model"),
    Column("type", Text, primary_key=True),
    Column("tensors", BigInteger, nullable=False),
    Column("bytes", BigInteger),
)
# The tensors of a model that differ only in the number of their layer; see packing.py.
model_tensor = Table(
    "model_tensor",
    metadata,
    _parent_key("model"),
    Column("position", Integer, primary_key=True),
    Column("prefix", Text, nullable=False),
    Column("suffix", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("shape", Text, nullable=False),
    Column("first_layer", Integer),
    Column("layers", BigInteger, nullable=False),
    Column("bytes", BigInteger),
    sqlite_with_rowid=False,
)
# A model's metadata.
model_key = Table(
    "model_key",
    metadata,
    _parent_key("model"),
    Column("key", Text, primary_key=True),
    Column("value", Text),
    Column("digest", Text),  # of a row of shared_text, in place of a long value
)
# The ranges of upstream builds in which a model loads or fails.
model_span = Table(
    "model_span",
    metadata,
    _parent_key("model"),
    Column("first_build", Integer, primary_key=True),
    Column("first_build_without", Integer),
    Column("outcome", Text, nullable=False),
    Column("code", Text),  # why it fails
)
# One check of a model.
verdict = Table(
    "verdict",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", Integer, ForeignKey("model.id", ondelete="CASCADE"), nullable=False),
    Column("runtime", Text, nullable=False),
    Column("flags", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("checked_at", Text, nullable=False),
    Column("revision", Text),
    Column("build", Integer),
    Column("question", Text),  # the cache key: a hash of all that the result depends on
    Column("answer", LargeBinary),  # the cached result; see packing.py
    Column("program", Text, nullable=False, server_default=""),  # its kind, if the user named one
    Column("settings", Text),  # see launch/settings.py
    UniqueConstraint("model_id", "runtime", "flags", "program", name="verdict_launch"),
)
verdict_finding = Table(
    "verdict_finding",
    metadata,
    _parent_key("verdict"),
    Column("position", Integer, primary_key=True),
    Column("code", Text, nullable=False),
    Column("effect", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("prints", Text),
    Column("fix", Text),
)
# One real start of a launch; runs.py describes the columns. Its model may be one that was never read.
run = Table(
    "run",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("identity", Text),
    Column("companions", Text),
    Column("runtime", Text, nullable=False),
    Column("build", Integer),
    Column("backend", Text),
    Column("program", Text, nullable=False),
    Column("flags", Text, nullable=False),
    Column("settings", Text, nullable=False),
    Column("predicted", Text),
    Column("outcome", Text, nullable=False),
    Column("code", Text),
    Column("exit_status", BigInteger),
    Column("incidental", Integer, nullable=False),
    Column("recorded_at", Text, nullable=False),
    Column("command", Text),
    Column("host", Text),
    Column("sweep", Text),
    Column("seconds", Double),
    Index("run_identity", "identity"),
)
measurement = Table(
    "measurement",
    metadata,
    Column("run", Text, ForeignKey("run.digest", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("test", Text, nullable=False),
    Column("prompt_tokens", BigInteger),
    Column("generated_tokens", BigInteger),
    Column("tokens_per_second", Double),
    Column("stddev", Double),
)
# Leads from a file's content id to its header. headers.py describes this table and the next two.
content = Table(
    "content",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("size", BigInteger),
    Column("assumed", Integer, nullable=False),
)
header = Table(
    "header",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("parts", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
shared_bytes = Table(
    "shared_bytes",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
# Long metadata values, such as chat templates, each stored once.
shared_text = Table(
    "shared_text",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
# The refs that a scan could not read.
failure = Table(
    "failure",
    metadata,
    Column("ref", Text, primary_key=True),
    Column("code", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("failed_at", Text, nullable=False),
    Column("fix", Text),
    Column("seen", Text),  # a hash of the content key and cache version, if the file itself is at fault
)
# A copy of the support table for SQL users, in this table and the next two. Checks never read it.
support = Table(
    "support",
    metadata,
    Column("runtime", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("first_build", Integer),
    Column("first_build_without", Integer),
    Column("first_release", Text),
    Column("first_release_without", Text),
)
build = Table(
    "build",
    metadata,
    Column("build", Integer, primary_key=True, autoincrement=False),
    Column("commit_id", Text),
    Column("date", Text),
    Column("release", Text),
)
advisory = Table(
    "advisory",
    metadata,
    Column("id", Text, nullable=False),
    Column("runtime", Text, nullable=False),
    Column("effect", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("first_build", Integer),
    Column("first_build_without", Integer),
)
support_source = Table(
    "support_source",
    metadata,
    Column("runtime", Text, primary_key=True),
    Column("surveyor", Text, nullable=False),  # the cache version of the runtime's rows in `support`
)
