"""Turns the settings that differ from the baseline's into evidence, one piece for each change."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from parity.backends import Side
from parity.compare.changes.settings import (
    DECLARED_STOPS,
    LACKS_CONFIG,
    SERVED_STOPS,
    SKIPS_SPECIAL_TOKENS,
    STOP_IDS,
    cause_of,
    changed_settings,
    subject_of,
    then_and_now,
)
from parity.explain import Evidence, metadata_evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.evidence import CHANGE, IdPart, digest_of_all
from parity.report.schema import Difference
from parity.run.baseline.structure import BUILT
from parity.run.outcome import Outcome
from parity.severity import Circumstances, Seen

NEW_SINCE_FIRST_EDITION = (STOP_IDS, LACKS_CONFIG, SKIPS_SPECIAL_TOKENS)
_PUT_BACK = "Put the baseline's value back, unless the model was trained with this change."
_FIXES = {
    STOP_IDS: "List the baseline's stop IDs as eos_token_id in generation_config.json, unless the model was "
    "trained with this change. Where that file exists, vLLM does not read them from config.json.",
    LACKS_CONFIG: "Put config.json back beside the weights. vLLM cannot load the model without it.",
}


def settings_evidence(
    old: dict[str, Any],
    new: dict[str, Any],
    reader: Side,
    outcome: Outcome,
    mismatches: Sequence[Evidence],
    newly_compared: Collection[str] = NEW_SINCE_FIRST_EDITION,
) -> list[Evidence]:
    """`mismatches` is the evidence that inputs gave, and `newly_compared` what 0.1.0 did not compare."""
    changed, evidence = changed_settings(old, new), []
    for cause in dict.fromkeys(map(cause_of, changed)):
        of_cause = [name for name in changed if cause_of(name) is cause]
        # 0.1.0 made one finding of a cause's settings, and showed an input in their place if it had one.
        released = [name for name in of_cause if name not in newly_compared]
        released_digest = digest_of_all([then_and_now(released, old, new)])
        showed_input = any(each.identity == ("error", cause, CHANGE) for each in mismatches)
        for subject in dict.fromkeys(map(subject_of, of_cause)):
            names = [name for name in of_cause if subject_of(name) == subject]
            found, part = _evidence_of(names, subject, old, new, reader), None
            if not set(names).isdisjoint(released):
                key = CHANGE if subject or found.severity == "error" else found.diagnosis.key
                was_hidden = (showed_input and bool(subject)) or (STOP_IDS in names and _was_misread(new))
                part = IdPart(("error", cause, key), released_digest, was_hidden)
                released_digest = ""
            evidence.append(replace(found, earlier={1: part}))
    outcome.differences += [
        Difference(BUILT, name, "changes-behaviour", "its value differs") for name in changed
    ]
    outcome.operations["setting"] += len(new)
    return evidence


def _was_misread(settings: dict[str, Any]) -> bool:
    """Tells whether 0.1.0 showed other stop IDs than those on which vLLM stops."""
    declared, eos = settings.get("generation eos_token_id"), settings["eos_token"] or []
    return declared is not None and {*declared, *eos[1:]} != set(settings[STOP_IDS])


def _evidence_of(
    names: list[str], subject: str, old: dict[str, Any], new: dict[str, Any], reader: Side
) -> Evidence:
    served = [name for name in names if name in SERVED_STOPS]
    summary, is_served = f"{', '.join(names)} changed", True
    if STOP_IDS in names:
        summary = f"its stop IDs are {new[STOP_IDS]}, and the baseline's are {old[STOP_IDS]}: {summary}"
    elif names == [LACKS_CONFIG]:
        summary = "the model that is served has weights, and no config.json"
    elif set(names) <= set(DECLARED_STOPS):
        summary, is_served = (
            f"{summary}. vLLM stops on the same IDs as before, and other readers may not",
            False,
        )
    elif names == ["clean_up_tokenization_spaces"]:
        is_served = False  # This transformers ignores it where no input shows it, and older ones do not.
    key = f"settings:{subject}" if subject else "settings"
    fix = _FIXES.get((served or names)[-1], _PUT_BACK)
    diagnosis = Diagnosis(cause_of(names[0]), summary, "settings", key=key, fix=fix)
    facts = Circumstances(Seen.CHANGE, chosen=is_served)
    return replace(
        metadata_evidence(diagnosis, facts, then_and_now(names, old, new), len(names)),
        sides=(reader,),
        baseline_settings={name: old[name] for name in served or names},
        is_change=True,
        subject=subject,
    )
