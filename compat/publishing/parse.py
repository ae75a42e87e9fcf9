"""Reads a source model's configuration, tokenizer and chat template, as the transformers library does.

The tokenizer's hash mirrors `get_vocab_base_pre` of llama.cpp's converter.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..sources import source_model
from ..sources.source_model import (
    TOKENIZER,
    JsonObject,
    SourceFiles,
    SourceModel,
    SourceTokenizer,
    TokenizerHashes,
    ids_at,
    list_at,
    object_at,
    objects_at,
    text_at,
)

# A role, and the ones that stand in for it: BERT's CLS and SEP tokens are its BOS and EOS.
_ROLES = {
    "bos": ("bos", "cls"),
    "eos": ("eos", "sep"),
    "unk": ("unk",),
    "sep": ("sep",),
    "mask": ("mask",),
}
_OTHER_FORMAT = re.compile(r".*\.(?:model|tiktoken)|tekken\.json")
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # these take tokenizer.json as it is
_ENCODED_SPACE = "Ġ"


_LFS_POINTER = b"version https://git-lfs"


def parse_tokenizer(tokenizer: JsonObject, settings: JsonObject, names: Sequence[str]) -> SourceTokenizer:
    """Read tokenizer.json, with tokenizer_config.json's `settings`. `names` are those of all the files."""
    model = object_at(tokenizer, "model")
    vocabulary = _vocabulary(model)
    added = _added_tokens(tokenizer, settings)
    texts = vocabulary | {token: entry["content"] for token, entry in added.items()}
    ids = {text: token for token, text in texts.items()}

    around = _added_around_text(tokenizer)
    role_ids = {}
    for role, stand_ins in _ROLES.items():
        candidates = [*(token_text(settings, name) for name in stand_ins), (around or {}).get(role, "")]
        role_ids[role] = [ids[text] for text in candidates if text in ids]
    steps = [*_steps(tokenizer, "pre_tokenizer", "pretokenizers"), *_steps(tokenizer, "decoder", "decoders")]
    is_byte_level = any(step.get("type") == "ByteLevel" for step in steps)
    if around is None and is_byte_level and "add_bos_token" not in settings:
        around = {}
    return SourceTokenizer(
        texts=texts,
        is_whole=bool(vocabulary),
        added=frozenset(added),
        special=frozenset(token for token, entry in added.items() if entry.get("special")),
        merges=[_merge_text(merge) for merge in list_at(model, "merges")],
        is_wordpiece=model.get("type") == "WordPiece" or model.get("continuing_subword_prefix") == "##",
        is_byte_level=is_byte_level,
        has_other_format=any(map(_OTHER_FORMAT.fullmatch, names)),
        role_ids=role_ids,
        adds=_adds(around, settings),
    )


def token_text(settings: JsonObject, role: str) -> str:
    """Return the text of the token that has a role, or ""."""
    key = f"{role}_token"
    return text_at(settings, key) or text_at(object_at(settings, key), "content")


def _vocabulary(model: JsonObject) -> dict[int, str]:
    texts = {token: text for text, token in object_at(model, "vocab").items() if type(token) is int}
    for token, entry in enumerate(list_at(model, "vocab")):  # Unigram's pairs of text and score
        if isinstance(entry, list) and entry and isinstance(entry[0], str):
            texts[token] = entry[0]
    return {token: text for token, text in texts.items() if token >= 0}


def _added_tokens(tokenizer: JsonObject, settings: JsonObject) -> dict[int, JsonObject]:
    decoder = object_at(settings, "added_tokens_decoder")
    entries = [
        {**object_at(decoder, key), "id": int(key)} for key in decoder if re.fullmatch(r"\d{1,9}", key)
    ]
    entries += objects_at(tokenizer, "added_tokens")
    usable = [entry for entry in entries if type(entry.get("id")) is int and text_at(entry, "content")]
    return {entry["id"]: entry for entry in usable if entry["id"] >= 0}


def _merge_text(merge: Any) -> str:
    if isinstance(merge, list):
        return " ".join(str(part).replace(" ", _ENCODED_SPACE) for part in merge)
    return str(merge)


def _steps(tokenizer: JsonObject, stage: str, sequence_key: str) -> list[dict[str, Any]]:
    """Return the steps of one stage, which is a single step or a sequence."""
    step = object_at(tokenizer, stage)
    if not step:
        return []
    return objects_at(step, sequence_key) or [step]


def _added_around_text(tokenizer: JsonObject) -> dict[str, str] | None:
    """Return the texts that the post-processor adds as "bos" and "eos"; None if there is none."""
    processors = _steps(tokenizer, "post_processor", "processors")
    if not processors:
        return None
    around = {}
    for processor in processors:
        for role, key in (("bos", "cls"), ("eos", "sep")):
            for text in list_at(processor, key)[:1]:
                around[role] = str(text)
        pieces = objects_at(processor, "single")
        for role, end in (("bos", pieces[:1]), ("eos", pieces[-1:])):
            for piece in end:
                if "SpecialToken" in piece:
                    around[role] = text_at(object_at(piece, "SpecialToken"), "id")
    return around


