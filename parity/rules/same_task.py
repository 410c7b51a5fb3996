"""An embedder, a reranker or a classifier is served for the task that it was trained for.

Why it matters: `--runner` and `--convert` make vLLM serve any model for another task. A classifier then loses
its head, and an embedder generates text with one that was never trained. With another `num_labels` in
`--hf-overrides`, a head no longer fits its weights, and with `id2label` in another order, `/classify` names
the wrong label. Each is an error.

Example: A `BertForSequenceClassification` is served with `--convert embed`.

Fix: Serve without the flag that chooses the other task. If the model was trained for both, accept this.
"""

from collections.abc import Iterator

from parity.backends.serve_args import ServeFlags
from parity.backends.served_kind import config_overrides
from parity.causes import Cause
from parity.compare.changes.pooling_settings import LABELS, moves_a_label
from parity.compare.verdicts import Violation
from parity.models import Model, sentence_files
from parity.models.files import CONFIG
from parity.models.kind import EVERY_KIND, GENERATING, POOLING, ModelKind, count_labels, model_kind
from parity.models.weights import classifier_rows
from parity.rules.rule import Rule
from parity.severity import Seen


def _fitting_kinds(model: Model, flags: ServeFlags) -> frozenset[ModelKind]:
    """Any model that generates may also embed, or rank by the logits of two tokens."""
    own = model_kind(model.configured)
    if own in GENERATING:
        return EVERY_KIND
    if model.host:  # An adapter may bring a head of its own.
        return POOLING
    if sentence_files.is_embedder(model):
        return frozenset({"embedding"})
    if own != "embedding":
        return POOLING - {"embedding"}
    # Only the architecture's name says that it embeds, and its own code or a flag may say otherwise.
    is_told = flags.value("--hf-overrides") or flags.value("--hf-config-path")
    return EVERY_KIND if is_told or model.settings(CONFIG).get("auto_map") else POOLING


def violations(model: Model, flags: ServeFlags, served: ModelKind) -> Iterator[Violation]:
    if served not in _fitting_kinds(model, flags):
        values = {
            "trained for": "embedding" if sentence_files.is_embedder(model) else model_kind(model.configured),
            "served for": "generation" if served in GENERATING else served,
        }
        yield Violation("vLLM would serve the model for another task than it was trained for", values=values)
    elif not model.host and {served, model_kind(model)} <= POOLING - {"embedding"}:
        config = model.settings(CONFIG)
        stated, labels = count_labels(config), count_labels(config | config_overrides(flags))
        # The flag is right where it mends a config that does not fit the weights.
        if labels != stated and labels != (trained := classifier_rows(model) or stated):
            yield Violation(
                "a flag gives the model another number of labels than it was trained with",
                "labels",
                values={"trained labels": trained, "served labels": labels},
                fix="Leave num_labels and id2label out of --hf-overrides, and serve training's config.json.",
            )
        elif labels == stated and moves_a_label(config.get(LABELS), config_overrides(flags).get(LABELS)):
            yield Violation(
                "a flag puts the model's labels in another order than its config.json",
                "label-order",
                values={"trained labels": config[LABELS], "served labels": config_overrides(flags)[LABELS]},
                fix="Leave id2label out of --hf-overrides, and serve training's config.json.",
            )


RULE = Rule(
    "same-task",
    Cause.LOADER_ROUTING,
    "loader",
    "Check --runner, --convert, --hf-overrides and the architecture in config.json. If the model was trained "
    "for this task too, accept this finding.",
    seen=Seen.MISMATCH,
)
