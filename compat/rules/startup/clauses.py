"""The clauses of one build's start-up, as the support table states them."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ...model import Capabilities, Timeline
from ...util.memo import Memo, memoize
from ..layout.clauses import Clause

_KIND = "startup/context"
_SETTING = re.compile(r"setting\('(\w+)'")
_NAME = re.compile(r"(?<!')\b\w+")  # not the start of a text


class Startup(Memo):
    """What a build refuses while it makes a context, and how it works out the context's sizes."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts
        self.is_opaque = any(name.startswith("opaque ") for name in facts)  # the miner could not follow it
        self.is_mined = bool(facts)

    @cached_property
    def refusals(self) -> list[Clause]:
        """The tests that stop the start-up."""
        return [Clause(name, stated) for name, stated in self._facts.items() if name.startswith("refuse ")]

    def definition(self, name: str) -> str | None:
        """The formula that a name stands for."""
        return self._facts.get(f"define {name}")

    def answer(self, name: str) -> str | None:
        """The error with which the server answers some kind of request, if it has that error."""
        return self._facts.get(f"answer {name}")

    @memoize
    def refusals_reading(self, settings: frozenset[str]) -> tuple[Clause, ...]:
        """The tests whose outcome may depend on any of these settings."""
        return tuple(test for test in self.refusals if self.settings_in(test.when) & settings)

    @memoize
    def settings_in(self, text: str) -> frozenset[str]:
        """The settings that a formula reads, itself or through definitions."""
        settings = set(_SETTING.findall(text))
        for name in set(_NAME.findall(text)):
            definition = self.definition(name)
            if definition:
                settings |= self.settings_in(definition)
        return frozenset(settings)


def startup_of(build: Capabilities) -> Startup:
    """A build's start-up. Builds that state it alike get the same object."""
    return _startup_since(build.timeline, build.unchanged_since(_KIND))


def position_of(test: Clause, build: Capabilities) -> int:
    """Where a test comes in the start-up. One that prints nothing counts as the last."""
    order = build.all("startup/order")
    return int(order.get(test.subject, len(order)))


@memoize
def _startup_since(timeline: Timeline, build: int) -> Startup:
    return Startup(timeline.features_at(_KIND, build).features)
