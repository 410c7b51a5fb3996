"""Starts an engine on a saved artifact, guards it, generates, and tears it down."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from parity.backends import BackendInfo, Loaded, Pool, RefusedError
from parity.backends.spec import in_interpreter
from parity.backends.table import ENGINE
from parity.cases import Chat, Encode, TokenPrompt
from parity.errors import NotRunError
from parity.models import Model, resolve_model
from parity.models.artifact import TOKENIZER_FOLDER
from parity.models.locate import HUB_ID
from parity.redaction import private
from parity.report.schema import Hardware
from parity.run.session import Session
from parity.storage import make_folder

Prompt = TokenPrompt | Encode | Chat
_LOGGED_EXCEPTION = re.compile(r"\bERROR\b.*?\] ([\w.]*(?:Error|Exception): .{1,500})")
_TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 2048,
}


@dataclass(frozen=True)
class EngineOptions:
    device: Literal["cuda", "cpu"] = "cuda"
    python: str | None = None
    weights: str | None = None
    dummy_weights: bool = False
    served_tokenizer: str | None = None
    log: Path | None = None
    """The file that keeps all that the engines print."""

    def backend(self, kind: str) -> str:
        return in_interpreter(kind, self.python)


class EngineSetup(msgspec.Struct, frozen=True):
    """What the engine's worker is told, beside the model and the user's flags."""

    device: str
    artifact: str
    weights: str
    revision: str | None
    dummy_weights: bool
    served_tokenizer: tuple[str, str | None] | None


class Generation(msgspec.Struct, frozen=True):
    """What came of one prompt, sent once whole and once streamed. A parser's reply has no texts."""

    prompt_ids: list[int]
    ids: list[int]
    text: str | None
    streamed_ids: list[int]
    streamed_text: str | None


@dataclass
class EngineRun:
    info: BackendInfo
    hardware: Hardware | None = None
    damage_was_refused: bool = False
    stopped: str | None = None
    """What `require_parity` said, if it stopped the run before generation."""
    stock: dict[str, list[Generation]] = field(default_factory=dict)
    swapped: dict[str, list[Generation]] = field(default_factory=dict)
    core_calls: dict[str, int] = field(default_factory=dict)
    """How many calls of each kind our core answered while the second engine generated."""
    difference: str | None = None
    """The ID of the difference at which `require_parity` stopped, which holds none of its words."""


def _emptied(log: Path | None) -> Path | None:
    """Returns None if the log cannot be written, since the run matters more."""
    try:
        if log is not None:
            make_folder(log.parent)
            log.write_bytes(b"")
    except OSError:
        return None
    return log


def _failure(error: Exception, log: Path | None) -> NotRunError:
    """vLLM raises only that its core has died. The cause is the first exception that the core logged."""
    if log is None:
        return NotRunError(f"the engine failed: {error}")
    found = _LOGGED_EXCEPTION.search(log.read_text(errors="replace"))
    cause = f" The first error that it logged is {private(found[1].rstrip('. '))}." if found else ""
    return NotRunError(f"the engine failed: {str(error).rstrip('. ')}.{cause} Its whole log is {log}")


@contextmanager
def _engine(session: Session, options: EngineOptions, log: Path | None) -> Iterator[Loaded]:
    """Loads the engine in a pool of its own, whose end frees the device whatever has happened."""
    with Pool(log) as pool:
        engine = pool.load(options.backend(ENGINE), session.files.model, session.target.load_options)
        if engine.refusal is not None:
            raise _failure(RefusedError(engine.refusal), log)
        engine.call("require_device", options.device)
        try:
            yield engine
        except (RefusedError, NotRunError) as error:
            raise _failure(error, log) from None


def _pinned(model: Model) -> tuple[str, str | None]:
    return model.source, model.revision


def _weights(session: Session, options: EngineOptions) -> tuple[str, str | None]:
    """Returns the weights' folder or hub id, as vLLM is given it, and its revision."""
    if not options.dummy_weights:
        if options.weights is None:
            return _pinned(session.files.release().served_base or session.files.model)
        hub_id = None if Path(options.weights).exists() else HUB_ID.fullmatch(options.weights)
        return (hub_id["repo"], hub_id["revision"]) if hub_id else (options.weights, None)
    folder = session.pool.new_folder()
    (folder / "config.json").write_text(
        json.dumps(_TINY_LLAMA | {"vocab_size": session.sides.inspected().facts.size})
    )
    return str(folder), None


def _damaged_copy(artifact: Path, folder: Path) -> Path:
    shutil.copytree(artifact, folder, dirs_exist_ok=True)
    with (folder / TOKENIZER_FOLDER / "tokenizer_config.json").open("ab") as file:
        file.write(b" ")
    return folder


def _generate(engine: Loaded, prompts: Mapping[str, Sequence[Prompt]]) -> dict[str, list[Generation]]:
    return {
        part: [msgspec.convert(engine.call("generate", prompt), Generation) for prompt in each]
        for part, each in prompts.items()
    }


def run_engines(
    session: Session, options: EngineOptions, prompts: Mapping[str, Sequence[Prompt]]
) -> EngineRun:
    """Runs one engine on the stock tokenizer, and then one on our core."""
    artifact, log = session.pool.new_folder(), _emptied(options.log)
    served = _pinned(resolve_model(options.served_tokenizer)) if options.served_tokenizer else None
    weights, revision = _weights(session, options)
    setup = EngineSetup(options.device, str(artifact), weights, revision, options.dummy_weights, served)
    texts = [prompt.text for each in prompts.values() for prompt in each if isinstance(prompt, Encode)]
    with _engine(session, options, log) as engine:
        run = EngineRun(msgspec.structs.replace(engine.info, name=ENGINE))
        engine.call("save", setup)
        damaged = _damaged_copy(artifact, session.pool.new_folder())
        run.damage_was_refused = bool(engine.call("refusal_of", str(damaged)))
        engine.call("download", setup)
        run.hardware = msgspec.convert(engine.call("start", setup, "hf"), Hardware)
        run.stopped, run.difference = engine.call("guard", texts) or (None, None)
        if run.stopped is None:
            run.stock = _generate(engine, prompts)
        engine.call("stop")
    if run.stopped is not None:
        return run
    with _engine(session, options, log) as engine:
        engine.call("start", setup, "parity")
        before = engine.call("core_calls") or {}
        run.swapped = _generate(engine, prompts)
        after = engine.call("core_calls") or {}
        run.core_calls = {kind: count - before.get(kind, 0) for kind, count in after.items()}
        engine.call("stop")
    return run
