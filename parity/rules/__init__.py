"""Every rule. Each is the `RULE` of one file here, whose docstring is its page in the manual."""

from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules

from parity.rules import no_special_text, row_filters
from parity.rules.rule import Probe, Rule, no_probes

_MODULES = [import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__)]

RULES: dict[str, Rule] = {each.RULE.name: each.RULE for each in _MODULES if hasattr(each, "RULE")}
"""The rules by name, in the order of their files' names."""

INVARIANTS = {name: rule for name, rule in RULES.items() if rule.probes is not no_probes}
"""The rules that need no data. They catch what no comparison can: a wrong answer on which all agree."""

ROW_RULES = [
    replace(RULES["content-kept"], rows=row_filters.EVERY_CHAT),
    replace(RULES["prompt-is-prefix"], rows=row_filters.EVERY_CHAT),
    replace(
        RULES["no-special-text"],
        rows=row_filters.WITH_SPECIAL_TEXT,
        first_judge=no_special_text._holds_special_text,
    ),
    replace(RULES["bytes-kept"], rows=row_filters.WITH_MISSING_BYTE),
    replace(RULES["mask-stops"], rows=row_filters.EVERY_CHAT),
    replace(RULES["completion-boundary"], rows=row_filters.WITH_BROKEN_BOUNDARY),
    replace(RULES["bos-not-in-texts"], rows=row_filters.STARTS_WITH_SPECIAL_TEXT),
]
"""The rules that also judge the user's own rows."""

__all__ = ["INVARIANTS", "ROW_RULES", "RULES", "Probe", "Rule"]
