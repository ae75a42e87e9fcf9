"""The advisories that a log shows, and those that its build has with its model."""

from ..header.facts import Facts
from ..results import Finding
from ..rules.base import RuleContext
from ..rules.engine.advisories import ALL_HAVE_BUGS, KnownBugs, advice_on_bug, finding_of
from ..rules.engine.builds import BlockedRange, BuildRanges
from ..rules.engine.conditions import Conditions
from ..table.advisories import Advisories
from ..table.capabilities import Timeline
from ..table.target import Target
from .logged_run import LoggedRun
from .marks import line_at
from .programs import takes_flags

_FILES_ARE_FINE = "The files are fine and need no new download."
_ANY_CAUSE = Finding(code="runtime-refused", effect="fails", message="")


class LoggedBugs:
    """Applies the advisories to one logged run."""

    def __init__(
        self, run: LoggedRun, facts: Facts, target: Target, upstream: Timeline, advisories: Advisories
    ) -> None:
        self._run = run
        self._target = target
        self._upstream = upstream
        self._advisories = advisories
        self._takes_flags = takes_flags(run.program)
        launch = run.launch._replace(
            slots=run.slots or run.launch.slots, has_own_front_end=not self._takes_flags
        )
        self._context = RuleContext(facts=facts, launch=launch)
        self._bugs = KnownBugs(self._context, advisories, target.runtime.name)

    def cause(self) -> Finding | None:
        """The bug whose lines the log has. A log may leave out flags, so only the model can rule it out."""
        conditions = Conditions(self._context, build=None, knows_launch=False)
        log = self._run.text
        for advisory in self._advisories:
            at = advisory.find_in(log, self._target.runtime)
            if at is None or (advisory.when and conditions.hold(advisory.when) is False):
                continue
            finding = finding_of(advisory, takes_flags=self._takes_flags)
            finding = finding._replace(effect="fails", prints=line_at(log, at))
            if not advisory.builds:
                return finding._replace(fix=advice_on_bug(finding, None) or _FILES_ARE_FINE)
            first, _ = advisory.builds
            return self._advised(finding, self._target.runtime.build or first)
        return None

    def warnings(self) -> list[Finding]:
        """The bugs that may spoil a run which did not fail."""
        target = self._target._replace(is_llama_server=self._takes_flags)
        findings = self._bugs.findings(target, self._upstream)
        pin = target.runtime.build or 0
        return [self._advised(finding, pin) for finding in findings if finding.effect == "warns"]

    def update(self, timeline: Timeline, first: int) -> str:
        """The advice to update to a build, or to the first after it that has no known bug with the model."""
        ranges = BuildRanges(timeline, [BlockedRange(first=0, first_without=first, finding=_ANY_CAUSE)])
        return self._bugs.update(ranges, _ANY_CAUSE, first - 1) or ALL_HAVE_BUGS

    def _advised(self, finding: Finding, pin: int) -> Finding:
        timeline, build = self._upstream, pin
        releases = self._target.timeline
        if releases and releases.pins and self._target.builds:
            timeline, (build, _) = releases, self._target.builds
        update = self._bugs.update(BuildRanges(timeline, []), finding, build)
        return finding._replace(fix=advice_on_bug(finding, update))
