"""Invariants catch what no comparison can: a wrong answer on which all backends agree."""

from parity.rules import chat, content, masks, raw_rows, special_ids, tables
from parity.rules.rule import Probe, Rule

RULES = {
    rule.name: rule
    for rule in (
        *chat.RULES,
        *special_ids.RULES,
        *content.RULES,
        *masks.RULES,
        *raw_rows.RULES,
        tables.FITS,
        tables.ROUTE,
    )
}


ROW_RULES = [rule for rule in RULES.values() if rule.rows]
"""The rules that also judge the user's own rows."""

__all__ = ["ROW_RULES", "RULES", "Probe", "Rule"]
