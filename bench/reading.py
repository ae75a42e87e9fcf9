"""One large header, from disk beside the peers, and from a hub beside the limit of the wire."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from . import models
from .measure import GGUFCHECK, Command, Cost, in_turns, once, show

LATENCY_MS, MBIT, QUANTS = 50, 100, 12
_FLAGS = "-c 8192 -ngl 99 -fa on -ctk q8_0"
_IN_USE = "ggufcheck, first time, a database that exists"
_YARDSTICK = Path(__file__).with_name("yardstick.py")
_NODE = "require(process.argv[1]).gguf(process.argv[2], {allowLocalFile: true})"


def _peers(model: Path) -> dict[str, Command]:
    """Those that are to be had. They only read; llama-fit-params also judges, but only its own build."""
    peers: dict[str, Command] = {
        "gguf (PyPI)": [sys.executable, "-c", "import gguf, sys; gguf.GGUFReader(sys.argv[1])", model]
    }
    if shutil.which("npm"):
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", model.parent, "@huggingface/gguf"], check=True
        )
        peers["@huggingface/gguf (npm)"] = [
            "node",
            "-e",
            _NODE,
            model.parent / "node_modules/@huggingface/gguf",
            model,
        ]
    for program, flag in (("llama-fit-params", "-m"), ("gguf-parser", "--path")):
        if shutil.which(program):
            peers[program] = [program, flag, model]
        else:
            print(f"{program} is not on PATH, and is left out.")
    return peers


def local(folder: Path) -> None:
    model, database = models.write(models.largest(), folder / "model.gguf"), folder / "bench.db"
    check = [GGUFCHECK, model, "--runtime", "b9894", "--db", database]
    with_flags = [GGUFCHECK, model, "--runtime", "b9894", "--db", folder / "flags.db", "--", *_FLAGS.split()]
    in_use = models.database_in_use(folder)
    commands: dict[str, Command] = {
        "yardstick": [sys.executable, _YARDSTICK, model],
        _IN_USE: [GGUFCHECK, model, "--runtime", "b9894", "--db", folder / "used.db"],
        "ggufcheck, first time and a new database": check,
        "ggufcheck, the same file again": check,
        "ggufcheck, first time with flags": with_flags,
    }

    def forget() -> None:
        for path in folder.glob("*.db"):
            path.unlink()
        shutil.copy(in_use, folder / "used.db")

    show("A local file", in_turns(commands, 15, forget), targets={_IN_USE: 2.5})


def peers(folder: Path) -> None:
    model, database = models.write(models.largest(), folder / "model.gguf"), folder / "bench.db"
    check = [GGUFCHECK, model, "--runtime", "b9894", "--db", database]
    commands: dict[str, Command] = {
        "yardstick": [sys.executable, _YARDSTICK, model],
        "ggufcheck, first time and a new database": check,
        **_peers(model),
    }
    show("Beside other tools", in_turns(commands, 5, partial(database.unlink, missing_ok=True)))


def hub(folder: Path) -> None:
    pattern, database = models.Pattern(models.largest(), folder / "model.gguf"), folder / "bench.db"
    for number in range(QUANTS):
        pattern.copy(folder / f"hub/o/r/m{number}.gguf", number)
    limit = Cost(3 * LATENCY_MS / 1000 + pattern.header_bytes * 8 / MBIT / 1e6, 0)
    check = [GGUFCHECK, "--runtime", "b9894", "--db", database]
    one = [*check, "hf:o/r/m0.gguf"]
    with models.served(folder / "hub", LATENCY_MS, MBIT) as url:
        costs = in_turns(
            {"first time": one, "seen before": one}, 9, partial(database.unlink, missing_ok=True)
        )
        show(
            f"A hub at {LATENCY_MS} ms and {MBIT} Mbit/s",
            {"three round trips and the header": limit, **costs},
            targets={"first time": 1.3},
        )
        models.traffic(url)
        once(one)
        print(f"  Seen before, it makes {models.traffic(url)['cdn_requests']} requests for header bytes.")
        database.unlink()
        seconds = once([*check, "hf:o/r", "--no-exact"]).seconds
        share = models.traffic(url)["bytes"] / (QUANTS * pattern.header_bytes)
        print(f"  {QUANTS} quants with --no-exact: {seconds:.1f} s, and {share:.2f} of their headers' bytes.")
