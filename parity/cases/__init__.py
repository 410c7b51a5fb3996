"""Cases, the plain data that backends answer, and the suites that supply them."""

from parity.cases.types import Answer, Batch, Case, Chat, Decode, Encode, Pad, Stream, TokenPrompt

__all__ = ["Answer", "Batch", "Case", "Chat", "Decode", "Encode", "Pad", "Stream", "TokenPrompt"]
