"""Two chat templates: whether they are one in all but spelling, and chats that should part them.

Templates are only parsed here. They are rendered in the workers, in transformers' sandbox.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer
from msgspec.structs import replace

from parity.cases import Case, Chat
from parity.cases.suites.chat import TOOLS, assistant, conversations, system, tool_exchange, user

_REQUEST_NAMES = {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}
_SCOPED: tuple[Any, ...] = (nodes.Macro, nodes.Import, nodes.FromImport, nodes.Break, nodes.Continue)
"""These may act otherwise between generation marks than outside them."""


class _GenerationTag(Extension):
    """transformers' marker of the assistant's text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
)


def _tree(template: str) -> nodes.Template | None:
    try:
        return _ENVIRONMENT.parse(template)
    except (jinja2.TemplateError, RecursionError):
        return None


def _canonical(node: Any) -> Any:
    """Comments and layout leave no trace in a tree, except that they may cut a run of text in two."""
    if isinstance(node, nodes.Node):
        return type(node).__name__, [_canonical(value) for _, value in node.iter_fields()]
    if not isinstance(node, list):
        return repr(node)
    flat: list[Any] = []
    for member in node:
        is_output = isinstance(member, nodes.Output)
        for each in member.nodes if is_output else [member]:
            text = each.data if isinstance(each, nodes.TemplateData) else None
            if is_output and isinstance(each, nodes.Const) and isinstance(each.value, str):
                text = each.value
            if text is None:
                flat.append((is_output, _canonical(each)))
            elif flat and isinstance(flat[-1], str):
                flat[-1] += text
            elif text:
                flat.append(text)
    return flat


def same_template(old: str, new: str) -> bool:
    ours, theirs = _tree(old), _tree(new)
    return old == new or (ours is not None and theirs is not None and _canonical(ours) == _canonical(theirs))


def same_text(old: str, new: str) -> bool:
    """Tells whether two templates are one apart from their generation marks, which print nothing.

    A mark opens a scope of its own, so a plain variable that is set inside it must not be read outside.
    """
    ours, theirs = _tree(old), _tree(new)
    if ours is None or theirs is None:
        return False
    return bool(_canonical(_Unmarked(ours).visit(ours)) == _canonical(_Unmarked(theirs).visit(theirs)))


def _names(node: nodes.Node) -> Counter[str]:
    return Counter(each.name for each in node.find_all(nodes.Name))


class _Unmarked(NodeTransformer):
    """Takes out each pair of generation marks whose scope keeps nothing from the rest of the template."""

    def __init__(self, tree: nodes.Template) -> None:
        self._names = _names(tree)

    def visit_Scope(self, scope: nodes.Scope) -> nodes.Node | list[nodes.Node]:
        inside = _names(scope)
        assignments: Iterator[Any] = scope.find_all((nodes.Assign, nodes.AssignBlock))
        assigned = _names(nodes.Tuple([each.target for each in assignments], "store"))
        if any(inside[name] < self._names[name] for name in assigned) or list(scope.find_all(_SCOPED)):
            return scope
        self.generic_visit(scope)
        return scope.body


def _variables(tree: nodes.Template) -> set[str]:
    try:
        free = meta.find_undeclared_variables(tree)
    except jinja2.TemplateError:
        free = {name.name for name in tree.find_all(nodes.Name)}
    return {name for name in free - _REQUEST_NAMES if not name.endswith("_token")}


def token_probes(template: str) -> list[Case]:
    """Returns chats that print each token which a template takes from the tokenizer, such as `image_token`.

    BOS and EOS are left out, since they are compared as settings.
    """
    tree = _tree(template)
    names = set(_names(tree) if tree else ()) - {"bos_token", "eos_token"}
    return [
        Chat([user("Hi")], template=f"[{{{{ {name} }}}}]")
        for name in sorted(names)
        if name.endswith(("_token", "_tokens"))
    ]


def _tested_strings(tree: nodes.Template) -> set[str]:
    """Returns what a template looks for in its input, such as a role or a word in the system message."""
    tests = tree.find_all((nodes.Compare, nodes.Call, nodes.Filter))
    return {
        each.value
        for test in tests
        for each in test.find_all(nodes.Const)
        if isinstance(each.value, str) and 0 < len(each.value) < 60
    }


def chat_candidates(old: str, new: str, special: list[str], name: str | None) -> Iterator[list[Case]]:
    trees = list(filter(None, map(_tree, (old, new))))
    question, reply, brief = user("When?"), assistant("At noon."), system("Be brief.")
    call, result = tool_exchange("look_up_tide", "6.2 m")
    histories = (
        [question],
        [question, reply],
        [question, reply] * 12 + [question],
        [question, call, result, reply, question],
    )
    shapes = [
        Chat(start + turns, prompt, tools=tools)
        for start, turns, prompt, tools in product(([], [brief]), histories, (True, False), (None, TOOLS * 2))
    ]
    odd = [
        [brief],
        [reply],
        [question, brief, question],
        [question, call | {"tool_calls": call["tool_calls"] * 2}],
        [user(" long " * 3000)],
        [user(None)],
        [question, call, result | {"content": {"content": 6.2}}],
        [question, call, result | {"tool_call_id": "x"}],
        [question, call | {"tool_calls": [each | {"id": "x"} for each in call["tool_calls"]]}],
    ]
    yield [replace(chat, template=name) for chat in (*conversations(special), *shapes, *map(Chat, odd))]

    variables = sorted({variable for tree in trees for variable in _variables(tree)})
    arguments = [
        {variable: value} for variable in variables for value in (True, False, "Text.", ["Text."], TOOLS)
    ]
    strings = sorted({text for tree in trees for text in _tested_strings(tree)})
    holding = [
        messages
        for text in strings
        for content in (text, f"a {text} b")
        for messages in (
            [system(content), question],
            [user(content)],
            [question, assistant(content), question],
        )
    ]
    holding += [[question, {"role": text, "content": "Text."}] for text in strings]
    holding += [[question, reply | {text: "Text."}, question] for text in strings if text not in reply]
    plain = (
        Chat([question]),
        Chat([question, reply]),
        Chat([brief, question]),
        Chat([brief, question], tools=TOOLS * 2),
    )
    with_arguments = [replace(chat, template_kwargs=each) for each in arguments for chat in plain]
    with_strings = [
        Chat(messages, template_kwargs=each)
        for messages in holding
        for each in ({}, *({name: False} for name in variables[:8]))
    ]
    yield [replace(chat, template=name) for chat in (*with_arguments, *with_strings)]
