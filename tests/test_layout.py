"""The layers of docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs" / "architecture.md").read_text().partition("Its one job")[2].partition("\n\n")[0]
LAYERS = {
    name: level
    for level, row in enumerate(TABLE.splitlines()[2:])
    for name in re.findall(r"`(\w+)`", row.split("|")[1])
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("parity."):
            yield node.module.split(".")[1]


def test_each_package_imports_only_from_those_above_it():
    sources = [
        path
        for path in (ROOT / "parity").rglob("*.py")
        if path.parent != ROOT / "parity" or path.stem[0] != "_"
    ]
    assert len(sources) > 50
    for path in sources:
        package = path.relative_to(ROOT / "parity").parts[0].removesuffix(".py")
        later = [each for each in imported_packages(path) if LAYERS.get(each, -1) > LAYERS[package]]
        assert not later, f"{path} imports {later}"


def test_workers_parse_on_python_3_9():
    for path in (ROOT / "parity" / "backends" / "worker").glob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 9)).body
