"""Findings and memory estimates as text. What several files or runtimes have in common is said once."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from operator import attrgetter
from typing import NamedTuple

from ..memory.amounts import PARTS, Device, Memory
from ..results import Finding, Result
from ..util.formatting import format_list, format_size, plural, shown_path
from .terminal import COLOURS, Page

_AFFECTS = "    affects:    "
_AT = "    at:         "
_PRINTS = "    it prints:  "
_FIX = "    fix:        "
_REPAIR = "    repair:     "
_SENTENCE_END = r"(?<=[a-z0-9`)]\.) (?=[A-Z])"

FITS_WORDS = {"gpu": "all on GPU", "partly": "partly", "cpu": "in RAM", "no": "no"}
_BAR_WIDTH = 24
_LETTERS = {"weights": "W", "kv": "K", "recurrent": "R", "draft_kv": "D", "compute": "c"}


class Occurrence(NamedTuple):
    """A finding for one file on one runtime, which are given by their displayed names."""

    finding: Finding
    file: str
    runtime: str


class _Variant(NamedTuple):
    """One wording of a finding, and where it occurs."""

    finding: Finding
    files_by_runtime: dict[str, list[str]]
    lines: list[str]


def shown(page: Page, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings to write out, the worst first. `write_minor` counts the others."""
    kept = (item for item in findings if page.verbose or not (item.is_harmless_line or item.is_minor_bug))
    return sorted(kept, key=attrgetter("rank"))


def with_each_fix_once(findings: Sequence[Finding]) -> list[Finding]:
    """Leave a fix that consecutive findings share to the last of them."""
    return [
        finding._replace(fix=None) if following and following.fix == finding.fix else finding
        for finding, following in zip_longest(findings, findings[1:])
    ]


def write_minor(page: Page, results: Iterable[Result]) -> None:
    """Count in one line what `shown` leaves out. Beside a failure it is of no interest."""
    found = [item for result in results if result.starts for item in result.findings]
    counts = {
        "harmless log line": len({item.prints for item in found if item.is_harmless_line}),
        "minor known bug": len({item.subjects for item in found if item.is_minor_bug}),
    }
    parts = [plural(count, noun) for noun, count in counts.items() if count]
    if parts and not page.verbose:
        page.line(f"{format_list(parts)}; add --verbose.", "Not shown: ", dim=True)


def write_finding(
    page: Page, finding: Finding, affects: str = "", names: Iterable[str] = (), lines: Sequence[str] = ()
) -> None:
    """Write one finding in full. `names` are those of the files in `affects`."""
    page.line(_message(finding), f"  {finding.code}  ", COLOURS[finding.effect])
    if affects:
        page.line(affects, _AFFECTS, keep_whole=names)
    _write_lines(page, lines or _lines(finding))
    if finding.prints:
        page.line(finding.prints, _PRINTS, wrap=False)
    if finding.fix:
        page.line(finding.fix, _FIX)
    for command in finding.repairs:
        page.line(command, _REPAIR, wrap=False)


def write_grouped(
    page: Page,
    occurrences: Iterable[Occurrence],
    files: Sequence[str],
    runtimes: Sequence[str],
    noun: str = "files",
) -> None:
    """Write one block for each code, the worst first.

    `files`, called `noun`, and `runtimes` are all that were checked.
    """
    groups = _group_by_code(sorted(occurrences, key=attrgetter("finding.rank")))
    for variants, following in zip_longest(groups, groups[1:], fillvalue=list[_Variant]()):
        scopes = [_scope(variant, files, runtimes, noun) for variant in variants]
        findings = [variant.finding for variant in variants]
        if len(variants) == 1:
            if [other.files_by_runtime for other in following] == [variants[0].files_by_runtime]:
                findings = with_each_fix_once([*findings, following[0].finding])
            write_finding(page, findings[0], scopes[0], files, variants[0].lines)
        else:
            _write_variants(page, findings, scopes, files)
            _write_lines(page, [line for variant in variants for line in variant.lines])


def _lines(finding: Finding) -> list[str]:
    source = finding.source
    return [f"{shown_path(source.file)}:{source.line}"] if source and finding.effect != "note" else []


def _write_lines(page: Page, lines: Sequence[str]) -> None:
    if lines:
        page.line(format_list(dict.fromkeys(lines), shown=8), _AT, keep_whole=lines)


def _message(finding: Finding) -> str:
    if finding.is_harmless_line:
        return f"{finding.message} (harmless)"
    return finding.message


def _group_by_code(occurrences: Iterable[Occurrence]) -> list[list[_Variant]]:
    groups: dict[tuple[str, str], dict[tuple[str | None, ...], _Variant]] = {}
    for finding, file, runtime in occurrences:
        variants = groups.setdefault((finding.code, finding.effect), {})
        variant = variants.setdefault(
            (finding.message, finding.prints, finding.fix), _Variant(finding, {}, [])
        )
        variant.lines.extend(_lines(finding))
        affected = variant.files_by_runtime.setdefault(runtime, [])
        if file not in affected:
            affected.append(file)
    return [list(variants.values()) for variants in groups.values()]


def _scope(variant: _Variant, files: Sequence[str], runtimes: Sequence[str], noun: str) -> str:
    """Say where a variant occurs: "all 3 files on b5649; a.gguf on b9222"."""
    if len(files) == 1:
        return format_list(variant.files_by_runtime, shown=len(runtimes))
    runtimes_by_files: dict[tuple[str, ...], list[str]] = {}
    for runtime, affected_files in variant.files_by_runtime.items():
        runtimes_by_files.setdefault(tuple(affected_files), []).append(runtime)
    parts = []
    for affected, affected_runtimes in runtimes_by_files.items():
        part = format_list(affected)
        if len(affected) == len(files):
            part = f"all {len(files)} {noun}"
        if len(runtimes) > 1:
            part += f" on {format_list(affected_runtimes, shown=len(runtimes))}"
        parts.append(part)
    return "; ".join(parts)


