"""`--rollouts`, in `check` and in `scan`."""

import json
import pickle
from pathlib import Path

import pytest

from parity.data import ReadOptions
from parity.errors import InputError
from parity.inputs.kinds import ROW_KINDS
from parity.report.files import read_report
from tests.findings import errors, finding_of, only_error
from tests.logs.verdicts import write

OPENING = (
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nTide?<|im_end|>\n<|im_start|>assistant\n"
)
BRIDGE = "\n<|im_start|>user\nAnd then?<|im_end|>\n<|im_start|>assistant\n"
STOP = "<|im_end|>"


@pytest.fixture
def turns(tokenizer):
    """Two turns. `kept` is what the second prompt has in place of the first answer."""

    def make(answer="At noon.", kept=None, bridge=BRIDGE):
        prompt, output = tokenizer.encode(OPENING), tokenizer.encode(answer + STOP)
        history = prompt + (output if kept is None else tokenizer.encode(kept + STOP))
        return [(prompt, output), (history + tokenizer.encode(bridge), tokenizer.encode("Ebb." + STOP))]

    return make


def as_row(turns, key="token_ids"):
    return {"turns": [{"prompt_token_ids": prompt, key: output} for prompt, output in turns]}


def test_correct_rollouts_pass_and_are_counted(judge, turns):
    report = judge("rollouts", [as_row(turns())] * 3)
    (log,) = report.models[0].logs
    assert (report.verdict, log.rows, log.turns, log.broken_turns) == ("pass", 3, 3, 0)


def test_each_break_is_named_with_its_row_turn_and_position(judge, turns, tokenizer, run_cli):
    (prompt, output), second = turns("Hello")
    in_pieces = [*tokenizer.convert_tokens_to_ids(["Hel", "lo"]), output[-1]]
    broken = {
        "same text in other tokens": [(prompt, in_pieces), second],
        "reasoning is dropped": turns("<think>Moon first.</think>Noon.", "Noon."),
        "reformatted": turns('{"high":false}', '{"high": False}'),
        "text is lost": turns("At noon, or later.", "At noon."),
    }
    report = judge("rollouts", [as_row(turns()), *map(as_row, broken.values())])
    model = report.models[0]
    assert len(errors(report)) == 4 and model.logs[0].broken_turns == 4
    for line, (words, each) in enumerate(zip(broken, model.logs[0].breaks, strict=True), 2):
        finding = finding_of(report, "retokenization-drift" if line == 2 else "turn-drift", words)
        assert (each.place, each.turn, each.position) == (
            f"log.jsonl, line {line}",
            2,
            finding.witness.position,
        )
        assert finding.witness.origin == f"{each.place}, turn 2, position {each.position}"
    assert model.logs[0].breaks[0].position == len(prompt)
    lengths = [len(first[0]) + len(first[1]) for first, _ in broken.values()]
    assert model.logs[0].unkept_tokens == sum(lengths) - sum(each.position for each in model.logs[0].breaks)
    assert run_cli("repro", finding.repro).exit_code == 1


