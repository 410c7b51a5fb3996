"""Writes inputs/served.jsonl: what vLLM's own /v1/responses and /v1/messages reply, whole and streamed.

Run it as `python -m tests.apis.record_log`. The tests read the file, which spares them a second vLLM.
"""

import json
import os
from itertools import product
from pathlib import Path

from parity.backends import LoadOptions
from parity.backends.backend import QUIET
from parity.backends.pool import describe_for_worker
from parity.models import resolve_model

INPUTS = Path(__file__).with_name("inputs")
FLAGS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "deepseek_r1")
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>'
ANSWERS = {
    "system": "<think>\nThey leave.\n</think>\nGoodbye, and fair winds.<|im_end|>",
    "tools": f"<think>\nUse the tool.\n</think>\n{CALL}<|im_end|>",
}


def rows():
    from parity.backends.worker.vllm_app import App

    model = describe_for_worker(resolve_model("HuggingFaceTB/SmolLM3-3B"), LoadOptions(serve_args=FLAGS))
    app = App(model)
    spelled = {row["name"]: row for row in map(json.loads, (INPUTS / "three-apis.jsonl").open())}
    for api, stream, (name, answer) in product(("responses", "messages"), (False, True), ANSWERS.items()):
        output = app.front_end.tokenizer.encode(answer)
        request = spelled[name][api] | {"model": model["name"], "stream": stream}
        if api == "responses":
            request, beside = request | {"enable_response_messages": True}, {}
        else:
            request |= {"max_tokens": 100}
            prompt = app.post("/v1/messages/render", request)["token_ids"]
            beside = {"prompt_token_ids": prompt, "token_ids": output}
        app.engine.steps = [[each] for each in output]
        with app._asking():
            text = app._client._post(f"/v1/{api}", request)
        yield {"request": request, "response": text if stream else json.loads(text), **beside}


if __name__ == "__main__":
    os.environ.update(QUIET)
    (INPUTS / "served.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows()))
