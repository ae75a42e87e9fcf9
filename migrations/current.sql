-- What the migrations arrive at, so that a new database is made without importing Alembic.
-- A test holds it to them.
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE model (
    id INTEGER NOT NULL,
    ref TEXT NOT NULL,
    read_at TEXT NOT NULL,
    repo TEXT,
    file TEXT,
    revision TEXT,
    kind TEXT,
    architecture TEXT,
    quant TEXT,
    tokenizer_model TEXT,
    pre_tokenizer TEXT,
    size_bytes BIGINT,
    parameters BIGINT,
    block_count BIGINT,
    context_length BIGINT,
    mtp_layers BIGINT,
    vocab_size BIGINT, name TEXT, origin TEXT, superseded_at TEXT, identity TEXT, seen TEXT, extractor TEXT, surveyor TEXT, shards TEXT, expert_count BIGINT, bits_per_weight DOUBLE, companion INTEGER, vocabulary_assumed INTEGER, summary BLOB,
    PRIMARY KEY (id),
    CONSTRAINT model_ref UNIQUE (ref)
);
CREATE TABLE model_type (
    model_id INTEGER NOT NULL,
    type TEXT NOT NULL,
    tensors BIGINT NOT NULL,
    bytes BIGINT,
    PRIMARY KEY (model_id, type),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
CREATE TABLE model_key (
    model_id INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    value TEXT, digest TEXT,
    PRIMARY KEY (model_id, "key"),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
CREATE TABLE verdict (
    id INTEGER NOT NULL,
    model_id INTEGER NOT NULL,
    runtime TEXT NOT NULL,
    flags TEXT NOT NULL,
    verdict TEXT NOT NULL,
    checked_at TEXT NOT NULL,
    revision TEXT,
    build INTEGER, question TEXT, answer BLOB,
    PRIMARY KEY (id),
    CONSTRAINT verdict_launch UNIQUE (model_id, runtime, flags),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
CREATE TABLE verdict_finding (
    verdict_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    code TEXT NOT NULL,
    effect TEXT NOT NULL,
    message TEXT NOT NULL,
    prints TEXT,
    fix TEXT,
    PRIMARY KEY (verdict_id, position),
    FOREIGN KEY(verdict_id) REFERENCES verdict (id) ON DELETE CASCADE
);
CREATE TABLE shared_text (
    digest TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (digest)
);
CREATE TABLE shared_bytes (
    digest TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (digest)
);
CREATE TABLE header (
    digest TEXT NOT NULL,
    parts TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (digest)
);
CREATE TABLE content (
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT,
    assumed INTEGER NOT NULL,
    PRIMARY KEY (name)
);
CREATE TABLE model_span (
    model_id INTEGER NOT NULL,
    first_build INTEGER NOT NULL,
    first_build_without INTEGER,
    outcome TEXT NOT NULL,
    PRIMARY KEY (model_id, first_build),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
CREATE TABLE failure (
    ref TEXT NOT NULL,
    code TEXT NOT NULL,
    message TEXT NOT NULL,
    failed_at TEXT NOT NULL,
    fix TEXT,
    seen TEXT,
    PRIMARY KEY (ref)
);
CREATE TABLE support (
    runtime TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    first_build INTEGER,
    first_build_without INTEGER,
    first_release TEXT,
    first_release_without TEXT
);
CREATE TABLE support_source (
    runtime TEXT NOT NULL,
    surveyor TEXT NOT NULL,
    PRIMARY KEY (runtime)
);
CREATE INDEX model_origin ON model (origin);
CREATE VIEW tensor_types AS SELECT m.ref, t.type, t.tensors, t.bytes
        FROM model_type t JOIN model m ON m.id = t.model_id;
CREATE VIEW checks AS SELECT m.ref, v.runtime, v.verdict, v.checked_at, v.build, v.flags, v.revision
        FROM verdict v JOIN model m ON m.id = v.model_id;
CREATE VIEW findings AS SELECT m.ref, v.runtime, f.code, f.effect, f.message, f.prints, f.fix, v.flags, f.position
        FROM verdict_finding f JOIN verdict v ON v.id = f.verdict_id JOIN model m ON m.id = v.model_id;
CREATE VIEW models AS SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at, name,
        expert_count, bits_per_weight, companion, vocabulary_assumed, superseded_at FROM model;
CREATE VIEW metadata AS SELECT m.ref, k.key, coalesce(k.value, t.value) AS value
        FROM model_key k JOIN model m ON m.id = k.model_id LEFT JOIN shared_text t ON t.digest = k.digest;
CREATE VIEW model_builds AS SELECT m.ref, s.outcome, s.first_build, s.first_build_without
        FROM model_span s JOIN model m ON m.id = s.model_id;
CREATE VIEW runtime_support AS SELECT runtime, kind, name, first_build, first_build_without, first_release,
        first_release_without FROM support;
CREATE VIEW errors AS SELECT ref, code, message, fix, failed_at FROM failure;
INSERT INTO alembic_version VALUES ('0002');
