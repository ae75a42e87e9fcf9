"""How many of ggufcheck's own modules a command imports."""

import subprocess
import sys
from pathlib import Path

from . import models

_LIST_MODULES = (
    "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
    "from ggufcheck.commands import cli; cli()"
)


def _count(*args: str | Path) -> int:
    done = subprocess.run([sys.executable, "-c", _LIST_MODULES, *args], capture_output=True, check=True)
    return sum(name.startswith(b"ggufcheck") for name in done.stderr.split())


def modules(folder: Path) -> None:
    model = models.write(models.largest(), folder / "model.gguf")
    check = (model, "--runtime", "b9894", "--db", models.database_in_use(folder))
    print(f"\n{'Our own modules':<48}{'count':>9}{'target':>8}")
    for name, args, target in (
        ("--version", ("--version",), 25),
        ("--help", ("--help",), 25),
        ("a first check", check, 110),
    ):
        print(f"  {name:<46}{_count(*args):9}{target:8}", flush=True)
