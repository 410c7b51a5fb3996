"""The inputs of embedders, rerankers and classifiers, as clients send them to vLLM's pooling routes."""

from random import Random

from msgspec.structs import replace

from parity.cases import Case, Pooled
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.models import sentence_files
from parity.models.kind import ModelKind

QUERY = "when is high tide"
_TEXTS = (
    "The tide turns at noon.",
    "what time does the ferry leave?",
    "HIGH WATER at St. Mary's Quay: 14:05 (5.2 m), don't be late!",
    " a space before, and one after ",
    "two\nlines\tand a tab\r\n",
    "Café, naïve, Straße, ΟΔΟΣ, İzmir, e\u0301",
    "潮の満ち引き 🙂",
    "https://example.com/chart.png",
    "",
)
_WORDS = "one ship two boats three men sail to a far port and back".split()  # noqa: SIM905
_LONGEST = 1 << 18
"""A model that takes more tokens than this gets no probe of truncation."""


def request_for(kind: ModelKind, text: str, query: str = QUERY) -> Pooled:
    """Returns the plain request for a text. To a reranker it is a document."""
    if kind == "reranking":
        return Pooled(query, text, "/rerank")
    return Pooled(text, route="/classify" if kind == "classification" else "/v1/embeddings")


def suite(inputs: SuiteInputs) -> Suite:
    model, kind = inputs.model, inputs.kind
    assert model is not None
    texts = [*_TEXTS, *(f"tide {each} quay" for each in inputs.special_texts())]
    cases: list[Case] = [request_for(kind, text) for text in texts]
    if kind == "reranking":
        cases += [request_for(kind, _TEXTS[0], query=text) for text in texts]
    if kind == "embedding":
        cases += [Pooled(_TEXTS[0], None, "/v2/embed", name) for name in sentence_files.prompts(model)]
    limit = sentence_files.max_length(model, inputs.facts)
    if limit is not None and limit <= _LONGEST:
        words = Random(0).choices(_WORDS, k=limit + len(_WORDS))
        too_long = [request_for(kind, " ".join(words))]
        if kind == "reranking":
            too_long.append(request_for(kind, _TEXTS[0], query=" ".join(words)))
        # Both sides take this one whole, unless the server's limit is the shorter.
        (ids,) = inputs.encode([" ".join(words)], False)
        cases.append(request_for(kind, " ".join(words[: len(words) * limit * 3 // (4 * len(ids) + 1)])))
        for case in too_long:
            cut = replace(case, truncate_prompt_tokens=-1)
            cases += [case, cut, replace(cut, truncation_side="right")]
    return Suite(unique(cases))
