import json

import pytest

from ggufcheck.errors import InputError
from ggufcheck.runtimes.registry import registered
from ggufcheck.table.current import current_table
from ggufcheck.table.directory import read_entries
from ggufcheck.table.upstream import resolve
from ggufcheck.util import files as paths
from support.facts import TABLE


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("b9894", 9894),
        (" 9894\n", 9894),
        ("llama.cpp:B9894", 9894),
        ("a8cfdbb9e", 9894),
        ("b9894-a8cfdbb9e", 9894),
        ("version: 9894 (a8cfdbb9e)\nbuilt with GNU 13.3.0 for Linux x86_64", 9894),
        ("ggml_cuda_init: found 1 CUDA devices\nbuild: 9894 (a8cfdbb9e) with cc", 9894),
        ("main: build = 9894 (a8cfdbb)", 9894),
        ("build 50 (fc6545d)", 10325),
        ("v0.9.0", 12110),
        ("0.2.0", 10566),
        ("171527522", 12774),
        ("version: 0.5.0 (build 11146, commit 7fe450e19)", 11146),
        ("latest", TABLE.timeline.newest),
    ],
)
def test_names(text, build):
    assert resolve(text, TABLE).build == build


def test_a_wording_newer_than_its_commit_is_noted():
    runtime = resolve("version: 0.3.0-dev (build 50, commit fc6545d)", TABLE)
    assert runtime.build == 10325
    assert "may have been changed" in runtime.notes[-1]
    assert resolve("version: 0.2.0 (build 10566, commit bb4caa754)", TABLE).notes == ()


@pytest.mark.parametrize(
    "text", ["version: 9894 (0123456)", "0.3.0-dev (build 10621, commit baba5e061)", "version: 1 (0123456)"]
)
def test_a_commit_that_upstream_lacks_has_no_build(text, frozen_table):
    assert resolve(text, current_table()).build is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lastest", "mean latest"),
        ("n9894", "mean b9894"),
        ("v0.9.0x", "mean v0.9.0"),
        ("0123456", "not in upstream"),
        ("version: 0 (unknown)", "without its git"),
        ("0.3.0-dev", "many builds"),
    ],
)
def test_mistakes(text, said):
    with pytest.raises(InputError) as refusal:
        resolve(text, TABLE)
    assert said in f"{refusal.value.message} {refusal.value.fix}"


@pytest.mark.parametrize(
    ("kind", "name", "spans"),
    [
        ("architecture", "gpt-oss", [(6096, None)]),
        ("architecture", "t5encoder", [(3563, 4881), (4976, None)]),
        ("architecture", "persimmon", [(1340, 2952)]),
        ("architecture", "clip", []),
        ("tensor_type", "31", [(3365, 4282)]),
        ("end_of_generation", "</s>", [(8110, None)]),
        ("mtp_drafting", "qwen35", [(9180, None)]),
        ("projector", "gemma4uv", [(9493, None)]),
    ],
)
def test_the_shipped_table(kind, name, spans, frozen_table):
    assert current_table().timeline.spans(kind, name) == spans


def test_every_loadable_architecture_has_a_layout_on_all_its_builds():
    timeline = TABLE.timeline
    for name in timeline.history("architecture"):
        for first, without in timeline.spans("architecture", name):
            for build in (max(first, 1087), (without or timeline.newest + 1) - 1):
                assert any(
                    fact.startswith("tensor ") for fact in timeline.features_at(f"layout/{name}", build)[0]
                ), (name, build)


def test_overlapping_spans_are_refused():
    with pytest.raises(ValueError, match="overlap"):
        read_entries([{"name": "x", "spans": [[1, 5], [4, None]]}])


def test_supports(run, frozen_table):
    assert (
        "b12651 and later (not known for b12111 to b12650)" in run("runtimes", "supports", "xing4_0").stdout
    )
    assert json.loads(run("runtimes", "supports", "mxfp4", "--json").stdout)["supports"][0]["spans"] == [
        [6096, None]
    ]
    assert run("runtimes", "supports", "qwen33").exit_code == 2


def test_list_show_and_diff(run, frozen_table):
    assert "v0.9.0" in run("runtimes", "list", "llama.cpp").stdout
    assert "gpt-oss" in run("runtimes", "show", "b6096").stdout
    assert (
        "xing4_0"
        in json.loads(run("runtimes", "show", "b12150", "--json").stdout)["unsettled"]["architecture"]
    )
    changes = json.loads(run("runtimes", "diff", "b6095", "b6096", "--json").stdout)
    assert (changes["added"]["architecture"], changes["added"]["tensor_type"]) == (["gpt-oss"], ["MXFP4"])
    assert "removed architecture (1): gpt-oss" in run("runtimes", "diff", "b6096", "b6095").stdout


def save_registry(content):
    paths.registry_file().parent.mkdir(parents=True)
    paths.registry_file().write_bytes(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("entry", ['{"path": "/opt/é"}', '"/opt/é"', '{"path": "/opt/é", "url": null}'])
def test_a_registry_as_an_editor_saves_it(encoding, entry):
    save_registry(f'{{\r\n"mine": {entry}\r\n}}'.encode(encoding))
    assert registered() == {"mine": {"path": "/opt/é"}}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"mine": {"path": "x"},}', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('["ab"]', "not a JSON object"),
        ("null", "not a JSON object"),
        ('{"mine": 1}', 'needs a "path"'),
        ('{"mine": {}}', 'needs a "path"'),
        ('{"mine": {"path": ["x"]}}', 'needs a "path"'),
        ('{"mine": {"path": ""}}', 'needs a "path"'),
        ('{"mine": {"path": "x", "url": 1}}', "not an address"),
    ],
    ids=range(9),
)
def test_a_registry_of_the_wrong_shape_is_named_and_kept(run, content, said):
    save_registry(content.encode())
    for command in (["list"], ["show", "mine"], ["remove", "mine"], ["add", "other", "."]):
        done = run("runtimes", *command)
        message = " ".join(done.stderr.split())
        assert (done.exit_code, said in message, "runtimes.json" in message) == (2, True, True)
    assert paths.registry_file().read_text() == content


@pytest.mark.parametrize(
    "command",
    [["add", "x", ""], ["add", "", "."], ["update", ""], ["list", ""], ["show", " "], ["remove", ""]],
)
def test_an_empty_argument_is_refused(run, command):
    done = run("runtimes", *command)
    assert (done.exit_code, "empty" in done.stderr) == (2, True)


def test_an_empty_runtime_is_refused(run, write):
    done = run(write(), "-r", "")
    assert (done.exit_code, "empty" in done.stderr) == (2, True)
