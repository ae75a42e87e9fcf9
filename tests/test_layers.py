"""Each part imports only the parts below it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "compat"
MAY_IMPORT = {
    "model": set(),
    **{
        part: {"model"}
        for part in ("sources", "header", "chat", "runtimes", "memory", "parsing", "store", "report")
    },
    "rules": {"model", "memory"},
    "harvest": {"model", "runtimes"},
    "pipeline": {"model", "sources", "header", "chat", "runtimes", "harvest", "rules", "parsing", "store"},
    "commands": {"model", "pipeline", "report"},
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
