"""An invented runtime whose sources are laid out as llama.cpp's are, for the miners to read."""

import subprocess

LOADER = """
struct llama_model_loader {
    static const int TENSOR_NOT_REQUIRED = 1;
    void open() { gguf_init_from_file(); fail("key not found in model: %s"); fail("missing tensor '%s'"); }
};
struct llama_hparams {
    uint32_t width;
    uint32_t depth;
    uint32_t experts = 0;
    std::array<uint32_t, 8> heads;
    std::array<bool, 8> local;
    uint32_t head_width(uint32_t il = 0) const { return width / heads[il]; }
};
static const table LLM_KV_NAMES = {
    { LLM_KV_WIDTH, "%s.embedding_length" }, { LLM_KV_DEPTH, "%s.block_count" },
    { LLM_KV_EXPERTS, "%s.expert_count" },
    { LLM_KV_HEADS, "%s.attention.head_count" }, { LLM_KV_MODEL, "tokenizer.ggml.model" },
};
static const table LLM_TENSOR_NAMES = {
    { LLM_TENSOR_EMBD, "token_embd" }, { LLM_TENSOR_UP, "blk.%d.up" }, { LLM_TENSOR_GATE, "blk.%d.gate" },
};
static const table LLM_ARCH_NAMES = { @NAMES@ { LLM_ARCH_UNKNOWN, "(unknown)" } };
static void llm_load_hparams(llama_model_loader & ml, llama_model & model) {
    auto & hparams = model.hparams;
    ml.get_key(LLM_KV_WIDTH, hparams.width);
    ml.get_key(LLM_KV_DEPTH, hparams.depth);
    ml.get_key(LLM_KV_EXPERTS, hparams.experts, false);
    ml.get_key_or_arr(LLM_KV_HEADS, hparams.heads, hparams.depth);
    for (uint32_t i = 0; i < hparams.depth; ++i) { hparams.local[i] = i % 2 == 1; }
    switch (model.arch) { default: break; }
}
static void llm_load_vocab(llama_model_loader & ml) {
    ml.get_key(LLM_KV_MODEL, tokenizer_model);
    if (tokenizer_model == "gpt2") { type = LLAMA_VOCAB_TYPE_BPE; special_eos_id = 11; }
    if (tokenizer_pre.empty()) { warn("see https://example.test/a"); }
    else if (tokenizer_pre == "one" /* || tokenizer_pre == "dead" */) { }
}
static bool llm_load_tensors(llama_model_loader & ml, llama_model & model) {
    const auto & hparams = model.hparams;
    {
        switch (model.arch) {
            // case LLM_ARCH_GHOST:
            @LOADERS@
            default: throw std::runtime_error("unknown architecture");
        }
    }
}
static graph * llama_build_graph(llama_model & model) {
    switch (model.arch) { @GRAPHS@ default: break; }
}
"""
PLAIN = 'create_tensor(tn(LLM_TENSOR_EMBD, "weight"), {hparams.width, vocab.n_tokens()}, 0);'
TYPES = (
    "enum ggml_type { GGML_TYPE_F32 = 0, GGML_TYPE_F16, /* GGML_TYPE_OLD = 2, */ GGML_TYPE_Q8_0 = 8, "
    "GGML_TYPE_COUNT, };"
)


def write_tree(folder, loaders, without_graph=()):
    """`loaders` maps an architecture's name to the statements that ask for its tensors."""
    constants = {name: f"LLM_ARCH_{name.upper()}" for name in [*loaders, "ghost"]}
    source = LOADER.replace("@NAMES@", "".join(f'{{ {c}, "{name}" }},' for name, c in constants.items()))
    source = source.replace(
        "@LOADERS@", "".join(f"case {constants[n]}: {{ {code} }} break;\n" for n, code in loaders.items())
    )
    source = source.replace(
        "@GRAPHS@", "".join(f"case {c}: break;" for n, c in constants.items() if n not in without_graph)
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "llama.cpp").write_text(source)
    (folder / "ggml.h").write_text(f"#define GGUF_VERSION 3\n{TYPES}\n")
    return folder


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", "-C", folder, *identity, *args], check=True, capture_output=True, text=True
    ).stdout


def commit(folder, loaders=None):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=master")
    if loaders is not None:
        write_tree(folder, loaders)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", git(folder, "branch", "--show-current"))
