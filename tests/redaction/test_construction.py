"""New code cannot leak users' text by forgetting `--redact`: it is withheld, or one of these tests fails."""

import tomllib
from pathlib import Path

import msgspec
import pytest

from parity.causes import Cause
from parity.explain import metadata_evidence
from parity.explain.diagnosis import Diagnosis
from parity.report import Cell, Report, redact
from parity.severity import Circumstances, Seen
from tests.redaction.canaries import NUMBER, WORD
from tests.redaction.interpolations import unknown_values

SOURCES = Path(__file__).parents[2] / "parity"
REVIEWED = tomllib.loads(Path(__file__).with_name("reviewed.toml").read_text())


def test_no_unreviewed_value_goes_into_a_message():
    sources = {path.relative_to(SOURCES).as_posix(): path for path in SOURCES.rglob("*.py")}
    unknown = {
        name: values
        for name, path in sources.items()
        if not name.startswith(tuple(REVIEWED["exempt"]))
        and (values := unknown_values(path.read_text()) - set(REVIEWED["safe"].get(name, "").split()))
    }
    assert not unknown, (
        "If a value can hold users' text, its IDs or a library's words about it, pass it through "
        "`parity.redaction.private`. If it cannot, list it in tests/redaction/reviewed.toml."
    )


@pytest.mark.parametrize(
    ("body", "unknown"),
    [
        ('raise InputError(f"{source.name}, line {line}: {cell!r} is odd")', {"cell"}),
        ('raise InputError(f"{source.name}, line {line}: {private(repr(cell))} is odd")', set()),
        ('note(private(f"{cell} is odd", f"{cell[:3]} is odd"))', {"cell"}),
        ('shown = ", ".join(cell); note(f"it holds {shown}")', {"cell"}),
        ('note("it was refused: " + answer.error)', {"answer.error"}),
        ("note(kind.summary.format(token=row.ids[0]))", {"row.ids"}),
        ('note("it holds %s and more" % spell(cell))', {"spell()"}),
        ("outcome.not_run = answer.error", {"answer.error"}),
        ('raise InputError(f"{cell!r}")', {"cell"}),
        ("try: pass\n except ValueError as error: note(str(error))", {"error"}),
        ("try: pass\n except InputError as error: note(str(error))", set()),
    ],
)
def test_a_careless_message_is_found(body, unknown):
    assert unknown_values(f"def new(cell):\n {body}") == unknown


def structs_in(described):
    if isinstance(described, msgspec.inspect.StructType):
        if described.cls not in redact.SHOWN_WHOLE:
            yield described
            yield from (each for field in described.fields for each in structs_in(field.type))
        return
    parts = [getattr(described, name, None) for name in ("item_type", "value_type")]
    for part in (*filter(None, parts), *getattr(described, "types", ())):
        yield from structs_in(part)


def is_one_number(described):
    kinds = msgspec.inspect.IntType, msgspec.inspect.FloatType, msgspec.inspect.BoolType
    parts = getattr(described, "types", [described])
    return all(isinstance(part, (*kinds, msgspec.inspect.NoneType)) for part in parts)


def test_no_field_is_missing_from_a_redacted_report_by_oversight():
    """A field that holds users' text is to be named here. Any other belongs in `redact.SHOWN_FIELDS`."""
    withheld = {
        f"{struct.cls.__name__}.{field.name}"
        for struct in structs_in(msgspec.inspect.type_info(Report))
        for field in struct.fields
        if field.name not in redact.SHOWN_FIELDS.get(struct.cls, "").split() and not is_one_number(field.type)
    }
    assert withheld == set()


def test_a_field_that_is_not_listed_is_withheld(monkeypatch):
    monkeypatch.setitem(redact.SHOWN_FIELDS, Cell, "suite backend status")
    cell = Cell("edge", "rust", "pass", cases=3, note=WORD)
    assert redact.with_shown_fields([cell]) == [Cell("edge", "rust", "pass", cases=3)]


def test_evidence_that_does_not_say_whose_data_it_holds_is_withheld(both, tiny_model, tmp_path, monkeypatch):
    def of_rules(*_):
        values = {WORD: [WORD], "first ID": int(NUMBER), "tokens": 12}
        diagnosis = Diagnosis(Cause.INPUT_HANDLING, "a new rule is broken", "input")
        return [metadata_evidence(diagnosis, Circumstances(Seen.DOES_NOT_FIT), values, "row-fits")]

    monkeypatch.setattr("parity.run.rows.evidence.of_rules", of_rules)
    (texts := tmp_path / "t.txt").write_text("x")
    plain, redacted = both("check", tiny_model, "--backend", "rust", "--suite", "streaming", "--texts", texts)
    assert plain.leaks == {"text", "number"} and redacted.report.findings[0].witness.values == {"tokens": 12}
