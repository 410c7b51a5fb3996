"""In a rollout, each prompt starts with the last prompt and the IDs that were sampled.

Why it matters: Where it does not, a trainer learns from a history that the model never saw, and a server's
prefix cache misses. In a chat, all that stands between two samples must also be what the template writes
there, in the server's tokens: one stop token, the marks around each message, and a generation prompt.

Example: The model sampled `Hel` and `lo`. The next prompt was made from the decoded text, and has `Hello`.

Fix: Build each prompt from the last one, the sampled IDs and the text that the template writes after them,
encoded in one piece. If several samples share one ID, give each a `rollout_id` of its own.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from parity.cases import Answer, Chat, Encode
from parity.cases.logged import LoggedTurns
from parity.causes import Cause
from parity.compare.drift import Drift, Effect, find_drift
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.requests.rendered import Rendered
from parity.inputs.rollouts.between import joins_of
from parity.inputs.trained.causes import KINDS
from parity.inputs.trained.conventions import Conventions, conventions_of
from parity.inputs.trained.loss_mask import TAGGED
from parity.models.spelling import Spelling
from parity.rules.rule import Rule
from parity.sequences import first_difference
from parity.severity import Seen

_LONGEST_PREFILL = 256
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
)
_OTHER_BOS = Violation(
    "a rollout's prompts start with more or fewer BOS tokens than the chat template writes",
    "bos-count",
    cause=Cause.BOS_EOS_COUNT,
    fix="Render the first prompt with apply_chat_template, and encode it with add_special_tokens=False.",
    stage="special IDs",
)
_OTHER_COMPLETION_BOS = replace(
    _OTHER_BOS,
    summary="a rollout's prompts start with more or fewer BOS tokens than a server gives a completion",
    fix="Encode the first prompt with add_special_tokens=True, unless its text holds BOS already.",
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
_RUNS_ON = Violation(
    "a sample goes on past a stop token, where a server would have ended it",
    "sample-runs-on",
    cause=Cause.EOS_PAD_DRIFT,
    fix="Give the sampler the model's stop tokens, and take padding off a sample before you append to it.",
    stage="special IDs",
)
_NOT_ASKED = Violation(
    "a turn's prompt ends after a message, with no generation prompt",
    "generation-prompt-missing",
    fix="Render each prompt with add_generation_prompt=True.",
)
_OTHER_MARKS = Violation(
    "the text between two samples is not what the chat template writes around a message or a tool's result",
    "other-marks",
    fix=f"{_APPEND_BRIDGE} Keep special tokens out of the messages, and trim them if the template does.",
)
_OTHER_TOKENS = Violation(
    "the text between two samples has other tokens than a server gives it",
    "bridge-tokens",
    cause=Cause.BOUNDARY_MERGE,
    fix="Encode all the text from the stop token to the next answer in one piece, with its special tokens.",
    stage="pre-tokenizer or merges",
)
_OTHER_START = Violation(
    "a rollout's first prompt is not what the chat template renders for its messages",
    "first-prompt",
    cause=Cause.TEMPLATE_SOURCE,
    fix="Render the first prompt with apply_chat_template, and ship the template that training used.",
)
_OTHER_FIRST_TOKENS = replace(
    _OTHER_TOKENS,
    summary="a rollout's first prompt has other tokens than a server gives its text",
    key="first-prompt-tokens",
    fix="Encode the first prompt in one piece, with its special tokens.",
)
_SAMPLED_BOS = replace(
    _OTHER_BOS,
    summary="a sample starts with BOS, so it was encoded from its text, and is not what the model wrote",
    key="sample-bos",
    fix="Keep the IDs that the sampler returns. If it gives only text, use add_special_tokens=False.",
)
_NOT_COMPARED = {
    "plain": (
        "a rollout does not use the chat template. If chats are served, build its prompts with the template "
        "that you ship. If not, pass --served-as completions"
    ),
    "unmarked": "this template puts no special token after an answer, so a rollout's turns cannot be read",
    "built-in-tool": "the chat template does not show how a built-in tool's result is written",
    "quoted-tag": "a message between two samples holds a tag that the template writes around tools' results",
    "prefill": "a prompt ends in the start of an answer, which the prompt before it does not",
    "inserted": "text was written into an unfinished answer, and is no result between a pair of tags",
}
_Found = tuple[Violation, int] | NotCompared
"""A violation with its position, or why there can be no proof."""


def _judge(inspected: InspectedModel, turns: LoggedTurns) -> Iterator[Verdict]:
    if inspected.pipeline is None:
        yield NotCompared("rollouts can be read only with a reference that is built on `tokenizers`")
        return
    model, pieces = conventions_of(inspected), inspected.pipeline.pieces
    history = turns.prompt + turns.output
    sides = {"prompt and output": Answer(history), "next prompt": Answer(turns.next_prompt)}
    shown = partial(replace, sides=sides, case=replace(turns, next_output=[]))
    # Sampled IDs may be spare rows of the embedding, so they need not be known.
    written = list(enumerate(turns.prompt if turns.turn <= 2 else ()))
    if turns.prompt and turns.next_prompt[: len(history)] == history:
        written += enumerate(turns.next_prompt[len(history) :], len(history))
    if foreign := [at for at, each in written if each not in pieces]:
        yield shown(_FOREIGN, position=foreign[0])
    drift = turns.turn > 1 and find_drift(
        turns.prompt, turns.output, turns.next_prompt, model.spelling.text_of
    )
    if drift:
        broken = _broken(drift, history, turns.next_prompt, model.spelling)
        yield shown(broken, values=drift.values, position=drift.position, turn=turns.turn)
    # Drift ends no comparison but the bridge's, or its waiver would cover what lies behind it.
    faults = _misjoined if model.serves_chats else _in_completions
    if not foreign and (found := list(faults(model, turns, bool(drift)))):
        for each in found:
            if isinstance(each, NotCompared):
                yield from [] if drift else [each]
            elif each[1] > len(turns.next_prompt) and turns.next_output:
                last = {"prompt and output": Answer(turns.next_prompt + turns.next_output)}
                yield replace(each[0], sides=last, position=each[1], turn=turns.turn)
            else:
                yield shown(each[0], position=each[1], turn=turns.turn)
    elif turns.turn == 1:
        yield NotCompared("a first turn proves nothing by itself: only a second turn can break", apart=True)
    elif not drift:
        yield Agreed()


def _misjoined(model: Conventions, turns: LoggedTurns, has_drifted: bool) -> Iterator[_Found]:
    """Judges what the framework wrote around a chat's answer.

    A joined sequence has no `prompt` here. It is a trained row too, so only its marks are left to judge.
    """
    prompt, joins = turns.prompt, joins_of(model)
    start = prompt or turns.output
    if not (turns.output or (turns.turn == 1 and turns.next_output)) or not joins.closers:
        yield from [NotCompared(_NOT_COMPARED["unmarked"])] if prompt and turns.output else []
    elif joins.tokens.isdisjoint(start[model.leading_bos(start) :]) and not model.is_a_chat(start):
        yield from [NotCompared(_NOT_COMPARED["plain"])] if prompt else []
    elif prompt:
        yield from _first_prompt(model, prompt) if turns.turn <= 2 else ()
        yield from _samples(model, turns, has_drifted)
        yield from _bridge(model, turns) if turns.output and not has_drifted else ()
    elif model.last_token(start) in model.stops:
        yield from (
            each for each in _bridge(model, turns) if isinstance(each, tuple) and each[0] is not _RESTARTED
        )


def _in_completions(model: Conventions, turns: LoggedTurns, has_drifted: bool) -> Iterator[_Found]:
    """With no template, any text may stand around the samples."""
    if turns.prompt:
        bos = model.leading_bos(turns.prompt)
        if turns.turn <= 2 and not model.completion_bos <= bos <= max(model.completion_bos, 1):
            yield _OTHER_COMPLETION_BOS, 0
        yield from _samples(model, turns, has_drifted)


def _samples(model: Conventions, turns: LoggedTurns, has_drifted: bool) -> Iterator[_Found]:
    """An output may hold its observation, which ends in a generation prompt."""
    prompt, output = turns.prompt, turns.output
    if not (output[-2:] == prompt[-2:] if has_drifted else turns.next_prompt == prompt + output):
        yield from _sample(model, prompt, output)
    if turns.next_output[-2:] != turns.next_prompt[-2:]:
        yield from _sample(model, turns.next_prompt, turns.next_output)


def _sample(model: Conventions, prompt: list[int], output: list[int]) -> Iterator[_Found]:
    at = next((at for at, token in enumerate(output) if token in model.stops), len(output))
    if not all(map(model.is_blank, output[at + 1 :])):
        yield _RUNS_ON, len(prompt) + at + 1
    elif at and output[0] == model.bos:
        yield _SAMPLED_BOS, len(prompt) + 1


def _first_prompt(model: Conventions, prompt: list[int]) -> Iterator[_Found]:
    if model.leading_bos(prompt) != joins_of(model).bos:
        yield _OTHER_BOS, 0
    if _is_unasked(model, prompt):
        yield _NOT_ASKED, len(prompt) - 1
    elif model.chat and model.can_ask(Chat([])) and not _is_a_rendering(model, prompt):
        yield _OTHER_START, 0
    else:
        # No model has sampled any of it, so it has one right spelling. A prefill may be encoded apart.
        end = max((at + 1 for at, token in enumerate(prompt) if token in model.special), default=0)
        served = (
            model.inspected.side.ask(Encode(model.typed(model.spelling.of(prompt[:end]), True))).ids or []
        )
        if served != prompt[:end]:
            yield _OTHER_FIRST_TOKENS, first_difference(served, prompt)


def _is_a_rendering(model: Conventions, prompt: list[int]) -> bool:
    read = Rendered.read(model, prompt)
    if not (read and read.is_rendering_of(read.chat)):
        return False
    if read.has_tools and (read.lacks_generation_prompt or read.pads_generation_prompt):
        return False
    return not (read.misframes_its_tools or model.is_templated_twice(read.chat))


def _is_unasked(model: Conventions, ids: list[int]) -> bool:
    return (last := model.last_token(ids)) in model.special and last == joins_of(model).unasked


def _bridge(model: Conventions, turns: LoggedTurns) -> Iterator[_Found]:
    ids, joins, spell = turns.next_prompt, joins_of(model), model.spelling.of
    end = sampled = len(turns.prompt) + len(turns.output)
    if model.starts_anew(ids, sampled):
        yield _RESTARTED, sampled
        return
    while end > 1 and model.is_blank(ids[end - 1]):
        end -= 1
    stop = spell(ids[end - 1 : end])
    if ids[end - 1] not in model.stops and stop not in joins.closers:
        # The answer was cut off, or a stop string ended it.
        stop, end = b"", next((at for at in range(sampled, len(ids)) if ids[at] in joins.tokens), len(ids))
        inserted = spell(ids[sampled:end])
        if inserted.strip() and not TAGGED.fullmatch(inserted):
            yield NotCompared(_NOT_COMPARED["inserted"])
        if end == len(ids):
            return
    added, output = spell(ids[end:]), spell(turns.output)
    prompt = spell(turns.prompt[-_LONGEST_PREFILL:]) if turns.prompt else None

    def fits(stop: bytes, added: bytes) -> bool:
        return not joins.departure(stop, added, output, prompt)

    departure = joins.departure(stop, added, output, prompt)
    if departure is None and prompt is not None:
        first = end - bool(stop)
        served = model.inspected.side.ask(Encode(model.typed(stop + added)))
        if served.ids != ids[first:]:
            yield _OTHER_TOKENS, first + first_difference(served.ids or [], ids[first:])
    elif departure is None:
        return
    elif departure.key in _NOT_COMPARED:
        yield NotCompared(_NOT_COMPARED[departure.key])
    elif prompt is not None and _is_unasked(model, ids):
        yield _NOT_ASKED, len(ids) - 1
    elif stop and added.lstrip().startswith(stop):
        yield _STOP_DOUBLED, end
    elif stop and fits(stop, b"\n" + added):
        yield _NO_NEWLINE, end
    elif not stop and any(fits(each, spell(ids[sampled:])) for each in joins.closers):
        yield _STOP_MISSING, sampled
    else:
        after = end + bisect_right(model.spelling.offsets(ids[end:]), departure.byte)
        yield _OTHER_MARKS, min(after, len(ids)) - 1


def _broken(drift: Drift, history: list[int], next_prompt: list[int], spelling: Spelling) -> Violation:
    if drift.effect is Effect.RETOKENIZED:
        return _RETOKENIZED
    key = drift.effect.name.lower()
    was, now = (spelling.of(ids[drift.position :]).count(b"</think>") for ids in (history, next_prompt))
    if was > now and drift.effect is not Effect.MOVED:
        key = "reasoning-dropped" if drift.effect is Effect.LOST else "opening-dropped"
    return Violation(f"a turn's prompt does not start with the last prompt and its output: {_WHY[key]}", key)


def _asks(inspected: InspectedModel, turns: LoggedTurns) -> Iterator[Encode]:
    """Nearly every sample ends in its stop token."""
    if inspected.pipeline and turns.prompt and turns.output:
        model, last = conventions_of(inspected), len(turns.prompt) + len(turns.output) - 1
        if model.serves_chats and turns.output[-1] in model.stops:
            yield Encode(model.typed(model.spelling.of(turns.next_prompt[last:])))


RULE = Rule(
    "rollout-continues",
    Cause.TURN_DRIFT,
    "chat template",
    Cause.TURN_DRIFT.fix,
    _judge,
    takes=(LoggedTurns,),
    asks=_asks,
    seen=Seen.DRIFT_IN_ROLLOUT,
)
