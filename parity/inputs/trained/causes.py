"""The faults that a trained row can have, with the words and the fix for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from parity.cases import Answer
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare import images
from parity.compare.verdicts import Violation
from parity.inputs.trained.conventions import Conventions
from parity.inputs.trained.images import NOT_TURNED, OTHER_SIZE
from parity.redaction import private
from parity.severity import Seen


class Fault(NamedTuple):
    key: str
    position: int | None = None
    served: list[int] | None = None
    """The IDs with which the document must start."""
    token: int | None = None
    proven: bool = False
    values: Mapping[str, object] = {}


@dataclass(frozen=True)
class FaultKind:
    cause: Cause
    stage: str
    summary: str
    """It may hold {token}, an added token. It never holds the user's text."""
    fix: str | None = None
    proof: str | None = None
    seen: Seen = Seen.WRONG_TRAINED_ROW


def _stale(summary: str) -> FaultKind:
    return FaultKind(Cause.STALE_TOKEN_IDS, "vocabulary", summary, Cause.STALE_TOKEN_IDS.fix)


def _bos(summary: str, fix: str, seen: Seen = Seen.WRONG_TRAINED_ROW) -> FaultKind:
    proof = "with BOS as it is served, the row starts as the served prompt does"
    return FaultKind(Cause.BOS_EOS_COUNT, "special IDs", summary, fix, proof, seen)


def _labels(summary: str, fix: str, seen: Seen = Seen.WRONG_TRAINED_ROW) -> FaultKind:
    return FaultKind(Cause.LOSS_MASK, "labels", summary, fix, seen=seen)


_DOUBTFUL = Seen.DOUBTFUL_TRAINED_ROW
_ADD_BOS = "Prepare the rows with add_special_tokens=True, or put BOS before each document."
_NO_EXTRA_BOS = "Give the trainer the messages, or encode a rendered chat with add_special_tokens=False."
_ONE_TEMPLATE = "Train with the model's chat template, or ship the one that training used."
_ENCODE_WHOLE = "Encode each prompt in one piece, as a server does, or send the server IDs."
_RAISE_LIMIT = "Raise the trainer's length limit, or drop the rows that exceed it."
IN_A_FILE = dict.fromkeys(
    ("start-cut", "answer-cut", "row-cut"),
    "If packing cut them, check the rows in the order of packing, or use ParityCallback.",
)
"""What a fix adds for the rows of a file, whose order may not be the trainer's."""

