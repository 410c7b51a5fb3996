"""A logged request has what training always had, and nothing that training never had.

Why it matters: A server can give each request exactly the right IDs, and the requests can still be unlike
any that the model saw: in the chat template, BOS, the generation prompt, system messages, the keys of tools,
or a template argument. A snapshot, `--chats` or `--trained` shows what training had. The wording of users'
messages is never compared.

Example: Every trained chat had one system prompt, and a fifth of the requests have none.

Fix: Send requests in the form that training had, or train on the form that clients send.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from parity.cases import Answer, Chat, Encode
from parity.cases.contract import (
    ARGUMENT,
    BOS,
    DIGEST,
    EMPTY_THINKING,
    LATER_SYSTEM,
    OFFERED,
    ORDERED_TOOLS,
    REASONING,
    ROLES,
    SYSTEM,
    TEMPLATE,
    TOOL_KEYS,
    TOOLS,
    TWO_ANSWERS,
    Contract,
)
from parity.cases.logged import LoggedPrompt
from parity.cases.suites.chat import QUESTION
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.contract import (
    Traits,
    as_switched,
    hidden,
    in_api_order,
    is_system,
    needs_a_system_prompt,
    spaced_as_trained,
    speaker_of,
    templates_of,
    traits_of_chat,
)
from parity.inputs.requests.rendered import (
    Rendered,
    first_prompt,
    headless_turns,
    misjoins_a_question,
    misjoins_an_answer,
    repeats_the_header,
    spells_out_the_header,
    unusual_roles,
)
from parity.inputs.requests.training_form import (
    fits,
    may_count_a_system_prompt,
    only_starts_the_answer,
    optional_keys,
    with_tools_of,
)
from parity.inputs.trained.reading import Conventions, conventions_of
from parity.models.kind import POOLING
from parity.rules.rule import Rule
from parity.severity import Seen

_DOUBTFUL = Seen.DOUBTFUL_TRAINED_ROW
_ROLES = ("system", "developer", "user", "assistant", "tool")
_FIXED_PROMPT_CHATS = 5
"""If every system prompt opens this many trained chats, they are a fixed set, and no content."""
_SCHEMA_KEYS = ({"additionalProperties"}, {"title"}, {"additionalProperties", "title"})
"""OpenAI's clients and pydantic add these to a tool's parameters."""
_SYSTEM_FIX = "Send the system prompt that training had, or train on the ones that clients send."
_TEMPLATE_FIX = (
    "Send chats to /v1/chat/completions, or render them with apply_chat_template and encode that text with "
    "add_special_tokens=False."
)
_CUT = Violation(
    "`truncate_prompt_tokens` cuts off the start of prompts, and every trained chat had its start",
    "cut",
    cause=Cause.TRUNCATION,
    fix="Have the client drop the oldest turns, and keep the system prompt.",
    seen=_DOUBTFUL,
)
_TEMPLATED_TWICE = Violation(
    "a message is itself a rendered chat, so the server applied the chat template a second time",
    "templated-twice",
    cause=Cause.TEMPLATE_SOURCE,
    fix="Send the plain messages. If a user pasted that text, escape its special tokens.",
    seen=_DOUBTFUL,
)
_TOOLS_UNWRITTEN = Violation(
    "requests offer tools, and the chat template writes none, so the model does not know of them",
    "tools-unwritten",
    cause=Cause.TEMPLATE_DROPS_CONTENT,
    fix="Ship a chat template that writes tools, or describe them in the system prompt.",
    seen=_DOUBTFUL,
)
_WRONG_MARKS = {
    "misjoined": "a client ends the earlier answers of a chat itself, and not as the chat template does",
    "question-misjoined": "a client ends a question itself, and not as the chat template does",
    "header-repeated": "a client adds the generation prompt a second time",
    "header-spelled": "a client encodes the special tokens of later turns as plain text",
    "header-renamed": "a client heads a turn with another name for its role, such as `human` for `user`",
    "header-missing": "a client writes the turn after an answer without the chat template's header",
    "header-unknown": "a turn of a prompt has none of the headers that the chat template writes",
}
_UNREAD_TEMPLATE = NotCompared("this template's turns cannot be read back from a prompt sent as text or IDs")


def _judge(inspected: InspectedModel, prompt: LoggedPrompt) -> Iterator[Verdict]:
    chat = prompt.case if isinstance(prompt.case, Chat) else None
    training = inspected.use.training.as_switched()
    if inspected.pipeline and chat and conventions_of(inspected).is_templated_twice(chat):
        yield _TEMPLATED_TWICE
    if chat and chat.tools and not (prompt.forced_tool or prompt.hides_tools or chat.template):
        templates = templates_of(inspected)
        yield from [_TOOLS_UNWRITTEN] if templates and "tools" not in templates else []
    is_usual = chat and chat.add_generation_prompt and chat.template is None
    if inspected.pipeline is None or (is_usual and not training.shown):
        return
    (expected,) = expected_answers(inspected.side, [prompt.case])
    if not expected.ids:
        return
    request = _Request(conventions_of(inspected), training, prompt, expected.ids)
    if request.is_cut:
        is_for_chats = request.model.serves_chats and inspected.use.kind not in POOLING
        had_its_start = training.had(TEMPLATE) == "always" if training.shown else is_for_chats
        yield from [_CUT] if had_its_start else []
    else:
        yield from request.of_a_chat() if chat else request.of_a_completion()


@dataclass(frozen=True)
class _Request:
    model: Conventions
    training: Contract
    prompt: LoggedPrompt
    ids: list[int]

    @property
    def is_cut(self) -> bool:
        case, limit = self.prompt.case, self.prompt.truncate
        if limit is None or len(self.ids) < limit or isinstance(case, Chat):
            return False
        side = self.model.inspected.side
        return not isinstance(case, Encode) or side.ask(replace(case, truncate=None)).ids != self.ids

    def of_a_chat(self) -> Iterator[Verdict]:
        if self.training.had(TEMPLATE) == "never":
            yield Violation(
                "requests use the chat template, and training never did",
                "template-added",
                fix="Send completions in the trained format, or ship a template that renders it.",
            )
            return
        sent = self.prompt.case
        assert isinstance(sent, Chat)
        if self._lacks_generation_prompt(sent):
            yield from self._no_generation_prompt()
        if sent.template is not None:
            usual = replace(sent, template=None)
            if self._ask(usual).ids not in (None, self.ids):
                yield Violation(
                    "requests bring a `chat_template` that gives another prompt than the model's",
                    "template-replaced",
                    self._beside(usual),
                    fix="Leave `chat_template` out of the requests, or train on that template and ship it.",
                )
                return
        if not self.training.shown:
            return
        yield from self._bos(None)
        yield from (*self._system(), *self._later_system(), *self._unmarked_prefill())
        yield from list(self._dropped_role()) or self._renamed_role()
        yield from (*self._tools(), *self._tool_keys(), *self._schema_keys(), *self._tool_order())
        yield from self._arguments()

    def of_a_completion(self) -> Iterator[Verdict]:
        model, had = self.model, self.training.had(TEMPLATE)
        if foreign := [at for at, token in enumerate(self.ids) if token not in model.pipeline.pieces]:
            yield Violation(
                "a prompt was sent as IDs that this tokenizer lacks",
                "foreign",
                {"the request": Answer(self.ids)},
                cause=Cause.STALE_TOKEN_IDS,
                fix="Have the client encode its prompts with this model's tokenizer.",
                stage="vocabulary",
                position=foreign[0],
            )
        elif self._asks_for_records:
            yield from self._bos(None)
        elif had == "never" or (had == "unknown" and not model.serves_chats):
            yield from self._bos(model.completion_bos, is_exact=False)
        elif self._rendered is None:
            yield from self._without_template(had)
        else:
            yield from self._bos(self._bos_of_chats)
            yield from self._of_a_rendered_chat(self._rendered)

    @cached_property
    def _rendered(self) -> Rendered | None:
        return None if isinstance(self.prompt.case, Chat) else Rendered.read(self.model, self.ids)

    @cached_property
    def _chat(self) -> Chat:
        chat = self._rendered.chat if self._rendered else self.prompt.case
        assert isinstance(chat, Chat)
        return as_switched(chat, self._templates)

    @property
    def _templates(self) -> str:
        return templates_of(self.model.inspected)

    @cached_property
    def _traits(self) -> Traits:
        return traits_of_chat(self._chat, self._templates)

    @property
    def _asks_for_records(self) -> bool:
        """The prompt for a table has a format of its own, which may look like a chat's."""
        profile = self.model.inspected.use.profile
        instruction = profile.instruction.strip() if profile else ""
        return bool(instruction) and instruction.encode() in self.model.spelling.of(self.ids)

    def _ask(self, chat: Chat) -> Answer:
        side = self.model.inspected.side
        return side.ask(chat) if side.can(chat) else Answer()

    def _is_alike(self, chat: Chat) -> bool:
        """A difference that the template does not show never reaches the model."""
        return self._rendered.is_rendering_of(chat) if self._rendered else self._ask(chat).ids == self.ids

    def _is_one_of(self, chats: list[Chat]) -> bool:
        return self._chat in chats or any(map(self._is_alike, chats))

    def _beside(self, chat: Chat) -> dict[str, Answer]:
        if self._rendered and self._rendered.has_tools:  # Its tools were not read back.
            return {"the request": Answer(self.ids)}
        return {"as in training": Answer(self._ask(chat).ids), "the request": Answer(self.ids)}

    @property
    def _bos_of_chats(self) -> int:
        return self.model.leading_bos(self._ask(Chat([QUESTION])).ids or [])

    @property
    def _may_use_the_template(self) -> bool:
        """It has special tokens, or the generation prompt."""
        model = self.model
        asking, plain = (self._ask(Chat([QUESTION], each)).text or "" for each in (True, False))
        header = asking.removeprefix(plain).strip().encode()
        has_header = bool(header) and header in model.spelling.of(self.ids)
        return has_header or not model.added.difference(model.stops).isdisjoint(self.ids[1:])

    def _without_template(self, had: str) -> Iterator[Verdict]:
        model, summary = self.model, "prompts are sent without the chat template"
        if model.chat is None and self._may_use_the_template:
            yield from self._misjoined()
            yield from [_UNREAD_TEMPLATE] if had == "always" else []
            if had == "always" or model.leading_bos(self.ids) == self._bos_of_chats:
                yield from self._bos(self._bos_of_chats)
                return
        elif had == "always":
            yield Violation(f"{summary}, which training always had", "template-missing", fix=_TEMPLATE_FIX)
            return
        elif had == "unknown":
            yield Violation(
                f"{summary} that the model ships",
                "template-unused",
                fix=f"{_TEMPLATE_FIX} If it was trained on such prompts, pass --served-as completions.",
                seen=None if model.inspected.use.served_as == "chat" else _DOUBTFUL,
            )
        yield from self._bos(model.completion_bos, is_exact=False)

    def _lacks_generation_prompt(self, chat: Chat) -> bool:
        last_roles = [each.get("role") for each in chat.messages[-1:]]
        if chat.add_generation_prompt or (chat.continue_final_message and last_roles == ["assistant"]):
            return False
        asking = self._ask(replace(chat, add_generation_prompt=True, continue_final_message=False))
        if asking.ids == self.ids:  # As Mistral's does, the template ignores the option.
            return last_roles == ["assistant"] and self.model.last_token(self.ids) in self.model.stops
        return not fits(asking, self.prompt)

    def _no_generation_prompt(self) -> Iterator[Violation]:
        if not self.prompt.is_scored and self.model.inspected.use.kind not in POOLING:
            yield Violation(
                "prompts do not end in the generation prompt, so the model is not told to answer",
                "generation-prompt-missing",
                {"the request": Answer(self.ids)},
                cause=Cause.TEMPLATE_RENDERER,
                fix="Send chats, or render them, with add_generation_prompt=true. To have the model go on "
                "with the assistant's last message, set continue_final_message=true instead.",
                position=len(self.ids) - 1,
            )

    def _unmarked_prefill(self) -> Iterator[Violation]:
        """It is only a warning, since a client may want a second answer, or a verdict on the first."""
        chat = self._chat
        follows_an_answer = chat.add_generation_prompt and chat.messages[-1].get("role") == "assistant"
        if follows_an_answer and not self.prompt.is_scored and self.training.had(TWO_ANSWERS) == "never":
            yield Violation(
                "requests ask for an answer directly after an assistant's message, and training never did",
                "two-answers",
                cause=Cause.TEMPLATE_RENDERER,
                fix="To have the model go on with that message, send continue_final_message=true and "
                "add_generation_prompt=false.",
                seen=_DOUBTFUL,
            )

    def _of_a_rendered_chat(self, rendered: Rendered) -> Iterator[Verdict]:
        if rendered.lacks_generation_prompt:
            yield from self._no_generation_prompt()
            return
        if rendered.misframes_its_tools:
            yield Violation(
                "a client writes a chat with tools itself, and not as the chat template does",
                "tools-misrendered",
                {"the request": Answer(self.ids)},
                cause=Cause.TEMPLATE_RENDERER,
                fix=_TEMPLATE_FIX,
            )
            return
        if rendered.has_tools:
            if rendered.has_strict_tools and self.training.had(TOOL_KEYS) != "unknown":
                yield from _key_violations({"strict"} - optional_keys(self.training), set(), {})
            had = self.training.had(TOOL_KEYS, "function")
            if had == "always" and rendered.has_tools_unlike(wrapped=True):
                yield from _key_violations(set(), {"function", "type"}, {})
            elif had == "never" and rendered.has_tools_unlike(wrapped=False):
                yield from _key_violations({"function"}, set(), {})
        elif rendered.chat.add_generation_prompt and not self._is_alike(rendered.chat):
            expected = self._ask(first_prompt(rendered.chat))
            if expected.ids is not None:
                yield self._misrendered(rendered, expected.ids)
                return
        yield from (*self._misjoined(), *self._system(), *self._later_system())
        yield from (*self._tools(), *self._arguments())

    def _misjoined(self) -> Iterator[Violation]:
        """One wrong mark upsets the reading of the next, so only the first fault is named."""
        if key := self._wrong_mark():
            yield Violation(
                _WRONG_MARKS[key],
                key,
                {"the request": Answer(self.ids)},
                cause=Cause.TEMPLATE_RENDERER,
                fix=_TEMPLATE_FIX,
                seen=_DOUBTFUL if key == "header-unknown" else None,
            )

    def _wrong_mark(self) -> str | None:
        model, ids = self.model, self.ids
        if misjoins_an_answer(model, ids):
            return "misjoined"
        if misjoins_a_question(model, ids):
            return "question-misjoined"
        if repeats_the_header(model, ids):
            return "header-repeated"
        if spells_out_the_header(model, ids):
            return "header-spelled"
        names, headless = (
            unusual_roles(model, ids, self.training.values_of(ROLES)),
            {*headless_turns(model, ids)},
        )
        if any(speaker_of(each) in ("user", "assistant") for each in names):
            return "header-renamed"
        if True in headless:
            return "header-missing"
        # A question may quote the end of a turn, and training records only the usual speakers' names.
        is_unknown = any(each not in _ROLES and each not in self._templates for each in names)
        return "header-unknown" if headless or is_unknown else None

    def _misrendered(self, rendered: Rendered, expected: list[int]) -> Violation:
        sides = {"the template": Answer(expected), "the request": Answer(self.ids)}
        if rendered.text.startswith(self.model.spelling.of(expected[self.model.leading_bos(expected) :])):
            summary = "a client sends the template's text, with a different tokenization"
            proof, cause = "both decode to the same text", Cause.BOUNDARY_MERGE
            return Violation(summary, "retokenized", sides, proof=proof, cause=cause, fix=_TEMPLATE_FIX)
        summary = "a client writes the turns of a chat itself, and not as the chat template does"
        return Violation(summary, "misrendered", sides, cause=Cause.TEMPLATE_RENDERER, fix=_TEMPLATE_FIX)

    def _bos(self, usual: int | None, is_exact: bool = True) -> Iterator[Violation]:
        """`usual` is the number to expect if training shows none. Unless exact, one BOS is allowed too."""
        count, trained = self.model.leading_bos(self.ids), self.training.values_of(BOS)
        allowed = list(map(int, filter(str.isdecimal, trained)))
        if not allowed and usual is not None:
            allowed = [usual] if is_exact else [usual, max(usual, 1)]
        if self.model.bos is None or not allowed or count in allowed:
            return
        right = min(allowed, key=lambda each: abs(each - count))
        whose = "training had" if trained else "the tokenizer and its template give such a prompt"
        yield Violation(
            f"prompts start with {count:,} BOS, and {whose} {right:,}",
            "bos-missing" if count < right else "bos-added",
            {
                "as in training": Answer([self.model.bos] * right + self.ids[count:]),
                "the request": Answer(self.ids),
            },
            cause=Cause.BOS_EOS_COUNT,
            fix="A server adds no BOS to a prompt of IDs, so put it first yourself. To a text it adds "
            "what the tokenizer does, so send a rendered chat with add_special_tokens=False.",
            stage="post-processor",
        )

    @property
    def _loses_its_developer_message(self) -> bool:
        """vLLM makes it a system message. A server that does not may send the model no system prompt."""
        messages = self._chat.messages
        return (
            len(messages) > 1
            and messages[0].get("role") == "developer"
            and fits(Answer(self.ids), self.prompt)
            and self._is_alike(replace(self._chat, messages=messages[1:]))
            and needs_a_system_prompt(self.model.inspected, self.training)
        )

    @property
    def _system_has_a_turn(self) -> bool:
        """Otherwise rows that have IDs alone do not show whether they had a system message."""
        return self.model.chat is not None and "system" in self.model.chat.following

    def _is_outside_a_fixed_set(self, system: str) -> bool:
        training, chat = self.training, self._chat
        counts = training.values.get(SYSTEM, {}).values()
        if training.had(SYSTEM, system) != "never" or min(counts, default=0) < _FIXED_PROMPT_CHATS:
            return False
        return training.had(SYSTEM) == "always" or not self._is_alike(
            replace(chat, messages=chat.messages[1:])
        )

    def _system(self) -> Iterator[Violation]:
        training, chat, (own, *_) = self.training, self._chat, (*self._traits[SYSTEM], None)
        had, constant = training.had(SYSTEM), training.constant(SYSTEM)
        rendered, is_marked = self._rendered, self._system_has_a_turn
        sides: dict[str, Answer] = {}
        if rendered and not (is_marked and rendered.shows_system):
            if not (constant and rendered.lacks_inline_system(constant)):
                return
            key, summary = "system-missing", "requests lack the system prompt that training always had"
        elif self._loses_its_developer_message:
            key, summary = "system-dropped", "the template drops the `developer` message that requests have"
        elif may_count_a_system_prompt(self.model.inspected, self.prompt):
            return
        elif own is None and needs_a_system_prompt(self.model.inspected, training):
            key, summary = "system-missing", "requests have no system prompt, and training always had one"
        elif own is not None and constant not in (None, own):
            key, summary = "system-changed", "requests have a system prompt that differs from training's"
        elif own and (spaced := spaced_as_trained(training, chat)) and not self._is_one_of(spaced):
            key, summary = (
                "system-spaced",
                "requests have training's system prompt with other white space",
            )
            sides = self._beside(spaced[0])
        elif own is not None and had == "never" and chat.messages[1:]:
            without = replace(chat, messages=chat.messages[1:])
            if self._is_alike(without) or self._is_alike(without.with_template_defaults(training.arguments)):
                return
            key, summary = "system-added", "requests have a system prompt, and training never had one"
            sides = self._beside(without)
        elif own is not None and self._is_outside_a_fixed_set(own):
            key, summary = "system-unseen", "requests have a system prompt that is none of training's few"
        else:
            return
        # Training on several system prompts may be meant to teach the model to follow any.
        is_doubtful = key == "system-unseen" or (key == "system-added" and not is_marked)
        seen = _DOUBTFUL if is_doubtful else None
        yield Violation(summary, key, sides, cause=Cause.TEMPLATE_HIDDEN_INPUTS, fix=_SYSTEM_FIX, seen=seen)

    def _later_system(self) -> Iterator[Violation]:
        first, *later = self._chat.messages or [{}]
        without = replace(self._chat, messages=[first, *(each for each in later if not is_system(each))])
        if self.training.had(LATER_SYSTEM) != "never":
            return
        rendered = self._rendered
        if (
            rendered.has_later_system
            if rendered
            else self._traits[LATER_SYSTEM] and not self._is_alike(without)
        ):
            yield Violation(
                "requests have a system message after their first message, and training never had one",
                "later-system",
                {} if rendered else self._beside(without),
                cause=Cause.TEMPLATE_HIDDEN_INPUTS,
                fix="Put that text into the user's message, or train on such chats.",
                seen=None if self._system_has_a_turn else _DOUBTFUL,
            )

    def _dropped_role(self) -> Iterator[Violation]:
        chat = self._chat
        reworded = [each | ({} if each.get("role") in _ROLES else {"content": "?"}) for each in chat.messages]
        if reworded == chat.messages or not fits(Answer(self.ids), self.prompt):
            return
        if self._is_alike(replace(chat, messages=reworded)):
            yield Violation(
                "requests have messages with a role that the chat template does not know, and it drops them",
                "role-dropped",
                {"the request": Answer(self.ids)},
                cause=Cause.TEMPLATE_DROPS_CONTENT,
                fix="Send the roles system, user, assistant and tool, and none such as human or model.",
            )

    def _renamed_role(self) -> Iterator[Violation]:
        def written(role: str) -> list[int] | None:
            before = [QUESTION] if speaker_of(role) == "assistant" else []
            return self._ask(Chat([*before, QUESTION | {"role": role}], False)).ids

        for role in dict.fromkeys(self._traits[ROLES]):
            trained = [
                each for each in self.training.values_of(ROLES) if speaker_of(each) == speaker_of(role)
            ]
            if trained and role not in trained and written(role) not in map(written, trained):
                yield Violation(
                    "requests name a role otherwise than training did, as with `user` and `human`",
                    "role-renamed",
                    {"the request": Answer(self.ids)},
                    cause=Cause.TEMPLATE_RENDERER,
                    fix="Use the roles system, user and assistant, both in training and in requests.",
                )
                return

    @property
    def _is_as_without_tools(self) -> bool:
        """Training may have spelled the tools out in its system prompt, just as the template does."""
        if not self._rendered:
            return self._is_alike(replace(self._chat, tools=None))
        read = self.model.read_chat(self.ids)
        own = traits_of_chat(read, self._templates)[SYSTEM] if read else []
        return any(each in self.training.values_of(SYSTEM) for each in own)

    def _tools(self) -> Iterator[Violation]:
        """The model may have learned tools before this training, so these are only warnings."""
        had, chat = self.training.had(TOOLS), self._chat
        offers = self._rendered.offers_tools if self._rendered else bool(chat.tools)
        fix = "Train on chats both with tools and without, as clients send them."
        if offers and had == "never" and not self._is_as_without_tools:
            key, summary = "tools-added", "requests offer tools, and training never did"
        elif offers is False and had == "always":
            key, summary = "tools-missing", "requests offer no tools, and training always did"
        elif chat.tools == [] and fits(Answer(self.ids), self.prompt) and not self._is_as_without_tools:
            key, summary = "tools-empty", "requests have `tools: []`, for which the template announces tools"
            fix = "Leave `tools` out of a request that has none, unless training had the empty list too."
        else:
            return
        yield Violation(summary, key, cause=Cause.TEMPLATE_HIDDEN_INPUTS, fix=fix, seen=_DOUBTFUL)

    def _tool_keys(self) -> Iterator[Violation]:
        training, chat = self.training, self._chat
        if not chat.tools or training.had(TOOL_KEYS) == "unknown":
            return
        own, trained = Contract.of(self._traits), with_tools_of(training, chat)
        has = optional_keys(own)
        # Training's value of a missing key is not known, so any other key shows whether keys are printed.
        probe = replace(chat, tools=[_with_another_key(each) for each in chat.tools])
        missing = optional_keys(training, "always") - has
        missing = set() if not missing or self._is_alike(probe) else missing
        envelope = {key for key in ("type", "function") if training.had(TOOL_KEYS, key) == "always"}
        if (lost := envelope - {*own.values_of(TOOL_KEYS)}) and fits(Answer(self.ids), self.prompt):
            whole = [{"type": "function", "function": each.get("function", each)} for each in chat.tools]
            missing |= set() if self._is_alike(replace(chat, tools=whole)) else lost
        if trained == chat or self._is_alike(trained):
            yield from _key_violations(set(), missing, {})
            return
        envelope = {"function"} if training.had(TOOL_KEYS, "function") == "never" else set()
        added = (has - optional_keys(training)) | (envelope & {*own.values_of(TOOL_KEYS)})
        yield from _key_violations(added, missing, self._beside(trained))

    def _schema_keys(self) -> Iterator[Violation]:
        """A schema is content, so its keys count only in a tool that was trained without them."""
        chat, offered = self._chat, self.training.values_of(OFFERED)
        for tool in chat.tools or ():
            is_new = self.training.had(OFFERED, hidden(tool)) == "never"
            for keys in _SCHEMA_KEYS if is_new else ():
                trained = replace(chat, tools=_without(keys, chat.tools))
                if hidden(_without(keys, tool)) in offered and not self._is_alike(trained):
                    yield from _key_violations(keys, set(), self._beside(trained))
                    return

    def _tool_order(self) -> Iterator[Violation]:
        """Without the log's IDs, nothing shows that the server did not put the keys in order."""
        chat = self._chat
        if not chat.tools or self._traits[ORDERED_TOOLS] or self.ids != self.prompt.ids:
            return
        trained = replace(chat, tools=list(map(in_api_order, chat.tools)))
        if self.training.had(ORDERED_TOOLS) == "always" and not self._is_alike(trained):
            yield Violation(
                "requests' tools have their keys in another order than training's",
                "tool-key-order",
                self._beside(trained),
                cause=Cause.TEMPLATE_RENDERER,
                fix="Send each tool's keys in the order type, function, and its function's in the order "
                "name, description, parameters.",
                stage="request",
            )

    def _arguments(self) -> Iterator[Violation]:
        training, chat = self.training, self._chat
        own = {
            key.removeprefix(ARGUMENT): each[0]
            for key, each in self._traits.items()
            if each and ARGUMENT in key
        }
        for name in sorted({*own, *training.argument_names}):
            trait, value = ARGUMENT + name, own.get(name)
            had, values = training.had(trait), training.values_of(trait)
            # A text or a number that varies from chat to chat is content, and no setting.
            is_content = len(values) > 1 and any(
                each.startswith(DIGEST) or each[0].isdigit() for each in values
            )
            if value is None:
                # With neither IDs nor a count, nothing shows that the server has no default for it.
                is_new = had == "always" and (self.prompt.ids is not None or self.prompt.count is not None)
            else:
                is_new = training.had(trait, value) == "never" and not is_content
            others = {key: each for key, each in chat.template_kwargs.items() if key != name}
            settings = [others | {name: json.loads(each)} for each in values if not each.startswith(DIGEST)]
            settings += [] if had == "always" else [others]
            trained = [replace(chat, template_kwargs=each) for each in settings]
            if not is_new or any(map(self._is_alike, trained)) or (self._rendered and not trained):
                continue
            side = self.model.inspected.side
            may_be_trained = training.had(REASONING) != "always" and training.had(EMPTY_THINKING) != "never"
            if may_be_trained and any(
                only_starts_the_answer(side, each, chat.template_kwargs) for each in settings
            ):
                continue
            what = "lack" if value is None else "set" if had == "never" else "have another value for"
            than = {"lack": ", which training always set", "set": ", which training never did"}
            yield Violation(
                f"requests {what} the template argument `{name}`{than.get(what, ' than training had')}",
                f"argument:{name}",
                self._beside(trained[0]) if trained else {},
                cause=Cause.TEMPLATE_HIDDEN_INPUTS,
                fix="Send the `chat_template_kwargs` that training had, or make them the server's default "
                "with --default-chat-template-kwargs.",
            )


