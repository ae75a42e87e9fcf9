"""Checks of a model that is split into shards. What makes it one is `split.count`, not the file's name."""

from pathlib import PurePath

from ..model import Capabilities, Facts, Finding, Header
from ..util.file_names import shard_name
from ..util.formatting import format_list
from .base import Findings, RuleContext, printed
from .container import data_end

_KEY_TYPES = {"split.count": "u16", "split.no": "u16", "split.tensors.count": "i32"}
_DOWNLOAD_ALL = "Download all shards again, from the same revision."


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
    for key, expected_type in _KEY_TYPES.items():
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
