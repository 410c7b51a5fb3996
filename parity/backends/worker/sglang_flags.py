"""Which flags of `sglang serve` can change no ID and no text. The gate reads this without SGLang.

A flag that is not listed here counts, so a new one does. SGLang takes any unambiguous start of a flag's name,
and only the usual ones are listed.
"""

_NAMES = """
    admin-api-key api-key attention-backend attention-context-parallel-size attention-data-parallel-size
    attn-cp-size attn-dp-size base-gpu-id chunked-prefill-size cp-strategy cpu-offload-gb
    cuda-graph-backend-decode cuda-graph-backend-prefill cuda-graph-bs cuda-graph-bs-decode
    cuda-graph-bs-prefill cuda-graph-config cuda-graph-max-bs cuda-graph-max-bs-decode
    cuda-graph-max-bs-prefill cuda-graph-max-seq-len-prefill cuda-graph-persistence
    cuda-graph-persistence-config cuda-graph-prefill-max-context data-parallel-size dcp-comm-backend
    dcp-replicate-q-proj dcp-size decode-attention-backend decode-context-parallel-size decode-log-interval
    deepep-config deepep-mode dense-dwdp-size device disable-cuda-graph disable-cuda-graph-padding
    disable-custom-all-reduce disable-overlap-schedule disable-radix-cache disaggregation-ib-device
    dist-init-addr dist-timeout download-dir dp dp-size dtype dwdp-size elastic-ep-backend
    elastic-ep-initial-size enable-amd-monokernel enable-cache-report enable-cp-decode-attn-tp
    enable-deepseek-v4-fp4-indexer enable-deterministic-inference enable-dp-attention
    enable-dp-attention-local-control-broadcast enable-dp-lm-head enable-dsa-cache-layer-split
    enable-dsa-fp4-indexer enable-elastic-expert-backup enable-eplb enable-fp4-indexer
    enable-hierarchical-cache enable-http2 enable-kv-cache-sharding enable-metrics
    enable-metrics-for-all-schedulers enable-mixed-chunk enable-nvidia-megakernel enable-p2p-check
    enable-page-major-kv-layout enable-prefill-cp enable-single-batch-overlap enable-ssl-refresh
    enable-torch-compile enable-torch-compile-debug-mode enable-tp-lm-head-all-to-all enable-two-batch-overlap
    enable-unified-memory ep ep-dispatch-algorithm ep-join-mode ep-join-rank-offset ep-num-redundant-experts
    ep-size eplb-algorithm eplb-min-rebalancing-utilization-threshold eplb-rebalance-layers-per-chunk
    eplb-rebalance-num-iterations expert-parallel-size gpu-id-step hicache-ratio hicache-size host
    kda-dwdp-size kv-cache-dtype lm-head-vp-size load-balance-method log-level log-level-http log-requests
    log-requests-format log-requests-level log-requests-target log-schedule-decisions max-ep-size
    max-queued-requests max-running-requests mem-fraction mem-fraction-static moe-a2a-backend
    moe-ascend-ops-config moe-data-parallel-size moe-dense-tp-size moe-dp-size moe-runner-backend
    mooncake-ib-device nccl-init-addr nccl-port nnodes node-rank page-size pipeline-parallel-size port pp
    pp-async-batch-depth pp-max-micro-batch-size pp-size prefill-attention-backend quantization
    quantization-param-path radix-eviction-policy random-seed sampling-backend schedule-conservativeness
    schedule-policy shared-experts-dwdp-size shared-experts-tp-size skip-server-warmup sleep-on-idle
    speculative-accept-threshold-acc speculative-accept-threshold-single speculative-adaptive
    speculative-adaptive-config speculative-algo speculative-algorithm speculative-attention-mode
    speculative-boundary-reduction speculative-dflash-block-size speculative-dflash-draft-kv-ring
    speculative-dfly-block-size speculative-domino-candidate-pool-size speculative-draft-attention-backend
    speculative-draft-kv-cache-dtype speculative-draft-load-format speculative-draft-model
    speculative-draft-model-path speculative-draft-model-quantization speculative-draft-model-revision
    speculative-draft-sink-size speculative-draft-window-size speculative-dsa-topk-backend
    speculative-dspark-align-verify-tokens-to-graph-tier speculative-dspark-block-size
    speculative-dspark-confidence-sts-path speculative-dspark-lm-head-dtype speculative-dspark-sps-table-path
    speculative-eagle-topk speculative-enable-w4a4-mxfp4-megamoe speculative-moe-a2a-backend
    speculative-moe-runner-backend speculative-ngram-capacity speculative-ngram-external-corpus-max-tokens
    speculative-ngram-external-corpus-path speculative-ngram-external-sam-budget speculative-ngram-match-type
    speculative-ngram-max-bfs-breadth speculative-ngram-max-trie-depth speculative-ngram-min-bfs-breadth
    speculative-num-draft-tokens speculative-num-steps speculative-token-map
    speculative-use-block-verification speculative-use-rejection-sampling ssl-ca-certs ssl-certfile
    ssl-keyfile ssl-keyfile-password tensor-parallel-size torch-compile-max-bs tp tp-size watchdog-timeout
"""
_OF_THE_ENGINE = frozenset(f"--{name}" for name in _NAMES.split())
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), "1") | dict.fromkeys(("false", "no", "n", "off"), "0")


def is_of_the_engine(flag: str) -> bool:
    """Such a flag concerns the GPU, the socket or the logs. It is parsed, and then left out."""
    return flag in _OF_THE_ENGINE


def plain_value(variable: str) -> str:
    """Returns a variable's value, with each of SGLang's words for true as 1, and for false as 0."""
    return _BOOLEANS.get(variable.lower(), variable)


def is_about_adapters(flag: str) -> bool:
    """Such a flag counts at the gate, but only the engine acts on it, so it is left out too."""
    return "lora" in flag
