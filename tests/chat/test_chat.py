"""A passing fault while a chat template is rendered is never taken for an answer."""

import errno
import signal
import sys
from contextlib import closing

import pytest

from ggufcheck.chat import renderer
from ggufcheck.chat.renderer import Renderer
from support.results import codes

BROKEN = "{% x"


def no_descriptors(*args, **options):
    raise OSError(errno.EMFILE, "Too many open files")


@pytest.fixture(params=["no descriptors", "child dies", "child stalls"])
def cause_fault(request):
    def cause(patch):
        if request.param == "no descriptors":
            patch.setattr(renderer.subprocess, "Popen", no_descriptors)
        elif request.param == "child dies":
            patch.setattr(renderer, "_START", "raise SystemExit(9)")
        else:
            patch.setattr(renderer, "_START", "import time; time.sleep(600)")
            patch.setattr(renderer, "_WALL_SECONDS", 0.05)

    return cause


def test_a_passing_fault_is_unknown(cause_fault, write, judge, monkeypatch):
    model = write(metadata={"tokenizer.chat_template": BROKEN})
    with monkeypatch.context() as patch:
        cause_fault(patch)
        result = judge(model)
    assert codes(result) == {"chat-template": "unknown"}
    assert [finding.fix for finding in result.findings] == ["Run the check again."]
    assert codes(judge(model)) == {"chat-template": "fails"}


def test_an_interrupted_rendering_is_not_kept(cause_fault, monkeypatch):
    with closing(Renderer()) as templates:
        with monkeypatch.context() as patch:
            cause_fault(patch)
            assert templates.start(BROKEN, "", "")().interrupted
        second = templates.start(BROKEN, "", "")
        assert second().syntax_error
        assert templates.start(BROKEN, "", "") is second


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_child_that_was_killed_once_is_replaced():
    with closing(Renderer()) as templates:
        templates.prepare()
        templates._child.send_signal(signal.SIGKILL)
        assert templates.start(BROKEN, "", "")().syntax_error


def test_a_limit_that_the_template_exceeds_is_no_passing_fault(monkeypatch):
    monkeypatch.setattr(renderer, "SECONDS", 0.1)
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with closing(Renderer()) as templates:
        rendering = templates.start(endless, "", "")()
    assert (rendering.problem, rendering.interrupted) == ("it does not finish within 0.1 s", False)
