"""What a build accepts in a file: its types, its limits, and its checks with the lines that they print.

Reads `gguf_init_from_file`, `llama_model_loader`, `enum ggml_type`, `enum llama_ftype`, and GGML_QUANT_SIZES.
"""

import math
import re

from .. import cpp
from ..tree import PATTERNS, Features, Tree

# Behaviours that print nothing, and are recognised by their code.
_LOADER_MARKERS = {
    "reads-gguf": r"gguf_init_from_",
    "checks-extra-dimensions": r"i >= ne\.size\(\) && cur->ne\[i\] != 1",
    "checks-skipped-tensors": r"check_tensor_dims\(tn\b(?s:.*)buft_for_tensor\(",
    "bool-arrays": r"case GGUF_TYPE_BOOL:\s*case GGUF_TYPE_UINT32",
    "unsigned-arrays": r"case GGUF_TYPE_UINT32:\s*case GGUF_TYPE_INT32",
}
# Whole string literals, the preferred one first.
_ARCHITECTURE_MESSAGES = {
    "unknown-architecture": ["unknown model architecture: '"],
    "architecture-without-loader": ["unsupported model architecture: '", "unknown architecture"],
    "projector-as-model": ['CLIP cannot be used as main model[^"]*'],
}
_ASSERTION_FORMAT = "GGML_ASSERT(%s) failed"
_MISSING_TENSOR_FORMAT = "missing tensor '%s'"


def container(tree: Tree) -> Features:
    """Extract the checks and limits of ggml's GGUF reader, `gguf_init_from_file`."""
    # In early builds the reader is the last part of ggml.c.
    _, start, rest = tree["gguf"].partition("struct gguf_")
    reader = start + rest
    behaviour: dict[str, object] = dict(cpp.find_messages(reader, PATTERNS["messages"]["container"]))
    if _ASSERTION_FORMAT in tree["ggml.h"]:
        behaviour["assertion"] = _ASSERTION_FORMAT
    # An overflow check that divides by a dimension without first testing it for 0.
    if re.search(r"if \(ok &&\s*\(\(INT64_MAX/info\.t\.ne\[1\]", reader):
        behaviour["divides-by-dimension"] = True
    limits = {
        "gguf-version": cpp.capture(r"#define\s+GGUF_VERSION\s+(\d+)", tree["gguf.h"]),
        "tensor-name": cpp.capture(r"define\s+GGML_MAX_NAME\s+(\d+)", tree["ggml.h"]),
        "dimensions": cpp.capture(r"define\s+GGML_MAX_DIMS\s+(\d+)", tree["ggml.h"]),
    }
    return {"behaviour": behaviour, "limit": {name: int(value) for name, value in limits.items() if value}}


def loader(tree: Tree) -> Features:
    """Extract the checks of `llama_model_loader`, and the types that --override-kv takes."""
    source = tree["loader.h"] + tree["loader"] or cpp.block(tree["main"], "struct llama_model_loader")
    behaviour: dict[str, object] = dict(cpp.find_messages(source, PATTERNS["messages"]["loader"]))
    for name in ("missing-key", "key-type"):  # older builds check keys outside the loader
        if name not in behaviour:
            start = PATTERNS["messages"]["loader"][name].removeprefix("^")
            message = cpp.capture(rf'"({start}[^"]*)"', tree["main"])
            if message:
                behaviour[name] = message
    behaviour |= _architecture_messages(tree)
    for name, pattern in _LOADER_MARKERS.items():
        if re.search(pattern, source):
            behaviour[name] = True

    everywhere = source + tree["model"] + tree["main"]
    # Where this message exists, it is printed before the loader's own can be.
    if _MISSING_TENSOR_FORMAT in everywhere and "checks-skipped-tensors" not in behaviour:
        behaviour["missing-tensor"] = _MISSING_TENSOR_FORMAT
    # The width to which llama_format_tensor_shape pads each dimension.
    width = cpp.capture(r'"%(\d)" PRId64, ne\.at\(0\)', everywhere + tree["utilities"])
    if width:
        behaviour["shape-width"] = int(width)
    overrides = re.findall(r"LLAMA_KV_OVERRIDE_(?:TYPE_)?(INT|FLOAT|BOOL|STR)\b", tree["llama.h"])
    return {"behaviour": behaviour, "override_type": {name.lower(): True for name in overrides}}


