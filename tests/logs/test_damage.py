"""Correct logs are damaged blindly. The libraries, asked directly, say whether the damage matters."""

import copy
import json
import random
import re

import pytest
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

from parity.cases import Reply
from parity.run import Target
from parity.run.session import Session
from tests.logs.verdicts import inspect

WORDS = [
    "tide",
    "ferry",
    "noon",
    "the",
    "the",
    "Föhr",
    "潮",
    "🌊",
    "14:50",
    "-3.5",
    "(late)",
    "<b>",
    "\n",
    "a,b",
    ".",
]
MODELS = ["tiny", "smollm2", "tinyllama"]


def sentence(draw):
    return " ".join(["So", *draw.choices(WORDS, k=draw.randint(1, 9)), "now."])


def damaged(draw, value, size):
    """Inserts, drops, changes, repeats, cuts or reorders something in a text or in a list of IDs."""
    start = draw.randrange(len(value))
    stop = draw.randint(start + 1, min(start + 6, len(value)))
    near = draw.choice([draw.randrange(size), draw.randrange(300), size + 9])
    new = draw.choice(WORDS) if isinstance(value, str) else [draw.choice([near, draw.choice(value)])]
    before, part, after = value[:start], value[start:stop], value[stop:]
    return draw.choice(
        [
            *(before + new + part + after, value + new, before + part[1:] + after, before + after),
            *(before + new + part[1:] + after, before + part + part + after, before, after),
            *(before + part[::-1] + after, after + part + before),
        ]
    )


def places(value):
    """Yields each container and key under which a row holds IDs or free text."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        is_text = isinstance(each, str) and key in ("content", "reasoning", "arguments", "name")
        if each and (is_text or (isinstance(each, list) and isinstance(each[0], int))):
            yield value, key
        elif isinstance(each, dict | list):
            yield from places(each)


def damage(draw, row, size):
    row = copy.deepcopy(row)
    holder, key = draw.choice(list(places(row)))
    holder[key] = damaged(draw, holder[key], size)
    return row


class Server:
    """transformers' template, and the streaming decoder that vLLM uses."""

    def __init__(self, folder):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)

    def prompt(self, messages):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def sample(self, text):
        return [*self.tokenizer.encode(text, add_special_tokens=False), self.tokenizer.eos_token_id]

    def text(self, ids):
        stream, backend = DecodeStream(skip_special_tokens=True), self.tokenizer.backend_tokenizer
        try:
            return "".join(stream.step(backend, each) or "" for each in ids)
        except Exception:  # It raises no narrower kind when stray bytes spoil text that it has given out.
            return None


def exchange(messages, prompt, output, message):
    choice = {"index": 0, "message": message, "token_ids": output}
    return {"request": {"messages": messages}, "response": {"prompt_token_ids": prompt, "choices": [choice]}}


@pytest.mark.parametrize("name", MODELS)
def test_requests(states, pool, model_folder, name):
    draw, server, rows = random.Random(1), Server(model_folder(name)), []
    for _ in range(40):
        roles = ["system"] * draw.randint(0, 1) + ["user", "assistant"] * draw.randint(0, 1) + ["user"]
        messages = [{"role": role, "content": sentence(draw)} for role in roles]
        output = server.sample(sentence(draw))[: draw.choice([None, None, draw.randint(2, 20)])]
        rows.append(exchange(messages, server.prompt(messages), output, {"content": server.text(output)}))

    def is_true(row):
        (choice,), response = row["response"]["choices"], row["response"]
        text, ids = choice["message"]["content"].strip(), choice["token_ids"]
        spelled = server.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return server.prompt(row["request"]["messages"]) == response["prompt_token_ids"] and (
            text == spelled.strip() or ("\ufffd" in spelled and text == (server.text(ids) or spelled).strip())
        )

    wrong = [row for each in rows * 15 if not is_true(row := damage(draw, each, len(server.tokenizer)))]
    found = states("requests", rows, wrong, model=inspect(pool, model_folder(name)))
    assert found[: len(rows)] == ["agreed"] * len(rows) and len(wrong) > 450
    assert not [row for row, state in zip(wrong, found[len(rows) :], strict=True) if state == "agreed"]


