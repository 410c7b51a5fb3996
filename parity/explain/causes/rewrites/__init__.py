"""Features of an input that set a cause off, each with the way to take it out.

A rewrite is tried only when the answers themselves point to it, since any edit of a text may
happen to remove what another cause needs.
"""

from parity.cases import Chat, Decode, Encode, PaddedChat, Stream, TokenPrompt
from parity.explain.causes.rewrites.chatting import CHATTING
from parity.explain.causes.rewrites.common import OUTSIDE_LIMITS, Rewrite
from parity.explain.causes.rewrites.decoding import DECODING
from parity.explain.causes.rewrites.encoding import ENCODING

REWRITES: dict[type, tuple[Rewrite, ...]] = {
    Encode: ENCODING,
    TokenPrompt: (OUTSIDE_LIMITS,),
    Decode: DECODING,
    Stream: DECODING,
    Chat: CHATTING,
    PaddedChat: CHATTING,
}


__all__ = ["REWRITES", "Rewrite"]
