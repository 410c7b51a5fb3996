"""Groups a model's errors by the repair that clears them. Each group has a cause and a next command.

This changes only what is shown. Verdicts, IDs, waivers and the gate are about findings.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.backends.serve_args import CONTEXT
from parity.cases import Chat
from parity.cases.suites import RECORDED
from parity.causes import NO_ROOM, OUTSIDE_LIMITS, Cause
from parity.compare.changes.listing import SETTING, TEMPLATES, Change
from parity.compare.changes.settings import comes_from_configs
from parity.models.files import TOKENIZER_CONFIG
from parity.report.finding import RULE_OF_CHANGES, RULE_OF_LOST_CHANGES, Finding
from parity.report.problem import Problem, command_line, loses_template, problem_of, to_look
from parity.report.schema import ModelReport, Repairs, Report
from parity.rules import (
    adapter_loads,
    files_kept,
    in_embedding,
    renders,
    resized_for_tokens,
    same_answer,
    stops,
    weights_fit,
)
from parity.storage import OWN_FOLDER
from parity.text import plural, visible

LAST_REPORT = Path(OWN_FOLDER, "last", "report.json")
"""Where a run without --report saves its report, if the next command needs one."""
PUT_BACK = "Run `parity fix`, which puts back the tokenizer that training used."
_HAS_BASE_TOKENIZER = "This folder has the base model's tokenizer."
_COPY_FROM_TRAINING = "Copy the tokenizer files and configs of the training's checkpoint over this folder's."
_OTHER_WEIGHTS = "These are not the weights that training saved: they have no rows for its new tokens."
_SHIP_TRAINED = (
    "Ship the weights, the configs and the tokenizer that training saved: these weights may be the base "
    "model's. To merge an adapter, call resize_token_embeddings on the base model before you load it."
)
_NO_ROOM = "This folder's tokenizer has new tokens, and its config.json has no room for them."
_SHIP_OR_UNDO = (
    "If the model was trained with them, ship the weights and the configs that training saved: these may be "
    "the base model's. If not, undo the change."
)
_COPY_TEMPLATE = "Copy the chat template from the training's checkpoint."
_LOST_TEMPLATE = (
    f"{_COPY_TEMPLATE} Undo the change only if training used the baseline's template, and accept it only if "
    "training used none."
)
_OF_IDS = {"vocabulary", "merges", "added_tokens"}
_NOT_OF_THE_TOKENIZER = (Cause.WEIGHTS_MISMATCH, Cause.WRONG_TOKENIZER_SERVED)
_IN_TOKENIZER_FILES = (Cause.TEMPLATE_SOURCE, Cause.EOS_PAD_DRIFT)
_FOLLOWS_FROM = {
    "trained-ids:foreign": {"trained-mask:trains-nothing"},
    "trained-ids:other-text": {"trained-mask:trains-nothing"},
    "trained-ids:start-cut": {
        "trained-ids:other-template",
        "trained-ids:bos-lost",
        "trained-template:no-template",
    },
    "trained-mask:stop-as-padding": {"trained-mask:never-stops"},
}
"""One mistake shows otherwise in some rows, such as the longest of a batch, or one that was cut at a turn."""


def _is_misfit(finding: Finding) -> bool:
    return finding.rule == in_embedding.RULE.name or finding.key == weights_fit.OTHER_SIZE


def _resized_first(finding: Finding) -> bool:
    """The weights' own finding knows which of the files is the odd one, so its fix is the one to show."""
    return finding.key != weights_fit.OTHER_SIZE


def _is_of_configs(finding: Finding) -> bool:
    """It comes from config.json or generation_config.json alone."""
    if finding.changed:
        return all(comes_from_configs(part.removeprefix(SETTING)) for part in finding.changed)
    return finding.rule == stops.RULE.name


def _renumbers(change: Change) -> bool:
    return change.part == "vocabulary" and any(re.match("(as built: )?moved ", each) for each in change.lines)


