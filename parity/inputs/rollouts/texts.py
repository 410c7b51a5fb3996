"""The text that a rollout logs beside a sample's IDs. A reward is computed from it, so the two must agree."""

import re

import msgspec
from msgspec.structs import replace

from parity.cases import TokenIds
from parity.cases.logged import LoggedOutput
from parity.compare.verdicts import NotCompared
from parity.data.log_shapes import Record
from parity.inputs.trained.conventions import Conventions

_TEXT_KEYS = ("response_text", "completion_text", "output_text", "text", "response", "completion")
_STOP_STRING = re.compile(r"\s*\S.{0,31}\s*")
_NO_STOP = NotCompared(
    "a turn's text ends before its IDs do, as if at a stop string. Log `stop` with the turn"
)


class Said(msgspec.Struct, frozen=True):
    prompt: TokenIds
    output: LoggedOutput

    def to_compare(self, model: Conventions) -> LoggedOutput | NotCompared:
        output, spell = self.output, model.spelling.text_of
        text = output.text or ""
        for prompt in (self.prompt, [each for each in self.prompt if each not in model.special]):
            if len(text) > len(written := spell(prompt).strip()) > 0 and text.lstrip().startswith(written):
                is_echoed = not spell(output.ids).lstrip().startswith(written)
                text = text.lstrip().removeprefix(written) if is_echoed else text
        if text.strip() and not (output.stop or model.last_token(output.ids) in model.stops):
            before, _, rest = spell(output.ids).partition(text.strip())
            if not before.strip() and _STOP_STRING.fullmatch(rest.replace("\ufffd", "")):
                return _NO_STOP
        return replace(output, text=text)


def said_in(turn: Record, holder: Record) -> LoggedOutput | None:
    """`holder` has the output's IDs, which are left for the caller to fill in."""
    message = holder["message"] if isinstance(holder.get("message"), dict) else {}
    texts = (message.get("content"), *map(holder.get, _TEXT_KEYS))
    if (text := next((each for each in texts if each and isinstance(each, str)), None)) is None:
        return None  # A sampler that does not decode gives an empty text.
    parsed, stop = message or holder, turn.get("stop")
    reasoning, calls = parsed.get("reasoning") or parsed.get("reasoning_content"), parsed.get("tool_calls")
    stops = [*(stop if isinstance(stop, list) else [stop]), holder.get("stop_reason")]
    return LoggedOutput(
        [],
        text,
        reasoning if isinstance(reasoning, str) else "",
        [each for each in calls if isinstance(each, dict)] if isinstance(calls, list) else [],
        [each for each in stops if isinstance(each, str)],
        ignore_eos=True,  # Where a sample must end is for the rule about rollouts to say.
    )
