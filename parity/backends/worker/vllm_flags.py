"""The flags of `vllm serve`: their spelling, and which of them can change no ID and no text.

The `vllm` backend has vLLM parse the harmless flags and then starts without them, and the gate lets a
deployment differ in them. A flag that is not listed here counts, so a new one does. This module imports
nothing of vLLM's, so the gate can use it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

CONFIG, MODEL = "--config", "--model"
FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:=(.*))?", re.DOTALL)

# Each is written as `plain_name` gives it.
_OF_THE_ENGINE = """
    -O -O0 -O1 -O2 -O3 -ac -cc -dcp -dp -dpa -dpb -dpe -dph -dpl -dpm -dpn -dpp -dpr -ep -n -pcp -pp -q -r
    -sc -tp all2all-backend all2all-timeout-seconds allow-deprecated-quantization allowed-headers
    allowed-local-media-path allowed-media-domains allowed-methods allowed-origins async-scheduling
    async-scheduling-depth attention-backend attention-config aux-output-config batch-sharded-sampling
    bf16x3-router-gemm block-size cache-aware-admission-threshold cache-aware-admission-window
    calculate-kv-scales cascade-attn checkpoint-prepare-on-startup chunked-mm-input chunked-prefill
    compilation-config cp-kv-cache-interleave-size cpu-distributed-timeout-seconds cpu-offload-gb
    cpu-offload-params cudagraph-capture-sizes cumem-allocator custom-all-reduce data-parallel-address
    data-parallel-backend data-parallel-coordinator-startup-timeout-seconds data-parallel-external-lb
    data-parallel-hybrid-lb data-parallel-multi-port-external-lb data-parallel-rank data-parallel-rpc-port
    data-parallel-size data-parallel-size-local data-parallel-start-rank data-parallel-supervisor-port dbo
    dbo-decode-token-threshold dbo-prefill-token-threshold dbo-schedule dcp-comm-backend
    dcp-kv-cache-interleave-size dcp-q-replicate decode-context-parallel-size device device-ids
    device-memory-utilization distributed-executor-backend distributed-timeout-seconds download-dir
    dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s
    dp-sync-interval dtype ec-events-config ec-manager-config ec-transfer-config elastic-ep
    elastic-ep-max-dp-size encoder-cache-size enforce-eager engram-config ep-weight-filter eplb eplb-config
    expert-parallel expert-placement-strategy extensible-kv-cache fault-tolerance fault-tolerance-config
    flash-late-interaction flashinfer-autotune fully-sharded-loras gdn-prefill-backend
    gpu-memory-utilization hc-sp headless-client-handshake-address hybrid-kv-cache-manager ignore-patterns
    ir-op-priority jit-monitor-mode jit-monitor-verbose kda-decode-backend kda-prefill-backend kernel-config
    kv-cache-dtype kv-cache-dtype-skip-layers kv-cache-memory-bytes kv-events-config kv-offloading-backend
    kv-offloading-size kv-sharing-fast-prefill kv-transfer-config layerwise-nvtx-tracing linear-backend
    load-format long-prefill-token-threshold long-prefill-token-threshold-adaptive lora lora-dtype
    lora-split-k-reduction lora-target-modules mamba-backend mamba-block-size mamba-cache-dtype
    mamba-cache-mode mamba-cache-philox-rounds mamba-cache-stochastic-rounding mamba-prefill-backend
    mamba-shared-prefix-checkpoint mamba-ssm-cache-dtype mamba-ssu-algorithm master-addr master-port
    max-async-kv-loads-per-step max-cpu-loras max-cudagraph-capture-size max-expert-lora-rank
    max-long-partial-prefills max-lora-cls-labels max-lora-rank max-loras max-num-active-seqs
    max-num-batched-tokens max-num-inflight-kv-loads max-num-partial-prefills max-num-queued-reqs
    max-num-queued-tokens max-num-scheduled-tokens max-num-seqs max-parallel-loading-workers
    mixed-moe-lora-format mm-device-do-normalize mm-embeds mm-encoder-attn-backend mm-encoder-attn-dtype
    mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-every-wrap mm-encoder-fp8-scale-save-margin
    mm-encoder-fp8-scale-save-path mm-encoder-only mm-encoder-tp-mode mm-hasher-algorithm
    mm-ipc-gpu-memory-gb mm-processor-cache-gb mm-processor-cache-type mm-processor-device
    mm-shm-cache-buffer-name mm-shm-cache-max-object-size-mb mm-tensor-ipc mm-tensor-refs-config
    model-loader-extra-config model-share-config moe-backend moe-shared-loras monokernel nccl-comm-suspend
    nccl-for-dp-synchronization nnodes node-rank num-gpu-blocks-override numa-bind numa-bind-cpus
    numa-bind-nodes offload-backend offload-group-size offload-num-in-group offload-params
    offload-prefetch-step optimization-level override-attention-dtype performance-mode
    pipeline-parallel-size pp-microbatch-min-tokens prefill-context-parallel-size prefill-hold
    prefill-hold-max-wait prefill-hold-ttft-weight prefill-schedule-interval prefix-cache-retention-interval
    prefix-caching prefix-caching-hash-algo prefix-match-unit profiler-config pt-load-map-location
    quantization quantization-config ray-workers-use-nsight release-weight-page-cache replayssm-buffer-len
    return-routed-experts return-sampling-mask safetensors-load-strategy safetensors-prefetch-block-size
    safetensors-prefetch-num-threads scheduler-cls scheduler-reserve-full-isl scheduling-policy seed
    shm-tensor-arena shuffle-safetensors-files skip-mm-profiling sleep-mode sleep-mode-backend
    sleep-mode-offload-cudagraph sleep-preserve-parameter-names sparse-indexer-topk-backend spec-method
    spec-model spec-tokens specialize-active-lora speculative-config stream-interval swa-bounded-replay
    swap-space tensor-parallel-size trace-replay ubatch-size use-fp64-gumbel use-replayssm use-tqdm-on-load
    watchdog-config watermark weight-transfer-config worker-cls worker-extension-cls
