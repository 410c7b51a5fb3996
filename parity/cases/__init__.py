"""Cases, which are the plain data that backends answer, and the suites that supply them."""

from parity.cases.answer import Answer, ErrorKind
from parity.cases.operations import OPERATIONS, Case, case_key
from parity.cases.operations.base import TokenIds
from parity.cases.operations.batches import Batch, Pad
from parity.cases.operations.chat import FROZEN_DATE, Chat
from parity.cases.operations.decode import Decode
from parity.cases.operations.encode import Encode
from parity.cases.operations.mask import Mask
from parity.cases.operations.padded_chat import PaddedChat
from parity.cases.operations.reply import Reply
from parity.cases.operations.stream import Stream
from parity.cases.operations.token_prompt import TokenPrompt

__all__ = [
    "FROZEN_DATE",
    "OPERATIONS",
    "Answer",
    "Batch",
    "Case",
    "Chat",
    "Decode",
    "Encode",
    "ErrorKind",
    "Mask",
    "Pad",
    "PaddedChat",
    "Reply",
    "Stream",
    "TokenIds",
    "TokenPrompt",
    "case_key",
]
