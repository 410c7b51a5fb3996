"""Finds the values that a module puts into messages, and that are not known to be free of users' text."""

import ast

# The names of variables and attributes that hold a place, a number, or a word of ours or of a flag's.
SAFE_NAMES = {
    *("backend", "colno", "context", "count", "encoding", "file", "first_place", "flag", "folder"),
    *("header_line", "kind", "length", "line", "lineno", "mode", "number", "numbers", "operation", "path"),
    *("place", "places", "reference", "room", "route", "separator", "stage", "status", "strerror", "suite"),
    *("summary", "table_name", "unit", "__name__"),
}
# Whatever these are given, they return no users' text. `quoted` is the one in `data`, which calls `private`.
SAFE_CALLS = {
    "private",
    "quoted",
    "cite",
    "traceback_of",
    "len",
    "plural",
    "digest",
    "version",
    "place",
    "at",
}
# These return what they were given, in another form.
PASSING_CALLS = {
    *("str", "repr", "visible", "listed", "list", "sorted", "join", "upper", "title", "map", "filter"),
    *("min", "next", "iter", "chr", "getattr"),
}
# A number, or an error whose message was written by these same rules.
SAFE_TYPES = {
    *("int", "float", "bool", "BadRecordError", "DoesNotFitError", "FatalCaseError", "InputError"),
    *("ModelUnavailableError", "NotRunError", "ParityError", "RefusedError", "WorkerLostError"),
}
_SAFE = ast.Constant("")


def _last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_sentence(node):
    """A string with no space in it is a key, a path or a pattern, until it is put into a sentence."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return any(isinstance(part, ast.Constant) and " " in str(part.value) for part in parts)


def _holes(node):
    """With a format, such as `:,`, a value is a count or a measure."""
    return [
        part.value for part in node.values if isinstance(part, ast.FormattedValue) and not part.format_spec
    ]


class _Function:
    """One function, or a statement outside any, with the values that its local names are given."""

    def __init__(self, tree, safe_calls):
        self.tree, self.safe_calls = tree, safe_calls
        self.given, self.errors, assigned = {}, set(), {}
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                    assigned |= zip(names, values, strict=False)
                case ast.Assign([name], value) | ast.NamedExpr(name, value):
                    assigned[name] = value
                case ast.Name(name, ast.Store()):
                    self.given.setdefault(name, []).append(assigned.get(node))
                case ast.arg(name, types) | ast.ExceptHandler(types, str(name)):
                    is_safe = {_last_name(each) for each in getattr(types, "elts", [types])} <= SAFE_TYPES
                    self.given.setdefault(name, []).append(_SAFE if is_safe else None)
                    if isinstance(node, ast.ExceptHandler):
                        self.errors.add(name)

    def unknown(self, node, seen=()):
        """Returns the variables, attributes and functions that a value comes from, less the safe ones."""

        def within(*parts):
            return {name for part in parts for name in self.unknown(part, (*seen, node))}

        match node:
            case ast.Constant():
                return set()
            case ast.JoinedStr():  # A sentence is looked at in its own right.
                return set() if _is_sentence(node) else within(*_holes(node))
            case ast.Name(name) | ast.Attribute(_, name) if name in SAFE_NAMES or name.isupper():
                return set()
            case ast.Attribute(_, "name"):  # That of a file, a model or a backend.
                return set()
            case ast.Name(name):
                values = self.given.get(name, [None])
                return {name} if None in values or node in seen else within(*values)
            case ast.IfExp(_, left, right) | ast.BinOp(left, _, right):
                return within(left, right)
            case ast.BoolOp(_, parts) | ast.List(parts) | ast.Tuple(parts):
                return within(*parts)
            case ast.Subscript(whole) | ast.Starred(whole) | ast.ListComp(whole) | ast.GeneratorExp(whole):
                return within(whole)
            case ast.Call(function) if _last_name(function) in self.safe_calls:
                return set()
            case ast.Call(function, arguments) if _last_name(function) in PASSING_CALLS:
                return within(*arguments, getattr(function, "value", _SAFE))
            case ast.DictComp(key):
                return within(key)
            case ast.Call(ast.Attribute(ast.Call() | ast.Subscript() as whole), arguments):
                return within(whole, *arguments)
            case ast.Call(ast.Attribute(_, "format")):
                return set()
            case ast.Call(function):
                return {ast.unparse(function).replace(" ", "") + "()"}
        return {ast.unparse(node).replace(" ", "")}

    def interpolated(self, node):
        """Yields each value that becomes a message or part of one, unless that is given to `private`."""
        children = ast.iter_child_nodes(node)
        match node:
            case ast.Call(ast.Name("private"), [_, *instead]):
                children = instead
            case ast.JoinedStr() if _is_sentence(node):
                yield from _holes(node)
            case ast.Assign([ast.Attribute(_, "not_run" | "not_applicable")], message):
                yield message
            case ast.Call(ast.Attribute(ast.Attribute(_, "notes"), "append"), [message]):
                yield message
            case ast.Call(function, [message]) if _last_name(function).endswith(("Error", "note", "say")):
                yield message
            case ast.BinOp(left, ast.Add() | ast.Mod(), right) if _is_sentence(left) or _is_sentence(right):
                yield from (left, right)
            case ast.Call(ast.Attribute(_, "format"), values, keywords):
                yield from (*values, *(each.value for each in keywords))
            case ast.Call(ast.Name("str" | "repr"), [ast.Name(name) as error]) if name in self.errors:
                yield error
        for child in children:
            yield from self.interpolated(child)


def unknown_values(source):
    statements = ast.parse(source).body
    parts = [
        part for each in statements for part in (each.body if isinstance(each, ast.ClassDef) else [each])
    ]
    # The `quoted` of `parity.text` only puts quotes around a text.
    imports = [each for each in statements if getattr(each, "module", None) == "parity.text"]
    safe_calls = SAFE_CALLS - ({"quoted"} & {alias.name for each in imports for alias in each.names})
    return {
        name
        for function in (_Function(part, safe_calls) for part in parts)
        for value in function.interpolated(function.tree)
        for name in function.unknown(value)
    }
