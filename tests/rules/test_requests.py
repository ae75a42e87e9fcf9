"""What a launch serves. The outcomes are those of real servers, as conformance.client_requests sees them."""

import json
import shutil

import pytest

import ggufcheck
from ggufcheck.chat.requests import describe
from ggufcheck.table.capabilities import Timeline
from ggufcheck.table.directory import DataDirectory
from ggufcheck.util import files
from support import companions, ollama_store, small_models
from support.results import codes, only
from support.templates import TEMPLATES, VOCABULARY

pytestmark = pytest.mark.slow

USER = {"role": "user", "content": "Hello"}


@pytest.fixture
def model(write):
    def model(template, name="model.gguf", **metadata):
        return write(
            name,
            vocab=VOCABULARY,
            metadata={"tokenizer.chat_template": TEMPLATES.get(template, template)} | metadata,
        )

    return model


@pytest.fixture
def body(tmp_path):
    def body(content, encoding="utf-8"):
        path = tmp_path / "client.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return path

    return body


@pytest.mark.parametrize(
    ("template", "build", "flags", "kind", "status"),
    [
        ("complete", 6999, [], "tools", "fails"),
        ("complete", 6999, ["--jinja"], "tool-results", "works"),
        ("complete", 9222, [], "images", "fails"),
        ("complete", 9222, ["--skip-chat-parsing"], "json-schema", "ignored"),
        ("toolless", 7327, [], "tools", "works"),
        ("toolless", 8224, [], "tools", "ignored"),
        ("toolless", 9222, ["--chat-template", "llama3"], "chat", "ignored"),
        ("toolless", 6999, ["--chat-template", "deepseek3"], "developer", "ignored"),
        ("system-first", 9222, [], "late-system", "fails"),
        ("system-first", 9222, ["--no-jinja"], "late-system", "works"),
        ("known-roles", 8224, [], "developer", "fails"),
        ("known-roles", 8606, [], "developer", "works"),
        ("typed-parameters", 9222, [], "tools", "works"),
    ],
)
def test_an_outcome_leaves_the_verdict_alone(model, judge, template, build, flags, kind, status):
    result = judge(model(template), build, *flags)
    assert (result.requests[kind], result.loads) == (status, True)


def test_null_can_be_filtered_but_not_looped_over(model, judge):
    loops = ("{% for t in tools or none %}{% endfor %}", "{% for t in none | selectattr('a') %}{% endfor %}")
    results = [judge(model(loop + TEMPLATES["complete"])) for loop in loops]
    assert [result.requests["chat"] == "works" for result in results] == [False, True]


def test_the_filter_default_replaces_null(model, judge):
    stripped = "{% for m in messages %}{{ (m.content | default('')).strip() }}{% endfor %}"
    assert judge(model(stripped + TEMPLATES["complete"]), 7423).requests["tool-results"] == "works"


@pytest.mark.parametrize(
    ("marks", "status"),
    [("", "fails"), ("{# List of tools: <|tool_list_start|>[]<|tool_list_end|> #}", "unknown")],
)
def test_a_parameter_without_a_type_fails_only_where_a_grammar_is_made(model, judge, body, marks, status):
    parameters = {"type": "object", "properties": {"value": {"description": "Anything."}}}
    tool = {
        "type": "function",
        "function": {"name": "keep", "description": "Keeps.", "parameters": parameters},
    }
    client = body({"messages": [USER], "tools": [tool]})
    assert judge(model(marks + TEMPLATES["complete"]), 7423, requests=client).requests["client"] == status


def test_an_agent_sends_more_than_its_kinds(model, judge):
    result = judge(model("typed-parameters"), requests="agent")
    assert (result.requests["tools"], result.requests["agent"]) == ("works", "fails")


def test_a_refusal_fails_with_flags_that_work(model, judge):
    result = judge(model("complete"), 6999, "-c", "512", requests="agent")
    finding = only(result, "request-refused")
    assert (result.verdict, finding.prints) == ("fails", "tools param requires --jinja flag")
    assert "b7170" in finding.fix
    assert result.working_flags == ("-c", "512", "--jinja")


def test_a_drop_warns_with_the_nearest_build(model, judge):
    result = judge(model("toolless"), 8224, requests=["tools"])
    assert codes(result) == {"request-ignored": "warns"}
    assert "Go back to b7755" in result.findings[0].fix


