"""Rows built by hand: each fault gets its verdict and its cause, and correct rows get no finding."""

import random

import numpy as np
import pytest

from parity.callback.batches import rows_of
from parity.errors import InputError
from tests.findings import errors, only_error
from tests.tiny_model import TEMPLATE
from tests.trained.rows import CHAT, chat_row, pair_row, rendered, seen, tokenizer_of

BOS, EOS, PAD, TURN = range(4)
PASS, INCOMPLETE = ("pass", []), ("incomplete", [])
COMPLETIONS = {"served_as": "completions"}
PROSE = "The tide is high at 12:30, and the tide is low at 18:45. What is the weather in the harbour? "
NEWLINE_TEMPLATE = TEMPLATE.replace("{{- eos_token }}", "{{- eos_token + '\\n' }}")
FORGETFUL_TEMPLATE = TEMPLATE.replace(
    "{{ message.content }}", "{{ message.content if loop.last else message.content.split('</think>')[-1] }}"
)


def fails(*causes):
    return "fail", [("error", cause) for cause in causes]


def bare(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def by_character(tokenizer, text):
    return [token for character in text for token in bare(tokenizer, character)]


def without(row, *columns):
    return {name: value for name, value in row.items() if name not in columns}


def sliced(row, part):
    return row | {name: row[name][part] for name in ("input_ids", "labels")}


def joined(*rows):
    return {name: [each for row in rows for each in row[name]] for name in ("input_ids", "labels")}


def with_label(row, at, label):
    labels = list(row["labels"])
    labels[at] = label
    return row | {"labels": labels}


def padded(row, token, count=4, **columns):
    return row | joined(row, {"input_ids": [token] * count, "labels": [-100] * count}) | columns


def wrapped(rows, size):
    whole = joined(*rows)
    return [sliced(whole, slice(at, at + size)) for at in range(0, len(whole["input_ids"]), size)]


@pytest.fixture(params=[True, False], ids=["with its source", "IDs alone"])
def row(request, tiny):
    return chat_row(tiny, source=request.param)


def test_a_correct_chat_passes_and_its_prompts_are_compared(judged, row):
    report = judged([row, without(row, "labels"), padded(row, PAD)], backends=["rust"])
    assert seen(report) == PASS
    assert report.models[0].trained[0].prompts == 6


DAMAGES = {
    "bos doubled": (lambda row: row | joined(pair_row([BOS], []), row), "bos-eos-count", "twice"),
    "bos lost": (lambda row: sliced(row, slice(1, None)), "bos-eos-count", "do not"),
    "eos doubled": (lambda row: row | joined(row, pair_row([], [EOS])), "bos-eos-count", "a second"),
    "answer cut": (lambda row: sliced(row, slice(-3)), "loss-mask", "cut off"),
    "eos masked": (lambda row: row | {"labels": [*row["labels"][:-1], -100]}, "loss-mask", "not trained"),
    "nothing trained": (lambda row: row | {"labels": [-100] * len(row["labels"])}, "loss-mask", "no token"),
    "labels shifted": (lambda row: row | {"labels": [*row["labels"][1:], -100]}, "loss-mask", "moved by one"),
    "labels short": (lambda row: row | {"labels": row["labels"][:-2]}, "loss-mask", "out of step"),
    "part of an answer masked": (lambda row: with_label(row, -3, -100), "loss-mask", "leaves out a part"),
    "question trained": (lambda row: with_label(row, 5, row["input_ids"][5]), "loss-mask", "of the prompt"),
    "token after the end": (lambda row: row | joined(row, pair_row([], [300])), "unknown", "other IDs"),
    "unknown ID": (lambda row: row | joined(pair_row([9000], []), row), "stale-token-ids", "does not have"),
    "negative ID": (lambda row: row | joined(row, pair_row([-100], [])), "stale-token-ids", "does not have"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_row_is_named(judged, tiny, row, damage):
    change, cause, words = DAMAGES[damage]
    report = judged([change(row)] * 2 if damage == "bos lost" else [chat_row(tiny), change(row), change(row)])
    finding = only_error(report)
    assert (finding.cause, finding.cases) == (cause, 2) and words in finding.summary
    assert len(report.models[0].places[finding.id]) == 2


def test_one_chat_without_bos_is_not_taken_for_packing(judged, tiny):
    row = chat_row(tiny, source=False)
    assert seen(judged([row, sliced(row, slice(1, None)), row])) == fails("bos-eos-count")


@pytest.mark.parametrize("by", ["labels", "attention"])
def test_eos_masked_as_padding(judged, copy_of, row, by):
    model = copy_of("tiny").set(pad_token="<|end|>")
    row = padded(row, EOS)
    assert seen(judged([row], model)) == PASS
    if by == "labels":
        row["labels"] = [-100 if label == EOS else label for label in row["labels"]]
    else:
        row["attention_mask"] = [int(token != EOS) for token in row["input_ids"]]
        row["labels"][-5] = -100
    report = judged([row], model)
    assert seen(report) == fails("loss-mask")
    assert any("masked as padding" in each.summary for each in errors(report))


def test_an_end_of_turn_that_stops_nothing(judged, copy_of, row):
    model = copy_of("tiny").set_template(TEMPLATE.replace("eos_token", "'<|end|>'")).set(eos_token="<|pad|>")
    finding = only_error(judged([row], model.set("generation_config.json", eos_token_id=PAD)))
    assert finding.cause == "loss-mask" and "<|end|>, which does not stop" in finding.summary
    assert seen(judged([row], model.set("generation_config.json", eos_token_id=[PAD, EOS]))) == PASS


@pytest.mark.parametrize("source", [True, False])
def test_the_templates_newline_after_eos_may_be_trained_or_not_and_must_be_there(
    judged, copy_of, tiny, source
):
    model = copy_of("tiny").set_template(NEWLINE_TEMPLATE)
    row = chat_row(tiny, source=source, chat_template=NEWLINE_TEMPLATE)
    masked = row | {"labels": [*row["labels"][:-1], -100]}
    assert seen(judged([row, masked, sliced(row, slice(-1)), without(row, "labels")], model)) == PASS
    assert seen(judged([chat_row(tiny, source=source)], model)) == fails("template-source")


def test_a_default_system_prompt_that_differs(judged, copy_of, tiny):
    def template(system):
        return TEMPLATE.replace("{{- bos_token }}", f"{{{{- bos_token }}}}<|turn|>system\n{system}<|end|>")

    model = copy_of("tiny").set_template(template("You are a helpful assistant"))
    row = chat_row(tiny, chat_template=template("You are a helpful assistant."))
    assert seen(judged([row], model)) == fails("template-source")
    assert seen(judged([chat_row(tiny)], model)) == fails("template-source")
    assert seen(judged([without(row, "messages")], model)) == fails("template-source")
    assert seen(judged([chat_row(tiny, source=False)], model)) == fails("template-source")


def test_an_earlier_answer_that_lacks_the_served_opening_blames_no_argument(judged, copy_of, tiny):
    content = "{%- if message.content is string"
    last = "{{- '<think></think>' if loop.last and message.role == 'assistant' }}"
    served = "{{- '<think></think>' if add_generation_prompt and enable_thinking is false }}"
    template = TEMPLATE.replace(content, last + content) + served
    row = chat_row(tiny, chat_template=template) | {"chat_template_kwargs": {"enable_thinking": False}}
    finding = only_error(judged([row], copy_of("tiny").set_template(template)))
    assert (finding.key, finding.cause) == ("trained-ids:earlier-answer", "turn-drift")


def test_history_that_the_template_rewrites(judged, copy_of, tiny):
    model = copy_of("tiny").set_template(FORGETFUL_TEMPLATE)
    chat = [CHAT[0], {"role": "assistant", "content": "<think>tide</think>It is high."}, *CHAT[2:]]
    row = chat_row(tiny, chat)
    assert seen(judged([row], model)) == fails("template-source")
    alone = without(row, "messages")
    assert seen(judged([alone], model)) == ("incomplete", [("warning", "template-source")])
    assert seen(judged([alone | {"seq_lengths": [len(row["labels"])]}], model)) == fails("template-source")
    assert seen(judged([chat_row(tiny, chat[:2]), chat_row(tiny, chat[:2], source=False)], model)) == PASS


@pytest.mark.parametrize("source", [True, False])
def test_a_span_may_skip_a_whole_turn_or_a_whole_reasoning_block(judged, tiny, source):
    row = chat_row(tiny, [*CHAT[:3], {"role": "assistant", "content": "<think>tide</think>\nLow."}], source)
    answer = len(row["input_ids"]) - len(bare(tiny, "Low.")) - 1

    def trained_from(at):
        return [row | {"labels": [-100] * at + row["input_ids"][at:]}]

    header = len(rendered(tiny, CHAT[:3]))
    assert seen(judged([*trained_from(answer), *trained_from(header)])) == PASS
    for at in (answer - 3, answer + 1, header - 1, header + 1):
        assert seen(judged(trained_from(at))) == fails("loss-mask")


def test_system_prompts_and_tool_results_are_read_back_and_tools_are_not(judged, copy_of, tiny):
    chat = [{"role": "system", "content": "Be brief."}, *CHAT[:2], {"role": "tool", "content": "4"}, CHAT[3]]
    assert seen(judged([chat_row(tiny, chat, source=False)])) == PASS
    for role in ("system", "tool"):
        other = TEMPLATE.replace(
            "message.role + '\\n'", f"message.role + (' ' * (message.role == '{role}')) + '\\n'"
        )
        assert seen(judged([chat_row(tiny, chat, False, chat_template=other)])) == fails("template-source")
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {}}}]
    row = chat_row(tiny, tools=tools) | {"tools": tools}
    assert seen(judged([row])) == PASS
    assert seen(judged([without(row, "messages", "tools")])) == INCOMPLETE


