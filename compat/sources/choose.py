"""Chooses among a repo's files by their names: for a reference, or as llama.cpp's -hf does."""

import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from ..errors import ASK_CONVERTIBLE, InputError
from ..header.file_names import is_companion_name, shard_name
from ..util.formatting import closest_match, format_list, quote
from .records import DRAFT_TYPES, File, Listing, NoGgufError, PresetsError, Selection, draft_types
from .references import DEFAULT_REVISION, DownloadRules, HubRef

QUANT_LABEL = r"(?i)(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F(?:P)?\d+\w*|MXFP\d\w*|NVFP\d\w*))(?=[-.]|$)"

_PRESETS = "preset.ini"
_MAX_QUANTS_SHOWN = 30


class TagMatch(NamedTuple):
    """The files that a tag such as `F16` selects.

    They can differ because many builds do not anchor the tag on the left, so that F16 can pick BF16.
    """

    best: str | None
    """The file with exactly that quant or name; failing that, the other one."""
    llama_cpp: str | None
    """The file that those builds of llama.cpp would download."""


def ggufs(paths: Iterable[str]) -> list[str]:
    """The GGUF files among the paths. Of a split model, only the lowest-numbered shard that is there."""
    lowest_by_model: dict[str, str] = {}
    for path in paths:
        if not path.lower().endswith(".gguf"):
            continue
        model = path
        shard = shard_name(path)
        if shard:
            model = shard.sibling(1)
        lowest_by_model[model] = min(path, lowest_by_model.get(model, path))
    return list(lowest_by_model.values())


def models(paths: Iterable[str]) -> list[str]:
    """The GGUF files that are not named like a projector, draft or importance matrix."""
    return [path for path in ggufs(paths) if not is_companion_name(PurePosixPath(path).name)]


def label(path: str) -> str:
    """The quant that a file's name states, or else the name without its extension."""
    stem = _stem(path)
    quants: list[str] = re.findall(QUANT_LABEL, stem)
    if quants:
        return quants[-1]
    return stem


def by_tag(paths: list[str], tag: str) -> TagMatch:
    """Find the file that the tag of `OWNER/REPO:TAG` means."""
    candidates = models(paths)
    llama_cpp = _first_containing(candidates, tag, anchored=False)
    wanted = tag.lower()
    for path in candidates:
        if label(path).lower() == wanted:
            return TagMatch(best=path, llama_cpp=llama_cpp)
    for path in ggufs(paths):
        if wanted in (path.lower(), PurePosixPath(path).name.lower()):
            return TagMatch(best=path, llama_cpp=llama_cpp)
    return TagMatch(best=llama_cpp, llama_cpp=llama_cpp)


def as_llama_cpp(paths: list[str], tag: str | None, rules: DownloadRules) -> str | None:
    """The model that a build downloads for a tag, or for none. Mirrors `find_best_model`."""
    candidates = _downloadable(paths, rules)
    for wanted in [tag] if tag else rules.default_tags:
        path = _first_containing(candidates, wanted, anchored=rules.anchors_tag)
        if path:
            return path
    if tag and not rules.ignores_unknown_tag:
        return None
    return next(iter(candidates), None)


def side_file(paths: list[str], model: str, tag: str | None = None) -> str | None:
    """Choose the projector or draft for a model, from the model's folder or one above it.

    The deepest folder wins, then the very tag, then the nearest bit width. Mirrors `find_best_sibling`.
    """
    bits = _first_number(tag) if tag else _bit_width(model)

    def rank(path: str) -> tuple[int, bool, int]:
        has_tag = tag is not None and f"-{tag.upper()}." in path.upper()
        return -path.count("/"), not has_tag, abs(_bit_width(path) - bits)

    folders = PurePosixPath(model).parents or [PurePosixPath()]
    candidates = [path for path in paths if path.endswith(".gguf") and PurePosixPath(path).parent in folders]
    return min(candidates, key=rank, default=None)


def _side_drafts(ref: HubRef, paths: list[str], model: str) -> list[str]:
    """The best draft of each kind that the build knows. Mirrors `common_download_get_hf_plan`."""
    rules = ref.download_rules
    tag = _given_tag(ref) if rules.drafts_by_tag else None
    marks = [mark for mark in DRAFT_TYPES if rules.skipped_names is None or mark in rules.skipped_names]
    kinds = ([path for path in paths if mark in posixpath.basename(path)] for mark in marks)
    return list(filter(None, (side_file(of_kind, model, tag) for of_kind in kinds)))


def _side_file_of_draft_repo(ref: HubRef, paths: list[str]) -> str | None:
    """The file that -hfd takes in the place of a whole model. Mirrors `common_models_handler_apply`."""
    rules = ref.download_rules
    if ref.draft_types is None or not rules.draft_repo_has_side_files:
        return None
    model = as_llama_cpp(paths, _given_tag(ref), rules)
    if not model and not rules.drafts_by_tag:
        return None
    takes_any = rules.infers_draft_type and not ref.draft_types
    for path in _side_drafts(ref, paths, model or ""):
        if takes_any or set(draft_types(path)).intersection(ref.draft_types):
            return path
    return None


def _given_tag(ref: HubRef) -> str | None:
    return None if ref.tag == "latest" else ref.tag


