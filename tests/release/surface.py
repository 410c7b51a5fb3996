"""Describes the public surface of the installed package as plain data, and compares two descriptions."""

import ast
import json
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import click
import griffe
import msgspec
import yaml

import parity

_DEFAULT_IN_HELP = re.compile(r"\[default[^:\]]*: ([^\];]*)")
# A case holds these keys too, but the manual never offered them to plug-ins.
_NOT_FOR_PLUG_INS = {"route", "template", "slow", "clean_up"}
_VARIABLE = re.compile(r"(PARITY|VLLM|NRL)_[A-Z_]+")


def losses(released, current, place=""):
    """Yields what was released and is now gone or changed. What was added is no loss."""
    key = place.rpartition("/")[2]
    if isinstance(released, dict) and isinstance(current, dict):
        for name, value in released.items():
            if name in current:
                yield from losses(value, current[name], f"{place}/{name}")
            elif name != "choices":  # A flag that now takes any value has lost none.
                yield f"{place}/{name} is gone"
    elif key == "must be given":
        yield from (f"{place} now holds {each}" for each in current if each not in released)
    elif isinstance(released, list) and isinstance(current, list):
        yield from (f"{place} lost {each}" for each in released if each not in current)
    elif key in ("least", "most"):
        narrower = max if key == "least" else min
        if current is not None and (released is None or narrower(released, current) != released):
            yield f"{place} was {released}, and is the narrower {current}"
    elif released != current:
        yield f"{place} was {released!r}, and is {current!r}"


def describe_command(command):
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    labels = {each: f"argument {number}" for number, each in enumerate(arguments, 1)}
    described = {"must be given": []}
    for parameter in command.params:
        spellings = [*parameter.opts, *parameter.secondary_opts]
        label = labels.get(parameter) or max(spellings, key=len)
        if parameter.required:
            described["must be given"].append(label)
        facts = {"values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs}
        if parameter not in labels:
            facts |= {"spellings": spellings, "default": _default_of(parameter, context)}
        if parameter.multiple:
            facts["repeats"] = True
        if isinstance(parameter.type, click.Choice):
            facts["choices"] = list(parameter.type.choices)
        if isinstance(parameter.type, click.types.IntParamType | click.types.FloatParamType):
            facts |= {
                "least": getattr(parameter.type, "min", None),
                "most": getattr(parameter.type, "max", None),
            }
        described[label] = facts
    # Where the release has no default to show, a later one may show the default that it always had.
    for facts in described.values():
        if isinstance(facts, dict) and facts.get("default", "") is None:
            del facts["default"]
    # A later release may also keep a flag as another spelling of a new one.
    for facts in list(described.values()):
        if isinstance(facts, dict):
            described |= dict.fromkeys((each for each in facts.get("spellings", ()) if each[1] == "-"), facts)
    if isinstance(command, click.Group):
        described |= {
            name: describe_command(command.get_command(context, name))
            for name in command.list_commands(context)
        }
    return described


def _default_of(option, context):
    if isinstance(option.default, str | int | float) and not option.is_flag:
        return str(option.default)
    shown = _DEFAULT_IN_HELP.search((option.get_help_record(context) or ("", ""))[1])
    return shown[1] if shown else "on" if option.default is True else None


def commands():
    (group,) = {each for each in vars(import_module("parity.cli")).values() if isinstance(each, click.Group)}
    return describe_command(group) | {"help": group.context_settings["help_option_names"]}


def pytest_plugin(project):
    plugin, options = import_module(_metadata(project)["entry-points"]["pytest11"]["parity"]), {}

    def note(name, action="store", **given):
        options[name] = {"action": action} | {
            key: given[key] for key in ("default", "choices") if key in given
        }

    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *names: SimpleNamespace(addoption=note)))
    with tempfile.TemporaryDirectory() as empty:
        listed = subprocess.check_output([sys.executable, "-m", "pytest", "--markers"], cwd=empty, text=True)
    return {
        "options": options,
        "markers": re.findall(r"@pytest\.mark\.(parity\w*)", listed),
        "fixtures": [name for name, each in vars(plugin).items() if "Fixture" in type(each).__name__],
    }


def python_api(project):
    return griffe.load("parity", search_paths=[project], allow_inspection=False, try_relative_path=False)


