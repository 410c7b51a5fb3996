"""`parity rules`. It reads the rules' docstrings from their files, since importing the rules takes longer."""

import ast
from pathlib import Path

import click

from parity.errors import InputError
from parity.names import did_you_mean

_FOLDER = Path(__file__).parents[1] / "rules"
_PREFACE = """\
# Rules

<!-- Generated from the docstrings in parity/rules/ by `make docs`. -->

Each finding names the rule that was broken, and the [cause](causes.md) that broke it. `parity rules NAME`
prints a rule's part of this page. [Reference](reference.md) says which findings are errors.

The rules that need no data are called invariants. Every check tries them, since they catch a wrong answer on
which all backends agree. Most give a warning, or an error if the baseline kept the rule. A lossy normalizer,
or sampled IDs that encode differently, is documented behaviour and breaks no rule.
"""


def _pages() -> dict[str, str]:
    sources = {path.stem.replace("_", "-"): path.read_text("utf-8") for path in _FOLDER.glob("*.py")}
    return {
        name: ast.get_docstring(ast.parse(source)) or ""
        for name, source in sorted(sources.items())
        if "\nRULE = " in source
    }


def _first_sentence(page: str) -> str:
    return " ".join(page.partition("\n\n")[0].split())


def _as_markdown(pages: dict[str, str]) -> str:
    rows = [f"| [`{name}`](#{name}) | {_first_sentence(page)} |" for name, page in pages.items()]
    sections = [f"\n## {name}\n\n{page}" for name, page in pages.items()]
    return "\n".join([_PREFACE, "| Rule | What must hold |", "|---|---|", *rows, *sections])


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print every rule's page, as the manual has them.")
def rules(name: str | None, markdown: bool) -> None:
    """List the rules, or explain one."""
    pages = _pages()
    if name is None and markdown:
        click.echo(_as_markdown(pages))
    elif name is None:
        width = max(map(len, pages))
        click.echo("\n".join(f"{each:<{width}}  {_first_sentence(page)}" for each, page in pages.items()))
    elif markdown:
        raise InputError("--markdown prints every rule, so give it no name.")
    elif name in pages:
        click.echo(f"{name}\n\n{pages[name]}")
    else:
        raise InputError(f"There is no rule `{name}`.{did_you_mean(name, pages)} `parity rules` lists them.")
