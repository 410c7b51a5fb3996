"""Every fault that a trained row can have. The names are stored, and go into IDs, so they never change."""

from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from parity.causes import Cause
from parity.severity import Seen


class Excuse(Enum):
    """What the rest of a data set can show, so that a row which looks wrong alone is sound."""

    PACKING_CUTS = auto()
    """Documents run on from one row into the next."""
    OTHERS_STOP = auto()
    """Other rows train a token that stops generation."""
    OTHERS_ENCODE_ALIKE = auto()
    """Taken together, the rows are split into tokens as this tokenizer splits them."""


@dataclass(frozen=True)
class FaultKind:
    cause: Cause
    stage: str
    summary: str
    """It may hold {token}, an added token. It never holds the user's text."""
    fix: str | None = None
    proof: str | None = None
    """It is stated only for a fault that is marked as proven."""
    seen: Seen = Seen.WRONG_TRAINED_ROW
    excuse: Excuse | None = None
    needs_text: bool = False
    """It cannot be seen in a row whose text was withheld."""


class Fault(msgspec.Struct, frozen=True, omit_defaults=True):
    """One fault of one row."""

    kind: str
    position: int | None = None
    """Where in the row it shows."""
    served: list[int] | None = None
    """The prompt that would be served in place of the start of that position's document."""
    proven: bool = False
    token: str = ""
    values: dict[str, int | list[int]] = {}


_DOUBTFUL = Seen.DOUBTFUL_TRAINED_ROW
_ADD_BOS = "Prepare the rows with add_special_tokens=True, or put BOS before each document."
_NO_EXTRA_BOS = "Give the trainer the messages, or encode a rendered chat with add_special_tokens=False."
_SAME_BOS = "with BOS as it is served, the row starts as the served prompt does"
_TRAIN_STOP = "Train the token that ends each answer, or the model does not learn to stop."
_ONE_TEMPLATE = "Train with the model's chat template, or ship the one that training used."
_ENCODE_WHOLE = "Encode each prompt in one piece, as a server does, or send the server IDs."


def _stale(summary: str, excuse: Excuse | None = None, needs_text: bool = True) -> FaultKind:
    return FaultKind(Cause.STALE_TOKEN_IDS, "vocabulary", summary, excuse=excuse, needs_text=needs_text)


def _labels(
    summary: str, fix: str, seen: Seen = Seen.WRONG_TRAINED_ROW, excuse: Excuse | None = None
) -> FaultKind:
    return FaultKind(Cause.LOSS_MASK, "labels", summary, fix, seen=seen, excuse=excuse)


def _prompt(cause: Cause, stage: str, summary: str, fix: str | None, proof: str | None = None) -> FaultKind:
    return FaultKind(cause, stage, summary, fix, proof, needs_text=True)


