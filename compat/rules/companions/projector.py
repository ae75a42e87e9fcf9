"""Checks of the multimodal projector (the mmproj file): its type, its keys, its tensors and its width."""

from typing import NamedTuple

from ...header.facts import Facts
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, quote
from ..base import Findings, RuleContext, Unchecked, printed, render
from ..file import names
from ..file.tensor_table import extent
from ..keys import RECONVERT
from ..layout import input_width
from . import about, container_findings, file_name, not_analysed, unsettled
from .encoder_shapes import size_findings

LOADER = "projectors/loader"
ENCODERS = "projectors/encoders"
_TYPES = "projectors/types"
_GENERAL_TYPE_KEY = "clip.projector_type"
_PATCH_EMBEDDINGS = ".patch_embd.weight"
_TENSOR_PREFIXES = {"vision": "v", "audio": "a"}

OWN_PROJECTOR = "Use the mmproj file from this model's own repo."
_IF_FETCHED = "With -hf, the runtime downloads this projector and fails on it. The model loads without it."
_WITHOUT_PROJECTOR = ("--no-mmproj",)


class Encoder(NamedTuple):
    """One of the encoders in a projector's file."""

    modality: str
    """The prefix of its keys: "vision", "audio" or "gen.audio"."""
    type: str
    """The projector type that the build takes it for. Empty if it finds none."""


def encoders_of(projector: Facts, build: Capabilities) -> list[Encoder]:
    """The encoders that the build loads from a projector. Mirrors `clip_init`."""
    encoders = []
    for modality, description in build.all(ENCODERS).items():
        flag = projector.header.metadata.get(description["flag"])
        if flag and flag.data is True:
            encoders.append(Encoder(modality=modality, type=_type_of(projector, modality, build)))
    without_audio = build.get(LOADER, "types-without-audio") or ()
    if any(encoder.modality == "vision" and encoder.type in without_audio for encoder in encoders):
        return [encoder for encoder in encoders if encoder.modality != "audio"]
    return encoders


def _type_of(projector: Facts, modality: str, build: Capabilities) -> str:
    for key in (_GENERAL_TYPE_KEY, f"clip.{modality}.projector_type"):
        name = projector.header.text(key)
        if name and build.has("projector_key", key):
            return name
    return build.get(LOADER, "default-type") or ""


def contents(projector: Facts, encoder: Encoder, build: Capabilities) -> Findings:
    """Check the keys of one encoder and, if they are right, its tensors."""
    of_type = build.get(_TYPES, encoder.type) or {"keys": {}, "tensors": []}
    keys = build.get(ENCODERS, encoder.modality)["keys"] | of_type["keys"]
    wanted_types = {key.format(prefix=encoder.modality): wanted for key, wanted in keys.items()}
    key_findings = list(_key_findings(projector, wanted_types, build))
    yield from key_findings
    if key_findings:
        return
    layer_tensors = _layer_tensors(projector, encoder, build)
    needed = [*layer_tensors, *of_type["tensors"]]
    is_vision_transformer = encoder.modality == "vision" and layer_tensors
    if is_vision_transformer and not any(name.endswith(_PATCH_EMBEDDINGS) for name in projector.tensors):
        needed.append(f"v{_PATCH_EMBEDDINGS}")  # older loaders do not ask for it, but the graph does
    missing = tuple(name for name in needed if name not in projector.tensors)
    if missing:
        yield Finding(
            code="missing-tensor",
            effect="fails",
            message=f"This build needs {format_list(missing)}, which the file lacks.",
            subjects=missing,
            prints=_printed(build, "missing-tensor", missing[0]),
            fix=RECONVERT,
        )


def _key_findings(projector: Facts, wanted_types: dict[str, str], build: Capabilities) -> Findings:
    metadata = projector.header.metadata
    missing = tuple(key for key in wanted_types if key not in metadata)
    if missing:
        is_array = wanted_types[missing[0]] == "arr"  # for some of those, the message is another
        yield Finding(
            code="missing-key",
            effect="fails",
            message=f"This build needs {format_list(missing)}, which the file lacks.",
            subjects=missing,
            prints=None if is_array else _printed(build, "missing-key", missing[0]),
            fix=RECONVERT,
        )
    for key, wanted in wanted_types.items():
        if key in metadata and metadata[key].type != wanted:
            yield Finding(
                code="wrong-key-type",
                effect="fails",
                message=f"{key} is stored as {metadata[key].type}; this build reads it only as {wanted}.",
                subjects=(key,),
                fix=RECONVERT,
                blame="file",
            )


def _layer_tensors(projector: Facts, encoder: Encoder, build: Capabilities) -> list[str]:
    prefix = _TENSOR_PREFIXES.get(encoder.modality)
    if not prefix or not build.has(_TYPES, encoder.type):
        return []
    exempt_types = build.get(LOADER, "layer-tensors") or {}
    patterns = [pattern for pattern, exempt in exempt_types.items() if encoder.type not in exempt]
    stated = projector.header.integer(f"clip.{encoder.modality}.block_count") or 0
    layer_count = min(stated, len(projector.tensors) + 1)  # a header may state any number
    names = []
    for layer in range(layer_count):
        has_experts = f"{prefix}.blk.{layer}.ffn_gate_exps.weight" in projector.tensors
        for pattern in patterns:
            if not (has_experts and ".ffn_" in pattern):
                names.append(pattern.format(prefix=prefix, layer=layer))
    return names


