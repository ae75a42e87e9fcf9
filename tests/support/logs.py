"""Lines that runtimes print, from which tests put logs together."""

KEYS = {
    "context_length": 32768,
    "embedding_length": 8192,
    "block_count": 80,
    "feed_forward_length": 24576,
    "attention.head_count": 64,
    "attention.head_count_kv": 64,
}
LOADED = "main: model loaded\nmain: server is listening on http://127.0.0.1:8080\n"
GAVE_UP = "srv    load_model: failed to load model, 'm.gguf'\nmain: exiting due to model loading error\n"
NO_ROOM = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 512.00 MiB on device 1: cudaMalloc failed: "
    "out of memory\n"
)


def opening(architecture="llama", build="9894 (a8cfdbb9e)", **keys):
    pairs = [
        ("general.architecture", "str", architecture),
        ("tokenizer.ggml.tokens", "arr[str,32000]", '["a", ...'),
    ]
    pairs += [(f"{architecture}.{key}", "u32", value) for key, value in (KEYS | keys).items()]
    pairs.append((f"{architecture}.attention.layer_norm_rms_epsilon", "f32", "0.000001"))
    return (
        f"build: {build} with cc for x86_64-linux-gnu\n"
        "llama_model_loader: loaded meta data with 8 key-value pairs and 723 tensors from /m/m.gguf "
        "(version GGUF V3 (latest))\n"
        + "".join(
            f"llama_model_loader: - kv {n:3}: {key:>42} {kind:<16} = {value}\n"
            for n, (key, kind, value) in enumerate(pairs)
        )
        + "print_info: file size   = 40.00 GiB (4.84 BPW)\n"
    )


UNKNOWN = (
    opening("smollm3", "5649 (c33fe8b8c)")
    + "llama_model_load: error loading model: unknown model architecture: 'smollm3'\n"
    + GAVE_UP
)