def _architecture_messages(tree: Tree) -> dict[str, str]:
    messages = {}
    for name, patterns in _ARCHITECTURE_MESSAGES.items():
        for pattern in patterns:
            literal = f'"({pattern})"'
            message = cpp.capture(literal, tree["model"]) or cpp.capture(literal, tree["main"])
            if message.endswith("'"):  # the code appends the name and the closing quote
                message += "%s'"
            if message:
                messages[name] = message
                break
    return messages


def markers(tree: Tree) -> Features:
    """Extract the facts that the mere presence of some code shows. data/patterns.json lists them."""
    features: Features = {}
    for kind, markers_by_name in PATTERNS["markers"].items():
        features[kind] = {}
        for name, marker in markers_by_name.items():
            if any(re.search(marker["pattern"], tree[role]) for role in marker["roles"]):
                features[kind][name] = True
    return features


def checks(tree: Tree) -> Features:
    """Extract the line that a build prints for each of the checks that data/patterns.json locates."""
    features: Features = {}
    for kind, checks_by_name in PATTERNS["checks"].items():
        features[kind] = {}
        for name, check in checks_by_name.items():
            code = next(filter(None, (tree[role] for role in check["roles"])), "")
            if "functions" in check:
                code = cpp.function(code, *check["functions"])
            features[kind] |= cpp.find_messages(code, {name: check["pattern"]})
    return features


def release(tree: Tree) -> Features:
    """Extract the version number that CMakeLists.txt states, in builds that have one."""
    parts = re.findall(r"set\(LLAMA_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)", tree["cmake"])
    if len(parts) != 3:
        return {"behaviour": {}}
    return {"behaviour": {"release-number": ".".join(parts)}}


# Tensor types, their sizes, and the names of whole-file quantisations

# GGMLQuantizationType.X: (256, 2 + QK_K // 4)
_BLOCK_SIZE = re.compile(r"GGMLQuantizationType\.(\w+):\s*\((\w+),\s*([\w\s+*/]+)\)")


def types(tree: Tree) -> Features:
    """Extract tensor types and file types by their ids, and each tensor type's block size."""
    enumerators = cpp.enumerators(cpp.block(tree["ggml.h"], "enum ggml_type"))
    limits = {}
    count = enumerators.pop("GGML_TYPE_COUNT", None)
    if count:
        limits["tensor-type-count"] = count
    names = {str(type_id): constant.removeprefix("GGML_TYPE_") for constant, type_id in enumerators.items()}
    sizes = _block_sizes(tree["constants.py"])

    file_types = {}
    for constant, type_id in cpp.enumerators(cpp.block(tree["llama.h"], "enum llama_ftype")).items():
        name = cpp.capture(r"^LLAMA_FTYPE_(?:MOSTLY|ALL)_(\w+)", constant)
        if name:
            file_types[str(type_id)] = name
    return {
        "tensor_type": names,
        "limit": limits,
        "type_size": {name: sizes[name] for name in names.values() if name in sizes},
        "file_type": file_types,
    }


def _block_sizes(source: str) -> dict[str, list[int]]:
    """Return [elements, bytes] per block: the tree's own figures, or else the installed gguf package's."""
    from gguf.constants import GGML_QUANT_SIZES

    sizes = {tensor_type.name: list(size) for tensor_type, size in GGML_QUANT_SIZES.items()}
    constants = {name: int(value) for name, value in re.findall(r"(?m)^(QK\w*) = (\d+)", source)}
    for name, elements, size in _BLOCK_SIZE.findall(source):
        try:
            sizes[name] = [_calculate(elements, constants), _calculate(size, constants)]
        except (ValueError, ZeroDivisionError):
            continue
    return sizes


def _calculate(formula: str, constants: dict[str, int]) -> int:
    """Calculate a sum of terms like `3 * QK_K // 8`."""
    total = 0
    for term in formula.replace(" ", "").split("+"):
        factors, _, divisor = term.partition("//")
        product = math.prod(constants.get(factor) or int(factor) for factor in factors.split("*"))
        total += product // int(divisor or 1)
    return total
