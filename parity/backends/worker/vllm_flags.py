"""Which flags of `vllm serve` cannot change how a request becomes IDs, or how IDs become text.

The `vllm` backend parses these flags and then drops them, and the gate lets a deployment differ in them.
A flag that is not listed here counts. This module imports nothing of vLLM's, so the gate can use it.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

_HARDWARE = """
    dtype seed quantization* allow-deprecated-quantization enforce-eager device device-ids numa-* swap-space
    *-parallel* distributed-* cpu-* master-* nnodes node-rank dcp-* cp-kv-* dp-* dbo* ubatch-size
    all2all-backend eplb* elastic-ep* ep-* expert-* hc-sp custom-all-reduce nccl-* ray-* fault-tolerance*
    *-memory-utilization block-size kv-* num-gpu-blocks-override prefix-cach* calculate-kv-scales mamba-*
    offload-* sleep-* cumem-allocator cascade-attn sliding-window hybrid-kv-cache-manager
    attention-* moe-backend linear-backend *-prefill-backend *-decode-backend flashinfer-* kernel-config
    compilation-config *cudagraph* optimization-level performance-mode speculative-config spec-*
    max-num-* long-prefill-* max-long-partial-prefills chunked-* schedul* async-scheduling* stream-interval
    load-format download-dir safetensors-* model-loader-extra-config ignore-patterns use-tqdm-on-load
    pt-load-map-location weight-transfer-config ec-* profiler-config watchdog-config
    lora max-lora* max-cpu-loras lora-dtype fully-sharded-loras
    limit-mm-per-prompt language-model-only mm-* skip-mm-profiling media-io-kwargs allowed-*
"""
_SERVING = """
    model served-model-name host port uds root-path api-key hf-token api-server-count allow-credentials
    ssl-* h11-* uvicorn-* access-log-* fastapi-docs offline-docs request-id-headers shutdown-timeout
    log-* logging-* max-log-len aggregate-engine-logging *-metrics *-metrics-* otlp-traces-endpoint
    collect-detailed-traces server-load-tracking prompt-tokens-details force-include-usage fingerprint-*
    sse-keep-alive-interval max-logprobs logprobs-mode renderer-num-workers tool-server
    scale-out tokenizer-info-endpoint trust-request-chat-template
"""
_SHORT = """
    -tp -pp -dp -dp? -dcp -pcp -ep -n -r -q -asc -cc -sc -ac -O -O?
"""


def is_harmless(flag: str) -> bool:
    return _is_among(_HARDWARE + _SERVING + _SHORT, flag)


def is_about_serving(flag: str) -> bool:
    """Tells whether a flag concerns addresses, keys or logs. The smoke run's engine gets all others."""
    return _is_among(_SERVING, flag)


def _is_among(patterns: str, flag: str) -> bool:
    """Takes a flag in any of its spellings: `--no-enable-prefix-caching`, `enable_prefix_caching`, `-tp`."""
    name = flag.removeprefix("--").replace("_", "-").removeprefix("no-")
    name = name.removeprefix("enable-").removeprefix("disable-")
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
