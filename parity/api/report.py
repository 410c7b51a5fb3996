"""A report as Python programs hold it."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import asdict

from parity import report as stored
from parity.backends import kind_of
from parity.backends.serve_args import read_serve_flags, split_serve_args
from parity.backends.sglang_args import read_sglang_flags
from parity.backends.spec import check_kind
from parity.errors import InputError, ParityError
from parity.gate import judge, project_policy
from parity.gate.judge import NEEDED_BY_DEFAULT, NOT_BACKENDS, Decision
from parity.names import did_you_mean
from parity.redaction import redacting
from parity.report import finding
from parity.report.summary import totals
from parity.report.terminal import render_terminal

StrPath = str | os.PathLike[str]


class Finding(finding.Finding, frozen=True, kw_only=True):
    """A finding that shows as HTML in a notebook."""

    def _repr_html_(self) -> str:
        from parity.report.html import render_fragment

        return render_fragment(self)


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
        self,
        model: StrPath,
        require: Sequence[str] = (),
        serve_args: str | Sequence[str] | None = None,
        without: Sequence[str] = (),
        sglang_args: str | Sequence[str] | None = None,
    ) -> None:
        """Raises `ParityError`, with every reason, unless this very folder passed this check.

        The check must have had a baseline and trained rows, unless `without` names `baseline` or `trained`.
        """
        decision = decide(self, os.fspath(model), require, serve_args, without, sglang_args)
        if reasons := [reason.text for reason in decision.reasons]:
            error = ParityError("\n  ".join([f"The release of {decision.model} is blocked:", *reasons]))
            error.reasons = reasons
            error.finding = next((each for each in self.findings if each.blocks), None)
            raise error

    def __bool__(self) -> bool:
        """Only a report that passed is true, so `assert parity.check(...)` cannot pass by accident."""
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return f"<parity.Report {self.verdict}: {totals(self)}>"

    def __str__(self) -> str:
        return render_terminal(self)

    def _repr_html_(self) -> str:
        from parity.report.html import render_fragment

        return render_fragment(self)


def _names(given: Sequence[str]) -> list[str]:
    entries = [given] if isinstance(given, str) else given
    return [name.strip() for names in entries for name in names.split(",") if name.strip()]


def read_demands(
    require: Sequence[str], without: Sequence[str], known_backends: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Returns the names in `--require` and in `--without`. An entry may hold several, between commas."""
    required, excused = _names(require), _names(without)
    for kind in set(map(kind_of, required)) - {*known_backends, *NOT_BACKENDS}:
        check_kind(kind)
    for name in excused:
        if name not in NEEDED_BY_DEFAULT:
            raise InputError(
                f"--without takes `baseline` and `trained`, and not {name!r}."
                + (did_you_mean(name, NEEDED_BY_DEFAULT) or " To choose the backends, use --require.")
            )
        if name in required:
            raise InputError(f"`{name}` is in both --require and --without. Keep it in one.")
    return required, excused


def decide(
    report: stored.Report,
    model: str,
    require: Sequence[str],
    serve_args: str | Sequence[str] | None,
    without: Sequence[str],
    sglang_args: str | Sequence[str] | None,
) -> Decision:
    in_report = {kind_of(cell.backend) for each in report.models for cell in each.cells}
    required, excused = read_demands(require, without, in_report)
    words = serve_args if isinstance(serve_args, str | None) else list(serve_args)
    deployed = None if words is None else read_serve_flags(split_serve_args(words))
    on_sglang = None if sglang_args is None else read_sglang_flags(sglang_args)
    return judge(report, model, required, project_policy(Path.cwd()), deployed, excused, on_sglang)


def load_report(path: StrPath, *, show_text: bool = False) -> Report:
    """Reads a JSON report of this release or of any earlier one. In CI, users' text needs `show_text`."""
    with redacting(show_text=show_text):
        return Report._of(stored.read_report(Path(path)))
