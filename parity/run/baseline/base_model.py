"""Compares a model with the one that it was trained from."""

from dataclasses import replace
from typing import Any

from parity.cases import Decode, Pad
from parity.cases.operations.chat import WITH_IMAGES
from parity.cases.suites.images import conversations, has_processor
from parity.causes import Cause
from parity.compare.changes.listing import list_changes
from parity.compare.changes.settings import (
    LACKS_CONFIG,
    MISTRAL_ROUTING,
    SKIPS_SPECIAL_TOKENS,
    STOP_IDS,
    settings_of_both,
)
from parity.compare.inspected import inspect_model
from parity.explain import Evidence
from parity.explain.diagnosis import Diagnosis
from parity.models import Model
from parity.rules import adapter_loads, resized_for_tokens
from parity.run.adapters import beyond_base_embedding
from parity.run.audits import judged_without_input
from parity.run.baseline.changed_settings import settings_evidence
from parity.run.baseline.changes import (
    covering_every_change,
    note_what_was_compared,
    state_of,
    tied,
    undecided_evidence,
)
from parity.run.baseline.chat_templates import compare_templates, with_rendered_chat
from parity.run.baseline.structure import (
    BUILT,
    CASES_FOR_EACH_PART,
    compare_pipelines,
    explained,
    fingerprint,
    mismatches_in,
    plain_probes,
)
from parity.run.baseline.written_files import compare_files
from parity.run.contract import contract_in
from parity.run.outcome import Outcome
from parity.run.served_files import as_served, checked_flags
from parity.run.session import Session
from parity.storage import digest

_SHOWN_BY = {"padding_side": Pad, "clean_up_tokenization_spaces": Decode}
_SERVED_SETTINGS = ("bos_token", "eos_token", STOP_IDS, SKIPS_SPECIAL_TOKENS)
"""The settings that vLLM takes from the base model in place of an adapter's. It never pads."""


