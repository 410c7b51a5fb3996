"""Turns the settings that differ from the baseline's into evidence, one piece for each change."""

from dataclasses import replace
from typing import Any

from parity.backends import Side
from parity.compare.changes.settings import (
    DECLARED_STOPS,
    LACKS_CONFIG,
    SERVED_STOPS,
    STOP_IDS,
    cause_of,
    changed_settings,
    subject_of,
    then_and_now,
)
from parity.explain import Evidence
from parity.explain.diagnosis import Diagnosis
from parity.fingerprints import Fingerprints
from parity.report.schema import Difference
from parity.rules.files_kept import PUT_CONFIG_BACK
from parity.run.baseline.changes import change_evidence
from parity.run.baseline.structure import BUILT
from parity.run.outcome import Outcome
from parity.text import as_json

Settings = dict[str, Any]
_ALIGNED = {
    f"{file} {role}_id": role for file in ("config.json", "generation") for role in ("bos_token", "pad_token")
}
"""Before its first step, transformers' Trainer sets each of these to the ID of the tokenizer's token."""
_PUT_BACK = "Put the baseline's value back, unless the model was trained with this change."
_FIXES = {
    STOP_IDS: "List the baseline's stop IDs as eos_token_id in generation_config.json, unless the model was "
    "trained with this change. Where that file exists, vLLM does not read them from config.json.",
    LACKS_CONFIG: PUT_CONFIG_BACK,
}


def settings_evidence(
    old: Settings, new: Settings, reader: Side, outcome: Outcome, trained_since: bool = False
) -> list[Evidence]:
    changed, evidence = changed_settings(old, new), []
    for cause in dict.fromkeys(map(cause_of, changed)):
        of_cause = [name for name in changed if cause_of(name) is cause]
        for subject in dict.fromkeys(map(subject_of, of_cause)):
            names = [name for name in of_cause if subject_of(name) == subject]
            evidence.append(_evidence_of(names, subject, old, new, reader, trained_since))
    outcome.differences += [
        Difference(BUILT, name, "changes-behaviour", _from_and_to(old[name], new.get(name)))
        for name in changed
    ]
    outcome.count_judged("setting", len(new.keys() | changed), len(changed))
    return evidence


def _from_and_to(old: Any, new: Any) -> str:
    return f"it changed from {as_json(old)} to {as_json(new)}"


def _evidence_of(
    names: list[str], subject: str, old: Settings, new: Settings, reader: Side, trained_since: bool
) -> Evidence:
    served = [name for name in names if name in SERVED_STOPS]
    summary, is_served = f"{', '.join(names)} changed", True
    if STOP_IDS in names:
        summary = f"its stop IDs are {new[STOP_IDS]}, and the baseline's are {old[STOP_IDS]}: {summary}"
    elif names == [LACKS_CONFIG]:
        summary = "the model that is served has weights, and no config.json"
    elif set(names) <= set(DECLARED_STOPS):
        summary += ". vLLM stops on the same IDs as before, and other readers may not"
        is_served = False
    elif trained_since and all(
        name in _ALIGNED and new[name] == (new[_ALIGNED[name]] or [])[1:] for name in names
    ):
        summary += ". It now agrees with the tokenizer, as transformers' Trainer makes it"
        is_served = False
    elif names == ["clean_up_tokenization_spaces"]:
        is_served = False  # This transformers ignores it where no input shows it, and older ones do not.
    key = f"settings:{subject}" if subject else "settings"
    fix = _FIXES.get((served or names)[-1], _PUT_BACK)
    diagnosis = Diagnosis(cause_of(names[0]), summary, "settings", key=key, fix=fix)
    return replace(
        change_evidence(diagnosis, then_and_now(names, old, new)).under(chosen=is_served),
        fingerprints=Fingerprints.of_all(then_and_now([name], old, new) for name in names),
        sides=(reader,),
        baseline_settings={name: old[name] for name in served or names},
        is_change=True,
        subject=subject,
    )
