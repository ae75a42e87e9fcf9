"""Tells when a model that was checked for no machine in particular is too large for this one."""

from collections.abc import Iterator, Sequence

from ..memory.machine import installed_ram
from ..results import Result
from ..util.formatting import format_list, format_size

_ON_A_MACHINE = ("out-of-memory", "memory-unknown")


def beyond_this_machine(results: Sequence[Result]) -> Iterator[str]:
    """Yield one line if any of the results needs more than this machine's RAM and GPUs have together."""
    ram = installed_ram()
    large = [result for result in results if _need(result) > ram and _assumes_no_machine(result)]
    if not large:
        return
    from ..probe.devices import is_apple_silicon, system_gpus

    gpus = None if is_apple_silicon() else system_gpus(ram)
    vram = sum(gpus.total) if gpus else 0
    large = [result for result in large if _need(result) > ram + vram]
    if not large:
        return
    names = dict.fromkeys(result.entry or result.model.files[0] for result in large)
    needs = sorted(map(_need, large))
    amount = " to ".join(dict.fromkeys(map(format_size, (needs[0], needs[-1]))))
    memory = "RAM and GPU memory" if vram else "RAM"
    yield (
        f"{format_list(names)} would need {amount}, and this machine has {format_size(ram + vram)} of "
        f"{memory}. To check for another machine, give --ram and --vram."
    )


def _need(result: Result) -> int:
    if result.memory:
        return result.memory.part("total")
    return result.model.size_bytes or 0


def _assumes_no_machine(result: Result) -> bool:
    if not result.loads or (result.memory and result.memory.fits) or "--rpc" in result.args:
        return False
    return all(finding.code not in _ON_A_MACHINE for finding in result.findings)
