"""One side of a comparison: a backend with a model loaded, or answers that were recorded."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import msgspec

from parity.backends.backend import Backend, RefusedError
from parity.backends.crew import answer_together
from parity.backends.environments import PACKAGES
from parity.backends.kept import KeptAnswers
from parity.backends.table import RUST_CORE, TRANSFORMERS, kind_of, traits_of
from parity.cases import OPERATIONS, Answer, Case, Encode, case_key
from parity.data.images import why_not_sent
from parity.errors import InputError, NotRunError
from parity.memo import once
from parity.models import Facts, Model
from parity.models.declared import as_ids
from parity.models.pipeline import Packed, Pipeline, as_written, pack
from parity.redaction import private

_OPERATIONS = {*OPERATIONS, "generate"}


class GgufInfo(msgspec.Struct, frozen=True):
    digest: str
    """The SHA-256 of its tokenizer and its templates. The weights are no part of it."""
    pre: str | None = None
    """The name of its split pattern."""


class BackendInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """Describes the backend that really answered."""

    name: str
    operations: list[str] = []
    versions: dict[str, str] = {}
    python: str | None = None
    tokenizer_class: str | None = None
    mode: str | None = None
    reads: Literal["transformers", "tokenizer.json", "other"] = "other"
    independent: bool = False
    """It does not run on the `tokenizers` library."""
    served_name: str | None = None
    live_clock: bool = False
    context: int | None = None
    """The longest prompt that its render routes take."""
    not_offered: list[str] = []
    notes: list[str] = []
    """What its answers cannot show."""
    parsers: dict[str, str] = {}
    """The name of its `tool` parser and of its `reasoning` parser, where it is known to have one."""
    gguf: GgufInfo | None = None
    """The GGUF file that it was started for."""
    stop_ids: list[int] | None = None
    """The IDs on which it stops generating, if it has them from elsewhere than the model's folder."""
    flags: list[str] = []
    """The `--sglang-args` that it was started with."""
    traits: dict[str, Any] = {}
    """The traits that its adapter declared, beyond those in the table of backends."""

    @property
    def uses_mistral_common(self) -> bool:
        return self.mode == "mistral"

    @property
    def uses_harmony(self) -> bool:
        return self.mode == "harmony"

    @property
    def may_have_own_renderer(self) -> bool:
        """vLLM renders some models' chats by code of its own, and then reads no template."""
        return self.mode not in (None, "hf", "parity", "mistral")


class Side:
    def __init__(self, info: BackendInfo, model: Model | None = None) -> None:
        self.info, self.model = info, model
        self.name, self.kind = info.name, kind_of(info.name)
        self.operations = frozenset(info.operations)
        self.traits = traits_of(info.name, info.traits)

    @property
    def label(self) -> str:
        """What a finding's sentences call this side. It holds no address and no path."""
        return self.traits.program or ("the server" if self.traits.remote else self.kind)

    def label_beside(self, other: "Side") -> str:
        """Where either side runs in another environment, the label names its library's version."""
        package, versions = PACKAGES.get(self.kind, self.kind), self.info.versions
        is_elsewhere = any(each.name != each.kind and not each.traits.remote for each in (self, other))
        if not is_elsewhere or package not in versions:
            return self.label
        differing = [name for name, own in versions.items() if other.info.versions.get(name, own) != own]
        also = f" ({differing[0]} {versions[differing[0]]})" if differing and package not in differing else ""
        return f"{package} {versions[package]}{also}"

    def can(self, case: Case) -> bool:
        return case.needs <= self.operations and case.fits_final_answer(self.traits.final_answer)

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        raise NotImplementedError

    def answer_again(self, case: Case) -> Answer:
        return self.ask(case)

    def facts(self) -> Facts | None:
        return None

    def pipeline(self) -> Pipeline | None:
        """Returns the pipeline that this side is believed to run, if that is known."""
        return None

    def served_template(self) -> str | None:
        """Returns the chat template that a running server says it uses, if it tells."""
        return None

    def config_stop_ids(self, model: Model) -> list[int] | None:
        """Returns the stop IDs that this side's transformers reads from a model's config, if it can."""
        return None

    def ask(self, case: Case) -> Answer:
        return self.answer([case])[0]

    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        answers = self.answer([Encode(text, add_special_tokens) for text in texts])
        if refusal := next((answer for answer in answers if answer.ids is None), None):
            raise RefusedError(f"{self.name} cannot encode a text: {private(refusal.error)}")
        return [answer.ids or [] for answer in answers]