def test_answers_with_marks_of_their_own_need_the_source(judged, copy_of, tiny):
    template = TEMPLATE.replace("message.role + '\\n'", "message.role + '\\n<|pad|>'")
    model, row = copy_of("tiny").set_template(template), chat_row(tiny, chat_template=template)
    assert seen(judged([row], model)) == PASS
    assert seen(judged([without(row, "messages")], model)) == INCOMPLETE


def test_hidden_template_inputs(judged, copy_of, tiny):
    template = TEMPLATE.replace(
        "{{- bos_token }}",
        "{{- bos_token }}Today is {{ strftime_now('%d %B %Y') }}."
        "{{ ' Be quick.' if enable_thinking is false }}",
    )
    model = copy_of("tiny").set_template(template)
    row = chat_row(tiny, chat_template=template.replace("strftime_now('%d %B %Y')", "'03 March 2024'"))
    assert seen(judged([row, chat_row(tiny, chat_template=template)], model)) == PASS
    quick = chat_row(tiny, chat_template=template, enable_thinking=False)
    finding = only_error(judged([quick], model))
    assert (finding.cause, finding.proven) == ("template-hidden-inputs", True)
    assert seen(judged([quick | {"chat_template_kwargs": {"enable_thinking": False}}], model)) == PASS


@pytest.mark.parametrize("turn", range(len(CHAT)))
def test_a_source_that_changed_after_it_was_encoded(judged, tiny, turn):
    edited = [each | {"content": "Un café."} if at == turn else each for at, each in enumerate(CHAT)]
    assert seen(judged([chat_row(tiny) | {"messages": edited}])) == fails("stale-token-ids")


