"""Rules for the words of a command line: whether a build's parser takes them, and what it makes of them."""

from ...model import Capabilities
from ..base import Findings, RuleContext


def spelling(context: RuleContext, build: Capabilities) -> Findings:
    """Check each word of the command line. Mirrors `common_params_parse_ex`."""
    if context.launch.flags or context.launch.bench_words:
        from .command_line import check_command_line  # a launch without flags does not need it

        yield from check_command_line(context.launch, build)
