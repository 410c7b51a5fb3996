"""Compares a request's template arguments with training's."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases.contract import ARGUMENT, ASKED_NOT_TO_THINK, DIGEST, EMPTY_THINKING, REASONING, THINKING
from parity.causes import Cause
from parity.compare.verdicts import Violation
from parity.inputs.requests.likeness.request import SentRequest
from parity.inputs.requests.training_form import only_starts_the_answer


def other_arguments(request: SentRequest) -> Iterator[Violation]:
    training, chat = request.training, request.chat
    own = {
        key.removeprefix(ARGUMENT): each[0]
        for key, each in request.traits.items()
        if each and ARGUMENT in key
    }
    for name in sorted({*own, *training.argument_names}):
        trait, value = ARGUMENT + name, own.get(name)
        had, values = training.had(trait), training.values_of(trait)
        # A text or a number that varies from chat to chat is content, and no setting.
        is_content = len(values) > 1 and any(each.startswith(DIGEST) or each[0].isdigit() for each in values)
        if value is None:
            # With neither IDs nor a count, nothing shows that the server has no default for it.
            is_new = had == "always" and (request.prompt.ids is not None or request.prompt.count is not None)
        else:
            is_new = training.had(trait, value) == "never" and not is_content
        others = {key: each for key, each in chat.template_kwargs.items() if key != name}
        settings = [others | {name: json.loads(each)} for each in values if not each.startswith(DIGEST)]
        settings += [] if had == "always" else [others]
        trained = [replace(chat, template_kwargs=each) for each in settings]
        if not is_new or any(map(request.is_alike, trained)) or (request.rendered and not trained):
            continue
        if (name, value) == (THINKING, "false") and training.values_of(ASKED_NOT_TO_THINK):
            continue
        side = request.model.inspected.side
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
            request.beside(trained[0]) if trained else {},
            cause=Cause.TEMPLATE_HIDDEN_INPUTS,
            fix="Send the `chat_template_kwargs` that training had, or make them the server's default "
            "with --default-chat-template-kwargs.",
        )