def test_a_token_that_was_added_after_the_rows_were_prepared(judged, copy_of, row):
    finding = only_error(judged([row], copy_of("tiny").add_token("harbour")))
    assert finding.cause == "stale-token-ids" and "in pieces" in finding.summary


def test_truncation_that_keeps_the_end(judged, tiny):
    rows = [sliced(chat_row(tiny), slice(cut, None)) for cut in (5, -4)]
    finding = only_error(judged(rows))
    assert (finding.cause, finding.proven, finding.cases) == ("input-handling", True, 2)


def test_a_prompt_and_its_completion(judged, tiny):
    def together(prompt, completion):
        ids = [*tiny.encode(prompt + completion), EOS]
        count = len(tiny.encode(prompt.rstrip()))
        return pair_row(ids[:count], ids[count:], prompt=prompt, completion=completion)

    apart = pair_row(tiny.encode("The "), [*bare(tiny, "tide"), EOS], prompt="The ", completion="tide")
    assert seen(judged([together("The", " tide is high"), apart], **COMPLETIONS)) == PASS
    finding = only_error(judged([together("The ", "tide is high")], **COMPLETIONS))
    assert (finding.cause, finding.proven) == ("boundary-merge", True)
    assert seen(judged([together("The", " tide") | {"completion": " sea"}])) == fails("stale-token-ids")


def test_a_prompt_that_was_encoded_in_pieces(judged, tiny):
    prompt = [*tiny.encode("What is the wea"), *bare(tiny, "ther?")]
    finding = only_error(
        judged([pair_row(prompt, [EOS], prompt="What is the weather?", completion="")], **COMPLETIONS)
    )
    assert (finding.cause, finding.proven) == ("boundary-merge", True)


@pytest.mark.parametrize("source", [True, False])
def test_an_answer_may_be_in_any_tokens_unless_a_later_prompt_is_encoded_again(judged, tiny, source):
    first, whole = (rendered(tiny, CHAT[:count], add_generation_prompt=True) for count in (1, 3))
    answers = [[*by_character(tiny, CHAT[at]["content"]), EOS] for at in (1, 3)]
    chat = joined(pair_row(first, answers[0]), pair_row(whole[len(rendered(tiny, CHAT[:2])) :], answers[1]))
    plain = pair_row(tiny.encode("The tide"), [*by_character(tiny, PROSE), EOS])
    if source:
        chat, plain = chat | {"messages": CHAT}, plain | {"prompt": "The tide", "completion": PROSE}
    last = pair_row(whole, answers[1], **({"messages": CHAT} if source else {}))
    sampled = chat | {"token_loss_mask": [int(label != -100) for label in chat["labels"]]}
    assert seen(judged([last, sampled])) == seen(judged([plain], **COMPLETIONS)) == PASS
    assert seen(judged([chat]))[0] == "fail"


