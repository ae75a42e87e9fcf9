"""Tests a fetched table before it is put in force."""

import os
import subprocess
import sys
from pathlib import Path

from ...errors import InputError
from ...table.directory import FORMAT, DataDirectory, update_error
from ...table.downstream import Downstream
from ...table.profiles import PROFILE_FILE, downstream_names
from ...table.upstream import UPSTREAM, SupportTable
from ...util import files
from ...util.formatting import format_list, quote

# Much of the hand-kept knowledge is read on import, so only a new process can try it.
_TRIAL = """
import ggufcheck.checking.check, ggufcheck.diagnosis.diagnose, ggufcheck.rules.registry
from ggufcheck.runtimes.questions import list_runtimes, show_runtime
list_runtimes()
show_runtime("latest")
"""


def verify_facts(folder: Path) -> bool:
    """Raise InputError unless a folder's mined tables are sound. Tell whether they cover the shipped ones."""
    try:
        table = SupportTable(_loaded(folder / UPSTREAM))
        shipped = SupportTable(DataDirectory(files.shipped_data() / UPSTREAM))
        if any(theirs != ours for theirs, ours in zip(table.commits, shipped.commits, strict=False)):
            raise update_error("The published table's commit ids are not those of llama.cpp's history.")
        _judge_known_models(table)
        covers = table.covers(shipped)
        for name in downstream_names():
            published = Downstream(name, _loaded(folder / name), table)
            covers &= published.covers(Downstream(name, DataDirectory(files.shipped_data() / name), shipped))
    except InputError as error:
        raise update_error(error.message.replace(str(folder), "the archive")) from None
    except Exception as error:  # the rules trust a table's form, and can fail in any way on another
        raise update_error(f"The published table cannot be read: {quote(repr(error))}.") from error
    return covers


def try_knowledge(folder: Path, data_home: Path) -> None:
    """Raise InputError unless ggufcheck starts with the table in `folder`, which `data_home` has in force."""
    shipped = files.shipped_data()
    for pattern in ("*.json", f"*/{PROFILE_FILE}", "*/reported.json"):
        for file in shipped.glob(pattern):
            if not (folder / file.relative_to(shipped)).is_file():
                raise update_error(f"The published table lacks {file.relative_to(shipped).as_posix()}.")
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL],
        env=os.environ | {"XDG_DATA_HOME": str(data_home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if trial.returncode:
        _, _, reason = trial.stderr.decode(errors="replace").strip().rpartition("\n")
        raise update_error(f"This release cannot read the published table: {quote(reason)}.")


def _loaded(path: Path) -> DataDirectory:
    """A runtime's folder, after each of its facts has been read."""
    folder = DataDirectory(path)
    if folder.format != FORMAT:
        raise update_error(f"The published table has no part of format {FORMAT} for {path.name}.")
    for kind in folder.kinds():
        folder.load(kind)
    return folder


def _judge_known_models(table: SupportTable) -> None:
    from ...mining.miner import recorded_features, single_build
    from ...mining.review.known_models import ARCHITECTURE, wrong_verdicts

    newest = table.timeline.newest
    features = recorded_features(table.timeline, table.folder.kinds(), newest)
    if ARCHITECTURE not in features["architecture"]:
        raise update_error(f"By the published table, b{newest} would not load the known models.")
    wrong = [f"'{verdict}' for {model}" for model, verdict in wrong_verdicts(single_build(features))]
    if wrong:
        raise update_error(
            f"The published table fails the known models: b{newest} gives {format_list(wrong, 2)}."
        )
