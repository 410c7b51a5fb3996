"""Which warnings the first screen shows, and what a pass does and does not prove."""

from collections.abc import Iterable

from parity.backends.served_kind import ONLY_TEXT
from parity.backends.table import ENGINE, traits_of
from parity.cases.suites import BASELINE
from parity.cases.suites.chat import NO_TEMPLATE
from parity.models.kind import POOLING
from parity.report.finding import Finding
from parity.report.schema import Cell, ModelReport, Report
from parity.text import plural, visible

MOST_WARNINGS = 3


def is_warning(finding: Finding) -> bool:
    return finding.severity == "warning" and not (finding.waiver or finding.ignored or finding.undecided)


def is_minor(finding: Finding) -> bool:
    """It is about a library's bug on an input of ours, or about a set-up that the user did not test."""
    return finding.concerns in ("upstream", "unchosen")


def shown_warnings(report: Report, model: ModelReport) -> list[Finding]:
    """Those that the user's own data or flags meet come first, and are the only ones beside an error."""
    warnings = [each for each in report.findings_of(model.name) if is_warning(each)]
    wanted = ("yours",) if model.verdict == "fail" else ("yours", "model")
    return [each for concerns in wanted for each in warnings if each.concerns == concerns][:MOST_WARNINGS]


def other_warnings(report: Report, model: ModelReport) -> list[Finding]:
    shown = shown_warnings(report, model)
    return [each for each in report.findings_of(model.name) if is_warning(each) and each not in shown]


def more_warnings(report: Report) -> str:
    """Says so if there was no room for some of the warnings that the user's own data or flags meet."""
    more = sum(each.concerns == "yours" for model in report.models for each in other_warnings(report, model))
    return f", with {plural(more, 'more warning')} about your data or flags" if more else ""


def what_was_proven(report: Report, model: ModelReport) -> list[tuple[str, str]]:
    """Each claim states the count that is behind it, and one with none is listed as not proven."""

    def agreed(cells: Iterable[Cell]) -> int:
        return sum(cell.counts.agreed for cell in cells)

    def rows(data: str) -> int:
        return agreed(cell for cell in own if cell.data == data)

    own = [cell for cell in model.cells if cell.backend == model.reference]
    compared = [cell for cell in model.cells if cell.backend != model.reference and cell.counts.agreed]
    counted = [cell for cell in compared if cell.has_only_counts]
    compared = [cell for cell in compared if not cell.has_only_counts]
    counters = ", ".join(dict.fromkeys(cell.backend for cell in counted))
    backends, baseline = ", ".join(dict.fromkeys(cell.backend for cell in compared)), model.baseline
    has_baseline = baseline and not baseline.is_itself
    kept = agreed(cell for cell in own if cell.suite == BASELINE) if has_baseline else 0
    pins = baseline and baseline.answers_only
    as_before = "gives the answers that its snapshot pins" if pins else "tokenizes as its baseline does"
    on_engine = agreed(cell for cell in model.cells if cell.backend == ENGINE) if model.hardware else 0
    with_mask = "" if model.model_kind in POOLING else " and the loss mask"
    by_count, equal_counts = (
        sum(log.counted for log in model.logs),
        sum(log.equal_counts for log in model.logs),
    )
    claims = [
        (f"{backends} and {model.reference} agree on", agreed(compared), "input"),
        (f"{counters} and {model.reference} give equal token counts on", agreed(counted), "input"),
        (f"it {as_before}, on", kept, "input"),
        (f"the IDs{with_mask} are what serving calls for, in", rows("trained"), "trained row"),
        ("the logged IDs are those of training, in", max(rows("requests") - equal_counts, 0), "request"),
        ("the logged token count is that of training, in", min(equal_counts, rows("requests")), "request"),
        ("each prompt continues the turn before, in", rows("rollouts"), "row"),
        (f"a real engine on {model.hardware and model.hardware.device} agrees on", on_engine, "input"),
    ]
    proven = [f"{claim} {plural(count, noun)}" for claim, count, noun in claims if count]
    if not proven and agreed(own):
        proven = [f"the rules hold on {plural(agreed(own), 'input')}"]
    accepted = [each for each in report.findings_of(model.name) if each.waiver]
    but = f", but for the {plural(len(accepted), 'finding')} that you accepted" if accepted else ""
    serves = any(each.mode or each.live_clock for each in model.backends)
    on_sglang = any(traits_of(each.name).takes_sglang_args for each in model.backends)
    takes_chats = model.served_as != "completions" and model.model_kind not in POOLING
    unproven = {
        f"any chat: {NO_TEMPLATE}. If training had one, copy it from the checkpoint": takes_chats
        and any(cell.note == NO_TEMPLATE for cell in model.cells),
        f"that {counters} gets the same IDs, since it tells only their number": bool(counted),
        "that training used this tokenizer (ParityCallback, --against or --base)": not kept,
        "the IDs that the trainer fed the model (--trained, or ParityCallback)": not rows("trained"),
        f"the IDs of {plural(by_count, 'request')} logged with only a count (return_token_ids)": by_count,
        "what it is given of an image": ONLY_TEXT in model.notes,
        "how a server reads it (--backend vllm)": not (serves or on_sglang),
        "the flags that you serve with, if any (--serve-args)": serves and not model.serve_args,
        "the flags that you serve with, if any (--sglang-args)": on_sglang
        and not any(each.flags for each in model.backends),
    }
    lines = [
        ("proven", proven and "; ".join(proven) + but),
        ("not proven", "; ".join(each for each, holds in unproven.items() if holds)),
    ]
    return [(label, visible(text)) for label, text in lines if text]
