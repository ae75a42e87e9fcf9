"""`run --record`: which launches does a command's outcome belong to?"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..model import InputError, Report
from ..model.command import Command, FileView, ModelArgument
from ..model.runs import Prediction
from ..parsing.local_paths import is_url, local_path
from ..parsing.settings import settings_of
from ..services.run_recorder import RunRecorder
from ..sources import format_ref
from ..util.formatting import command_line
from ..util.secrets import mask_secrets
from .run import CheckedCommand, read_command, will_fail

__all__ = ["RunRecorder", "recorder"]


def recorder(
    command: Sequence[str], runtime: str | None, checked: CheckedCommand, database: Path
) -> RunRecorder:
    """Make what records the outcome of a command that has been checked."""
    report = checked.report
    if not checked.predictions:
        return RunRecorder(database, [_unchecked_launch(command, runtime, report)], is_attributable=True)
    # A router is ready without any of its models, and a model that could not be checked may be what fails.
    is_router = any(result.entry for result in report.results)
    return RunRecorder(database, checked.predictions, is_attributable=not is_router and not report.errors)


def _unchecked_launch(command: Sequence[str], runtime: str | None, report: Report) -> Prediction:
    """Describe a command that gave no result, as when its model is missing.

    The words of a command that cannot be read are left out, since nobody knows which of them are secret.
    """
    call = Command(program=command[0], kind="unknown")
    with suppress(InputError):
        call = read_command(command)
    origin = flags = ""
    if call.models:
        origin = _model_ref(call.models[0], call.files)
        flags = command_line(mask_secrets(call.launches[0]))
    program = call.image.name if call.image else call.program
    return Prediction(
        origin=origin,
        runtime=runtime or program,
        flags=flags,
        settings=settings_of(flags),
        program=call.kind,
        predicted="fails" if will_fail(report) else "unknown",
    )


def _model_ref(model: ModelArgument, files: FileView) -> str:
    path = model.path or ""
    if model.repo:
        return f"hf:{model.repo}:{model.tag}" if model.tag else f"hf:{model.repo}"
    if not model.is_reference and not is_url(path):
        with suppress(InputError):  # it is a container's path, which we cannot see
            return format_ref(Path(local_path(files, path)))
    return path
