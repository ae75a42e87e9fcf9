"""Checks of the GGUF container and of a model's shards, which llama.cpp makes before it reads the model."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath

from ...header.facts import Facts, TensorType
from ...header.file_names import is_byte_piece, shard_name
from ...header.records import Header
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, format_size, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, printed
from .tensor_table import REPLACE_FILE, fails_if_checked, foreign_types, invalid_container, table_findings

_ALIGNMENT_KEY = "general.alignment"
_MMAP_ALIGNMENT = 32  # ggml's TENSOR_ALIGNMENT
_ARRAY_TYPE_ID = 9  # GGUF_TYPE_ARRAY

_SPLIT_KEY_TYPES = {"split.count": "u16", "split.no": "u16", "split.tensors.count": "i32"}
_DOWNLOAD_ALL = "Download all shards again, from the same revision."


def version(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build reads the file's GGUF version. Mirrors `gguf_init_from_reader`."""
    highest = build.get("limit", "gguf-version")
    if not highest:
        message = "This build is older than the GGUF format."
    elif highest == 1:
        message = f"This build reads only GGUF version 1; the file is version {context.facts.header.version}."
    else:
        # Versions from 2 on share one layout, so a build that knows any of them reads them all.
        return
    yield Finding(code="unsupported-gguf-version", effect="fails", message=message)


def structure(context: RuleContext, build: Capabilities) -> Findings:
    """Check each shard's byte order, keys and tensor table. Mirrors `gguf_init_from_reader`."""
    for shard in context.facts.shards:
        if shard.header:
            yield from _byte_order(shard.header, build)
            yield from _duplicate_keys(shard.header, build)
            yield from _nested_arrays(shard.header, build)
            yield from _alignment(shard.header, build)
    yield from table_findings(context.facts, build)


def _byte_order(header: Header, build: Capabilities) -> Findings:
    if not header.big_endian:
        return
    version_as_misread = header.version << 24
    yield Finding(
        code="invalid-container",
        effect="fails",
        message="The file is big-endian, so it loads only on big-endian machines such as IBM Z.",
        prints=printed(build, "wrong-endianness", version_as_misread),
        fix="Get the little-endian file.",
        blame="file",
    )


def _duplicate_keys(header: Header, build: Capabilities) -> Findings:
    keys = header.repeated_keys
    if not keys:
        return
    line = printed(build, "duplicate-key", keys[0])
    if line:
        yield invalid_container(
            message=f"The header has duplicate keys: {format_list(map(quote, keys))}.",
            subjects=keys,
            prints=line,
        )


def _nested_arrays(header: Header, build: Capabilities) -> Findings:
    keys = tuple(key for key, value in header.metadata.items() if value.item_type == "arr")
    if not keys:
        return
    first_key = keys[0]
    yield invalid_container(
        message=f"{quote(first_key)} is an array of arrays, which GGUF allows but llama.cpp does not.",
        subjects=keys,
        prints=printed(build, "nested-array", first_key, _ARRAY_TYPE_ID),
    )


def _alignment(header: Header, build: Capabilities) -> Findings:
    alignment = header.metadata.get(_ALIGNMENT_KEY)
    if alignment is None:
        return
    if alignment.type != "u32":
        yield invalid_container(
            message=f"The alignment is stored as {alignment.type}, not u32.",
            subjects=(_ALIGNMENT_KEY,),
            prints=printed(build, "alignment-type", _ALIGNMENT_KEY, "u32", alignment.type),
        )
    elif not _is_power_of_two(alignment.data):
        # Builds without this check pad with a bit mask, so they may look for the data in the wrong place.
        line = printed(build, "alignment-power", alignment.data)
        yield invalid_container(
            effect=fails_if_checked(line),
            message=f"The alignment, {alignment.data}, is not a power of two.",
            subjects=(_ALIGNMENT_KEY,),
            prints=line,
        )


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _tensor_ends(header: Header, types: Mapping[int, TensorType]) -> Iterator[int]:
    """Yield for each tensor the file size that is needed to hold its data."""
    data_start = header.data_start
    for tensor in header.tensors:
        size = 1  # a tensor of an unknown type needs at least one byte
        if tensor.type in types:
            size = types[tensor.type].bytes_of(tensor.shape)
        yield data_start + tensor.offset + size


