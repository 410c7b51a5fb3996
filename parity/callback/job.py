"""What a training run hands to the recorder: a private folder, with the live tokenizer and the rows."""

import msgspec

JOB, MODEL, ROWS = "job.json", "model", "rows.jsonl"


class Job(msgspec.Struct, frozen=True, kw_only=True):
    snapshot: str
    """The file to write."""
    trainer: str
    """The name of the trainer's class."""
    model: str
    template: str | None
    """The chat template that the trainer used in place of the tokenizer's."""
    redact: bool
    runs_own_code: bool
    """The tokenizer's class came with the model, and the training script already runs it."""