def broken_calls(stub, current):
    """Lists what no longer works of the calls and attributes that a stub declares."""
    released = griffe.visit("parity", Path("documented.pyi"), stub)
    return [
        f"{each.obj.name}: {each.kind.value}"
        for each in griffe.find_breaking_changes(released, current)
        if each.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE  # A stub gives no values.
    ]


def returned_objects(model, artifact):
    """The members of the objects that public functions return, and whose classes have no public name."""
    from transformers import AutoTokenizer

    swapped = AutoTokenizer.from_pretrained(str(model))
    parity.swap(swapped)
    objects = {
        "Tokenizer.decode_stream()": parity.Tokenizer.from_file(model / "tokenizer.json").decode_stream(),
        "a swapped tokenizer's encoding": swapped("tide").encodings[0],
        "Artifact.profile": parity.load_artifact(artifact).profile,
    }
    return {name: dir(value) for name, value in objects.items()}


def describe_keys(kind):
    """The keys of a settings file, from the type that it is read into."""
    return _keys(msgspec.inspect.type_info(kind))


def _keys(struct):
    described = {"must be given": [each.encode_name for each in struct.fields if each.required]}
    for field in struct.fields:
        facts = described[field.encode_name] = _accepted(field.type)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if default not in (msgspec.NODEFAULT, None):
            facts["default"] = json.dumps(default)
    return described


def _accepted(kind):
    if isinstance(kind, msgspec.inspect.UnionType):
        members = (each for each in kind.types if not isinstance(each, msgspec.inspect.NoneType))
        return {key: value for each in members for key, value in _accepted(each).items()}
    if isinstance(kind, msgspec.inspect.StructType):
        return {"table": _keys(kind)}
    if isinstance(kind, msgspec.inspect.CollectionType):
        return {"list": _accepted(kind.item_type)}
    if isinstance(kind, msgspec.inspect.LiteralType):
        return {"choices": list(kind.values)}
    if isinstance(kind, msgspec.inspect.EnumType):
        return {"choices": [each.value for each in kind.cls]}
    if isinstance(kind, msgspec.inspect.IntType):
        return {"int": {"least": kind.ge, "most": kind.le}}
    return {type(kind).__name__.removesuffix("Type").lower(): {}}


def environment_variables(project):
    """Those that the manual lists and the source names."""
    documented = "".join(path.read_text() for path in (project / "docs").glob("*.md"))
    trees = (ast.parse(path.read_text()) for path in (project / "parity").rglob("*.py"))
    constants = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    named = (each for each in constants if isinstance(each, str) and _VARIABLE.fullmatch(each))
    return sorted(each for each in named if f"`{each}" in documented)


def action(project):
    document = yaml.safe_load((project / "action.yml").read_text())
    inputs = document["inputs"]
    return {
        "inputs": {name: {"default": each.get("default")} for name, each in inputs.items()},
        "must be given": [name for name, each in inputs.items() if each.get("required")],
        "outputs": list(document["outputs"]),
    }


def _metadata(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]


def distribution(project):
    metadata = _metadata(project)
    return {
        "name": metadata["name"],
        "scripts": list(metadata["scripts"]),
        "extras": list(metadata["optional-dependencies"]),
        "entry points": {group: list(entries) for group, entries in metadata["entry-points"].items()},
    }


def heard_by_plug_in(folder):
    """The keys that the plug-in `listens` was given for each method, with the types that they had."""
    heard = {}
    for method, given in map(json.loads, (folder / "heard.jsonl").read_text().splitlines()):
        for key in sorted(given.keys() - _NOT_FOR_PLUG_INS):
            heard.setdefault(method, {}).setdefault(key, set()).add(given[key])
    return {method: {key: sorted(kinds) for key, kinds in keys.items()} for method, keys in heard.items()}


def describe(project, model, suite_file, policy):
    """`suite_file` and `policy` are the types that those files are read into."""
    described = {
        "commands": commands(),
        "pytest": pytest_plugin(project),
        "returned objects": returned_objects(model, project / "tests" / "formats" / "artifact-1"),
        "suite file": describe_keys(suite_file),
        "policy": describe_keys(policy),
        "environment": environment_variables(project),
        "action": action(project),
        "distribution": distribution(project),
    }
    return json.loads(json.dumps(described))
