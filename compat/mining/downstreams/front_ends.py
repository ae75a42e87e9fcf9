"""The defaults with which Ollama and llama-cpp-python set up llama.cpp, as far as memory depends on them."""

import re

from ...table.profiles import profile_of
from ..git import Blobs
from ..tree import Features
from .base import DownstreamRepo

FRONT_END = "memory/front-end"
_GIB = 1 << 30
_VRAM_TIER = r"case totalVRAM >= (?P<gib>\d+)\*format\.GibiByte:\s*s\.defaultNumCtx = (?P<context>\d+)"
_OLLAMA_CONTEXT = r'(?:\bNumCtx: +|"OLLAMA_CONTEXT_LENGTH", |default:\s*s\.defaultNumCtx = )([1-9]\d*)'
_FLASH_ARCHITECTURES = r"(?s)\) FlashAttention\(\) bool \{.*?\[\]string\{(.*?)\}"


def ollama_defaults(repo: DownstreamRepo, blobs: Blobs) -> Features:
    """Read Ollama's `DefaultOptions` and its environment's defaults. Empty if they are not understood."""
    source = repo.text(blobs, "api/types.go", "envconfig/config.go", "server/routes.go")
    context = re.search(_OLLAMA_CONTEXT, source)
    batch = re.search(r"\bNumBatch: +(\d+),", source)
    if not context or not batch:
        return {}
    defaults: dict[str, object] = {
        "n_ctx": int(context[1]),
        "n_batch": int(batch[1]),
        **profile_of("ollama").setting_forms,
        "caps-context": True,
    }
    if re.search(r"\bNumGPU: +-1,", source):
        defaults["fits-layers"] = True
    tiers = [[int(tier["gib"]) * _GIB, int(tier["context"])] for tier in re.finditer(_VRAM_TIER, source)]
    if tiers:
        defaults["n_ctx_by_vram"] = tiers
    flash = re.search(_FLASH_ARCHITECTURES, repo.text(blobs, "fs/ggml/ggml.go"))
    if "llm/llama_server.go" in blobs:
        defaults["runs-server"] = True
    elif flash:
        defaults["flash-architectures"] = re.findall(r'"([\w-]+)"', flash[1])
    return {FRONT_END: defaults}


def python_defaults(repo: DownstreamRepo, blobs: Blobs) -> Features:
    """Read the default arguments of llama-cpp-python's `Llama`. Empty if they are not understood."""
    source = repo.text(blobs, "llama_cpp/llama.py")
    defaults: dict[str, object] = {}
    for name in ("n_ctx", "n_batch", "n_ubatch", "n_gpu_layers"):
        argument = re.search(rf"(?m)^ +{name}: int = (-?\d+),", source)
        if argument:
            defaults[name] = int(argument[1])
    if "n_ctx" not in defaults:
        return {}
    return {FRONT_END: {**defaults, **profile_of("llama-cpp-python").setting_forms}}