def data_end(header: Header, types: Mapping[int, TensorType]) -> int:
    """Return the file size that the header's tensors need."""
    return max(_tensor_ends(header, types), default=header.length)


@memoize
def _needed_sizes(facts: Facts) -> dict[str, int]:
    return {shard.name: data_end(shard.header, facts.types) for shard in facts.shards if shard.header}


def bounds(context: RuleContext, build: Capabilities) -> Findings:
    """Check that every tensor's data is within its file. Mirrors the `llama_tensor_weight` constructor."""
    facts = context.facts
    for shard in facts.shards:
        if not shard.header or shard.size is None:
            continue
        missing_bytes = _needed_sizes(facts)[shard.name] - shard.size
        # With a fork's tensor type, the sizes computed from upstream's types are wrong.
        if missing_bytes <= 0 or foreign_types(facts):
            continue
        ends = zip(shard.header.tensors, _tensor_ends(shard.header, facts.types), strict=True)
        first_cut_off = next(tensor for tensor, end in ends if end > shard.size)

        file = "The file"
        if len(facts.shards) > 1:
            file = shard.name
        amount = format_size(missing_bytes)
        if missing_bytes >= 1024:
            amount += f" ({missing_bytes:,} bytes)"
        fix = "Resume or repeat the download."
        if is_byte_piece(shard.name):
            fix = "This is one piece of a file that was cut into raw pieces. Join them with `cat`."
        yield Finding(
            code="truncated-file",
            effect="fails",
            message=f"{file} is incomplete: it is cut short by {amount}.",
            subjects=(shard.name,),
            prints=printed(build, "data-bounds", first_cut_off.name),
            fix=fix,
            blame="file",
        )


