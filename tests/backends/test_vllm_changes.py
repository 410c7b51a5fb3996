"""When vLLM changes under us, the check does not run, and says so once. It never passes on less."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from parity.backends.backend import QUIET
from parity.backends.worker.vllm_flags import HARMLESS, NOT_RUN, plain_name
from parity.backends.worker.vllm_releases import NEWEST, OLDEST

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm-changes")]
LIST_FLAGS = """
import json
from parity.backends.worker import vllm_internals as internals
internals.use_no_device()
parser = internals.with_serve_flags(internals.parser_class()())
print(json.dumps([flag for action in parser._actions for flag in action.option_strings]))
"""
# The flags that were read and found to bear on IDs or text, or that may do so.
COUNTED = """
    -dc -h additional-config anthropic-disabled-thinking-effort auto-tool-choice chat-template
    chat-template-content-format code-revision cohere-format cohere-is-reasoning-model config config-format
    convert default-chat-template-kwargs default-mm-loras diffusion-config
    exclude-tools-when-tool-choice-none generation-config grpc headless help hf-config-path hf-overrides
    interleave-mm-strings io-processor-plugin language-model-only limit-mm-per-prompt logits-processors
    lora-embedding-modules lora-modules masked-token-ids max-model-len max-tokenize-tokens media-io-kwargs
    middleware mm-processor-kwargs model model-class-overrides model-impl override-generation-config
    pooler-config prompt-embeds prompt-token-ids reasoning-config reasoning-effort-map reasoning-parser
    reasoning-parser-plugin response-role return-tokens-as-token-ids revision runner skip-tokenizer-init
    sliding-window structured-outputs-config tokenizer tokenizer-mode tokenizer-revision tokens-only
    tool-call-parser tool-parser-plugin tool-strict-level tower-connector-lora trust-remote-code
    trust-request-mm-kwargs video-pruning-method video-pruning-rate watermark-config
"""
# Only releases before the pinned one have these, and vLLM's parser rewrites -O before it looks for a flag.
NOT_IN_THE_PARSER = """
    -O -O0 -O1 -O2 -O3 bf16x3-router-gemm calculate-kv-scales cascade-attn device log-config-file
    mamba-cache-mode max-long-partial-prefills max-num-partial-prefills override-attention-dtype swap-space
"""


def printed_by(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_flag_of_the_pinned_vllm_has_been_classified():
    flags, counted = set(map(plain_name, printed_by("-c", LIST_FLAGS))), set(COUNTED.split())
    assert not flags - HARMLESS - counted, (
        "List each in vllm_flags.py if it is harmless, and else in COUNTED."
    )
    assert HARMLESS - flags == set(NOT_IN_THE_PARSER.split())
    assert counted <= flags and not counted & HARMLESS and NOT_RUN.keys() <= counted


def test_the_pinned_vllm_is_the_newest_that_we_name():
    assert version("vllm").startswith(f"{NEWEST}.")


def test_whatever_vllm_renames_or_fails_to_do_is_not_run(tiny_model):
    outcomes = printed_by(Path(__file__).with_name("in_changed_vllm.py"), tiny_model)
    assert outcomes.pop("nothing")["answer"]["message"]["content"]
    hook = outcomes.pop("the hook failed")["not_run"]
    assert "does not start on this model's config.json" in hook and "the hook failed" in hook
    assert "TypeError" in outcomes.pop("collect_stats")["not_run"]
    for changed, outcome in outcomes.items():
        message = outcome["not_run"]
        assert changed in message
        assert f"vLLM {version('vllm')} cannot" in message and f"{OLDEST} to {NEWEST}" in message


def test_a_vllm_that_cannot_be_driven_gives_one_message(command, tiny_model, tmp_path):
    (tmp_path / "site" / "vllm").mkdir(parents=True)
    (tmp_path / "site" / "vllm" / "__init__.py").write_text("__version__ = '9.0'")
    done = command("check", tiny_model, "--backend", "vllm", PYTHONPATH=str(tmp_path / "site"))
    said = " ".join(done.stdout.split())
    assert done.returncode == 3 and f"works with vLLM {OLDEST} to {NEWEST}" in said
    assert said.count("vLLM 9.0 cannot be checked") == 1
