"""Which stored models an update of the support table has changed."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class ModelChanges(NamedTuple):
    """The refs of the stored models whose outcome on the newest analysed build has changed."""

    now_load: list[str]
    no_longer_load: list[str]


class ModelWatch:
    """Notes which stored models load, to compare after an update. No model is read again."""

    def __init__(self, database: Path | None) -> None:
        self._database = database
        self._before = self._loading()

    def changes(self) -> ModelChanges | None:
        """What has changed since. None if the database cannot be read."""
        after = self._loading()
        if self._before is None or after is None:
            return None
        return ModelChanges(
            now_load=sorted(after - self._before), no_longer_load=sorted(self._before - after)
        )

    def _loading(self) -> set[str] | None:
        """Ask a new process, since this one keeps the knowledge that it has read."""
        if not self._database or not self._database.exists():
            return set()
        command = [sys.executable, "-P", "-m", __name__, str(self._database)]
        search = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if search.returncode:
            return None
        return set(json.loads(search.stdout))


if __name__ == "__main__":
    from .search import Filters, find_models

    found = find_models(Path(sys.argv[1]), Filters(), loads_on=["latest"])
    print(json.dumps([row["ref"] for row in found.rows]))
