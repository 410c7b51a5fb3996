"""Cases, which are the plain data that backends answer, and the suites that supply them."""

from typing import get_args

import msgspec

from parity.cases.answer import Answer, ErrorKind
from parity.cases.operations.api_chat import ApiChat
from parity.cases.operations.base import FROZEN_DATE, Message, TokenIds
from parity.cases.operations.batches import Batch, Pad
from parity.cases.operations.chat import Chat
from parity.cases.operations.count import Count
from parity.cases.operations.decode import Decode
from parity.cases.operations.encode import Encode
from parity.cases.operations.mask import Mask
from parity.cases.operations.padded_chat import PaddedChat
from parity.cases.operations.pooled import Pooled
from parity.cases.operations.reply import Reply
from parity.cases.operations.stream import Stream
from parity.cases.operations.token_prompt import TokenPrompt

Case = (
    Encode
    | Decode
    | Stream
    | Chat
    | TokenPrompt
    | Batch
    | Pad
    | Mask
    | PaddedChat
    | Reply
    | ApiChat
    | Pooled
    | Count
)
OPERATIONS = frozenset(
    str(kind.__struct_config__.tag) for kind in get_args(Case) if not issubclass(kind, PaddedChat)
)


def case_key(case: Case) -> bytes:
    return msgspec.json.encode(case)


__all__ = [
    "FROZEN_DATE",
    "OPERATIONS",
    "Answer",
    "ApiChat",
    "Batch",
    "Case",
    "Chat",
    "Count",
    "Decode",
    "Encode",
    "ErrorKind",
    "Mask",
    "Message",
    "Pad",
    "PaddedChat",
    "Pooled",
    "Reply",
    "Stream",
    "TokenIds",
    "TokenPrompt",
    "case_key",
]
