"""Mines real llama.cpp trees again: python -m conformance.trees FOLDER..., each named like b12651.

Each must give the facts that data/ has for its build. Each is also mined as if only the trees before it had
been reviewed, which shows how often an ordinary model would be doubted after an update.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ggufcheck.mining.extractors.layouts import Layouts
from ggufcheck.mining.miner import Miner, recorded_features
from ggufcheck.mining.review.loading_path import fingerprints, suspects
from ggufcheck.mining.review.reviewer import with_lost_facts
from ggufcheck.mining.tree import Features, Tree
from support.facts import TABLE, facts_of

from .mutations import HEALTHY, verdicts_with


def differences(mined: Features, build: int) -> Iterator[str]:
    """Yield the kind and name of each fact in which the table differs from what was mined."""
    recorded = recorded_features(TABLE.timeline, sorted({*TABLE.folder.kinds(), *mined}), build)
    for kind, values in recorded.items():
        mined_values = json.loads(json.dumps(mined.get(kind, {})))
        for name in values | mined_values:
            if values.get(name) != mined_values.get(name):
                yield f"{kind} {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    folders = {}
    for folder in parser.parse_args().folders:
        if not re.fullmatch(r"b\d+", folder.name):
            parser.error(f"{folder} is not named after its build, like b12651")
        folders[int(folder.name.removeprefix("b"))] = folder
    with tempfile.TemporaryDirectory() as work:
        models = {name: facts_of(recipe, Path(work, name)) for name, recipe in HEALTHY.items()}

    reviewed: set[str] = set()
    previous: Features = {}
    trusting = Miner()
    doubting = Miner(Layouts(partial(suspects, reviewed=reviewed)))
    differing = passed = 0
    for build, folder in sorted(folders.items()):
        tree = Tree.on_disk(folder)
        mined = trusting.examine(tree)
        different = list(differences(mined, build))
        differing += bool(different)
        print(f"b{build}: {len(different)} facts differ from the table", *different[:5], sep="\n  ")
        if previous:
            verdicts = verdicts_with(with_lost_facts(doubting.examine(tree), previous, tree), models)
            passed += set(verdicts.values()) == {"ok"}
            print(f"  before its review: {verdicts}", flush=True)
        reviewed |= fingerprints(tree)
        previous = mined
    print(f"{differing} of {len(folders)} trees differ from the table.")
    print(f"{passed} of {len(folders) - 1} leave all ordinary models ok before their review.")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
