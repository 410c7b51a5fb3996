"""Rows that TRL's own `SFTTrainer` prepares, saved as users save them."""

from importlib.resources import files

import pytest

from parity.report.terminal import render_terminal
from tests.findings import errors
from tests.trained.rows import CHAT, seen, tokenizer_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trl")]
PASS = ("pass", [])
CHATS = [CHAT, CHAT[:2], [{"role": "user", "content": "Un café, 潮の満ち引き 🌊"}, CHAT[3]]] * 4
TEXTS = [{"text": " ".join(turn["content"] for turn in chat)} for chat in CHATS]
MESSAGES = [{"messages": chat} for chat in CHATS]
CHAT_PAIRS = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in CHATS]
PAIRS = [{"prompt": "The capital of France is", "completion": " Paris."}]


@pytest.fixture
def prepared(trainer_for):
    """Returns the data set that the trainer would draw its batches from."""
    return lambda *given, **options: trainer_for(*given, **options).train_dataset


def causes(report):
    return report.verdict, sorted({finding.cause for finding in errors(report)})


@pytest.mark.parametrize("name", ["tinyllama", "mistral", "smollm3", "smollm2"])
def test_correct_preparations_pass(prepared, check, model_folder, tmp_path, name):
    folder, packed = model_folder(name), {"packing": True, "max_length": 400}
    ways = {
        "texts": (TEXTS, {}),
        "messages": (MESSAGES, {}),
        "pairs": (PAIRS, {}),
        "chat-pairs": (CHAT_PAIRS, {}),
        "packed": (MESSAGES, packed),
        "packed-pairs": (CHAT_PAIRS, packed),
        "split": (CHAT_PAIRS, packed | {"packing_strategy": "bfd_split", "max_length": 30}),
        **{
            f"wrapped-{kind}": (rows, packed | {"packing_strategy": "wrapped", "max_length": 83})
            for kind, rows in (("texts", TEXTS), ("messages", MESSAGES), ("pairs", CHAT_PAIRS))
        },
    }
    if name.startswith("smollm"):
        ways["answers-only"] = (MESSAGES, {"assistant_only_loss": True})
    for way, (rows, options) in ways.items():
        prepared(folder, rows, **options).save_to_disk(tmp_path / way)
    for served_as in ("completions", None):
        chosen = [way for way, (rows, _) in ways.items() if (rows in (TEXTS, PAIRS)) == bool(served_as)]
        trained = [{"file": str(tmp_path / way)} for way in chosen]
        report = check(folder, suites=[], backends=[], trained=trained, served_as=served_as)
        assert seen(report) == PASS, [(each.suites, each.summary) for each in report.findings]
    compared = {summary.name.rpartition("/")[2]: summary.prompts for summary in report.models[0].trained}
    assert (compared["messages"], compared["packed"], compared["packed-pairs"]) == (16, 16, 16)


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("mistral", ["start with <s> twice"]),
        ("tinyllama", ["start with <s>, and the served prompt does not", "a second </s>"]),
        ("smollm2", ["a second <|im_end|>"]),
        ("smollm3", ["a second <|im_end|>"]),
    ],
)
def test_a_rendered_chat_as_text(prepared, judged, model_folder, tmp_path, name, faults):
    folder = model_folder(name)
    texts = [{"text": tokenizer_of(folder).apply_chat_template(chat, tokenize=False)} for chat in CHATS]
    prepared(folder, texts).to_parquet(tmp_path / "rows.parquet")
    prepared(folder, texts, packing=True, max_length=600).to_json(tmp_path / "packed.jsonl")
    for file in ("rows.parquet", "packed.jsonl"):
        report = judged(tmp_path / file, folder)
        assert causes(report) == ("fail", ["bos-eos-count"]) and len(errors(report)) == len(faults)
        assert all(any(words in each.summary for each in errors(report)) for words in faults)


@pytest.mark.parametrize("name", ["tinyllama", "smollm2"])
def test_a_prompt_that_ends_in_a_space(prepared, judged, model_folder, name):
    rows = prepared(model_folder(name), [{"prompt": "The capital of France is ", "completion": "Paris."}])
    report = judged(rows.to_list(), model_folder(name), served_as="completions")
    assert causes(report) == ("fail", ["boundary-merge"]) and errors(report)[0].proven


def test_a_format_of_its_own_is_not_what_a_chat_is_served_in(prepared, judged, tiny_model):
    def alpaca(row):
        return f"### Instruction:\n{row['question']}\n\n### Response:\n{row['answer']}"

    rows = prepared(tiny_model, [{"question": "Is the tide high?", "answer": "It is."}], alpaca).to_list()
    report = judged(rows)
    assert report.verdict == "incomplete" and "--served-as completions" in render_terminal(report)
    assert "train on `messages`" in render_terminal(report)
    assert seen(judged(rows, served_as="completions")) == PASS


@pytest.mark.parametrize(("mode", "cause"), [("keep_start", "loss-mask"), ("keep_end", "input-handling")])
def test_truncation(prepared, judged, model_folder, mode, cause):
    folder = model_folder("smollm2")
    length = len(prepared(folder, MESSAGES[:1])[0]["input_ids"]) - 4
    rows = prepared(folder, MESSAGES, max_length=length, truncation_mode=mode)
    assert causes(judged(rows.to_list(), folder)) == ("fail", [cause])


def test_the_template_that_trl_puts_in_place_of_qwen3s(prepared, judged, copy_of):
    model = copy_of("smollm2").set_template((files("trl") / "chat_templates" / "qwen3.jinja").read_text())
    assert seen(judged(prepared(model.path, MESSAGES).to_list(), model)) == PASS
    wrapped = prepared(model.path, MESSAGES, packing=True, packing_strategy="wrapped", max_length=37)
    assert seen(judged(wrapped.to_list(), model)) == PASS
    for options in ({}, {"packing": True, "max_length": 200}):
        rows = prepared(model.path, MESSAGES, assistant_only_loss=True, **options)
        assert causes(judged(rows.to_list(), model)) == ("fail", ["template-source"])


def test_a_model_that_is_shipped_without_the_tokens_that_training_added(
    prepared, judged, copy_of, tiny_model
):
    trained = copy_of("tiny").add_token("harbour")
    rows = prepared(trained.path, MESSAGES).to_list()
    assert seen(judged(rows, trained)) == PASS
    assert causes(judged(rows, tiny_model)) == ("fail", ["stale-token-ids"])
