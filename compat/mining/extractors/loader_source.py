"""Cuts the loader into the code that all architectures share and that of each, and finds what it refers to.

Reads `load_hparams`, `load_tensors` and `build_graph`. In older trees each has a switch over
architectures. In newer ones `llama_model_mapping` picks a class, whose methods hold the same code.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from .. import cpp
from ..cpp import Function, find_functions
from ..cpp.index import Member, SourceIndex, functions_named, recorded, struct
from ..tree import MODELS, ROLES, Features, Tree

OWN_PART = "load_own_part();"
"""Stands in a shared function where an architecture's own statements run."""

_BASE_CLASS = "llama_model_base"
_OWN_PART_CALL = re.compile(r"(?:this->)?load_arch_(?:hparams|tensors)\s*\(\s*\w+\s*\)\s*;")
_SWITCH = re.compile(r"\bswitch\s*\(\s*(?:model\.)?arch\s*\)\s*\{")
# struct llama_model_x : public llama_model_y {
_CLASS = re.compile(
    r"\b(?:struct|class)\s+(?P<name>llama_model_\w+)\s*(?:final\s*)?:\s*public\s+(?P<parent>\w+)\s*\{"
)

Methods = dict[tuple[str, str], Function]
"""Methods by their class and their name."""


class Architecture(NamedTuple):
    """One architecture's own code for each stage of loading."""

    constant: str  # such as LLM_ARCH_LLAMA
    hparams: str
    tensors: str
    graph: str
    classes: tuple[str, ...] = ()  # its class and then the ancestors; empty in trees with switches


class Loaders(NamedTuple):
    """A tree's loader, cut into parts."""

    names: dict[str, str]  # every LLM_ARCH_ constant, with the name that files use
    shared_hparams: str
    shared_tensors: str
    loadable: dict[str, Architecture]  # by name
    methods: Methods


class _SplitFunction(NamedTuple):
    shared: str  # with OWN_PART in place of the switch
    cases: dict[str, str]


class _Classes(NamedTuple):
    parents: dict[str, str]
    methods: Methods


def architectures(tree: Tree) -> Features:
    """Extract the architectures. One counts only if it has a name, a loader and a graph."""
    loaders = find_loaders(tree)
    loadable = list(loaders.loadable)
    if not loaders.names and "gguf_init_from_file" in tree["main"]:
        # The first GGUF builds have no table: they read one architecture's keys, whatever the file says.
        loadable = re.findall(r'"(\w+)\.block_count"', tree["main"])
    only_named = [name for name in loaders.names.values() if name not in loadable]
    drafting = [name for name, code in loaders.loadable.items() if "LLM_GRAPH_TYPE_DECODER_MTP" in code.graph]
    return {
        "architecture": dict.fromkeys(loadable, True),
        "architecture_without_loader": dict.fromkeys(only_named, True),
        "mtp_drafting": dict.fromkeys(drafting, True),
    }


def find_loaders(tree: Tree) -> Loaders:
    """Find the shared code and each architecture's code."""
    names = dict(cpp.name_table(tree["arch"], "LLM_ARCH_NAMES"))
    names.pop("LLM_ARCH_UNKNOWN", None)
    if "llama_model_mapping" in tree["model"]:
        return _from_classes(tree, names)
    return _from_switches(tree, names)


def _from_switches(tree: Tree, names: dict[str, str]) -> Loaders:
    text = "\n".join(tree[role] for role in ("tensor-loader", "graph-builder", "model", "main"))
    hparams = _split(cpp.function(text, "llama_model::load_hparams", "llm_load_hparams"))
    tensors = _split(cpp.function(text, "llama_model::load_tensors", "::create_tensors", "llm_load_tensors"))
    graphs = _split(cpp.function(text, "llama_model::build_graph", "llama_build_graph"))
    loadable = {}
    for constant, name in names.items():
        if constant in tensors.cases and constant in graphs.cases:
            loadable[name] = Architecture(
                constant=constant,
                hparams=hparams.cases.get(constant, ""),
                tensors=tensors.cases[constant],
                graph=graphs.cases[constant],
            )
    return Loaders(
        names=names,
        shared_hparams=hparams.shared,
        shared_tensors=tensors.shared,
        loadable=loadable,
        methods={},
    )