# Findings, waivers and snapshots store these keys, so they never change.
OF_IDS = {
    "unknown": FaultKind(
        Cause.UNKNOWN,
        "IDs",
        "the rows hold other IDs than the served prompt, the answer and a stop token",
        "Find the step of data preparation that writes the marked token.",
    ),
    "unknown-id": _stale("the rows hold IDs that this tokenizer does not have"),
    "foreign": _stale(
        "read with this tokenizer, the IDs decode to a text that it would never split that way"
    ),
    "other-text": _stale("the row's input_ids do not decode to its text or messages"),
    "other-tokens": _stale(
        "the IDs decode to the served text, but this tokenizer splits it into other tokens"
    ),
    "token-spelled-out": _stale("the IDs hold {token} in pieces, and this tokenizer has one ID for it"),
    "bos-doubled": _bos("the rows start with {token} twice", _NO_EXTRA_BOS),
    "bos-extra": _bos("the rows start with {token}, and the served prompt does not", _NO_EXTRA_BOS),
    "bos-lost": _bos("the served prompt starts with {token}, and the rows do not", _ADD_BOS),
    "bos-absent-for-completions": _bos(
        "a completion's prompt is served with {token} first, and the rows lack it", _ADD_BOS, _DOUBTFUL
    ),
    "eos-doubled": FaultKind(
        Cause.BOS_EOS_COUNT,
        "special IDs",
        "a second {token} follows the one that ends the answer",
        "Give the trainer the messages and not a rendered chat, to which it appends EOS.",
    ),
    "merged-boundary": FaultKind(
        Cause.BOUNDARY_MERGE,
        "pre-tokenizer or merges",
        "the prompt's end and the answer's start were trained as one token, which is never served",
        "End the prompt where a token ends: move its last space to the start of the answer. "
        "In a chat, strip the white space that starts the answer.",
        "the prompt and its answer, encoded as one text, give the stored IDs",
    ),
    "resplit-boundary": FaultKind(
        Cause.BOUNDARY_MERGE,
        "pre-tokenizer or merges",
        "the prompt's end has other tokens before the answer than it has alone, as it is served",
        "End the prompt where a token ends: move its last white space or word to the start of the answer. "
        "For a chat, take it out of what the template adds for add_generation_prompt.",
        "the prompt and its answer, encoded as one text, give the stored IDs",
    ),
    "sample-rewritten": FaultKind(
        Cause.TURN_DRIFT,
        "chat template",
        "a server writes an earlier sampled turn differently into the next prompt than the trainer did",
        "Ship a chat template that keeps earlier turns as they were sampled. The `turns` suite tests that.",
        seen=_DOUBTFUL,
    ),
    "encoded-apart": FaultKind(
        Cause.BOUNDARY_MERGE,
        "pre-tokenizer or merges",
        "the prompt was encoded in pieces, which do not join as the served prompt does",
        _ENCODE_WHOLE,
        "encoded in two pieces, the text that differs gives the stored IDs",
    ),
    "prefix-after-special": FaultKind(
        Cause.PREFIX_AFTER_SPECIAL,
        "pre-tokenizer",
        "the trained and the served prompt differ only in spaces, first after {token}",
        _ENCODE_WHOLE,
    ),
    "other-template": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "the IDs before a trained answer are not the prompt that the chat template renders",
        _ONE_TEMPLATE,
    ),
    "earlier-answer": FaultKind(
        Cause.TURN_DRIFT,
        "chat template",
        "an earlier answer is trained after another prompt than is served for it, since the chat template "
        "writes a turn differently once others follow it",
        "Train only last answers: make a row of `prompt` and `completion` for each answer. Or train and "
        "serve with a template that writes every turn alike, as TRL's does with assistant_only_loss.",
    ),
    "chat-restarted": FaultKind(
        Cause.TURN_DRIFT,
        "chat template",
        "BOS or the default system prompt comes again after a sampled answer, where no server writes it",
        "Append only what the template puts between two turns. Do not render a new message as a whole chat, "
        "and encode it with add_special_tokens=False.",
    ),
    "templated-twice": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "a message is itself a rendered chat, so the chat template was applied twice",
        "Give the trainer the plain messages. It applies the chat template itself.",
    ),
    "role-misnamed": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "a message has a role such as `human` or `gpt`, and clients send it under another name",
        "Rename the roles to `system`, `user` and `assistant` before you train. TRL does not.",
    ),
    "prompt-appended": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "a generation prompt follows the last answer",
        "Render the rows for training with add_generation_prompt=False.",
    ),
    "other-history": FaultKind(
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "if each row is one conversation, its earlier answers are served otherwise than they were trained",
        f"{_ONE_TEMPLATE} To settle it, keep `messages` or `seq_lengths` beside the IDs.",
        seen=_DOUBTFUL,
    ),
    **{
        f"thinking-{state}": FaultKind(
            Cause.TEMPLATE_HIDDEN_INPUTS,
            "chat template",
            f"the rows were rendered with enable_thinking={value}, and the served prompt is not",
            Cause.TEMPLATE_HIDDEN_INPUTS.fix,
            "with that argument, the template renders the stored IDs",
        )
        for state, value in (("on", True), ("off", False))
    },
    "content-dropped": FaultKind(
        Cause.TEMPLATE_DROPS_CONTENT,
        "chat template",
        "the chat template drops a part of the source, so the rows lack it",
        Cause.TEMPLATE_DROPS_CONTENT.fix,
    ),
    OTHER_SIZE: FaultKind(
        Cause.IMAGE_PROCESSING,
        "image processor",
        "the rows hold other tokens for an image than the model's processor gives it",
        Cause.IMAGE_PROCESSING.fix,
    ),
    NOT_TURNED: FaultKind(
        Cause.IMAGE_LOADING,
        "image loading",
        "a photo was trained without its EXIF orientation, by which a server turns it",
        "Open training images with `datasets`, or pass them through `ImageOps.exif_transpose`.",
        "opened with `Image.open` alone, the image gives the stored IDs",
    ),
    "start-cut": FaultKind(
        Cause.INPUT_HANDLING,
        "length",
        "truncation took the start of the prompt, which a server keeps",
        _RAISE_LIMIT,
        "the stored IDs are the end of the whole source's",
    ),
    "refused": FaultKind(
        Cause.INPUT_HANDLING,
        "input",
        "the reference cannot serve a prompt of the rows' source, so that one was not compared",
        "Ship the chat template that training used, and choose a reference that renders chats.",
        seen=Seen.UNCHECKED_ROWS,
    ),
}
OF_MASK = {
    "trains-nothing": _labels(
        "no token of the document is trained",
        "Drop such rows, raise the length limit, or correct the mask that hides their answers.",
    ),
    "labels-shifted": _labels(
        "the labels are the IDs moved by one position",
        "Store each label at its own token's position. transformers shifts them itself. If your trainer "
        "does not, as Megatron does not, name the column `shift_labels`.",
    ),
    "labels-differ": _labels(
        "the labels or a mask are out of step with the IDs", "Make them from the final IDs, one for each."
    ),
    "attention-hole": _labels(
        "the attention mask hides tokens inside the row, which a served model attends to",
        "Mask padding by position and not by ID, and pad only at the ends of a row.",
    ),
    "padding-attended": _labels(
        "pad tokens come before the prompt, and no attention mask hides them",
        "Set attention_mask to 0 on padding, and keep that column beside the IDs.",
    ),
    "positions-jump": _labels(
        "position_ids do not count a document's tokens one by one, as a server does",
        "Make position_ids from the final IDs, and start again at 0 only where a document starts.",
    ),
    "stop-as-padding": _labels(
        "the {token} after an answer is masked as padding",
        "Append EOS to each answer, and mask padding by position or give it a token of its own.",
    ),
    "stop-masked": _labels(
        "the {token} that ends an answer is not trained",
        "Train the token that ends each answer, or the model does not learn to stop.",
    ),
    "answer-masked": _labels(
        "the loss mask leaves out a part of a trained answer or text",
        "Train each answer from its first token to its stop token.",
    ),
    "prompt-trained": _labels(
        "the loss mask covers a part of the prompt", "Train on whole answers, or on the whole text."
    ),
    "end-is-no-stop": _labels(
        "an answer ends in {token}, which does not stop generation",
        "Add that token to eos_token_id in generation_config.json, or end the answers with EOS.",
    ),
    "answer-cut": _labels(
        "an answer is cut off, or ends without a token that stops generation",
        f"{_RAISE_LIMIT} End each answer with EOS.",
    ),
    "answer-shortened": _labels("a stop token comes before the end of the source's answer", _RAISE_LIMIT),
    "answer-empty": _labels(
        "a trained answer is empty, so the model learns to say nothing",
        "Drop such rows, or check that the answers are read from the right column.",
        _DOUBTFUL,
    ),
    "row-cut": _labels(
        "a document breaks off, though longer rows show that the length limit did not cut it",
        "Find the step of data preparation that cuts it.",
    ),
    "sample-cut": _labels(
        "a sampled answer ends without a token that stops generation",
        "Raise the limit on new tokens, unless a stop string ended it.",
        _DOUBTFUL,
    ),
    "rejected-cut": _labels(
        "a rejected answer is cut off",
        "Raise the trainer's length limit, if the model should see how rejected answers end.",
        _DOUBTFUL,
    ),
    "never-stops": _labels("a text trains no token that stops generation", "End each document with EOS."),
    "trains-padding": _labels("padding is trained", "Set the labels of padding to -100.", _DOUBTFUL),
}
OF_TOOLS = {
    "no-tools": FaultKind(
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "chat template",
        "the rows call tools that no prompt declares, and a server writes a request's tools into its prompt",
    ),
    "arguments-quoted": FaultKind(
        Cause.TEMPLATE_RENDERER,
        "chat template",
        "a tool call's arguments are a JSON string in the data, so the model learns to write them in quotes",
        "Parse tool calls' arguments before you apply the template in training.",
    ),
    "unknown-tool": FaultKind(
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "chat template",
        "the rows call a tool that their prompt does not declare",
        "Declare that tool in the row's `tools` or in its system prompt, or drop the row.",
        seen=_DOUBTFUL,
    ),
}
TRAIN_EMBEDDINGS = (
    'In the LoraConfig, set modules_to_save=["embed_tokens", "lm_head"], or list the new IDs for both layers '
    "in trainable_token_indices. Without PEFT, unfreeze those layers. An optimizer of your own must "
    "have them too. If an earlier stage trained those rows, save that model with its tokenizer, and load it "
    "from there."
)
OF_EMBEDDINGS = {
    f"{layer}-{state}": FaultKind(
        Cause.ADDED_TOKEN_DRIFT,
        "weights",
        f"the rows use {{token}}, which is new, and its row in the {layer} embedding {words}",
    )
    for layer in ("input", "output")
    for state, words in (("frozen", "is not trained"), ("unsaved", "is trained, but PEFT will not save it"))
}
RESUME_AS_BEFORE = (
    "Undo the change and resume again. If it is meant, load the checkpoint as the model of a new run."
)
OF_RESUMING = {
    f"resumed-{name}": FaultKind(cause, "resumed run", f"the run was resumed with {words} than it began with")
    for name, cause, words in (
        ("template", Cause.TEMPLATE_SOURCE, "another chat template"),
        ("arguments", Cause.TEMPLATE_HIDDEN_INPUTS, "other chat template arguments"),
        ("system", Cause.TEMPLATE_HIDDEN_INPUTS, "another system prompt"),
        ("tools", Cause.TEMPLATE_HIDDEN_INPUTS, "other tools"),
        ("reasoning", Cause.TEMPLATE_HIDDEN_INPUTS, "another kind of answer, with or without reasoning,"),
        ("tokenizer", Cause.STALE_TOKEN_IDS, "another tokenizer"),
        ("stops", Cause.EOS_PAD_DRIFT, "other stop tokens"),
    )
}
OF_RUN = OF_EMBEDDINGS | OF_RESUMING
KINDS = OF_IDS | OF_MASK | OF_TOOLS | OF_RUN

