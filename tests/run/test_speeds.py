"""Reading the speeds that programs print. The lines have the form of b9222's, with fewer columns."""

import json

import pytest

from ggufcheck.run import speeds
from ggufcheck.run.bench_command import JoinedOutput, cells_of
from ggufcheck.run.check import read_command

HEADING = "| model | size | backend | fa | test | t/s |\n| --- | ---: | --- | -: | ---: | ---: |\n"
CSV = 'build_commit,n_prompt,n_gen,avg_ts,stddev_ts\n"3c585b3","4","2","20.50","1.25"\n'


def table(*flash_attention):
    lines = (
        f"| llama | 5 MiB | CPU | {on} | pp16 @ d8 | {index}.00 ± 0.50 |\n"
        for index, on in enumerate(flash_attention)
    )
    return HEADING + "".join(lines)


def shared_out(output, words, is_whole=True):
    cells = cells_of(read_command(["llama-bench", *words.split()]))
    found = speeds.of_bench_cells(output, cells, is_whole=is_whole)
    return {
        " ".join(cell.words): [speed.tokens_per_second for speed in own]
        for cell, own in zip(cells, found, strict=True)
    }


@pytest.mark.parametrize(
    "output",
    [
        '[\n {\n "n_prompt": 4,\n "n_gen": 2, "avg_ts": 20.5, "stddev_ts": 1.25\n  }a log\n,\n  {\n "n_',
        '{"n_prompt": 4, "n_gen": 2, "avg_ts": 20.5, "stddev_ts": 1.25}\n{"n_prompt": 1, "avg_ts": nan}',
        f"{HEADING}a line of the log\n| llama | 5 MiB | CPU | 1 | pp4+tg2 | 20.50 ± 1.25 |\r\n",
        CSV,
        "INSERT INTO llama_bench (n_prompt, n_gen, avg_ts, stddev_ts) VALUES ('4', '2', '20.5', '1.25');\n",
    ],
)
def test_each_format_of_llama_bench(output):
    assert speeds.of_bench(output) == [("pp+tg", 4, 2, 20.5, 1.25)]


def test_a_row_goes_to_its_cell_even_if_the_table_hides_the_model_and_the_layers():
    found = shared_out(table(*[1, 0] * 4), "-fa 1,0 -ngl 0-1 -m a,b")
    assert (found["-m a -fa 0 -ngl 0"], found["-m a -fa 1 -ngl 1"], found["-m b -fa 0 -ngl 1"]) == (
        [1],
        [2],
        [7],
    )


def test_a_table_that_breaks_off_keeps_its_rows():
    assert list(shared_out(table(0, 1, 0), "-m a,b -fa 0,1", is_whole=False).values()) == [[0], [1], [2], []]


def test_values_that_the_build_reads_alike_get_no_speeds():
    assert not any(shared_out(table(0, 0, 1), "-m a -fa 0,on,1").values())


def test_the_timings_of_a_server():
    log = """prompt eval time = 12.50 ms /    25 tokens (    0.50 ms per token,  2000.00 tokens per second)
       eval time =      40.00 ms /     8 tokens (    5.00 ms per token,   200.00 tokens per second)
       eval time =  0.00 ms /     1 tokens (    0.00 ms per token, 1000000.00 tokens per second)"""
    assert speeds.of_log(log) == [("pp", 25, 0, 2000, None), ("tg", 0, 8, 200, None)]


def joined(*outputs):
    output = JoinedOutput()
    return "".join(map(output.add, outputs)) + output.end()


def test_outputs_are_joined():
    assert json.loads(joined("[\n", '[\n  {"a": 1}\n]\n', "", '[\n  {"a": 2}')) == [{"a": 1}, {"a": 2}]
    assert json.loads(joined("[\n")) == []
    assert joined("", CSV, CSV).splitlines() == [*CSV.splitlines(), CSV.splitlines()[1]]
