"""Finds the EOS that training used and on which `generate()` no longer stops.

vLLM always stops on the tokenizer's EOS, so its stop IDs do not show this.
"""

from dataclasses import replace
from typing import Any

from parity.compare.chats import turn_ending
from parity.compare.inspected import InspectedModel
from parity.explain import Evidence, metadata_evidence
from parity.explain.diagnosis import Diagnosis
from parity.rules.stops import LACKS_EOS, RULE
from parity.run.baseline.snapshot_file import Snapshot, Trained
from parity.severity import Circumstances


def lost_stop_token(snapshot: Snapshot, then: dict[str, Any], inspected: InspectedModel) -> list[Evidence]:
    """`then` holds the snapshot's settings. Another EOS than theirs is a change, and is found as one."""
    eos, stops = inspected.facts.role_id("eos"), replace(inspected, source_of_stop_ids=None).stops()
    if eos is None or stops.file is None or eos in stops.declared or (then["eos_token"] or [])[1:] != [eos]:
        return []
    if rows := [line.row for line in snapshot.of_kind(Trained)]:
        is_lost = any(eos in row.ids[start:stop] for row in rows for start, stop in row.trained)
    else:
        described, digests = snapshot.described, inspected.model.configured.digests()
        is_edited = described.files.get(stops.file) != digests.get(stops.file)
        is_lost = (
            is_edited
            and LACKS_EOS not in described.broken_invariants
            and turn_ending(inspected) in (None, eos)
        )
    if not is_lost:
        return []
    summary = (
        f"training ended its answers with {inspected.piece(eos)} ({eos}), and eos_token_id in {stops.file} "
        "lacks it. vLLM stops on it, and transformers' generate() does not"
    )
    fix = f"Add {eos} to eos_token_id in {stops.file}."
    values = {"training's EOS": eos, f"{stops.file} eos_token_id": stops.declared}
    # With the key of the rule's own warning, this error takes its place.
    diagnosis = Diagnosis(RULE.cause, summary, RULE.stage, key=LACKS_EOS, fix=fix)
    found = metadata_evidence(diagnosis, Circumstances(RULE.seen, kept_by_baseline=True), values, RULE.name)
    return [replace(found, quotes_no_data=True)]
