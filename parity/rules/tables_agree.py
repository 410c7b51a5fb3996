"""All tokenizer files give each added token the same ID.

Why it matters: Libraries read different files, so they would give that token different IDs.

Example: `added_tokens.json` was left over from another model, and gives `<plan>` another ID than
`tokenizer.json` does.

Fix: List every added token in `tokenizer.json`, with IDs that leave no gap, and the same in each file.
"""

from collections.abc import Iterator
from typing import Any

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Model
from parity.models.files import TOKENIZER_CONFIG
from parity.rules.rule import Rule, only_metadata


def _declarations(model: Model) -> Iterator[tuple[str, Any, Any]]:
    listed = model.listed_added_tokens()
    for token in listed if isinstance(listed, list) else ():
        yield "tokenizer.json", token.get("content"), token.get("id")
    decoder = model.settings(TOKENIZER_CONFIG).get("added_tokens_decoder")
    for token_id, token in decoder.items() if isinstance(decoder, dict) else ():
        yield TOKENIZER_CONFIG, token.get("content") if isinstance(token, dict) else token, int(token_id)
    for content, token_id in model.settings("added_tokens.json").items():
        yield "added_tokens.json", content, token_id


def _tables_disagree(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    if inspected.pipeline is None:
        return
    for file, content, token_id in _declarations(inspected.model):
        if (loaded := inspected.pipeline.token_id(content)) != token_id:
            summary = f"{file} gives {content} the ID {token_id}, and it loads as {loaded}"
            yield Violation(summary, values={file: token_id, "as loaded": loaded})
            return


RULE = Rule(
    "tables-agree",
    Cause.ADDED_TOKEN_DRIFT,
    "added tokens",
    "List every added token in tokenizer.json, with IDs that leave no gap, and the same in each file.",
    _tables_disagree,
    only_metadata,
    concerns_other_readers=True,
)