@lru_cache(maxsize=8)
def _split(body: str) -> _SplitFunction:
    """Take the largest switch over architectures out of a function."""
    heads = {head: cpp.body_after(head) for head in _SWITCH.finditer(body)}
    if not heads:
        return _SplitFunction(shared=body, cases={})
    largest = max(heads, key=lambda head: len(heads[head]))
    switch = heads[largest]
    end = largest.end() - 1 + len(switch)
    return _SplitFunction(shared=body[: largest.start()] + OWN_PART + body[end:], cases=cpp.cases(switch))


def _from_classes(tree: Tree, names: dict[str, str]) -> Loaders:
    parents: dict[str, str] = {}
    methods: Methods = {}
    for text in (tree["model.h"], tree["model"], *_model_files(tree)):
        in_file = _read_classes(text)
        parents |= in_file.parents
        methods |= in_file.methods

    def body_of(method: str, classes: list[str]) -> str:
        for owner in classes:
            if (owner, method) in methods:
                return methods[owner, method].body
        return ""

    loadable = {}
    mapping = _split(cpp.function(tree["model"], "llama_model_mapping")).cases
    for constant, name in names.items():
        class_name = cpp.capture(r"new\s+(\w+)", mapping.get(constant, ""))
        # The projector has a class too, but only so that it can be quantised.
        if not class_name or constant == "LLM_ARCH_CLIP":
            continue
        classes = [class_name]
        while class_name in parents:
            class_name = parents[class_name]
            classes.append(class_name)
        architecture = Architecture(
            constant=constant,
            hparams=body_of("load_arch_hparams", classes),
            tensors=body_of("load_arch_tensors", classes),
            graph=body_of("build_arch_graph", classes),
            classes=tuple(classes),
        )
        if architecture.hparams and architecture.tensors and architecture.graph:
            loadable[name] = architecture
    return Loaders(
        names=names,
        shared_hparams=_OWN_PART_CALL.sub(OWN_PART, body_of("load_hparams", [_BASE_CLASS])),
        shared_tensors=_OWN_PART_CALL.sub(OWN_PART, body_of("load_tensors", [_BASE_CLASS])),
        loadable=loadable,
        methods=methods,
    )


def _model_files(tree: Tree) -> list[str]:
    """Return the files in src/models, and any other in src that holds a part of a model's loader."""
    texts = tree.models()
    for path, text in tree.library().items():
        is_usual = path.startswith(f"{MODELS}/") or path in ROLES["model"]
        if not is_usual and _holds_loader(text):
            tree.consulted.add(path)
            texts.append(text)
    return texts


@lru_cache(maxsize=256)
def _holds_loader(text: str) -> bool:
    return bool(re.search(r"::load_(?:arch_)?(?:hparams|tensors)\b", text))


@lru_cache(maxsize=1024)
def _read_classes(text: str) -> _Classes:
    parents = {}
    methods = {}
    for declaration in _CLASS.finditer(text):
        owner = declaration["name"]
        parents[owner] = declaration["parent"]
        for found in find_functions(cpp.body_after(declaration), r"\b\w+"):
            methods[owner, found.function.name] = found.function
    for found in find_functions(text, r"llama_model_\w+::\w+"):
        methods[found.function.owner, found.function.name] = found.function
    return _Classes(parents=parents, methods=methods)


# The assertions that open an architecture's graph builder. They run once the tensors have loaded.

# A builder was first a method, then a class of its own, then a class inside the model's.
_BUILDER = re.compile(
    r"ggml_cgraph \* (?P<method>build_\w+)\(\)\s*\{"
    r"|\b(?P<builder>llm_build_\w+)\(const llama_model[^{;]*\{"
    r"|\b(?P<model>llama_model_\w+)::graph(?:<\w+>)?::graph\([^{;]*\{"
)
# make_unique<llm_build_x>(...), or llm.build_x()
_BUILDER_USE = re.compile(r"make_unique<([\w:]+)|\.(build_\w+)\(\)")
# The opening ends at the first tensor, block, condition or loop.
_END_OF_OPENING = re.compile(r"ggml_tensor|[{}]|\b(?:if|for)\b")
_MAX_OPENING_LENGTH = 1500
# const int64_t n = hparams.x; or GGML_ASSERT(n == n_rot);
_STATEMENT = re.compile(r"const \w+\s+\w+\s*=\s*hparams[\w.()]*;|GGML_ASSERT\([^;]*\);")
# struct llama_model_x ... { using graph = llama_model_y::graph;
_ALIAS = re.compile(r"struct (llama_model_\w+)\b(?:(?!\nstruct ).)*?using graph = (\w+)::graph", re.DOTALL)


