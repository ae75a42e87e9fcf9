"""What a build does with a vocabulary: its tokenizers, its checks, its keys, and the tokens that it needs.

Reads `llama_vocab::impl::load`, which was `llm_load_vocab` before, and `llm_tokenizer_bpe`. A token's role is
the X of `special_X_id`, such as "eos". `stop_code` is the part that builds the list of stop tokens.
"""

import hashlib
import json
import re
from functools import lru_cache

from ...table.kinds import FORCED_BOS, SPLITTING
from .. import cpp
from ..tree import PATTERNS, Features, Tree

_SCALAR_TYPES = {"uint32_t": "u32", "bool": "bool", "std::string": "str"}
_ELEMENT_TYPES = {
    "STRING": "str",
    "INT32": "i32",
    "UINT32": "u32",
    "FLOAT32": "f32",
    "INT8": "i8",
    "UINT8": "u8",
}


def vocabulary(tree: Tree) -> Features:
    """Extract tokenizers, pre-tokenizers, special and stop tokens, and the checks on them."""
    body = cpp.function(tree["vocab"], "llama_vocab::impl::load")
    if not body:
        body = cpp.function(tree["model"] + tree["main"], "llm_load_vocab", "llama_model_load_internal")
    if "tokenizer_" not in body:
        return {}
    body += cpp.function(tree["vocab"], r"llama_vocab::impl::load_\w+")
    body = _with_sets_spelt_out(body, tree["vocab"])
    is_eog = cpp.function(tree["vocab"] + tree["main"], "llama_token_is_eog_impl", "llama_token_is_eog")
    return _features(body, is_eog, cpp.block(tree["arch"], r"LLM_KV_NAMES\s*="))


@lru_cache(maxsize=2)  # the files change far more often than these parts of them
def _features(body: str, is_eog: str, key_table: str) -> Features:
    key_names = cpp.name_pairs(key_table)
    body = body.replace("vocab.special_", "special_")
    # The function first finds the special tokens, and then builds the list of stop tokens.
    detection_code, _, stop_code = body.partition("special_eog_ids.clear()")

    behaviour: dict[str, object] = dict(cpp.find_messages(body, PATTERNS["messages"]["vocabulary"]))
    fallback = re.search(r"using default tokenizer: '(?P<name>\w+)'(?P<rest>[^}]*)", body)
    if fallback and "return" not in fallback["rest"]:  # builds that return there are left with no tokens
        behaviour["tokenizer-fallback"] = fallback["name"]
    behaviour["stop-roles"] = _stop_roles(stop_code, is_eog)
    behaviour["special-keys"] = _id_keys(body, key_names)
    needed = _needed_tokens(body, key_names)
    if needed:
        behaviour["needed-tokens"] = needed
    dropped = _dropped_stops(stop_code)
    if dropped:
        behaviour["dropped-stops"] = dropped
    return {
        "behaviour": behaviour,
        "tokenizer": _tokenizers(body),
        "pre_tokenizer": _pre_tokenizers(body, stop_code),
        "end_of_generation": dict.fromkeys(_stop_texts(stop_code), True),
        "token_role": _texts_by_role(detection_code),
        "vocabulary_key": _scalar_key_types(body, key_names) | _array_key_types(body, key_names),
    }


def _scalar_key_types(body: str, key_names: dict[str, str]) -> dict[str, list[str]]:
    """Return the type that each key must have, from `get_key(LLM_KV_X, variable)`."""
    types = {}
    for constant, variable in re.findall(r"get_key\((LLM_KV_\w+),\s*([\w.]+)", body):
        declared = cpp.capture(rf"(uint32_t|bool|std::string)\s+{re.escape(variable)}\b", body)
        if declared and constant != "LLM_KV_VOCAB_SIZE":
            types[key_names[constant]] = [_SCALAR_TYPES[declared]]
        # The rest are members, which are declared elsewhere.
        elif variable.endswith(("tokenizer_pre", "tokenizer_model")):
            types[key_names[constant]] = ["str"]
        elif variable.endswith(("add_space_prefix", "remove_extra_whitespaces")):
            types[key_names[constant]] = ["bool"]
    return types


