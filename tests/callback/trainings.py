"""Real trainings of a tiny random model, all in one process, since importing TRL takes lowering than any.

`python -m tests.callback.trainings FOLDER MODELS` leaves a folder for each. MODELS is JSON, from a short
name to a tokenizer's folder. Most leave their job unrecorded, so that the tests record it on shared workers.
Any further arguments name the groups to train, in place of all.
"""

import hashlib
import json
import logging
import multiprocessing
import os
import pickle
import random
import re
import shutil
import socket
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import trl
from datasets import Dataset, IterableDataset
from huggingface_hub.utils import filter_repo_objects
from peft import LoraConfig, get_peft_model
from tokenizers import normalizers
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)
from trl import SFTConfig, SFTTrainer
from trl.experimental import cpo, gkd, online_dpo, orpo

import parity
from parity.backends import Pool
from parity.callback import sample, trainer_callback
from parity.callback.recorder import record_job
from parity.redaction import redacting
from tests.tiny_model import TEMPLATE

ROOT, MODELS = Path(sys.argv[1]), json.loads(sys.argv[2])
SECRET, REAL_RECORDER = "zanzibar", trainer_callback.Recorder
SELECT_COLUMNS = Dataset.select_columns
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
    return {"type": "function", "function": {"name": "look_up", "description": "", "parameters": parameters}}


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

    def __init__(self, folder, job):
        kept = Path(job.snapshot).with_name("first job" if job.is_first_step else "job")
        shutil.rmtree(kept, ignore_errors=True)
        shutil.move(folder, kept)

    def ends_within(self, seconds):
        return True

    def wait(self):
        return [], None


class InThisProcess(KeptJob):
    """Does the recorder's work at once, on workers that all the trainings share."""

    pool = staticmethod(cache(Pool))

    def __init__(self, folder, job):
        out = Path(job.snapshot).parent
        with (
            redacting(job.redact, show_text=True),
            patch.dict(os.environ, PARITY_CACHE_DIR=str(out.with_name(f"cache of {out.name}"))),
        ):
            found = record_job(folder, self.pool(), suites=[])
        shutil.rmtree(folder)
        snapshot = None if job.is_first_step else Path(job.snapshot).read_bytes()
        self.wait = lambda: (found, snapshot)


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


class Dpo(Watched, trl.DPOTrainer):
    pass


class Kto(Watched, trl.KTOTrainer):
    pass


class Reward(Watched, trl.RewardTrainer):
    pass


class Grpo(Watched, trl.GRPOTrainer):
    pass


class Scripted(Grpo):
    """A random model calls no tool, so its samples are written for it. TRL parses them and runs the tools."""

    def _generate_single_turn(self, prompt_ids, *rest, **options):
        tokenizer = self.processing_class
        turn = tokenizer.decode(prompt_ids[0]).count("<tool_response>")
        ids = tokenizer.encode(self.script[turn] + tokenizer.eos_token, add_special_tokens=False)
        return [list(ids) for _ in prompt_ids], None, None


class LosesANewline(Scripted):
    def _get_tool_suffix_ids(self, tool_messages):
        return super()._get_tool_suffix_ids(tool_messages)[1:]


class Rloo(Watched, trl.RLOOTrainer):
    pass


class Orpo(Watched, orpo.ORPOTrainer):
    pass


class Cpo(Watched, cpo.CPOTrainer):
    pass


class Distillation(Watched, trl.DistillationTrainer):
    pass


CONFIGS = {
    gkd.GKDTrainer: gkd.GKDConfig,
    Orpo: orpo.ORPOConfig,
    Cpo: cpo.CPOConfig,
    Distillation: trl.DistillationConfig,
    online_dpo.OnlineDPOTrainer: online_dpo.OnlineDPOConfig,
    Plain: TrainingArguments,
    Dpo: trl.DPOConfig,
    Kto: trl.KTOConfig,
    Reward: trl.RewardConfig,
    **dict.fromkeys([Grpo, Scripted, LosesANewline], trl.GRPOConfig),
    Rloo: trl.RLOOConfig,
}


