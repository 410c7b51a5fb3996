"""Writes the generated parts of the manual. `make docs` runs it, and a test fails while a page is stale.

A page asks for a part with the line `<!-- make docs: NAME -->`. All up to `<!-- end -->` is then replaced.
"""

import inspect
import json
import re
import tomllib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import click
import griffe
import msgspec
import yaml
from click.testing import CliRunner

import parity
from parity import plugin
from parity.backends.table import NAMES, Traits
from parity.backends.variables import SGLANG_SWITCHES, SWITCHES
from parity.cases.suites import BUILT_IN
from parity.causes import Cause
from parity.cli import commands
from parity.gate import Policy
from parity.report.files import json_schema
from parity.run.target import DataFile, TableFile, Target
from parity.storage import write_atomically

DOCS = Path(__file__).resolve().parent
GENERATED_PART = re.compile(r"(<!-- make docs: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
# These classes have other methods too, which users have no need to call.
_ONLY_METHODS = {"Report": ("save", "gate"), "Finding": (), "ParityCallback": ()}


def _cell(text):
    """Flags and placeholders are set as code, since Markdown would take `<s>` or `*` for markup."""
    parts = " ".join(str(text or "").split()).split("`")
    as_code = re.compile(r"(?<![\w-])--[a-z][\w-]*|<\S+>|\*\S*\w")
    parts[::2] = [as_code.sub(r"`\g<0>`", part) for part in parts[::2]]
    return "`".join(parts).replace("|", r"\|")


def _table(head, rows):
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def _contexts(group, parent):
    for name in group.list_commands(parent):
        yield (context := click.Context(group.get_command(parent, name), parent, name))
        if isinstance(context.command, click.Group):
            yield from _contexts(context.command, context)


def _commands():
    """A flag is explained under the first command that has it."""
    index, sections, explained_by = [], [], {}
    for context in _contexts(commands, click.Context(commands, info_name="parity")):
        command, name = context.command, context.command_path
        link, about = f"[`{name}`](#{name.replace(' ', '-')})", inspect.cleandoc(command.help)
        index.append((link, about.partition("\n\n")[0]))
        own, shared = [], {}
        for option in command.params:
            if record := isinstance(option, click.Option) and option.get_help_record(context):
                if (home := explained_by.setdefault(record, link)) == link:
                    own.append((f"`{record[0]}`", record[1]))
                else:
                    shared.setdefault(home, []).append(option.opts[-1])
        sections += [f"## {name}", "    " + " ".join([name, *command.collect_usage_pieces(context)])]
        sections += map(_cell, about.split("\n\n"))
        sections += [_table(("Flag", "Meaning"), own)] if own else []
        sections += [f"As for {home}: {_as_code(flags)}." for home, flags in shared.items()]
    return "\n\n".join([_table(("Command", "What it does"), index), *sections])


def _pytest_options():
    rows = []

    def add(flag, help, metavar="", choices=(), **_):
        rows.append((f"`{' '.join(filter(None, [flag, metavar or '|'.join(choices)]))}`", help))

    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: SimpleNamespace(addoption=add)))
    return _table(("Option", "Meaning"), rows)


def _action_inputs():
    inputs = yaml.safe_load((DOCS.parent / "action.yml").read_text("utf-8"))["inputs"]
    rows = [
        (f"`{name}`", f"`{each['default']}`" if each.get("default") else "", each["description"])
        for name, each in inputs.items()
    ]
    return _table(("Input", "Default", "Meaning"), rows)


@cache
def _package():
    return griffe.load("parity", search_paths=[DOCS.parent], allow_inspection=False)


def _definition(path):
    found = _package()[path.removeprefix("parity.")]
    return found.final_target if found.is_alias else found


def _docstring(member):
    return member.docstring.value if member.docstring else ""


def _keys(struct, less=None):
    """A key with no docstring is the flag of the same name."""
    members = _definition(f"{struct.__module__}.{struct.__name__}").all_members
    flags = {each.name: each.opts[-1] for each in commands.get_command(None, "check").params}
    flags |= {"model": "MODEL", "tables": "--table"}
    rows = []
    for field in msgspec.structs.fields(struct):
        if field.name not in getattr(less, "__struct_fields__", ()):
            default = field.default_factory() if callable(field.default_factory) else field.default
            shown = "" if field.required or default in (None, "", [], {}) else f"`{json.dumps(default)}`"
            like = f"As `{flags[field.name]}`." if field.name in flags else ""
            rows.append((f"`{field.name}`", shown, _docstring(members[field.name]) or like))
    return _table(("Key", "Default", "Meaning"), rows)


