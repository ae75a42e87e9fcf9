"""Finds the models and launches in the arguments of llama-server, llama-bench and the programs like them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product, zip_longest

from ..errors import InputError
from . import c_values, flag_values
from .command import Command, ModelArgument
from .flag_uses import FLAGS, FlagSet, FlagSpec, Source, Words, read_uses
from .flag_values import AS_DIGIT, ON_OFF
from .launch import Settings

VARIABLE_PREFIX = "LLAMA_ARG_"
SOURCES: dict[str, Source] = {name: spec.source for spec in FLAGS if spec.source for name in spec.names}
"""The flags that say where a model comes from."""

_SOURCE_VARIABLES: dict[str, Source] = {
    VARIABLE_PREFIX + variable: spec.source for spec in FLAGS if spec.source for variable in spec.variables
}
_SOURCE_KEYS = {name.lstrip("-"): source for name, source in SOURCES.items()} | _SOURCE_VARIABLES
_OFFLINE_VARIABLES = ("LLAMA_OFFLINE", "LLAMA_ARG_OFFLINE")  # b9360 renames it

MAX_CELLS = 10_000
_DEFAULT_PROMPT_TOKENS = "512"
_DEFAULT_GENERATED_TOKENS = "128"

# The flags that llama-server has too.
_AXES = {spec.name: spec for spec in FLAGS if spec.bench_name}
# llama-bench's own flags, which give the lengths of its tests.
_LENGTHS = {"-p": "--n-prompt", "-n": "--n-gen", "-d": "--n-depth", "-pg": "--prompt-and-gen"}
# Each spelling of a flag, to the key under which its values are collected.
_KEYS: dict[str, str] = {
    **{name: name for name in (*_AXES, *_LENGTHS.values())},
    **{spec.bench_name: spec.name for spec in FLAGS if spec.bench_name},
    **_LENGTHS,
    **SOURCES,
}
_BENCH_FLAGS = FlagSet.taking_any_word(SOURCES)
_COUNTING = (flag_values.count, flag_values.layer_count, flag_values.experts_on_cpu)
_NOT_LISTS = ("--prompt-and-gen", "token")

Arguments = defaultdict[str, list[str]]
"""The values of each flag, by its long name or, if it says where the model is, by its `source`."""
BenchValues = dict[str, str]
"""One of llama-bench's values for each of some flags, by the flag's long name."""


def in_repo(repo_and_tag: str, file: str | None) -> ModelArgument:
    """Make the model that `-hf OWNER/REPO[:TAG]` names, with the file of `-hff` if there is one."""
    repo, _, tag = repo_and_tag.partition(":")
    return ModelArgument(path=file, repo=repo, tag=tag or None)


def read(command: Command, words: Sequence[str]) -> Command:
    """Fill in the command's model from its environment and arguments. The other words are its flags."""
    sources = _sources_in(command.environment, _SOURCE_VARIABLES)
    flags: list[str] = []
    uses = read_uses(words)
    for use in uses:
        if use.name in SOURCES:
            sources[SOURCES[use.name]] = use.argument
        elif use.is_stray and flags and flags[-1] in SOURCES:
            # In `--api-key -m PATH` the key is missing. The model is known, and the rules refuse the path.
            sources.setdefault(SOURCES[flags[-1]], use.word)
        # No build takes --model=PATH, so that word stays among the flags, for the rules to refuse.
        if use.name not in SOURCES or "=" in use.word:
            flags += use.words
    is_set_offline = any(ON_OFF.get(command.environment.get(name, "")) == "on" for name in _OFFLINE_VARIABLES)
    return command._replace(
        models=_models(sources),
        launches=(tuple(flags),),
        token=sources.get("token"),
        offline=any(use.word == "--offline" for use in uses) or is_set_offline,
    )


def models_in(settings: Settings) -> tuple[ModelArgument, ...]:
    """Return the model that the keys of a preset name, or nothing."""
    return _models(_sources_in(settings, _SOURCE_KEYS))


def variable_of(flag: str) -> str:
    """Return the variable of a long flag that it is named after."""
    return VARIABLE_PREFIX + flag.lstrip("-").replace("-", "_").upper()


def option(command: Command, flag: str) -> str | None:
    """Return the value of a long flag whose variable is named after it, such as --models-dir."""
    value = command.environment.get(variable_of(flag))
    (words,) = command.launches
    for use in read_uses(words):
        if use.name == flag and use.arguments:
            value = use.argument
    return value


def _sources_in(values: Mapping[str, str], source_by_name: Mapping[str, Source]) -> dict[Source, str]:
    return {source_by_name[name]: value for name, value in values.items() if name in source_by_name}


def _models(sources: Mapping[Source, str]) -> tuple[ModelArgument, ...]:
    """Return the model that the flags name, or nothing if there is none that we can read."""
    if sources.get("repo"):
        file = sources.get("file") or sources.get("path")
        return (in_repo(sources["repo"], file),)
    path = sources.get("url") or sources.get("path")
    if not path or sources.get("docker"):
        return ()
    return (ModelArgument(path=path),)


def read_bench(command: Command, words: Sequence[str]) -> Command:
    """Fill in llama-bench's models, and one launch for each combination of values, since each is a list.

    Mirrors `parse_cmd_params` in tools/llama-bench/llama-bench.cpp.
    """
    arguments = _collect(words)
    last_token = next(reversed(arguments["token"]), None)
    return command._replace(
        launches=_launches(arguments),
        bench_words=tuple(words),
        models=_bench_models(arguments),
        token=last_token,
        offline="--offline" in words,
    )


