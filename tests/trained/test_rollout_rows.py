"""Rollouts in which a part could pass without being compared."""

import re
from dataclasses import replace

import pytest
from msgspec import structs

from tests.logs.verdicts import inspect, states
from tests.trained.rows import CHAT, chat_row, rendered, seen, tokenizer_of, write_rows

PASS, INCOMPLETE = ("pass", []), ("incomplete", [])


@pytest.fixture
def simulated(check, tiny_model, tmp_path):
    def run(*rows):
        file = str(write_rows(tmp_path / "rollouts.jsonl", rows))
        return seen(check(tiny_model, suites=[], backends=[], rollouts=[{"file": file}]))

    return run


@pytest.fixture
def turns(tiny):
    """Two turns, of which the second continues the first."""
    prompts = [rendered(tiny, CHAT[:at], add_generation_prompt=True) for at in (1, 3)]
    return [
        {"prompt_ids": prompt, "response_ids": rendered(tiny, CHAT[:at])[len(prompt) :]}
        for prompt, at in zip(prompts, (2, 4), strict=True)
    ]


def test_a_turn_whose_ids_were_not_logged_proves_nothing(simulated, turns):
    first, second = turns
    assert simulated({"turns": turns}) == PASS
    assert simulated({"turns": [first | {"response_ids": []}, second]}) == INCOMPLETE
    assert simulated({"turns": [first, second, second | {"prompt_ids": None}]}) == INCOMPLETE
    assert simulated(*(each | {"response_ids": [], "rollout_id": 1} for each in turns)) == INCOMPLETE


def test_what_a_turn_adds_must_be_ids_of_this_tokenizer(simulated, turns):
    later = turns[1] | {"prompt_ids": [*turns[1]["prompt_ids"], 9000]}
    assert simulated({"turns": [turns[0], later]}) == ("fail", [("error", "stale-token-ids")])


def test_turns_with_masks_are_compared_with_each_other(simulated, turns, tiny):
    def rows(*turns):
        masks = ({"response_mask": [1] * len(each["response_ids"])} for each in turns)
        return [each | next(masks) | {"rollout_id": 1, "turn": at} for at, each in enumerate(turns)]

    rewritten = rendered(tiny, [CHAT[0], CHAT[3], CHAT[2]], add_generation_prompt=True)
    assert simulated(*rows(*turns)) == simulated(*rows(turns[0])) == PASS
    assert simulated(*rows(turns[0], turns[1] | {"prompt_ids": rewritten})) == (
        "fail",
        [("error", "turn-drift")],
    )


def test_a_sequence_beside_its_turns_is_judged_too(simulated, turns, tiny):
    row = chat_row(tiny, source=False) | {"turns": turns}
    assert simulated(row) == PASS
    assert simulated(row | {"labels": [*row["labels"][:-1], -100]}) == ("fail", [("error", "loss-mask")])


def test_a_sequence_beside_its_turns_must_hold_what_was_sampled(simulated, turns, tiny):
    for chat in ([*CHAT[:3], CHAT[1]], [CHAT[0], CHAT[3], *CHAT[2:]]):
        row = chat_row(tiny, chat, source=False) | {"turns": turns}
        assert simulated(row) == ("fail", [("error", "turn-drift")])
    assert simulated(chat_row(tiny, CHAT[:2], source=False) | {"turns": turns}) == PASS


def test_the_masks_in_a_list_of_turns_are_judged(simulated, turns, tiny):
    def masked(*is_trained):
        masks = (
            [int(rule(token)) for token in each["response_ids"]]
            for rule, each in zip(is_trained, turns, strict=True)
        )
        return {"turns": [each | {"response_mask": next(masks)} for each in turns]}

    whole, nothing, no_stop = (lambda _: True), (lambda _: False), tiny.eos_token_id.__ne__
    assert simulated(masked(whole, whole)) == simulated(masked(nothing, whole)) == PASS
    for rules in ((no_stop, whole), (whole, no_stop)):
        assert simulated(masked(*rules)) == ("fail", [("error", "loss-mask")])


