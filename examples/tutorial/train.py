"""Fine-tunes a LoRA adapter that writes two new tokens, for a few steps on a CPU. See docs/tutorial.md."""

from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

import parity

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(BASE)
model = AutoModelForCausalLM.from_pretrained(BASE, dtype="float32")
tokenizer.add_tokens(["<tide>", "</tide>"])
model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

trainer = SFTTrainer(
    model=model,
    processing_class=tokenizer,
    train_dataset=Dataset.from_json(str(Path(__file__).with_name("chats.jsonl"))),
    peft_config=LoraConfig(modules_to_save=["embed_tokens", "lm_head"], ensure_weight_tying=True),
    args=SFTConfig(
        "out",
        max_steps=2,
        per_device_train_batch_size=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    ),
    callbacks=[parity.ParityCallback()],
)
trainer.train()
trainer.save_model("out/adapter")
trainer.train_dataset.save_to_disk("out/prepared")
