"""Real trainings of a tiny random model, all in one process, since importing TRL takes longer than any.

`python -m tests.callback.trainings FOLDER MODELS` leaves a folder for each. MODELS is JSON, from a short
name to a tokenizer's folder. Most leave their job unrecorded, so that the tests record it on shared workers.
"""

import hashlib
import json
import logging
import pickle
import random
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import trl
from datasets import Dataset, IterableDataset
from huggingface_hub.utils import filter_repo_objects
from tokenizers import normalizers
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
    set_seed,
)
from trl import SFTConfig, SFTTrainer

import parity
from parity.callback import sample, trainer_callback
from tests.tiny_model import TEMPLATE

ROOT, MODELS = Path(sys.argv[1]), json.loads(sys.argv[2])
SECRET = "zanzibar"
QUESTIONS = [f"When is the tide high in {SECRET} on day {day}?" for day in range(8)]
ANSWERS = [f"The tide is high at {hour}:30{', and low later' * (hour % 3)}." for hour in range(8)]
PAIRS = list(zip(QUESTIONS, ANSWERS, strict=True))


def turns(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]


CHATS = [{"messages": turns(*pair)} for pair in PAIRS]
LONG_CHATS = [{"messages": turns(*pair, "And tomorrow?", "An hour later.")} for pair in PAIRS]
TEXTS = [{"text": " ".join(pair)} for pair in PAIRS]


def tool(parameter, **schema):
    parameters = {"type": "object", "properties": {parameter: schema}}
    return {"type": "function", "function": {"name": "look_up", "parameters": parameters}}


WITH_TOOLS = [
    row | {"tools": [tool(f"day{at % 2}", type="string", default=None)]} for at, row in enumerate(CHATS)
]
# As TRL's templates for GLM and OLMo do, it ends an example otherwise and leaves every prompt alone.
ENDS_OTHERWISE = (
    re.sub(
        r"{{ message.content }}|{{- eos_token }}",
        r"{%- if message.role == 'assistant' %}{% generation %}\g<0>{% endgeneration %}"
        r"{% else %}\g<0>{% endif %}",
        TEMPLATE,
    )
    + "{% if not add_generation_prompt %}{{ '\\n' }}{% endif %}"
)


class KeptJob:
    """Stands in for the recorder's process."""

    def __init__(self, folder, snapshot):
        shutil.move(folder, snapshot.parent / "job")

    def ends_within(self, seconds):
        return True

    def wait(self):
        pass


class Watched:
    """Notes what each step was given, and its loss."""

    def compute_loss(self, model, inputs, *rest, **options):
        batch = {name: each.tolist() for name, each in inputs.items() if isinstance(each, torch.Tensor)}
        loss = super().compute_loss(model, inputs, *rest, **options)
        self.steps.append({"batch": batch, "loss": loss.item().hex()})
        return loss


class Sft(Watched, SFTTrainer):
    pass


class Plain(Watched, Trainer):
    pass


class SecondRank(Sft):
    def is_world_process_zero(self):
        return False


def load(name="tiny"):
    return AutoTokenizer.from_pretrained(MODELS[name])


def train(name, rows, tokenizer=None, kind=Sft, callback=None, real_recorder=False, parts=None, **options):
    """`callback` holds the callback's options, or is False for a run without it."""
    set_seed(0)
    tokenizer, out = tokenizer or load(), ROOT / name
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), attention_dropout=0.1, **sizes, **ids))
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    short = {"max_steps": 4, "per_device_train_batch_size": 2, "gradient_checkpointing": False}
    trainer = kind(
        model=model,
        args=(TrainingArguments if kind is Plain else SFTConfig)(str(out), **quiet | short | options),
        train_dataset=Dataset.from_list(rows) if isinstance(rows, list) else rows,
        callbacks=[] if callback is False else [parity.ParityCallback(**callback or {})],
        **{"processing_class": tokenizer} | (parts or {}),
    )
    trainer.steps, warnings, listener = [], [], logging.Handler()
    listener.emit = lambda entry: warnings.append(entry.getMessage())
    with (
        patch.object(logging.getLogger("parity"), "handlers", [listener]),
        patch.object(trainer_callback, "Recorder", trainer_callback.Recorder if real_recorder else KeptJob),
    ):
        trainer.train()
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
    seen = {
        "steps": trainer.steps,
        "random": hashlib.sha256(pickle.dumps(states)).hexdigest(),
        "weights": hashlib.sha256(weights).hexdigest(),
        "left behind": "training_step" in vars(trainer),
    }
    trainer.save_model(str(out / "model"))
    (out / "seen.json").write_text(json.dumps(seen))
    (out / "warnings.json").write_text(json.dumps(warnings))
    return trainer