def _array_key_types(body: str, key_names: dict[str, str]) -> dict[str, list[str]]:
    """Return the types allowed in arrays, from `if (type != GGUF_TYPE_X) { throw "invalid gguf type" }`."""
    types = {}
    for branch in cpp.ifs(body):
        constant = cpp.capture(r'^\{\s*throw[^;]*"invalid gguf type[^;]*(LLM_KV_\w+)', branch.body)
        allowed = [name for name in re.findall(r"!= GGUF_TYPE_(\w+)", branch.condition) if name != "ARRAY"]
        if constant and allowed:
            types[key_names[constant]] = [f"arr[{_ELEMENT_TYPES[name]}]" for name in allowed]
    return types


# Special tokens and stop tokens

_TOKEN_TEXT = r"t\.first|text"
"""A pattern for the variable that holds a token's text, in a loop over the vocabulary."""


def _id_keys(body: str, key_names: dict[str, str]) -> list[list[str]]:
    """Return [key, role] for each key that gives a special token's id, in the order of reading."""
    pairs = []
    # { LLM_KV_X, special_x_id }
    for constant, role in re.findall(r"\{\s*(LLM_KV_\w+),\s*special_(\w+)_id\s*\}", body):
        pairs.append([key_names[constant], role])
    for role, constant in re.findall(r"GGUF_GET_KEY\(ctx, special_(\w+)_id,.*?(LLM_KV_\w+)", body):
        pairs.append([key_names[constant], role])
    return pairs


def _texts_by_role(detection_code: str) -> dict[str, object]:
    """Return the texts by which a build finds a special token whose id the file does not give."""
    roles: dict[str, object] = {}
    # if (t.first == "<end>") { special_eot_id = t.second;
    for branch in cpp.ifs(detection_code):
        role = cpp.capture(r"^\{\s*special_(\w+)_id\s*=\s*t\.second", branch.body)
        if not role:
            continue
        texts = cpp.compared(branch.condition, _TOKEN_TEXT)
        if not texts:
            continue
        detection = {"texts": texts, "warns": "control-looking" in branch.body}
        if "TOKEN_TYPE_CONTROL" in branch.condition:
            detection["control_only"] = True
        roles[role] = detection
    return roles


def _stop_roles(stop_code: str, is_eog: str) -> list[str]:
    """Return the roles whose tokens end generation. Before the list, `llama_token_is_eog` decided."""
    if stop_code:
        roles = re.findall(r"special_eog_ids\.insert\(special_(\w+)_id\)", stop_code)
    else:
        roles = re.findall(r"llama_token_(eo\w)(?:_impl)?\(", is_eog) or ["eos"]
    return list(dict.fromkeys(roles))


def _stop_texts(stop_code: str) -> list[str]:
    """Return the texts that make a token end generation, whatever the pre-tokenizer."""
    texts = []
    for branch in cpp.ifs(stop_code):
        if "special_eog_ids.insert(t.second)" in branch.body:
            for_all_pre_tokenizers = re.sub(r"pre_type ==[^\n]*", "", branch.condition)
            texts += cpp.compared(for_all_pre_tokenizers, _TOKEN_TEXT)
    return texts


def _dropped_stops(stop_code: str) -> list[dict[str, object]]:
    """Return the texts that are taken off the stop list when others are on it.

    A rule's "if" holds groups of texts. It applies when the list has one text from each group.
    """
    texts_of_variable: dict[str, list[str]] = {}
    rules: list[dict[str, object]] = []
    for branch in cpp.ifs(stop_code):
        # if (text == "<a>") { has_a = true; a_id = tid; }
        texts = cpp.compared(branch.condition, r"[\w.\[\]]*text")
        if texts:
            for variable in re.findall(r"(\w+)\s*=\s*(?:true|tid);", branch.body):
                texts_of_variable[variable] = texts
            continue
        # if (has_a && has_b || has_c) { special_eog_ids.erase(a_id);
        erased = cpp.capture(r"^\{\s*special_eog_ids\.erase\((\w+)\)", branch.body)
        if erased:
            for alternative in branch.condition.split("||"):
                groups = [texts_of_variable[flag] for flag in re.findall(r"has_\w+", alternative)]
                rules.append({"drop": texts_of_variable[erased], "if": groups})
    return rules


