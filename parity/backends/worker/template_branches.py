"""Finds a chat template's branches, and notes which way each goes while the template renders.

Some expressions branch too, though no `if` shows it: `messages[:40]` and `replace` mostly change nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import GeneratorType
from typing import Any

from jinja2 import nodes, pass_context

CONDITION, LOOP, EFFECT = "condition", "loop", "effect"
_ARITHMETIC = (nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow)
_ON_ANY_TEXT = ("trim", "strip", "lstrip", "rstrip", "string", "list", "safe", "length", "dictsort")

Way = tuple[int, bool]
"""A site's number, and whether it held, ran or had an effect."""


@dataclass(frozen=True)
class Site:
    kind: str
    node: nodes.Node
    statement: nodes.Node
    """The innermost statement that holds it."""

    @property
    def guards(self) -> bool:
        """It decides by itself which of its statement's blocks runs."""
        return self.kind == LOOP or self.node is getattr(self.statement, "test", None)

    @property
    def ways(self) -> tuple[bool, ...]:
        return (True, False) if self.kind == CONDITION else (True,)

    def needs_nothing_rare(self, way: bool) -> bool:
        """Tells whether plain input would take this way if any could, as where a word is to be absent."""
        node = self.node
        if self.kind == EFFECT:
            method = getattr(getattr(node, "node", None), "attr", "")
            name = node.name if isinstance(node, nodes.Filter) else method
            return name in _ON_ANY_TEXT and not getattr(node, "args", ())
        if isinstance(node, nodes.Not):
            return replace(self, node=node.node).needs_nothing_rare(not way)
        if isinstance(node, (nodes.And, nodes.Or)):
            sides = [replace(self, node=each).needs_nothing_rare(way) for each in (node.left, node.right)]
            return all(sides) if isinstance(node, nodes.And) == way else any(sides)
        if self.kind != CONDITION or way:
            return False
        if isinstance(node, nodes.Compare) and len(node.ops) == 1:
            operator, right = node.ops[0].op, node.ops[0].expr
            is_searched = operator == "in" and isinstance(node.expr, nodes.Const) and _is_plain(right)
            return is_searched or (operator == "gt" and right == nodes.Const(0) and _is_plain(node.expr))
        if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
            return node.node.attr in ("startswith", "endswith") and _is_plain(node.node.node)
        return _is_plain(node.node if isinstance(node, nodes.Test) and not node.args else node)


def _is_plain(node: Any) -> bool:
    """Tells whether an expression is a variable or a part of one, at most trimmed or counted."""
    if isinstance(node, nodes.Filter):
        return node.name in _ON_ANY_TEXT and not node.args and _is_plain(node.node)
    is_key = isinstance(node, nodes.Getitem) and isinstance(getattr(node.arg, "value", None), str)
    return _is_plain(node.node) if is_key or isinstance(node, nodes.Getattr) else isinstance(node, nodes.Name)


def _filtered(node: nodes.Node, name: str, site: int) -> nodes.Filter:
    return nodes.Filter(node, name, [nodes.Const(site)], [], None, None, lineno=node.lineno)


def within(parts: list[nodes.Node], kind: Any) -> Iterator[Any]:
    """Yields the nodes of a kind. Unlike `find_all`, it looks at the parts themselves too."""
    for part in parts:
        yield from [part] if isinstance(part, kind) else ()
        yield from part.find_all(kind)


class Traced:
    """A template that is compiled in the given environment, which is transformers' sandbox."""

    def __init__(self, environment: Any, source: str) -> None:
        self.tree = environment.parse(source)
        self.sites: list[Site] = []
        self.taken: set[Way] = set()
        """The ways that were taken since this was last emptied."""
        self.reached: set[int] = set()
        self._inputs: dict[int, Any] = {}
        self._numbers: dict[int, Any] = {}
        traced = environment.overlay()
        notes = {"_holds": self._holds, "_runs": self._runs, "_from": self._from, "_gives": self._gives}
        traced.filters = {**environment.filters, **notes}
        self.template = traced.from_string(self._traced(self.tree, self.tree, False).set_environment(traced))

    def _site(self, kind: str, node: nodes.Node, statement: nodes.Node) -> int:
        self.sites.append(Site(kind, node, statement))
        return len(self.sites) - 1

    def _traced(self, node: Any, statement: nodes.Node, is_tested: bool) -> Any:
        """Returns a copy in which each site reports to this object."""
        if isinstance(node, list):
            return [self._traced(each, statement, False) for each in node]
        if not isinstance(node, nodes.Node):
            return node
        if isinstance(node, nodes.Stmt):
            statement = node
        is_logic = isinstance(node, (nodes.And, nodes.Or, nodes.Not))
        fields = {}
        for name, value in node.iter_fields():
            tests = name == "test" or (is_logic and (name != "right" or is_tested))
            fields[name] = self._traced(value, statement, tests)
        copy: Any = type(node)(*fields.values(), lineno=node.lineno)
        if isinstance(node, nodes.For):
            site = self._site(LOOP, node.iter, node)
            copy.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(0), "_runs", site)))
        is_whole_test = node is getattr(statement, "test", None)
        reads_variable = isinstance(node, nodes.Expr) and any(within([node], nodes.Name))
        if (is_logic and not is_whole_test) or not reads_variable:
            return copy
        if is_tested or isinstance(node, (nodes.Compare, nodes.Test)):
            return _filtered(copy, "_holds", self._site(CONDITION, node, statement))
        return self._with_effect(node, copy, statement)

    def _with_effect(self, node: nodes.Node, copy: Any, statement: nodes.Node) -> Any:
        is_method = isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr)
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        is_filter = isinstance(node, nodes.Filter) and all(each.node for each in within([node], nodes.Filter))
        if not (is_method or is_slice or is_filter or isinstance(node, _ARITHMETIC)):
            return copy
        site = self._site(EFFECT, node, statement)
        if not isinstance(node, _ARITHMETIC):
            holder = copy.node if is_method else copy
            holder.node = _filtered(holder.node, "_from", site)
        return _filtered(copy, "_gives", site)

    # With a context, a filter is never worked out at compile time.
    @pass_context
    def _holds(self, _: Any, value: Any, site: int) -> Any:
        self.reached.add(site)
        self.taken.add((site, bool(value)))
        return value

    @pass_context
    def _runs(self, _: Any, value: Any, site: int) -> None:
        self.taken.add((site, True))

    @pass_context
    def _from(self, _: Any, value: Any, site: int) -> Any:
        self._inputs[site] = value
        return value

    @pass_context
    def _gives(self, _: Any, value: Any, site: int) -> Any:
        self.reached.add(site)
        given, result = self._inputs.pop(site, self), value
        if isinstance(value, GeneratorType):
            result = list(value)
            value = (each for each in result)
        if given is self or isinstance(result, (int, float)):
            has_effect = self._numbers.setdefault(site, result) != result
        else:
            has_effect = result != given and result != [given]  # The second is a split that cut nothing.
        if has_effect:
            self.taken.add((site, True))
        return value