def stream(rows):
    def generate():
        for row in rows:
            random.random()  # So that a second reading would show in the random state.
            yield row

    return IterableDataset.from_generator(generate)


def tokenizing_collator(tokenizer):
    def collate(examples):
        texts = [f"{each.pop('text')}{tokenizer.eos_token}" for each in examples]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        return dict(batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100))

    return collate


def shifting_collator(tokenizer):
    """As under DeepSpeed Ulysses, both columns hold each label one position early."""
    pad = trl.trainer.sft_trainer.DataCollatorForLanguageModeling(tokenizer.pad_token_id)

    def collate(examples):
        batch = pad(examples)
        shifted = torch.nn.functional.pad(batch["labels"], (0, 1), value=-100)[:, 1:].contiguous()
        return batch | {"labels": shifted, "shift_labels": shifted}

    return collate


def padded_beforehand(tokenizer, instruction=""):
    def encode(row):
        return tokenizer(instruction + row["text"] + tokenizer.eos_token, padding="max_length", max_length=96)

    return Dataset.from_list(TEXTS).map(encode)


def layouts():
    """Trains each with the callback and without."""
    for suffix, callback in (("", {"keep_text": True}), (" alone", False)):
        tokenizer = load()
        by_id = {
            "data_collator": DataCollatorForLanguageModeling(tokenizer, mlm=False),
            "processing_class": None,
        }
        tokenizing = {"data_collator": tokenizing_collator(tokenizer)}
        for name, rows, options in (
            ("padded", CHATS, {"callback": callback and callback | {"rows": 5}}),
            ("packed", CHATS, {"packing": True, "max_length": 160}),
            ("wrapped", CHATS * 4, {"packing": True, "packing_strategy": "wrapped", "max_length": 100}),
            ("padding-free", CHATS, {"padding_free": True, "max_length": None, "shuffle_dataset": True}),
            (
                "workers",
                CHATS,
                {"dataloader_num_workers": 1, "gradient_accumulation_steps": 2, "max_steps": 2},
            ),
            ("stream", stream(CHATS), {}),
            ("stream in a worker", stream(CHATS), {"dataloader_num_workers": 1}),
            ("padded beforehand", padded_beforehand(tokenizer), {"kind": Plain, "parts": by_id}),
            (
                "tokenizing collator",
                TEXTS,
                {"kind": Plain, "parts": tokenizing, "remove_unused_columns": False},
            ),
        ):
            train(name + suffix, rows, **{"callback": callback} | options)


def rendered(tokenizer):
    return [{"text": tokenizer.apply_chat_template(row["messages"], tokenize=False)} for row in CHATS]


def with_stock_template(name):
    tokenizer = load()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()
    return tokenizer


def scripts_and_data():
    train("texts", TEXTS)
    train("completions", [{"prompt": question, "completion": f" {answer}"} for question, answer in PAIRS])
    train(
        "chat completions",
        [{"prompt": chat[:1], "completion": chat[1:]} for chat in (turns(*pair) for pair in PAIRS)],
    )
    train("substituted alike", LONG_CHATS, with_stock_template("smollm2"), assistant_only_loss=True)
    with patch("trl.trainer.sft_trainer.get_training_chat_template", return_value=ENDS_OTHERWISE):
        train("substituted with another end", CHATS, assistant_only_loss=True)
    train("JSON tools", Dataset.from_list(WITH_TOOLS, on_mixed_types="use_json"))
    train(
        "padded tools",
        [row | {"tools": [tool(f"day{at % 2}", type="string")]} for at, row in enumerate(CHATS)],
    )
    train("redacted", CHATS, callback={"redact": True})
    train("not redacted", CHATS, callback={"redact": False})
    train("substituted", LONG_CHATS, with_stock_template("qwen3"), assistant_only_loss=True)
    train(
        "substituted and packed",
        LONG_CHATS,
        with_stock_template("qwen3"),
        assistant_only_loss=True,
        packing=True,
    )
    spaced = [{"prompt": f"{question} ", "completion": answer.lower()} for question, answer in PAIRS]
    train("prompt ends in a space", spaced)
    train("redacted fault", spaced, callback={"redact": True})
    train("rendered", rendered(load()))
    train("truncated", CHATS, max_length=52)
    train("truncated texts", TEXTS, max_length=46)
    wrapped = {"packing": True, "packing_strategy": "wrapped", "max_length": 31, "shuffle_dataset": True}
    train("wrapped and redacted", LONG_CHATS, callback={"rows": 12, "redact": True}, **wrapped)
    train("wrapped stream", stream(CHATS * 4), **wrapped | {"shuffle_dataset": False, "max_length": 100})
    train("split", CHATS * 2, packing=True, packing_strategy="bfd_split", max_length=48)
    train("shift_labels", CHATS, parts={"data_collator": shifting_collator(load())})

    tokenizer = load()
    by_id = {"data_collator": DataCollatorForLanguageModeling(tokenizer, mlm=False)}
    train("a prompt of its own", padded_beforehand(tokenizer, "Say: "), tokenizer, Plain, parts=by_id)
    tokenizer.pad_token = tokenizer.eos_token
    train("pad is EOS", padded_beforehand(tokenizer), tokenizer, Plain, parts=by_id)

    tokenizer = load()
    tokenizer.add_tokens([SECRET])
    tokenizer.chat_template = tokenizer.chat_template.replace("'\\n' }}", "':\\n' }}").replace(
        "assistant\\n", "assistant:\\n"
    )
    train("edited", CHATS, tokenizer)