def compare_with_base(session: Session, base: Model, outcome: Outcome) -> None:
    """`base` is the model that this one was trained from, or the one whose tokenizer is served."""
    new, release = session.sides.inspected(), session.files.release()
    is_served = base in (release.served_base, release.beside)
    words, fixed_by_flags = (_BESIDE, False) if base is release.beside else (_ADAPTER, True)
    if is_served:
        flags = checked_flags(session.target)
        base = as_served(base, flags, session.files.watch.find, session.pool.new_folder())
        words = (_BY_FLAGS, words[1]) if base not in (release.served_base, release.beside) else words
    if is_served and (new_ids := beyond_base_embedding(session)):
        judged_without_input(adapter_loads.RULE, 1, [new_ids], outcome)
        words, fixed_by_flags = (words[0], adapter_loads.RULE.fix), False
    old = inspect_model(session.sides.of_base(base))
    if not is_served and not session.files.snapshot() and (lost := resized_for_tokens.lost_tokens(old, new)):
        judged_without_input(resized_for_tokens.RULE, 1, [lost], outcome)
    comparison = session.comparison(old.side, new.side, against_baseline=True)
    if is_served:  # The server's flags apply to the tokenizer that is served.
        old = replace(
            old, source_of_stop_ids=new.source_of_stop_ids, has_config_elsewhere=new.has_config_elsewhere
        )
        new = replace(new, source_of_stop_ids=None)
    before, after = settings_of_both(old, new)
    if is_served:
        names = [*_SERVED_SETTINGS]
        if before[MISTRAL_ROUTING] and session.target.load_options.tokenizer_mode == "auto":
            names.append(MISTRAL_ROUTING)
        if release.adapter is not None:
            after[STOP_IDS] = sorted({*after[STOP_IDS], *replace(new, model=release.adapter).stops().ids})
        if old.source_of_stop_ids is not None:  # A flag may add the tokens that ended the trained answers.
            trained = contract_in(session).stop_ids.intersection(before[STOP_IDS])
            after[STOP_IDS] = sorted({*after[STOP_IDS], *trained})
        if before[LACKS_CONFIG] and not after[LACKS_CONFIG]:  # Here the baseline is what is served.
            before[LACKS_CONFIG], after[LACKS_CONFIG] = False, True
            names.append(LACKS_CONFIG)
        before, after = ({name: each[name] for name in names} for each in (before, after))
    states = state_of(old, dict(before)), state_of(new, after)
    changes, first = list_changes(*states), len(outcome.differences)
    probes = [case for case in plain_probes(old) if not (is_served and isinstance(case, Pad))]

    mismatches = compare_pipelines(comparison, BUILT, outcome)
    mismatches += compare_templates(comparison.pair, old.facts, new.facts, outcome)
    if WITH_IMAGES in old.side.operations and has_processor(base) and not new.model.is_tokenizer_alone:
        mismatches += mismatches_in(comparison.pair, conversations(old.facts, old.model), outcome)
    plain = mismatches_in(comparison.pair, probes, outcome)
    # A padded batch shows a new pad token too, which the settings already name.
    if any(before.get(name) != after.get(name) for name in ("pad_token", "eos_token")):
        plain = [each for each in plain if not isinstance(each.case, Pad)]
    plain = plain[:CASES_FOR_EACH_PART]
    for name, shown_by in _SHOWN_BY.items():
        if before.get(name) != after.get(name) and any(isinstance(each.case, shown_by) for each in plain):
            before[name] = after[name]
    evidence = explained(comparison, mismatches + plain)
    evidence += settings_evidence(before, after, new.side, outcome, trained_since=True)
    in_files = compare_files(session, old, outcome)
    if new.use.kind != "text":  # Their trainers pad and cut each batch, and saving keeps the last call's way.
        baked = Cause.BAKED_TRUNCATION_PADDING
        in_files = [each.under(chosen=False) if each.diagnosis.cause is baked else each for each in in_files]
    differences = outcome.differences[first:]
    evidence, in_files = tied(evidence, changes), tied(in_files, changes)
    undecided = undecided_evidence(differences, changes, digest([base.digests(), new.model.digests()]))
    evidence = covering_every_change(evidence + undecided, differences, changes)[: len(evidence)]
    templates = [each.facts.chat_templates for each in (old, new)]
    outcome.changes += with_rendered_chat(changes, new.side, templates, mismatches)
    if is_served:
        # Nothing serves these files, so a difference in them alone concerns only other readers.
        causes = {each.diagnosis.cause for each in evidence}
        in_files = [each.under(chosen=False) for each in in_files if each.diagnosis.cause not in causes]
        evidence = _served_instead(evidence, words, fixed_by_flags)
        # Only a few cases of a change are kept, so its ID must also follow the tokenizer that is served.
        served = fingerprint(old)
        evidence = [each.covering(served) for each in evidence]
    else:
        note_what_was_compared(*states, changes, outcome)
    outcome.evidence += evidence + in_files + undecided


_ADAPTER = (
    "vLLM serves the base model's tokenizer, which is not the adapter's",
    "Merge the adapter and serve its tokenizer, or pass it as --tokenizer, or send IDs. "
    "`parity serve-config` writes the flags.",
)
_BY_FLAGS = "with these flags, the server has another tokenizer or template than the trained one"
_BESIDE = (
    "vLLM serves the tokenizer beside the artifact, which is not the artifact's",
    "Replace it with the files in the artifact's `tokenizer` folder, or pass that folder as --tokenizer.",
)


def _served_instead(evidence: list[Evidence], words: tuple[str, str], fixed_by_flags: bool) -> list[Evidence]:
    """Gives every change the one cause that it has for the user, and keeps each a finding of its own."""
    cause, (opening, fix) = Cause.WRONG_TOKENIZER_SERVED, words

    def renamed(diagnosis: Diagnosis) -> Diagnosis:
        summary = f"{opening}: {diagnosis.summary}"
        return replace(diagnosis, cause=cause, summary=summary, fix=fix, fixed_by_flags=fixed_by_flags)

    def served(each: Evidence) -> Evidence:
        def example() -> Any:
            diagnosis, smallest = each.example()
            return renamed(diagnosis), smallest

        subject = f"{each.diagnosis.cause.value} {each.subject}".strip()
        return replace(each, diagnosis=renamed(each.diagnosis), example=example, subject=subject)

    return list(map(served, evidence))
