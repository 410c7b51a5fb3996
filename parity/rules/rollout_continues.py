"""In a rollout, each prompt starts with the last prompt and the IDs that were sampled.

Why it matters: Where it does not, a trainer learns from a history that the model never saw, and a server's
prefix cache misses. In a chat, the turns must also be joined as the template joins them: with its BOS, one
stop token after each answer, no second start, and a generation prompt.

Example: The model sampled `Hel` and `lo`. The next prompt was made from the decoded text, and has `Hello`.

Fix: Build each prompt from the last one, the sampled IDs and the bridge that the `turns` suite reports. If
several samples share one ID, give each a `rollout_id` of its own.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.cases.logged import LoggedTurns
from parity.causes import Cause
from parity.compare.drift import Drift, Effect, find_drift
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.trained.causes import KINDS
from parity.inputs.trained.reading import Conventions, conventions_of
from parity.memo import once
from parity.models.spelling import Spelling
from parity.rules.rule import Rule
from parity.severity import Seen

_TOKENS_OF_A_BRIDGE = 3
_ANSWER = "Seven"
_APPEND_BRIDGE = "Append the whole bridge that the `turns` suite reports after each answer."
_WHY = {
    "reasoning-dropped": "reasoning is dropped",
    "opening-dropped": "an empty think block is dropped, and no text is lost",
    "lost": "text is lost",
    "moved": "a part has moved, and nothing is lost",
    "respelled": "text is reformatted, and nothing is lost",
}
_RETOKENIZED = Violation(
    "a turn's prompt holds the last prompt and its output as the same text in other tokens",
    "retokenized",
    proof="both decode to the same text",
    cause=Cause.RETOKENIZATION_DRIFT,
    fix=Cause.RETOKENIZATION_DRIFT.fix,
    stage="model",
)
_FOREIGN = Violation(
    "a rollout's prompt holds IDs that this tokenizer lacks",
    "foreign",
    cause=Cause.STALE_TOKEN_IDS,
    fix="Check the rollouts with the model that made them.",
    stage="vocabulary",
    seen=Seen.DOES_NOT_FIT,
)
_NO_NEWLINE = Violation(
    "the newline that the template puts after a stop token is missing, so a server would give other IDs",
    "newline-missing",
    fix=_APPEND_BRIDGE,
    seen=Seen.DRIFT,
)
_OTHER_BOS = Violation(
    "a rollout's prompts start with more or fewer BOS tokens than the chat template writes",
    "bos-count",
    cause=Cause.BOS_EOS_COUNT,
    fix="Render the first prompt with apply_chat_template, and encode it with add_special_tokens=False.",
    stage="special IDs",
)
_RESTARTED = Violation(KINDS["chat-restarted"].summary, "chat-restarted", fix=KINDS["chat-restarted"].fix)
_STOP_DOUBLED = Violation(
    "the token that stopped an answer is appended a second time",
    "stop-doubled",
    fix=f"The sampled IDs hold that token already. {_APPEND_BRIDGE}",
)
_STOP_MISSING = Violation(
    "the next message follows an answer that no stop token has ended",
    "stop-missing",
    fix="Keep the stop token among the sampled IDs. Append one to an answer that was cut off.",
)
_NOT_ASKED = Violation(
    "a turn's prompt ends after a message, with no generation prompt",
    "generation-prompt-missing",
    fix="Render each prompt with add_generation_prompt=True.",
)


def _judge(inspected: InspectedModel, turns: LoggedTurns) -> Iterator[Verdict]:
    if inspected.pipeline is None:
        yield NotCompared("rollouts can be read only with a reference that is built on `tokenizers`")
        return
    spelling, pieces = _spelling(inspected), inspected.pipeline.pieces
    history = turns.prompt + turns.output
    sides = {"prompt and output": Answer(history), "next prompt": Answer(turns.next_prompt)}
    # Sampled IDs may be spare rows of the embedding, so they need not be known.
    written = list(enumerate(turns.prompt if turns.turn <= 2 else ()))
    if turns.prompt and turns.next_prompt[: len(history)] == history:
        written += enumerate(turns.next_prompt[len(history) :], len(history))
    if foreign := [at for at, each in written if each not in pieces]:
        yield replace(_FOREIGN, sides=sides, position=foreign[0])
    if turns.turn == 1:
        yield NotCompared("a first turn proves nothing by itself: only a second turn can break", apart=True)
    elif drift := find_drift(turns.prompt, turns.output, turns.next_prompt, spelling.text_of):
        found = _broken(drift, history, turns.next_prompt, spelling)
        yield replace(found, sides=sides, values=drift.values, position=drift.position, turn=turns.turn)
    elif misjoined := list(_misjoined(conventions_of(inspected), turns)):
        yield from (replace(each, sides=sides, position=at, turn=turns.turn) for each, at in misjoined)
    else:
        yield Agreed()
        if _lacks_newline(inspected, turns.next_prompt, len(history)):
            yield replace(_NO_NEWLINE, sides=sides, position=len(history))


def _misjoined(model: Conventions, turns: LoggedTurns) -> Iterator[tuple[Violation, int]]:
    """Judges what the framework wrote around a chat's answer. A joined sequence has no `prompt` here."""
    prompt, ids, chat, spell = turns.prompt, turns.next_prompt, model.chat, model.spelling.of
    bos, end = model.leading_bos(prompt), len(prompt) + len(turns.output)
    if not (model.serves_chats and chat and turns.output and model.is_a_chat(prompt)):
        return
    if turns.turn == 2 and bos != chat.bos:
        yield _OTHER_BOS, 0
    for asked in [prompt, ids] if turns.turn == 2 else [ids]:
        if chat.header.strip() and model.last_token(asked) in model.stops.intersection(chat.ending):
            yield _NOT_ASKED, len(asked) - 1
    if model.starts_anew(ids, end):
        yield _RESTARTED, end
    mark, last = chat.between["assistant", "user"], model.last_token(turns.output)
    _, *after_stops = model.stop_text.split(mark)
    if len(after_stops) != 1:
        return
    bridge, next_turn = spell(ids[end:]).lstrip(), after_stops[0].strip()
    if last in model.stops and bridge.startswith(model.spelling[last]):
        yield _STOP_DOUBLED, end
    elif last not in model.stops and next_turn and bridge.startswith(next_turn):
        yield _STOP_MISSING, end