def new_model(tokenizer, kind=LlamaForCausalLM, **settings):
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    return kind(LlamaConfig(attention_dropout=0.1, **{"vocab_size": len(tokenizer)} | sizes | ids | settings))


def load(name="tiny"):
    return AutoTokenizer.from_pretrained(MODELS[name])


def train(name, rows, tokenizer=None, kind=Sft, callback=None, recorder=KeptJob, parts=None, **options):
    """`callback` holds the callback's options, or is False for a run without it."""
    resume, is_added_later = options.pop("resume", None), options.pop("is_added_later", False)
    set_seed(0)
    tokenizer, out = tokenizer or load(), ROOT / name
    parts = {"processing_class": tokenizer, "model": new_model(tokenizer)} | (parts or {})
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    short = {"max_steps": 4, "per_device_train_batch_size": 2, "gradient_checkpointing": False}
    trainer = kind(
        args=CONFIGS.get(kind, SFTConfig)(str(out), **quiet | short | options),
        train_dataset=Dataset.from_list(rows) if isinstance(rows, list) else rows,
        callbacks=[] if callback is False or is_added_later else [parity.ParityCallback(**callback or {})],
        **parts,
    )
    if is_added_later:
        trainer.add_callback(parity.ParityCallback(**callback or {}))
    trainer.steps, warnings, listener = [], [], logging.Handler()
    listener.emit = lambda entry: warnings.append(entry.getMessage())
    with (
        patch.object(logging.getLogger("parity"), "handlers", [listener]),
        patch.object(trainer_callback, "Recorder", recorder),
    ):
        try:
            trainer.train(resume)
        except parity.ParityError as error:
            stopped = {"error": str(error), "steps": len(trainer.steps), "warnings": warnings}
            (out / f"stopped {trainer.args.process_index}.json").write_text(json.dumps(stopped))
            return trainer
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    weights = b"".join(each.detach().numpy().tobytes() for each in trainer.model.parameters())
    seen = {
        "steps": trainer.steps,
        "random": hashlib.sha256(pickle.dumps(states)).hexdigest(),
        "weights": hashlib.sha256(weights).hexdigest(),
        "left behind": bool({"training_step", "_generate"} & vars(trainer).keys())
        or Dataset.select_columns is not SELECT_COLUMNS,
    }
    trainer.save_model(str(out / "model"))
    suffix = f" {rank}" if (rank := trainer.args.process_index) else ""
    (out / f"seen{suffix}.json").write_text(json.dumps(seen))
    (out / f"warnings{suffix}.json").write_text(json.dumps(warnings))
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
    in_order = wrapped | {"shuffle_dataset": False, "max_length": 100, "callback": {"keep_text": True}}
    train("wrapped, and told later", CHATS * 4, is_added_later=True, **in_order)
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
    if not find_spec("llamafactory"):
        return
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
        train(older_snapshot("recorder fails"), CHATS, recorder=REAL_RECORDER)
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
    trainer = train("published", CHATS, recorder=REAL_RECORDER, save_strategy="steps", save_steps=2)
    (out / "seen.json").unlink()
    trainer.save_model(output_dir=str(ROOT / "elsewhere"))
    trainer.hub_model_id = "org/model"
    with patch("transformers.trainer.hf_api", lambda: SimpleNamespace(upload_folder=upload_folder)):
        trainer.push_to_hub()


def judged(name, rows, *given, **options):
    return train(name, rows, *given, **{"recorder": InThisProcess, "max_steps": 2} | options)


def tokenized(tokenizer):
    return [
        row | {"input_ids": tokenizer.apply_chat_template(row["messages"], return_dict=False)}
        for row in CHATS
    ]