NOT_COMPARED = {
    **images.NOT_COMPARED,
    "refused": "the reference does not render the row's chat",
    "other-history": "the row may hold several chats. Keep `messages` or `seq_lengths` beside the IDs",
    "stop-or-padding": (
        "a sample has no stop token, or its mask takes that token for padding. Mask padding by position. If "
        "the sample was cut off, save it without its padding"
    ),
    "tools": "the row's tools cannot be read back from its IDs. Keep `messages` and `tools` beside them",
    "unmarked": "this template's turns cannot be read back from IDs. Keep `messages` beside them",
    "no-answer": "the chat has no answer to a prompt. An answer's role must be `assistant`",
    "only-stop": "the row trains only a stop token, and so shows no answer. Drop rows whose answer is empty",
    "all-masked": "a rollout's loss mask trains nothing. Leave out those that your trainer filters away",
    "filtered": "the trainer masked the whole sample, as GRPO can where one was cut off",
    "switch": "the row is served so only if its system message holds a switch. Keep `messages` beside it",
    "many-answers": "the conversation has too many answers to render a prompt for each",
    "piece": "packing split a document, and the rest of it is not in the rows nearby",
    "may-be-cut": (
        "DPO and KTO cut a row only as they make a batch, and nothing shows to what length. Give the "
        "trainer's max_length as --max-length, or 0 if it was None"
    ),
    "plain": (
        "the row is a plain document, and the model is served with a chat template that the row does not "
        "use. If chats are served, train on `messages`, with the chat template that you ship. If not, pass "
        "--served-as completions"
    ),
}


def sides_of(row: TrainedRow, served: list[int] | None, model: Conventions) -> dict[str, Answer]:
    expected = {} if served is None else {f"served ({model.inspected.side.label})": Answer(served)}
    return expected | {"trained": Answer(row.ids, mask=row.mask)}


def violation(fault: Fault, row: TrainedRow, model: Conventions) -> Violation:
    kind = KINDS[fault.key]
    token = "an added token" if fault.key in OF_EMBEDDINGS else "a special token"
    token = "stop token" if "the {token}" in kind.summary else token
    token = token if fault.token is None else private(model.inspected.piece(fault.token), token)
    shown = (
        kind.summary.format(token=token),
        fault.key,
        sides_of(row, fault.served, model),
        dict(fault.values),
    )
    proof = kind.proof if fault.proven else None
    return Violation(
        *shown, proof, kind.cause, kind.fix, kind.stage, kind.seen, case=row, position=fault.position
    )


def text_of(message: dict[str, object]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
