import json
import shutil
from pathlib import Path

import pytest
import requests

import ggufcheck
from ggufcheck.sources import choose
from ggufcheck.sources.references import HubRef, OllamaRef, UrlRef, parse
from support import make_inputs
from support.outside import stats

FILE = HubRef("o/r", path="q/x y.gguf")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("o/r", HubRef("o/r")),
        ("o/r:Q4_K_M", HubRef("o/r", tag="Q4_K_M")),
        ("hf:o/r.v1-GGUF", HubRef("o/r.v1-GGUF")),
        ("hf:o/r@dev:q8_0", HubRef("o/r", "dev", tag="q8_0")),
        ("hf:o/r/q/x y.gguf", FILE),
        ("hf:o/r/x.gguf#dev", HubRef("o/r", "dev", "x.gguf")),
        ("hf://models/o/r@refs/pr/3/x.gguf", HubRef("o/r", "refs/pr/3", "x.gguf")),
        ("hf://o/r@feature%2Fa", HubRef("o/r", "feature/a")),
        ("hf.co/o/r:x.gguf", HubRef("o/r", tag="x.gguf")),
        ("huggingface.co/o/r", HubRef("o/r")),
        ("https://huggingface.co/o/r/", HubRef("o/r")),
        ("https://huggingface.co/o/r/blob/main/q/x%20y.gguf", FILE),
        ("https://hf.co/o/r/resolve/main/q/x%20y.gguf?download=true", FILE),
        ("https://huggingface.co/o/r/tree/dev/q", HubRef("o/r", "dev", "q")),
        ("https://mirror.test/o/r/blob/main/q/x%20y.gguf", FILE),
        ("huggingface://o/r/q/x y.gguf", FILE),
        ("lmstudio://open_from_hf?model=o/r&file=q/x%20y.gguf", FILE),
        ("ollama://name", OllamaRef(None, "library/name", "latest")),
        ("ollama:host.test:5000/who/name:7b", OllamaRef("host.test:5000", "who/name", "7b")),
        ("ollama:hf.co/o/r:Q8_0", HubRef("o/r", tag="Q8_0", via_ollama=True)),
        (" hf:o/r\r\n", HubRef("o/r")),
        ("https://files.test/a/b.gguf?x=1", UrlRef("https://files.test/a/b.gguf?x=1")),
        ("models/absent.gguf", Path("models/absent.gguf")),
        ("./a/b", Path("a/b")),
    ],
)
def test_spellings(text, expected):
    assert parse(text, "https://mirror.test") == expected


def test_a_tag_means_the_exact_quant_before_what_llama_cpp_would_match():
    paths = [
        "m-BF16.gguf",
        "m-F16.gguf",
        "m-UD-Q4_K_M.gguf",
        "mmproj-F32.gguf",
        "Q8/m-Q8_0-00002-of-00002.gguf",
        "Q8/m-Q8_0-00001-of-00002.gguf",
    ]
    assert choose.by_tag(paths, "f16") == ("m-F16.gguf", "m-BF16.gguf")
    assert choose.by_tag(paths, "Q4_K_M")[0] == "m-UD-Q4_K_M.gguf"
    assert choose.by_tag(paths, "Q8_0")[0] == "Q8/m-Q8_0-00001-of-00002.gguf"
    assert choose.by_tag(paths, "Q4_K")[0] is None
    assert choose.by_tag(paths, "F32")[0] is None


def test_the_projector_that_llama_cpp_would_pick():
    paths = ["mmproj-F32.gguf", "mmproj-Q8_0.gguf", "a/mmproj-F32.gguf", "b/mmproj-Q4_0.gguf"]
    assert choose.side_file(paths, "m-Q4_0.gguf") == "mmproj-Q8_0.gguf"
    assert choose.side_file(paths, "a/m-Q4_0.gguf") == "a/mmproj-F32.gguf"


def refusal(ref):
    (error,) = ggufcheck.check([ref], keep_going=True).errors
    return error


def test_the_main_job(frozen_table, hub, real_header, run, tmp_path):
    (repo := tmp_path / "hub/o/r").mkdir(parents=True)
    (repo / "x-IQ4_NL.gguf").hardlink_to(real_header("xing4-29b"))
    url = hub()
    done = run("hf:o/r", "--runtime", "b9894", "--verbose")
    assert done.exit_code == 1
    for part in (
        "(18.7 GiB) will not load on llama.cpp b9894",
        "unknown model architecture: 'xing4_0'",
        "Update to b12651",
        " MiB of 18.7 GiB",
    ):
        assert part in done.stdout
    assert stats(url)["bytes"] < 4 << 20


