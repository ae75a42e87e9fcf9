"""Every rule, in the order in which the loader meets what it checks."""

from typing import NamedTuple

from . import container, names, projector, shards
from .base import Check, Explanation


class Rule(NamedTuple):
    """`may_block` is False for rules that only warn, which `loads_on` then need not run on every build."""

    check: Check
    may_block: bool = True


GATE = Rule(container.version)
"""If this finds anything, the build cannot read the file and no other rule applies."""

RULES = [
    Rule(container.structure),
    Rule(names.tensor_types),
    Rule(container.bounds),
    Rule(shards.shards),
    Rule(names.kind),
    Rule(names.architecture),
    Rule(names.tokenizer),
    Rule(container.mapping),
    Rule(projector.projector),
]

_RUNTIME = [
    Explanation(
        "unknown-runtime",
        "The runtime's commit is not upstream's: a fork, a changed tree, a repackaged build, or one newer than the table.",
        "A fork counts its own build numbers, so upstream's build of that number says little about it.",
        "Give the upstream build that it is based on, or run `ggufcheck runtimes update`.",
    ),
    Explanation(
        "table-older-than-build",
        "The build is newer than any that the table has examined.",
        "What the newest examined build loads is taken to load still; what it refuses is unknown.",
        "Run `ggufcheck runtimes update`.",
    ),
]
_TOPICS = (container, shards, names, projector)
EXPLANATIONS: dict[str, Explanation] = {
    explanation.code: explanation
    for explanation in (*(e for topic in _TOPICS for e in topic.EXPLANATIONS), *_RUNTIME)
}
