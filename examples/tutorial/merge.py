"""Merges the adapter of train.py into its base model, with a common mistake. See docs/tutorial.md."""

from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"

model = AutoPeftModelForCausalLM.from_pretrained("out/adapter", dtype="float32")
model.merge_and_unload().save_pretrained("out/model")
AutoTokenizer.from_pretrained(BASE).save_pretrained("out/model")  # The mistake.
