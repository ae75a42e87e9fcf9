"""Makes `unknown` what may differ on a runtime that is, or may be, newer than the support table."""

from collections.abc import Iterator

from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Timeline, covers
from ...table.target import Target
from ..base import RuleContext
from .launch import ranges_of, results_of


def past_the_table(
    findings: list[Finding], context: RuleContext, target: Target, upstream: Timeline
) -> list[Finding]:
    """Correct the findings of the newest analysed build or release for what the target may really be."""
    if target.based_on and not any(finding.blocks for finding in findings):
        return [*findings, *_later_refusals(context, target, target.based_on, upstream)]
    if target.may_be_newer:
        reason = "Your build may be newer than any that ggufcheck knows, and may then load it."
        return [
            finding.doubted(reason) if _may_be_cured(finding, target) else finding for finding in findings
        ]
    if target.is_floating:
        reason = "Today's image may be newer, and has not been analysed."
        return [
            finding.doubted(reason) if _is_new_name(finding, context, upstream) else finding
            for finding in findings
        ]
    return findings


def _later_refusals(context: RuleContext, target: Target, base: int, upstream: Timeline) -> Iterator[Finding]:
    """What llama.cpp began to refuse after the `base` build. A later release may contain any of those.

    Today's release, which a name without a version means, is taken to be past a refusal that has ended.
    """
    reason = f"Your release of {target.runtime.name} has not been analysed, and may contain that build."
    for builds in ranges_of(context, upstream).fails_on:
        first, _ = builds
        if first <= base or (target.is_behind and not covers(builds, upstream.newest)):
            continue
        for finding in results_of(context, upstream, first, first).findings:
            if finding.effect == "fails" and (finding.of_loading or target.is_llama_server):
                yield finding.doubted(reason, seen_on=f"llama.cpp {upstream.label(first)}")


def _may_be_cured(finding: Finding, target: Target) -> bool:
    """Whether a later build may be without a failure, which the program has not confirmed itself."""
    is_answered = finding.lacks_name and set(finding.subjects) <= set(target.answered)
    return finding.effect == "fails" and finding.blame in ("build", "fork") and not is_answered


def _is_new_name(finding: Finding, context: RuleContext, upstream: Timeline) -> bool:
    """Whether a failure is for a name that no analysed build has had: in the file, or among the flags."""
    if finding.effect != "fails" or finding.blame == "file":
        return False
    if finding.lacks_name:
        return not ranges_of(context, upstream).loads_on
    return finding.of_arguments and not _new_words(context.launch, upstream).isdisjoint(finding.subjects)


def _new_words(launch: Launch, upstream: Timeline) -> set[str]:
    """The flags that no build has had, and those with a choice that none has had, such as a cache type."""
    from ...launch.flag_uses import FlagSet, read_uses  # a launch without flags does not need it

    flags = FlagSet.of_any_build(upstream, launch.program)
    words = set()
    for use in read_uses(launch.bench_words or launch.flags, flags):
        forms = flags.forms(use.name)
        choices = {choice for form in forms for choice in form.facts.get("words", ())}
        has_new_choice = choices and use.values and not choices.issuperset(use.argument.split(","))
        if has_new_choice or not (forms or use.is_stray):
            words.add(use.word)
    return words