def _printed(build: Capabilities, check: str, name: str) -> str | None:
    wording = build.get(LOADER, check)
    if not wording:
        return None
    return render(build, wording, name)


def projector(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build loads the projector, and that it fits the model.

    Mirrors `mtmd_model_loader` (the type, keys and tensors) and the `mtmd_context` constructor (the width).
    """
    if not context.projector or not context.has_model_keys:
        return
    items = _check_projector(context, context.projector, build)
    for item in about("projector", file_name(context.projector), items):
        if not isinstance(item, Finding) or context.projector_role == "named":
            yield item
        elif context.projector_role == "fetched":
            yield item._replace(flags=_WITHOUT_PROJECTOR)
        elif item.effect == "fails":  # a projector that is merely listed need not be loaded at all
            yield item._replace(effect="warns", fix=_IF_FETCHED, flags=_WITHOUT_PROJECTOR)


def _check_projector(context: RuleContext, mmproj: Facts, build: Capabilities) -> Findings:
    yield from container_findings(mmproj, build)
    if mmproj.summary.kind != "projector":
        yield _mismatch(f"This is not a projector, but a GGUF of kind '{mmproj.summary.kind}'.")
        return
    if not build.all(ENCODERS):
        yield from _check_stated_types(mmproj, build)
        return
    encoders = encoders_of(mmproj, build)
    if not encoders:
        yield Finding(
            code="unknown-projector",
            effect="fails",
            message="It declares no kind of encoder that this build knows.",
            fix=RECONVERT,
        )
    yield Unchecked(
        "Most values of the projector's keys, and the shapes that are particular to its type.",
        is_actionable=False,
    )
    for encoder in encoders:
        type_finding = _type_finding(mmproj, encoder, build)
        if type_finding:
            yield type_finding
            continue
        faults = list(contents(mmproj, encoder, build))
        if not faults and encoder.modality == "vision":
            faults += size_findings(mmproj, encoder.type)
        if faults and build.all("translated_architecture"):
            faults = [unsettled("llama.cpp would refuse it, but this runtime may convert it while loading.")]
        yield from faults
        yield from _check_width(context, mmproj, encoder, build, is_complete=not faults)


def _check_stated_types(mmproj: Facts, build: Capabilities) -> Findings:
    """Check a projector on a build of which only the names of its types are known."""
    lacking = [name for name in mmproj.summary.projector_types if not build.has("projector", name)]
    for name in dict.fromkeys(lacking):
        yield _unknown_type(name, build)
    if not lacking:
        yield not_analysed("a projector's keys and tensors")


def _type_finding(mmproj: Facts, encoder: Encoder, build: Capabilities) -> Finding | None:
    header = mmproj.header
    stated = header.text(_GENERAL_TYPE_KEY) or header.text(f"clip.{encoder.modality}.projector_type")
    if stated and not build.has("projector", stated):
        return _unknown_type(stated, build)
    if stated and stated != encoder.type:
        return Finding(
            code="unknown-projector",
            effect="fails",
            message="The file states its type separately for vision and audio, which this build cannot read.",
            subjects=(stated,),
            fix="Get another conversion of the projector.",
        )
    if not encoder.type:
        return Finding(
            code="unknown-projector",
            effect="unknown" if build.all("translated_architecture") else "fails",
            message=f"The file does not state the type of its {encoder.modality} encoder, "
            "and this build assumes none.",
            prints=printed(build, "unknown-projector", ""),
            fix=RECONVERT,
        )
    return None


def _unknown_type(name: str, build: Capabilities) -> Finding:
    return names.unknown_name(
        build,
        code="unknown-projector",
        feature="projector",
        name=name,
        message=f"This build has no projector type {quote(name)}.",
        prints=printed(build, "unknown-projector", name),
    )


def _mismatch(message: str, prints: str | None = None) -> Finding:
    return Finding(
        code="projector-mismatch",
        effect="fails",
        message=message,
        prints=prints,
        fix=OWN_PROJECTOR,
        blame="file",
    )


def _check_width(
    context: RuleContext, mmproj: Facts, encoder: Encoder, build: Capabilities, *, is_complete: bool
) -> Findings:
    """Compare the encoder's output width with the model's input width, if the build does."""
    model_widths = input_width(context, build) or {context.facts.summary.embedding_length or 0}
    if not build.has("behaviour", "projector-width") or not any(model_widths):
        return
    # The tensor and axis from which `mtmd_model::n_mmproj_embd` takes the output width.
    output = build.get("projector_width", encoder.type)
    tensor = mmproj.tensors.get(output["tensor"]) if output else None
    if not tensor:
        # Converters also state the width in this key, but the runtime reads it only for some types.
        stated = mmproj.header.integer(f"clip.{encoder.modality}.projection_dim")
        if is_complete and (output or stated not in model_widths):
            yield unsettled(
                "The header does not tell whether it fits this model: their widths cannot be compared."
            )
        return
    width = extent(tensor, axis=output["axis"])
    if width not in model_widths:
        finding = _mismatch(
            f"Its output width is {width}, but the model's input width is {min(model_widths)}, "
            "so it belongs to another model.",
            prints=printed(build, "projector-width", max(model_widths), width),
        )
        yield finding._replace(subjects=(tensor.name,))
