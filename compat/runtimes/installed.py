"""A llama.cpp on this machine as a target: it is probed, and matched to upstream builds by its answers."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from ..errors import InputError
from ..header.facts import Facts
from ..launch.flag_uses import FlagSet, harmless_words
from ..launch.launch import Launch
from ..memory.machine import installed_ram
from ..probe import prober
from ..probe.devices import InstalledBackend, ListedDevice, gpus_of_program, installed_backend, list_devices
from ..probe.install import Install
from ..probe.prober import Probe
from ..probe.trials import try_flags, try_stand_in
from ..table.backends import Gpus
from ..table.capabilities import Changes, Runtime, Timeline, covers
from ..table.downstream import ABSENT
from ..table.queries import first_gguf_build
from ..table.target import Target
from ..table.upstream import UPSTREAM, SupportTable, resolve
from ..util import files
from ..util.formatting import plural
from ..util.memo import memoize

Answers = Mapping[str, Mapping[str, bool]]
"""By kind and then by name, whether the runtime accepts the name."""

# A header can name anything, and each name costs a run of the program.
_MAX_TENSOR_TYPES = 64
_MAX_NAME_LENGTH = 200


def match_builds(timeline: Timeline, answers: Answers, hints: Iterable[int]) -> tuple[int, int]:
    """The first and last of the builds that fit the answers best, narrowed to a hint that is among them."""
    change_points = {first_gguf_build(timeline)}
    for kind in answers:
        for changes in timeline.history(kind).values():
            change_points.update(build for build, _ in changes)
    mismatches = {build: len(_mismatches(timeline, answers, build)) for build in change_points}
    fewest = min(mismatches.values())
    best = [build for build, count in mismatches.items() if count == fewest]
    first = min(best)
    first_worse = min((build for build in change_points if build > max(best)), default=None)

    # A hint may also name a build that was not analysed, just outside the best analysed ones.
    analysed_before, _ = timeline.bracketing_builds(first - 1)
    for hint in hints:
        if covers((analysed_before + 1, first_worse), hint):
            return hint, hint
    last, _ = timeline.bracketing_builds((first_worse or timeline.newest + 1) - 1)
    return first, last


def differences(timeline: Timeline, answers: Answers, builds: Iterable[int]) -> dict[str, dict[str, Any]]:
    """Where the answers differ from any of these builds: by kind and name, the fact's value or ABSENT."""
    found: dict[str, dict[str, Any]] = {}
    for build in builds:
        for kind, name in _mismatches(timeline, answers, build):
            value = ABSENT
            if answers[kind][name]:
                value = _presumed_value(timeline, kind, name)
            found.setdefault(kind, {})[name] = value
    return found


def with_overrides(timeline: Timeline, overrides: Mapping[str, Mapping[str, Any]]) -> Timeline:
    """A timeline like upstream's, in which these `differences` hold on every build."""

    def load(kind: str) -> dict[str, Changes]:
        history = dict(timeline.history(kind))
        for name, value in overrides.get(kind, {}).items():
            history[name] = []
            if value != ABSENT:
                history[name].append((1, value))
        return history

    return Timeline(
        load, timeline.history_end, timeline.snapshots, date=timeline.date, newest_date=timeline.newest_date
    )


def _mismatches(timeline: Timeline, answers: Answers, build: int) -> list[tuple[str, str]]:
    """The kind and name of each answer that this build would not give."""
    found = []
    for kind, names in answers.items():
        accepted = _accepted_names(timeline, kind, build)
        found += [(kind, name) for name, answer in names.items() if answer != (name in accepted)]
    return found


def _accepted_names(timeline: Timeline, kind: str, build: int) -> set[str]:
    supported, _ = timeline.features_at(kind, build)
    accepted = set(supported)
    if kind == "architecture":
        behaviour, _ = timeline.features_at("behaviour", build)
        # Older builds accept an architecture that has no loader, and fail later without naming it.
        if "%s" not in behaviour.get("architecture-without-loader", ""):
            without_loader, _ = timeline.features_at("architecture_without_loader", build)
            accepted.update(without_loader)
    return accepted


def _presumed_value(timeline: Timeline, kind: str, name: str) -> Any:
    """Upstream's latest value for a name, or a placeholder if upstream never had it."""
    for _, value in reversed(timeline.history(kind).get(name, [])):
        if value:
            return value
    placeholders = {"tokenizer": {"type": "OTHER"}, "tensor_type": f"type {name}"}
    return placeholders.get(kind, True)


