"""What a model's served prompts look like, as far as a trained row can be held to that."""

from parity.backends import Side
from parity.cases.trained_row import WITHHELD
from parity.compare.inspected import InspectedModel
from parity.errors import NotRunError
from parity.models import Profile
from parity.models.spelling import Spelling
from parity.trained.chat_format import ChatFormat, chat_format, date_formats


class Conventions:
    """`side` answers the probes from which the conventions are read."""

    def __init__(self, inspected: InspectedModel, side: Side, profile: Profile | None, context: int) -> None:
        facts, pipeline = inspected.facts, inspected.pipeline
        if pipeline is None:
            raise NotRunError("trained rows can be read only with a tokenizer that is built on `tokenizers`")
        self.pipeline, self.spelling, self.piece = pipeline, Spelling(pipeline), inspected.piece
        self.spelling[WITHHELD] = b"?"
        self.profile, self.context = profile, context
        self.bos, self.pad = facts.role_id("bos"), facts.role_id("pad")
        self.stops = frozenset(inspected.stops().ids)
        self.added = frozenset(token.id for token in facts.added_tokens)
        self.special = frozenset(token.id for token in facts.special_tokens) | self.stops
        self.date_formats = date_formats(facts.chat_templates.values())
        self.chat: ChatFormat | None = chat_format(side, self) if facts.chat_templates else None
        completion = inspected.side.encode(["Hi"], True)[0]
        self.completion_bos = self.leading_bos(completion)
        """How many BOS tokens a completion's prompt is served with."""
        self.first_tokens = frozenset(
            [*completion[: self.completion_bos], *(self.chat.first_tokens if self.chat else ())]
        )
        """The tokens with which a served prompt is known to start."""

    def leading_bos(self, ids: list[int]) -> int:
        return next((at for at, token in enumerate(ids) if token != self.bos), len(ids))

    def is_blank(self, token: int) -> bool:
        return not self.spelling[token].strip()