def _broken(drift: Drift, history: list[int], next_prompt: list[int], spelling: Spelling) -> Violation:
    if drift.effect is Effect.RETOKENIZED:
        return _RETOKENIZED
    key = drift.effect.name.lower()
    was, now = (spelling.of(ids[drift.position :]).count(b"</think>") for ids in (history, next_prompt))
    if was > now and drift.effect is not Effect.MOVED:
        key = "reasoning-dropped" if drift.effect is Effect.LOST else "opening-dropped"
    return Violation(f"a turn's prompt does not start with the last prompt and its output: {_WHY[key]}", key)


def _lacks_newline(inspected: InspectedModel, ids: list[int], end: int) -> bool:
    stops = inspected.stops().ids
    # A second stop token is padding.
    is_followed = 0 < end < len(ids) and ids[end - 1] in stops and ids[end] not in stops
    return is_followed and not _is_newline(inspected, ids, end) and _puts_newline_after_stop(inspected)


def _is_newline(inspected: InspectedModel, ids: list[int], at: int) -> bool:
    return _spelling(inspected).of(ids[at : at + _TOKENS_OF_A_BRIDGE]).lstrip(b" ").startswith(b"\n")


@once
def _puts_newline_after_stop(inspected: InspectedModel) -> bool:
    said = (("user", "Count."), ("assistant", _ANSWER), ("user", "Go on."))
    chat = Chat([{"role": role, "content": content} for role, content in said])
    ids = (inspected.side.ask(chat).ids if inspected.side.can(chat) else None) or []
    ends = (at + 1 for at, each in enumerate(ids) if each in inspected.stops().ids)
    end = next((at for at in ends if _ANSWER in _spelling(inspected).text_of(ids[:at])), None)
    return end is not None and _is_newline(inspected, ids, end)


@once
def _spelling(inspected: InspectedModel) -> Spelling:
    assert inspected.pipeline is not None
    return Spelling(inspected.pipeline)


RULE = Rule(
    "rollout-continues",
    Cause.TURN_DRIFT,
    "chat template",
    Cause.TURN_DRIFT.fix,
    _judge,
    takes=(LoggedTurns,),
    seen=Seen.DRIFT_IN_ROLLOUT,
)
