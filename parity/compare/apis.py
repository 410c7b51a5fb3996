"""Decides in which requests a chat reaches one backend, given the APIs that clients use."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import asdict, replace

from parity.backends import Side
from parity.backends.worker.api_forms import CannotSpell, api_request
from parity.cases import ApiChat, Case, Chat
from parity.cases.operations.api_chat import other_apis
from parity.compare.verdicts import NotCompared


def by_apis(
    requests: Mapping[int, Sequence[Case]], apis: Sequence[str], side: Side
) -> tuple[dict[int, list[Case]], dict[int, NotCompared]]:
    """Returns each row's cases as they are sent, and for a row with a chat that cannot be, the reason."""
    sent: dict[int, list[Case]] = {row: [] for row in requests}
    gaps: dict[int, NotCompared] = {}
    for row, cases in requests.items():
        for each in (each for case in cases for each in _as_clients_send(case, apis, side)):
            if isinstance(each, NotCompared):
                gaps.setdefault(row, each)
            else:
                sent[row].append(each)
    return sent, gaps


def _as_clients_send(case: Case, apis: Sequence[str], side: Side) -> Iterator[Case | NotCompared]:
    """A backend that is only a tokenizer has no API, and gets the chat itself."""
    if side.info.uses_harmony and isinstance(case, Chat):
        case = _prompt_of(case)  # Harmony opens a new answer after every chat.
    if isinstance(case, ApiChat):
        yield _if_sendable(case, side) if side.traits.has_request_layer else case.as_trained()
    elif isinstance(case, Chat) and side.traits.has_request_layer and (others := other_apis(apis)):
        if "chat" in apis:
            yield case
        yield from (_if_sendable(ApiChat.of(_prompt_of(case), api), side) for api in others)
    else:
        yield case


def lacks_api(side: Side, api: str) -> str | None:
    """Says why a server cannot be asked by this API. One that may have the route tells when it is asked."""
    if f"chat:{api}" in side.operations:
        return None
    reason = f"it has no /v1/{api}/render, so it cannot show how it renders that API"
    is_vllm_server = side.traits.remote and not side.traits.program
    return f"{reason}. Start it with --enable-scale-out" if is_vllm_server else reason


def _prompt_of(chat: Chat) -> Chat:
    """Only the Chat Completions API renders a finished chat. The others are asked for its last answer."""
    if chat.add_generation_prompt or chat.continue_final_message:
        return chat
    is_answered = len(chat.messages) > 1 and chat.messages[-1].get("role") == "assistant"
    return chat.without_final_answer() if is_answered else replace(chat, add_generation_prompt=True)


def _if_sendable(case: ApiChat, side: Side) -> ApiChat | NotCompared:
    if reason := lacks_api(side, case.api):
        return NotCompared(reason)
    try:
        api_request(asdict(case.as_asked(is_served=True)))
    except CannotSpell as gap:
        return NotCompared(gap.args[0])
    return case
