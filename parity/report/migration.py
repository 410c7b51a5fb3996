"""Works out the counts of a report that was written before cells had them."""

from msgspec.structs import replace

from parity.counting import Counts
from parity.report.schema import Cell, ModelReport, Report


def with_counts(report: Report) -> Report:
    if any(cell.counts.read for model in report.models for cell in model.cells):
        return report
    models = [replace(each, cells=[_counted(cell, each) for cell in each.cells]) for each in report.models]
    return replace(report, models=models)


def _counted(cell: Cell, model: ModelReport) -> Cell:
    differed = min(cell.differing, cell.cases)
    counts = Counts.of(cell.cases - differed, differed) + Counts.left_out("a side refuses it", cell.refused)
    # Those releases judged rows whose prompts they had not compared, and that shows nothing.
    shows_training = any(each.prompts or each.withheld for each in model.trained)
    is_trained = shows_training and "trained" in cell.operations and counts.covers_its_file
    return replace(cell, counts=counts, data="trained" if is_trained else None)
