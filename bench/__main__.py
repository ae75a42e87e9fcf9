"""Usage: python -m bench [PART...], in an environment where ggufcheck is installed from a wheel."""

import sys
import tempfile
from pathlib import Path

from . import database, reading, scaling

PARTS = {
    "local": reading.local,
    "hub": reading.hub,
    "scaling": scaling.headers,
    "sweep": scaling.sweep,
    "scan": database.scan,
    "database": database.growth,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"There is no part {unknown.pop()}; there are {', '.join(PARTS)}.")
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](Path(folder))
