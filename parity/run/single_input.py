"""Cells for one input that the user brings: a string, or a request from a server's log."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from parity.backends import BackendInfo, Recorded
from parity.cases import Answer, Case, Chat, Decode, Encode
from parity.cases.suites import Suite
from parity.cases.types import FROZEN_DATE, TokenIds
from parity.compare import Mismatch, Pair
from parity.errors import InputError
from parity.explain import Evidence, Scene
from parity.explain.causes.pipeline import explain_by_parts, run
from parity.explain.grouping import witness_of
from parity.explain.scene import Diagnosis
from parity.memo import once
from parity.models.pipeline import as_written
from parity.run.cells import CellKey, Cells
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.storage import digest, nested_too_deep

INPUT = "input:given"
_SHAPE = "It needs `prompt` or `messages`, and `prompt_token_ids` from return_token_ids."


def _nested(document: Any) -> Iterator[dict[str, Any]]:
    """A log entry, and the places in it where a request and its response are usually put."""
    if isinstance(document, dict):
        yield document
        for key in ("request", "body", "response", "choices"):
            yield from _nested(document.get(key))
    elif isinstance(document, list) and document:
        yield from _nested(document[0])


def parse_logged_request(document: Any, path: Path) -> tuple[Encode | Chat, list[int]]:
    if nested_too_deep(document):
        raise InputError(f"{path} is nested too deep to be a request. {_SHAPE}")
    parts = list(_nested(document))
    request = next((part for part in parts if "messages" in part or "prompt" in part), None)
    # A choice's `token_ids` are the output. Those of a render route's reply are the prompt.
    of_the_prompt = [part for part in parts if "finish_reason" not in part and "index" not in part]
    found = [part.get("prompt_token_ids") for part in parts] + [
        part.get(key) for part in of_the_prompt for key in ("tokens", "token_ids")
    ]
    ids = next(filter(None, found), None)
    if request is None or ids is None:
        raise InputError(f"{path} is neither a repro file nor a logged request. {_SHAPE}")
    try:
        if "messages" in request:
            if odd := [key for key in ("add_special_tokens", "truncate_prompt_tokens") if request.get(key)]:
                raise ValueError(f"a chat with {odd[0]} cannot be replayed")
            created = next((part["created"] for part in parts if type(part.get("created")) is int), None)
            keys = ("messages", "add_generation_prompt", "continue_final_message", "tools")
            fields = {key: request[key] for key in keys if request.get(key) is not None}
            date = FROZEN_DATE if created is None else str(datetime.fromtimestamp(created, UTC).date())
            case: Encode | Chat = msgspec.convert(
                {
                    **fields,
                    "template_kwargs": request.get("chat_template_kwargs") or {},
                    "date": date,
                    "template": request.get("chat_template"),
                },
                Chat,
            )
        else:
            options = {
                "add_special_tokens": request.get("add_special_tokens", True),
                "truncate": request.get("truncate_prompt_tokens"),
            }
            case = msgspec.convert({"text": request["prompt"], **options}, Encode)
        msgspec.json.encode(case)
        return case, msgspec.convert(ids, TokenIds)
    except (msgspec.ValidationError, ValueError, OverflowError, OSError) as error:
        raise InputError(f"{path}: {error}. {_SHAPE}") from None


class InputCells(Cells):
    def __init__(self, session: Session, case: Encode | Chat, logged: list[int] | None, **_: bool) -> None:
        super().__init__(session)
        self.case, self.logged = case, logged

    @once
    def plan(self) -> list[CellKey]:
        others = [name for name in dict.fromkeys(self.target.backends) if name != self.target.reference]
        return [(INPUT, name) for name in [self.target.reference] * (self.logged is not None) + others]

    def _run(self, suite: str, backend: str, outcome: Outcome) -> None:
        self.session.subject()
        if backend == self.target.reference:
            outcome.count([self.case])
            outcome.evidence += self._against_log()
            outcome.differing = len(outcome.evidence)
            return
        cases: list[Case] = [self.case]
        if isinstance(self.case, Encode) and self.logged is None:
            cases = self.session.material().round_trips([self.case.text])
        self._compare(self._scene(self.session.load(backend)), Suite(cases, True), outcome)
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
