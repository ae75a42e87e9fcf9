"""A known bug in a runtime, as listed in data/known_issues.json."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .capabilities import BuildRange, Runtime, covers

Conditions = Mapping[str, Sequence[str | int | bool]]
"""For a field of `Circumstances`, the values that match."""


class Circumstances(NamedTuple):
    """The properties of a model and its launch that an issue's conditions can test."""

    architecture: str | None
    block_count: int | None
    recurrent: bool
    """Whether the model has a recurrent state, as Mamba, RWKV and hybrid models do."""
    several_slots: bool
    several_adapters: bool
    pooled_decoder: bool
    """Whether the launch serves pooled embeddings from a model with causal attention."""
    fast_forward: bool
    """Whether KoboldCpp rewinds the context to reuse a prompt."""


_NO_CONDITIONS: Conditions = {}


class KnownIssue(NamedTuple):
    """A bug that makes a runtime misbehave with a model that it loads without error."""

    id: str
    runtime: str
    message: str
    source: str
    """The evidence, such as the commit that fixed the bug."""
    builds: BuildRange | None = None
    """The llama.cpp builds that have the bug. None if they are not known."""
    when: Conditions = _NO_CONDITIONS
    """The issue applies if all of these match."""
    unless: Conditions = _NO_CONDITIONS
    """The issue does not apply if any of these matches."""
    fix: str | None = None
    """Without one, the advice is to use the first build after `builds`."""
    fix_without_flags: str | None = None
    """What `diagnose` gives in place of a fix that names llama.cpp's flags, to a program that lacks them."""
    prints: str | None = None
    in_logs: Sequence[str] = ()
    """Regular expressions that all match a log with this bug. The first matches the line to show."""
    only_in_logs: bool = False
    """Whether the bug cannot be predicted, so that only `diagnose` reports it."""

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "KnownIssue":
        """Make a record from one entry of the file, whose form data/schemas/known_issues.json gives."""
        issue = cls(**entry)
        if issue.builds is None:
            return issue
        first, first_without = issue.builds
        return issue._replace(builds=(first, first_without))

    @property
    def fixed_in(self) -> int | None:
        """The first llama.cpp build without the bug, if it is known."""
        if self.builds is None:
            return None
        _, first_without = self.builds
        return first_without

    def affects(self, runtime: Runtime) -> bool:
        """Whether a runtime has the bug. One that bundles an affected llama.cpp build has it too."""
        if self.runtime not in ("llama.cpp", runtime.name):
            return False
        if self.builds is None:
            return True
        return runtime.build is not None and covers(self.builds, runtime.build)

    def find_in(self, log: str, runtime: Runtime) -> int | None:
        """The offset of the line at which a log shows the bug. A log need not name its runtime or build."""
        is_other_build = self.builds and runtime.build and not covers(self.builds, runtime.build)
        if not self.in_logs or is_other_build:
            return None
        main_pattern, *other_patterns = self.in_logs
        match = re.search(main_pattern, log)
        if match and all(re.search(pattern, log) for pattern in other_patterns):
            return match.start()
        return None

    def applies_in(self, circumstances: Circumstances) -> bool:
        """Whether a model and its launch meet the issue's conditions."""
        actual = circumstances._asdict()
        is_included = all(actual[name] in values for name, values in self.when.items())
        is_excluded = any(actual[name] in values for name, values in self.unless.items())
        return is_included and not is_excluded
