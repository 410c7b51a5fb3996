"""A template's assistant mask is part of its behaviour, and tags in answers must reach the client."""

import json

import pytest

from parity.compare.changes.templates import same_text
from parity.report.finding_text import unused_waiver_note
from parity.run import Target
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot_file import write_snapshot
from parity.run.session import Session
from tests.findings import errors, finding_of, only_error

OPEN, CLOSE = "{% generation %}", "{% endgeneration %}"


def template(answer):
    return (
        "{{ bos_token }}{% for m in messages %}{{ '<|turn|>' + m.role + '\\n' }}"
        f"{{% if m.role == 'assistant' %}}{answer}{{% else %}}{{{{ m.content }}}}<|end|> {{% endif %}}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
    )


TEMPLATES = {
    "unmarked": template("{{ m.content }}<|end|> "),
    "sound": template(OPEN + "{{ m.content }}<|end|>" + CLOSE + " "),
    "wider": template(OPEN + "{{ m.content }}<|end|> " + CLOSE),
    "in two parts": template(OPEN + "{{ m.content }}" + CLOSE + OPEN + "<|end|>" + CLOSE + " "),
    "no stop": template(OPEN + "{{ m.content }}" + CLOSE + "<|end|> "),
    "empty": template("{% if m.train %}" + OPEN + "!" + CLOSE + "{% endif %}{{ m.content }}<|end|> "),
}
CHANGES = [
    ("unmarked", "sound", None),
    ("sound", "in two parts", None),
    ("unmarked", "no stop", "leaves out <|end|>"),
    ("sound", "no stop", "puts different tokens"),
    ("sound", "wider", "puts different tokens"),
    ("sound", "unmarked", "empty assistant mask"),
]


@pytest.fixture
def folder(copy_of):
    return lambda name: copy_of("tiny").set_template(TEMPLATES[name])


def mask_findings(report):
    return [each for each in report.findings if each.cause == "loss-mask"]


def write_chats(path, *chats):
    roles = ("user", "assistant")
    rows = (
        [{"role": role, "content": text} for role, text in zip(roles, chat, strict=False)] for chat in chats
    )
    path.write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    return [{"file": str(path)}]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_mask_that_is_empty_or_has_no_stop_is_a_warning(check, folder, name):
    report = check(folder(name), suites=["chat", "invariants"])
    words = {"no stop": "leaves out <|end|>", "empty": "cover none"}.get(name)
    assert report.verdict == "pass"
    assert [words in each.summary for each in mask_findings(report)] == ([True] if words else [])
    (on_rust,) = (cell for cell in report.models[0].cells if cell.backend == "rust")
    assert ("mask" in on_rust.operations) == (name != "unmarked")


def assert_judged(report, words):
    if words is None:
        assert report.verdict == "pass" and not mask_findings(report), report.not_run
    else:
        finding = only_error(report)
        assert finding.cause == "loss-mask" and words in finding.summary and not report.not_run


@pytest.mark.parametrize(("old", "new", "words"), CHANGES)
def test_diff_decides_a_change_of_marks(diff, folder, old, new, words):
    assert_judged(diff(folder(old), folder(new)), words)


@pytest.mark.parametrize(("old", "new", "words"), CHANGES)
def test_a_snapshot_decides_a_change_of_marks(check, pool, folder, tmp_path, old, new, words):
    write_snapshot(record(Session(Target(model=str(folder(old))), pool), ["chat"]), tmp_path / "old.jsonl")
    assert_judged(check(folder(new), suites=["invariants"], against=str(tmp_path / "old.jsonl")), words)


def test_other_text_is_blamed_on_the_template_and_not_on_its_marks(check, pool, folder, tmp_path):
    old = folder("sound")
    write_snapshot(record(Session(Target(model=str(old)), pool), ["chat"]), tmp_path / "old.jsonl")
    report = check(old.set_template("Hi" + old.template), suites=[], against=str(tmp_path / "old.jsonl"))
    assert only_error(report).cause == "template-source"


def test_a_backend_with_other_offsets_fails(check, folder, plug_in):
    source = """
from parity.backends.worker.hf import Transformers


class Backend(Transformers):
    operations = ("encode", "mask")

    def mask(self, case):
        marked = super().mask(case)
        return marked | {"mask": [0, *marked["mask"][:-1]]}
"""
    finding = only_error(check(folder("sound"), suites=["chat"], backends=[plug_in("late", source)]))
    assert finding.cause == "loss-mask" and "offsets differ" in finding.summary


def test_marks_that_hide_a_variable_are_more_than_marks():
    plain = "{% set x = 1 %}{% set x = 2 %}{{ x }}"
    assert same_text(plain, "{% set x = 1 %}{% set x = 2 %}" + OPEN + "{{ x }}" + CLOSE)
    assert not same_text(plain, "{% set x = 1 %}" + OPEN + "{% set x = 2 %}" + CLOSE + "{{ x }}")


@pytest.fixture
def tagged(copy_of):
    return copy_of("tiny").add_token("<answer>", special=True)


def test_special_tags_in_answers_are_a_matter_of_decoding(check, tagged, tmp_path):
    chats = write_chats(tmp_path / "a.jsonl", ("Reply after <answer>.", "<answer>12:30"))
    report = check(tagged, suites=[], chats=chats)
    (finding,) = report.findings
    assert (finding.cause, finding.proven, finding.severity) == ("decode-options", True, "warning")
    assert "skip_special_tokens=false" in finding.fix and "escape" not in finding.fix
    assert [side.text for side in finding.witness.sides] == ["<answer>", ""]


def test_ordinary_tags_are_no_finding(check, copy_of, tmp_path):
    chats = write_chats(tmp_path / "a.jsonl", ("When?", "<answer>12:30"))
    assert not check(copy_of("tiny").add_token("<answer>"), suites=[], chats=chats).findings


def test_a_token_that_frames_turns_is_no_tag(check, tagged, tmp_path):
    chats = write_chats(tmp_path / "a.jsonl", ("When?", "<answer>12:30"), ("When?", "Now<|turn|>user"))
    report = check(tagged, suites=[], chats=chats, warnings_as_errors=True)
    assert sorted(each.cause for each in errors(report)) == ["decode-options", "special-text-in-content"]
    assert finding_of(report, "special-text-in-content").witness.origin.endswith("line 2")


@pytest.mark.parametrize(
    ("answers", "released_id"),
    [(["<answer>12:30"], "d8b4eca9d26d"), (["<answer>12:30", "Now<|turn|>user"], "4eee236e9846")],
)
def test_a_released_waiver_of_special_tags_asks_to_be_migrated(check, tagged, tmp_path, answers, released_id):
    chats = write_chats(tmp_path / "a.jsonl", *(("When?", answer) for answer in answers))
    policy = {"promote": ["special-text-in-content", "decode-options"][: 3 - len(answers)]}
    report = check(
        tagged, suites=[], chats=chats, waivers=[{"finding": released_id, "reason": "ok"}], **policy
    )
    (unused,) = report.unused_waivers
    assert report.verdict == "fail" and "--migrate" in unused_waiver_note(unused, report.findings)
