"""Rules for flags with which a build cannot make a context for this model.

They apply the mined conditions of `llama_init_from_model`, of the constructors that it calls, and of the
server's code around it.
"""

import shlex
from collections.abc import Iterable

from ...model import Capabilities, Finding, Launch
from ...util.formatting import format_list
from ..base import Findings, RuleContext, Unchecked, render, shared
from ..graph.base import CHECKS, failed_check
from ..layout.clauses import Clause
from ..startup.wording import DRAFT_CACHE_FLAGS, MODEL_CACHE_FLAGS, CacheFlags, describe, find_cure, flags_for
from .trial import (
    CACHE_SETTINGS,
    Refusal,
    Settings,
    Trial,
    draft_settings,
    gpus_of,
    position_of,
    without_flags,
)

_DEFAULT_CACHE_TYPES = ("f16", "f16")
_PLAIN_CACHES = dict.fromkeys(CACHE_SETTINGS)
_NEEDS_GPU = "gpus()"
_HAS_CACHE = "has_cache()"
_POOLING_SETTINGS = frozenset({"embedding", "reranking", "pooling"})

_EXPERT_CACHE = "--moe-cache-mib"


def cache_types(context: RuleContext, build: Capabilities) -> Findings:
    """Make the start-up's tests that read a cache type which the launch gives."""
    launch = context.launch
    if (launch.cache_k, launch.cache_v) != _DEFAULT_CACHE_TYPES:
        yield from _judge_cache(Trial(context, build), MODEL_CACHE_FLAGS)
    if (launch.draft_cache_k, launch.draft_cache_v) != _DEFAULT_CACHE_TYPES:
        yield from _draft_cache(context, build)


def other_settings(context: RuleContext, build: Capabilities) -> Findings:
    """Make the start-up's other tests. Programs other than the server choose their sizes in other ways."""
    if context.launch.program != "server" or context.facts.summary.kind != "model":
        return
    # If all tests pass with plain caches, the launch's own cache types make no difference to this rule.
    trial = Trial(context, build, _PLAIN_CACHES)
    if trial.startup.is_opaque:
        yield from _not_understood(trial, trial.settings, MODEL_CACHE_FLAGS)
        return
    findings = []
    if trial.refusals(_other_tests(context, build, frozenset())):
        trial = Trial(context, build)
        tests = _other_tests(context, build, trial.settings.among(CACHE_SETTINGS))
        findings = list(_judge(trial, tests, MODEL_CACHE_FLAGS))
    yield from findings or _impossible_sizes(trial)


@shared
def _other_tests(context: RuleContext, build: Capabilities, cache_settings: frozenset[str]) -> list[Clause]:
    """The tests that read none of some settings."""
    trial = Trial(context, build)
    cache_tests = trial.startup.refusals_reading(cache_settings)
    tests = [clause for clause in trial.startup.refusals if clause not in cache_tests]
    if trial.value("embeddings") and trial.model.has_cache() is False:
        return [_on_first_run(trial, clause) for clause in tests]
    return tests


def _on_first_run(trial: Trial, test: Clause) -> Clause:
    """Make a test of the pooling apply to a model without a cache.

    Some builds reserve a graph only if there is a cache. The warm-up builds one in any case.
    """
    settings = trial.startup.settings_in(test.when)
    if _HAS_CACHE not in test.when or not settings <= _POOLING_SETTINGS:
        return test
    return Clause(f"refuse {test.subject}", {"when": test.when.replace(_HAS_CACHE, "1")})


def main_gpu(context: RuleContext, build: Capabilities, gpu_count: int) -> Findings:
    """Make the tests that the launch alone leaves open, now that the machine's GPUs are counted."""
    launch = context.launch
    if launch.main_gpu > 0 and gpus_of(launch) is None and "--rpc" not in launch.flags:
        trial = Trial(context, build, {"gpus": gpu_count})
        tests = [clause for clause in trial.startup.refusals if _NEEDS_GPU in clause.when]
        yield from _judge(trial, tests, MODEL_CACHE_FLAGS)


def _draft_cache(context: RuleContext, build: Capabilities) -> Findings:
    launch = context.launch
    settings = draft_settings(launch, Settings(launch, build, {}))
    if context.draft:
        # Overrides are for the main model alone.
        of_draft = RuleContext(facts=context.draft, launch=Launch(program="draft"))
        trial = Trial(of_draft, build, settings)
    else:
        trial = Trial(without_flags(context), build, settings)
        if not launch.drafts_with_mtp or not trial.value("mtp_has_draft_cache"):
            return
    for finding in _judge_cache(trial, DRAFT_CACHE_FLAGS):
        if not isinstance(finding, Finding) or _stops_server(finding, trial):
            yield finding
        elif finding.effect == "fails":
            message = f"{finding.message} The server goes on without the draft."
            yield finding._replace(effect="warns", message=message)


def _stops_server(of_draft: Finding, trial: Trial) -> bool:
    """Some servers survive a refusal of the draft's context, but none survives a failed assertion."""
    return "GGML_ASSERT" in (of_draft.prints or "") or not trial.value("goes_on_without_draft")


def _judge_cache(trial: Trial, cache_flags: CacheFlags) -> Findings:
    given = trial.settings.among(CACHE_SETTINGS)
    if trial.startup.is_opaque or not trial.startup.is_mined:
        yield from _not_understood(trial, given, cache_flags)
    else:
        yield from _judge(trial, list(trial.startup.refusals_reading(given)), cache_flags)