"""
_OF_SERVING = """
    -asc access-log-for-endpoints aggregate-engine-logging allow-credentials api-key api-server-count
    collect-detailed-traces cudagraph-metrics custom-histogram-buckets endpoint-plugin-stop-timeout
    fail-on-environ-validation fastapi-docs fingerprint-mode fingerprint-value force-include-usage grpc-port
    h11-max-header-count h11-max-incomplete-event-size hf-token host kv-cache-metrics
    kv-cache-metrics-sample log-config-file log-deltas log-error-stack log-level log-outputs log-requests
    log-stats logging-config logging-iteration-details logprobs-mode max-log-len max-logprobs mfu-metrics
    offline-docs otlp-traces-endpoint per-request-metrics per-request-spec-decode-metrics port
    prompt-tokens-details renderer-num-workers request-id-headers root-path scale-out served-model-name
    server-load-tracking show-hidden-metrics-for-version shutdown-timeout sse-keep-alive-interval
    ssl-ca-certs ssl-cert-reqs ssl-certfile ssl-ciphers ssl-keyfile ssl-refresh tokenizer-info-endpoint
    tool-server trust-request-chat-template uds uvicorn-access-log uvicorn-log-level
"""
SERVING = frozenset(_OF_SERVING.split())
HARMLESS = SERVING.union(_OF_THE_ENGINE.split())
OFF_BY_DEFAULT = (
    *("trust-remote-code", "enable-auto-tool-choice", "exclude-tools-when-tool-choice-none"),
    *("disable-sliding-window", "language-model-only", "skip-tokenizer-init", "tokens-only"),
    *("return-tokens-as-token-ids", "enable-prompt-embeds", "trust-request-mm-kwargs", "headless", "grpc"),
    *("enable-tower-connector-lora", "interleave-mm-strings"),
)
"""Switches that count, and that are the same when turned off as when left out."""
NEEDED_BY_ADAPTERS = ("--enable-lora", "--max-lora-rank", "--lora-target-modules", "--max-lora-cls-labels")
"""These are harmless, but beside `--lora-modules` they decide whether an adapter is loaded, and whole."""
NOT_RUN = {
    "middleware": "--middleware was not run. To see what it does to a request, check the running server",
    "lora-modules": "an adapter of --lora-modules is checked only where it is given as the model to check",
    "default-mm-loras": "the adapters of --default-mm-loras were not checked",
}
"""These count at the gate, though the `vllm` backend starts without them. Each has its note in the report."""


def plain_name(flag: str) -> str:
    """Takes any spelling: `--no-enable-prefix-caching` is `prefix-caching`, and `-tp` stays as it is."""
    return re.sub(r"^--(no-)?(enable-|disable-)?", "", flag.partition(".")[0].replace("_", "-"))


def is_harmless(flag: str) -> bool:
    return plain_name(flag) in HARMLESS


def is_about_serving(flag: str) -> bool:
    """Tells whether a flag concerns addresses, keys or logs. The smoke run's engine gets all others."""
    return plain_name(flag) in SERVING


def is_not_run(flag: str) -> bool:
    return plain_name(flag) in NOT_RUN


def is_same_model(one: str, other: str) -> bool:
    """Tells whether two names are one hub id, whatever its revision, or one folder."""
    return one == other.partition("@")[0] or os.path.realpath(one) == os.path.realpath(other)


def grouped(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields each flag of a command line with its values."""
    starts = [(index, found) for index, word in enumerate(words) if (found := FLAG.fullmatch(word))]
    ends = [*(index for index, _ in starts[1:]), len(words)]
    for number, (start, found) in enumerate(starts):
        attached = [] if found[2] is None else [found[2]]
        yield with_dashes(found[1]), [*attached, *words[start + 1 : ends[number]]]


def spelled(flag: str, values: list[str]) -> list[str]:
    looks_like_flag = len(values) == 1 and values[0].startswith("-")
    return [f"{flag}={values[0]}"] if looks_like_flag else [flag, *values]


def with_dashes(flag: str) -> str:
    base, dot, keys = flag.partition(".")
    return base.replace("_", "-") + dot + keys
