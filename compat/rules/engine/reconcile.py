"""Combines the rules' findings with an installed runtime's trial of the model, which overrides them."""

from collections.abc import Sequence

from ...model import Finding, Timeline, Trial


def reconcile(findings: Sequence[Finding], trial: Trial, upstream: Timeline) -> list[Finding]:
    """The findings that remain after a trial. A trial settles only those about loading the model."""
    of_loading = [finding for finding in findings if finding.of_loading]
    others = [finding for finding in findings if not finding.of_loading]
    if trial.loads:
        of_loading = [finding for finding in of_loading if not finding.blocks]
    elif trial.loads is not None:
        of_loading = _after_refusal(of_loading, trial, upstream)
    elif trial.crashed and not any(finding.blocks for finding in of_loading):
        message = "The runtime crashed on the model's header without saying why."
        of_loading.append(Finding(code="runtime-refused", effect="unknown", message=message))
    return of_loading + others


def _after_refusal(predicted: Sequence[Finding], trial: Trial, upstream: Timeline) -> list[Finding]:
    """Confirm the findings that the refusal shows, or add one if no rule foresaw it."""
    from ..diagnosis import code_of  # it is slow to import, and most checks do not need it

    code = code_of(trial.message, upstream)
    findings = []
    is_explained = False
    for finding in predicted:
        is_shown = finding.prints in trial.log if finding.prints else finding.code == code
        if finding.blocks and is_shown:
            findings.append(finding._replace(effect="fails"))
            is_explained = True
        else:
            findings.append(finding)
            is_explained |= finding.effect == "fails" and finding.code == code
    if is_explained:
        return findings
    message = "The runtime itself refuses this model."
    return [Finding(code=code, effect="fails", message=message, prints=trial.message), *findings]
