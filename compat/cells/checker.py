"""Cells, which every command makes, and the result of each: from the cache, or else from the rules."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, NamedTuple
from weakref import WeakSet

from ..chat.rendering import Rendering, is_plain_text
from ..errors import InputError
from ..header.facts import Facts, Tokenizer
from ..launch.launch import Launch
from ..results import Finding, Result
from ..runtimes import registry
from ..runtimes.resolver import RuntimeResolver
from ..store.cache import Cache, Check
from ..store.packing import fingerprint
from ..table.target import Target
from ..util.log import get_logger
from .history import RunHistory
from .launches import Companions, LaunchResolver, LoadConfig
from .models import ModelHandle
from .report_builder import ReportBuilder

if TYPE_CHECKING:
    from ..chat.renderer import Renderer
    from ..publishing.reader import SourceReader
    from ..rules.engine.evaluator import Evaluator
    from ..sources.source_model import Comparison
    from ..table.upstream import SupportTable
    from .pattern_limit import PatternLimit


_log = get_logger(__name__)

_MODEL_ALONE = LoadConfig(launch=Launch(mmproj_auto=False))
_VOCABULARY_ASSUMED = Finding(
    code="vocabulary-assumed",
    effect="unknown",
    message="This file's vocabulary was never read: a check with --no-exact took another file's.",
    fix="Check it without --offline, so that it is read. Or add --no-exact to accept that.",
    blame="file",
)
_MAX_FLAG_SEARCHES = 12
"""For how many of a model's cells to search for flags that make it fit. Each takes a hundred estimates."""
_MAX_SHARED_EVALUATIONS = 2000
_MAX_CACHED_CELLS = 100
"""Among more cells of one model the rules share so much that looking up each result would be slower."""


class Cell(NamedTuple):
    """One model on one runtime, with one launch."""

    model: ModelHandle
    runtime: str
    config: LoadConfig
    annotate: Callable[[Result], Result] | None = None
    """Adds to the result what only its launch file or plan tells, such as the entry's name."""


class Subject(NamedTuple):
    """One thing that the user asks about: a model with their flags, an entry, or a model of a plan."""

    runtimes: Sequence[str]
    """Those that it runs on at present."""
    cells: Callable[[str, str, str | None], Sequence[Cell]]
    """Makes the cells that it has on a present runtime. The second argument is the runtime to put them on,
    which differs in an upgrade. The third is the back end to assume there if the user named none."""
    file: str | None = None
    name: str | None = None
    """The launch file and the entry, for an error's message."""
    unknown: Callable[[str], Result] | None = None
    """For an entry that has no cells, since what it starts cannot be told: makes its result on a runtime."""


class _Evaluation(NamedTuple):
    """The rules at work on one launch, and the renderings of chat templates that they use."""

    config: LoadConfig
    evaluator: "Evaluator"
    renders: Sequence[Callable[[], Rendering] | None]


class _Evaluations:
    """The evaluations of one model's launches. Cells that have the same launch share one."""

    def __init__(self, start: Callable[[LoadConfig, bool], _Evaluation]) -> None:
        self._start = start
        self._recent: dict[tuple[int, bool], _Evaluation] = {}
        self._renders: set[Callable[[], Rendering] | None] = set()
        self.have_begun = False
        self.of_model_alone: Evaluator | None = None
        """That of a launch with nothing but the model, whose build ranges are stored."""

    def of(self, config: LoadConfig, *, suggest_flags: bool) -> _Evaluation:
        key = id(config), suggest_flags  # an evaluation keeps its launch alive, and so the id unique
        if key not in self._recent:
            if len(self._recent) == _MAX_SHARED_EVALUATIONS:
                self._recent.clear()
            evaluation = self._recent[key] = self._start(config, suggest_flags)
            self._renders.update(evaluation.renders)
            self.have_begun = True
            if config.is_default:
                self.of_model_alone = evaluation.evaluator
        return self._recent[key]

    def were_interrupted(self) -> bool:
        """Whether a passing fault got in the way, so that another try might give another result."""
        return any(render().interrupted for render in self._renders if render)