def _write_variants(
    page: Page, findings: Sequence[Finding], scopes: Sequence[str], files: Sequence[str]
) -> None:
    """Write findings of one code: an entry for what is particular to each, and the rest once."""
    first = findings[0]
    same_message = len({finding.message for finding in findings}) == 1
    fixes = [re.split(_SENTENCE_END, finding.fix or "") for finding in findings]
    shared_fix = _common_ending(fixes)

    if same_message:
        page.line(_message(first), f"  {first.code}  ", COLOURS[first.effect])
    else:
        page.line(label=f"  {first.code}", colour=COLOURS[first.effect])
    counts = Counter(scopes)
    written = set()
    for finding, scope, fix in zip(findings, scopes, fixes, strict=True):
        # A file that lacks ten keys needs one entry in an overview, not ten. A lone launch has no scope.
        if scope and scope in written:
            continue
        written.add(scope)
        sentences = fix[: len(fix) - len(shared_fix)]
        if not same_message:
            sentences.insert(0, _message(finding))
        if scope and counts[scope] > 1:
            sentences.append(f"({counts[scope] - 1} more like this; --json has them all.)")
        entry = f"{scope}: {' '.join(sentences)}".strip(": ")
        page.line(entry, "    - ", keep_whole=files)

    printed = list(dict.fromkeys(finding.prints for finding in findings if finding.prints))
    if len(printed) == 1:
        page.line(printed[0], _PRINTS, wrap=False)
    elif printed:
        page.line(f"{printed[0]} (for example)", _PRINTS, wrap=False)
    if any(shared_fix):
        label = _FIX
        if any(fix != shared_fix for fix in fixes):
            label = "    for each:   "
        page.line(" ".join(shared_fix), label)


def _common_ending(texts: Sequence[Sequence[str]]) -> list[str]:
    """Return the sentences with which all of `texts` end."""
    ending: list[str] = []
    for sentence, *others in zip(*map(reversed, texts), strict=False):
        if any(other != sentence for other in others):
            break
        ending.insert(0, sentence)
    return ending


def write_unchecked(page: Page, reasons: Iterable[str]) -> None:
    """Write what the verdicts do not cover, under one label."""
    label = "Not checked: "
    for reason in reasons:
        page.line(reason, label, dim=True)
        label = " " * len(label)


def write_memory(page: Page, memory: Memory, notes: Sequence[str] = ()) -> None:
    """Write the total and its parts, a bar for each memory whose size is known, and how it fits."""
    has_bars = any(device.capacity for device in memory.devices)
    parts = []
    for part, name in PARTS.items():
        if not memory.part(part):
            continue
        text = f"{format_size(memory.part(part))} {name}"
        if has_bars:
            text += f" [{_LETTERS[part]}]"
        parts.append(text)
    total = format_size(memory.part("total"))
    setting = f"{memory.context:,} tokens in {plural(memory.slots, 'slot')}"
    page.line(f"{total} for {setting}: {', '.join(parts)}", "  memory:   ", keep_whole=parts)
    for device in memory.pools:
        if device.capacity:
            page.line(_bar(device, device.capacity), f"    {device.name:<7} ", wrap=False)
    if memory.fits:
        page.line(describe_fit(memory, notes), "  fits:     ")


def is_about_fit(results: Sequence[Result]) -> bool:
    """Tell whether the user gave a machine, and any result says something about it."""
    if any(result.memory and result.memory.fits for result in results):
        return True
    return any(finding.code == "memory-unknown" for result in results for finding in result.findings)


def tone(result: Result) -> str:
    """Return the verdict whose mark a result gets: a model that is only partly on the GPU gets no tick."""
    if result.verdict == "ok" and result.memory and result.memory.fits == "partly":
        return "warns"
    return result.verdict


def describe_fit(memory: Memory, notes: Sequence[str] = ()) -> str:
    """Say how a launch fits its machine. `notes` tell what the runtime changes for that."""
    sentences = {
        "gpu": "All on the GPU.",
        "partly": f"Partly; layers on the GPU: {describe_gpu_layers(memory)}.",
        "cpu": "In RAM.",
        "no": "No.",
    }
    text = " ".join([sentences.get(memory.fits or "", ""), *notes])
    if not memory.max_context:
        return text
    if memory.fits in ("gpu", "cpu") or len(memory.devices) == 1:
        return f"{text} The longest context that fits is {memory.max_context:,}."
    return f"{text} With all layers on the GPU, the longest context that fits is {memory.max_context:,}."


def describe_gpu_layers(memory: Memory) -> str:
    """Count the layers on GPUs: "20/41", or "49/49, 12 with experts in RAM"."""
    count = f"{memory.gpu_layers}/{memory.layers}"
    if memory.cpu_expert_layers:
        return f"{count}, {memory.cpu_expert_layers} with experts in RAM"
    return count


def _bar(device: Device, capacity: int) -> str:
    scale = _BAR_WIDTH / max(capacity, device.total)
    bar = ""
    used = 0
    for part in PARTS:
        used += getattr(device, part)
        bar = bar.ljust(round(used * scale), _LETTERS[part])
    share = f"{format_size(device.total)} of {format_size(capacity)} ({device.total / capacity:.0%})"
    return f"[{bar.ljust(_BAR_WIDTH, '.')}] {share}"
