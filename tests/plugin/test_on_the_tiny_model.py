"""The plugin from a suite file to the gate and a replay, with no download."""

import json

from tests.findings import faulty


def test_a_mismatch_fails_its_tests_and_the_gate_and_replays(
    pytester, model_folder, plug_in, command, tmp_path
):
    name, model = plug_in("cutting", faulty("ids = ids[:-1] if 'é' in text else ids")), model_folder("tiny")
    (pytester.path / "notes.txt").write_text("high tide\nUn café\n", encoding="utf-8")
    (pytester.path / "tiny.parity.toml").write_text(
        f'model = "{model}"\nbackends = ["tokenizers", "{name}"]\nsuites = []\n[[texts]]\nfile = "notes.txt"'
    )
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.parity(model={str(model)!r}, backends=["tokenizers"])
        def test_of_ones_own(parity_check):
            assert parity_check.decode(parity_check.encode("high tide")) == "high tide"
    """)
    result = pytester.runpytest_subprocess("--parity", "--parity-report", tmp_path / "r.json")
    outcomes = result.parseoutcomes()
    assert (
        outcomes["failed"] == 1 and outcomes["passed"] >= 2 and f"texts:notes[{name}]" in result.stdout.str()
    )

    report = json.loads((tmp_path / "r.json").read_text())
    (error,) = [each for each in report["findings"] if each["severity"] == "error"]
    assert (report["verdict"], error["witness"]["text"]) == ("fail", "é")
    assert command("gate", "r.json", "--model", model).returncode == 1
    assert command("repro", pytester.path / error["repro"]).returncode == 1
