"""Decides what is shown of a finding. An example is the user's unless it is known to be ours."""

from contextlib import suppress

from msgspec.structs import replace

from parity.backends import RefusedError, Side
from parity.backends.spec import is_built_in
from parity.cases import Decode, Encode, Pooled, Stream
from parity.cases.suites import BASELINE
from parity.errors import NotRunError
from parity.explain import Evidence
from parity.redaction import is_redacting
from parity.report.finding import Finding
from parity.report.redact import SUITES_OF_PROBES, with_shown_fields, without_answers, without_example
from parity.run.findings import Member, MergedEvidence
from parity.run.stand_ins import shape_of, stand_ins


def disclosed(finding: Finding, merged: MergedEvidence, has_data: bool) -> Finding:
    """Returns the finding as it may be shown and stored. `has_data` says that the run read the user's."""
    shown = merged.shown
    is_ours = _is_ours(next(member for member in merged.members if member[1] is shown))
    may_remember = any(map(_may_remember, shown.sides))
    if not is_redacting():
        holds_text = not is_ours or shown.quotes_no_data or (may_remember and has_data)
        return replace(finding, holds_user_text=holds_text)
    if not is_ours:
        found = next(filter(None, map(shown.example_for, stand_ins(finding.witness.case))), None)
        if found is None:
            return _with_shapes(finding, shown)
        finding = replace(finding, witness=replace(found, origin=finding.witness.origin, redacted=True))
    if may_remember:
        return without_answers(finding)
    return replace(with_shown_fields(finding), holds_user_text=False)


def _with_shapes(finding: Finding, evidence: Evidence) -> Finding:
    """Puts the shape of each side's IDs in their place."""
    bare, example, pipeline = without_example(finding), finding.witness, None
    with suppress(NotRunError, RefusedError):
        pipeline = next(filter(None, (side.pipeline() for side in evidence.sides)), None)
    if pipeline is None:
        return bare
    is_plain_text = isinstance(example.case, Encode | Decode | Stream | Pooled)
    sides = [
        replace(each, text=shape_of(own, example.position, pipeline, is_plain_text=is_plain_text))
        if own.ids
        else each
        for own, each in zip(example.sides, bare.witness.sides, strict=True)
    ]
    return replace(bare, witness=replace(bare.witness, sides=sides))


def _is_ours(member: Member) -> bool:
    """Tells whether evidence is made of our probes, our words and the model's files alone."""
    (suite, _), evidence = member
    if evidence.quotes_no_data:
        return True
    if evidence.own_data:
        return False
    if suite == BASELINE:  # A snapshot holds the user's rows too. Only what was asked of sides says whose.
        return bool(evidence.sides)
    return suite.partition(":")[0] in SUITES_OF_PROBES


def _may_remember(side: Side) -> bool:
    """A server or a plug-in with a faulty cache can answer our probe with the IDs of the user's row."""
    return side.traits.remote or not is_built_in(side.name)
