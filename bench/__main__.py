"""Measures ggufcheck, in an environment where it is installed from a wheel."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import database, logs, reading, scaling, start

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("parts", metavar="PART", nargs="*", help="`all`, or by default all but the slow ones")
parser.add_argument("--beside", metavar="COMMAND", help="another ggufcheck, which runs the sweep too")
arguments = parser.parse_args()
if arguments.beside and not shutil.which(arguments.beside):
    parser.error(f"there is no command {arguments.beside}")

USUAL_PARTS: dict[str, Callable[[Path], None]] = {
    "modules": start.modules,
    "local": reading.local,
    "hub": reading.hub,
    "scaling": scaling.headers,
    "sweep": partial(scaling.sweep, beside=arguments.beside),
    "diagnose": logs.diagnose,
    "scan": database.scan,
    "database": database.growth,
}
PARTS = USUAL_PARTS | {"peers": reading.peers, "long-scan": database.long_scan}

names = arguments.parts or list(USUAL_PARTS)
if names == ["all"]:
    names = list(PARTS)
if unknown := set(names) - PARTS.keys():
    parser.error(f"there is no part {unknown.pop()}; there are {', '.join(PARTS)}")
for name in names:
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](Path(folder))
