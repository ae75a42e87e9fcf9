"""The projector types that load, the keys and tensors that each needs, and the sizes of their outputs.

Reads PROJECTOR_TYPE_NAMES, `mtmd_decode_use_non_causal`, and in clip.cpp `load_hparams`, `load_tensors`,
`clip_image_build_graph` and `clip_n_mmproj_embd`. What is needed only under a condition is left out.
In a name, {prefix} stands for the encoder's prefix, and {layer} for a layer's number.
"""

import re
from typing import NamedTuple

from .. import cpp
from ..tree import Features, Tree

_TYPE_SWITCH = re.compile(r"\bswitch\s*\([\w.>-]*proj_type(?:\(\))?\)\s*\{")
# builder = make_unique<clip_graph_x>(...); or res = graph.build_x();
_BUILDS_GRAPH = re.compile(r"\b(?:builder|res) = .*(?:graph|build)")
# if (proj_type == OLD_NAME) { proj_type = OTHER;
_ALIAS = re.compile(r"proj_type == (\w+)\)\s*\{\s*[\w.]*proj_type =[^=]")
# return model.member->ne[1]; perhaps multiplied by (1 + deepstack layers)
_WIDTH = re.compile(
    r"[\s{]*return\s+(?:[\w.>-]*[.>])?(?P<member>\w+)->ne\[(?P<axis>\d)\]"
    r"\s*(?:;|\*\s*\(1 \+ [\w.>-]*deepstack)"
)


def projectors(tree: Tree) -> Features:
    """Extract the projector types, the keys that name them, and the checks on them."""
    loadable = _loadable_types(tree)
    messages = cpp.find_messages(tree["projector"], {"unknown-projector": r"^unknown projector type: %s"})
    messages |= cpp.find_messages(
        tree["multimodal"], {"projector-width": r"^mismatch between text model.*and mmproj"}
    )
    widths = {}
    if "projector-width" in messages:
        widths = _widths(tree, loadable)
    keys = re.findall(r'#define\s+KEY_\w*PROJ_TYPE\s+"([\w.]+)"', tree["projector.h"])
    first_lines = {name: message.splitlines()[0] for name, message in messages.items()}
    return {
        "projector": dict.fromkeys(loadable.values(), True),
        "projector_key": dict.fromkeys(keys, True),
        "projector_width": widths,
        "behaviour": first_lines,
    }


def _switches(text: str) -> list[dict[str, str]]:
    """Return the cases of every switch over the projector type."""
    return [cpp.cases(cpp.body_after(head)) for head in _TYPE_SWITCH.finditer(text)]


def _loadable_types(tree: Tree) -> dict[str, str]:
    """Return the constants and names of the types for which a graph can be built."""
    names = cpp.name_table(tree["projector.h"], "PROJECTOR_TYPE_NAMES")
    builders = {}
    for switch in _switches(tree["projector-graph"]):
        if any(map(_BUILDS_GRAPH.search, switch.values())):
            builders = switch
            break
    if "ABORT" not in builders.get("default", ""):  # some graph is built for every type
        return names
    supported = {*builders, *_ALIAS.findall(tree["projector"])}
    return {constant: name for constant, name in names.items() if constant in supported}


def _widths(tree: Tree, loadable: dict[str, str]) -> dict[str, object]:
    """Return the tensor and the axis for each type whose width is simply a tensor's dimension."""
    source = tree["projector"]
    name_formats = dict(re.findall(r'#define\s+(TN_\w+)\s+"([^"]+)"', tree["projector.h"]))
    width_cases = next(iter(_switches(cpp.function(source, "n_mmproj_embd"))), {})
    switches = _switches(source)
    widths: dict[str, object] = {}
    for constant, name in loadable.items():
        width = _WIDTH.match(width_cases.get(constant, ""))
        if not width:
            continue
        own_code = " ".join(switch.get(constant, "") for switch in switches)
        tensor = _tensor_loaded_into(width["member"], own_code, name_formats)
        if tensor:
            widths[name] = {"tensor": tensor, "axis": int(width["axis"])}
    return widths


def _tensor_loaded_into(member: str, code: str, name_formats: dict[str, str]) -> str | None:
    """Return the name in `model.member = get_tensor(format(TN_X, 2, "weight"))`, if there is just one."""
    pattern = rf"\.{member}\s*=\s*get_tensor\((?:\w*format\()?(TN_\w+)((?:,\s*(?:\d+|\"\w+\"))*)\s*\)"
    calls = set(re.findall(pattern, code))
    if len(calls) != 1:
        return None
    macro, argument_list = calls.pop()
    if macro not in name_formats:
        return None
    arguments = iter(re.findall(r"\w+", argument_list))
    return re.sub(r"%[ds]", lambda _: next(arguments, "?"), name_formats[macro])


