"""The mining of error messages, on sources written for these tests."""

from ggufcheck.mining.messages import messages_by_part, messages_in

CPP = r"""
static void load_things(int count) {
    throw std::runtime_error(format("%s: thing '%s' has no place "
        "among the others (%" PRId64 ")\n", __func__, name, count));
    LLAMA_LOG_WARN("%s: this is only a warning of some length\n", __func__);
    GGML_ABORT("too short");
}

int box::open() {
    GGML_ASSERT(lid != nullptr);
}
"""
GO = 'func (b *Box) Open() error {\n\treturn fmt.Errorf("%q is stuck on its hinges: %w", b, err)\n}\n'


def throwing(text):
    return f'void f() {{\n    throw std::runtime_error("{text}");\n}}\n'


def test_the_plain_text_and_the_function_of_each_error_are_found():
    assert messages_in(CPP) == [
        ("has no place among the others", "load_things"),
        ("GGML_ASSERT(lid != nullptr)", "box::open"),
    ]
    assert messages_in(GO) == [("is stuck on its hinges", "Open")]


def test_the_union_has_each_message_where_it_was_last():
    old = {
        "src/llama-vocab.cpp": throwing("a message that was removed") + throwing("a message that has moved")
    }
    new = {"common/arg.cpp": throwing("a message that has moved")}
    assert messages_by_part([old, new]) == {
        "file": {"llama-vocab.cpp": ["a message that was removed"]},
        "flags": {"arg.cpp": ["a message that has moved"]},
    }


def test_a_message_of_several_parts_or_without_a_reason_is_left_out():
    shared = throwing("a message of two parts")
    sources = {"src/llama-vocab.cpp": shared + throwing("failed to load model"), "common/arg.cpp": shared}
    assert messages_by_part([sources]) == {}
