"""Two templates are decided by chats that follow their branches."""

import subprocess

import pytest

from tests.findings import only_error
from tests.servers import stock_templates
from tests.skips import LONG

CHATML = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
HIDDEN_EDITS = {
    "past 40 messages": ("{% endfor %}", "{% if loop.index > 40 %}!{% endif %}{% endfor %}"),
    "a slice": ("in messages", "in messages[-(5 * 8) :]"),
    "past 5,000 messages": ("in messages", "in messages[:5000]"),
    "every 700th": ("{% endfor %}", "{{ '!' * (loop.index // 700) }}{% endfor %}"),
    "one word": (
        "m.content",
        "m.content | string | replace('zebra', 'horse') if m.content is string else m.content",
    ),
    "one word, in pieces": ("{% endfor %}", "{% if m.content == 'ze' ~ 'bra' %}!{% endif %}{% endfor %}"),
    "one word, far in": (
        "{% endfor %}",
        "{% if loop.index == 57 and m.content == 'zebra' %}!{% endif %}{% endfor %}",
    ),
    "a word's absence": ("{{ eos_token }}", "{{ eos_token if 'zebra' not in m.content | string }}"),
    "a table": ("m.role }}", "{'auditor': 'user'}.get(m.role, m.role) }}"),
    "one key": ("{% endfor %}", "{{ m.signature }}{% endfor %}"),
    "one length": ("{% endfor %}", "{{ '!' if m.content | string | length == 1234 }}{% endfor %}"),
    "one year": ("{% endfor %}", "{{ '!' if strftime_now('%Y') == '2031' }}{% endfor %}"),
}


@pytest.fixture
def between(diff, copy_of):
    return lambda old, new: diff(copy_of("tiny").set_template(old), copy_of("tiny").set_template(new))


@pytest.mark.parametrize("name", HIDDEN_EDITS)
def test_an_edit_that_seldom_shows_never_passes(between, name):
    report = between(CHATML, CHATML.replace(*HIDDEN_EDITS[name]))
    if report.verdict == "incomplete":
        assert name in ("past 5,000 messages", "one word, far in", "one year", "a table")
        assert report.findings[0].undecided and report.findings[0].id in report.not_run[0].reason
    else:
        assert only_error(report).cause.startswith("template-")


REWRITTEN = (
    "{% for m in messages %}{% set head = '<|turn|>' ~ m.role ~ '\n' %}{% if m.role == 'assistant' %}"
    "{{ head }}{% generation %}{{ m.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %}{{ head ~ m.content ~ eos_token }}{% endif %}"
    "{% endfor %}{{ '<|turn|>assistant\n' if add_generation_prompt }}"
)


def test_a_rewritten_template_passes_on_evidence(between):
    report = between(CHATML, REWRITTEN)
    (difference,) = report.models[0].differences
    assert report.verdict == "pass" and "evidence, and not proof" in difference.detail
    assert difference.branches_exercised == difference.branches > 0


@pytest.mark.parametrize(
    ("new", "code"), [(REWRITTEN, 0), (CHATML.replace(*HIDDEN_EDITS["past 40 messages"]), 1)]
)
def test_a_snapshots_template_is_decided_too(parity_cli, copy_of, new, code):
    parity_cli("record", copy_of("tiny").set_template(CHATML), "-o", "s.jsonl", "--suite", "chat")
    check = ("check", copy_of("tiny").set_template(new), "--against", "s.jsonl", "--backend", "rust")
    assert parity_cli(*check, "--suite", "chat").exit_code == code


def training_pairs():
    names = sorted(name for name in stock_templates() if f"{name}_training" in stock_templates())
    return names if LONG else ["llama3", "qwen2_5", "gemma3", "gptoss", "qwen3", "gemma4"]


@pytest.mark.slow
@pytest.mark.parametrize("name", training_pairs())
def test_no_training_template_of_trl_stays_undecided(between, name):
    report = between(*(stock_templates()[each].read_text() for each in (name, f"{name}_training")))
    (difference,) = report.models[0].differences
    print(name, difference.outcome)
    assert difference.outcome != "undecided", difference.detail
    if name in (
        "llama3",
        "qwen2_5",
        "gemma3",
        "gptoss",
        "qwen3",
    ):  # Qwen3's keeps the reasoning of earlier turns.
        assert difference.outcome == ("changes-behaviour" if name == "qwen3" else "equivalent")


def test_a_turn_may_end_in_two_control_tokens(check, copy_of):
    folder = copy_of("tiny").add_token("<|end_answer|>", special=True)
    for ending, is_correct in (("<|end_answer|>{{ eos_token }}", True), ("<|end_answer|>", False)):
        report = check(folder.set_template(CHATML.replace("{{ eos_token }}", ending)), suites=["invariants"])
        assert any("ends the assistant's turn" in each.summary for each in report.findings) != is_correct


def test_a_pattern_that_was_saved_patched_names_the_key(diff, copy_of, model_folder, other_python):
    base, saved = copy_of("smollm3").set("config.json", transformers_version="4.57.3"), copy_of("smollm3")
    save = (
        "import sys; from transformers import AutoTokenizer as Auto; "
        "Auto.from_pretrained(sys.argv[1], fix_mistral_regex=True).save_pretrained(sys.argv[2])"
    )
    subprocess.run([other_python("transformers4"), "-c", save, base, saved], check=True)
    finding = only_error(diff(model_folder("smollm3"), saved))
    assert finding.cause == "regex-patched" and "fix_mistral_regex" in finding.summary
