"""Every rule, in the order in which the loader meets what it checks."""

from typing import NamedTuple

from . import container, layout, mtp, names, projector, shards, template, tokenizer, tokens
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
    Rule(layout.hyperparameters),
    Rule(tokenizer.required_keys),
    Rule(names.tokenizer),
    Rule(tokens.pre_tokenizer, may_block=False),
    Rule(tokenizer.lists),
    Rule(tokens.id_ranges),
    Rule(tokens.special, may_block=False),
    Rule(tokenizer.needed_tokens),
    Rule(layout.tensors),
    Rule(container.mapping),
    Rule(mtp.asked),
    Rule(mtp.idle, may_block=False),
    Rule(mtp.draft_file),
    Rule(projector.projector),
    Rule(template.engine),
    Rule(template.conversation, may_block=False),
]

_RUNTIME = [
    Explanation(
        "unknown-runtime",
        "The runtime's commit is not upstream's: a fork, a changed tree, a repackaged build, "
        "or one newer than the table.",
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
_TOPICS = (container, shards, names, layout, tokenizer, tokens, template, mtp, projector)
EXPLANATIONS: dict[str, Explanation] = {
    explanation.code: explanation
    for explanation in (*(e for topic in _TOPICS for e in topic.EXPLANATIONS), *_RUNTIME)
}