def masking_eos():
    """Returns the arguments of a training whose collator masks every EOS as padding."""
    tokenizer = load()
    tokenizer.pad_token = tokenizer.eos_token
    parts = {"data_collator": DataCollatorForLanguageModeling(tokenizer, mlm=False)}
    return {"rows": tokenized(tokenizer), "tokenizer": tokenizer, "kind": Plain, "parts": parts}


def first_steps():
    stops = {"callback": {"on_error": "raise"}, "save_strategy": "steps", "save_steps": 1}
    judged("told of a masked EOS", **masking_eos())
    judged("told of a masked EOS alone", callback=False, **masking_eos())
    judged("stopped by a second BOS", rendered(load()), **stops)
    qwen = {"tokenizer": with_stock_template("qwen3"), "assistant_only_loss": True}
    judged("stopped by TRL's template", LONG_CHATS, **qwen, **stops)
    judged("stopped by TRL's template for later turns", CHATS, **qwen, **stops)
    completions = [{"prompt": question, "completion": f" {answer}"} for question, answer in PAIRS]
    judged("stopped by completions", completions, **stops)
    judged(
        "not stopped by completions", completions, callback={"on_error": "raise", "served_as": "completions"}
    )
    tokenizer = with_stock_template("qwen3")
    tokenizer.add_tokens(["\n\n"])  # Qwen3's own tokenizer has it.
    bare = [{"input_ids": row["input_ids"]} for row in tokenized(tokenizer)]
    packing = {"packing": True, "max_length": 200, "callback": stops["callback"]}
    judged("told of an empty think block", bare, tokenizer, **packing)
    long_first = stream([{"text": " ".join(ANSWERS)}] * 4 + TEXTS)
    judged(
        "not stopped by a truncated text", long_first, max_length=64, max_steps=4, callback=stops["callback"]
    )


def adapters():
    def adapter(name, pad_only=False, is_tied=False, resizes=True, unfreezes=False, **lora):
        tokenizer, base = load(), ROOT / f"base of {name}"
        new_model(tokenizer, vocab_size=420 if resizes else 448, tie_word_embeddings=is_tied).save_pretrained(
            base
        )
        tokenizer.save_pretrained(base)
        model = LlamaForCausalLM.from_pretrained(base)
        tokenizer.add_special_tokens({"pad_token" if pad_only else "eos_token": "<|new|>"})
        if resizes:
            model.resize_token_embeddings(len(tokenizer))
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], **lora))
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()) if unfreezes else ():
            layer.requires_grad_(True)
        if is_tied:  # TRL's loss cannot read a head that PEFT has tied to trainable tokens.
            parts = {"model": model, "data_collator": DataCollatorForLanguageModeling(tokenizer, mlm=False)}
            judged(name, tokenized(tokenizer), tokenizer, Plain, parts=parts, max_steps=1)
        else:
            judged(name, CHATS, tokenizer, parts={"model": model}, max_steps=1, loss_type="nll")

    adapter("LoRA, frozen")
    adapter("LoRA, input only", modules_to_save=["embed_tokens"])
    adapter("LoRA, other indices", trainable_token_indices=[3], is_tied=True)
    adapter("LoRA, unsaved", resizes=False, unfreezes=True)
    adapter("LoRA, both layers", modules_to_save=["embed_tokens", "lm_head"])
    adapter("LoRA, tied indices", trainable_token_indices=[420], is_tied=True)
    adapter("LoRA, unfrozen and resized", unfreezes=True)
    adapter("LoRA, new padding", pad_only=True)
    adapter("DoRA", pad_only=True, resizes=False, use_dora=True)
    model = get_peft_model(new_model(load()), LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]))
    model.add_adapter("second", LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], use_dora=True))
    model.set_adapter("second")
    judged("DoRA as a second adapter", CHATS, parts={"model": model}, max_steps=1, loss_type="nll")
    (tokenizer := load()).add_special_tokens({"eos_token": "<|new|>"})
    model = LlamaForCausalLM.from_pretrained(ROOT / "base of LoRA, unsaved")
    model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens"]))
    optimizer = torch.optim.AdamW(each for name, each in model.named_parameters() if "lora_" in name)
    parts = {"model": model, "optimizers": (optimizer, None)}
    judged("LoRA, own optimizer", CHATS, tokenizer, parts=parts, max_steps=1, loss_type="nll")
    model = LlamaForSequenceClassification.from_pretrained(ROOT / "base of LoRA, unsaved", num_labels=1)
    parts = {"model": model, "peft_config": LoraConfig(task_type="SEQ_CLS", target_modules=["q_proj"])}
    judged("LoRA, reward model", PREFERENCES, tokenizer, Reward, parts=parts, max_steps=1)
    inside = {"pretrained_model_name_or_path": ROOT, "subfolder": "base of LoRA, unsaved"}
    (tokenizer := AutoTokenizer.from_pretrained(**inside)).add_special_tokens({"eos_token": "<|new|>"})
    parts = {
        "model": LlamaForCausalLM.from_pretrained(**inside),
        "peft_config": LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]),
    }
    judged("LoRA, base in a subfolder", CHATS, tokenizer, parts=parts, max_steps=1, loss_type="nll")
    (tokenizer := load()).add_tokens(["<|new|>"])
    rows = [*CHATS * 20, {"messages": turns("When?", "<|new|> At six.")}, *LONG_CHATS]
    model = LlamaForCausalLM.from_pretrained(ROOT / "base of LoRA, unsaved")
    parts = {"model": model, "peft_config": LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])}
    judged("LoRA, rare token", rows, tokenizer, parts=parts, max_steps=1, loss_type="nll")