def test_a_repo_is_one_table_with_a_shared_cause_said_once(hub, write, run):
    for quant in ("Q4_0", "Q5_0", "Q8_0"):
        write(f"hub/o/r/{quant}/m-{quant}.gguf", metadata={"general.architecture": "smollm3"})
    hub(page_size=2)
    out = run("hf:o/r", "-r", "b5649").stdout
    assert (out.count(" fails"), out.count("unknown-architecture"), "all 3 files" in out) == (3, 1, True)


def test_shards_are_one_model_on_the_hub_and_at_a_url(hub, tmp_path, judge):
    name = make_inputs.Inputs(tmp_path / "hub/o/r").put_shards("big", make_inputs.shards())
    url = hub()
    for ref in (
        "hf:o/r",
        "hf:o/r@refs/pr/1/big",
        f"{url}/o/r/blob/main/{name}",
        f"{url}/api/resolve-cache/models/o/r/main/{name}",
    ):
        result = judge(ref)
        assert (result.verdict, len(result.model.files), result.model.tensor_count) == ("ok", 3, 11)


def test_the_revision_is_pinned(hub, write, judge):
    write("hub/o/r/m.gguf")
    url = hub()
    assert judge("hf:o/r").model.revision == requests.get(f"{url}/api/models/o/r", timeout=5).json()["sha"]


def test_an_ollama_name(hub, write, judge):
    write("hub/library/tiny/m-Q4_K_M.gguf")
    hub()
    assert judge("ollama://tiny").model.ref == "ollama:tiny:latest"
    assert refusal("ollama:tiny:huge").code == "not-found"


def test_a_gated_and_renamed_repo_needs_the_token_which_stays_on_the_hub(
    hub, write, judge, tmp_path, monkeypatch
):
    write("hub/o/new/m.gguf")
    (tmp_path / "hub/o/new/.gated").write_text("secret")
    (tmp_path / "hub/o/old").mkdir()
    (tmp_path / "hub/o/old/.moved").write_text("o/new")
    url = hub()
    assert refusal("hf:o/old").code == "gated"
    (tmp_path / "HF_HOME").mkdir()
    (tmp_path / "HF_HOME/token").write_text("secret\n")
    assert judge("hf:o/old").verdict == "ok"
    assert stats(url)["cdn_requests"]
    assert not stats(url)["cdn_authorization"]
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")
    assert refusal("hf:o/old").code == "gated"


@pytest.mark.parametrize(
    ("ref", "code", "said"),
    [
        ("hf:o/none", "not-found", "missing or private"),
        ("hf:o/r:Q2_K", "no-such-quant", "It has Q4_0 and Q8_0"),
        ("hf:o/r@nope", "not-found", "no revision 'nope'"),
        ("hf:o/r/m-Q4_1.gguf", "not-found", "Did you mean m-Q4_0.gguf"),
        ("hf:o/weights", "no-gguf", "only safetensors"),
        ("hf:alone", "bad-reference", "OWNER/REPO"),
        ("ftp://x/y", "bad-reference", "not supported"),
    ],
)
def test_refusals(hub, write, run, ref, code, said):
    for name in ("r/m-Q4_0.gguf", "r/m-Q8_0.gguf", "weights/model.safetensors"):
        write(f"hub/o/{name}")
    hub()
    done = run(ref, "--json")
    assert (done.exit_code, json.loads(done.stdout)["errors"][0]["code"], done.stderr.count("\n")) == (
        2,
        code,
        1,
    )
    assert said in done.stderr


def test_offline_makes_no_request(hub, run):
    url = hub()
    assert run("hf:o/r", "--offline").exit_code == 2
    assert stats(url)["requests"] == 0


def test_a_urls_secrets_are_not_kept(hub, write, judge):
    write("hub/o/r/m.gguf")
    url = hub()
    plain = f"{url}/api/resolve-cache/models/o/r/main/m.gguf"
    assert judge(plain.replace("://", "://me:secret@") + "?key=secret").model.ref == plain


def test_a_folder_goes_on_past_a_bad_file_and_lists_companions(write, tmp_path):
    shutil.copy(write("models/m.gguf"), tmp_path / "models/mtp-m.gguf")
    (tmp_path / "models/bad.gguf").write_text("<html>")
    report = ggufcheck.check([str(tmp_path / "models")], keep_going=True)
    assert [[model.files[0] for model in part] for part in (report.models, report.companions)] == [
        ["m.gguf"],
        ["mtp-m.gguf"],
    ]
    assert ([error.code for error in report.errors], report.exit_code()) == (["not-gguf"], 2)
