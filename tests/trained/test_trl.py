"""Rows that TRL's own `SFTTrainer` prepares, saved as users save them."""

from importlib.resources import files
from importlib.util import find_spec

import pytest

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
def prepared(tmp_path, monkeypatch):
    """Returns the data set that the trainer would draw its batches from."""
    if find_spec("trl") is None:
        pytest.skip("TRL is not installed")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    from datasets import Dataset
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    def prepare(folder, rows, **options):
        tokenizer = tokenizer_of(folder)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
        config = SFTConfig(str(tmp_path / "out"), use_cpu=True, bf16=False, report_to="none", **options)
        return SFTTrainer(
            model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
        ).train_dataset

    return prepare


def causes(report):
    return report.verdict, sorted({finding.cause for finding in errors(report)})


@pytest.mark.parametrize("name", ["tinyllama", "mistral", "smollm3", "smollm2"])
def test_sound_preparations_pass(prepared, check, model_folder, tmp_path, name):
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
    report = check(folder, suites=[], trained=[{"file": str(tmp_path / way)} for way in ways])
    assert seen(report) == PASS, [(each.suites, each.summary) for each in report.findings]
    compared = {summary.name.rpartition("/")[2]: summary.prompts for summary in report.models[0].trained}
    assert (compared["messages"], compared["packed"], compared["packed-pairs"]) == (16, 16, 12)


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
    report = judged(rows.to_list(), model_folder(name))
    assert causes(report) == ("fail", ["boundary-merge"]) and errors(report)[0].proven


@pytest.mark.parametrize(("mode", "cause"), [("keep_start", "loss-mask"), ("keep_end", "input-handling")])
def test_truncation(prepared, judged, model_folder, mode, cause):
    folder = model_folder("smollm2")
    length = len(prepared(folder, MESSAGES[:1])[0]["input_ids"]) - 4
    rows = prepared(folder, MESSAGES, max_length=length, truncation_mode=mode)
    assert causes(judged(rows.to_list(), folder)) == ("fail", [cause])


def test_the_template_that_trl_puts_in_place_of_qwen3s(prepared, judged, copy_of):
    model = copy_of("smollm2").set_template((files("trl") / "chat_templates" / "qwen3.jinja").read_text())
    assert seen(judged(prepared(model.path, MESSAGES).to_list(), model)) == PASS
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
