"""Derives from a build's loader the keys, constraints and tensors that each architecture needs.

The loader's C++ is interpreted on symbols instead of on a model file. Take this made-up loader:

    ml.get_key(LLM_KV_EXPERT_COUNT, hparams.n_expert, false);
    for (int i = 0; i < n_layer; ++i) {
        if (hparams.n_expert > 0) {
            layers[i].gate = create_tensor(tn(LLM_TENSOR_FFN_GATE_INP, "weight", i), {n_embd}, 0);
        }
    }

1. `loader_source.py` cuts the architecture's code out of the tree, and `loader.py` runs it.
2. `get_key` has no file to read. Its model in `loader_calls.py` records a demand (an optional key), and sets
   the variable to the formula `key('.expert_count', 0)`.
3. The loop's body runs once, with the symbol `i` as its counter, and both sides of the `if` run.
4. `create_tensor` records a demand for `blk.{}.ffn_gate_inp.weight`, with its shape, the loop's bounds
   and the branch's condition. A `throw` or an assertion would record a refusal in the same way.
5. Each demand is written down as a clause of the support table (see docs/data.md). A call that cannot be
   followed becomes an `opaque` clause. What most architectures share is stated once.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ...table.directory import update_error
from .. import cpp
from ..cpp.clauses import Clauses, write_clauses
from ..cpp.index import Answers, SourceIndex
from ..cpp.syntax import UNEXPECTED_SYNTAX
from ..tree import Features, Tree
from .loader import ALWAYS_DEFINED, Check, Loader, SharedCode, Suspect
from .loader_source import OWN_PART, Architecture, GraphAssertions, find_loaders

_SHARED_LAYOUT = "layout/_shared"
_NOT_FOLLOWED = "opaque the whole loader"
# const int n_layer = hparams.n_layer;
_HPARAM_COPY = re.compile(r"(?m)^    (?:const )?\w+ *&? *\w+ *= *(?:model\.)?hparams[\w.()]*;")


class _Layout(NamedTuple):
    """One architecture's clauses, with everything that they were derived from."""

    shared_code: SharedCode
    architecture: Architecture
    lookups: Answers
    clauses: Clauses
    shareable: dict[str, str]  # the clauses that may move to the shared layout, as JSON text
    followed: set[Check]
    suspected: dict[Suspect, Clauses]  # for each suspect, the clauses that say when a model meets it


class Layouts:
    """The extractor of layouts. Call it with one tree after another.

    It interprets an architecture again only when its code, or something that it looked up, has changed.
    `find_suspects` gives a tree's unreviewed checks. Each that no loader follows becomes an opaque clause.
    """

    def __init__(self, find_suspects: Callable[[Tree], list[Suspect]] | None = None) -> None:
        self._find_suspects = find_suspects
        self._layouts: dict[str, _Layout] = {}
        self._features: Features = {}

    def __call__(self, tree: Tree) -> Features:
        """Return the kinds "layout/ARCHITECTURE" and "layout/_shared"."""
        if tree["tensor-loader"]:  # a fork's loader, which the interpreter cannot follow
            return {}
        loaders = find_loaders(tree)
        index = SourceIndex(tree)
        graphs = GraphAssertions(tree)
        shared_code = SharedCode(
            hparams=_without_indentation(loaders.shared_hparams),
            tensors=_tensor_block(loaders.shared_tensors),
            cache=_create_memory(tree["model"]),
        )
        suspects = []
        if self._find_suspects:
            suspects = self._find_suspects(tree)
        layouts = {}
        for name, architecture in loaders.loadable.items():
            architecture = architecture._replace(graph=graphs.of(architecture))
            own_suspects = [suspect for suspect in suspects if suspect.concerns(architecture.classes)]
            layouts[name] = self._layout(name, architecture, shared_code, index, own_suspects)

        not_followed = [name for name, layout in layouts.items() if _NOT_FOLLOWED in layout.clauses]
        if len(not_followed) > max(len(layouts) / 2, 1):
            raise update_error("Most architectures' loaders cannot be followed: their code was reshaped.")
        if suspects or _clauses_of(layouts) != _clauses_of(self._layouts):
            self._features = _factor_out_shared(_with_suspects(layouts))
        self._layouts = layouts
        return self._features

    def _layout(
        self,
        name: str,
        architecture: Architecture,
        shared_code: SharedCode,
        index: SourceIndex,
        suspects: list[Suspect],
    ) -> _Layout:
        last = self._layouts.get(name)
        has_same_code = last and last.shared_code == shared_code and last.architecture == architecture
        if (
            last
            and has_same_code
            and last.suspected.keys() == set(suspects)
            and index.still_gives(last.lookups)
        ):
            return last
        return _interpret(architecture, shared_code, index, suspects)


