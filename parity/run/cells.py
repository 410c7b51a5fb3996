"""Plans a model's cells, each one suite on one backend, and runs any of them on demand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from parity.backends import FatalCaseError, Loaded, RefusedError, Side, kind_of
from parity.cases import Case, Encode
from parity.cases.suites import BASELINE, BUILT_IN, INVARIANTS, Suite, reads_saved_copies
from parity.compare import Mismatch, Pair
from parity.compare.invariants import RULES
from parity.errors import ModelUnavailableError, NotRunError
from parity.explain import Evidence, Scene, mismatch_evidence
from parity.memo import once
from parity.records import MODES
from parity.run import audits
from parity.run.baseline.base_model import compare_with_base
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot import compare_with_snapshot, recorded_cases
from parity.run.baseline.snapshot_file import Snapshot, read_snapshot, write_snapshot
from parity.run.baseline.structure import fingerprint
from parity.run.baseline.written_files import unchosen_reader
from parity.run.outcome import Outcome
from parity.run.session import RUN_SUITE, Session, subject_of
from parity.storage import digest

CellKey = tuple[str, str]
"""A suite and a backend."""
_HELLO = Encode("Hello")


class Cells:
    def __init__(
        self, session: Session, *, only_changes: bool = False, update_snapshot: bool = False
    ) -> None:
        self.session, self.target = session, session.target
        self._only_changes, self.updates_snapshot = only_changes, update_snapshot

    @once
    def suites(self) -> list[str]:
        """Those that are made of cases."""
        chosen = [name for name in BUILT_IN if self.target.suites is None or name in self.target.suites]
        of_run = (
            [RUN_SUITE]
            if self._is_available() and self.session.release().run and not self._only_changes
            else []
        )
        return [*of_run, *self.target.own_suites, *chosen]

    def _is_available(self) -> bool:
        try:
            self.session.release()
        except ModelUnavailableError:
            return False
        return True

    @once
    def plan(self) -> list[CellKey]:
        target, plan = self.target, list[CellKey]()
        others = target.under_test
        for suite in self.suites():
            # The reference is compared with nothing, except with its own saved copy. It is audited.
            has_audit = suite in (*MODES, "reload") or suite not in BUILT_IN
            backends = [target.reference] * has_audit + others
            plan += [
                (suite, name) for name in backends if suite != "reload" or reads_saved_copies(kind_of(name))
            ]
        if target.suites is None or INVARIANTS in target.suites:
            plan.append((INVARIANTS, target.reference))
        if target.against or target.base or (self._is_available() and self.session.release().served_base):
            plan += [(BASELINE, name) for name in (target.reference, *others * bool(target.against))]
        return plan

    @once
    def snapshot(self) -> Snapshot | None:
        if self.target.against is None:
            return None
        if self.updates_snapshot:
            recorded = record(self.session, self.target.pin or self.suites(), bool(self.target.pin))
            write_snapshot(recorded, Path(self.target.against))
        return read_snapshot(Path(self.target.against))

    @once
    def outcome(self, suite: str, backend: str) -> Outcome:
        outcome = Outcome()
        with self.noting_what_stops(outcome, own_data=suite not in BUILT_IN):
            self.fill(suite, backend, outcome)
        return outcome

    @contextmanager
    def noting_what_stops(self, outcome: Outcome, own_data: bool) -> Iterator[None]:
        try:
            yield
        except FatalCaseError as fatal:
            outcome.not_run = str(fatal)
            outcome.evidence += self._crash_evidence(fatal, own_data)
        except (NotRunError, RefusedError, ModelUnavailableError) as error:
            outcome.not_run, outcome.model_missing = str(error), isinstance(error, ModelUnavailableError)

    def _crash_evidence(self, fatal: FatalCaseError, own_data: bool) -> list[Evidence]:
        try:
            scene = self.scene(fatal.side)
            expected = scene.pair.expected(fatal.case) if fatal.side is not scene.reference else None
        except NotRunError:
            return []
        return (
            mismatch_evidence(scene, [Mismatch(fatal.case, expected, fatal.answer)], own_data)
            if expected
            else []
        )

    def fill(self, suite: str, backend: str, outcome: Outcome) -> None:
        """Runs one cell. A run of another kind overrides this and `plan`."""
        session, is_reference = self.session, backend == self.target.reference
        session.release()
        side = session.reference() if is_reference else session.load(backend)
        subject = session.subject()
        if session.reference().refusal is not None:
            if not is_reference:
                raise NotRunError(f"the reference, {self.target.reference}, cannot load the model")
            self.compare(
                Scene(Pair(subject.side, side), session.pool, self.target.load_options),
                Suite([_HELLO]),
                outcome,
            )
        elif suite == INVARIANTS:
            self._invariants(outcome)
        elif suite == BASELINE:
            self._baseline(side, outcome)
        else:
            self._suite(suite, side, outcome)

    @once
    def scene(self, side: Side) -> Scene:
        session = self.session
        base = session.base() if side.kind == "server" else None
        base_side = session.load(session.subject().side.name, base, reference=True) if base else None
        return Scene(Pair(session.reference(), side), session.pool, self.target.load_options, base=base_side)

    def compare(self, scene: Scene, suite: Suite, outcome: Outcome) -> None:
        refuses = isinstance(scene.other, Loaded) and scene.other.refusal is not None
        cases: Sequence[Case] = [_HELLO] if refuses else list(filter(scene.pair.can, suite.cases))
        mismatches = scene.pair.compare(cases)
        evidence = mismatch_evidence(scene, mismatches, suite.own_data and not refuses, suite.origins)
        if refuses and scene.before_saving is not None and scene.before_saving.other is not scene.reference:
            # The folder under test loads. Only a copy that nobody asked for does not.
            evidence = [replace(each, severity="warning") for each in evidence]
        outcome.count(cases)
        outcome.differing += len(mismatches)
        outcome.evidence += evidence

    def _suite(self, name: str, side: Loaded, outcome: Outcome) -> None:
        session = self.session
        suite, scene, is_reference = session.suite(name), self.scene(side), side is session.reference()
        if suite.on_saved_copy and side.refusal is None:
            saved = session.load(side.name, session.saved_copy(), reference=is_reference)
            self.compare(
                replace(scene, pair=Pair(scene.reference, saved), before_saving=scene), suite, outcome
            )
        elif not is_reference:
            self.compare(scene, suite, outcome)
        if suite.layout is not None and not any(each.severity == "error" for each in outcome.evidence):
            audits.audit_table(session.subject(), side, suite, outcome, self.target.route is not None)
        if is_reference and name in self.target.own_suites:
            dataset = session.dataset(name)
            audits.audit_own_data(session.subject(), suite, outcome)
            outcome.evidence += audits.bad_line_evidence(dataset.name, dataset.bad_lines)
        if name in self.target.own_suites and not len(session.dataset(name).items):
            outcome.not_run = f"{session.dataset(name).name} holds nothing to check"
        elif not outcome.operations:
            outcome.not_applicable = suite.note or f"{side.name} has none of this suite's operations"

    def _invariants(self, outcome: Outcome) -> None:
        session = self.session
        evidence = audits.audit_model(session.subject(), outcome)
        if before := self._audit_of_baseline():
            evidence = audits.against_baseline(evidence, *before, self._only_changes)
        chosen = {kind_of(name) for name in (self.target.reference, *self.target.backends)}
        if not self._only_changes and chosen.isdisjoint(("tokenizers", "vllm-rs")):
            evidence = unchosen_reader(session, outcome) + evidence
        outcome.evidence += evidence

    def _audit_of_baseline(self) -> tuple[list[str], list[str]] | None:
        """The rules that it was held to, and the ways in which it broke them."""
        if snapshot := self.snapshot():
            described = snapshot.described
            return (
                None
                if snapshot.header.answers_only
                else (described.checked_invariants, described.broken_invariants)
            )
        base = self.session.base()
        if base is None or self.session.release().served_base is not None:
            return None
        before = subject_of(self.session.load(self.session.subject().side.name, base, reference=True))
        return list(RULES), audits.broken_rules(audits.audit_model(before, Outcome()))

    def _baseline(self, side: Loaded, outcome: Outcome) -> None:
        snapshot, base = self.snapshot(), self.session.base()
        if side is not self.session.reference():
            assert snapshot is not None
            for own_data in (False, True):
                self.compare(self.scene(side), Suite(recorded_cases(snapshot, own_data), own_data), outcome)
            return
        if snapshot is not None:
            compare_with_snapshot(self.session, snapshot, self.suites(), outcome)
        if base is not None:
            compare_with_base(self.session, base, outcome)
        # Only a few witnesses of a change are kept, so its ID must also follow the rest of the tokenizer.
        state = fingerprint(self.session)
        outcome.evidence = [replace(each, digest=digest([each.digest, state])) for each in outcome.evidence]
