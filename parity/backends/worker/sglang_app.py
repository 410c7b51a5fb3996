"""SGLang's own web application, with a script in the place of its scheduler. All private API is here."""

from __future__ import annotations

import argparse
import io
import os
from array import array
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, redirect_stderr
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .adapter import BadUsage, Json, Unavailable
from .sglang_flags import is_about_adapters, is_of_the_engine, plain_value
from .vllm_config import folder_with_config
from .vllm_flags import grouped, is_same_model, spelled

os.environ["SGLANG_HOST_IP"] = "127.0.0.1"  # Otherwise it may probe a public address to learn its own.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import sglang
from sglang.srt import runtime_context, server_args
from sglang.srt.entrypoints import engine, http_server
from sglang.srt.managers import detokenizer_manager, incremental_detokenize, tokenizer_manager
from sglang.srt.managers.utils import get_request_length_limits
from sglang.srt.sampling.sampling_params import SamplingParams


@contextmanager
def driving() -> Iterator[None]:
    """Surrounds calls into SGLang that no input can make fail, so that a failure is no answer."""
    try:
        yield
    except (BadUsage, Unavailable, ImportError):
        raise
    except Exception as error:
        raise Unavailable(
            f"SGLang {sglang.__version__} cannot be driven without its engine. 1.0.1 is known to work",
            f"{type(error).__name__}: {error}",
        ) from None


class _Manager(tokenizer_manager.TokenizerManager):  # type: ignore[misc]
    """It tokenizes and detokenizes as the real one does, and samples the IDs in `steps`."""

    def __init__(self, args: Any, ports: None) -> None:
        self.server_args, self.startup_time = args, None
        self.steps: list[list[int]] = []
        self.failure: Exception | None = None
        """The application would turn it into a refusal of the request."""
        self.init_model_config()
        self._limit_lengths()
        self.init_tokenizer_and_processor()
        self.init_request_logging_and_dumping()
        self._detokenizer = object.__new__(detokenizer_manager.DetokenizerManager)
        self._detokenizer.tokenizer, self._detokenizer.vocab_size = self.tokenizer, len(self.tokenizer)
        self._detokenizer.init_running_status(args)

    def _limit_lengths(self) -> None:
        """The scheduler would report these. A GPU with little memory may lower them further."""
        context = self.model_config.context_len
        self.allow_auto_truncate = runtime_context.get_serving().allow_auto_truncate
        self.max_req_len, self.max_req_input_len = get_request_length_limits(
            context,
            runtime_context.get_schedule().max_total_tokens or context,
            dllm_block_size=0,
            num_reserved_tokens=self.num_reserved_tokens,
        )

    def record_config_updates(self, source: str, **fields: Any) -> None:
        self.detected = {**getattr(self, "detected", {}), **fields}
        super().record_config_updates(source, **fields)

    def create_abort_task(self, request: Any) -> None:
        """No client hangs up here."""

    async def get_internal_state(self) -> list[Json]:
        return []

    async def generate_request(self, request: Any, raw_request: Any = None) -> AsyncIterator[Json]:
        request.normalize_batch_and_arguments()
        prompt = request.input_ids
        if prompt is None:
            prompt = (await self._tokenize_texts(request.text))[0]
        prompt = list(prompt)
        try:
            with driving():
                refusal = self._cut_or_refuse(request, prompt)
                outputs = [] if refusal else list(self._outputs(request, prompt))
        except (Unavailable, ImportError) as error:
            self.failure = error
            raise
        if refusal:
            raise refusal
        for output in outputs if request.stream else outputs[-1:]:
            yield output

    def _cut_or_refuse(self, request: Any, prompt: list[int]) -> ValueError | None:
        """With --allow-auto-truncate, SGLang shortens `prompt` in place."""
        try:
            self._validate_one_request(request, prompt)
        except ValueError as refusal:
            return refusal
        return None

    def _outputs(self, request: Any, prompt: list[int]) -> Iterator[Json]:
        scheduled = SimpleNamespace(
            origin_input_ids_unpadded=array("q", prompt),
            sampling_params=SamplingParams(**request.sampling_params),
            http_worker_ipc=None,
        )
        header = incremental_detokenize.build_detokenize_header(scheduled)
        vocabulary = self._detokenizer.vocab_size
        state = incremental_detokenize.DetokenizeState.from_header(header=header, vocab_size=vocabulary)
        is_incremental = request.stream and runtime_context.get_serving().incremental_streaming_output
        steps, sampled, text = self.steps or [[0]], list[int](), ""
        for number, step in enumerate(steps, 1):
            sampled = [*sampled, *step]
            finish = {"type": "stop", "matched": step[-1]} if number == len(steps) else None
            state.append_row(
                rid=request.rid,
                output_ids=step,
                completion_tokens=len(sampled),
                is_beam=False,
                vocab_size=vocabulary,
            )
            batch = SimpleNamespace(rids=[request.rid], finished_reasons=[finish])
            (delta,) = self._detokenizer._decode_batch_token_id_output(batch, [state])
            text += delta
            about = {"id": request.rid, "finish_reason": finish, "weight_version": "default"}
            yield {
                "text": delta if is_incremental else text,
                "output_ids": step if is_incremental else sampled,
                "prompt_token_ids": prompt,
                "meta_info": {**about, "prompt_tokens": len(prompt), "completion_tokens": len(sampled)},
            }


