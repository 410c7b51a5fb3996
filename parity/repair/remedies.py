"""Decides what can be done about each finding: an edit, a flag, or a choice that only the user can make."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from parity.causes import Cause
from parity.compare.changes.listing import SETTING, TEMPLATES, TokenizerState, list_changes
from parity.compare.inspected import InspectedModel
from parity.explain.causes.folder import NEWER_SPELLINGS
from parity.models.declared import as_ids
from parity.models.editing import ABSENT
from parity.models.files import CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG
from parity.repair.draft import Draft
from parity.repair.undoing import TOKENIZER_FILE, undo, write_part
from parity.report.finding import Finding
from parity.report.problems import accept_command
from parity.rules import stops, weights_fit

_SERVE_FLAG = re.compile(r"[Ss]erve (with|without) --")
_CHOICES: dict[str, tuple[str, ...]] = {
    Cause.CLASS_REBUILDS_PIPELINE: (
        "if it was trained with this transformers, write the pipeline that it builds into tokenizer.json",
        "if it was trained on tokenizer.json as written, set tokenizer_class to PreTrainedTokenizerFast",
    ),
    Cause.REGEX_PATCHED: (
        "if it was trained with fix_mistral_regex, write the patched pattern into tokenizer.json",
        f"if it was trained without, remove that key from {TOKENIZER_CONFIG}",
    ),
    Cause.BOS_EOS_COUNT: (
        "if training added the token, make the post-processor and add_bos_token or add_eos_token add it",
        "if training did not, switch it off in both",
    ),
    Cause.ADDED_TOKEN_DRIFT: (
        "if it was trained with the token, list it in every file, and ship the resized model's config",
        "if it was not, take the token out of every file",
    ),
    Cause.ADDED_TOKEN_FLAGS: (
        f"if it was trained with transformers, copy the flags of {TOKENIZER_CONFIG} into tokenizer.json",
        "if it was trained on tokenizer.json as written, copy them the other way",
    ),
}


@dataclass(frozen=True)
class Remedies:
    """`baseline` is None where the check had none."""

    baseline: TokenizerState | None
    state: TokenizerState
    inspected: InspectedModel
    accepted: frozenset[str]
    """The changed parts that a waiver covers. No edit touches them."""
    intended: Mapping[str, str]
    """Nor these, which the weights or the training show to be intended. Each has the reason."""

    @property
    def _kept(self) -> set[str]:
        return {*self.accepted, *self.intended}

    @property
    def _is_beyond_repair(self) -> bool:
        """A snapshot cannot bring back the vocabulary, and the other edits need the right one."""
        old, new, part = (self.baseline or self.state).built, self.state.built, "vocabulary"
        is_changed = part in old.digests and old.digests[part] != new.digests.get(part)
        return is_changed and part not in (*self._kept, *old.parts)

    def apply(self, finding: Finding, draft: Draft) -> None:
        cause, parts = finding.cause, [each for each in finding.changed if each not in self._kept]
        if finding.changed:
            if self.baseline is not None and not self._is_beyond_repair:
                for part in parts:
                    undo(part, self.baseline, self.state, draft)
        elif finding.rule == stops.RULE.name:
            self._declare_stop(finding, draft)
        elif finding.key == weights_fit.OTHER_SIZE:
            self._state_size_of_weights(draft)
        elif not finding.proven:
            return
        elif cause == Cause.BAKED_TRUNCATION_PADDING:
            for part in sorted({"truncation", "padding"} - self._kept):
                write_part(part, None, draft)
        elif cause == Cause.MODEL_OPTIONS_CHANGED and "model_options" not in self._kept:
            if draft.read(TOKENIZER_FILE, "model", "dropout") != ABSENT:
                draft.set(TOKENIZER_FILE, "model", "dropout", to=None)
        elif cause == Cause.UNLOADABLE_ACROSS_VERSIONS:
            for key, value in NEWER_SPELLINGS.items():
                if key in finding.summary:
                    draft.set(TOKENIZER_CONFIG, key, to=value)
        elif cause == Cause.CLASS_REBUILDS_PIPELINE and self.baseline is not None:
            self._write_what_training_built(self.baseline, draft)

    def _declare_stop(self, finding: Finding, draft: Draft) -> None:
        """Adds the token to the stop IDs, unless the change that brought it in is to be undone."""
        changes = list_changes(self.baseline, self.state) if self.baseline else []
        source = TEMPLATES if finding.key == stops.LACKS_END_OF_TURN else f"{SETTING}eos_token"
        if source not in self._kept and any(each.part == source for each in changes):
            return
        file = GENERATION_CONFIG if GENERATION_CONFIG in draft.model.files else CONFIG
        declared, token = (
            as_ids(draft.read(file, "eos_token_id")),
            stops.unlisted(finding.key, self.inspected),
        )
        if token is not None and token not in declared:
            draft.set(file, "eos_token_id", to=[token, *declared])

    def _state_size_of_weights(self, draft: Draft) -> None:
        if rows := weights_fit.size_that_fits(draft.model, self.inspected.facts.size):
            for keys in (("vocab_size",), ("text_config", "vocab_size")):
                if draft.read(CONFIG, *keys) != ABSENT:
                    draft.set(CONFIG, *keys, to=rows)

    def _write_what_training_built(self, baseline: TokenizerState, draft: Draft) -> None:
        built, written = self.state.built, self.state.written
        for part in ("normalizer", "pre_tokenizer", "decoder", "model_options"):
            is_trained = built.digests.get(part) == baseline.built.digests.get(part)
            if is_trained and built.digests.get(part) != written.digests.get(part) and part not in self._kept:
                write_part(part, built.parts[part], draft)

    def advice(self, finding: Finding, saved: str | None) -> list[tuple[str, str]]:
        """Says what the user can do about a finding that no edit fixed. `saved` is a report that has it."""
        reasons = [self.intended[part] for part in finding.changed if part in self.intended]
        if reasons and finding.is_change:
            accept = f"If it was trained so, run: {accept_command(saved, [finding])}"
            accept = accept if saved else "If it was trained so, accept it after the next check."
            return [("kept", f"This looks intended, and was not undone: {reasons[0]}."), ("fix", accept)]
        if _SERVE_FLAG.search(finding.fix):
            return [("flag", finding.fix)]
        if self.baseline is None and finding.cause in _CHOICES:
            unknown = "the repair depends on how the model was trained, and the check had no baseline"
            return [("unknown", unknown), *(("choice", each) for each in _CHOICES[finding.cause])]
        return [("fix", finding.fix)]
