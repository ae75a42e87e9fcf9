"""The flags that a build's programs take. Reads `common_params_parser_init` and the parsers before it."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from ...table.kinds import FlagFacts
from .. import cpp
from ..tree import Features, Tree
from .argument_values import Definitions, Handler, NameList, describe, error_text
from .bench_values import BenchSource, describe_list

_NAMES = rf"\{{ ?(?:{cpp.STRING},? ?)*\}}"
_DECLARATION = re.compile(rf" ?\w+_arg\( ?(?P<names>{_NAMES}), ?(?P<negative_names>{_NAMES})?")
_HANDLER = re.compile(r"\[[^\]]*\] ?\( ?\w+_params ?&[^,)]*(?P<parameters>[^)]*)\) ?\{")
_FLAG_TEST = re.compile(r'\bif ?\( ?(?:\w+\(\) && \()?arg == "-')
_NEXT_WORD = r"\bCHECK_ARG\b|if \(\+\+i >= argc\) \{[^{}]*\}|\+\+i\b(?!\))"
_ALL_PROGRAMS = "COMMON"


class Option(NamedTuple):
    """One option of a parser. Compare `common_arg` in common/arg.h."""

    names: tuple[str, ...]
    handler: Handler
    negative_names: tuple[str, ...] = ()
    variable: str = ""
    examples: tuple[str, ...] = (_ALL_PROGRAMS,)
    """The programs that take it, by their names in `enum llama_example`."""
    excludes: tuple[str, ...] = ()
    has_fixed_arity: bool = True

    def is_taken_by(self, example: str) -> bool:
        """Tell whether a program takes it. Mirrors `add_opt`."""
        return (example in self.examples or _ALL_PROGRAMS in self.examples) and example not in self.excludes


def _declared_options(source: str) -> list[Option | None]:
    """Read each call of `add_opt`, in order. One that is not understood gives None."""
    preamble, *calls = source.split("add_opt(")
    example_lists = tuple(re.findall(r"llama_example> (\w+) = (\{[^}]*\})", preamble))
    options = [_declared_option(call, example_lists) for call in calls]
    # Where a flag is declared twice, in the branches of an if, the program's own declaration counts.
    return sorted(options, key=_is_for_particular_programs)


def _is_for_particular_programs(option: Option | None) -> bool:
    return option is not None and _ALL_PROGRAMS not in option.examples


def _preset_options(source: str) -> list[Option]:
    """Read the options that only a file of presets may hold."""
    _, *calls = cpp.function(source, "common_params_add_preset_options").split("args.push_back(")
    options = [_declared_option(call, ()) for call in calls]
    return [option for option in options if option]


@lru_cache(maxsize=2048)
def _declared_option(call: str, example_lists: tuple[tuple[str, str], ...]) -> Option | None:
    """Read the text that follows `add_opt(`. `example_lists` has the named lists of programs."""
    call = " ".join(call.split())
    declaration = _DECLARATION.match(call)
    head = _HANDLER.search(call)
    if not declaration or not head:
        return None
    body = cpp.body_after(head)
    settings, _, _ = call[head.end() + len(body) - 1 :].partition(";")
    for name, examples in example_lists:
        settings = settings.replace(name, examples)
    return Option(
        names=tuple(cpp.strings(declaration["names"])),
        handler=_handler(head["parameters"], body),
        negative_names=tuple(cpp.strings(declaration["negative_names"] or "")),
        variable=cpp.capture(r'set_env\("(\w+)"\)', settings),
        examples=_examples("set_examples", settings) or (_ALL_PROGRAMS,),
        excludes=_examples("set_excludes", settings),
    )


def _handler(parameters: str, body: str) -> Handler:
    values = [parameter for parameter in parameters.split(",")[1:] if "bool" not in parameter.split()]
    for parameter, new_name in zip(values, ("value", "second_value"), strict=False):
        name = cpp.capture(r"(?:&|\bint) ?(\w+)", parameter)
        if name:
            body = re.sub(rf"(?<=[ (]){name}(?=[,;).]| [^\w\"])", new_name, body)
    return Handler(body=body, arity=len(values), is_integer="int" in parameters.split())


def _examples(method: str, settings: str) -> tuple[str, ...]:
    return tuple(re.findall(r"LLAMA_EXAMPLE_(\w+)", cpp.capture(rf"{method}\(([^)]*)\)", settings)))


@lru_cache(maxsize=8)
def _handwritten_options(parser: str, logging: str = "") -> list[Option]:
    """Read each `if (arg == "--flag")` of a parser. `logging` is log.h, to which it may hand flags."""
    parser = " ".join(parser.split())
    options = []
    for test in _FLAG_TEST.finditer(parser):
        branch = next(cpp.branches_at(parser, test.start()))
        options.append(_handwritten_option(branch))
    for arity, function in enumerate(("log_param_single_parse", "log_param_pair_parse")):
        if function in parser:
            names = cpp.compared(cpp.function(logging, function), "param")
            options += [Option((name,), Handler(body="log_set_target", arity=arity)) for name in names]
    # The first test that matches a flag is the one that runs, so it must overwrite the others.
    return options[::-1]


def _handwritten_option(branch: cpp.IfBranch) -> Option:
    body, *after_each_word = re.split(_NEXT_WORD, branch.body)
    for position, code in enumerate(after_each_word):
        name = "second_value" if position else "value"
        if body.endswith("argv["):  # it was argv[++i]
            body = body.removesuffix("argv[")
            code = "argv[i" + code
        body += code.replace("argv[i]", name)
    return Option(
        names=tuple(cpp.compared(branch.condition, "arg")),
        handler=Handler(body=body, arity=len(after_each_word)),
        has_fixed_arity=not re.search(r"\bargc\b|argv\[i ?\+", body),
    )


# The facts

# Each program's names in `enum llama_example`, the newest first.
_EXAMPLES = {
    "server": ("SERVER",),
    "cli": ("CLI", "MAIN"),
    "completion": ("COMPLETION",),
    "multimodal": ("MTMD", "LLAVA"),
    "perplexity": ("PERPLEXITY",),
    "embedding": ("EMBEDDING",),
}
_DECLARED_MESSAGES = {
    "unknown-flag": r"^error: invalid argument",
    "bad-value": r"^error while handling argument",
    "missing-value": r"^expected value for argument",
}
_HANDWRITTEN_MESSAGES = {
    "unknown-flag": r"^error: unknown argument",
    "bad-parameter": r"^error: invalid parameter for argument",
}
_ONLY_REFUSES = re.compile(r"\{ (?:arg_removed\(|throw )")
_FLAG_LITERAL = re.compile(r'"(--?[a-zA-Z][\w.-]*)"')
_WORD_TESTS = ("is_truthy", "is_falsey", "is_autoy")


def arguments(tree: Tree) -> Features:
    """Extract each program's flags, and how its parser behaves."""
    source = tree["arguments"] or tree["common"]
    definitions = _definitions(tree, source)
    if "add_opt(" in source:
        features = _from_declarations(source, definitions)
    else:
        features = _from_handwritten_parsers(tree, definitions)

    bench_parser = cpp.function(tree["bench"], "parse_cmd_params")
    features["arguments/bench"] = _bench_flags(bench_parser, tree, definitions)
    features["command_line/programs"] = {
        **_messages(bench_parser, {"bench-refusal": _HANDWRITTEN_MESSAGES["bad-parameter"]}),
        **_messages(tree["cli"], {"cli-only-chats": r"^--no-conversation is not supported"}),
    }
    speculative_types = features.get("arguments/server", {}).get("--spec-type", {}).get("words", ())
    features["speculative_type"] = dict.fromkeys(speculative_types, True)
    features["default"] = {}
    features["behaviour"] = {}
    if re.search(r"\{\s*LLAMA_FLASH_ATTN_TYPE_AUTO\s*\}", tree["bench"]):  # in llama-bench's defaults
        features["default"]["bench_flash_attn"] = "auto"
    if tree["cli"]:
        features["behaviour"]["cli-takes-projector"] = True
        features["command_line/programs"].setdefault("cli-only-chats", True)  # later builds do not say so
    return features


