"""Loads a model on the real vLLM with one thing changed at a time, as a later release might change it.

usage: in_changed_vllm.py FOLDER. It prints what each change led to, as JSON.
"""

import json
import sys
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from parity.backends import LoadOptions
from parity.backends.pool import describe_for_worker
from parity.backends.worker import vllm_app
from parity.backends.worker.adapter import Unavailable
from parity.backends.worker.asgi_client import AsgiClient
from parity.backends.worker.vllm_local import Vllm
from parity.backends.worker.vllm_releases import home_of
from parity.models import resolve_model

PARSER = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")


def renamed_key(key):
    """To a server that has renamed a key, ours is an unknown one."""
    post = AsgiClient._post
    return patch.object(
        AsgiClient,
        "_post",
        lambda self, path, body: post(self, path, {"old" if k == key else k: v for k, v in body.items()}),
    )


def moved_route(moved):
    post = AsgiClient._post
    return patch.object(
        AsgiClient, "_post", lambda self, path, body: post(self, path + "-old" * (path == moved), body)
    )


@contextmanager
def dropped(owner, name):
    value = getattr(owner, name)
    delattr(owner, name)
    try:
        yield
    finally:
        setattr(owner, name, value)


def without_keyword(owner, keyword):
    real = owner.__init__

    def init(self, *arguments, **options):
        if keyword in options:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        real(self, *arguments, **options)

    return patch.object(owner, "__init__", init)


def changes():
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP, VerifyAndUpdateConfig
    from vllm.renderers import hf
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer
    from vllm.v1.engine.output_processor import OutputProcessor

    class FailingHook(VerifyAndUpdateConfig):
        @staticmethod
        def verify_and_update_config(vllm_config):
            raise RuntimeError("the hook failed")

    async def asks_for_more(self, *_, **__):
        self.engine_client.reserve_seat()

    return {
        "nothing": nullcontext(),
        "tool_parser": without_keyword(OpenAIServingChat, "tool_parser"),
        "collect_stats": patch.object(OutputProcessor, "__init__", lambda self, tokenizer, *, count: None),
        "reserve_seat": patch.object(OpenAIServingChat, "create_chat_completion", asks_for_more),
        "chat_template_kwargs": renamed_key("chat_template_kwargs"),
        "truncate_prompt_tokens": renamed_key("truncate_prompt_tokens"),
        "/v1/chat/completions": moved_route("/v1/chat/completions"),
        "HfRenderer": dropped(hf, "HfRenderer"),
        "from_new_request": dropped(IncrementalDetokenizer, "from_new_request"),
        "init_app_state": dropped(home_of("init_app_state"), "init_app_state"),
        "the hook failed": patch.dict(MODELS_CONFIG_MAP, LlamaForCausalLM=FailingHook),
    }


def outcome(model):
    case = {"messages": [{"role": "user", "content": "a"}], "output": [70, 1], "tools": None}
    case |= {"template_kwargs": {}, "skip_special_tokens": True, "tokens_per_delta": None}
    try:
        return {"answer": Vllm(model).reply({**case, "date": "2020-01-01"})}
    except Unavailable as error:
        return {"not_run": str(error)}


if __name__ == "__main__":
    described = describe_for_worker(resolve_model(sys.argv[1]), LoadOptions(serve_args=PARSER))
    vllm_app.load_plugins()
    outcomes = {}
    # No change here is fixed by the model's real class, which vLLM would take 30 s to inspect.
    with patch.object(vllm_app.internals, "with_model_code", nullcontext):
        for name, change in changes().items():
            with change:
                outcomes[name] = outcome(described)
    print(json.dumps(outcomes))