def test_requests_that_went_through_vllms_parsers(states, pool, model_folder, needs_vllm):
    folder, draw = model_folder("smollm3"), random.Random(2)
    flags = "--enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3"
    vllm = Session(Target(model=str(folder), backends=["vllm"], serve_args=flags), pool).sides.load("vllm")
    server, messages = Server(folder), [{"role": "user", "content": "Tide?"}]
    tools = [{"type": "function", "function": {"name": "ferry", "parameters": {"type": "object"}}}]

    def served(ids, step=None):
        return vllm.ask(Reply(messages, ids, tools, tokens_per_delta=step)).message or {}

    def gist(message):
        """What a client would act on. It does not see how JSON was spaced."""
        calls = [each["function"] for each in message.get("tool_calls", ())]
        texts = [message.get(key) or "" for key in ("reasoning", "content")]
        texts += ["".join((each["name"] + each["arguments"]).split()) for each in calls]
        return [each.strip() for each in texts]

    rows, prompt = [], server.prompt(messages)
    for _ in range(20):
        arguments = [{"to": sentence(draw), "seats": draw.randint(-9, 9)} for _ in range(draw.randint(0, 2))]
        calls = [json.dumps({"name": "ferry", "arguments": each}, ensure_ascii=False) for each in arguments]
        answer = "\n".join([sentence(draw), *(f"<tool_call>\n{each}\n</tool_call>" for each in calls)])
        output = server.sample(f"<think>\n{sentence(draw)}\n</think>\n\n{answer}")
        rows.append(exchange(messages, prompt, output, served(output, draw.choice([None, 1, 3]))))
    inspected = inspect(pool, folder)
    assert states("requests", rows, model=inspected) == ["agreed"] * len(rows)

    wrong = [row | {"response": damage(draw, row["response"], len(server.tokenizer))} for row in rows * 20]
    found = states("requests", wrong, model=inspected)
    agreed = [row["response"] for row, state in zip(wrong, found, strict=True) if state == "agreed"]
    assert len(agreed) < len(wrong) / 5
    marks = {each.id for each in inspected.facts.added_tokens}

    def without_marks(choice):
        """A log may lack special tokens and a parser's marks, so it cannot show that one came or went."""
        return [each for each in choice["token_ids"] if each not in marks], gist(choice["message"])

    whole = [without_marks(row["response"]["choices"][0]) for row in rows]
    for response in agreed:
        (choice,) = response["choices"]
        assert response["prompt_token_ids"] == prompt
        as_served = (gist(served(choice["token_ids"], step)) for step in (None, 1))
        assert without_marks(choice) in whole or gist(choice["message"]) in as_served


def rollout(draw, server):
    """Returns the turns of a chat whose history is kept as it was sampled."""
    messages, turns = [], []
    for _ in range(draw.randint(2, 4)):
        messages.append({"role": "user", "content": sentence(draw)})
        prompt = server.prompt(messages)
        messages.append({"role": "assistant", "content": sentence(draw)})
        whole = server.tokenizer.apply_chat_template(messages, return_dict=False)
        output = whole[len(prompt) : whole.index(server.tokenizer.eos_token_id, len(prompt)) + 1]
        turns.append({"prompt_token_ids": prompt, "token_ids": output})
    return turns


