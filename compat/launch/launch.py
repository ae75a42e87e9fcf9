"""The settings of one launch of a runtime, as a build reads them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

PRESETS = "sources/presets"
"""The kind of fact that says how a build reads such files."""

Settings = Mapping[str, str]
"""The values of one section, by key. A key is a flag without its dashes, or the flag's variable."""

CompanionRole = Literal["projector", "draft", "adapter", "control vector"]


class PresetKey(NamedTuple):
    """A key with its value, and where it stands."""

    section: str
    key: str
    value: str
    """It is masked if it is a secret."""


class PresetsOutline(NamedTuple):
    """What decides whether the router accepts a presets file. It holds no secret."""

    name: str
    """The file's name."""
    keys: tuple[PresetKey, ...]
    bad_line: int | None = None
    """The number of the first line that the router cannot parse."""
    startup_values: tuple[str, ...] = ()
    """The value of load-on-startup, for each model that has the key."""
    models_max: int | None = None
    """The router's --models-max, if it is given."""
    is_command_known: bool = False
    """False if only the file was given, so that the router may have any flags."""


class Preset(NamedTuple):
    """What the router knows of one model."""

    own: Settings
    """The model's section, over the paths that --models-dir found."""
    shared: Settings
    """The section [*]."""
    draft: str | None = None
    """The path of a draft that --models-dir found beside the model."""
    outline: PresetsOutline | None = None
    """None if the router has no presets file."""


class TensorOverride(NamedTuple):
    """Puts the tensors whose names match a regular expression on a device, such as CPU or CUDA1."""

    pattern: str
    device: str


class TextSize(NamedTuple):
    """Bounds on the tokens that any vocabulary makes of a text."""

    most_tokens: int
    least_tokens_in_longest_line: int


