"""What users read is in their words, and not in those that only this code base would know."""

import ast
import re
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "parity"
PLAINER = {
    r"witness(es)?": "example",
    r"play(s|ed|ing)?": "simulate",
    r"mend(s|ed|ing)?": "fix",
    r"(un)?sound": "correct",
    r"held (against|to)": "compared with",
    r"counterfactuals?": "say what was tried",
    r"(re)?spell(s|ed)?|(?<!Check the )spellings?": "write, or decode to",
    r"(a|both|each|either|other|two|the) sides?(?! of)": "backend, or the name of what is compared",
}
LISTS_OF_NAMES = ("report/redact.py", "backends/worker/vllm_flags.py")


LABELS_IN_IDS = ("the IDs spell",)
"""A label in a violation's `sides` or `values` is a part of the finding's ID, so it never changes."""


def is_for_users(node):
    """A rule's docstring is its page in the manual, and a command's is its `--help`."""
    if isinstance(node, ast.Module):
        return any(isinstance(each, ast.Assign) and ast.unparse(each.targets) == "RULE" for each in node.body)
    decorators = getattr(node, "decorator_list", ())
    return any(re.search(r"\.(command|group)\(", ast.unparse(each)) for each in decorators)


def sentences(source):
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    docstrings -= {node.body[0].value for node in nodes if is_for_users(node) and ast.get_docstring(node)}
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [" ".join(text.split()) for text in texts if isinstance(text, str) and " " in text]


def retired_words(source):
    return [
        f"{found[0]!r} in {text[:200]!r}: {plainer}"
        for text in sentences(source)
        for pattern, plainer in PLAINER.items()
        if text not in LABELS_IN_IDS
        and (found := re.search(rf"(?<![\w`-])({pattern})(?![\w`-])", text, re.I))
    ]


def test_no_message_help_text_or_rule_uses_a_retired_word():
    sources = {path.relative_to(SOURCES).as_posix(): path.read_text() for path in SOURCES.rglob("*.py")}
    found = [
        f"{name}: {each}"
        for name, source in sorted(sources.items())
        if name not in LISTS_OF_NAMES
        for each in retired_words(source)
    ]
    assert not found, "\n".join(found)


def test_a_retired_word_is_found_only_where_users_read_it():
    assert retired_words('raise InputError(f"{path} is damaged. Mend it.")')
    assert retired_words('"""Both sides agree."""\nRULE = Rule()')
    assert retired_words('@click.command()\ndef repro():\n    """Shows the witness."""')
    assert not retired_words('def ask():\n    """Asks both sides."""\n    return "Replay it."')
