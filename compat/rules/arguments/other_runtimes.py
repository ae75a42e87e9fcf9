"""Adapts the judgement of a command line to the runtime: a known build, an installed program or a fork."""

from collections.abc import Iterator, Sequence

from ...model import Capabilities, Finding, Launch, Target, Timeline
from ...model.target import FlagTrial
from ...parsing.build_flags import FlagSet
from ...parsing.flag_table import FLAGS_BY_NAME
from ...parsing.flag_uses import read_uses
from ...parsing.flags import as_read_with
from ...util.formatting import quote
from .findings import first_faults, refused

_MAY_BE_A_FORK = "The runtime itself has not confirmed that, and may differ from upstream."


def as_read_by(target: Target, launch: Launch) -> Launch:
    """Return the launch as a runtime reads its words."""
    flags = _flags_of(target, launch.program)
    if not flags or not launch.as_typed:
        return launch
    return as_read_with(launch, flags)


def for_runtime(
    findings: Sequence[Finding], launch: Launch, target: Target, upstream: Timeline
) -> list[Finding]:
    """Correct the findings about the command line, which rest on the support table, for this runtime."""
    if not _flags_of(target, "server"):
        return [*findings, *first_faults(_unknown_upstream(launch, upstream))]
    if target.evidence in ("table", "source"):
        return list(findings)
    others = [finding for finding in findings if not finding.of_arguments]
    predicted = [finding for finding in findings if finding.of_arguments]
    if any(finding.effect == "warns" for finding in predicted):  # they are not the flags of the program asked
        return [*_after_trial(predicted, trial=None), *others]
    return [*_after_trial(predicted, target.flag_trial), *others]


def _flags_of(target: Target, program: str) -> FlagSet | None:
    if not target.timeline or not target.builds:
        return None
    first, _ = target.builds
    analysed = target.timeline.bracketing_builds(first).below
    return FlagSet.of(Capabilities(target.timeline, analysed), program)


def _unknown_upstream(launch: Launch, upstream: Timeline) -> Iterator[Finding]:
    """For a runtime whose flags are not known, report the words that no upstream build takes either."""
    unread = {name for name, _ in launch.unread}
    for use in read_uses(launch.flags, FlagSet.of_any_build(upstream)):
        is_ours = (
            use.word in FLAGS_BY_NAME and use.flag is None
        )  # another program's, which a field stands for
        if use.name in unread or not (use.is_accepted or is_ours or not launch.as_typed):
            message = f"This runtime's flags are not known, so {quote(' '.join(use.words))} cannot be judged."
            finding = refused(use.word, message)
            yield finding._replace(effect="unknown", fix="Give the path of its program or sources.")


def _after_trial(predicted: Sequence[Finding], trial: FlagTrial | None) -> list[Finding]:
    """The program's own answer settles the words that it was asked about."""
    if trial is None:
        return [_in_doubt(finding) for finding in predicted]
    if trial.refusal is None:
        return [_in_doubt(finding) for finding in predicted if finding.subjects[0] not in trial.words]

    message = "The runtime itself refuses these flags."
    confirmed = refused(trial.culprit, message, prints=trial.refusal)
    if trial.lacks_value:
        confirmed = refused(trial.culprit, f"The runtime's {trial.culprit} takes a value.")
    # The program stops at its first fault, so it says nothing about the others.
    others = []
    for finding in predicted:
        if finding.subjects[0] == trial.culprit and finding.effect == "fails":
            confirmed = finding._replace(prints=confirmed.prints or finding.prints)
        elif finding.subjects[0] != trial.culprit:
            others.append(_in_doubt(finding))
    return [confirmed, *others]


def _in_doubt(finding: Finding) -> Finding:
    if finding.effect != "fails":
        return finding
    return finding._replace(effect="unknown", message=f"{finding.message} {_MAY_BE_A_FORK}")
