"""The report's format. docs/report.schema.json is made from it.

Old reports must open in every later release: a new field needs a default, and any other change a
new `SCHEMA_VERSION` with a migration.
"""

import os
import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from parity.backends import BackendInfo
from parity.backends.serve_args import ServeFlags
from parity.backends.table import TRANSFORMERS
from parity.cases.suites import RECORDED, Coverage
from parity.compare.changes.listing import Change
from parity.counting import Counts
from parity.models.kind import ModelKind
from parity.models.weights import Weights
from parity.report.finding import Finding, Waiver
from parity.turns.bridges import Bridge

SCHEMA_VERSION = 1
Verdict = Literal["pass", "fail", "incomplete"]
RunKind = Literal["check", "diff", "scan", "smoke"]
Reader = Literal["built", "written"]
"""The tokenizer as transformers builds it, or its files as they are written."""
MOST_PLACES = 5
"""How many of a finding's rows a scan's report locates."""
_FIRST_SUITES = (
    "tabular", "grouped", "time-series", "chat", "edge", "streaming", "added-tokens", "vocabulary", "unicode",
    "long", "fuzz", "reload",
)  # fmt: skip
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 3}


class Cell(msgspec.Struct, frozen=True, omit_defaults=True):
    """One suite on one backend. Every cell that was planned is listed."""

    suite: str
    backend: str
    status: Literal["pass", "fail", "not-run", "not-applicable"]
    cases: int = 0
    """The cases that both the backend and the reference answered."""
    operations: dict[str, int] = {}
    differing: int = 0
    """Cases that differ, those of known faults included."""
    frames: int = 0
    """Training examples that this backend built from its own IDs."""
    note: str | None = None
    refused: int = 0
    """The cases that the backend or the reference refused. They are not among `cases`."""
    counts: Counts = Counts()
    """What became of each input: of each row of the user's data, and otherwise of each case."""
    data: str | None = None
    """The kind of the user's data that it read, such as `chats` or `trained`."""

    @property
    def has_only_counts(self) -> bool:
        """Its backend, or its log, told how many tokens each prompt has, and not their IDs."""
        return self.operations.keys() == {"count"}

    @property
    def is_complete(self) -> bool:
        if self.status == "not-applicable":
            return True
        return self.status != "not-run" and (self.data is None or self.counts.covers_its_file)


class NotRun(msgspec.Struct, frozen=True):
    model: str | None
    """It is None where the entry concerns the whole run."""
    backend: str | None
    suites: list[str]
    reason: str


class Baseline(msgspec.Struct, frozen=True):
    kind: Literal["snapshot", "base-model"]
    name: str
    files: dict[str, str]
    revision: str | None = None
    served: bool = False
    """The base model's tokenizer is the one that will be served, as for a LoRA adapter."""
    is_itself: bool = False
    """It is the folder under test, or was recorded from that folder or from a copy of it."""
    answers_only: bool = False
    """It is a snapshot that pins the answers of some suites, and not the whole tokenizer."""
    snapshot: str | None = None
    """The snapshot that was compared, by itself or beside the base model."""
    origin: Literal["callback", "checkpoint", "folder", "suite-file"] | None = None
    """Where that snapshot came from. One of an earlier release does not say."""
    snapshot_in_folder: str | None = None
    """The SHA-256 of the parity_snapshot.jsonl in the model's folder, or else in its parent."""
    parts: dict[str, str] = {}
    """A short digest of each of its parts and settings that the model's was compared with."""
    changed_to: dict[str, str] = {}
    """The model's digest of those of them that differ."""
    resized_to: int | None = None
    """The model's `vocab_size`, where that is above the base model's."""


