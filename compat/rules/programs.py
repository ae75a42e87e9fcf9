"""The rule for a command whose program a build does not have."""

from ..model import Capabilities, Finding
from ..model.command import PROGRAMS
from .base import Findings, RuleContext


def unified_program(context: RuleContext, build: Capabilities) -> Findings:
    """Warn of `llama COMMAND` on a build from before app/llama.cpp."""
    if context.launch.is_unified_program and build.has(PROGRAMS, "only-separate"):
        yield Finding(
            code="program-missing",
            effect="warns",
            message="This build has no program called `llama`, so the command must start another.",
            subjects=("llama",),
            fix="Start the separate program with the same flags: `llama-server` for `llama serve`.",
            blame="launch",
            of_loading=False,
        )
