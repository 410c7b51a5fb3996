"""Each decision has the one home that docs/architecture.md gives it."""

import ast
from pathlib import Path

from parity.backends.table import BUILT_IN as BACKENDS
from parity.backends.table import NAMES
from parity.cases.suites import BUILT_IN as SUITES
from parity.causes import Cause

ROOT = Path(__file__).parents[1]


def sources(*but):
    for path in (ROOT / "parity").rglob("*.py"):
        if path.relative_to(ROOT / "parity").parts[0] not in but:
            yield path, ast.parse(path.read_text())


def backend_names_tested(tree):
    comparisons = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
    constants = (node for each in comparisons for node in ast.walk(each) if isinstance(node, ast.Constant))
    # `hf` is also one of vLLM's tokenizer modes.
    return [node.value for node in constants if node.value in BACKENDS and node.value != "hf"]


def severities_set(tree):
    given = (node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "severity")
    return [node.lineno for node in given if isinstance(node.value, ast.Constant | ast.IfExp)]


def test_no_backends_name_is_tested_outside_its_package():
    assert backend_names_tested(ast.parse('side.kind in ("vllm-rs", "x")')) == ["vllm-rs"]
    # The `tokenizer` package patches libraries whose names some backends share.
    for path, tree in sources("backends", "tokenizer"):
        assert not backend_names_tested(tree), path


def test_only_one_function_decides_severity():
    assert severities_set(ast.parse('replace(each, severity="error")')) == [1]
    for path, tree in sources():
        assert not severities_set(tree), path


def test_the_manual_lists_every_cause_backend_and_suite():
    causes = set(Cause) - {Cause.UNKNOWN}
    for page, names in (("causes", causes), ("backends", NAMES), ("reference", SUITES)):
        rows = [line for line in (ROOT / "docs" / f"{page}.md").read_text().split("\n") if line[:1] == "|"]
        first_cells = " ".join(row.split("|")[1] for row in rows)
        assert not [name for name in names if f"`{name}`" not in first_cells], page