class GraphAssertions:
    """The opening statements of every graph builder in a tree."""

    def __init__(self, tree: Tree) -> None:
        self._openings: dict[str, list[str]] = {}
        for text in (tree["main"], tree["model"], *tree.models()):
            self._openings |= _openings(text)
        self._aliases = _aliases(tree["models.h"])

    def of(self, architecture: Architecture) -> str:
        """Return an architecture's opening statements; if it has several graphs, those that all have."""
        openings = []
        for class_name, method in _BUILDER_USE.findall(architecture.graph):
            if class_name == "graph":
                openings.append(self._opening_of_inner_class(architecture))
            elif "mtp" not in class_name:  # that graph is built only for drafting
                openings.append(self._openings.get(class_name or method, []))
        if not openings:
            return ""
        first, *others = openings
        return "\n".join(statement for statement in first if all(statement in other for other in others))

    def _opening_of_inner_class(self, architecture: Architecture) -> list[str]:
        for class_name in architecture.classes:
            owner = self._aliases.get(class_name, class_name)
            if owner in self._openings:
                return self._openings[owner]
        return []


@lru_cache(maxsize=512)
def _openings(text: str) -> dict[str, list[str]]:
    openings = {}
    for head in _BUILDER.finditer(text):
        name = head["method"] or head["builder"] or head["model"]
        opening, *_ = _END_OF_OPENING.split(text[head.end() : head.end() + _MAX_OPENING_LENGTH], maxsplit=1)
        openings[name] = _STATEMENT.findall(opening)
    return openings


@lru_cache(maxsize=2)
def _aliases(header: str) -> dict[str, str]:
    """Map each model class that uses another's graph to that other class."""
    return dict(_ALIAS.findall(header))


# What the loader's code refers to

HEADERS = ("hparams.h", "model.h", "models.h", "main")
"""The files that declare the loader's structs."""
# {LLM_TENSOR_X, {LAYER_KIND, GGML_OP_NONE}}
_UNUSED_TENSOR = re.compile(r"\{\s*(LLM_TENSOR_\w+),\s*\{\s*\w+,\s*GGML_OP_NONE")


class TensorInfo(NamedTuple):
    """What a build knows of one LLM_TENSOR_ constant."""

    name_format: str | None  # None if the architecture has no name for it
    unused: bool


class _TensorTable(NamedTuple):
    """The name formats of LLM_TENSOR_ constants, such as "blk.%d.attn_q"."""

    shared: dict[str, str]
    # Empty if every architecture may use every name. A format of "" stands for the shared one.
    by_architecture: dict[str, dict[str, str]]
    unused: set[str]


@lru_cache(maxsize=2)
def _tensor_table(text: str) -> _TensorTable:
    """Read LLM_TENSOR_NAMES and LLM_TENSOR_INFOS.

    Names were first kept per architecture, then shared with a list per architecture, then only shared.
    """
    table = cpp.block(text, r"LLM_TENSOR_NAMES\s*=")
    unused = set(_UNUSED_TENSOR.findall(text))
    _, *sections = re.split(r"\b(LLM_ARCH_\w+)\s*,", table)  # an architecture, its names, the next...
    by_architecture = {}
    if sections:
        for architecture, names in zip(sections[::2], sections[1::2], strict=True):
            by_architecture[architecture] = cpp.name_pairs(names)
        return _TensorTable(shared={}, by_architecture=by_architecture, unused=unused)
    if "model_tensors.find" in text:  # the lists are enforced
        switch = cpp.block(cpp.function(text, "llm_get_tensor_names"), r"switch \(arch\)")
        for architecture, body in cpp.cases(switch).items():
            by_architecture[architecture] = dict.fromkeys(re.findall(r"LLM_TENSOR_\w+", body), "")
    return _TensorTable(shared=cpp.name_pairs(table), by_architecture=by_architecture, unused=unused)


