"""What every rule must have, and the command and the page that are made from their docstrings."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import msgspec
import pytest

from parity.cases import Encode
from parity.cases.completion import Completion
from parity.rules import RULES
from tests.rules.inputs import chat, without_byte
from tests.tiny_model import END, START

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", RULES)
def test_a_rule_has_its_file_its_page_and_its_test(name):
    stem = name.replace("-", "_")
    module = import_module(f"parity.rules.{stem}")
    assert module.RULE is RULES[name]
    assert re.fullmatch(r"(?s).+\.\n\nWhy it matters: .+\n\nExample: .+\n\nFix: .+", module.__doc__)
    assert "def test_" in (ROOT / "tests" / "rules" / f"test_{stem}.py").read_text()


def test_the_manual_is_current(run_cli):
    page = (ROOT / "docs" / "rules.md").read_text()
    assert run_cli("rules", "--markdown").stdout == page, "Run `make docs`."


def test_the_command_lists_every_rule_and_explains_one(run_cli):
    assert [line.split()[0] for line in run_cli("rules").stdout.splitlines()] == sorted(RULES)
    page = run_cli("rules", "own-pad").stdout
    assert "The pad token is not the EOS token." in page and page.count("Fix:") == 1


def test_a_mistyped_name_gets_a_suggestion(run_cli):
    done = run_cli("rules", "own_pad")
    assert done.exit_code == 2 and "Did you mean `own-pad`?" in done.stderr


def test_the_command_imports_no_rule():
    program = "import sys, parity.cli.rules; sys.exit('parity.rules' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("no-special-text", lambda text: Encode(text + END)),
        ("no-special-text", lambda text: chat(answer=f"<plan>{text}")),
        ("bytes-kept", lambda text: Encode(f"{text}\x04")),
        ("bos-not-in-texts", lambda text: Encode(START + text)),
        ("completion-boundary", lambda text: Completion(f"{text} ", "the")),
    ],
)
def test_what_a_rule_asks_beforehand_is_all_that_a_broken_row_needs(inspected, tiny, monkeypatch, name, row):
    rule, model = RULES[name], inspected(without_byte(tiny.add_token("<plan>", special=True)))
    assert rule.violations(model, row("Ebb"))
    assert rule.may_concern(model, msgspec.json.encode([row("Flood")]))
    model.side.answer(list(rule.asks(model, row("Flood"))))
    monkeypatch.setattr(model.side, "_send", lambda cases: pytest.fail(f"it also asks {cases}"))
    assert rule.violations(model, row("Flood"))


@pytest.mark.parametrize("name", ["no-special-text", "bytes-kept", "bos-not-in-texts"])
def test_a_batch_of_plain_texts_is_passed_over(inspected, tiny, name):
    assert not RULES[name].may_concern(inspected(without_byte(tiny)), b'["The tide is high."]')
