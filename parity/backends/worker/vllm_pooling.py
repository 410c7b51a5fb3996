"""vLLM's routes for embeddings, reranking and classification, around an engine that records its input."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from . import vllm_internals as internals
from .adapter import Json, Unavailable
from .asgi_client import AsgiClient
from .http_client import Refusal
from .pooled_input import pooled_answer
from .vllm_app import App, _loop
from .vllm_config import POOLING_TASKS
from .vllm_releases import driving, home_of

_applications: dict[str, Any] = {}
"""The routes for each kind of model. They find a model's handlers in the `state` attribute."""


class _Recorder:
    """Stands in for the model. No route returns the IDs that it was given, and none renders them alone."""

    def __init__(self, engine: internals.ScriptedEngine) -> None:
        self._engine = engine
        self.inputs: list[tuple[list[int], Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def encode(
        self, prompt: Json, pooling_params: Any, request_id: str, *_: Any, **__: Any
    ) -> AsyncIterator[Any]:
        import torch
        from vllm import PoolingOutput, PoolingRequestOutput

        ids = prompt["prompt_token_ids"]
        self.inputs.append((ids, (pooling_params.extra_kwargs or {}).get("compressed_token_type_ids")))
        yield PoolingRequestOutput(request_id, PoolingOutput(torch.ones(1)), ids, 0, True)


def _token_types(count: int, compressed: Any) -> list[int]:
    """vLLM keeps where the tokens of type 1 start and, in later releases, where they end."""
    if compressed is None:
        return [0] * count
    start, stop = (compressed, count) if isinstance(compressed, int) else compressed
    return [int(start <= at < stop) for at in range(count)]


def served_pooler(app: App) -> Json:
    """The type is None for the architecture's default, whose class is not imported."""
    with driving():
        config = app.engine.model_config
        is_default = getattr(config, "_pooler_config_sources", {}).get("seq_pooling_type") == "model_default"
        pooler = config.pooler_config
        return {
            "type": None if is_default else str(pooler.seq_pooling_type),
            "normalizes": pooler.use_activation is not False,
            "dimensions": pooler.dimensions,
            "head_tokens": getattr(config.hf_config, "classifier_from_token", None),
        }


class PoolingRoutes:
    def __init__(self, app: App, kind: str) -> None:
        from starlette.datastructures import State

        config, tasks = app.engine.model_config, (POOLING_TASKS[kind],)
        if app.config_problem:
            raise Unavailable(f"vLLM does not start on config.json here ({app.config_problem})")
        if config.architecture.endswith(("ForRanking", "ForRetrieval")):
            raise Unavailable(
                f"the input of {config.architecture} is made by its model code, which is not run"
            )
        task = getattr(config.pooler_config, "task", None)
        if task == "token_classify" and config.architecture.endswith("ForTokenClassification"):
            config.pooler_config.task = None  # /pooling tokenizes a text as /classify does.
        elif task not in (None, *tasks):
            raise Unavailable(
                f"--pooler-config sets the task {task}, and this model's input is compared only for its own "
                "task. Leave `task` out"
            )
        self._recorder, self._state = _Recorder(app.engine), State()
        with driving():
            if kind not in _applications:
                _applications[kind] = internals.new_pooling_application(app.args, tasks, config)
            self._application, self._misfits = _applications[kind], app.engine.misfits
            starting = home_of("init_app_state").init_app_state(self._recorder, self._state, app.args, tasks)
            _loop().run_until_complete(starting)
            self._client = AsgiClient(self._application, _loop())

    def ask(self, path: str, body: Json) -> Json:
        self._application.state, self._recorder.inputs = self._state, []
        self._misfits.clear()
        try:
            self._client.call(path, {key: value for key, value in body.items() if value is not None})
        except Refusal as refusal:
            if not self._misfits and not self._recorder.inputs:
                raise
            # With its input recorded, only the stand-in's output can have been at fault.
            if self._misfits:
                raise Unavailable(f"vLLM's {path} cannot be asked: {self._misfits[0]}", refusal) from None
        except LookupError:
            raise Unavailable(f"vLLM does not serve {path} for this model") from None
        # With chunked processing, a long text reaches the model in several parts.
        parts = self._recorder.inputs
        types = [kind for ids, compressed in parts for kind in _token_types(len(ids), compressed)]
        return pooled_answer([token for ids, _ in parts for token in ids], types)
