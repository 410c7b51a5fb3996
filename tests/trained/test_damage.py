"""Correct rows from TRL agree, and no blind damage to what they train does.

The damage knows nothing of the rules. It may go unnoticed only if it left what the model is taught as it
was, or left rows that are correct for other data. With IDs alone, that is so where a word of a question or of
an answer changed, or whole turns were lost. A `text` does not say where its prompt ends, so any start of it
may be masked.
"""

import random
import re
from importlib.resources import files
from itertools import accumulate, pairwise

import pytest

from parity.callback.batches import rows_of
from parity.compare.verdicts import Agreed
from parity.data import ReadOptions
from parity.engine.judging import verdicts_on
from parity.inputs.trained import KIND
from parity.run import Target
from parity.run.session import Session
from tests.trained.rows import tokenizer_of, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trl")]
ROUNDS, IGNORED = 150, -100
WORDS = "the tide is high low at 12:30 harbour café ferry 🌊 rope north waits".split()  # noqa: SIM905
PER_TOKEN = ("input_ids", "labels", "attention_mask")


def sentence(draw, least=3):
    return " ".join(draw.choices(WORDS, k=draw.randint(least, least + 5))).capitalize() + "."


def conversations(turns, **last):
    """Each comes twice, so that damage to the longest cannot pass for a lower length limit."""
    draw = random.Random(turns)
    chats = [
        [{"role": ("user", "assistant")[at % 2], "content": sentence(draw)} for at in range(2 * turns)]
        for _ in range(3)
    ]
    return [[*chat[:-1], chat[-1] | last] for chat in chats] * 2


CHATS = [{"messages": chat} for chat in conversations(2)]
PAIRS = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in conversations(2)]
REASONED = [{"messages": chat} for chat in conversations(1, reasoning_content="The moon pulls the sea.")]
COMPLETIONS = [
    {"prompt": ask["content"], "completion": f" {say['content']}"} for ask, say in conversations(1)
]
TEXTS = [{"text": sentence(random.Random(least), least)} for least in (2, 30, 40) * 2]
LONG_SECOND_QUESTION = [
    {"messages": [*chat[:2], chat[2] | {"content": sentence(random.Random(0), 90)}, chat[3]]}
    for chat in conversations(2)
]
ANSWERS_ONLY, PACKED = {"assistant_only_loss": True}, {"packing": True, "max_length": 250}
SET_UPS = {
    "whole text": ("smollm2", CHATS, {}),
    "answers only": ("smollm2", CHATS, ANSWERS_ONLY),
    "last answer, SentencePiece": ("mistral", PAIRS, {}),
    "padded": ("tiny", PAIRS, {"pad_to_multiple_of": 8}),
    "reasoning": ("qwen3", REASONED, ANSWERS_ONLY),
    "completions": ("tiny", COMPLETIONS, {}),
    "truncated texts": ("tiny", TEXTS, {"max_length": 40}),
    "truncated chats": ("smollm2", LONG_SECOND_QUESTION, ANSWERS_ONLY | {"max_length": 100}),
    "padding-free": ("smollm2", CHATS, ANSWERS_ONLY | {"padding_free": True, "max_length": None}),
    "bfd": ("smollm2", CHATS, ANSWERS_ONLY | PACKED),
    "bfd_split": ("smollm2", PAIRS, PACKED | {"packing_strategy": "bfd_split", "max_length": 60}),
    "wrapped": ("smollm2", CHATS, ANSWERS_ONLY | PACKED | {"packing_strategy": "wrapped", "max_length": 70}),
    "wrapped whole text": ("smollm2", CHATS, PACKED | {"packing_strategy": "wrapped", "max_length": 50}),
}


def rows_from(trainer):
    rows, args = trainer.train_dataset.to_list(), trainer.args
    if args.pad_to_multiple_of:
        return [row | fed for row, fed in zip(rows, rows_of(trainer.data_collator(rows)), strict=True)]
    return rows_of(trainer.data_collator(rows)) if args.padding_free and not args.packing else rows


def damaged(rows, draw, tokenizer):
    """Returns the name of one damage, and the rows with it."""
    rows, number = list(rows), draw.randrange(len(rows))
    row = rows[number]
    owners = [doc for doc, size in enumerate(row.get("seq_lengths", [])) for _ in range(size)]
    cells = [
        {name: row[name][at] for name in PER_TOKEN if name in row} | {"owner": owners[at] if owners else 0}
        for at in range(len(row["input_ids"]))
    ]
    at, other = draw.randrange(len(cells)), draw.randrange(len(cells))
    token = draw.choice(
        [draw.randrange(len(tokenizer)), cells[other]["input_ids"], *tokenizer.all_special_ids[:2]]
    )

    def holding(cell, token):
        return cell | {"input_ids": token, "labels": IGNORED if cell["labels"] == IGNORED else token}

    match name := draw.choice(
        ["insert", "drop", "change", "label", "edge", "edge", "cut", "swap", "reorder"]
    ):
        case "insert":
            cells.insert(at + draw.randint(0, 1), holding(cells[at], token))
        case "drop":
            del cells[at]
        case "change":
            cells[at] = holding(cells[at], token)
        case "label":
            cells[at]["labels"] = draw.choice([IGNORED, token, cells[at]["input_ids"]])
        case "edge":
            bits = [False, *(cell["labels"] != IGNORED for cell in cells), False]
            edge = draw.choice([at for at, (a, b) in enumerate(pairwise(bits)) if a != b] or [0])
            first, last = sorted((edge, max(edge + draw.choice([-3, -2, -1, 1, 2, 3]), 0)))
            for cell in cells[first:last]:
                cell["labels"] = cell["input_ids"] if cell["labels"] == IGNORED else IGNORED
        case "cut":
            cells = draw.choice([cells[: at + 1], cells[at:]])
        case "swap":
            ids = cells[at]["input_ids"], cells[other]["input_ids"]
            cells[at], cells[other] = holding(cells[at], ids[1]), holding(cells[other], ids[0])
    rows[number] = row | {name: [cell[name] for cell in cells] for name in PER_TOKEN if name in row}
    if owners:
        left = [cell["owner"] for cell in cells]
        rows[number]["seq_lengths"] = [left.count(doc) for doc in dict.fromkeys(left)]
    if name == "reorder":
        rows.insert(draw.randrange(len(rows)), rows.pop(number))
    return f"{name} in row {number}, near {at} and {other}", rows


