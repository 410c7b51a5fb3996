"""A model that transformers 4 saved gets the IDs that transformers 4 gave it.

Why it matters: transformers 4 runs `tokenizer.json` as written. For many classes, version 5 builds its own
normalizer and pre-tokenizer. Then the reference and vLLM agree with each other, and not with training. It is
an error on your texts, chats and logs, and a warning on our probes. It does not apply where something else
tells how the model was trained: a snapshot, `--trained`, `--reference` or an adapter.

Example: SmolVLM's `config.json` was written by transformers 4.46. Before a numbered list, that gives
one ID for both newlines, and version 5 gives two.

Fix: Set `tokenizer_class` to `PreTrainedTokenizerFast`. If you train it with transformers 5, name that
release as the reference, as in `--reference hf==5.11.0`.
"""

import re
from collections.abc import Iterator

from parity.backends import Local
from parity.cases import Chat, Encode
from parity.cases.logged import LoggedPrompt
from parity.cases.suites import edge
from parity.cases.suites.chat import assistant, user
from parity.causes import Cause
from parity.compare.changes.harmless import why_harmless
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.memo import once
from parity.models.files import CONFIG, TOKENIZER_CONFIG
from parity.models.pipeline import Pipeline, as_written, stage_name
from parity.rules.rule import Rule
from parity.severity import Seen

_REBUILT = ("normalizer", "pre_tokenizer")
_VERSION_4 = re.compile(r"4\.\d+")


def _saved_by(inspected: InspectedModel) -> str | None:
    found = _VERSION_4.match(str(inspected.model.settings(CONFIG).get("transformers_version")))
    return found and found[0]


def _version_4_edits(inspected: InspectedModel, written: Pipeline) -> bool:
    """Tells whether a setting makes transformers 4 depart from the file too. Its IDs are then not known."""
    settings, splitter = inspected.model.settings(TOKENIZER_CONFIG), written["pre_tokenizer"] or {}
    prefix = settings.get("add_prefix_space")
    return bool(
        settings.get("from_slow")
        or settings.get("fix_mistral_regex")
        or (
            bool(prefix) != splitter.get("add_prefix_space", False)
            if written.byte_level
            else prefix is not None
        )
        or any(step["type"] == "BertNormalizer" for step in written.steps("normalizer"))
    )


@once
def _pipelines(inspected: InspectedModel) -> tuple[Pipeline, Pipeline] | None:
    """Returns the pipeline of transformers 4 and today's, where this rule applies and they differ."""
    built = inspected.pipeline
    if built is None or not inspected.use.training_is_unknown or not _saved_by(inspected):
        return None
    written = as_written(inspected.model)
    if written is None or _version_4_edits(inspected, written):
        return None
    parts = [part for part in built.differing_parts(written) if part in _REBUILT]
    if all(why_harmless(part, built, written) for part in parts):
        return None
    return built.with_parts_of(written, parts), built


def _probes(inspected: InspectedModel) -> Iterator[Encode | Chat]:
    if _pipelines(inspected):
        if inspected.facts.chat_templates:
            yield Chat([user("Hi"), assistant("Hello"), user("Thanks")])
        yield from map(Encode, edge.TEXTS)


def _changed_since_version_4(
    inspected: InspectedModel, row: Encode | Chat | LoggedPrompt
) -> Iterator[Violation]:
    asked, side = row.case if isinstance(row, LoggedPrompt) else row, inspected.side
    if not (pipelines := _pipelines(inspected)) or not isinstance(asked, Encode | Chat):
        return
    case = Encode(asked.text if isinstance(asked, Encode) else side.ask(asked).text or "")
    then, now = (Local(each).ask(case) for each in pipelines)
    if then.agrees_with(now) or not now.agrees_with(side.ask(case)):
        return
    today = f"transformers {side.info.versions['transformers']}"
    stages = " and ".join(map(stage_name, pipelines[0].differing_parts(pipelines[1])))
    yield Violation(
        f"{CONFIG} was written by transformers {_saved_by(inspected)}, which runs tokenizer.json as written, "
        f"and {today} replaces its {stages}",
        sides={"transformers 4": then, today: now},
        proof=f"with the {stages} of tokenizer.json put back, {today} gives the first IDs",
        case=case,
    )


RULE = Rule(
    "version-kept",
    Cause.CLASS_REBUILDS_PIPELINE,
    "pre-tokenizer",
    f"Set tokenizer_class to PreTrainedTokenizerFast in {TOKENIZER_CONFIG}, which keeps the IDs of "
    "transformers 4. If you train it with transformers 5, name that release: --reference hf==VERSION.",
    _changed_since_version_4,
    _probes,
    takes=(Encode, Chat, LoggedPrompt),
    may_concern=lambda inspected, rows: _pipelines(inspected) is not None,
    seen=Seen.OTHER_VERSION,
)
