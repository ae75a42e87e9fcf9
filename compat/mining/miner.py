"""Runs the extractors over successive source trees, and records what changes between them."""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import InputError
from ..table.capabilities import Changes, Timeline
from ..table.directory import update_error
from .extractors import (
    arguments,
    backends,
    behaviours,
    companions,
    converter,
    graphs,
    kernels,
    launching,
    loader_source,
    projectors,
    requests,
    templates,
    vocabulary,
)
from .extractors.layouts import Layouts
from .extractors.startup import Startup
from .tree import CHAT_PARSERS, LIBRARY, MODELS, Features, Tree

History = dict[str, dict[str, Changes]]
"""When each feature changed: by kind, then by name."""

MISREAD_FIX = "The support table in use is unchanged. Update ggufcheck, or report this line."
_REQUIRED_KINDS = ("architecture", "tokenizer", "tensor_type")
_WATCHED_KINDS = (
    "architecture",
    "tokenizer",
    "pre_tokenizer",
    "tensor_type",
    "projector",
    "end_of_generation",
    "behaviour",
    "template_feature",
)
_MAX_ROUTINE_LOSS = 6  # entries of one kind that one commit may remove, or a quarter of them if that is more


class _Extraction(NamedTuple):
    """What an extractor last found, and the paths that it looked at."""

    features: Features
    consulted: set[str]


class Miner:
    """Finds the features of source trees. It reruns only the extractors whose files have changed.

    An extractor that fails raises InputError. A `tolerant` miner goes on, and lists it in `failures`.
    """

    def __init__(self, layouts: Layouts | None = None, *, tolerant: bool = False) -> None:
        self.failures: list[str] = []
        self._tolerant = tolerant
        self._extractors: list[Callable[[Tree], Features]] = [
            loader_source.architectures,
            behaviours.types,
            vocabulary.vocabulary,
            projectors.projectors,
            projectors.projector_loader,
            companions.adapters,
            behaviours.container,
            behaviours.loader,
            behaviours.release,
            templates.templates,
            templates.builtin_templates,
            templates.template_flags,
            requests.requests,
            kernels.operations,
            kernels.kernels,
            behaviours.checks,
            graphs.graph_traits,
            graphs.graph_checks,
            graphs.gating,
            companions.drafting,
            launching.launching,
            behaviours.markers,
            launching.download,
            launching.presets,
            launching.programs,
            arguments.arguments,
            arguments.server_tools,
            layouts or Layouts(),
            Startup(),
            projectors.images,
            backends.cuda,
            backends.metal,
            backends.vulkan,
            backends.sycl,
            backends.backend_loader,
            converter.converter,
            vocabulary.pre_tokenizer_traits,
        ]
        self._last_extractions: dict[int, _Extraction] = {}

    def examine(self, tree: Tree, changed: set[str] | None = None) -> Features:
        """All features of a tree; none if it is from before GGUF.

        `changed` holds the paths that differ from the tree of the previous call. None means any.
        """
        for folder in (LIBRARY, MODELS, CHAT_PARSERS):
            if changed and any(path.startswith(f"{folder}/") for path in changed):
                changed = changed | {folder}
        features: Features = {}
        for index, extract in enumerate(self._extractors):
            extraction = self._last_extractions.get(index)
            if extraction is None or changed is None or changed & extraction.consulted:
                tree.consulted = set()
                extracted = self._run(extract, tree)
                extraction = _Extraction(features=extracted, consulted=tree.consulted)
                self._last_extractions[index] = extraction
            for kind, values in extraction.features.items():
                if kind in features:
                    features[kind] = features[kind] | values
                else:
                    features[kind] = values  # not a copy, so that Recorder sees at once that it is unchanged
        if "reads-gguf" not in features.get("behaviour", {}):
            return {}
        return features

    def _run(self, extract: Callable[[Tree], Features], tree: Tree) -> Features:
        try:
            return extract(tree)
        except InputError as error:
            if not self._tolerant:
                raise
            self.failures.append(error.message)
        except Exception as error:  # source that was never seen can break an extractor in any way
            name = getattr(extract, "__name__", type(extract).__name__)
            failure = f"The extractor '{name}' fails on this source, with {type(error).__name__}: {error}."
            if not self._tolerant:
                raise update_error(failure, MISREAD_FIX) from error
            self.failures.append(failure)
        return {}


class Recorder:
    """Appends the features of one build after another to a history. `latest` has those of the last."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.latest: Features = {}
        for kind, changes_by_name in history.items():
            self.latest[kind] = {}
            for name, changes in changes_by_name.items():
                _build, value = changes[-1]
                if value is not None:
                    self.latest[kind][name] = value

    def record(self, build: int, features: Features) -> None:
        """Record how a build differs from the previous one. A feature that is gone gets the value None."""
        for kind in self.latest | features:
            before = self.latest.get(kind, {})
            after = features.get(kind, {})
            if after is before or after == before:
                continue
            changes_by_name = self.history.setdefault(kind, {})
            for name in after | before:
                if after.get(name) != before.get(name):
                    changes_by_name.setdefault(name, []).append((build, after.get(name)))
        self.latest = features


def recorded_features(timeline: Timeline, kinds: list[str], build: int) -> Features:
    """The features that a timeline holds for one build."""
    features: Features = {}
    for kind in kinds:
        features[kind], _next_change = timeline.features_at(kind, build)
    return features


def single_build(features: Features) -> Timeline:
    """A timeline of one build, numbered 1, that has these features."""
    recorder = Recorder({})
    recorder.record(1, features)

    def load(kind: str) -> dict[str, Changes]:
        return recorder.history.get(kind, {})

    return Timeline(load, history_end=1, snapshots=())


def check_plausible(build_name: str, before: Features, after: Features) -> None:
    """Raise InputError if so many features vanish that an extractor must have stopped matching the code."""
    for kind in _WATCHED_KINDS:
        count_before = len(before.get(kind, {}))
        count_after = len(after.get(kind, {}))
        is_expected = count_before > 0 or (bool(after) and kind in _REQUIRED_KINDS)
        is_missing = is_expected and count_after == 0
        if is_missing or count_before - count_after > max(_MAX_ROUTINE_LOSS, count_before // 4):
            raise update_error(
                f"At {build_name} the {kind} table goes from {count_before} entries to {count_after}: "
                "the code that the miner reads has probably been moved or rewritten.",
                MISREAD_FIX,
            )
