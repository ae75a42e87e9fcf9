"""A llama.cpp program or library on this machine, as a target for checks."""

from contextlib import suppress
from functools import cache, cached_property, partial

from ..model import Facts, InputError, Launch, Runtime, Target
from ..parsing.flag_uses import FlagSet, harmless_words
from ..probe import Install, Probe, probe_files, try_flags, try_stand_in
from ..probe.devices import InstalledBackend, installed_backend
from ..runtimes import SupportTable, matching, resolve
from ..runtimes.support_table import UPSTREAM
from ..util import paths
from ..util.formatting import plural
from ..util.memo import memoize

# A header can name anything, and each name costs a run of the program.
_MAX_TENSOR_TYPES = 64
_MAX_NAME_LENGTH = 200


class InstalledRuntime:
    """Probes an install, and finds the upstream builds that it matches."""

    def __init__(self, install: Install, name: str, table: SupportTable) -> None:
        self._name = name
        self._timeline = table.timeline
        self.probe = Probe(install, paths.cache() / "probes")
        self._try_flags = cache(partial(try_flags, self.probe.install))

        upstream_names = {kind: table.timeline.history(kind) for kind in probe_files.KINDS}
        # The cache may also hold other names, from earlier models. They must not affect the match.
        answers = {}
        for kind, accepted in self.probe.answers(upstream_names).items():
            answers[kind] = {name: accepted[name] for name in upstream_names[kind] if name in accepted}
        self._builds = matching.match_builds(table.timeline, answers, self._hinted_builds(table))

    def target(self, facts: Facts | None, launch: Launch) -> Target:
        """The target for a model, which the runtime is asked about too; or for no model in particular."""
        if not facts:
            return self.probed_target({})
        # Only the overrides reach a trial, so the cells of a sweep share one.
        target = _target_for_model(facts, self, Launch(overrides=launch.overrides))
        target = target._replace(backend=self._backend.name, backend_is_usual=self._backend.is_usual)
        if not launch.flags or not launch.as_typed or not self.probe.can_run:
            return target
        words = harmless_words(launch.flags, FlagSet.of_any_build(self._timeline, launch.program))
        return target._replace(flag_trial=self._try_flags(launch.program, tuple(words)))

    def probed_target(self, model_names: dict[str, list[str]]) -> Target:
        """The matching upstream builds, corrected wherever the runtime's own answers differ."""
        first, last = self._builds
        upstream = self._timeline
        answers = self.probe.answers(model_names, recheck=True)
        bracketing = (*upstream.bracketing_builds(first), *upstream.bracketing_builds(last))
        differences = matching.differences(upstream, answers, filter(None, bracketing))
        timeline = upstream
        if differences:
            timeline = matching.with_overrides(upstream, differences)
        note = self._describe_match(sum(map(len, differences.values())))
        return Target(
            runtime=Runtime(name=UPSTREAM, version=self._name, build=first, commit=None, notes=(note,)),
            timeline=timeline,
            builds=(first, last),
            evidence="probes" if self.probe.can_run else "strings",
        )

    @cached_property
    def _backend(self) -> InstalledBackend:
        return installed_backend(self.probe.install, can_run=self.probe.can_run)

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
    trial = try_stand_in(runtime.probe.install, facts, launch)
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
