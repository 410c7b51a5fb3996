from importlib.util import find_spec

import pytest

from tests.trained.rows import tokenizer_of, write_rows


@pytest.fixture
def tiny(tiny_model):
    return tokenizer_of(tiny_model)


@pytest.fixture
def judged(check, tiny_model, tmp_path):
    """Checks rows, or a file of them, and nothing else."""

    def run(rows, model=tiny_model, **target):
        path = write_rows(tmp_path / "rows.jsonl", rows) if isinstance(rows, list) else rows
        return check(model, **{"suites": [], "backends": [], "trained": [{"file": str(path)}], **target})

    return run


@pytest.fixture
def trainer_for(tmp_path, monkeypatch):
    """Returns TRL's own `SFTTrainer`, once it has prepared some rows."""
    if find_spec("trl") is None:
        pytest.skip("TRL is not installed")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    from datasets import Dataset
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    def make(folder, rows, formatting_func=None, **options):
        tokenizer = tokenizer_of(folder)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        return SFTTrainer(
            LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)),
            SFTConfig(str(tmp_path / "out"), use_cpu=True, bf16=False, report_to="none", **options),
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer,
            formatting_func=formatting_func,
        )

    return make
