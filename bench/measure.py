"""Runs commands in turns, and prints them beside each other."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

GGUFCHECK = Path(sys.executable).with_name("ggufcheck")
Command = Sequence[object]
_JUDGES = ("ggufcheck", "llama-fit-params")  # for which exit 1 is a verdict
_LONG_ENOUGH = 20  # seconds after which a command sits out the remaining rounds


class Cost(NamedTuple):
    """`peak` is that of the largest process, in MiB."""

    seconds: float
    peak: float


def once(command: Command) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    is_judge = Path(str(command[0])).name.startswith(_JUDGES)
    if process.returncode not in ((0, 1) if is_judge else (0,)):
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return Cost(seconds, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)))


def in_turns(
    commands: Mapping[str, Command], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[str, Cost]:
    """The least time and the highest peak of each. `before` starts every round."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        before()
        for name, command in commands.items():
            if sum(cost.seconds for cost in costs[name]) < _LONG_ENOUGH:
                costs[name].append(once(command))
    return {
        name: Cost(min(c.seconds for c in all_), max(c.peak for c in all_)) for name, all_ in costs.items()
    }


def answer(*args: object) -> Any:
    return json.loads(subprocess.run([GGUFCHECK, *map(str, args), "--json"], capture_output=True).stdout)


def show(title: str, costs: Mapping[str, Cost], targets: Mapping[str, float] | None = None) -> None:
    """Ratios are to the first row. `targets` are the highest ratios that some rows should have."""
    print(f"\n{title:<48}{'seconds':>9}{'ratio':>8}{'peak MiB':>10}{'  target' if targets else ''}")
    first = next(iter(costs.values()))
    for name, (seconds, peak) in costs.items():
        row = f"  {name:<46}{seconds:9.3f}{seconds / first.seconds:8.2f}{f'{peak:.0f}' if peak else '':>10}"
        print(f"{row}{targets[name]:8.2f}" if targets and name in targets else row)
    sys.stdout.flush()
