"""Decides how much of a finding `--redact` shows. A witness is the user's unless it is known to be ours."""

from parity.backends import Side
from parity.backends.spec import is_built_in
from parity.cases.suites import BASELINE, BUILT_IN, INVARIANTS
from parity.redaction import is_redacting
from parity.report.finding import Finding
from parity.report.redact import with_shown_fields, without_answers, without_witness
from parity.run.findings import Member, MergedEvidence

_SUITES_OF_PROBES = {*BUILT_IN, INVARIANTS, "smoke"}


def disclosed(finding: Finding, merged: MergedEvidence) -> Finding:
    """Returns the finding as it may be shown and stored."""
    if not is_redacting():
        return finding
    if not _is_ours(next(member for member in merged.members if member[1] is merged.shown)):
        return without_witness(finding)
    if any(map(_may_remember, merged.shown.sides)):
        return without_answers(finding)
    return with_shown_fields(finding)


def _is_ours(member: Member) -> bool:
    """Tells whether evidence is made of our probes, our words and the model's files alone."""
    (suite, _), evidence = member
    if evidence.quotes_no_data:
        return True
    if evidence.own_data:
        return False
    if suite == BASELINE:  # A snapshot holds the user's rows too. Only what was asked of sides says whose.
        return bool(evidence.sides)
    return suite.partition(":")[0] in _SUITES_OF_PROBES


def _may_remember(side: Side) -> bool:
    """A server or a plug-in with a faulty cache can answer our probe with the IDs of the user's row."""
    return side.traits.remote or not is_built_in(side.name)