@recorded
def tensor(index: SourceIndex, architecture: str, constant: str) -> TensorInfo:
    """Look up an LLM_TENSOR_ constant for an LLM_ARCH_ constant."""
    table = _tensor_table(index.tree["arch"])
    allowed = table.shared
    if table.by_architecture:
        allowed = table.by_architecture.get(architecture, {})
    name_format = None
    if constant in allowed:
        name_format = allowed[constant] or table.shared.get(constant)
    return TensorInfo(name_format=name_format, unused=constant in table.unused)


@recorded
def names_tensors_by_architecture(index: SourceIndex) -> bool:
    """Tell whether an architecture may use only the tensor names that are listed for it."""
    return bool(_tensor_table(index.tree["arch"]).by_architecture)


@recorded
def name_table(index: SourceIndex, table: str) -> tuple[tuple[str, str], ...]:
    """Return the (constant, name) pairs of a global table, in order."""
    names = cpp.name_table(index.tree["model"], table) or cpp.name_table(index.tree["main"], table)
    return tuple(names.items())


@recorded
def macro(index: SourceIndex, name: str) -> str:
    """Return what a macro without parameters expands to, or "" if there is none."""
    match = re.search(rf"#define {name}\b(?P<body>(?:.*\\\n)*.*)", index.tree["model.h"])
    if not match:
        return ""
    return re.sub(r"GGML_UNUSED\(\w+\);|\\", "", match["body"])


@recorded
def member(index: SourceIndex, structs: tuple[str, ...], path: str) -> Member | None:
    """Find a member, such as "posnet.n_embd", in the first of these structs that has it."""
    name, _, rest = path.partition(".")
    for struct_name in structs:
        found = index.members(HEADERS, struct_name).get(name)
        if found and rest:
            return member(index, (found.type,), rest)
        if found:
            return found
    return None


@recorded
def hparams_method(index: SourceIndex, name: str) -> Function | None:
    """Find a method of llama_hparams."""
    inline = struct(index.tree["hparams.h"], "llama_hparams").methods
    if name in inline:
        return inline[name]
    overloads = functions_named(index.tree["hparams"], f"llama_hparams::{name}")
    if not overloads:
        return None
    return _with_default_arguments(index, overloads[-1])


@recorded
def function(index: SourceIndex, classes: tuple[str, ...], name: str) -> Function | None:
    """Find a method of these classes or of llama_model, or else a free function."""
    tree = index.tree
    methods = _methods(index)
    for owner in classes:
        if (owner, name) in methods:
            return _with_default_arguments(index, methods[owner, name])
    inline = struct(tree["model.h"], "llama_model").methods
    if name in inline:
        return inline[name]
    # Several models' files may each have a static helper of this name.
    for text in (*_files_of(index, classes), tree["model"], tree["arch"], tree["main"]):
        overloads = functions_named(text, name)
        if overloads:
            return overloads[-1]

    # In any other file it counts only if there is just one.
    candidates = set()
    for candidate in index.library_functions(name):
        is_of_other_class = candidate.owner.startswith(("llama_", "llm_", "LLM_"))
        if candidate.owner in classes or not is_of_other_class:
            candidates.add(candidate._replace(owner=""))
    if len(candidates) != 1:
        return None
    return _with_default_arguments(index, candidates.pop())


@recorded
def _methods(index: SourceIndex) -> Methods:
    return find_loaders(index.tree).methods


@recorded
def _files_of(index: SourceIndex, classes: tuple[str, ...]) -> list[str]:
    markers = [f"{owner}::load_arch_tensors" for owner in classes]
    return [text for text in index.tree.models() if any(marker in text for marker in markers)]


def _with_default_arguments(index: SourceIndex, function: Function) -> Function:
    """Add the default arguments from a function's declaration to the parameters of its definition."""
    if "=" in function.parameters:
        return function
    headers = index.tree["hparams.h"] + index.tree["model.h"] + index.tree["models.h"]
    declaration = re.search(rf"\w\s+{function.name}\s*\((?P<parameters>[^;{{}}()]*=[^;{{}}()]*)\)", headers)
    if not declaration:
        return function
    parameters = []
    pairs = zip(function.parameters.split(","), declaration["parameters"].split(","), strict=False)
    for defined, declared in pairs:
        _, equals, default = declared.partition("=")
        parameters.append(defined + equals + default)
    return function._replace(parameters=",".join(parameters))
