"""Each part imports only the parts below it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "compat"
SHARED = {"util", "model"}
PARTS = {"sources", "header", "chat", "runtimes", "mining", "probe", "rules", "parsing", "store", "diagnosis"}
MAY_IMPORT = {
    "util": set(),
    "model": {"util"},
    **dict.fromkeys(("sources", "header", "chat", "runtimes", "parsing", "probe", "store"), SHARED),
    "report": SHARED | {"parsing"},
    "memory": SHARED | {"parsing"},
    "rules": SHARED | {"memory", "parsing", "diagnosis"},  # only rules/diagnosis/ imports diagnosis
    "diagnosis": SHARED | {"header", "memory", "parsing", "rules", "runtimes", "sources"},
    "mining": SHARED | {"runtimes"},
    "services": SHARED | PARTS,
    "api": SHARED | PARTS | {"services"},
    "commands": SHARED | {"api", "report"},
}


def imported(file):
    depth = len(file.relative_to(PACKAGE).parts)
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]


@pytest.mark.parametrize("part", sorted(folder.parent.name for folder in PACKAGE.glob("*/__init__.py")))
def test_imports(part):
    used = {name for file in (PACKAGE / part).rglob("*.py") for name in imported(file)}
    assert used <= MAY_IMPORT[part]
