"""Every rule. Each is the `RULE` of one file here, whose docstring is its page in the manual."""

from importlib import import_module
from pkgutil import iter_modules

from parity.rules.rule import Probe, Rule, no_probes

_MODULES = [import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__)]

RULES: dict[str, Rule] = {each.RULE.name: each.RULE for each in _MODULES if hasattr(each, "RULE")}
"""The rules by name, in the order of their files' names."""

INVARIANTS = {name: rule for name, rule in RULES.items() if rule.probes is not no_probes}
"""The rules that need no data. They catch what no comparison can: a wrong answer on which all agree."""

__all__ = ["INVARIANTS", "RULES", "Probe", "Rule"]
