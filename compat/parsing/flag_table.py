"""Every flag that ggufcheck reads, described once. Compare `common_params_parser_init` in common/arg.cpp.

The parsers of command lines, llama-bench's arguments, plans and logs all take their lists from here.
Which builds have a flag is not said here, but in the support table.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ..model.launch import TensorOverride
from . import flag_values as values

Source = Literal["path", "url", "repo", "file", "token", "docker"]
"""What a flag says about where a model comes from."""

_NEEDS_SSL = "needs a valid key and certificate, and a build with SSL"
_STARTS_PROGRAMS = "starts other programs"
_GRAMMAR = "a GBNF grammar with the rule root"
_SCHEMA = "a JSON Schema"
_OBJECT = "a JSON object"


class FlagSpec(NamedTuple):
    """One flag of llama.cpp's programs. Compare `common_arg` in common/arg.h."""

    names: tuple[str, ...]
    """Its present and former spellings. The first is used for what a variable, llama-bench or a log gives."""
    field: str | tuple[str, ...] | None = None
    """The field of Launch that it sets, or several if `parse` returns a value for each."""
    parse: Callable[[str], object] | None = None
    """Turns its argument into the field's value, or raises ValueError. None if it takes no argument.

    If the flag has no field, this only checks the argument.
    """
    constant: object = None
    """If not None, the field's value whatever the argument is. A flag without an argument needs this."""
    appends: bool = False
    """Whether the value is a sequence of items to add to the field, rather than its replacement."""
    joins: bool = False
    """Whether the value is added to the field's text after a comma, rather than replacing it."""
    takes_on_off: bool = False
    """Whether the argument is on or off, which a plan may write as true or false."""
    if_bare: str | None = None
    """The field's value if no on or off follows. None if the argument is required."""
    syntax: str | None = None
    """How to write the argument, or the file that it names, for the message about a malformed one."""
    is_path: bool = False
    """Whether the argument is the path of a file to read."""
    parse_file: Callable[[str], object] | None = None
    """Raises ValueError if the text of that file is malformed."""
    source: Source | None = None
    """What the argument says about where the model comes from. Such a flag has no field."""
    opposite: str | None = None
    """The flag that stands for this one when llama-bench turns it off."""
    variables: tuple[str, ...] = ()
    """For a flag with a `source`, its variables without LLAMA_ARG_. The support table has all others."""
    bench_name: str | None = None
    """Its short name in llama-bench, whose long name is the first of `names`. None if it has none."""
    bench_ranges: bool = False
    """Whether llama-bench accepts ranges of numbers for it, such as 1-16*2."""
    log_pattern: str | None = None
    """A regular expression whose only group is the value that a log reports for it."""
    must_name: Literal["file", "folder"] | None = None
    """What its argument must name for the server to start, though the parser does not look."""
    not_modelled: str | None = None
    """What it does that may stop the server and that no rule judges. It makes the verdict unknown."""

    @property
    def name(self) -> str:
        """The first of its names."""
        return self.names[0]

    @property
    def takes_value(self) -> bool:
        """Whether an argument follows it."""
        return self.parse is not None

    @property
    def fields(self) -> tuple[str, ...]:
        """All fields of Launch that it sets."""
        if isinstance(self.field, str):
            return (self.field,)
        return self.field or ()


def _file_flag(*names: str, parse_file: Callable[[str], object], syntax: str) -> FlagSpec:
    """Describe a flag that names a file whose text is checked."""
    return FlagSpec(names=names, parse=str, is_path=True, parse_file=parse_file, syntax=syntax)


