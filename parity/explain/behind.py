"""What stands for a difference on our own probes, so that its ID does not depend on which probes ran.

That is the state of the tokenizer behind it, where we know that state. Otherwise it is the distinct edits
that turn the expected answers into the actual ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict
from rapidfuzz.distance import Levenshtein

from parity.backends import Side
from parity.backends.spec import is_built_in
from parity.cases import Answer, Decode, Encode
from parity.cases.example import ExampleInput
from parity.cases.table_probe import TableProbe
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models.files import CONFIG, GENERATION_CONFIG
from parity.storage import digest

_RENDERING_STAGES = ("chat template", "request", "assistant mask")


class Probed(NamedTuple):
    case: ExampleInput | None
    expected: Answer
    actual: Answer

    def edits(self) -> Iterator[object]:
        """Where no edit describes the difference, as with a refusal, the probe itself stands for it."""
        left, right = self.expected, self.actual
        old, new = (left.text, right.text) if left.ids is None else (left.ids, right.ids)
        if old is None or new is None or old == new or left.error or right.error:
            yield self.case, stable_answer(left), stable_answer(right)
            return
        asked = (
            type(self.case).__struct_config__.tag if self.case else None,
            getattr(self.case, "route", None),
        )
        for tag, start, end, new_start, new_end in Levenshtein.opcodes(old, new, score_hint=8).as_list():
            if tag != "equal":
                yield asked, old[start:end], new[new_start:new_end]


def stable_answer(answer: Answer) -> object:
    """Leaves out the wording of an error."""
    parts = answer.error is not None or answer.ids or answer.text, answer.mask, answer.message
    return (*parts, answer.images) if answer.images else parts


def state_behind_mismatch(comparison: Comparison, diagnosis: Diagnosis) -> str:
    """Returns a digest of that state, or nothing if it is not known."""
    sides = comparison.reference, comparison.other
    if diagnosis.proof is None or not all(map(_is_known, sides)):
        return ""
    if diagnosis.known_fault:  # Its key names its exact trigger, on any model.
        return digest([])
    flags = comparison.serve_flags()
    # A flag's file counts by its contents, and not by its name.
    blamed = flags.files.get(diagnosis.key) or flags.significant.get(diagnosis.key)
    if diagnosis.stage in _RENDERING_STAGES:
        return digest([[_templates(each) for each in sides], blamed, comparison.options.template_kwargs])
    ours, theirs = comparison.reference_pipeline(), comparison.other.pipeline()
    if ours and theirs and (parts := ours.differing_parts(theirs)):
        parts = [diagnosis.key] if diagnosis.key in parts else parts
        return digest([(part, ours.digests[part], theirs.digests[part]) for part in parts])
    return digest([_files(comparison.reference), blamed])


def state_behind_violation(side: Side, probe: ExampleInput, stage: str) -> str:
    """A rule is a pure function of what the side has loaded, so this needs no proof."""
    if not _is_known(side):
        return ""
    if stage in _RENDERING_STAGES:
        return digest([_templates(side), side.info.parsers])
    pipeline = side.pipeline()
    tokenizer = pipeline.digests if pipeline else _files(side)
    if isinstance(probe, TableProbe):
        return digest([tokenizer, asdict(probe.profile) | {"name": None, "context": None}])
    if isinstance(probe, Encode | Decode):
        return digest(tokenizer)
    return digest([tokenizer, _templates(side), side.info.parsers])


def _is_known(side: Side) -> bool:
    """A server or a plug-in can change its ways while the model's files stay as they are."""
    return side.model is not None and is_built_in(side.name) and not side.traits.remote


def _templates(side: Side) -> object:
    facts = side.facts()
    return facts.chat_templates if facts else _files(side)


def _files(side: Side) -> object:
    """Every training run rewrites the two configs, so they are left out."""
    files = side.model.digests() if side.model else {}
    return {name: each for name, each in files.items() if name not in (CONFIG, GENERATION_CONFIG)}