class Recorded(Side):
    """A side that answers only the cases that were recorded, in a snapshot or a log."""

    def __init__(self, info: BackendInfo, answers: Sequence[tuple[Case, Answer]], facts: Facts | None = None):
        super().__init__(info)
        self._answers = {case_key(case): answer for case, answer in answers}
        self._facts = facts
        self.parts: Mapping[str, Any] = {}
        """The parts of its pipeline that are small enough to be stored."""
        self.digests: Mapping[str, str] = {}
        """The digest of every part of its pipeline, and of tokenizer.json."""

    def can(self, case: Case) -> bool:
        return case_key(case) in self._answers

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return [self._answers[case_key(case)] for case in cases]

    def facts(self) -> Facts | None:
        return self._facts


class FatalCaseError(NotRunError):
    """A case killed a worker twice. The cases after it were not asked."""

    def __init__(self, side: Side, case: Case, answer: Answer) -> None:
        super().__init__(f"{answer.error} on a case of `{case.operation}`, and the later cases did not run")
        self.side, self.case, self.answer = side, case, answer


class Loaded(Side):
    model: Model

    def __init__(
        self,
        worker: Callable[[int], Backend],
        model: Model,
        request: Mapping[str, Any],
        template_kwargs: Mapping[str, Any],
        kept: KeptAnswers | None = None,
        is_reference: bool = False,
    ) -> None:
        """`worker` gives the backend's workers by number. Only a long list of cases needs any but 0."""
        self._worker, backend = worker, worker(0)
        self._backend, self._request, self._template_kwargs = backend, request, template_kwargs
        self._kept, self._is_reference = kept, is_reference
        self._answers: dict[bytes, Answer] = {}
        self._asking = threading.Lock()
        self.refusal: str | None = None
        """Why the library would not load the model. It is then the answer to every case."""
        try:
            described = self.call("load")
        except RefusedError as error:
            self.keep_nothing()
            self.refusal = str(error).replace(str(model.folder), "MODEL")
            described = {"operations": ["encode"], "independent": not backend.spec.entry.is_transformers}
            if package := PACKAGES.get(kind_of(backend.spec.name)):
                (version,) = backend.call(request, "versions", package)
                described["versions"] = {package: version} if version else {}
        try:
            info = msgspec.convert({**described, "name": backend.spec.name}, BackendInfo)
            super().__init__(info, model)
        except msgspec.ValidationError as error:
            raise NotRunError(f"its adapter describes itself wrongly ({error})") from None
        if info.live_clock or self.traits.may_be_rust_front_end:  # The date or a program of its own answers.
            self.keep_nothing()
        # It would be asked nothing under a mistyped name, and so never differ.
        if not info.operations or not {name.partition(":")[0] for name in info.operations} <= _OPERATIONS:
            known = ", ".join(sorted(OPERATIONS))
            raise NotRunError(f"its adapter lists the operations {info.operations}. Use some of {known}")

    def keep_nothing(self) -> None:
        """Says that its answers are not for another run to use."""
        if self._kept:
            self._kept.give_up()

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        if self.refusal is not None:
            return [Answer(error=self.refusal)] * len(cases)
        keys = [case_key(case) for case in cases]
        if not all(map(self._answers.__contains__, keys)):
            with self._asking:  # Another thread may be asking the same right now.
                new = {key: case for key, case in zip(keys, cases, strict=True) if key not in self._answers}
                self._answers.update(zip(new, self._send(list(new.values())) if new else (), strict=False))
        for key, case in zip(keys, cases, strict=True):
            if self._answers[key].fatal:
                raise FatalCaseError(self, case, self._answers[key])
        return [self._answers[key] for key in keys]

    def answer_again(self, case: Case) -> Answer:
        if self.refusal:
            return self.ask(case)
        (again,) = self._send([case], is_again=True)
        if again != self._answers.get(case_key(case), again):
            self.keep_nothing()
        return again

    def _send(self, cases: list[Case], is_again: bool = False) -> list[Answer]:
        """Refuses a chat that names a URL or a file, which a processor or a server would go and get."""
        may_fetch = self.kind not in (TRANSFORMERS, RUST_CORE)
        reasons = [
            why_not_sent(getattr(case, "messages", ()), may_fetch, getattr(case, "body", None))
            for case in cases
        ]
        if not any(reasons):
            return self._send_all(cases, is_again)
        sent = [case for case, why in zip(cases, reasons, strict=True) if not why]
        answers = iter(self._send_all(sent, is_again))
        found = (Answer(error=why) if why else next(answers, None) for why in reasons)
        return list(takewhile(bool, found))  # type: ignore[arg-type]

    def _send_all(self, cases: list[Case], is_again: bool) -> list[Answer]:
        """A server under test gets only the request. Any other side gets training's arguments too."""
        cases = [case.as_asked(self.traits.has_request_layer) for case in cases]
        if self._template_kwargs and (self._is_reference or not self.traits.has_request_layer):
            cases = [case.with_template_defaults(self._template_kwargs) for case in cases]
        return self._kept.answers(cases, self._ask, is_again) if self._kept else self._ask(cases)

    def _ask(self, cases: Sequence[Case]) -> list[Answer]:
        if self._backend.spec.entry.starts_quickly:
            return answer_together(self._worker, self._request, cases)
        return self._backend.answer(self._request, cases)

    def forget(self) -> None:
        """Frees the answers that were kept."""
        self._answers = {}

    def call(self, request: str, *arguments: object) -> Any:
        """Calls any other method of the adapter, in the worker."""
        return self._result(
            request, arguments, partial(self._backend.call, self._request, request, *arguments)
        )

    def _result(self, request: str, decided_by: object, ask: Callable[[], Any], kind: Any = Any) -> Any:
        return self._kept.result(request, decided_by, ask, kind) if self._kept else ask()

    @once
    def facts(self) -> Facts | None:
        described = self.call("facts") if self.info.reads == "transformers" else None
        try:
            return described and msgspec.convert(described, Facts)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{self.model.name}: a value in tokenizer_config.json has the wrong type ({error}). Fix it."
            ) from None

    @once
    def pipeline(self) -> Pipeline | None:
        if self.info.reads == "tokenizer.json":
            return as_written(self.model)
        if self.info.reads != "transformers":
            return None

        def ask() -> Packed | None:
            serialized = self._backend.call(self._request, "pipeline")
            return pack(serialized) if serialized else None

        packed = self._result("packed_pipeline", (), ask, Packed | None)
        pipeline = Pipeline.unpack(packed) if packed else None
        if pipeline and pipeline.dropout:
            self.keep_nothing()
        return pipeline

    def config_stop_ids(self, model: Model) -> list[int] | None:
        arguments = model.source, model.revision, self._request["trust_remote_code"]
        ask = partial(self._backend.call, self._request, "config_stop_ids", *arguments)
        stated = self._result("config_stop_ids", [model.hub_id, model.digests()], ask)
        return None if stated is None else as_ids(stated)

    @once
    def served_template(self) -> str | None:
        try:
            template = self.call("chat_template")
        except RefusedError:  # A plug-in need not have that method.
            return None
        return template if isinstance(template, str) else None

    def save(self, folder: Path) -> None:
        """Writes what `save_pretrained` does into an empty folder."""

        def saved() -> dict[str, bytes]:
            self._backend.call(self._request, "save", str(folder))
            files = (each for each in folder.rglob("*") if each.is_file() and self._kept)
            return {str(each.relative_to(folder)): each.read_bytes() for each in files}

        for name, content in self._result("saved", (), saved).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