def _judge(trial: Trial, tests: list[Clause], cache_flags: CacheFlags) -> Findings:
    """Report the first test that fails, or else the first that the launch's flags may make fail."""
    refusals = trial.refusals(tests)
    if len(refusals) > 1:
        refusals.sort(key=lambda refusal: position_of(refusal.clause, trial.build))
    doubts = []
    for refusal in refusals:
        if refusal.certain:
            yield _refused(trial, refusal, tests, cache_flags)
            return
        if _NEEDS_GPU in refusal.clause.when:
            yield Unchecked("Whether the machine has the GPU that this split mode needs.")
        elif trial.given_to(refusal.clause):
            doubts.append(refusal)
    if doubts and trial.model.loads:
        yield _undecided(trial, doubts[0], cache_flags)


def _refused(trial: Trial, refusal: Refusal, tests: list[Clause], cache_flags: CacheFlags) -> Finding:
    cure = find_cure(trial, refusal, tests, cache_flags)
    subjects = _flags_involved(trial, refusal, cache_flags)
    finding = Finding(
        code="invalid-flags",
        effect="fails",
        message=describe(trial, refusal, subjects, of_draft=cache_flags is DRAFT_CACHE_FLAGS),
        subjects=subjects,
        prints=_printed_line(trial, refusal),
        fix=f"Run without {format_list(subjects)}, or with another model or build.",
        blame="launch",
    )
    if cure is None:
        return finding
    return finding._replace(flags=cure.flags, fix=f"Run with `{shlex.join(cure.flags)}`.")


def _printed_line(trial: Trial, refusal: Refusal) -> str | None:
    values = [value for value in refusal.values if value is not None]
    if len(values) < len(refusal.values):
        values = []
    return render(trial.build, refusal.clause.subject, *values) or None


def _flags_involved(trial: Trial, refusal: Refusal, cache_flags: CacheFlags) -> tuple[str, ...]:
    """Return the flags without which a test would turn out otherwise, or else all those that it reads."""
    given = trial.given_to(refusal.clause)
    decisive = [name for name in given if trial.with_settings({name: None}).passes(refusal.clause)]
    return flags_for(decisive or given, trial.settings, cache_flags)


def _undecided(trial: Trial, doubt: Refusal, cache_flags: CacheFlags) -> Finding:
    subjects = _flags_involved(trial, doubt, cache_flags)
    return Finding(
        code="invalid-flags",
        effect="unknown",
        message=f"This build refuses {format_list(subjects)} under a condition that is not understood.",
        subjects=subjects,
        prints=render(trial.build, doubt.clause.subject) or None,
        fix="Start it once to see.",
        blame="launch",
    )


def _not_understood(trial: Trial, doubted: Iterable[str], cache_flags: CacheFlags) -> Findings:
    """Doubt some settings, because the table has no clauses for this build."""
    subjects = flags_for(doubted, trial.settings, cache_flags)
    if subjects:
        yield Finding(
            code="invalid-flags",
            effect="unknown",
            message=f"It is not known for which models this build takes {format_list(subjects)}.",
            subjects=subjects,
            fix="Run `ggufcheck runtimes update`, or start it once to see.",
            blame="launch",
        )


def _impossible_sizes(trial: Trial) -> Findings:
    """Report the sizes that a build does not test, but dies of."""
    launch = trial.context.launch
    if launch.slots == 0:  # it divides the context by them
        yield _bad_size("The server needs at least one slot.", flag="--parallel", better_value="1")
    elif launch.context is not None and launch.context < 0 and trial.model.attends(0):
        message = "A negative context is read as one of four billion tokens. The model's own length is 0."
        yield _bad_size(message, flag="--ctx-size", better_value="0")


def _bad_size(message: str, *, flag: str, better_value: str) -> Finding:
    return Finding(
        code="invalid-flags",
        effect="fails",
        message=message,
        subjects=(flag,),
        blame="launch",
        flags=(flag, better_value),
    )


def expert_cache(context: RuleContext, build: Capabilities) -> Findings:
    """Check what the cache needs of the machine and the model. Mirrors `llama_moe_cache`'s constructor."""
    launch = context.launch
    if not launch.expert_cache or not build.has(CHECKS, "expert-cache-needs-gpu"):
        return
    unmet = {}
    if gpus_of(launch) == 0:
        unmet["expert-cache-needs-gpu"] = "needs a GPU"
    if launch.split_mode == "tensor":
        unmet["expert-cache-needs-whole-tensors"] = "does not work with --split-mode tensor"
    if not context.facts.summary.expert_count:
        unmet["expert-cache-needs-experts"] = "needs a mixture of experts, and this model is none"
    for check, reason in unmet.items():
        line = failed_check(build, check)
        if line:
            yield Finding(
                code="invalid-flags",
                effect="fails",
                message=f"The cache of {_EXPERT_CACHE} {reason}.",
                subjects=(_EXPERT_CACHE,),
                prints=line,
                flags=(_EXPERT_CACHE, "0"),
                blame="launch",
            )
            return
    yield Unchecked(
        f"Whether a GPU holds the cache of {_EXPERT_CACHE}, and that the experts of one token fit in it."
    )
