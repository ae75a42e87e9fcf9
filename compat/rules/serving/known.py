"""Reports known bugs of runtimes, which no check of the header would find. See data/known_issues.json."""

from collections.abc import Iterator, Sequence

from ...header.facts import Facts
from ...results import Effect, Finding
from ...table.capabilities import Runtime
from ...table.known_issue import Circumstances, KnownIssue
from ...util.memo import memoize
from ..base import RuleContext

_RECURRENT_TENSORS = (".ssm_", ".time_mix_", ".shortconv.")


def known_issues(
    context: RuleContext, runtime: Runtime, issues: Sequence[KnownIssue], slots: int
) -> Iterator[Finding]:
    """Warn of each known bug that this runtime has with this model and launch."""
    summary = context.facts.summary
    for issue in issues:
        if issue.only_in_logs or not issue.affects(runtime):
            continue
        circumstances = Circumstances(
            architecture=summary.architecture,
            block_count=summary.block_count,
            recurrent=_is_recurrent(context.facts),
            several_slots=slots > 1,
            several_adapters=len(context.launch.adapters) > 1,
            pooled_decoder=_pools_a_decoder(context),
            fast_forward=context.launch.fast_forward,
        )
        if issue.applies_in(circumstances):
            yield _issue_finding(issue, effect="warns", prints=issue.prints)


def logged_issue(issue: KnownIssue, *, prints: str) -> Finding:
    """Make the finding for a known bug that a log shows."""
    return _issue_finding(issue, effect="fails", prints=prints)


def _issue_finding(issue: KnownIssue, *, effect: Effect, prints: str | None) -> Finding:
    return Finding(
        code="known-issue",
        effect=effect,
        message=f"{issue.message} (Source: {issue.source}.)",
        subjects=(issue.id,),
        prints=prints,
        fix=issue.fix or f"Use b{issue.fixed_in} or later. The file is fine.",
    )


def _pools_a_decoder(context: RuleContext) -> bool:
    launch = context.launch
    if not launch.embedding:
        return False
    header = context.facts.header
    architecture = context.facts.summary.architecture
    causal = header.metadata.get(f"{architecture}.attention.causal")
    if causal is not None and not causal.data:
        return False
    if launch.pooling:
        return launch.pooling != "none"
    return bool(header.integer(f"{architecture}.pooling_type"))


@memoize
def _is_recurrent(facts: Facts) -> bool:
    return any(part in name for name in facts.tensors for part in _RECURRENT_TENSORS)
