"""Decides whether two chat templates behave alike, by chats that follow their own branches."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from parity.backends import Loaded, Recorded, RefusedError, Side
from parity.cases import FROZEN_DATE, Answer, Case, Chat, Mask
from parity.cases.suites.chat import answered_conversations, assistant, mask_cases, system, user
from parity.cases.suites.suite import unique
from parity.compare import Mismatch, Pair
from parity.compare.changes.listing import TEMPLATES, Change
from parity.compare.changes.templates import chat_candidates, same_template, same_text, token_probes
from parity.models import Facts
from parity.report.schema import Difference
from parity.run.baseline.structure import (
    BUILT,
    CASES_FOR_EACH_PART,
    NOT_SHOWN,
    first_mismatches,
    mismatches_in,
    note_difference,
    note_equivalent,
)
from parity.run.outcome import Outcome
from parity.text import plural

ONLY_MARKS = (
    "only its generation marks differ: the text is the same, and no chat that was tried lost its mask"
)
_SAMPLE = Chat(
    [system("Answer in one line."), user("When is high tide?"), assistant("At 14:05."), user("Thanks")]
)
_MOST_LINES_NAMED = 12


class _Searched(msgspec.Struct):
    differing: list[Chat]
    kept: list[Chat]
    chats: int
    branches: int
    exercised: int
    open_lines: tuple[list[int], list[int]]
    untried_numbers: list[int]


class WithTemplates(Recorded):
    """Stands for a snapshot in chats that it did not record: its templates, on today's tokenizer."""

    def __init__(self, snapshot: Recorded, today: Side) -> None:
        super().__init__(snapshot.info, [], snapshot.facts())
        self._today, self.parts, self.digests = today, snapshot.parts, snapshot.digests

    def _asked(self, case: Case) -> Case:
        facts = self.facts()
        if not isinstance(case, Chat | Mask) or facts is None:
            return case
        return replace(case, template=facts.template_for(case.template, case.tools))

    def can(self, case: Case) -> bool:
        return self._today.can(self._asked(case))

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return self._today.answer(list(map(self._asked, cases)))


def compare_templates(pair: Pair, old: Facts, new: Facts, outcome: Outcome) -> list[Mismatch]:
    mismatches, special = [], [token.content for token in old.roles.values()]
    in_both = old.chat_templates.keys() & new.chat_templates.keys()
    for name in sorted(old.chat_templates.keys() | new.chat_templates.keys()):
        before, after = old.chat_templates.get(name, ""), new.chat_templates.get(name, "")
        label = "chat template" if name == "default" else f"chat template {name}"
        may_be_alike = name in in_both and _prints_same_tokens(pair, after)
        if may_be_alike and same_template(before, after):
            if before != after:
                note_equivalent(outcome, BUILT, label, "only its layout or comments differ")
            continue
        given = None if name == "default" else name
        batches = list(chat_candidates(before, after, special, given))
        chats = [case for batch in batches for case in batch if isinstance(case, Chat)]
        only_marks = may_be_alike and same_text(before, after)
        shown = [] if only_marks else first_mismatches(pair, batches, outcome)
        searched = None
        # Another change, such as a new token, may part the two on a chat that both render alike.
        if may_be_alike and not only_marks and all(map(_is_rendered_alike, shown)):
            searched = _search(pair.other, [before, after], _rendered_by(pair.reference, chats))
        if searched:
            found = [replace(chat, template=given) for chat in searched.differing + searched.kept]
            shown += mismatches_in(pair, found, outcome)
        answered = [replace(chat, template=given) for chat in answered_conversations()]
        remarked = _other_masks(pair, old, answered + chats, outcome)
        rendered_apart = [each for each in shown if not _is_rendered_alike(each)]
        mismatches += shown[:CASES_FOR_EACH_PART] + remarked[:CASES_FOR_EACH_PART]
        mismatches += rendered_apart[:1] if searched else []
        if remarked or rendered_apart:
            note_difference(outcome, BUILT, label, True)
        elif only_marks:
            note_equivalent(outcome, BUILT, label, ONLY_MARKS)
        else:
            outcome.differences.append(_verdict(label, searched))
    return mismatches


def _is_rendered_alike(mismatch: Mismatch) -> bool:
    return mismatch.expected.text is not None and mismatch.expected.text == mismatch.actual.text


def _rendered_by(side: Side, chats: list[Chat]) -> list[Chat]:
    asked = [chat for chat in chats if side.can(chat) and not chat.continue_final_message]
    return [chat for chat, answer in zip(asked, side.answer(asked), strict=True) if not answer.is_refusal]


def _search(side: Side, templates: list[str], chats: list[Chat]) -> _Searched | None:
    if not isinstance(side, Loaded):
        return None
    try:
        found = side.call("search_templates", templates, msgspec.to_builtins(chats), FROZEN_DATE)
    except RefusedError:  # One of the two does not compile, or the side is not transformers.
        return None
    return msgspec.convert(found, _Searched | None)


def _verdict(label: str, searched: _Searched | None) -> Difference:
    if searched is None or searched.differing:
        return Difference(BUILT, label, "undecided", NOT_SHOWN)
    counts = searched.branches, searched.exercised
    share = f"{searched.exercised:,} of the two templates' {searched.branches:,} branches"
    tried = f"{plural(searched.chats, 'chat')} exercised {share}, with no difference"
    lines = [
        f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_LINES_NAMED]))} of {whose}"
        for numbers, whose in zip(searched.open_lines, ("the baseline's", "this one"), strict=True)
        if numbers
    ]
    if lines:
        detail = f"{tried}. None reached what changed in {' and '.join(lines)}"
        return Difference(BUILT, label, "undecided", detail, *counts)
    if searched.untried_numbers:
        detail = f"{tried}. None was as long as the number {searched.untried_numbers[0]} in the edit"
        return Difference(BUILT, label, "undecided", detail, *counts)
    if searched.exercised != searched.branches:
        tried += ". The edit does not touch the others, or no input takes them"
    return Difference(BUILT, label, "equivalent", f"{tried}. That is evidence, and not proof", *counts)


def _prints_same_tokens(pair: Pair, template: str) -> bool:
    differing = pair.compare(list(filter(pair.can, token_probes(template))))
    return all(each.expected.text == each.actual.text for each in differing)


def _other_masks(pair: Pair, old: Facts, chats: list[Chat], outcome: Outcome) -> list[Mismatch]:
    """Returns the chats that keep their IDs and not their mask. New marks are left to the invariants."""
    differing = mismatches_in(pair, unique(mask_cases(old, chats)), outcome)
    return [each for each in differing if each.expected.ids == each.actual.ids]


def with_rendered_chat(
    changes: list[Change],
    side: Side,
    templates: Sequence[Mapping[str, str] | None],
    shown: Sequence[Mismatch],
) -> list[Change]:
    """Adds to a change of templates one chat as each renders it: a plain one, if that shows the change."""
    old, new = (each.get("default") if each else None for each in templates)
    if old is None or new is None or not any(each.part == TEMPLATES for each in changes):
        return changes
    chats = [_SAMPLE]
    chats += [each.case for each in shown if isinstance(each.case, Chat) and each.case.template is None]
    rendered = ([_rendered(side.ask(replace(chat, template=each))) for each in (old, new)] for chat in chats)
    before, after = next((each for each in rendered if each[0] != each[1]), (None, None))
    return [replace(each, before=before, after=after) if each.part == TEMPLATES else each for each in changes]


def _rendered(answer: Answer) -> str:
    return "(refused)" if answer.text is None else answer.text
