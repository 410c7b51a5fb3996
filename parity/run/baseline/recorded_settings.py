"""Reads a snapshot's settings, and works out those that 0.1.0 did not record."""

from dataclasses import replace
from typing import Any

from parity.compare.changes.pooling_settings import MAX_LENGTH, pooling_settings
from parity.compare.changes.settings import (
    LACKS_CONFIG,
    STOP_IDS,
    comes_from_configs,
    settings_of,
    written_settings,
)
from parity.compare.inspected import InspectedModel
from parity.models.files import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, INPUT_CONFIGS, MODULES, matches
from parity.run.baseline.snapshot_file import Described

INFERRED = (
    "an earlier release recorded the snapshot, so its stop IDs were worked out from what its configs "
    "declared. Record it again to pin those on which vLLM stops"
)


def records_stop_ids(described: Described) -> bool:
    return STOP_IDS in described.settings


def _unrecorded_input(described: Described, inspected: InspectedModel) -> dict[str, Any]:
    """Earlier releases kept only the digests of sentence-transformers' files, so any edit of one counts."""
    now = inspected.model.digests()
    read = (name for name in described.files if matches(name, (INPUT_CONFIGS, MODULES)))
    is_edited = any(now.get(name) != described.files[name] for name in read)
    if MAX_LENGTH in described.settings or not (is_edited and pooling_settings(inspected)):
        return {}
    return {MAX_LENGTH: "not recorded, in a file that has changed since"}


def recorded_settings(described: Described, inspected: InspectedModel) -> dict[str, Any]:
    stored, model = described.settings | _unrecorded_input(described, inspected), inspected.model
    if records_stop_ids(described):
        return stored
    today, as_then = settings_of(inspected), written_settings(model, inspected.facts)
    # What 0.1.0 would store again has not changed, though it is now read more exactly.
    unchanged = [name for name in stored if comes_from_configs(name) and stored[name] == as_then.get(name)]
    settings = stored | {name: today[name] for name in unchanged if not model.is_tokenizer_alone}
    file = next((name for name in (GENERATION_CONFIG, CONFIG) if name in described.files), None)
    stops = replace(inspected, source_of_stop_ids=None).stops()
    if file and stops.file == file and model.configured.digests().get(file) == described.files[file]:
        declared = stops.declared
    elif model.host and (file is None or ADAPTER_CONFIG in described.files):
        declared = stops.declared  # They are the base model's, of which 0.1.0 recorded nothing.
    else:
        # It took config.json's where generation_config.json lacked the key, and did not say that it had.
        declared = stored.get("generation eos_token_id", stops.declared)
    eos = stored.get("eos_token") or []
    return settings | {STOP_IDS: sorted({*declared, *eos[1:]}), LACKS_CONFIG: False}