def _without(keys: set[str], value: Any) -> Any:
    """An object under such a key is a schema, as that of a parameter named `title` is."""
    if isinstance(value, dict):
        kept = (key for key in value if key not in keys or isinstance(value[key], dict))
        return {key: _without(keys, value[key]) for key in kept}
    return [_without(keys, each) for each in value] if isinstance(value, list) else value


def _with_another_key(tool: dict[str, object]) -> dict[str, object]:
    function = tool.get("function")
    return tool | ({"function": function | {"other": 1}} if isinstance(function, dict) else {"other": 1})


def _key_violations(added: set[str], missing: set[str], sides: dict[str, Answer]) -> Iterator[Violation]:
    for key, keys, wording in (
        ("tool-keys-added", added, "have keys that training's never had"),
        ("tool-keys-missing", missing, "lack keys that training's always had"),
    ):
        if names := sorted({"other" if each.startswith(DIGEST) else each for each in keys}):
            listed = ", ".join("one of your own" if each == "other" else f"`{each}`" for each in names)
            yield Violation(
                f"requests' tools {wording}: {listed}",
                ":".join([key, *names]),
                sides if keys is added else {},
                cause=Cause.TEMPLATE_RENDERER,
                fix="The template prints a tool's keys, so use the same keys in training and in requests.",
                stage="request",
            )


RULE = Rule(
    "logged-like-training",
    Cause.TEMPLATE_SOURCE,
    "chat template",
    "Send requests in the form that training had, or train on the form that clients send.",
    _judge,
    takes=(LoggedPrompt,),
    seen=Seen.MISMATCH,
)
