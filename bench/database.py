"""Scanning, and a database that grows to twenty thousand models."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from . import models
from .measure import GGUFCHECK, Command, in_turns, once, show

_QUANTS = 10  # files in a repo, which have the same layout
_MANY = 20_000
_ANOTHER_MODEL = "model_id = model_id + :step"
_CHANGES_IN_A_COPY = {
    "model": "id = id + :step, ref = ref || 'x', origin = origin || 'x', identity = identity || 'x'",
    "model_type": _ANOTHER_MODEL,
    "model_tensor": _ANOTHER_MODEL,
    "model_key": _ANOTHER_MODEL,
    "model_span": _ANOTHER_MODEL,
    "header": "digest = digest || 'x'",
    "content": "name = name || 'x', digest = digest || 'x'",
}


def _repos(folder: Path, files: int) -> Path:
    recipes = (models.with_few_tokens(models.real(path)) for path in models.RECIPES)
    patterns = [models.Pattern(recipe, folder / "pattern.gguf") for recipe in recipes]
    for number in range(files):
        repo = number // _QUANTS
        patterns[repo % len(patterns)].copy(folder / f"hub/o/r{repo}/m{number}.gguf", number, 4096 + repo)
    return folder / "hub"


def scan(folder: Path) -> None:
    with models.served(_repos(folder, 200), 50) as url:
        command = [GGUFCHECK, "scan", "hf:o", "--db"]
        costs = {
            "side by side": once([*command, folder / "a.db"]),
            "one file after another": once([*command, folder / "b.db", "--jobs", "1"]),
        }
        first = models.traffic(url)
        costs["side by side, again"] = once([*command, folder / "a.db"])
        show("A scan of 200 files at 50 ms", costs)
        print(f"  The first makes {first['requests'] / 400:.1f} requests for each file.")
        print(f"  The second makes {models.traffic(url)['cdn_requests']} requests for header bytes.")


def _scan_locally(folder: Path, *sizes: int) -> dict[int, Path]:
    """Scan one file and then so many, each time into a new database. Returns those by their size."""
    databases = {files: folder / f"{files}.db" for files in (1, *sizes)}
    print(f"\n{'A scan of local files':<30}{'ms a model':>12}{'KB a model':>12}{'peak MiB':>10}")
    for files, database in databases.items():
        seconds, peak = once([GGUFCHECK, "scan", root := _repos(folder, files), "--db", database])
        shutil.rmtree(root)
        if files > 1:
            each = (database.stat().st_size - databases[1].stat().st_size) / files / 1000
            print(f"  {files:<28,}{1000 * seconds / files:12.1f}{each:12.1f}{peak:10.0f}", flush=True)
    return databases


def _multiplied(source: Path, target: Path, times: int) -> Path:
    """Copy a scan's database, with each model several times under other names. Scanning takes minutes."""
    shutil.copy(source, target)
    with closing(sqlite3.connect(target)) as database, database:
        (step,) = database.execute("SELECT max(id) FROM model").fetchone()
        for table, changes in _CHANGES_IN_A_COPY.items():
            database.execute(f"CREATE TEMP TABLE copy AS SELECT * FROM {table}")
            for _ in range(times - 1):
                database.execute(f"UPDATE copy SET {changes}", {"step": step})
                database.execute(f"INSERT INTO {table} SELECT * FROM copy")
            database.execute("DROP TABLE copy")
    return target


def long_scan(folder: Path) -> None:
    _scan_locally(folder, 10_000)


def growth(folder: Path) -> None:
    databases = _scan_locally(folder, 1000)
    databases[_MANY] = _multiplied(databases[1000], folder / "many.db", times=_MANY // 1000)
    merge = [GGUFCHECK, "db", "merge", databases[_MANY], "--into", folder / "merged.db"]
    show(f"Merging {_MANY:,} models", {"into a new database": once(merge), "a second time": once(merge)})

    def among(*args: object) -> dict[str, Command]:
        return {f"among {files:,}": [GGUFCHECK, *args, "--db", path] for files, path in databases.items()}

    show("models --loads-on", in_turns(among("models", "--loads-on", "b9894"), 5))
    pattern, numbers = models.Pattern(models.largest(), folder / "large.gguf"), count()
    renew = partial(pattern.copy, model := folder / "model.gguf")
    show("A check of a new file", in_turns(among(model), 9, lambda: renew(next(numbers))))