def _downloadable(paths: list[str], rules: DownloadRules) -> list[str]:
    """The files that a build takes for models. Mirrors `gguf_filename_is_model`."""
    if rules.skipped_names is None:
        return models(paths)
    return [
        path
        for path in ggufs(paths)
        if path.endswith(".gguf")
        and not any(skipped in PurePosixPath(path).name for skipped in rules.skipped_names)
    ]


def _first_containing(paths: list[str], tag: str, *, anchored: bool) -> str | None:
    start = r"(?:^|[-./])" if anchored else ""
    for path in paths:
        if re.search(rf"(?i){start}{re.escape(tag)}[.-]", path):
            return path
    return None


def _stem(path: str) -> str:
    shard = shard_name(path)
    if shard:
        return PurePosixPath(shard.prefix).name
    return PurePosixPath(path[: -len(".gguf")]).name


def _bit_width(path: str) -> int:
    return _first_number(re.split(r"[-.]", _stem(path))[-1])


def _first_number(text: str) -> int:
    digits = re.search(r"\d{1,9}", text)
    if not digits:
        return 0
    return int(digits.group())


def select_in_repo(ref: HubRef, paths: list[str], file_at: Callable[[str], File]) -> Selection:
    """Select among `paths`, which are all the files of the repo. `file_at` describes one of them."""
    projectors = [path for path in paths if "mmproj" in posixpath.basename(path)]

    def with_side_files(path: str) -> File:
        model = file_at(path)
        projector = side_file(projectors, path)
        if projector:
            model = model._replace(projector=file_at(projector))
        if draft_types(model.name):
            return model
        return model._replace(side_drafts=tuple(map(file_at, _side_drafts(ref, paths, path))))

    if ref.as_llama_cpp and _PRESETS in paths:
        if ref.download_rules.repo_presets == "router":
            raise PresetsError(file_at(_PRESETS))
        if ref.download_rules.repo_presets == "section" and ref.draft_types is None:
            message = "This build takes its settings from the repo's preset.ini, which is not followed."
            raise InputError("preset", message, "Download that file, and check it as a launch file.")
    if ref.path in paths:
        return Selection(files=(with_side_files(ref.path),))

    folder = posixpath.join(ref.path, "")
    inside = [path for path in paths if path.startswith(folder)]
    if ref.path and not inside:
        raise _no_such_path(ref, paths)
    listing = None
    if ref.tag is None and ref.revision == DEFAULT_REVISION:
        listing = Listing(prefix=ref.prefix + folder, present=frozenset(ref.prefix + path for path in inside))
    models = ggufs(inside)
    if not models:
        raise _no_gguf(ref, inside, Selection(files=(), listed=True, listing=listing))
    if ref.tag is None:
        return Selection(files=tuple(with_side_files(path) for path in models), listed=True, listing=listing)

    draft = _side_file_of_draft_repo(ref, paths)
    if draft:
        return Selection(files=(file_at(draft),))
    match = by_tag(paths, ref.tag)
    chosen = _tagged_file(ref, ref.tag, match, paths)
    selection = Selection(files=(with_side_files(chosen),))
    if ref.as_llama_cpp or match.llama_cpp in (None, chosen):
        return selection
    warning = (
        f"For :{ref.tag}, the -hf of many llama.cpp builds would take {match.llama_cpp}, not {chosen}; "
        "name the file with --hf-file."
    )
    return selection._replace(warnings=(warning,))


def _tagged_file(ref: HubRef, tag: str, match: TagMatch, paths: list[str]) -> str:
    chosen = match.best
    if tag.lower() == "latest" and (ref.as_llama_cpp or not chosen):
        chosen = as_llama_cpp(paths, None, ref.download_rules)
    elif ref.as_llama_cpp:
        chosen = as_llama_cpp(paths, tag, ref.download_rules)
    if chosen:
        return chosen
    if match.best or tag.lower() == "latest":
        message = "The repo has no file that this build would take for that model."
        raise InputError("no-such-quant", message, f"Name one of {format_list(ggufs(paths))} itself.")
    labels = dict.fromkeys(label(path) for path in models(paths) or ggufs(paths))
    available = format_list(labels, _MAX_QUANTS_SHOWN)
    raise InputError("no-such-quant", f"The repo has no {quote(tag)}.", f"It has {available}.")


def _no_such_path(ref: HubRef, paths: list[str]) -> InputError:
    fix = f"Check hf:{ref.repo} for the files that it has."
    similar = closest_match(ref.path, ggufs(paths))
    if similar:
        fix = f"Did you mean {similar}?"
    return InputError("not-found", f"The repo has no file or folder {quote(ref.path)}.", fix)


def _no_gguf(ref: HubRef, paths: list[str], selection: Selection) -> NoGgufError:
    if any(".gguf" in path for path in paths):
        message = "The repo's GGUF is cut into byte pieces, which no runtime loads as they are."
        return NoGgufError(message, "Download the pieces and join them with `cat`.", selection)
    message = "The repo holds no GGUF file"
    if ref.path:
        message = "The folder holds no GGUF file"
    name = posixpath.basename(ref.repo)
    fix = f"Search the hub for {name}-GGUF, or convert it with llama.cpp's convert_hf_to_gguf.py."
    if any(path.endswith(".safetensors") for path in paths):
        message += ", only safetensors"
    if any(path.endswith((".safetensors", "config.json")) for path in paths):
        fix += f" {ASK_CONVERTIBLE}"
    return NoGgufError(f"{message}.", fix, selection)
