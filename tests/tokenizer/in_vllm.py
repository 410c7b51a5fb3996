"""The part of `test_vllm.py` that runs inside vLLM's processes."""

import hashlib
import json
import os
import sys
from importlib import import_module
from pathlib import Path

from parity.tokenizer.counts import calls

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
GRAMMAR_BACKENDS = ("Xgrammar", "Guidance", "Outlines")


async def report_calls(request, call_next):
    response = await call_next(request)
    response.headers["core-calls"] = json.dumps(calls)
    return response


def allowed_tokens(backend, config, tokenizer):
    """Walks a JSON schema as vLLM's engine does, and returns a digest of the tokens allowed at each step."""
    from vllm.v1.structured_output.backend_types import StructuredOutputOptions
    from vllm.v1.structured_output.utils import allocate_token_bitmask

    module = import_module(f"vllm.v1.structured_output.backend_{backend.lower()}")
    engine = getattr(module, f"{backend}Backend")(config, tokenizer=tokenizer, vocab_size=len(tokenizer))
    grammar = engine.compile_grammar(StructuredOutputOptions.JSON, json.dumps(SCHEMA))
    bitmask, steps = allocate_token_bitmask(1, len(tokenizer)), []
    for piece in ['{"', "port", '":', '▁"', "é", "你", '"}']:
        grammar.fill_bitmask(bitmask, 0)
        accepted = grammar.accept_tokens("x", [tokenizer.convert_tokens_to_ids(piece)])
        steps.append([accepted, hashlib.sha256(bitmask.numpy().tobytes()).hexdigest()])
    return steps


def run(model, text, mode, **overrides):
    import tokenizers
    from transformers import PreTrainedTokenizerBase
    from vllm import SamplingParams
    from vllm.config import DeviceConfig, ModelConfig, VllmConfig
    from vllm.renderers import ChatParams, TokenizeParams, renderer_from_config
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

    config = ModelConfig(model=model, tokenizer_mode=mode, **overrides)
    config = VllmConfig(model_config=config, device_config=DeviceConfig("cpu"))
    renderer = renderer_from_config(config)
    tokenizer = renderer.tokenizer
    ids = tokenizer.encode(text)

    def detokenizer(**sampling):
        unused = dict.fromkeys(
            ["mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"]
        )
        parameters = SamplingParams(**sampling)
        request = EngineCoreRequest(
            request_id="x", prompt_token_ids=ids, sampling_params=parameters, arrival_time=0.0, **unused
        )
        return IncrementalDetokenizer.from_new_request(tokenizer, request)

    def stream(output, **sampling):
        live = detokenizer(**sampling)
        return [
            (live.update([token_id], False), live.get_next_output_text(False, True)) for token_id in output
        ]

    chat = [{"role": "user", "content": text}]
    cut = TokenizeParams(max_total_tokens=100, truncate_prompt_tokens=3)
    operations = {
        "completion": lambda: renderer.render_cmpl([{"prompt": text}])[0]["prompt_token_ids"],
        "truncated": lambda: renderer.render_cmpl([{"prompt": text}], cut)[0]["prompt_token_ids"],
        "chat": lambda: renderer.render_chat([chat], ChatParams())[1][0]["prompt_token_ids"],
        "decode": lambda: tokenizer.decode(ids),
        "stream": lambda: stream(ids),
        # A line break and half an emoji: the stream fails, and vLLM knows the error and starts a new one.
        "broken stream": lambda: stream([264, 13, 243, 162, 1318, 264]),
        "stream without spaces": lambda: stream(
            [2, 2, *ids], skip_special_tokens=False, spaces_between_special_tokens=False
        ),
    }
    results, answered = {}, {}
    for name, operation in operations.items():
        before = dict(calls)
        results[name] = operation()
        answered[name] = [kind for kind in calls if calls[kind] > before[kind]]
    untouched = {
        "backend": type(tokenizer._tokenizer) is tokenizers.Tokenizer,
        "loader": not hasattr(PreTrainedTokenizerBase.from_pretrained, "__wrapped__"),
        "stream": tokenizers.decoders.DecodeStream.__module__.startswith("tokenizers"),
    }
    return {
        "results": results,
        "answered": answered,
        "grammars": {backend: allowed_tokens(backend, config, tokenizer) for backend in GRAMMAR_BACKENDS},
        "untouched": untouched,
        "detokenizer": type(detokenizer()).__name__,
    }


def embed(model, text, mode):
    """Returns what an embedder is given for a text and for a pair, and how often our core encoded."""
    from vllm.config import DeviceConfig, ModelConfig, VllmConfig
    from vllm.renderers import TokenizeParams, renderer_from_config

    config = ModelConfig(model=model, tokenizer_mode=mode, runner="pooling")
    renderer = renderer_from_config(VllmConfig(model_config=config, device_config=DeviceConfig("cpu")))
    limits = [TokenizeParams(max_total_tokens=100, truncate_prompt_tokens=most) for most in (None, 4)]
    before = calls["encode"]
    prompts = [renderer.render_cmpl([{"prompt": text}], limit)[0]["prompt_token_ids"] for limit in limits]
    pair = dict(renderer.tokenizer(text, text[::-1], return_token_type_ids=True))
    return {
        "results": [prompts, pair, renderer.tokenizer.decode(prompts[0])],
        "ours": calls["encode"] - before,
    }


def main(model, text, report, *embedders):
    from vllm.plugins import load_general_plugins, load_plugins_by_group

    load_general_plugins()
    runs = {"not asked": run(model, text, "auto"), "mode": run(model, text, "parity")}
    runs["embedders"] = [[embed(each, text, mode) for mode in ("auto", "parity")] for each in embedders]
    os.environ["PARITY_USE_RUST"] = "1"
    load_plugins_by_group("vllm.general_plugins")["parity"]()
    # Another spelling of the folder, since vLLM keeps the tokenizers that it has loaded.
    runs["variable"] = run(model, text, "auto", tokenizer=model + "/.")
    Path(report).write_text(json.dumps(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
