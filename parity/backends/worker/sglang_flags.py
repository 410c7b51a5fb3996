"""Which flags of `sglang serve` can change no ID and no text. The gate reads this without SGLang."""

_OF_THE_ENGINE = (
    *("--tp", "--tensor-parallel", "--dp", "--data-parallel", "--pp", "--pipeline-parallel", "--ep"),
    *("--expert-parallel", "--enable-dp-", "--nnodes", "--node-rank", "--dist-", "--nccl-", "--moe-"),
    *("--device", "--dtype", "--quantization", "--kv-cache-", "--mem-fraction-", "--attention-backend"),
    *("--cuda-graph-", "--disable-cuda-graph", "--enable-torch-compile", "--speculative-"),
    *("--host", "--port", "--api-key", "--admin-api-key", "--ssl-", "--log-", "--enable-metrics"),
)


def is_of_the_engine(flag: str) -> bool:
    """Such a flag needs a GPU, or concerns the socket and the logs. It is parsed, and then left out."""
    return flag.startswith(_OF_THE_ENGINE)
