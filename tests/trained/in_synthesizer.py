"""Runs Safe-Synthesizer's own assembler, in its environment: `in_synthesizer.py PACKAGES [MODEL OUTPUT]...`.

It saves the examples of each mode as a data set under OUTPUT. The model's folder must name its family.
"""

import sys
from pathlib import Path

import pandas as pd
import transformers
from datasets import Dataset

TABLES = Path(__file__).parents[2] / "suites" / "tables"
MODES = {
    "tabular": ("customers.csv", {}),
    "grouped": (
        "visits.csv",
        {"data": {"group_training_examples_by": "customer", "order_training_examples_by": "visit"}},
    ),
    "time-series": (
        "readings.csv",
        {
            "data": {"group_training_examples_by": "sensor"},
            "time_series": {"is_timeseries": True, "timestamp_column": "time"},
        },
    ),
}


def assemble(model, output):
    from nemo_safe_synthesizer.config.parameters import SafeSynthesizerParameters
    from nemo_safe_synthesizer.data_processing.assembler import TrainingExampleAssembler
    from nemo_safe_synthesizer.llm.metadata import ModelMetadata
    from nemo_safe_synthesizer.llm.utils import add_bos_eos_tokens_to_tokenizer, load_fast_tokenizer
    from nemo_safe_synthesizer.training.timeseries_preprocessing import process_timeseries_data

    tokenizer = add_bos_eos_tokens_to_tokenizer(load_fast_tokenizer(model))
    metadata = ModelMetadata.from_str_or_path(model)
    for mode, (file, settings) in MODES.items():
        table, config, _ = process_timeseries_data(
            pd.read_csv(TABLES / file), SafeSynthesizerParameters.model_validate(settings)
        )
        cache = output / f"{mode}-cache"
        cache.mkdir(parents=True)
        assembler = TrainingExampleAssembler.from_data(
            Dataset.from_pandas(table, preserve_index=False),
            tokenizer,
            metadata,
            config,
            seed=0,
            cache_file_path=cache,
        )
        assembler.assemble_training_examples().train.save_to_disk(output / mode)


if __name__ == "__main__":
    # It imports torch only to name a type, so ours is lent to it, unknown to transformers and `datasets`.
    assert not transformers.is_torch_available()
    sys.path.append(sys.argv[1])
    for folder, target in zip(sys.argv[2::2], sys.argv[3::2], strict=True):
        assemble(folder, Path(target))
