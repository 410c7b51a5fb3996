"""Judges one document: first its IDs, then its loss mask, then what the template dropped from its source."""

import re
from collections.abc import Container
from functools import cached_property

from msgspec.structs import replace

from parity.cases import Chat
from parity.compare.chats import for_its_text, marked
from parity.compare.verdicts import Violation
from parity.inputs.trained.causes import KINDS, Fault, text_of, violation
from parity.inputs.trained.expected import END_OF_REASONING, PREFILLED_REASONING, Expected, Outcome
from parity.inputs.trained.explaining import unlikely_tokens
from parity.inputs.trained.images import images_of
from parity.inputs.trained.loss_mask import (
    doubled_stops,
    mask_faults,
    may_hide_its_stop,
    spans_without_stop,
)
from parity.inputs.trained.token_ids import compare_ids
from parity.inputs.trained.withheld import recorded_outcome

REPURPOSED_TOKENS = 4
_NO_ANSWER = re.compile(rb"%b|<\|channel\|>final<\|message\|>\s*" % PREFILLED_REASONING.pattern)
_REASONING_KEYS, _REASONING_MARKER = ("reasoning_content", "reasoning", "thinking"), "zqrjx"


class Document(Expected):
    """What the rules about trained rows are given. They share one comparison, which is its `outcome`."""

    def violations(self, keys: Container[str]) -> list[Violation]:
        """Returns the first fault that it has of each of these kinds."""
        faults = {each.key: each for each in reversed(self.outcome.faults) if each.key in keys}
        return [violation(fault, self.row, self.model) for fault in faults.values()]

    @cached_property
    def outcome(self) -> Outcome:
        """No fault ends the comparison sooner than it must, or its waiver would cover what lies behind it."""
        if self.unreadable:
            return Outcome(self.unreadable)
        result = self._compared()
        if self.row.attends_padding and self.row.withheld is None:
            result.faults.append(Fault("padding-attended", 0))
        if self.row.may_be_cut and not result.not_compared:
            result.not_compared = "may-be-cut"
        return result

    def _compared(self) -> Outcome:
        row, model, result = self.row, self.model, Outcome()
        if row.sampled and not row.trained:
            return Outcome([], "filtered" if row.continued else "all-masked")
        if key := self.image_problem:
            return Outcome([Fault(key, images_of(model).start(row))]) if key in KINDS else Outcome([], key)
        if row.withheld is not None:
            return recorded_outcome(self)
        is_plain = row.source is None and self.chat is None and not model.is_frame(row)
        if is_plain and model.serves_chats and model.chat is None:
            return Outcome(doubled_stops(self), "unmarked")
        for request in self.requests:
            was_cut, result = result.is_cut, compare_ids(self, request)
            result.is_cut |= was_cut
            if result.answers is None:
                break
        if any(fault.key in ("other-text", "foreign") for fault in result.faults):
            return Outcome([*result.faults[-1:], *self._faults_of_any_text()])
        result.faults += doubled_stops(self)
        ends = (end for _, end in row.trained if row.sampled)
        result.faults += [Fault("chat-restarted", end) for end in ends if model.starts_anew(row.ids, end)]
        if not any(self.mask[1:]):
            result.faults += [] if row.continued else [Fault("trains-nothing")]
        elif result.answers is not None and not row.scored:
            result.faults += mask_faults(self, result)
        elif not (row.scored or result.not_compared or _is_at_the_end(result)):
            result.faults += spans_without_stop(self)
        if result.answers:
            result.faults += self._dropped(*result.answers[-1])
        if result.answers is not None:  # A misnamed role may leave a chat with no answer.
            result.faults += self._faults_of_the_source(result)
        if result.answers is not None and not result.is_cut and self._lacks_an_answer():
            result.faults.append(Fault("other-text"))
        result.not_compared = result.not_compared or self._doubt(result)
        if row.trains_padding:
            result.faults.append(Fault("trains-padding", len(row.ids) - 1))
        is_suspect = bool(result.faults) or (model.serves_chats and not self.is_whole_text)
        if is_plain and unlikely_tokens(row.ids, model, is_suspect) > (
            0 if is_suspect else REPURPOSED_TOKENS
        ):
            return Outcome([Fault("foreign", 0), *self._faults_of_any_text()])
        return result

    def _faults_of_any_text(self) -> list[Fault]:
        """Whatever else the IDs of another text seem to show follows from their being such."""
        if self.row.scored or self.row.continued:
            return []
        if not any(self.mask[1:]):
            return [Fault("trains-nothing")]
        return [fault for fault in spans_without_stop(self) if fault.key == "stop-masked"]

    def _lacks_an_answer(self) -> bool:
        """A chat that is served as a completion may have any prompt, but must hold each of its answers."""
        source = self.row.source
        if not (source and source.messages and self.requests[-1].is_read_back) or source.sampled:
            return False
        texts = (text_of(each) for each in source.messages if each.get("role") == "assistant")
        said = [END_OF_REASONING.split(text.encode())[-1].decode() for text in texts]
        return any(
            self.model.spelling.of(ids).strip() not in self.text
            for ids in self.model.inspected.side.encode(said)
        )

    def _faults_of_the_source(self, result: Outcome) -> list[Fault]:
        """Finds what a row may share with its source, and no client would send or want."""
        request, faults = self.requests[-1], []
        chat = request.prompts[-1] if request.prompts else None
        turns = chat.messages if isinstance(chat, Chat) else []
        written = chat if self.row.sampled else request.whole or chat
        if isinstance(written, Chat) and self.model.is_templated_twice(written):
            faults.append(Fault("templated-twice"))
        if isinstance(written, Chat) and self.model.misnames_a_role(written):
            faults.append(Fault("role-misnamed"))
        start, stop = (result.answers or [(0, None)])[-1]
        follows_an_answer = request.is_read_back and turns and turns[-1].get("role") == "assistant"
        if follows_an_answer and request.ends_in_an_answer and self._is_empty(start, stop):
            faults.append(Fault("prompt-appended", start - 1))
        elif empty := [stop for stop, is_empty in self._taught(result).items() if is_empty]:
            is_explained = any(each.key == "content-dropped" for each in result.faults)
            faults += [] if is_explained else [Fault("answer-empty", empty[0])]
        return faults

    def _is_empty(self, start: int, stop: int | None) -> bool:
        text = self.text[self.offsets[start] : None if stop is None else self.offsets[stop]]
        return bool(_NO_ANSWER.fullmatch(text))

    def _taught(self, result: Outcome) -> dict[int, bool]:
        """For the stop token of each answer that the data set teaches, tells whether the answer is empty."""
        row = self.row
        if row.sampled or row.rejected or row.scored or self.requests[-1].route not in ("chat", "completion"):
            return {}
        answers = result.answers or ()
        return {stop: self._is_empty(start, stop) for start, stop in answers if stop and self.mask[stop]}

    def _doubt(self, result: Outcome) -> str | None:
        """Returns why finding no fault would prove nothing."""
        if not self.requests:
            return "no-answer"
        if may_hide_its_stop(self.row, self.model):
            return "stop-or-padding"
        request, taught = self.requests[-1], self._taught(result)
        if taught and all(taught.values()):
            return "only-stop"
        if request.route != "chat" or result.answers is None:
            return None
        if not (result.answers or self.row.continued):
            return "no-answer"
        is_read = self.model.switches and not (self.row.source and self.row.source.messages)
        first = self.chat.messages[0] if is_read and self.chat else {}
        is_switched = first.get("role") == "system" and text_of(first).endswith(tuple(self.model.switches))
        return "switch" if is_switched else None

    @cached_property
    def marked_source(self) -> tuple[Chat, dict[str, str]] | None:
        """The source's chat with a marker after each piece of content, and what each marker stands in."""
        request = self.requests[-1] if self.requests else None
        if request is None or request.is_read_back or self.is_sampled or not isinstance(request.whole, Chat):
            return None
        messages, markers = marked(request.whole.messages)
        for key in _REASONING_KEYS if request.ends_in_an_answer else ():
            if isinstance(reasoning := messages[-1].get(key), str) and reasoning.strip():
                messages[-1][key], markers[_REASONING_MARKER] = reasoning + _REASONING_MARKER, "reasoning"
        return for_its_text(request.whole, messages), markers

    def _dropped(self, start: int, stop: int | None) -> list[Fault]:
        """Given the last answer's place, finds content that the whole chat and its last prompt both lack."""
        if self.marked_source is None:
            return []
        (chat, lost), request = self.marked_source, self.requests[-1]
        last_prompt = request.prompts[-1] if request.prompts else None
        count = len(last_prompt.messages) if isinstance(last_prompt, Chat) else 0
        for case in (chat, replace(chat, messages=chat.messages[:count], add_generation_prompt=True)):
            text = self.model.inspected.side.ask(case).text if lost else None
            lost = {marker: what for marker, what in lost.items() if text is not None and marker not in text}
        if request.ends_in_an_answer and stop is not None and any(self.mask[start:]):
            thought, *after = END_OF_REASONING.split(request.answers[-1].encode())
            is_reasoned = after and not PREFILLED_REASONING.fullmatch(thought)
            if is_reasoned and not END_OF_REASONING.search(self.text, self.offsets[start]):
                lost[_REASONING_MARKER] = "reasoning"
        else:
            lost.pop(_REASONING_MARKER, None)
        return [Fault("content-dropped", values={"dropped": sorted(set(lost.values()))})] if lost else []


def _is_at_the_end(result: Outcome) -> bool:
    """A fault in how the last answer ends has been named already."""
    return any(fault.key in ("answer-cut", "answer-shortened", "unknown") for fault in result.faults)