LAYOUTS = {
    "a row of turns": lambda name, turns: [{"name": name, "turns": turns}],
    "numbered": lambda name, turns: [
        each | {"rollout_id": name, "turn": at} for at, each in enumerate(turns)
    ],
    "timed": lambda name, turns: [
        each | {"rollout_id": name, "time": at / 7} for at, each in enumerate(turns)
    ],
    "unordered": lambda name, turns: [each | {"rollout_id": name} for each in turns],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rollouts(states, model_folder, layout):
    draw, server = random.Random(3), Server(model_folder("smollm2"))

    def passes(rollouts):
        rows = [row for name, turns in enumerate(rollouts) for row in LAYOUTS[layout](name, turns)]
        draw.shuffle(rows)
        result = [set() for _ in rollouts]
        rows = rows[::2], rows[1::2]
        for row, state in zip(rows[0] + rows[1], states("rollouts", *rows), strict=True):
            result[row.get("name", row.get("rollout_id"))].add(state)
        return ["agreed" in each and each <= {"agreed", "apart"} for each in result]

    def trains_what_was_sampled(turns):
        """A trainer takes the last prompt for the whole history."""
        text = ",".join(map(str, turns[-1]["prompt_token_ids"])) + ","
        seen = [",".join(map(str, each["prompt_token_ids"] + each["token_ids"])) + "," for each in turns[:-1]]
        return all(map(text.startswith, seen))

    right = [rollout(draw, server) for _ in range(40)]
    wrong = [damage(draw, each, len(server.tokenizer)) for each in right * 20]
    wrong = [each for each in wrong if not trains_what_was_sampled(each)]
    assert all(passes(right)) and len(wrong) > 400
    assert not [turns for turns, passed in zip(wrong, passes(wrong), strict=True) if passed]


_TEXT = r"((?!<\|im_).)*"
_CHATML = re.compile(rf"(<\|im_start\|>(system|user|assistant)\n{_TEXT}(<\|im_end\|>(\n|\Z)|\Z))+", re.DOTALL)


def test_joined_rollouts(states, model_folder):
    """A joined row has no second copy of its text, so what can be damaged is its template and its mask."""
    draw, server, right = random.Random(4), Server(model_folder("smollm2")), []
    for _ in range(30):
        turns, mask = rollout(draw, server), []
        for each in turns:
            mask += [0] * (len(each["prompt_token_ids"]) - len(mask)) + [1] * len(each["token_ids"])
        right.append(list(zip(turns[-1]["prompt_token_ids"] + turns[-1]["token_ids"], mask, strict=True)))

    eos = server.tokenizer.eos_token_id

    def row_of(pairs):
        ids, mask = map(list, zip(*pairs, strict=True))
        return {"prompt_ids": ids[:1], "response_ids": ids[1:], "response_mask": mask[1:]}

    def damaged_pairs(pairs):
        if draw.random() < 0.3:
            ids, mask = map(list, zip(*pairs, strict=True))
            return list(zip(ids, [each % 2 for each in damaged(draw, mask, 2)], strict=False))
        both = damaged(draw, [2 * token + flag for token, flag in pairs], 2 * len(server.tokenizer))
        return [divmod(each, 2) for each in both]

    def is_a_chat_with_whole_answers(pairs):
        pairs = pairs[:-1] if pairs[-2:] == [(eos, 1), (eos, 0)] else pairs  # The second is padding.
        flags = [flag for token, flag in pairs for _ in server.tokenizer.decode([token])]
        text = "".join(server.tokenizer.decode([token]) for token, _ in pairs)
        cut = re.search(r"(?<=\n)<\|im_start\|>(u|us|use|user|a|ass|assist|assistant)?\Z", text)
        text = text[: cut.start()] if cut and not any(flags[cut.start() :]) else text  # It trains the same.
        answers = re.finditer(rf"(?<=<\|im_start\|>assistant\n){_TEXT}(<\|im_end\|>)?", text, re.DOTALL)
        return _CHATML.fullmatch(text) and all(len(set(flags[slice(*each.span())])) < 2 for each in answers)

    wrong = [
        each for each in map(damaged_pairs, right * 20) if each[1:] and not is_a_chat_with_whole_answers(each)
    ]
    assert states("rollouts", list(map(row_of, right))) == ["agreed"] * len(right) and len(wrong) > 200
    found = states("rollouts", list(map(row_of, wrong)))
    passed = [each for each, state in zip(wrong, found, strict=True) if state == "agreed"]
    assert not [server.tokenizer.decode([token for token, _ in each]) for each in passed]
