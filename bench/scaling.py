"""Ten times the tokens, tensors, shards or cells."""

import json
from functools import partial
from pathlib import Path

from . import models
from .measure import GGUFCHECK, Command, in_turns, once, show

_OTHER = "the other"


def _tokens(folder: Path, count: int) -> Path:
    return models.write({"base": "tiny-bpe", "vocab": {"size": count}}, folder / "model.gguf")


def _tensors(folder: Path, count: int) -> Path:
    extra = {f"blk.0.extra.{{0..{count}}}.weight": [32]}
    return models.write({"base": "tiny-bpe", "tensors": extra}, folder / "model.gguf")


def _shards(folder: Path, count: int) -> Path:
    for number in reversed(range(count)):
        split = {"split.no": {"type": "u16", "value": number}, "split.count": {"type": "u16", "value": count}}
        part = {"tensors": {f"extra.{number}": [32]}} if number else {"base": "tiny-bpe"}
        path = models.write({"metadata": split, **part}, folder / f"m-{number + 1:05}-of-{count:05}.gguf")
    return path


def headers(folder: Path) -> None:
    database = folder / "bench.db"
    for what, make, count in (
        ("tokens", _tokens, 100_000),
        ("tensors", _tensors, 10_000),
        ("shards", _shards, 50),
    ):
        commands: dict[str, Command] = {
            f"{n:,}": [GGUFCHECK, make(folder / f"{what}{n}", n), "--db", database]
            for n in (count, 10 * count)
        }
        show(f"More {what}", in_turns(commands, 3, partial(database.unlink, missing_ok=True)))


def sweep(folder: Path, beside: str | None = None) -> None:
    """Time sweeps of two sizes. `beside` is another ggufcheck command to compare with."""
    names = [
        models.write(models.real(path), folder / f"{path.stem}.gguf").name for path in models.RECIPES[:2]
    ]
    small, large = folder / "small.toml", folder / "large.toml"
    for plan, contexts in ((small, 10), (large, 100)):
        plan.write_text(
            f"""models = {json.dumps(names)}
            runtimes = ["b6441", "b8606", "b9222", "b9894", "latest"]
            machine.vram = "4x24G"
            flags.parallel = [1, 2, 3, 4, 8]
            flags.cache-type-k = ["f16", "q8_0"]
            flags.n-gpu-layers = 99
            flags.ctx-size = {[*range(1024, 1024 * (contexts + 1), 1024)]}"""
        )
    ours = [GGUFCHECK, "sweep", "--json", "--db", folder / "bench.db"]
    commands: dict[str, Command] = {"1,000 cells": [*ours, small], "10,000 cells": [*ours, large]}
    once([*ours, small])
    if beside:
        other = [beside, "sweep", "--json", "--db", folder / "other.db"]
        once([*other, small])
        commands[_OTHER] = [*other, large]
    costs = in_turns(commands, 3)
    of_other = costs.pop(_OTHER, None)
    show("A sweep whose headers are known", costs)
    if of_other:
        compared = {_OTHER: of_other, "this one": costs["10,000 cells"]}
        show("10,000 cells, beside another ggufcheck", compared, targets={"this one": 1 / 3})
