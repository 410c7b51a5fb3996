"""What makes a page the record of a release: when it was checked, which bytes, and what was accepted."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime

from parity.report.brief import what_was_proven
from parity.report.change_text import one_line
from parity.report.schema import ModelReport, Report
from parity.report.summary import baseline_text
from parity.text import as_json, visible


def when_and_by_what(report: Report) -> str:
    when = "on a date that this report does not hold"
    with suppress(KeyError, ValueError, OverflowError, OSError):
        when = f"on {datetime.fromtimestamp(report.timings['finished'], UTC):%Y-%m-%d at %H:%M} UTC"
    environment = report.environment
    packages = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    return visible(
        f"Checked {when}, with {packages} and Python {environment.python} on {environment.platform}"
    )


def record_rows(report: Report, model: ModelReport) -> list[tuple[str, str]]:
    flags, baseline = model.serve_args, model.baseline
    rows = [("revision", model.revision or "none, since it is a folder and no hub model")]
    rows += [(name, f"sha256 {digest}") for name, digest in model.files.items()]
    rows.append(("serve flags", shlex.join(flags.words()) if flags else "none"))
    rows += [
        (f"file of {flag}", f"sha256 {digest}") for flag, digest in (flags.files if flags else {}).items()
    ]
    rows.append(("options", f"tokenizer mode {model.tokenizer_mode}, depth {model.depth}, seed {model.seed}"))
    rows += [("template arguments", as_json(model.template_kwargs))] if model.template_kwargs else []
    rows.append(
        (
            "baseline",
            baseline_text(model) + (f" at {baseline.revision}" if baseline and baseline.revision else ""),
        )
    )
    rows += [
        (f"its {name}", f"sha256 {digest}") for name, digest in (baseline.files if baseline else {}).items()
    ]
    for finding in report.findings_of(model.name):
        if waiver := finding.waiver:
            until = f", until {waiver.expires}" if waiver.expires else ""
            rows.append(("accepted", f"{one_line(report, finding)} ({finding.id}{until}): {waiver.reason}"))
    rows += what_was_proven(report, model) if model.verdict == "pass" else []
    return [(label, visible(value)) for label, value in rows]
