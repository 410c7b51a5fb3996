"""What the user's texts are sent as, to an embedder, a reranker or a classifier."""

from parity.cases.suites.pooling import request_for
from parity.engine.batch import RowBatch
from parity.engine.comparing import Requests
from parity.models.kind import ModelKind


def pooling_requests(batch: RowBatch, kind: ModelKind) -> Requests:
    """A prompt and its completion are a reranker's query and document, and two texts to any other model."""
    texts = batch.texts
    requests = {row: [request_for(kind, texts[row])] for row in range(batch.rows)}
    for row, first in zip(batch.openings, texts[batch.rows :], strict=True):
        second = request_for(kind, texts[row].removeprefix(first), query=first)
        requests[row] = [second] if kind == "reranking" else [request_for(kind, first), second]
    return requests