class InstalledRuntime:
    """Probes an install, and finds the upstream builds that it matches."""

    def __init__(self, install: Install, name: str, table: SupportTable) -> None:
        self._name = name
        self._timeline = table.timeline
        self.probe = Probe(install, files.cache_folder() / "probes")
        self._try_flags = cache(partial(try_flags, self.probe.install))

        upstream_names = {kind: table.timeline.history(kind) for kind in prober.KINDS}
        # The cache may also hold other names, from earlier models. They must not affect the match.
        answers = {}
        for kind, accepted in self.probe.answers(upstream_names).items():
            answers[kind] = {name: accepted[name] for name in upstream_names[kind] if name in accepted}
        hints = self._hinted_builds(table)
        self._builds = _, last = match_builds(table.timeline, answers, hints)
        self._may_be_newer = last == table.timeline.newest and last not in hints
        self._find_gpus = cache(self._measure_gpus) if self.probe.can_run else None

    def target(self, facts: Facts | None, launch: Launch) -> Target:
        """The target for a model, which the runtime is asked about too; or for no model in particular."""
        if not facts:
            return self.probed_target({})
        if facts.summary.is_read:  # Only the overrides reach a trial, so the cells of a sweep share one.
            target = _target_for_model(facts, self, Launch(overrides=launch.overrides))
        else:
            target = self.probed_target({})
        target = target._replace(backend=self._backend.name, backend_is_usual=self._backend.is_usual)
        typed = launch.flags if launch.as_typed else launch.bench_words
        if not typed or not self.probe.can_run:
            return target
        words = harmless_words(typed, FlagSet.of_any_build(self._timeline, launch.program))
        return target._replace(flag_trial=self._try_flags(launch.program, tuple(words)))

    def probed_target(self, model_names: dict[str, list[str]]) -> Target:
        """The matching upstream builds, corrected wherever the runtime's own answers differ."""
        first, last = self._builds
        upstream = self._timeline
        answers = self.probe.answers(model_names, recheck=True)
        bracketing = (*upstream.bracketing_builds(first), *upstream.bracketing_builds(last))
        differing = differences(upstream, answers, filter(None, bracketing))
        timeline = upstream
        if differing:
            timeline = with_overrides(upstream, differing)
        note = self._describe_match(sum(map(len, differing.values())))
        return Target(
            runtime=Runtime(name=UPSTREAM, version=self._name, build=first, commit=None, notes=(note,)),
            timeline=timeline,
            builds=(first, last),
            evidence="probes" if self.probe.can_run else "strings",
            may_be_newer=self._may_be_newer,
            answered=tuple(
                name for kind, names in model_names.items() for name in names if name in answers.get(kind, ())
            ),
            find_gpus=self._find_gpus,
        )

    @cached_property
    def _devices(self) -> list[ListedDevice] | None:
        return list_devices(self.probe.install) if self.probe.can_run else None

    @cached_property
    def _backend(self) -> InstalledBackend:
        return installed_backend(self.probe.install, self._devices)

    def _measure_gpus(self) -> Gpus | None:
        return gpus_of_program(self._devices, self._backend.name, installed_ram())

    def _hinted_builds(self, table: SupportTable) -> list[int]:
        builds = []
        for hint in (self.probe.version_line, *self.probe.install.version_hints()):
            with suppress(InputError):
                build = resolve(hint, table).build
                if build:
                    builds.append(build)
        return builds

    def _describe_match(self, differing_names: int) -> str:
        first, last = self._builds
        match = f"upstream's b{first}"
        if first != last:
            match = f"an upstream build from b{first} to b{last}"
        if self._may_be_newer:
            match = f"upstream's b{first} or a later build"
        if differing_names:
            match += f", except for {plural(differing_names, 'name')}"
        if self.probe.can_run:
            return f"Probed with tiny test models, this runtime matches {match}."
        return f"This runtime cannot be run here. The architectures named in its file match {match}."


@memoize
def _target_for_model(facts: Facts, runtime: InstalledRuntime, launch: Launch) -> Target:
    target = runtime.probed_target(_names_in(facts))
    if not runtime.probe.can_run:
        return target
    trial = try_stand_in(runtime.probe, facts, launch)
    if trial.loads is None:
        return target._replace(trial=trial)
    return target._replace(trial=trial, evidence="binary")


def _names_in(facts: Facts) -> dict[str, list[str]]:
    """The names that a model needs, by kind."""
    type_ids = sorted({tensor.type for tensor in facts.tensors.values()})
    names = {"tensor_type": [str(type_id) for type_id in type_ids[:_MAX_TENSOR_TYPES]]}
    stated = {"architecture": facts.summary.architecture}
    tokenizer = facts.summary.tokenizer
    if tokenizer:
        stated |= {"tokenizer": tokenizer.model, "pre_tokenizer": tokenizer.pre}
    for kind, name in stated.items():
        if name and len(name) < _MAX_NAME_LENGTH:
            names[kind] = [name]
    return names