def _clauses_of(layouts: dict[str, _Layout]) -> dict[str, object]:
    return {name: (layout.clauses, layout.suspected) for name, layout in layouts.items()}


def _with_suspects(layouts: dict[str, _Layout]) -> dict[str, _Layout]:
    """Add the clauses of the suspects that no architecture's loader has followed."""
    followed = {
        suspect
        for layout in layouts.values()
        for suspect in layout.suspected
        if suspect.check in layout.followed
    }
    extended = {}
    for name, layout in layouts.items():
        added: Clauses = {}
        for suspect, clauses in layout.suspected.items():
            if suspect in followed:
                continue
            for clause, fields in clauses.items():
                if clause.startswith("opaque ") and clause in added:
                    clause = f"{clause.partition(' #')[0]} #{len(added) + 1}"
                added[clause] = fields
        shareable = {clause: json.dumps(fields) for clause, fields in added.items()}
        extended[name] = layout._replace(
            clauses=layout.clauses | added, shareable=layout.shareable | shareable
        )
    return extended


@lru_cache(maxsize=2)
def _without_indentation(code: str) -> str:
    return re.sub(r"\s*\n\s*", "\n", code)


@lru_cache(maxsize=2)
def _create_memory(model_source: str) -> str:
    return _without_indentation(cpp.function(model_source, "::create_memory"))


@lru_cache(maxsize=2)
def _tensor_block(load_tensors: str) -> str:
    """Cut out the block of load_tensors that asks for tensors, without the devices and buffers around it."""
    own_part_at = load_tensors.find(OWN_PART)
    if own_part_at < 0:
        return "{}"
    # Step through the blocks at the function's top level, to the one that holds the architecture's part.
    start = end = 0
    while end <= own_part_at:
        start = load_tensors.find("{", end + 1, own_part_at)
        if start < 0:
            return _without_indentation(load_tensors)
        end = cpp.closing(load_tensors, start)
    declarations = _HPARAM_COPY.findall(load_tensors[:start])
    return _without_indentation("\n".join([*declarations, load_tensors[start:end]]))


def _interpret(
    architecture: Architecture, shared_code: SharedCode, index: SourceIndex, suspects: list[Suspect]
) -> _Layout:
    lookups = index.start_recording()
    interpreter = Loader(index, architecture)
    try:
        interpreter.load(shared_code, suspects)
        clauses = write_clauses(interpreter.demands, interpreter.definitions, ALWAYS_DEFINED)
        suspected = {
            suspect: write_clauses(demands, interpreter.definitions, always_defined=())
            for suspect, demands in interpreter.suspected.items()
        }
    except UNEXPECTED_SYNTAX:
        clauses = {_NOT_FOLLOWED: {"tensors": True}}
        suspected = {suspect: {} for suspect in suspects}
    # An architecture's own tensors stay in its file, in its order, however usual they are.
    own_clauses = list(clauses)[: interpreter.own_demands_end]
    own_tensors = {name for name in own_clauses if name.startswith("tensor ")}
    return _Layout(
        shared_code=shared_code,
        architecture=architecture,
        lookups=lookups,
        clauses=clauses,
        shareable={name: json.dumps(fields) for name, fields in clauses.items() if name not in own_tensors},
        followed=interpreter.followed,
        suspected=suspected,
    )


def _factor_out_shared(layouts: dict[str, _Layout]) -> Features:
    """State once the clauses that most architectures have. The others override or cancel them."""
    if not layouts:
        return {}
    counts = Counter(clause for layout in layouts.values() for clause in layout.shareable.items())
    shared = {name: text for (name, text), count in counts.items() if count > len(layouts) / 2}
    features: Features = {_SHARED_LAYOUT: {name: json.loads(text) for name, text in shared.items()}}
    for architecture, layout in layouts.items():
        own: Clauses = {}
        for name, fields in layout.clauses.items():
            if name not in shared or shared[name] != layout.shareable.get(name):
                own[name] = fields
        for name in shared:
            # A definition that nothing uses does no harm, and need not be cancelled.
            if name not in layout.clauses and not name.startswith("define "):
                own[name] = False
        features[f"layout/{architecture}"] = own
    return features