def test_a_text_must_be_its_own_encoding_and_may_be_truncated_at_the_limit(judged, tiny):
    def verdict(*rows):
        return seen(judged(list(rows), **COMPLETIONS))

    ids, short = [*tiny.encode(PROSE), EOS], {"input_ids": [*tiny.encode("The tide"), EOS]}
    whole, cut = (
        {"text": PROSE, "input_ids": ids},
        [{"text": PROSE, "input_ids": ids[:9]}, {"input_ids": ids[:9]}],
    )
    assert verdict(whole, whole | {"text": f"<|start|>{PROSE}<|end|>"}) == verdict(short, *cut) == PASS
    assert verdict(*cut) == verdict(whole, cut[0]) == verdict(whole, cut[1]) == fails("loss-mask")
    assert verdict(whole | {"text": "Hello, world!"}) == fails("stale-token-ids")
    respelled = {"input_ids": [BOS, *by_character(tiny, PROSE), EOS]}
    assert verdict(respelled) == verdict(whole | respelled) == fails("stale-token-ids")


def test_scrambled_ids_are_not_this_tokenizers(judged, tiny):
    draw = random.Random(0)
    scrambled = {"input_ids": [BOS, *(draw.randrange(4, len(tiny)) for _ in range(80)), EOS]}
    report = judged([{"input_ids": [*tiny.encode(PROSE), EOS]}] * 50 + [scrambled], **COMPLETIONS)
    assert only_error(report).cause == "stale-token-ids"
    assert only_error(report).witness.origin.endswith("line 51")


def test_a_text_may_hold_control_characters(judged, tiny):
    log = "\x02The tide\x0f is \x034high\x03 \x16in the\x11 \x01harbour\x01"
    assert seen(judged([{"input_ids": [*tiny.encode(log), EOS]}], **COMPLETIONS)) == PASS


@pytest.mark.parametrize("end", [[], [2]])
def test_short_rows_that_spell_placeholder_tokens_are_another_tokenizers(judged, model_folder, end):
    tokenizer = tokenizer_of(model_folder("tinyllama"))
    rows = [{"input_ids": tokenizer.encode(f"It is in the {word}") + end} for word in PROSE.split()[:12]]
    assert seen(judged(rows, model_folder("mistral"))) == fails("stale-token-ids")


@pytest.mark.parametrize(("made_by", "served_by"), [("tinyllama", "mistral"), ("mistral", "tinyllama")])
def test_another_models_ids_with_the_same_special_tokens(judged, model_folder, made_by, served_by):
    row = chat_row(tokenizer_of(model_folder(made_by)), [{"role": "user", "content": PROSE}, *CHAT[1:]])
    for rows in ([row], [without(row, "messages")]):
        assert seen(judged(rows, model_folder(served_by))) == fails("stale-token-ids")
        assert seen(judged(rows, model_folder(made_by))) == PASS


@pytest.mark.parametrize("size", [7, 16, 23, 50, 100])
@pytest.mark.parametrize("loss", ["answers", "whole text"])
def test_packing_may_cut_a_document_anywhere(judged, tiny, size, loss):
    rows = wrapped([chat_row(tiny, source=False), chat_row(tiny, CHAT[:2], source=False)] * 3, size)
    report = judged(rows if loss == "answers" else [without(row, "labels") for row in rows])
    assert seen(report) == PASS


def test_a_cut_is_excused_only_by_the_row_that_continues_it(judged, tiny):
    row = chat_row(tiny, source=False)
    prompt, head, tail = sliced(row, slice(10)), sliced(row, slice(-3)), sliced(row, slice(-3, None))
    assert seen(judged([head, tail])) == PASS
    for rows, wrong in (([row] * 3 + [prompt] * 87 + [tail], 87), ([head] * 79 + [tail] * 10, 78)):
        assert wrong <= sum(each.cases for each in errors(judged(rows)) if each.cause == "loss-mask") <= 89
    marked = [each | {"seq_lengths": [len(each["labels"])]} for each in (head, row, head, tail, tail)]
    marked[1] = chat_row(tiny, CHAT[:2], source=False)
    assert seen(judged(marked)) == PASS
    assert only_error(judged(marked[:-1])).cases == 1


