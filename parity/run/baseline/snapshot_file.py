"""The snapshot format: JSON lines, with one input and its answer on each, so that a diff reads well."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from parity.backends import BackendInfo, Recorded
from parity.cases import Answer, Case
from parity.cases.contract import Contract
from parity.cases.trained_row import TrainedRow
from parity.data import ReadOptions
from parity.errors import InputError
from parity.models import Facts, Profile
from parity.models.pipeline import PARTS
from parity.models.snapshot_place import NOT_RECORDED
from parity.records import TableOptions
from parity.redaction import private
from parity.storage import check_version, digest, nested_too_deep, parse_json, read_text, write_atomically

SNAPSHOT_VERSION = 2
"""Format 1 is still read. It has no trained rows, masks, replies or padded chats."""
Kind = TypeVar("Kind")
_RESTORE = "Restore it, or record it again with `parity record`."


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["callback", "checkpoint", "folder", "suite-file"]
    """`parity record` tells a trainer's checkpoint from another folder. `--parity-update` writes the last."""
    files: str | None = None
    """The digest of the folder's tokenizer files and configs."""
    place: str | None = None
    """The digest of where the folder lay."""
    shape: dict[str, int] = {}
    """The sizes in config.json that no merging and no quantizing changes."""
    cut: ReadOptions | None = None
    """For DPO and KTO, the `max_length` and the `truncation_mode` of the collator."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    parity_snapshot: int
    model: str
    revision: str | None
    backend: BackendInfo
    pandas: str
    seed: int
    depth: str
    answers_only: bool = False
    """It pins its cases and frames, and a difference that none of them shows is let pass."""
    origin: Origin | None = None
    """Earlier releases stated none."""
    kept_rows: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")] | None = None
    """The name under which the machine that trained keeps the rows with their text."""


class _Line(msgspec.Struct, frozen=True, tag_field="kind"):
    pass


class Described(_Line, frozen=True, tag="model"):
    files: dict[str, str]
    digests: dict[str, str]
    """The digest of each part of the pipeline."""
    settings: dict[str, Any]
    broken_invariants: list[str]
    checked_invariants: list[str]
    """A rule that a later release adds was neither kept nor broken by this baseline."""
    written_digests: dict[str, str]
    """The digest of each part as tokenizer.json has it."""


class Part(_Line, frozen=True, tag="part"):
    name: str
    value: Any
    as_written: bool = False
    """A part is stored a second time only where the file differs from what transformers built."""


class Tokens(_Line, frozen=True, tag="facts"):
    facts: Facts


class Answered(_Line, frozen=True, tag="case"):
    suite: str
    case: Case
    answer: Answer


class Table(_Line, frozen=True, tag="table"):
    """Describes a table. Its records' cases and its frames follow it."""

    suite: str
    digest: str | None
    """The digest of its values, before they were written as JSON."""
    records_digest: str
    profile: Profile
    options: TableOptions
    columns: list[str]


class Frame(_Line, frozen=True, tag="frame"):
    suite: str
    input_ids: list[int]


class Trained(_Line, frozen=True, omit_defaults=True, tag="trained"):
    """A row that a trainer fed the model."""

    suite: str
    place: str
    row: TrainedRow
    with_trainers_template: TrainedRow | None = None
    """A row without its text, as it was judged for a model that ships the trainer's own template."""
    highest_id: int | None = None
    """For a row from which added tokens were withheld, the highest such ID of all the rows."""
    contract: Contract | None = None
    """What serving must have for this row. Earlier releases stored none."""


class End(_Line, frozen=True, tag="end"):
    """The last line counts the others, so that a file that was cut between two lines is refused too."""

    lines: int


Line = Described | Part | Tokens | Answered | Table | Frame | Trained | End


@dataclass
class Snapshot:
    header: Header
    lines: list[Line] = field(default_factory=list)

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [line for line in self.lines if isinstance(line, kind)]

    @property
    def described(self) -> Described:
        return self.of_kind(Described)[0]

    @property
    def facts(self) -> Facts | None:
        return next((line.facts for line in self.of_kind(Tokens)), None)

    @property
    def may_bring_text(self) -> bool:
        """Only the callback's is sure to bring none of the user's, and not if it holds or names kept rows."""
        origin, rows = self.header.origin, (line.row for line in self.of_kind(Trained))
        if origin is None or origin.kind != "callback" or self.header.kept_rows:
            return True
        return any(row.withheld is None for row in rows)

    def parts(self, *, as_written: bool = False) -> dict[str, Any]:
        """Returns the stored parts as transformers built them, or as tokenizer.json had them."""
        lines = sorted(self.of_kind(Part), key=lambda line: line.as_written)
        return {line.name: line.value for line in lines if as_written or not line.as_written}

    def side(self) -> Recorded:
        answers = [(line.case, line.answer) for line in self.of_kind(Answered)]
        side = Recorded(self.header.backend, answers, self.facts)
        side.parts = self.parts()
        side.digests = self.described.digests and self.described.digests | {
            "tokenizer.json": self.described.files.get("tokenizer.json", "")
        }
        return side


def write_snapshot(snapshot: Snapshot, path: Path, holds_text: bool = False) -> None:
    lines = [snapshot.header, *snapshot.lines, End(len(snapshot.lines))]
    write_atomically(path, msgspec.json.Encoder().encode_lines(lines), private=holds_text)


def read_snapshot(path: Path) -> Snapshot:
    # Not splitlines(): U+2028 stands raw inside a line.
    numbered = [(number, text) for number, text in enumerate(read_text(path).split("\n"), 1) if text.strip()]
    if not numbered or not numbered[0][1].lstrip().startswith('{"'):
        raise InputError(f"{path} is not a parity snapshot. Make one with `parity record`.")
    if numbered[0][1] == NOT_RECORDED.decode().strip():
        raise InputError(
            f"{path} says that ParityCallback failed to record this model's training. The training's log has "
            "the reason. Remove the file, and record the trainer's checkpoint with `parity record`."
        )
    lines: list[Any] = []
    for number, text in numbered:
        document = parse_json(text, path, _RESTORE, number)
        if not lines:
            check_version(document, "parity_snapshot", SNAPSHOT_VERSION, "snapshot", path)
        try:
            if text.count("{") + text.count("[") > 100 and nested_too_deep(document):
                raise msgspec.ValidationError("nested too deep")
            lines.append(msgspec.convert(document, Line if lines else Header))
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(
                f"{path}, line {number}: {private(error, 'it is malformed')}. {_RESTORE}"
            ) from None
    snapshot = Snapshot(lines[0], lines[1:-1])
    if lines[-1] != End(len(snapshot.lines)) or not snapshot.of_kind(Described):
        raise InputError(f"{path} is cut short, or has lost or gained lines. {_RESTORE}")
    for part in snapshot.of_kind(Part):
        digests = snapshot.described.written_digests if part.as_written else snapshot.described.digests
        if part.name not in PARTS or digests.get(part.name) != digest(part.value):
            raise InputError(f"{path}: its part {part.name!r} does not match its digest. {_RESTORE}")
    return snapshot