# The keys and tensors without which a projector does not load

# NAME, or format(NAME, prefix, il, "weight")
_NAME = r'(?:\w*format\((?P<format>\w+)(?P<arguments>(?:,\s*(?:\w+|"[^"]*"))*)\s*\)|(?P<macro>\w+))'
_KEY_READ = re.compile(
    rf"\bget_(?P<type>u32|i32|f32|bool|string|arr)\w*\({_NAME}\s*,\s*[\w.]+\s*(?:,(?P<required>[^;()]*))?\);"
)
_TENSOR_READ = re.compile(rf"=\s*get_tensor\({_NAME}\s*(?:,\s*(?P<required>!?\w+))?\);")
_LAYER_LOOP = re.compile(r"for \(int il = 0; il < (?P<count>hparams\.n_layer|n_layers_to_load); \+\+il\) \{")
_SETS_LAYERS = re.compile(r"hparams\.n_layer\s*[-+]?=[^=]")
_UNLESS_EXPERTS = "!is_moe"  # the rule exempts a layer with experts from the feed-forward tensors
_PLACEHOLDERS = {"prefix": "{prefix}", "il": "{layer}"}
_MESSAGES = {"missing-key": "Key not found", "missing-tensor": "unable to find tensor"}


class _Source(NamedTuple):
    """The parts of the loader that say what it needs."""

    macros: dict[str, str]
    types: dict[str, str]
    """The name of each type's constant."""
    key_code: str
    tensor_code: str


def projector_loader(tree: Tree) -> Features:
    """Extract the encoders that a projector can hold, and what each encoder and each type needs."""
    code = tree["projector"]
    source = _Source(
        macros=dict(re.findall(r'#define\s+((?:KEY|TN)_\w+)\s+"([^"]+)"', tree["projector.h"])),
        types=cpp.name_table(tree["projector.h"], "PROJECTOR_TYPE_NAMES"),
        key_code=cpp.function(code, "void load_hparams"),
        tensor_code=cpp.function(code, "void load_tensors"),
    )
    encoders = _encoders(source)
    if not encoders or not _TYPE_SWITCH.search(source.tensor_code):
        return {}
    loader: dict[str, object] = {"layer-tensors": _layer_tensors(source)}
    for message in cpp.thrown_messages(code):
        loader |= {name: message for name, text in _MESSAGES.items() if message.startswith(text)}
    if re.search(r"if \(!proj_type\.empty\(\)\)", source.key_code):
        loader["default-type"] = source.types.get(cpp.capture(r"projector_type proj_type = (\w+);", code))
    skips_audio = " ".join(re.findall(r"skip_audio = [^;]*", code))
    loader["types-without-audio"] = _types_in(skips_audio, source)
    return {
        "projectors/loader": {name: value for name, value in loader.items() if value},
        "projectors/encoders": encoders,
        "projectors/types": _types(source),
    }


def _encoders(source: _Source) -> dict[str, object]:
    """Describe each kind of encoder, by the prefix of its keys: "vision", "audio" and so on."""
    encoders: dict[str, object] = {}
    for macro, flag in source.macros.items():
        kind = cpp.capture(r"^KEY_HAS_(\w+)_ENC$", macro).lower()
        condition = f"is_{kind}"
        if not kind or not re.search(rf"\b{condition}\b", source.key_code):
            continue
        code = cpp.unconditional(source.key_code, true_conditions=[condition])
        keys = _keys(code, source)
        if "KEY_IMAGE_MEAN" in code:
            keys |= {source.macros[name]: "arr" for name in ("KEY_IMAGE_MEAN", "KEY_IMAGE_STD")}
        encoders[kind.replace("_", ".")] = {"flag": flag, "keys": keys}
    return encoders


def _types(source: _Source) -> dict[str, object]:
    key_cases = _cases(source.key_code)
    tensor_cases = _cases(source.tensor_code)
    replaced = _ALIAS.findall(source.key_code)
    types: dict[str, object] = {}
    for constant, name in source.types.items():
        if constant in replaced or constant not in tensor_cases:
            continue
        code = cpp.unconditional(tensor_cases[constant])
        reads = [read for read in _TENSOR_READ.finditer(code) if read["required"] in (None, "true")]
        tensors = [tensor for read in reads if (tensor := _name(read, source)) and "{" not in tensor]
        keys = _keys(cpp.unconditional(key_cases.get(constant, "")), source, constant)
        types[name] = {"keys": keys, "tensors": tensors}
    return types


def _cases(function: str) -> dict[str, str]:
    """Return the cases of a function's longest switch over the projector's type."""
    switches = [cpp.body_after(head) for head in _TYPE_SWITCH.finditer(function)]
    return cpp.cases(max(switches, key=len, default="{}"))