FLAGS = (
    # Where the model comes from
    FlagSpec(names=("--model", "-m"), source="path", parse=str, is_path=True, variables=("MODEL",)),
    FlagSpec(names=("--model-url", "-mu"), source="url", parse=str, variables=("MODEL_URL",)),
    FlagSpec(names=("--hf-repo", "-hf", "-hfr"), source="repo", parse=str, variables=("HF_REPO",)),
    FlagSpec(names=("--hf-file", "-hff"), source="file", parse=str, variables=("HF_FILE",)),
    FlagSpec(names=("--hf-token", "-hft"), source="token", parse=str),
    FlagSpec(names=("--hf-repo-draft", "-hfd", "-hfrd", "--spec-draft-hf"), field="draft_repo", parse=str),
    FlagSpec(names=("--docker-repo", "-dr"), source="docker", parse=str, variables=("DOCKER_REPO",)),
    # What is loaded with it
    FlagSpec(names=("--mmproj", "-mm"), field="mmproj", parse=str, is_path=True),
    FlagSpec(names=("--mmproj-url", "-mmu"), field="mmproj", parse=str),
    FlagSpec(names=("--no-mmproj", "--no-mmproj-auto"), field="mmproj_auto", constant=False),
    FlagSpec(names=("--mmproj-auto",), field="mmproj_auto", constant=True, opposite="--no-mmproj"),
    FlagSpec(names=("--lora",), field="adapters", parse=values.paths, appends=True, is_path=True),
    FlagSpec(names=("--lora-scaled",), field="adapters", parse=values.scaled_paths, appends=True),
    FlagSpec(
        names=("--control-vector",), field="control_vectors", parse=values.paths, appends=True, is_path=True
    ),
    FlagSpec(
        names=("--control-vector-scaled",), field="control_vectors", parse=values.scaled_paths, appends=True
    ),
    FlagSpec(
        names=("--override-kv",),
        field="overrides",
        parse=values.metadata_overrides,
        appends=True,
        syntax="KEY=TYPE:VALUE, with the type int, float, bool or str",
    ),
    # Drafting
    FlagSpec(names=("--model-draft", "-md", "--spec-draft-model"), field="draft", parse=str, is_path=True),
    FlagSpec(names=("--spec-type",), field="spec_type", parse=values.speculative_types, joins=True),
    FlagSpec(names=("--draft-max", "--draft-n", "--draft"), field="draft_depth", parse=values.count),
    FlagSpec(names=("--spec-draft-n-max",), field="draft_depth", parse=values.count),
    FlagSpec(
        names=("--ctx-size-draft", "-cd", "--spec-draft-ctx-size"), field="draft_context", parse=values.count
    ),
    FlagSpec(
        names=("--cache-type-k-draft", "-ctkd", "--spec-draft-type-k"), field="draft_cache_k", parse=str
    ),
    FlagSpec(
        names=("--cache-type-v-draft", "-ctvd", "--spec-draft-type-v"), field="draft_cache_v", parse=str
    ),
    # What is served
    FlagSpec(names=("--embedding", "--embeddings"), field="embedding", constant=True),
    FlagSpec(names=("--reranking", "--rerank"), field="reranking", constant=True),
    FlagSpec(names=("--pooling",), field="pooling", parse=str),
    FlagSpec(names=("--image-max-tokens",), field="image_max_tokens", parse=values.count),
    # The context and its cache
    FlagSpec(
        names=("--ctx-size", "-c"), field="context", parse=values.count, log_pattern=r": n_ctx +=\s(\d{1,9})"
    ),
    FlagSpec(
        names=("--batch-size", "-b"),
        field="batch",
        parse=values.count,
        bench_name="-b",
        bench_ranges=True,
        log_pattern=r": n_batch +=\s(\d{1,9})",
    ),
    FlagSpec(
        names=("--ubatch-size", "-ub"),
        field="ubatch",
        parse=values.count,
        bench_name="-ub",
        bench_ranges=True,
        log_pattern=r": n_ubatch +=\s(\d{1,9})",
    ),
    FlagSpec(names=("--parallel", "-np"), field="slots", parse=values.count),
    FlagSpec(
        names=("--flash-attn", "-fa"),
        field="flash",
        parse=values.on_off_auto,
        takes_on_off=True,
        if_bare="bare",
        bench_name="-fa",
        log_pattern=r": flash_attn +=\s(enabled|disabled|auto|0|1)",
    ),
    FlagSpec(
        names=("--cache-type-k", "-ctk"),
        field="cache_k",
        parse=str,
        bench_name="-ctk",
        log_pattern=r" K \((\w{3,6})\): ",
    ),
    FlagSpec(
        names=("--cache-type-v", "-ctv"),
        field="cache_v",
        parse=str,
        bench_name="-ctv",
        log_pattern=r" V \((\w{3,6})\): ",
    ),
    FlagSpec(names=("--kv-unified", "-kvu"), field="kv_unified", constant=True, opposite="--no-kv-unified"),
    FlagSpec(names=("--no-kv-unified", "-no-kvu"), field="kv_unified", constant=False),
    FlagSpec(names=("--kv-unified-per-slot",), field="slot_context", parse=values.count),
    FlagSpec(names=("--swa-full",), field="swa_full", constant=True),
    # Placement on devices
    FlagSpec(
        names=("--n-gpu-layers", "-ngl", "--gpu-layers"),
        field="gpu_layers",
        parse=values.layer_count,
        bench_name="-ngl",
        bench_ranges=True,
        log_pattern=r"offloaded (\d{1,9})/\d+ layers",
    ),
    FlagSpec(names=("--split-mode", "-sm"), field="split_mode", parse=str, bench_name="-sm"),
    FlagSpec(names=("--tensor-split", "-ts"), field="tensor_split", parse=values.amounts, bench_name="-ts"),
    FlagSpec(
        names=("--main-gpu", "-mg"), field="main_gpu", parse=values.count, bench_name="-mg", bench_ranges=True
    ),
    FlagSpec(names=("--device", "-dev"), field="devices", parse=values.device_numbers, bench_name="-dev"),
    FlagSpec(
        names=("--n-cpu-ffn", "-ncffn"), field="placements", parse=values.dense_layers_on_cpu, appends=True
    ),
    FlagSpec(
        names=("--override-tensor", "-ot"),
        field="placements",
        parse=values.tensor_overrides,
        appends=True,
        syntax="PATTERN=DEVICE",
        bench_name="-ot",
    ),
    FlagSpec(
        names=("--n-cpu-moe", "-ncmoe"),
        field="placements",
        parse=values.experts_on_cpu,
        appends=True,
        bench_name="-ncmoe",
        bench_ranges=True,
    ),
    FlagSpec(
        names=("--cpu-moe", "-cmoe"),
        field="placements",
        constant=[TensorOverride(pattern=values.EXPERT_TENSORS, device="CPU")],
        appends=True,
    ),
    FlagSpec(names=("--op-offload",), field="op_offload", constant=True, opposite="--no-op-offload"),
    FlagSpec(names=("--no-op-offload",), field="op_offload", constant=False, opposite="--op-offload"),
    FlagSpec(names=("--kv-offload", "-kvo"), field="kv_offload", constant=True, opposite="--no-kv-offload"),
    FlagSpec(
        names=("--no-kv-offload", "-nkvo"),
        field="kv_offload",
        constant=False,
        opposite="--kv-offload",
        bench_name="-nkvo",
    ),
    FlagSpec(
        names=("--mmproj-offload",), field="mmproj_offload", constant=True, opposite="--no-mmproj-offload"
    ),
    FlagSpec(names=("--no-mmproj-offload",), field="mmproj_offload", constant=False),
    # Placement that the memory estimate does not model
    FlagSpec(
        names=("--rpc",),
        field="unmodelled",
        parse=str,
        constant=["remote devices"],
        appends=True,
        bench_name="-rpc",
    ),
    FlagSpec(names=("--moe-cache-mib",), field="expert_cache", parse=values.count),
    FlagSpec(
        names=("--mmproj-device", "-mmdev"),
        field="unmodelled",
        parse=str,
        constant=["a projector with its own device placement"],
        appends=True,
    ),
    FlagSpec(
        names=("--gpu-layers-draft", "-ngld", "--n-gpu-layers-draft", "--spec-draft-ngl"),
        field="unmodelled",
        parse=values.draft_layers,
        appends=True,
    ),
    FlagSpec(
        names=("--device-draft", "-devd", "--spec-draft-device"),
        field="unmodelled",
        parse=str,
        constant=[values.DRAFT_PLACEMENT],
        appends=True,
    ),
    FlagSpec(
        names=("--override-tensor-draft", "-otd", "--spec-draft-override-tensor"),
        field="unmodelled",
        parse=str,
        constant=[values.DRAFT_PLACEMENT],
        appends=True,
    ),
    FlagSpec(
        names=("--n-cpu-moe-draft", "-ncmoed", "--spec-draft-n-cpu-moe", "--spec-draft-ncmoe"),
        field="unmodelled",
        parse=str,
        constant=[values.DRAFT_PLACEMENT],
        appends=True,
    ),
    FlagSpec(
        names=("--cpu-moe-draft", "-cmoed", "--spec-draft-cpu-moe"),
        field="unmodelled",
        constant=[values.DRAFT_PLACEMENT],
        appends=True,
    ),
    # Paging
    FlagSpec(names=("--load-mode", "-lm"), field=("mmap", "mlock"), parse=values.load_mode, bench_name="-lm"),
    FlagSpec(names=("--mlock",), field="mlock", constant=True),
    FlagSpec(names=("--mmap",), field="mmap", constant=True, opposite="--no-mmap", bench_name="-mmp"),
    FlagSpec(names=("--no-mmap",), field="mmap", constant=False),
    # Fitting
    FlagSpec(names=("--fit", "-fit"), field="fit", parse=values.is_on, takes_on_off=True),
    FlagSpec(names=("--fit-ctx", "-fitc"), field="fit_context", parse=values.count),
    FlagSpec(
        names=("--fit-target", "-fitt"),
        field="fit_margins",
        parse=values.amounts,
        bench_name="-fitt",
        bench_ranges=True,
    ),
    # The chat template
    FlagSpec(names=("--chat-template",), field="template", parse=str),
    FlagSpec(names=("--chat-template-file",), field="template_file", parse=str, is_path=True),
    FlagSpec(names=("--jinja",), field="jinja", constant=True, opposite="--no-jinja"),
    FlagSpec(names=("--no-jinja",), field="jinja", constant=False),
    # KoboldCpp's own
    FlagSpec(names=("--nofastforward",), field="fast_forward", constant=False),
    # Files that hold what another flag takes as text
    _file_flag("--grammar-file", parse_file=values.grammar, syntax=_GRAMMAR),
    _file_flag("--json-schema-file", "-jf", parse_file=values.json_schema, syntax=_SCHEMA),
    _file_flag("--ui-config-file", "--webui-config-file", parse_file=values.json_object, syntax=_OBJECT),
    # Files that are not checked, but whose paths a plan may give
    FlagSpec(names=("--system-prompt-file", "-sysf"), parse=str, is_path=True),
    FlagSpec(names=("--api-key-file",), parse=str, is_path=True),
    FlagSpec(names=("--ssl-key-file",), parse=str, is_path=True, not_modelled=_NEEDS_SSL),
    FlagSpec(names=("--ssl-cert-file",), parse=str, is_path=True, not_modelled=_NEEDS_SSL),
    FlagSpec(names=("--path",), parse=str, must_name="folder"),
    # Values that the parser takes, but with which the server may then stop
    FlagSpec(names=("--port",), parse=values.port, syntax="a number from 0 to 65535"),
    FlagSpec(names=("--mirostat",), parse=values.mirostat_version, syntax="0, 1 or 2"),
    FlagSpec(names=("--rope-scale",), parse=values.positive_number, syntax="a number above 0"),
    FlagSpec(names=("--rope-freq-base",), parse=values.positive_number_or_zero, syntax="a number above 0"),
    FlagSpec(names=("--grammar",), parse=values.grammar, syntax=_GRAMMAR),
    FlagSpec(names=("--json-schema", "-j"), parse=values.json_schema, syntax=_SCHEMA),
    FlagSpec(names=("--ui-config", "--webui-config"), parse=values.json_object, syntax=_OBJECT),
    # Other files and programs, on which the start depends
    FlagSpec(names=("--ple", "--shard"), parse=str, not_modelled="loads tensors from further files"),
    FlagSpec(names=("--mcp-servers-config",), parse=str, is_path=True, not_modelled=_STARTS_PROGRAMS),
    FlagSpec(names=("--mcp-servers-json",), parse=str, not_modelled=_STARTS_PROGRAMS),
    FlagSpec(names=("--tools-runtime",), parse=str, not_modelled=_STARTS_PROGRAMS),
    FlagSpec(names=("--connect",), not_modelled=_STARTS_PROGRAMS),
)

FLAGS_BY_NAME = {name: spec for spec in FLAGS for name in spec.names}
