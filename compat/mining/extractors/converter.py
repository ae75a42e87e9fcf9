"""What llama.cpp's converter knows: class names, tokenizers' hashes and quantisation methods.

Reads convert_hf_to_gguf.py and the package conversion/, into which it was later split. The converter is large
and changes often. So it is split at its classes, and a class is read only once.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ...table.kinds import CLASSES, HASHES, PROJECTOR_CLASSES, QUANTISATION, SCRIPT, ClassFacts
from .. import cpp
from ..tree import Features, Tree

_MESSAGES = {
    "unknown-class": r'f"(Model \{[^}]*\} is not supported)"',
    "unknown-hash": r'"(BPE pre-tokenizer was not recognized)',
    "unknown-method": r'f"(Quant method is not yet supported[^"]*)"',
    "unknown-format": r'f"(Quant format [^"]* is not yet supported)"',
}
_STRING = re.compile(r'"([^"\n]+)"')


def converter(tree: Tree) -> Features:
    """Extract the converter's facts. A build from before that script has none."""
    script = tree["converter"]
    if not script:
        return {}
    modules = tree.conversion()
    base = modules.get("base.py", script)
    architectures = _architecture_names(tree["constants.py"])
    features = _classes([script, *modules.values()], architectures, index=modules.get("__init__.py", ""))
    if not features[CLASSES]:
        features[CLASSES] = _classes_before_registry(script, architectures)
    hashing = _function(base, "get_vocab_base_pre")
    features[HASHES] = dict(re.findall(r'chkhsh == "(\w+)":\n(?:\s*#.*\n)*\s*res = "([^"]+)"', hashing))
    features[QUANTISATION] = _quantisation_methods(base)

    features[SCRIPT] = _lookup_rules(base) | _messages(script + base)
    test_text = cpp.capture(r"\n\s+chktxt = (['\"].*)", hashing)
    if test_text:
        features[SCRIPT]["hashed-text"] = ast.literal_eval(test_text)
    other_script = cpp.capture(r"\nARCH = gguf\.MODEL_ARCH\.(\w+)", tree["llama-converter"])
    if other_script in architectures:
        features[SCRIPT]["other-script"] = architectures[other_script]
    return features


@lru_cache(maxsize=1)
def _architecture_names(constants: str) -> dict[str, str]:
    _, _, table = constants.partition("\nMODEL_ARCH_NAMES")
    table, _, _ = table.partition("\n}")
    return dict(re.findall(r'MODEL_ARCH\.(\w+):\s*"([^"]+)"', table))


def _classes(sources: list[str], architectures: dict[str, str], *, index: str) -> Features:
    """Return the registered names. Where an `index` lists names, `get_model_class` finds only those."""
    defined = [definition for source in sources for definition in definitions(source)]
    hierarchy = Hierarchy((definition.model_class for definition in defined), architectures)
    models: dict[str, Any] = {}
    projectors: dict[str, Any] = {}
    refused = set()
    for model_class, names in defined:
        if not names:
            continue
        if hierarchy.makes_projector(model_class):
            projectors |= dict.fromkeys(names, True)
        elif model_class.always_refuses:
            refused.update(names)
        else:
            models |= dict.fromkeys(names, hierarchy.facts(model_class))
    listed_models = _listed(index, "TEXT_MODEL_MAP") or list(models)
    listed_projectors = _listed(index, "MMPROJ_MODEL_MAP") or list(projectors)
    return {
        CLASSES: {name: models.get(name) or True for name in listed_models if name not in refused},
        PROJECTOR_CLASSES: dict.fromkeys(listed_projectors, True),
    }


def _listed(index: str, table: str) -> list[str]:
    entries = cpp.capture(rf"(?s)\n{table}\b[^\n]*\{{(.*?)\n\}}", index)
    return re.findall(r'\n\s*"([^"]+)":', entries)


def _classes_before_registry(script: str, architectures: dict[str, str]) -> dict[str, Any]:
    """Return the names in the chain of comparisons in `_get_model_architecture`."""
    classes = {}
    chain = _function(script, "_get_model_architecture")
    for test, constant in re.findall(r"if arch (.*):\n\s*return gguf\.MODEL_ARCH\.(\w+)", chain):
        for name in _STRING.findall(test):
            classes[name] = (
                {"architectures": [architectures[constant]]} if constant in architectures else True
            )
    return classes


