"""Checks the file that a front end's message names, since the log itself does not tell the cause.

The name is a stranger's. Only the header of a regular, local GGUF file is read, and only the support table
is asked: no runtime is started, and no chat template is rendered.
"""

import re
import stat
from contextlib import suppress
from pathlib import Path

from ..errors import CORRUPT_FILE_CODES, InputError
from ..header.facts import Facts
from ..results import Finding, Result
from ..rules.base import RuleContext
from ..runtimes.resolver import named_target
from ..sources import local
from ..store.cache import Cache
from ..table.apps import TARGETS
from ..table.current import downstream
from ..table.target import Target
from ..table.upstream import UPSTREAM, SupportTable
from ..util.files import open_regular
from ..util.formatting import format_build_ranges

NETWORK_PATH = re.compile(r"[/\\]{2}|\\\?")  # Windows calls the host as soon as such a path is looked up
_MAGIC = b"GGUF"


def with_file_checked(result: Result, target: Target, log_path: str, table: SupportTable) -> Result:
    """Add what the named file shows to a result that has only a front end's message. Leave any other."""
    relayed = result.deciding_finding
    if relayed is None or relayed.code != "front-end-only" or not relayed.subjects:
        return result
    _, *others = result.findings
    path = _local_gguf(relayed.subjects[0], Path(log_path))
    if path is None:
        return result
    try:
        facts = _read(path)
    except InputError as error:
        if error.code not in CORRUPT_FILE_CODES:
            return result
        damage = Finding(code=error.code, effect="fails", message=error.message, fix=error.fix, blame="file")
        return result._replace(findings=(damage, relayed, *others))

    from ..rules.engine.evaluator import Evaluator

    is_version_known = target.builds is not None
    if not is_version_known:
        target = _newest(target.runtime.name, table)
    evaluator = Evaluator(RuleContext(facts=facts), table.timeline, table.reported_to_run, table.advisories)
    checked = evaluator.result(target)
    causes = [finding for finding in checked.findings if finding.effect == "fails"]
    if not is_version_known:  # the user's may be another, so only a damaged file is the cause for certain
        causes = [_seen_on(checked.runtime_name, cause) for cause in causes]
    if checked.loads:
        relayed = relayed._replace(message=f"{relayed.message} {_where_it_loads(checked, is_version_known)}")
    return result._replace(
        model=checked.model, findings=(*causes, relayed, *others), loads_on=checked.loads_on
    )


def _local_gguf(name: str, log: Path) -> Path | None:
    """Find a GGUF file beside the log or in the current folder, unless it was written after the log."""
    if NETWORK_PATH.match(name):
        return None
    for path in (log.parent / name, Path(name)):
        with suppress(OSError, ValueError):
            status = path.stat()
            # The kernel's files, some of which lose what is read, pass for regular ones without a size.
            if not stat.S_ISREG(status.st_mode) or status.st_size < len(_MAGIC):
                continue
            if log.is_file() and status.st_mtime > log.stat().st_mtime:
                continue
            with open_regular(path) as file:
                if file.read(len(_MAGIC)) == _MAGIC:
                    return path
    return None


def _read(path: Path) -> Facts:
    from ..cells.headers import HeaderReader

    return HeaderReader(Cache(path=None, warn=lambda _: None)).read(local.file(path)).facts


def _newest(program: str, table: SupportTable) -> Target:
    """The newest release of a program in the support table, or else llama.cpp's newest build."""
    if program == UPSTREAM or program in TARGETS:
        return named_target(f"b{table.timeline.newest}", table)
    return named_target(f"{program}:{downstream(program, table).releases[-1]['version']}", table)


def _seen_on(runtime: str, cause: Finding) -> Finding:
    if cause.blame == "file":
        return cause
    return cause.doubted("The log does not tell which version ran.", seen_on=runtime).worded()


def _where_it_loads(checked: Result, is_version_known: bool) -> str:
    if is_version_known:
        return "The file's header gives this version no reason to refuse it."
    versions = checked.loads_on_releases or f"llama.cpp {format_build_ranges(checked.loads_on)}"
    return f"By its header, the file loads on {versions}: compare that with the version that ran."
