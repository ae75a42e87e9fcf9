"""Finds the refusals that a model may meet in a tree, and among them those that no reviewed build has."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from .. import cpp
from ..cpp import Function
from ..cpp.index import all_functions
from ..cpp.syntax import text_of
from ..extractors.loader import Check, Suspect, compact
from ..tree import LIBRARY, MODELS, Tree
from .refusals import Refusal, called_name, innermost_if, refusals, refusing_macros, slice_of

_ENTRY = re.compile(
    r"llama_(?:model_load|load_model)\w*|gguf_init_from_\w+|(?:llm_)?load_(?:hparams|tensors|vocab)"
    r"|llama_model(?:_base)?"
)
_MODEL_CLASS = re.compile(r"llama_model_(?!base\b|loader\b|saver\b)\w+")
_MODEL_ENTRY = re.compile(r"load_arch_\w+|post_arch_tensors")
_CONTEXT_ENTRY = re.compile(
    r"llama_init_from_model|llama_context|create_memory|llama_kv_cache|llm_graph_context"
    r"|build_(?:graph|inp_embd|norm|ffn|attn\w*|qkv)"
)
# The files that hold nothing that loading calls, though some of their functions have the same names.
_ELSEWHERE = re.compile(
    r"src/llama-(?:adapter|batch|chat|context|grammar|graph|io|kv-|memory|mmap|model-saver|moe-cache|quant|sampl)"
)
_WORKS_ON_DATA = re.compile(r"tokenize|unicode_\w+|load_all_data|load_data_for")
_OF_LOADING = re.compile(r"llama_(?:model|vocab|hparams|layer)|gguf_|GKV")
_CALL = re.compile(r"(?<!std::)\b(\w+)(?:<[^<>;()]*>)?(?:\s+\w+)?\s*\(|make_unique<(\w+)")
_ABOUT_THE_MACHINE = re.compile(r"buf|dev(?:ice)?s?\b|backend|mmap|mapping|alloc|gpu|callback")
_ABOUT_SHARDS = re.compile(r"split|shard|\bpaths\b", re.IGNORECASE)
_ABOUT_THE_MODEL = re.compile(r"hparams|vocab|arch|LLM_|n_tensors|n_kv|ftype|name|token|->(?:ne|type)\b")


class _Reached(NamedTuple):
    """A function that may run for the architectures of `model_classes`, or for all if that is empty."""

    function: Function
    model_classes: frozenset[str]
    is_after_loading: bool


def fingerprints(tree: Tree) -> set[str]:
    """Return the fingerprints of all refusals that a model may meet."""
    found = set()
    for refusal, reached in _refusals(tree):
        found.add(refusal.fingerprint)
        if refusal.gist and not reached.model_classes:
            found.add(refusal.gist)
    return found


def suspects(tree: Tree, reviewed: Container[str]) -> list[Suspect]:
    """Return the refusals that a model may meet, and whose fingerprints are not among the reviewed ones."""
    found = []
    for refusal, reached in _refusals(tree):
        if refusal.fingerprint in reviewed or refusal.gist in reviewed or _is_about_the_machine(refusal):
            continue
        code, variables = slice_of(refusal)
        if _is_about_shards(refusal):
            code = f'if (gguf_find_key(ml, "split.count") >= 0) {code}'
        function_name = refusal.function.name.replace("llm_load_", "load_")  # the stages' older names
        found.append(
            Suspect(
                check=Check(function=function_name, code=compact(text_of(refusal.node))),
                code=code,
                variables=variables,
                is_in_model=refusal.function.owner.startswith("llama_model") and not reached.is_after_loading,
                takes_tensors=called_name(refusal.node) == "create_tensor",
                model_classes=reached.model_classes,
                is_after_loading=reached.is_after_loading,
            )
        )
    return found


def _refusals(tree: Tree) -> Iterator[tuple[Refusal, _Reached]]:
    files = tree.library() | {"gguf": tree["gguf"]}
    if not tree.library():
        files["main"] = tree["main"]
    tree.consulted.add(LIBRARY)
    macros = frozenset(name for text in files.values() for name in refusing_macros(text))
    for reached in _reached_functions(files):
        for refusal in refusals(reached.function, macros):
            yield refusal, reached


def _reached_functions(files: dict[str, str]) -> list[_Reached]:
    """Follow calls by name from the entries of loading, and add the set-up of the context and the graphs."""
    calls = _CallGraph({path: text for path, text in files.items() if not _ELSEWHERE.match(path)})
    for_all = calls.reachable(function for function in calls.functions if _ENTRY.fullmatch(function.name))
    classes_by_function: dict[Function, set[str]] = defaultdict(set)
    for entry in calls.functions:
        if _MODEL_CLASS.fullmatch(entry.owner) and _MODEL_ENTRY.fullmatch(entry.name):
            for function in calls.reachable([entry], known=for_all):
                classes_by_function[function].add(entry.owner)

    reached = {function: _Reached(function, frozenset(), is_after_loading=False) for function in for_all}
    for function, classes in classes_by_function.items():
        reached[function] = _Reached(function, frozenset(classes), is_after_loading=False)
    for path, text in files.items():
        for function in all_functions(text):
            model_class = _MODEL_CLASS.match(function.owner)
            if function in reached:
                continue
            if model_class and path.startswith(MODELS):
                reached[function] = _Reached(
                    function, frozenset([model_class.group()]), is_after_loading=True
                )
            elif _CONTEXT_ENTRY.fullmatch(function.name):
                reached[function] = _Reached(function, frozenset(), is_after_loading=True)
    return sorted(reached.values(), key=lambda item: item.function)


class _CallGraph:
    """Which functions may call which. A call stands for every function of its name that it could mean."""

    def __init__(self, files: dict[str, str]) -> None:
        self._path_of = {function: path for path, text in files.items() for function in all_functions(text)}
        self.functions = list(self._path_of)
        self._by_name: dict[str, list[Function]] = defaultdict(list)
        for function in self.functions:
            self._by_name[function.name].append(function)

    def reachable(self, entries: Iterable[Function], known: Iterable[Function] = ()) -> set[Function]:
        """Return the entries and all that they may call, without going into the `known` functions."""
        seen = set(known)
        found = set()
        pending = list(entries)
        while pending:
            function = pending.pop()
            if function not in seen:
                seen.add(function)
                found.add(function)
                pending += self._callees(function)
        return found

    def _callees(self, caller: Function) -> Iterator[Function]:
        for name in _called_names(caller.body):
            candidates = [function for function in self._by_name.get(name, []) if _may_call(caller, function)]
            # A free function in the caller's own file hides those of its name in other files.
            own_file = self._path_of[caller]
            static = [f for f in candidates if not f.owner and self._path_of[f] == own_file]
            yield from static or candidates


def _may_call(caller: Function, callee: Function) -> bool:
    """Tell whether a call of this function's name may mean it, and bears on whether a header loads."""
    if _WORKS_ON_DATA.fullmatch(callee.name) or (callee.owner == "llama_hparams" and callee.parameters):
        return False  # an accessor of the hyperparameters only guards its index
    if callee.owner in ("", caller.owner):
        return True
    if _MODEL_CLASS.match(callee.owner):  # those are reached from their own entries
        return False
    class_name, *_ = callee.owner.split("::")
    return class_name in caller.body or bool(_OF_LOADING.search(f"{class_name} {callee.parameters}"))


@lru_cache(maxsize=8192)
def _called_names(body: str) -> frozenset[str]:
    return frozenset(name for names in _CALL.findall(body) for name in names if name)


def _is_about_the_machine(refusal: Refusal) -> bool:
    """Tell whether it tests devices, memory or settings, and nothing in the file."""
    tested = text_of(refusal.node)
    if called_name(refusal.node) != "GGML_ASSERT":
        tested = _guard_of(refusal)
    tested = re.sub(cpp.STRING, "", tested)
    return bool(_ABOUT_THE_MACHINE.search(tested)) and not _ABOUT_THE_MODEL.search(tested)


def _is_about_shards(refusal: Refusal) -> bool:
    """Tell whether it is the loader's, and concerns only a model in several files."""
    is_of_loader = refusal.function.owner == "llama_model_loader"
    return is_of_loader and bool(_ABOUT_SHARDS.search(_guard_of(refusal) + text_of(refusal.node)))


def _guard_of(refusal: Refusal) -> str:
    guard = innermost_if(refusal.node)
    if not guard:
        return ""
    return text_of(guard.child_by_field_name("condition"))
