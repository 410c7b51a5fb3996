"""Lines up two chat templates, to tell which of their branches an edit can have touched."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from jinja2 import nodes

from .template_branches import Site, within

_BLOCKS = ("body", "elif_", "else_")


class Step(NamedTuple):
    """One printed value, or the head or the end of a statement."""

    text: str
    parts: list[nodes.Node]
    inside: tuple[nodes.Node, ...]
    """The statements that hold it, its own among them."""


def _is_mark(node: nodes.Node) -> bool:
    return isinstance(node, nodes.CallBlock) and isinstance(node.call.node, nodes.ExtensionAttribute)


def _printed(node: nodes.Node) -> list[nodes.Node]:
    """Takes a sum apart, since an edit often cuts one in two to put a mark in between."""
    if isinstance(node, nodes.Add):
        return _printed(node.left) + _printed(node.right)
    if isinstance(node, nodes.Concat):
        return [each for part in node.nodes for each in _printed(part)]
    return [node]


def _steps(statements: list[Any], outer: tuple[nodes.Node, ...]) -> Iterator[Step]:
    for statement in statements:
        inside = (*outer, statement)
        if _is_mark(statement):
            yield from _steps(statement.body, outer)
        elif isinstance(statement, nodes.Output):
            for each in (part for value in statement.nodes for part in _printed(value)):
                value = nodes.Const(each.data) if isinstance(each, nodes.TemplateData) else each
                yield Step(repr(value), [each], inside)
        else:
            head = [value for name, value in statement.iter_fields() if name not in _BLOCKS]
            parts = list(statement.iter_child_nodes(exclude=_BLOCKS))
            yield Step(f"{type(statement).__name__}{head}", parts, inside)
            for block in (name for name in _BLOCKS if getattr(statement, name, None)):
                yield from _steps(getattr(statement, block), inside)
                yield Step(f"end {block}", [], inside)


def _scoped(step: Step, names: set[str]) -> set[str]:
    """Tells a macro's parameters and variables from others of the same names."""
    macro = next((each for each in step.inside if isinstance(each, nodes.Macro)), None)
    if macro is None:
        return names
    own = {each.name for each in macro.find_all(nodes.Name) if each.ctx != "load"}
    return {f"{macro.name}/{name}" if name.partition(".")[0] in own else name for name in names}


def _reads(step: Step) -> set[str]:
    """A namespace's attribute counts as a variable of its own."""
    attributes = (each for each in within(step.parts, nodes.Getattr) if isinstance(each.node, nodes.Name))
    names = {each.name for each in within(step.parts, nodes.Name) if each.ctx == "load"}
    return _scoped(step, names | {f"{each.node.name}.{each.attr}" for each in attributes})


def _writes(step: Step) -> set[str]:
    """A macro's parameters are written by its callers, which are judged themselves."""
    written = {each.name for each in within(step.parts, nodes.Name) if each.ctx == "store"}
    written |= {f"{each.name}.{each.attr}" for each in within(step.parts, nodes.NSRef)}
    for holder in step.inside:
        if isinstance(holder, nodes.AssignBlock):
            written |= {each.name for each in within([holder.target], nodes.Name)}
    return _scoped(step, written) | {each.name for each in step.inside if isinstance(each, nodes.Macro)}


class Edit:
    def __init__(self, old: nodes.Template, new: nodes.Template) -> None:
        ours, theirs = (list(_steps(tree.body, ())) for tree in (old, new))
        matcher = SequenceMatcher(None, [each.text for each in ours], [each.text for each in theirs], False)
        self.changed: list[Step] = []
        for tag, start, stop, their_start, their_stop in matcher.get_opcodes():
            self.changed += [] if tag == "equal" else ours[start:stop] + theirs[their_start:their_stop]
        self._steps = ours + theirs
        self._holders = {id(holder) for step in self.changed for holder in step.inside}
        self._changed_nodes = {id(each) for step in self.changed for each in within(step.parts, nodes.Node)}
        self._variables = self._changed_variables()

    def _changed_variables(self) -> set[str]:
        variables = {name for step in self.changed for name in _writes(step)}
        flows = [(_reads(step), _writes(step)) for step in self._steps]
        while more := {name for read, written in flows if read & variables for name in written} - variables:
            variables |= more
        return variables

    def touches(self, site: Site) -> bool:
        """Tells whether a site, or the code that it guards, is changed or reads something that is."""
        if not site.guards:
            inside = next((step.inside for step in self._steps if step.inside[-1] is site.statement), ())
            own = Step("", [site.node], inside)
            return id(site.node) in self._changed_nodes or bool(_reads(own) & self._variables)
        if id(site.statement) in self._holders:
            return True
        guarded = (step for step in self._steps if any(each is site.statement for each in step.inside))
        return any(_reads(step) & self._variables for step in guarded)

    def constants(self) -> list[Any]:
        """Returns the texts and numbers in what changed, also those that are worked out from others."""
        parts, values = [part for step in self.changed for part in step.parts], []
        for expression in within(parts, nodes.Expr):
            with suppress(nodes.Impossible):
                values += [] if isinstance(expression, nodes.TemplateData) else [expression.as_const()]
        return list(dict.fromkeys(each for each in values if type(each) in (str, int)))
