"""Scanning, and a database that grows to ten thousand models."""

import shutil
from functools import partial
from itertools import count
from pathlib import Path

from . import models
from .measure import GGUFCHECK, Command, in_turns, once, show

_QUANTS = 10  # files in a repo, which have the same layout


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


def growth(folder: Path) -> None:
    sizes = (1, 1000, 10_000)
    databases = {files: folder / f"{files}.db" for files in sizes}
    print(f"\n{'A scan of local files':<30}{'ms a model':>12}{'KB a model':>12}{'peak MiB':>10}")
    for files, database in databases.items():
        seconds, peak = once([GGUFCHECK, "scan", root := _repos(folder, files), "--db", database])
        shutil.rmtree(root)
        if files > 1:
            each = (database.stat().st_size - databases[1].stat().st_size) / files / 1000
            print(f"  {files:<28,}{1000 * seconds / files:12.1f}{each:12.1f}{peak:10.0f}", flush=True)

    def among(*args: object) -> dict[str, Command]:
        return {f"among {files:,}": [GGUFCHECK, *args, "--db", path] for files, path in databases.items()}

    show("models --loads-on", in_turns(among("models", "--loads-on", "b9894"), 5))
    pattern, numbers = models.Pattern(models.largest(), folder / "large.gguf"), count()
    renew = partial(pattern.copy, model := folder / "model.gguf")
    show("A check of a new file", in_turns(among(model), 9, lambda: renew(next(numbers))))
