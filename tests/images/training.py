"""Writes what the real processor and TRL make of chats with images: `MODEL OUT`."""

import json
import sys
from pathlib import Path

from datasets import Dataset
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, GenerationConfig
from trl import SFTConfig, SFTTrainer
from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

import parity
from tests.images.chats import answered

SMALLER = {"longest_edge": 64}


def collated(processor, example):
    batch = DataCollatorForVisionLanguageModeling(processor)([dict(example)])
    return {name: batch[name][0].tolist() for name in ("input_ids", "labels")}


def write_rows(model, out):
    processor, photo = AutoProcessor.from_pretrained(model), Path(__file__).with_name("inputs") / "turned.jpg"
    messages = answered({"type": "image"})
    whole, by_path = {"messages": messages}, {"images": [str(photo)]}
    split = {"prompt": messages[:1], "completion": messages[1:]}
    rows = {
        "whole": collated(processor, whole | by_path),
        "split": collated(processor, split | by_path),
        "two": collated(
            processor, {"messages": messages * 2, "images": [str(photo), Image.new("RGB", (9, 9))]}
        ),
        "not turned": collated(processor, whole | {"images": [Image.open(photo)]}),
    }
    processor.image_processor.size = SMALLER
    rows["smaller"] = collated(processor, whole | by_path)
    (out / "rows.json").write_text(json.dumps(rows, separators=(",", ":")) + "\n")
    return processor


def train(model, processor, out):
    config = AutoConfig.from_pretrained(model)
    narrow = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config.text_config.update(narrow | {"num_key_value_heads": 1, "head_dim": 8})
    config.vision_config.update(narrow | {"image_size": 32, "patch_size": 1})
    row = {"messages": answered({"type": "image"}), "images": [Image.effect_noise((123, 45), 50)]}
    options = {"max_steps": 1, "max_length": None, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    untrained = AutoModelForImageTextToText.from_config(config)
    untrained.generation_config = GenerationConfig.from_pretrained(model)
    trainer = SFTTrainer(
        untrained,
        SFTConfig(str(out), per_device_train_batch_size=1, gradient_checkpointing=False, **options),
        train_dataset=Dataset.from_list([row]),
        processing_class=processor,
        callbacks=[parity.ParityCallback()],
    )
    trainer.train()
    trainer.save_model(str(out / "model"))


if __name__ == "__main__":
    folder, output = sys.argv[1], Path(sys.argv[2])
    train(folder, write_rows(folder, output), output)
