"""The files of one llama.cpp source tree that the extractors read, wherever each lived at the time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..util.files import read_knowledge
from .cpp import without_comments, without_dead_code

Features = dict[str, dict[str, Any]]
"""What an extractor finds: by kind, then by name, a JSON value. For example {"limit": {"dimensions": 4}}."""

_CPP_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".inc")
_GPU_SUFFIXES = (".cu", ".m")
PATTERNS = read_knowledge("patterns.json")
"""Where to look and what for. data/schemas/patterns.json describes it."""
ROLES: dict[str, list[str]] = PATTERNS["roles"]
"""The paths that each file has had. The first that exists counts."""
MODELS = "src/models"
"""The folder with one file for each architecture."""
LIBRARY = "src"
"""The folder with libllama's sources, into which calls are followed."""
CONVERSION = "conversion"
"""The converter's package. Its __init__.py lists the modules, and so changes when one is added."""
CHAT_PARSERS = "common/parsers"
"""The folder with one file for each chat format that has a handler of its own."""
PATHS = sorted({path for paths in ROLES.values() for path in paths} | {LIBRARY, CONVERSION, CHAT_PARSERS})
"""Every path that an extractor may read."""


class _CachedText(NamedTuple):
    content_id: str
    text: str


class Tree:
    """One build's source files. `tree["vocab"]` is the text of the file that has this role.

    `files` maps each path to an id of its content, which `read` turns into bytes.
    `consulted` collects the paths looked at, so that an extractor reruns only when one of them changes.
    """

    def __init__(self, files: dict[str, str], read: Callable[[str], bytes]) -> None:
        self.files = files
        self.consulted: set[str] = set()
        self.read = read
        self._texts: dict[str, _CachedText] = {}

    @classmethod
    def on_disk(cls, root: Path) -> "Tree":
        """Open a checkout or an unpacked archive. A file's own path serves as its content id."""
        paths = [root / path for path in PATHS]
        paths += (root / LIBRARY).rglob("*")
        paths += (root / CONVERSION).glob("*.py")
        paths += (root / CHAT_PARSERS).glob("*")
        files = {path.relative_to(root).as_posix(): str(path) for path in paths if path.is_file()}
        return cls(files, lambda name: Path(name).read_bytes())

    def __getitem__(self, role: str) -> str:
        """Return a file's text without comments, or "" if the tree has no such file."""
        for path in ROLES[role]:
            self.consulted.add(path)
            if path in self.files:
                return self._text(path)
        return ""

    def models(self) -> list[str]:
        """Return the text of every file in src/models."""
        return self.folder(MODELS)

    def folder(self, folder: str) -> list[str]:
        """Return the text of every file in MODELS or CHAT_PARSERS."""
        self.consulted.add(folder)
        return [self._text(path) for path in sorted(self.files) if path.startswith(f"{folder}/")]

    def library(self) -> dict[str, str]:
        """Return the text of every C++ file in src, by path. The caller adds those it uses to `consulted`."""
        paths = [path for path in sorted(self.files) if path.startswith(f"{LIBRARY}/")]
        return {path: self._text(path) for path in paths if path.endswith(_CPP_SUFFIXES)}

    def conversion(self) -> dict[str, str]:
        """Return the text of every module in the converter's package, by file name."""
        paths = [path for path in sorted(self.files) if path.startswith(f"{CONVERSION}/")]
        self.consulted.update(paths, [f"{CONVERSION}/__init__.py"])
        return {path.removeprefix(f"{CONVERSION}/"): self._text(path) for path in paths}

    def holds(self, text: str) -> bool:
        """Tell whether any of the C++ files has this text outside a comment."""
        return any(text in self._text(path) for path in self.files if path.endswith(_CPP_SUFFIXES))

    def _text(self, path: str) -> str:
        content_id = self.files[path]
        cached = self._texts.get(path)
        if cached and cached.content_id == content_id:
            return cached.text
        text = self.read(content_id).decode("utf-8", "replace").replace("\r\n", "\n")
        if path.endswith((*_CPP_SUFFIXES, *_GPU_SUFFIXES)):
            text = without_dead_code(without_comments(text))
        self._texts[path] = _CachedText(content_id=content_id, text=text)
        return text