def test_a_fix_breaks_no_other_named_request(model, judge):
    path = model("system-first")
    assert judge(path, requests="late-system").working_flags == ("--no-jinja",)
    assert judge(path, requests=["late-system", "tools"]).working_flags is None
    assert judge(path, 7327, requests=["late-system", "tools"]).working_flags == ("--chat-template", "chatml")
    assert judge(path, 6999, requests="agent").working_flags == ("--jinja", "--chat-template", "chatml")


def test_the_template_for_tools_is_taken(model, judge):
    path = model("toolless", **{"tokenizer.chat_template.tool_use": TEMPLATES["complete"]})
    assert judge(path).requests["tools"] == "works"


def test_an_encoder_has_its_own_kind(write, judge):
    path = write(**{"base": None} | small_models.encoder())
    result = judge(path, requests="embeddings")
    assert result.requests == {"embeddings": "fails"}
    assert judge(path, "b9222", *result.working_flags).requests == {"embeddings": "works"}


def test_images_need_the_repos_projector(write, hub, judge):
    write("hub/acme/vision/m-Q8_0.gguf", base="tiny-llama")
    write("hub/acme/vision/mmproj-F16.gguf", base=None, **companions.projector())
    hub()
    result = judge("hf:acme/vision:Q8_0", requests="images")
    flag, url = result.working_flags
    assert (result.verdict, flag, url.endswith("/mmproj-F16.gguf")) == ("fails", "--mmproj-url", True)
    assert judge("-hf acme/vision:Q8_0").requests["images"] == "works"


def test_images_need_the_projector_in_the_folder(write, judge):
    projector = write("mmproj-F16.gguf", base=None, **companions.projector())
    assert judge(write(base="tiny-llama"), requests="images").working_flags == ("--mmproj", projector)


def test_other_runtimes_are_unknown(model, judge):
    result = judge(model("complete"), "koboldcpp:1.76", requests="tools")
    assert set(result.requests.values()) == {"unknown"}
    assert codes(result)["request-unknown"] == "unknown"


def test_a_build_between_two_that_disagree_is_unknown(model, judge, monkeypatch):
    history = Timeline.history

    def changed(timeline, kind):
        facts = history(timeline, kind)
        if kind == "requests/server":
            return facts | {"streamed-tools": [(1, False), (12651, "No streams")]}
        return facts

    monkeypatch.setattr(Timeline, "history", changed)
    monkeypatch.setattr("ggufcheck.table.current._load_table", lambda *_: table)
    table = ggufcheck.table.current.load_table(None)
    requests = judge(model("complete"), 12400).requests
    assert (requests["tools"], requests["streamed-tools"]) == ("works", "unknown")


