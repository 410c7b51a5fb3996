"""The web application of `vllm serve` for one model, within this process, around a scripted engine."""

from __future__ import annotations

import asyncio
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import vllm

from . import vllm_config
from . import vllm_internals as internals
from .adapter import BadUsage, Json, Unavailable, Unsupported
from .asgi_client import AsgiClient, NoSuchRoute
from .chat_client import no_render_route
from .vllm_arguments import GivenFlags, flags_of_our_options, parse
from .vllm_flags import is_harmless, is_not_run, spelled
from .vllm_images import taking_images
from .vllm_releases import cannot_drive, driving

_TASKS = ("generate", "render")
_LONGEST_ERROR = 300
_CODE_IS_MISSING = ("ImportError", "ModuleNotFoundError", "OSError")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


@cache
def _application() -> Any:
    """Returns the routes, which all models share. They find a model's handlers in the `state` attribute."""
    with patch.dict(os.environ, VLLM_API_KEY=""):  # The routes would ask us for that key.
        return internals.new_application(parse("model", []), _TASKS)


def load_plugins() -> None:
    """Readies vLLM for a process that has no device."""
    with driving():
        internals.use_no_device()
        from vllm.plugins import load_general_plugins

        load_general_plugins()


def _is_readable(folder: str) -> bool:
    with driving():
        read = internals.config_reader()
    try:
        read(folder)
    except Exception:  # A type that needs remote code, or a newer transformers.
        return False
    return True


class _SetUp(NamedTuple):
    """One way to start vLLM on a model."""

    config_folder: str
    has_own_config: bool
    runs_model_code: bool = False
    takes_images: bool = False


def _redirected_name(model: Json) -> str | None:
    """Returns the name as it was typed, if vLLM looks it up and loads other files in its place."""
    name: str = model["source"] if model["source"] != model["folder"] else model["name"]
    with driving():
        return None if internals.redirected(name) == name else name


def _may_stand_in(model: Json, failure: str, trusts_code: bool) -> bool:
    """Tells whether a config failed for want of something here. Any other fails in the deployment too."""
    own = vllm_config.own_config(model)
    if not (own.get("model_type") and (named := vllm_config.architectures(model))):
        return True
    if trusts_code and own.get("auto_map"):
        return failure.startswith(_CODE_IS_MISSING)
    return not _is_readable(vllm_config.stand_in_folder(model, own["model_type"], named))


def _host(model: Json) -> Json:
    """An adapter is served with its base model's config and processor."""
    is_own = model["config_folder"] == model["folder"]
    return model if is_own else {**model, "folder": model["config_folder"], "files": ()}


def _set_ups(model: Json) -> Iterator[_SetUp]:
    """Yields the ways to try, the truest to the deployment and the quickest first."""
    redirected = _redirected_name(model)
    if model["kind"] == "vision" and vllm_config.architectures(_host(model)):
        host = redirected or vllm_config.folder_as_served(_host(model))
        yield _SetUp(host, True, runs_model_code=True, takes_images=True)
    # The base model's files also say how an adapter's tokens are pooled, and how many it is given.
    pools_by_host = model["kind"] in vllm_config.POOLING_TASKS and _host(model) is not model
    if pools_by_host and not redirected:
        yield _SetUp(model["config_folder"], True)
    if folder := redirected or vllm_config.own_config_folder(model):
        yield _SetUp(folder, True)
        # Some architectures check their config against what only their real class has.
        yield _SetUp(folder, True, runs_model_code=True)
    if redirected:
        return
    named = vllm_config.architectures(model) or [vllm_config.STAND_IN_ARCHITECTURE]
    model_type = vllm_config.own_config(model).get("model_type") or "llama"
    folder = vllm_config.stand_in_folder(model, model_type, named)
    # vLLM picks nothing by a type that it cannot read. The tokenizer's loader reads the folder's own config.
    yield _SetUp(
        folder if _is_readable(folder) else vllm_config.stand_in_folder(model, "llama", named), False
    )


def _is_read_from_the_hub(model: Json, given: Namespace | None) -> bool:
    """vLLM finds Mistral's files in the hub's list, and takes a list that failed for an empty one.

    So it is given the folder of such a model, unless its flags name another commit.
    """
    if model["source"] == model["folder"]:
        return False
    named = {given.revision, given.tokenizer_revision} if given else set()
    checked = {None, model["revision"], model["name"].partition("@")[2] or "main"}
    return not (model["has_mistrals_files"] and named <= checked)


