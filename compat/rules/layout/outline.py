"""Evaluates a build's layout on a model's outline: the model without its names, texts and quantisation.

Quants and fine-tunes of one model have the same outline, so the clauses are evaluated once for them all.
"""

from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

from ...header.facts import Facts
from ...header.records import Shard, Strings, Value
from ...launch.launch import Launch
from ...table.capabilities import Capabilities, Timeline
from ...table.formulas import formula
from ...util.memo import Memo, memoize
from ..base import RuleContext
from ..file.names import architecture_of
from ..keys import Keys
from .clauses import SHARED_LAYOUT, Clause, families_of, layout_at
from .environment import HeaderEnvironment, HeaderValues, KeyRead, key_reads
from .outcome import BEHAVIOURS, ClauseResults, Evaluation, Outcome

IGNORED = ("general.", "quantize.", "split.", "tokenizer.chat_template")
"""The starts of the keys that no clause reads, but for the two below."""
_NAME = "general.name"  # only its type matters
_SHARD_COUNT = "split.count"
_OUTLINES_KEPT = 16

Overrides = tuple[tuple[str, tuple[str, Any]], ...]


class Evaluated(NamedTuple):
    """A layout on a header: the means to evaluate more formulas, and what is at fault."""

    evaluation: Evaluation
    outcome: Outcome


class _Loader(NamedTuple):
    """A version of an architecture's loader. Builds with equal ones give the same outcome."""

    timeline: Timeline
    architecture: str
    shared_since: int
    own_since: int
    behaviours: frozenset[str]


class _Settings(NamedTuple):
    """What a launch changes for the loader."""

    drafting: bool
    overrides: Overrides
    override_types_since: int


class _SharedWork:
    """What is known of one outline on the builds so far. The next evaluation starts from the `latest`."""

    def __init__(self) -> None:
        self.values = HeaderValues()
        self.results = ClauseResults()
        self.latest: Evaluation | None = None


def outcome_of(context: RuleContext, build: Capabilities) -> Evaluated | None:
    """Evaluate the build's layout for a model. None if it has none for the architecture."""
    launch = context.launch
    key = (outcome_of, launch.overrides, launch.spec_type)
    return build.shared(context.facts, key, partial(outcome_with, context, extra_overrides=()))


def outcome_with(context: RuleContext, build: Capabilities, extra_overrides: Overrides) -> Evaluated | None:
    """As `outcome_of`, with more --override-kv than the launch has."""
    architecture = architecture_of(context, build)
    if not architecture or context.facts.summary.kind != "model":
        return None
    loader = build.shared(build.timeline, (_loader_of, architecture), partial(_loader_of, architecture))
    if not loader:
        return None
    overrides = context.launch.overrides + extra_overrides
    settings = _Settings(
        drafting=context.launch.drafts_with_mtp,
        overrides=overrides,
        override_types_since=build.unchanged_since("override_type") if overrides else 0,
    )
    return _outline_of(context.facts, build.timeline).evaluate(loader, settings)


def _loader_of(architecture: str, build: Capabilities) -> _Loader | None:
    kind = f"layout/{architecture}"
    own_since = build.unchanged_since(kind)
    own = layout_at(build.timeline, kind, own_since)
    if not own.clauses and not own.definitions:
        return None
    return _Loader(
        timeline=build.timeline,
        architecture=architecture,
        shared_since=build.unchanged_since(SHARED_LAYOUT),
        own_since=own_since,
        behaviours=frozenset(name for name in BEHAVIOURS if build.has("behaviour", name)),
    )


def prepare_layouts(timeline: Timeline, architecture: str) -> None:
    """Read all versions of an architecture's loader, and compile their formulas, ahead of their use."""
    all_clauses: set[Clause] = set()
    texts: set[str] = set()
    number: int | None = 1
    while number is not None:
        build = Capabilities(timeline, number)
        loader = _loader_of(architecture, build)
        if loader:
            clauses, definitions = _layout_of(timeline, architecture, loader.shared_since, loader.own_since)
            all_clauses.update(clauses)
            texts.update(definitions.values())
        number = build.until
    for clause in all_clauses:
        texts.update(clause.formulas)
    for text in texts:
        formula(text)


def input_width(context: RuleContext, build: Capabilities) -> set[int]:
    """The widths of the model's input that this build may compare a projector's with."""
    evaluated = outcome_of(context, build)
    if not evaluated:
        return set()
    widths = (evaluated.evaluation.header.call(name) for name in ("n_embd", "n_embd_inp"))
    return {width for width in widths if isinstance(width, int)}


