"""A logged request as a chat, whether it was sent as one or rendered by its client."""

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from parity.cases import Answer, Chat, Encode
from parity.cases.contract import Contract
from parity.cases.logged import LoggedPrompt
from parity.inputs.contract import Traits, as_switched, templates_of, traits_of_chat
from parity.inputs.requests.rendered import Rendered
from parity.inputs.trained.conventions import Conventions
from parity.severity import Seen

DOUBTFUL = Seen.DOUBTFUL_TRAINED_ROW
USUAL_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class SentRequest:
    model: Conventions
    training: Contract
    prompt: LoggedPrompt
    ids: list[int]
    """The IDs that the reference gives it."""

    @property
    def is_cut(self) -> bool:
        case, limit = self.prompt.case, self.prompt.truncate
        if limit is None or len(self.ids) < limit or isinstance(case, Chat):
            return False
        side = self.model.inspected.side
        return not isinstance(case, Encode) or side.ask(replace(case, truncate=None)).ids != self.ids

    @cached_property
    def rendered(self) -> Rendered | None:
        return None if isinstance(self.prompt.case, Chat) else Rendered.read(self.model, self.ids)

    @cached_property
    def chat(self) -> Chat:
        chat = self.rendered.chat if self.rendered else self.prompt.case
        assert isinstance(chat, Chat)
        return as_switched(chat, self.templates)

    @property
    def templates(self) -> str:
        return templates_of(self.model.inspected)

    @cached_property
    def traits(self) -> Traits:
        return traits_of_chat(self.chat, self.templates)

    def ask(self, chat: Chat) -> Answer:
        side = self.model.inspected.side
        return side.ask(chat) if side.can(chat) else Answer()

    def is_alike(self, chat: Chat) -> bool:
        """A difference that the template does not show never reaches the model."""
        return self.rendered.is_rendering_of(chat) if self.rendered else self.ask(chat).ids == self.ids

    def is_one_of(self, chats: list[Chat]) -> bool:
        return self.chat in chats or any(map(self.is_alike, chats))

    def beside(self, chat: Chat) -> dict[str, Answer]:
        if self.rendered and self.rendered.has_tools:  # Its tools were not read back.
            return {"the request": Answer(self.ids)}
        return {"as in training": Answer(self.ask(chat).ids), "the request": Answer(self.ids)}
