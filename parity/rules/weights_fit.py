"""The embeddings in the weights have the size that `config.json` states, and a row for every token.

Why it matters: A model whose weights have another size than its config cannot be loaded, and an ID with no
row crashes it. This is an error, and so is a safetensors file that is damaged, truncated or missing. Only the
headers are read. Spare rows beyond the tokenizer's IDs are fine. Weights that are packed, pickled or not
downloaded are not compared, and the report says so.

Example: An adapter with three new tokens was merged into a base model that was not resized. `config.json`
has `vocab_size` 49155, and the embedding has 49152 rows.

Fix: Call `resize_token_embeddings` before you load the adapter or train, and save the weights, the config
and the tokenizer together.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Model
from parity.models.weights import (
    configured_rows,
    file_sizes,
    has_stale_index,
    misfit_with_config,
    read_weights,
)
from parity.rules.rule import Rule
from parity.severity import Seen

OTHER_SIZE = "weights-fit:config"
"""The key of the finding that the weights and the config differ in size."""
_DELETE_INDEX = (
    "If model.safetensors holds the weights, delete model.safetensors.index.json: it may be the base "
    "model's, and vLLM obeys it."
)
_SHIP_THEIR_CONFIG = (
    "Ship the config.json that was saved with these weights. They fit the tokenizer, and this one fits "
    "neither: it may be the base model's."
)


def size_that_fits(model: Model, tokens: int) -> int | None:
    """Returns the rows of the weights, if they have room for all the tokens and the config has not."""
    weights = read_weights(model)
    rows = min(filter(None, (weights.input_rows, weights.output_rows)), default=0)
    return rows if (configured_rows(model) or 0) < tokens <= rows else None


def _if_readable(inspected: InspectedModel) -> list[None]:
    weights = read_weights(inspected.model)
    return [None] if weights.is_damaged or not weights.unread else []


def _misfits(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    model, last = inspected.model, inspected.facts.size - 1
    weights, configured = read_weights(model), configured_rows(model)
    rows = {"input": weights.input_rows, "output": weights.output_rows}
    values = {f"rows of the {which} embedding": each for which, each in rows.items() if each is not None}
    values["the highest ID"] = last
    if weights.is_damaged and weights.unread:
        fix = _DELETE_INDEX if has_stale_index(model) else "Copy, download or save the weights again."
        yield Violation(weights.unread, "damaged", values={"bytes": file_sizes(model)}, fix=fix)
    elif misfit := misfit_with_config(model, weights):
        shown = values | {"config.json vocab_size": configured}
        ship = _SHIP_THEIR_CONFIG if size_that_fits(model, last + 1) else None
        yield Violation(misfit, "config", values=shown, fix=ship)
    elif configured is None:  # Otherwise the rows are the config's, which `in-embedding` compares.
        # An adapter has no config to show whether its head is meant to be the shorter one.
        for which in rows if model.has_weights else ["input"]:
            if (count := rows[which]) is not None and last >= count:
                summary = f"the tokenizer has the ID {last}, and the {which} embedding has {count} rows"
                yield Violation(summary, "tokenizer", values=values)
                return


RULE = Rule(
    "weights-fit",
    Cause.WEIGHTS_MISMATCH,
    "weights",
    "Ship the weights, the config and the tokenizer that training saved together. If training added "
    "tokens, call resize_token_embeddings before you load the adapter or train.",
    _misfits,
    _if_readable,
    seen=Seen.DOES_NOT_FIT,
)
