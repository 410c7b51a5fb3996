"""Invariants catch what no comparison can: a wrong answer on which all backends agree."""

from collections.abc import Iterator

from parity.compare.invariants import chat, content, special_ids, tables
from parity.compare.invariants.rule import Breach, Probe, Rule, Subject

RULES = {
    rule.name: rule for rule in (*chat.RULES, *special_ids.RULES, *content.RULES, tables.FITS, tables.ROUTE)
}


def built_in_probes(subject: Subject) -> Iterator[tuple[Rule, Probe | None]]:
    return ((rule, probe) for rule in RULES.values() for probe in rule.probes(subject))


__all__ = ["RULES", "Breach", "Probe", "Rule", "Subject", "built_in_probes"]
