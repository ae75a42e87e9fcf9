"""Relates checks to recorded runs: what was predicted of a launch, and whether it has failed before.

A check imports what describes runs only if the database has one that failed.
"""

from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from ..header.facts import Facts
from ..results import Finding, Result
from ..sources.records import File
from ..store.cache import Cache, has_failed_runs
from ..store.models import identity_of
from ..store.packing import fingerprint
from ..util.memo import memoize
from .launches import LoadConfig
from .models import ModelHandle

if TYPE_CHECKING:
    from ..store.runs import Prediction, Run

_LIKE_THE_SERVER = ("", "server", "ollama", "unknown")  # the kinds of program that are checked as a server


class RunHistory:
    """The runs in a `Cache`. A stored result never depends on them, so that it stays the bare prediction."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._runs_of = lru_cache(maxsize=1)(self._read_runs)
        self._predictions: list[Prediction] | None = None

    def watch(self) -> list["Prediction"]:
        """Return a list to which each launch that is checked from now on is added."""
        self._predictions = []
        return self._predictions

    def with_last_outcome(self, model: ModelHandle, config: LoadConfig, result: Result) -> Result:
        """Add the warning `failed-before` to a result if the last run of the same launch failed."""
        if self._predictions is not None:
            self._predictions.append(_prediction(model, config, result))
        if not self._has_failures:
            return result
        launch = _prediction(model, config, result)
        same_launch = (run for run in self._runs_of(launch.identity) if _is_same(run.prediction, launch))
        last = next(same_launch, None)
        if last is None or last.observation.outcome != "failed":
            return result
        return result._replace(findings=(*result.findings, _failed_before(last)))

    @cached_property
    def _has_failures(self) -> bool:
        return bool(self._cache.read(partial(has_failed_runs, self._cache.database)))

    def _read_runs(self, identity: str) -> list["Run"]:
        from ..store.runs import conclusive

        return self._cache.read(partial(conclusive, self._cache.database, identity)) or []


def _prediction(model: ModelHandle, config: LoadConfig, result: Result) -> "Prediction":
    """Describe a checked launch as a run records it."""
    from ..launch.settings import settings_of
    from ..store.runs import Prediction

    companions = [identity_of_model(companion) for companion in config.companions.files if companion]
    deciding = result.deciding_finding
    return Prediction(
        origin=model.file.ref,
        runtime=result.runtime_name,
        flags=config.label,
        settings=settings_of(config.label),
        program=config.program,
        predicted=result.verdict,
        identity=identity_of_model(model),
        companions=fingerprint(companions, config.template),
        build=upstream_build(result),
        backend=result.backend,
        cause=deciding.code if deciding and deciding.effect == "fails" else None,
    )


def upstream_build(result: Result) -> int | None:
    """The build of a result's runtime, unless that is another program which only contains llama.cpp."""
    if result.runtime.name != "llama.cpp":
        return None
    return result.runtime.build


def identity_of_model(model: ModelHandle) -> str:
    """The hash that tells a model's revisions apart."""
    if model.stored:
        return model.stored.identity
    return _identity_from_headers(model.facts, model.file)


@memoize
def _identity_from_headers(facts: Facts, file: File) -> str:
    """Work out an identity without the database, which may be locked or may not have the model yet."""
    first, *later = facts.shards
    shards = [(first, file.content)]
    if file.beside:
        shards += [(shard, file.beside(shard.name).content) for shard in later]
    return identity_of(shards)


def _is_same(one: "Prediction", other: "Prediction") -> bool:
    """Tell whether two launches of one model are the same. A back end that is not known may be any."""
    from ..launch.settings import settings_of

    if one.backend and other.backend and one.backend != other.backend:
        return False
    if one.program != other.program and not {one.program, other.program}.issubset(_LIKE_THE_SERVER):
        return False
    is_same_build = (one.build or one.runtime) == (other.build or other.runtime)
    if not is_same_build or one.companions != other.companions:
        return False
    # Not `settings`: the release that stored a run may have reduced its flags in another way.
    with suppress(ValueError):  # a merged database may hold any text
        return settings_of(one.flags) == settings_of(other.flags)
    return False


def _failed_before(run: "Run") -> Finding:
    date, _, _ = run.recorded_at.partition("T")
    message = f"The last run of this file with these flags, on {run.prediction.runtime}, failed on {date}"
    if run.observation.exit_status:
        message += f" with exit status {run.observation.exit_status}"
    code = run.observation.code
    return Finding(
        code="failed-before",
        effect="warns",
        message=f"{message}: {code or 'its cause was not found'}.",
        subjects=(code,) if code else (),
        fix="Start it again with `ggufcheck run --record`. A run that works ends this warning.",
        blame="launch",
        of_loading=False,
    )
