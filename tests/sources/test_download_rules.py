"""Which file of a repo each build's -hf picks. The expected files follow from its `find_best_model`."""

import pytest

from ggufcheck.sources import choose
from ggufcheck.sources.references import DownloadRules
from ggufcheck.table.capabilities import Capabilities
from support.facts import TABLE

FILES = ["a-mtp-Q8_0.gguf", "m-BF16.gguf", "m-F16.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("build", "tag", "file"),
    [
        (8606, None, "m-Q4_0.gguf"),
        (8946, None, "m-Q4_0.gguf"),
        (8947, None, "a-mtp-Q8_0.gguf"),
        (9222, None, "m-Q8_0.gguf"),
        (9222, "f16", "m-BF16.gguf"),
        (12651, "f16", "m-F16.gguf"),
        (12651, None, "m-Q8_0.gguf"),
        (8646, "Q2_K", "a-mtp-Q8_0.gguf"),
        (9222, "Q2_K", None),
        (7880, "F16", "m-F16.gguf"),  # The hub picks.
    ],
)
def test_each_build_picks_in_its_own_way(build, tag, file):
    rules = DownloadRules.of(Capabilities(TABLE.timeline, build))
    assert choose.as_llama_cpp(FILES, tag, rules) == file
