"""What the user's texts are sent as, to an embedder, a reranker or a classifier."""

from parity.cases import Encode
from parity.cases.suites.pooling import request_for
from parity.engine.batch import RowBatch
from parity.engine.comparing import Requests
from parity.models.kind import ModelKind


def texts_apart(batch: RowBatch) -> dict[int, list[Encode]]:
    """Returns each row's text, or its prompt and its completion."""
    texts = batch.texts
    apart = {row: [batch.cases[row]] for row in range(batch.rows)}
    for row, first in zip(batch.openings, texts[batch.rows :], strict=True):
        apart[row] = [Encode(first, True), Encode(texts[row].removeprefix(first), True)]
    return apart


def pooling_requests(batch: RowBatch, kind: ModelKind) -> Requests:
    """A prompt and its completion are a reranker's query and document, and two texts to any other model."""
    return {
        row: [request_for(kind, texts[1].text, query=texts[0].text)]
        if kind == "reranking" and texts[1:]
        else [request_for(kind, each.text) for each in texts]
        for row, texts in texts_apart(batch).items()
    }
