"""A chat starts with one BOS, whether it is sent as messages or as rendered text.

Why it matters: A second BOS gives the model a prompt that it never saw in training.

Example: The template writes `<s>`, and so does the post-processor. A client that renders the chat itself and
sends it to `/v1/completions` gets `<s><s>`.

Fix: Send chats to `/v1/chat/completions`, or tokenize a rendered chat with `add_special_tokens=False`.
"""

from collections.abc import Iterator
from itertools import takewhile

from parity.cases import Answer, Chat, Encode
from parity.cases.suites.chat import user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule, if_templated


def _leading(ids: list[int], token: int | None) -> int:
    return len(list(takewhile(lambda each: each == token, ids)))


def _bos_differs_by_route(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    as_chat, bos = inspected.side.ask(chat), inspected.facts.role_id("bos")
    if as_chat.ids is None or as_chat.text is None:
        return
    if _leading(as_chat.ids, bos) > 1:
        once = Answer(as_chat.ids[_leading(as_chat.ids, bos) - 1 :])
        yield Violation(
            "the chat template writes BOS twice", "twice", {"with one BOS": once, "as a chat": as_chat}
        )
    plain, as_text = inspected.side.answer([Encode(as_chat.text), Encode(as_chat.text, True)])
    if as_text.ids is not None and as_text.ids != as_chat.ids:
        counts = [_leading(ids, bos) for ids in (as_text.ids, as_chat.ids)]
        what = (
            "{} BOS, and sent as a chat {}".format(*counts)
            if counts[0] != counts[1]
            else "more special tokens"
        )
        yield Violation(
            f"a chat that is rendered to text and sent to /v1/completions gets {what}",
            f"completion:{counts[0]}:{counts[1]}",
            {"as a chat": as_chat, "as a completion": as_text},
            proof="with add_special_tokens=False the two agree" if plain.ids == as_chat.ids else None,
            incidental=True,
        )


RULE = Rule(
    "bos-by-route",
    Cause.BOS_EOS_COUNT,
    "post-processor",
    "Send chats to /v1/chat/completions, or tokenize a rendered chat with add_special_tokens=False.",
    _bos_differs_by_route,
    if_templated(Chat([user("Hi")])),
    kinds=GENERATING,
)
