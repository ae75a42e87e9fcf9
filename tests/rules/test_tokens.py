from contextlib import closing

import pytest

from ggufcheck.chat.renderer import Renderer
from support.results import codes, only

CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content EXTRA }}END\n{% endfor %}"


@pytest.fixture
def with_template(write):
    def make(source=CHATML, end="<|im_end|>", extra="", **metadata):
        tokens = [{"id": 507, "text": "<|im_start|>"}, {"id": 508, "text": end}]
        source = source.replace("END", end).replace("EXTRA", extra)
        return write(metadata={"tokenizer.chat_template": source, **metadata}, vocab={"tokens": tokens})

    return make


def test_the_counts_of_old_builds_are_computed(real_header, judge):
    finding = only(judge(real_header("smaug-72b"), "b2050"), "special-token-mismatch")
    assert finding.prints == "mismatch in special tokens definition ( 421/152064 vs 214/152064 )."
    assert (finding.effect, len(finding.subjects), finding.subjects[0]) == ("warns", 207, "<|im_start|>")
    assert "Loading goes on" in finding.fix


def test_markers_typed_as_text_warn_on_builds_that_print_nothing(real_header, judge):
    finding = only(judge(real_header("smaug-72b"), "b9894"), "special-token-mismatch")
    assert (finding.effect, finding.prints, finding.subjects) == ("warns", None, ("<|im_start|>",))


def test_stop_tokens(real_header, judge):
    result = judge(real_header("qwen36-40b-mtp"), "b9894")
    assert (result.verdict, result.stop_tokens) == ("ok", (248044, 248046, 248063, 248064, 248065))


def test_a_stop_text_is_dropped_when_certain_others_are_there(write, judge):
    tokens = [{"id": 500 + n, "text": text} for n, text in enumerate(["<|end|>", "<|return|>", "<|call|>"])]
    assert judge(write(vocab={"tokens": tokens})).stop_tokens == (501, 502, 511)
    assert judge(write(vocab={"tokens": tokens[:2]})).stop_tokens == (500, 501, 511)


def test_a_turn_that_ends_on_no_stop_token(with_template, judge):
    path = with_template(end="<|over|>")
    finding = only(judge(path), "stop-token-mismatch")
    assert (finding.subjects, finding.flags) == (
        ("<|over|>",),
        ("--override-kv", "tokenizer.ggml.eot_token_id=int:508"),
    )
    cured = judge(path, "b9222", *finding.flags)
    assert (cured.verdict, cured.stop_tokens) == ("ok", (508, 511))


def test_whether_a_turn_stops_depends_on_the_build(with_template, judge):
    path = with_template(end="<turn|>")
    assert "stop-token-mismatch" in codes(judge(path, "b7880"))
    assert codes(judge(path, "b9222")) == {}


@pytest.mark.parametrize(("count", "expected"), [(0, {}), (1, {}), (2, {"double-bos": "warns"})])
def test_one_bos_in_the_template_is_not_a_double(with_template, judge, count, expected):
    assert (
        codes(
            judge(with_template("{{ bos_token }}" * count + CHATML, **{"tokenizer.ggml.add_bos_token": True}))
        )
        == expected
    )


@pytest.mark.parametrize(
    ("source", "extra"),
    [
        (CHATML + "{% if x %}", ""),
        (CHATML + "{% raw %}x{% endraw %}", ""),
        (CHATML, "| wordwrap"),
        (CHATML, ".zfill(3)"),
        (CHATML, "is frob"),
    ],
)
def test_a_template_that_the_engine_cannot_run(with_template, judge, source, extra):
    path = with_template(source, extra=extra)
    assert codes(judge(path, "b9222"))["chat-template"] == "fails"
    assert codes(judge(path, "b7423"))["chat-template"] == "warns"
    assert codes(judge(path, "b9222", "--chat-template", "chatml")) == {}


def test_everyday_template_features_work_on_every_build_that_refuses_templates(with_template, judge):
    source = (
        "{{ nothing + '' }}{% if 0 %}{{ 'a' | wordwrap }}{% endif %}{{ messages | length | tojson }}" + CHATML
    )
    assert judge(with_template(source, extra=".split('x')[0] | trim | string")).loads_on[-1] == (1601, None)


def test_a_filter_that_the_engine_has_only_for_other_types(with_template, judge):
    path = with_template("{{ messages | length | int }}" + CHATML)
    assert [judge(path, build).verdict for build in ("b8606", "b9222")] == ["fails", "ok"]


def test_what_plain_chat_does_not_reach_fails_only_that_request(with_template, judge):
    result = judge(with_template("{% if tools %}{{ tools | wordwrap }}{% endif %}" + CHATML))
    assert (codes(result), result.requests["chat"], result.requests["tools"]) == ({}, "works", "fails")


def test_without_jinja_a_template_must_be_recognised(with_template, judge):
    path = with_template("{% for m in messages %}{{ m.content }}END{% endfor %}")
    assert only(judge(path, "b5649"), "chat-template").flags == ("--jinja",)
    assert codes(judge(path, "b5649", "--jinja")) == {}
    assert codes(judge(path, "b9222", "--no-jinja")) == {"chat-template": "fails"}


def test_a_template_file_replaces_the_models(with_template, judge, tmp_path):
    (file := tmp_path / "good.jinja").write_text(
        CHATML.replace("END", "<|im_end|>").replace("EXTRA", ""), "utf-8-sig"
    )
    assert codes(judge(with_template("{% broken"), "b9222", "--chat-template-file", str(file))) == {}


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10 ** 10 }}",
        "{% for a in range(99999) %}{{ 'x' * 999 }}{% endfor %}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    ],
    ids=["time", "memory", "output", "depth"],
)
def test_rendering_is_bounded(with_template, judge, monkeypatch, source):
    monkeypatch.setattr("ggufcheck.chat.renderer.SECONDS", 1)
    result = judge(with_template(source))
    assert result.verdict == "unknown"
    assert any("chat template produces" in reason for reason in result.unchecked)


def test_a_template_cannot_reach_python():
    with closing(Renderer()) as renderer:
        rendering = renderer.start("{{ ''.__class__.__mro__[1].__subclasses__() }}", "", "")()
    assert rendering.prompt is None
    assert "unsafe" in rendering.render_error


@pytest.mark.parametrize("runtime", ["b9222", "koboldcpp:1.115.1"])
@pytest.mark.parametrize(("eos", "is_wrong"), [(508, False), (507, True)])
def test_an_eos_with_an_odd_name_that_ends_the_turns(with_template, judge, runtime, eos, is_wrong):
    result = judge(with_template(end="[e~[", **{"tokenizer.ggml.eos_token_id": eos}), runtime)
    assert (codes(result).get("eos-not-eog") == "warns") == is_wrong
