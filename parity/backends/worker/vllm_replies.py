"""vLLM's chat route from the request to the reply, around an engine that samples the IDs it is told to."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator
from typing import Any

from .vllm_routes import Routes

# isort: split
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
from vllm.v1.engine.output_processor import OutputProcessor

from .adapter import Json
from .client_message import joined, replies_to, reply_body


def engine_request(prompt: list[int], sampling_params: Any) -> Any:
    return EngineCoreRequest(
        request_id="parity",
        external_req_id="parity",
        prompt_token_ids=prompt,
        mm_features=None,
        sampling_params=sampling_params,
        pooling_params=None,
        arrival_time=0.0,
        lora_request=None,
        cache_salt=None,
        data_parallel_rank=None,
    )


class _ScriptedEngine:
    """Stands in for the model and the scheduler alone. vLLM's output processor turns the IDs into text."""

    errored, input_processor, io_processor = False, None, None

    def __init__(self, state: Any) -> None:
        self.vllm_config, self.renderer = state.vllm_config, state.online_renderer.renderer
        self.model_config = state.online_renderer.model_config
        self.steps: list[list[int]] = []

    def check_admission(self, sequences: int) -> None:
        """There is no queue that could be full."""

    async def generate(self, prompt: Json, sampling_params: Any, *_: Any, **__: Any) -> AsyncIterator[Any]:
        # The switch for statistics is the one required option, and versions name it differently.
        options = inspect.signature(OutputProcessor).parameters
        no_statistics = {name: False for name in options if name in ("collect_stats", "log_stats")}
        processor = OutputProcessor(self.renderer.tokenizer, **no_statistics)
        processor.add_request(engine_request(prompt["prompt_token_ids"], sampling_params), None)
        for number, ids in enumerate(self.steps, 1):
            reason = FinishReason.STOP if number == len(self.steps) else None
            sampled = EngineCoreOutput("parity", list(ids), finish_reason=reason)
            for output in processor.process_outputs([sampled]).request_outputs:
                yield output


def parsers_of(state: Any) -> dict[str, str]:
    """Returns the names of the parsers that the flags chose, or that the model's type brings."""
    args = state.args
    if state.online_renderer.use_harmony:
        return {"tool": "harmony", "reasoning": "harmony"}
    named = {
        "tool": args.enable_auto_tool_choice and args.tool_call_parser,
        "reasoning": args.reasoning_parser or state.vllm_config.structured_outputs_config.reasoning_parser,
    }
    return {role: str(name) for role, name in named.items() if name}


class Replies:
    def __init__(self, routes: Routes) -> None:
        state, self._routes = routes.state, routes
        online, args = state.online_renderer, state.args
        self._engine = _ScriptedEngine(state)
        options = {
            "online_renderer": online,
            "request_logger": None,
            "chat_template": online.chat_template,
            "chat_template_content_format": args.chat_template_content_format,
            "default_chat_template_kwargs": online.default_chat_template_kwargs,
            "enable_auto_tools": args.enable_auto_tool_choice,
            "exclude_tools_when_tool_choice_none": args.exclude_tools_when_tool_choice_none,
            "tool_parser": args.tool_call_parser,
            "tool_strict_level": getattr(args, "tool_strict_level", None),
            "reasoning_parser": args.reasoning_parser
            or state.vllm_config.structured_outputs_config.reasoning_parser,
        }
        known = inspect.signature(OpenAIServingChat).parameters
        self._chat = OpenAIServingChat(
            self._engine,
            OpenAIServingModels(self._engine, state.openai_serving_models.base_model_paths),
            args.response_role,
            **{name: value for name, value in options.items() if name in known},
        )

    def reply(self, case: Json, tool_choice: str) -> Json:
        output, size = case["output"], case["tokens_per_delta"]
        step = size or len(output)
        self._engine.steps = [output[start : start + step] for start in range(0, len(output), step)]
        body = {**reply_body(case), "stream": size is not None}
        if "tools" in body:
            body["tool_choice"] = tool_choice
        return joined(self._routes.call(self._deltas, ChatCompletionRequest, body))

    async def _deltas(self, request: Any) -> list[Json]:
        replies = await replies_to(self._chat.create_chat_completion(request))
        choices = [choice for each in replies for choice in each["choices"]]
        return [choice.get("delta") or choice.get("message") or {} for choice in choices]