def thinking():
    """Returns a tokenizer whose template reads `enable_thinking`."""
    tokenizer = load()
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "{{- bos_token }}",
        "{{- bos_token }}{% if enable_thinking is false %}{{ '<|turn|>brief' + eos_token }}{% endif %}",
    )
    return tokenizer


def resumed():
    saves = {"save_strategy": "steps", "save_steps": 2}
    judged("begun", CHATS, thinking(), **saves)
    other, lowering = thinking(), thinking()
    other.chat_template = other.chat_template.replace("\\n", ":\\n")
    lowering.backend_tokenizer.normalizer = normalizers.Lowercase()

    def given(**arguments):
        return [row | {"chat_template_kwargs": arguments} for row in CHATS]

    brief, offering = given(enable_thinking=False), [row | {"tools": SETTINGS["tools"]} for row in CHATS]
    prompted = [{"messages": [SYSTEM, *row["messages"]]} for row in CHATS]
    for name, rows, tokenizer, callback in (
        ("resumed", LONG_CHATS, AutoTokenizer.from_pretrained(ROOT / "begun" / "checkpoint-2"), None),
        ("resumed with the default spelled out", given(enable_thinking=True), thinking(), None),
        ("resumed with other tools", offering, thinking(), {"on_error": "raise"}),
        ("resumed with another template", CHATS, other, None),
        ("resumed with another tokenizer", CHATS, lowering, {"on_error": "raise"}),
        ("resumed with another system prompt", prompted, thinking(), {"on_error": "raise"}),
        ("resumed with other arguments", brief, thinking(), {"on_error": "raise"}),
    ):
        shutil.copytree(ROOT / "begun", ROOT / name)
        judged(name, rows, tokenizer, callback=callback, resume=True, max_steps=4, **saves)
    shutil.copytree(ROOT / "resumed with another template", ROOT / "resumed twice")
    judged("resumed twice", CHATS, other, resume=True, max_steps=5)
    (tokenizer := load()).chat_template = TEMPLATE.replace("bos_token", "bos_token + effort | default('')", 1)
    judged("other effort", given(effort="low"), tokenizer, **saves)
    judged("other effort", given(effort="high"), tokenizer, resume=True, max_steps=3)
    judged("respaced", prompted, **saves)
    system = SYSTEM | {"content": f"{SYSTEM['content']}\n"}
    spaced = [{"messages": [system, *row["messages"]]} for row in CHATS]
    judged("respaced", spaced, callback={"on_error": "raise"}, resume=True, max_steps=3)