class Outline(Memo):
    """All that clauses see of a model, with their results so far. It does not keep the model in memory."""

    def __init__(self, facts: Facts, metadata: dict[str, Value]) -> None:
        header = facts.header._replace(metadata=metadata, tensors=tuple(facts.tensors.values()), pieces=())
        # The first shard gets all tensors. The others stay only to be counted.
        empty_shard = Shard(name="", size=None, header=header._replace(tensors=()))
        others = [empty_shard for shard in facts.shards[1:] if shard.header]
        shards = (Shard(name="", size=None, header=header), *others)
        self._facts = Facts(facts.summary, header, shards, facts.types)
        self._families = families_of(facts.tensors)

    @memoize
    def evaluate(self, loader: _Loader, settings: _Settings) -> Evaluated:
        """Evaluate all of a loader's clauses."""
        clauses, definitions = _layout_of(
            loader.timeline, loader.architecture, loader.shared_since, loader.own_since
        )
        # How a key is read changes its value only if it is overridden.
        relevant_reads = tuple(key_reads(clauses).items()) if settings.overrides else ()
        work = self._shared_work(loader.architecture, settings, relevant_reads)
        keys = Keys(
            RuleContext(facts=self._facts, launch=Launch(overrides=settings.overrides)),
            Capabilities(loader.timeline, settings.override_types_since),
        )
        header = HeaderEnvironment(
            facts=self._facts,
            keys=keys,
            overridden=dict(settings.overrides),
            architecture=loader.architecture,
            clauses=clauses,
            definitions=definitions,
            drafting=settings.drafting,
            shared=work.values,
        )
        evaluation = Evaluation(header, self._families, clauses, loader.behaviours, work.results)
        outcome = evaluation.outcome(earlier=work.latest)
        work.latest = evaluation
        return Evaluated(evaluation, outcome)

    @memoize
    def _shared_work(
        self, architecture: str, settings: _Settings, reads: tuple[tuple[str, KeyRead], ...]
    ) -> _SharedWork:
        """The caches for all builds on which the keys have the same values. The arguments are their key."""
        return _SharedWork()


@memoize
def _layout_of(
    timeline: Timeline, architecture: str, shared_since: int, own_since: int
) -> tuple[list[Clause], dict[str, str]]:
    """The clauses and the definitions of a loader: the shared ones, as the architecture changes them."""
    shared = layout_at(timeline, SHARED_LAYOUT, shared_since)
    own = layout_at(timeline, f"layout/{architecture}", own_since)
    clauses = [clause for clause in (shared.clauses | own.clauses).values() if clause]
    definitions = {name: text for name, text in (shared.definitions | own.definitions).items() if text}
    return clauses, definitions


class RecentOutlines:
    """The outlines of the last few models, so that a model can take that of a similar one."""

    def __init__(self) -> None:
        self._outlines: OrderedDict[Hashable, Outline] = OrderedDict()

    def outline_of(self, facts: Facts) -> Outline:
        """The outline of a recent model with the same keys, shapes and vectors, or else a new one."""
        metadata = {
            key: _structure_only(key, value)
            for key, value in facts.header.metadata.items()
            if not key.startswith(IGNORED) or key in (_NAME, _SHARD_COUNT)
        }
        structure = (
            facts.whole,
            *((key, value.type, value.item_type, _comparable(value)) for key, value in metadata.items()),
            tuple(facts.tensors),
            tuple([tensor.shape for tensor in facts.tensors.values()]),
            tuple([tensor.type for tensor in facts.tensors.values() if len(tensor.shape) <= 1]),
        )
        outline = self._outlines.pop(structure, None) or Outline(facts, metadata)
        self._outlines[structure] = outline
        if len(self._outlines) > _OUTLINES_KEPT:
            self._outlines.popitem(last=False)
        return outline


@memoize
def _recent_outlines(timeline: Timeline) -> RecentOutlines:
    return RecentOutlines()


@memoize
def _outline_of(facts: Facts, timeline: Timeline) -> Outline:
    return _recent_outlines(timeline).outline_of(facts)


def _structure_only(key: str, value: Value) -> Value:
    """A value without what no clause reads. Of a list of texts or tokens, only the length remains."""
    if key == _NAME and value.type == "str":
        return value._replace(data="")
    if value.item_type == "str":
        return value._replace(data=Strings(b"", len(value.data)))
    if value.item_type == "arr" or (value.type == "arr" and key.startswith("tokenizer.")):
        return value._replace(data=range(len(value.data)))
    return value


def _comparable(value: Value) -> Hashable:
    if isinstance(value.data, Strings | range):
        return len(value.data)
    return repr(value.data)
