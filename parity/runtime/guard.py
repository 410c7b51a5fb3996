"""Stops a job before it generates with a different tokenizer from the one that it was trained with."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from jinja2 import TemplateError

from parity.backends.worker.templates import frozen_clock
from parity.cases import FROZEN_DATE, Case, Chat, Decode, Encode
from parity.cases.example import Example, SideResult
from parity.cases.suites import edge
from parity.causes import Cause
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.templates import same_template
from parity.errors import ParityError
from parity.explain.causes.pipeline import PART_CAUSES
from parity.explain.example import make_example
from parity.models.pipeline import Pipeline, stage_name
from parity.models.profiles import PROFILES
from parity.redaction import WITHHELD, is_redacting
from parity.report.finding import Finding
from parity.runtime.artifacts import Artifact
from parity.sequences import first_difference
from parity.severity import Circumstances, Seen, severity_of
from parity.storage import digest
from parity.text import as_json, quoted

_TOKENS_SHOWN = 10
_COLUMNS = ("id", "full name", "%", "雪")
_RECORDS = (
    '{"id":10037,"full name":"José Núñez","%":-0.125,"雪":null}\n',
    '{"id":2.0,"full name":"a\\/b \\"c\\"\\n","%":1e+21,"雪":"2026-03-01 00:15:00"}\n',
)
_CHAT = [
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": "At noon."},
    {"role": "user", "content": " And then?"},
]


class Question(NamedTuple):
    subject: str
    ask: Callable[[Any], Any]
    stage: str
    cause: Cause = Cause.WRONG_TOKENIZER_SERVED
    case: Case | None = None
    is_withheld: bool = False


def require_parity(trained: Any, served: Any, *, texts: Sequence[str] = (), show_text: bool = False) -> None:
    """Raises `ParityError` at the first difference between two tokenizers, or if it cannot compare them.

    Each is a transformers tokenizer, a `vllm.LLM` or a loaded artifact. `texts` are checked too:
    pass the prompt that you are about to send, and a record or two. The error's `finding` has the difference.
    In CI it quotes your texts only with `show_text`.
    """
    if isinstance(texts, str):
        texts = [texts]
    own = [each.profile for each in (trained, served) if isinstance(each, Artifact)]
    profiles = [*own, *PROFILES.values()]
    schema = ",".join(f'"{column}":<unk>' for column in _COLUMNS)
    prompts = [profile.fill(schema, prefill) for profile in profiles for prefill in ("", " " + _RECORDS[0])]
    subject, is_withheld = "the tokenizers", False
    withheld = len(texts) if is_redacting() and not show_text else 0
    try:
        ours, theirs = map(_tokenizer_of, (trained, served))
        for question in _questions(ours, theirs, [*texts, *prompts], withheld):
            subject, is_withheld = question.subject, question.is_withheld
            if (expected := question.ask(ours)) != (actual := question.ask(theirs)):
                if is_withheld:
                    how, example = f"{subject}. show_text=True shows it.", Example(redacted=True)
                else:
                    how = f"{subject}: {_divergence(expected, actual)}"
                    example = _example(question.case, expected, actual)
                raise _differs(how, question.cause, question.stage, example)
        subject, is_withheld = "their structure", False
        if part := _structural_difference(ours, theirs):
            name, cause = stage_name(part), PART_CAUSES.get(part, Cause.TEMPLATE_SOURCE)
            raise _differs(f"its {name}. `parity diff` finds an input that shows it.", cause, name, Example())
    except (ParityError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A Rust panic is no Exception.
        said = f"{type(error).__name__}: {WITHHELD if is_withheld else error}"
        message = f"Cannot compare {subject} ({said}). Pass two tokenizers, or a vllm.LLM."
        raise ParityError(message) from (None if is_withheld else error)


def _differing_tokens(ours: dict[str, int], theirs: dict[str, int]) -> list[str]:
    return sorted(token for token in ours.keys() | theirs.keys() if ours.get(token) != theirs.get(token))


def _example(case: Case | None, expected: Any, actual: Any) -> Example:
    if isinstance(expected, dict):
        tokens = _differing_tokens(expected, actual)[:_TOKENS_SHOWN]
        expected, actual = ({token: each.get(token) for token in tokens} for each in (expected, actual))
    answers = {"trained": expected, "served": actual}
    if case is None:
        return make_example(None, [], answers)
    sides = [
        SideResult(name, text=each)
        if isinstance(each, str)
        else SideResult(name, each, error=None if each is not None else "refused")
        for name, each in answers.items()
    ]
    return make_example(case, sides)


def _differs(how: str, cause: Cause, stage: str, example: Example) -> ParityError:
    error = ParityError(f"The served tokenizer differs from the trained one in {how}")
    error.finding = Finding(
        id=digest([cause, stage, example])[:12],
        model="the served tokenizer",
        severity=severity_of(Circumstances(Seen.CHANGE)),
        cause=cause.value,
        proven=False,
        stage=stage,
        summary=str(error),
        fix="Serve the tokenizer that the model was trained with.",
        backends=["served"],
        suites=["require_parity"],
        cases=1,
        witness=example,
    )
    return error


def _tokenizer_of(holder: Any) -> Any:
    if isinstance(holder, Artifact):
        return holder.tokenizer
    return holder.get_tokenizer() if hasattr(holder, "get_tokenizer") else holder


def _questions(ours: Any, theirs: Any, prompts: list[str], withheld: int) -> Iterator[Question]:
    """The first `withheld` prompts are the user's, and are named by their number."""
    # A trainer uses EOS for a missing pad token, and a server never pads.
    both_pad = ours.pad_token_id is not None and theirs.pad_token_id is not None
    for role in ("bos", "eos", "unk", "pad") if both_pad else ("bos", "eos", "unk"):
        cause = Cause.BOS_EOS_COUNT if role == "bos" else Cause.EOS_PAD_DRIFT
        yield Question(f"its {role.upper()} ID", attrgetter(f"{role}_token_id"), "special IDs", cause)
    yield Question("its vocabulary", methodcaller("get_vocab"), "vocabulary", Cause.VOCABULARY_CHANGED)
    special = [str(token) for token in ours.all_special_tokens[:6]]
    samples = [*prompts, *_RECORDS, "".join(_RECORDS), _RECORDS[0].partition(",")[0] + ',"']
    for number, text in enumerate((*samples, *edge.texts(special)), 1):
        ids = list(ours.encode(text, add_special_tokens=True))
        own = f"item {number} of `texts`" if number <= withheld else None
        question = partial(Question, is_withheld=bool(own))
        for switch in (False, True):
            encode = methodcaller("encode", text, add_special_tokens=switch)
            decode = methodcaller("decode", ids, skip_special_tokens=switch)
            yield question(f"the IDs of {own or quoted(text)}", encode, "encode", case=Encode(text, switch))
            yield question(f"the text of {own or as_json(ids)}", decode, "decode", case=Decode(ids, switch))
    if getattr(ours, "chat_template", None):
        yield Question("its chat template", _render, "chat template", Cause.TEMPLATE_SOURCE, Chat(_CHAT))