def packed(rows, marked_by):
    lengths = [len(row["input_ids"]) for row in rows]
    marks = {
        "seq_lengths": lengths,
        "position_ids": [at for length in lengths for at in range(length)] + [0] * 4,
        "attention_mask": [number + 1 for number, length in enumerate(lengths) for _ in range(length)]
        + [0] * 4,
    }
    return padded(joined(*rows), PAD) | ({marked_by: marks[marked_by]} if marked_by else {})


@pytest.mark.parametrize("marked_by", ["seq_lengths", "position_ids", "attention_mask", None])
def test_each_packed_document_is_judged(judged, tiny, marked_by):
    row = chat_row(tiny, source=False)
    report = judged([packed([row, row, row], marked_by)])
    assert seen(report) == PASS and report.models[0].trained[0].prompts == 6
    for damage in ("bos doubled", "answer cut", "eos masked"):
        change, cause, _ = DAMAGES[damage]
        finding = only_error(judged([packed([row, change(row), row], marked_by)]))
        assert (finding.cause, finding.witness.case.ids) == (cause, change(row)["input_ids"])


def test_a_stop_that_is_trained_in_the_place_of_the_next_turn(judged, copy_of, tiny):
    model = copy_of("tiny").set_template(TEMPLATE.replace("{{- eos_token }}", ""))
    row = chat_row(tokenizer_of(model.path))
    row["labels"][len(rendered(tokenizer_of(model.path), CHAT[:2]))] = EOS
    assert seen(judged([row | joined(row, pair_row([], [EOS]))], model)) == PASS


def test_trained_padding_is_a_warning(judged, row):
    ids = [*row["input_ids"], PAD, PAD]
    assert seen(judged([row | {"input_ids": ids, "labels": [*row["labels"], PAD, PAD]}])) == (
        "pass",
        [("warning", "loss-mask")],
    )


def test_a_document_longer_than_the_context(judged, row):
    assert seen(judged([row], context=20)) == fails("input-handling")


def test_a_source_that_the_template_refuses_is_not_counted_as_checked(judged, tiny):
    refused = chat_row(tiny) | {"messages": [{"role": "captain", "content": "Ahoy"}, CHAT[1]]}
    report = judged([chat_row(tiny), refused, refused])
    assert seen(report) == ("incomplete", [("warning", "input-handling")])
    counts = report.models[0].cells[0].counts
    assert (counts.agreed, counts.compared) == (1, 1)


def test_llama_factorys_templates(judged, model_folder):
    """It encodes each piece of a turn apart, and puts the system text into the first question."""
    tokenizer = tokenizer_of(model_folder("tinyllama"))
    question = [*bare(tokenizer, "<|user|>\nHi"), 2, *bare(tokenizer, "<|assistant|>\n")]
    zephyr = pair_row(question, [*bare(tokenizer, "Hello"), 2])
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    spaced = pair_row(
        [*question[: question.index(2) + 1], *bare(tokenizer, "\n<|assistant|>\n")],
        [*bare(tokenizer, "Hello"), 2],
    )
    for columns in ({}, {"messages": chat}):
        assert seen(judged([zephyr | columns], model_folder("tinyllama"))) == fails("template-source")
        assert seen(judged([spaced | columns], model_folder("tinyllama"))) == fails("prefix-after-special")
    first = {"role": "user", "content": f"Be brief.\n\n{CHAT[0]['content']}"}
    row = chat_row(tokenizer_of(model_folder("mistral")), [first, *CHAT[1:]])
    row["messages"] = [{"role": "system", "content": "Be brief."}, *CHAT]
    assert seen(judged([row], model_folder("mistral"))) == fails("template-source")


CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "tide", "arguments": {}}}]}
DECLARED = {"role": "system", "content": "You may call `tide`."}
THOUGHT = CHAT[1] | {"reasoning_content": "The moon pulls."}


@pytest.mark.parametrize(
    ("template", "chat"),
    [
        (TEMPLATE.replace("message.tool_calls or []", "[]"), [DECLARED, CHAT[0], CALL]),
        (
            TEMPLATE.replace("in messages", "in messages if message.role != 'tool'"),
            [DECLARED, CHAT[0], CALL, {"role": "tool", "content": "4"}, CHAT[1]],
        ),
        (TEMPLATE, [CHAT[0], THOUGHT]),
        (
            TEMPLATE.replace("message.content }}", "message.content.split('</think>')[-1] }}"),
            [CHAT[0], CHAT[1] | {"content": "<think>moon</think>High."}],
        ),
    ],
    ids=["call", "result", "reasoning", "reasoning in the content"],
)
def test_what_the_template_drops_from_the_source(judged, copy_of, tiny, template, chat):
    model = copy_of("tiny").set_template(template)
    assert seen(judged([chat_row(tiny, chat, chat_template=template)], model)) == fails(
        "template-drops-content"
    )


