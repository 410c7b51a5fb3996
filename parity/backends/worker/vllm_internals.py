"""All that we use of vLLM beyond its flags, its routes and its plug-in interface, each with its reason.

tests/backends/test_differential.py compares what these calls give with a real `vllm launch render`.
Nothing here is optional: a name that vLLM has dropped raises an error.
"""

from __future__ import annotations

import asyncio
import os
import socket
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import vllm

from .adapter import Json
from .templates import frozen_clock
from .vllm_config import STAND_IN_ARCHITECTURE
from .vllm_releases import STATISTICS_KEYWORDS, home_of

_HARMONY_DATE = "VLLM_SYSTEM_START_DATE"
_OUR_PLUGIN = "parity"


# The argument parser. The `vllm` command builds it and then starts a server, with nothing in between.


def parser_class() -> Any:
    return import_module("vllm.utils.argparse_utils").FlexibleArgumentParser


def with_serve_flags(parser: Any) -> Any:
    return import_module("vllm.entrypoints.cli.launch").make_arg_parser(parser)


def config_words(parser: Any, file: str) -> list[str]:
    return list(parser.load_config_file(file))


def validate(args: Namespace) -> None:
    import_module("vllm.entrypoints.cli.launch").validate_parsed_serve_args(args)


# Start-up with no device, no model code and no socket. No flag asks for any of these.


@cache
def use_no_device() -> None:
    """Call it before anything else here. It holds where there is a GPU too, which we must not occupy."""
    from vllm import platforms
    from vllm.platforms.interface import UnspecifiedPlatform

    class NoDevice(UnspecifiedPlatform):  # type: ignore[misc]
        device_type = "cpu"

        @classmethod
        def import_kernels(cls) -> None:
            """A CPU build's kernels may need instructions that this machine lacks."""

    platforms.current_platform = NoDevice()


@cache
def _stand_in_model() -> Any:
    from torch import nn

    class TokenizerOnly(nn.Module):  # type: ignore[misc]
        """Has the shape of a text model."""

        def __init__(self, *, vllm_config: Any, prefix: str = "") -> None: ...
        def embed_input_ids(self, input_ids: Any) -> None: ...
        def forward(self, input_ids: Any, positions: Any) -> None: ...
        def compute_logits(self, hidden_states: Any) -> None: ...

    vllm.ModelRegistry.register_model(STAND_IN_ARCHITECTURE, TokenizerOnly)
    return vllm.ModelRegistry.models[STAND_IN_ARCHITECTURE]


@cache
def _real_models() -> Json:
    return dict(vllm.ModelRegistry.models)


def skip_model_code(architectures: Iterable[str]) -> None:
    """Spares the 30 s in which vLLM inspects a model's class, which --model-class-overrides would not.

    vLLM picks the tokenizer mode and the renderer by the architecture's name, which stays the real one.
    As a text model it also refuses images, so a URL in a user's chat is never fetched.
    """
    vllm.ModelRegistry.models.update(dict.fromkeys([*_real_models(), *architectures], _stand_in_model()))


def model_class(architectures: Iterable[str]) -> Any:
    """Imports vLLM's own class for a model. It is None if vLLM has none, or cannot import it here."""
    try:
        return next(_real_models()[each] for each in architectures if each in _real_models()).load_model_cls()
    except Exception:
        return None


def with_model_code() -> AbstractContextManager[object]:
    """Undoes `skip_model_code` for a while."""
    real = {**_real_models(), STAND_IN_ARCHITECTURE: _stand_in_model()}
    return patch.dict(vllm.ModelRegistry.models, real, clear=True)


@contextmanager
def without_needless_waits(is_local: bool) -> Iterator[None]:
    """Shortens the steps of vLLM's start-up that bear on no answer."""
    from vllm.config import ModelConfig
    from vllm.transformers_utils import config

    pooling = home_of("maybe_make_thread_pool")
    fill = pooling.maybe_make_thread_pool
    retry = partial(config.with_retry, retry_delay=0) if is_local else config.with_retry
    with (
        # The pool of deep copies of the tokenizer grows on demand, and each copy takes as long as a load.
        patch.object(pooling, "maybe_make_thread_pool", lambda tokenizer, copies: fill(tokenizer)),
        # This imports the GPU kernels. `vllm launch render` throws its result away.
        patch.object(ModelConfig, "_verify_quantization", lambda _: None),
        # vLLM sleeps for two seconds before it looks again for a config that a folder does not have.
        patch.object(config, "with_retry", retry),
    ):
        yield


def without_second_tokenizer() -> AbstractContextManager[object]:
    """vLLM looks for a processor's chat template. For a text model, AutoProcessor ends by loading the
    tokenizer once more, and vLLM then drops that, since it is no processor. So it may be any object.
    """
    stand_in = SimpleNamespace(from_pretrained=lambda *_, **__: object())
    return patch("transformers.models.auto.processing_auto.AutoTokenizer", stand_in)


def config_reader() -> Callable[[str], object]:
    """vLLM knows more types of config than transformers does, and only its reader tells which."""
    from vllm.transformers_utils.config import get_config

    return partial(get_config, trust_remote_code=False)


