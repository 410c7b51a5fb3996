"""Compares a report with a folder. Whatever cannot be confirmed blocks."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from parity.backends import kind_of, traits_of
from parity.backends.ggufs import about_unchecked_ggufs, changed_ggufs
from parity.backends.revisions import unserved_revision
from parity.backends.serve_args import ServeFlags
from parity.backends.table import DEFAULT_BACKENDS, ENGINE, GGUF, TRANSFORMERS
from parity.cases.suites import INVARIANTS, needs_saved_copy, suites_for
from parity.errors import InputError
from parity.gate.accepting import vanished_unseen
from parity.gate.flags import other_flags, other_sglang_flags, other_variables
from parity.gate.policy import Policy, has_expired, lapse_since_check
from parity.models.kind import POOLING
from parity.models.locate import Model, find_model
from parity.models.release import folder_kind, holds_an_adapter, release_digests
from parity.models.snapshot_place import digest_of_snapshot_with
from parity.models.weights import Weights, misfit_with_config, read_weights, unloadable_adapter
from parity.records import MODES
from parity.report import ModelReport, Report
from parity.report.finding import KEY_OF_LOST_WEIGHTS
from parity.report.finding_text import unused_waiver_note
from parity.report.summary import baseline_text, not_run_text
from parity.text import plural

_DEFAULT_REQUIRED = (TRANSFORMERS, *DEFAULT_BACKENDS)
NOT_BACKENDS = ("baseline", "trained", "gpu")
NEEDED_BY_DEFAULT = {
    "baseline": "nothing shows that training used this tokenizer",
    "trained": "nothing shows that the model was trained on the IDs that it will be served",
}
"""What a release needs unless `--without` names it, and what is unknown without it."""
_USE_THE_CALLBACK = "Train with parity.ParityCallback(), or check with"
_NO_SNAPSHOT = (
    "a baseline and trained rows are required, and the check found no snapshot of the training. Train with "
    "parity.ParityCallback(), and copy its parity_snapshot.jsonl into this folder or give it to --against. "
    "Or check with --base BASE_MODEL and --trained FILE. To release it all the same, give "
    "--without baseline,trained"
)


@dataclass(frozen=True)
class Reason:
    text: str
    only_not_run: bool = False


@dataclass(frozen=True)
class Decision:
    model: str
    baseline: str | None
    reasons: list[Reason]
    notes: list[str]

    @property
    def exit_code(self) -> int:
        if not self.reasons:
            return 0
        return 3 if all(reason.only_not_run for reason in self.reasons) else 1


def judge(
    report: Report,
    name: str,
    require: Sequence[str],
    policy: Policy,
    deployed: ServeFlags | None = None,
    without: Collection[str] = (),
    on_sglang: ServeFlags | None = None,
) -> Decision:
    def flag_reasons(checked: ModelReport) -> list[str]:
        return other_flags(checked, deployed) + other_sglang_flags(checked, on_sglang)

    found = find_model(name)
    files = release_digests(found)
    entries = _entries_for(report, name, files)
    # Where a model was checked under several sets of flags, the deployment's own check is the one to judge.
    model = min(entries, key=lambda each: bool(flag_reasons(each)), default=None)
    if model is None:
        listed = ", ".join(each.name for each in report.models) or "no model"
        return Decision(name, None, [Reason(f"the report is not of this model: it covers {listed}")], [])
    policy = _carried(entries).joined(policy)
    # Any of the model's checks may be the one that had a baseline.
    compared = min(
        entries, key=lambda each: (not each.baseline, bool(each.baseline and each.baseline.is_itself))
    )
    required = list(dict.fromkeys([*require, *policy.require]))
    backends = [each for each in required if each not in NOT_BACKENDS] or list(_DEFAULT_REQUIRED)
    kinds = set(map(kind_of, backends))
    backends += [each for each in policy.require_operations if each not in (*backends, *kinds)]
    # What one check requires, another may have run, if it was under the same flags.
    alike = [each for each in entries if _set_up(each) == _set_up(model)]
    ran = replace(model, cells=[cell for each in alike for cell in each.cells])
    ggufs = {name: digest for entry in entries for name, digest in entry.ggufs.items()}
    unchecked = about_unchecked_ggufs(found, ggufs)
    weights = read_weights(found)
    names = {None, *(entry.name for entry in entries)}
    lacking, excused = _lacking(compared, entries), set(without) - set(required)
    not_run = [each for each in report.not_run if each.model in names]
    # Where the check had trained rows and could compare none, its own reason has the fix.
    rows = {
        cell.suite for each in entries for cell in each.cells if cell.data == "trained" and cell.counts.read
    }
    lacks_rows = "trained" in lacking and "trained" not in excused
    unjudged = [each for each in not_run if lacks_rows and rows.intersection(each.suites)]
    reasons = [
        *_changed_files(model.files, files, ""),
        *_changed_kind(model, found),
        *map(Reason, _changed_weights(model.weights, weights, found)),
        *_lost_adapter(report, model, found, deployed),
        *_changed_snapshot(entries, found),
        *map(Reason, changed_ggufs(found, ggufs)),
        *dict.fromkeys(reason for entry in entries for reason in _changed_base(entry)),
        *_uncompared_base(report, found),
        *_stale_copy(found),
        *map(Reason, flag_reasons(model)),
        *map(Reason, other_variables(model, report.environment.switches)),
        *_findings(report, entries, policy),
        *map(Reason, vanished_unseen(report, entries, policy.waivers)),
        *(Reason(f"not run: {not_run_text(each)}", each not in unjudged) for each in not_run),
        *(reason for backend in backends for reason in _shortfalls(report, ran, backend, policy)),
    ]
    if model.verdict != "pass" and not reasons:
        reasons.append(Reason(f"the verdict is {model.verdict}", model.verdict == "incomplete"))
    missing = [each for each in lacking if each not in excused and not (each == "trained" and unjudged)]
    if compared.baseline is None and set(missing) - set(required) == set(NEEDED_BY_DEFAULT):
        reasons.append(Reason(_NO_SNAPSHOT))  # One file brings both.
        missing = []
    for each in missing:
        optional = ",".join(name for name in lacking if name not in required)
        way_out = "" if each in required else f". To release it all the same, give --without {optional}"
        if each in required and each in without:
            way_out = ". The policy's `require` names it, which --without does not override"
        reasons.append(Reason(lacking[each] + way_out))
    if (other := deployed and unserved_revision(found, deployed)) and not any(
        other in each.text for each in reasons
    ):
        reasons.append(Reason(other, True))
    if unchecked and GGUF in kinds:
        reasons.append(Reason(unchecked, True))
    if "gpu" in required and (problem := _no_gpu_run(model)):
        reasons.append(Reason(f"a smoke run on a GPU is required, and {problem}", True))
    notes = _notes_on_the_check(report, model, entries, policy)
    notes += [f"note: the report calls it {model.name}"] if model.name != name else []
    notes += [f"note: {unchecked}"] if unchecked and unchecked not in model.notes else []
    if spared := [each for each in _DEFAULT_REQUIRED if each not in (*kinds, kind_of(model.reference))]:
        notes.append(f"note: {' and '.join(spared)} did not have to run")
    if weights.unread and not weights.is_damaged:
        notes.append(f"note: the weights were not read here: {weights.unread}")
    notes += [f"without {each}: {NEEDED_BY_DEFAULT[each]}" for each in lacking if each in excused]
    return Decision(name, baseline_text(compared) if compared.baseline else None, reasons, notes)


def _notes_on_the_check(
    report: Report, model: ModelReport, entries: list[ModelReport], policy: Policy
) -> list[str]:
    """Says what the check waived or could not show, none of which blocks."""
    findings = report.findings_of(model.name)
    notes = [f"waived: {each.cause} {each.id}: {each.waiver.reason}" for each in findings if each.waiver]
    notes += [unused_waiver_note(each, report.findings) for each in report.unused_waivers]
    later_suites = [
        suite for suite in suites_for(model.model_kind, model.apis) if suite not in report.built_in_suites
    ]
    if later_suites and policy.require_suites is None:
        notes.append(
            "note: an earlier release wrote this report, and it is judged by the suites which that one had. "
            f"Check again to run {', '.join(later_suites)} too"
        )
    notes += [f"note: {note}" for note in dict.fromkeys(model.notes)]
    if counted := sum(log.counted for entry in entries for log in entry.logs):
        requests = plural(counted, "logged request")
        notes.append(f"note: only token counts were compared in {requests}, and those do not show equal IDs")
    if any(entry.served_as == "completions" for entry in entries):
        notes.append("note: it was checked with --served-as completions, so serve it no chats")
    if model.hardware and model.hardware.weights == "dummy":
        notes.append("note: the smoke run had dummy weights")
    return notes


def _set_up(model: ModelReport) -> object:
    return model.serve_args, model.sglang_args, model.tokenizer_mode, model.reference


def _lacking(compared: ModelReport, entries: list[ModelReport]) -> dict[str, str]:
    """Returns which of `NEEDED_BY_DEFAULT` the checks did not have, each with the way to get it."""
    lacking = {}
    if compared.baseline is None or compared.baseline.is_itself:
        problem = "the folder was only compared with itself" if compared.baseline else "the check had none"
        lacking["baseline"] = (
            f"a baseline is required, and {problem}. "
            f"{_USE_THE_CALLBACK} --against TRAINING_SNAPSHOT or --base BASE_MODEL"
        )
    if not any(entry.compared("trained") for entry in entries):
        lacking["trained"] = (
            f"trained rows are required, and the check compared none. {_USE_THE_CALLBACK} --trained FILE"
        )
    return lacking


def _carried(entries: list[ModelReport]) -> Policy:
    """Returns all that the checks of one model require of it."""
    suites = [entry.required_suites for entry in entries if entry.required_suites is not None]
    operations: dict[str, list[str]] = {}
    for backend, names in (each for entry in entries for each in entry.required_operations.items()):
        operations[backend] = list(dict.fromkeys([*operations.get(backend, ()), *names]))
    return Policy(
        require=[name for entry in entries for name in entry.required],
        require_suites=list(dict.fromkeys(name for each in suites for name in each)) if suites else None,
        require_operations=operations,
    )


def _entries_for(report: Report, name: str, files: dict[str, str]) -> list[ModelReport]:
    """A folder is known by its contents, since a deploy job seldom has the check's paths.

    Two suite files may check one model, and then both must have passed. The fullest check comes first.
    """
    place = os.path.realpath(name)
    named = [each for each in report.models if place in map(os.path.realpath, (each.name, each.given_as))]
    identical = [each for each in report.models if each.files == files]
    if entries := named or identical:
        return sorted(entries, key=lambda each: -len(each.cells))
    closest = sorted(report.models, key=lambda each: -len(each.files.items() & files.items()))[:1]
    return [each for each in closest if len(report.models) == 1 or each.files.items() & files.items()]


def _stale_copy(model: Model) -> Iterator[Reason]:
    if model.may_be_stale:
        fix = "Name a commit, as in NAME@SHA"
        yield Reason(f"the hub could not be asked whether {model.name} has moved on. {fix}", True)


def _changed_files(then: dict[str, str], now: dict[str, str], whose: str) -> Iterator[Reason]:
    if not then:
        yield Reason(f"the report saw none of {whose or 'the model'}'s files", True)
        return
    for name in sorted(then.keys() | now.keys()):
        if then.get(name) != now.get(name):
            change = "removed" if name not in now else "changed" if name in then else "added"
            yield Reason(f"{name}{whose and f' of {whose}'} was {change} after the check. Check it again")


def _changed_snapshot(entries: list[ModelReport], found: Model) -> Iterator[Reason]:
    """A release may leave its snapshot behind, but it may not carry another than the one that was checked."""
    then = {each.baseline.snapshot_in_folder for each in entries if each.baseline} - {None}
    if then and digest_of_snapshot_with(found) not in (None, *then):
        yield Reason("parity_snapshot.jsonl was changed after the check. Check it again")


def _changed_kind(model: ModelReport, found: Model) -> Iterator[Reason]:
    """Weights are not hashed, but they decide how a folder is checked."""
    then, now = model.folder_kind, folder_kind(found)
    if then is None and now == "model" and model.baseline and model.baseline.served:
        then = "adapter"  # 0.1.0 took every folder with an adapter's config for one.
    if then is not None and then != now:
        yield Reason(
            f"the folder was checked as the kind `{then}`, and is now of the kind `{now}`. Check it again"
        )


def _changed_weights(then: Weights | None, now: Weights, found: Model) -> Iterator[str]:
    """Weights may be quantized or added after the check, as long as their embeddings keep their size."""
    if then is None or then == now:
        return
    if now.is_damaged:
        yield f"{now.unread}. Copy the weights again"
    sizes = (("input", then.input_rows, now.input_rows), ("output", then.output_rows, now.output_rows))
    for which, old, new in sizes:
        if old and new and old != new:
            yield f"the {which} embedding had {old} rows at the check, and now has {new}. Check it again"
            return
    if misfit := misfit_with_config(found, now):
        yield f"the check did not see these weights: {misfit}. Check it again"


def _lost_adapter(
    report: Report, model: ModelReport, found: Model, deployed: ServeFlags | None
) -> Iterator[Reason]:
    """A check that found the same fault has a finding for it, which may be waived."""
    was_loadable = (
        model.folder_kind == "adapter" or any(cell.suite == "adapter" for cell in model.cells)
    ) and not any(each.model == model.name and each.key == KEY_OF_LOST_WEIGHTS for each in report.findings)
    for each in (found, *(deployed.copies_of(found) if deployed else ())) if was_loadable else ():
        if problem := unloadable_adapter(each):
            yield Reason(f"vLLM cannot load the adapter {each.name}: {problem}. Copy the weights again")
            return


def _uncompared_base(report: Report, found: Model) -> Iterator[Reason]:
    if report.kind == "scan" and holds_an_adapter(found) and folder_kind(found) != "run":
        problem = "an adapter is served with its base model's tokenizer, which a scan does not compare"
        yield Reason(f"{problem}. Run `parity check`", True)


def _changed_base(model: ModelReport) -> Iterator[Reason]:
    if model.baseline is None or not model.baseline.served:
        return
    try:
        base = find_model(model.baseline.name)
        yield from _changed_files(model.baseline.files, base.digests(), "the base model")
        yield from _stale_copy(base)
    except InputError as error:
        yield Reason(f"the base model, whose tokenizer will be served, cannot be compared: {error}", True)


def _findings(report: Report, entries: list[ModelReport], policy: Policy) -> Iterator[Reason]:
    # A regression case, or a test of the user's, may spell its model in any way. So it counts for all.
    others = {each.name for each in report.models} - {each.name for each in entries}
    for finding in (each for each in report.findings if each.model not in others):
        is_promoted = policy.promotes(finding.cause) and not (
            finding.ignored and finding.cause not in policy.promote
        )
        if not (finding.severity == "error" or finding.undecided or is_promoted):
            continue
        later = next(filter(finding.is_covered_by, policy.waivers), None)
        waiver = finding.waiver or next(filter(finding.is_covered_by, report.expired_waivers), later)
        what = f"{finding.cause} ({finding.id}): {finding.summary}"
        if waiver is not None and has_expired(waiver):
            yield Reason(f"the waiver expired on {waiver.expires}, for {what}")
        elif finding.waiver and (lapse := lapse_since_check(finding, policy)):
            yield Reason(f"{lapse}, for {what}")
        elif finding.blocks:
            yield Reason(f"error: {what}" + (". It was waived after the check: check again" if later else ""))
        elif waiver is None and not finding.undecided:
            yield Reason(f"promoted warning: {what}")


def _shortfalls(report: Report, model: ModelReport, backend: str, policy: Policy) -> Iterator[Reason]:
    cells = [cell for cell in model.cells if backend in (cell.backend, kind_of(cell.backend))]
    ran = [cell for cell in cells if cell.status != "not-run"]
    if not any(cell.counts.compared for cell in ran):
        others = ",".join(dict.fromkeys(kind_of(each.name) for each in model.backends))
        instead = f", or require only those that ran: --require {others}" if others else ""
        way_out = f"Check with --backend {backend} where it is installed"
        way_out += "" if backend in (*policy.require, *policy.require_operations) else instead
        yield Reason(f"the required backend {backend} did not run. {way_out}", True)
        return
    # A plug-in's traits come from the report, since it may not be installed here.
    answered = (each for each in model.backends if backend in (each.name, kind_of(each.name)))
    traits = traits_of(backend, next((each.traits for each in answered), None))
    concerned = suites_for(model.model_kind, model.apis)
    of_its_release = [*(each for each in concerned if each in report.built_in_suites), INVARIANTS]
    suites = of_its_release if policy.require_suites is None else policy.require_suites
    if all(cell.backend == model.reference for cell in cells):
        # The reference answers every suite that any backend is compared on.
        ran = [cell for cell in model.cells if cell.status != "not-run"]
        if report.kind == "diff":  # It reports only those broken invariants that the base model kept.
            ran = [cell for cell in ran if cell.suite != INVARIANTS]
    else:
        suites = [each for each in suites if each != INVARIANTS]
        if not traits.reads_saved_copy:
            suites = [each for each in suites if not needs_saved_copy(each)]
    if missing := [suite for suite in suites if suite not in {cell.suite for cell in ran}]:
        yield Reason(
            f"{backend} did not run the required suites {', '.join(missing)}. Check with all suites", True
        )
    operations = policy.require_operations
    usual = [
        each
        for each in traits.required_operations
        if model.model_kind not in POOLING or each in ("encode", "decode")
    ]
    wanted = operations.get(backend, operations.get(kind_of(backend), usual))
    if missing := [name for name in wanted if not any(cell.operations.get(name) for cell in ran)]:
        problem = f"{backend} answered no case of {', '.join(missing)}"
        if traits.gives_only_counts:
            problem = (
                f"{backend} gave only token counts, which do not show equal IDs. To release on equal counts, "
                f'set require_operations = {{ {kind_of(backend)} = ["count"] }}'
            )
        yield Reason(problem, True)


def _no_gpu_run(model: ModelReport) -> str | None:
    if model.hardware is None:
        return "the report has none. Run `parity smoke` on a GPU"
    if model.hardware.device_type != "cuda" or not model.hardware.cuda:
        return f"this one ran on {model.hardware.device}"
    on_engine = (cell for cell in model.cells if cell.backend == ENGINE)
    ran = {cell.suite for cell in on_engine if cell.status != "not-run" and cell.counts.compared}
    return None if ran >= {f"smoke:{mode}" for mode in MODES} else "this one did not cover all three modes"