def _needed_tokens(body: str, key_names: dict[str, str]) -> list[dict[str, object]]:
    """Return the tokens that are looked up by text when a key contains certain words.

    The first rule that applies counts.
    """
    key_of_variable = {
        variable: key_names[constant]
        for constant, variable in re.findall(r"get_key\((\w+),\s*(\w+)", body)
        if constant in key_names
    }
    rules = []
    # if (_contains_any(name, {"word"})) { _set_token_attr("<a>", ...); for (auto token : {"<b>"}) ... }
    for branch in cpp.if_chain(body, r"(?:false\s*\|\|\s*)?_contains_any\("):
        tests = re.findall(r"_contains_any\((\w+),\s*(\{[^}]*\})", branch.condition)
        tokens = []
        for single, listed in re.findall(
            rf"_set_token_attr\(({cpp.STRING})|token\s*:\s*(\{{[^}}]*\}})", branch.body
        ):
            tokens += cpp.strings(single or listed)
        rule: dict[str, object] = {
            "if": {key_of_variable[variable]: cpp.strings(words) for variable, words in tests},
            "tokens": tokens,
        }
        if "token_to_id.count" in branch.body:  # it tests for the token, and only warns
            rule["warning"] = cpp.find_message(branch.body, " ")
        rules.append(rule)
    return rules


# Tokenizers and pre-tokenizers, with what each one sets

_MODEL_VARIABLE = r"(?:vocab\.)?tokenizer_(?:name|model)"
_IN_SET = re.compile(
    r"(?<![!\w])(?P<set>\w+)\.(?:count|contains|find)\((?P<variable>tokenizer_\w+)\)"
    r"(?:\s*(?:>\s*0|!=\s*0|!=\s*\w+\.end\(\)))?+(?!\s*==)"
)


def _with_sets_spelt_out(body: str, file: str) -> str:
    """Rewrite `NAMES.count(tokenizer_pre)` as a comparison with each name in that set."""
    for test in list(_IN_SET.finditer(body)):
        names = re.findall(cpp.STRING, cpp.block(file, rf"\b{test['set']}\s*=?"))
        if names:
            body = body.replace(test.group(), " || ".join(f"{test['variable']} == {name}" for name in names))
    return body


def _tokenizers(body: str) -> dict[str, object]:
    """Return each value of tokenizer.ggml.model, with its vocabulary type and its defaults."""
    code_by_type = _code_by_vocabulary_type(body)
    found: dict[str, object] = {}
    # if (tokenizer_model == "name") { type = LLAMA_VOCAB_TYPE_X;
    for head in re.finditer(rf"\bif\s*\(\s*{_MODEL_VARIABLE}\s*==", body):
        branch, *alternatives = cpp.branches_at(body, head.start())
        vocabulary_type = cpp.capture(r"type\s*=[^;]*?LLAMA_VOCAB_TYPE_(\w+)", branch.body)
        if not vocabulary_type:
            continue
        code = branch.body
        if len(alternatives) == 1:
            (otherwise,) = alternatives
            if "return;" in otherwise.body:  # then the rest of the block runs only after this branch
                _, _, rest = body[head.start() :].partition(otherwise.body)
                code += rest[: cpp.closing("{" + rest, 0) - 1]

        settings = {"type": vocabulary_type, **_defaults(code + code_by_type.get(vocabulary_type, ""))}
        if "cannot find tokenizer merges" in code:
            settings["merges"] = True
            exempt = cpp.compared(code, "tokenizer_pre")
            if exempt:
                settings["merges_optional_for"] = exempt
        forced_pre_tokenizer = cpp.capture(r'tokenizer_pre\s*=\s*"([^"]+)"', code)
        if forced_pre_tokenizer:
            settings["pre"] = forced_pre_tokenizer
        for name in cpp.compared(branch.condition, _MODEL_VARIABLE):
            found[name] = settings
    return found


