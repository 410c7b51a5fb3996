"""Finds out why a document does not start with the served prompt. It never decides whether it does."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from msgspec.structs import replace

from parity.cases import Chat, Encode
from parity.cases.trained_row import TrainedRow
from parity.inputs.trained.causes import Fault, text_of
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.images import images_of
from parity.sequences import first_difference

_RECOGNISABLE_BYTES, _MOST_CUTS = 24, 12
_PLACEHOLDER = re.compile(r"(control_|reserved_special_token_|unused)\d")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x06\x0e-\x1a]")


def unlikely_tokens(ids: list[int], model: Conventions, is_suspect: bool = True) -> int:
    """Counts the placeholder tokens and control characters, which another tokenizer's IDs often spell."""
    pieces = map(model.inspected.piece, model.special.intersection(ids))
    placeholders = sum(bool(_PLACEHOLDER.search(piece)) for piece in pieces)
    if not (placeholders or is_suspect):
        return 0  # Logs and scraped pages hold control characters too.
    return placeholders + len(set(_CONTROL_CHARACTER.findall(model.spelling.of(ids))))


@dataclass(frozen=True)
class Difference:
    """A document that does not start with the prompt that is served."""

    row: TrainedRow
    served: list[int]
    at: int
    case: Encode | Chat
    whole: list[int]
    """The IDs of the whole source. It is empty where the prompt was read back from the row."""
    model: Conventions
    is_plain_text: bool

    def explained(self) -> Fault:
        return self._cause()._replace(position=self.at, served=self.served)

    def _cause(self) -> Fault:
        model, case = self.model, self.case
        if key := images_of(model).cause(self.row, case):
            return Fault(key, proven=True)
        text, served = model.spelling.of(self.row.ids), model.spelling.of(self.served)
        if text[: len(served)] == served[: len(text)]:
            return self._other_tokens()
        if not model.pipeline.byte_level and (fault := self._other_spaces(text, served)):
            return fault
        if self.row.ids[0] not in model.first_tokens:
            kept = model.spelling.of(self.row.ids[:-1] or self.row.ids)
            if model.spelling.of(self.whole).find(kept) > 0:
                return Fault("start-cut", proven=True)
            if isinstance(case, Chat) and not self.whole and self.at == 0:
                return Fault("start-cut")
        if not isinstance(case, Chat):
            return Fault("other-text" if self.whole else "foreign")
        if self.whole and self._lacks_content(case, text, served):
            return Fault("other-text")
        for state, value in (("on", True), ("off", False)):
            other = replace(case, template_kwargs=case.template_kwargs | {"enable_thinking": value})
            ids = model.inspected.side.ask(other).ids if self.whole else None
            if ids and self.row.ids[: len(ids)] == ids:
                return Fault(f"thinking-{state}", proven=True)
        if self.whole or ((self.row.source or self.row.lengths) and not self.row.sampled):
            return Fault("other-template")
        at = first_difference(text, served)
        answers = (text_of(each).encode() for each in case.messages if each["role"] == "assistant")
        is_in_an_answer = any(0 <= text.find(each, max(at - len(each), 0)) <= at for each in answers if each)
        return Fault("other-history" if is_in_an_answer else "other-template")

    @staticmethod
    def _lacks_content(chat: Chat, text: bytes, served: bytes) -> bool:
        """Only an earlier answer's end is looked for, since a template may drop its reasoning."""
        for number, message in enumerate(each for each in chat.messages if each.get("role") != "system"):
            content = text_of(message).strip().encode()
            if message.get("role") == "assistant":
                content = content.rpartition(b">")[2].strip()[-_RECOGNISABLE_BYTES:]
            if (at := served.find(content)) + len(content) > len(text):  # Truncation may have taken it.
                content = b"" if number else content[:_RECOGNISABLE_BYTES]
            if at >= 0 and content not in text:
                return True
        return False

    def _other_spaces(self, text: bytes, served: bytes) -> Fault | None:
        """SentencePiece puts a space before each piece of text that it encodes."""
        ids, added = self.row.ids, self.model.added
        stored, wanted = text.replace(b" ", b""), served.replace(b" ", b"")
        if stored[: len(wanted)] != wanted[: len(stored)]:
            return None
        at = first_difference(text, served)
        token = min(bisect_right(self.model.spelling.offsets(ids), at), len(ids)) - 1
        if token and ids[token - 1] in added:
            return Fault("prefix-after-special", token=ids[token - 1])
        is_added = text[at : at + 1] == b" " and added.isdisjoint(ids[token : token + 2])
        return Fault("encoded-apart") if is_added else None

    def _other_tokens(self) -> Fault:
        """The text is the same, and is split otherwise."""
        model, ids = self.model, self.row.ids
        ours, theirs = model.spelling.offsets(ids), model.spelling.offsets(self.served)
        first, cuts = bisect_right(theirs, ours[self.at]) - 1, set(ours)
        rejoins = next((at for at in range(first + 1, len(theirs)) if theirs[at] in cuts), None)
        if added := [token for token in self.served[first:rejoins][:_MOST_CUTS] if token in model.added]:
            return Fault("token-spelled-out", token=added[0])
        if rejoins is None:
            count = len(self.served) + 1
            return Fault("merged-boundary", proven=self.whole[:count] == ids[:count])
        count = bisect_left(ours, theirs[rejoins])
        if rejoins + _MOST_CUTS >= len(theirs):
            together = model.inspected.side.encode([model.spelling.text_of(ids[: count + _MOST_CUTS])])[0]
            if count < len(ids) and ids[:count] in (self.whole[:count], together[:count]):
                return Fault("resplit-boundary", proven=True)
        is_a_prompt = isinstance(self.case, Chat) or (self.whole and not self.is_plain_text)
        apart = ids[self.at : bisect_left(ours, theirs[rejoins])]
        for cut in range(1, min(len(apart), _MOST_CUTS) if is_a_prompt else 0):
            halves = [model.spelling.text_of(half) for half in (apart[:cut], apart[cut:])]
            if [token for half in model.inspected.side.encode(halves) for token in half] == apart:
                return Fault("encoded-apart", proven=True)
        return Fault("other-tokens" if self.whole or isinstance(self.case, Chat) else "foreign")
