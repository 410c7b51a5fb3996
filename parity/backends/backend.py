"""Sends requests to a backend's worker, which is started on demand and again after a crash."""

import math
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from parity.backends.environments import Lease
from parity.backends.process import WorkerLostError, WorkerProcess
from parity.backends.spec import BackendSpec, may_be_cached
from parity.backends.table import traits_of
from parity.backends.variables import TOKENIZER_SWITCHES
from parity.backends.worker.adapter import LONGEST_WAIT
from parity.cases import Answer, Case
from parity.errors import InputError, NotRunError, ParityError
from parity.memo import Memo
from parity.redaction import WITHHELD, private

TIMEOUT_VARIABLE = "PARITY_TIMEOUT"
_CASE_SECONDS = 60.0
_LOAD_FACTOR = 15
_DOWNLOAD = "download"
"""This request has no time limit. The hub's client ends a transfer that stalls."""
_REQUESTS_WITHOUT_DATA = (
    "load",
    "facts",
    "pipeline",
    "chat_template",
    "save",
    "versions",
    "source",
    "max_model_len",
    "require_device",
    _DOWNLOAD,
    "start",
)
"""What a library says when any other request fails may quote users' text."""
QUIET = {
    # Otherwise vLLM reports usage, and probes a public address to learn its own.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


class RefusedError(ParityError):
    """A backend's library turned the model down."""


class _Reply(Answer, frozen=True):
    result: Any = None
    failure: Literal["refused", "bad-usage", "not-installed", "not-run"] | None = None
    detail: str = ""
    """The failure's message, or the name of the package that is not installed."""
    own_words: str | None = None
    """As much of that message as we wrote ourselves."""

    def shown_detail(self, request: str) -> str:
        if request in _REQUESTS_WITHOUT_DATA:
            return self.detail
        return private(self.detail, self.own_words or WITHHELD)

    def as_answer(self) -> Answer:
        return Answer(
            self.ids, self.text, self.error, False, self.error_kind, self.mask, self.message, self.images
        )


def _case_seconds(is_remote: bool) -> float:
    given = os.environ.get(TIMEOUT_VARIABLE)
    try:
        seconds = float(given or _CASE_SECONDS + LONGEST_WAIT * is_remote)
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise InputError(
            f"{TIMEOUT_VARIABLE} is {given!r}. Give the seconds that one case may take, as in 60."
        )
    return seconds


class Backend:
    def __init__(
        self,
        spec: BackendSpec,
        *,
        trust_remote_code: bool,
        keep_switches: bool,
        log: Path | None = None,
        needs_torch: bool = False,
    ) -> None:
        self.spec, self._log = spec, log
        dropped: tuple[str, ...] = () if keep_switches else TOKENIZER_SWITCHES
        if spec.python or spec.pin:
            dropped += ("PYTHONPATH", "PYTHONHOME")
        if spec.pin:  # Nothing is compiled when it is installed, so its first start must keep the bytecode.
            dropped += ("PYTHONDONTWRITEBYTECODE",)
        self.environment = {name: value for name, value in os.environ.items() if name not in dropped} | QUIET
        if log is not None:
            self.environment["VLLM_LOGGING_LEVEL"] = os.environ.get("VLLM_LOGGING_LEVEL", "INFO")
        self.environment["PARITY_WORKER_REMOTE_CODE"] = "1" if trust_remote_code else ""
        self.environment["PARITY_WORKER_TORCH"] = "1" if needs_torch else ""
        self._seconds = _case_seconds(traits_of(spec.name).remote)
        self._lock = threading.RLock()
        self._process: WorkerProcess | None = None
        self._in_memory: Mapping[str, Any] | None = None
        """The model that the worker used last."""
        self._closed = threading.Event()
        self._leases: Memo[Lease] = Memo()
        self._contents: dict[tuple[str, ...], object] = {}
        self.answers_so_far = 0
        self.imported: dict[str, str] = {}
        """The stamp of each file that its workers have imported, as far as `note_imports` has asked."""
        self.variables_read: set[str] = set()

    def call(self, model: Mapping[str, Any], request: str, *arguments: object) -> Any:
        with self._lock:
            try:
                self._send({"request": request, "model": model, "arguments": arguments})
                seconds = math.inf if request == _DOWNLOAD else self._seconds * _LOAD_FACTOR
                return self._receive(seconds, request).result
            except WorkerLostError as lost:
                self._discard()
                raise NotRunError(f"its worker {lost} during `{request}`") from None

    def start_again_if_edited(self, contents: Mapping[tuple[str, ...], object]) -> None:
        """Ends the worker if it may have read other contents at one of these paths."""
        with self._lock:
            if any(self._contents.get(path, now) != now for path, now in contents.items()):
                self._discard()
                self._contents = {}
            self._contents |= contents

    def note_imports(self, model: Mapping[str, Any]) -> None:
        with self._lock:
            if self._process is None:
                raise NotRunError("its worker has ended")
            in_memory = self._in_memory
            files, variables = self.call(model, "imported")
            self.imported, self.variables_read = files | self.imported, self.variables_read.union(variables)
            self._in_memory = in_memory

    def answer(self, model: Mapping[str, Any], cases: Sequence[Case]) -> list[Answer]:
        """Answers the cases in order. One that kills the worker twice is marked `fatal`, and is the last."""
        answers: list[Answer] = []
        with self._lock:
            lost = self._answer_into(answers, model, cases)
            if lost is None:
                return answers
            culprit = cases[len(answers)]
            if again := self._answer_into([], model, [culprit]):
                return [*answers, Answer(error=f"the worker {again}", fatal=True)]
        raise NotRunError(
            f"its worker {lost} on case {len(answers) + 1} of {len(cases)} ({culprit.operation}), "
            "which a new worker then answered. Run the check again"
        )

    def _answer_into(
        self, answers: list[Answer], model: Mapping[str, Any], cases: Sequence[Case]
    ) -> WorkerLostError | None:
        if model is not self._in_memory:
            self.call(model, "load")  # So that loading does not count against one case's time limit.
        try:
            self._send({"request": "answer", "model": model, "cases": cases})
            for left in range(len(cases), 0, -1):
                answers.append(self._receive(self._seconds, "answer", left).as_answer())
                self.answers_so_far += 1
        except WorkerLostError as lost:
            self._discard()
            return lost
        return None

    def _send(self, request: Mapping[str, Any]) -> None:
        if self._closed.is_set():
            raise NotRunError("the run was stopped")
        if self._process is None:
            # With -S, the worker notes what it reads. Python would pass it on to an engine's processes.
            python = [self._python() or sys.executable, *(["-S"] if may_be_cached(self.spec.name) else [])]
            self._process = WorkerProcess(self.spec.entry.adapter, python, self.environment, self._log)
        self._in_memory = request["model"]
        self._process.send(msgspec.json.encode(request), self._seconds)

    def _python(self) -> str | None:
        """Installs the release that was named, if need be. A failure is not tried again for each model."""
        if pin := self.spec.pin:
            return self._leases.get(pin, lambda: Lease(pin, self._closed)).python
        return self.spec.python

    def _receive(self, seconds: float, request: str, expected: int = 1) -> _Reply:
        assert self._process is not None
        try:
            reply = msgspec.json.decode(self._process.receive(seconds, expected), type=_Reply)
        except msgspec.DecodeError as error:
            raise WorkerLostError(f"sent no usable reply ({private(error, 'redacted')})") from None
        except BaseException:
            self._discard()  # Its remaining replies would be taken for the next request's.
            raise
        detail = reply.shown_detail(request)
        if reply.failure == "refused":
            raise RefusedError(detail)
        if reply.failure == "bad-usage":
            raise InputError(detail)
        if reply.failure == "not-installed":
            raise NotRunError(self.spec.how_to_install(detail))
        if reply.failure is not None:
            raise NotRunError(detail)
        return reply

    def _discard(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = self._in_memory = None

    def end_worker(self) -> None:
        """Frees the worker and its environment. The next request starts another."""
        with self._lock:
            self._discard()
            for lease in self._leases.values():
                lease.close()
            self._leases = Memo()

    def close(self) -> None:
        self._closed.set()
        if process := self._process:
            process.kill()
        self.end_worker()
