"""What the callback takes of an embedder, a reranker or a classifier, to record it as it will be saved."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parity.callback.batches import Row, rows_of_inputs
from parity.models.files import MODULES, SENTENCE_CONFIG, Module


def architecture_of(model: Any) -> str | None:
    """Until a model is saved, its config names the architecture of the checkpoint that it started from."""
    model = getattr(model, "transformers_model", model)  # sentence-transformers wraps it, and so does PEFT.
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    kind = type(model)
    return kind.__name__.removeprefix("FSDP") if hasattr(kind, "base_model_prefix") else None


@contextmanager
def watching_pairs(
    model: Any, take: Callable[[list[Row]], None], on_error: Callable[[Exception], None]
) -> Iterator[None]:
    """A cross-encoder's batch holds only texts. Its loss pairs them up, and has the model tokenize them."""
    own, tokenize = vars(model).get("preprocess"), model.preprocess

    def preprocess(inputs: Any, *rest: Any, **options: Any) -> Any:
        features = tokenize(inputs, *rest, **options)
        try:
            take(rows_of_inputs(features, inputs))
        except Exception as error:
            on_error(error)
        return features

    model.preprocess = preprocess
    try:
        yield
    finally:
        setattr(model, "preprocess", own) if own else delattr(model, "preprocess")


def save_modules(model: Any, folder: Path) -> None:
    """Writes the settings of a sentence-transformers model. Its own `save` would write the weights too."""
    if not hasattr(model, "default_prompt_name"):
        return
    listed = []
    for number, module in enumerate(model.children()):
        kind = type(module)
        entry = Module(f"{kind.__module__}.{kind.__name__}", f"{number}_{kind.__name__}" if number else "")
        if not number and not (entry.name == "Transformer" and hasattr(module, "save_config")):
            return
        if entry.name in ("Transformer", "Pooling"):
            (folder / entry.path).mkdir(exist_ok=True)
            module.save_config(str(folder / entry.path))
        listed.append({"idx": number, "name": str(number), **entry._asdict()})
    if listed:
        names = ("model_type", "prompts", "default_prompt_name")
        (folder / SENTENCE_CONFIG).write_text(
            json.dumps({name: getattr(model, name, None) for name in names})
        )
        (folder / MODULES).write_text(json.dumps(listed))
