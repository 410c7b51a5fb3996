"""Works out the requests that a server would be sent for a document: its prompts and their answers."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from parity.cases import Chat, Encode
from parity.cases.trained_row import TrainedRow
from parity.inputs.trained.causes import Fault, text_of
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.images import images_of
from parity.inputs.trained.labels import unreadable

MOST_ANSWERS = 256
"""Each prompt repeats those before it, so the work grows with the square of this."""
END_OF_REASONING = re.compile(rb"</[\w:]*think\w*>|\[/THINK\]")
PREFILLED_REASONING = re.compile(rb"\s*(<think>\s*(</think>\s*)?)?")


@dataclass(frozen=True)
class Request:
    """What a server is asked for a document's answers."""

    route: Literal["chat", "completion", "text", "frame"]
    prompts: list[Encode | Chat]
    answers: list[str]
    whole: Encode | Chat | None = None
    """The source with its last answer. It is None for a last answer that only the row itself knows."""
    ends_in_an_answer: bool = True
    is_read_back: bool = False


def _chat_request(chat: Chat, is_read_back: bool) -> Request:
    turns = [at for at, message in enumerate(chat.messages) if at and message.get("role") == "assistant"]
    ends_in_an_answer = turns[-1:] == [len(chat.messages) - 1]
    return Request(
        "chat",
        [replace(chat, messages=chat.messages[:at], add_generation_prompt=True) for at in turns],
        [text_of(chat.messages[at]) for at in turns],
        None if is_read_back and ends_in_an_answer else chat,
        ends_in_an_answer,
        is_read_back,
    )


@dataclass
class Outcome:
    """With no fault, and no reason not to compare, a document is what it must be."""

    faults: list[Fault] = field(default_factory=list)
    not_compared: str | None = None
    answers: list[tuple[int, int | None]] | None = None
    """Where each answer starts and where its stop token is. It is None if the IDs leave that open."""
    is_cut: bool = False
    lacks_its_end: bool = False
    """The source's last answer goes on where the row ends."""
    unserved: Fault | None = None
    """An earlier answer follows another prompt than is served for it, which matters if it is trained."""


