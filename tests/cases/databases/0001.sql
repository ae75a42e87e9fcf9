BEGIN TRANSACTION;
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
INSERT INTO "model" VALUES(1,'/models/old.gguf','2026-12-25T14:02:16Z',NULL,'old.gguf',NULL,'model','smollm3',NULL,'gpt2','gpt-2',5785024,1443072,2,4096,NULL,512);
CREATE TABLE model_key (
    model_id INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    value TEXT,
    PRIMARY KEY (model_id, "key"),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
INSERT INTO "model_key" VALUES(1,'general.architecture','smollm3');
INSERT INTO "model_key" VALUES(1,'general.name','tiny');
INSERT INTO "model_key" VALUES(1,'smollm3.block_count','2');
INSERT INTO "model_key" VALUES(1,'smollm3.context_length','4096');
INSERT INTO "model_key" VALUES(1,'smollm3.embedding_length','256');
INSERT INTO "model_key" VALUES(1,'smollm3.feed_forward_length','512');
INSERT INTO "model_key" VALUES(1,'smollm3.attention.head_count','4');
INSERT INTO "model_key" VALUES(1,'smollm3.attention.head_count_kv','2');
INSERT INTO "model_key" VALUES(1,'smollm3.attention.layer_norm_rms_epsilon','9.999999747378752e-06');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.model','gpt2');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.pre','gpt-2');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.tokens','["!", "\"", "#", "$", "%", "&", "''", "(", ")", "*", "+", ",", "-", ".", "/", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", ":", ";", "<", "=", ">", "?", "@", "A", "B", "C", "D", "E", "F", "G", "H", "I", "J", "K", "L", "M", "N", "O", "P", "Q", "R", "S", "T", "U", "V", "W", "X", "Y", "Z", "[", "\\", "]", "^", "_", "`", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r", "s", "t", "u", "v", "w", "x", "y", "z", "{", "|", "}", "~", "¡", "¢", "£", "¤", "¥", "¦", "§", "¨", "©", "ª", "«", "¬", "®", "¯", "°", "±", "²", "³", "´", "µ", "¶", "·", "¸", "¹", "º", "»", "¼", "½", "¾", "¿", "À", "Á", "Â", "Ã", "Ä", "Å", "Æ", "Ç", "È", "É", "Ê", "Ë", "Ì", "Í", "Î", "Ï", "Ð", "Ñ", "Ò", "Ó", "Ô", "Õ", "Ö", "×", "Ø", "Ù", "Ú", "Û", "Ü", "Ý", "Þ", "ß", "à", "á", "â", "ã", "ä", "å", "æ", "ç", "è", "é", "ê", "ë", "ì", "í", "î", "ï", "ð", "ñ", "ò", "ó", "ô", "õ", "ö", "÷", "ø", "ù", "ú", "û", "ü", "ý", "þ", "ÿ", "Ā", "ā", "Ă", "ă", "Ą", "ą", "Ć", "ć", "Ĉ", "ĉ", "Ċ", "ċ", "Č", "č", "Ď", "ď", "Đ", "đ", "Ē", "ē", "Ĕ", "ĕ", "Ė", "ė", "Ę", "ę", "Ě", "ě", "Ĝ", "ĝ", "Ğ", "ğ", "Ġ", "ġ", "Ģ", "ģ", "Ĥ", "ĥ", "Ħ", "ħ", "Ĩ", "ĩ", "Ī", "ī", "Ĭ", "ĭ", "Į", "į", "İ", "ı", "Ĳ", "ĳ", "Ĵ", "ĵ", "Ķ", "ķ", "ĸ", "Ĺ", "ĺ", "Ļ", "ļ", "Ľ", "ľ", "Ŀ", "ŀ", "Ł", "ł", "Ń", "ĠĠ", "ĠĠĠĠ", "in", "Ġt", "fi", "te", "ae", "me", "at", "je", "Ġn", "he", "zme", "pp", "en", "fio", "oe", "meat", "og", "Ġl", "se", "fe", "qo", "Ġe", "mee", "eb", "Ġfio", "qe", "nat", "yt", "tet", "eba", "le", "de", "ui", "ne", "qq", "meeb", "fepp", "re", "ke", "hej", "Ġea", "dea", "nn", "nnfio", "hee", "gx", "ed", "ppe", "oee", "Ġh", "Ġa", "uit", "xe", "po", "we", "ohee", "ede", "Ġlle", "Ġuit", "jez", "Ġeae", "znn", "yte", "eo", "ft", "ehej", "ore", "ji", "ns", "kea", "jee", "fie", "la", "Ġlfe", "dq", "deaz", "Ġdeaz", "fions", "nr", "fioe", "nea", "aefe", "tns", "tetmeat", "ppee", "hea", "keappe", "jeze", "meec", "jem", "jezh", "ia", "ei", "oz", "fee", "tee", "Ġppee", "be", "ue", "ge", "nst", "Ġhppee", "it", "see", "ay", "nsxe", "Ġppeeh", "lee", "ye", "wi", "Ġle", "nge", "tfi", "meeed", "cc", "ee", "teee", "so", "Ġye", "ngee", "ru", "Ġlfet", "meece", "Ġne", "ijezh", "tat", "ehejn", "defio", "deaze", "Ġtet", "ie", "teeea", "jema", "aem", "Ġllefi", "iex", "feee", "xs", "oret", "edee", "Ġnqq", "jezc", "ve", "Ġke", "teeee", "lfe", "lae", "bnn", "kem", "Ġiex", "ch", "Ġr", "aee", "dzme", "vwe", "meatt", "qoe", "Ġf", "feoe", "Ġnr", "keaaefe", "uef", "dqo", "oree", "ehejt", "Ġllet", "keae", "Ġbe", "kdq", "oretw", "Ġeba", "tfifio", "nne", "wn", "teeeait", "jifi", "teeeaie", "uite", "Ġlae", "jezee", "Ġlfete", "eg", "lfee", "Ġppeehe", "Ġnre", "ehejte", "kemjema", "ebae", "Ġppeehee", "oge", "iemeece", "azme", "ppme", "dee", "pe", "dqoe", "Ġeaee", "jjema", "fiob", "jezet", "mmeat", "vru", "xel", "nrc", "ene", "edea", "ppeoe", "tmeat", "iebae", "Ġaefe", "heh", "Ġdeaznst", "qee", "oze", "ri", "ameeed", "et", "ii", "qou", "ree", "jezheba", "feppe", "Ġuite", "nate", "Ġhe", "zt", "fix", "hg", "fioee", "meebe", "zoz", "Ġi", "Ġfioe", "Ġuiten", "xee", "Ġu", "Ġutetmeat", "ftje", "aog", "Ġllett", "jte", "jifit", "eee", "jjemar", "heee", "feppc", "keai", "njezh", "ca", "heei", "Ġeaeeaee", "ebao", "<|startoftext|>", "<|endoftext|>"]');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.token_type','[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 3]');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.merges','["Ġ Ġ", "ĠĠ ĠĠ", "i n", "Ġ t", "f i", "t e", "a e", "m e", "a t", "j e", "Ġ n", "h e", "z me", "p p", "e n", "fi o", "o e", "me at", "o g", "Ġ l", "s e", "f e", "q o", "Ġ e", "me e", "e b", "Ġ fio", "q e", "n at", "y t", "te t", "eb a", "l e", "d e", "u i", "n e", "q q", "mee b", "fe pp", "r e", "k e", "he j", "Ġe a", "de a", "n n", "nn fio", "he e", "g x", "e d", "pp e", "oe e", "Ġ h", "Ġ a", "ui t", "x e", "p o", "w e", "o hee", "ed e", "Ġl le", "Ġ uit", "je z", "Ġea e", "z nn", "yt e", "e o", "f t", "e hej", "o re", "j i", "n s", "ke a", "je e", "fi e", "l a", "Ġl fe", "d q", "dea z", "Ġ deaz", "fio ns", "n r", "fio e", "ne a", "ae fe", "t ns", "tet meat", "ppe e", "he a", "kea ppe", "jez e", "mee c", "je m", "jez h", "i a", "e i", "o z", "fe e", "te e", "Ġ ppee", "b e", "u e", "g e", "ns t", "Ġh ppee", "i t", "se e", "a y", "ns xe", "Ġppee h", "le e", "y e", "w i", "Ġl e", "n ge", "t fi", "mee ed", "c c", "e e", "tee e", "s o", "Ġ ye", "nge e", "r u", "Ġlfe t", "meec e", "Ġn e", "i jezh", "t at", "ehej n", "de fio", "deaz e", "Ġ tet", "i e", "teee a", "jem a", "ae m", "Ġlle fi", "ie x", "fee e", "x s", "ore t", "ede e", "Ġn qq", "jez c", "v e", "Ġ ke", "teee e", "l fe", "la e", "b nn", "ke m", "Ġ iex", "c h", "Ġ r", "ae e", "d zme", "v we", "meat t", "qo e", "Ġ f", "fe oe", "Ġ nr", "kea aefe", "ue f", "dq o", "ore e", "ehej t", "Ġlle t", "kea e", "Ġ be", "k dq", "oret w", "Ġ eba", "tfi fio", "nn e", "w n", "teeea it", "ji fi", "teeea ie", "uit e", "Ġ lae", "jeze e", "Ġlfet e", "e g", "lfe e", "Ġppeeh e", "Ġnr e", "ehejt e", "kem jema", "eba e", "Ġppeehe e", "og e", "ie meece", "a zme", "pp me", "de e", "p e", "dqo e", "Ġeae e", "j jema", "fio b", "jeze t", "m meat", "v ru", "xe l", "nr c", "en e", "ede a", "ppe oe", "t meat", "i ebae", "Ġ aefe", "he h", "Ġdeaz nst", "qe e", "oz e", "r i", "a meeed", "e t", "i i", "qo u", "re e", "jezh eba", "fepp e", "Ġuit e", "nat e", "Ġh e", "z t", "fi x", "h g", "fioe e", "meeb e", "z oz", "Ġ i", "Ġ fioe", "Ġuit en", "xe e", "Ġ u", "Ġu tetmeat", "ft je", "a og", "Ġllet t", "j te", "jifi t", "ee e", "jjema r", "hee e", "fepp c", "kea i", "n jezh", "c a", "hee i", "Ġeaee aee", "eba o"]');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.bos_token_id','510');
INSERT INTO "model_key" VALUES(1,'tokenizer.ggml.eos_token_id','511');
CREATE TABLE model_type (
    model_id INTEGER NOT NULL,
    type TEXT NOT NULL,
    tensors BIGINT NOT NULL,
    bytes BIGINT,
    PRIMARY KEY (model_id, type),
    FOREIGN KEY(model_id) REFERENCES model (id) ON DELETE CASCADE
);
INSERT INTO "model_type" VALUES(1,'F32',21,5772288);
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
INSERT INTO "verdict" VALUES(1,1,'b5649','','fails','2026-12-25T14:02:16Z',NULL,5649);
INSERT INTO "verdict" VALUES(2,1,'b9222','','ok','2026-12-25T14:02:16Z',NULL,9222);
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
INSERT INTO "verdict_finding" VALUES(1,0,'unknown-architecture','fails','This build has no loader for ''smollm3''.','unknown model architecture: ''smollm3''','Update to b5847 or later. The file is fine: no new download is needed.');
CREATE VIEW models AS SELECT ref, repo, file, revision, architecture, quant, size_bytes, parameters, block_count,
        context_length, mtp_layers, tokenizer_model, pre_tokenizer, vocab_size, kind, read_at FROM model;
CREATE VIEW tensor_types AS SELECT m.ref, t.type, t.tensors, t.bytes
        FROM model_type t JOIN model m ON m.id = t.model_id;
CREATE VIEW metadata AS SELECT m.ref, k.key, k.value FROM model_key k JOIN model m ON m.id = k.model_id;
CREATE VIEW checks AS SELECT m.ref, v.runtime, v.verdict, v.checked_at, v.build, v.flags, v.revision
        FROM verdict v JOIN model m ON m.id = v.model_id;
CREATE VIEW findings AS SELECT m.ref, v.runtime, f.code, f.effect, f.message, f.prints, f.fix, v.flags, f.position
        FROM verdict_finding f JOIN verdict v ON v.id = f.verdict_id JOIN model m ON m.id = v.model_id;
COMMIT;
