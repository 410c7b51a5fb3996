"""Cells for one input that the user brings: a string, or a request from a server's log."""

import msgspec

from parity.backends import BackendInfo, Recorded
from parity.cases import Answer, Case, Chat, Decode, Encode
from parity.cases.suites import Suite
from parity.compare import Mismatch, Pair
from parity.explain import Evidence, Scene
from parity.explain.causes.pipeline import explain_by_parts, run
from parity.explain.scene import Diagnosis
from parity.explain.witness import witness_of
from parity.memo import once
from parity.models.pipeline import as_written
from parity.run.cells import CellKey, Cells
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.storage import digest

INPUT = "input:given"


class InputCells(Cells):
    def __init__(self, session: Session, case: Encode | Chat, logged: list[int] | None, **_: bool) -> None:
        super().__init__(session)
        self.case, self.logged = case, logged

    @once
    def plan(self) -> list[CellKey]:
        names = [self.target.reference] * (self.logged is not None) + self.target.under_test
        return [(INPUT, name) for name in names]

    def fill(self, suite: str, backend: str, outcome: Outcome) -> None:
        self.session.subject()
        if backend == self.target.reference:
            outcome.count([self.case])
            outcome.evidence += self._against_log()
            outcome.differing = len(outcome.evidence)
            return
        cases: list[Case] = [self.case]
        if isinstance(self.case, Encode) and self.logged is None:
            cases = self.session.material().round_trips([self.case.text])
        self.compare(self.scene(self.session.load(backend)), Suite(cases, True), outcome)
        if not outcome.operations:
            outcome.not_run = f"{backend} cannot answer a {self.case.operation} case"

    def _against_log(self) -> list[Evidence]:
        reference, actual = self.session.reference(), Answer(self.logged)
        log = Recorded(BackendInfo("the log", ["encode", "chat"]), [(self.case, actual)])
        scene = Scene(Pair(reference, log), self.session.pool, self.target.load_options)
        mismatch = scene.pair.differs(self.case)
        if mismatch is None:
            return []
        diagnosis, witness = self._why(scene, mismatch), witness_of(scene, mismatch)
        return [
            Evidence(
                diagnosis,
                "error",
                1,
                digest([self.case, self.logged]),
                lambda: (diagnosis, witness),
                (reference, log),
                own_data=True,
            )
        ]

    def _why(self, scene: Scene, mismatch: Mismatch) -> Diagnosis:
        """A log cannot be asked again, so each guess is tried on the reference."""
        reference, logged, expected = scene.reference, mismatch.actual.ids or [], mismatch.expected
        text = self.case.text if isinstance(self.case, Encode) else expected.text
        if text is None or expected.ids is None:
            return Diagnosis(
                "template-renderer", "the reference refuses a request that was served", "chat template"
            )
        as_text = self.case if isinstance(self.case, Encode) else Encode(text)
        toggled = msgspec.structs.replace(as_text, add_special_tokens=not as_text.add_special_tokens)
        if reference.ask(toggled).ids == logged:
            proof = f"with add_special_tokens={toggled.add_special_tokens} the reference gives the logged IDs"
            return Diagnosis(
                "bos-eos-count", "the log has other special tokens around the prompt", "post-processor", proof
            )
        written = as_written(self.session.model)
        encoded = Mismatch(as_text, Answer(expected.ids), mismatch.actual)
        if (
            written
            and run(written, as_text) == Answer(logged)
            and (found := explain_by_parts(scene, encoded, written))
        ):
            return found[0]
        texts = reference.answer([Decode(expected.ids), Decode(logged)])
        if texts[0].agrees_with(texts[1]):
            summary = "the logged IDs spell the same text in other tokens, as sampled or joined IDs do"
            return Diagnosis("retokenization-drift", summary, "model", "both decode to the same text")
        if isinstance(self.case, Chat) and reference.ask(Encode(texts[1].text or "")).ids == logged:
            return Diagnosis(
                "template-renderer",
                "the server rendered another prompt: check its template and the date",
                "chat template",
            )
        return Diagnosis("unknown", "the logged IDs are not the reference's", "vocabulary or normalizer")