def _bench_flags(parser: str, tree: Tree, definitions: Definitions) -> dict[str, FlagFacts]:
    split = cpp.function(tree["bench"], "split") or cpp.function(tree["common.h"], "string_split")
    source = BenchSource(text=tree["bench"], split_throws="throw" in split, definitions=definitions)
    return _flags(_handwritten_options(parser), partial(describe_list, source=source))


def server_tools(tree: Tree) -> Features:
    """Extract the names that --tools takes, if the server refuses others, and its refusal of open tools."""
    names = []
    if cpp.find_message(tree["server-tools"], r"^unknown tool .*available tools"):
        names = ["all", *re.findall(r'(?<![\w.])(?<!string )name = "(\w+)";', tree["server-tools"])]
    refusal = cpp.find_messages(
        tree["server-main"], {"tools-without-key": r"non-loopback .* without an API key"}
    )
    return {"command_line/tools": dict.fromkeys(names, True), "command_line/parser": dict(refusal)}


def _from_declarations(source: str, definitions: Definitions) -> Features:
    declared = _declared_options(source)
    options = [option for option in declared if option]
    removed = [option for option in options if _ONLY_REFUSES.match(option.handler.body)]
    current = [option for option in options if option not in removed]

    describe_values = partial(describe, definitions=definitions)
    parser = _parser_facts(cpp.function(source, "_params_parse_ex"), _DECLARED_MESSAGES)
    if len(options) < len(declared):
        parser["has-unread-flags"] = True
    features: Features = {
        "command_line/parser": parser,
        "command_line/removed": _removed_flags(removed, source),
        "command_line/presets": _flags(_preset_options(source), describe_values),
    }
    for program, examples in _EXAMPLES.items():
        example = next((name for name in examples if f"LLAMA_EXAMPLE_{name}" in source), None)
        if example:
            taken = [option for option in current if option.is_taken_by(example)]
            features[f"arguments/{program}"] = _flags(taken, describe_values)
    return features


