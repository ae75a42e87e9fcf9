"""Time and peak memory of whole processes on a 9 MB header, in turns in one run. POSIX only."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
RECIPE = TESTS / "cases" / "headers" / "qwen36-40b-mtp.json"
ROUNDS = 3


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak MiB of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, database = f"{folder}/model.gguf", f"{folder}/bench.db"
        subprocess.run([sys.executable, TESTS / "support" / "recipe.py", RECIPE, model], check=True)
        check = [str(Path(sys.executable).with_name("ggufcheck")), model, "--runtime", "b9894", "--db"]
        reader = [sys.executable, "-c", "import gguf, sys; gguf.GGUFReader(sys.argv[1])", model]
        measure([*check, database])
        runs: dict[str, list[tuple[float, float]]] = {}
        for number in range(ROUNDS):
            for name, command in (
                ("gguf GGUFReader (reads only)", reader),
                ("ggufcheck", [*check, database]),
                ("ggufcheck, creating its database", [*check, f"{database}{number}"]),
            ):
                runs.setdefault(name, []).append(measure(command))
    best = {
        name: (min(seconds for seconds, _ in taken), max(peak for _, peak in taken))
        for name, taken in runs.items()
    }
    peer_seconds, peer_peak = next(iter(best.values()))
    print(f"{'':34}{'seconds':>8}{'ratio':>8}{'peak MiB':>10}{'ratio':>8}")
    for name, (seconds, peak) in best.items():
        print(f"{name:34}{seconds:8.2f}{seconds / peer_seconds:8.3f}{peak:10.0f}{peak / peer_peak:8.3f}")


if __name__ == "__main__":
    main()
