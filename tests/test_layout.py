"""The layers of docs/architecture.md."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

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


def imports_by_module(package):
    """Leaves out the package's own `__init__`, which imports nothing until a name is asked for."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
        if path != package / "__init__.py"
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{each.name}" for each in node.names)
                yield from (name if name in paths else node.module for name in names)
            elif isinstance(node, ast.Import):
                yield from (each.name for each in node.names)

    return {name: set(imported(path)) & paths.keys() for name, path in paths.items()}


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(imports_by_module(ROOT / "parity")).static_order())) > 100


def test_a_circle_is_seen_inside_a_function(tmp_path):
    (tmp_path / "tides").mkdir()
    (tmp_path / "tides/ebb.py").write_text("from tides import flood")
    (tmp_path / "tides/flood.py").write_text("def turn():\n    from tides.ebb import low")
    with pytest.raises(CycleError):
        TopologicalSorter(imports_by_module(tmp_path / "tides")).prepare()


def test_the_report_imports_nothing_that_explains():
    sources = (ROOT / "parity" / "report").glob("*.py")
    assert "explain" not in {each for path in sources for each in imported_packages(path)}


def test_workers_parse_on_python_3_9():
    for path in (ROOT / "parity" / "backends" / "worker").glob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 9)).body
