"""Reads what a Safe-Synthesizer training run says about its prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from parity.errors import InputError
from parity.models.artifact import RESTORE, TOKENIZER_FOLDER, verify_digest
from parity.models.profiles import Profile
from parity.storage import read_json

METADATA, _SCHEMA, _CONFIG = "metadata_v2.json", "dataset_schema.json", "safe-synthesizer-config.json"
Document = TypeVar("Document")


class _Prompt(msgspec.Struct):
    template: str
    add_bos_token_to_prompt: bool
    add_eos_token_to_prompt: bool
    bos_token: str
    bos_token_id: int
    eos_token: str
    eos_token_id: int


class _Representation(msgspec.Struct):
    artifact_version: Literal[2]
    workload: Literal["tabular", "time-series"]
    record_format_version: Literal[1]
    tokenizer_asset_digest: str


class _Scaling(msgspec.Struct):
    factor: float = 1.0


class _Metadata(msgspec.Struct):
    prompt_config: _Prompt
    instruction: str
    model_name_or_path: str
    base_max_seq_length: int
    rope_scaling: _Scaling | None = None
    max_sequences_per_example: int | None = None
    tokenizer_representation: _Representation | None = None


class _Schema(msgspec.Struct):
    properties: dict[str, dict[str, Any]]


class _Data(msgspec.Struct):
    group_training_examples_by: str | None = None
    order_training_examples_by: str | None = None


class _TimeSeries(msgspec.Struct):
    is_timeseries: bool = False
    timestamp_column: str | None = None


class _Config(msgspec.Struct):
    data: _Data
    time_series: _TimeSeries = msgspec.field(default_factory=_TimeSeries)


@dataclass(frozen=True)
class SynthesizerRun:
    base: str
    tokenizer: Path | None
    """The folder of the saved tokenizer, or None for a legacy run, which saved none."""
    profile: Profile
    columns: dict[str, dict[str, Any]]
    """The table's columns, each with its JSON Schema, in the prompt's order."""
    mode: Literal["tabular", "grouped", "time-series"]
    route: Literal["ids", "text"]
    group_by: str | None
    order_by: str | None
    timestamp: str | None
    max_sequences: int | None


def adapter_folder(folder: Path) -> Path | None:
    """Returns a run's adapter folder, given its root, `train` or `train/adapter`. None means it is no run."""
    candidates = (folder / "train" / "adapter", folder / "adapter", folder)
    return next((each for each in candidates if (each / METADATA).is_file()), None)


def sources(adapter: Path) -> list[Path]:
    return [adapter / METADATA, adapter / _SCHEMA, adapter.parent / _CONFIG, adapter / TOKENIZER_FOLDER]


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.convert(read_json(path, RESTORE), kind)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}: {error}. {RESTORE} If a newer release wrote it, upgrade tokenizer-parity."
        ) from None


def read_run(adapter: Path) -> SynthesizerRun:
    metadata, config = _read(adapter / METADATA, _Metadata), _read(adapter.parent / _CONFIG, _Config)
    prompt, saved = metadata.prompt_config, metadata.tokenizer_representation
    series = config.time_series.is_timeseries
    if saved is not None:
        verify_digest(adapter / TOKENIZER_FOLDER, saved.tokenizer_asset_digest, adapter / METADATA)
        if (saved.workload == "time-series") != series:
            raise InputError(
                f"{adapter / METADATA}: its workload is {saved.workload}, and {_CONFIG} disagrees. {RESTORE}"
            )
    profile = Profile(
        name="of the run",
        template=prompt.template,
        instruction=metadata.instruction,
        add_bos=prompt.add_bos_token_to_prompt,
        add_eos=prompt.add_eos_token_to_prompt,
        bos_token=prompt.bos_token,
        bos_id=prompt.bos_token_id,
        eos_token=prompt.eos_token,
        eos_id=prompt.eos_token_id,
        context=int(metadata.base_max_seq_length * (metadata.rope_scaling or _Scaling()).factor),
    )
    group_by = config.data.group_training_examples_by
    return SynthesizerRun(
        base=metadata.model_name_or_path,
        tokenizer=adapter / TOKENIZER_FOLDER if saved else None,
        profile=profile,
        columns=_read(adapter / _SCHEMA, _Schema).properties,
        mode="time-series" if series else "grouped" if group_by else "tabular",
        route="ids" if saved or series else "text",
        group_by=group_by,
        order_by=config.data.order_training_examples_by if group_by and not series else None,
        timestamp=config.time_series.timestamp_column if series else None,
        max_sequences=metadata.max_sequences_per_example,
    )