def _code_by_vocabulary_type(body: str) -> dict[str, str]:
    """Return the code that later sets each type's defaults. BPE's depends on the pre-tokenizer instead."""
    code = {}
    for branch in cpp.if_chain(body, r"(?:vocab\.)?type == LLAMA_VOCAB_TYPE_BPE"):
        vocabulary_type = cpp.capture(r"VOCAB_TYPE_(\w+)", branch.condition)
        if vocabulary_type not in ("", "BPE"):
            code[vocabulary_type] = branch.body
    return code


def _pre_tokenizers(body: str, stop_code: str) -> dict[str, object]:
    """Return each value of tokenizer.ggml.pre, with its defaults and its own stop tokens."""
    found: dict[str, object] = {}
    # if (tokenizer_pre == "name") { pre_type = LLAMA_VOCAB_PRE_TYPE_X;
    for branch in cpp.if_chain(body, r"(?:vocab\.)?tokenizer_pre(?:\.empty\(\)|\s*==\s*\"default\")"):
        settings = _defaults(branch.body)
        constant = cpp.capture(r"=\s*(LLAMA_VOCAB_PRE_TYPE_\w+)", branch.body)
        if constant:
            settings |= _own_stops(constant, stop_code)
        for name in cpp.compared(branch.condition, "tokenizer_pre"):
            found.setdefault(name, settings or True)
    return found


def _own_stops(constant: str, stop_code: str) -> dict[str, object]:
    """Return the stop tokens that are added only for one pre-tokenizer."""
    test = rf"pre_type == {constant}\b"
    settings: dict[str, object] = {}
    texts = []
    for line in re.findall(rf"{test}.*", stop_code):
        texts += cpp.compared(line, _TOKEN_TEXT)
    if texts:
        settings["stops"] = texts
    if re.search(rf"{test}\)\s*\{{\s*special_eog_ids\.insert\(special_eos_id", stop_code):
        settings["eos_stops"] = True
    return settings


def _defaults(code: str) -> dict[str, object]:
    """Return the special token ids and the BOS setting that some code assigns unconditionally."""
    for branch in list(cpp.ifs(code)):
        code = code.replace(branch.body, "{}")
    defaults: dict[str, object] = {}
    assignments = re.findall(r"special_(\w+)_id\s*=\s*(-?\w+);", code)
    ids = {role: int(value) for role, value in assignments if value.isdecimal()}
    if ids:
        defaults["ids"] = ids
    if re.search(r"add_bos\s*=\s*true", code):
        defaults["add_bos"] = True
    return defaults


# Which pre-tokenizers split text alike, and which always add a BOS token

_DIGEST_DIGITS = 8
_NOT_ABOUT_SPLITTING = {"add_bos", "add_sep", "clean_spaces"}


def pre_tokenizer_traits(tree: Tree) -> Features:
    """Extract a digest of each pre-tokenizer's patterns and settings, and those that force a BOS token."""
    source = tree["vocab"]
    cases = cpp.cases(cpp.block(source, r"switch \(vocab\.get_pre_type\(\)\)"))
    forcing = re.findall(r"pre_type == (\w+) && !add_bos\)\s*\{\s*add_bos = true", source)
    features: Features = {SPLITTING: {}, FORCED_BOS: {}}
    for branch in cpp.if_chain(source, r"tokenizer_pre\.empty\(\)"):
        constant = cpp.capture(r"=\s*(LLAMA_VOCAB_PRE_TYPE_\w+)", branch.body)
        names = cpp.compared(branch.condition, "tokenizer_pre")
        case = cases.get(constant) or cases.get("default")
        if case:
            features[SPLITTING] |= dict.fromkeys(names, _digest(case, branch.body))
        if constant in forcing:
            features[FORCED_BOS] |= dict.fromkeys(names, True)
    return features


def _digest(case: str, branch: str) -> str:
    switched_on = set(re.findall(r"(\w+) = true;", branch)) - _NOT_ABOUT_SPLITTING
    settings = [cpp.strings(case), re.findall(r"\w+ = (?:true|false)", case), sorted(switched_on)]
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:_DIGEST_DIGITS]