def _render(side: Any) -> Any:
    """Returns the IDs of a short chat, or None if the template refuses it.

    Two tokenizers that both refuse agree here, and `_structural_difference` still compares their templates.
    """
    with frozen_clock(FROZEN_DATE):
        try:
            return list(
                side.apply_chat_template(_CHAT, add_generation_prompt=True, tokenize=True, return_dict=False)
            )
        except (TemplateError, ValueError):
            return None


def _structural_difference(ours: Any, theirs: Any) -> str | None:
    """Returns the name of a template or pipeline stage in which the tokenizers differ, if there is one.

    The sample texts reach few merges and few branches of a template, so they can miss such a difference.
    """
    old, new = (
        {"default": each} if isinstance(each := getattr(side, "chat_template", None), str) else each or {}
        for side in (ours, theirs)
    )
    if any(not same_template(old[name], new.get(name, "")) for name in old):
        return "chat template"
    if not all(hasattr(side, "backend_tokenizer") for side in (ours, theirs)):
        return None
    serialized = [side.backend_tokenizer.to_str() for side in (ours, theirs)]
    if serialized[0] == serialized[1]:
        return None
    before, after = map(Pipeline.parse, serialized)
    # Truncation and padding are left over from the last call, and the sample texts showed the post-processor.
    left_out = ("truncation", "padding", "post_processor")
    parts = [part for part in before.differing_parts(after) if part not in left_out]
    return next((part for part in parts if not why_harmless(part, before, after)), None)


def _divergence(expected: Any, actual: Any) -> str:
    if isinstance(expected, dict):
        token = min(_differing_tokens(expected, actual), key=(actual | expected).__getitem__)  # By its ID.
        in_training, in_serving = (each.get(token, "missing") for each in (expected, actual))
        return f"{quoted(token)} is {in_training} in training and {in_serving} in serving."
    if isinstance(expected, list) != isinstance(actual, list):
        which = "served" if actual is None else "trained"
        return f"only the {which} tokenizer refuses to render a short chat."
    if not isinstance(expected, list | str):
        return f"{expected} in training and {actual} in serving."
    at = first_difference(expected, actual)
    in_training, in_serving = (as_json(each[at : at + 6]) for each in (expected, actual))
    return f"at position {at}, training has {in_training} and serving has {in_serving}."
