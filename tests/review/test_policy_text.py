"""A waiver goes into a policy however that is spelled, and nothing else in the file changes."""

import tomllib
from datetime import date

import pytest

from parity.errors import InputError
from parity.gate.policy import waivers_in
from parity.gate.policy_text import PolicyText
from parity.report.finding import Waiver

OLD = '{ finding = "000000000000", reason = "a ] and a }" }'
NEW = Waiver("1" * 12, 'so: "7"\n\x7f\\ é 🌊', date(2099, 1, 1), name="a", covers=("2" * 12,) * 7)
SPELLINGS = {
    "dotted keys": '[tool]\nparity.require = ["hf"]\nparity.promote = ["turn-drift"]\n'
    "ruff.line-length = 100\n",
    "inline table": '[tool]\nparity = { require = ["hf"] }\n',
    "empty inline table": "[tool]\nparity = {}\nz = { a = nan }\n",
    "inline tools": "tool = { ruff = { line-length = 100 } }\n",
    "list in an inline table": f"[tool]\nparity = {{ require = [], waivers = [{OLD}] }}  # ]\n",
    "no last comma": f"[tool.parity]\nwaivers = [\n  {OLD}  # [why]\n]\nignore = []",
    "empty list": "tool.parity.waivers = []\n",
    "mixed line ends": '\ufeff[tool.parity]\r\n\n[[tool.parity.waivers]]\nfinding = "000000000000"  # so\r\n'
    'reason = "old"\r\n[tool.z]\na = """\n[[tool.parity.waivers]]\n"""',
}


def parsed(text):
    document = tomllib.loads(text.removeprefix("\ufeff"), parse_float=str)
    document["tool"].setdefault("parity", {}).pop("waivers", None)
    return document


@pytest.mark.parametrize("name", SPELLINGS)
def test_text_is_only_added(tmp_path, name):
    (path := tmp_path / "pyproject.toml").write_bytes(SPELLINGS[name].encode())
    before, text = waivers_in(path), PolicyText(path)
    text.add(NEW, "a comment")
    text.add(NEW, "another")
    text.rewrite("0" * 12, Waiver("0" * 12, "other", name="named"))
    text.save()
    after = path.read_bytes().decode()
    letters = iter(after)
    assert all(letter in letters for letter in SPELLINGS[name]) and parsed(after) == parsed(SPELLINGS[name])
    assert waivers_in(path) == [
        *(Waiver(each.finding, each.reason, name="named") for each in before),
        NEW,
        NEW,
    ]


def test_a_file_that_cannot_take_one_gets_lines_to_paste(tmp_path):
    (path := tmp_path / "pyproject.toml").write_text("tool = 1\n")
    with pytest.raises(InputError, match="paste these lines") as refusal:
        PolicyText(path).add(NEW, "a comment")
    path.write_text(str(refusal.value).partition("\n\n")[2])
    assert waivers_in(path) == [NEW]
