"""The result of an entry that may start a model, but of which it cannot be told how."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..header.facts import Summary
from ..launch.command import Command
from ..results import Finding, Result
from ..runtimes.resolver import RuntimeResolver
from .checker import Subject


def unknown_subject(
    entry: Command, doubt: InputError, runtimes: Sequence[str], resolver: RuntimeResolver
) -> Subject:
    """Make the subject of an entry with a doubt. It has no cells."""
    unknown = partial(_result, entry, doubt, resolver)
    return Subject(runtimes=runtimes, cells=lambda *_: [], file=entry.file, name=entry.name, unknown=unknown)


def _result(entry: Command, doubt: InputError, runtimes: RuntimeResolver, runtime: str) -> Result:
    """The launch file stands in the model's place, since no header was read."""
    file = Path(entry.file or "").absolute()
    no_model = Summary._make([None] * len(Summary._fields))._replace(
        ref=str(file),
        files=(file.name,),
        kind="unread",
        gguf_version=0,
        header_bytes=0,
        parameters=0,
        tensor_count=0,
        tensor_types={},
        mtp_layers_present=0,
        projector_types=(),
        metadata={},
        vocabulary_assumed=False,
    )
    finding = Finding(
        code="unknown-launch", effect="unknown", message=doubt.message, fix=doubt.fix, blame="launch"
    )
    return Result(
        model=no_model,
        runtime=runtimes.target(runtime).runtime,
        findings=(finding,),
        unchecked=(),
        loads_on=(),
        stop_tokens=None,
        mtp_drafting=None,
        entry=entry.name,
    )