def mapping(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the data is aligned for mmap. Mirrors `ggml_backend_cpu_buffer_from_ptr`."""
    if not context.launch.mmap:
        return
    if not any(_is_misaligned_for_mmap(shard.header) for shard in context.facts.shards if shard.header):
        return
    line = printed(build, "mapped-alignment")
    if not line:
        return
    without_mmap: tuple[str, ...] = ("--no-mmap",)
    if build.has("arguments/server", "--load-mode"):
        without_mmap = ("--load-mode", "none")
    yield Finding(
        code="invalid-container",
        effect="fails",
        message="The file's alignment is too small for mmap, which needs the tensor data to start "
        f"at a multiple of {_MMAP_ALIGNMENT} bytes.",
        subjects=(_ALIGNMENT_KEY,),
        prints=line,
        fix=REPLACE_FILE,
        blame="file",
        flags=without_mmap,
    )


def _is_misaligned_for_mmap(header: Header) -> bool:
    # An alignment that is not a power of two is reported by `structure`.
    if not header.tensors or not _is_power_of_two(header.alignment):
        return False
    return header.data_start % _MMAP_ALIGNMENT != 0


def shards(context: RuleContext, build: Capabilities) -> Findings:
    """Check that a split model's shards are present and agree.

    Mirrors the `llama_model_loader` constructor and `llama_get_list_splits`.
    """
    facts = context.facts
    count = facts.header.integer("split.count") or 0
    loads_shards = build.has("behaviour", "first-shard")
    if loads_shards:
        yield from _split_keys(facts.header, count, build)
    if count < 2:
        return
    if not loads_shards:
        yield Finding(
            code="sharded-unsupported",
            effect="fails",
            message=f"This build cannot load a model in {count} shards.",
            fix="Join the shards with `llama-gguf-split --merge`.",
        )
    elif build.has("behaviour", "merges-shards"):
        yield Finding(
            code="sharded-unsupported",
            effect="warns",
            message=f"This runtime cannot directly pull or load a model in {count} shards.",
            fix="Download the shards and import them with `ollama create`, which joins them.",
        )

    file_name = facts.shards[0].name
    parsed_name = shard_name(file_name)
    index = facts.header.integer("split.no")
    if index:
        first = "the file whose name ends in -00001-of-NNNNN.gguf"
        if parsed_name:
            first = parsed_name.sibling(1)
        yield _missing_shard(
            message=f"This is shard {index + 1} of {count}, but loading must start from the first.",
            subjects=(file_name,),
            prints=printed(build, "first-shard", index, file_name),
            fix=f"Load {first}.",
        )
    elif not parsed_name or parsed_name.number != 1 or parsed_name.total != count:
        yield _misnamed(facts, count, build)
    else:
        yield from _absent_shards(facts, build)
        yield from _wrong_shards(facts, build)
        yield from _tensor_total(facts, build)


def _missing_shard(*, message: str, subjects: tuple[str, ...] = (), prints: str | None, fix: str) -> Finding:
    return Finding(
        code="missing-shard",
        effect="fails",
        message=message,
        subjects=subjects,
        prints=prints,
        fix=fix,
        blame="file",
    )


def _split_keys(header: Header, count: int, build: Capabilities) -> Findings:
    is_split = count > 1
    for key, expected_type in _SPLIT_KEY_TYPES.items():
        # The loader reads the other keys only if the count says that the model is split.
        if not is_split and key != "split.count":
            continue
        value = header.metadata.get(key)
        if value is None and is_split:
            yield Finding(
                code="missing-key",
                effect="fails",
                message=f"The shard lacks the key {key}.",
                subjects=(key,),
                prints=printed(build, "missing-key", key),
                fix=_DOWNLOAD_ALL,
                blame="file",
            )
        elif value is not None and value.type != expected_type:
            yield Finding(
                code="wrong-key-type",
                effect="fails",
                message=f"{key} is stored as {value.type}, not {expected_type}.",
                subjects=(key,),
                prints=printed(build, "key-type", key, value.type, expected_type),
                fix="Split the model again with llama-gguf-split.",
                blame="file",
            )


def _misnamed(facts: Facts, count: int, build: Capabilities) -> Finding:
    shard = facts.shards[0]
    largest_expected_size = data_end(facts.header, facts.types) + facts.header.alignment
    if shard.size is not None and shard.size > largest_expected_size:
        message = (
            f"This is the first of {count} shards, followed by extra data. "
            "That happens when shards are joined with cat."
        )
        fix = "Keep the shards as separate files, or join them with `llama-gguf-split --merge`."
    else:
        message = (
            f"This is the first of {count} shards, but its name does not show that, "
            "so the runtime cannot find the others."
        )
        expected_name = f"{PurePath(shard.name).stem}-00001-of-{count:05}.gguf"
        fix = f"Restore the shards' names, such as {expected_name}."
    return _missing_shard(
        message=message, subjects=(shard.name,), prints=printed(build, "shard-name", shard.name), fix=fix
    )


def _absent_shards(facts: Facts, build: Capabilities) -> Findings:
    names = tuple(shard.name for shard in facts.shards if not shard.header and not shard.problem)
    if names:
        yield _missing_shard(
            message=f"Missing {len(names):,} of {len(facts.shards):,} shards: {format_list(names)}.",
            subjects=names,
            prints=printed(build, "shard-absent", names[0]),
            fix="Put every shard in the same folder as the first.",
        )


def _wrong_shards(facts: Facts, build: Capabilities) -> Findings:
    for expected_index, shard in enumerate(facts.shards):
        if shard.problem:
            yield Finding(
                code="truncated-file",
                effect="fails",
                message=f"{shard.name} is incomplete or damaged. {shard.problem}",
                subjects=(shard.name,),
                prints=printed(build, "shard-absent", shard.name),
                fix="Download it again.",
                blame="file",
            )
            continue
        if not shard.header:
            continue
        index = shard.header.integer("split.no") or 0
        if index == expected_index:
            continue
        line = printed(build, "shard-number", index, shard.name, expected_index)
        if line:
            yield _missing_shard(
                message=f"{shard.name} does not contain shard {expected_index + 1}.",
                subjects=(shard.name,),
                prints=line,
                fix=_DOWNLOAD_ALL,
            )


def _tensor_total(facts: Facts, build: Capabilities) -> Findings:
    declared = facts.header.integer("split.tensors.count")
    actual = len(facts.tensors)
    if facts.whole and declared is not None and declared != actual:
        yield _missing_shard(
            message=f"The shards contain {actual} tensors, but the first shard declares {declared}.",
            prints=printed(build, "shard-total", declared, actual),
            fix=_DOWNLOAD_ALL,
        )