def _quantisation_methods(base: str) -> dict[str, Any]:
    """Return the methods of `dequant_model`. One that has several formats has those as its value."""
    methods: dict[str, Any] = {}
    branches = re.split(r"\n {12}(?:el)?if quant_method ", _function(base, "dequant_model"))
    for branch in branches[1:]:
        test, _, code = branch.partition(":")
        value: list[str] | bool = True
        if "quant_format" in code:
            value = sorted(set(re.findall(r'quant_format [=!]= "([^"]+)"', base)))
        methods |= dict.fromkeys(_STRING.findall(test), value)
    return methods


def _lookup_rules(base: str) -> dict[str, Any]:
    """Return how `get_model_architecture` and `load_hparams` find the class name in config.json."""
    lookup = _function(base, "get_model_architecture")
    rules = {
        "inner-class": 'text_config["architectures"]' in lookup,
        "outer-classes": _STRING.findall(cpp.capture(r"\barch (?:in|==) (\([^)]*\)|\S+):", lookup)),
        "inner-configs": re.findall(r'config\["text_config"\] = config\["(\w+)"\]', base),
        "fallbacks": [key for key in ("ssm_cfg", "model_type") if f'"{key}"' in lookup],
        "guesses": "def load_hparams_guess(" in base,
    }
    return {name: value for name, value in rules.items() if value}


def _messages(source: str) -> dict[str, str]:
    """Return the converter's refusals, with %s for each value that it fills in."""
    messages = {}
    for name, pattern in _MESSAGES.items():
        message = cpp.capture(pattern, source)
        if message:
            quoted = re.sub(r"\{[^}]*!r\}", "'%s'", message)
            messages[name] = re.sub(r"\{[^}]*\}", "%s", quoted)
    return messages


def _function(source: str, name: str) -> str:
    """Return the text of the first function or method with this name, or ""."""
    start = source.find(f"def {name}(")
    if start < 0:
        return ""
    indent = start - source.rfind("\n", 0, start) - 1
    end = re.compile(rf"\n {{0,{indent}}}[^\s#)]").search(source, start)
    return source[start : end.start() if end else None]


# The model classes: the names that each is registered for, and what it inherits

PROJECTOR_CONSTANTS = ("MMPROJ", "CLIP_VISION")
_HEAD = re.compile(r"\nclass (?P<name>\w+)(?:\((?P<bases>[^)]*)\))?:")
_REGISTER = re.compile(r"^@\w+\.register\((?P<arguments>[^)]*)\)", re.MULTILINE)
_NAME = re.compile(r"""["']([^"'\n]+)["']""")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
_END_OF_CLASS = re.compile(r"\n[^\s#)]")
_ASSIGNMENT = re.compile(r"^ {8,}(?:self\.)?\w*arch(?:: [\w.]+)? = (?P<value>\([^()]*\)|.*)", re.MULTILINE)
_CONSTANT = re.compile(r"MODEL_ARCH\.(\w+)")
_VOCABULARY_CALL = re.compile(r"\b(_set_vocab_\w+|get_vocab_base|(?:super\(\)\.)?set_vocab)\(")
_CALL_TO_BASE = "super().set_vocab"
_HASHING_CALLS = {"_set_vocab_gpt2", "get_vocab_base"}


class ModelClass(NamedTuple):
    """What one class says itself, without its bases."""

    name: str
    bases: list[str]
    constant: str | None
    """Its `model_arch`, as a member of MODEL_ARCH."""
    chosen_constants: list[str]
    """Those that its methods assign."""
    always_chooses: bool
    vocabulary_calls: set[str] | None
    """What its `set_vocab` calls. None if it has no such method."""
    replaces_hashing: bool
    quantisation: list[str]
    dequantises: bool
    always_refuses: bool


class Definition(NamedTuple):
    """A class, and the names from config.json that it is registered for."""

    model_class: ModelClass
    names: list[str]


@lru_cache(maxsize=256)
def definitions(source: str) -> list[Definition]:
    """Return the top-level classes of one Python file."""
    found = []
    previous_end = 0
    for head in _HEAD.finditer(source):
        following = _END_OF_CLASS.search(source, head.end())
        end = following.start() if following else len(source)
        decorators = _COMMENT.sub("", source[previous_end : head.start()])
        names = _NAME.findall(" ".join(_REGISTER.findall(decorators)))
        model_class = _read_class(head["name"], head["bases"] or "", source[head.end() : end])
        found.append(Definition(model_class=model_class, names=names))
        previous_end = end
    return found


