"""The repro format: one finding's input, what each side made of it, and what the sides were."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from parity.backends import BackendInfo, Recorded, Side
from parity.backends.serve_args import ServeFlags
from parity.cases.contract import Contract
from parity.compare.inspected import ServedAs
from parity.errors import InputError
from parity.explain import Evidence
from parity.models.locate import folder_name
from parity.redaction import private
from parity.report import Environment
from parity.report.finding import Finding
from parity.report.paths import as_stored_in, for_storing
from parity.run.environment import this_environment
from parity.run.session import Session
from parity.storage import (
    OWN_FOLDER,
    REGRESSION_SUFFIX,
    cache_folder,
    check_version,
    nested_too_deep,
    pretty_json,
    read_json,
    write_atomically,
)

REPRO_VERSION = 1
_RERUN = "Run the check again to write a new one."


class ReproSide(msgspec.Struct, frozen=True, omit_defaults=True):
    backend: BackendInfo
    model: str | None = None
    """It is None for a snapshot or a log, whose answer is the same wherever it is replayed."""
    revision: str | None = None
    files: dict[str, str] = {}
    is_baseline: bool = False
    saved_copy: bool = False


class Repro(msgspec.Struct, frozen=True, kw_only=True):
    parity_repro: int
    finding: Finding
    sides: list[ReproSide]
    rule: str | None = None
    """The invariant that was broken, and how: `name:key`."""
    baseline_settings: dict[str, Any] | None = None
    served_as: ServedAs | None = None
    training: Contract | None = None
    """What training had, where the finding is that a logged request is unlike it."""
    tokenizer_mode: str = "auto"
    serve_args: ServeFlags = ServeFlags()
    template_kwargs: dict[str, Any] = {}
    environment: Environment


def make_repro(finding: Finding, evidence: Evidence, session: Session) -> Repro:
    target, flags, tested = session.target, session.sides.serve_flags(), session.sides.inspected().side.model

    def described(side: Side) -> ReproSide:
        if isinstance(side, Recorded) or side.model is None or tested is None:
            return ReproSide(side.info)
        model, is_last = side.model, side is evidence.sides[-1]
        if not is_last and model is not tested:
            return ReproSide(side.info, model.name, model.revision, model.digests(), is_baseline=True)
        is_saved = is_last and evidence.on_saved_copy
        return ReproSide(side.info, target.model, tested.revision, tested.digests(), saved_copy=is_saved)

    return Repro(
        parity_repro=REPRO_VERSION,
        finding=replace(finding, model=target.model),
        sides=list(map(described, evidence.sides)),
        rule=evidence.diagnosis.key if evidence.is_violation else None,
        baseline_settings=evidence.baseline_settings,
        served_as=target.served_as,
        training=evidence.training,
        tokenizer_mode=flags.tokenizer_mode(target.tokenizer_mode),
        serve_args=flags,
        template_kwargs=target.template_kwargs,
        environment=this_environment(),
    )


def repro_name(finding: Finding) -> str:
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(finding.model).name).strip(".-")[:60]
    return f"{stem or 'model'}-{re.sub('[^0-9a-f]', '', finding.id)[:12]}"


def write_repro(repro: Repro, path: Path) -> None:
    write_atomically(path, pretty_json(for_storing(repro, path)), private=True)


def parse_repro(document: Any, path: Path) -> Repro:
    check_version(document, "parity_repro", REPRO_VERSION, "repro file", path)
    try:
        if nested_too_deep(document):
            raise msgspec.ValidationError("it is nested too deep")
        repro = msgspec.convert(as_stored_in(document, path), Repro)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a whole repro file: {private(error)}. {_RERUN}") from None
    compares = repro.rule is None and repro.baseline_settings is None
    example = repro.finding.witness
    if len(repro.sides) != 1 + compares or (compares and (example.case is None or len(example.sides) != 2)):
        raise InputError(
            f"{path} is not a whole repro file: a backend's result or the input is missing. {_RERUN}"
        )
    if path.name.endswith(REGRESSION_SUFFIX):
        return with_folders(repro, lambda side: _beside(path, side.model or ""))
    return repro


def _beside(path: Path, model: str) -> str:
    return folder_name(os.path.relpath(path.parent / model)) if model.startswith("./") else model


def read_repro(path: Path) -> Repro:
    return parse_repro(read_json(path, _RERUN), path)


def default_repro_folder(models: Iterable[str | None]) -> Path:
    """Returns `.parity`, unless that is inside a model's folder or cannot be written."""
    here = Path.cwd().resolve()
    in_a_model = any(model and here.is_relative_to(Path(model).resolve()) for model in models)
    if in_a_model or not os.access(here, os.W_OK):
        return cache_folder() / "repro"
    return Path(OWN_FOLDER)


def with_folders(repro: Repro, move: Callable[[ReproSide], str | None]) -> Repro:
    return replace(repro, sides=[replace(side, model=side.model and move(side)) for side in repro.sides])


def save_regression(repro: Repro, folder: Path, model: str | None, base: str | None) -> Path:
    """Saves a repro file as a regression case, with its model's folder relative to the file."""

    def from_the_file(side: ReproSide) -> str | None:
        name = (base if side.is_baseline else model) or side.model
        return f"./{os.path.relpath(name, folder)}" if name and Path(name).is_dir() else name

    path = folder / f"{repro_name(repro.finding)}{REGRESSION_SUFFIX}"
    write_repro(with_folders(repro, from_the_file), path)
    return path
