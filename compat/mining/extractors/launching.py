"""What a build's programs do before they load a model: take defaults, pick a file for -hf, and read presets.

Reads `common_params`, `llama_model_default_params`, `find_best_model`, common/preset.cpp and the router.
"""

import re

from ...launch.command import PROGRAMS
from ...launch.launch import PRESETS
from ...sources.references import DOWNLOAD
from .. import cpp
from ..tree import PATTERNS, Features, Tree

_BOOLEANS = {"true": 1, "false": 0}
# if (params.n_parallel < 0) { params.n_parallel = 4;
_AUTOMATIC_SLOTS = re.compile(
    r"if \(params\.n_parallel (?P<comparison><|==) [^{]*\{[^}]*n_parallel = (?P<slots>\d+);"
)


def launching(tree: Tree) -> Features:
    """Extract the defaults that decide how much memory a launch takes, and which states roll back."""
    return {
        "default": _defaults(tree),
        "state_rollback": dict.fromkeys(_architectures_with_rollback(tree["arch"]), True),
    }


def _defaults(tree: Tree) -> dict[str, object]:
    defaults: dict[str, object] = {}
    parameters = cpp.block(tree["common.h"], r"struct (?:common|gpt)_params")
    for name in PATTERNS["defaults"]:
        value = cpp.capture(rf"\b{name}\s*=\s*(-?\d+|true|false);", parameters)
        if value in _BOOLEANS:
            defaults[name] = _BOOLEANS[value]
        elif value:
            defaults[name] = int(value)

    # The bool, which was off, became an enum that is automatic.
    flash_attention = cpp.capture(r"\b(flash_attn(?:_type)?)\s*=\s*\w+;", parameters)
    if flash_attention:
        defaults["flash_attn"] = {"flash_attn": "off", "flash_attn_type": "auto"}[flash_attention]

    speculative = cpp.block(tree["common.h"], r"struct common_params_speculative(?:_draft)?")
    draft_length = cpp.capture(r"\bn_max\s*=\s*(\d+);", speculative)
    if draft_length:
        defaults["draft_n_max"] = int(draft_length)

    # The fields are named only in comments. n_gpu_layers is the first that is a number.
    model_defaults = cpp.function(tree["model"] + tree["main"], "llama_model_default_params")
    gpu_layers = cpp.capture(r"[{,]\s*(-?\d+),", model_defaults)
    if gpu_layers:
        defaults["n_gpu_layers"] = int(gpu_layers)

    automatic = _AUTOMATIC_SLOTS.search(tree["server-main"])
    if automatic:
        defaults["auto_slots"] = {
            "slots": int(automatic["slots"]),
            "also_for_one": automatic["comparison"] == "==",
        }
    return defaults


def _architectures_with_rollback(source: str) -> list[str]:
    """Return the architectures whose recurrent state can be rolled back after a rejected draft."""
    constants = re.findall(r"case (LLM_ARCH_\w+)", cpp.function(source, "llm_arch_supports_rs_rollback"))
    names = cpp.name_table(source, "LLM_ARCH_NAMES")
    return [names[constant] for constant in constants if constant in names]


# Downloads, programs and presets


def download(tree: Tree) -> Features:
    """Extract how -hf picks a repo's file. The builds that let the hub pick have few of these facts."""
    source = tree["download"]
    picking = cpp.function(source, "find_best_model")
    default_tags = cpp.strings(cpp.block(picking, r"tags\s*="))
    facts: dict[str, object] = {}
    if '"preset.ini"' in source:
        facts["repo-presets"] = "router"
    elif '/preset.ini"' in tree["arguments"]:
        facts["repo-presets"] = "section"
    if not default_tags:
        return {DOWNLOAD: facts}

    filters = picking + cpp.function(source, "gguf_filename_is_model")
    skipped = re.findall(r'\.find\("([^"]+)"\)\s*==\s*std::string::npos', filters)
    skipped += re.findall(r'\{\s*"\w+",\s*"([^"]+)"', cpp.block(source, r"> sidecars\s*="))
    facts |= {"default-tags": default_tags, "skipped-names": sorted(set(skipped))}
    if re.search(r'std::regex pattern\("\(\^', picking):
        facts["anchors-tag"] = True
    if not re.search(r"if \(tag\.empty\(\)\)", picking):
        facts["ignores-unknown-tag"] = True
    if "spec_sidecar_found" in tree["arguments"]:
        facts["draft-repo-has-side-files"] = True
    if re.search(r"opts_spec\.download_\w+\s*= true", tree["arguments"]):
        facts["infers-draft-type"] = True
    if "tag" in re.findall(r"\w+", cpp.capture(r"find_best_sibling\(([^)]*)\)\s*\{", source)):
        facts["drafts-by-tag"] = True
    return {DOWNLOAD: facts}


def programs(tree: Tree) -> Features:
    """Extract whether a build lacks the program `llama`. Reads the top CMakeLists.txt."""
    folders = re.findall(r"add_subdirectory\((\w+)", tree["cmake"])
    if "examples" in folders and "app" not in folders:
        return {PROGRAMS: {"only-separate": True}}
    return {PROGRAMS: {}}


def presets(tree: Tree) -> Features:
    """Extract how the router reads its presets and its folder of models, and whether config.ini is read."""
    source = tree["presets"]
    facts: dict[str, object] = dict(cpp.find_messages(source, {"unknown-key": "not recognized in preset"}))
    if source:
        facts["unreadable"] = cpp.capture(r'"(failed to parse [^"]*)"', source) + "%s"
    if re.search(r'name == "\*"', source):
        facts["shared-section"] = True
    if '"config.ini"' in tree["arguments"]:
        facts["reads-config"] = True
    draft_prefixes = cpp.strings(cpp.block(source, r"draft_prefixes\[\]\s*="))
    if draft_prefixes:
        facts["draft-prefixes"] = draft_prefixes
    return {PRESETS: facts | _loading_at_startup(tree)}


def _loading_at_startup(tree: Tree) -> dict[str, object]:
    """Extract the router's limit on the models that it loads as it starts. Reads `server_models`."""
    source = tree["router"]
    message = cpp.capture(r'"(number of models to load on startup[^"]*)"', source)
    limit = cpp.capture(r"\bmodels_max\s*=\s*(\d+);", tree["common.h"])
    if not message or not limit:
        return {}
    facts: dict[str, object] = {"too-many-at-startup": message, "models-max": int(limit)}
    if re.search(r"LOAD_ON_STARTUP, val\)\)", source):
        facts["any-value-loads-at-startup"] = True
    return facts