class Repairs(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `parity fix` can do about a model's errors. It decides how they are shown, and no verdict."""

    clears: list[str] = []
    """The IDs of the findings that it clears."""
    tested: bool = False
    """The failed tests were repeated on a repaired copy. That is done only for two errors or more."""
    intended: dict[str, str] = {}
    """The changed parts that it leaves, each with what shows that the change was intended."""
    has_base_tokenizer: bool = False
    """The folder has its base model's tokenizer, in place of the one that training used."""
    has_other_weights: bool = False
    """Its weights have no row for a token of the trained rows, so they are not those that training saved."""


class Difference(msgspec.Struct, frozen=True):
    """Where a model differs in structure from its baseline."""

    reader: Reader
    part: str
    outcome: Literal["changes-behaviour", "equivalent", "undecided"]
    detail: str
    branches: int = 0
    """For templates that were searched, the branches of both, and how many of those a chat took."""
    branches_exercised: int = 0

    @property
    def subject(self) -> str:
        return f"{self.part} ({'as written' if self.reader == 'written' else 'as transformers builds it'})"


class Hardware(msgspec.Struct, frozen=True):
    """Where an engine really ran."""

    device_type: str
    device: str
    dtype: str
    weights: Literal["real", "dummy"]
    driver: str | None = None
    cuda: str | None = None
    torch: str | None = None
    vllm: str | None = None


class LengthBin(msgspec.Struct, frozen=True):
    least: int
    most: int
    count: int


class SpecialText(msgspec.Struct, frozen=True):
    text: str
    rows: int
    first: str


class ScanSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What a scan read. Lengths are the reference's: of groups in grouped mode, and otherwise of rows."""

    source: str
    data: Literal["tabular", "grouped", "time-series", "texts", "chats", "trained", "requests", "rollouts"]
    rows: int
    groups: int = 0
    bad_lines: int = 0
    tokens: int
    context: int | None = None
    room: int | None = None
    """The context, less a table's prompt and delimiters."""
    longest: int
    too_long: int
    lengths: list[LengthBin]
    special_texts: list[SpecialText] = []
    places: dict[str, list[str]] = {}
    """By a finding's ID, where its first rows stand."""


class TrainedSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The rows of one data set that a trainer fed the model, as far as they were judged."""

    name: str
    rows: int
    with_source: int
    without_source: int
    withheld: int = 0
    """Those of the rows without a source that a snapshot holds without their text."""
    prompts: int
    """How many served prompts the rows were compared with."""
    tokens: int
    trained_tokens: int


class Break(msgspec.Struct, frozen=True):
    place: str
    turn: int
    """The turn whose prompt breaks the rule, counted from 1."""
    position: int
    """How many IDs of the history it keeps."""
    cause: str
    reason: str


class LogSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One file of logged requests or of rollouts, as far as it was judged."""

    name: str
    kind: str
    """It is `requests` or `rollouts`."""
    rows: int
    prompts: int = 0
    """The logged prompts whose IDs were compared with the reference."""
    counted: int = 0
    """The logged prompts with no IDs, of which only `usage.prompt_tokens` was compared."""
    equal_counts: int = 0
    """Those of them whose count is training's."""
    training: list[str] = []
    """The snapshot and the files that showed what training had, for requests to be compared with."""
    outputs: int = 0
    """The logged outputs whose IDs were compared with their text."""
    turns: int = 0
    """The turns whose prompt was compared with the turn before."""
    broken_turns: int = 0
    tokens: int = 0
    """The tokens of history that those turns had to keep."""
    unkept_tokens: int = 0
    """Those of them from a break on."""
    breaks: list[Break] = []
    """The first breaks, in the file's order."""


class ModelReport(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """The model as it was given, with a number after it if the run checked it more than once."""
    verdict: Verdict
    hub_id: str | None = None
    revision: str | None = None
    files: dict[str, str] = {}
    """The SHA-256 of each file that can affect tokenization; for weights, only `present`."""
    ggufs: dict[str, str] = {}
    """The digest of the tokenizer in each checked GGUF, by its path in the folder or as `file:PATH`."""
    weights: Weights | None = None
    """The sizes of the embeddings, or why they were not read. Earlier releases did not look."""
    folder_kind: str | None = None
    """What it was checked as: `model`, `tokenizer` (saved alone), `adapter`, `artifact` or `run`."""
    model_kind: ModelKind = "text"
    """What it is served for, which decides the suites that concern it."""
    profile: str | None = None
    seed: int = 0
    depth: str = "quick"
    served_as: str | None = None
    """What the user said that clients send: `chat` or `completions`."""
    apis: list[str] = msgspec.field(default_factory=lambda: ["chat"])
    """The APIs by which clients were said to send chats: `chat`, `responses` or `messages`."""
    tokenizer_mode: str = "auto"
    serve_args: ServeFlags | None = None
    """The flags of `vllm serve` that a backend was started with."""
    sglang_args: ServeFlags | None = None
    """Those of the flags of `sglang serve` that a backend was started with which may change IDs or text."""
    template_kwargs: dict[str, Any] = {}
    """What training was said to pass to the chat template."""
    baseline: Baseline | None = None
    reference: str = TRANSFORMERS
    backends: list[BackendInfo] = []
    cells: list[Cell] = []
    coverage: Coverage | None = None
    differences: list[Difference] = []
    changes: list[Change] = []
    """What changed since the baseline, whether or not it matters."""
    hardware: Hardware | None = None
    scan: ScanSummary | None = None
    trained: list[TrainedSummary] = []
    logs: list[LogSummary] = []
    places: dict[str, list[str]] = {}
    """By a finding's ID, where its first rows stand in the user's files. A scan's are in `scan`."""
    bridges: list[Bridge] = []
    """What the template puts between an answer and the next one."""
    required: list[str] = []
    """What the model's policy requires of a release."""
    required_suites: list[str] | None = None
    required_operations: dict[str, list[str]] = {}
    notes: list[str] = []
    repairs: Repairs | None = None
    """It is None unless a check or a diff found errors."""

    def compared(self, data: str) -> int:
        """Returns how many rows of one kind of data were compared with what they must be."""
        own = (cell for cell in self.cells if cell.data == data and cell.backend == self.reference)
        return sum(cell.counts.compared for cell in own)

    def places_of(self, finding: Finding) -> list[str]:
        """Returns where a finding's first rows stand in the user's files."""
        return (self.places | (self.scan.places if self.scan else {})).get(finding.id, [])

    @property
    def has_training_snapshot(self) -> bool:
        """Its snapshot shows what training used, so whatever differs from that came afterwards."""
        baseline = self.baseline
        if baseline is None or baseline.snapshot is None or baseline.is_itself or baseline.answers_only:
            return False
        has_rows = any(each.suite.startswith(RECORDED) for each in self.cells)
        return has_rows or baseline.origin in ("callback", "checkpoint")

    @property
    def given_as(self) -> str:
        """The model as it was given, without the number that `numbered_name` added."""
        return re.sub(r" \(\d+\)$", "", self.name)


def numbered_name(model: str, number: int) -> str:
    """Returns what a report calls the first, second or later check of one model."""
    return model if number == 1 else f"{model} ({number})"


class Environment(msgspec.Struct, frozen=True):
    python: str
    platform: str
    packages: dict[str, str]
    switches: dict[str, str | None]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int
    kind: RunKind
    verdict: Verdict
    models: list[ModelReport]
    findings: list[Finding]
    not_run: list[NotRun]
    unused_waivers: list[Waiver] = []
    expired_waivers: list[Waiver] = []
    redacted: bool = False
    built_in_suites: list[str] = msgspec.field(default_factory=lambda: list(_FIRST_SUITES))
    """The suites of the release that wrote the report. The gate demands no others of it."""
    environment: Environment
    run_folder: str | None = None
    """The working directory of the run, if it is not the reader's. A file has it relative to itself."""
    timings: dict[str, float] = {}
    """In seconds: `total`, and `finished` since 1970."""
    reused: dict[str, int] = {}
    """How many answers of each backend were cached. Only this and `timings` differ between two runs."""

    def located(self, name: str) -> str:
        """Returns a path that the run was given as it leads from here. Any other name stays as it is."""
        path = os.path.join(self.run_folder or "", name)  # noqa: PTH118
        return path if os.path.lexists(path) else name

    def model_of(self, finding: Finding) -> ModelReport | None:
        """A regression case or a test of the user's may name a model that the run did not check."""
        return next((model for model in self.models if model.name == finding.model), None)

    def findings_of(self, model: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.model == model]

    def not_run_of(self, model: str) -> list[NotRun]:
        return [entry for entry in self.not_run if entry.model in (None, model)]

    def verdict_for(self, model: ModelReport) -> Verdict:
        """Works out a model's verdict from the report's contents."""
        return verdict_of(self.findings_of(model.name), self.not_run_of(model.name), model.cells)


def verdict_of(findings: Iterable[Finding], not_run: Iterable[NotRun], cells: Iterable[Cell]) -> Verdict:
    if any(finding.blocks for finding in findings):
        return "fail"
    cells = list(cells)
    is_proof = any(cell.counts.compared for cell in cells) and all(cell.is_complete for cell in cells)
    return "pass" if is_proof and not any(not_run) else "incomplete"