def _keys(code: str, source: _Source, constant: str = "") -> dict[str, str]:
    """Return the keys that the code requires, with their types. `constant` is that of a projector type."""
    keys = {}
    for read in _KEY_READ.finditer(code):
        key = _name(read, source)
        if key and _is_required((read["required"] or "true").strip(), code, constant):
            keys[key] = read["type"].replace("string", "str")
    return keys


def _is_required(condition: str, code: str, constant: str) -> bool:
    """Tell whether a condition is true, or lists this type: `proj_type == A || proj_type == B`."""
    condition = cpp.capture(rf"bool {re.escape(condition)} =([^;]*);", code) or condition
    alternatives = [alternative.strip() for alternative in condition.split("||")]
    return "true" in alternatives or f"model.proj_type == {constant}" in alternatives


def _layer_tensors(source: _Source) -> dict[str, list[str]]:
    """Return the tensors that every layer needs, each with the types that do without it."""
    loop = _LAYER_LOOP.search(source.tensor_code)
    if not loop:
        return {}
    has_layers = "has_standard_layers" if loop["count"] == "n_layers_to_load" else "true"
    without_layers = _exempt_types(has_layers, source)
    if without_layers is None:
        return {}
    without_layers += _types_with_own_layer_count(source)
    tensors = {}
    for read in _TENSOR_READ.finditer(cpp.unconditional(cpp.body_after(loop))):
        name = _name(read, source)
        exempt = _exempt_types(read["required"] or "true", source)
        if name and exempt is not None:
            tensors[name] = sorted({*without_layers, *exempt})
    return tensors


def _exempt_types(condition: str, source: _Source) -> list[str] | None:
    """Return the types for which a condition is false. None if it depends on more than the type."""
    if condition in ("true", _UNLESS_EXPERTS):
        return []
    definition = cpp.capture(rf"const bool {condition} =([^;]*);", source.tensor_code)
    comparison = r"model\.proj_type != \w+"
    if not definition or re.sub(rf"{comparison}|&&|[\s()]", "", definition):
        return None
    return _types_in(definition, source)


def _types_with_own_layer_count(source: _Source) -> list[str]:
    """Return the types for which the loader replaces the number of layers that the file states."""
    constants = [constant for constant, case in _cases(source.key_code).items() if _SETS_LAYERS.search(case)]
    for branch in cpp.ifs(source.tensor_code):
        if _SETS_LAYERS.search(branch.body):
            constants.append(branch.condition)
    return _types_in(" ".join(constants), source)


def _types_in(code: str, source: _Source) -> list[str]:
    """Return the names of the types whose constants occur in the code."""
    return [source.types[word] for word in re.findall(r"\w+", code) if word in source.types]


def _name(read: re.Match[str], source: _Source) -> str | None:
    """Return the name of the key or tensor that a call reads. None if it depends on a variable."""
    name = source.macros.get(read["format"] or read["macro"])
    if not name:
        return None
    for argument in re.findall(r'\w+|"[^"]*"', read["arguments"] or ""):
        if not argument.startswith('"') and not argument.isdigit() and argument not in _PLACEHOLDERS:
            return None
        name = re.sub(r"%[ds]", _PLACEHOLDERS.get(argument, argument.strip('"')), name, count=1)
    return name


# The projectors whose images must fit in one micro-batch


def images(tree: Tree) -> Features:
    """Extract "startup/images". It is empty if the server itself shrinks images to fit."""
    sizes: dict[str, object] = {}
    if "cap image_max_tokens" in tree["server"]:
        return {"startup/images": sizes}
    names = cpp.name_table(tree["projector.h"], "PROJECTOR_TYPE_NAMES")
    load_hparams = cpp.function(tree["projector"], "load_hparams")
    settings = cpp.cases(cpp.block(load_hparams, r"switch \((?:\w+\.)*proj_type\)"))
    for constant, test in _non_causal_projectors(tree["multimodal"]).items():
        if constant not in names:
            continue
        code = settings.get(constant, "")
        sizes[names[constant]] = {
            "max_tokens": int(cpp.capture(r"set_limit_image_tokens\(\d+, (\d+)\)", code) or 0),
            "merged_patches": int(cpp.capture(r"(?:n_merge|proj_scale_factor) = (\d+);", code) or 1),
            "except_widths": [int(width) for width in re.findall(r"n_embd\w* != (\d+)", test)],
        }
    return {"startup/images": sizes}


def _non_causal_projectors(source: str) -> dict[str, str]:
    """Map each projector whose tokens attend to each other to the code that says so."""
    function = cpp.function(source, "mtmd_decode_use_non_causal")
    switch = cpp.block(function, r"switch \(.*\)")
    if switch:
        return {constant: code for constant, code in cpp.cases(switch).items() if "return false" not in code}
    return dict.fromkeys(re.findall(r"== (PROJECTOR_TYPE_\w+)", function), "")
