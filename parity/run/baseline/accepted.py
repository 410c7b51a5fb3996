"""Turns each accepted change that has vanished into evidence."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from parity.causes import Cause
from parity.compare.changes.listing import SETTING, TEMPLATES
from parity.compare.changes.settings import cause_of
from parity.explain import Evidence, metadata_evidence
from parity.explain.causes.pipeline import PART_CAUSES
from parity.explain.diagnosis import Diagnosis
from parity.gate.accepting import vanished, vanished_text
from parity.report.finding import Waiver
from parity.rules.accepted_kept import RULE
from parity.run.outcome import Outcome
from parity.severity import Circumstances


def vanished_evidence(waivers: Iterable[Waiver], model: str, outcome: Outcome) -> Iterator[Evidence]:
    for waiver in vanished(waivers, model, outcome.baseline):
        cause, key = _cause(waiver.changed[0]), f"{RULE.name}:{waiver.finding}"
        diagnosis = Diagnosis(cause, vanished_text(waiver), RULE.stage, key=key, fix=RULE.fix)
        values = {"the waiver": waiver.finding, "its reason": waiver.reason}
        found = metadata_evidence(diagnosis, Circumstances(RULE.seen), values, RULE.name)
        yield replace(found, quotes_no_data=True, state=waiver.finding)


def _cause(part: str) -> Cause:
    if part.startswith(SETTING):
        return cause_of(part.removeprefix(SETTING))
    return Cause.TEMPLATE_SOURCE if part == TEMPLATES else PART_CAUSES.get(part, Cause.UNKNOWN)