def _command_line(model: Json, set_up: _SetUp, words: list[str], given: Namespace | None) -> list[str]:
    """Returns the MODEL and the ARGS of `vllm serve`. Of two flags with one name, the later one counts."""
    from huggingface_hub import constants as hub

    served, on_hub = set_up.config_folder, _is_read_from_the_hub(model, given)
    before: list[str] = []
    after = [] if set_up.runs_model_code else vllm_config.runner_flags(model)
    after += ["--language-model-only"] if set_up.runs_model_code and not set_up.takes_images else []
    after += [*spelled("--served-model-name", [model["name"]]), "--renderer-num-workers", "1"]
    after += ["--fingerprint-mode", "none"]  # A reply's fingerprint is a digest for which vLLM loads kernels.
    if given and given.revision and on_hub:
        served = model["source"]
    elif not (given and given.tokenizer) and served != _redirected_name(model):
        # Offline, vLLM too reads the cached folder, in which it sees the files that the hub would list.
        by_name = on_hub and not hub.HF_HUB_OFFLINE
        before += ["--tokenizer", model["source"] if by_name else vllm_config.folder_as_served(model)]
        before += ["--tokenizer-revision", model["revision"]] if model["revision"] else []
    return [served, *before, *words, *after, *flags_of_our_options(model)]


class App:
    """`command_line` is what follows `vllm serve`, and `args` is what vLLM made of it."""

    def __init__(self, model: Json) -> None:
        load_plugins()
        with driving():
            internals.skip_model_code(vllm_config.architectures(model))
            self._app = _application()
        self._model, self._client, self.given = model, AsgiClient(self._app, _loop()), GivenFlags(model)
        words = self.given.words(lambda flag: is_harmless(flag) or is_not_run(flag))
        of_own_config: str | None = None
        self.image_problem: str | None = "config.json names no architecture"
        trusts_code = model["trust_remote_code"] or self.given.args.trust_remote_code
        for set_up in _set_ups(model):
            if of_own_config and not (
                set_up.has_own_config or _may_stand_in(model, of_own_config, trusts_code)
            ):
                break
            failure = self._start(set_up, words)
            if failure is None:
                self.config_problem = None if set_up.has_own_config else of_own_config
                """Why vLLM did not start on the model's own config, if a stand-in took its place."""
                self.image_problem = None if set_up.takes_images else self.image_problem
                return
            if words and self._start(set_up, []) is None:
                raise BadUsage(f"vLLM does not start with these --serve-args: {failure}")
            if set_up.takes_images:
                self.image_problem = failure
            elif set_up.has_own_config:
                of_own_config = of_own_config or failure
        plain = vllm_config.stand_in_folder(model, "llama", [vllm_config.STAND_IN_ARCHITECTURE])
        if on_any_model := self._start(_SetUp(plain, False), []):
            raise cannot_drive(vllm.__version__, on_any_model)
        raise Unavailable(
            f"vLLM {vllm.__version__} does not start on this model's config.json here "
            f"({of_own_config or failure}). If it does where you serve, check that running server"
        )

    def _start(self, set_up: _SetUp, words: list[str]) -> str | None:
        """Returns the error, if vLLM does not start in this way."""
        from starlette.datastructures import State

        served, *flags = _command_line(self._model, set_up, words, self.given.args if words else None)
        # A template in a request is one of our own experiments.
        args, state = parse(served, [*flags, "--trust-request-chat-template"]), State()
        named = vllm_config.architectures(_host(self._model))
        try:
            with (
                internals.without_needless_waits(Path(args.tokenizer or served).is_dir()),
                internals.with_model_code()
                if set_up.runs_model_code
                else internals.without_second_tokenizer(),
                taking_images(args, named) if set_up.takes_images else nullcontext(),
            ):
                internals.prepare(args)
                engine = internals.ScriptedEngine(
                    vllm.AsyncEngineArgs.from_cli_args(args).create_engine_config()
                )
                _loop().run_until_complete(internals.fill_state(engine, state, args, _TASKS))
        except (Unavailable, Unsupported):
            raise
        except Exception as error:
            return " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_ERROR]
        with driving():
            self.front_end = internals.FrontEnd(engine, state)
        self.engine, self._state, self.command_line, self.args = engine, state, [served, *flags], args
        return None

    @property
    def state(self) -> Any:
        """This model's request handlers."""
        return self._state

    @contextmanager
    def _asking(self) -> Iterator[None]:
        self._app.state, self.front_end.prompt = self._state, None
        self.engine.misfits.clear()
        try:
            yield
        except NoSuchRoute as error:
            raise cannot_drive(vllm.__version__, str(error)) from None
        except Exception:
            if self.engine.misfits:
                raise cannot_drive(vllm.__version__, self.engine.misfits[0]) from None
            raise

    def post(self, path: str, body: Json) -> Any:
        """Returns a route's reply. What the server would turn down raises a `Refusal`."""
        with self._asking():
            return self._client.call(path, body)

    def post_if_offered(self, path: str, body: Json) -> Any:
        """Like `post`, for a route that needs the model's name, and that not every vLLM has."""
        with self._asking():
            try:
                return self._client.call(path, {**body, "model": self._model["name"]})
            except NoSuchRoute:
                raise no_render_route(path) from None

    def generate(self, path: str, body: Json, steps: list[list[int]]) -> list[Json]:
        """Returns the reply, or the chunks of its stream, when the model samples these IDs step by step."""
        self.engine.steps = steps
        with self._asking():
            return self._client.replies(path, body)
