"""Rows that are true to a source which no client would send, or whose answer nobody would want."""

import pytest

from parity.inputs.trained import expected, labels
from tests.logs.verdicts import inspect, states
from tests.trained.rows import CHAT, chat_row, rendered, seen, tokenizer_of, write_rows

SILENT = [CHAT[0], CHAT[1] | {"content": ""}]


@pytest.fixture(params=["smollm2", "tinyllama", "mistral"])
def model(request, pool, model_folder, tmp_path):
    """A tokenizer, and a function that gives the state of each of some rows."""
    folder = model_folder(request.param)
    inspected = inspect(pool, folder)
    return tokenizer_of(folder), lambda *rows: states(
        inspected, "trained", write_rows(tmp_path / "a.jsonl", rows)
    )


@pytest.mark.parametrize("source", [True, False])
def test_a_few_empty_answers_are_a_warning_and_many_prove_nothing(judged, tiny, source):
    right, empty = (chat_row(tiny, each, source) for each in (CHAT, SILENT))
    for rows, verdict in (([*[right] * 30, empty], "pass"), ([empty] * 3, "incomplete")):
        found, findings = seen(judged(rows))
        assert found == verdict and ("warning", "loss-mask") in findings


def test_a_question_that_was_rendered_already(model):
    tokenizer, states_of = model
    text = tokenizer.apply_chat_template(CHAT[:1], tokenize=False, add_generation_prompt=True)
    twice, quoting = ([{"role": "user", "content": each}, CHAT[1]] for each in (text, f"Explain {text}"))
    rows = [{"input_ids": rendered(tokenizer, each), "messages": each} for each in (twice, quoting)]
    assert states_of(*rows) == ["templated-twice", "agreed"]
    assert states_of({"input_ids": rows[0]["input_ids"]})[0] not in ("agreed", "not compared")


@pytest.mark.parametrize(
    ("at", "role"), [(0, "human"), (0, "User"), (0, "prompter"), (1, "gpt"), (1, "model")]
)
def test_a_role_that_clients_send_under_another_name(judged, copy_of, at, role):
    chat = [each | {"role": role} if number == at else each for number, each in enumerate(CHAT)]
    chatml = "{% for m in messages %}<|im_start|>ROLE\n{{ m.content }}<|im_end|>\n{% endfor %}"
    chatml += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    for written, keys in (
        ("{{ m.role }}", ["trained-ids:role-misnamed"]),
        ("{{ 'user' if loop.index is odd else 'assistant' }}", []),
        (f"{{{{ 'other' if m.role == '{role}' else m.role }}}}", []),
    ):
        model = copy_of("smollm2").set_template(chatml.replace("ROLE", written))
        report = judged([chat_row(tokenizer_of(model), chat)], model)
        assert [each.key for each in report.findings] == keys
        assert report.verdict == ("fail" if keys else "pass")


@pytest.mark.parametrize("roles", [("human", "gpt"), ("user", "bot")])
def test_a_chat_whose_answers_all_have_another_role(judged, model_folder, roles):
    folder = model_folder("smollm2")
    chat = [each | {"role": role} for each, role in zip(CHAT, roles * 2, strict=True)]
    report = judged([{"input_ids": rendered(tokenizer_of(folder), chat), "messages": chat}], folder)
    assert (report.verdict, [each.key for each in report.findings]) == ("fail", ["trained-ids:role-misnamed"])


@pytest.mark.parametrize("name", ["smollm2", "mistral"])
def test_a_chat_that_a_client_renders_and_sends_as_a_completion(judged, model_folder, name):
    folder = model_folder(name)
    row = chat_row(tokenizer_of(folder), source=False)
    assert seen(judged([row], folder, served_as="completions")) == ("pass", [])
    doubled = {column: values[:1] + values for column, values in row.items()}
    report = judged([doubled], folder, served_as="completions")
    assert [each.key for each in report.findings] == ["trained-ids:bos-doubled"]


def test_a_generation_prompt_after_the_last_answer_is_no_truncation(model):
    tokenizer, states_of = model
    ids, row = rendered(tokenizer, CHAT, add_generation_prompt=True), chat_row(tokenizer, source=False)
    if ids == row["input_ids"]:
        return  # Mistral has no generation prompt.
    masked = row["labels"] + [-100] * (len(ids) - len(row["labels"]))
    for each in (
        {"input_ids": ids, "labels": masked},
        {"input_ids": ids},
        {"input_ids": [*ids, tokenizer.eos_token_id]},
    ):
        assert states_of(each, each) == ["prompt-appended"] * 2
    cut = chat_row(tokenizer, CHAT[:2], source=False)["labels"]
    ids = rendered(tokenizer, CHAT[:3], add_generation_prompt=True)
    assert states_of({"input_ids": ids, "labels": cut + [-100] * (len(ids) - len(cut))}) == ["agreed"]


def test_a_sound_row_is_screened_once(judged, tiny, monkeypatch):
    calls, unreadable = [], labels.unreadable
    for module in (labels, expected):
        monkeypatch.setattr(module, "unreadable", lambda *given: calls.append(1) or unreadable(*given))
    assert seen(judged([chat_row(tiny)] * 3)) == ("pass", []) and len(calls) == 3


def test_an_answer_that_was_cut_from_a_rendered_chat_with_its_header(judged, model_folder):
    folder = model_folder("smollm2")
    row = chat_row(tokenizer_of(folder), [CHAT[0], CHAT[1] | {"content": "<|im_start|>assistant\nHigh."}])
    assert seen(judged([row], folder)) == ("fail", [("error", "template-source")])
