"""`convertible`: will this build convert a safetensors model, and load the result?"""

from collections.abc import Iterable
from contextlib import closing

from ..model import InputError, Launch
from ..model.conversion import ConversionReport
from ..model.source import CONFIG
from ..rules.convertible import judge_conversion
from ..services import runtime_registry
from ..services.runtime_resolver import resolve_runtime
from ..services.source_reader import read_source
from ..services.support_tables import current_table
from ..sources import Locator
from . import arguments
from .arguments import PathArgument, RuntimeArgument


def convertible(
    ref: PathArgument,
    runtime: RuntimeArgument | Iterable[RuntimeArgument] | None = None,
    *,
    offline: bool = False,
) -> ConversionReport:
    """Tell whether each runtime's converter knows a source model, and whether the runtime loads the result.

    `ref` is a repo, a folder or a config.json. Only the configuration and tokenizer files are read.
    Raises InputError if they cannot be.
    """
    table = current_table()
    names = [name for given in arguments.runtime_names(runtime) for name in runtime_registry.expand(given)]
    targets = [resolve_runtime(name, table)(None, Launch()) for name in names]
    with closing(Locator(offline)) as locator:
        source = read_source(locator, arguments.path_text(ref, "ref"))
    if not source.config:
        fix = "The converter takes other layouts only for a few models, which ggufcheck cannot judge."
        raise InputError("no-source", f"Its {CONFIG} is missing or empty.", fix, source.ref)
    return ConversionReport(tuple(judge_conversion(source, target, table.timeline) for target in targets))
