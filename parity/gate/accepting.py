"""Decides what `parity accept` takes, and which of the changes that it took have vanished since."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from parity.errors import InputError
from parity.gate.policy import has_expired, policy_file, project_files
from parity.models.locate import HUB_ID
from parity.names import did_you_mean
from parity.report import Baseline, ModelReport, Report
from parity.report.finding import Finding, Waiver
from parity.storage import digest

_ADDED_TOKENS = "added_tokens"


def unsettled(report: Report) -> list[Finding]:
    """Returns the findings that keep the report from passing."""
    return [each for each in report.findings if each.blocks or each.is_open]


def findings_to_accept(report: Report, ids: Sequence[str]) -> list[Finding]:
    """With no ID, these are the changes from the baseline. A fault is taken only by its ID."""
    known = [each for finding in report.findings for each in finding.ids]
    for missing in (each for each in ids if each not in known):
        raise InputError(
            f"The report has no finding {missing!r}.{did_you_mean(missing, known)} Copy its `id`."
        )
    if ids:
        return [each for each in report.findings if set(each.ids) & set(ids)]
    return [each for each in unsettled(report) if is_plain_change(report, each)]


def is_plain_change(report: Report, finding: Finding) -> bool:
    """Other token IDs than the training itself recorded are a fault: the weights were learnt for those."""
    baseline = model.baseline if (model := report.model_of(finding)) else None
    is_trainings = baseline is not None and (baseline.kind, baseline.origin) == ("snapshot", "callback")
    return finding.is_change and not (is_trainings and {_ADDED_TOKENS, "vocabulary"} & set(finding.changed))


def file_for_waivers(start: Path) -> Path:
    """Returns the project's policy, or else its nearest pyproject.toml, or else a new one here."""
    paths = project_files(start)
    return policy_file(start) or next(filter(Path.is_file, paths), paths[0])


def waiver_of(report: Report, finding: Finding, path: Path, reason: str, expires: date | None) -> Waiver:
    """`path` is the file that it is for."""
    waiver = Waiver(
        finding.id, reason, expires, name=finding.name or None, covers=tuple(finding.fingerprints)
    )
    model = report.model_of(finding)
    if not (finding.is_change and model and model.baseline):
        return waiver
    if not (changed := tuple(each for each in finding.changed if each in model.baseline.changed_to)):
        return waiver
    return replace(
        waiver,
        model=_named_from(path, report.located(model.given_as)),
        changed=changed,
        baseline=_state_of(changed, model.baseline.parts),
        vocab_size=model.baseline.resized_to if _ADDED_TOKENS in changed else None,
    )


def vanished(waivers: Iterable[Waiver], model: str, baseline: Baseline | None) -> Iterator[Waiver]:
    """Yields the waivers of this model whose parts are again as they were before the accepted change."""
    if baseline is None:
        return
    for waiver in waivers:
        if waiver.baseline != _state_of(waiver.changed, baseline.parts | baseline.changed_to):
            continue
        # A merge writes a new folder. Its resized embedding still tells which model it is.
        is_resized_alike = waiver.vocab_size is not None and waiver.vocab_size == baseline.resized_to
        is_named = waiver.model in (model, _named_from(Path(waiver.file or ""), model))
        if (is_resized_alike or is_named) and not has_expired(waiver):
            yield waiver


def vanished_unseen(report: Report, models: Sequence[ModelReport], waivers: Sequence[Waiver]) -> list[str]:
    """Says what has vanished and is not in the report, since the check ran without these waivers."""
    found = (
        each for model in models for each in vanished(waivers, report.located(model.given_as), model.baseline)
    )
    seen = {each.summary for each in report.findings}
    return [text for text in dict.fromkeys(map(vanished_text, found)) if text not in seen]


def vanished_text(waiver: Waiver) -> str:
    return (
        f"the change that the waiver of {waiver.finding} accepted for {waiver.model} is gone: "
        f"the model is as before that change in {', '.join(waiver.changed)}"
    )


def _state_of(parts: Sequence[str], digests: Mapping[str, str]) -> str:
    return digest({part: digests.get(part) for part in parts})[:12]


def _named_from(policy: Path, model: str) -> str:
    """Names a folder by its path from the policy, which is the same in every checkout."""
    folder = os.path.expanduser(model)  # noqa: PTH111 (Path.expanduser may raise)
    if os.path.isdir(folder) or not HUB_ID.fullmatch(model):  # noqa: PTH112 (Path.is_dir may raise)
        return os.path.relpath(folder, policy.parent)
    return model.partition("@")[0]