KINDS = {
    "unknown-id": _stale("the rows hold IDs that this tokenizer does not have", needs_text=False),
    "foreign": _stale("read with this tokenizer, the IDs spell a text that it would never split so"),
    "foreign-together": _stale(
        "read with this tokenizer, the rows spell texts that it would split otherwise",
        Excuse.OTHERS_ENCODE_ALIKE,
    ),
    "other-text": _stale("the IDs do not spell the source that stands beside them"),
    "other-tokens": _stale("the IDs spell the served text, in other tokens than this tokenizer gives it"),
    "token-spelled-out": _stale("the IDs spell {token} in pieces, and this tokenizer has one ID for it"),
    "bos-doubled": FaultKind(
        Cause.BOS_EOS_COUNT, "special IDs", "the rows start with {token} twice", _NO_EXTRA_BOS, _SAME_BOS
    ),
    "bos-extra": _prompt(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "the rows start with {token}, and the served prompt does not",
        _NO_EXTRA_BOS,
        _SAME_BOS,
    ),
    "bos-lost": _prompt(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "the served prompt starts with {token}, and the rows do not",
        _ADD_BOS,
        _SAME_BOS,
    ),
    "bos-absent": FaultKind(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "every served prompt starts with {token}, and the rows do not",
        _ADD_BOS,
        _SAME_BOS,
        excuse=Excuse.PACKING_CUTS,
    ),
    "bos-absent-for-completions": FaultKind(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "a completion's prompt is served with {token} first, and the rows lack it",
        _ADD_BOS,
        seen=_DOUBTFUL,
        excuse=Excuse.PACKING_CUTS,
        needs_text=True,
    ),
    "eos-doubled": FaultKind(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "a second {token} follows the one that ends the answer",
        "Give the trainer the messages and not a rendered chat, to which it appends EOS.",
    ),
    "merged-boundary": _prompt(
        Cause.BOUNDARY_MERGE,
        "pre-tokenizer or merges",
        "the prompt's end and the answer's start were trained as one token, which is never served",
        "End the prompt where a token ends: move its last space to the start of the answer.",
        "the prompt and its answer, encoded as one text, give the stored IDs",
    ),
    "encoded-apart": _prompt(
        Cause.BOUNDARY_MERGE,
        "pre-tokenizer or merges",
        "the prompt was encoded in pieces, which do not join as the served prompt does",
        _ENCODE_WHOLE,
        "encoded in two pieces, the text that differs gives the stored IDs",
    ),
    "prefix-after-special": _prompt(
        Cause.PREFIX_AFTER_SPECIAL,
        "pre-tokenizer",
        "the trained and the served prompt differ only in spaces, first after {token}",
        _ENCODE_WHOLE,
    ),
    "other-template": _prompt(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "the IDs before a trained answer are not the prompt that the chat template renders",
        _ONE_TEMPLATE,
    ),
    "other-history": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "if each row is one conversation, its earlier answers are served otherwise than they were trained",
        f"{_ONE_TEMPLATE} To settle it, keep `messages` or `seq_lengths` beside the IDs.",
        seen=_DOUBTFUL,
        excuse=Excuse.PACKING_CUTS,
        needs_text=True,
    ),
    **{
        f"thinking-{state}": _prompt(
            Cause.TEMPLATE_HIDDEN_INPUTS,
            "chat template",
            f"the rows were rendered with enable_thinking={value}, and the served prompt is not",
            None,
            "with that argument, the template renders the stored IDs",
        )
        for state, value in (("on", True), ("off", False))
    },
    "start-cut": _prompt(
        Cause.INPUT_HANDLING,
        "length",
        "truncation took the start of the prompt, which a server keeps",
        "Raise the trainer's length limit, or drop the rows that exceed it.",
        "the stored IDs are the end of the whole source's",
    ),
    "refused": FaultKind(
        Cause.INPUT_HANDLING,
        "input",
        "the reference cannot serve a prompt of the rows' source, so that one was not compared",
        "Ship the chat template that training used, and choose a reference that renders chats.",
        seen=Seen.UNCHECKED_ROWS,
        needs_text=True,
    ),
    "too-long": FaultKind(
        Cause.INPUT_HANDLING,
        "length",
        "a trained document is longer than the context",
        "Raise --context, or split the document.",
        seen=Seen.DOES_NOT_FIT,
    ),
    "trains-nothing": _labels(
        "no token of the row is trained",
        "Drop such rows, raise the length limit, or mend the mask that hides their answers.",
        excuse=Excuse.PACKING_CUTS,
    ),
    "never-trained": _labels(
        "no token of any row is trained", "Mend the mask: the marker of an answer was probably not found."
    ),
    "labels-shifted": _labels(
        "the labels are the IDs moved by one position",
        "Store each label at its own token's position. transformers shifts them itself.",
    ),
    "labels-differ": _labels(
        "the labels are out of step with the IDs", "Make the labels from the final IDs, one for each."
    ),
    "stop-as-padding": _labels(
        "the {token} after an answer is masked as padding",
        "Append EOS to each answer, and mask padding by position or give it a token of its own.",
    ),
    "stop-masked": _labels("the {token} that ends an answer is not trained", _TRAIN_STOP),
    "end-is-no-stop": _labels(
        "an answer ends in {token}, which does not stop generation",
        "Add that token to eos_token_id in generation_config.json, or end the answers with EOS.",
    ),
    "answer-cut": _labels(
        "an answer is cut off, or ends without a token that stops generation",
        "Raise the trainer's length limit or drop those rows, and end each answer with EOS.",
        excuse=Excuse.PACKING_CUTS,
    ),
    "sample-cut": _labels(
        "a sampled answer ends without a token that stops generation",
        "Raise the limit on new tokens, unless a stop string ended it.",
        _DOUBTFUL,
    ),
    "never-stops": _labels(
        "no row trains a token that stops generation",
        "End each document with EOS.",
        excuse=Excuse.OTHERS_STOP,
    ),
    "trains-padding": _labels("padding is trained", "Set the labels of padding to -100.", _DOUBTFUL),
}