def _arguments(model: Json) -> Any:
    words, folder = list(model["sglang_args"]), folder_with_config(model)
    parser = argparse.ArgumentParser(prog="sglang serve", usage="")
    server_args.ServerArgs.add_cli_args(parser)
    try:
        with redirect_stderr(said := io.StringIO()):
            given = parser.parse_args(["--model-path", folder, *words])
    except SystemExit:
        problem = said.getvalue().partition("error: ")[2]
        raise BadUsage(f"SGLang does not take these --sglang-args: {problem}") from None
    if given.model_path != folder and not is_same_model(given.model_path, model["name"]):
        raise BadUsage("--sglang-args names another model. Leave out --model-path.")
    revision = model["name"].partition("@")[2] or "main"
    if given.revision not in (None, revision) and not os.path.isdir(model["name"]):  # noqa: PTH112
        raise BadUsage("--sglang-args names another revision of the model. Check it as MODEL@REVISION.")
    if given.config:
        raise BadUsage("--sglang-args takes no --config, since the report lists the flags. Write them out.")
    if given.trust_remote_code and not model["trust_remote_code"]:
        raise BadUsage(
            "--sglang-args has --trust-remote-code. To run the model's code, give it to parity too."
        )
    kept = (
        spelled(flag, values)
        for flag, values in grouped(words)
        if not (is_of_the_engine(flag) or is_about_adapters(flag))
    )
    ours = ["--model-path", folder, "--device", "cpu", "--log-level", "error"]
    ours += ["--trust-remote-code"] if model["trust_remote_code"] else []
    return server_args.prepare_server_args([*(word for each in kept for word in each), *ours])


class App:
    """SGLang keeps one model in global variables, so `activate` comes before each request."""

    _active: App | None = None
    asgi = http_server.app

    def __init__(self, model: Json) -> None:
        App._active = None
        if plain_value(os.environ.get("SGLANG_RUST_SERVER", "")) == "1":
            raise Unavailable(
                "SGLANG_RUST_SERVER selects another tokenizer and template engine, which run only beside "
                "its engine. Check that server by its URL"
            )
        try:
            self.args = _arguments(model)
            if self.args.tokenizer_backend == "fastokens":
                import_module("fastokens")  # SGLang's own error tells to install it in the wrong place.
            runtime_context.publish(self.args, role="tokenizer")
            self.manager, self._templates = engine.init_tokenizer_manager(self.args, None, _Manager)
        except (BadUsage, ImportError):
            raise
        except Exception as error:
            raise Unavailable(
                f"SGLang {sglang.__version__} does not start on this model with these flags, without a GPU",
                f"{type(error).__name__}: {error}",
            ) from None
        with driving():
            manager, templates = self.manager, self._templates
            self.chat = manager.serving_chat_class(manager, templates)
            self._routes = {
                "chat": self.chat,
                "completion": http_server.OpenAIServingCompletion(manager, templates),
                "tokenize": http_server.OpenAIServingTokenize(manager, templates),
                "detokenize": http_server.OpenAIServingDetokenize(manager),
            }

    def activate(self) -> None:
        if App._active is self:
            return
        with driving():
            runtime_context.publish(self.args, role="tokenizer")
            if detected := getattr(self.manager, "detected", None):
                self.manager.record_config_updates("template-detection", **detected)
            limits = {name: getattr(self.manager, name) for name in ("max_req_len", "max_req_input_len")}
            http_server.set_global_state(http_server._GlobalState(self.manager, self._templates, limits))
            for name, route in self._routes.items():
                setattr(self.asgi.state, f"openai_serving_{name}", route)
        App._active = self
