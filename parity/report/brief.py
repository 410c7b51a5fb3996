"""What a short view says of warnings, and of what a pass does and does not prove."""

from collections.abc import Sequence

from parity.cases.suites import BASELINE
from parity.report.finding import Finding
from parity.report.finding_text import headline
from parity.report.schema import ModelReport, Report
from parity.text import plural, visible

_FOLDED = {
    "upstream": ("known upstream fault", "of the libraries, whatever the model"),
    "unchosen": ("hazard", "of routes and uses that this run did not choose"),
}
_LONGEST_SHARED_LINE = 200


def has_own_line(finding: Finding) -> bool:
    return finding.severity == "error" or (not finding.ignored and finding.concerns not in _FOLDED)


def warning_lines(warnings: Sequence[Finding]) -> list[str]:
    """Gives each hazard of this model its line, or its cause's if they are short, and folds the others."""
    by_cause: dict[str, list[Finding]] = {}
    for finding in filter(has_own_line, warnings):
        by_cause.setdefault(finding.cause, []).append(finding)
    lines = []
    for findings in by_cause.values():
        shared = "; ".join([headline(findings[0]), *(visible(each.summary) for each in findings[1:])])
        lines += [shared] if len(shared) <= _LONGEST_SHARED_LINE else list(map(headline, findings))
    for concerns, (noun, words) in _FOLDED.items():
        if folded := [each for each in warnings if each.concerns == concerns and not each.ignored]:
            causes = ", ".join(dict.fromkeys(each.cause for each in folded))
            lines.append(visible(f"{plural(len(folded), noun)} {words} ({causes})"))
    return lines


def what_was_proven(report: Report, model: ModelReport) -> list[tuple[str, str]]:
    compared = [cell for cell in model.cells if cell.backend != model.reference and cell.cases]
    backends = ", ".join(dict.fromkeys(cell.backend for cell in compared))
    cases = plural(sum(cell.cases for cell in compared), "case")
    accepted = [each for each in report.findings_of(model.name) if each.waiver]
    but = f", but for the {plural(len(accepted), 'finding')} that you accepted" if accepted else ""
    has_baseline = (
        model.baseline
        and not model.baseline.is_itself
        and any(each.suite == BASELINE for each in model.cells)
    )
    has_trained_rows = any(each.rows for each in model.trained)
    proven = {
        f"{backends} and {model.reference} agree on {cases}, with no error": compared,
        "it tokenizes as its baseline does": has_baseline
        and model.baseline
        and not model.baseline.answers_only,
        "it gives the answers that its snapshot pins": has_baseline
        and model.baseline
        and model.baseline.answers_only,
        "the rows that were trained on are what it would serve": has_trained_rows,
        f"a real engine agrees, on {model.hardware and model.hardware.device}": model.hardware,
    }
    serves = any(each.mode or each.live_clock for each in model.backends)
    unproven = {
        "that training used this tokenizer (--against or --base)": not has_baseline,
        "the IDs that the trainer fed the model (--trained, or ParityCallback)": not has_trained_rows,
        "how a server reads it (--backend vllm)": not serves,
        "the flags that you serve with, if any (--serve-args)": serves and not model.serve_args,
    }
    rows = [("proven", "; ".join(each for each, holds in proven.items() if holds) or "the invariants hold")]
    rows = [(label, text + but) for label, text in rows]
    rows.append(("not proven", "; ".join(each for each, holds in unproven.items() if holds)))
    return [(label, visible(text)) for label, text in rows if text]