def resumed_with_other_data():
    def run(name, first, then):
        options = {"callback": {"rows": 2}, "train_sampling_strategy": "sequential"}
        judged(name, first, thinking(), save_strategy="steps", save_steps=2, **options)
        judged(name, then, thinking(), resume=True, max_steps=3, **options)

    def offering(*choices):
        tools = [json.dumps([tool(name, type="string") for name in names]) for names in choices]
        return [row | {"tools": tools[at % len(tools)]} for at, row in enumerate(CHATS)]

    brief, wordy = (
        [row | {"chat_template_kwargs": {"enable_thinking": on}} for row in CHATS] for on in (False, True)
    )
    run("a stream with other arguments", stream(brief), stream(wordy))
    run("a stream as it was", stream(brief), stream(brief))
    run("a stream that goes on otherwise", *(stream(brief[:4] + wordy) for _ in range(2)))
    run("a stream with other tools", stream(offering("a")), stream(offering("b")))
    run("a stream that meets other tools", *(stream(offering("a")[:4] + offering("b")) for _ in range(2)))
    run("a swapped tool", offering("ab"), offering("ac"))
    run("all tools swapped", offering("a", "b"), offering("c", "d"))
    reasoning = [{"messages": turns(question, f"<think>Hm.</think>{answer}")} for question, answer in PAIRS]
    run("reasoning lost", reasoning, CHATS)
    run("reasoning that ends", *[reasoning[:4] + CHATS] * 2)
    run("more tools", offering("a"), offering("ab", "c"))

    def sampled(name, first, then):
        options = {"num_generations": 2, "max_completion_length": 2, "mask_truncated_completions": True}
        options |= {"kind": Grpo, "shuffle_dataset": False, "parts": {"reward_funcs": lambda **_: [0.0, 1.0]}}
        judged(name, first, save_strategy="steps", save_steps=2, **options)
        judged(name, then, resume=True, max_steps=3, **options)

    sailor, poet = (
        [{"prompt": [system, *turns(each)]} for each in QUESTIONS[:2]]
        for system in (SYSTEM, SYSTEM | {"content": "Answer in verse."})
    )
    sampled("GRPO that meets another system prompt", sailor + poet, sailor + poet)
    sampled("GRPO whose stream meets another system prompt", stream(sailor + poet), stream(sailor + poet))
    sampled("GRPO with another system prompt", sailor * 2, poet * 2)
    made = Dataset.from_dict({"at": range(4)}).with_transform(
        lambda batch: {"prompt": [(sailor + poet)[at]["prompt"] for at in batch["at"]]}
    )
    sampled("GRPO whose transform meets another system prompt", made, made)

    def own_dataset(name, first, then, **options):
        tokenizer = load()
        options |= {"kind": Plain, "parts": {"data_collator": DataCollatorForSeq2Seq(tokenizer)}}
        for rows, more in ((first, {"save_steps": 2}), (then, {"resume": True, "max_steps": 3})):
            chats = (row["prompt"] + turns("", "At six.")[1:] for row in rows)
            ids = [tokenizer.apply_chat_template(chat, return_dict=False) for chat in chats]
            data = torch.utils.data.StackDataset(input_ids=ids, labels=ids)
            judged(name, data, save_strategy="steps", **options, **more)

    own_dataset("a sorted torch Dataset", *[sailor * 2 + poet] * 2, train_sampling_strategy="sequential")
    own_dataset("a shuffled torch Dataset", sailor * 3, poet * 3)