def accept_command(saved: str | None, findings: Sequence[Finding]) -> str:
    ids = dict.fromkeys(each.id for each in findings)
    return command_line("accept", saved or "REPORT", *ids, "--reason", "trained with this change")


@dataclass(frozen=True)
class _Grouping:
    report: Report
    model: ModelReport
    saved: str | None

    def problems(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        repairs = self.model.repairs or Repairs()
        # Files of another model come first: the fixes of their effects would bend the other files to fit.
        of_files = self._lost_file, self._other_tokenizer, self._other_weights, self._other_served
        for find in (*of_files, self._short_context, self._one_fault_of_rows):
            if wrong := find(findings, repairs):
                yield wrong
                findings = [each for each in findings if each not in wrong.findings]
        cleared = [each for each in findings if each.id in repairs.clears]
        left = [each for each in findings if each not in cleared]
        changes = [each for each in left if each.is_change and each.changed]
        intended = [each for each in changes if not repairs.intended.keys().isdisjoint(each.changed)]
        lost = [each for each in left if each.rule == RULE_OF_LOST_CHANGES]
        if lost:
            lost += [each for each in left if each.rule == resized_for_tokens.RULE.name]
            yield self._lost(lost)
        if cleared:
            yield self._cleared(cleared, repairs)
        if others := [each for each in changes if each not in intended]:
            yield self._changed(others, repairs.has_base_tokenizer and not cleared)
        by_fix: dict[object, list[Finding]] = {}
        for each in (each for each in left if each not in (*changes, *lost)):
            # A problem shows one finding's places, so those of other rows stay apart.
            alike = each.cause, each.fix, *self.model.places_of(each)
            by_fix.setdefault(each.id if each.cause == Cause.UNKNOWN else alike, []).append(each)
        yield from map(self._same_fix, by_fix.values())
        if intended:
            yield self._intended(intended, repairs, must_wait=bool(cleared))

    def _lost_file(self, findings: Sequence[Finding], _: Repairs) -> Problem | None:
        """What a loader makes up for a missing file is no mistake of its own."""
        lost = next((each for each in findings if each.rule == files_kept.RULE.name), None)
        if lost is None:
            return None

        def follows(each: Finding) -> bool:
            if lost.key == files_kept.OF_TOKENIZER:
                return each.rule not in (files_kept.RULE.name, weights_fit.RULE.name)
            return each.fix == lost.fix or (bool(each.changed) and _is_of_configs(each))

        return problem_of(lost, *(each for each in findings if each is not lost and follows(each)))

    def _other_weights(self, findings: Sequence[Finding], repairs: Repairs) -> Problem | None:
        """Weights from before the resize bring their configs with them, and no edit gives them new rows."""
        misfits = [each for each in findings if _is_misfit(each) and each.id not in repairs.clears]
        of_configs = [each for each in findings if _is_of_configs(each)]
        if repairs.has_other_weights:
            others = [each for each in findings if each.cause != Cause.WRONG_TOKENIZER_SERVED]
            if any(each.changed and each not in of_configs for each in others):
                problem = self._of_changes(others)
            elif misfits:
                problem = problem_of(*misfits, *of_configs)
            else:
                return None
            commands = to_look(problem.example)
            return replace(
                problem, summary=_OTHER_WEIGHTS, fix=_SHIP_TRAINED, commands=commands, is_group=True
            )
        if any(each.rule == in_embedding.RULE.name for each in misfits):
            return problem_of(*sorted(misfits, key=_resized_first), *of_configs)
        return None

    def _other_tokenizer(self, findings: Sequence[Finding], repairs: Repairs) -> Problem | None:
        """Finds a tokenizer that no repair turns into the trained one."""
        rules = [each.rule for each in findings]
        if resized_for_tokens.RULE.name in rules and RULE_OF_LOST_CHANGES not in rules:
            resized = findings[rules.index(resized_for_tokens.RULE.name)]
            changes = [each for each in findings if each.is_change or each.rule == stops.RULE.name]
            return Problem(_HAS_BASE_TOKENIZER, [resized, *changes], _COPY_FROM_TRAINING, to_look(resized))
        # The fix brings the checkpoint's config.json too, and with it the size of its weights.
        effects = [each for each in findings if each.cause not in _NOT_OF_THE_TOKENIZER or _is_misfit(each)]
        left = [each for each in effects if each.is_change and each.blocks and each.id not in repairs.clears]
        of_ids = _OF_IDS - repairs.intended.keys()
        if repairs.has_other_weights:
            return None
        if not self.model.has_training_snapshot:
            return self._renumbered(effects, repairs)
        if not any(of_ids.intersection(each.changed) for each in left):
            return None
        problem = self._of_changes(effects, repairs.has_base_tokenizer)
        return replace(problem, fix=_COPY_FROM_TRAINING, commands=to_look(problem.example))

    def _renumbered(self, findings: Sequence[Finding], repairs: Repairs) -> Problem | None:
        """Where the baseline's tokens have other IDs, the whole tokenizer may be another model's."""
        is_open = "vocabulary" not in repairs.intended and any(
            "vocabulary" in each.changed for each in findings
        )
        if not (is_open and any(map(_renumbers, self.model.changes))):
            return None
        problem = self._of_changes(findings)
        if any(map(_is_misfit, findings)) or any(map(loses_template, self.model.changes)):
            return replace(problem, fix=_COPY_FROM_TRAINING, commands=to_look(problem.example))
        fix = f"{_COPY_FROM_TRAINING} Or, if the model was trained with this vocabulary, accept it."
        changes = [each for each in findings if each.is_change]
        return replace(problem, fix=fix, commands=[("to accept", accept_command(self.saved, changes))])

    def _other_served(self, findings: Sequence[Finding], _: Repairs) -> Problem | None:
        """A server that loads other tokenizer files has their template and special tokens too."""
        served = next((each for each in findings if each.cause == Cause.WRONG_TOKENIZER_SERVED), None)
        if served is None:
            return None

        def follows(each: Finding) -> bool:
            if each.cause == served.cause:
                return each.rule == served.rule
            if each.rule == same_answer.RULE.name:  # A key that is a flag blames that flag.
                return each.cause in _IN_TOKENIZER_FILES and not each.key.startswith("--")
            return each.rule == adapter_loads.RULE.name

        return self._same_fix([served, *(each for each in findings if each is not served and follows(each))])

    def _short_context(self, findings: Sequence[Finding], _: Repairs) -> Problem | None:
        """A server refuses the chats that its context has no room for. A row's finding has the numbers."""
        of_input = [each for each in findings if each.cause == Cause.INPUT_HANDLING]
        refused = [
            each
            for each in of_input
            if each.key == NO_ROOM or (each.key == OUTSIDE_LIMITS and isinstance(each.witness.case, Chat))
        ]
        rows = [each for each in of_input if each.key.endswith("too-long") and CONTEXT in each.fix]
        return problem_of(*rows[:1], *refused) if refused else None

    def _one_fault_of_rows(self, findings: Sequence[Finding], repairs: Repairs) -> Problem | None:
        left = [each for each in findings if each.id not in repairs.clears]
        for first in left:
            if effects := [each for each in left if each.key in _FOLLOWS_FROM.get(first.key, ())]:
                return problem_of(first, *effects)
        return None

    def _fix_command(self) -> str:
        path = [] if self.saved == str(LAST_REPORT) else [self.saved or "REPORT"]
        return command_line(
            "fix", *path, *(["--model", self.model.given_as] if self.report.models[1:] else [])
        )

    def _of_changes(
        self, findings: Sequence[Finding], has_base_tokenizer: bool = False, is_intended: bool = False
    ) -> Problem:
        baseline, repairs = self.model.baseline, self.model.repairs or Repairs()
        parts = {part for each in findings for part in each.changed}
        parts -= set() if is_intended else set(repairs.intended)
        # With both a snapshot and a base model, a part is listed for each. The snapshot's comes first.
        listed = [each for each in self.model.changes if each.part in parts]
        changes = [
            each for at, each in enumerate(listed) if all(each.part != one.part for one in listed[:at])
        ]
        other = "the snapshot's" if baseline and baseline.kind == "snapshot" else "the base model's"
        if self.model.has_training_snapshot and not is_intended:
            other = "the one that training used"
        what = "config" if all(_is_of_configs(each) for each in findings if each.changed) else "tokenizer"
        summary = f"This folder's {what} differs from {other}."
        ordered = sorted(findings, key=lambda each: (each.rule != RULE_OF_CHANGES, not each.proven))
        return Problem(_HAS_BASE_TOKENIZER if has_base_tokenizer else summary, ordered, "", [], changes)

    def _undo_or_accept(self, problem: Problem) -> Problem:
        changes = [each for each in problem.findings if each.is_change]
        if any(each.rule == in_embedding.RULE.name for each in problem.findings):  # No waiver gives it rows.
            undo = [("to undo", self._fix_command())]
            return replace(problem, summary=_NO_ROOM, fix=_SHIP_OR_UNDO, commands=undo)
        if damaged := self._damaged(problem):
            return damaged
        fix = "If the model was trained with this change, accept it. If not, undo it."
        return replace(
            problem,
            fix=_LOST_TEMPLATE if any(map(loses_template, problem.changes)) else fix,
            commands=[("to accept", accept_command(self.saved, changes)), ("to undo", self._fix_command())],
        )

    def _damaged(self, problem: Problem) -> Problem | None:
        """Finds a lost or broken file. To accept would ship it, and to undo may cost trained changes."""
        baseline, fix = self.model.baseline, _COPY_TEMPLATE
        has_settings = any(each.part.startswith(SETTING) for each in problem.changes)
        has_file = any(Path(each).name == TOKENIZER_CONFIG for each in self.model.files)
        if has_settings and not has_file and baseline and TOKENIZER_CONFIG in baseline.files:
            summary, fix = f"This folder has no {TOKENIZER_CONFIG}.", _COPY_FROM_TRAINING
        elif any(each.rule == renders.RULE.name for each in problem.findings):
            summary = "This folder's chat template renders no plain chat."
        elif problem.changes[1:] and any(map(loses_template, problem.changes)):
            summary = "This folder has no chat template."
        else:
            return None
        return replace(problem, summary=summary, fix=fix, commands=to_look(problem.example), proof=None)

    def _cleared(self, findings: Sequence[Finding], repairs: Repairs) -> Problem:
        proof = f"a copy with this repair has none of these {len(findings)} errors"
        if not any(each.changed for each in findings):
            problem = self._same_fix(sorted(findings, key=_resized_first))
        else:
            problem = self._of_changes(findings, repairs.has_base_tokenizer)
        problem = replace(problem, proof=proof if repairs.tested and findings[1:] else None)
        is_in_doubt = not (self.model.has_training_snapshot or repairs.has_base_tokenizer)
        is_in_doubt |= not repairs.has_base_tokenizer and self._rows_allow(problem.changes)
        if is_in_doubt and any(each.is_change for each in findings):
            return self._undo_or_accept(problem)
        command = self._fix_command()
        summary = f"{problem.summary} Run `{command}`." if problem.changes else problem.summary
        return replace(problem, summary=summary, commands=[("next", command)])

    def _rows_allow(self, changes: Sequence[Change]) -> bool:
        """The user's own rows match the changed tokenizer, so they may be of a later training run."""
        rows = [each for each in self.model.cells if each.data == "trained"]
        own = [each for each in rows if not each.suite.startswith(RECORDED)]
        agree = bool(own) and all(each.status == "pass" for each in own)
        return agree and any(not each.part.startswith(SETTING) for each in changes)

    def _changed(self, findings: Sequence[Finding], has_base_tokenizer: bool) -> Problem:
        """These are the changes that `parity fix` is not known to undo."""
        problem = self._of_changes(findings, has_base_tokenizer)
        if self.model.repairs is None:
            return self._undo_or_accept(problem)
        fix = _COPY_FROM_TRAINING if self.model.has_training_snapshot else "Put the baseline's files back."
        if has_base_tokenizer or (
            self.model.has_training_snapshot and not any(each.undecided for each in findings)
        ):
            return replace(problem, fix=_COPY_FROM_TRAINING, commands=to_look(problem.example))
        fix += " Or, if the model was trained with this change, accept it."
        return replace(problem, fix=fix, commands=[("to accept", accept_command(self.saved, findings))])

    def _intended(self, findings: Sequence[Finding], repairs: Repairs, must_wait: bool) -> Problem:
        parts = {part for each in findings for part in each.changed}
        reason = next(why for part, why in repairs.intended.items() if part in parts)
        problem, looks = (
            self._of_changes(findings, is_intended=True),
            visible(f"This looks intended: {reason}."),
        )
        summary = f"{problem.summary.removesuffix('.')}, as a fine-tune's may."
        problem = replace(problem, summary=summary, looks_intended=True)
        if must_wait:  # A repair may alter the change, and a waiver would then no longer cover it.
            return replace(problem, fix=f"{looks} Fix the rest first, and check again to accept it.")
        fix = f"{looks} If the model was trained so, accept the change."
        return replace(problem, fix=fix, commands=[("next", accept_command(self.saved, findings))])

    def _lost(self, findings: Sequence[Finding]) -> Problem:
        baseline, changed = self.model.baseline, [each.part for each in self.model.changes]
        is_base = baseline and baseline.kind == "base-model" and not baseline.snapshot
        is_same = not any(part in ("added_tokens", "vocabulary", TEMPLATES) for part in changed)
        opening = f"{_HAS_BASE_TOKENIZER} It" if is_base and is_same else "This folder"
        summary = f"{opening} has lost a change that you accepted."
        return Problem(summary, findings, visible(findings[0].fix), to_look(findings[0]))

    def _same_fix(self, findings: Sequence[Finding]) -> Problem:
        problem = problem_of(*findings)
        if findings[0].is_change:
            return replace(
                problem, commands=[*problem.commands, ("to accept", accept_command(self.saved, findings))]
            )
        if not findings[0].fixed_by_flags or self.report.kind != "check":
            return problem
        baseline = self.model.baseline
        against = ["--against", baseline.snapshot] if baseline and baseline.snapshot else []
        own_rows = any(each.suite.startswith("trained:") for each in self.model.cells)
        source = ["--trained", "FILE"] if own_rows and not against else against
        command = command_line("serve-config", self.model.given_as, *source, "-o", "serve.yaml")
        return replace(problem, commands=[("next", command)])


def problems_of(report: Report, model: ModelReport | None, saved: str | None = None) -> list[Problem]:
    """`saved` is where the report was written. With no model, these are the problems outside any model."""
    findings = [each for each in report.findings if each.blocks or each.is_open]
    if model is None:
        return [problem_of(each) for each in findings if report.model_of(each) is None]
    own = [each for each in findings if each.model == model.name]
    return sorted(_Grouping(report, model, saved).problems(own), key=lambda each: each.severity != "error")


def verdict_line(report: Report, model: ModelReport) -> str:
    """Returns what follows a model's name and verdict."""
    problems = problems_of(report, model)
    if model.verdict == "fail":
        mistakes = sum(not each.looks_intended for each in problems)
        if 0 < mistakes < len(problems):
            return f"{plural(mistakes, 'problem')} to fix, and then the fine-tune's changes to accept"
        return f"{plural(len(problems), 'problem')} to fix"
    return "not everything was checked" if model.verdict == "incomplete" else "no errors"


def worst_first(report: Report) -> list[ModelReport]:
    return sorted(report.models, key=lambda each: ("fail", "incomplete", "pass").index(each.verdict))


def needs_saved_report(report: Report) -> bool:
    problems = (each for model in report.models for each in problems_of(report, model))
    return any(" REPORT" in command for each in problems for _, command in each.commands)