def test_a_table_without_the_facts_gives_unknown(model, judge):
    shipped = DataDirectory.shipped("llama.cpp").path
    shutil.copytree(shipped, files.updated_tables() / "llama.cpp", ignore=shutil.ignore_patterns("requests"))
    result = judge(model("complete"))
    assert (result.verdict, set(result.requests.values())) == ("ok", {"unknown"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_judged_and_its_text_is_kept_nowhere(model, body, run, db, encoding):
    file = body({"messages": [{"role": "confidential", "content": "confidential"}, USER]}, encoding)
    for _ in range(2):  # the second result is the stored one
        output = run(model("known-roles"), "-r", "b9222", "--request", file, "--json").stdout
        assert json.loads(output)["results"][0]["requests"]["client"] == "fails"
        assert "confidential" not in output
    assert all(b"confidential" not in path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


@pytest.mark.parametrize(
    "content",
    [
        {"messages": [USER | {"content": "word " * 100_000}]},
        {"messages": [USER], "tools": [{"name": "read", "input_schema": {}}]},
        {"messages": [USER | {"content": [{"type": "input_audio"}]}]},
        {"messages": [USER], "response_format": {"type": "json_object", "schema": {"pattern": "\\d+"}}},
    ],
)
def test_an_unusual_body_is_unknown(model, body, judge, content):
    assert judge(model("complete"), requests=body(content)).verdict == "unknown"


@pytest.mark.parametrize("content", ['{"messages": [', "[]", '{"messages": [1]}', "[" * 100_000, ""], ids=len)
def test_a_bad_body_gets_one_message(model, body, content):
    with pytest.raises(ggufcheck.InputError) as raised:
        ggufcheck.check(model("complete"), requests=body(content))
    assert raised.value.code == "bad-request"


@pytest.mark.parametrize(("build", "status"), [(7700, "fails"), (9222, "works")])
def test_a_parameter_without_a_type(model, body, judge, build, status):
    parameters = {"type": "object", "properties": {"value": {"description": "Anything."}}}
    tool = {"type": "function", "function": {"name": "set", "description": "Set.", "parameters": parameters}}
    result = judge(model("complete"), build, requests=body({"messages": [USER], "tools": [tool]}))
    assert result.requests["client"] == status


def test_a_mistyped_kind(model, run, db):
    result = run(model("complete"), "--request", "tool")
    assert (result.exit_code, "Did you mean tools?" in result.stderr) == (2, True)


def test_an_upgrade_shows_what_is_lost_and_gained(model, run, db):
    lost = run(model("toolless"), "-r", "b7327", "--upgrade-to", "b8224")
    assert (lost.exit_code, "model.gguf loses tools" in lost.stdout) == (0, True)
    gained = run(model("known-roles"), "-r", "b8224", "--upgrade-to", "b9222", "--json")
    assert json.loads(gained.stdout)["upgrade"]["requests"][0]["gained"] == ["developer"]


def test_plans_runs_and_searches_take_requests(model, run, db, tmp_path):
    paths = [model(name, f"{name}.gguf") for name in ("complete", "toolless")]
    plan = tmp_path / "plan.toml"
    plan.write_text(f'models = {json.dumps(paths)}\nruntimes = ["b9222"]\nrequests = ["tools"]\n')
    assert [result.verdict for result in ggufcheck.sweep(plan, database=db).results] == ["ok", "warns"]
    found = json.loads(run("models", "--request", "tools", "--loads-on", "b9222", "--json").stdout)
    assert [row["model"]["ref"] for row in found["results"]] == paths[:1]
    command = ("--dry-run", "-r", "b6999", "--", "llama-server", "-m", paths[0])
    assert [run("run", *named, *command).exit_code for named in ((), ("--request", "tools"))] == [0, 1]


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("tools param requires --jinja flag", "--jinja"),
        (
            "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
            "--mmproj",
        ),
        ("Error: Jinja Exception: Too late.", "--chat-template-file"),
    ],
)
def test_a_log_with_a_refused_request_warns(tmp_path, error, fix):
    log = tmp_path / "server.log"
    log.write_text(f'main: model loaded\ngot exception: {{"code":500,"message":"{error}"}}\n')
    (result,) = ggufcheck.diagnose(log).results
    assert codes(result) == {"request-refused": "warns"}
    assert fix in result.findings[0].fix


def test_a_logged_answer_that_refuses_is_no_failure_of_the_run(tmp_path):
    error = {"code": 501, "message": "This server does not support reranking.", "type": "not_supported_error"}
    log = tmp_path / "server.log"
    log.write_text(f"main: model loaded\nsrv  log_server_r: response: {json.dumps({'error': error})}\n")
    assert codes(ggufcheck.diagnose(log).results[0]) == {"request-refused": "warns"}


def test_the_line_leaves_out_what_goes_without_saying():
    statuses = {"chat": "works", "system": "works", "late-system": "fails", "tools": "ignored"}
    statuses |= {"tool-results": "fails", "json-schema": "works", "images": "fails"}
    assert describe(statuses) == "chat, JSON schema; not a late system message or tools"


def test_what_ollama_gives_a_model(model, judge, tmp_path):
    path = model(TEMPLATES["complete"] + "{# " + "~" * 200 + " #}")
    assert codes(judge(path, "ollama:0.24.0")) == {"ollama-template": "warns"}
    assert codes(judge(path, "ollama:0.32.15"))["ollama-template"] == "note"
    (tmp_path / "Modelfile").write_text("FROM ./model.gguf\nTEMPLATE {{ .Prompt }}\n")
    assert judge(tmp_path / "Modelfile", "ollama:0.24.0").verdict == "ok"
    ollama_store.add(tmp_path / "OLLAMA_MODELS", "bare", model=path)
    ollama_store.add(tmp_path / "OLLAMA_MODELS", "whole", model=path, template=tmp_path / "Modelfile")
    assert [judge(f"ollama:{name}", "ollama:0.24.0").verdict for name in ("bare", "whole")] == ["warns", "ok"]