SYSTEM = {"role": "system", "content": "Answer as a sailor would."}
SETTINGS = {
    "tools": json.dumps([tool("day", type="string")]),
    "chat_template_kwargs": {"enable_thinking": False},
}
CALL = {"type": "function", "function": {"name": "look_up", "arguments": {"day": "Monday"}}}
PREFERENCES = [
    {"prompt": [SYSTEM, *turns(question)], "chosen": turns("", answer)[1:], "rejected": turns("", "No.")[1:]}
    | SETTINGS
    for question, answer in PAIRS
]


def every_trainer():
    def both(name, rows, kind, parts=lambda tokenizer: {}, alone=False, **options):
        for suffix, callback in [("", {"keep_text": True}), (" alone", False)][: 1 + alone]:
            set_seed(0)
            given = {"callback": callback, "parts": parts(tokenizer := thinking())}
            trainer = judged(name + suffix, rows, tokenizer, kind, **given, **options)
        if isinstance(trainer.train_dataset, Dataset):
            trainer.train_dataset.save_to_disk(ROOT / name / "prepared")

    def reference(tokenizer):
        return {"ref_model": new_model(tokenizer)}

    def teacher(tokenizer):
        return {"teacher_model": new_model(tokenizer)}

    def scorer(tokenizer):
        return {"model": new_model(tokenizer, LlamaForSequenceClassification, num_labels=1)}

    def rewarded(tokenizer):
        model = new_model(tokenizer, vocab_size=424)  # It can sample IDs that the tokenizer lacks.
        return {
            "model": model,
            "reward_funcs": lambda completions, **_: [len(str(each)) for each in completions],
        }

    chats = [{"messages": row["prompt"] + row["chosen"]} | SETTINGS for row in PREFERENCES]
    both("packed with tools", chats, Sft, packing=True, max_length=512, max_steps=1)
    both("wrapped with tools", chats, Sft, packing=True, packing_strategy="wrapped", max_length=256)
    both("DPO", PREFERENCES, Dpo, reference, alone=True)
    both("DPO on a stream", stream(PREFERENCES), Dpo, reference, max_length=None)
    both("KTO", PREFERENCES, Kto, reference)
    both("Reward", PREFERENCES, Reward, scorer)
    texts = [{"prompt": question, "chosen": f" {answer}", "rejected": " No."} for question, answer in PAIRS]
    both("DPO on texts", texts, Dpo, reference)
    both("Reward on texts", texts, Reward, scorer)
    plain = [{name: row[name] for name in ("prompt", "chosen", "rejected")} for row in PREFERENCES]
    both("ORPO", plain, Orpo)
    both("CPO, cut", plain, Cpo, max_length=80)
    rambling = [PREFERENCES[0] | {"rejected": turns("", "No. " * 200)[1:]}, *PREFERENCES[1:]]
    both("DPO, rejected cut", rambling, Dpo, reference, max_length=300, max_steps=4)
    swapped = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in rambling]
    both("DPO, chosen cut", swapped, Dpo, reference, max_length=300, max_steps=1)

    prompts = [{"prompt": row["prompt"]} for row in PREFERENCES]
    sampling = {"num_generations": 2, "max_completion_length": 24, "beta": 0.0}
    brief = {"chat_template_kwargs": {"enable_thinking": False}}
    both("GRPO", prompts, Grpo, rewarded, alone=True, **sampling, **brief)
    both("Distillation", prompts, Distillation, teacher, max_completion_length=24, **brief)
    both("GKD", CHATS, gkd.GKDTrainer, teacher, max_new_tokens=4, max_steps=4)
    judge = {"reward_funcs": lambda completions, **_: [len(str(each)) for each in completions]}
    online = {"kind": online_dpo.OnlineDPOTrainer, "max_new_tokens": 4, "max_steps": 1}
    judged("online DPO", prompts, parts=judge | reference(load()), **online)
    both("RLOO", prompts, Rloo, rewarded, **sampling, **brief)
    as_text = [
        {"prompt": load().apply_chat_template(turns(each), tokenize=False, add_generation_prompt=True)}
        for each in QUESTIONS
    ]
    both("GRPO on rendered prompts", as_text, Grpo, rewarded, **sampling)

    def look_up(day: str) -> str:
        """Gives the time of the high tide.

        Args:
            day: A day of the week.
        """
        return "12:30"

    tokenizer = with_stock_template("qwen3")
    parts = rewarded(tokenizer) | {"tools": [look_up]}
    judged("GRPO with tools", prompts, tokenizer, Grpo, {"keep_text": True}, parts=parts, **sampling, **brief)

    def agent(name, call, kind=Scripted):
        tokenizer = with_stock_template("qwen2_5")
        kind.script = [f"<tool_call>\n{call}\n</tool_call>"] * 2 + ["At 12:30."]
        parts = rewarded(tokenizer) | {"tools": [look_up], "model": new_model(tokenizer)}
        options = sampling | {"max_completion_length": 900, "max_steps": 1}
        judged(name, prompts, tokenizer, kind, {"keep_text": True}, parts=parts, **options)

    call = json.dumps(CALL["function"])
    agent("GRPO in three turns", call)
    agent("GRPO with calls of its own spelling", call.replace(": ", ":"))
    agent("GRPO that loses a newline", call.replace(": ", ":"), LosesANewline)

    calls = [*turns("When?"), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    judged("tools in another column", [{"messages": calls, "tool_defs": SETTINGS["tools"]}] * 4)


def rare_kinds():
    usual = {
        "messages": turns("When?", "At noon."),
        "tools": None,
        "chat_template_kwargs": {"enable_thinking": True},
    }
    calling = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    rare = [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"messages": [SYSTEM, *usual["messages"]]},
        {"tools": SETTINGS["tools"]},
        {"tools": SETTINGS["tools"], "messages": [*turns("When?"), calling]},
        {"messages": turns("When?", "<think>Tides turn.</think>At noon.")},
        {"messages": turns("When?", "At noon. " * 40)},
    ]
    rows = [usual] * 6 + [usual | each for each in rare] + [usual] * 2
    held_out = usual | {"messages": [SYSTEM | {"content": "Held out."}, *turns("When?", "Never. " * 90)]}
    options = {"callback": {"keep_text": True, "rows": 2}, "train_sampling_strategy": "sequential"}
    table = Dataset.from_list([*rows, held_out], on_mixed_types="use_json")
    judged("rare in a table", table.select(range(len(rows))), thinking(), max_steps=1, **options)
    judged("rare in a stream", stream(rows), thinking(), max_steps=7, **options)