@dataclass(eq=False)
class Expected:
    """One conversation or text, without its padding. Packing may have spread it over several rows."""

    row: TrainedRow
    model: Conventions
    seams: tuple[int, ...] = ()
    """The positions at which another row continues it. No token predicts those."""
    may_be_truncated: bool = False
    """It fills its row, and no row nearby is longer."""
    others_stop: bool = False
    """A row nearby trains a stop token."""
    is_screened: bool = True
    """It is cut from rows that `readable` has passed, so only labels can be out of step at its edges."""

    @cached_property
    def text(self) -> bytes:
        return self.model.spelling.of(self.row.ids)

    @cached_property
    def offsets(self) -> list[int]:
        return self.model.spelling.offsets(self.row.ids)

    @cached_property
    def mask(self) -> list[int]:
        return self.row.mask

    @cached_property
    def stops(self) -> list[int]:
        """Where generation would stop, by an ID or by a label that takes an ID's place."""
        stops, pairs = self.model.stops, zip(self.row.ids, self.row.labels or self.row.ids, strict=False)
        return [at for at, (token, label) in enumerate(pairs) if token in stops or label in stops]

    @property
    def is_whole_text(self) -> bool:
        """The loss covers its prompt too. No token predicts the first, so that one may be masked."""
        return any(self.mask[: max(1, self.model.leading_bos(self.row.ids)) + 1])

    @property
    def has_turns(self) -> bool:
        """Tells by its special tokens alone whether it may be a chat."""
        return not self.model.special.isdisjoint(self.row.ids[1:-1])

    @cached_property
    def chat(self) -> Chat | None:
        """The conversation that the IDs spell, if they use the chat template."""
        row = self.row
        end = row.trained[0][0] if self.is_sampled and row.trained else None
        read = None if self.model.is_frame(row) else self.model.read_chat(row.ids[:end])
        if read and row.sampled and row.trained:
            read = self.model.as_prompted(read, row.ids[: row.trained[0][0]])
        return images_of(self.model).read_back(read and self._as_answered(read), row)

    def _as_answered(self, chat: Chat) -> Chat:
        return chat if self.row.sampled or self.row.scored else self.model.as_answered(chat, self.row.ids)

    @cached_property
    def image_problem(self) -> str | None:
        return images_of(self.model).problem(self.row, lambda: self.chat)

    @property
    def is_sampled(self) -> bool:
        """The source gives the prompt. The model wrote the last answer, so any text is right for it."""
        return self.row.source is not None and self.row.source.sampled

    @cached_property
    def requests(self) -> list[Request]:
        """What the source says, and then what the IDs say where the source does not place the answers."""
        source, model, found = self.row.source, self.model, []
        if self.row.withheld is not None or not self.row.ids or self.unreadable or self.image_problem:
            return []
        if self._asked_and_answered:
            return [_chat_request(self._asked_and_answered, is_read_back=False)]
        if source and source.messages is None:
            whole = Encode((source.prompt or "") + source.text, True)
            if source.prompt is None:
                found.append(Request("text", [whole], [""], whole))
            else:
                found.append(Request("completion", [Encode(source.prompt, True)], [source.text], whole))
        elif source and source.messages and (model.inspected.use.served_as != "completions" or self.chat):
            settings = source.tools, source.template_kwargs, model.date_in(self.text)
            chat = self._as_answered(Chat(source.messages, False, False, *settings))
            return [_chat_request(chat, is_read_back=False)]
        if model.serves_chats and self.chat:
            found.append(_chat_request(self.chat, is_read_back=True))
        elif not found or (found[0].route == "text" and not self.is_whole_text):
            found.append(self._frame_request() or self._plain_request())
        return found

    @cached_property
    def _asked_and_answered(self) -> Chat | None:
        """The source as a chat, where its prompt is the last question of the chat that the IDs spell."""
        source = self.row.source
        if not (source and source.prompt is not None and self.model.serves_chats and self.chat):
            return None
        turns = self.chat.messages
        at = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=None)
        if at is None or text_of(turns[at]).strip() != source.prompt.strip():
            return None
        pair = [{"role": "user", "content": source.prompt}, {"role": "assistant", "content": source.text}]
        return replace(self.chat, messages=turns[:at] + pair)

    def _frame_request(self) -> Request | None:
        if not (self.model.is_frame(self.row) and (profile := self.model.inspected.use.profile)):
            return None
        before, _, after = profile.fill("\0").partition("\0")
        start = self.offsets[self.row.trained[0][0]]
        prompt, records = (each.decode(errors="ignore") for each in (self.text[:start], self.text[start:]))
        found = re.search(f"{re.escape(before)}(.*){re.escape(after)}", prompt, re.S)
        return found and Request("frame", [Encode(profile.fill(found[1]))], [records], is_read_back=True)

    def _plain_request(self) -> Request:
        runs = [] if self.is_whole_text else self.row.trained
        starts = [start for at, (start, _) in enumerate(runs) if not at or start - 1 not in self.seams]
        # A client that renders a chat itself sends the template's BOS as text.
        own_bos = int(bool(self.chat) and self.model.opens_chats_with_bos)
        first = self.offsets[max(self.model.leading_bos(self.row.ids) - own_bos, 0)]
        texts = [self.text[first : self.offsets[start]] for start in starts or [len(self.row.ids)]]
        prompts: list[Encode | Chat] = [Encode(self.model.typed(text, True), True) for text in texts]
        return Request("completion" if starts else "text", prompts, [""] * len(prompts), is_read_back=True)

    @property
    def served(self) -> list[Encode | Chat]:
        """The prompts that a server would be sent."""
        return [case for each in self.requests if len(each.prompts) <= MOST_ANSWERS for case in each.prompts]

    @cached_property
    def unreadable(self) -> list[Fault]:
        """The faults after which nothing else can be compared in the row as it stands."""
        return [] if self.is_screened and not self.row.labels else unreadable(self.row, self.model)
