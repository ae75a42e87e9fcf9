"""Reads the speeds that a program has printed: llama-bench's results, and the timings of the others."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

from ..store.runs import Measurement
from .bench_command import BenchCell

Row = Mapping[str, str]
"""One test of llama-bench, by the names of its columns."""

# The column in which llama-bench prints a flag's value: in JSON, CSV and SQL, and then in Markdown.
_COLUMNS = {
    "-m": ("model_filename",),
    "-fitt": ("fit_target", "fitt"),
    "-ngl": ("n_gpu_layers", "ngl"),
    "-ncmoe": ("n_cpu_moe",),
    "-sm": ("split_mode", "sm"),
    "-lm": ("load_mode", "lm"),
    "-mg": ("main_gpu",),
    "-dev": ("devices", "dev"),
    "-ts": ("tensor_split", "ts"),
    "-ot": ("tensor_buft_overrides", "ot"),
    "-mmp": ("use_mmap", "mmap"),
    "-b": ("n_batch",),
    "-ub": ("n_ubatch",),
    "-ctk": ("type_k",),
    "-ctv": ("type_v",),
    "-nkvo": ("no_kv_offload", "nkvo"),
    "-fa": ("flash_attn", "fa"),
}
_NOT_IN_MARKDOWN = ("-m", "-ngl")
"""Flags without a column in Markdown, in the order of llama-bench's loops. -ngl lacks one only on a CPU."""
_NOT_SETTINGS = ("model", "size", "params", "t/s")
_MARKDOWN_TEST = re.compile(r"(?:pp ?(?P<prompt>\d+))?\+?(?:tg ?(?P<generated>\d+))?")
_TIMING = re.compile(
    r"(?P<prompt>prompt )?eval time = +[\d.]+ ms / +(?P<count>\d{1,9}) (?:tokens|runs) +"
    r"\( *[\d.]+ ms per token, +(?P<speed>\d{1,15}\.\d+) tokens per second"
)


def measurement(prompt_tokens: int, generated_tokens: int, speed: float, stddev: float | None) -> Measurement:
    """Make a measurement, and name its test. Raises ValueError if the figures cannot be a test's."""
    counts = (prompt_tokens, generated_tokens)
    if not any(counts) or not all(0 <= figure < 1e15 for figure in (*counts, speed, stddev or 0)):
        raise ValueError
    return Measurement(
        test=("pp+tg" if generated_tokens else "pp") if prompt_tokens else "tg",
        prompt_tokens=prompt_tokens,
        generated_tokens=generated_tokens,
        tokens_per_second=speed,
        stddev=stddev,
    )


def of_log(log: str) -> list[Measurement]:
    """Read the timings that llama-server prints for each request, and its siblings when they end."""
    found = []
    for match in _TIMING.finditer(log):
        count = int(match["count"])
        if count > 1:  # the speed of a single token is that of the clock
            counts = (count, 0) if match["prompt"] else (0, count)
            found.append(measurement(*counts, speed=float(match["speed"]), stddev=None))
    return found


def of_bench(output: str) -> list[Measurement]:
    """Read llama-bench's results in any of its formats, even if they break off or lie among its log."""
    return [speed for _, speed in _tests(output)]


def of_bench_cells(output: str, cells: Sequence[BenchCell], *, is_whole: bool) -> list[list[Measurement]]:
    """Share out llama-bench's results among the cells of its command. None gets any if that is in doubt.

    Builds spell a value in different ways, but all go through each list in its order. So the third value to
    appear in a column is the third of the list.
    """
    tests = _tests(output)
    found: list[list[Measurement]] = [[] for _ in cells]
    if not tests:
        return found
    rows = [row for row, _ in tests]
    lists = {flag: list(dict.fromkeys(cell.values[flag] for cell in cells)) for flag in cells[0].values}
    columns = {flag: next(filter(rows[0].__contains__, _COLUMNS.get(flag, ())), "") for flag in lists}
    shown = {flag: column for flag, column in columns.items() if column and len(lists[flag]) > 1}
    hidden = [flag for flag in _NOT_IN_MARKDOWN if flag in lists and not columns[flag]]
    appearing = {flag: list(dict.fromkeys(row.get(column) for row in rows)) for flag, column in shown.items()}
    hidden_values = list(product(*(lists[flag] for flag in hidden)))
    places = {frozenset(cell.values.items()): place for place, cell in enumerate(cells)}
    repeats = Counter[object]()
    for row, speed in tests:
        # Where a flag has no column, the same row comes once for each of its values.
        settings = tuple(value for column, value in row.items() if column not in _NOT_SETTINGS)
        turn = repeats[settings] if len(hidden_values) > 1 else 0
        repeats[settings] += 1
        values = {flag: listed[0] for flag, listed in lists.items() if len(listed) == 1}
        try:
            values |= dict(zip(hidden, hidden_values[turn], strict=True))
            values |= {flag: lists[flag][appearing[flag].index(row[shown[flag]])] for flag in shown}
            found[places[frozenset(values.items())]].append(speed)
        except LookupError:
            return [[] for _ in cells]
    if is_whole and len(set(map(len, found))) > 1:  # the build has read two values of a list as one
        return [[] for _ in cells]
    return found


def _tests(output: str) -> list[tuple[Row, Measurement]]:
    tests = []
    for read in (_json_rows, _markdown_rows, _csv_rows, _sql_rows):
        with suppress(csv.Error):
            for row in read(output):
                with suppress(KeyError, ValueError):
                    tests.append((row, _measured(row)))
        if tests:
            break
    return tests


def _measured(row: Row) -> Measurement:
    if "t/s" not in row:
        speeds = float(row["avg_ts"]), float(row["stddev_ts"])
        return measurement(int(row["n_prompt"]), int(row["n_gen"]), *speeds)
    test = _MARKDOWN_TEST.match(row["test"])
    assert test
    speed, _, stddev = row["t/s"].split()
    return measurement(int(test["prompt"] or 0), int(test["generated"] or 0), float(speed), float(stddev))


def _json_rows(output: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(strict=False)
    for opening in re.finditer(r'\{\s*"', output):
        with suppress(ValueError, RecursionError):
            fields, _ = decoder.raw_decode(output, opening.start())
            yield {name: str(value) for name, value in fields.items()}


def _markdown_rows(output: str) -> Iterator[Row]:
    lines = [[cell.strip() for cell in line.split("|")] for line in re.findall(r"(?m)^\| (.*) \|", output)]
    heading = next((line for line in lines if "t/s" in line), [])
    return (dict(zip(heading, line, strict=True)) for line in lines if len(line) == len(heading))


def _csv_rows(output: str) -> Iterator[Row]:
    return csv.DictReader(re.findall(r'(?m)^(?:build_commit,|").*', output), restval="")


def _sql_rows(output: str) -> Iterator[Row]:
    for names, values in re.findall(r"(?m)^INSERT INTO \w+ \(([\w, ]+)\) VALUES \('(.*)'\);", output):
        yield dict(zip(names.split(", "), values.split("', '"), strict=False))