def redirected(name: str) -> str:
    """Returns what VLLM_MODEL_REDIRECT_PATH makes of a model's name. vLLM tells only after its start-up."""
    return str(import_module("vllm.transformers_utils.utils").maybe_model_redirect(name))


def prepare(args: Namespace) -> None:
    """Loads and checks the parsers that the flags name. vLLM does so in the step that binds its socket."""
    home = home_of("setup_server")
    with patch.object(home, "create_server_socket", lambda *_, **__: socket.socket()):
        home.setup_server(args, reuse_port=False)[1].close()


def new_application(args: Namespace, tasks: tuple[str, ...]) -> Any:
    return home_of("build_app").build_app(args, tasks)


def new_pooling_application(args: Namespace, tasks: tuple[str, ...], model_config: Any) -> Any:
    """Which pooling routes there are depends on the model. They would ask us for the API key."""
    with patch.dict(os.environ, VLLM_API_KEY=""):
        return home_of("build_app").build_app(args, tasks, model_config)


def run_render_server(args: Namespace) -> Any:
    """Returns the coroutine of `vllm launch render`, whose command would not start without a device."""
    return import_module("vllm.entrypoints.cli.launch").run_launch_fastapi(args)


# The engine. The derender routes decode with the slow detokenizer, and keep special tokens whenever a
# parser is set. So they hide a repeated prompt and stripped tags, and a stream takes them 3 ms a token.


def _engine_request(prompt: list[int], sampling_params: Any) -> Any:
    from vllm.v1.engine import EngineCoreRequest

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


class ScriptedEngine:
    """Stands in for the model and the scheduler alone: it samples the IDs in `steps`, one list at a time.

    vLLM's own output processor turns them into text, and vLLM's own start-up builds the routes around it.
    """

    errored, input_processor, io_processor = False, None, None

    def __init__(self, vllm_config: Any) -> None:
        from vllm.renderers import renderer_from_config

        self.vllm_config, self.model_config = vllm_config, vllm_config.model_config
        self.renderer = renderer_from_config(vllm_config)
        self.steps: list[list[int]] = []
        self.misfits: list[str] = []
        """How vLLM and this class did not fit together. A route would report that as a mere refusal."""

    def __getattr__(self, name: str) -> NoReturn:
        self.misfits.append(f"it asks its engine for `{name}`")
        raise AttributeError(name)

    def check_admission(self, sequences: int) -> None:
        """There is no queue that could be full."""

    async def is_tracing_enabled(self) -> bool:
        return False

    def _output_processor(self) -> Any:
        from vllm.v1.engine.output_processor import OutputProcessor

        for keyword in STATISTICS_KEYWORDS:
            try:
                return OutputProcessor(self.renderer.tokenizer, **{keyword: False})
            except TypeError as error:
                failure = error
        raise failure

    async def generate(self, prompt: Json, sampling_params: Any, *_: Any, **__: Any) -> AsyncIterator[Any]:
        try:
            from vllm.v1.engine import EngineCoreOutput, FinishReason

            processor = self._output_processor()
            processor.add_request(_engine_request(prompt["prompt_token_ids"], sampling_params), None)
            reasons = [*(None for _ in self.steps[1:]), FinishReason.STOP]
            sampled = [
                EngineCoreOutput("parity", list(ids), finish_reason=reasons[number])
                for number, ids in enumerate(self.steps)
            ]
            process = processor.process_outputs
        except (ImportError, AttributeError, TypeError, KeyError) as error:
            self.misfits.append(f"{type(error).__name__}: {error}")
            raise
        for each in sampled:
            for output in process([each]).request_outputs:
                yield output

    def stream(self, case: Json) -> str:
        """Returns the text that one of the engine's two detokenizers streams for these IDs."""
        from vllm.v1.engine.detokenizer import IncrementalDetokenizer, SlowIncrementalDetokenizer

        params = vllm.SamplingParams(skip_special_tokens=case["skip_special_tokens"], stop=case["stop"])
        start = SlowIncrementalDetokenizer if case["slow"] else IncrementalDetokenizer.from_new_request
        detokenizer = start(self.renderer.tokenizer, _engine_request(case["prompt"], params))
        deltas = []
        for token in case["output"]:
            if detokenizer.update([token], False) is not None:
                break
            deltas.append(detokenizer.get_next_output_text(False, True))
        return "".join(deltas) + str(detokenizer.get_next_output_text(True, True))


async def fill_state(engine: ScriptedEngine, state: Any, args: Namespace, tasks: tuple[str, ...]) -> None:
    """Has vLLM build its request handlers, so that it is vLLM that hands each flag to each of them."""
    await home_of("init_app_state").init_app_state(engine, state, args, tasks)