def test_the_last_sample_must_end_at_its_stop_token(simulated, turns):
    first, last = turns
    for output in (last["response_ids"] * 2, last["prompt_ids"] + last["response_ids"]):
        broken = [first, last | {"response_ids": output}]
        loose = [each | {"rollout_id": 1} for each in broken]
        assert simulated({"turns": broken}) == simulated(*loose) == ("fail", [("error", "eos-pad-drift")])


def test_a_mask_of_ones_does_not_make_the_prompt_a_sample(simulated, tiny):
    ids = rendered(tiny, CHAT)
    assert simulated({"input_ids": ids, "token_loss_mask": [1] * len(ids)}) == (
        "fail",
        [("error", "loss-mask")],
    )


def test_a_rollout_may_be_named_in_its_metadata(simulated, turns):
    assert simulated(*(each | {"metadata": {"rollout_id": 1}} for each in turns)) == PASS


def test_turns_may_be_numbered_through_the_whole_log(simulated, turns):
    assert simulated(*(turns[at % 2] | {"rollout_id": at // 2, "turn_id": at} for at in range(8))) == PASS


def as_turns(prompt, output, bridge):
    return {
        "turns": [{"prompt_ids": each, "token_ids": output} for each in (prompt, prompt + output + bridge)]
    }


def as_sequence(prompt, *parts):
    """The model wrote the first of the parts, and every second one."""
    mask = [1 - at % 2 for at, part in enumerate(parts) for _ in part]
    ids = [token for part in parts for token in part]
    return {"prompt_ids": prompt, "completion_ids": ids, "tool_mask": mask, "response_mask": mask}


@pytest.mark.parametrize("name", ["smollm2", "mistral"])
def test_turns_must_be_joined_as_the_template_joins_them(pool, model_folder, tmp_path, name):
    tokenizer, model = tokenizer_of(model_folder(name)), inspect(pool, model_folder(name))
    prompt, later = (rendered(tokenizer, CHAT[:at], add_generation_prompt=True) for at in (1, 3))
    end = later.index(tokenizer.eos_token_id, len(prompt)) + 1
    output, bridge = later[len(prompt) : end], later[end:]
    whole_chat = rendered(tokenizer, CHAT[:3])
    alone = rendered(tokenizer, CHAT[:2])[end:] + rendered(tokenizer, CHAT[2:3], add_generation_prompt=True)
    result = tokenizer.encode("<result>4</result>", add_special_tokens=False)
    rows = [
        ("agreed", as_turns(prompt, output, bridge)),
        ("agreed", as_turns(prompt, output[:-1], output[-1:] + bridge)),
        ("agreed", as_turns(prompt, output[:-1], result)),
        ("agreed", as_turns(prompt, output[:-1], [])),
        ("agreed", as_sequence(prompt, output, bridge, output)),
        ("chat-restarted", as_turns(prompt, output, alone)),
        ("stop-doubled", as_turns(prompt, output, output[-1:] + bridge)),
        ("agreed", as_turns(prompt, output + bridge, [])),
        ("sample-runs-on", as_turns(prompt, output + output, bridge)),
        ("sample-runs-on", as_turns(prompt, output + output[-1:] * 3, bridge)),
        ("stop-missing", as_turns(prompt, output[:-1], bridge)),
        ("bos-count", as_turns(prompt[:1] + prompt, output, bridge)),
        ("bos-count", as_turns(prompt[1:], output, bridge)),
    ]
    if whole_chat != later:  # Mistral has no generation prompt.
        rows += [
            ("generation-prompt-missing", as_turns(prompt, output, whole_chat[end:])),
            ("generation-prompt-missing", as_turns(rendered(tokenizer, CHAT[:1]), output, bridge)),
        ]
    path = write_rows(tmp_path / "rows.jsonl", [row for _, row in rows])
    assert states(model, "rollouts", path) == [state for state, _ in rows]
    write_rows(path, [as_sequence(prompt, output, alone, output)])
    for kind in ("rollouts", "trained"):
        assert states(model, kind, path)[0] in ("chat-restarted", "other-template")


def test_a_tools_result_inside_an_answer_may_be_left_untrained(simulated, tiny):
    prompt = rendered(tiny, CHAT[:1], add_generation_prompt=True)
    call, result, answer = (
        tiny.encode(text, add_special_tokens=False)
        for text in ("<search>tide</search>", "\n\n<result>High.</result>\n\n", "High." + tiny.eos_token)
    )
    assert simulated(as_sequence(prompt, call, result, answer)) == PASS
    for parts in ((call[:-1], call[-1:] + result, answer), (call, result + answer[:1], answer[1:])):
        assert simulated(as_sequence(prompt, *parts)) == ("fail", [("error", "loss-mask")])


def in_each_layout(*steps):
    """Yields the rows of one rollout, from the prompt, the output and the mask of each step."""
    turns = [dict(zip(("prompt_ids", "response_ids", "loss_masks"), each, strict=True)) for each in steps]
    yield [{"turns": turns}]
    yield [{"trajectories": [{"turns": turns}] * 2}]
    yield [{key: [each[key] for each in turns] for key in turns[0]} | {"is_last_step": [False, True]}]
    for order in ("turn", "timestamp"):
        yield [each | {"rollout_id": 1, order: at} for at, each in enumerate(turns)]
    nodes, seen = [], 0
    for at, (prompt, output, mask) in enumerate(steps):
        own = {"token_ids": prompt[seen:] + output, "mask": [0] * len(prompt[seen:]) + mask}
        nodes.append(own | {"sampled": True, "parent": at - 1 if at else None})
        seen = len(prompt + output)
    yield [{"nodes": nodes}]


def test_masks_are_judged_alike_in_each_layout(pool, tiny_model, turns, tmp_path):
    model, ((prompt, first), (later, last)) = inspect(pool, tiny_model), map(dict.values, turns)
    output, sample, whole = later[len(prompt) :], [1] * len(first), [1] * len(last)
    right = sample + [0] * (len(output) - len(first))
    masks = [(right, whole), ([1] * len(output), whole), (right, [*whole[3:], 0, 0, 0])]
    masks += [([1, 0, *right[2:]], whole)]
    for at, (one, two) in enumerate(masks):
        for rows in in_each_layout((prompt, output, one), (later, last, two)):
            found = states(model, "rollouts", write_rows(tmp_path / "rows.jsonl", rows))
            assert (set(found) - {"apart"} == {"agreed"}) == (at == 0), (at, list(rows[0]), found)


def test_a_sequence_may_end_in_an_observation(simulated, turns):
    (prompt, first), (later, _) = map(dict.values, turns)
    observation = later[len(prompt + first) :]
    assert simulated(*(as_sequence(prompt, first, each) for each in (observation, observation[:5]))) == PASS


def test_a_timestamp_orders_turns_with_masks(simulated, turns, tiny):
    rewritten = {"prompt_ids": rendered(tiny, [CHAT[0], CHAT[3], CHAT[2]], add_generation_prompt=True)}
    rows = (
        each | {"response_mask": [1] * len(each["response_ids"]), "rollout_id": 1, "timestamp": at}
        for at, each in enumerate([turns[0], turns[1] | rewritten])
    )
    assert simulated(*rows) == ("fail", [("error", "turn-drift")])


def test_a_rollout_of_one_turn_is_judged_too(simulated, turns, tiny):
    first = turns[0]
    for broken in ({"prompt_ids": rendered(tiny, CHAT[:1])}, {"response_ids": first["response_ids"] * 2}):
        assert simulated({"turns": turns}, {"turns": [first | broken]})[0] == "fail"
        assert simulated({"turns": turns}, first | broken | {"rollout_id": 1})[0] == "fail"


def test_drift_hides_no_other_fault_from_its_waiver(simulated, turns):
    first, last = turns
    drifted = first | {"response_ids": last["response_ids"]}
    assert simulated({"turns": [drifted, last | {"response_ids": last["response_ids"] * 2}]}) == (
        "fail",
        [("error", "eos-pad-drift"), ("error", "turn-drift")],
    )


def test_a_rollout_that_is_masked_whole_is_not_compared(simulated, turns):
    masked = [each | {"loss_mask": [0] * len(each["response_ids"])} for each in turns]
    assert simulated({"turns": masked}) == INCOMPLETE
    assert simulated(masked[0], *[{"turns": turns}] * 19) == PASS


def with_mask(turn, name="response_mask", first=1, rest=1):
    return turn | {name: [first] + [rest] * (len(turn["response_ids"]) - 1)}


def test_a_shared_id_alone_ties_turns_with_masks(simulated, turns, tiny):
    def beside_the_first(chat):
        other = turns[1] | {"prompt_ids": rendered(tiny, chat, add_generation_prompt=True)}
        return simulated(*(with_mask(each) | {"rollout_id": 1} for each in (turns[0], other)))

    assert beside_the_first(CHAT[:3]) == beside_the_first(CHAT[2:3]) == PASS
    for chat in ([CHAT[0], CHAT[3], CHAT[2]], [CHAT[2], CHAT[1], CHAT[2]]):
        assert beside_the_first(chat) == ("fail", [("error", "turn-drift")])


def test_a_later_turn_with_an_id_of_its_own_is_not_compared(simulated, turns):
    pair = [each | {"rollout_id": "pair"} for each in turns]
    assert simulated(*pair, turns[1] | {"rollout_id": 1}) == INCOMPLETE
    assert simulated(*pair, turns[0] | {"rollout_id": 1}, turns[1] | {"rollout_id": 2, "turn": 0}) == PASS


def test_a_row_for_each_turn_may_train_only_the_last(simulated, turns):
    first, last = (each | {"rollout_id": 1, "turn": at} for at, each in enumerate(turns))
    assert simulated(with_mask(first, first=0, rest=0), with_mask(last)) == PASS
    assert simulated(*(with_mask(each, first=0, rest=0) for each in (first, last))) == INCOMPLETE


@pytest.mark.parametrize("name", ["loss_mask", "env_mask", "action_mask"])
def test_every_mask_of_a_sample_counts(simulated, judged, turns, name):
    for first, verdict in ((True, "pass"), (False, "fail")):
        masked = [with_mask(with_mask(each), name, first, True) for each in turns]
        assert simulated({"turns": masked})[0] == verdict
        masked[0]["completion_ids"] = masked[0].pop("response_ids")
        assert judged(masked[:1]).verdict == verdict


def test_a_loss_that_is_marked_in_another_way_is_not_taken_for_all_tokens(judged, turns):
    prompt, output = turns[0].values()
    row, count = {"tokens": prompt + output}, len(prompt + output)
    marks = {"mask": [True] * count, "answer_start_idx": 3, "target_ids": [-1] * len(prompt) + output}
    for name, mark in marks.items():
        assert judged([row, row | {name: mark}]).verdict == "incomplete"
    as_slime = {"response_length": len(output), "loss_mask": [1] * len(output)}
    assert seen(judged([row | {"mask": [1] * count, "length": count}, row | as_slime])) == PASS


def as_tokens(turn):
    prompt, output = turn["prompt_ids"], turn["response_ids"]
    return {"tokens": prompt + output, "response_length": len(output), "loss_mask": [1] * len(output)}


def in_a_list(turn):
    return {"turns": [turn]}


@pytest.mark.parametrize("row_of", [with_mask, as_tokens, in_a_list])
def test_a_later_turn_that_no_id_ties_to_its_rollout_is_not_compared(simulated, turns, tiny, row_of):
    pair, prefill = {"turns": turns}, tiny.encode("<think>\n", add_special_tokens=False)
    prefilled = [each | {"prompt_ids": each["prompt_ids"] + prefill} for each in turns]
    assert simulated(pair, *map(row_of, turns)) == INCOMPLETE
    assert row_of is not in_a_list or simulated(pair, *map(row_of, prefilled)) == INCOMPLETE
    # An answer in a prompt may be the data set's.
    other = turns[1] | {"prompt_ids": rendered(tiny, [*CHAT[2:], CHAT[0]], add_generation_prompt=True)}
    assert simulated(pair, row_of(turns[0]), row_of(other)) == PASS
    for second, verdict in ((turns[1], "pass"), (other, "fail")):
        assert simulated(*(row_of(each) | {"traj_uid": 1} for each in (turns[0], second)))[0] == verdict


def test_the_loss_of_a_rollouts_only_turn_is_judged(simulated, turns, tiny):
    pair, first, row = {"turns": turns}, turns[0], chat_row(tiny, CHAT[:2], source=False)
    assert simulated(pair, in_a_list(first) | row) == PASS
    for broken in (
        in_a_list(with_mask(first, first=0)) | {"rollout_id": 1},
        in_a_list(first) | row | {"labels": [*row["labels"][:-1], -100]},
        in_a_list(first) | chat_row(tiny, [CHAT[0], CHAT[3]], source=False),
    ):
        assert simulated(pair, broken)[0] == "fail"


def test_only_the_end_of_a_completion_mask_marks_padding(simulated, judged, turns, tiny):
    (prompt, first), (later, last) = map(dict.values, turns)
    ids, pad = later[len(prompt) :] + last, [tiny.pad_token_id] * 2
    right = [1] * len(first) + [0] * (len(ids) - len(first + last)) + [1] * len(last)
    padded = {"prompt_ids": pad + prompt, "prompt_mask": [0, 0] + [1] * len(prompt)}
    for start in (padded, {"prompt_ids": prompt, "prompt_mask": [0] * len(prompt)}):
        for mask in (right, [1, 0, *right[2:]], [0, *right[1:]], [*right[:-1], 0]):
            row = start | {"completion_ids": ids + pad, "completion_mask": [*mask, 0, 0]}
            wanted = PASS if mask is right else ("fail", [("error", "loss-mask")])
            assert seen(judged([row])) == simulated(row) == wanted


def test_a_turns_text_must_be_what_its_ids_spell(simulated, turns, tiny):
    first, last = turns
    said, whole = CHAT[3]["content"], tiny.decode(last["prompt_ids"] + last["response_ids"])
    for text, verdict in ((said, "pass"), (whole, "pass"), (said[:-9], "fail"), (CHAT[1]["content"], "fail")):
        own = [first, last | {"text": text}]
        loose = [with_mask(each) | {"rollout_id": 1} for each in own]
        assert simulated({"turns": own})[0] == simulated(*loose)[0] == verdict
    stopped = last | {"response_ids": last["response_ids"][:-1], "text": said.removesuffix(" answers.")}
    assert simulated({"turns": [first, stopped]}) == INCOMPLETE
    assert simulated({"turns": [first, stopped | {"stop": [" answers."]}]}) == PASS


def test_a_sample_that_is_masked_whole_is_no_fault_and_no_proof(judged, turns):
    prompt, output = turns[0].values()
    right, nothing = as_tokens(turns[0]), [0] * len(output)
    filtered = {"prompt_ids": prompt, "completion_ids": output, "completion_mask": nothing}
    for masked in (right | {"loss_mask": nothing}, {"input_ids": prompt + output, "response_mask": nothing}):
        assert seen(judged([masked, *[right] * 19])) == PASS
        assert seen(judged([masked, right])) == INCOMPLETE
    assert seen(judged([filtered, right])) == PASS and seen(judged([filtered])) == INCOMPLETE


def test_a_completion_must_be_trained(judged, tiny, turns):
    row, (prompt, last) = chat_row(tiny, source=False), turns[1].values()
    earlier = row | {"labels": row["labels"][: len(prompt)] + [-100] * len(last)}
    assert seen(judged([earlier | {"messages": CHAT}])) == PASS
    for source in ((CHAT[:3], CHAT[3:]), (tiny.decode(prompt[1:]), CHAT[3]["content"])):
        columns = dict(zip(("prompt", "completion"), source, strict=True))
        assert seen(judged([row | columns])) == PASS
        assert seen(judged([earlier | columns])) == ("fail", [("error", "loss-mask")])


def test_what_stands_beside_a_turns_ids_is_not_passed_over(simulated, judged, turns):
    first, last = (each | {"rollout_id": 1} for each in turns)
    prompt, output = turns[1].values()
    fed, unstopped = {"input_ids": prompt + output}, [1] * (len(output) - 1) + [0]
    assert simulated(first, last | fed | {"labels": [-100] * len(prompt) + output}) == PASS
    assert simulated(first, last | fed | {"labels": [-100] * len(prompt) + output[:-1] + [-100]})[0] == "fail"
    assert simulated(first, last | {"input_ids": prompt[1:] + output})[0] == "fail"
    assert simulated({"turns": turns}, {"turns": [first, last | {"gen_mask": unstopped}]})[0] == "incomplete"
    sample = {"prompt_ids": prompt, "completion_ids": output}
    for mask in ({"gen_mask": unstopped}, {"env_mask": [0, 1]}):
        assert judged([sample, sample | mask]).verdict == "incomplete"
    assert judged([sample | {"env_mask": [0] * len(prompt) + unstopped}]).verdict == "fail"


def test_an_earlier_sample_may_be_in_any_tokens_though_it_is_not_trained(judged, turns, tiny):
    (prompt, first), (later, last) = map(dict.values, turns)
    spelled = [
        each for letter in CHAT[1]["content"] for each in tiny.encode(letter, add_special_tokens=False)
    ]
    row = {"prompt_ids": prompt + spelled + later[len(prompt + first) - 1 :], "completion_ids": last}
    assert seen(judged([row])) == PASS
    assert judged([row | {"prompt": CHAT[:3], "completion": "?"}]).verdict == "fail"


def test_a_rollout_of_completions_has_a_servers_bos_and_stops(pool, tiny_model, tiny, tmp_path):
    model = inspect(pool, tiny_model)
    model = replace(model, use=structs.replace(model.use, served_as="completions"))
    prompt, output = (
        tiny.encode("Tide?"),
        [*tiny.encode(" High.", add_special_tokens=False), tiny.eos_token_id],
    )
    starts = ((prompt, output), (prompt[1:], output), (prompt[:1] + prompt, output), (prompt, output * 2))
    path = write_rows(tmp_path / "rows.jsonl", [as_turns(*each, prompt[1:]) for each in starts])
    assert states(model, "rollouts", path) == ["agreed", "bos-count", "bos-count", "sample-runs-on"]


@pytest.mark.parametrize("pad", ["its own", "EOS", None])
def test_a_stop_token_that_is_masked_as_padding(check, copy_of, tmp_path, turns, tiny, pad):
    model, eos = copy_of("tiny"), tiny.eos_token_id
    model = model if pad == "its own" else model.set(pad_token=pad and tiny.eos_token)
    prompt, output = turns[0].values()
    ids, whole = prompt + output + [eos] * 2, len(output)

    def verdicts(row):
        file = [{"file": str(write_rows(tmp_path / "rows.jsonl", [row]))}]
        return {check(model, suites=[], backends=[], **{of: file}).verdict for of in ("trained", "rollouts")}

    for count, wanted in ((whole, "pass"), (whole - 1, "fail" if pad == "its own" else "incomplete")):
        mask = [1] * count + [0] * (whole + 2 - count)
        grpo = {"prompt_ids": prompt, "completion_ids": ids[len(prompt) :], "completion_mask": mask}
        verl = {"input_ids": ids, "response_mask": mask, "attention_mask": [1] * len(prompt) + mask}
        assert verdicts(grpo) == verdicts(verl) == {wanted}
        padded = {
            "prompt_ids": prompt,
            "response_ids": ids[len(prompt) :],
            "attention_mask": verl["attention_mask"],
        }
        file = write_rows(tmp_path / "turn.jsonl", [padded | {"rollout_id": 1}])
        assert check(model, suites=[], backends=[], rollouts=[{"file": str(file)}]).verdict == wanted
    cut = {"token_ids": ids, "token_loss_mask": [0] * len(prompt) + mask, "input_lengths": len(ids) - 3}
    assert verdicts(cut) == {"pass"}


def test_a_pad_token_among_the_stop_ids_ends_no_answer(check, copy_of, tmp_path, turns, tiny):
    model, (prompt, output) = copy_of("tiny"), turns[0].values()
    model.set("generation_config.json", eos_token_id=[tiny.eos_token_id, tiny.pad_token_id])
    cut = output[: output.index(tiny.eos_token_id)]
    for padding, wanted in ((tiny.pad_token_id, "pass"), (tiny.eos_token_id, "incomplete")):
        row = {"completion_ids": [*cut, padding], "completion_mask": [1] * len(cut) + [0]}
        file = [{"file": str(write_rows(tmp_path / "rows.jsonl", [row | {"prompt_ids": prompt}]))}]
        assert check(model, suites=[], backends=[], rollouts=file).verdict == wanted


@pytest.mark.parametrize("layout", ["a list", "a row for each"])
def test_the_padding_of_a_turn_is_no_part_of_it(simulated, turns, tiny, layout):
    def verdicts(hidden):
        found = []
        for at, (prompt, output) in enumerate(map(dict.values, turns)):
            pads = [tiny.pad_token_id] * (at + 1)
            ids = {"prompt_ids": pads + prompt, "completion_ids": output + pads, "rollout_id": 1, "turn": at}
            before, after = [1 - hidden] * len(pads) + [1] * len(prompt), [1] * len(output) + [0] * len(pads)
            masks = {"prompt_mask": before, "completion_mask": after}, {"attention_mask": before + after}
            found.append([ids | each for each in masks])
        rollouts = zip(*found, strict=True)
        return {simulated(*([{"turns": each}] if layout == "a list" else each))[0] for each in rollouts}

    assert (verdicts(hidden=1), verdicts(hidden=0)) == ({"pass"}, {"fail"})


def test_a_joined_sequence_may_keep_reasoning_that_the_template_drops(check, copy_of, tmp_path, turns, tiny):
    model = copy_of("tiny")
    dropping = re.sub(
        r"""(\w+(\.content|\[['"]content['"]\]))""", r"\1.split('</think>')[-1]", model.template
    )
    assert dropping != model.template
    model.set_template(dropping)
    (prompt, first), (later, last) = map(dict.values, turns)
    bridge, first = (
        later[len(prompt + first) :],
        tiny.encode("<think>Hm.</think>", add_special_tokens=False) + first,
    )
    mask = [1] * len(first) + [0] * len(bridge) + [1] * len(last)

    def verdict(bridge, mask):
        row = {"input_ids": prompt + first + bridge + last, "response_mask": mask}
        file = str(write_rows(tmp_path / "rows.jsonl", [row]))
        return check(model, suites=[], backends=[], rollouts=[{"file": file}]).verdict

    assert verdict(bridge, mask) == "pass"
    opening = len(tiny.encode("<think>", add_special_tokens=False))
    late = [0] * opening + mask[opening:]
    assert "pass" not in (verdict(bridge, late), verdict(bridge[::-1], mask))
