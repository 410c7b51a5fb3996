"""Plays one turn on one side, and names why the next prompt does not keep it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer, Reply
from parity.cases.played_turn import Message, PlayedTurn
from parity.compare.drift import Drift, Effect, find_drift, words_lost
from parity.sequences import first_difference
from parity.turns.faults import Fault
from parity.turns.messages import END_THINK, calls_of, reasoning_field_of
from parity.turns.replies import reply_faults
from parity.turns.script import Script

_TOKENS_OF_CONTEXT = 8


@dataclass(frozen=True)
class Played:
    """A turn's IDs. `next_prompt` has none if the turn has no sequel, or that was refused."""

    prompt: list[int]
    output: list[int]
    sent_back: Message
    by_parser: bool
    next_prompt: Answer
    drift: Drift | None
    in_prompt: bool = False
    """The break lies in the text of the last prompt, and not only in its output."""


@dataclass
class Result:
    played: Played | None
    """It is None if the side refuses the conversation itself."""
    faults: list[Fault] = field(default_factory=list)


class Player:
    def __init__(self, script: Script, side: Side) -> None:
        self._script, self.side = script, side
        self.parsers = side.info.parsers if "reply" in side.operations else {}

    def _reply(self, turn: PlayedTurn) -> Reply:
        return Reply(turn.messages, self._script.output_ids(turn), turn.tools, turn.template_kwargs)

    def reads_calls(self, turn: PlayedTurn) -> bool:
        return self._parses_calls(turn) and bool(calls_of(self.side.ask(self._reply(turn)).message or {}))

    def _parses_calls(self, turn: PlayedTurn) -> bool:
        return "tool" in self.parsers and bool(turn.tools)

    def _goes_through_server(self, turn: PlayedTurn) -> bool:
        """If not, the client is taken to read the answer by itself, and only the template is judged."""
        if "reply" not in self.side.operations:
            return False
        return not calls_of(turn.meant) or (
            self.reads_calls(turn) if turn.is_guess else self._parses_calls(turn)
        )

    def _play(self, turn: PlayedTurn, message: Message | None = None) -> Played | None:
        """`message` is sent back in place of the one that a client would get."""
        prompt, reply = self.side.ask(turn.prompt).ids, self._reply(turn)
        if prompt is None:
            return None
        by_parser = self._parses_calls(turn) if calls_of(turn.meant) else bool(self.parsers)
        if message is None:
            received = self.side.ask(reply).message if self._goes_through_server(turn) else None
            message = received or turn.meant
        if not turn.then or len(calls_of(message)) < len(calls_of(turn.meant)):
            return Played(prompt, reply.output, message, by_parser, Answer(), None)
        sequel = [*turn.messages, message, *_answering(turn.then, message)]
        following = self.side.ask(replace(turn.prompt, messages=sequel))
        drift = following.ids and find_drift(prompt, reply.output, following.ids, self._script.decode)
        if not drift or following.ids is None:
            return Played(prompt, reply.output, message, by_parser, following, None)
        # The prompt's last token may merge with what follows, though its text is kept.
        decode = self._script.decode
        in_prompt = not (drift.in_output or decode(following.ids).startswith(decode(prompt)))
        return Played(prompt, reply.output, message, by_parser, following, drift, in_prompt)

    def judge(self, turn: PlayedTurn) -> Result:
        result = Result(played := self._play(turn))
        if played is None:
            return result
        if self._goes_through_server(turn):
            result.faults += reply_faults(self.side, turn, self._reply(turn), self.parsers)
        if played.next_prompt.is_refusal and played.by_parser:
            values = {"sent back": played.sent_back}
            result.faults.append(Fault("next-refused", "", None, {"next": played.next_prompt}, values, True))
        elif played.drift and not any(
            each.kind in ("answer-unparsed", "tags-stripped") for each in result.faults
        ):
            result.faults += [
                self._fault(played, played.drift, *each) for each in self._reasons(turn, played)
            ]
        return result

    def _fault(self, played: Played, drift: Drift, kind: str, proof: str | None) -> Fault:
        history = played.prompt + played.output
        kept = f"{drift.position:,} of {len(history):,} tokens"
        detail = f". The next prompt keeps {kept}: the history {drift.effect}"
        sides = {"prompt and output": Answer(history), "next prompt": Answer(played.next_prompt.ids)}
        return Fault(kind, detail, proof, sides, drift.values, played.by_parser)

    def _holds_further(self, played: Played, other: PlayedTurn, message: Message | None = None) -> bool:
        """Tells whether another turn is kept whole or, if the first broke in its prompt, to its output."""
        tried = self._play(other, message)
        if tried is None or tried.next_prompt.ids is None or played.drift is None:
            return False
        return tried.drift is None or (played.in_prompt and not tried.in_prompt)

    def _reasons(self, turn: PlayedTurn, played: Played) -> list[tuple[str, str | None]]:
        """Returns the kind of each fault behind a break, with its proof."""
        drift = played.drift
        assert drift is not None
        if drift.effect is Effect.RETOKENIZED:
            return [("retokenized", "both decode to the same text")]
        if turn.variation:
            unvaried = replace(turn, written=turn.unvaried, answer="", variation="")
            if self._holds_further(played, unvaried):
                return [(turn.variation, "in the template's own spelling, the call is kept")]
            if self._breaks_sooner(played, self._play(unvaried)):
                return [(turn.variation, "in the template's own spelling, more of the call is kept")]
            return []  # The turn that it varies shows the same break.
        start = max(0, min(drift.position, len(played.prompt)) - _TOKENS_OF_CONTEXT)
        retold = self._script.decode((played.next_prompt.ids or [])[start:])
        losses = self._losses(turn, played, retold) if drift.effect is Effect.LOST else []
        if played.in_prompt:
            return [*losses, self._why_prompt_changes(turn, played)]
        return losses or [self._why_answer_changes(turn, played, retold)]

    def _why_answer_changes(self, turn: PlayedTurn, played: Played, retold: str) -> tuple[str, str | None]:
        if END_THINK in turn.written and END_THINK not in retold:
            return "opening-dropped", "as the last message, the same answer keeps its think block"
        reference = Player(self._script, self._script.inspected.side)
        if self.side is not reference.side and reference._holds_further(played, turn):
            return "reshaped", "given the message as training holds it, the reference keeps the turn"
        return "answer-rewritten", None

    @staticmethod
    def _breaks_sooner(played: Played, other: Played | None) -> bool:
        if other is None or other.drift is None or played.drift is None:
            return False
        return not played.in_prompt and played.drift.position < other.drift.position

    def _losses(self, turn: PlayedTurn, played: Played, retold: str) -> list[tuple[str, str | None]]:
        losses: list[tuple[str, str | None]] = []
        as_text = {"role": "assistant", "content": self._script.without_stop(turn.written)[0]}
        if any(words_lost(call.text, retold) for call in calls_of(turn.meant)):
            is_kept = self._holds_further(played, replace(turn, meant=as_text), as_text)
            losses.append(("call-dropped", "sent back as text, the call is kept" if is_kept else None))
        elif words_lost(turn.answer, retold):
            losses.append(("answer-dropped", None))
        if turn.reasoning and played.drift and self._loses_reasoning(turn, played.drift, retold):
            was_taken_out = played.sent_back is not turn.meant and reasoning_field_of(played.sent_back)
            if was_taken_out and self._holds_further(played, replace(turn, meant=as_text), as_text):
                losses.append(("reasoning-unread", "left in the content, the reasoning is kept"))
            else:
                losses.append(
                    ("reasoning-dropped", "as the last message, the same answer keeps its reasoning")
                )
        return losses

    @staticmethod
    def _loses_reasoning(turn: PlayedTurn, drift: Drift, retold: str) -> bool:
        """A short thought may share all its words with the answer, so the break's own count is asked too."""
        return bool(words_lost(turn.reasoning, retold)) or not words_lost(
            " ".join(drift.lost), turn.reasoning
        )

    def _why_prompt_changes(self, turn: PlayedTurn, played: Played) -> tuple[str, str | None]:
        assert played.drift is not None
        closed = self.side.ask(replace(turn.prompt, add_generation_prompt=False)).ids
        if closed and played.drift.position >= first_difference(closed, played.prompt):
            return "opening-dropped", "everything before the generation prompt is kept"
        for kind, what, plainer in (
            ("tools-move", "tools", replace(turn, tools=None)),
            ("system-moves", "the system message", _without_system(turn)),
            ("tools-move", "tools and the system message", replace(_without_system(turn), tools=None)),
        ):
            if plainer != turn and self._holds_further(played, plainer, played.sent_back):
                return kind, f"without {what}, the last prompt is kept"
        lost_text = self._script.decode(played.prompt[played.drift.position :])
        is_reasoning = played.drift.effect is Effect.LOST and END_THINK in lost_text
        return "reasoning-dropped" if is_reasoning else "history-rewritten", None


def _without_system(turn: PlayedTurn) -> PlayedTurn:
    return replace(turn, messages=[each for each in turn.messages if each.get("role") != "system"])


def _answering(then: list[Message], message: Message) -> list[Message]:
    """Gives each tool's result the ID of its call, which the server may have made up."""
    calls = message.get("tool_calls")
    ids = iter(
        [each.get("id") for each in calls if isinstance(each, dict)] if isinstance(calls, list) else ()
    )
    return [
        each | {"tool_call_id": call_id}
        if each.get("role") == "tool" and (call_id := next(ids, None))
        else each
        for each in then
    ]