def test_an_earlier_answer_may_lose_its_reasoning(judged, tiny):
    chats = [CHAT[0], THOUGHT, *CHAT[2:]], [DECLARED, CHAT[0], CALL]
    assert seen(judged([chat_row(tiny, each) for each in chats])) == PASS


@pytest.mark.parametrize("source", [True, False])
def test_a_chat_with_no_answer_proves_nothing(judged, tiny, source):
    assert seen(judged([without(chat_row(tiny, CHAT[:1], source), "labels")])) == INCOMPLETE


def test_a_zero_inside_the_attention_mask(judged, row):
    hidden = [int(at != 5) for at in range(len(row["input_ids"]))]
    assert "attention mask hides" in only_error(judged([row | {"attention_mask": hidden}])).summary


def test_a_question_about_arguments_excuses_no_other_prompt(judged, copy_of, tiny):
    model = copy_of("tiny").set_template(TEMPLATE.replace("bos_token }}", "bos_token }}Be brief."))
    row = chat_row(tiny, [{"role": "user", "content": 'Say {"arguments": 1}'}, CHAT[1]], source=False)
    assert seen(judged([row], model)) == fails("template-source")


def test_tools_after_a_system_prompt_are_no_fault_of_rows_without_messages(judged, model_folder):
    model = model_folder("smollm3")
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {}}}]
    chat = [{"role": "system", "content": "Be brief."}, *CHAT[:2]]
    encoded = tokenizer_of(model).apply_chat_template(
        chat, tools=tools, return_dict=True, return_assistant_tokens_mask=True
    )
    row = {"input_ids": encoded["input_ids"], "assistant_masks": encoded["assistant_masks"]}
    assert seen(judged([row], model)) == INCOMPLETE
    assert seen(judged([row | {"messages": chat, "tools": tools}], model)) == PASS


def test_switches_and_tools_of_a_templates_own_are_not_compared_from_ids(judged, copy_of, tiny):
    template = TEMPLATE.replace(
        "bos_token }}",
        "bos_token }}{{ '<tools>' + code_tools if code_tools }}"
        "{{ 'Be kind.' if not '/bare' in messages[0].content }}",
    ).replace("message.content }}", "message.content.replace('/bare', '') }}")
    model, chat = copy_of("tiny").set_template(template), [{"role": "system", "content": "Hi./bare"}, *CHAT]
    row = chat_row(tiny, chat, chat_template=template)
    assert seen(judged([row], model)) == PASS
    for each in (
        without(row, "messages"),
        chat_row(tiny, CHAT, False, chat_template=template, code_tools="f"),
    ):
        assert seen(judged([each], model)) == INCOMPLETE


def test_a_bare_question_and_answer_are_the_source_of_their_chat(judged, tiny):
    row = chat_row(tiny, CHAT[:2]) | {"prompt": CHAT[0]["content"], "completion": CHAT[1]["content"]}
    assert seen(judged([row | {"prompt": "An ID"}, without(row, "messages")])) == PASS
    for column in ("prompt", "completion"):
        assert seen(judged([without(row, "messages") | {column: "Un café."}])) == fails("stale-token-ids")


@pytest.mark.parametrize("source", [True, False])
def test_a_greeting_may_be_trained_whole(judged, tiny, source):
    start, greeting = [BOS, *bare(tiny, "<|turn|>assistant\n")], rendered(tiny, CHAT[1:2])
    rest = pair_row(
        rendered(tiny, CHAT[1:3], add_generation_prompt=True), [*bare(tiny, CHAT[3]["content"]), EOS]
    )
    row = joined(pair_row(start, greeting[len(start) :]), sliced(rest, slice(len(greeting), None)))
    row |= {"messages": CHAT[1:]} if source else {}
    assert seen(judged([row, row | rest])) == PASS
    assert seen(judged([with_label(row, len(start) + 1, -100)])) == fails("loss-mask")


@pytest.mark.parametrize("damage", ["labels shifted", "labels short", "eos masked", "answer cut"])
def test_a_fault_of_the_labels_and_one_of_the_prompt_are_both_named(judged, tiny, damage):
    """If one hid the other, its waiver would cover a difference that was never shown."""
    row = chat_row(tiny, chat_template=TEMPLATE.replace("bos_token }}", "bos_token }}Be brief."))
    assert seen(judged([DAMAGES[damage][0](row)])) == fails("loss-mask", "template-source")


