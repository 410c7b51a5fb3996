"""Holds a model against the one that it was trained from."""

from dataclasses import replace
from typing import Any

from parity.cases import Decode, Pad
from parity.causes import Cause
from parity.compare import Pair
from parity.compare.changes.settings import settings_of, settings_since
from parity.explain import Comparison, Evidence
from parity.explain.diagnosis import Diagnosis
from parity.models import Model
from parity.run.baseline.structure import (
    BUILT,
    CASES_FOR_EACH_PART,
    compare_pipelines,
    compare_templates,
    explained,
    mismatches_by_batch,
    note_undecided,
    plain_probes,
    settings_evidence,
)
from parity.run.baseline.written_files import compare_files
from parity.run.outcome import Outcome
from parity.run.session import Session, inspect_model

_SHOWN_BY = {"padding_side": Pad, "clean_up_tokenization_spaces": Decode}


def compare_with_base(session: Session, base: Model, outcome: Outcome) -> None:
    new, is_adapter = session.inspected(), session.release().served_base is not None
    old = inspect_model(session.load(new.side.name, base, reference=True))
    comparison = Comparison(
        Pair(old.side, new.side), session.pool, session.target.load_options, against_baseline=True
    )
    before = settings_of(base, old.facts)
    after = settings_since(before, new.model, new.facts)
    if is_adapter:
        # An adapter has no configs, and vLLM never pads.
        before, after = (
            {name: each.get(name) for name in ("bos_token", "eos_token")} for each in (before, after)
        )
    probes = [case for case in plain_probes(old) if not (is_adapter and isinstance(case, Pad))]

    mismatches = compare_pipelines(comparison, BUILT, outcome) + compare_templates(
        comparison.pair, old.facts, new.facts, outcome
    )
    plain = next(mismatches_by_batch(comparison.pair, [probes], outcome))
    for name, shown_by in _SHOWN_BY.items():
        if before.get(name) != after.get(name) and any(isinstance(each.case, shown_by) for each in plain):
            before[name] = after[name]
    # A padded batch shows a new pad token too, which the settings already name.
    repadded = any(before.get(name) != after.get(name) for name in ("pad_token", "eos_token"))
    mismatches += [each for each in plain if not (repadded and isinstance(each.case, Pad))][
        :CASES_FOR_EACH_PART
    ]
    evidence = explained(comparison, mismatches, outcome) + settings_evidence(
        before, after, new.side, outcome
    )
    if is_adapter:
        evidence = list(map(_served_instead, evidence))
    else:
        evidence += compare_files(session, old, outcome)
    outcome.evidence += evidence
    note_undecided(outcome)


def _served_instead(evidence: Evidence) -> Evidence:
    def renamed(diagnosis: Diagnosis) -> Diagnosis:
        summary = f"vLLM serves the base model's tokenizer, which is not the adapter's: {diagnosis.summary}"
        fix = "Merge the adapter and serve its tokenizer, or pass it as --tokenizer, or send IDs."
        return replace(diagnosis, cause=Cause.WRONG_TOKENIZER_SERVED, summary=summary, fix=fix)

    def witness() -> Any:
        diagnosis, shown = evidence.witness()
        return renamed(diagnosis), shown

    return replace(evidence, diagnosis=renamed(evidence.diagnosis), witness=witness)