def rank_of_two(rank, port):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    options, stops = {"ddp_backend": "gloo", "max_steps": 2}, {"on_error": "raise"}
    train("two ranks, stopped", callback=stops, recorder=REAL_RECORDER, **masking_eos(), **options)
    train("two ranks", CHATS, callback=stops, **options)
    train("two ranks alone", CHATS, callback=False, **options)
    with patch.object(trainer_callback, "write_job", side_effect=OSError("No space left on device")):
        train("two ranks, one failing", CHATS, callback=stops, **options)
    torch.distributed.destroy_process_group()


def two_ranks():
    """It comes first, and forks, so that neither rank imports TRL again or inherits a trainer's state."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_of_two, args=(rank, port), daemon=True) for rank in range(2)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(600)
    assert [each.exitcode for each in ranks] == [0, 0], "a rank failed or hangs"


if __name__ == "__main__":
    torch.set_num_threads(1)
    groups = (two_ranks, layouts, scripts_and_data, failures, published, real_tokenizers, llama_factory)
    with InThisProcess.pool():
        for group in (
            *groups,
            first_steps,
            adapters,
            resumed,
            resumed_with_other_data,
            every_trainer,
            rare_kinds,
        ):
            if group.__name__ in (sys.argv[3:] or [group.__name__]):
                group()