class FrontEnd:
    """What no route tells of one model's request handlers, or tells too slowly."""

    def __init__(self, engine: ScriptedEngine, state: Any) -> None:
        from vllm.renderers.hf import HfRenderer
        from vllm.tokenizers.registry import tokenizer_args_from_config

        self._renderer, online, config = engine.renderer, state.online_renderer, engine.model_config
        self.tokenizer = self._renderer.get_tokenizer()
        self.mode: str = "harmony" if online.use_harmony else tokenizer_args_from_config(config)[0]
        self.reads_template = type(self._renderer) is HfRenderer and not online.use_harmony
        self.has_parser = online.parser is not None
        self.reasoning_parser: str = engine.vllm_config.structured_outputs_config.reasoning_parser
        self.max_model_len: int = config.max_model_len
        self.is_pooling = config.runner_type == "pooling"
        self.prompt: str | None = None
        """The text of the last chat. A route returns only its IDs, and a diagnosis wants both."""
        self._preprocess, online.preprocess_chat = online.preprocess_chat, self._keep_prompt

    async def _keep_prompt(self, *arguments: Any, **options: Any) -> Any:
        conversation, inputs = await self._preprocess(*arguments, **options)
        self.prompt, self.engine_input = inputs[0].get("prompt"), inputs[0]
        return conversation, inputs

    def encode(self, prompt: Json, **options: Any) -> Any:
        """Returns a prompt's IDs, at any length. /tokenize takes ten times as long, and has a limit."""
        from vllm.renderers import TokenizeParams

        params = TokenizeParams(max_total_tokens=None, max_output_tokens=0, **options)
        return self._renderer.render_cmpl([prompt], params)[0]["prompt_token_ids"]

    @contextmanager
    def on_date(self, date: str) -> Iterator[None]:
        """Freezes the clock that a template or Harmony reads. No request can."""
        if self.mode != "harmony" or _HARMONY_DATE in os.environ:
            with frozen_clock(date):
                yield
        else:
            with patch.dict(os.environ, {_HARMONY_DATE: date}):
                yield

    def close(self) -> None:
        self._renderer.shutdown()


def harmony_loader() -> Callable[[], object]:
    """Harmony loads its vocabulary at the first chat, where a failure would look like a refusal."""
    from vllm.entrypoints.openai.parser.harmony_utils import get_encoding

    return get_encoding  # type: ignore[no-any-return]


# The choice of a front end, which `vllm serve` makes before there is any route.


def rust_front_end_setting() -> bool | None:
    """Returns what vLLM makes of VLLM_USE_RUST_FRONTEND. None is `auto`."""
    return import_module("vllm.envs").VLLM_USE_RUST_FRONTEND  # type: ignore[no-any-return]


def rust_front_end_path() -> str | None:
    return import_module("vllm.envs").VLLM_RUST_FRONTEND_PATH  # type: ignore[no-any-return]


def front_end_chooser() -> Callable[[Namespace, bool], tuple[bool, str | None]]:
    """Returns a function that tells whether `auto` takes the Rust front end, and if not, why.

    vLLM stays with Python where any plug-in is installed. Ours counts only if the deployment uses it.
    """
    from vllm.entrypoints.launchers.frontend_selection import resolve_frontend

    def choose(args: Namespace, counts_our_plugin: bool) -> tuple[bool, str | None]:
        plugins = {}
        if not counts_our_plugin and "VLLM_PLUGINS" not in os.environ:
            groups = ("vllm.general_plugins", "vllm.stat_logger_plugins")
            names = {each.name for group in groups for each in entry_points(group=group)}
            plugins["VLLM_PLUGINS"] = ",".join(names - {_OUR_PLUGIN})
        # The choice depends on the model's real class, as on whether it takes images.
        with patch.dict(os.environ, plugins), with_model_code():
            decision = resolve_frontend(args)
        if decision.warn:
            raise RuntimeError(decision.reason)
        return decision.frontend == "rust", decision.reason

    return choose


# The smoke run's real engine.


def download_weights(args: Namespace) -> None:
    """Fetches just the files that the engine will read, since a repository may hold its weights twice."""
    from vllm.model_executor.model_loader import get_model_loader

    engine_args = vllm.AsyncEngineArgs.from_cli_args(args)
    model_config = engine_args.create_model_config()
    get_model_loader(engine_args.create_load_config()).download_model(model_config)


class RunningServer:
    """`vllm serve` with its engine, listening to nobody. The guards need its tokenizer in this process."""

    def __init__(self, args: Namespace, loop: asyncio.AbstractEventLoop) -> None:
        started, self._stopped, self._loop = loop.create_future(), loop.create_future(), loop

        async def serve_nobody(app: Any, *_: Any, **__: Any) -> Any:
            started.set_result(app)
            await self._stopped
            return asyncio.sleep(0)

        home = home_of("run_server")
        with patch.object(home, "serve_http", serve_nobody):
            self._server = loop.create_task(home.run_server(args))
            loop.run_until_complete(asyncio.wait([started, self._server], return_when="FIRST_COMPLETED"))
        if self._server.done():
            self._server.result()  # Raises what stopped it.
        self.app = started.result()
        self.engine, self.config = self.app.state.engine_client, self.app.state.vllm_config
        self.has_parser = self.app.state.online_renderer.parser is not None

    def stop(self) -> None:
        self._stopped.set_result(None)
        self._loop.run_until_complete(self._server)
