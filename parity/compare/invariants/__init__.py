"""Invariants catch what no comparison can: a wrong answer on which all backends agree."""

from parity.compare.invariants import chat, content, special_ids, tables
from parity.compare.invariants.rule import Breach, Probe, Rule, Subject

RULES = {
    rule.name: rule for rule in (*chat.RULES, *special_ids.RULES, *content.RULES, tables.FITS, tables.ROUTE)
}


__all__ = ["RULES", "Breach", "Probe", "Rule", "Subject"]
