"""The record contract: how a table becomes prompts, records and training frames."""

from parity.records.frames import TrainingExample, build_frames
from parity.records.generation import GenerationPrompt, generation_prompts
from parity.records.jsonl import records_to_jsonl
from parity.records.layout import Layout, arrange
from parity.records.options import MODES, ROUTES, Mode, Route, TableOptions

__all__ = [
    "MODES",
    "ROUTES",
    "GenerationPrompt",
    "Layout",
    "Mode",
    "Route",
    "TableOptions",
    "TrainingExample",
    "arrange",
    "build_frames",
    "generation_prompts",
    "records_to_jsonl",
]