@lru_cache(maxsize=1024)
def _read_class(name: str, bases: str, body: str) -> ModelClass:
    body = _COMMENT.sub("", body)
    declared = re.search(r"\n    model_arch(?:: [\w.]+)? = gguf\.MODEL_ARCH\.(\w+)", body)
    constructor = _method(body, "__init__")
    set_vocab = _method(body, "set_vocab")
    quantisation = re.findall(r'quant_method"?\)? == "([\w-]+)"', body)
    if re.search(r"_is_mxfp4|repack_mxfp4", body):
        quantisation.append("mxfp4")
    return ModelClass(
        name=name,
        bases=[base.rpartition(".")[2] for base in re.findall(r"[\w.]+", bases)],
        constant=declared[1] if declared else None,
        chosen_constants=_CONSTANT.findall(" ".join(_ASSIGNMENT.findall(body))),
        always_chooses="\n        self.model_arch = " in constructor,
        vocabulary_calls=set(_VOCABULARY_CALL.findall(set_vocab)) if set_vocab else None,
        replaces_hashing=bool(re.search(r"\n    def (?:get_vocab_base|_set_vocab_gpt2)", body)),
        quantisation=quantisation,
        dequantises="def dequant_model(" in body,
        always_refuses="\n        raise NotImplementedError" in constructor,
    )


def _method(body: str, name: str) -> str:
    """Return the text of a method after its name, or ""."""
    _, _, rest = body.partition(f"\n    def {name}(")
    end = re.search(r"\n    [^\s)]", rest)
    return rest[: end.start()] if end else rest


class Hierarchy:
    """All classes of a converter. `architectures` gives the name for each member of MODEL_ARCH."""

    def __init__(self, classes: Iterable[ModelClass], architectures: dict[str, str]) -> None:
        self._classes = {model_class.name: model_class for model_class in classes}
        self._architectures = architectures

    def makes_projector(self, model_class: ModelClass) -> bool:
        """Tell whether a class writes a multimodal projector. Mirrors `ModelBase.register`."""
        return self._usual_constant(model_class) in PROJECTOR_CONSTANTS

    def facts(self, model_class: ModelClass) -> ClassFacts:
        """Return what the support table holds about a class that writes a model."""
        facts = ClassFacts()
        constants = [self._usual_constant(model_class), *model_class.chosen_constants]
        if model_class.always_chooses and model_class.chosen_constants:
            constants = [*reversed(model_class.chosen_constants)]  # `A if test else B`: B is the usual one
        names = [self._architectures[constant] for constant in constants if constant in self._architectures]
        if names:
            facts["architectures"] = list(dict.fromkeys(names))

        lineage = list(self._lineage(model_class))
        # The common bases are what the others replace.
        specific = [ancestor for ancestor in lineage if self._usual_constant(ancestor)]
        calls = _vocabulary_calls(lineage)
        if calls & _HASHING_CALLS and not any(ancestor.replaces_hashing for ancestor in specific):
            facts["hashed"] = "always" if calls <= _HASHING_CALLS else "sometimes"
        methods = {method for ancestor in specific for method in ancestor.quantisation}
        if methods:
            facts["quantisation"] = sorted(methods)
        if any(ancestor.dequantises for ancestor in specific):
            facts["dequantises"] = True
        return facts

    def _usual_constant(self, model_class: ModelClass) -> str | None:
        return next((ancestor.constant for ancestor in self._lineage(model_class) if ancestor.constant), None)

    def _lineage(self, model_class: ModelClass) -> Iterator[ModelClass]:
        """Yield a class and its ancestors. As in Python, a shared base follows all that derive from it."""
        visited = list(self._depth_first(model_class, frozenset()))
        last_position = {ancestor.name: position for position, ancestor in enumerate(visited)}
        return (visited[position] for position in sorted(last_position.values()))

    def _depth_first(self, model_class: ModelClass, descendants: frozenset[str]) -> Iterator[ModelClass]:
        yield model_class
        seen = descendants | {model_class.name}
        for base in model_class.bases:
            if base in self._classes and base not in seen:
                yield from self._depth_first(self._classes[base], seen)


def _vocabulary_calls(lineage: list[ModelClass]) -> set[str]:
    """Return the ways in which `set_vocab` may read a tokenizer, following its calls to a base's."""
    calls: set[str] = set()
    for ancestor in lineage:
        if ancestor.vocabulary_calls is None:
            continue
        calls |= ancestor.vocabulary_calls
        if _CALL_TO_BASE not in ancestor.vocabulary_calls:
            break
    return calls - {_CALL_TO_BASE}