def _collect(words: Sequence[str]) -> Arguments:
    arguments: Arguments = defaultdict(list)
    for use in read_uses(words, _BENCH_FLAGS):
        key = _KEYS.get(use.name)
        if key is None:
            continue
        if key in _NOT_LISTS:
            arguments[key].append(use.argument)
        else:
            arguments[key] += use.argument.split(",")
    return arguments


def _bench_models(arguments: Arguments) -> tuple[ModelArgument, ...]:
    models = [ModelArgument(path=path) for path in dict.fromkeys(arguments["path"])]
    repos = arguments["repo"]
    files = arguments["file"][: len(repos)]
    models += [in_repo(repo, file) for repo, file in zip_longest(repos, files)]
    return tuple(models)


def _launches(arguments: Arguments) -> tuple[Words, ...]:
    # Unlike the server, llama-bench fits the model only on request, and otherwise offloads every layer.
    common = ["--fit", "off", "--n-gpu-layers", "all"]
    if "--fit-target" in arguments:
        common = ["--fit", "on"]
    common += ["--ctx-size", str(_longest_test(arguments))]
    return tuple(
        (*common, *(word for name, value in cell.items() for word in _server_words(_AXES[name], value)))
        for cell in _cells(arguments)
    )


def bench_cells(words: Sequence[str]) -> list[BenchValues]:
    """List the values of each launch of a llama-bench command, in the order of `Command.launches`."""
    return _cells(_collect(words))


def _cells(arguments: Arguments) -> list[BenchValues]:
    axes = {key: bench_values(_AXES[key], values) for key, values in arguments.items() if key in _AXES}
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise _too_many_combinations()
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def bench_values(spec: FlagSpec, values: Sequence[str]) -> list[str]:
    """Return the distinct values in a list of llama-bench's, with its ranges expanded."""
    if spec.parse in _COUNTING:
        values = _expanded(values)
    return list(dict.fromkeys(values)) or [""]


def _server_words(spec: FlagSpec, value: str) -> Words:
    if not spec.takes_value:
        flag = spec.name if c_values.atol(value) else spec.opposite
        return (flag,) if flag else ()
    # Commas separate llama-bench's values, so it has semicolons where the server has commas.
    return (spec.name, value.replace(";", ",")) if value else ()


def in_bench_terms(server_words: Sequence[str]) -> BenchValues | None:
    """Return llama-bench's values that ask for the same as llama-server's flags. None if it has none such."""
    values = {}
    for use in read_uses(server_words):
        spec = use.spec
        if spec and spec.bench_name and spec.takes_value:
            value = use.argument.replace(",", ";")
            values[spec.name] = AS_DIGIT.get(value or "on", value) if spec.takes_on_off else value
        elif spec and spec.bench_name:
            values[spec.name] = "1"
        elif opposite := next((axis for axis in _AXES.values() if axis.opposite == use.name), None):
            values[opposite.name] = "0"
        else:
            return None
    return values


def with_bench_value(words: Sequence[str], name: str, old: str | None, new: str) -> Words:
    """Put a new value in the place of an old one in a flag's list, or give the flag if it is absent."""
    spec = _AXES[name]
    values = bench_values(spec, _collect(words)[name])
    listed = ",".join(dict.fromkeys(new if value in (old, "") else value for value in values))
    edited: list[str] = []
    is_written = False
    for use in read_uses(words, _BENCH_FLAGS):
        if _KEYS.get(use.name) != name:
            edited += use.words
        elif not is_written:
            edited += [use.word, listed]
            is_written = True
    return tuple(edited) if is_written else (*edited, spec.bench_name or name, listed)


def changed_bench_flags(before: Sequence[str], after: Sequence[str]) -> Words:
    """Return those of llama-bench's flags, with their values, that are new or have other values."""
    earlier = {use.words for use in read_uses(before, _BENCH_FLAGS)}
    return tuple(
        word for use in read_uses(after, _BENCH_FLAGS) if use.words not in earlier for word in use.words
    )


def without_bench_models(words: Sequence[str]) -> Words:
    """Return llama-bench's arguments, less those that name the models."""
    uses = read_uses(words, _BENCH_FLAGS)
    return tuple(word for use in uses if use.word not in SOURCES for word in use.words)


def _expanded(items: Sequence[str]) -> list[str]:
    values = list(islice(chain.from_iterable(map(_values_of, filter(None, items))), MAX_CELLS + 1))
    if len(values) > MAX_CELLS:
        raise _too_many_combinations()
    return values


def _values_of(item: str) -> Iterator[str]:
    try:
        return map(str, c_values.int_range(item))
    except ValueError:  # the rules judge it, as each build's parser does
        return iter([item])


def _too_many_combinations() -> InputError:
    message = f"The arguments have more than {MAX_CELLS:,} combinations."
    return InputError("invalid-flags", message, "Split them into several runs.")


def _longest_test(arguments: Arguments) -> int:
    """Count the tokens of the longest test. Each test has its own context, so if that one fits, all do."""

    def counts(items: Sequence[str]) -> list[int]:
        return [c_values.atol(value) for value in _expanded(items)]

    lengths = counts(arguments["--n-prompt"] or [_DEFAULT_PROMPT_TOKENS])
    lengths += counts(arguments["--n-gen"] or [_DEFAULT_GENERATED_TOKENS])
    lengths += [sum(counts(pair.split(","))) for pair in arguments["--prompt-and-gen"]]
    return max([1, *lengths]) + max([0, *counts(arguments["--n-depth"])])