def real_tokenizers():
    for name in MODELS.keys() - {"tiny"}:
        train(f"rendered on {name}", rendered(tokenizer := load(name)), tokenizer, max_steps=1)
    if "tinyllama" in MODELS:
        tokenizer = load("tinyllama")
        tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
        train("edit that is lost on loading", CHATS, tokenizer, max_steps=1)


def llama_factory():
    from llamafactory.data.template import TEMPLATES

    for name, model in (("smollm2", "smollm2"), ("mistral", "mistral"), ("zephyr", "tinyllama")):
        if model not in MODELS:
            continue
        tokenizer, template, rows = load(model), TEMPLATES[name], []
        template.fix_special_tokens(tokenizer)
        template.fix_jinja_template(tokenizer)
        for row in LONG_CHATS:
            # Mistral's two templates place a system message differently, and the others default to another.
            system = "Be brief." if name == "mistral" else None
            prompt, answer = template.encode_oneturn(tokenizer, row["messages"], system)
            messages = [{"role": "system", "content": system}] if system else []
            labels = [-100] * len(prompt) + answer
            rows.append(
                {"input_ids": prompt + answer, "labels": labels, "messages": messages + row["messages"]}
            )
        train(
            f"LLaMA-Factory's {name}",
            rows,
            tokenizer,
            Plain,
            parts={"data_collator": DataCollatorForSeq2Seq(tokenizer)},
            max_steps=1,
        )


def failures():
    def older_snapshot(name):
        (ROOT / name / "model").mkdir(parents=True)
        for folder in (ROOT / name, ROOT / name / "model"):
            (folder / "parity_snapshot.jsonl").write_text("from an earlier run")
        return name

    with patch.object(sample, "rows_of", side_effect=RuntimeError(SECRET)):
        train(older_snapshot("fails on a batch"), CHATS, callback={"redact": True})
    with patch.object(trainer_callback, "write_job", side_effect=OSError("No space left on device")):
        trainer = train(older_snapshot("fails to hand over"), CHATS)
        trainer.save_model(str(ROOT / older_snapshot("another run") / "model"))
    with patch.object(trainer_callback, "write_job", return_value=ROOT / "no such job"):
        train(older_snapshot("recorder fails"), CHATS, real_recorder=True)
    parts = {"data_collator": tokenizing_collator(load()), "processing_class": None}
    train(older_snapshot("no tokenizer"), TEXTS, kind=Plain, parts=parts, remove_unused_columns=False)
    train(older_snapshot("second rank"), CHATS, kind=SecondRank)
    train("checkpointed", CHATS, save_strategy="steps", save_steps=1)


def published():
    """Trains with no argument, into the folder of an earlier run, and copies what a push would upload."""

    def upload_folder(folder_path, ignore_patterns, **_):
        names = [str(each.relative_to(out)) for each in Path(folder_path).rglob("*") if each.is_file()]
        for name in filter_repo_objects(names, ignore_patterns=ignore_patterns):
            (ROOT / "hub" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(out / name, ROOT / "hub" / name)

    (out := ROOT / "published").mkdir()
    (out / "parity_snapshot.jsonl").write_text(f"an earlier run's rows, about {SECRET}")
    trainer = train("published", CHATS, real_recorder=True, save_strategy="steps", save_steps=2)
    (out / "seen.json").unlink()
    trainer.save_model(output_dir=str(ROOT / "elsewhere"))
    trainer.hub_model_id = "org/model"
    with patch("transformers.trainer.hf_api", lambda: SimpleNamespace(upload_folder=upload_folder)):
        trainer.push_to_hub()


if __name__ == "__main__":
    torch.set_num_threads(1)
    layouts()
    scripts_and_data()
    failures()
    published()
    real_tokenizers()
    if find_spec("llamafactory"):
        llama_factory()
