"""Registers a model with Dynamo's front end, and answers each prompt with one token as an engine.

Run it with Dynamo's packages on the path, as `python dynamo_worker.py FOLDER NAME`.
"""

import asyncio
import sys

from dynamo.llm import ModelInput, ModelType, WorkerType, register_model
from dynamo.runtime import DistributedRuntime


async def generate(request):
    yield {"token_ids": request["token_ids"][-1:], "finish_reason": "length"}


async def main(folder, name):
    runtime = DistributedRuntime(asyncio.get_running_loop(), "file", "tcp")
    endpoint = runtime.endpoint(f"dynamo.{name}.generate")
    kinds = ModelType.Chat | ModelType.Completions
    await register_model(
        ModelInput.Tokens,
        kinds,
        endpoint,
        folder,
        name,
        worker_type=WorkerType.Aggregated,
        ignore_weights=True,
    )
    await endpoint.serve_endpoint(generate)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
