"""Mines the error messages of llama.cpp and Ollama, with the place that prints each, for `make messages`.

Of a message, only its longest piece of plain text is kept. data/message_places.json tells to which part
of a runtime it belongs. One that several parts print tells nothing, and is left out.
"""

import json
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath

import click

from ..errors import InputError
from ..util.files import read_knowledge
from .cpp import STRING
from .git import Repository

_BUILDS_APART = 500
_RELEASES_APART = 12
_FIRST_BUILD = 1500
_SHORTEST = 18  # characters; a shorter piece is in too many other lines
_LONGEST = 60

_MESSAGE = re.compile(
    r"(?:throw std::\w+|GGML_ABORT|LOG_ERROR|_ERR|errors\.New|fmt\.Errorf|panic)\("
    r"\s*(?:(?:\w*format|std::string|fmt\.Sprintf)\(|slot,)?\s*"
    rf"(?P<strings>(?:{STRING}|PRI\w+|\s)+)"
    r"|GGML_ASSERT\((?P<condition>.+)\);"
)
_FUNCTION = re.compile(r"(?m)^(?:func (?:\(.*?\) )?|(?=[a-z])[^(=;\n]*?)(?P<name>[\w:]+)[(\[].*(?<!;)$")
_NOT_PLAIN = re.compile(r"%[-+#\d.*]*(?:z|ll?|h)?[a-zA-Z]?|\\[nt]|  +")
_OF_LLAMA_CPP = re.compile(
    r"(?:(?:src|common|ggml/src|(?:tools|examples)/(?:server|mtmd|llava))/.*|(?:llama|ggml)[\w-]*)"
    r"\.(?:c|cpp|h|cu|cuh|m)$"
)
_OF_OLLAMA = re.compile(r".*(?<!_test)\.go$")

Sources = Mapping[str, str]
"""The text of source files, by path."""


@cache
def messages_in(source: str) -> list[tuple[str, str]]:
    """List the plain text of each error message in a file of C, C++ or Go, and the function that has it."""
    functions = list(_FUNCTION.finditer(source))
    starts = [function.start() for function in functions]
    messages = []
    for found in _MESSAGE.finditer(source):
        if found["condition"]:
            text = f"GGML_ASSERT({found['condition']})".partition("  ")[0]
        else:
            joined = "".join(string[1:-1] for string in re.findall(STRING, found["strings"]))
            pieces = _NOT_PLAIN.split(joined.replace('\\"', '"'))
            text = max((piece.strip(" :,.'\"([=-") for piece in pieces), key=len)
        before = bisect(starts, found.start())
        if len(text) >= _SHORTEST:
            messages.append((text[:_LONGEST].rstrip(), functions[before - 1]["name"] if before else ""))
    return messages


def messages_by_part(versions: Iterable[Sources]) -> dict[str, dict[str, list[str]]]:
    """All messages of some versions, given oldest first: by part, then by the file that last had each."""
    knowledge = read_knowledge("message_places.json")
    places_of: dict[str, set[tuple[str, str]]] = {}
    for sources in versions:
        found = defaultdict(set)
        for path, source in sources.items():
            for text, function in messages_in(source):
                found[text].add((path, function))
        places_of |= found

    by_part: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for text, places in sorted(places_of.items()):
        part, *others = {
            _part_of(f"{path} {function} {text}", knowledge["parts"]) for path, function in places
        }
        if part and not others and not re.search(knowledge["telling_nothing"], text):
            path, _ = min(places)
            by_part[part][PurePosixPath(path).name].append(text)
    return by_part


def _part_of(message: str, parts: Iterable[Mapping[str, str]]) -> str | None:
    return next((part["name"] for part in parts if re.search(part["places"], message)), None)


def _versions(repository: Repository, revisions: Iterable[str], wanted: re.Pattern[str]) -> Iterator[Sources]:
    for revision in revisions:
        blobs = {path: blob for path, blob in repository.blobs(revision).items() if wanted.match(path)}
        with repository.open_tree(blobs) as tree:
            yield {path: tree.read(blob).decode(errors="replace") for path, blob in blobs.items()}


def _builds(repository: Repository, snapshots: Iterable[Path]) -> Iterator[Sources]:
    commits = [commit.id for commit in repository.commits() if commit.build >= _FIRST_BUILD]
    yield from _versions(repository, commits[::-_BUILDS_APART][::-1], _OF_LLAMA_CPP)
    for folder in snapshots:
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*")}
        yield {
            path: file.read_text("utf-8", "replace")
            for path, file in files.items()
            if _OF_LLAMA_CPP.match(path)
        }


def _releases(repository: Repository) -> Iterator[Sources]:
    tags = [
        tag for tag in repository.git("tag", "--sort=version:refname", "-l", "v*").split() if "-" not in tag
    ]
    return _versions(repository, tags[::-_RELEASES_APART][::-1], _OF_OLLAMA)


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("llama_cpp", type=_FOLDER)
@click.argument("ollama", type=_FOLDER)
@click.argument("snapshots", type=_FOLDER, nargs=-1)
def main(output: Path, llama_cpp: Path, ollama: Path, snapshots: tuple[Path, ...]) -> None:
    """Write the messages of two clones to OUTPUT. SNAPSHOTS are llama.cpp's newer sources, oldest first."""
    try:
        mined = messages_by_part(
            chain(_builds(Repository(llama_cpp), snapshots), _releases(Repository(ollama)))
        )
    except InputError as error:
        raise click.ClickException(error.message) from None
    output.write_text(json.dumps(mined, indent=0, sort_keys=True) + "\n", "utf-8", newline="\n")


if __name__ == "__main__":
    main()
