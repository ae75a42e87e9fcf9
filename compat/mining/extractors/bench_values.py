"""What llama-bench demands of its flags' values, most of which are lists. Reads `parse_cmd_params`."""

import re
from typing import NamedTuple

from ...table.kinds import FlagFacts, ValueKind
from .. import cpp
from .argument_values import Definitions, Handler, compared_words, describe

_CONVERTING_SPLIT = re.compile(r"split<(?P<type>int|bool)>\(value,")
_TEXT_SPLIT = re.compile(r"split<std::string>\(value,")
_NAME_FUNCTIONS = ("ggml_type_from_name", "output_format_from_str")
_SYNTAXES: dict[ValueKind, str] = {
    "int-pair": r"p\.size\(\) != 2\b.*stoi\(p\[1\]\)",
    "device-lists": r"parse_devices_arg\(",
    "placement-lists": r"buft_list\.find\(buffer_type\)",
}


class BenchSource(NamedTuple):
    """The code in which llama-bench's handlers find what they call."""

    text: str
    split_throws: bool
    """Whether `string_split` refuses an item that it cannot convert."""
    definitions: Definitions


def describe_list(handler: Handler, source: BenchSource) -> FlagFacts:
    """Return the facts about the value of one of llama-bench's flags."""
    body = handler.body
    if handler.arity != 1:
        return describe(handler, source.definitions)
    for kind, pattern in _SYNTAXES.items():
        if re.search(pattern, body):
            return {"takes": [kind]}
    if "parse_int_range(value" in body:
        may_be_negative = re.search(r"parse_int_range\(value, ?true", body)
        return {"takes": ["ranges"]} if may_be_negative else {"takes": ["ranges"], "least": 0}
    if split := _CONVERTING_SPLIT.search(body):
        facts: FlagFacts = {"takes": ["bool" if split["type"] == "bool" else "int"], "separator": ","}
        if not source.split_throws:
            facts["is_lenient"] = True
        return facts
    facts = _describe_item(handler, source).copy()
    if _TEXT_SPLIT.search(body):
        facts["separator"] = ",;/" if "[;/]+" in body else ","
    return facts


def _describe_item(handler: Handler, source: BenchSource) -> FlagFacts:
    body = handler.body
    if "rpc" in body:  # whether the servers answer is not a matter of spelling
        return {"takes": ["text"]}
    if "cpu_mask" in body:
        return {"takes": ["cpu-mask"]}
    for function in _NAME_FUNCTIONS:
        if f"{function}(" in body:
            words = cpp.compared(cpp.function(source.text, function), r"\b\w+")
            return {"takes": ["word"], "words": words} if words else {"takes": ["unknown"]}
    # What remains is a handler like those of the other programs, once the item is called the value.
    body = re.sub(r"std::string\((\"\w*\")\)", r"\1", body.replace("std::string value(value);", ""))
    if item := cpp.capture(r"for \(const auto & (\w+) : p\)", body):
        body = re.sub(rf"\b{item}\b", "value", body)
    if "invalid_param = true" in body and (words := compared_words(body, source.definitions)):
        return {"takes": ["word"], "words": words}
    return describe(handler._replace(body=body), source.definitions)
