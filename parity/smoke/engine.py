"""Starts an engine on a saved artifact, guards it, generates, and tears it down."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from parity.backends import BackendInfo, Loaded, Pool, RefusedError
from parity.backends.spec import in_interpreter
from parity.backends.table import ENGINE
from parity.errors import NotRunError
from parity.models import Model, resolve_model
from parity.models.artifact import TOKENIZER_FOLDER
from parity.models.locate import HUB_ID
from parity.report.schema import Hardware
from parity.run.session import Session

Prompt = str | list[int]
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

    def backend(self, kind: str) -> str:
        return in_interpreter(kind, self.python)


class Generation(msgspec.Struct, frozen=True):
    prompt_ids: list[int]
    ids: list[int]
    text: str
    streamed_ids: list[int]
    streamed_text: str


@dataclass
class EngineRun:
    info: BackendInfo
    hardware: Hardware | None = None
    damage_was_refused: bool = False
    stopped: str | None = None
    """What `require_parity` said, if it stopped the run before generation."""
    stock: dict[str, list[Generation]] = field(default_factory=dict)
    swapped: dict[str, list[Generation]] = field(default_factory=dict)


@contextmanager
def _engine(session: Session, options: EngineOptions) -> Iterator[Loaded]:
    """Loads the engine in a pool of its own, whose end frees the device whatever has happened."""
    with Pool() as pool:
        try:
            engine = pool.load(options.backend(ENGINE), session.model, session.target.load_options)
            if engine.refusal is not None:
                raise RefusedError(engine.refusal)
            engine.call("require_device", options.device)
            yield engine
        except RefusedError as error:
            raise NotRunError(f"the engine failed: {error}") from None


def _pinned(model: Model) -> tuple[str, str | None]:
    return model.source, model.revision


def _weights(session: Session, options: EngineOptions) -> tuple[str, str | None]:
    """Returns the weights' folder or hub id, as vLLM is given it, and its revision."""
    if not options.dummy_weights:
        if options.weights is None:
            return _pinned(session.release().served_base or session.model)
        hub_id = None if Path(options.weights).exists() else HUB_ID.fullmatch(options.weights)
        return (hub_id["repo"], hub_id["revision"]) if hub_id else (options.weights, None)
    folder = session.pool.new_folder()
    (folder / "config.json").write_text(
        json.dumps(_TINY_LLAMA | {"vocab_size": session.inspected().facts.size})
    )
    return str(folder), None


def _damaged_copy(artifact: Path, folder: Path) -> Path:
    shutil.copytree(artifact, folder, dirs_exist_ok=True)
    with (folder / TOKENIZER_FOLDER / "tokenizer_config.json").open("ab") as file:
        file.write(b" ")
    return folder


def _generate(engine: Loaded, prompts: Mapping[str, list[Prompt]]) -> dict[str, list[Generation]]:
    return {
        mode: [msgspec.convert(engine.call("generate", prompt), Generation) for prompt in each]
        for mode, each in prompts.items()
    }


def run_engines(
    session: Session, options: EngineOptions, prompts: Mapping[str, list[Prompt]], texts: list[str]
) -> EngineRun:
    """Runs one engine on the stock tokenizer, and then one on our core."""
    artifact, weights = session.pool.new_folder(), _weights(session, options)
    served = options.served_tokenizer and _pinned(resolve_model(options.served_tokenizer))
    start = (str(artifact), *weights, options.dummy_weights, options.device)
    with _engine(session, options) as engine:
        run = EngineRun(msgspec.structs.replace(engine.info, name=ENGINE))
        engine.call("save", str(artifact), served)
        run.damage_was_refused = bool(
            engine.call("refusal_of", str(_damaged_copy(artifact, session.pool.new_folder())))
        )
        run.hardware = msgspec.convert(engine.call("start", *start, "hf"), Hardware)
        run.stopped = engine.call("guard", texts)
        if run.stopped is not None:
            return run
        run.stock = _generate(engine, prompts)
    with _engine(session, options) as engine:
        engine.call("start", *start, "parity")
        before = engine.call("core_calls")
        run.swapped = _generate(engine, prompts)
        after = engine.call("core_calls")
        if before is None or any(after[name] == before[name] for name in ("encode", "stream")):
            raise NotRunError("the second engine did not run on the Rust core")
    return run
