"""Keeps a model from passing on a build whose source the miner is known to have misread."""

from ..model import Capabilities, Finding
from ..model.kinds import DOUBTED_VERDICTS
from .base import Findings, RuleContext


def misread_source(context: RuleContext, build: Capabilities) -> Findings:
    """Report that no fault being found means nothing on this build."""
    reason = build.get(DOUBTED_VERDICTS, "ok")
    if reason:
        yield Finding(
            code="source-not-understood",
            effect="unknown",
            message=f"This build's source is not fully understood. {reason}",
            fix="Give the built program as the runtime, or update ggufcheck.",
            blame="fork",
        )
