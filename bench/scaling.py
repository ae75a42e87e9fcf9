"""Ten times the tokens, tensors, shards or cells."""

import json
from functools import partial
from pathlib import Path

from . import models
from .measure import GGUFCHECK, Command, in_turns, once, show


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


def sweep(folder: Path) -> None:
    names = [
        models.write(models.real(path), folder / f"{path.stem}.gguf").name for path in models.RECIPES[:2]
    ]
    commands: dict[str, Command] = {}
    for contexts in (10, 100):
        (plan := folder / f"{contexts}.toml").write_text(
            f"""models = {json.dumps(names)}
            runtimes = ["b6441", "b8606", "b9222", "b9894", "latest"]
            machine.vram = "4x24G"
            flags.parallel = [1, 2, 3, 4, 8]
            flags.cache-type-k = ["f16", "q8_0"]
            flags.n-gpu-layers = 99
            flags.ctx-size = {[*range(1024, 1024 * (contexts + 1), 1024)]}"""
        )
        commands[f"{100 * contexts:,} cells"] = [
            GGUFCHECK,
            "sweep",
            plan,
            "--json",
            "--db",
            folder / "bench.db",
        ]
    once(commands["1,000 cells"])
    show("A sweep whose headers are known", in_turns(commands, 3))
