-- What the migrations arrive at, so that a new database is made without importing Alembic.
-- A test holds it to them.
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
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
    vocab_size BIGINT,
    PRIMARY KEY (id),
    CONSTRAINT model_ref UNIQUE (ref)
);
CREATE TABLE model_key (
    model_id INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    value TEXT,
    PRIMARY KEY (model_id, "key"),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
CREATE TABLE model_type (
    model_id INTEGER NOT NULL,
    type TEXT NOT NULL,
    tensors BIGINT NOT NULL,
    bytes BIGINT,
    PRIMARY KEY (model_id, type),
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
    build INTEGER,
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
CREATE VIEW models AS SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at FROM model;
CREATE VIEW tensor_types AS SELECT m.ref, t.type, t.tensors, t.bytes
        FROM model_type t JOIN model m ON m.id = t.model_id;
CREATE VIEW metadata AS SELECT m.ref, k.key, k.value FROM model_key k JOIN model m ON m.id = k.model_id;
CREATE VIEW checks AS SELECT m.ref, v.runtime, v.verdict, v.checked_at, v.build, v.flags, v.revision
        FROM verdict v JOIN model m ON m.id = v.model_id;
CREATE VIEW findings AS SELECT m.ref, v.runtime, f.code, f.effect, f.message, f.prints, f.fix, v.flags, f.position
        FROM verdict_finding f JOIN verdict v ON v.id = f.verdict_id JOIN model m ON m.id = v.model_id;