LAYOUTS = {
    "NeMo Gym": lambda turns: [
        {"response": {"output": [{"type": "message"}, *as_row(turns, "generation_token_ids")["turns"]]}}
    ],
    "Agent Lightning": lambda turns: [
        {"rollout_id": name, "data": {"prompt_token_ids": prompt, "response_token_ids": output}}
        for prompt, output in turns
        for name in ("a", "b")
    ],
    "vLLM": lambda turns: [
        {
            "turns": [
                {"prompt_token_ids": prompt, "choices": [{"token_ids": output}]} for prompt, output in turns
            ]
        }
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_projects_layouts(judge, turns, layout):
    assert judge("rollouts", LAYOUTS[layout](turns())).verdict == "pass"
    assert only_error(judge("rollouts", LAYOUTS[layout](turns(kept="Later.")))).cause == "turn-drift"


def joined(turns):
    (prompt, first), (following, second) = turns
    mask = [1] * len(first) + [0] * (len(following) - len(prompt) - len(first)) + [1] * len(second)
    ids = following + second
    return [
        {"prompt_ids": prompt, "response_ids": ids[len(prompt) :], "response_mask": mask},
        {"tokens": ids, "response_length": len(mask), "loss_mask": mask},
        {
            "token_ids": [[*ids, 0]],
            "token_loss_mask": [[0] * len(prompt) + mask + [0]],
            "input_lengths": [len(ids)],
        },
    ]


def test_a_joined_sequence_is_judged_as_a_trained_row(judge, turns):
    correct = judge("rollouts", joined(turns()))
    assert correct.verdict == "pass" and not [each for each in correct.findings if each.cause == "turn-drift"]
    assert finding_of(judge("rollouts", joined(turns(bridge=BRIDGE[1:]))), "turn-drift", "newline").cases == 3


def test_single_turns_may_stand_among_longer_rollouts(judge, turns):
    assert judge("rollouts", [as_row(turns()), *[as_row(turns()[:1])] * 3]).verdict == "pass"


def test_single_turns_prove_nothing(judge, turns):
    report = judge("rollouts", [as_row(turns()[:1])])
    assert report.verdict == "incomplete" and "second turn" in report.not_run[0].reason


def test_ids_of_another_tokenizer(judge):
    rows = [as_row([([1, 150_000], [5]), ([1, 150_000, 5, 6], [7])])]
    assert only_error(judge("rollouts", rows)).cause == "stale-token-ids"


def test_a_log_of_text_and_a_pickle(run_cli, model_folder):
    Path("text.jsonl").write_text('{"input": "Tide?", "output": "Noon.", "score": 1}\n')
    Path("rollouts.pt").write_bytes(pickle.dumps({"samples": []}))
    scan = ("scan", model_folder("tiny"), "--backend", "rust", "--as", "rollouts")
    done = run_cli(*scan, "text.jsonl")
    assert done.exit_code == 3 and "proves nothing about drift" in done.stdout
    done = run_cli(*scan, "rollouts.pt")
    assert done.exit_code == 2 and "pickle" in done.stderr


def test_one_broken_turn_in_100_000(run_cli, model_folder):
    def rollout(number):
        ids = [4 + (number + step) % 200 for step in range(24)]
        return [(ids[: 2 * turn + 1], ids[2 * turn + 1 : 2 * turn + 2]) for turn in range(11)]

    rollouts = list(map(rollout, range(10_000)))
    rollouts[7_310][10][0][6] += 1
    Path("rl.jsonl").write_text("".join(json.dumps(as_row(each)) + "\n" for each in rollouts))
    done = run_cli("scan", model_folder("tiny"), "rl.jsonl", "--backend", "rust", "--report", "report.json")
    assert done.exit_code == 1 and "rl.jsonl, line 7311, turn 11, position 6" in done.stdout
    assert "1 of 100,000 later turns (0.001%)" in done.stdout
    assert only_error(read_report(Path("report.json"))).cases == 1


def streamed(prompt, output, is_chat):
    chunks = [{"choices": [{"index": 0, "token_ids": [token]}]} for token in output]
    (chunks[0] if is_chat else chunks[0]["choices"][0])["prompt_token_ids"] = prompt
    return chunks


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize(("kept", "state"), [(None, "agreed"), ("At dusk.", "lost")])
def test_a_streamed_turn_is_all_of_its_chunks(states, turns, is_chat, kept, state):
    rows = [
        {"rollout_id": "r", "turn": at, "response": streamed(*each, is_chat)}
        for at, each in enumerate(turns(kept=kept), 1)
    ]
    assert states("rollouts", rows)[1] == state


@pytest.mark.parametrize(("kept", "state"), [(None, "agreed"), ("At dusk.", "lost")])
def test_the_rollouts_of_a_group_are_not_turns_of_each_other(states, turns, kept, state):
    assert states("rollouts", [{"trajectories": [as_row(turns("Soon.")), as_row(turns(kept=kept))]}]) == [
        state
    ]


def test_a_stream_without_ids_is_no_empty_output(tmp_path, turns):
    (prompt, _), _ = turns()
    chunks = [{"prompt_token_ids": prompt, "choices": [{"delta": {"content": "At noon."}}]}]
    path = write(tmp_path / "log.jsonl", [{"rollout_id": 0, "response": chunks}])
    with pytest.raises(InputError, match="the IDs of an output are missing"):
        list(ROW_KINDS["rollouts"].open([str(path)], ReadOptions(), 1 << 12))


def test_a_group_of_one_turn_rollouts_has_no_second_turn(states, turns):
    firsts = [turns(answer)[0] for answer in ("Soon.", "At noon.")]
    assert states("rollouts", [{"trajectories": [as_row([each]) for each in firsts]}]) == ["apart"]
    assert states("rollouts", [as_row(firsts)]) == ["lost"]


def test_whole_responses_in_a_list_are_no_stream(states, turns):
    (prompt, output), _ = turns()
    response = {"prompt_token_ids": prompt, "choices": [{"token_ids": output, "finish_reason": "stop"}]}
    assert states("rollouts", [{"rollout_id": 0, "response": [response] * 2}]) == ["lost"]


def test_the_samples_of_one_turn_are_not_turns_of_each_other(states, turns):
    choices = [as_row(turns(answer))["turns"][0] for answer in ("Soon.", "At noon.")]
    assert states("rollouts", [{"rollout_id": 0, "response": {"choices": choices}}]) == ["not compared"]


@pytest.mark.parametrize("kind", ["rollouts", "trained"])
@pytest.mark.parametrize(("on_the_question", "state"), [(0, "agreed"), (1, "prompt-trained")])
def test_a_mask_of_the_response_alone_is_judged(states, turns, kind, on_the_question, state):
    (prompt, first), (history, last) = turns()
    between = len(history) - len(prompt) - len(first)
    mask = [1] * len(first) + [on_the_question] * between + [1] * len(last)
    assert states(kind, [{"input_ids": history + last, "response_mask": mask}]) == [state]


@pytest.mark.parametrize(("text", "state"), [("At noon.", "agreed"), ("Other words.", "output")])
def test_the_outputs_of_the_offline_api_are_judged(states, turns, text, state):
    (prompt, output), _ = turns()
    request, made = {"prompt": OPENING, "prompt_token_ids": prompt}, {"text": text, "token_ids": output}
    assert states("requests", [request | {"outputs": [made]}, request | {"output": made}]) == [state] * 2


@pytest.mark.parametrize("other", [{"output": {"role": "assistant"}}, {"outputs": 1}])
def test_another_field_of_that_name_hides_no_output(states, turns, other):
    (prompt, output), _ = turns()
    row = {"prompt": OPENING, "prompt_token_ids": prompt, "token_ids": output, "text": "Other words."}
    assert states("requests", [row | other]) == ["output"]