@pytest.mark.parametrize("damage", ["labels shifted", "eos doubled"])
def test_a_fault_does_not_hide_a_gap_in_the_mask(judged, row, damage):
    report = judged([DAMAGES[damage][0](with_label(row, -3, -100))])
    assert [DAMAGES[damage][2] in each.summary for each in errors(report)].count(False) == 1


def test_a_label_may_not_stop_an_earlier_answer_midway(judged, row):
    labels, start = row["labels"], next(at for at, label in enumerate(row["labels"]) if label != -100)
    end = labels.index(EOS)
    early = [*labels[: start + 1], EOS, *[-100] * (end - start - 1), *labels[end + 1 :]]
    assert "before the end" in only_error(judged([row | {"labels": early}])).summary


def test_a_text_that_trains_only_its_stop_token_proves_nothing(judged, tiny):
    row = pair_row(tiny.encode(PROSE), [EOS])
    for source in ({}, {"text": PROSE}, {"prompt": PROSE, "completion": ""}):
        assert seen(judged([row | source], **COMPLETIONS)) == ("incomplete", [("warning", "loss-mask")])


def test_a_chat_that_is_served_as_a_completion_must_hold_its_answers(judged, tiny):
    def row(answer):
        return pair_row(tiny.encode("Q: Tide? A:"), [*bare(tiny, answer), EOS], messages=CHAT[:2])

    assert seen(judged([row(" The tide is high.")], **COMPLETIONS)) == PASS
    assert seen(judged([row(" The tide")], **COMPLETIONS)) == fails("stale-token-ids")


def test_a_sampled_answer_is_cut_by_the_trainer_if_its_source_goes_on(judged, tiny):
    def cut(count):
        row = sliced(chat_row(tiny), slice(-count))
        return [without(row, "labels") | {"token_loss_mask": [label != -100 for label in row["labels"]]}]

    assert seen(judged(cut(1))) == ("pass", [("warning", "loss-mask")])
    assert seen(judged(cut(4))) == fails("loss-mask")


def test_a_model_with_no_template_cannot_be_served_as_chat(judged, copy_of, tiny):
    model, rows = copy_of("tiny"), [{"input_ids": [*tiny.encode(PROSE), EOS]}]
    (model.path / "chat_template.jinja").unlink()
    assert seen(judged(rows, model)) == PASS
    assert seen(judged(rows, model, served_as="chat")) == fails("template-source")


@pytest.mark.parametrize("column", ["label_ids", "label", "action_mask", "token_weights"])
def test_labels_under_an_unknown_name_are_not_passed_over(judged, tiny, column):
    row = chat_row(tiny)
    mask, plain = [float(label != -100) for label in row["labels"]], without(row, "labels")
    unknown = plain | {column: row["labels"] if "label" in column else mask}
    assert judged([row, unknown]).verdict == "incomplete"
    assert seen(judged([row | {column: mask}, plain | {"special_tokens_mask": mask}])) == PASS
    with pytest.raises(InputError, match="Name it `labels`"):
        judged([unknown])


def test_the_last_of_the_shifted_labels_is_compared_too(judged, tiny):
    def shifted(row, start=0, stop=None):
        part = sliced(row, slice(start, stop))
        return without(row, "labels") | {
            "input_ids": part["input_ids"][:-1],
            "shift_labels": part["labels"][1:],
        }

    row = chat_row(tiny)
    stream = joined(row, row, row)
    windows = [shifted(stream, at, at + 25) for at in range(0, len(stream["labels"]) - 1, 24)]
    assert seen(judged([shifted(row)] * 2)) == seen(judged(windows)) == PASS
    assert seen(judged([shifted(row, stop=-3)])) == fails("loss-mask")
    assert judged([shifted(with_label(row, -1, 300))]).verdict == "fail"


def test_a_later_system_message_is_read_back(judged, tiny):
    chats = ([*CHAT[:at], DECLARED, *CHAT[at:]] for at in (2, 3))
    assert seen(judged([chat_row(tiny, chat, source=False) for chat in chats])) == PASS


def keys(report):
    return {each.name.partition("(")[2].partition(")")[0] for each in errors(report)}


