"""Finds today's findings that show the same difference as one in an earlier release's report."""

from msgspec.structs import replace

from parity.backends import kind_of
from parity.cases.example import Example
from parity.cases.suites import BUILT_IN
from parity.cases.trained_row import TrainedRow
from parity.report import ModelReport, Report
from parity.report.finding import Finding
from parity.report.schema import MOST_PLACES


class NotCarriedError(Exception):
    """Says why a waiver cannot be carried over."""


def successors(old_id: str, old: Report, new: Report) -> list[Finding]:
    """A report shows one example of a finding, so all else that the reports hold must be equal too."""
    shown = [each for each in old.findings if old_id in each.ids]
    if not shown:
        raise NotCarriedError(
            "the old report has no such finding. Give the report of the check that it is for"
        )
    found = {each.id: each for finding in shown for each in _alike(finding, old, new)}
    # One finding may now be two: that of the rows, and that of our probes.
    if len(found) > len({(each.model, bool(_model(each, new).places_of(each))) for each in found.values()}):
        raise NotCarriedError(f"it fits {' and '.join(found)} alike. Accept those that you mean")
    return list(found.values())


def _alike(then: Finding, old: Report, new: Report) -> list[Finding]:
    checked = [_conditions(each) for each in old.models if each.name == then.model]
    models = [each.name for each in new.models if _conditions(each) in checked]
    if not models:
        raise NotCarriedError(
            "the two reports are of other files, flags or baselines. Run the same check with both releases"
        )
    found = [each for each in new.findings if each.model in models and each.cause == then.cause]
    if not found:
        raise NotCarriedError(f"the new report has no finding with the cause {then.cause}")
    if then.witness.redacted or all(each.witness.redacted for each in found):
        raise NotCarriedError(
            "a report withholds its example. Run each step without --redact, in CI with --show-text"
        )
    if not (found := [each for each in found if _same_example(then.witness, each.witness)]):
        raise NotCarriedError(f"the new report shows another difference for {then.cause}")
    if not (found := [each for each in found if _kinds(each) <= _kinds(then)]):
        raise NotCarriedError("more backends show it now")
    if not (found := [each for each in found if _covers_as_much(then, old, each, new)]):
        raise NotCarriedError("more inputs show it now, or other rows")
    return found


def _conditions(model: ModelReport) -> object:
    baseline = model.baseline and model.baseline.files
    flags = model.serve_args, model.sglang_args
    return model.files, model.ggufs, baseline, flags, model.tokenizer_mode, model.template_kwargs


def _kinds(finding: Finding) -> set[str]:
    return set(map(kind_of, finding.backends))


def _same_example(then: Example, now: Example) -> bool:
    if isinstance(then.case, TrainedRow) and isinstance(now.case, TrainedRow):
        return _same_trained_fault(then.case, then.position, now.case, now.position)
    old, new = (
        [(side.ids, side.text, side.error is None, side.mask, side.message) for side in example.sides]
        for example in (then, now)
    )
    return (then.case, then.values, old) == (now.case, now.values, new)


def _same_trained_fault(then: TrainedRow, then_at: int | None, now: TrainedRow, now_at: int | None) -> bool:
    """Earlier releases showed only one document of a packed row, and not all that it must be."""
    if then_at is None or now_at is None:
        return then == _as_first_stored(now)
    part = slice(now_at - then_at, now_at - then_at + len(then.ids))
    return part.start >= 0 and (now.ids[part], now.mask[part]) == (then.ids, then.mask)


def _as_first_stored(row: TrainedRow) -> TrainedRow:
    return replace(row, source=row.source and replace(row.source, ends_in_completion=False))


def _covers_as_much(then: Finding, old: Report, now: Finding, new: Report) -> bool:
    """A proven cause is the same however many of our probes show it. The user's rows must be the same."""
    places = _model(now, new).places_of(now)
    if not places:
        return now.proven or now.cases <= then.cases
    if now.cases > then.cases or not set(places) <= set(_model(then, old).places_of(then)):
        return False
    if len(places) < MOST_PLACES:
        return True  # These are all of its rows.
    if now.cases == then.cases:
        return BUILT_IN.keys() & then.suites == BUILT_IN.keys() & now.suites
    # Earlier releases counted a row once for each way in which they asked it.
    before = {(cell.suite, kind_of(cell.backend)): cell.differing for cell in _model(then, old).cells}
    return all(
        (was := before.get((cell.suite, kind_of(cell.backend)), 0)) > 0 and was % cell.differing == 0
        for cell in _model(now, new).cells
        if cell.data and cell.differing and cell.suite in now.suites
    )


def _model(finding: Finding, report: Report) -> ModelReport:
    return next(each for each in report.models if each.name == finding.model)
