"""The facts that every view of a report states, worded once."""

from parity.backends import BackendInfo
from parity.models.weights import Weights
from parity.report.finding_text import unused_waiver_note
from parity.report.scan_text import scan_facts
from parity.report.schema import Cell, ModelReport, NotRun, Report
from parity.report.trained_text import trained_text
from parity.report.turn_text import bridge_text, log_text
from parity.text import plural, visible

NO_BASELINE = "none, so this check cannot show that training used this tokenizer"


def matrix(model: ModelReport) -> tuple[list[str], dict[str, list[Cell | None]]]:
    """Returns the names of the backends, and for each suite its cell under each of them."""
    backends = list(dict.fromkeys([model.reference, *(cell.backend for cell in model.cells)]))
    cells = {(cell.suite, cell.backend): cell for cell in model.cells}
    return backends, {
        cell.suite: [cells.get((cell.suite, name)) for name in backends] for cell in model.cells
    }


def cell_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    counts = cell.counts
    text = {
        "pass": f"ok {counts.compared:,}",
        "fail": f"FAIL {counts.differed:,}/{counts.read:,}",
        "not-run": "not run",
        "not-applicable": "n/a",
    }[cell.status]
    return f"{text}, {counts.uncompared:,} not compared" if counts.uncompared else text


def account_text(cell: Cell) -> str:
    counts = cell.counts
    parts = [f"{counts.agreed:,} agreed", f"{counts.differed:,} differed"]
    parts += [f"{count:,} not compared ({reason})" for reason, count in counts.not_compared.items()]
    parts += [f"{count:,} counted apart ({reason})" for reason, count in counts.apart.items()]
    return visible(f"{plural(counts.read, 'row')} of {cell.suite}: {', '.join(parts)}")


def baseline_text(model: ModelReport) -> str:
    baseline = model.baseline
    if baseline is None:
        return NO_BASELINE
    scope = (
        ", which pins the answers of some suites, and not the whole tokenizer"
        if baseline.answers_only
        else ""
    )
    return visible(f"{baseline.kind.replace('-', ' ')} {baseline.name}{scope}")


def weights_text(weights: Weights) -> str:
    if weights.unread:
        return visible(f"not read: {weights.unread}")
    head = "is tied, packed or absent" if weights.output_rows is None else f"{weights.output_rows:,}"
    return f"the input embedding has {weights.input_rows:,} rows, and the output embedding {head}"


def backend_text(backend: BackendInfo) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in backend.versions.items())
    operations = " ".join(name for name in backend.operations if ":" not in name)
    parts = [versions, backend.tokenizer_class, backend.mode and f"mode {backend.mode}", operations]
    parts.append((backend.not_offered and f"not offered: {', '.join(backend.not_offered)}") or None)
    return visible("; ".join(filter(None, parts)))


def model_facts(model: ModelReport) -> list[tuple[str, str]]:
    rows = [(backend.name, backend_text(backend)) for backend in model.backends]
    rows.append(("baseline", baseline_text(model)))
    if model.weights:
        rows.append(("weights", weights_text(model.weights)))
    if coverage := model.coverage:
        is_decoded = any(cell.suite == "vocabulary" and "decode" in cell.operations for cell in model.cells)
        decoded = " (all decoded)" if is_decoded else ""
        rows.append(
            (
                "exercised",
                f"{_share(coverage.entries_encoded, coverage.entries)} entries encoded{decoded}, "
                f"{_share(coverage.merges_fired, coverage.merges_live)} merges that can fire",
            )
        )
    own = (cell for cell in model.cells if cell.data and cell.backend == model.reference)
    rows += [("rows", account_text(cell)) for cell in own]
    if model.scan:
        rows += scan_facts(model.scan)
    rows += [("trained", trained_text(each)) for each in model.trained]
    rows += [(each.kind, log_text(each)) for each in model.logs]
    rows += [("bridge", bridge_text(each)) for each in model.bridges]
    if hardware := model.hardware:
        versions = {
            "driver": hardware.driver,
            "CUDA": hardware.cuda,
            "torch": hardware.torch,
            "vLLM": hardware.vllm,
        }
        parts = [hardware.device, hardware.dtype, f"{hardware.weights} weights"]
        rows.append(
            (
                "engine on",
                visible(", ".join(parts + [f"{name} {each}" for name, each in versions.items() if each])),
            )
        )
    rows += [
        (each.outcome.replace("-", " "), visible(f"{each.subject}: {each.detail}"))
        for each in model.differences
    ]
    return rows + [("note", visible(note)) for note in model.notes]


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part * 1000 // whole / 10 if whole else 100:g}%)"


def not_run_text(entry: NotRun) -> str:
    suites = ", ".join(entry.suites) if len(entry.suites) <= 3 else plural(len(entry.suites), "suite")
    what = ", ".join(filter(None, (entry.model, entry.backend, suites)))
    return visible(f"{what}: {entry.reason}" if what else entry.reason)


def waiver_notes(report: Report) -> list[str]:
    unused = [unused_waiver_note(each, report.findings) for each in report.unused_waivers]
    expired = [f"The waiver of {each.finding} expired on {each.expires}." for each in report.expired_waivers]
    return list(map(visible, expired + unused))


def totals(report: Report) -> str:
    errors = sum(finding.blocks for finding in report.findings)
    waived = sum(finding.waiver is not None for finding in report.findings)
    cases = sum(cell.cases for model in report.models for cell in model.cells)
    ignored = sum(finding.ignored and finding.waiver is None for finding in report.findings)
    parts = [plural(errors, "error"), plural(len(report.findings) - errors - waived - ignored, "warning")]
    parts += [
        f"{count} {what}"
        for what, count in (("ignored", ignored), ("waived", waived), ("not run", len(report.not_run)))
        if count
    ]
    refused = sum(cell.refused for model in report.models for cell in model.cells)
    return f"{', '.join(parts)}; {plural(cases, 'case')}" + (f", and {refused:,} refused" if refused else "")