def test_positions_count_each_token(judged, row):
    count = list(range(len(row["input_ids"])))
    mask = [0, 0, *[1] * len(count), 0]
    on_both_sides = row | joined(pair_row([PAD, PAD], []), padded(row, PAD, 1)) | {"attention_mask": mask}
    correct = [on_both_sides | {"position_ids": each} for each in ([1, 1, *count, 1], [*range(len(mask))])]
    assert seen(judged([row | {"position_ids": count}, *correct])) == PASS
    swapped, with_a_gap = [0, 2, 1, *count[3:]], [at + 5 * (at > 9) for at in count]
    wrong = [row | {"position_ids": each} for each in (swapped, with_a_gap, [1] * len(count))]
    wrong.append(row | {"position_ids": count[:9] + count[:-9], "seq_lengths": [len(count)]})
    finding = only_error(judged(wrong))
    assert "position_ids" in finding.summary and finding.cases == len(wrong)
    for positions in (swapped, with_a_gap):
        batch = {name: np.array([row[name]]) for name in ("input_ids", "labels")}
        assert keys(judged(rows_of(batch | {"position_ids": np.array([positions])}))) == {"positions-jump"}


@pytest.mark.parametrize("pad", ["<|pad|>", "<|end|>"])
def test_padding_before_a_prompt_must_be_hidden(judged, copy_of, tiny, row, pad):
    model, ones = copy_of("tiny").set(pad_token=pad), [1] * len(row["input_ids"])
    row |= joined(pair_row(bare(tiny, pad) * 2, []), row)
    assert seen(judged([row | {"attention_mask": [0, 0, *ones]}], model)) == PASS
    masks = ({"attention_mask": [1, 1, *ones]}, {"attention_mask": [0, 1, *ones]}, {})
    finding = only_error(judged([row | each for each in masks], model))
    assert "before the prompt" in finding.summary and finding.cases == len(masks)


def test_an_unknown_id_or_a_hidden_token_hides_no_other_fault(judged, tiny, row):
    unstopped = with_label(row, -1, -100)
    unknown = unstopped | joined(
        sliced(unstopped, slice(5)), pair_row([9000], []), sliced(unstopped, slice(5, None))
    )
    assert keys(judged([unknown])) == {"unknown-id", "stop-masked"}
    hidden = [int(at != 5) for at in range(len(row["input_ids"]))]
    assert keys(judged([unstopped | {"attention_mask": hidden}])) == {"attention-hole", "stop-masked"}
    edited = [CHAT[0] | {"content": "Un café."}, *CHAT[1:]]
    assert keys(judged([unstopped | {"messages": edited}])) == {"other-text", "stop-masked"}


def test_ids_may_stand_in_a_column_named_tokens(judged, row):
    renamed = without(row, "input_ids") | {"tokens": row["input_ids"]}
    assert seen(judged([renamed, row | {"tokens": [7]}, row | {"tokens": "many"}])) == PASS
    assert seen(judged([with_label(renamed, -1, -100)])) == fails("loss-mask")


def test_a_loss_mask_counts_beside_labels(judged, row):
    mask, row = [int(label != -100) for label in row["labels"]], row | {"labels": row["input_ids"]}
    unstopped = [*mask[:-1], 0]
    assert seen(judged([row | {"loss_mask": mask}, row | {"completion_mask": unstopped}])) == PASS
    assert keys(judged([row | {"loss_mask": unstopped}])) == {"stop-masked"}
    for name in ("loss_weights", "loss_scale"):
        assert seen(judged([row | {name: [bit / 2 for bit in mask]}, row | {name: 0.5}])) == PASS
        assert keys(judged([row | {name: [bit / 2 for bit in unstopped]}])) == {"stop-masked"}
    for unknown in ({"action_mask": unstopped[1:]}, {"weights": [bit / 2 for bit in unstopped]}):
        with pytest.raises(InputError, match="Name it `labels`"):
            judged([without(row, "labels") | unknown])


def test_a_last_stop_token_needs_a_label_and_no_attention(judged, copy_of, tiny):
    """Alpaca's collator attends to every ID that is not the pad token's, which may be EOS."""
    model = copy_of("tiny").set(pad_token="<|end|>")
    row = padded(pair_row(tiny.encode("Q: Tide? A:"), [*bare(tiny, " High."), EOS]), EOS)
    row["attention_mask"] = [int(token != EOS) for token in row["input_ids"]]
    assert seen(judged([row], model, **COMPLETIONS)) == PASS
    for label in (-100, 300):
        assert "stop-as-padding" in keys(judged([with_label(row, -5, label)], model, **COMPLETIONS))


def test_a_mark_of_packing_hides_neither_the_source_nor_another_mark(judged, tiny):
    row = chat_row(tiny)
    count = list(range(len(row["labels"])))
    with_padding = padded(row, PAD, position_ids=count + [0] * 4)
    assert seen(judged([with_padding])) == PASS
    edited = [*CHAT[:3], CHAT[3] | {"content": "Un café."}]
    assert keys(judged([with_padding | {"messages": edited}])) == {"other-text"}
    numbered = [1 + (at > 8) for at in count]
    assert judged([row | {"position_ids": count, "attention_mask": numbered}]).verdict == "fail"
