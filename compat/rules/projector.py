"""Checks of the multimodal projector (the mmproj file) that is loaded with the model."""

from ..model import Capabilities, Facts, Finding
from ..util.formatting import quote
from . import names
from .base import Findings, RuleContext, Unchecked, printed
from .companions import about, container_findings, file_name, not_analysed, unsettled
from .keys import RECONVERT
from .layout import input_width
from .projector_contents import ENCODERS, Encoder, contents, encoders_of
from .tensor_table import extent

OWN_PROJECTOR = "Use the mmproj file from this model's own repo."
_IF_FETCHED = "With -hf, the runtime downloads this projector and fails on it. The model loads without it."
_WITHOUT_PROJECTOR = ("--no-mmproj",)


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
    yield Unchecked("The values of the projector's keys, and the shapes of its tensors.")
    for encoder in encoders:
        type_finding = _type_finding(mmproj, encoder, build)
        if type_finding:
            yield type_finding
            continue
        faults = list(contents(mmproj, encoder, build))
        if faults and build.all("translated_architecture"):
            faults = [unsettled("It is not as llama.cpp needs it, but the runtime may rewrite it.")]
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
    stated = header.text("clip.projector_type") or header.text(f"clip.{encoder.modality}.projector_type")
    if stated and not build.has("projector", stated):
        return _unknown_type(stated, build)
    if stated and stated != encoder.type:
        return Finding(
            code="unknown-projector",
            effect="fails",
            message="The file states its type in a per-modality key that this build does not read.",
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
            yield unsettled("The header does not show that its output width is the model's input width.")
        return
    width = extent(tensor, axis=output["axis"])
    if width not in model_widths:
        finding = _mismatch(
            f"Its output width is {width}, but the model's input width is {min(model_widths)}, "
            "so it belongs to another model.",
            prints=printed(build, "projector-width", max(model_widths), width),
        )
        yield finding._replace(subjects=(tensor.name,))