def _from_handwritten_parsers(tree: Tree, definitions: Definitions) -> Features:
    common = cpp.function(tree["common"], "gpt_params_parse_ex", "gpt_params_parse")
    common += cpp.function(tree["common"], "gpt_params_find_arg")
    options = _handwritten_options(common, logging=tree["log.h"])
    server = cpp.function(tree["server"], "server_params_parse")
    server_options = _handwritten_options(server) or options
    parser = _parser_facts(server or common, _HANDWRITTEN_MESSAGES)
    names = {name for option in server_options for name in option.names}
    if not names.issuperset(_FLAG_LITERAL.findall(server or common)):
        parser["has-unread-flags"] = True
    describe_values = partial(describe, definitions=definitions)
    shared = _flags(options, describe_values)
    return {
        "command_line/parser": parser,
        "arguments/server": _flags(server_options, describe_values),
        **{f"arguments/{program}": shared for program in ("cli", "perplexity", "embedding")},
    }


def _parser_facts(parser: str, messages: dict[str, str]) -> dict[str, object]:
    facts = _messages(parser, messages)
    if "'_', '-'" in parser:
        facts["underscores-are-hyphens"] = True
    return facts


def _messages(code: str, patterns: dict[str, str]) -> dict[str, object]:
    facts: dict[str, object] = {}
    for name, message in cpp.find_messages(code, patterns).items():
        first_line, *_ = message.split("\n")
        if first_line.endswith(":"):  # the flag is appended to it
            first_line += " %s"
        facts[name] = first_line
    return facts


def _flags(options: list[Option], describe_values: Callable[[Handler], FlagFacts]) -> dict[str, FlagFacts]:
    """Make the facts for each name. `describe_values` tells what a handler demands of its values."""
    flags: dict[str, FlagFacts] = {}
    for option in options:
        facts = describe_values(option.handler).copy()
        if not option.has_fixed_arity:
            facts = {}
        if option.variable:
            facts["variable"] = option.variable
        _add_effect(facts, option.handler.body)
        if option.negative_names:
            facts["opposite"] = _main_name(option.negative_names)
            negative: FlagFacts = {"takes": [], "opposite": _main_name(option.names), "is_negative": True}
            flags |= _under_names(option.negative_names, negative)
        flags |= _under_names(option.names, facts)
    return flags


def _add_effect(facts: FlagFacts, body: str) -> None:
    if re.search(r"\bexit\(0\)|params\.(?:usage|completion) = true", body):
        facts["effect"] = "exits"
    elif re.search(r'hf_repo = "', body):
        facts["effect"] = "chooses-model"
    elif re.search(r"create_director|log_set_file|log_set_target|rpc", body):
        facts["effect"] = "acts"


def _removed_flags(options: list[Option], source: str) -> dict[str, FlagFacts]:
    """Describe the flags that stay declared only to say that they were removed."""
    error = error_text(cpp.function(source, "arg_removed"))
    flags: dict[str, FlagFacts] = {}
    for option in options:
        advice = "".join(cpp.strings(option.handler.body))
        facts: FlagFacts = {
            "takes": ["text"] * option.handler.arity,
            "error": error_text(option.handler.body) or error.replace("%s", advice),
            "replaced_by": re.findall(r"--[\w*-]+", advice),
        }
        if option.variable:
            facts["variable"] = option.variable
        flags |= _under_names(option.names, facts)
    return flags


def _main_name(names: tuple[str, ...]) -> str:
    return next((name for name in names if name.startswith("--")), names[0])


def _under_names(names: tuple[str, ...], facts: FlagFacts) -> dict[str, FlagFacts]:
    main_name = _main_name(names)
    flags: dict[str, FlagFacts] = {name: {"same_as": main_name} for name in names}
    flags[main_name] = facts
    return flags


def _definitions(tree: Tree, source: str) -> Definitions:
    name_lists = [
        _name_list("kv_cache_type_from_str", source, table="kv_cache_types"),
        _name_list("common_reasoning_format_from_name", tree["chat"]),
        _name_list("_speculative_types_from_names", tree["speculative"], table="type_from_name_map"),
    ]
    priorities = cpp.enumerators(cpp.block(tree["ggml.h"], "enum ggml_sched_priority"))
    return Definitions(
        name_lists=tuple(found for found in name_lists if found.names and found.error),
        constants=tuple(priorities.items()),
        word_tests=tuple(_name_list(function, source) for function in _WORD_TESTS),
        read_file=cpp.function(source, "read_file"),
    )


@lru_cache(maxsize=16)
def _name_list(function: str, source: str, table: str | None = None) -> NameList:
    """Read the names with which a function compares its argument, or those in the table that it searches."""
    body = cpp.function(source, function)
    names = cpp.compared(body, r"\b\w+")
    if table and table in body:
        entries = cpp.block(source, rf"{table}\s*=")
        tensor_types = [name.lower() for name in re.findall(r"GGML_TYPE_(\w+)", entries)]
        names = cpp.strings(entries) or tensor_types
    return NameList(function=function, names=tuple(names), error=error_text(body))
