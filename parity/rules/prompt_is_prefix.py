"""A chat prompt's token IDs are a prefix of those of the same chat with its answer.

Why it matters: Training sees the whole chat, and a server sees the prompt alone. If one does not start with
the other, the model is asked to continue IDs that it was not trained on.

Example: The generation prompt ends in a space, which merges with the answer's first word in training.

Fix: Train on the prompt's own IDs followed by the answer's, or correct the template.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Chat
from parity.causes import Cause
from parity.compare.chats import ANSWERED
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule, if_templated


def _whole_and_prompt(_: InspectedModel, chat: Chat) -> list[Chat]:
    if len(chat.messages) < 2 or chat.messages[-1].get("role") != "assistant":
        return []
    whole = replace(chat, add_generation_prompt=False, continue_final_message=False)
    return [whole, whole.without_final_answer()]


def _prompt_is_no_prefix(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    if not (asked := _whole_and_prompt(inspected, chat)):
        return
    trained, served = inspected.side.answer(asked)
    if trained.ids is None or served.ids is None or trained.ids[: len(served.ids)] == served.ids:
        return
    in_text = not (trained.text or "").startswith(served.text or "")
    why = (
        "the template renders it differently" if in_text else "its last token merges with the answer's first"
    )
    yield Violation(
        f"a prompt's token IDs change once its answer follows, since {why}",
        "text" if in_text else "tokens",
        {"with its answer": trained, "prompt": served},
        proof=None if in_text else "as text it is a prefix",
    )


RULE = Rule(
    "prompt-is-prefix",
    Cause.BOUNDARY_MERGE,
    "chat template",
    "Train on the prompt's own IDs followed by the answer's, or fix the template.",
    _prompt_is_no_prefix,
    if_templated(*ANSWERED),
    takes=(Chat,),
    asks=_whole_and_prompt,
    kinds=GENERATING,
)
