"""The result of an entry that may start a model, but of which it cannot be told how."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..launch.command import Command, ModelArgument
from ..results import Finding, Result
from ..runtimes.resolver import RuntimeResolver
from .checker import Subject
from .origins import source_of, source_of_entry
from .unread import UnreadModel


def unknown_subject(
    entry: Command, doubt: InputError, runtimes: Sequence[str], resolver: RuntimeResolver
) -> Subject:
    """Make the subject of an entry with a doubt. It has no cells."""
    unknown = partial(_result, entry, doubt, resolver)
    return Subject(runtimes=runtimes, cells=lambda *_: [], file=entry.file, name=entry.name, unknown=unknown)


def faults_of_file(entry: Command) -> list[Finding]:
    """What is wrong in an entry's file, whatever it starts."""
    return [
        Finding(
            code="invalid-launch-file",
            effect=fault.effect,
            message=fault.message,
            prints=fault.prints,
            fix=fault.fix,
            blame="launch",
            of_loading=False,
            source=source_of([fault.word]) or source_of_entry(entry),
        )
        for conditions in entry.conditions
        for fault in conditions.faults
    ]


def _result(entry: Command, doubt: InputError, runtimes: RuntimeResolver, runtime: str) -> Result:
    """The launch file stands in the model's place, since no header was read."""
    file = Path(entry.file or "").absolute()
    no_model = UnreadModel(ModelArgument(path=str(file))).read().summary
    finding = Finding(
        code="unknown-launch", effect="unknown", message=doubt.message, fix=doubt.fix, blame="launch"
    )
    source = source_of_entry(entry)
    return Result(
        model=no_model,
        runtime=runtimes.target(runtime).runtime,
        findings=(*faults_of_file(entry), finding._replace(source=source)),
        unchecked=(),
        loads_on=(),
        stop_tokens=None,
        mtp_drafting=None,
        entry=entry.name and str(entry.name),
        source=source,
    )