class Checker:
    """Checks models and stores the results. Close it when done."""

    def __init__(
        self,
        runtimes: RuntimeResolver,
        launches: LaunchResolver,
        cache: Cache,
        history: RunHistory,
        report: ReportBuilder,
    ) -> None:
        self._runtimes = runtimes
        self._launches = launches
        self._cache = cache
        self._reported: WeakSet[ModelHandle] = WeakSet()
        self._history = history
        self._report = report
        self._renderer: Renderer | None = None
        self.sources: SourceReader | None = None
        """Set with --source."""
        self._ignored: frozenset[str] = frozenset()
        self._bench_flags: dict[object, tuple[str, ...] | None] = {}

    def ignore(self, ids: Iterable[str]) -> None:
        """Leave advisories out. The results are then not stored, since they are not the whole truth."""
        self._ignored = frozenset(ids)
        for name in sorted(self._ignored):
            if not any(advisory.id == name for advisory in self._table.advisories):
                self._report.warn(
                    f"No advisory has the id {name}; `ggufcheck runtimes advisories` lists them."
                )

    def close(self) -> None:
        """End the process that renders chat templates."""
        if self._renderer:
            self._renderer.close()

    def warm_up(self) -> "Renderer":
        """Start the process that renders chat templates, so that it is ready when the first header is."""
        if not self._renderer:
            from ..chat.renderer import Renderer

            self._renderer = Renderer()
            self._renderer.prepare()
        return self._renderer

    def load_rules(self, architecture: str) -> None:
        """Load the rules, and the facts that they need for an architecture. Any thread may call it."""
        from ..rules.engine.evaluator import load_facts

        load_facts(self._table.timeline, architecture)

    def check(self, cells: Iterable[Cell]) -> list[Result]:
        """Return the result of each cell, and store it. A cell with a bad runtime goes into the errors."""
        results = []
        for model, group in groupby(cells, key=attrgetter("model")):
            results += self._check_model(model, list(group))
            if model not in self._reported and model.summary.is_read:
                self._reported.add(model)
                self._report.add_model(model.summary)
        return results

    def preview(self, cell: Cell) -> Result:
        """Return a cell's result, which is neither stored nor reported, and advises no flags that fit."""
        config = self._config_on(cell.runtime, cell.model, cell.config)
        evaluation = self._start_evaluation(cell.model, config, suggest_flags=False)
        return evaluation.evaluator.result(self._target(cell.model, cell.runtime, config))

    def store_build_ranges(self, model: ModelHandle) -> None:
        """Store a model, with the upstream builds on which it loads and fails."""
        if model.stored and model.stored.has_build_ranges:
            model.save()
            return
        self.warm_up()
        evaluations = _Evaluations(partial(self._start_evaluation, model))
        evaluations.of(_MODEL_ALONE, suggest_flags=True)
        self._save(model, [], evaluations)

    def _check_model(self, model: ModelHandle, cells: Sequence[Cell]) -> list[Result]:
        if not model.stored:
            self.warm_up()
        evaluations = _Evaluations(partial(self._start_evaluation, model))
        checks = []
        results = []
        searches_left = _MAX_FLAG_SEARCHES
        for cell in cells:
            if model.file.bundled and not self._is_runtime(cell.runtime):
                continue
            config = self._config_on(cell.runtime, model, cell.config)
            key = None
            if searches_left > 0 and len(cells) <= _MAX_CACHED_CELLS and not self._ignored:
                key = self._cache_key(model, cell.runtime, config)
            cached = self._cache.find_result(model.stored, key) if model.stored and key else None
            if cached:
                _log.info("The result of %s on %s is in the database", model.file.ref, cell.runtime)
                result = cached
            elif self._is_runtime(cell.runtime):
                _log.info("Checking %s on %s", model.file.ref, cell.runtime)
                evaluation = evaluations.of(config, suggest_flags=searches_left > 0)
                result = self._result(evaluation, model, cell.runtime, config)
            else:
                continue
            searches_left -= _lacks_memory(result)
            check = Check(result=result, flags=config.label, program=config.program, cache_key=key)
            checks.append(check._replace(is_cached=True) if cached else check)
            result = self._completed(model, config, result._replace(args=config.launch.flags))
            results.append(cell.annotate(result) if cell.annotate else result)
        if checks:
            self._save(model, [] if self._ignored else checks, evaluations)
        return results

    @cached_property
    def _table(self) -> "SupportTable":
        from ..table.current import current_table

        return current_table()

    @cached_property
    def _patterns(self) -> "PatternLimit":
        from .pattern_limit import PatternLimit

        return PatternLimit()

    def _completed(self, model: ModelHandle, config: LoadConfig, result: Result) -> Result:
        """Add the findings that depend on more than the launch, and so are not stored with it."""
        if not model.summary.is_read:
            return result
        if model.lacks_own_vocabulary and result.verdict != "fails":
            result = result._replace(findings=(*result.findings, _VOCABULARY_ASSUMED))
        return self._history.with_last_outcome(model, config, result)

    def _is_runtime(self, name: str) -> bool:
        try:
            self._runtimes.resolve(name)
        except InputError as error:
            self._report.errors.append(error)
            return False
        return True

    def _config_on(self, runtime: str, model: ModelHandle, config: LoadConfig) -> LoadConfig:
        """Ollama loads all layers of a model's manifest. Other runtimes are given only the model's file."""
        if not model.file.bundled:
            return config
        if self._runtimes.target(runtime).runtime.name != "ollama":
            return config
        return self._launches.with_bundle(model, config)

    def _cache_key(self, model: ModelHandle, runtime: str, config: LoadConfig) -> str | None:
        """A hash of everything that a result depends on. None if that cannot be told."""
        if not registry.is_cacheable(runtime):
            _log.info("%s is on disk and may have changed, so no stored result is used", runtime)
            return None
        companions = self._launches.companions(model, config)
        settings = config._replace(companions=Companions(unreadable=companions.unreadable))
        source = self.sources.key(model.file) if self.sources else None
        files = [model, *companions.files]
        if not all(file.content_key for file in files if file):
            return None
        contents = [file and (file.content_key, file.summary.vocabulary_assumed) for file in files]
        return fingerprint(self._cache.version, contents, runtime, settings, source)

    def _start_evaluation(
        self, model: ModelHandle, config: LoadConfig, suggest_flags: bool = True
    ) -> _Evaluation:
        if config.launch.placements:
            self._patterns.refuse_slow(model.facts, config.launch)
        # The template is rendered in another process, while this one imports and runs the rules.
        render = self._start_rendering(model.facts, config)
        comparison = self._start_comparison(model, config)
        from ..rules.base import RuleContext
        from ..rules.engine.evaluator import Evaluator

        companions = self._launches.companions(model, config)
        context = RuleContext(
            facts=model.facts,
            launch=config.launch,
            projector=_facts_of(companions.projector),
            projector_role=_projector_role(config),
            draft=_facts_of(companions.draft),
            adapters=tuple(adapter.facts for adapter in companions.adapters),
            control_vectors=tuple(vector.facts for vector in companions.control_vectors),
            unreadable_companions=companions.unreadable,
            machine=config.machine,
            render=render,
            renderer=self.warm_up,
            requests=config.requests,
            comparison=comparison,
            suggest_flags=suggest_flags,
        )
        table = self._table
        evaluator = Evaluator(context, table.timeline, table.reported_to_run, table.advisories, self._ignored)
        renders = [render]
        if comparison:
            renders += [comparison.own_rendering, *comparison.renderings]
        return _Evaluation(config=config, evaluator=evaluator, renders=renders)

    def _start_comparison(self, model: ModelHandle, config: LoadConfig) -> "Comparison | None":
        if not self.sources:
            return None
        return self.sources.comparison(model.file, model.facts, config.template, self.warm_up())

    def _result(
        self, evaluation: _Evaluation, model: ModelHandle, runtime: str, config: LoadConfig
    ) -> Result:
        target = self._target(model, runtime, config)
        result = evaluation.evaluator.result(target)._replace(model=model.summary)
        findings_with = partial(self._findings, model, runtime)
        if config.launch.overrides:
            from .working_flags import blaming_overrides

            findings = blaming_overrides(result.findings, config, findings_with)
            result = result._replace(findings=findings)
        if config.advises_start and result.memory:
            from .starts import find_start

            def evaluate(other: LoadConfig) -> tuple["Evaluator", Target]:
                started = evaluation if other is config else self._start_evaluation(model, other, False)
                return started.evaluator, self._target(model, runtime, other)

            install = self._runtimes.install(runtime)
            result = result._replace(start=find_start(result, model, config, install, evaluate))
        if result.verdict != "fails" or not target.is_llama_server:
            return result
        from .working_flags import with_bench_flags, working_bench_flags, working_flags

        if config.launch.bench_words:  # all launches of the command have the same correction
            key = model.file.ref, runtime, config.launch.bench_words, config.launch.backend, config.machine
            if key not in self._bench_flags:
                self._bench_flags[key] = working_bench_flags(config, self._launches, findings_with)
            return with_bench_flags(result, config.launch.bench_words, self._bench_flags[key])
        return result._replace(
            working_flags=working_flags(result.findings, config, self._launches, findings_with)
        )

    def _findings(self, model: ModelHandle, runtime: str, config: LoadConfig) -> Sequence[Finding]:
        """The findings alone, without the work of advising on them."""
        evaluation = self._start_evaluation(model, config)
        return evaluation.evaluator.findings(self._target(model, runtime, config))

    def _target(self, model: ModelHandle, runtime: str, config: LoadConfig) -> Target:
        make_target = self._runtimes.resolve(runtime)
        return make_target(model.facts, config.launch)

    def _save(self, model: ModelHandle, checks: Sequence[Check], evaluations: _Evaluations) -> None:
        ranges = evaluations.of_model_alone.spans() if evaluations.of_model_alone else None
        if evaluations.were_interrupted() or (self._renderer and self._renderer.lost_attempt):
            self._report.warn(f"The check of {model.file.ref} was interrupted, so its result was not stored.")
            model.save()
        else:
            model.save(checks, ranges)
        if evaluations.have_begun:
            self._cache.save_support()

    def _start_rendering(self, facts: Facts, config: LoadConfig) -> Callable[[], Rendering] | None:
        """Start to render the chat template, if there is one. Returns a function that waits for it."""
        source = config.template or facts.summary.chat_template
        tokenizer = facts.summary.tokenizer
        if not config.uses_chat_template or not source or not tokenizer:
            return None
        if is_plain_text(source):  # such as a built-in template's name, which needs no other process
            return _as_plain_text(source)
        return self.warm_up().start(source, _token_text(tokenizer, "bos"), _token_text(tokenizer, "eos"))


@lru_cache(maxsize=64)  # launches share the rules' work only if they have the very same function
def _as_plain_text(source: str) -> Callable[[], Rendering]:
    return partial(Rendering, source=source, prompt=source)


def _lacks_memory(result: Result) -> bool:
    return any(finding.code == "out-of-memory" and finding.effect != "note" for finding in result.findings)


def _facts_of(companion: ModelHandle | None) -> Facts | None:
    return companion.facts if companion else None


def _projector_role(config: LoadConfig) -> Literal["named", "fetched", "listed"]:
    if config.companions.projector:
        return "named"
    if config.auto_mmproj:
        return "fetched"
    return "listed"


def _token_text(tokenizer: Tokenizer, role: str) -> str:
    token = tokenizer.special.get(role)
    if token and token.text:
        return token.text
    return ""