def sequences(rows):
    """Yields each run of (ID, label) that the model attends to. No token predicts a run's first."""
    for row in rows:
        attended = row.get("attention_mask", [1] * len(row["labels"]))
        cells = [(a, b) for a, b, bit in zip(row["input_ids"], row["labels"], attended, strict=True) if bit]
        for first, last in pairwise([0, *accumulate(row.get("seq_lengths", [len(cells)]))]):
            yield cells[first:last]


def lessons(rows, tokenizer):
    """Returns each trained token with all before it, but for the template's newlines and trailing padding."""
    found = []
    for cells in sequences(rows):
        ids = [token for token, _ in cells]
        for at, (token, label) in enumerate(cells):
            text = tokenizer.decode(ids[max(at - 2, 0) : at + 1]) if label == token else ""
            is_spacing = re.search(r"(<\|im_end\|>|assistant)\n$", text)
            is_padding = set(ids[at:]) == {label} == {tokenizer.pad_token_id} != {tokenizer.eos_token_id}
            if at and label != IGNORED and not is_spacing and not is_padding:
                found.append((ids[:at], label))
    return sorted(found)


def are_some_chats(rows, tokenizer, is_wrapped, is_split):
    """Tells by a grammar of ChatML whether the rows train whole answers, or all, of any conversations."""
    marks = ["<|im_start|>", "<|im_end|>", "Ċ", "system", "user", "ass", "istant"]
    letters = dict.fromkeys(tokenizer.all_special_ids, "z") | dict(
        zip(tokenizer.convert_tokens_to_ids(marks), "oensuab", strict=True)
    )

    def shape(cells):
        spelled = ((letters.get(token, "x"), token, label) for token, label in cells)
        return "".join(
            {IGNORED: letter, token: letter.upper()}.get(label, "!") for letter, token, label in spelled
        )

    words = "[xnsuab]*"
    question, answer = f"oun{words}en", f"(oabn{words}e|(oab[nN]|OABN){words.upper()}E)[nN]?"
    masked = f"osn{words}en({question}{answer})+({question}?)?"
    chats = re.compile(f"({masked}|{masked.upper()})+")
    shapes = list(map(shape, sequences(rows)))
    if is_split:  # Any last piece may complete any first one.
        heads, tails = (
            [each for each in shapes if each.startswith("os") == opens] for opens in (True, False)
        )
        return all(any(chats.fullmatch(head + tail) for tail in ["", *tails]) for head in heads) and all(
            any(chats.fullmatch(head + tail) for head in heads) for tail in tails
        )
    return all(map(chats.fullmatch, ["".join(shapes)] if is_wrapped else shapes))


def is_a_prompt_and_its_completion(row, changed):
    masked = changed["labels"].count(IGNORED)
    return changed == row | {"labels": [IGNORED] * masked + row["labels"][masked:]}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_correct_rows_agree_and_damaged_ones_do_not(
    set_up, trainer_for, model_folder, copy_of, pool, tmp_path
):
    name, examples, options = SET_UPS[set_up]
    if name == "qwen3":
        template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text()
        folder = copy_of("smollm2").set_template(template).path
    else:
        folder = model_folder(name)
    target = Target(model=str(folder), served_as="completions" if examples in (TEXTS, COMPLETIONS) else None)
    inspected, tokenizer = Session(target, pool).sides.inspected_for("trained"), tokenizer_of(folder)

    def agree(rows):
        with KIND.open([str(write_rows(tmp_path / "rows.jsonl", rows))], ReadOptions(), 1 << 20) as reader:
            read = [row for chunk in reader for row in chunk.items]
        assert len(read) == len(rows)
        return all(each and set(map(type, each)) == {Agreed} for each in verdicts_on(inspected, KIND, read))

    rows, draw = rows_from(trainer_for(folder, examples, **options)), random.Random(set_up)
    has_source, taught = bool(rows[0].keys() & examples[0].keys()), lessons(rows, tokenizer)
    strategy, unnoticed, caught = options.get("packing_strategy"), [], 0

    def is_correct_otherwise(changed):
        if examples is TEXTS:
            return all(map(is_a_prompt_and_its_completion, rows, changed))
        return not has_source and are_some_chats(
            changed, tokenizer, strategy == "wrapped", strategy == "bfd_split"
        )

    assert agree(rows)
    for _ in range(ROUNDS):
        damage, changed = damaged(rows, draw, tokenizer)
        if not agree(changed):
            caught += 1
        elif lessons(changed, tokenizer) != taught and not is_correct_otherwise(changed):
            unnoticed.append(damage)
    assert not unnoticed and caught > ROUNDS // 3
