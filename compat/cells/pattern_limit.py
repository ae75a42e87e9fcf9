"""Refuses a user's regular expression that would take minutes to match against a model's tensors.

Python's engine backtracks, as llama.cpp's does, and cannot be interrupted. So each pattern is first tried in
a child process.
"""

import json
import subprocess
import sys
import time

from ..errors import InputError
from ..header.facts import Facts
from ..launch.launch import Launch
from ..util.formatting import quote

SECONDS = 3.0
"""The time for all patterns of a command, apart from what each launch adds."""
_SECONDS_PER_LAUNCH = 0.25
_MATCH_ALL = """
import json, re, sys
patterns, names = json.load(sys.stdin)
for pattern in patterns:
    list(map(re.compile(pattern).search, names))
    print(flush=True)
"""


class PatternLimit:
    """Tries each pattern of --override-tensor once for each set of tensors."""

    def __init__(self) -> None:
        self._seconds_left = SECONDS
        self._is_quick: dict[tuple[str, int], bool] = {}

    def refuse_slow(self, facts: Facts, launch: Launch) -> None:
        """Raise InputError if the launch has a pattern that is too slow for this model."""
        # Flags such as --cpu-moe stand for patterns of our own.
        typed = [
            item.pattern for item in launch.placements if any(item.pattern in word for word in launch.flags)
        ]
        if not typed:
            return
        names = tuple(facts.tensors)
        model = hash(names)
        untried = [pattern for pattern in typed if (pattern, model) not in self._is_quick]
        if untried:
            finished = self._count_finished(untried, names)
            for place, pattern in enumerate(untried[: finished + 1]):
                self._is_quick[pattern, model] = place < finished
        for pattern in typed:
            if self._is_quick.get((pattern, model)) is False:
                message = f"The pattern {quote(pattern)} takes over the limit of {SECONDS:.0f} s to match."
                fix = "Write it without a repeat inside a repeat. The runtime would be as slow."
                raise InputError("invalid-flags", message, fix)

    def _count_finished(self, patterns: list[str], names: tuple[str, ...]) -> int:
        seconds = self._seconds_left + _SECONDS_PER_LAUNCH
        started = time.monotonic()
        try:
            lines = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _MATCH_ALL],
                input=json.dumps([patterns, names]).encode(),
                capture_output=True,
                timeout=seconds,
                check=False,
            ).stdout
        except subprocess.TimeoutExpired as expired:
            lines = expired.stdout or b""
        self._seconds_left = min(max(seconds - (time.monotonic() - started), 0), SECONDS)
        return lines.count(b"\n")