def _adds(around: Mapping[str, str] | None, settings: JsonObject) -> dict[str, bool]:
    """Tell what is added. Where the two files disagree, it depends on the tokenizer's class and version."""
    adds = {}
    for role in ("bos", "eos"):
        answers = []
        if around is not None:
            answers.append(role in around)
        setting = settings.get(f"add_{role}_token")
        is_ignored = answers and settings.get("tokenizer_class") in _GENERIC_CLASSES
        if isinstance(setting, bool) and not is_ignored:
            answers.append(setting)
        if len(set(answers)) == 1:
            adds[role] = answers[0]
    return adds


def tokenizer_hashes(tokenizer: JsonObject, settings: JsonObject, text: str) -> TokenizerHashes:
    """Hash the ids that tokenizer.json gives a text. `settings` are tokenizer_config.json's."""
    if not tokenizer:
        return TokenizerHashes(problem=f"the source has no {TOKENIZER}")
    try:
        encodings = _encodings(tokenizer, settings, text)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the library raises plain Exception, and a panic is not even that
        return TokenizerHashes(problem=f"the tokenizers package cannot use {TOKENIZER} ({str(error)[:100]})")
    hashes = (hashlib.sha256(str(ids).encode()).hexdigest() for ids in encodings)
    return TokenizerHashes(values=tuple(dict.fromkeys(hashes)))


def _encodings(description: JsonObject, settings: JsonObject, text: str) -> list[list[int]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json.dumps({**description, "padding": None, "truncation": None}))
    encodings = [tokenizer.encode(text).ids]
    # Some of transformers' classes replace the post-processor with one that follows these settings.
    if "add_bos_token" in settings:
        added = {}
        for role in ("bos", "eos"):
            token = tokenizer.token_to_id(token_text(settings, role))
            added[role] = [token] if settings.get(f"add_{role}_token") and token is not None else []
        encodings.append(added["bos"] + tokenizer.encode(text, add_special_tokens=False).ids + added["eos"])
    return encodings


def parse_source(files: SourceFiles, *, hashed_text: str, inner_configs: list[str]) -> SourceModel:
    """Parse a source model's files, or raise InputError. The other arguments are facts of the converter."""
    documents = {name: _document(files, name) for name in source_model.FILE_NAMES if name.endswith(".json")}
    config = documents[source_model.CONFIG]
    settings = documents[source_model.SPECIAL_TOKENS] | documents[source_model.TOKENIZER_CONFIG]
    hashes = tokenizer_hashes(documents[source_model.TOKENIZER], settings, hashed_text)
    file_digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.contents.items()}
    tokenizer = parse_tokenizer(documents[source_model.TOKENIZER], settings, files.names)
    identity = json.dumps([files.ref, file_digests, tokenizer.has_other_format, hashes])
    return SourceModel(
        ref=files.ref,
        digest=hashlib.sha256(identity.encode()).hexdigest(),
        config=config,
        text_config={**config, **inner_config(config, inner_configs)},
        tokenizer=tokenizer,
        hashes=hashes,
        stop_ids=tuple(ids_at(documents[source_model.GENERATION_CONFIG], "eos_token_id")),
        templates=_templates(files, settings, documents[source_model.PROCESSOR_TEMPLATE]),
        template_tokens={role: token_text(settings, role) for role in ("bos", "eos")},
    )


def inner_config(config: JsonObject, stand_ins: list[str]) -> JsonObject:
    """Return a multimodal model's `text_config`, or the last of its stand-ins. Mirrors `load_hparams`."""
    for key in reversed(stand_ins):
        inner = object_at(config, key)
        if inner:
            return object_at(inner, "text_config") or inner
    return object_at(config, "text_config")


def _document(files: SourceFiles, name: str) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    if name not in files.contents:
        return {}
    content = files.contents[name]
    if content.startswith(_LFS_POINTER):
        raise InputError("unreadable", f"Its {name} is a Git LFS pointer.", "Run `git lfs pull`.", files.ref)
    try:
        document = json.loads(content)  # which tells UTF-8, -16 and -32 apart, with or without a BOM
    except (ValueError, RecursionError) as error:
        message = f"Its {name} is not valid JSON: {str(error)[:100]}."
        raise InputError("unreadable", message, "Download it again, or correct it.", files.ref) from None
    if not isinstance(document, dict):
        raise InputError("unreadable", f"Its {name} does not hold a JSON object.", ref=files.ref)
    return document


def _templates(files: SourceFiles, settings: JsonObject, processor: JsonObject) -> tuple[str, ...]:
    """Return the default chat template. Its own file outranks the JSON files, which rank alike."""
    if source_model.TEMPLATE in files.contents:
        content = files.contents[source_model.TEMPLATE]
        found = [content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n")]
    else:
        found = [text_at(processor, "chat_template"), text_at(settings, "chat_template")]
        named = objects_at(settings, "chat_template")
        found += [text_at(entry, "template") for entry in named if entry.get("name") == "default"]
    return tuple(dict.fromkeys(template for template in found if template.strip()))
