"""Finds the model in the arguments and variables of llama-server, llama-cli and the programs like them."""

from collections.abc import Mapping, Sequence

from ..model.invocation import Invocation, ModelArgument
from ..model.presets import Settings
from .flag_table import FLAGS, Source
from .flag_uses import read_uses
from .flag_values import ON_OFF

VARIABLE_PREFIX = "LLAMA_ARG_"
SOURCES: dict[str, Source] = {name: spec.source for spec in FLAGS if spec.source for name in spec.names}
"""The flags that say where a model comes from."""

_SOURCE_VARIABLES: dict[str, Source] = {
    VARIABLE_PREFIX + variable: spec.source for spec in FLAGS if spec.source for variable in spec.variables
}
_SOURCE_KEYS = {name.lstrip("-"): source for name, source in SOURCES.items()} | _SOURCE_VARIABLES


def in_repo(repo_and_tag: str, file: str | None) -> ModelArgument:
    """Make the model that `-hf OWNER/REPO[:TAG]` names, with the file of `-hff` if there is one."""
    repo, _, tag = repo_and_tag.partition(":")
    return ModelArgument(path=file, repo=repo, tag=tag or None)


def read(invocation: Invocation, words: Sequence[str]) -> Invocation:
    """Fill in the invocation's model from its environment and arguments. The other words are its flags."""
    sources = _sources_in(invocation.environment, _SOURCE_VARIABLES)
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
    offline_variable = invocation.environment.get(f"{VARIABLE_PREFIX}OFFLINE", "")
    return invocation._replace(
        models=_models(sources),
        launches=(tuple(flags),),
        token=sources.get("token"),
        offline=any(use.word == "--offline" for use in uses) or ON_OFF.get(offline_variable) == "on",
    )


def models_in(settings: Settings) -> tuple[ModelArgument, ...]:
    """Return the model that the keys of a preset name, or nothing."""
    return _models(_sources_in(settings, _SOURCE_KEYS))


def variable_of(flag: str) -> str:
    """Return the variable of a long flag that it is named after."""
    return VARIABLE_PREFIX + flag.lstrip("-").replace("-", "_").upper()


def option(invocation: Invocation, flag: str) -> str | None:
    """Return the value of a long flag whose variable is named after it, such as --models-dir."""
    value = invocation.environment.get(variable_of(flag))
    (words,) = invocation.launches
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
