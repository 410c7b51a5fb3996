"""`parity.check`, `diff`, `record` and `load_report`."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import parity

pytestmark = pytest.mark.usefixtures("parity_cli")


def test_record_check_save_and_gate(tiny_model, fine_tune):
    parity.record(tiny_model, Path("s.jsonl"), suites=["chat", "added-tokens"])
    Path("chats.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi"}]}\n')
    report = parity.check(tiny_model, backends=["rust"], against=Path("s.jsonl"), chats=Path("chats.jsonl"))
    assert isinstance(report, parity.Report) and report.verdict == "pass"
    report.save("r.json")
    assert parity.load_report("r.json") == report
    report.gate(tiny_model, require=["hf", "rust"], without=["baseline", "trained"])
    with pytest.raises(parity.ParityError) as blocked:
        report.gate(fine_tune, require=["vllm", "trained"])
    assert len(blocked.value.reasons) > 3 and all(
        each in str(blocked.value) for each in blocked.value.reasons
    )


def test_a_diff_and_its_findings_show_in_a_notebook(tiny_model, fine_tune):
    report = parity.diff(tiny_model, fine_tune.add_token("<script>"), report="r.json")
    stored = json.loads(Path("r.json").read_text())
    assert report.verdict == "fail" and [each.id for each in report.findings] == [
        each["id"] for each in stored["findings"]
    ]
    assert all(hasattr(report.findings[0], key) for key in stored["findings"][0])
    for html in (report._repr_html_(), report.findings[0]._repr_html_()):
        assert "added-token-drift" in html and "<script" not in html and "<body" not in html
    assert "&lt;script&gt;" in report._repr_html_()


@pytest.mark.parametrize("options", [{"depth": "deep"}, {"chat": "x"}, {"seed": "one"}, {"group_by": "a"}])
def test_a_bad_option_is_an_input_error(tiny_model, options):
    with pytest.raises(parity.InputError, match=next(iter(options)).partition("_")[0]):
        parity.check(tiny_model, **options)


def test_require_paritys_error_carries_its_finding(tiny_model, copy_of):
    changed = copy_of("tiny")
    with changed.editing() as document:
        document["normalizer"] = {"type": "Lowercase"}
    trained, served = map(AutoTokenizer.from_pretrained, (tiny_model, str(changed)))
    with pytest.raises(parity.ParityError) as differs:
        parity.require_parity(trained, served, texts=["Ebb"])
    finding = differs.value.finding
    assert isinstance(finding, parity.Finding) and finding.witness.text == "Ebb"
    assert [each.ids for each in finding.witness.sides] == [
        each.encode("Ebb", add_special_tokens=False) for each in (trained, served)
    ]