class Launch(NamedTuple):
    """What a command line asks of a runtime.

    None stands for the build's own default. data/flags.json says which flags set each field.
    """

    flags: tuple[str, ...] = ()
    """Every word that follows the program's name, in order, with secrets masked."""
    bench_words: tuple[str, ...] = ()
    """For llama-bench, its own words, of which `flags` are a translation. Secrets are masked."""
    variables: tuple[tuple[str, str], ...] = ()
    """The LLAMA_ variables that the program has, whether or not it reads them. Secrets are masked."""
    unread: tuple[tuple[str, str], ...] = ()
    """Pairs of a flag and a value that could not be read, and so set no field."""
    paths: tuple[tuple[str, str], ...] = ()
    """For each word that was looked up on disk, whether it names a "file", a "folder" or "nothing"."""
    prompt_size: TextSize | None = None
    """Bounds on the number of tokens in the prompt that --file names. None if no such file was read."""
    mmap: bool = True
    """Whether the weights are mapped from the file, rather than read into memory."""
    mlock: bool = False
    """Whether the weights are locked in RAM, so that they cannot be paged out."""
    direct_io: bool = False
    """Whether the weights are read past the system's cache of files."""
    mmproj: str | None = None
    """The path or URL of the multimodal projector."""
    mmproj_auto: bool = True
    """Whether -hf also downloads the repo's projector."""
    mmproj_offload: bool = True
    """Whether the projector goes on the first GPU."""
    jinja: bool | None = None
    """Whether the chat template is run as Jinja, rather than matched to a built-in one."""
    template: str | None = None
    """A chat template, or a built-in one's name, to use in place of the model's."""
    template_file: str | None = None
    """The path of a chat template to use in place of the model's."""
    template_variables: tuple[tuple[str, str], ...] = ()
    """The name and the JSON of each variable that the chat template is given. The last of a name counts."""
    prompt_format: str | None = None
    """What Ollama is given to make prompts with, in words. It is empty for a manifest that has nothing."""
    skips_chat_parsing: bool = False
    """Whether answers are passed on as plain text, with no grammar for tools or a schema."""
    draft: str | None = None
    """The path of the draft model for speculative decoding."""
    draft_repo: str | None = None
    """The repo to take the draft from, as OWNER/REPO[:TAG]. `draft` then names a file in it."""
    draft_context: int | None = None
    """The length of the draft's context, on builds that let it differ from the model's."""
    spec_type: str | None = None
    """The kinds of speculative decoding, separated by commas."""
    draft_depth: int | None = None
    """The most tokens that are drafted in one step."""
    draft_cache_k: str = "f16"
    """The type of the draft's K cache."""
    draft_cache_v: str = "f16"
    """The type of the draft's V cache."""
    overrides: tuple[tuple[str, tuple[str, Any]], ...] = ()
    """Metadata that replaces the file's, as (key, (type, value)). The type is int, float, bool or str."""
    context: int | None = None
    """The context's length in tokens, for all slots together. 0 is the model's training length."""
    batch: int | None = None
    """The most tokens that are submitted at once (n_batch)."""
    ubatch: int | None = None
    """The most tokens that are computed at once (n_ubatch): the micro-batch."""
    slots: int | None = None
    """How many sequences are served in parallel. -1 leaves it to the server."""
    kv_unified: bool | None = None
    """Whether all slots share one KV cache."""
    kv_offload: bool = True
    """Whether each layer's cache is on that layer's device, rather than on the CPU."""
    op_offload: bool = True
    """Whether a GPU also multiplies by the weights that are in RAM, while a prompt is read."""
    pipeline: bool = True
    """Whether several GPUs may work on different micro-batches at once. No flag sets it."""
    cache_k: str = "f16"
    """The type of the K cache."""
    cache_v: str = "f16"
    """The type of the V cache."""
    flash: str | None = None
    """Flash attention: "on", "off", "auto", or "bare" for the flag without a value."""
    swa_full: bool = False
    """Whether sliding-window layers cache the whole context."""
    gpu_layers: int | None = None
    """The most layers to put on GPUs. The output counts as a layer."""
    tensor_split: tuple[float, ...] = ()
    """Each GPU's share of the layers. If empty, they are shared in proportion to free memory."""
    split_mode: str = "layer"
    """How the model is spread over GPUs: "none", "layer", "row" or "tensor"."""
    main_gpu: int = 0
    """The GPU that holds the model when `split_mode` is "none"."""
    placements: tuple[TensorOverride, ...] = ()
    """Tensors to put elsewhere than their layer. The first that matches a tensor applies."""
    fit: bool | None = None
    """Whether the runtime reduces the context and the GPU layers until the model fits."""
    fit_context: int | None = None
    """The shortest context that fitting may choose."""
    fit_margins: tuple[float, ...] = (1024,)
    """The MiB that fitting leaves free on each device. The last also applies to any further devices."""
    devices: tuple[int, ...] | None = None
    """The numbers of the GPUs to use. None is all of them, and an empty tuple is none."""
    slot_context: int | None = None
    """The context's length for each slot, which applies if `context` is not given."""
    adapters: tuple[str, ...] = ()
    """The paths of the LoRA adapters."""
    control_vectors: tuple[str, ...] = ()
    """The paths of the control vectors."""
    embedding: bool = False
    """Whether it serves embeddings rather than text."""
    reranking: bool = False
    """Whether it serves scores for ranking documents."""
    pooling: str | None = None
    """How the embeddings of a text's tokens are combined: "none", "mean", "cls", "last" or "rank"."""
    image_max_tokens: int | None = None
    """The most tokens that an image becomes, for projectors that take images of any size."""
    unmodelled: tuple[str, ...] = ()
    """Descriptions of the placements that it asks for, and that the memory estimate does not model."""
    fast_forward: bool = True
    """Whether KoboldCpp reuses the part of the context that is unchanged since the last request."""
    program: str = "server"
    """The kind of program that is run, as in `Command.kind`. No flag sets it."""
    is_program_named: bool = False
    """Whether the user gave the program, rather than only flags for it. No flag sets it."""
    is_unified_program: bool = False
    """Whether the program is started as `llama COMMAND`. No flag sets it."""
    presets: PresetsOutline | None = None
    """The presets file of the router that starts it. No flag sets it."""
    has_own_front_end: bool = False
    """Whether the runtime sets up llama.cpp by itself, rather than run llama-server. No flag sets it."""
    as_typed: bool = True
    """Whether the build gets exactly these flags, so that their spelling can be checked. No flag sets it."""
    backend: str | None = None
    """The back end, as table/backends.py names it, or None if nothing tells it. No flag sets it."""
    backend_is_usual: bool = True
    """Whether the back end's compile options and card may be taken to be the usual ones. No flag sets it."""
    expert_cache: int = 0
    """The MiB on the GPUs for a cache of the experts that are in RAM."""

    @property
    def unmodelled_memory(self) -> tuple[str, ...]:
        """Descriptions of all that it asks for which the memory estimate does not model."""
        if self.expert_cache:
            return (*self.unmodelled, "a cache of experts")
        return self.unmodelled

    @property
    def flag_words(self) -> tuple[str, ...]:
        """The names of its flags. The cells of a sweep that differ only in values have the same."""
        return tuple(word.partition("=")[0].replace("_", "-") for word in self.flags if word.startswith("-"))

    @property
    def spec_types(self) -> tuple[str, ...]:
        """The values of --spec-type."""
        return tuple(filter(None, (self.spec_type or "").split(",")))

    @property
    def drafts_with_mtp(self) -> bool:
        """Whether it drafts with the model's own multi-token prediction block."""
        return "draft-mtp" in self.spec_types

    @property
    def cache_types(self) -> tuple[str, ...]:
        """The types of the K and V caches, of the model and of the draft."""
        return self.cache_k, self.cache_v, self.draft_cache_k, self.draft_cache_v


class UnreadableCompanion(NamedTuple):
    """A companion that is absent, or that is no GGUF file."""

    role: CompanionRole
    name: str
    """Its path as the user wrote it."""
    code: str
    """The code of the InputError that reading it raised."""
    reason: str
    fix: str | None
