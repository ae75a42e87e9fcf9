"""`sweep`: which cells of a plan's matrix will run?"""

from dataclasses import replace

from ..model import InputError, Report
from ..model.backends import parse_backend
from ..parsing.plan import all_axes
from ..services.hardware import machine
from ..services.plan_files import read_plan
from ..services.plan_matrix import Matrix
from ..services.session import Session
from ..util.progress import Progress
from ..util.secrets import masked
from . import arguments
from .arguments import PathArgument


def sweep(
    plan: PathArgument,
    *,
    unified: str | None = None,
    backend: str | None = None,
    database: PathArgument | None = None,
    offline: bool = False,
    exact: bool = True,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check every cell of the TOML plan in a file: by model, then runtime, then flags.

    A mistake in the plan always raises InputError. `unified` and `backend` replace the plan's.
    The other arguments are those of `check`.
    """
    path = arguments.file_path(plan, "plan")
    backend = parse_backend(backend)
    machine(ram=None, vram=None, unified=unified)  # A bad size is not the plan's fault.
    with Session(
        arguments.database_path(database), offline=offline, exact=exact, progress=progress
    ) as session:
        try:
            parsed = read_plan(path).with_machine(unified=unified, backend=backend)
            parsed = parsed._replace(runtimes=parsed.runtimes or ["latest"])
            session.check(Matrix(session, parsed, path).subjects())
        except InputError as error:
            raise error.about(path) from None
    return replace(session.build_report(), axes=masked(all_axes(parsed.models))).settled(keep_going)
