"""A report as Python programs hold it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import asdict

from parity import report as stored
from parity.backends import kind_of
from parity.backends.serve_args import read_serve_flags, split_serve_args
from parity.backends.spec import check_kind
from parity.errors import ParityError
from parity.gate import judge, project_policy
from parity.gate.judge import NOT_BACKENDS, Decision
from parity.report import finding
from parity.report.summary import totals
from parity.report.terminal import render_terminal

StrPath = str | os.PathLike[str]


class Finding(finding.Finding, frozen=True, kw_only=True):
    """A finding that shows as HTML in a notebook."""

    def _repr_html_(self) -> str:
        from parity.report.html import render_finding

        return render_finding(self)


class Report(stored.Report, frozen=True, kw_only=True):
    """The result of a check. It and its findings have the attributes of their JSON."""

    @classmethod
    def _of(cls, report: stored.Report) -> Self:
        fields = asdict(report)
        fields["findings"] = [Finding(**asdict(each)) for each in report.findings]
        return cls(**fields)

    def save(self, path: StrPath) -> None:
        """Writes the JSON report, which `parity gate` and `load_report` read."""
        stored.write_report(self, Path(path))

    def gate(
        self, model: StrPath, require: Sequence[str] = (), serve_args: str | Sequence[str] | None = None
    ) -> None:
        """Raises `ParityError`, with every reason, unless this very folder passed this check."""
        decision = decide(
            self, os.fspath(model), [require] if isinstance(require, str) else require, serve_args
        )
        if reasons := [reason.text for reason in decision.reasons]:
            error = ParityError("\n  ".join([f"The release of {decision.model} is blocked:", *reasons]))
            error.reasons, error.finding = (
                reasons,
                next((each for each in self.findings if each.blocks), None),
            )
            raise error

    def __repr__(self) -> str:
        return f"<parity.Report {self.verdict}: {totals(self)}>"

    def __str__(self) -> str:
        return render_terminal(self)

    def _repr_html_(self) -> str:
        from parity.report.html import render_fragment

        return render_fragment(self)


def decide(
    report: stored.Report, model: str, require: Sequence[str], serve_args: str | Sequence[str] | None
) -> Decision:
    """An entry of `require` may hold several names, with commas between them."""
    required = [name.strip() for names in require for name in names.split(",") if name.strip()]
    in_report = {kind_of(cell.backend) for each in report.models for cell in each.cells}
    for kind in set(map(kind_of, required)) - in_report - set(NOT_BACKENDS):
        check_kind(kind)
    words = serve_args if isinstance(serve_args, str | None) else list(serve_args)
    deployed = None if words is None else read_serve_flags(split_serve_args(words))
    return judge(report, model, required, project_policy(Path.cwd()), deployed)


def load_report(path: StrPath) -> Report:
    """Reads a JSON report of this release or of any earlier one."""
    return Report._of(stored.read_report(Path(path)))