def _signature(name, function):
    words, kinds = [], griffe.ParameterKind
    for each in (each for each in function.parameters if each.name not in ("self", "cls")):
        if each.kind is kinds.keyword_only and "*" not in words:
            words.append("*")
        if each.kind is kinds.var_keyword:
            words.append(f"**{each.name}")
        else:
            words.append(each.name if each.default is None else f"{each.name}={each.default}")
    return f"{name}({', '.join(words)})"


def _options_of(name, function):
    if "options" not in function.parameters:
        return []
    (options,) = inspect.signature(getattr(parity, name)).parameters["options"].annotation.__args__
    return [f"`options`: {_as_code(sorted(options.__annotations__))}."]


def _members_of(name, kind):
    members = {key: each for key, each in kind.all_members.items() if not key.startswith("_")}
    methods = _ONLY_METHODS.get(name, members)
    rows = [
        (f"`{_signature(key, each) if each.is_function else key}`", _docstring(each))
        for key, each in members.items()
        if key in methods or not (each.is_function or "property" in each.labels or name == "ParityCallback")
    ]
    explained, bare = [row for row in rows if row[1]], ", ".join(row[0] for row in rows if not row[1])
    return [explained and _table(("Member", "Meaning"), explained), bare and f"It also has {bare}."]


def _python():
    sections = []
    for name in sorted(parity.__all__, key=lambda name: (name[0].isupper(), name)):
        found = _definition(name)
        called = found if found.is_function else found.members.get("__init__")
        sections += [f"## {name}", *([f"    parity.{_signature(name, called)}"] if called else [])]
        sections += map(_cell, _docstring(found).split("\n\n"))
        if name.endswith("Error"):
            sections.append(f"A subclass of {_as_code(found.bases)}.")
        sections += _options_of(name, found) if found.is_function else _members_of(name, found)
    return "\n\n".join(filter(None, sections))


def _meanings(table, names):
    meanings = tomllib.loads((DOCS / "meanings.toml").read_text("utf-8"))[table]
    if missing := [name for name in names if name not in meanings]:
        raise SystemExit(f"Add {', '.join(missing)} to [{table}] in docs/meanings.toml.")
    return meanings


def _listing(table, title, names):
    rows = [(f"`{name}`", text) for name, text in _meanings(table, names).items()]
    return _table((title, "What it is"), rows)


def _causes():
    meanings = _meanings("causes", Cause)
    return _table(("Cause", "What happened", "Usual fix"), [(f"`{c}`", meanings[c], c.fix) for c in Cause])


_PARTS = {
    "commands": _commands,
    "python": _python,
    "pytest-options": _pytest_options,
    "action-inputs": _action_inputs,
    "causes": _causes,
    "backends": lambda: _listing("backends", "Backend", NAMES),
    "suites": lambda: _listing("suites", "Suite", BUILT_IN),
    "traits": lambda: _keys(Traits),
    "policy-keys": lambda: _keys(Policy),
    "suite-file-keys": lambda: _keys(Target, less=Policy),
    "data-keys": lambda: (
        f"Each takes {_as_code(DataFile.__struct_fields__)}. "
        f"A table also takes {_as_code(TableFile.__struct_fields__[len(DataFile.__struct_fields__) :])}."
    ),
    "serving-variables": lambda: _as_code((*SWITCHES, *SGLANG_SWITCHES)) + ".",
}


def _filled(part):
    return f"{part[1]}\n{_PARTS[part[2]]()}\n\n{part[3]}"


def stale_files():
    """Returns each file that is not current, with the text that it must have."""
    wanted = {path: GENERATED_PART.sub(_filled, path.read_text("utf-8")) for path in DOCS.glob("*.md")}
    wanted[DOCS / "rules.md"] = CliRunner().invoke(commands, ["rules", "--markdown"]).stdout
    wanted[DOCS / "report.schema.json"] = json.dumps(json_schema(), indent=1) + "\n"
    return {path: text for path, text in wanted.items() if path.read_text("utf-8") != text}


if __name__ == "__main__":
    for path, text in stale_files().items():
        write_atomically(path, text.encode())
        print(f"wrote docs/{path.name}")
