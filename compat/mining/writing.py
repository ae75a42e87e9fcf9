"""Writes one runtime's folder of the support table, whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..table.directory import BUILDS, BuildsInfo, update_error, write_folder
from ..table.profiles import HAND_KEPT_FILES
from .miner import History


def check_output(output: Path) -> None:
    """Raise InputError unless `output` is safe to replace: missing, empty, or a support table."""
    if not output.exists():
        return
    if output.is_dir():
        names = {file.name for file in output.iterdir()}
        if BUILDS in names or names <= HAND_KEPT_FILES:
            return
    raise update_error(f"{output} holds something other than a support table.", "Name a new or empty folder.")


def write_table(
    output: Path, history: History, builds: BuildsInfo, extra_files: Mapping[str, Sequence[object]]
) -> None:
    """Replace `output` with a table. `extra_files` holds more JSON lists to write, by file name."""
    try:
        with replacing_folder(output) as folder:
            write_folder(folder, history, builds, extra_files)
            for name in HAND_KEPT_FILES:
                if (output / name).exists():
                    shutil.copy(output / name, folder)
    except OSError as error:
        raise update_error(f"The support table cannot be written to {output}: {error.strerror}.") from error


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """Give an empty folder to fill, which then replaces `target`. On any failure `target` stays as it was."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        new = Path(work, "new")
        old = Path(work, "old")
        new.mkdir()
        yield new
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
