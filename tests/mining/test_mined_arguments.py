"""The flags that are mined from made-up parsers, in the declared form and in the hand-written one."""

from ggufcheck.mining.extractors.arguments import arguments
from ggufcheck.mining.tree import Tree

DECLARED = """
static bool common_params_parse_ex(int argc, char ** argv) {
    std::replace(word.begin(), word.end(), '_', '-');
    throw std::invalid_argument(string_format("error: invalid argument: %s", word.c_str()));
}
static void arg_removed(const std::string & why) { throw std::invalid_argument("gone. " + why); }
void common_params_parser_init() {
    add_opt(common_arg({"-w", "--width"}, "N", "", [](common_params & params, int n) {
        if (n < 1 || n > 8) { throw std::invalid_argument("too wide"); }
    }).set_env("LLAMA_ARG_WIDTH"));
    add_opt(common_arg({"--glow"}, {"--no-glow"}, "", [](common_params & params, bool value) {}));
    add_opt(common_arg({"--hue"}, "NAME", "", [](common_params & params, const std::string & value) {
        if (value == "red") { params.hue = 1; } else if (value == "blue") { params.hue = 2; }
        else { throw std::invalid_argument("no such hue"); }
    }).set_examples({LLAMA_EXAMPLE_SERVER}));
    add_opt(common_arg({"--tint"}, "NAME", "X", "",
        [](common_params & params, const std::string & name, const std::string & amount) {
            params.tint = { name, std::stof(amount) };
        }
    ).set_excludes({LLAMA_EXAMPLE_SERVER}));
    add_opt(common_arg({"--shape"}, "NAME", "", [](common_params & params, const std::string & value) {
        params.shape = shape_from_name(value);
    }).set_examples({LLAMA_EXAMPLE_CLI}));
    add_opt(common_arg({"--size"}, "N", "", [](common_params &, int) { arg_removed("use --width"); }));
}
"""
HANDWRITTEN = """
bool gpt_params_parse(int argc, char ** argv) {
    if (arg == "-w" || arg == "--width") {
        if (++i >= argc) { invalid_param = true; break; }
        params.width = std::stoi(argv[i]);
    } else if (arg == "--tint") {
        CHECK_ARG
        params.name = argv[i];
        params.amount = std::stof(argv[++i]);
    } else if (arg == "--glow") {
        if (i + 1 < argc && argv[i + 1][0] != '-') { params.glow = argv[++i]; }
    }
}
"""


def mine(path, source):
    return arguments(Tree({path: "id"}, lambda _: source.encode()))


def test_declared_flags():
    features = mine("common/arg.cpp", DECLARED)
    assert features["arguments/server"] == {
        "-w": {"same_as": "--width"},
        "--width": {
            "takes": ["int"],
            "least": 1,
            "most": 8,
            "error": "too wide",
            "variable": "LLAMA_ARG_WIDTH",
        },
        "--glow": {"takes": [], "opposite": "--no-glow"},
        "--no-glow": {"takes": [], "opposite": "--glow", "is_negative": True},
        "--hue": {"takes": ["word"], "words": ["red", "blue"], "error": "no such hue"},
    }
    assert features["arguments/cli"]["--tint"] == {"takes": ["text", "float"]}
    assert features["command_line/removed"] == {
        "--size": {"takes": ["text"], "error": "gone. use --width", "replaced_by": ["--width"]}
    }
    assert features["command_line/parser"] == {
        "unknown-flag": "error: invalid argument: %s",
        "underscores-are-hyphens": True,
    }


def test_a_check_that_is_not_understood_leaves_the_value_unknown():
    assert mine("common/arg.cpp", DECLARED)["arguments/cli"]["--shape"] == {"takes": ["unknown"]}
    changed = DECLARED.replace("n < 1 || n > 8", "n % 2")
    assert mine("common/arg.cpp", changed)["arguments/server"]["--width"]["takes"] == ["unknown"]


def test_a_declaration_that_is_not_understood_is_recorded():
    changed = DECLARED.replace('common_arg({"--glow"}, {"--no-glow"},', 'make_pair_of_flags("glow",')
    assert mine("common/arg.cpp", changed)["command_line/parser"]["has-unread-flags"]


def test_handwritten_flags():
    assert mine("common/common.cpp", HANDWRITTEN)["arguments/server"] == {
        "-w": {"same_as": "--width"},
        "--width": {"takes": ["int"]},
        "--tint": {"takes": ["text", "float"]},
        "--glow": {},
    }


def test_a_tree_without_a_parser_has_no_flags():
    assert mine("README.md", "")["arguments/server"] == {}


BENCH = """
static ggml_type ggml_type_from_name(const std::string & s) {
    if (s == "soft") { return SOFT; }
    if (s == "hard") { return HARD; }
}
static cmd_params parse_cmd_params(int argc, char ** argv) {
    if (arg == "--width") {
        params.width = parse_int_range(argv[++i]);
    } else if (arg == "--shift") {
        params.shift = parse_int_range(argv[++i], /*negative=*/true);
    } else if (arg == "--glow") {
        params.glow = string_split<bool>(argv[++i], ',');
    } else if (arg == "--grain") {
        auto p = string_split<std::string>(argv[++i], ',');
        for (const auto & t : p) { params.grain.push_back(ggml_type_from_name(t)); }
    } else if (can_tint() && (arg == "--hue")) {
        auto p = string_split<std::string>(argv[++i], ',');
        for (const auto & h : p) { if (h == "red") { params.hue = 1; } else { invalid_param = true; } }
    }
}
"""


def test_llama_benchs_lists():
    assert mine("tools/llama-bench/llama-bench.cpp", BENCH)["arguments/bench"] == {
        "--width": {"takes": ["ranges"], "least": 0},
        "--shift": {"takes": ["ranges"]},
        "--glow": {"takes": ["bool"], "separator": ",", "is_lenient": True},
        "--grain": {"takes": ["word"], "words": ["soft", "hard"], "separator": ","},
        "--hue": {"takes": ["word"], "words": ["red"], "separator": ","},
    }


def test_a_list_is_strict_where_splitting_throws():
    files = {
        "tools/llama-bench/llama-bench.cpp": BENCH,
        "common/common.h": "static std::vector<T> string_split(const std::string & s) {\n throw bad();\n}\n",
    }
    flags = arguments(Tree({path: path for path in files}, lambda path: files[path].encode()))
    assert flags["arguments/bench"]["--glow"] == {"takes": ["bool"], "separator": ","}
